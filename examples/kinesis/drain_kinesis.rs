//! Makes a raw PutRecords call, and then drains the records that it turned away.

use anyhow::Result;
use aws_sdk_kinesis::Client;
use clap::Parser;
use relent_examples::Target;
use relent_kinesis::{Writer, record};
use relent_testkit::Kinesis;

/// Puts 500 records. Without --endpoint the stream is simulated, and has room for 200 a second.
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
    simulator.set_shard_capacity(&stream, 200, 1 << 20);
    let client = Client::new(&target.config(simulator.wire()).await?);

    let records: Vec<_> = (0..500).map(|n| record(format!("user-{n}"), format!("event {n}"))).collect();
    let reply = client.put_records().stream_name(&stream).set_records(Some(records.clone())).send().await?;
    let refused = reply.records().iter().filter(|result| result.error_code().is_some()).count();
    println!("the raw call succeeded, and left {refused} of {} records unstored", records.len());

    let report = Writer::new(&client, &stream).drain(records, reply).await?;
    println!("{report}");
    Ok(())
}
