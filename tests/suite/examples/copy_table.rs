use std::collections::HashMap;
use std::path::Path;
use std::process::{Command, Stdio};

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::{AttributeValue, ScalarAttributeType};
use relent_dynamodb::{delete, write_all_with_backoff};

use super::{assert_prints, example, scratch};
use crate::support::*;

const ROWS: usize = 20_000;

fn row(pk: usize, version: usize) -> [(&'static str, AttributeValue); 2] {
    [("pk", s(pk)), ("version", n(version))]
}

async fn tables() -> (Client, String, String) {
    let client = Client::new(&real_server(LOCALSTACK).1);
    let create = async || create_table(&client, &[("pk", ScalarAttributeType::S)]).await;
    let (from, to) = (create().await, create().await);
    (client, from, to)
}

fn copy(folder: &Path, from: &str, to: &str) -> Command {
    let mut command = example("copy_table", folder);
    command.args(["--from", from, "--to", to, "--endpoint", LOCALSTACK]);
    command
}

#[test]
fn it_needs_no_arguments_and_keeps_its_checkpoint_to_its_own_job() {
    let folder = scratch();
    assert_prints(&mut example("copy_table", &folder), true, &["2000 succeeded, 0 failed", "100 skipped"]);
    assert_prints(&mut example("copy_table", &folder), true, &["this copy is done"]);
    assert_prints(
        example("copy_table", &folder).args(["--to", "other"]),
        false,
        &["it is for orders to orders_v2"],
    );
    assert_prints(example("copy_table", &scratch()).args(["--share", "0.5"]), false, &["on demand"]);
}

#[tokio::test]
#[ignore = "needs LocalStack"]
async fn dead_letters_replay_without_overwriting_a_newer_row() {
    let ((client, from, to), folder) = (tables().await, scratch());
    let rows =
        (0..5).map(|pk| relent_dynamodb::put(row(pk, 1).into_iter().chain((pk > 2).then(|| ("id", s(pk))))));
    write_all_with_backoff(&client, &from, rows).await.unwrap();
    // Three rows have no `id` to take the key's place, so they are left with no key.
    let renames = ["--rename", "pk", "old", "--rename", "id", "pk"];
    assert_prints(copy(&folder, &from, &to).args(renames), false, &["2 succeeded, 3 failed", "--replay"]);
    assert_prints(copy(&folder, &from, &to).arg("--replay"), false, &["0 succeeded, 3 failed"]);

    let path = folder.join("copy_table-0.dead-letters.jsonl");
    let mended = std::fs::read_to_string(&path).unwrap().replace("\"old\"", "\"pk\"");
    std::fs::write(&path, mended + "\n{\"version\":1,\"why\":\"cut short by a ki").unwrap();
    write_all_with_backoff(&client, &to, [relent_dynamodb::put(row(0, 2))]).await.unwrap();
    assert_prints(copy(&folder, &from, &to).arg("--replay"), true, &["3 succeeded", "1 skipped"]);
    let copied = scan(&client, &to).await;
    assert!(!path.exists() && copied.len() == 5);
    assert!(copied.iter().all(|item| item["version"] == n(if item["pk"] == s(0) { 2 } else { 1 })));
}

#[tokio::test]
#[ignore = "needs LocalStack"]
async fn four_workers_that_are_killed_beside_live_traffic_miss_no_row_and_overwrite_none() {
    let ((client, from, to), folder) = (tables().await, scratch());
    write_all_with_backoff(&client, &from, (0..ROWS).map(|pk| relent_dynamodb::put(row(pk, 1))))
        .await
        .unwrap();
    let work = async |worker: usize| {
        let mut command = copy(&folder, &from, &to);
        command.args([
            "--workers",
            "4",
            "--worker",
            &worker.to_string(),
            "--faults",
            "0.02",
            "--max-read-rate",
            "2",
        ]);
        let mut command = tokio::process::Command::from(command);
        command.stdout(Stdio::null()).kill_on_drop(true);
        let checkpoint = || {
            std::fs::read_to_string(folder.join(format!("copy_table-{worker}.checkpoint.json")))
                .unwrap_or_default()
        };
        for _ in 0..2 {
            let (mut process, mut seen) = (command.spawn().unwrap(), vec![checkpoint()]);
            while seen.len() < 4 {
                assert!(process.try_wait().unwrap().is_none(), "it ended before it could be killed");
                seen.push(checkpoint());
                seen.dedup();
                tokio::time::sleep(ms(20)).await;
            }
            process.kill().await.unwrap();
        }
        let output = tokio::time::timeout(secs(900), command.stdout(Stdio::piped()).output()).await;
        let output = output.expect("the copy hung").unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            output.status.success() && printed.contains("maybe duplicated") && printed.contains("throttled"),
            "{printed}"
        );
        printed.split(' ').next().unwrap().parse::<usize>().unwrap()
    };

    // Every 7th row is updated in the target, every 11th is deleted from the source, and new rows are inserted there.
    let mut steps = 0;
    let traffic = async {
        for step in 0..ROWS / 11 {
            let in_source = [delete(key(step * 11)), relent_dynamodb::put(row(ROWS + step, 1))];
            write_all_with_backoff(&client, &from, in_source).await.unwrap();
            write_all_with_backoff(&client, &to, [relent_dynamodb::put(row(step * 7, 2))]).await.unwrap();
            steps = step + 1;
            tokio::time::sleep(ms(50)).await;
        }
    };
    let mut workers = std::pin::pin!(futures_util::future::join_all((0..4).map(work)));
    let in_last_runs = tokio::select! {
        counts = &mut workers => counts,
        () = traffic => workers.await,
    };

    assert!(steps > 50 && in_last_runs.iter().sum::<usize>() < ROWS, "{steps} {in_last_runs:?}");
    let copied = scan(&client, &to).await.into_iter();
    let copied: HashMap<String, AttributeValue> =
        copied.map(|item| (item["pk"].as_s().unwrap().clone(), item["version"].clone())).collect();
    assert!((0..ROWS).all(|pk| copied.contains_key(&pk.to_string()) || pk % 11 == 0 && pk / 11 <= steps));
    assert!((0..steps).all(|step| copied[&(step * 7).to_string()] == n(2)));
}
