//! Runs a scenario on the simulators, and measures it on the wire.

use std::time::Duration;

use aws_sdk_dynamodb::types::{AttributeValue, WriteRequest};
use aws_sdk_kinesis::types::PutRecordsRequestEntry;
use futures_util::future::join_all;
use relent_testkit::{DynamoDb, Fault, Faults, Kinesis, Request, Wire};
use tokio::time::{Instant, sleep};

use crate::scenario::{Noise, Scenario, Service};
use crate::senders::{Batches, Sender};

#[derive(Debug)]
pub struct Measured {
    pub seconds: f64,
    pub sends_per_entry: f64,
    pub failed: usize,
    /// The first writer's time to finish, as a share of the last one's. A starved writer makes it small.
    pub fairness: f64,
    pub requests: Vec<Request>,
}

impl Measured {
    /// `times` has each writer's seconds.
    pub fn new(times: &[f64], requests: Vec<Request>, entries: usize) -> Self {
        let seconds = times.iter().copied().fold(0.0, f64::max);
        Self {
            seconds,
            sends_per_entry: requests.iter().map(Request::entry_count).sum::<usize>() as f64 / entries as f64,
            failed: entries - requests.iter().map(|request| request.applied().len()).sum::<usize>(),
            fairness: times.iter().copied().fold(seconds, f64::min) / seconds,
            requests,
        }
    }
}

pub fn measure(scenario: &Scenario, sender: Sender) -> Measured {
    let (times, requests) = crate::simulate(async {
        match scenario.service {
            Service::Table { units, then } => on_table(scenario, sender, units, then).await,
            Service::Stream { shards, taken } => on_stream(scenario, sender, shards, taken).await,
        }
    });
    Measured::new(&times, requests, scenario.entries)
}

pub fn item(key: &str, index: usize, payload: &str) -> WriteRequest {
    let values = [key.to_owned(), index.to_string(), payload.to_owned()].map(AttributeValue::S);
    relent_dynamodb::put(["pk", "sk", "v"].into_iter().zip(values))
}

pub fn record(key: &str, payload: &str) -> PutRecordsRequestEntry {
    relent_kinesis::record(key, payload)
}

async fn on_table(
    scenario: &Scenario,
    sender: Sender,
    units: u32,
    then: Option<(u32, u32)>,
) -> (Vec<f64>, Vec<Request>) {
    let service = DynamoDb::new();
    service.create_table("table", "pk", Some("sk"));
    service.set_write_capacity("table", units);
    if let Some((seconds, units)) = then {
        let service = service.clone();
        tokio::spawn(async move {
            sleep(Duration::from_secs(seconds.into())).await;
            service.set_write_capacity("table", units);
        });
    }
    let payload = scenario.payload();
    let item = |(index, key): (usize, String)| item(&key, index, &payload);
    let write =
        async |entries: Vec<_>, seed: u64| sender.write(service.wire(), entries, Batches::OneRun, seed).await;
    run_writers(scenario, service.wire(), "BatchWriteItem", item, write).await
}

async fn on_stream(scenario: &Scenario, sender: Sender, shards: u32, taken: u32) -> (Vec<f64>, Vec<Request>) {
    let service = Kinesis::new();
    service.create_stream("stream", shards);
    if taken > 0 {
        let service = service.clone();
        tokio::spawn(async move {
            loop {
                sleep(Duration::from_millis(10)).await;
                service.use_capacity("stream", taken / 100);
            }
        });
    }
    let payload = scenario.payload();
    let record = |(_, key): (usize, String)| record(&key, &payload);
    let put =
        async |entries: Vec<_>, seed: u64| sender.put(service.wire(), entries, Batches::OneRun, seed).await;
    run_writers(scenario, service.wire(), "PutRecords", record, put).await
}

/// Each writer's seconds, and the log.
async fn run_writers<T>(
    scenario: &Scenario,
    wire: &Wire,
    operation: &str,
    entry: impl Fn((usize, String)) -> T,
    write: impl AsyncFn(Vec<T>, u64),
) -> (Vec<f64>, Vec<Request>) {
    wire.keep_data(false);
    wire.set_round_trip(Duration::from_millis(scenario.round_trip_ms));
    let faults = match scenario.noise {
        Noise::None => Faults::none(),
        Noise::Entries(share) => Faults::share_of_entries(share, scenario.seed),
        Noise::Calls(share) => Faults::share_of_requests(share, Fault::Throttle, scenario.seed),
    };
    wire.inject(operation, faults);
    let mut entries = scenario.partition_keys().into_iter().enumerate().map(entry);
    let (began, write) = (Instant::now(), &write);
    let writers = (0..scenario.writers as u64).map(|writer| {
        let share = entries.by_ref().take(scenario.entries.div_ceil(scenario.writers)).collect();
        async move {
            write(share, scenario.seed * 100 + writer).await;
            began.elapsed().as_secs_f64()
        }
    });
    (join_all(writers).await, wire.requests(operation))
}
