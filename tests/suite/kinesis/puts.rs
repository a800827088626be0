use std::collections::HashSet;

use aws_sdk_kinesis::types::PutRecordsRequestEntry;
use relent::Cause;
use relent_kinesis::{Order, StopReason, Writer, put_all_with_backoff, record};
use relent_testkit::{Fault, Faults, Kinesis, Request};
use serde_json::json;

use crate::support::*;

const PUT: &str = "PutRecords";

pub fn stored(service: &Kinesis) -> Vec<usize> {
    service.records("stream").iter().map(|record| number_in(record.data())).collect()
}

fn refusing(key: &'static str) -> Faults {
    Faults::from_fn(move |request: &Request| {
        let entries = request.entries().into_iter().enumerate();
        Fault::RefuseEntries(
            entries.filter(|(_, entry)| entry["PartitionKey"] == key).map(|(at, _)| at).collect(),
        )
    })
}

#[tokio::test(start_paused = true)]
async fn keys_count_toward_the_request_limit() {
    for (data_bytes, requests) in [(1 << 20, 2), ((1 << 20) - 1, 1)] {
        let (service, client) = kinesis(64);
        service.set_max_record_bytes("stream", 10 << 20);
        service.set_shard_capacity("stream", 1_000, 100 << 20);
        service.distribute_automatically("stream");
        put_all_with_backoff(&client, "stream", (0..10).map(|_| record("k", vec![0; data_bytes])))
            .await
            .unwrap();
        assert_eq!(service.wire().requests(PUT).len(), requests);
    }
}

#[tokio::test(start_paused = true)]
async fn positions_are_those_of_the_latest_request() {
    let (service, client) = kinesis(1);
    service
        .wire()
        .inject(PUT, Faults::script([Fault::RefuseEntries(vec![1, 3]), Fault::RefuseEntries(vec![1])]));
    put_all_with_backoff(&client, "stream", ["A", "B", "C", "D", "E"].map(|key| record(key, "x")))
        .await
        .unwrap();
    assert_eq!(keys_sent(&service.wire().requests(PUT))[1..], [vec!["B", "D"], vec!["D"]]);
    assert_eq!(service.records("stream").len(), 5);
}

