//! Outages and credential faults in batch runs, on each service.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use aws_config::SdkConfig;
use aws_config::retry::RetryConfig;
use relent::batch::{Incomplete, Report, StopReason};
use relent::{AfterSdk, Cause, Policy};
use relent_testkit::{DynamoDb, Fault, Faults, Kinesis, Request, Wire};

use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Service {
    Writes,
    Reads,
    Puts,
}

const SERVICES: [Service; 3] = [Service::Writes, Service::Reads, Service::Puts];

/// The SDK ignores a disabled `RetryConfig` in an `SdkConfig`, so it is set again on the service's own.
macro_rules! client {
    ($sdk:ident, $config:expr) => {{
        let config = $config;
        let mut builder = $sdk::config::Builder::from(&config);
        builder.set_retry_config(config.retry_config().cloned());
        $sdk::Client::from_conf(builder.build())
    }};
}

struct Run {
    report: Report,
    stop: Option<StopReason>,
    /// Each failure's index, cause and doubt.
    failures: Vec<(usize, Cause, bool)>,
    requests: Vec<Request>,
    look_ups: Vec<Request>,
}

impl Service {
    /// `set_up` injects the faults, and gives the client's configuration.
    async fn run(self, count: usize, policy: Policy, set_up: impl Fn(&Wire) -> SdkConfig) -> Run {
        let (table, stream) = (DynamoDb::new(), Kinesis::new());
        table.create_table("table", "pk", None);
        stream.create_stream("stream", 64);
        match self {
            Self::Writes => {
                let client = client!(aws_sdk_dynamodb, set_up(table.wire()));
                let outcome = relent_dynamodb::Writer::new(&client, "table")
                    .policy(policy)
                    .write_all(puts(count))
                    .await;
                Run::new(outcome, table.wire(), "BatchWriteItem")
            }
            Self::Reads => {
                let client = client!(aws_sdk_dynamodb, set_up(table.wire()));
                let reads = relent_dynamodb::Reader::new(&client, "table")
                    .policy(policy)
                    .get_all((0..count).map(key));
                let outcome =
                    reads.await.map(|reads| reads.report().clone()).map_err(|reads| reads.into_incomplete());
                Run::new(outcome, table.wire(), "BatchGetItem")
            }
            Self::Puts => {
                let client = client!(aws_sdk_kinesis, set_up(stream.wire()));
                let writer = relent_kinesis::Writer::new(&client, "stream").policy(policy);
                Run::new(writer.put_all(records(count, count)).await, stream.wire(), "PutRecords")
            }
        }
    }
}

impl Run {
    fn new<T>(outcome: Result<Report, Incomplete<T>>, wire: &Wire, operation: &str) -> Self {
        let (requests, look_ups) =
            wire.requests("*").into_iter().partition(|request| request.operation() == operation);
        let (report, stop, failures) = match outcome {
            Ok(report) => (report, None, Vec::new()),
            Err(incomplete) => {
                (incomplete.report().clone(), incomplete.stop_reason(), incomplete.into_failures())
            }
        };
        let failures = failures.iter().map(|it| (it.index(), it.cause(), it.may_have_applied())).collect();
        Self { report, stop, failures, requests, look_ups }
    }

    fn applied(&self) -> usize {
        self.requests.iter().map(|request| request.applied().len()).sum()
    }

    fn sends_of_each_entry(&self) -> Vec<usize> {
        let mut sends = HashMap::new();
        keys_sent(&self.requests).into_iter().flatten().for_each(|key| *sends.entry(key).or_default() += 1);
        sends.into_values().collect()
    }
}

/// An outage of every operation, look-ups included.
fn down(during: Range<Duration>, fault: &Fault) -> impl Fn(&Wire) -> SdkConfig {
    move |wire| {
        wire.keep_data(false);
        wire.inject("*", Faults::during(during.clone(), fault.clone()));
        wire.sdk_config()
    }
}

fn outage_faults() -> [Fault; 3] {
    [Fault::ServerError, Fault::RefuseConnection, Fault::reply(200, "<html>")]
}

const MID_RUN: Duration = Duration::from_millis(60);

