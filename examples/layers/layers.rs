//! Prints the worst-case requests of each task in a state machine.
//!
//! ```text
//! cargo run --example layers -- examples/orders.asl.json --sdk-attempts 3
//! ```

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;
use relent_layers::step_functions::StateMachine;

/// Prints what a state machine's retries multiply into.
#[derive(Parser)]
struct Arguments {
    /// A definition in the Amazon States Language, as UTF-8 JSON
    file: PathBuf,
    /// The max_attempts of the SDK clients in the tasks' code
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    sdk_attempts: u32,
}

fn main() -> Result<()> {
    let Arguments { file, sdk_attempts } = Arguments::parse();
    let read = || anyhow::Ok(StateMachine::parse(&std::fs::read_to_string(&file)?)?);
    let machine = read().with_context(|| format!("cannot read {}", file.display()))?;
    println!("{:>8} {:>8}  task", "runs", "requests");
    for task in machine.tasks() {
        let per_item = if task.is_per_item() { " (for each item)" } else { "" };
        let in_cycle = if task.is_in_cycle() { " (each time round a cycle)" } else { "" };
        println!("{:8} {:8}  {}{per_item}{in_cycle}", task.runs(), task.requests(sdk_attempts), task.path());
    }
    machine.findings().iter().for_each(|finding| println!("{finding}"));
    Ok(())
}
