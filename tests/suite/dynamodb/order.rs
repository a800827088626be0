//! Writes to one key.

use relent::Cause;
use relent_dynamodb::{StopReason, Writer, delete, write_all_with_backoff};
use relent_testkit::{DynamoDb, Fault, Faults};

use crate::support::*;

fn deny_describe(service: &DynamoDb) {
    service.wire().inject("DescribeTable", Faults::always(Fault::code("AccessDeniedException")));
}

fn values_written(service: &DynamoDb, key: &str) -> Vec<String> {
    let puts = service.history("table").into_iter().map(|write| write["PutRequest"]["Item"].clone());
    puts.filter(|item| item["pk"]["S"] == key)
        .map(|item| item["v"]["N"].as_str().unwrap().to_owned())
        .collect()
}

#[tokio::test(start_paused = true)]
async fn put_put_delete_ends_absent_with_or_without_describe_table() {
    for denied in [false, true] {
        let (service, client) = dynamodb();
        if denied {
            deny_describe(&service);
        }
        write_all_with_backoff(&client, "table", [put("k", 1), put("k", 2), delete(key("k"))]).await.unwrap();
        assert_eq!(values_written(&service, "k"), ["1", "2"]);
        assert!(service.items("table").is_empty());
        assert_eq!(service.wire().requests("DescribeTable").len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn replaying_failures_cannot_bring_back_a_deleted_item() {
    for denied in [false, true] {
        let (service, client) = dynamodb();
        if denied {
            deny_describe(&service);
        }
        let refuse_puts = |request: &relent_testkit::Request| match request.entries()[0].get("PutRequest") {
            Some(_) => Fault::RefuseEntries(vec![0]),
            None => Fault::None,
        };
        service.wire().inject(WRITE, Faults::from_fn(refuse_puts));
        let incomplete =
            write_all_with_backoff(&client, "table", [put("k", 1), delete(key("k"))]).await.unwrap_err();
        match denied {
            true => assert_eq!(incomplete.stop_reason(), Some(StopReason::KeyUnknown)),
            false => assert_eq!(incomplete.failures()[1].cause(), Cause::Blocked),
        }
        service.wire().inject(WRITE, Faults::none());
        write_all_with_backoff(&client, "table", incomplete.into_items()).await.unwrap();
        assert!(service.items("table").is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn an_unprocessed_write_is_not_overtaken_by_a_later_batch() {
    for denied in [false, true] {
        let (service, client) = dynamodb();
        if denied {
            deny_describe(&service);
        }
        service.wire().inject(WRITE, Faults::script([Fault::RefuseEntries(vec![0])]));
        let requests = [vec![put("k", 1)], puts(30), vec![put("k", 2)]].concat();
        write_all_with_backoff(&client, "table", requests).await.unwrap();
        assert_eq!(values_written(&service, "k"), ["1", "2"]);
    }
}

#[tokio::test(start_paused = true)]
async fn composite_keys_are_not_confused() {
    let (service, client) = dynamodb();
    service.create_table("pairs", "pk", Some("sk"));
    let pairs = [("a", "b"), ("b", "a"), ("a$", "b"), ("a", "$b")];
    let requests = pairs.map(|(pk, sk)| relent_dynamodb::put([("pk", s(pk)), ("sk", s(sk))]));
    Writer::new(&client, "pairs").key("pk", Some("sk")).coalesce(true).write_all(requests).await.unwrap();
    assert_eq!((service.items("pairs").len(), service.wire().requests("*").len()), (4, 1));
}

#[tokio::test(start_paused = true)]
async fn number_keys_are_compared_by_value() {
    let long = ["1".repeat(38), "1".repeat(37) + "2"];
    for (numbers, keys) in
        [(vec!["1000", "1e3", "1000.0"], 1), (vec!["0", "-0"], 1), (vec![&long[0], &long[1]], 2)]
    {
        let (service, client) = dynamodb();
        let requests = numbers.iter().map(|number| relent_dynamodb::put([("pk", n(number))]));
        let report =
            Writer::new(&client, "table").key("pk", None).coalesce(true).write_all(requests).await.unwrap();
        assert_eq!((service.history("table").len(), report.requests()), (keys, 1), "{numbers:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn coalescing_writes_only_the_last_version() {
    let (service, client) = dynamodb();
    let versions = (0..100).map(|version| put(version % 2, version));
    let report = Writer::new(&client, "table").coalesce(true).write_all(versions).await.unwrap();
    assert_eq!([values_written(&service, "0"), values_written(&service, "1")], [["98"], ["99"]]);
    assert_eq!((report.succeeded(), report.coalesced(), report.checkpoint()), (100, 98, 100));
}

#[tokio::test(start_paused = true)]
async fn an_invalid_write_blocks_nothing_and_stands_in_for_nothing() {
    let too_large =
        || relent_dynamodb::put([("pk", s("k")), ("v", aws_sdk_dynamodb::types::AttributeValue::Ss(vec![]))]);
    for coalesce in [false, true] {
        let (service, client) = dynamodb();
        let writer = Writer::new(&client, "table").key("pk", None).coalesce(coalesce);
        let incomplete =
            writer.write_all([put("k", 1), too_large(), put("k", 2), too_large()]).await.unwrap_err();
        assert_eq!(values_written(&service, "k").last().unwrap(), "2");
        assert!(incomplete.failures().iter().all(|failure| failure.is_permanent()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_may_land_late_is_reported_as_a_possible_reordering() {
    let (service, client) = dynamodb();
    service.wire().inject(WRITE, Faults::script([Fault::ApplyLate(secs(5))]));
    let writer = Writer::new(&client, "table").key("pk", None);
    let report = writer.write_all([put("k", 1), put("k", 2), put("other", 3)]).await.unwrap();
    tokio::time::sleep(secs(6)).await;
    assert_eq!(values_written(&service, "k"), ["1", "2", "1"]);
    assert_eq!((report.maybe_reordered(), report.maybe_duplicated()), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn clones_share_one_look_up_of_the_key() {
    for denied in [false, true] {
        let (service, client) = dynamodb();
        if denied {
            deny_describe(&service);
        }
        let writer = Writer::new(&client, "table");
        writer.write_all(puts(60)).await.unwrap();
        writer.clone().deadline(relent::Deadline::after(secs(9))).write_all(puts(60)).await.unwrap();
        assert_eq!(service.wire().requests("DescribeTable").len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_look_up_that_hangs_only_delays_the_run() {
    let (service, client) = dynamodb();
    service.wire().inject("DescribeTable", Faults::always(Fault::Hang));
    let report = write_all_with_backoff(&client, "table", puts(60)).await.unwrap();
    assert!(report.elapsed() < secs(11) && service.items("table").len() == 60);
}

#[tokio::test(start_paused = true)]
async fn a_late_write_is_reported_also_when_the_key_was_found_by_a_rejected_batch() {
    let (service, client) = dynamodb();
    service.wire().inject(WRITE, Faults::script([Fault::None, Fault::ApplyLate(secs(5))]));
    let report = write_all_with_backoff(&client, "table", [put("k", 1), put("k", 2)]).await.unwrap();
    tokio::time::sleep(secs(9)).await;
    assert_eq!((service.items("table")[0]["v"]["N"].as_str(), report.maybe_reordered()), (Some("1"), 1));
}

#[tokio::test(start_paused = true)]
async fn a_look_up_leaves_time_for_the_writes_and_obeys_the_budget_and_the_breaker() {
    let (service, client) = dynamodb();
    let (wire, writer) = (service.wire(), Writer::new(&client, "table"));
    wire.inject("DescribeTable", Faults::always(Fault::Hang));
    writer.clone().deadline(relent::Deadline::after(secs(3))).write_all(puts(60)).await.unwrap();
    wire.inject("DescribeTable", Faults::always(Fault::Throttle));
    writer.clone().budget(relent::Budget::new(0)).write_all(puts(60)).await.unwrap();
    assert_eq!((service.history("table").len(), wire.requests("DescribeTable").len()), (120, 2));

    wire.inject(WRITE, Faults::always(Fault::ServerError));
    let writer = writer.breaker(relent::Breaker::builder().min_calls(1).build().unwrap());
    writer.write_all(puts(1)).await.unwrap_err();
    let (outcome, observed) = wire.observe(writer.write_all(puts(60))).await;
    assert_eq!(
        (outcome.unwrap_err().stop_reason(), observed.requests().len()),
        (Some(StopReason::BreakerOpen), 0)
    );
}

#[tokio::test(start_paused = true)]
async fn like_named_tables_of_two_accounts_are_not_coalesced() {
    let (service, client) = dynamodb();
    let foreign = "arn:aws:dynamodb:us-east-1:222222222222:table/table";
    let writer = Writer::across_tables(&client).table_key("table", "pk", None).table_key(foreign, "pk", None);
    let entries = ["table", foreign, "table"].map(|table| (table.to_owned(), put("k", 1)));
    writer.coalesce(true).write_all(entries).await.unwrap();
    let requests = service.wire().requests(WRITE);
    let is_foreign = requests.iter().map(|request| request.body()["RequestItems"].get(foreign).is_some());
    assert_eq!(is_foreign.collect::<Vec<_>>(), [false, true, false]);
}
