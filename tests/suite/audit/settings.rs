//! The offline audit: worst cases, findings, output and expectations.

use std::panic::catch_unwind;

use aws_config::retry::{RetryConfig, RetryMode};
use aws_config::timeout::TimeoutConfig;
use aws_sdk_dynamodb::Client;
use relent::{AfterSdk, Jitter, Policy, Retry};
use relent_sdk::{Audit, Severity};
use relent_testkit::{Fault, Wire};
use tokio::time::Instant;

use crate::support::*;

fn client(wire: &Wire, retries: RetryConfig, attempt: Option<u64>, operation: Option<u64>) -> Client {
    let mut timeouts = TimeoutConfig::builder();
    timeouts.set_operation_attempt_timeout(attempt.map(secs)).set_operation_timeout(operation.map(secs));
    let config = aws_sdk_dynamodb::config::Builder::from(&wire.sdk_config());
    Client::from_conf(config.retry_config(retries).timeout_config(timeouts.build()).build())
}

async fn audit(retries: RetryConfig, attempt: Option<u64>, operation: Option<u64>) -> Audit {
    relent_dynamodb::audit(&client(&Wire::scripted(), retries, attempt, operation)).await.unwrap()
}

fn standard(attempts: u32) -> RetryConfig {
    RetryConfig::standard().with_max_attempts(attempts)
}

