mod closures;

use super::*;

const ROUND_TRIP: Duration = Duration::from_millis(20);
const LONG_ROUND_TRIP: Duration = Duration::from_secs(1);

/// A controller that always has entries waiting, and sends one request at a time.
struct Sender {
    controller: Controller,
    entry_cost: f64,
    start: Instant,
    now: Instant,
    sent: f64,
    accepted: f64,
}

impl Sender {
    fn new() -> Self {
        let now = Instant::now();
        let controller = Controller::starting(25.0, now);
        Self { controller, entry_cost: 1.0, start: now, now, sent: 0.0, accepted: 0.0 }
    }

    /// Sends for some seconds, to a service that is given the time and a request's size, and says how many it takes.
    /// Returns the entries accepted a second, and the sends for each.
    fn run(&mut self, seconds: u64, mut service: impl FnMut(f64, f64) -> f64) -> (f64, f64) {
        let (end, sent, accepted) = (self.now + Duration::from_secs(seconds), self.sent, self.accepted);
        while self.now < end {
            let allowance = self.controller.allowance(1e9, self.now);
            if allowance.due > self.now {
                self.now = allowance.due;
                continue;
            }
            let entries = (allowance.cost / self.entry_cost).ceil().max(1.0);
            let request = self.controller.send(entries * self.entry_cost, entries, self.now);
            let throttled = entries - service((self.now - self.start).as_secs_f64(), entries);
            self.now += ROUND_TRIP;
            let (cost, throttled_cost) = (entries * self.entry_cost, throttled * self.entry_cost);
            self.controller.record_reply(
                request,
                Tally { entries, cost, throttled, throttled_cost, sheltered: 0.0 },
                self.now,
            );
            (self.sent, self.accepted) = (self.sent + entries, self.accepted + entries - throttled);
        }
        ((self.accepted - accepted) / seconds as f64, (self.sent - sent) / (self.accepted - accepted))
    }
}

fn reply(entries: f64, throttled: f64) -> Tally {
    Tally { entries, cost: entries, throttled, throttled_cost: throttled, sheltered: 0.0 }
}

/// A bucket of one second, empty when it is first used.
fn bucket(rate: f64) -> impl FnMut(f64, f64) -> f64 {
    let (mut tokens, mut updated) = (0.0, None);
    move |time, entries| {
        tokens = rate.min(tokens + rate * (time - updated.replace(time).unwrap_or(time)));
        let taken = entries.min(f64::floor(tokens));
        tokens -= taken;
        taken
    }
}

#[test]
fn it_has_no_rate_until_something_is_throttled() {
    let mut sender = Sender::new();
    let (rate, _) = sender.run(1, |_, entries| entries);
    assert_eq!((sender.controller.phase, sender.controller.rate()), (Phase::Starting, None));
    assert!(rate > 10_000.0, "{rate}");
}

#[test]
fn it_settles_just_under_the_capacity_and_wastes_little() {
    for capacity in [20.0, 500.0, 10_000.0] {
        let (mut sender, mut service) = (Sender::new(), bucket(capacity));
        sender.run(10, &mut service);
        let (rate, sends) = sender.run(60, &mut service);
        assert!(rate > capacity * 0.97 && sends < 1.06, "{capacity}: {rate}, {sends}");
    }
}

#[test]
fn it_follows_the_capacity_down_and_up() {
    let mut sender = Sender::new();
    for capacity in [2000.0, 200.0, 4000.0] {
        let mut service = bucket(capacity);
        sender.run(5, &mut service);
        let (rate, sends) = sender.run(10, &mut service);
        assert!(rate > capacity * 0.95 && sends < 1.06, "{capacity}: {rate}, {sends}");
    }
}

#[test]
fn a_share_that_is_throttled_at_any_rate_is_measured_and_tolerated() {
    let (mut sender, mut count) = (Sender::new(), 0);
    let every_fifth = |_, entries: f64| {
        let before = count / 5;
        count += entries.min(5000.0) as u64;
        entries.min(5000.0) - (count / 5 - before) as f64
    };
    let (rate, _) = sender.run(10, every_fifth);
    assert!(rate > 20_000.0, "{rate}");
}

#[test]
fn what_was_learned_is_dropped_after_an_idle_minute() {
    let mut sender = Sender::new();
    sender.run(5, bucket(100.0));
    sender.controller.allowance(1.0, sender.now + IDLE / 2);
    assert!(sender.controller.rate().is_some());
    sender.controller.allowance(1.0, sender.now + IDLE * 2);
    assert_eq!(sender.controller.rate(), None);
}

