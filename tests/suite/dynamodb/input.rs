//! Streams, dead letters and checkpoints.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::{StreamExt, stream};
use relent_dynamodb::{StopReason, Writer, write_all_with_backoff};
use relent_testkit::{Fault, Faults};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn futures_are_send_with_borrowing_iterators_and_streams() {
    let (service, client) = dynamodb();
    let task = tokio::spawn(async move {
        let rows = ["a".to_owned(), "b".to_owned()];
        write_all_with_backoff(&client, "table", rows.iter().map(|row| put(row, 1))).await?;
        let mut input = stream::iter(["c".to_owned()]).map(|row| put(row, 1));
        Writer::new(&client, "table").write_stream(&mut input).await
    });
    task.await.unwrap().unwrap();
    assert_eq!(service.items("table").len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_pulled_no_further_than_the_buffer_allows() {
    for (entries, bytes, most) in [(100, usize::MAX, 100), (usize::MAX, 10_000, 150)] {
        let (service, client) = dynamodb();
        let (pulled, held) = (Arc::new(AtomicUsize::new(0)), Seen::new());
        let mut input = stream::iter(puts(1_000)).inspect(|_| _ = pulled.fetch_add(1, Relaxed));
        let (count, seen) = (pulled.clone(), held.clone());
        let writer = Writer::new(&client, "table").max_buffered(entries, bytes);
        let writer =
            writer.on_progress(move |report| seen.push(count.load(Relaxed) - report.succeeded() as usize));
        writer.write_stream(&mut input).await.unwrap();
        assert!((most / 2..=most).contains(held.all().iter().max().unwrap()), "{:?}", held.all());
        assert_eq!(service.items("table").len(), 1_000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_streams_entries_go_after_a_short_linger() {
    let (service, client) = dynamodb();
    let slow = stream::iter([0, 2, 2, 60_000]).enumerate().then(|(index, pause)| async move {
        tokio::time::sleep(ms(pause)).await;
        put(index, index)
    });
    Writer::new(&client, "table").key("pk", None).write_stream(&mut Box::pin(slow)).await.unwrap();
    let requests = service.wire().requests(WRITE);
    assert_eq!(keys_sent(&requests), [vec!["0", "1", "2"], vec!["3"]]);
    assert!(requests[0].sent_at() <= ms(11));
}

fn with_an_error() -> impl futures_util::Stream<Item = io::Result<aws_sdk_dynamodb::types::WriteRequest>> {
    stream::iter([Ok(put("a", 0)), Err(io::Error::other("torn row")), Ok(put("c", 2))])
}

#[tokio::test(start_paused = true)]
async fn an_input_error_stops_the_run_and_leaves_the_rest_in_the_stream() {
    let (service, client) = dynamodb();
    let mut input = with_an_error();
    let incomplete = Writer::new(&client, "table").write_stream(&mut input).await.unwrap_err();
    assert_eq!(incomplete.stop_reason(), Some(StopReason::InputError));
    assert_eq!((incomplete.input_errors()[0].index(), incomplete.report().checkpoint()), (1, 1));
    assert_eq!(incomplete.source().unwrap().to_string(), "torn row");
    assert_eq!((service.items("table").len(), input.count().await), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_dead_lettered_run_goes_on_and_is_still_an_error() {
    let (service, client) = dynamodb();
    service.wire().inject(WRITE, Faults::script([Fault::RefuseEntries(vec![1])]));
    let (failures, errors) = (Seen::new(), Seen::new());
    let writer = Writer::new(&client, "table").policy(attempts(1)).dead_letter(failures.sink());
    let incomplete =
        writer.dead_letter_input_errors(errors.sink()).write_stream(&mut with_an_error()).await.unwrap_err();
    assert_eq!((failures.all()[0].index(), errors.all()[0].index()), (2, 1));
    let report = incomplete.report();
    assert_eq!((report.failed(), report.dead_lettered(), report.checkpoint()), (2, 2, 3));
    assert!(incomplete.failures().is_empty() && incomplete.stop_reason().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_failing_sink_stops_the_run_and_the_entry_is_kept() {
    let (service, client) = dynamodb();
    service.wire().inject(WRITE, Faults::script([Fault::RefuseEntries(vec![3])]));
    let writer = Writer::new(&client, "table").policy(attempts(1)).max_in_flight(1);
    let writer = writer.dead_letter(|_| async { Err("disk full") });
    let incomplete = writer.write_all(puts(500)).await.unwrap_err();
    assert_eq!(incomplete.stop_reason(), Some(StopReason::SinkFailed));
    assert_eq!((incomplete.failures()[0].index(), incomplete.report().checkpoint()), (3, 3));
    assert_eq!(incomplete.source().unwrap().to_string(), "disk full");
    assert_eq!(service.items("table").len() + incomplete.failures().len(), 500);
}

#[tokio::test(start_paused = true)]
async fn a_sink_that_hangs_does_not_outlast_the_deadline() {
    let (service, client) = dynamodb();
    service.wire().inject(WRITE, Faults::script([Fault::RefuseEntries(vec![0])]));
    let writer = Writer::new(&client, "table").policy(attempts(1)).deadline(relent::Deadline::after(secs(3)));
    let writer = writer.dead_letter(|_| std::future::pending::<io::Result<()>>());
    let incomplete = writer.write_all(puts(2)).await.unwrap_err();
    assert_eq!(incomplete.report().elapsed(), secs(3));
    assert_eq!(incomplete.into_items(), puts(1));
}

#[tokio::test(start_paused = true)]
async fn oversized_items_count_against_the_buffer_while_they_wait_for_a_sink() {
    let (_, client) = dynamodb();
    let mut input = stream::repeat(relent_dynamodb::put([("pk", s("k")), ("v", s("x".repeat(500_000)))]));
    let writer = Writer::new(&client, "table").max_buffered(1_000, 2_000_000);
    let writer = writer
        .deadline(relent::Deadline::after(secs(1)))
        .dead_letter(|_| std::future::pending::<io::Result<()>>());
    assert_eq!(writer.write_stream(&mut input).await.unwrap_err().failures().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_blocked_key_does_not_copy_a_stream_into_memory() {
    for (bytes, offered, kept) in [(1, 100_500, 100_000), (400_000, 700, 671)] {
        let (service, client) = dynamodb();
        service.wire().inject(WRITE, Faults::script([Fault::RefuseEntries(vec![0])]));
        let item = relent_dynamodb::put([("pk", s("k")), ("v", s("x".repeat(bytes)))]);
        let mut input = stream::repeat(item).take(offered);
        let writer = Writer::new(&client, "table").key("pk", None).policy(attempts(1));
        let incomplete = writer.write_stream(&mut input).await.unwrap_err();
        assert_eq!(incomplete.stop_reason(), Some(StopReason::TooManyFailures));
        assert_eq!((incomplete.failures().len(), input.count().await), (kept, offered - kept));
    }
}
