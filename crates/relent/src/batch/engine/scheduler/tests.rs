//! The scheduler alone, stepped by hand, for what the outcome of a whole run does not show.

use std::time::Duration;

use futures_util::FutureExt;

use super::retries::{RetryReason, RetryRound};
use super::*;
use crate::batch::api::{Blame, Figures};
use crate::batch::engine::entries::State;
use crate::batch::pacing::Ceiling;
use crate::retry::call::{CallRecord, ClientStop};
use crate::{AfterSdk, Class, Policy};

struct Infos(Vec<EntryInfo>, KnownKeys);

impl Describe for Infos {
    fn describe(&mut self, slot: usize) -> Option<&EntryInfo> {
        self.0.get(slot)
    }

    fn partition_name(&self, _: usize) -> Option<String> {
        None
    }

    fn known_keys(&self) -> KnownKeys {
        self.1
    }

    fn shard_count(&self) -> usize {
        0
    }
}

/// A stream's run, whose input is open. Its requests take two entries.
struct Run {
    scheduler: Scheduler,
    infos: Infos,
    now: Instant,
}

fn id(index: usize) -> Id {
    Id { index, slot: index }
}

/// What a client with a limit of three attempts tells of a call.
fn record(transmissions: u32, client_stop: Option<ClientStop>) -> CallRecord {
    let mut record = CallRecord::default();
    (record.transmissions, record.client_limit, record.client_stop) = (transmissions, Some(3), client_stop);
    record
}

fn after_sdk(after_sdk: AfterSdk) -> Settings {
    let mut settings = Settings::default();
    settings.retry.policy = Policy::builder().after_sdk(after_sdk).build().unwrap();
    settings
}

impl Run {
    fn new(count: usize) -> Self {
        Self::with(Settings::default(), count, |_| ())
    }

    fn with(settings: Settings, count: usize, describe: impl Fn(&mut EntryInfo)) -> Self {
        let (limits, now) = (Limits::new("Fake", 2).idempotent(true), Instant::now());
        let sinks = Sinks { entries: false, input_errors: false };
        let mut scheduler = Scheduler::new(limits, settings, RunKind::Stream, sinks, now);
        let mut infos = Infos(Vec::new(), KnownKeys::Exact);
        for slot in 0..count {
            infos.0.push(EntryInfo::default());
            describe(infos.0[slot].bytes(1).cost(1.0).capacity_key("orders"));
            scheduler.admit(slot, None, &mut infos, now);
        }
        Self { scheduler, infos, now }
    }

    fn keyless(known_keys: KnownKeys, count: usize) -> Self {
        let mut run = Self::with(Settings::default(), count, |info| _ = info.unknown_order_key(false));
        run.learn(known_keys, Changed::Nothing);
        run
    }

    fn learn(&mut self, known_keys: KnownKeys, changed: Changed) {
        self.infos.1 = known_keys;
        self.scheduler.learn(changed, &mut self.infos, self.now);
    }

    /// Waits for the next request, if one comes with no further event.
    fn send(&mut self) -> Option<Request> {
        loop {
            match self.scheduler.next(&mut self.infos, self.now) {
                Next::Send(request) => return Some(request),
                Next::Wait(until) => self.now = until?,
            }
        }
    }

    fn waits(&mut self) -> bool {
        matches!(self.scheduler.next(&mut self.infos, self.now), Next::Wait(_))
    }

    fn settle(
        &mut self,
        request: Request,
        record: CallRecord,
        errors: Result<Vec<Option<BatchError>>, BatchError>,
    ) {
        self.now += Duration::from_millis(10);
        let reply =
            Reply { record, figures: Figures { skipped: 1, ..Figures::default() }, errors: Some(errors) };
        self.scheduler.settle(request, reply, &mut self.infos, self.now);
    }

    /// Answers the next request, with this error for its first entry.
    fn answer(&mut self, error: Option<BatchError>) {
        let request = self.send().unwrap();
        let mut errors = vec![None; request.ids.len()];
        errors[0] = error;
        self.settle(request, record(1, None), Ok(errors));
    }

