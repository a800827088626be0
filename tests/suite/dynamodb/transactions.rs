use std::collections::HashSet;

use aws_sdk_dynamodb::types::{Put, TransactWriteItem};
use relent::{Cause, Policy};
use relent_dynamodb::{Transaction, transact_with_backoff};
use relent_testkit::{Fault, Faults};
use serde_json::json;

use crate::support::*;

const TRANSACT: &str = "TransactWriteItems";

pub fn create(table: &str, name: &str) -> TransactWriteItem {
    let put = Put::builder()
        .table_name(table)
        .set_item(Some(key(name)))
        .condition_expression("attribute_not_exists(pk)");
    TransactWriteItem::builder().put(put.build().unwrap()).build()
}

fn cancelled(codes: &[&str]) -> Fault {
    let reasons: Vec<_> =
        codes.iter().map(|code| json!({ "Code": code, "Item": { "pk": { "S": "secret" } } })).collect();
    Fault::reply(400, json!({ "__type": "TransactionCanceledException", "CancellationReasons": reasons }))
}

#[tokio::test(start_paused = true)]
async fn one_token_spans_every_attempt_so_a_lost_reply_applies_once() {
    let (service, client) = dynamodb();
    let faults = [
        cancelled(&["None", "TransactionConflict"]),
        Fault::LoseReply,
        Fault::code("TransactionInProgressException"),
        cancelled(&["ThrottlingError", "TransactionConflict"]),
        cancelled(&["ProvisionedThroughputExceeded", "None"]),
    ];
    service.wire().inject(TRANSACT, Faults::script(faults));
    tokio::spawn(transact_with_backoff(&client, [create("table", "a"), create("table", "b")]))
        .await
        .unwrap()
        .unwrap();
    let requests = service.wire().requests(TRANSACT);
    let tokens: HashSet<_> =
        requests.iter().map(|request| request.body()["ClientRequestToken"].to_string()).collect();
    assert_eq!((requests.len(), tokens.len(), service.history("table").len()), (6, 1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_failed_condition_returns_at_once_with_its_index() {
    let (service, client) = dynamodb();
    service
        .wire()
        .inject(TRANSACT, Faults::script([cancelled(&["TransactionConflict", "ConditionalCheckFailed"])]));
    let error =
        transact_with_backoff(&client, [create("table", "a"), create("table", "b")]).await.unwrap_err();
    assert_eq!((error.failed_condition(), error.attempts(), error.cause()), (Some(1), 1, Cause::Rejected));
    assert!(!error.may_have_applied() && !format!("{error} {error:?}").contains("secret"));
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_for_any_other_reason_is_not_retried() {
    for codes in [&["ValidationError", "ThrottlingError"][..], &["None"], &[]] {
        let (service, client) = dynamodb();
        service.wire().inject(TRANSACT, Faults::script([cancelled(codes)]));
        assert_eq!(transact_with_backoff(&client, [create("table", "a")]).await.unwrap_err().attempts(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn the_token_is_never_used_past_its_lifetime() {
    let (service, client) = dynamodb();
    service.wire().inject(TRANSACT, Faults::script([Fault::LoseReply]).or(Faults::always(Fault::Throttle)));
    let policy = Policy::builder().max_attempts(u32::MAX).max_delay(secs(60)).build().unwrap();
    let error = Transaction::new(&client, [create("table", "a")]).policy(policy).send().await.unwrap_err();
    assert!(error.cause() == Cause::Deadline && error.may_have_applied());
    let last = service.wire().requests(TRANSACT).pop().unwrap().sent_at();
    assert!(secs(400) < last && last < secs(600), "{last:?}");
}

#[tokio::test(start_paused = true)]
async fn an_attempt_in_progress_is_waited_out_past_the_sdks_limit_and_leaves_doubt() {
    let (service, client) = dynamodb();
    let in_progress = || Fault::code("TransactionInProgressException");
    service
        .wire()
        .inject(TRANSACT, Faults::script([vec![Fault::LoseReply], vec![in_progress(); 6]].concat()));
    transact_with_backoff(&client, [create("table", "a")]).await.unwrap();
    assert_eq!((service.wire().requests(TRANSACT).len(), service.history("table").len()), (8, 1));

    service.wire().inject(TRANSACT, Faults::always(in_progress()));
    let error = transact_with_backoff(&client, [create("table", "b")]).await.unwrap_err();
    assert_eq!((error.attempts(), error.may_have_applied()), (20, true));
}

#[tokio::test(start_paused = true)]
async fn a_token_that_the_sdk_fills_in_outlasts_its_call() {
    let (service, client) = dynamodb();
    service
        .wire()
        .inject(TRANSACT, Faults::script([vec![Fault::LoseReply], vec![Fault::Throttle; 9]].concat()));
    let decoy = r#" client_request_token: Some("00000000-0000-4000-8000-000000000000")"#;
    let request = client.transact_write_items().transact_items(create("table", decoy));
    let limits = relent::Retry::new().idempotent(true);
    relent_sdk::retry(&limits, |it| request.clone().customize().interceptor(it).send()).await.unwrap();
    let requests = service.wire().requests(TRANSACT);
    let bodies: HashSet<_> = requests.iter().map(|request| request.body().to_string()).collect();
    assert_eq!((requests.len(), bodies.len(), service.history("table").len()), (11, 1, 1));

    service.wire().inject(TRANSACT, Faults::script([Fault::LoseReply]).or(Faults::always(Fault::Throttle)));
    let limits = limits.policy(Policy::builder().max_attempts(u32::MAX).build().unwrap());
    let (result, observed) = service
        .wire()
        .observe(relent_sdk::retry(&limits, |it| request.clone().customize().interceptor(it).send()))
        .await;
    assert!(result.unwrap_err().may_have_applied() && observed.elapsed() < secs(600), "{observed}");
}

#[tokio::test(start_paused = true)]
async fn in_progress_inside_the_sdks_retries_leaves_doubt() {
    let (service, client) = dynamodb();
    let faults =
        Faults::script([Fault::code("TransactionInProgressException")]).or(Faults::always(Fault::Throttle));
    service.wire().inject(TRANSACT, faults);
    let transaction =
        Transaction::new(&client, [create("table", "a")]).deadline(relent::Deadline::after(secs(5)));
    let error = transaction.send().await.unwrap_err();
    assert_eq!((error.cause(), error.may_have_applied()), (Cause::Deadline, true));
}

#[tokio::test(start_paused = true)]
async fn an_empty_reply_is_not_taken_for_a_commit() {
    let (service, client) = dynamodb();
    service.wire().inject(TRANSACT, Faults::script([Fault::reply(200, "")]));
    transact_with_backoff(&client, [create("table", "a")]).await.unwrap();
    assert_eq!(service.history("table").len(), 1);
}
