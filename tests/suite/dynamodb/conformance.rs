//! The same checks on the simulator and on LocalStack, so that the simulator cannot drift.

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::error::ProvideErrorMetadata;
use aws_sdk_dynamodb::types::{AttributeValue, KeysAndAttributes, ScalarAttributeType, WriteRequest};
use relent_dynamodb::{Reader, Transaction, delete, transact_with_backoff, write_all_with_backoff};
use relent_testkit::{Capacity, DynamoDb, Fault, Faults, Limiter, Wire};

use super::transactions::create;
use crate::support::*;

fn simulator() -> (Wire, Client) {
    let wire = DynamoDb::new().wire().clone();
    (wire.clone(), Client::new(&wire.sdk_config()))
}

fn localstack() -> (Wire, Client) {
    let (wire, config) = real_server(LOCALSTACK);
    (wire, Client::new(&config))
}

crate::conformance!(
    raw_writes_meet_the_same_limits,
    raw_reads_meet_the_same_limits,
    withheld_entries_are_really_not_written,
    ordered_writes_and_reads_survive_faults,
    an_invalid_item_fails_alone,
    a_limiter_keeps_what_it_throttles_from_the_table,
    transactions_are_idempotent_and_conditional,
);

async fn string_table(client: &Client) -> String {
    create_table(client, &[("pk", ScalarAttributeType::S)]).await
}

async fn raw_writes_meet_the_same_limits(_: Wire, client: Client) {
    let table = string_table(&client).await;
    let numbered =
        create_table(&client, &[("pk", ScalarAttributeType::N), ("sk", ScalarAttributeType::S)]).await;
    let with = |value| vec![relent_dynamodb::put([("pk", s("k")), ("v", value)])];
    let pair = |pk: &str, sk: &str| relent_dynamodb::put([("pk", n(pk)), ("sk", s(sk))]);
    let nested = |depth| (0..depth).fold(n(1), |inner, _| AttributeValue::L(vec![inner]));
    let invalid = Some("ValidationException");
    let cases: Vec<(&str, &str, Vec<WriteRequest>, Option<&str>)> = vec![
        ("25 entries", &table, puts(25), None),
        ("26 entries", &table, puts(26), invalid),
        ("a repeated key", &table, vec![put("k", 1), delete(key("k"))], invalid),
        ("one number twice", &numbered, vec![pair("1", "a"), pair("1.0", "a")], invalid),
        ("400 KiB", &table, with(s("x".repeat(400 * 1024 - 4))), None),
        ("400 KiB and a byte", &table, with(s("x".repeat(400 * 1024 - 3))), invalid),
        ("the longest key", &table, vec![put("k".repeat(2048), 1)], None),
        ("too long a key", &table, vec![put("k".repeat(2049), 1)], invalid),
        ("too long a sort key", &numbered, vec![pair("1", &"k".repeat(1025))], invalid),
        ("an empty key", &table, vec![put("", 1)], invalid),
        ("a key of the wrong type", &table, vec![relent_dynamodb::put([("pk", n(1))])], invalid),
        ("a delete with more than the key", &table, vec![delete([("pk", s("k")), ("v", n(1))])], invalid),
        ("38 digits", &table, with(n("1".repeat(38))), None),
        ("39 digits", &table, with(n("1".repeat(39))), invalid),
        ("an empty set", &table, with(AttributeValue::Ss(Vec::new())), invalid),
        ("30 levels", &table, with(nested(30)), None),
        ("34 levels", &table, with(nested(34)), invalid),
        ("a missing table", "missing", puts(1), Some("ResourceNotFoundException")),
    ];
    for (case, table, requests, expected) in cases {
        let result = client.batch_write_item().request_items(table, requests).send().await;
        assert_eq!(result.as_ref().err().map(|error| error.code().unwrap()), expected, "{case}");
    }
}

async fn raw_reads_meet_the_same_limits(_: Wire, client: Client) {
    let table = string_table(&client).await;
    let keys = |keys: Vec<_>| KeysAndAttributes::builder().set_keys(Some(keys));
    let count = |count| keys((0..count).map(key).collect());
    for (wanted, is_valid) in [(count(100), true), (count(101), false), (keys(vec![key(1), key(1)]), false)] {
        let result = client.batch_get_item().request_items(&table, wanted.build().unwrap()).send().await;
        assert_eq!(result.is_ok(), is_valid);
    }
    let overlapping = count(1).projection_expression("pk, pk").build().unwrap();
    let error = client.batch_get_item().request_items(&table, overlapping).send().await.unwrap_err();
    assert!(error.message().unwrap().contains("ProjectionExpression"), "{error:?}");
}

async fn withheld_entries_are_really_not_written(wire: Wire, client: Client) {
    let table = string_table(&client).await;
    wire.inject(WRITE, Faults::always(Fault::RefuseEntries(vec![0, 2])));
    let reply = client.batch_write_item().request_items(&table, puts(3)).send().await.unwrap();
    assert_eq!(reply.unprocessed_items().unwrap()[&table].len(), 2);
    assert_eq!(scan(&client, &table).await, [put(1, 1).put_request.unwrap().item]);
}

async fn ordered_writes_and_reads_survive_faults(wire: Wire, client: Client) {
    let table = string_table(&client).await;
    wire.inject(WRITE, Faults::script([Fault::LoseReply]).or(Faults::share_of_entries(0.3, 1)));
    wire.inject("BatchGetItem", Faults::share_of_entries(0.3, 2));
    let requests =
        (0..240).map(|index| put(index % 80, index)).chain((0..10).map(|index| delete(key(index))));
    write_all_with_backoff(&client, &table, requests).await.unwrap();

    let reader = Reader::new(&client, &table).consistent_read(true).projection("v", &[]);
    let reads = reader.get_all((0..150).map(key)).await.unwrap();
    let last = |index| (10..80).contains(&index).then(|| [("v".to_owned(), n(index + 160))].into());
    assert!(reads.report().throttled() > 0);
    assert_eq!(reads.into_items(), (0..150).map(last).collect::<Vec<_>>());
}

async fn an_invalid_item_fails_alone(_: Wire, client: Client) {
    let table = string_table(&client).await;
    let mut requests = puts(40);
    requests[9] = relent_dynamodb::put([("pk", n(9))]);
    let incomplete = write_all_with_backoff(&client, &table, requests).await.unwrap_err();
    assert!(incomplete.failures()[0].index() == 9 && incomplete.failures()[0].is_permanent());
    assert_eq!(scan(&client, &table).await.len(), 39);
}

async fn transactions_are_idempotent_and_conditional(wire: Wire, client: Client) {
    let table = string_table(&client).await;
    wire.inject("TransactWriteItems", Faults::script([Fault::LoseReply]));
    // Applied twice, its condition would fail.
    Transaction::new(&client, [create(&table, "a")]).send().await.unwrap();
    assert_eq!(wire.requests("TransactWriteItems").len(), 2);
    let error = transact_with_backoff(&client, [create(&table, "b"), create(&table, "a")]).await.unwrap_err();
    assert_eq!(error.failed_condition(), Some(1));
    assert_eq!(scan(&client, &table).await, [key("a")]);
}

async fn a_limiter_keeps_what_it_throttles_from_the_table(wire: Wire, client: Client) {
    let table = string_table(&client).await;
    wire.limit(WRITE, Limiter::new().total(Capacity::bucket(0.01, secs(1_000))));
    let reply = client.batch_write_item().request_items(&table, puts(25)).send().await.unwrap();
    assert_eq!(
        (reply.unprocessed_items().unwrap()[&table].len(), scan(&client, &table).await.len()),
        (15, 10)
    );
}
