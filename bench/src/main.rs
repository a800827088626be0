//! Prints the tables of docs/performance.md, and draws its plot.

mod cost;
mod distribution;
mod plot;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use relent_bench::generated::{in_parallel, percentile};
use relent_bench::load::{Measured, measure};
use relent_bench::scenario::Scenario;
use relent_bench::senders::Sender;
use relent_bench::{bedrock, bytes};
use relent_kinesis::Order;

/// Runs the fixed scenarios, the model calls and the costs, unless a part is named.
#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    part: Option<Part>,
}

#[derive(Subcommand)]
enum Part {
    /// Time and sends under generated conditions, in virtual time
    Generated(distribution::Options),
    /// The same for fixed scenarios
    Pacing(Pacing),
    /// Model calls against a token quota
    Bedrock,
    /// Kinesis with aggregation, and Firehose
    Bytes,
    /// Processor time and memory
    Cost,
    /// Sends items once, for counting instructions under valgrind
    Once {
        way: cost::Way,
        entries: usize,
        bytes: usize,
        /// Sends over a loopback socket, and not on the instant transport
        #[arg(long)]
        socket: bool,
    },
    #[command(hide = true)]
    Serve,
    #[command(hide = true)]
    Stream { entries: usize, keys: usize },
}

#[derive(Args)]
struct Pacing {
    /// Runs only the scenarios whose name contains this
    #[arg(default_value = "")]
    filter: String,
    /// Multiplies every table's capacity
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Leaves out the backon loops
    #[arg(long)]
    alone: bool,
    /// Also prints the entries accepted and refused in each second
    #[arg(long)]
    timeline: bool,
}

fn main() -> Result<()> {
    match Arguments::parse().part {
        Some(Part::Pacing(options)) => pacing(&options),
        Some(Part::Generated(options)) => {
            let runs = distribution::measure(&options);
            distribution::print(&runs, &options);
            options.plot.iter().try_for_each(|path| plot::draw(&runs, path))?;
        }
        Some(Part::Bedrock) => bedrock(),
        Some(Part::Bytes) => byte_limits(),
        Some(Part::Cost) => cost::print()?,
        Some(Part::Once { way, entries, bytes, socket }) => {
            let server = socket.then(cost::Server::start).transpose()?;
            println!("{:.2} µs", cost::micros_per_entry(way, entries, bytes, server.as_ref())?)
        }
        Some(Part::Serve) => cost::serve()?,
        Some(Part::Stream { entries, keys }) => cost::print_stream(entries, keys)?,
        None => {
            pacing(&Pacing { filter: String::new(), scale: 1.0, seed: 1, alone: false, timeline: false });
            bedrock();
            cost::print()?;
        }
    }
    Ok(())
}

fn pacing(options: &Pacing) {
    let widths: &[usize] = if options.alone { &[] } else { &distribution::WIDTHS };
    let rivals: String = widths.iter().map(|width| format!(" backon × {width} |")).collect();
    println!("| Time ÷ floor, sends per entry | relent |{rivals}\n|---|---|{}", "---|".repeat(widths.len()));
    for scenario in Scenario::all(options.scale, options.seed) {
        if !scenario.name.contains(&options.filter) {
            continue;
        }
        let (floor, ours) = (scenario.floor(), measure(&scenario, Sender::Relent));
        let worst = ours.sends_per_entry.max(ours.seconds / floor);
        let missed = scenario.target.filter(|target| worst > *target);
        let missed = missed.map(|target| format!(" (over {target})")).unwrap_or_default();
        print!("| {} | {}{missed} |", scenario.name, cell(&ours, floor));
        for width in widths {
            // On the ten-minute runs the loops would take long, and show nothing new.
            let run = (floor < 500.0).then(|| measure(&scenario, Sender::Backon(*width)));
            print!(" {} |", run.map(|run| cell(&run, floor)).unwrap_or_default());
        }
        println!();
        if options.timeline {
            println!("{:?}", per_second(&ours));
        }
    }
    println!();
}

fn cell(run: &Measured, floor: f64) -> String {
    // Where capacity is no limit there is no floor.
    let time =
        if floor > 0.0 { format!("{:.2}", run.seconds / floor) } else { format!("{:.1} s", run.seconds) };
    let failed = if run.failed > 0 { format!(", {} failed", run.failed) } else { String::new() };
    let fairness = if run.fairness < 1.0 {
        format!(", first done at {:.0}%", run.fairness * 100.0)
    } else {
        String::new()
    };
    format!("{time}, {:.2}{failed}{fairness}", run.sends_per_entry)
}

fn bedrock() {
    println!(
        "| 200 model calls at once | Finished | Requests | Throttled | Time ÷ floor |\n|---|---|---|---|---|"
    );
    for (name, sender) in bedrock::SENDERS {
        let bedrock::Measured { finished, requests, throttled, time } = bedrock::measure(sender);
        println!("| {name} | {finished} | {requests} | {:.1}% | {time:.2} |", throttled * 100.0);
    }
    println!();
}

fn byte_limits() {
    println!("| One shard, records of 100 bytes | Records a second | Sends per record |\n|---|---|---|");
    for (name, aggregate, order, keys, records, refused) in [
        ("1,000 keys", false, Order::Any, 1_000, 30_000, 0.0),
        ("1,000 keys, aggregated", true, Order::Any, 1_000, 300_000, 0.0),
        ("The same, with 5% throttled at any rate", true, Order::Any, 1_000, 100_000, 0.05),
        ("The same, with 30%", true, Order::Any, 1_000, 30_000, 0.3),
        ("One key in order", false, Order::PerKey, 1, 3_000, 0.0),
        ("One key in order, aggregated", true, Order::PerKey, 1, 300_000, 0.0),
    ] {
        let (rate, sends) = bytes::one_shard(aggregate, order, keys, records, refused);
        println!("| {name} | {rate:.0} | {sends:.2} |");
    }
    let (times, sends): (Vec<f64>, Vec<f64>) =
        in_parallel(300_000..300_200, |seed| Some(bytes::firehose(seed))).into_iter().unzip();
    println!("\n| Firehose | Median | 95th percentile |\n|---|---|---|");
    for (name, figures) in [("Time ÷ floor", times), ("Sends per record", sends)] {
        let [median, high] = [0.5, 0.95].map(|share| percentile(figures.iter().copied(), share));
        println!("| {name} | {median:.3} | {high:.3} |");
    }
}

/// Accepted and refused.
fn per_second(run: &Measured) -> Vec<[usize; 2]> {
    let mut seconds = vec![[0, 0]; run.seconds as usize + 1];
    for request in &run.requests {
        let [accepted, refused] = &mut seconds[request.sent_at().as_secs() as usize];
        *accepted += request.applied().len();
        *refused += request.entry_count() - request.applied().len();
    }
    seconds
}
