//! Runs a schedule on each service, and checks what is particular to it.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_sdk_dynamodb::types::{AttributeValue, WriteRequest};
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use relent::batch::{Failure, Incomplete, Report};
use relent::{Breaker, Budget, CancellationToken, Deadline};
use relent_dynamodb::{Item, Lookup, Reader};
use relent_kinesis::{Order, Producer, record};
use relent_testkit::{BatchServices, Capacity, Fault, Faults, Limiter, Wire};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::check::{Account, Rules, keys_in_doubt, traces};
use super::plan::{Kind, Plan};
use crate::services::{Case, number_of};
use crate::support::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Writer,
    Producer,
    Drain,
}

/// A client of `$sdk` with the plan's retries and credentials.
macro_rules! client {
    ($sdk:ident, $wire:expr, $plan:ident) => {
        $sdk::Client::from_conf(
            $sdk::config::Builder::from(&$plan.config($wire)).retry_config($plan.sdk_retries()).build(),
        )
    };
}

/// Applies the plan to any reader or writer, and returns it with its checkpoints to come.
macro_rules! configured {
    ($builder:expr, $plan:ident) => {{
        let (checkpoints, signal) = (Seen::new(), CancellationToken::new());
        let (seen, began) = (checkpoints.clone(), Instant::now());
        let mut builder =
            $builder.policy($plan.policy()).max_in_flight($plan.max_in_flight).cancel_on(signal.clone());
        builder = builder.on_progress(move |report| seen.push((began.elapsed(), report.checkpoint())));
        if let Some(limit) = $plan.deadline {
            builder = builder.deadline(Deadline::after(limit));
        }
        if let Some(retries) = $plan.budget {
            builder = builder.budget(Budget::new(retries));
        }
        if $plan.has_breaker {
            builder = builder.breaker(Breaker::builder().min_calls(3).open_for(secs(1)).build().unwrap());
        }
        if let Some(delay) = $plan.cancel_after {
            tokio::spawn(async move {
                sleep(delay).await;
                signal.cancel();
            });
        }
        (builder, checkpoints)
    }};
}

/// Runs any writer, on the whole input or on a stream of it.
macro_rules! written {
    ($writer:expr, $plan:ident, $input:ident, $all:ident, $stream:ident) => {{
        let (mut writer, checkpoints) = configured!($writer, $plan);
        let letters = Seen::new();
        if let Some(limit) = $plan.sink_takes {
            writer = writer.dead_letter(sink(&letters, limit));
        }
        let mut source = stream::iter($input.clone());
        let (outcome, unpulled) = match $plan.buffer {
            None => (writer.$all($input.clone()).await, 0),
            Some(entries) => {
                (writer.max_buffered(entries, usize::MAX).$stream(&mut source).await, source.count().await)
            }
        };
        Account { letters: letters.all(), unpulled, checkpoints: checkpoints.all(), ..account(outcome) }
    }};
}

/// Runs any producer.
macro_rules! produced {
    ($producer:ty, $writer:expr, $plan:ident, $input:ident) => {{
        let ((writer, checkpoints), letters) = (configured!($writer, $plan), Seen::new());
        let writer = writer.max_buffered($plan.buffer.unwrap_or(10_000), 1 << 30);
        let producer =
            <$producer>::spawn(writer, sink(&letters, $plan.sink_takes.unwrap_or(usize::MAX))).unwrap();
        let mut receipts = Vec::new();
        for record in &$input {
            let Ok(receipt) = producer.send(record.clone()).await else { break };
            receipts.push(receipt);
        }
        let outcome = producer.shutdown(Deadline::after(secs(50_000))).await;
        let unpulled = $input.len() - receipts.len();
        let account =
            Account { letters: letters.all(), unpulled, checkpoints: checkpoints.all(), ..account(outcome) };
        let failures = account.failures();
        for (index, receipt) in receipts.into_iter().enumerate() {
            assert_eq!(
                receipt.await.err().map(|why| why.cause()),
                failures.get(&index).map(|failure| failure.cause())
            );
        }
        // A producer that stopped with nothing left over is `Ok`, and the refusal is the sender's to handle.
        let stop = account.stop.or((unpulled > 0).then_some(relent::batch::StopReason::Cancelled));
        Account { is_ok: account.is_ok && unpulled == 0, stop, ..account }
    }};
}