#[tokio::test]
async fn each_services_own_defaults_show_with_no_request_and_no_credentials() {
    let wire = Wire::scripted();
    let mut config = wire.sdk_config().into_builder();
    config.set_credentials_provider(None);
    let config = config.build();
    let dynamodb = relent_dynamodb::audit(&Client::new(&config)).await.unwrap();
    let kinesis = relent_kinesis::audit(&aws_sdk_kinesis::Client::new(&config)).await.unwrap();
    assert_eq!((dynamodb.max_attempts(), dynamodb.timeout_config().read_timeout()), (4, Some(secs(300))));
    assert_eq!((kinesis.max_attempts(), kinesis.timeout_config().read_timeout()), (3, Some(secs(900))));
    assert!(wire.requests("*").is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_audit_whose_interceptor_is_dropped_says_so() {
    let client = Client::new(&Wire::scripted().sdk_config());
    let error = relent_sdk::audit(|_| client.list_tables().send()).await.unwrap_err();
    assert!(error.to_string().contains("not attached"));
}

#[tokio::test(start_paused = true)]
async fn the_worst_time_is_what_a_hanging_server_takes_without_jitter() {
    let policy = Policy::builder().max_attempts(7).after_sdk(AfterSdk::RetryTransient).jitter(Jitter::None);
    let policy = policy.initial_delay(secs(4)).max_delay(secs(9)).build().unwrap();
    for (attempts, operation, under) in
        [(7, None, None), (7, Some(10), None), (1, None, Some(&policy)), (3, None, Some(&policy))]
    {
        let retries = standard(attempts).with_use_static_exponential_base(true);
        let client = client(&Wire::failing(Fault::Hang), retries, Some(2), operation);
        let (mut audit, began) = (relent_dynamodb::audit(&client).await.unwrap(), Instant::now());
        if let Some(policy) = under {
            audit = audit.under(policy);
            let limits = Retry::new().policy(policy.clone()).idempotent(true);
            relent_sdk::retry(&limits, |counter| {
                client.list_tables().customize().interceptor(counter).send()
            })
            .await
            .unwrap_err();
        } else {
            client.list_tables().send().await.unwrap_err();
        }
        let worst = audit.worst_case().duration().unwrap();
        // Throttles wait longer than time-outs do, so only some bounds can be reached here.
        let is_tight = operation.is_some() || attempts == 1;
        assert!(
            if is_tight { began.elapsed() == worst } else { began.elapsed() <= worst },
            "{:?}\n{audit}",
            began.elapsed()
        );
    }
    assert_eq!(
        audit(standard(7), Some(2), None).await.worst_case().duration(),
        Some(secs(14 + 1 + 2 + 4 + 8 + 16 + 20))
    );
}

#[tokio::test]
async fn naive_nesting_multiplies_and_relent_does_not() {
    let five = audit(standard(5), Some(1), None).await;
    assert_eq!(five.clone().inside_loop(5).worst_case().attempts(), 25);
    assert_eq!(five.clone().under(&attempts(5)).worst_case().attempts(), 5);
    let default = five.under(&Policy::default()).worst_case();
    assert_eq!((default.attempts(), default.attempts_in_outage()), (20, 5));
}

#[tokio::test]
async fn each_danger_has_its_finding_and_sound_settings_have_none() {
    let sound = audit(standard(3), Some(2), Some(9)).await;
    let huge = audit(standard(u32::MAX), Some(u64::MAX), None).await;
    for (audit, expected) in [
        (sound.clone().within(secs(9)), vec![]),
        (sound.clone().within(secs(8)), vec!["past-deadline"]),
        (sound.inside_loop(2), vec!["loop-multiplies"]),
        (audit(RetryConfig::disabled(), Some(2), None).await.inside_loop(3), vec![]),
        (audit(RetryConfig::disabled(), None, Some(2)).await, vec!["retries-off"]),
        (audit(standard(3), None, None).await.within(secs(900)), vec!["past-deadline", "no-timeout"]),
        (audit(standard(3), Some(2), Some(8)).await, vec!["timeout-cuts-retries"]),
        (audit(standard(3), None, Some(60)).await, vec!["timeout-cuts-retries"]),
        (audit(RetryConfig::adaptive(), Some(2), None).await, vec!["adaptive-shared"]),
        (
            huge.inside_loop(u32::MAX).inside_loop(9),
            vec!["loop-multiplies", "too-many-attempts", "no-timeout"],
        ),
    ] {
        assert_eq!(
            audit.findings().iter().map(|finding| finding.id()).collect::<Vec<_>>(),
            expected,
            "{audit}"
        );
    }
}

#[tokio::test]
async fn a_failed_expectation_shows_expected_and_actual() {
    let audit = audit(standard(5), None, None).await;
    audit.expect_mode(RetryMode::Standard).expect_at_most_attempts(5).expect_no_findings(Severity::Error);
    let message = |expect: fn(&Audit) -> &Audit| {
        *catch_unwind(|| expect(&audit)).unwrap_err().downcast::<String>().unwrap()
    };
    assert!(
        message(|audit| audit.expect_mode(RetryMode::Adaptive)).contains("Adaptive mode\n  actual: Standard")
    );
    assert!(message(|audit| audit.expect_at_most_attempts(4)).contains("at most 4 attempts\n  actual: 5"));
    assert!(message(|audit| audit.expect_done_within(secs(9))).contains("within 9s\n  actual: unbounded"));
    assert!(message(|audit| audit.expect_no_findings(Severity::Warning)).contains("actual: no-timeout"));
}

#[tokio::test]
async fn the_json_holds_settings_worst_case_and_findings() {
    let audit = audit(standard(3), Some(2), None).await.inside_loop(2);
    let json: serde_json::Value = serde_json::from_str(&audit.to_json()).unwrap();
    assert_eq!((&json["mode"], json["attempt_timeout"].as_f64()), (&"standard".into(), Some(2.0)));
    assert_eq!(
        (&json["worst_case"]["attempts"], json["worst_case"]["seconds"].as_f64()),
        (&6.into(), Some(18.0))
    );
    assert!(json["operation_timeout"].is_null());
    assert_eq!(json["findings"][0]["severity"], "error");
}

#[tokio::test]
async fn following_the_fix_for_a_deadline_leaves_no_finding() {
    let late = audit(standard(5), None, Some(60)).await.within(secs(6)).findings();
    let fix = ".retry_config(RetryConfig::standard().with_max_attempts(3).with_max_backoff(Duration::from_millis(1000)))\
        .timeout_config(TimeoutConfig::builder().operation_attempt_timeout(Duration::from_millis(1000))\
        .disable_operation_timeout().build())";
    assert_eq!(late.iter().map(|finding| finding.fix()).collect::<Vec<_>>(), [fix, fix]);
    assert_eq!(
        audit(standard(3).with_max_backoff(secs(1)), Some(1), None).await.within(secs(6)).findings(),
        []
    );
}

#[tokio::test(start_paused = true)]
async fn a_default_clients_time_is_bounded_by_its_read_time_out() {
    let client = Client::new(&Wire::failing(Fault::Hang).sdk_config());
    let (worst, began) = (relent_dynamodb::audit(&client).await.unwrap().worst_case(), Instant::now());
    client.list_tables().send().await.unwrap_err();
    assert!((secs(1_200)..=worst.duration().unwrap()).contains(&began.elapsed()));
    assert!(worst.duration().unwrap() < secs(1_210));
}

#[tokio::test(start_paused = true)]
async fn a_writer_is_told_to_set_a_deadline_and_is_clean_with_one() {
    let writer = relent_dynamodb::Writer::new(&Client::new(&Wire::scripted().sdk_config()), "table");
    let audit = writer.audit().await.unwrap().within(secs(10));
    let [finding] = &audit.findings()[..] else { panic!("{audit}") };
    assert!(finding.fix().contains(".deadline(Deadline::after(Duration::from_millis(9000)))"), "{finding}");
    assert!(!finding.fix().contains("max_attempts") && audit.to_string().contains("held for 30s"), "{audit}");
    assert_eq!(audit.with_deadline(secs(9)).findings(), []);

    let fixed = writer.deadline(relent::Deadline::after(secs(9))).audit().await.unwrap().within(secs(10));
    assert_eq!((fixed.findings(), fixed.worst_case().attempts()), (vec![], 20));
}
