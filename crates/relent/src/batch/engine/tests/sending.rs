//! When requests leave, and how much input is read for them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep, timeout};

use super::fake::*;
use crate::batch::StopReason;
use crate::batch::api::{BatchError, Limits};
use crate::batch::writer::Writer;
use crate::{AfterSdk, Breaker, Budget, Cause, Class, Deadline, Jitter, Policy, Verdict};

fn sized(count: usize, bytes: usize) -> Vec<Item> {
    items(count).into_iter().map(|item| Item { bytes, ..item }).collect()
}

/// Limits under which pacing holds nothing back at the start.
fn wide_open() -> Limits {
    limits().rate_hints(1e6, f64::INFINITY)
}

/// How many entries a run has read from its stream, after a moment in which nothing settles.
async fn entries_read(writer: &Writer<Fake>, input: Vec<Item>) -> usize {
    let read = AtomicUsize::new(0);
    let mut source = stream::iter(input).inspect(|_| _ = read.fetch_add(1, Relaxed));
    timeout(ms(200), writer.write_stream(&mut source)).await.unwrap_err();
    read.load(Relaxed)
}

#[tokio::test(start_paused = true)]
async fn calls_in_flight_are_bounded_in_number_and_in_bytes() {
    for (bytes, max_in_flight, at_once) in [(1, 3, 3), (1 << 20, 128, 7)] {
        let writer = Writer::new(Fake::always(wide_open(), ACCEPT)).max_in_flight(max_in_flight);
        writer.write_all(sized(at_once * 30, bytes)).await.unwrap();
        assert_eq!(times(&writer), [0, 10, 20].map(|at| vec![at; at_once]).concat());
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_read_only_as_far_as_helps_and_fits() {
    let hung = |limits| Writer::new(Fake::always(limits, Behaviour::Hang)).max_in_flight(1);
    assert_eq!(entries_read(&hung(limits()), items(5_000)).await, 10 + 512);
    assert_eq!(entries_read(&hung(Limits::new("Fake", 100)), items(5_000)).await, 100 + 900);
    assert_eq!(entries_read(&hung(limits()).max_buffered(40, 1_000), items(5_000)).await, 40);
    assert_eq!(entries_read(&hung(limits()).max_buffered(1_000, 300), sized(5_000, 10)).await, 30);
    // Any later entry may replace one that is here, or share its read.
    assert_eq!(entries_read(&hung(limits()).coalesce(true), items(5_000)).await, 5_000);
    assert_eq!(entries_read(&hung(limits().read_only()), items(5_000)).await, 5_000);
}

#[tokio::test(start_paused = true)]
async fn failures_that_wait_for_the_sink_count_against_the_buffer() {
    for (entries, bytes) in [(30, 10_000), (1_000, 300)] {
        let writer = Writer::new(Fake::always(limits(), ACCEPT))
            .max_buffered(entries, bytes)
            .dead_letter(|_| std::future::pending::<Result<(), &str>>());
        let invalid = sized(500, 10).into_iter().map(|item| Item { flaw: Some(Flaw::Adapter), ..item });
        assert_eq!(entries_read(&writer, invalid.collect()).await, 30);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_for_company_until_it_is_full_or_the_linger_is_over() {
    for (linger, bytes, first) in [(45, 1, (50, 7)), (500, 1, (68, 10)), (500, 25, (26, 4))] {
        let writer = Writer::new(Fake::always(limits().max_bytes(100), ACCEPT)).linger(ms(linger));
        let arrive = async |item: Item| (sleep(ms(if item.index == 0 { 5 } else { 7 })).await, item).1;
        writer.write_stream(&mut Box::pin(stream::iter(sized(30, bytes)).then(arrive))).await.unwrap();
        assert_eq!((times(&writer)[0], sizes(&writer)[0]), first);
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_left_after_a_full_request_lingers_afresh() {
    let writer = Writer::new(Fake::always(wide_open(), ACCEPT)).linger(ms(50));
    let arrive = async |item: Item| (sleep(ms(if item.index == 1 { 30 } else { 0 })).await, item).1;
    let mut source = Box::pin(stream::iter(items(11)).then(arrive).chain(stream::pending()));
    timeout(ms(200), writer.write_stream(&mut source)).await.unwrap_err();
    assert_eq!((times(&writer), sizes(&writer)), (vec![30, 80], vec![10, 1]));
}

#[tokio::test(start_paused = true)]
async fn only_a_run_of_about_one_request_skips_the_slow_start() {
    let first_size = async |input: Vec<Item>| {
        let limits = limits().max_bytes(1_000).rate_hints(2.0, f64::INFINITY);
        let writer = Writer::new(Fake::always(limits, ACCEPT));
        writer.write_all(input).await.unwrap();
        sizes(&writer)[0]
    };
    assert_eq!([first_size(sized(10, 1)).await, first_size(sized(11, 1)).await], [10, 2]);
    assert_eq!([first_size(sized(10, 110)).await, first_size(sized(10, 111)).await], [9, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_ceiling_counts_the_clients_retries_too() {
    for (failures, seconds) in [(0, 9.0..10.5), (2, 28.0..30.5)] {
        let fake = Fake::always(limits(), Behaviour::ClientRetries(vec![Class::Transient; failures]));
        let report = Writer::new(fake).max_rate(100).write_all(items(1_000)).await.unwrap();
        assert!(seconds.contains(&report.elapsed().as_secs_f64()), "{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_client_retries_a_throttle_only_for_a_lone_request_or_if_nobody_else_would() {
    let stops = Policy::builder().after_sdk(AfterSdk::Stop).build().unwrap();
    for (count, policy, by_client) in [(10, Policy::default(), 1), (11, Policy::default(), 0), (11, stops, 1)]
    {
        let fake = Fake::in_turn(limits(), [Behaviour::ClientRetries(vec![Class::Throttled]), ACCEPT]);
        let report = Writer::new(fake).policy(policy).write_all(items(count)).await.unwrap();
        assert_eq!((report.sdk_retries(), report.throttled()), (by_client, 10));
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_would_pass_the_deadline_is_not_begun() {
    let slow_down = BatchError::new(Verdict::new(Class::Throttled, Some(ms(5_000))));
    for (deadline, ends_at, is_ok) in [(4_000, 10, false), (6_000, 5_020, true)] {
        let fake = Fake::in_turn(limits(), [Behaviour::EntryErrors(vec![Some(slow_down.clone())]), ACCEPT]);
        let began = Instant::now();
        let outcome = Writer::new(fake).deadline(Deadline::after(ms(deadline))).write_all(items(2)).await;
        assert_eq!((began.elapsed(), outcome.is_ok()), (ms(ends_at), is_ok));
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_a_turn_is_not_taken_to_pass_the_deadline() {
    let writer = Writer::new(Fake::always(limits(), ACCEPT)).max_rate(1).deadline(Deadline::after(ms(1_500)));
    let incomplete = writer.write_all(items(5)).await.unwrap_err();
    assert_eq!(
        (incomplete.stop_reason(), incomplete.report().elapsed()),
        (Some(StopReason::Deadline), ms(1_500))
    );
}

#[tokio::test(start_paused = true)]
async fn backoff_follows_the_policy_and_the_budget() {
    let policy = Policy::builder().jitter(Jitter::None).build().unwrap();
    let fake = Fake::always(limits(), Behaviour::Entries(vec![Some(Class::Transient)]));
    let writer = Writer::new(fake).policy(policy).budget(Budget::new(3));
    let incomplete = writer.write_all(items(1)).await.unwrap_err();
    assert_eq!((causes(&incomplete), times(&writer)), (vec![(Cause::BudgetEmpty, 4)], vec![0, 60, 170, 380]));
    assert_eq!(incomplete.report().waited(), ms(50 + 100 + 200));
}

#[tokio::test(start_paused = true)]
async fn failed_and_cut_off_calls_open_the_breaker_which_stops_the_next_run() {
    for behaviour in [Behaviour::Fail(Class::Transient), Behaviour::Hang] {
        let breaker = Breaker::builder().min_calls(1).build().unwrap();
        let writer = Writer::new(Fake::always(limits(), behaviour)).breaker(breaker);
        writer.clone().deadline(Deadline::after(ms(500))).write_all(items(1)).await.unwrap_err();
        let refused = writer.write_all(items(1)).await.unwrap_err();
        assert_eq!((refused.stop_reason(), sizes(&writer)), (Some(StopReason::BreakerOpen), vec![1]));
    }
}
