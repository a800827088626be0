//! relent, and the loop that people write with backon.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use aws_sdk_dynamodb::config::interceptors::FinalizerInterceptorContextRef;
use aws_sdk_dynamodb::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_dynamodb::error::BoxError;
use aws_sdk_dynamodb::types::WriteRequest;
use aws_sdk_kinesis::types::PutRecordsRequestEntry;
use backon::{ExponentialBuilder, Retryable};
use futures_util::{FutureExt, StreamExt, stream};
use relent::Policy;
use relent_testkit::Wire;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sender {
    Relent,
    /// With this many calls at a time.
    Backon(usize),
}

/// How one writer's entries reach it.
#[derive(Debug, Clone, Copy)]
pub enum Batches {
    OneRun,
    /// So many to a run. A loop sends each of these as a request.
    Small {
        entries: usize,
        at_a_time: usize,
    },
}

impl Batches {
    async fn run_each<T, F: Future>(self, entries: Vec<T>, run: impl Fn(Vec<T>) -> F) {
        let Self::Small { entries: size, at_a_time } = self else { return drop(run(entries).await) };
        stream::iter(entries)
            .chunks(size)
            .for_each_concurrent(at_a_time, |entries| run(entries).map(drop))
            .await;
    }

    fn request_size(self, full: usize) -> usize {
        if let Self::Small { entries, .. } = self { entries.min(full) } else { full }
    }
}

/// Makes the SDK's jitter depend on the seed alone.
///
/// The SDK draws it from a thread-wide generator, and also draws an id from there for each call's span, but only if
/// the span is built. That depends on whether anything in the build turns on tracing's `log` feature, as sqlx does.
#[derive(Debug)]
struct SeededJitter(AtomicU64);

impl Intercept for SeededJitter {
    fn name(&self) -> &'static str {
        "seeded jitter"
    }

    fn read_after_attempt(
        &self,
        _: &FinalizerInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        fastrand::seed(self.0.fetch_add(0x9e37_79b9_7f4a_7c15, Ordering::Relaxed));
        Ok(())
    }
}

impl Sender {
    pub async fn write(self, wire: &Wire, requests: Vec<WriteRequest>, batches: Batches, seed: u64) {
        let config = aws_sdk_dynamodb::config::Builder::from(&wire.sdk_config())
            .interceptor(SeededJitter(seed.into()));
        let client = aws_sdk_dynamodb::Client::from_conf(config.build());
        let Self::Backon(width) = self else {
            let writer = relent_dynamodb::Writer::new(&client, "table").policy(seeded(seed));
            return batches.run_each(requests, |requests| writer.write_all(requests)).await;
        };
        let send = async |batch: Vec<WriteRequest>| {
            let reply = client.batch_write_item().request_items("table", batch).send().await.ok()?;
            Some(reply.unprocessed_items?.remove("table").unwrap_or_default())
        };
        with_backon(requests.chunks(batches.request_size(25)), width, seed, send).await;
    }

    pub async fn put(self, wire: &Wire, records: Vec<PutRecordsRequestEntry>, batches: Batches, seed: u64) {
        let config =
            aws_sdk_kinesis::config::Builder::from(&wire.sdk_config()).interceptor(SeededJitter(seed.into()));
        let client = aws_sdk_kinesis::Client::from_conf(config.build());
        let Self::Backon(width) = self else {
            let writer = relent_kinesis::Writer::new(&client, "stream").policy(seeded(seed));
            return batches.run_each(records, |records| writer.put_all(records)).await;
        };
        let send = async |batch: Vec<PutRecordsRequestEntry>| {
            let request = client.put_records().stream_name("stream").set_records(Some(batch.clone()));
            let results = request.send().await.ok()?.records.into_iter().zip(batch);
            Some(
                results.filter(|(result, _)| result.error_code.is_some()).map(|(_, record)| record).collect(),
            )
        };
        let fitting = (10 << 20) / records.first().map_or(1, |record| record.data.as_ref().len() + 40);
        with_backon(records.chunks(batches.request_size(fitting.min(500))), width, seed, send).await;
    }
}

pub(crate) fn seeded(seed: u64) -> Policy {
    Policy::builder().seed(seed).build().expect("the defaults are valid")
}

/// With relent's schedule and limit. `send` returns what is left of a batch, or `None` if the call failed.
async fn with_backon<'a, T: Clone + 'a>(
    batches: impl Iterator<Item = &'a [T]>,
    width: usize,
    seed: u64,
    send: impl AsyncFn(Vec<T>) -> Option<Vec<T>>,
) {
    let drain = async |(batch, number): (&[T], u64)| {
        let left = Mutex::new(batch.to_vec());
        let attempt = || async {
            let batch = relent::internal::lock(&left).clone();
            let refused = send(batch).await.ok_or(())?;
            let is_done = refused.is_empty();
            *relent::internal::lock(&left) = refused;
            is_done.then_some(()).ok_or(())
        };
        let backoff =
            ExponentialBuilder::new().with_max_times(19).with_jitter().with_jitter_seed(seed << 32 | number);
        let backoff =
            backoff.with_min_delay(Duration::from_millis(50)).with_max_delay(Duration::from_secs(5));
        // What is never stored is counted on the wire.
        let _ = attempt.retry(backoff).await;
    };
    stream::iter(batches.zip(0..)).for_each_concurrent(width, drain).await;
}
