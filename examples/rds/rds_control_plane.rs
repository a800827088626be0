//! Waits for an instance and lists all instances, through throttling.

use std::time::Duration;

use anyhow::Result;
use aws_sdk_rds::Client;
use clap::Parser;
use futures_util::TryStreamExt;
use relent_examples::Target;
use relent_rds::control_plane::ControlPlane;
use relent_testkit::{Fault, Faults, Wire};

/// Reads only. Without --endpoint the API is simulated, and throttles at first.
#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value = "orders")]
    instance: String,
    #[command(flatten)]
    target: Target,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { instance, target } = Arguments::parse();
    let wire = Wire::scripted();
    let script = Faults::script([Fault::Throttle, described("creating"), Fault::Throttle]);
    wire.inject("DescribeDBInstances", script.or(Faults::always(described("available"))));
    let client = Client::new(&target.config(&wire).await?);
    let rds = ControlPlane::new(&client);

    let found = rds.wait_for_instance(&instance, Duration::from_secs(1_800)).await?;
    println!("{instance} is {}", found.db_instance_status().unwrap_or_default());

    let pages = rds.pages(
        |marker, counter| {
            client.describe_db_instances().set_marker(marker).customize().interceptor(counter).send()
        },
        |page| page.marker(),
    );
    let pages: Vec<_> = pages.try_collect().await?;
    println!("instances in all: {}", pages.iter().flat_map(|page| page.db_instances()).count());
    for request in wire.requests("*") {
        println!(
            "{:>8.1?}  {}",
            request.sent_at(),
            if *request.fault() == Fault::Throttle { "throttled" } else { "answered" }
        );
    }
    Ok(())
}

fn described(status: &str) -> Fault {
    let instances = format!(
        "<DBInstances><DBInstance><DBInstanceStatus>{status}</DBInstanceStatus></DBInstance></DBInstances>"
    );
    let result = format!("<DescribeDBInstancesResult>{instances}</DescribeDBInstancesResult>");
    Fault::reply(200, format!("<DescribeDBInstancesResponse>{result}</DescribeDBInstancesResponse>"))
}
