//! Copies a table beside live traffic, without overwriting newer rows, and resumes after being killed.
//!
//! ```text
//! cargo run --example copy_table
//! cargo run --example copy_table -- --from orders --to orders_v2 --worker 0 --workers 4 --endpoint http://127.0.0.1:4566
//! ```
//!
//! Rows that change in the source after they were read are not copied again, so have live traffic write to both tables.
//! A row that is deleted from both while its copy is on the way comes back: mark rows as deleted instead.

mod checkpoint;
mod dead_letters;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::{AttributeValue, Put, TransactWriteItem};
use clap::Parser;
use futures_util::{TryStreamExt, stream};
use indicatif::ProgressBar;
use relent_dynamodb::{
    ActionWriter, ApplyActions, CancellationToken, Cursor, Incomplete, Item, Report, Scan, capacity_share,
};
use relent_examples::Target;
use relent_testkit::{DynamoDb, Fault, Faults};
use tokio::sync::watch;

use crate::checkpoint::Checkpoint;
use crate::dead_letters::DeadLetters;

const SEGMENTS_PER_WORKER: u32 = 4;

/// Copies one table into another. Without --endpoint both are simulated.
#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value = "orders")]
    from: String,
    #[arg(long, default_value = "orders_v2")]
    to: String,
    /// A number that grows with each change of a row. A row without it is copied only if the target has none
    #[arg(long, default_value = "version")]
    version_attribute: String,
    /// Renames an attribute on the way
    #[arg(long, num_args = 2, value_names = ["OLD", "NEW"])]
    rename: Vec<String>,
    /// Which of the workers this is, from 0
    #[arg(long, default_value_t = 0)]
    worker: u32,
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    workers: u32,
    /// The share of each table's provisioned capacity that all the workers may use together, up to 1
    #[arg(long, conflicts_with = "max_read_rate")]
    share: Option<f64>,
    /// Read units per second for this worker
    #[arg(long)]
    max_read_rate: Option<u32>,
    /// Where the workers keep their checkpoints and dead letters
    #[arg(long, default_value = ".")]
    folder: PathBuf,
    /// Writes this worker's dead letters again, in place of copying
    #[arg(long)]
    replay: bool,
    /// On a simulator or a loopback server: throttles this share of requests, and loses the replies to as many
    #[arg(long)]
    faults: Option<f64>,
    #[command(flatten)]
    target: Target,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    ensure!(arguments.worker < arguments.workers, "--worker counts from 0, and must be below --workers");
    let client = connect(&arguments).await?;
    let reply = client.describe_table().table_name(&arguments.to).send().await;
    let table = reply.with_context(|| format!("cannot describe {}", arguments.to))?.table;
    let key = table
        .and_then(|table| Some(table.key_schema?.pop()?.attribute_name))
        .context("the target has no key")?;

    // A put that lands twice finds its own version there, and is skipped.
    let mut writer =
        ActionWriter::new(ApplyActions::new(&client).idempotent(true).skip_failed_conditions(true));
    let mut read_rate = arguments.max_read_rate;
    if let Some(share) = arguments.share.map(|share| share / f64::from(arguments.workers)) {
        writer = writer.max_rate(capacity_share(&client, &arguments.to, share).await?.write_units());
        read_rate = Some(capacity_share(&client, &arguments.from, share).await?.read_units());
    }
    let interrupted = CancellationToken::new();
    let job = Job { writer: writer.cancel_on(interrupted.clone()), key, arguments };
    tokio::spawn(async move { tokio::signal::ctrl_c().await.map(|()| interrupted.cancel()) });
    if job.arguments.replay { job.replay().await } else { job.copy(&client, read_rate).await }
}

struct Job {
    arguments: Arguments,
    writer: ActionWriter,
    /// An attribute that every row of the target has.
    key: String,
}

