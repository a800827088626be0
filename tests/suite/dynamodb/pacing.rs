//! The ceiling, hot keys and advice. The bounds on time and sends are tests of the benchmark.

use futures_util::future::try_join_all;
use relent_dynamodb::{Writer, write_all_with_backoff};
use relent_testkit::{DynamoDb, Fault, Faults, Request};
use tokio::time::Instant;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn max_rate_covers_retries_and_clones() {
    let (service, client) = dynamodb();
    service.wire().inject(WRITE, Faults::share_of_entries(0.1, 1));
    let writer = Writer::new(&client, "table").policy(attempts(20)).max_rate(200);
    let (first, _) =
        tokio::try_join!(writer.write_all(puts(1_000)), writer.clone().write_all(puts(1_000))).unwrap();
    let requests = service.wire().requests(WRITE);
    for start in requests.iter().map(Request::sent_at) {
        let second = requests.iter().filter(|request| (start..start + secs(1)).contains(&request.sent_at()));
        assert!(second.map(Request::entry_count).sum::<usize>() <= 221);
    }
    assert!(first.elapsed() < secs(14), "{first}");
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_is_named_by_the_accessor_alone_and_holds_up_no_other() {
    let (service, client) = dynamodb();
    service.create_table("table", "pk", Some("sk"));
    service.set_write_capacity("table", 100_000);
    let item = |index: usize| {
        let key = if index.is_multiple_of(2) { "secret".to_owned() } else { index.to_string() };
        relent_dynamodb::put([("pk", s(key)), ("sk", n(index))])
    };
    let report =
        Writer::new(&client, "table").policy(attempts(20)).write_all((0..16_000).map(item)).await.unwrap();
    assert_eq!(report.advice().unwrap().hot_key(), Some("secret"));
    assert!(!format!("{report} {report:?}").contains("secret"));
    let requests = service.wire().requests(WRITE);
    let mut sent = requests.iter().zip(keys_sent(&requests));
    let (last_other, _) = sent.rfind(|(_, keys)| keys.iter().any(|key| key != "secret")).unwrap();
    assert!(last_other.sent_at() < report.elapsed() / 3, "{:?} of {report}", last_other.sent_at());
}

/// Starts one-line calls of 25 items all at once, `calls_per_key` for each of four keys in turn. Returns the seconds.
async fn write_sorted_calls(describe: Faults, calls_per_key: usize) -> (DynamoDb, f64) {
    let (service, client) = dynamodb();
    service.create_table("table", "pk", Some("sk"));
    service.set_write_capacity("table", 100_000);
    service.wire().inject("DescribeTable", describe);
    let item = |index: usize| relent_dynamodb::put([("pk", s(index / 25 / calls_per_key)), ("sk", n(index))]);
    let call = |number: usize| write_all_with_backoff(&client, "table", (number * 25..).take(25).map(item));
    let began = Instant::now();
    try_join_all((0..calls_per_key * 4).map(call)).await.unwrap();
    assert_eq!(service.history("table").len(), calls_per_key * 100);
    (service, began.elapsed().as_secs_f64())
}

#[tokio::test(start_paused = true)]
async fn sorted_input_in_many_small_calls_goes_side_by_side_after_one_look_up() {
    // One key at a time would take 28 s, and the floor is 7.
    let (service, seconds) = write_sorted_calls(Faults::none(), 320).await;
    assert!(seconds < 11.0, "{seconds}");
    assert_eq!(service.wire().requests("DescribeTable").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn small_calls_that_are_not_throttled_make_no_look_up() {
    let (service, _) = write_sorted_calls(Faults::none(), 30).await;
    assert!(service.wire().requests("DescribeTable").is_empty());
}

#[tokio::test(start_paused = true)]
async fn small_calls_store_everything_when_their_look_up_fails() {
    for fault in [Fault::code("AccessDeniedException"), Fault::ServerError, Fault::Hang] {
        let (service, seconds) = write_sorted_calls(Faults::always(fault), 120).await;
        assert!(!service.wire().requests("DescribeTable").is_empty());
        // One key at a time takes 8 s, and a call waits up to 10 s for its look-up.
        assert!(seconds < 8.0 * 1.3 + 10.0, "{seconds}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_that_was_read_before_its_key_was_known_goes_side_by_side() {
    let (service, client) = dynamodb();
    service.create_table("table", "pk", Some("sk"));
    service.set_write_capacity("table", 100_000);
    let data = "x".repeat(50 * 1024 - 100);
    let item =
        |index: usize| relent_dynamodb::put([("pk", s(index / 100)), ("sk", n(index)), ("v", s(&data))]);
    let report = Writer::new(&client, "table").write_all((0..400).map(item)).await.unwrap();
    // Each key takes 4 s after its first second's worth.
    assert!(report.elapsed() < ms(5_000) && report.attempts() <= 440, "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_full_table_is_named_by_the_services_reason_and_its_rate_is_remembered() {
    let (service, client) = dynamodb();
    // Only a call that is throttled whole carries a reason, and a small table has some.
    service.set_write_capacity("table", 20);
    let writer = Writer::new(&client, "table").policy(attempts(20));
    let first = writer.write_all(puts(400)).await.unwrap();
    let advice = first.advice().unwrap();
    assert_eq!(
        (advice.hot_key(), advice.throttling_reason()),
        (None, Some("TableWriteProvisionedThroughputExceeded"))
    );

    // Where the table has room, only a writer that remembers the rate takes its time.
    service.set_write_capacity("table", 100_000);
    let remembering = writer.clone().write_all(puts(400)).await.unwrap().elapsed();
    let fresh = Writer::new(&client, "table").write_all(puts(400)).await.unwrap().elapsed();
    assert!(remembering > fresh * 5, "{remembering:?} {fresh:?}");
}

#[tokio::test(start_paused = true)]
async fn two_lone_throttles_call_for_no_advice() {
    use futures_util::StreamExt;

    let (service, client) = dynamodb();
    let lone = |at: u64| Faults::during(ms(at)..ms(at + 100), Fault::RefuseEntries(vec![0]));
    service.wire().inject(WRITE, lone(0).or(lone(3_500)));
    let slow = futures_util::stream::iter(puts(12)).zip(futures_util::stream::iter(0..)).then(
        |(item, index)| async move {
            tokio::time::sleep(ms(if index == 0 { 0 } else { 500 })).await;
            item
        },
    );
    let report =
        Writer::new(&client, "table").key("pk", None).write_stream(&mut Box::pin(slow)).await.unwrap();
    assert!(report.throttled() >= 2 && report.advice().is_none(), "{report}");
}
