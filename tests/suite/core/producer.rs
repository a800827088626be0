//! The producer, on SQS and DynamoDB. Kinesis's own type has its tests beside its writer's.

use std::time::Duration;

use relent::batch::{Failure, Producer, StopReason, Writer};
use relent::{Breaker, Cause, Deadline};
use relent_sqs::SendMessages;
use relent_testkit::{BatchServices, Fault, Faults, Request};
use tokio::time::{Instant, sleep, sleep_until};

use crate::services::{Case, SqsSend, number_of, sqs_message};
use crate::support::*;

fn queue(faults: Faults) -> (BatchServices, Writer<SendMessages>) {
    let services = BatchServices::new();
    services.wire().inject("*", faults);
    let writer = Writer::new(SqsSend::api(&services.wire().sdk_config()));
    (services, writer)
}

fn stored(services: &BatchServices) -> Vec<usize> {
    services.accepted("SendMessageBatch").iter().map(number_of).collect()
}

/// Sends 50 messages a second, and returns when each send that had to wait for room ended.
async fn send_steadily(producer: &Producer<SendMessages>, seconds: usize) -> Vec<Duration> {
    let (began, mut blocked_until) = (Instant::now(), Vec::new());
    for number in 0..seconds * 50 {
        sleep_until(began + ms(20 * number as u64)).await;
        let before = Instant::now();
        producer.send_tagged(sqs_message(number, None), number).await.unwrap();
        blocked_until.extend((before.elapsed() > secs(1)).then(|| began.elapsed()));
    }
    blocked_until
}

#[tokio::test(start_paused = true)]
async fn the_linger_is_a_setting() {
    for (linger, sizes) in [(ms(0), vec![1; 12]), (secs(1), vec![10, 2])] {
        let (services, writer) = queue(Faults::none());
        let producer = Producer::spawn(writer.linger(linger), Seen::new().sink()).unwrap();
        for number in 0..12 {
            producer.send(sqs_message(number, None)).await.unwrap();
            sleep(ms(50)).await;
        }
        producer.flush().await.unwrap();
        assert_eq!(services.wire().requests("*").iter().map(Request::entry_count).collect::<Vec<_>>(), sizes);
    }
}

