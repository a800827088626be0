//! A simulated table with a limit on its capacity, for the tests of pacing.

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::WriteRequest;
use relent::batch::Report;
use relent_dynamodb::Writer;
use relent_testkit::{Capacity, DynamoDb, Limiter};

use crate::support::*;

pub fn bucket(per_second: f64) -> Capacity {
    Capacity::bucket(per_second, secs(1))
}

pub fn table(limiter: Limiter) -> (DynamoDb, Client, Writer) {
    let (service, client) = dynamodb();
    service.create_table("table", "pk", Some("sk"));
    service.wire().keep_data(false);
    service.wire().limit(WRITE, limiter);
    let writer = Writer::new(&client, "table").key("pk", Some("sk")).policy(attempts(20));
    (service, client, writer)
}

pub fn pair(pk: impl ToString, sk: usize) -> WriteRequest {
    relent_dynamodb::put([("pk", s(pk)), ("sk", s(sk))])
}

pub fn pairs(range: std::ops::Range<usize>) -> impl Iterator<Item = WriteRequest> {
    range.map(|index| pair(index, 0))
}

#[track_caller]
pub fn assert_within(report: &Report, seconds: f64, sends: f64) {
    assert!(report.elapsed().as_secs_f64() <= seconds, "{report}");
    assert!(report.attempts() as f64 <= report.succeeded() as f64 * sends, "{report}");
}
