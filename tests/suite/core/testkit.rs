//! The test kit obeys a request or refuses it by name, and never lets a test pass unearned.

use aws_sdk_dynamodb::error::ProvideErrorMetadata;
use aws_sdk_dynamodb::types::{ReturnValue, Select};
use aws_sdk_kinesis::types::ShardIteratorType;
use relent_testkit::{Faults, Wire};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn start_keys_counts_old_values_and_limits_are_obeyed() {
    let (_, client) = dynamodb();
    relent_dynamodb::write_all_with_backoff(&client, "table", puts(5)).await.unwrap();
    let scan = client.scan().table_name("table");
    assert_eq!(scan.clone().set_exclusive_start_key(Some(key(2))).send().await.unwrap().items().len(), 2);
    let counted = scan.select(Select::Count).send().await.unwrap();
    assert_eq!((counted.count, counted.items), (5, None));
    let delete =
        client.delete_item().table_name("table").set_key(Some(key(3))).return_values(ReturnValue::AllOld);
    assert_eq!(delete.send().await.unwrap().attributes.unwrap()["v"], n(3));

    let (_, client) = kinesis(1);
    relent_kinesis::put_all_with_backoff(&client, "stream", records(5, 5)).await.unwrap();
    let start = client.get_shard_iterator().stream_name("stream").shard_id("shardId-000000000000");
    let mut iterator =
        start.shard_iterator_type(ShardIteratorType::TrimHorizon).send().await.unwrap().shard_iterator;
    for expected in [vec![0, 1, 2], vec![3, 4], vec![]] {
        let page = client.get_records().set_shard_iterator(iterator).limit(3).send().await.unwrap();
        assert_eq!(page.records.iter().map(|it| number_in(it.data.as_ref())).collect::<Vec<_>>(), expected);
        iterator = page.next_shard_iterator;
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_not_simulated_is_named_with_a_way_forward() {
    let (_, client) = dynamodb();
    let put = client.put_item().table_name("table").set_item(Some(key(1)));
    let rds = aws_sdk_rds::Client::new(&Wire::scripted().sdk_config());
    for (error, named) in [
        (client.query().table_name("table").send().await.unwrap_err().meta().clone(), "Query"),
        (
            client.scan().table_name("table").filter_expression("a").send().await.unwrap_err().meta().clone(),
            "Scan with FilterExpression",
        ),
        (
            put.clone().return_values(ReturnValue::AllNew).send().await.unwrap_err().meta().clone(),
            "ReturnValues=ALL_NEW",
        ),
        (
            put.condition_expression("size(a) > size(b)").send().await.unwrap_err().meta().clone(),
            "`size(a) > size(b)`",
        ),
        (rds.describe_db_instances().send().await.unwrap_err().meta().clone(), "DescribeDBInstances"),
    ] {
        let message = error.message().unwrap();
        assert!(
            error.code() == Some("NotSimulated")
                && message.contains(named)
                && message.contains("Wire::around"),
            "{message}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_misspelt_operation_fails_loudly_and_other_services_operations_do_not() {
    let wire = std::panic::AssertUnwindSafe(Wire::scripted());
    for (misspelt, meant) in [
        ("BatchWriteItems", "BatchWriteItem"),
        ("put_records", "PutRecords"),
        ("BatchWrite", "BatchWriteItem"),
        ("scan", "Scan"),
    ] {
        let panic = std::panic::catch_unwind(|| Wire::inject(&wire, misspelt, Faults::none())).unwrap_err();
        assert!(panic.downcast_ref::<String>().unwrap().contains(&format!("did you mean {meant}?")));
        assert!(std::panic::catch_unwind(|| Wire::requests(&wire, misspelt)).is_err());
    }
    for real in [
        "PutRecord",
        "Sign",
        "DeleteTable",
        "PutObject",
        "ListStreams",
        "UpdateTable",
        "SendEmail",
        "GetObject",
    ] {
        assert!(wire.requests(real).is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn single_puts_are_throttled_by_the_tables_capacity() {
    let (service, _) = dynamodb();
    service.set_write_capacity("table", 5);
    let client = dynamodb_client(service.wire(), aws_config::retry::RetryConfig::disabled());
    let puts = (0..9).map(|pk| client.put_item().table_name("table").set_item(Some(key(pk))).send());
    let errors: Vec<_> =
        futures_util::future::join_all(puts).await.into_iter().filter_map(Result::err).collect();
    assert!(errors.len() == 4 && errors[0].code() == Some("ProvisionedThroughputExceededException"));
}
