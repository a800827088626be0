//! Conditional writes in bulk.

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::{Delete, Put, ScalarAttributeType, TransactWriteItem, Update};
use relent::Cause;
use relent_dynamodb::{
    ActionWriter, ApplyActions, Outcome, ShareError, StopReason, apply_all_with_backoff, capacity_share,
};
use relent_testkit::{Fault, Faults};

use crate::support::*;

fn put_if(table: &str, pk: impl ToString, value: usize, condition: Option<&str>) -> TransactWriteItem {
    let put = Put::builder().table_name(table).item("pk", s(pk)).item("v", n(value));
    TransactWriteItem::builder()
        .put(put.set_condition_expression(condition.map(String::from)).build().unwrap())
        .build()
}

fn create(pk: impl ToString) -> TransactWriteItem {
    put_if("table", pk, 0, Some("attribute_not_exists(pk)"))
}

fn update(table: &str, pk: impl ToString, expression: &str) -> TransactWriteItem {
    let update = Update::builder().table_name(table).key("pk", s(pk)).update_expression(expression);
    TransactWriteItem::builder()
        .update(update.expression_attribute_values(":one", n(1)).build().unwrap())
        .build()
}

#[tokio::test(start_paused = true)]
async fn a_failed_condition_fails_alone_blocks_nothing_and_never_stops_a_run() {
    let (service, client) = dynamodb();
    let delete = Delete::builder().table_name("table").key("pk", s("k")).build().unwrap();
    let actions = std::iter::repeat_n(create("k"), 1_100)
        .chain([TransactWriteItem::builder().delete(delete).build(), create("k")]);
    let incomplete = apply_all_with_backoff(&client, actions).await.unwrap_err();
    assert_eq!(
        (incomplete.stop_reason(), incomplete.failures().len(), service.history("table").len()),
        (None, 1_099, 3)
    );
    let failure = &incomplete.failures()[0];
    assert_eq!(
        (failure.cause(), failure.attempts(), failure.target()),
        (Cause::ConditionFailed, 1, Some("table"))
    );
    assert!(!failure.may_have_applied() && !failure.to_string().contains("earlier"));
}

#[tokio::test(start_paused = true)]
async fn a_failed_condition_can_count_as_skipped() {
    let ((_, client), outcomes) = (dynamodb(), Seen::new());
    let seen = outcomes.clone();
    let writer = ActionWriter::new(ApplyActions::new(&client).skip_failed_conditions(true));
    let report = writer
        .on_output(move |_, outcome| seen.push(outcome))
        .write_all(["a", "a"].map(create))
        .await
        .unwrap();
    assert_eq!((report.succeeded(), report.skipped(), report.checkpoint()), (2, 1, 2));
    assert_eq!(outcomes.all(), [Outcome::Applied, Outcome::Skipped]);
}