    fn fail(&mut self, class: Class, record: CallRecord) {
        let request = self.send().unwrap();
        self.settle(request, record, Err(BatchError::new(class)));
    }

    /// Its state, or why it failed.
    fn fate(&self, index: usize) -> Result<State, Cause> {
        match (self.scheduler.backlog.entries.get(id(index)), self.scheduler.last_failure()) {
            (Some(entry), _) => Ok(entry.state),
            (None, Some(Failed::Entry(failure))) => Err(failure.cause()),
            _ => panic!("it succeeded"),
        }
    }

    fn is_backing_off(&self, index: usize) -> bool {
        matches!(self.fate(index), Ok(State::BackingOff { .. }))
    }

    /// The first entry's next backoff in milliseconds, with the jitter at its middle.
    fn backoff(&mut self, reason: RetryReason) -> u128 {
        let mut round: RetryRound = self.scheduler.new_round(None);
        (round.draw, round.reason) = (0.5, reason);
        let Ok(State::BackingOff { until, .. }) = self.scheduler.decide(id(0), &mut round) else {
            panic!("no retry")
        };
        (until - self.now).as_millis()
    }
}

#[test]
fn the_log_is_told_the_target_and_what_went_wrong() {
    let mut run = Run::with(Settings::default(), 4, |info| _ = info.order_key("one"));
    run.answer(None);
    run.answer(Some(BatchError::new(Class::Throttled).with_code("SlowDown")));
    assert_eq!(run.scheduler.target_names().as_deref(), Some("orders"));
    assert_eq!(run.scheduler.last_throttle().and_then(BatchError::code), Some("SlowDown"));

    run.fail(Class::Transient, record(1, None));
    assert_eq!(run.scheduler.outage().map(|(_, error)| error.class()), Some(Class::Transient));
    run.fail(Class::Permanent, record(1, None));
    assert!(run.scheduler.outage().is_none());
    assert_eq!(run.fate(1), Err(Cause::Rejected), "and not the entries that it blocked");
    assert!(run.scheduler.last_failure().unwrap().to_string().contains("entry 1"));
}

#[test]
fn an_entry_is_unsettled_until_it_is_stored_or_with_the_sink() {
    let mut run = Run::new(5);
    run.answer(None);
    assert_eq!(run.scheduler.unsettled(), 3);
    run.scheduler.backlog.ledger.report.dead_lettered = 1;
    assert_eq!(run.scheduler.unsettled(), 2);
}

#[test]
fn the_end_of_the_clients_retries_decides_between_a_backoff_and_a_hold() {
    let gave_up = Some(ClientStop::GaveUp(Cause::SdkQuotaEmpty));
    for (settings, is_answered, record, expected) in [
        (Settings::default(), false, record(1, gave_up), Some(Ok(State::Held(Cause::SdkQuotaEmpty)))),
        (after_sdk(AfterSdk::Stop), false, record(1, gave_up), Some(Err(Cause::SdkQuotaEmpty))),
        (Settings::default(), false, record(3, Some(ClientStop::Vetoed(Cause::Deadline))), None),
        (Settings::default(), false, record(1, None), None),
        (Settings::default(), true, record(1, None), Some(Ok(State::Held(Cause::SdkGaveUp)))),
        (after_sdk(AfterSdk::Stop), true, record(3, Some(ClientStop::Capped)), None),
    ] {
        let mut run = Run::with(settings, 4, |_| ());
        if is_answered {
            run.answer(None);
        }
        run.fail(Class::Transient, record.clone());
        let first = if is_answered { 2 } else { 0 };
        assert_eq!((!run.is_backing_off(first)).then(|| run.fate(first)), expected, "{record:?}");
    }
}

#[test]
fn held_entries_go_again_as_soon_as_another_request_is_answered() {
    let mut run = Run::new(6);
    run.fail(Class::Transient, record(3, None));
    assert_eq!(run.fate(0), Ok(State::Held(Cause::SdkGaveUp)));
    run.answer(None);
    assert!(run.is_backing_off(0));
}