#[test]
fn a_hung_request_holds_up_the_next_only_until_it_is_overdue() {
    let now = Instant::now();
    let mut controller = Controller::starting(25.0, now);
    controller.send(25.0, 25.0, now);
    let due = controller.allowance(25.0, now).due;
    assert!((now + Duration::from_secs(1)..now + Duration::from_secs(5)).contains(&due));
    let allowance = controller.allowance(25.0, due);
    assert_eq!((allowance.due, allowance.cost), (due, 25.0));
}

#[test]
fn a_reply_ends_the_long_patience_of_a_hang_even_if_its_call_was_resent() {
    let mut now = Instant::now();
    let mut controller = Controller::starting(25.0, now);
    let mut hang = |controller: &mut Controller| {
        let sent = controller.send(25.0, 25.0, now);
        now = controller.in_flight.next_overdue().unwrap();
        controller.advance(now);
        (sent, now - sent.at)
    };
    let [(_, first), (sent, second)] = [(); 2].map(|()| hang(&mut controller));
    controller.record_reply(Sent { was_resent: true, ..sent }, reply(25.0, 0.0), sent.at + second);
    assert_eq!([second, hang(&mut controller).1], [first * 2, first]);
}

#[test]
fn a_reply_from_before_a_fresh_start_calls_for_no_cut() {
    let now = Instant::now();
    let mut controller = Controller::starting(25.0, now);
    let old = controller.send(5.0, 5.0, now);
    controller.replace(Controller::starting(25.0, now));
    controller.send(5.0, 5.0, now);
    controller.record_reply(old, reply(5.0, 1.0), now);
    assert_eq!((controller.phase, controller.in_flight.cost), (Phase::Starting, 5.0));
}

#[test]
fn a_reply_without_throttles_from_before_a_given_rate_leaves_it_as_it_is() {
    let (limits, now) = (Limits::new("Test", 25), Instant::now());
    let mut controller = Controller::new(&limits, now);
    let old = controller.send(5.0, 5.0, now);
    controller.replace(Controller::at_rate(&limits, 800.0, now));
    controller.record_reply(old, reply(5.0, 0.0), now + ROUND_TRIP);
    assert_eq!(controller.rate(), Some(800.0));
}

#[test]
fn a_late_reply_that_lowers_the_rate_does_not_lengthen_the_pause() {
    let mut sender = Sender::new();
    sender.run(1, |_, entries| entries);
    let Sender { mut controller, now, .. } = sender;
    let [first, late] = [(); 2].map(|()| controller.send(100.0, 100.0, now));
    controller.record_reply(first, reply(100.0, 90.0), now + ROUND_TRIP);
    let at_the_cut = controller.rate;
    controller.record_reply(late, reply(100.0, 90.0), now + ROUND_TRIP * 5);
    assert!(controller.rate < at_the_cut / 20.0, "{at_the_cut}, then {}", controller.rate);

    let mut sender = Sender { controller, now: now + ROUND_TRIP * 5, ..sender };
    let (rate, _) = sender.run(2, |_, entries| entries);
    assert!(rate > 200.0, "{rate}");
}

#[test]
fn a_run_of_one_request_may_overdraw_a_known_rate_only_a_little() {
    let mut sender = Sender::new();
    assert_eq!(sender.controller.allowance(25.0, sender.now).burst, f64::INFINITY);
    sender.run(10, bucket(40.0));
    let burst = sender.controller.allowance(25.0, sender.now + Duration::from_secs(1)).burst;
    assert!((4.0..8.0).contains(&burst), "{burst}");
}

#[test]
fn thin_throttles_do_not_hold_a_slow_start_at_the_least_rate() {
    for period in [8, 15, 30] {
        let (mut sender, mut count) = (Sender::new(), 0);
        sender.run(10, bucket(5.0));
        let mut capacity = bucket(300.0);
        let mut service = |time, entries: f64| {
            let before = count / period;
            count += entries as u64;
            capacity(time, entries - (count / period - before) as f64)
        };
        sender.run(20, &mut service);
        let (rate, _) = sender.run(20, &mut service);
        assert!(rate > 250.0, "one in {period}: {rate}");
    }
}

#[test]
fn entries_that_another_pacer_answers_for_do_not_dilute_the_background() {
    let share_after = |sheltered: f64| {
        let mut background = Background::default();
        background.record(Tally { sheltered, ..reply(10.0 + sheltered, 1.0) }, false, 0.0);
        background.learn(false);
        background.share()
    };
    assert!(share_after(0.0) > 0.05 && share_after(1_000.0) == share_after(0.0), "{}", share_after(1_000.0));
}

