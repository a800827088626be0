//! Services whose limit is in bytes: an aggregating Kinesis shard, and a Firehose stream.

use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use relent::batch::Report;
use relent_kinesis::Order;
use relent_testkit::{BatchServices, Capacity, Faults, Kinesis, Limiter};

use crate::senders::seeded;
use crate::simulate;

const SECOND: Duration = Duration::from_secs(1);

fn sends_per_entry(report: &Report) -> f64 {
    report.attempts() as f64 / report.succeeded() as f64
}

/// Records of 100 bytes a second that one shard takes, and sends per record. The shard's first second of burst is left out.
/// The share `refused` of the records on the wire is throttled at any rate.
pub fn one_shard(aggregate: bool, order: Order, keys: usize, records: usize, refused: f64) -> (f64, f64) {
    simulate(async {
        let service = Kinesis::new();
        service.create_stream("stream", 1);
        service.wire().inject("PutRecords", Faults::share_of_entries(refused, 1));
        let client = aws_sdk_kinesis::Client::new(&service.wire().sdk_config());
        let writer = relent_kinesis::Writer::new(&client, "stream").aggregate(aggregate).order(order);
        let all =
            (0..records).map(|at| relent_kinesis::record(format!("user-{}", at % keys), vec![b'x'; 100]));
        let report = writer.policy(seeded(1)).put_all(all).await.expect("nothing makes a record fail");
        let seconds = report.elapsed().as_secs_f64() + f64::from(report.throttled() > 0);
        (records as f64 / seconds, sends_per_entry(&report))
    })
}

/// Time ÷ floor and sends per record, on a Firehose stream and a load of 15 to 40 s that are drawn from `seed`.
pub fn firehose(seed: u64) -> (f64, f64) {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let kib_per_second = [1_024.0, 5_120.0][rng.random_range(0..2)];
    let (capacity, saved_seconds) = match rng.random_range(0..3) {
        0 => (Capacity::bucket(kib_per_second, SECOND), 1.0),
        1 => (Capacity::bucket(kib_per_second, 5 * SECOND), 5.0),
        _ => (Capacity::windows(kib_per_second, SECOND), 1.0),
    };
    let (floor, round_trip_ms) = (rng.random_range(15.0..40.0), rng.random_range(2..100));
    let largest: usize = [2_000, 20_000, 200_000][rng.random_range(0..3)];
    let mut bytes_left = (kib_per_second * 1_024.0 * (floor + saved_seconds)) as usize;
    let records = std::iter::from_fn(|| {
        let bytes = rng.random_range(100..largest);
        bytes_left = bytes_left.checked_sub(bytes)?;
        Some(relent_firehose::record(vec![b'x'; bytes]))
    });
    simulate(async {
        let services = BatchServices::new();
        services.wire().keep_data(false);
        services.wire().set_round_trip(Duration::from_millis(round_trip_ms));
        services.wire().limit("PutRecordBatch", Limiter::new().total(capacity));
        let client = aws_sdk_firehose::Client::new(&services.wire().sdk_config());
        let writer = relent_firehose::Writer::new(relent_firehose::PutRecords::new(&client, "stream"));
        let report =
            writer.policy(seeded(seed)).write_all(records).await.expect("nothing makes a record fail");
        (report.elapsed().as_secs_f64() / floor, sends_per_entry(&report))
    })
}
