//! Aggregation, read back as the Kinesis Client Library (KCL) would.

use std::collections::HashMap;
use std::io::Write;
use std::ops::RangeInclusive;
use std::process::{Command, Stdio};

use aws_sdk_kinesis::Client;
use aws_smithy_types::base64;
use md5::{Digest, Md5};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use relent::{Cause, Deadline};
use relent_kinesis::{Order, Producer, UserRecord, Writer, deaggregate, record};
use relent_testkit::{Fault, Faults, Kinesis, Record};
use serde_json::{Value, json};

use super::conformance::{create_stream, read_all};
use crate::support::*;

fn aggregating(client: &Client) -> Writer {
    Writer::new(client, "stream").aggregate(true)
}

fn members(stored: &Record) -> Vec<UserRecord> {
    deaggregate(stored.partition_key().unwrap_or_default(), stored.data())
}

/// The numbers that KCL delivers, and the count of aggregates that it drops for having a record outside their shard.
async fn read_as_kcl(service: &Kinesis) -> (Vec<usize>, usize) {
    service.wire().inject("ListShards", Faults::none());
    let shards =
        Client::new(&service.wire().sdk_config()).list_shards().stream_name("stream").send().await.unwrap();
    let range = |shard: &aws_sdk_kinesis::types::Shard| {
        let range = shard.hash_key_range().unwrap();
        (
            shard.shard_id.clone(),
            range.starting_hash_key.parse().unwrap()..=range.ending_hash_key.parse().unwrap(),
        )
    };
    let ranges: HashMap<String, RangeInclusive<u128>> = shards.shards().iter().map(range).collect();
    let hash = |record: &UserRecord| {
        record.explicit_hash_key().map_or_else(
            || u128::from_be_bytes(Md5::digest(record.partition_key()).into()),
            |key| key.parse().unwrap(),
        )
    };
    let is_kept = |stored: &&Record| {
        let members = members(stored);
        members[0].data() == stored.data()
            || members.iter().all(|member| ranges[stored.shard_id()].contains(&hash(member)))
    };
    let records = service.records("stream");
    let (kept, dropped): (Vec<&Record>, Vec<&Record>) = records.iter().partition(is_kept);
    (kept.into_iter().flat_map(members).map(|member| number_in(member.data())).collect(), dropped.len())
}

#[tokio::test(start_paused = true)]
async fn each_of_the_users_records_keeps_its_index_its_failure_and_its_place() {
    let ((service, client), places) = (kinesis(3), Seen::new());
    service.wire().inject("PutRecords", Faults::script([Fault::RefuseEntries(vec![1])]));
    let mut input = records(1_000, 1_000);
    (input[5], input[6]) = (record("", "5"), record("large", format!("{:60000}", 6)));
    input[7] = record("too large for the stream", vec![b' '; 2 << 20]);
    let seen = places.clone();
    let incomplete = aggregating(&client)
        .on_stored(move |index, at| seen.push((index, at)))
        .put_all(input)
        .await
        .unwrap_err();
    assert_eq!(
        incomplete.failures().iter().map(|it| (it.index(), it.cause())).collect::<Vec<_>>(),
        [(5, Cause::Invalid), (7, Cause::Invalid)]
    );
    let stored = service.records("stream");
    assert!(places.len() == 998 && stored.len() < 60, "{}", stored.len());
    for (index, at) in places.all() {
        let aggregate = stored.iter().find(|it| it.sequence_number() == at.sequence_number()).unwrap();
        assert_eq!(number_in(members(aggregate)[at.sub_sequence_number() as usize].data()), index);
    }
}

