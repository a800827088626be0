//! The table and the worst cases over many generated runs.

use std::path::PathBuf;

use clap::Args;
use relent_bench::generated::{Case, Score, in_parallel, percentile};
use relent_bench::senders::Sender;
use relent_testkit::Conditions;

pub const WIDTHS: [usize; 4] = [1, 4, 16, 64];
/// A loop that takes this many times the floor is cut off.
pub const PATIENCE: f64 = 4.0;
/// relent loses to a rival if it takes over this many times the rival's time, and a second.
const LOSING_FACTOR: f64 = 1.5;
/// Words in the descriptions of conditions, which each get a row.
const KINDS: [&str; 9] = [
    "bucket of 1 s",
    "holding",
    "windows",
    "routers",
    "index",
    "in every",
    "often closed",
    "at any rate",
    "SmallRuns",
];

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 2_300_000)]
    first_seed: u64,
    #[arg(long, default_value_t = 1_000)]
    runs: u64,
    /// Runs the backon loops on loads of up to this many units, and on any other where one could be much faster. 0 runs none
    #[arg(long, default_value_t = 3_000.0)]
    loops_up_to: f64,
    /// Skips loads of more units than this, for a quick look
    #[arg(long, default_value_t = f64::INFINITY)]
    max_units: f64,
    /// Runs only the conditions whose description contains this
    #[arg(long, default_value = "")]
    filter: String,
    /// Prints this many of the worst runs
    #[arg(long, default_value_t = 10)]
    worst: usize,
    /// Draws the distributions in this SVG file
    #[arg(long)]
    pub plot: Option<PathBuf>,
}

pub struct Run {
    seed: u64,
    description: String,
    pub ours: Score,
    /// One for each width, or none.
    pub loops: Vec<Score>,
    /// The loops ran because of the load's size, and not because relent was slow, so the comparison is fair.
    pub is_sampled: bool,
}

pub fn measure(options: &Options) -> Vec<Run> {
    in_parallel(options.first_seed..options.first_seed + options.runs, |seed| {
        let conditions = Conditions::generate(seed);
        let description = conditions.to_string();
        if !description.contains(&options.filter) {
            return None;
        }
        let units = conditions.partition_keys().len() as f64 * conditions.units();
        if units > options.max_units {
            return None;
        }
        let case = Case::new(seed);
        let ours = case.score(Sender::Relent, 100.0);
        let is_sampled = units <= options.loops_up_to;
        let could_lose = options.loops_up_to > 0.0 && loses(ours, case.lucky_floor);
        // Outside the sample it only matters whether a loop is much faster.
        let patience = if is_sampled { PATIENCE.max(ours.time) } else { ours.time / LOSING_FACTOR };
        let widths = WIDTHS.into_iter().filter(|_| is_sampled || could_lose);
        let loops = widths.map(|width| case.score(Sender::Backon(width), patience)).collect();
        Some(Run { seed, description, ours, loops, is_sampled })
    })
}

pub fn print(runs: &[Run], options: &Options) {
    println!(
        "| | Runs | Median time ÷ floor | 95th percentile | Median sends | 95th percentile | Runs that left entries unwritten |"
    );
    println!("|---|---|---|---|---|---|---|");
    let row = |name: &str, scores: Vec<Score>| {
        if scores.is_empty() {
            return;
        }
        let figures = [|it: &Score| it.time, |it: &Score| it.sends].map(|of| {
            [0.5, 0.95].map(|share| format!("{:.3}", percentile(scores.iter().map(of), share))).join(" | ")
        });
        let failed = scores.iter().filter(|score| score.failed > 0).count();
        println!("| {name} | {} | {} | {failed} |", scores.len(), figures.join(" | "));
    };
    row("relent", runs.iter().map(|run| run.ours).collect());
    for kind in KINDS {
        let of_kind = runs.iter().filter(|run| run.description.contains(kind));
        row(&format!("relent, \"{kind}\""), of_kind.map(|run| run.ours).collect());
    }
    row("relent, on the loops' runs", runs.iter().filter(|run| run.is_sampled).map(|run| run.ours).collect());
    for (at, width) in WIDTHS.into_iter().enumerate() {
        row(
            &format!("backon × {width}"),
            runs.iter().filter(|run| run.is_sampled).map(|run| run.loops[at]).collect(),
        );
    }
    let best_loop = |run: &Run| {
        run.loops.iter().filter(|it| it.failed == 0).map(|it| it.seconds).fold(f64::INFINITY, f64::min)
    };
    let losses: Vec<&Run> = runs.iter().filter(|run| loses(run.ours, best_loop(run))).collect();
    match options.loops_up_to > 0.0 {
        true => {
            println!("\n{} runs took over {LOSING_FACTOR} × the best loop's time and a second.", losses.len())
        }
        false => println!("\nThe loops were not run."),
    }
    let line = |run: &&Run| {
        let Score { seconds, time, sends, failed } = run.ours;
        println!(
            "{}: {time:.2} ({seconds:.0} s), {sends:.2}, {failed} failed: {}",
            run.seed, run.description
        );
    };
    losses.iter().for_each(line);
    for (title, badness) in [
        ("slowest", (|it| it.time + it.failed as f64) as fn(&Score) -> f64),
        ("most wasteful", |it| it.sends),
    ] {
        let mut sorted: Vec<&Run> = runs.iter().collect();
        sorted.sort_by(|a, b| badness(&b.ours).total_cmp(&badness(&a.ours)));
        let mean = runs.iter().map(|run| badness(&run.ours).min(2.0)).sum::<f64>() / runs.len() as f64;
        println!("\nThe {title} (mean {mean:.4}):");
        sorted.iter().take(options.worst).for_each(line);
    }
}

fn loses(ours: Score, rival_seconds: f64) -> bool {
    ours.seconds > LOSING_FACTOR * rival_seconds + 1.0
}
