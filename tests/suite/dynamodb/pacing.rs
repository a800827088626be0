//! The ceiling, hot keys and advice. The bounds on time and sends are tests of the benchmark.

use relent_dynamodb::Writer;
use relent_testkit::{Faults, Request};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn max_rate_covers_retries_and_clones() {
    let (service, client) = dynamodb();
    service.wire().inject("BatchWriteItem", Faults::share_of_entries(0.1, 1));
    let writer = Writer::new(&client, "table").policy(attempts(20)).max_rate(200);
    let (first, _) =
        tokio::try_join!(writer.write_all(puts(1_000)), writer.clone().write_all(puts(1_000))).unwrap();
    let requests = service.wire().requests("BatchWriteItem");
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
    let requests = service.wire().requests("BatchWriteItem");
    let mut sent = requests.iter().zip(keys_sent(&requests));
    let (last_other, _) = sent.rfind(|(_, keys)| keys.iter().any(|key| key != "secret")).unwrap();
    assert!(last_other.sent_at() < report.elapsed() / 3, "{:?} of {report}", last_other.sent_at());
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
    use relent_testkit::Fault;

    let (service, client) = dynamodb();
    let lone = |at: u64| Faults::during(ms(at)..ms(at + 100), Fault::RefuseEntries(vec![0]));
    service.wire().inject("BatchWriteItem", lone(0).or(lone(3_500)));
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