#[test]
fn kcl_misses_no_record_and_keys_stay_in_order_through_splits_merges_and_faults() {
    let mut dropped_in_all = 0;
    for seed in 0..40 {
        let rng = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
        let (keys, is_ordered, is_rough) = ([1, 9, 2_000][seed as usize % 3], seed % 2 == 0, seed % 4 >= 2);
        dropped_in_all += in_paused_time(async {
            let (service, client) = kinesis(rng.random_range(1..5));
            let failing = Fault::FailRecords { positions: vec![0], stored: rng.random() };
            let accidents = Faults::share_of_requests(0.1, Fault::LoseReply, seed)
                .or(Faults::share_of_requests(0.1, failing, !seed));
            service.wire().inject(
                "PutRecords",
                if is_rough { accidents } else { Faults::none() }.or(Faults::share_of_entries(0.2, seed)),
            );
            let writer = aggregating(&client)
                .order(if is_ordered { Order::PerKey } else { Order::Any })
                .policy(attempts(20));
            let producer = Producer::spawn(writer, Seen::new().sink()).unwrap();
            for (index, mut record) in records(2_000, keys).into_iter().enumerate() {
                if index % 20 == 0 {
                    tokio::time::sleep(ms(rng.random_range(0..150))).await;
                }
                if index % 500 == 250 {
                    service.reshard("stream", rng.random_range(1..7));
                }
                record.explicit_hash_key =
                    (!is_ordered && index % 7 == 0).then(|| rng.random::<u128>().to_string());
                producer.send(record).await.unwrap();
            }
            let report = producer.shutdown(Deadline::after(secs(600))).await.unwrap();

            let ((mut read, dropped), mut copies) = (read_as_kcl(&service).await, vec![0; 2_000]);
            service
                .records("stream")
                .iter()
                .flat_map(members)
                .for_each(|member| copies[number_in(member.data())] += 1);
            assert!(
                copies.iter().filter(|copies| **copies > 1).count() as u64 <= report.maybe_duplicated(),
                "seed {seed}"
            );
            let mut is_new = vec![true; 2_000];
            read.retain(|number| std::mem::take(&mut is_new[*number]));
            assert_eq!(read.len(), 2_000, "seed {seed}");
            assert!(
                !is_ordered
                    || (0..keys.min(9)).all(|key| read.iter().filter(|it| *it % keys == key).is_sorted()),
                "seed {seed}"
            );
            assert!(service.records("stream").len() < 1_000, "seed {seed}");
            dropped
        });
    }
    assert!(dropped_in_all > 20, "the schedules must guess wrong: {dropped_in_all}");
}

#[tokio::test(start_paused = true)]
async fn a_busy_key_sends_many_records_in_each_round_trip_and_a_failure_blocks_the_rest() {
    let (service, client) = kinesis(2);
    let report = aggregating(&client).order(Order::PerKey).put_all(records(20_000, 1)).await.unwrap();
    assert!(report.elapsed() < secs(1), "{report}");
    assert_eq!(read_as_kcl(&service).await, (Vec::from_iter(0..20_000), 0));

    let (service, client) = kinesis(2);
    service.wire().inject("PutRecords", Faults::script([Fault::None, Fault::RefuseEntries(vec![0])]));
    let incomplete = aggregating(&client)
        .order(Order::PerKey)
        .policy(attempts(1))
        .put_all(records(9_000, 1))
        .await
        .unwrap_err();
    let stored = read_as_kcl(&service).await.0.len();
    assert!(stored > 1 && incomplete.failures().iter().map(|it| it.index()).eq(stored..9_000));
}

#[tokio::test(start_paused = true)]
async fn without_a_map_or_with_auto_distribution_records_go_one_by_one() {
    for (denied, is_automatic, may_guess_wrong) in
        [("ListShards", false, false), ("GetRecords", true, false), ("DescribeStreamSummary", true, true)]
    {
        let (service, client) = kinesis(4);
        service.wire().inject(denied, Faults::always(Fault::code("AccessDeniedException")));
        is_automatic.then(|| service.distribute_automatically("stream"));
        service.wire().inject("PutRecords", Faults::script([Fault::RefuseEntries(vec![0])]));
        let report = aggregating(&client).order(Order::PerKey).put_all(records(900, 300)).await.unwrap();
        let (mut read, dropped) = read_as_kcl(&service).await;
        read.sort();
        assert_eq!(read, Vec::from_iter(0..900), "{denied}");
        assert_eq!(
            (dropped > 0, report.maybe_duplicated() > 0),
            (may_guess_wrong, may_guess_wrong),
            "{denied}"
        );
        assert!(may_guess_wrong || service.records("stream").len() == 900);
    }
}