#[tokio::test(start_paused = true)]
async fn an_action_in_doubt_goes_again_only_if_idempotent_and_then_says_why_its_condition_failed() {
    for (is_idempotent, cause, requests) in
        [(false, Cause::NotIdempotent, 1), (true, Cause::ConditionFailed, 2)]
    {
        let (service, client) = dynamodb();
        service.wire().inject("PutItem", Faults::script([Fault::LoseReply]));
        let writer = ActionWriter::new(ApplyActions::new(&client).idempotent(is_idempotent));
        let failure = writer.write_all([create("k")]).await.unwrap_err().into_failures().remove(0);
        assert_eq!((failure.cause(), service.wire().requests("*").len()), (cause, requests));
        assert!(
            failure.may_have_applied() && failure.to_string().contains("an earlier attempt") == is_idempotent,
            "{failure}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn actions_find_the_tables_rate_and_keep_each_keys_order() {
    let (service, client) = dynamodb();
    service.set_write_capacity("table", 200);
    service.wire().inject(
        "PutItem",
        Faults::script([Fault::code("TransactionConflictException"), Fault::RefuseConnection]),
    );
    let report =
        apply_all_with_backoff(&client, (0..4_000).map(|value| put_if("table", value % 500, value, None)))
            .await
            .unwrap();
    assert!(report.elapsed() < secs(19).mul_f64(1.15) && report.attempts() < 4_600, "{report}");
    let values: Vec<usize> = service
        .history("table")
        .iter()
        .map(|it| it["PutRequest"]["Item"]["v"]["N"].as_str().unwrap().parse().unwrap())
        .collect();
    assert!(
        values.len() == 4_000
            && (0..500).all(|key| values.iter().filter(|value| *value % 500 == key).is_sorted())
    );
}

#[tokio::test(start_paused = true)]
async fn a_malformed_action_fails_alone_and_a_missing_table_stops_the_run() {
    let (_, client) = dynamodb();
    let incomplete =
        apply_all_with_backoff(&client, [TransactWriteItem::builder().build(), create(""), create("k")])
            .await
            .unwrap_err();
    assert!(
        incomplete.report().succeeded() == 1 && incomplete.failures().iter().all(|it| it.is_permanent()),
        "{incomplete}"
    );
    let incomplete =
        apply_all_with_backoff(&client, (0..50).map(|pk| put_if("absent", pk, 0, None))).await.unwrap_err();
    assert!(
        incomplete.stop_reason() == Some(StopReason::Rejected) && incomplete.to_string().contains("absent"),
        "{incomplete}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_share_is_of_the_tightest_provisioned_capacity_and_on_demand_has_none() {
    let (service, client) = dynamodb();
    let error = capacity_share(&client, "table", 0.5).await.unwrap_err();
    assert!(matches!(error, ShareError::NotProvisioned { .. }) && error.to_string().contains("on demand"));
    for share in [0.0, 25.0, f64::NAN] {
        assert!(matches!(capacity_share(&client, "table", share).await, Err(ShareError::OutOfRange(_))));
    }
    let units =
        |reads, writes| serde_json::json!({ "ReadCapacityUnits": reads, "WriteCapacityUnits": writes });
    let table = serde_json::json!({ "Table": { "ProvisionedThroughput": units(2, 900), "GlobalSecondaryIndexes": [{ "ProvisionedThroughput": units(9, 400) }] } });
    service.wire().inject("DescribeTable", Faults::script([Fault::reply(200, table)]));
    let share = capacity_share(&client, "table", 0.25).await.unwrap();
    assert_eq!((share.read_units(), share.write_units()), (1, 100));
}

#[tokio::test]
#[ignore = "needs LocalStack"]
async fn of_2000_increments_under_lost_replies_none_counts_twice_and_each_doubtful_one_is_named() {
    let (wire, config) = real_server(LOCALSTACK);
    let client = Client::new(&config);
    let table = create_table(&client, &[("pk", ScalarAttributeType::S)]).await;
    let faults = [(Fault::LoseReply, 1), (Fault::ServerError, 2), (Fault::Throttle, 3)];
    wire.inject(
        "UpdateItem",
        faults
            .into_iter()
            .fold(Faults::none(), |all, (fault, seed)| all.or(Faults::share_of_requests(0.03, fault, seed))),
    );
    let increments = (0..2_000).map(|pk| update(&table, pk, "ADD v :one"));
    let bad = update(&table, "bad", "ADD :one");
    let incomplete = apply_all_with_backoff(&client, increments.chain([bad])).await.unwrap_err();

    let (invalid, doubtful) = incomplete.failures().split_last().unwrap();
    assert!(
        invalid.cause() == Cause::Invalid && invalid.message().unwrap().contains("Expression"),
        "{invalid}"
    );
    assert!(
        doubtful.iter().all(|failure| failure.cause() == Cause::NotIdempotent && failure.may_have_applied()),
        "{incomplete}"
    );
    let pk = |request: &relent_testkit::Request| {
        request.body()["Key"]["pk"]["S"].as_str().unwrap().parse::<usize>().ok()
    };
    let requests = wire.requests("UpdateItem");
    let met =
        |fault: Fault| requests.iter().filter(|it| *it.fault() == fault).filter_map(pk).collect::<Vec<_>>();
    let mut unanswered = [met(Fault::LoseReply), met(Fault::ServerError)].concat();
    unanswered.sort();
    assert!(
        unanswered.len() > 60
            && unanswered.iter().copied().eq(doubtful.iter().map(|failure| failure.index()))
    );
    let items = scan(&client, &table).await;
    assert!(
        items.len() == 2_000 - met(Fault::ServerError).len() && items.iter().all(|item| item["v"] == n(1))
    );
}