#[test]
fn held_entries_fail_when_nothing_is_left_to_probe_with() {
    let mut run = Run::new(2);
    run.scheduler.end_input();
    run.fail(Class::Transient, record(3, None));
    assert!(run.waits());
    assert_eq!(run.fate(0), Err(Cause::SdkGaveUp));
}

#[test]
fn with_no_keys_held_entries_wait_only_for_a_look_up_that_may_free_others() {
    for (known_keys, count, input_ends, waits) in [
        (KnownKeys::Retrying, 40, true, true),
        (KnownKeys::Retrying, 2, false, true),
        (KnownKeys::Retrying, 4, true, false),
        (KnownKeys::Inexact, 40, true, false),
    ] {
        let mut run = Run::keyless(known_keys, count);
        if input_ends {
            run.scheduler.end_input();
        }
        run.fail(Class::Transient, record(3, None));
        run.now += Duration::from_secs(5);
        assert!(run.waits(), "an entry might overtake one that is held");
        assert_eq!(run.fate(0).is_ok(), waits, "{known_keys:?}, {count}");
    }
}

#[test]
fn an_outage_takes_the_long_half_of_the_jitter_and_a_long_closure_the_whole_backoff() {
    let [throttled, failed] =
        [Class::Throttled, Class::Transient].map(|it| RetryReason::RequestError(it, None));
    let mut run = Run::new(2);
    run.fail(Class::Transient, record(1, None));
    assert_eq!([run.backoff(failed), run.backoff(RetryReason::Released)], [25, 37]);

    let backoff_after = |attempts: u32, is_closed: bool| {
        let mut run = Run::new(2);
        match is_closed {
            true => run.fail(Class::Throttled, record(attempts, None)),
            false => run.scheduler.backlog.entries[id(0)].attempts = attempts,
        }
        run.backoff(throttled) as f64
    };
    let ratio = |attempts| backoff_after(attempts, true) / backoff_after(attempts, false);
    assert_eq!([ratio(3), ratio(4)], [1.0, 2.0]);
}

#[test]
fn a_call_that_never_reached_the_wire_costs_an_attempt_but_is_not_sent() {
    for transmissions in [0, 1] {
        let mut run = Run::new(2);
        run.fail(Class::Transient, record(transmissions, None));
        let entry = &run.scheduler.backlog.entries[id(0)];
        assert_eq!((entry.attempts, entry.was_sent), (1, transmissions == 1));
    }
}

#[test]
fn an_entry_that_did_not_fit_the_reply_keeps_its_attempts() {
    let mut run = Run::new(2);
    run.answer(Some(BatchError::new(Class::Transient).with_blame(Blame::ReplySize)));
    assert_eq!(run.scheduler.backlog.entries[id(0)].attempts, 0);
}

#[test]
fn skips_and_throttles_that_only_the_adapter_knows_of_are_counted() {
    let mut run = Run::new(2);
    run.fail(Class::Throttled, record(1, None));
    let report = run.scheduler.report(run.now);
    assert_eq!((report.throttled(), report.skipped()), (2, 1));
}

#[test]
fn a_look_up_is_made_only_while_it_can_help() {
    let mut run = Run::new(2);
    assert!(run.scheduler.may_look_up());
    run.scheduler.end_input();
    assert!(!run.scheduler.may_look_up(), "a small run makes only the bare client's requests");
    run.scheduler.is_held_up = true;
    assert!(run.scheduler.may_look_up() && run.send().is_none());
    run.scheduler.is_held_up = false;
    run.answer(None);
    assert!(!run.scheduler.may_look_up());
}

