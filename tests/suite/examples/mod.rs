//! The examples, run as programs. `cargo test` builds them.

mod copy_table;
mod released;
mod write_all;

use std::path::{Path, PathBuf};
use std::process::Command;

use aws_sdk_dynamodb::types::ScalarAttributeType;

use crate::support::*;

pub fn example(name: &str, folder: &Path) -> Command {
    let program = std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples").join(name);
    assert!(program.exists(), "build the examples first: cargo build --examples");
    let mut command = Command::new(program);
    command.current_dir(folder).env_clear().env("AWS_EC2_METADATA_DISABLED", "true").env("HOME", folder);
    command
}

/// Whether it succeeded, and all that it printed.
pub fn output(command: &mut Command) -> (bool, String) {
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
pub fn assert_prints(command: &mut Command, succeeds: bool, expected: &[&str]) {
    let (succeeded, text) = output(command);
    assert!(succeeded == succeeds && expected.iter().all(|part| text.contains(part)), "{text}");
}

pub fn scratch() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(unique("scratch"));
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

#[test]
fn drain_kinesis_finishes_a_raw_call() {
    assert_prints(&mut example("drain_kinesis", &scratch()), true, &["throttled", "500 succeeded, 0 failed"]);
}

#[test]
fn http_bulk_finds_the_servers_rate_and_fails_one_document_alone() {
    assert_prints(
        &mut example("http_bulk", &scratch()),
        true,
        &["2999 succeeded, 1 failed", "entry 7: invalid"],
    );
}

#[test]
fn producer_answers_every_request() {
    assert_prints(
        &mut example("producer", &scratch()),
        true,
        &["3000 requests were", "3000 succeeded, 0 failed"],
    );
}

#[tokio::test]
#[ignore = "needs LocalStack"]
async fn a_killed_backfill_resumes_from_its_checkpoint() {
    let client = aws_sdk_dynamodb::Client::new(&real_server(LOCALSTACK).1);
    let (table, folder) = (create_table(&client, &[("id", ScalarAttributeType::S)]).await, scratch());
    let mut backfill = example("backfill", &folder);
    backfill.args(["--table", &table, "--rows", "1500", "--withhold", "0.2", "--endpoint", LOCALSTACK]);
    let checkpoint = || {
        std::fs::read_to_string(folder.join("backfill.checkpoint"))
            .map_or(0, |text| text.split(' ').next().unwrap().parse().unwrap())
    };
    let mut first = backfill.spawn().unwrap();
    while checkpoint() < 100 {
        assert!(first.try_wait().unwrap().is_none(), "it ended before it could be killed");
        tokio::time::sleep(ms(10)).await;
    }
    first.kill().unwrap();
    first.wait().unwrap();
    assert!(scan(&client, &table).await.len() < 1_500);
    assert_prints(&mut backfill, true, &[&format!("starting at row {}", checkpoint())]);
    assert_eq!((scan(&client, &table).await.len(), checkpoint()), (1_500, 1_500));
}

#[test]
fn a_backfill_refuses_the_checkpoint_of_another_table() {
    let folder = scratch();
    assert_prints(example("backfill", &folder).args(["--rows", "5"]), true, &["5 succeeded"]);
    assert_prints(
        example("backfill", &folder).args(["--table", "other"]),
        false,
        &["it is for items at the simulator"],
    );
}

#[test]
fn audit_shows_what_the_environment_configures() {
    let mut audit = example("audit", &scratch());
    audit.args(["--own-loop", "5"]).envs([("AWS_MAX_ATTEMPTS", "5"), ("AWS_RETRY_MODE", "adaptive")]);
    assert_prints(&mut audit, true, &["up to 25 requests", "[adaptive-shared]", "[no-timeout]"]);
}

#[test]
fn layers_prints_each_tasks_worst_case() {
    let mut layers = example("layers", &scratch());
    layers.args([concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/orders.asl.json"), "--sdk-attempts", "4"]);
    assert_prints(
        &mut layers,
        true,
        &["24       96  Fulfil > Each line > Reserve (for each item)", "[no-catch]"],
    );
}

#[test]
fn rds_control_plane_waits_through_throttling() {
    assert_prints(
        &mut example("rds_control_plane", &scratch()),
        true,
        &["orders is available", "in all: 1", "throttled"],
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn rds_transaction_loses_no_increment() {
    assert_prints(
        &mut example("rds_transaction", &scratch()),
        true,
        &["1", "2", "3", "4", "5", "6", "7", "8"],
    );
}

#[test]
fn bedrock_stream_shows_a_recovery() {
    let expected = ["callers that [the stream broke", "coming back together.", "after 2 attempts"];
    assert_prints(&mut example("bedrock_stream", &scratch()), true, &expected);
}

#[test]
fn with_check_a_finding_fails_the_command() {
    let folder = scratch();
    std::fs::write(folder.join("clean.yaml"), "StartAt: A\nStates:\n  A: { Type: Succeed }\n").unwrap();
    assert_prints(example("layers", &folder).args(["clean.yaml", "--check"]), true, &["runs"]);
    let orders = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/orders.asl.json");
    assert_prints(example("layers", &folder).args([orders, "--check"]), false, &["findings"]);
    assert_prints(
        example("audit", &folder).env("AWS_MAX_ATTEMPTS", "1").arg("--check"),
        false,
        &["warnings and errors: "],
    );
}