#[tokio::test(start_paused = true)]
async fn an_entry_expires_at_its_time_to_live_and_is_never_sent_later() {
    for fault in [Fault::Throttle, Fault::RefuseConnection] {
        let ((services, writer), sunk) = (queue(Faults::during(ms(0)..secs(10), fault)), Seen::new());
        let producer = Producer::spawn(writer.time_to_live(secs(3)), sunk.sink()).unwrap();
        let began = Instant::now();
        let receipt = producer.send(sqs_message(9_999, None)).await.unwrap();
        assert_eq!(receipt.await.unwrap_err().cause(), Cause::Expired);
        assert!((secs(3)..ms(3_500)).contains(&began.elapsed()), "{:?}", began.elapsed());

        let start = began.elapsed();
        send_steadily(&producer, 12).await;
        assert_eq!(
            producer.close(Deadline::after(secs(60))).await.unwrap().dead_lettered() as usize,
            sunk.len()
        );
        assert!(sunk.len() > 100 && sunk.len() + stored(&services).len() == 601);
        for request in services.wire().requests("*").iter().filter(|request| request.sdk_attempt() == 1) {
            let is_young = |number: usize| request.sent_at() <= start + ms(20 * number as u64) + secs(3);
            assert!(request.entries().into_iter().map(number_of).all(is_young));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_outage_costs_no_entry_whether_few_or_many_wait() {
    for fault in [Fault::ServerError, Fault::RefuseConnection] {
        for (start, length, count) in [(0, 10, 1), (0, 28, 20), (1, 10, 20), (1, 28, 2), (1, 28, 1_000)] {
            let faults = Faults::during(secs(start)..secs(start + length), fault.clone());
            let ((services, writer), sunk) = (queue(faults), Seen::<Failure<_>>::new());
            let producer = Producer::spawn(writer, sunk.sink()).unwrap();
            for number in 0..count {
                producer.send(sqs_message(number, None)).await.unwrap();
                sleep(ms(3_000 / count as u64)).await;
            }
            producer.close(Deadline::after(secs(60))).await.unwrap();
            assert_eq!((sunk.len(), stored(&services).len()), (0, count), "{fault:?} {start} {length}");
            assert!(services.wire().requests("*").iter().filter(|it| *it.fault() == fault).count() < 100);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_dynamodb_producer_that_starts_in_an_outage_learns_the_key_after_it() {
    let (service, client) = dynamodb();
    service.wire().inject("*", Faults::during(ms(0)..secs(20), Fault::RefuseConnection));
    let producer: relent_dynamodb::Producer<relent_dynamodb::BatchWrite> =
        Producer::spawn(relent_dynamodb::Writer::new(&client, "table"), Seen::new().sink()).unwrap();
    for key in 0..300 {
        producer.send(put(key, 0)).await.unwrap();
        sleep(ms(100)).await;
    }
    // With no key to go by, this failure would block the writes that are queued behind it.
    service.wire().inject(WRITE, Faults::script([Fault::code("AccessDeniedException")]));
    (300..400).for_each(|key| drop(producer.try_send(put(key, 0)).unwrap()));
    let report = producer.close(Deadline::after(secs(60))).await.unwrap();
    assert!((1..=25).contains(&report.dead_lettered()) && report.maybe_reordered() == 0, "{report:?}");
    assert_eq!(service.items("table").len() as u64, 400 - report.dead_lettered());
}

#[tokio::test(start_paused = true)]
async fn in_a_lasting_outage_senders_do_not_block_and_it_recovers() {
    // Three attempts at a request that hangs take 90 s.
    for (fault, sheds_by) in [
        (Fault::ServerError, 40),
        (Fault::RefuseConnection, 40),
        (Fault::code("AccessDenied"), 40),
        (Fault::Hang, 100),
    ] {
        let ((services, writer), sunk) =
            (queue(Faults::during(secs(1)..secs(150), fault.clone())), Seen::<Failure<_>>::new());
        let producer = Producer::spawn(writer.max_buffered(200, 1 << 20), sunk.sink()).unwrap();
        let blocked_until = send_steadily(&producer, 200).await;
        assert!(blocked_until.iter().all(|at| *at < secs(sheds_by)), "{fault:?}: {blocked_until:?}");
        producer.close(Deadline::after(secs(60))).await.unwrap();

        let mut all: Vec<usize> =
            sunk.all().iter().map(|failure| *failure.tag().unwrap()).chain(stored(&services)).collect();
        all.sort();
        assert_eq!(all, Vec::from_iter(0..10_000));
        assert!(sunk.all().iter().any(|failure| failure.cause() == Cause::Outage));
        assert!(sunk.all().iter().all(|failure| failure.index() < 190 * 50), "{fault:?}");
        assert!(
            services.wire().requests("*").iter().filter(|request| *request.fault() == fault).count() < 300
        );
    }
}

#[tokio::test(start_paused = true)]
async fn failures_an_hour_apart_are_no_lasting_outage() {
    let ((services, writer), sunk) = (queue(Faults::always(Fault::code("AccessDenied"))), Seen::new());
    let producer = Producer::spawn(writer, sunk.sink()).unwrap();
    producer.send(sqs_message(0, None)).await.unwrap().await.unwrap_err();
    sleep(secs(3_600)).await;
    services.wire().inject("*", Faults::script(vec![Fault::ServerError; 7]));
    producer.send(sqs_message(1, None)).await.unwrap().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn with_an_open_breaker_entries_go_straight_to_the_sink() {
    let ((services, writer), sunk) =
        (queue(Faults::during(ms(0)..secs(5), Fault::ServerError)), Seen::<Failure<_>>::new());
    let breaker = Breaker::builder().min_calls(2).open_for(secs(10)).build().unwrap();
    let producer = Producer::spawn(writer.breaker(breaker).max_buffered(100, 1 << 20), sunk.sink()).unwrap();
    assert!(send_steadily(&producer, 20).await.is_empty());
    producer.close(Deadline::after(secs(5))).await.unwrap();
    assert!(sunk.len() > 400 && sunk.all().iter().all(|failure| failure.cause() == Cause::BreakerOpen));
    assert!(stored(&services).len() > 400 && stored(&services).len() + sunk.len() == 1_000);
}

#[tokio::test(start_paused = true)]
async fn close_gives_leftovers_to_the_sink_once_and_is_ok_after_an_old_dead_letter() {
    let ((services, writer), sunk) = (queue(Faults::none()), Seen::<Failure<_>>::new());
    let producer = Producer::spawn(writer, sunk.sink()).unwrap();
    producer.send(sqs_message("\u{1}", None)).await.unwrap().await.unwrap_err();
    producer.send(sqs_message(1, None)).await.unwrap().await.unwrap();
    services.wire().inject("*", Faults::always(Fault::Hang));
    for number in 2..40usize {
        producer.try_send_tagged(sqs_message(number, None), number).unwrap();
    }
    let close = || producer.close(Deadline::after(secs(2)));
    let (report, again) = tokio::join!(close(), close());
    let report = report.unwrap();
    assert_eq!((report.succeeded(), report.dead_lettered(), again.unwrap().dead_lettered()), (1, 39, 39));
    assert_eq!((report.checkpoint(), report.checkpoint_tag::<usize>()), (40, Some(&39)));
    assert_eq!(
        sunk.all().iter().map(Failure::index).collect::<Vec<_>>(),
        [vec![0], (2..40).collect()].concat()
    );
    assert!(producer.flush().await.is_ok());
    assert!(producer.shutdown(Deadline::after(secs(1))).await.unwrap_err().failures().is_empty());
}

#[tokio::test(start_paused = true)]
async fn close_returns_what_a_sink_refuses_or_hangs_on() {
    for hangs in [false, true] {
        let (_, writer) = queue(Faults::always(Fault::Hang));
        let sink = move |failure: Failure<_>| async move {
            sleep(secs(if hangs && failure.index() == 2 { 9_999 } else { 0 })).await;
            if failure.index() == 2 { Err("disk full") } else { Ok(()) }
        };
        let producer = Producer::spawn(writer, sink).unwrap();
        (0..5).for_each(|number| drop(producer.try_send(sqs_message(number, None)).unwrap()));
        let began = Instant::now();
        let incomplete = producer.close(Deadline::after(secs(1))).await.unwrap_err();
        assert!(incomplete.stop_reason() == Some(StopReason::SinkFailed) && began.elapsed() <= secs(7));
        assert_eq!(incomplete.into_items(), [2, 3, 4].map(|number| sqs_message(number, None)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dynamodb_producer_keeps_each_keys_order_and_outlives_a_failure_with_or_without_the_key() {
    for denies_key in [false, true] {
        let (service, client) = dynamodb();
        service.wire().inject(
            "DescribeTable",
            Faults::always(if denies_key { Fault::code("AccessDeniedException") } else { Fault::None }),
        );
        let denial = Faults::script([Fault::code("AccessDeniedException")]);
        service.wire().inject(WRITE, denial.or(Faults::share_of_entries(0.3, 1)));
        let producer: relent_dynamodb::Producer<relent_dynamodb::BatchWrite> =
            Producer::spawn(relent_dynamodb::Writer::new(&client, "table"), Seen::new().sink()).unwrap();
        assert_eq!(producer.send(put("first", 0)).await.unwrap().await.unwrap_err().cause(), Cause::Rejected);
        for value in 0..200 {
            producer.send(put(value % 20, value)).await.unwrap();
        }
        assert_eq!(producer.close(Deadline::after(secs(600))).await.unwrap().succeeded(), 200);
        assert!(
            service
                .items("table")
                .iter()
                .all(|item| number_in(item["v"]["N"].as_str().unwrap().as_bytes()) >= 180)
        );
    }
}