#[tokio::test(start_paused = true)]
async fn each_error_code_counts_whatever_the_failed_record_count() {
    let (service, client) = kinesis(1);
    let failed = json!({ "ErrorCode": "ProvisionedThroughputExceededException" });
    let reply = json!({ "FailedRecordCount": 1, "Records": [failed, failed, failed] });
    service.wire().inject(PUT, Faults::script([Fault::reply(200, reply)]));
    put_all_with_backoff(&client, "stream", records(3, 3)).await.unwrap();
    assert_eq!(stored(&service), [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_reply_with_too_few_or_empty_results_leaves_the_outcome_unknown() {
    let done = json!({ "ShardId": "s", "SequenceNumber": "1" });
    for results in [json!([done]), json!([{}, {}]), json!([done, done, done])] {
        let (service, client) = kinesis(1);
        service.wire().inject(PUT, Faults::always(Fault::reply(200, json!({ "Records": results }))));
        let incomplete = put_all_with_backoff(&client, "stream", records(2, 2)).await.unwrap_err();
        assert_eq!(incomplete.failures().iter().filter(|failure| failure.may_have_applied()).count(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn per_key_order_holds_a_record_back_until_the_one_before_is_stored() {
    let (service, client) = kinesis(1);
    service.wire().inject(PUT, Faults::script([Fault::RefuseEntries(vec![0])]));
    let input = [record("k", "1"), record("k", "2"), record("other", "3")];
    Writer::new(&client, "stream").order(Order::PerKey).put_all(input).await.unwrap();
    assert_eq!(stored(&service), [3, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn one_record_that_never_gets_through_fails_alone() {
    let (service, client) = kinesis(1);
    service.wire().inject(PUT, refusing("k4"));
    let incomplete = put_all_with_backoff(&client, "stream", records(10, 10)).await.unwrap_err();
    assert_eq!((incomplete.report().succeeded(), stored(&service).len()), (9, 9));
    assert_eq!((incomplete.failures()[0].index(), incomplete.failures()[0].attempts()), (4, 20));
}

#[tokio::test(start_paused = true)]
async fn under_per_key_order_a_failure_blocks_the_rest_of_its_key() {
    let (service, client) = kinesis(1);
    service.wire().inject(PUT, refusing("k0"));
    let writer = Writer::new(&client, "stream").order(Order::PerKey).policy(attempts(2));
    let incomplete = writer.put_all(records(6, 2)).await.unwrap_err();
    let causes: Vec<_> = incomplete.failures().iter().map(|failure| failure.cause()).collect();
    assert_eq!(causes, [Cause::AttemptsExhausted, Cause::Blocked, Cause::Blocked]);
    assert_eq!(stored(&service), [1, 3, 5]);
}

#[tokio::test(start_paused = true)]
async fn fifty_accepted_per_call_finishes_with_the_defaults() {
    let (service, client) = kinesis(1);
    service.wire().inject(PUT, Faults::always(Fault::RefuseEntries((50..500).collect())));
    put_all_with_backoff(&client, "stream", records(500, 500)).await.unwrap();
    assert_eq!(stored(&service).into_iter().collect::<HashSet<_>>().len(), 500);
}

#[tokio::test(start_paused = true)]
async fn kms_throttling_is_retried_though_the_sdk_does_not() {
    let (service, client) = kinesis(1);
    service.wire().inject(PUT, Faults::script([Fault::code("KMSThrottlingException")]));
    let arn = "arn:aws:kinesis:us-east-1:000000000000:stream/stream";
    let config = client.config().to_builder().region(aws_config::Region::new("us-east-1")).build();
    let report =
        put_all_with_backoff(&aws_sdk_kinesis::Client::from_conf(config), arn, records(1, 1)).await.unwrap();
    assert_eq!((report.requests(), report.sdk_retries(), report.throttled()), (2, 0, 1));
    assert_eq!(service.wire().requests(PUT)[1].body()["StreamARN"], arn);
}

#[tokio::test(start_paused = true)]
async fn an_invalid_record_fails_alone() {
    let (service, client) = kinesis(4);
    service.set_max_record_bytes("stream", 2_000);
    let bad_hash = PutRecordsRequestEntry::builder()
        .data(b"0".to_vec().into())
        .explicit_hash_key("-1")
        .partition_key("k");
    let input = [
        record("é".repeat(256), "0"),
        record("k".repeat(257), "1"),
        record("", "2"),
        bad_hash.build().unwrap(),
        record("k", vec![0; 2_500]),
        record("k", vec![0; 3_500]),
        record("k", "6"),
    ];
    let incomplete = Writer::new(&client, "stream").max_record_bytes(3_000).put_all(input).await.unwrap_err();
    let codes: Vec<_> =
        incomplete.failures().iter().map(|failure| (failure.index(), failure.code())).collect();
    assert_eq!(codes, [(1, None), (2, None), (3, None), (4, Some("ValidationException")), (5, None)]);
    assert!(incomplete.failures().iter().all(|failure| failure.is_permanent()));
    assert_eq!(stored(&service), [0, 6]);
}

#[tokio::test(start_paused = true)]
async fn a_missing_or_malformed_stream_hands_everything_back() {
    let (_, client) = kinesis(1);
    for (stream, reason) in [("missing", StopReason::Rejected), ("a b", StopReason::InvalidSetting)] {
        let incomplete = put_all_with_backoff(&client, stream, records(3, 3)).await.unwrap_err();
        assert_eq!(incomplete.stop_reason(), Some(reason));
        assert_eq!(incomplete.into_items(), records(3, 3));
    }
}

#[tokio::test(start_paused = true)]
async fn draining_a_raw_call_counts_its_attempt() {
    let (service, client) = kinesis(1);
    service.wire().inject(PUT, Faults::script([Fault::RefuseEntries(vec![1, 2])]).or(refusing("k2")));
    let reply =
        client.put_records().stream_name("stream").set_records(Some(records(4, 4))).send().await.unwrap();
    let writer = Writer::new(&client, "stream").policy(attempts(3));
    let incomplete = writer.drain(records(4, 4), reply.clone()).await.unwrap_err();
    assert_eq!(stored(&service), [0, 3, 1]);
    assert_eq!((service.wire().requests(PUT).len(), incomplete.report().requests()), (3, 3));
    assert_eq!((incomplete.report().succeeded(), incomplete.failures()[0].index()), (3, 2));

    let mismatched = writer.drain(records(3, 3), reply).await.unwrap_err();
    assert_eq!(mismatched.failures().iter().filter(|failure| failure.may_have_applied()).count(), 3);
    assert_eq!(mismatched.failures()[0].cause(), Cause::UnreadableReply);
    assert_eq!(service.wire().requests(PUT).len(), 3);
}

#[tokio::test(start_paused = true)]
async fn each_stored_record_is_reported_with_its_shard_and_sequence_number() {
    let (service, client) = kinesis(4);
    service.wire().inject(PUT, Faults::share_of_entries(0.3, 1));
    let places = Seen::new();
    let seen = places.clone();
    let writer = Writer::new(&client, "stream").on_stored(move |index, place| seen.push((index, place)));
    tokio::spawn(async move { writer.put_stream(&mut futures_util::stream::iter(records(100, 100))).await })
        .await
        .unwrap()
        .unwrap();
    let reported = places
        .all()
        .into_iter()
        .map(|(index, at)| (index, at.shard_id().to_owned(), at.sequence_number().to_owned()));
    let actual = service
        .records("stream")
        .into_iter()
        .map(|at| (number_in(at.data()), at.shard_id().to_owned(), at.sequence_number().to_owned()));
    assert_eq!(places.len(), 100);
    assert_eq!(reported.collect::<HashSet<_>>(), actual.collect());
}

#[tokio::test(start_paused = true)]
async fn exactly_the_records_in_doubt_are_counted_as_maybe_duplicated() {
    let (service, client) = kinesis(8);
    let stored_anyway = Fault::FailRecords { positions: vec![0, 1, 2], stored: true };
    service.wire().inject(
        PUT,
        Faults::script([Fault::LoseReply, Fault::None, stored_anyway, Fault::RefuseEntries(vec![5])]),
    );
    let report =
        Writer::new(&client, "stream").max_in_flight(1).put_all(records(2_000, 2_000)).await.unwrap();
    assert_eq!((stored(&service).len() - 2_000, report.maybe_duplicated()), (503, 503));
}

#[tokio::test(start_paused = true)]
async fn an_arn_of_another_region_stops_the_run_and_blames_no_record() {
    let (service, client) = kinesis(1);
    let arn = "arn:aws:kinesis:eu-west-1:111111111111:stream/stream";
    let message = format!("The region specified in the ARN '{arn}' does not match the endpoint region");
    let body = serde_json::json!({ "__type": "InvalidArgumentException", "message": message });
    service.wire().inject("*", Faults::always(Fault::reply(400, body)));
    let incomplete = put_all_with_backoff(&client, arn, records(500, 500)).await.unwrap_err();
    assert_eq!(incomplete.stop_reason(), Some(relent_kinesis::StopReason::Rejected));
    assert!(incomplete.failures().iter().all(|failure| !failure.is_permanent()));
    assert_eq!((incomplete.failures().len(), service.wire().requests("*").len()), (500, 1));
}

#[tokio::test(start_paused = true)]
async fn the_throttles_of_a_drained_reply_slow_what_follows() {
    let (service, client) = kinesis(1);
    service.set_shard_capacity("stream", 50, 1 << 20);
    let raw = client.put_records().stream_name("stream").set_records(Some(records(500, 500)));
    Writer::new(&client, "stream").drain(records(500, 500), raw.send().await.unwrap()).await.unwrap();
    assert!(service.wire().requests(PUT)[1].entry_count() <= 50);
    assert_eq!(stored(&service).len(), 500);
}
