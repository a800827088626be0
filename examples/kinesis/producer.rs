//! Request handlers share one producer, which is drained at shutdown.

use std::time::Duration;

use anyhow::Result;
use aws_sdk_kinesis::Client;
use clap::Parser;
use relent_examples::Target;
use relent_kinesis::{Deadline, Order, Producer, Writer, record};
use relent_testkit::Kinesis;
use tokio::task::JoinSet;

/// Serves 3,000 made-up requests. Without --endpoint the stream is simulated, with one shard.
#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value = "events")]
    stream: String,
    #[command(flatten)]
    target: Target,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { stream, target } = Arguments::parse();
    let simulator = Kinesis::new();
    simulator.create_stream(&stream, 1);
    let client = Client::new(&target.config(simulator.wire()).await?);

    let writer = Writer::new(&client, stream).order(Order::PerKey);
    let producer = Producer::spawn(writer, |failure| async move {
        // A real service saves `failure.item()` somewhere that lasts.
        eprintln!("{failure}");
        anyhow::Ok(())
    })?;

    let handlers: JoinSet<_> = (0..3_000).map(|request| handle(producer.clone(), request)).collect();
    let statuses = handlers.join_all().await;
    println!("{} requests were answered with 200", statuses.iter().filter(|status| **status == 200).count());

    let report = producer.close(Deadline::after(Duration::from_secs(10))).await?;
    println!("{report}");
    Ok(())
}

/// Returns an HTTP status. It sheds load if the queue is full, and says 200 only once the record is stored.
async fn handle(producer: Producer, request: u32) -> u16 {
    let Ok(receipt) = producer.try_send(record(format!("user-{}", request % 500), request.to_string()))
    else {
        return 503;
    };
    receipt.await.map_or(500, |_stored| 200)
}