#[test]
fn a_small_background_explains_one_throttle_in_a_late_reply_but_not_several() {
    let mut background = Background::default();
    assert!(!background.explains_late_reply(reply(13.0, 1.0), 100.0));
    background.raise_to(0.02);
    let is_explained =
        [1.0, 3.0].map(|throttled| background.explains_late_reply(reply(13.0, throttled), 100.0));
    assert_eq!(is_explained, [true, false]);
}

#[test]
fn a_small_late_reply_gets_more_room_for_chance_at_a_high_rate() {
    let mut background = Background::default();
    background.raise_to(0.03);
    let is_explained = [100.0, 500.0].map(|rate| background.explains_late_reply(reply(8.0, 2.0), rate));
    assert_eq!(is_explained, [false, true]);
}

#[test]
fn congestion_is_not_taken_for_background() {
    for capacity in [50.0, 500.0, 10_000.0] {
        let mut sender = Sender::new();
        sender.run(60, bucket(capacity));
        let share = sender.controller.background.share();
        assert!(share < 0.05, "{capacity}: {share}");
    }
}

#[test]
fn a_service_that_takes_two_entries_a_second_is_seldom_sent_a_third() {
    let (mut sender, mut service) = (Sender { entry_cost: 500.0, ..Sender::new() }, bucket(2.05));
    sender.run(20, &mut service);
    let (rate, sends) = sender.run(200, &mut service);
    assert!(rate > 1.9 && sends < 1.15, "{rate}, {sends}");
}

#[test]
fn a_few_throttles_do_not_end_the_start_but_many_do() {
    for (entries, throttled, expected) in [
        (25.0, 6.0, Phase::Starting),
        (25.0, 20.0, Phase::Paced),
        (3.0, 2.0, Phase::Paced),
        (500.0, 120.0, Phase::Paced),
    ] {
        let now = Instant::now();
        let mut controller = Controller::starting(entries, now);
        let sent = controller.send(entries, entries, now);
        controller.record_reply(sent, reply(entries, throttled), now + ROUND_TRIP);
        assert_eq!(controller.phase, expected, "{throttled} of {entries}");
    }
}

#[test]
fn a_first_cut_is_rechecked_if_few_throttles_caused_it() {
    for (entries, is_rechecked) in [(2.0, true), (20.0, false)] {
        let mut now = Instant::now();
        let mut controller = Controller::starting(entries, now);
        for throttled in [0.0, 0.0, 0.0, 0.0, entries] {
            let sent = controller.send(entries + 1.0, entries + 1.0, now);
            now += ROUND_TRIP;
            controller.record_reply(sent, reply(entries + 1.0, throttled), now);
        }
        assert_eq!(controller.phase, Phase::Paced);
        assert_eq!(controller.allowance(25.0, now).due == now, is_rechecked, "{entries}");
    }
}

/// A table that is paced at 1,000 entries a second, whose latest request was throttled by half.
fn after_a_doubtful_cut() -> (Controller, Instant) {
    let mut sender = Sender::new();
    sender.controller = Controller::at_rate(&Limits::new("Test", 25), 1_000.0, sender.now);
    sender.controller.extra.postpone();
    sender.run(1, |_, entries| entries);
    let Sender { mut controller, now, .. } = sender;
    let sent = controller.send(20.0, 20.0, now);
    controller.meter = Meter::default();
    controller.record_reply(sent, reply(20.0, 10.0), now);
    (controller, now)
}

#[test]
fn a_cut_is_taken_back_only_if_the_service_takes_more_at_once() {
    for (throttled, is_taken_back) in [(0.0, true), (1.0, false), (3.0, false)] {
        let (mut controller, now) = after_a_doubtful_cut();
        assert!(controller.rate < 1_000.0);
        assert_eq!(controller.allowance(25.0, now).cost.ceil(), 3.0);
        let sent = controller.send(3.0, 3.0, now);
        assert!(controller.allowance(25.0, now).due > now);
        controller.record_reply(sent, reply(3.0, throttled), now);
        let is_as_before = (controller.rate == 1_000.0, controller.paused_until <= now);
        assert_eq!(is_as_before, (is_taken_back, is_taken_back), "{throttled}");
    }
}