impl Job {
    async fn copy(&self, client: &Client, read_rate: Option<u32>) -> Result<()> {
        let Arguments { from, to, worker, workers, target, .. } = &self.arguments;
        let job = format!(
            "{from} to {to} at {}, worker {worker} of {workers}",
            target.endpoint.as_deref().unwrap_or("the simulator")
        );
        let mut checkpoint = Checkpoint::open(self.file("checkpoint.json"), job)?;
        let letters = Arc::new(DeadLetters::append_to(self.file("dead-letters.jsonl")));
        if checkpoint.is_done() {
            println!("this copy is done; delete its checkpoint to make it again");
            return letters.require_none();
        }
        let first = worker * SEGMENTS_PER_WORKER;
        let scan = Scan::from_request(client.scan().table_name(from).consistent_read(true));
        let scan = scan.segments(workers * SEGMENTS_PER_WORKER).only(first..first + SEGMENTS_PER_WORKER);
        let scan = read_rate.into_iter().fold(scan, Scan::max_rate).resume(checkpoint.cursor()?);
        let mut actions =
            scan.into_stream().map_ok(|(row, cursor)| (self.put_unless_newer(self.transform(row)), cursor));

        // The callback must be quick, so the loop below does the saving.
        let (progress, latest) = watch::channel(Report::default());
        let writer = letters.clone().sink_of(self.writer.clone());
        let mut run = writer
            .on_progress(move |report| _ = progress.send_replace(report.clone()))
            .write_stream_tagged(&mut actions);
        let bar = progress_bar(client, from, *workers).await;
        let outcome = loop {
            let ended = tokio::time::timeout(Duration::from_millis(200), &mut run).await;
            let report = latest.borrow().clone();
            bar.set_position(report.succeeded() + report.failed());
            report.checkpoint_tag::<Cursor>().map(|cursor| checkpoint.save(cursor)).transpose()?;
            if let Ok(outcome) = ended {
                break outcome;
            }
        };
        bar.finish_and_clear();
        require_finished(outcome)?;
        checkpoint.save_done()?;
        letters.require_none()
    }

    /// The condition makes this safe however old the letters are.
    async fn replay(&self) -> Result<()> {
        let path = self.file("dead-letters.jsonl");
        let mut actions = stream::iter(dead_letters::read(&path)?).map_ok(|row| self.put_unless_newer(row));
        let again = Arc::new(DeadLetters::in_place_of(&path)?);
        require_finished(again.clone().sink_of(self.writer.clone()).write_stream(&mut actions).await)?;
        again.replace(&path)?;
        DeadLetters::append_to(path).require_none()
    }

    fn transform(&self, mut row: Item) -> Item {
        for [old, new] in self.arguments.rename.as_chunks().0 {
            if let Some(value) = row.remove(old) {
                row.insert(new.clone(), value);
            }
        }
        row
    }

    fn put_unless_newer(&self, row: Item) -> TransactWriteItem {
        let put = Put::builder().table_name(&self.arguments.to).expression_attribute_names("#key", &self.key);
        let put = match row.get(&self.arguments.version_attribute) {
            None => put.condition_expression("attribute_not_exists(#key)"),
            Some(version) => (put.condition_expression("attribute_not_exists(#key) OR #version < :version"))
                .expression_attribute_names("#version", &self.arguments.version_attribute)
                .expression_attribute_values(":version", version.clone()),
        };
        TransactWriteItem::builder().set_put(put.set_item(Some(row)).build().ok()).build()
    }

    fn file(&self, kind: &str) -> PathBuf {
        self.arguments.folder.join(format!("copy_table-{}.{kind}", self.arguments.worker))
    }
}

/// A run with dead letters is an `Err`, but has finished if nothing stopped it.
fn require_finished(outcome: Result<Report, Incomplete<TransactWriteItem>>) -> Result<()> {
    println!("{}", outcome.as_ref().unwrap_or_else(|incomplete| incomplete.report()));
    match outcome {
        Err(incomplete) if incomplete.stop_reason().is_some() => {
            Err(incomplete).context("it stopped; run it again to go on")
        }
        _ => Ok(()),
    }
}

/// DynamoDB's count of a table's items is up to six hours old, which is good enough for a bar.
async fn progress_bar(client: &Client, table: &str, workers: u32) -> ProgressBar {
    let count =
        client.describe_table().table_name(table).send().await.ok().and_then(|reply| reply.table?.item_count);
    count.map_or_else(ProgressBar::no_length, |count| {
        ProgressBar::new(count.unsigned_abs() / u64::from(workers))
    })
}

async fn connect(Arguments { from, to, faults, target, .. }: &Arguments) -> Result<Client> {
    let simulator = DynamoDb::new();
    if target.endpoint.is_none() {
        let client = Client::new(&simulator.wire().sdk_config());
        // Live traffic has written a hundred of the rows to the target already.
        for (table, rows) in [(from, 2_000), (to, 100)] {
            simulator.create_table(table, "id", None);
            let row = |id: u32| relent_dynamodb::put([("id", AttributeValue::N(id.to_string()))]);
            relent_dynamodb::write_all_with_backoff(&client, table, (0..rows).map(row)).await?;
        }
    }
    let faults = faults.map(|share| {
        Faults::share_of_requests(share, Fault::Throttle, 1).or(Faults::share_of_requests(
            share,
            Fault::LoseReply,
            2,
        ))
    });
    Ok(Client::new(&target.config_with(simulator.wire(), faults).await?))
}
