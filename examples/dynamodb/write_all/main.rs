//! Loads a JSON Lines file, or generated items, into a table.
//!
//! ```text
//! cargo run --example write_all
//! cargo run --example write_all -- rows.jsonl --table places --key code --endpoint http://127.0.0.1:4566
//! ```

mod failed_lines;
mod input;
mod plain_loop;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::WriteRequest;
use clap::Parser;
use futures_util::stream;
use indicatif::ProgressBar;
use relent_dynamodb::{CancellationToken, Failure, SourceFailed, Writer};
use relent_examples::Target;
use relent_testkit::DynamoDb;

use crate::failed_lines::FailedLines;
use crate::input::Line;

/// Loads items into a table. Without --endpoint the table is simulated, and takes 1,000 writes a second.
#[derive(Parser)]
struct Arguments {
    /// UTF-8 text with one JSON object on each line, or a file of an export to S3 in DynamoDB JSON. A name that ends in
    /// .gz is unzipped. A line may have up to 8 MiB
    #[arg(requires_all = ["table", "key"])]
    file: Option<PathBuf>,
    #[arg(long)]
    table: Option<String>,
    /// The table's partition key
    #[arg(long)]
    key: Option<String>,
    /// The table's sort key, if it has one
    #[arg(long)]
    sort_key: Option<String>,
    #[command(flatten)]
    target: Target,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { file, table, key, sort_key, target } = Arguments::parse();
    let (table, key) = (table.as_deref().unwrap_or("items"), key.as_deref().unwrap_or("id"));
    let name = file.as_deref().unwrap_or(Path::new("generated"));
    let cannot_read = || format!("cannot read {}", name.display());
    let mut lines =
        file.as_deref().map_or_else(|| Ok(input::generated(key)), input::open).with_context(cannot_read)?;

    let simulate = || {
        let simulator = DynamoDb::new();
        simulator.create_table(table, key, sort_key.as_deref());
        simulator.set_write_capacity(table, 1_000);
        simulator
    };
    let simulator = simulate();
    let client = Client::new(&target.config(simulator.wire()).await?);

    let (failed, interrupted) = (Arc::new(FailedLines::beside(name)), CancellationToken::new());
    let bar =
        ProgressBar::no_length().with_style(indicatif::ProgressStyle::with_template("{human_pos} lines")?);
    let writer = reporting_to(Writer::new(&client, table), &failed, &bar);
    let writer = writer.key(key, sort_key.as_deref()).max_invalid(u64::MAX).cancel_on(interrupted.clone());
    tokio::spawn(async move { tokio::signal::ctrl_c().await.map(|()| interrupted.cancel()) });

    let entry = |line: Result<Line>| -> Result<(WriteRequest, Line)> {
        let line = line.with_context(cannot_read).map_err(SourceFailed::new)?;
        match line.parse(key) {
            Ok(request) => Ok((request, line)),
            Err(why) => {
                failed.add(&line, &why);
                Err(anyhow::anyhow!(why))
            }
        }
    };
    let outcome = writer.write_stream_tagged(&mut stream::iter(lines.by_ref().map(entry))).await;
    bar.finish_and_clear();

    let report = outcome.as_ref().unwrap_or_else(|incomplete| incomplete.report());
    println!("{report}");
    if target.endpoint.is_none() {
        println!("the simulated table holds {} items", simulator.items(table).len());
    }
    if file.is_none() && target.endpoint.is_none() && outcome.is_ok() {
        let items = input::generated(key).filter_map(|line| line.ok()?.parse(key).ok()).collect();
        plain_loop::compare(report, &target, simulate, table, items).await?;
    }
    let Err(incomplete) = outcome else { return Ok(()) };
    incomplete.failures().iter().for_each(|failure| record(&failed, failure));
    let is_unreadable = !incomplete.input_errors().is_empty();
    eprintln!("{:#}", anyhow::Error::new(incomplete));
    failed.finish(lines.take_while(|_| !is_unreadable))
}

/// Failed lines go to their file as the checkpoint passes them, so few are in memory at once.
fn reporting_to(writer: Writer, failed: &Arc<FailedLines>, bar: &ProgressBar) -> Writer {
    let (for_sink, for_progress, bar) = (failed.clone(), failed.clone(), bar.clone());
    writer
        .dead_letter(move |failure| {
            record(&for_sink, &failure);
            std::future::ready(anyhow::Ok(()))
        })
        // A line that does not parse was recorded when it was read.
        .dead_letter_input_errors(|_| std::future::ready(anyhow::Ok(())))
        .on_progress(move |report| {
            bar.set_position(report.succeeded() + report.failed());
            for_progress.save_before(report.checkpoint());
        })
}

fn record(failed: &FailedLines, failure: &Failure<WriteRequest>) {
    if let Some(line) = failure.tag::<Line>() {
        failed.add(line, &failure.to_string().replacen(&format!("entry {}: ", failure.index()), "", 1));
    }
}
