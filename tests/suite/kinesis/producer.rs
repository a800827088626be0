use std::collections::BTreeSet;

use relent::{Cause, Deadline};
use relent_kinesis::{Order, Producer, StopReason, Writer, record};
use relent_testkit::{Fault, Faults};

use super::puts::stored;
use crate::support::*;

const PUT: &str = "PutRecords";

#[tokio::test(start_paused = true)]
async fn a_receipt_names_the_shard_and_flush_waits_for_all_before_it() {
    let (service, client) = kinesis(2);
    service.wire().inject(PUT, Faults::share_of_entries(0.5, 1));
    let producer = Producer::spawn(Writer::new(&client, "stream"), Seen::new().sink()).unwrap();
    let handle = producer.clone();
    let place = tokio::spawn(async move { handle.send(record("k", "0")).await.unwrap().await })
        .await
        .unwrap()
        .unwrap();
    assert_eq!(place.sequence_number(), service.records("stream")[0].sequence_number());
    for record in records(50, 50) {
        producer.try_send(record).unwrap();
    }
    producer.flush().await.unwrap();
    assert_eq!(stored(&service).len(), 51);
    assert_eq!(producer.shutdown(Deadline::after(secs(1))).await.unwrap().succeeded(), 51);
    let refused = producer.send(record("k", "late")).await.unwrap_err();
    assert!(!refused.is_full());
    assert_eq!(refused.into_item(), record("k", "late"));
}

#[tokio::test(start_paused = true)]
async fn twice_the_capacity_slows_the_sender_and_holds_no_more_than_the_queue() {
    let (service, client) = kinesis(1);
    service.set_shard_capacity("stream", 100, 1 << 20);
    let failures = Seen::new();
    let producer =
        Producer::spawn(Writer::new(&client, "stream").max_buffered(200, 1 << 20), failures.sink()).unwrap();
    let began = tokio::time::Instant::now();
    for (index, record) in records(3_000, 3_000).into_iter().enumerate() {
        tokio::time::sleep_until(began + ms(5 * index as u64)).await;
        producer.send(record).await.unwrap();
        if index % 100 == 0 {
            assert!(index < service.records("stream").len() + 200);
        }
    }
    assert!((secs(26)..secs(34)).contains(&began.elapsed()), "{:?}", began.elapsed());
    assert!(
        records(201, 1)
            .into_iter()
            .any(|record| producer.try_send(record).is_err_and(|error| error.is_full()))
    );
    producer.shutdown(Deadline::after(secs(60))).await.unwrap();
    assert_eq!(failures.len(), 0);
}

