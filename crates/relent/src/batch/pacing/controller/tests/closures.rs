//! Services that throttle everything for a while.

use super::*;

/// `open`, but closed for the first `closed` seconds of every `period`.
fn closing(closed: f64, period: f64, mut open: impl FnMut(f64, f64) -> f64) -> impl FnMut(f64, f64) -> f64 {
    move |time, entries| if time % period < closed { 0.0 } else { open(time, entries) }
}

#[test]
fn a_closure_is_probed_with_single_entries_and_the_rate_survives_it() {
    let mut sender = Sender::new();
    sender.run(10, bucket(1000.0));
    sender.run(1, |_, _| 0.0);
    assert!(sender.controller.is_closed());

    let before = sender.sent;
    sender.run(20, |_, entries| {
        assert_eq!(entries, 1.0);
        0.0
    });
    assert!(sender.sent - before < 60.0, "{}", sender.sent - before);

    let (rate, _) = sender.run(5, bucket(1000.0));
    assert!(rate > 700.0 && !sender.controller.is_closed(), "{rate}");
}

#[test]
fn after_a_cut_only_a_few_entries_go_as_probes_until_one_is_accepted() {
    let mut sender = Sender::new();
    sender.run(10, bucket(1000.0));
    let Sender { mut controller, mut now, .. } = sender;
    let mut exchange = |throttled: f64| {
        now += Duration::from_millis(500);
        let allowed = controller.allowance(1e9, now);
        let sent = controller.send(3.0, 3.0, now);
        controller.record_reply(sent, reply(3.0, throttled), now + ROUND_TRIP);
        allowed
    };
    let [_, before, after_cut, after_acceptance] = [0.0, 3.0, 0.0, 0.0].map(&mut exchange);
    assert!(before.cost > 20.0 && after_acceptance.cost > 20.0, "{before:?} {after_acceptance:?}");
    assert_eq!(after_cut.cost, FEW_ENTRIES);
    assert_eq!([before, after_cut, after_acceptance].map(|it| it.is_probe), [false, true, false]);
}

#[test]
fn a_first_request_that_is_throttled_whole_sets_no_rate() {
    let mut sender = Sender::new();
    sender.run(1, |time, entries| if time == 0.0 { 0.0 } else { entries });
    assert_eq!(sender.controller.phase, Phase::Starting);
}

#[test]
fn after_a_closure_at_the_start_only_a_few_entries_go() {
    let mut sender = Sender::new();
    let mut sizes = Vec::new();
    sender.run(1, |time, entries| {
        sizes.push(entries);
        if time == 0.0 { 0.0 } else { entries }
    });
    assert_eq!(sizes[..3], [25.0, 1.0, 3.0]);
}

/// The entries accepted a second, some seconds after a service of 5 a second became one of 300 that keeps closing.
fn rate_after_slow_start(closed: f64, period: f64, seconds: u64) -> f64 {
    let mut sender = Sender::new();
    sender.run(10, bucket(5.0));
    let mut service = closing(closed, period, bucket(300.0));
    sender.run(seconds, &mut service);
    sender.run(20, &mut service).0
}

#[test]
fn repeated_closures_do_not_hold_a_slow_start_at_the_least_rate() {
    for (closed, period) in [(0.5, 2.0), (1.0, 2.4), (1.3, 4.3)] {
        let rate = rate_after_slow_start(closed, period, 20);
        assert!(rate > 200.0, "{closed} s in every {period}: {rate}");
    }
}

#[test]
fn a_service_that_closes_for_part_of_every_second_does_not_wear_the_rate_away() {
    for (closed, period) in [(0.3, 1.0), (0.5, 1.25), (0.6, 1.4)] {
        let (mut sender, mut capacity) = (Sender::new(), bucket(300.0));
        sender.run(10, &mut capacity);
        let mut service = closing(closed, period, capacity);
        sender.run(40, &mut service);
        let (rate, _) = sender.run(20, &mut service);
        assert!(rate > 150.0, "{closed} s in every {period}: {rate}");
    }
}

#[test]
fn a_service_that_closes_for_part_of_every_second_does_not_hold_the_rate_at_its_least() {
    for (closed, period) in [(0.3, 1.0), (0.45, 0.9), (1.0, 1.5)] {
        let rate = rate_after_slow_start(closed, period, 30);
        assert!(rate > 100.0, "{closed} s in every {period}: {rate}");
    }
}

#[test]
fn a_real_fall_in_fixed_windows_is_not_taken_for_a_slide() {
    let (mut sender, mut window) = (Sender::new(), (0.0, 0.0));
    for capacity in [2000.0, 200.0] {
        let mut service = |time: f64, entries: f64| {
            let used = if window.0 == time.floor() { window.1 } else { 0.0 };
            let taken = entries.min(capacity - used).max(0.0);
            window = (time.floor(), used + taken);
            taken
        };
        sender.run(10, &mut service);
        let (rate, sends) = sender.run(20, &mut service);
        assert!(rate > capacity * 0.9 && sends < 1.1, "{capacity}: {rate}, {sends}");
    }
}

