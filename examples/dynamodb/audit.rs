//! Prints the audit of the DynamoDB client that the environment and the profile configure.

use std::time::Duration;

use anyhow::{Result, ensure};
use aws_config::BehaviorVersion;
use clap::Parser;
use relent_dynamodb::{Policy, Severity};

/// Audits retry settings. Try it with AWS_MAX_ATTEMPTS, AWS_RETRY_MODE or AWS_PROFILE. It sends nothing.
#[derive(Parser)]
struct Arguments {
    /// Seconds that a call may take
    #[arg(long)]
    deadline: Option<u64>,
    /// The attempts of a retry loop of your own round the client, in place of relent
    #[arg(long)]
    own_loop: Option<u32>,
    #[arg(long)]
    json: bool,
    /// Fails if there is a warning or an error, for use in CI
    #[arg(long)]
    check: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { deadline, own_loop, json, check } = Arguments::parse();
    // None of these three bears on retries, and looking them up could reach the network.
    let loader = aws_config::defaults(BehaviorVersion::latest()).test_credentials().region("us-east-1");
    let client = aws_sdk_dynamodb::Client::new(&loader.endpoint_url("http://127.0.0.1:9").load().await);

    let mut audit = relent_dynamodb::audit(&client).await?;
    audit = match own_loop {
        Some(attempts) => audit.inside_loop(attempts),
        None => audit.under(&Policy::default()),
    };
    if let Some(seconds) = deadline {
        audit = audit.within(Duration::from_secs(seconds));
    }
    println!("{}", if json { audit.to_json() } else { audit.to_string() });
    let findings = audit.findings().iter().filter(|finding| finding.severity() >= Severity::Warning).count();
    ensure!(!check || findings == 0, "warnings and errors: {findings}");
    Ok(())
}
