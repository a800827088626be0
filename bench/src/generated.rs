//! Runs the test kit's generated conditions, and works out what an ideal sender would have done.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use relent_testkit::{Conditions, DynamoDb, Fault, Kinesis, Senders, Wire};
use tokio::time::Instant;

use crate::load::{Measured, item, record};
use crate::senders::{Batches, Sender};

/// relent's defaults, which bind the ideal sender too.
const MAX_IN_FLIGHT: usize = 128;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(30);

/// One run's time over the floor, and its sends per entry without those that no sender could avoid.
#[derive(Debug, Clone, Copy)]
pub struct Score {
    pub seconds: f64,
    pub time: f64,
    pub sends: f64,
    pub failed: usize,
}

pub struct Case {
    pub conditions: Conditions,
    pub floor: f64,
    /// The floor for a sender that happens to send nothing while requests hang.
    pub lucky_floor: f64,
    seed: u64,
    keys: Vec<String>,
}

impl Case {
    pub fn new(seed: u64) -> Self {
        let conditions = Conditions::generate(seed);
        let keys = conditions.partition_keys();
        let last_send = ideal_last_send(&conditions, &keys);
        let hang =
            conditions.failure().filter(|(span, fault)| *fault == Fault::Hang && span.start < last_send);
        let last_retry = hang.map_or(last_send, |(span, _)| last_send.max(span.start + ATTEMPT_TIMEOUT));
        let [floor, lucky_floor] =
            [last_retry, last_send].map(|at| (at + conditions.round_trip()).as_secs_f64());
        Self { floor, lucky_floor, conditions, seed, keys }
    }

    /// A sender that has not finished after `patience` times the floor is cut off, and what is left counts as failed.
    pub fn score(&self, sender: Sender, patience: f64) -> Score {
        let run = self.measure(sender, patience);
        let sends = run.sends_per_entry * (1.0 - self.conditions.background());
        Score { seconds: run.seconds, time: run.seconds / self.floor, sends, failed: run.failed }
    }

    pub fn measure(&self, sender: Sender, patience: f64) -> Measured {
        let (payload, limit) =
            ("x".repeat(self.conditions.payload_bytes()), Duration::from_secs_f64(self.floor * patience));
        let keys = || self.keys.iter().enumerate();
        crate::simulate(async {
            let Some(shards) = self.conditions.shards() else {
                let service = DynamoDb::new();
                service.create_table("table", "pk", Some("sk"));
                let items = keys().map(|(index, key)| item(key, index, &payload)).collect();
                let write =
                    async |items, batches, seed| sender.write(service.wire(), items, batches, seed).await;
                return self.run(service.wire(), "BatchWriteItem", items, write, limit).await;
            };
            let service = Kinesis::new();
            service.create_stream("stream", shards);
            service.set_shard_capacity("stream", u32::MAX, u32::MAX);
            let records = keys().map(|(_, key)| record(key, &payload)).collect();
            let put = async |records, batches, seed| sender.put(service.wire(), records, batches, seed).await;
            self.run(service.wire(), "PutRecords", records, put, limit).await
        })
    }

    async fn run<T>(
        &self,
        wire: &Wire,
        operation: &str,
        entries: Vec<T>,
        send: impl AsyncFn(Vec<T>, Batches, u64),
        limit: Duration,
    ) -> Measured {
        wire.keep_data(false);
        self.conditions.apply(wire, operation);
        let (writers, batches) = match self.conditions.senders() {
            Senders::SmallRuns { entries, at_a_time } => (1, Batches::Small { entries, at_a_time }),
            Senders::Writers(writers) => (writers, Batches::OneRun),
            other => unreachable!("{other:?}"),
        };
        let (began, count, mut entries, send) = (Instant::now(), entries.len(), entries.into_iter(), &send);
        let times = (0..writers as u64).map(|writer| {
            let share = entries.by_ref().take(count.div_ceil(writers)).collect();
            async move {
                let _ = tokio::time::timeout(limit, send(share, batches, self.seed * 100 + writer)).await;
                began.elapsed().as_secs_f64()
            }
        });
        Measured::new(&join_all(times).await, wire.requests(operation), count)
    }
}

/// When the last entry leaves a sender that knows all its input, is never made to wait, and pays nothing for being
/// throttled. It has relent's limit on calls in flight.
fn ideal_last_send(conditions: &Conditions, keys: &[String]) -> Duration {
    let (mut limiter, round_trip, units) =
        (conditions.limiter(), conditions.round_trip(), conditions.units());
    let full = if conditions.shards().is_some() { 500 } else { 25 };
    let in_flight = match conditions.senders() {
        Senders::SmallRuns { entries, at_a_time } => entries * at_a_time,
        Senders::Writers(writers) => writers * MAX_IN_FLIGHT * full,
        other => unreachable!("{other:?}"),
    };
    let tick = Duration::from_millis(5);
    let per_tick = in_flight as f64 * (1.0 - conditions.background()) * tick.div_duration_f64(round_trip);
    let (mut lanes, mut now, mut room) = (lanes(keys, units), Duration::ZERO, in_flight as f64);
    loop {
        let is_down = conditions.failure().is_some_and(|(span, _)| span.contains(&now));
        // The keys with the most left go first, since they may set the finishing time.
        lanes.sort_by_key(|lane| std::cmp::Reverse(lane.len()));
        for lane in lanes.iter_mut().filter(|_| !is_down) {
            // Several tries, so as to reach every router.
            let mut misses = 0;
            while misses < 3
                && room >= 1.0
                && let Some(key) = lane.last()
            {
                if limiter.throttle(now, &[(key, units)]).is_empty() {
                    (_, room) = (lane.pop(), room - 1.0);
                } else {
                    misses += 1;
                }
            }
        }
        lanes.retain(|lane| !lane.is_empty());
        if lanes.is_empty() {
            return now;
        }
        (now, room) = (now + tick, (room + per_tick).min(in_flight as f64));
    }
}

/// Entries that can be throttled apart from the others: those of a common key, or of a range of hashes.
fn lanes(keys: &[String], units: f64) -> Vec<Vec<&str>> {
    use md5::{Digest, Md5};

    let mut loads: HashMap<&str, f64> = HashMap::new();
    keys.iter().for_each(|key| *loads.entry(key).or_default() += units);
    let mut lanes: std::collections::BTreeMap<(u128, &str), Vec<&str>> = Default::default();
    let ranges = (keys.len() as f64 * units / 4_000.0).clamp(2.0, 200.0) as u128;
    for key in keys {
        let range = u128::from_be_bytes(Md5::digest(key).into()) / (u128::MAX / ranges);
        lanes.entry((range, if loads[key.as_str()] > 900.0 { key } else { "" })).or_default().push(key);
    }
    lanes.into_values().collect()
}

/// The value below which `share` of them lie.
pub fn percentile(values: impl Iterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(((values.len() as f64 * share).ceil() as usize).saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

/// Maps each seed on all the machine's cores, and keeps their order.
pub fn in_parallel<T: Send>(seeds: std::ops::Range<u64>, work: impl Fn(u64) -> Option<T> + Sync) -> Vec<T> {
    let (seeds, results) = (std::sync::Mutex::new(seeds), std::sync::Mutex::new(Vec::new()));
    let next = || relent::internal::lock(&seeds).next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    let result = work(seed);
                    relent::internal::lock(&results).push((seed, result));
                }
            });
        }
    });
    let mut results = results.into_inner().unwrap_or_default();
    results.sort_by_key(|(seed, _)| *seed);
    results.into_iter().filter_map(|(_, result)| result).collect()
}