#[tokio::test(start_paused = true)]
async fn no_request_has_over_500_records_and_runs_that_start_together_share_one_listing() {
    let (service, client) = kinesis(900);
    let writer = aggregating(&client);
    let (first, second) = tokio::join!(writer.put_all(records(5_000, 5_000)), writer.put_all(records(9, 9)));
    assert_eq!((first.unwrap().attempts(), second.unwrap().attempts()), (5_000, 9));
    assert!(service.wire().requests("PutRecords").iter().all(|request| request.entry_count() <= 500));
    assert_eq!(service.wire().requests("ListShards").len(), 1);
}

/// Runs `script` on AWS's Python library, with JSON in and out.
fn with_awss_library(script: &str, input: Value) -> Value {
    let script = format!(
        "import base64, json, sys\nfrom aws_kinesis_agg import aggregator, deaggregator\ngiven = json.load(sys.stdin)\n{script}"
    );
    let mut python = Command::new(servers_home().join("moto/bin/python"));
    let mut python =
        python.args(["-c", &script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    python.stdin.take().unwrap().write_all(input.to_string().as_bytes()).unwrap();
    serde_json::from_slice(&python.wait_with_output().unwrap().stdout).unwrap()
}

#[tokio::test]
#[ignore = "needs LocalStack"]
async fn awss_library_reads_what_we_wrote_and_we_read_what_it_wrote() {
    let (wire, config) = real_server(LOCALSTACK);
    let client = Client::new(&config);
    let expected: Vec<(String, Vec<u8>)> =
        (0..5_000).map(|at: usize| (format!("clé-{:04}", at), vec![at as u8; at % 200])).collect();

    let stream = create_stream(&client).await;
    wire.inject("PutRecords", Faults::script([Fault::RefuseEntries(vec![1])]));
    let ours = expected.iter().map(|(key, data)| record(key, data.clone()));
    assert!(Writer::new(&client, &stream).aggregate(true).put_all(ours).await.unwrap().throttled() > 0);
    let stored = read_all(&client, &stream).await;
    assert!(stored.len() < 100, "{}", stored.len());
    let as_event = |it: &aws_sdk_kinesis::types::Record| {
        json!({ "kinesis": {
            "partitionKey": it.partition_key(), "data": base64::encode(it.data()), "sequenceNumber": it.sequence_number(),
            "kinesisSchemaVersion": "1.0", "approximateArrivalTimestamp": 0,
        } })
    };
    let script = "json.dump([[it['kinesis']['partitionKey'], list(base64.b64decode(it['kinesis']['data']))] \
        for it in deaggregator.iter_deaggregate_records(given)], sys.stdout)";
    let mut read: Vec<(String, Vec<u8>)> =
        serde_json::from_value(with_awss_library(script, stored.iter().map(as_event).collect())).unwrap();
    read.sort();
    assert!(read == expected);

    let script = "joiner = aggregator.RecordAggregator(max_size=50000)\n\
        full = [joiner.add_user_record(key, bytes(data)) for key, data in given] + [joiner.clear_and_get()]\n\
        json.dump([[it.get_contents()[0], list(it.get_contents()[2])] for it in full if it], sys.stdout)";
    let theirs: Vec<(String, Vec<u8>)> =
        serde_json::from_value(with_awss_library(script, json!(expected))).unwrap();
    let stream = create_stream(&client).await;
    relent_kinesis::put_all_with_backoff(
        &client,
        &stream,
        theirs.into_iter().map(|(key, data)| record(key, data)),
    )
    .await
    .unwrap();
    let stored = read_all(&client, &stream).await;
    let members = stored.iter().flat_map(|it| deaggregate(it.partition_key().unwrap(), it.data().as_ref()));
    let mut read: Vec<(String, Vec<u8>)> =
        members.map(|it| (it.partition_key().to_owned(), it.into_data())).collect();
    read.sort();
    assert!(stored.len() < 100 && read == expected);
}