fn sink<T: Clone + Send + 'static>(
    letters: &Seen<(Duration, Failure<T>)>,
    limit: usize,
) -> impl Fn(Failure<T>) -> BoxFuture<'static, Result<(), &'static str>> + use<T> {
    let (letters, began) = (letters.clone(), Instant::now());
    move |failure| {
        let letters = letters.clone();
        Box::pin(async move {
            sleep(ms(3)).await;
            (letters.len() < limit)
                .then(|| letters.push((began.elapsed(), failure)))
                .ok_or("the sink is full")
        })
    }
}

pub async fn writes(plan: &Plan) {
    let (service, calm) = dynamodb();
    let client = client!(aws_sdk_dynamodb, service.wire(), plan);
    inject(service.wire(), plan, "BatchWriteItem", "DescribeTable");
    let tables: Vec<_> = (0..plan.tables).map(|number| format!("table{number}")).collect();
    for table in &tables {
        service.create_table(table, "pk", None);
        plan.capacity.inspect(|units| service.set_write_capacity(table, *units));
    }
    let request = |index| {
        let key = ("pk", spelled_key(plan, index));
        let request = match plan.entries[index].1 {
            Kind::Put => relent_dynamodb::put([key, ("v", n(index))]),
            Kind::Delete => relent_dynamodb::delete([key]),
            Kind::Malformed => WriteRequest::builder().build(),
            Kind::Unacceptable => relent_dynamodb::put([key, ("v", AttributeValue::Ss(Vec::new()))]),
        };
        (tables[plan.entries[index].0 % plan.tables].clone(), request)
    };
    let input: Vec<_> = (0..plan.entries.len()).map(request).collect();
    let writer = relent_dynamodb::Writer::across_tables(&client).coalesce(plan.variant);
    let account = written!(writer, plan, input, write_all, write_stream);

    let wire = settled(service.wire(), "BatchWriteItem").await;
    let rules =
        Rules { ordered: true, coalesces: plan.variant, refuses_repeated_keys: true, ..Rules::default() };
    let traces = traces(plan, &rules, &wire, index_in_key);
    account.check(plan, &rules, &input, &wire, &traces);
    assert_eq!(
        tables.iter().map(|table| service.history(table).len()).sum::<usize>(),
        traces.iter().map(|trace| trace.applied_at.len()).sum::<usize>()
    );

    // Replaying what came back must leave the tables as a run without faults would.
    service.wire().inject(WRITE, Faults::none());
    service.wire().inject("DescribeTable", Faults::none());
    let rest = account.failures().into_keys().chain(input.len() - account.unpulled..input.len());
    let replay = relent_dynamodb::Writer::across_tables(&calm).policy(attempts(20));
    replay.write_all(rest.filter(|index| plan.is_valid(*index)).map(request)).await.unwrap();
    let mut expected = BTreeMap::new();
    for (index, (key, kind)) in plan.entries.iter().enumerate() {
        match kind {
            Kind::Put => expected.insert(*key, index),
            Kind::Delete => expected.remove(key),
            _ => None,
        };
    }
    let number = |value: &Value| value["N"].as_str().unwrap().parse::<usize>().unwrap();
    let items = tables.iter().flat_map(|table| service.items(table));
    let stored: BTreeMap<_, _> = items.map(|item| (number(&item["pk"]), number(&item["v"]))).collect();
    let in_doubt = keys_in_doubt(plan, &traces);
    for (key, _) in &plan.entries {
        let was_reported = in_doubt.contains(key) && account.report.maybe_reordered() > 0;
        assert!(expected.get(key) == stored.get(key) || was_reported, "key {key}: {expected:?} {stored:?}");
    }
}