#[tokio::test(start_paused = true)]
async fn through_outages_and_a_shutdown_every_accepted_record_is_accounted_for() {
    let (service, client) = kinesis(2);
    let is_down = |at| (secs(5)..secs(400)).contains(&at) || at > secs(495);
    service.wire().inject(
        PUT,
        Faults::from_fn(
            move |request| if is_down(request.sent_at()) { Fault::ServerError } else { Fault::None },
        ),
    );
    let failures = Seen::new();
    let producer = Producer::spawn(Writer::new(&client, "stream"), failures.sink()).unwrap();
    let mut receipts = Vec::new();
    for record in records(1_000, 1_000) {
        receipts.push(producer.send(record).await.unwrap());
        tokio::time::sleep(ms(500)).await;
    }
    let began = tokio::time::Instant::now();
    let account = producer.shutdown(Deadline::after(secs(2))).await.unwrap_err();
    assert_eq!((account.stop_reason(), began.elapsed()), (Some(StopReason::Deadline), secs(2)));

    let sunk: Vec<usize> =
        failures.all().iter().map(|failure| number_in(failure.item().data().as_ref())).collect();
    let left: Vec<usize> =
        account.failures().iter().map(|failure| number_in(failure.item().data().as_ref())).collect();
    let stored = stored(&service);
    assert!(!sunk.is_empty() && !left.is_empty() && stored.contains(&900));
    let mut all = [stored.clone(), sunk, left].concat();
    all.sort();
    assert_eq!(all, (0..1_000).collect::<Vec<_>>());
    for (index, receipt) in receipts.into_iter().enumerate() {
        assert_eq!(receipt.await.is_ok(), stored.contains(&index));
    }
    assert!(producer.flush().await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_short_outage_costs_no_record() {
    let (service, client) = kinesis(1);
    service.wire().inject(PUT, Faults::script(vec![Fault::ServerError; 10]));
    let producer = Producer::spawn(Writer::new(&client, "stream"), Seen::new().sink()).unwrap();
    producer.send(record("k", "0")).await.unwrap().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_failure_blocks_only_the_records_already_queued_behind_it() {
    let (service, client) = kinesis(1);
    service.wire().inject(PUT, Faults::script([Fault::RefuseEntries(vec![0])]));
    let writer = Writer::new(&client, "stream").order(Order::PerKey).policy(attempts(1));
    let producer = Producer::spawn(writer, Seen::new().sink()).unwrap();
    let [first, second] = ["1", "2"].map(|data| producer.try_send(record("k", data)).unwrap());
    assert_eq!(first.await.unwrap_err().cause(), Cause::AttemptsExhausted);
    assert_eq!(second.await.unwrap_err().cause(), Cause::Blocked);
    producer.send(record("k", "3")).await.unwrap().await.unwrap();
    assert_eq!(stored(&service), [3]);
}

#[tokio::test(start_paused = true)]
async fn a_sink_that_fails_or_panics_stops_the_producer_and_loses_nothing() {
    for panics in [false, true] {
        let (service, client) = kinesis(1);
        service.wire().inject(PUT, Faults::always(Fault::code("AccessDeniedException")));
        let sink =
            move |_| async move { if panics { panic!("the sink is broken") } else { Err("disk full") } };
        let producer =
            Producer::spawn(Writer::new(&client, "stream").max_buffered(3, 1 << 20), sink).unwrap();
        let mut refused = BTreeSet::new();
        for record in records(5, 5) {
            if let Err(error) = producer.send(record).await {
                refused.insert(number_in(error.into_item().data().as_ref()));
            }
        }
        assert_eq!(refused, [3, 4].into());
        assert!(producer.flush().await.is_err());
        let account = producer.shutdown(Deadline::after(secs(1))).await.unwrap_err();
        assert_eq!(account.stop_reason(), Some(StopReason::SinkFailed));
        assert_eq!(account.into_items(), records(3, 5));
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_every_handle_still_drains_the_queue() {
    let (service, client) = kinesis(1);
    let producer = Producer::spawn(Writer::new(&client, "stream"), Seen::new().sink()).unwrap();
    let receipt = producer.try_send(record("k", "7")).unwrap();
    drop(producer);
    receipt.await.unwrap();
    assert_eq!(stored(&service), [7]);
    assert!(Producer::spawn(Writer::new(&client, "bad name"), Seen::new().sink()).is_err());
}

#[tokio::test(start_paused = true)]
async fn a_callback_that_panics_costs_no_record() {
    let (service, client) = kinesis(1);
    let writer =
        Writer::new(&client, "stream").on_progress(|_| panic!("broken")).on_stored(|_, _| panic!("broken"));
    let producer = Producer::spawn(writer, Seen::new().sink()).unwrap();
    for record in records(3, 3) {
        producer.send(record).await.unwrap().await.unwrap();
    }
    assert_eq!(producer.shutdown(Deadline::after(secs(1))).await.unwrap().succeeded(), 3);
    assert_eq!(stored(&service), [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_puts_only_the_records_of_the_next_15_minutes_out_of_order() {
    let (service, client) = kinesis(1);
    service.wire().inject(PUT, Faults::script([Fault::LoseReply]));
    let producer =
        Producer::spawn(Writer::new(&client, "stream").order(Order::PerKey), Seen::new().sink()).unwrap();
    for record in records(60, 1) {
        producer.send(record).await.unwrap().await.unwrap();
        tokio::time::sleep(secs(61)).await;
    }
    assert_eq!(producer.shutdown(Deadline::after(secs(1))).await.unwrap().maybe_reordered(), 14);
}
