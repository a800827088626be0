//! When a producer gives up entries that are waiting, so that its senders need not wait.

use tokio::time::{Instant, sleep};

use super::fake::*;
use crate::batch::api::{BatchError, Blame};
use crate::batch::producer::Producer;
use crate::batch::writer::Writer;
use crate::{Breaker, Cause, Class, Policy};

const DOWN: Behaviour = Behaviour::Fail(Class::Transient);

fn spawn(writer: &Writer<Fake>) -> Producer<Fake> {
    Producer::spawn(writer.clone(), async |_| Ok::<(), &str>(())).unwrap()
}

/// Sends this many entries. Returns the first one's cause of failure, and the milliseconds until all had settled.
async fn settle(producer: &Producer<Fake>, count: usize) -> (Option<Cause>, u128) {
    let began = Instant::now();
    let receipts = items(count).into_iter().map(|item| producer.try_send(item).unwrap());
    let outcomes = futures_util::future::join_all(receipts).await;
    (outcomes[0].as_ref().err().map(|not_stored| not_stored.cause()), began.elapsed().as_millis())
}

#[tokio::test(start_paused = true)]
async fn entries_outlast_a_short_outage() {
    for seed in 0..20 {
        let policy = Policy::builder().seed(seed).build().unwrap();
        let producer = spawn(&Writer::new(Fake::during(limits(), 0..29_000, DOWN)).policy(policy));
        assert_eq!(settle(&producer, 1).await.0, None);
    }
}

#[tokio::test(start_paused = true)]
async fn in_a_lasting_outage_entries_go_straight_to_the_sink_until_a_probe_gets_through() {
    for down in [DOWN, Behaviour::ClientRetries(vec![Class::Transient; 100])] {
        let producer = spawn(&Writer::new(Fake::during(limits(), 0..60_000, down)));
        let (cause, waited) = settle(&producer, 100).await;
        assert!(cause == Some(Cause::Outage) && (30_000..32_000).contains(&waited), "{cause:?} {waited}");
        assert_eq!(settle(&producer, 100).await, (Some(Cause::Outage), 0));
        sleep(ms(30_000)).await;
        assert_eq!(settle(&producer, 100).await.0, None);
    }
}

#[tokio::test(start_paused = true)]
async fn in_a_lasting_outage_entries_wait_one_second_for_a_probe_that_hangs() {
    let mut script = vec![DOWN; 2];
    script.push(Behaviour::Hang);
    let policy = Policy::builder().max_outage(ms(1)).build().unwrap();
    let producer = spawn(&Writer::new(Fake::in_turn(limits(), script)).policy(policy));
    assert_eq!(settle(&producer, 1).await.0, Some(Cause::Outage));
    sleep(ms(2_000)).await;
    let _probe = producer.try_send(items(1).remove(0)).unwrap();
    sleep(ms(20)).await;
    // The probe left 10 ms ago, after its linger.
    assert_eq!(settle(&producer, 5).await, (Some(Cause::Outage), 990));
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_sends_entries_straight_to_the_sink() {
    let breaker = Breaker::builder().min_calls(1).open_for(ms(5_000)).build().unwrap();
    let producer = spawn(&Writer::new(Fake::during(limits(), 0..1_000, DOWN)).breaker(breaker));
    assert_eq!(settle(&producer, 1).await, (Some(Cause::BreakerOpen), 20));
    assert_eq!(settle(&producer, 50).await, (Some(Cause::BreakerOpen), 0));
    sleep(ms(5_000)).await;
    assert_eq!(settle(&producer, 1).await.0, None);
}

#[tokio::test(start_paused = true)]
async fn an_entry_expires_whether_it_waits_or_has_just_come_back() {
    let throttled = Behaviour::Fail(Class::Throttled);
    for (round_trip, behaviour, expected) in [
        (10, throttled.clone(), (Some(Cause::Expired), 1_000..1_011)),
        (2_000, throttled, (Some(Cause::Expired), 2_010..2_011)),
        (2_000, Behaviour::Fail(Class::Permanent), (Some(Cause::Rejected), 2_010..2_011)),
    ] {
        let fake = Fake::new(limits(), move |_| (ms(round_trip), behaviour.clone()));
        let (cause, waited) = settle(&spawn(&Writer::new(fake).time_to_live(ms(1_000))), 1).await;
        assert!(cause == expected.0 && expected.1.contains(&waited), "{cause:?} {waited}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_is_rejected_for_no_clear_reason_does_not_wait_for_more_input() {
    let vague = Behaviour::FailWith(BatchError::new(Class::Permanent).with_blame(Blame::Unknown));
    let producer = spawn(&Writer::new(Fake::always(limits(), vague)));
    assert_eq!(settle(&producer, 1).await, (Some(Cause::Rejected), 20));
}