#[test]
fn the_throttles_that_caused_a_cut_count_as_background_unless_its_recheck_is_throttled_whole() {
    for (throttled_in_recheck, is_counted) in [(0.0, true), (2.0, true), (3.0, false)] {
        let (mut controller, now) = after_a_doubtful_cut();
        let recheck = controller.send(3.0, 3.0, now);
        controller.record_reply(recheck, reply(3.0, throttled_in_recheck), now);
        assert_eq!(controller.background_share() > 0.0, is_counted, "{throttled_in_recheck}");
    }
}

#[test]
fn the_throttles_that_caused_a_cut_do_not_count_as_background_if_a_closure_follows() {
    let (mut controller, now) = after_a_doubtful_cut();
    assert!(controller.background_share() > 0.0);
    let now = now + Duration::from_secs(1);
    let sent = controller.send(3.0, 3.0, now);
    controller.record_reply(sent, reply(3.0, 3.0), now);
    assert_eq!((controller.is_closed(), controller.background_share()), (true, 0.0));
}

#[test]
fn measurements_that_agree_after_a_steep_fall_are_doubted_if_a_recheck_has_found_room() {
    for (throttled_in_recheck, resumes) in [(0.0, true), (3.0, false)] {
        let (mut controller, mut now) = after_a_doubtful_cut();
        let recheck = controller.send(3.0, 3.0, now);
        controller.record_reply(recheck, reply(3.0, throttled_in_recheck), now);
        controller.rate = 1_000.0;
        for capacity in [100.0, 95.0] {
            now += Duration::from_secs(1);
            let sent = controller.send(capacity + 1.0, capacity + 1.0, now);
            (controller.meter, controller.background) = Default::default();
            now += ROUND_TRIP;
            controller.record_reply(sent, reply(capacity + 1.0, 1.0), now);
        }
        assert!((90.0..95.0).contains(&controller.rate), "{}", controller.rate);
        assert_eq!(controller.extra.earned() > 1.0, resumes, "{}", controller.extra.earned());
    }
}

#[test]
fn in_a_crowd_every_throttle_cuts_unless_a_recheck_has_found_room() {
    for (throttled_in_recheck, is_cut) in [(3.0, true), (0.0, false)] {
        let (mut controller, now) = after_a_doubtful_cut();
        let recheck = controller.send(3.0, 3.0, now);
        controller.record_reply(recheck, reply(3.0, throttled_in_recheck), now);
        controller.background.raise_to(0.3);
        (0..50).for_each(|_| controller.overload.record(reply(10.0, 8.0), Tally::default()));

        let (cuts, now) = (controller.cuts, now + Duration::from_secs(1));
        let sent = controller.send(4.0, 4.0, now);
        controller.watch_for_overload(sent, reply(4.0, 1.0), Tally::default());
        controller.record_reply(sent, reply(4.0, 1.0), now);
        assert_eq!(controller.cuts > cuts, is_cut, "{throttled_in_recheck}");
    }
}

#[test]
fn rechecks_that_find_no_room_grow_rarer() {
    let (controller, now) = after_a_doubtful_cut();
    let scale = controller.scale();
    let mut rechecks = Rechecks::default();
    let is_rechecked = |_: &u32| {
        rechecks.begin(now, 0.0, scale, now);
        rechecks.record_sent(3.0, scale, now) && rechecks.record_reply(reply(3.0, 3.0)).is_none()
    };
    assert_eq!((1..=20).filter(is_rechecked).collect::<Vec<_>>(), [1, 3, 7, 15]);
}

#[test]
fn the_search_goes_on_after_throttles_that_it_did_not_cause() {
    // After a climb, only the little that follows any rise in the rate is left.
    for (extra, expected) in [(0.0, 20.0..200.0), (10.0, 0.0..5.0)] {
        let limits = Limits::new("Test", 25);
        let mut sender = Sender::new();
        sender.controller = Controller::at_rate(&limits, 1000.0, sender.now);
        sender.controller.extra.add(extra);
        sender.run(1, |_, entries| entries);
        let Sender { mut controller, now, .. } = sender;

        let sent = controller.send(200.0, 200.0, now);
        controller.record_reply(sent, reply(200.0, 195.0), now + ROUND_TRIP);
        assert!(expected.contains(&controller.extra.earned()), "{}", controller.extra.earned());
    }
}

/// Just after a cut from the rate `before`, which measured a capacity of 1,000 entries a second.
fn after_measuring_1_000(before: f64) -> Sender {
    let mut sender = Sender::new();
    sender.run(1, |_, entries| entries);
    let Sender { controller, now, .. } = &mut sender;
    controller.replace(Controller::at_rate(&Limits::new("Test", 25), before, *now));
    let sent = controller.send(1_001.0, 1_001.0, *now);
    controller.meter = Meter::default();
    *now += ROUND_TRIP;
    controller.record_reply(sent, reply(1_001.0, 1.0), *now);
    assert!((950.0..1_000.0).contains(&controller.rate), "{}", controller.rate);
    sender
}