async fn loses_nothing(service: Service, count: usize, lengths: &[u64]) {
    for fault in outage_faults() {
        for (start, length) in
            [ms(0), MID_RUN].into_iter().flat_map(|start| lengths.iter().map(move |it| (start, ms(*it))))
        {
            let run = service.run(count, Policy::default(), down(start..start + length, &fault)).await;
            let case = format!("{service:?}, {fault:?} from {start:?} for {length:?}: {}", run.report);
            // The retries of a first DescribeTable can outlast the shortest outage, so that no batch meets it.
            let look_ups = run.look_ups.iter().filter(|_| start + length < secs(1));
            assert!(run.requests.iter().chain(look_ups).any(|request| *request.fault() == fault), "{case}");
            assert_eq!((run.failures.len(), run.applied()), (0, count), "{case}");
            assert!(run.report.elapsed() < length + secs(4), "{case}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_write_loses_nothing_to_a_short_outage() {
    loses_nothing(Service::Writes, 40_000, &[200, 2_000, 10_000, 20_000]).await;
}

#[tokio::test(start_paused = true)]
async fn a_long_put_loses_nothing_to_a_short_outage() {
    loses_nothing(Service::Puts, 40_000, &[200, 2_000, 10_000, 20_000]).await;
}

#[tokio::test(start_paused = true)]
async fn a_long_read_loses_nothing_to_a_short_outage() {
    loses_nothing(Service::Reads, 10_000, &[200, 20_000]).await;
}

#[tokio::test(start_paused = true)]
async fn a_lasting_outage_stops_a_run_after_30_s_and_400_requests_with_an_exact_account() {
    for (service, fault) in
        SERVICES.into_iter().flat_map(|service| outage_faults().map(|fault| (service, fault)))
    {
        for start in [ms(0), MID_RUN] {
            let run = service.run(40_000, Policy::default(), down(start..Duration::MAX, &fault)).await;
            let case = format!("{service:?}, {fault:?} from {start:?}: {}", run.report);
            assert_eq!(run.stop, Some(StopReason::RepeatedFailures), "{case}");
            assert!((secs(30)..secs(31)).contains(&run.report.elapsed()), "{case}");
            let failed = run.requests.iter().filter(|request| *request.fault() == fault).count();
            assert!(failed + run.look_ups.len() <= 400, "{case}");
            assert_eq!(
                (run.report.succeeded() as usize, run.failures.len()),
                (run.applied(), 40_000 - run.applied())
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_entry_of_a_run_has_attempts_enough_for_an_outage() {
    for seed in 0..20 {
        let policy = Policy::builder().seed(seed).build().unwrap();
        let run = Service::Puts.run(501, policy, down(ms(5)..secs(25), &Fault::ServerError)).await;
        assert_eq!(run.applied(), 501, "{}", run.report);
    }
}

#[tokio::test(start_paused = true)]
async fn the_limit_on_an_outage_is_a_setting() {
    let policy = |limit| Policy::builder().max_outage(secs(limit)).build().unwrap();
    let outage = down(MID_RUN..secs(60), &Fault::ServerError);
    assert_eq!(Service::Writes.run(5_000, policy(90), &outage).await.applied(), 5_000);
    assert_eq!(Service::Writes.run(5_000, policy(5), &outage).await.report.elapsed().as_secs(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_never_answered_gives_each_entry_exactly_the_sdks_attempts() {
    for (retries, expected) in [
        (RetryConfig::standard().with_max_attempts(5), 5),
        (RetryConfig::adaptive().with_max_attempts(3), 3),
        (RetryConfig::disabled(), 1),
    ] {
        for (service, fault) in
            SERVICES.into_iter().flat_map(|service| outage_faults().map(|fault| (service, fault)))
        {
            let set_up = |wire: &Wire| {
                wire.inject("*", Faults::always(fault.clone()));
                wire.inject("DescribeTable", Faults::none());
                wire.sdk_config().into_builder().retry_config(retries.clone()).build()
            };
            let small = service.run(110, Policy::default(), set_up).await;
            assert_eq!(small.sends_of_each_entry(), [expected; 110], "{service:?}, {fault:?}");
            // Here the SDK's retry quota runs out, so some get fewer.
            let large = service.run(5_000, Policy::default(), set_up).await;
            assert_eq!(
                large.sends_of_each_entry().into_iter().max(),
                Some(expected),
                "{service:?}, {fault:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_run_outlasts_the_sdks_attempts_if_another_is_answered_meanwhile() {
    let (service, _) = dynamodb();
    let client = dynamodb_client(service.wire(), RetryConfig::standard());
    let write = |keys: [usize; 3]| {
        relent_dynamodb::write_all_with_backoff(&client, "table", keys.map(|key| put(key, 0)))
    };
    let faults = [Fault::ServerError, Fault::None, Fault::ServerError, Fault::ServerError];
    service.wire().inject(WRITE, Faults::script(faults));
    let (unlucky, other) = tokio::join!(write([1, 2, 3]), write([4, 5, 6]));
    assert_eq!((unlucky.unwrap().attempts() > 9, other.unwrap().attempts()), (true, 3));
    assert_eq!(service.items("table").len(), 6);
}

#[tokio::test(start_paused = true)]
async fn an_answer_to_an_earlier_run_does_not_make_a_later_one_wait() {
    let (service, _) = dynamodb();
    let client = dynamodb_client(service.wire(), RetryConfig::standard());
    let writer = relent_dynamodb::Writer::new(&client, "table");
    writer.write_all(puts(3)).await.unwrap();
    service.wire().inject(WRITE, Faults::always(Fault::ServerError));
    assert_eq!(writer.write_all(puts(3)).await.unwrap_err().failures().len(), 3);
    assert_eq!(service.wire().requests(WRITE).len(), 1 + 3);
}

#[tokio::test(start_paused = true)]
async fn an_explicit_after_sdk_or_a_client_without_retries_does_not_wait() {
    let explicit = Policy::builder().after_sdk(AfterSdk::RetryThrottles).build().unwrap();
    for (policy, retries) in
        [(explicit, RetryConfig::standard()), (Policy::default(), RetryConfig::disabled())]
    {
        let (service, _) = dynamodb();
        service.wire().inject("*", Faults::during(MID_RUN..MID_RUN + secs(2), Fault::ServerError));
        let writer = relent_dynamodb::Writer::new(&dynamodb_client(service.wire(), retries.clone()), "table");
        let incomplete = writer.policy(policy).write_all(puts(5_000)).await.unwrap_err();
        let most = incomplete.failures().iter().map(|failure| failure.attempts()).max();
        assert_eq!(most, Some(retries.max_attempts()));
    }
}

#[tokio::test(start_paused = true)]
async fn server_errors_after_the_sdks_quota_is_empty_cost_no_entry() {
    // With this round trip, the most calls are in flight when the errors begin.
    let set_up = |wire: &Wire| {
        wire.set_round_trip(ms(200));
        down(ms(2_600)..ms(3_000), &Fault::ServerError)(wire)
    };
    let run = Service::Writes.run(40_000, Policy::default(), set_up).await;
    let errors = run.requests.iter().filter(|request| *request.fault() == Fault::ServerError).count();
    assert!(errors > 100, "{errors}");
    assert_eq!(run.applied(), 40_000);

    let (service, _) = dynamodb();
    let client = dynamodb_client(service.wire(), RetryConfig::standard().with_max_attempts(4));
    service.wire().inject("ListTables", Faults::always(Fault::Throttle));
    for _ in 0..60 {
        client.list_tables().send().await.unwrap_err();
    }
    service.wire().inject(WRITE, Faults::script([Fault::Throttle, Fault::ServerError]));
    let report = relent_dynamodb::write_all_with_backoff(&client, "table", puts(25)).await.unwrap();
    assert_eq!((report.requests(), report.sdk_retries()), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn one_odd_reply_leaves_doubt_and_is_sent_again() {
    let bodies = ["", " \n", "{}", "null", r#"{"message":"ok"}"#, "<html>", r#"{"UnprocessedItems":{"#];
    let replies = bodies.map(|body| Fault::reply(200, body)).into_iter();
    for fault in replies.chain([204, 408, 520].map(|status| Fault::reply(status, ""))) {
        for service in SERVICES {
            let set_up = |wire: &Wire| {
                wire.inject("*", Faults::script([fault.clone()]));
                wire.sdk_config()
            };
            let run = service.run(3, Policy::default(), set_up).await;
            let in_doubt = if matches!(service, Service::Reads) { 0 } else { 3 };
            let figures = (run.applied(), run.report.succeeded(), run.report.maybe_duplicated());
            assert_eq!(figures, (3, 3, in_doubt), "{service:?}, {fault:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_expired_token_on_the_sdks_last_attempt_does_not_stop_the_run() {
    for service in SERVICES {
        let set_up = |wire: &Wire| {
            let faults = [Fault::Throttle, Fault::Throttle, Fault::code("ExpiredTokenException")];
            wire.inject("*", Faults::script(faults));
            wire.sdk_config()
                .into_builder()
                .retry_config(RetryConfig::standard().with_max_attempts(3))
                .build()
        };
        assert_eq!(service.run(3, Policy::default(), set_up).await.applied(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn bad_credentials_get_a_moment_in_mid_run_and_none_at_the_start() {
    let codes = [Some("InvalidSignatureException"), Some("ExpiredTokenException"), None];
    for (service, code) in SERVICES.into_iter().flat_map(|service| codes.map(|code| (service, code))) {
        let bad = |during: Range<Duration>| {
            move |wire: &Wire| match code {
                Some(code) => down(during.clone(), &Fault::code(code))(wire),
                None => {
                    let (during, began) = (during.clone(), tokio::time::Instant::now());
                    with_credentials(wire, move || during.contains(&began.elapsed()).then_some(ms(5)))
                }
            }
        };
        let brief = service.run(10_000, Policy::default(), bad(ms(25)..ms(500))).await;
        assert!(brief.applied() == 10_000 && brief.report.elapsed() > ms(500), "{service:?}, {code:?}");
        assert_eq!(brief.report.maybe_duplicated(), 0);
        for (start, within) in [(ms(25), secs(4)), (ms(0), secs(1))] {
            let lasting = service.run(10_000, Policy::default(), bad(start..Duration::MAX)).await;
            assert_eq!(lasting.stop, Some(StopReason::Rejected), "{service:?}, {code:?}");
            assert!(lasting.report.elapsed() < within, "{service:?}, {code:?}: {}", lasting.report);
            assert!(lasting.failures.iter().all(|(.., in_doubt)| !in_doubt));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_time_out_while_waiting_for_credentials_leaves_no_doubt() {
    let policy = Policy::builder().attempt_timeout(secs(1)).build().unwrap();
    let run = Service::Puts.run(3, policy.clone(), |wire| with_credentials(wire, || Some(secs(3)))).await;
    assert!(run.requests.is_empty() && run.failures.len() == 3);
    assert!(run.failures.iter().all(|(.., in_doubt)| !in_doubt));

    let wire = Wire::scripted();
    let client = aws_sdk_dynamodb::Client::new(&with_credentials(&wire, || Some(secs(3))));
    let limits = relent::Retry::new().policy(policy);
    let error =
        relent_sdk::retry(&limits, |it| client.list_tables().customize().interceptor(it).send()).await;
    assert!(!error.unwrap_err().may_have_applied() && wire.requests("*").is_empty());
}

#[tokio::test]
async fn a_malformed_http_reply_on_a_socket_leaves_doubt_and_is_sent_again() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (wire, config) = real_server(&format!("http://{}", listener.local_addr().unwrap()));
    let good = "HTTP/1.1 200 OK\r\ncontent-length: 23\r\n\r\n{\"UnprocessedItems\":{}}";
    tokio::spawn(async move {
        for reply in ["this is not HTTP\r\n\r\n", good] {
            let (mut socket, mut request) = (listener.accept().await.unwrap().0, Vec::new());
            while !request.ends_with(b"}") {
                assert!(socket.read_buf(&mut request).await.unwrap() > 0);
            }
            socket.write_all(reply.as_bytes()).await.unwrap();
        }
    });
    let client = aws_sdk_dynamodb::Client::new(&config);
    let report = relent_dynamodb::write_all_with_backoff(&client, "table", puts(1)).await.unwrap();
    assert_eq!((wire.requests("*").len(), report.maybe_duplicated()), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn an_error_that_is_not_about_the_entries_blames_none() {
    for message in ["KMS key disabled error: the key is disabled", "Something that nobody has seen before"] {
        let fault =
            Fault::reply(400, serde_json::json!({ "__type": "ValidationException", "message": message }));
        for (service, start) in
            SERVICES.into_iter().flat_map(|service| [ms(0), ms(25)].map(|at| (service, at)))
        {
            for count in [1, 5_000].into_iter().filter(|count| *count > 1 || start.is_zero()) {
                let run = service.run(count, Policy::default(), down(start..Duration::MAX, &fault)).await;
                assert_eq!(run.stop, Some(StopReason::Rejected), "{service:?}, {message}");
                assert!(run.failures.iter().all(|(_, cause, _)| *cause != Cause::Invalid));
                assert_eq!(run.failures.len(), count - run.applied());
                assert!(run.requests.len() < 100, "{service:?}: {}", run.report);
            }
        }
    }
}