#[test]
fn new_keys_are_taken_when_nothing_is_in_flight_and_a_backoff_outlasts_them() {
    let mut run = Run::new(8);
    run.answer(Some(BatchError::new(Class::Transient)));
    let (state, in_flight) = (run.fate(0), run.send().unwrap());
    run.infos.0.iter_mut().for_each(|info| _ = info.order_key("one"));
    run.learn(KnownKeys::Exact, Changed::Keys);
    assert!(run.send().is_none());

    run.now = run.scheduler.began;
    run.settle(in_flight, record(1, None), Ok(vec![None, None]));
    assert!(run.waits());
    assert_eq!([run.fate(0), run.fate(4)], [state, Ok(State::Waiting)]);
}

#[test]
fn entries_follow_a_change_of_shards_even_if_they_were_in_flight() {
    let mut run = Run::new(4);
    let home = |run: &Run, index| run.scheduler.backlog.entries[id(index)].route.home;
    let (before, request) = (home(&run, 0), run.send().unwrap());
    run.learn(KnownKeys::Exact, Changed::Shards);
    run.infos.0.iter_mut().for_each(|info| _ = info.shard("new"));
    run.settle(request, record(1, None), Err(BatchError::new(Class::Transient)));
    assert!(home(&run, 0) != before && home(&run, 2) == before);
    run.learn(KnownKeys::Exact, Changed::Shards);
    assert_eq!(home(&run, 2), home(&run, 0));
}

#[test]
fn a_run_that_stops_or_is_dropped_gives_the_next_its_turn() {
    for is_dropped in [false, true] {
        let ceiling = Ceiling::new(1.0, Instant::now());
        ceiling.charge(10.0, Instant::now());
        let settings = Settings { ceiling: Some(ceiling), ..Settings::default() };
        let [mut first, mut second] = [(); 2].map(|()| Run::with(settings.clone(), 2, |_| ()));
        let is_woken = |run: &Run| run.scheduler.waker().notified().now_or_never().is_some();
        assert!(first.waits() && second.waits() && !is_woken(&second));
        if is_dropped {
            drop(first);
        } else {
            first.scheduler.stop(StopReason::Cancelled, None);
            assert!(first.waits());
        }
        assert!(is_woken(&second));
    }
}

#[test]
fn a_stop_after_the_last_entry_of_a_stream_cost_nothing() {
    let mut run = Run::new(2);
    run.scheduler.end_input();
    run.answer(None);
    run.scheduler.stop(StopReason::Cancelled, None);
    assert!(run.scheduler.finish(None, run.now).2.is_none());
}

#[test]
fn only_a_throttle_that_costs_an_entry_brings_advice_at_once() {
    for (class, has_advice) in [(Class::Throttled, true), (Class::Permanent, false)] {
        let mut settings = Settings::default();
        settings.retry.policy = Policy::builder().max_attempts(1).build().unwrap();
        let mut run = Run::with(settings, 2, |_| ());
        run.answer(Some(BatchError::new(class)));
        assert_eq!(run.scheduler.adviser.cost_an_entry, has_advice);
    }
}

#[test]
fn advice_comes_of_lasting_throttles_even_if_the_client_got_past_them() {
    for throttles in [0, 1] {
        let mut run = Run::new(20);
        for _ in 0..6 {
            let (request, mut record) = (run.send().unwrap(), record(2, None));
            record.throttles = throttles;
            run.settle(request, record, Ok(vec![None, None]));
            run.now += Duration::from_secs(1);
        }
        // A throttle of an entry, for the share that advice needs in either case.
        run.answer(Some(BatchError::new(Class::Throttled)));
        assert_eq!(run.scheduler.finish(None, run.now).0.advice().is_some(), throttles > 0);
    }
}

#[test]
fn the_client_retries_no_throttle_of_what_is_left_of_the_callers_own_request() {
    let mut run = Run::new(0);
    run.infos.0.push(EntryInfo::default());
    run.infos.0[0].cost(1.0);
    let errors = vec![Some(BatchError::new(Class::Throttled))];
    run.scheduler.admit_sent(&[0], Ok(errors), &mut run.infos, run.now);
    run.scheduler.end_input();
    assert!(!run.send().unwrap().client_retries_throttles);
}