pub async fn reads(plan: &Plan) {
    let (service, calm) = dynamodb();
    let exists = |key: usize| key.is_multiple_of(2);
    let items = plan.entries.iter().filter(|(key, _)| exists(*key));
    let items = items.map(|(key, _)| relent_dynamodb::put([("pk", n(key)), ("v", n(key))]));
    let client = client!(aws_sdk_dynamodb, service.wire(), plan);
    service.wire().set_round_trip(ms(0));
    relent_dynamodb::write_all_with_backoff(&calm, "table", items).await.unwrap();
    service.wire().set_round_trip(super::plan::ROUND_TRIP);
    service.wire().inject("BatchGetItem", plan.faults());

    let key = |index| -> Item {
        let key = ("pk".to_owned(), spelled_key(plan, index));
        match plan.entries[index].1 {
            Kind::Malformed => Item::new(),
            Kind::Unacceptable => [key, ("extra".to_owned(), n(index))].into(),
            _ => [key].into(),
        }
    };
    let input: Vec<_> = (0..plan.entries.len()).map(key).collect();
    let (reader, checkpoints) = configured!(Reader::new(&client, "table"), plan);
    let (found, outcome): (Vec<_>, _) = match reader.get_all(input.clone()).await {
        Ok(reads) => (reads.items().iter().cloned().map(Some).collect(), Ok(reads.report().clone())),
        Err(reads) => {
            let found = reads.lookups().map(|lookup| match lookup {
                Lookup::Found(item) => Some(Some(item.clone())),
                Lookup::Absent => Some(None),
                Lookup::Failed(_) => None,
            });
            (found.collect(), Err(reads.into_incomplete()))
        }
    };
    let account = Account { checkpoints: checkpoints.all(), ..account(outcome) };
    let wire = settled(service.wire(), "BatchGetItem").await;
    let rules = Rules { coalesces: true, read_only: true, ..Rules::default() };
    account.check(plan, &rules, &input, &wire, &traces(plan, &rules, &wire, index_in_key));
    assert_eq!(found.len(), input.len());
    for (index, ((key, _), found)) in plan.entries.iter().zip(found).enumerate() {
        let expected = (!account.failures().contains_key(&index)).then(|| exists(*key).then(|| n(key)));
        assert_eq!(found.map(|item| item.map(|item| item["v"].clone())), expected);
    }
}

pub async fn puts(plan: &Plan, way: Way) {
    let (service, calm) = kinesis(3);
    let client = client!(aws_sdk_kinesis, service.wire(), plan);
    inject(service.wire(), plan, "PutRecords", "ListShards");
    if way == Way::Drain
        && (plan.entries.is_empty() || !(0..plan.entries.len()).all(|index| plan.is_valid(index)))
    {
        // The raw call would fail as a whole, and leave nothing to drain.
        return;
    }
    plan.capacity.inspect(|records| service.set_shard_capacity("stream", *records / 3, 1 << 20));
    service.set_max_record_bytes("stream", 100);
    let entry = |(index, (key, kind)): (usize, &(usize, Kind))| {
        let width = match kind {
            Kind::Malformed => 300,
            Kind::Unacceptable => 150,
            _ => 0,
        };
        record(key.to_string(), format!("{index:width$}"))
    };
    let input: Vec<_> = plan.entries.iter().enumerate().map(entry).collect();
    let order = if plan.variant { Order::Any } else { Order::PerKey };
    let writer = relent_kinesis::Writer::new(&client, "stream").order(order).max_record_bytes(200);
    let account = match way {
        Way::Writer => written!(writer, plan, input, put_all, put_stream),
        Way::Producer => produced!(Producer, writer, plan, input),
        Way::Drain => {
            let (writer, checkpoints) = configured!(writer, plan);
            service.wire().inject("PutRecords", Faults::share_of_entries(0.4, plan.seed));
            let raw = calm.put_records().stream_name("stream").set_records(Some(input.clone()));
            let reply = raw.send().await.unwrap();
            service.wire().inject("PutRecords", plan.faults());
            let account = account(writer.drain(input.clone(), reply).await);
            Account { checkpoints: checkpoints.all(), ..account }
        }
    };

    let wire = settled(service.wire(), "PutRecords").await;
    let rules = Rules { ordered: !plan.variant, begins_with_raw_call: way == Way::Drain, ..Rules::default() };
    let index_in_data = |entry: &Value| {
        number_in(&aws_smithy_types::base64::decode(entry["Data"].as_str().unwrap()).unwrap())
    };
    let traces = traces(plan, &rules, &wire, index_in_data);
    account.check(plan, &rules, &input, &wire, &traces);
    let mut copies = vec![0; input.len()];
    service.records("stream").iter().for_each(|record| copies[number_in(record.data())] += 1);
    assert_eq!(copies, traces.iter().map(|trace| trace.applied_at.len()).collect::<Vec<_>>());
}

