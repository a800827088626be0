//! Spans, logs and metrics, by the names that the docs give.

use std::collections::HashMap;

use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use relent_dynamodb::write_all_with_backoff;
use relent_testkit::{Fault, Faults};
use tokio::time::Instant;
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::{FmtSpan, Writer};
use tracing_subscriber::fmt::time::FormatTime;
use tracing_subscriber::prelude::*;

use crate::support::*;

struct Log(Seen<u8>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        bytes.iter().for_each(|byte| self.0.push(*byte));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// What relent logs on this thread.
fn capture() -> (impl Fn() -> String, DefaultGuard) {
    capture_at(LevelFilter::TRACE)
}

/// Each line starts with the whole seconds of paused time since the capture began.
struct Seconds(Instant);

impl FormatTime for Seconds {
    fn format_time(&self, line: &mut Writer<'_>) -> std::fmt::Result {
        write!(line, "{}", self.0.elapsed().as_secs())
    }
}

fn capture_at(level: LevelFilter) -> (impl Fn() -> String, DefaultGuard) {
    // With only one subscriber alive, tracing lets a thread that has none switch a call site off for all.
    static SECOND: std::sync::OnceLock<tracing::Dispatch> = std::sync::OnceLock::new();
    SECOND.get_or_init(|| tracing_subscriber::registry().with(Targets::new()).into());
    let seen = Seen::new();
    let log = seen.clone();
    let layer = tracing_subscriber::fmt::layer()
        .with_timer(Seconds(Instant::now()))
        .with_span_events(if level == LevelFilter::TRACE { FmtSpan::NEW } else { FmtSpan::NONE })
        .with_writer(move || Log(log.clone()));
    let subscriber =
        tracing_subscriber::registry().with(layer).with(Targets::new().with_target("relent", level));
    (move || String::from_utf8(seen.all()).unwrap(), tracing::subscriber::set_default(subscriber))
}

#[tokio::test(start_paused = true)]
async fn spans_tell_a_first_call_from_a_retry_and_hold_no_data() {
    let (log, _guard) = capture();
    let (service, client) = dynamodb();
    service.wire().inject("*", Faults::script([Fault::RefuseEntries(vec![1])]));
    write_all_with_backoff(&client, "table", [put("secret1", 1), put("secret2", 2)]).await.unwrap();
    let log = log();
    assert!(log.contains("relent.batch{operation=\"BatchWriteItem\" target=\"table\"}"), "{log}");
    assert!(log.contains("relent.call{attempt=1 retry=false entries=2}"), "{log}");
    assert!(log.contains("relent.call{attempt=2 retry=true entries=1}"), "{log}");
    assert!(!log.contains("secret"), "{log}");
}

#[tokio::test(start_paused = true)]
async fn a_dropped_run_logs_what_was_unsettled_and_leaves_nothing_running() {
    let (log, _guard) = capture();
    let (service, client) = dynamodb();
    service.wire().inject("*", Faults::always(Fault::Hang));
    let writer = relent_dynamodb::Writer::new(&client, "table").key("pk", None).max_buffered(5, usize::MAX);
    tokio::time::timeout(secs(1), writer.write_all(puts(7))).await.unwrap_err();
    assert!(log().contains("unsettled=7"), "{}", log());
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
    tokio::time::sleep(secs(600)).await;
    assert_eq!(service.wire().requests("*").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn metrics_match_the_report() {
    let recorder = DebuggingRecorder::new();
    let _guard = metrics::set_default_local_recorder(&recorder);
    let (service, client) = dynamodb();
    service.wire().inject(WRITE, Faults::script([Fault::LoseReply]).or(Faults::share_of_entries(0.2, 1)));
    let report = write_all_with_backoff(&client, "table", puts(100)).await.unwrap();
    let values = read(&recorder, "BatchWriteItem", "table");
    for (name, value) in [
        ("relent_succeeded_total", 100),
        ("relent_maybe_duplicated_total", 25),
        ("relent_sdk_retries_total", 1),
        ("relent_requests_total", report.requests()),
        ("relent_attempts_total", report.attempts()),
        ("relent_throttled_total", report.throttled()),
    ] {
        assert_eq!(values[name], DebugValue::Counter(value), "{name}");
    }
    assert!(values.contains_key("relent_run_seconds"));
}

/// The metrics with these labels. Reading resets them.
fn read(recorder: &DebuggingRecorder, operation: &str, target: &str) -> HashMap<String, DebugValue> {
    let all = recorder.snapshotter().snapshot().into_vec().into_iter();
    let labelled =
        all.filter(|(key, ..)| key.key().labels().map(|label| label.value()).eq([operation, target]));
    labelled.map(|(key, _, _, value)| (key.key().name().to_owned(), value)).collect()
}

#[tokio::test(start_paused = true)]
async fn trouble_gets_a_prompt_warning_a_few_summaries_and_a_recovery() {
    for (fault, cause, warned_by) in [
        (Fault::code("AccessDeniedException"), "AccessDeniedException", 10),
        (Fault::ServerError, "InternalServerError", 10),
        (Fault::Hang, "no reply for 5 s", 16),
        (Fault::RefuseEntries(vec![0]), "ProvisionedThroughputExceededException", 16),
    ] {
        let ((log, _guard), (service, client)) = (capture_at(LevelFilter::INFO), kinesis(1));
        service.wire().inject("PutRecords", Faults::during(secs(10)..secs(310), fault.clone()));
        let producer = relent_kinesis::Producer::spawn(
            relent_kinesis::Writer::new(&client, "stream"),
            Seen::new().sink(),
        )
        .unwrap();
        for _ in 0..2_000 {
            producer.send(relent_kinesis::record("secret", "secret")).await.unwrap();
            tokio::time::sleep(ms(200)).await;
        }
        let log = log();
        producer.close(relent::Deadline::after(secs(1))).await.unwrap();
        let lines: Vec<(u64, &str)> = log
            .lines()
            .map(|line| line.split_once(' ').unwrap())
            .map(|(at, rest)| (at.parse().unwrap(), rest))
            .collect();
        let (first, last) = (lines[0], lines[lines.len() - 1]);
        assert!(
            (10..=warned_by).contains(&first.0) && first.1.contains("WARN") && first.1.contains(cause),
            "{log}"
        );
        assert!(last.0 >= 310 && last.1.contains("INFO") && last.1.contains("has recovered"), "{log}");
        assert!(
            (6..=25).contains(&lines.len())
                && lines.iter().all(|(_, line)| line.contains("PutRecords on stream has")
                    || line.contains("PutRecords on stream is")),
            "{log}"
        );
        assert!(!log.contains("secret") && !log.contains("Some("), "{log}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_thousand_runs_in_one_outage_give_one_warning_and_a_brief_throttle_none() {
    let ((log, _guard), (service, client)) = (capture_at(LevelFilter::INFO), dynamodb());
    let writer = relent_dynamodb::Writer::across_tables(&client)
        .policy(relent::Policy::builder().after_sdk(relent::AfterSdk::RetryTransient).build().unwrap());
    let write = |pk| writer.write_all([("table".to_owned(), put(pk, 0))]);
    service.wire().inject(WRITE, Faults::script([Fault::RefuseEntries(vec![0])]));
    write(0).await.unwrap();
    assert_eq!(log(), "");

    service.wire().inject(WRITE, Faults::during(ms(0)..secs(2), Fault::RefuseConnection));
    futures_util::future::try_join_all((0..1_000).map(write)).await.unwrap();
    assert_eq!(log().matches("BatchWriteItem on table is pausing").count(), 1, "{}", log());
    assert!(log().lines().count() == 2 && log().contains("recovered from an outage"), "{}", log());
}

#[tokio::test(start_paused = true)]
async fn the_status_and_its_gauges_show_a_stuck_queue_and_the_learned_rate() {
    let recorder = DebuggingRecorder::new();
    let (_guard, (service, client)) = (metrics::set_default_local_recorder(&recorder), dynamodb());
    service.set_write_capacity("table", 200);
    let writer = relent_dynamodb::Writer::new(&client, "table");
    assert_eq!(writer.status().learned_rate(), None);
    writer.write_all(puts(2_000)).await.unwrap();
    assert!((170.0..230.0).contains(&writer.status().learned_rate().unwrap()), "{:?}", writer.status());
    assert_eq!(read(&recorder, "BatchWriteItem", "table")["relent_queued"], DebugValue::Gauge(0.0.into()));

    service.wire().inject("*", Faults::always(Fault::Hang));
    let producer = relent_dynamodb::Producer::spawn(writer.max_in_flight(1), Seen::new().sink()).unwrap();
    puts(40).into_iter().for_each(|put| drop(producer.try_send(put).unwrap()));
    tokio::time::sleep(ms(20_500)).await;
    let status = producer.status();
    assert_eq!((status.queued(), status.in_flight(), status.oldest_age().as_secs()), (40, 1, 20));
    let values = read(&recorder, "BatchWriteItem", "table");
    let gauge = |name: &str| {
        if let DebugValue::Gauge(value) = values[name] { value.round() } else { panic!("{name}") }
    };
    assert_eq!(
        ["relent_queued", "relent_in_flight", "relent_oldest_age_seconds"].map(gauge),
        [40.0, 1.0, 20.0]
    );
    assert_eq!(gauge("relent_learned_rate"), status.learned_rate().unwrap().round());
    producer.close(relent::Deadline::after(ms(0))).await.unwrap();
    assert_eq!((producer.status().queued(), producer.status().oldest_age()), (0, ms(0)));
    assert_eq!(
        read(&recorder, "BatchWriteItem", "table")["relent_dead_lettered_total"],
        DebugValue::Counter(40)
    );
}

#[tokio::test(start_paused = true)]
async fn a_single_call_is_counted_and_its_error_shows_the_code_in_any_protocol() {
    let recorder = DebuggingRecorder::new();
    let _guard = metrics::set_default_local_recorder(&recorder);
    let config = relent_testkit::Wire::failing(Fault::ServerError).sdk_config();
    let limits = relent::Retry::new().idempotent(true).policy(attempts(2));
    macro_rules! fails {
        ($request:expr, $operation:literal) => {
            let error = relent_sdk::retry(&limits, |it| $request.customize().interceptor(it).send())
                .await
                .unwrap_err();
            assert!(error.to_string().contains("(InternalServerError)"), "{}: {error}", $operation);
            let values = read(&recorder, $operation, "");
            assert_eq!(values["relent_call_attempts_total"], DebugValue::Counter(2));
            assert_eq!(values["relent_call_failures_total"], DebugValue::Counter(1));
        };
    }
    fails!(aws_sdk_dynamodb::Client::new(&config).list_tables(), "ListTables");
    fails!(aws_sdk_rds::Client::new(&config).describe_db_instances(), "DescribeDBInstances");
    fails!(aws_sdk_eventbridge::Client::new(&config).list_rules(), "ListRules");
    fails!(aws_sdk_s3::Client::new(&config).list_buckets(), "ListBuckets");
}
