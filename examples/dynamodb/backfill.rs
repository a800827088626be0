//! A backfill that leaves room for live traffic, and resumes from its checkpoint after being killed.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::AttributeValue;
use clap::Parser;
use futures_util::stream;
use relent_dynamodb::{CancellationToken, Writer, put};
use relent_examples::Target;
use relent_testkit::DynamoDb;
use tokio::sync::watch;

/// Writes made-up rows to a table keyed by the string `id`. Without --endpoint the table is simulated.
#[derive(Parser)]
struct Arguments {
    /// Holds the number of rows that are done, and where they went
    #[arg(long, default_value = "backfill.checkpoint")]
    checkpoint: PathBuf,
    #[arg(long, default_value = "items")]
    table: String,
    #[arg(long, default_value_t = 5_000)]
    rows: usize,
    /// Write units per second
    #[arg(long, default_value_t = 500)]
    max_rate: u32,
    #[command(flatten)]
    target: Target,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { checkpoint, table, rows, max_rate, target } = Arguments::parse();
    let simulator = DynamoDb::new();
    simulator.create_table(&table, "id", None);
    let client = Client::new(&target.config(simulator.wire()).await?);

    let destination = format!("{table} at {}", target.endpoint.as_deref().unwrap_or("the simulator"));
    let skipped = load(&checkpoint, &destination)
        .with_context(|| format!("cannot resume from {}", checkpoint.display()))?;
    println!("starting at row {skipped}");
    let mut input =
        stream::iter((skipped..rows).map(|row| put([("id", AttributeValue::S(row.to_string()))])));

    // The callback must be quick, so the loop below does the saving.
    let ((progress, done), interrupted) = (watch::channel(skipped), CancellationToken::new());
    let writer = Writer::new(&client, table)
        .max_rate(max_rate)
        .cancel_on(interrupted.clone())
        .on_progress(move |report| _ = progress.send_replace(skipped + report.checkpoint()));
    tokio::spawn(async move { tokio::signal::ctrl_c().await.map(|()| interrupted.cancel()) });

    let mut run = writer.write_stream(&mut input);
    loop {
        let ended = tokio::time::timeout(Duration::from_millis(200), &mut run).await;
        save(&checkpoint, *done.borrow(), &destination)
            .with_context(|| format!("cannot write {}", checkpoint.display()))?;
        if let Ok(outcome) = ended {
            println!("{}", outcome?);
            return Ok(());
        }
    }
}

/// Another table's checkpoint would skip rows that this one never got.
fn load(path: &Path, destination: &str) -> Result<usize> {
    let text = match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(0),
        text => text?,
    };
    let (rows, saved_for) = text.trim().split_once(" rows in ").context("it is not a checkpoint")?;
    ensure!(saved_for == destination, "it is for {saved_for}, and not for {destination}");
    rows.parse().context("it does not start with a number of rows")
}

/// By renaming, so that a kill cannot leave half a number.
fn save(path: &Path, rows: usize, destination: &str) -> std::io::Result<()> {
    let draft = path.with_added_extension("new");
    std::fs::write(&draft, format!("{rows} rows in {destination}\n"))?;
    std::fs::rename(draft, path)
}
