//! The same checks on the simulator and on LocalStack, so that the simulator cannot drift.

use std::collections::HashMap;

use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::types::{Record, ShardIteratorType, StreamStatus};
use relent_kinesis::{Order, Writer};
use relent_testkit::{Faults, Kinesis, Wire};

use crate::support::*;

fn simulator() -> (Wire, Client) {
    let wire = Kinesis::new().wire().clone();
    (wire.clone(), Client::new(&wire.sdk_config()))
}

fn localstack() -> (Wire, Client) {
    let (wire, config) = real_server(LOCALSTACK);
    (wire, Client::new(&config))
}

crate::conformance!(
    with_30_percent_withheld_each_record_is_read_once,
    with_30_percent_withheld_each_key_is_read_in_order,
    keys_go_to_the_shards_that_their_md5_names,
);

pub async fn create_stream(client: &Client) -> String {
    let name = unique("stream");
    client.create_stream().stream_name(&name).shard_count(4).send().await.unwrap();
    loop {
        let summary = client.describe_stream_summary().stream_name(&name).send().await.unwrap();
        if summary.stream_description_summary.unwrap().stream_status == StreamStatus::Active {
            return name;
        }
    }
}

/// Shard by shard.
pub async fn read_all(client: &Client, stream: &str) -> Vec<Record> {
    let mut all = Vec::new();
    for shard in client.list_shards().stream_name(stream).send().await.unwrap().shards() {
        let start = client.get_shard_iterator().stream_name(stream).shard_id(shard.shard_id());
        let mut iterator =
            start.shard_iterator_type(ShardIteratorType::TrimHorizon).send().await.unwrap().shard_iterator;
        loop {
            let page = client.get_records().set_shard_iterator(iterator).send().await.unwrap();
            if page.records.is_empty() {
                break;
            }
            all.extend(page.records);
            iterator = page.next_shard_iterator;
        }
    }
    all
}

async fn put_and_read(wire: Wire, client: Client, order: Order, count: usize) -> Vec<usize> {
    let stream = create_stream(&client).await;
    wire.inject("PutRecords", Faults::share_of_entries(0.3, 1));
    let report = Writer::new(&client, &stream).order(order).put_all(records(count, 100)).await.unwrap();
    assert!(report.throttled() > count as u64 / 4, "{report}");
    let read: Vec<usize> =
        read_all(&client, &stream).await.iter().map(|record| number_in(record.data().as_ref())).collect();
    let mut sorted = read.clone();
    sorted.sort();
    assert_eq!(sorted, (0..count).collect::<Vec<_>>());
    read
}

async fn with_30_percent_withheld_each_record_is_read_once(wire: Wire, client: Client) {
    put_and_read(wire, client, Order::Any, 2_000).await;
}

async fn with_30_percent_withheld_each_key_is_read_in_order(wire: Wire, client: Client) {
    let mut latest = HashMap::new();
    for index in put_and_read(wire, client, Order::PerKey, 1_000).await {
        assert!(latest.insert(index % 100, index) < Some(index));
    }
}

async fn keys_go_to_the_shards_that_their_md5_names(_: Wire, client: Client) {
    let stream = create_stream(&client).await;
    // Their MD5s begin 0c, 4a, 92 and e1.
    let input = ["a", "c", "b", "e"].map(|key| relent_kinesis::record(key, "x"));
    let reply =
        client.put_records().stream_name(stream).set_records(Some(input.into())).send().await.unwrap();
    let shards: Vec<_> = reply.records().iter().map(|result| result.shard_id().unwrap()).collect();
    assert_eq!(shards, [0, 1, 2, 3].map(|shard| format!("shardId-{shard:012}")));
}