pub async fn on_service<C: Case>(plan: &Plan) {
    // The checks expect an invalid entry to fail its whole request, as one with no group does on a FIFO queue.
    let kind = |kind| if C::IS_FIFO && kind == Kind::Unacceptable { kind } else { Kind::Put };
    let mut plan =
        Plan { entries: plan.entries.iter().map(|(key, it)| (*key, kind(*it))).collect(), ..plan.clone() };
    for (index, (key, _)) in
        plan.entries.iter_mut().enumerate().filter(|(_, (_, kind))| *kind == Kind::Unacceptable)
    {
        *key = 100_000 + index;
    }
    let (plan, services) = (&plan, BatchServices::new());
    services.wire().inject("*", plan.faults());
    if let Some(rate) = plan.capacity {
        services.wire().limit(C::OPERATION, Limiter::new().total(Capacity::bucket(rate.into(), secs(1))));
    }
    let entry = |(index, (key, kind)): (usize, &(usize, Kind))| match kind {
        Kind::Unacceptable => C::without_group(index),
        _ => C::entry(index, *key),
    };
    let input: Vec<_> = plan.entries.iter().enumerate().map(entry).collect();
    let config = plan.config(services.wire()).into_builder().retry_config(plan.sdk_retries()).build();
    let writer = relent::batch::Writer::new(C::api(&config));
    let account = match plan.variant {
        true => produced!(relent::batch::Producer<C::Api>, writer, plan, input),
        false => written!(writer, plan, input, write_all, write_stream),
    };

    let (wire, rules) =
        (settled(services.wire(), C::OPERATION).await, Rules { ordered: C::IS_FIFO, ..Rules::default() });
    let traces = traces(plan, &rules, &wire, number_of);
    account.check(plan, &rules, &input, &wire, &traces);
    let mut copies = vec![0; input.len()];
    services.accepted(C::OPERATION).iter().for_each(|entry| copies[number_of(entry)] += 1);
    assert_eq!(copies, traces.iter().map(|trace| trace.applied_at.len()).collect::<Vec<_>>());
}

fn inject(wire: &Wire, plan: &Plan, operation: &str, look_up: &str) {
    wire.inject(operation, plan.faults());
    let denial = Faults::always(Fault::code("AccessDeniedException"));
    wire.inject(look_up, if plan.denies_look_ups { denial } else { plan.outage() });
}

/// The log, once writes that land late have landed.
async fn settled(wire: &Wire, operation: &str) -> Vec<relent_testkit::Request> {
    sleep(secs(60)).await;
    wire.requests(operation)
}

fn account<T>(outcome: Result<Report, Incomplete<T>>) -> Account<T> {
    let (is_ok, letters, checkpoints) = (outcome.is_ok(), Vec::new(), Vec::new());
    let (report, stop, returned) = match outcome {
        Ok(report) => (report, None, Vec::new()),
        Err(incomplete) => {
            (incomplete.report().clone(), incomplete.stop_reason(), incomplete.into_failures())
        }
    };
    Account { report, stop, is_ok, returned, letters, unpulled: 0, checkpoints }
}

/// As many leading zeros as the index: equal keys stay equal, and the wire still shows which entry it is.
fn spelled_key(plan: &Plan, index: usize) -> AttributeValue {
    n(format!("{}{}", "0".repeat(index), plan.entries[index].0))
}

fn index_in_key(entry: &Value) -> usize {
    let places = ["/PutRequest/Item/pk/N", "/DeleteRequest/Key/pk/N", "/pk/N"];
    let key = places.iter().find_map(|place| entry.pointer(place)?.as_str()).unwrap();
    key.len() - key.trim_start_matches('0').len()
}
