//! The figures of a run, and a run that begins from the caller's own reply.

use futures_util::stream;
use tokio::time::sleep;

use super::fake::*;
use crate::batch::StopReason;
use crate::batch::api::BatchError;
use crate::batch::writer::Writer;
use crate::{CancellationToken, Cause, Class, Deadline, Policy};

fn with_one_key(count: usize) -> Vec<Item> {
    items(count).into_iter().map(|item| Item { key: Some(1), ..item }).collect()
}

#[tokio::test(start_paused = true)]
async fn every_transmission_and_throttle_is_counted_once() {
    let some = Behaviour::Entries(vec![None, Some(Class::Throttled), Some(Class::MayHaveApplied)]);
    // Attempts, throttles, the client's retries, and possible duplicates.
    for (first, expected) in [
        (Behaviour::ClientRetries(vec![Class::Throttled; 3]), (12, 9, 2, 0)),
        (Behaviour::Fail(Class::Throttled), (6, 3, 0, 0)),
        (some, (5, 1, 0, 1)),
    ] {
        let report = Writer::new(Fake::in_turn(limits(), [first, ACCEPT])).write_all(items(3)).await.unwrap();
        assert_eq!(
            (report.attempts(), report.throttled(), report.sdk_retries(), report.maybe_duplicated()),
            expected
        );
        assert_eq!(report.consumed_capacity(), Some(3.0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_casts_doubt_on_writes_and_their_order_but_not_on_reads() {
    let in_doubt = Behaviour::Entries(vec![Some(Class::MayHaveApplied)]);
    for first in [Behaviour::LoseReply, in_doubt] {
        for (limits, expected) in [(limits(), (1, 2)), (limits().read_only(), (0, 0))] {
            let throttled = Behaviour::Entries(vec![Some(Class::Throttled)]);
            let writer = Writer::new(Fake::in_turn(limits, [first.clone(), ACCEPT, throttled, ACCEPT]));
            let report = writer.write_all(with_one_key(3)).await.unwrap();
            assert_eq!((report.maybe_duplicated(), report.maybe_reordered()), expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_checkpoint_carries_the_tag_of_the_last_entry_before_it() {
    let writer =
        Writer::new(Fake::always(limits(), Behaviour::Entries(vec![None, None, Some(Class::Permanent)])));
    let incomplete = writer.write_all_tagged(items(4).into_iter().zip('a'..)).await.unwrap_err();
    assert_eq!((incomplete.report().checkpoint(), incomplete.report().checkpoint_tag()), (2, Some(&'b')));
    assert_eq!(incomplete.failures()[0].tag(), Some(&'c'));
}

#[tokio::test(start_paused = true)]
async fn an_error_in_the_input_ends_the_run_after_the_entries_before_it() {
    let mut source =
        stream::iter(items(5).into_iter().map(|item| if item.index == 2 { Err("torn") } else { Ok(item) }));
    let incomplete = Writer::new(Fake::always(limits(), ACCEPT)).write_stream(&mut source).await.unwrap_err();
    assert_eq!(
        (incomplete.stop_reason(), incomplete.input_errors()[0].index()),
        (Some(StopReason::InputError), 2)
    );
    assert_eq!(incomplete.report().succeeded(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_stop_that_cost_nothing_is_no_failure_unless_input_may_be_left() {
    let cancelled_in_flight = || {
        let signal = CancellationToken::new();
        let writer = Writer::new(Fake::always(limits(), ACCEPT)).cancel_on(signal.clone());
        tokio::spawn(async move { (sleep(ms(5)).await, signal.cancel()) });
        writer
    };
    assert_eq!(cancelled_in_flight().write_all(items(10)).await.unwrap().succeeded(), 10);
    let mut source = futures_util::StreamExt::chain(stream::iter(items(10)), stream::pending());
    let incomplete = cancelled_in_flight().write_stream(&mut source).await.unwrap_err();
    assert_eq!((incomplete.stop_reason(), incomplete.report().failed()), (Some(StopReason::Cancelled), 0));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_cut_off_says_what_the_client_was_retrying() {
    for (class, word) in [(Class::Throttled, "a throttled request"), (Class::Transient, "a failed request")] {
        let writer = Writer::new(Fake::always(limits(), Behaviour::ClientRetries(vec![class])));
        let incomplete = writer.deadline(Deadline::after(ms(5))).write_all(items(1)).await.unwrap_err();
        assert!(incomplete.failures()[0].to_string().contains(word), "{incomplete}");
    }
}

#[tokio::test(start_paused = true)]
async fn advice_comes_when_throttling_lasts_or_costs_an_entry() {
    let has_advice = async |class: Class, span: u64, max_attempts: u32| {
        let fake = Fake::during(limits(), 0..span, Behaviour::Entries(vec![Some(class); 10]));
        let policy = Policy::builder().max_attempts(max_attempts).build().unwrap();
        let outcome = Writer::new(fake).policy(policy).write_all(items(5)).await;
        outcome.as_ref().unwrap_or_else(|incomplete| incomplete.report()).advice().is_some()
    };
    assert!(has_advice(Class::Throttled, 10_000, 100).await && has_advice(Class::Throttled, 5, 1).await);
    assert!(!has_advice(Class::Throttled, 5, 100).await && !has_advice(Class::Transient, 10_000, 100).await);
}

#[tokio::test(start_paused = true)]
async fn the_callers_own_request_counts_as_the_first() {
    let writer = Writer::new(Fake::always(limits(), ACCEPT));
    let classes = [None, Some(Class::Throttled), Some(Class::Permanent), Some(Class::Throttled)];
    let reply: Reply = Ok(classes.map(|it| it.map(BatchError::new)).into());
    let incomplete = writer.drain(items(4), reply).await.unwrap_err();
    assert_eq!((causes(&incomplete), sizes(&writer)), (vec![(Cause::Rejected, 1)], vec![2]));
    let report = incomplete.report();
    assert_eq!((report.succeeded(), report.requests(), report.attempts(), report.throttled()), (3, 2, 6, 2));
    assert!(writer.status().learned_rate().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_reply_of_the_callers_that_cannot_be_read_leaves_writes_in_doubt() {
    for (limits, is_in_doubt) in [(limits(), true), (limits().read_only(), false)] {
        let reply: Reply = Err(BatchError::in_doubt("garbled"));
        let incomplete = Writer::new(Fake::always(limits, ACCEPT)).drain(items(1), reply).await.unwrap_err();
        assert_eq!(causes(&incomplete), [(Cause::UnreadableReply, 1)]);
        assert_eq!(incomplete.failures()[0].may_have_applied(), is_in_doubt);
    }
}

#[tokio::test(start_paused = true)]
async fn the_status_shows_what_is_held() {
    let writer = Writer::new(Fake::always(limits(), Behaviour::Hang));
    let _run = tokio::spawn(writer.write_all(items(25)));
    sleep(ms(1_000)).await;
    let status = writer.status();
    assert_eq!((status.queued(), status.in_flight(), status.oldest_age()), (25, 1, ms(1_000)));
}