#[test]
fn the_climb_is_quick_after_measurements_that_disagree_and_slow_after_ones_that_agree() {
    let [quick, slow] = [200.0, 1_000.0].map(|before| {
        let mut sender = after_measuring_1_000(before);
        sender.controller.extra.limit(0.0);
        sender.run(3, |_, entries| entries).0
    });
    assert!(quick > slow * 2.0 && slow < 1_250.0, "{quick}, {slow}");
}

#[test]
fn a_capacity_that_has_risen_far_is_reached_in_a_few_seconds() {
    let mut sender = Sender::new();
    sender.run(10, bucket(1_000.0));
    sender.controller.extra.resume(1_000.0 * ROUND_TRIP.as_secs_f64());
    let mut service = bucket(40_000.0);
    sender.run(2, &mut service);
    let (rate, _) = sender.run(1, &mut service);
    assert!(rate > 30_000.0, "{rate}");
}

#[test]
fn the_search_resumes_at_once_unless_two_measurements_agree() {
    for (before, resumes) in [(500.0, true), (1_000.0, false), (2_000.0, true)] {
        let earned = after_measuring_1_000(before).controller.extra.earned();
        assert_eq!(earned > 1.0, resumes, "{before}: {earned}");
    }
}

#[test]
fn extra_goes_in_one_burst_only_if_the_round_trip_is_short() {
    for (round_trip, expected) in [(ROUND_TRIP, 1_000.0..1_100.0), (LONG_ROUND_TRIP, 100.0..150.0)] {
        let start = Instant::now();
        let (mut controller, now) = (Controller::starting(25.0, start), start + round_trip);
        let sent = controller.send(25.0, 25.0, start);
        controller.record_reply(sent, reply(25.0, 0.0), now);
        controller.extra.add(1_000.0);
        let burst = controller.allowance(1e9, now).cost;
        assert!(expected.contains(&burst), "{round_trip:?}: {burst}");
    }
}

#[test]
fn a_shard_is_slower_to_look_above_its_documented_rate_than_above_a_measured_one() {
    let [measured, documented] = [f64::INFINITY, 1_000.0].map(|partition_rate| {
        let mut sender = Sender { entry_cost: 500.0, ..Sender::new() };
        let limits = Limits::new("Test", 25).rate_hints(25.0, partition_rate);
        sender.controller = Controller::at_rate(&limits, 1_000.0, sender.now);
        sender.run(5, |_, entries| entries).0
    });
    assert!(measured > 3.0 && documented <= 2.2, "{measured}, {documented}");
}

#[test]
fn the_safe_rate_does_not_wait_for_extra_that_is_in_flight() {
    let start = Instant::now();
    let mut controller = Controller::at_rate(&Limits::new("Test", 25), 5.0, start);
    let (sent, now) = (controller.send(1.0, 1.0, start), start + Duration::from_secs(2));
    controller.record_reply(sent, reply(1.0, 0.0), now);
    controller.extra.add(10.0);
    let allowed = controller.allowance(25.0, now).cost;
    controller.send(allowed, allowed, now);
    let wait = controller.allowance(25.0, now).due - now;
    assert!(allowed > 10.0 && wait <= Duration::from_millis(300), "{allowed}, {wait:?}");
    assert_eq!(controller.allowance(25.0, now + wait).due, now + wait);
}

#[test]
fn a_load_is_staked_on_only_before_the_first_cut_and_again_after_an_idle_minute() {
    let (mut now, round_trip) = (Instant::now(), LONG_ROUND_TRIP);
    let mut controller = Controller::starting(25.0, now);
    let mut earned_after = |wait: Duration, throttled: f64| {
        now += wait + round_trip;
        controller.allowance(25.0, now);
        controller.expect_load(50_000.0);
        let sent = controller.send(25.0, 25.0, now);
        controller.record_reply(sent, reply(25.0, throttled), now + round_trip);
        controller.extra.earned()
    };
    let second = Duration::from_secs(1);
    let earned = [(second, 0.0), (second, 20.0), (second, 0.0), (IDLE * 2, 0.0)]
        .map(|(wait, throttled)| earned_after(wait, throttled));
    assert_eq!(earned.map(|earned| earned >= 1_000.0), [true, false, false, true], "{earned:?}");
}
