//! Prints the worst-case requests of each task in a state machine.
//!
//! ```text
//! cargo run --example layers -- examples/orders.asl.json --sdk-attempts 3
//! ```

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use relent_layers::step_functions::StateMachine;

/// Prints what a state machine's retries multiply into.
#[derive(Parser)]
struct Arguments {
    /// A definition in the Amazon States Language, as UTF-8 JSON or YAML, or a SAM or CloudFormation template that holds some
    file: PathBuf,
    /// The max_attempts of the SDK clients in the tasks' code
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    sdk_attempts: u32,
    /// Fails if there is any finding, for use in CI
    #[arg(long)]
    check: bool,
}

fn main() -> Result<()> {
    let Arguments { file, sdk_attempts, check } = Arguments::parse();
    let read = || anyhow::Ok(StateMachine::parse_all(&std::fs::read_to_string(&file)?)?);
    let machines = read().with_context(|| format!("cannot read {}", file.display()))?;
    machines.iter().for_each(|machine| print(machine, sdk_attempts));
    let findings: usize = machines.iter().map(|machine| machine.findings().len()).sum();
    ensure!(!check || findings == 0, "findings: {findings}");
    Ok(())
}

fn print(machine: &StateMachine, sdk_attempts: u32) {
    machine.name().inspect(|name| println!("{name}"));
    println!("{:>8} {:>8}  task", "runs", "requests");
    for task in machine.tasks() {
        let per_item = if task.is_per_item() { " (for each item)" } else { "" };
        let in_cycle = if task.is_in_cycle() { " (each time round a cycle)" } else { "" };
        println!("{:8} {:8}  {}{per_item}{in_cycle}", task.runs(), task.requests(sdk_attempts), task.path());
    }
    machine.findings().iter().for_each(|finding| println!("{finding}"));
}