/// A table that is paced at 1,000 entries a second, a long round trip away.
struct Distant {
    controller: Controller,
    now: Instant,
}

impl Distant {
    fn new() -> Self {
        let now = Instant::now();
        let mut table = Self { controller: Controller::at_rate(&Limits::new("Test", 25), 1_000.0, now), now };
        table.exchange(100.0, 0.0);
        table
    }

    fn exchange(&mut self, entries: f64, throttled: f64) {
        self.now += Duration::from_millis(500);
        let sent = self.controller.send(entries, entries, self.now);
        self.now += LONG_ROUND_TRIP;
        self.controller.record_reply(sent, reply(entries, throttled), self.now);
    }

    /// Causes a cut, with a reply of which this much is throttled.
    fn cut(&mut self, throttled: f64) {
        self.exchange(10.0, 0.0);
        self.exchange(10.0, throttled);
        let Controller { rate, slide, .. } = &self.controller;
        assert!(if slide.is_on_trial() { *rate > 1_000.0 } else { *rate < 500.0 }, "{rate}");
    }

    fn close_for_long(&mut self) {
        (0..4).for_each(|_| self.exchange(1.0, 1.0));
        assert!(self.controller.is_closed());
        self.exchange(1.0, 0.0);
        assert_eq!(self.controller.phase, Phase::Paced);
    }
}

#[test]
fn a_long_closure_takes_back_the_cut_that_began_it_but_not_one_that_met_a_limit() {
    for (throttled, is_taken_back) in [(10.0, true), (8.0, false)] {
        let mut table = Distant::new();
        table.cut(throttled);
        table.close_for_long();
        assert_eq!(table.controller.rate == 1_000.0, is_taken_back, "{throttled}");
    }
}

#[test]
fn what_a_long_closure_throttled_does_not_go_out_again_as_extra() {
    let mut table = Distant::new();
    table.cut(8.0);
    table.controller.extra.add(500.0);
    table.close_for_long();
    assert_eq!(table.controller.extra.earned(), FEW_ENTRIES);
}

#[test]
fn a_distant_service_that_has_closed_for_long_gets_only_a_few_entries_when_it_may_have_again() {
    for (has_closed, throttled, is_few) in [(true, 10.0, true), (true, 8.0, false), (false, 10.0, false)] {
        let mut table = Distant::new();
        if has_closed {
            table.cut(10.0);
            table.close_for_long();
        }
        table.cut(throttled);
        table.controller.extra.add(100.0);
        let allowed = table.controller.allowance(1e9, table.now + LONG_ROUND_TRIP).cost;
        assert_eq!(allowed <= FEW_ENTRIES, is_few, "{has_closed}, {throttled}: {allowed}");
    }
}

#[test]
fn a_request_that_was_already_in_flight_can_end_a_closure_if_it_left_after_the_one_that_began_it() {
    let Distant { mut controller, now } = Distant::new();
    let cause = controller.send(10.0, 10.0, now);
    controller.record_reply(cause, reply(10.0, 8.0), now);
    let now = now + LONG_ROUND_TRIP;
    let [earlier, throttled, later] = [(); 3].map(|()| controller.send(5.0, 5.0, now));
    let is_closed = [(throttled, 5.0), (earlier, 0.0), (later, 0.0)].map(|(sent, throttled)| {
        controller.record_reply(sent, reply(5.0, throttled), now + LONG_ROUND_TRIP);
        controller.is_closed()
    });
    assert_eq!(is_closed, [true, true, false]);
}

/// The seconds of its rate that go at once after a closure of `closed` ms. Before it, requests of 12 entries cause the `cuts`.
fn made_up_seconds(rate: f64, closed: u64, cuts: &[f64]) -> f64 {
    let mut now = Instant::now();
    let mut controller = Controller::at_rate(&Limits::new("Test", 25), rate, now);
    let mut exchange = |wait: u64, throttled: f64| {
        now += Duration::from_millis(wait);
        let sent = controller.send(12.0, 12.0, now);
        controller.record_reply(sent, reply(12.0, throttled), now);
        controller.is_closed()
    };
    for throttled in cuts {
        exchange(150, 0.0);
        exchange(10, *throttled);
    }
    assert_eq!([exchange(200, 12.0), exchange(closed - 200, 0.0)], [true, false]);
    controller.tokens / controller.rate
}

#[test]
fn up_to_a_second_of_a_closure_is_made_up_for() {
    let seconds = [600, 5_000].map(|closed| made_up_seconds(1_000.0, closed, &[12.0]));
    assert!((seconds[0] - 0.6).abs() < 1e-6 && seconds[1] == 1.0, "{seconds:?}");
}

#[test]
fn a_closure_that_a_limit_may_have_caused_is_not_made_up_for() {
    let (partly_accepted, two_in_a_row) = (&[9.0], &[12.0, 12.0]);
    assert_eq!(made_up_seconds(1_000.0, 600, partly_accepted), 0.0);
    assert_eq!(made_up_seconds(1_000.0, 600, two_in_a_row), 0.0);
    assert_eq!([600, 5_000].map(|closed| made_up_seconds(10.0, closed, &[12.0])), [0.0, 1.0]);
}
