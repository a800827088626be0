//! The same load without relent, for comparison.

use std::time::{Duration, Instant};

use anyhow::Result;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::WriteRequest;
use futures_util::{StreamExt, stream};
use relent_dynamodb::Report;
use relent_examples::Target;
use relent_testkit::{DynamoDb, Request};

const CALLS_AT_ONCE: usize = 16;

/// Prints relent's figures beside those of raw calls and of a plain loop, each on a table of its own.
pub async fn compare(
    relents: &Report,
    target: &Target,
    simulate: impl Fn() -> DynamoDb,
    table: &str,
    items: Vec<WriteRequest>,
) -> Result<()> {
    let row = |name: &str, stored: usize, time: Duration, sent: usize| {
        println!(
            "{name:<28}{:>10}{:>9.1} s{:>16.2}",
            items.len() - stored,
            time.as_secs_f64(),
            sent as f64 / items.len() as f64
        );
    };
    println!("\n{:<28}{:>10}{:>11}{:>16}", "", "Items lost", "Time", "Sends per item");
    row("relent", relents.succeeded() as usize, relents.elapsed(), relents.attempts() as usize);
    for (name, attempts) in [("Raw calls, 16 at once", 1), ("The same, in a retry loop", 20)] {
        let (simulator, began) = (simulate(), Instant::now());
        let client = Client::new(&target.config(simulator.wire()).await?);
        let batches = stream::iter(items.chunks(25));
        batches
            .for_each_concurrent(CALLS_AT_ONCE, |batch| write(&client, table, batch.to_vec(), attempts))
            .await;
        let sent = simulator.wire().requests("BatchWriteItem").iter().map(Request::entry_count).sum();
        row(name, simulator.items(table).len(), began.elapsed(), sent);
    }
    Ok(())
}

async fn write(client: &Client, table: &str, mut batch: Vec<WriteRequest>, attempts: u32) {
    for attempt in 0..attempts {
        if attempt > 0 {
            tokio::time::sleep(Duration::from_millis(25 << attempt.min(7))).await;
        }
        if let Ok(reply) = client.batch_write_item().request_items(table, batch.clone()).send().await {
            let Some(unprocessed) = reply.unprocessed_items.and_then(|mut tables| tables.remove(table))
            else {
                return;
            };
            batch = unprocessed;
        }
    }
}
