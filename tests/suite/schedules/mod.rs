//! The engine's property test: seeded schedules of inputs, faults, deadlines and cancellation, run through
//! the real SDK client, with each report held against the wire and the store.
//!
//! `RELENT_SCHEDULES=4000` runs that many for each service, and `RELENT_FIRST_SEED` moves the range.

mod check;
mod plan;
mod run;

use plan::Plan;
use run::Way;

/// The most entries in a schedule, each as likely as the others.
const SIZES: &[usize] = &[3, 30, 130];
const KINESIS_SIZES: &[usize] = &[3, 3, 30, 30, 30, 130, 130, 130, 130, 1_500];

fn for_each_schedule(sizes: &[usize], run: impl AsyncFn(&Plan)) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().expect(name));
    let first = setting("RELENT_FIRST_SEED", 0);
    for seed in first..first + setting("RELENT_SCHEDULES", 250) {
        let plan = Plan::new(seed, sizes);
        let bounded =
            async { tokio::time::timeout(crate::support::secs(86_400), run(&plan)).await.expect("it hung") };
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            crate::support::in_paused_time(bounded)
        }));
        assert!(outcome.is_ok(), "seed {seed}: {plan:?}");
    }
}

#[test]
fn dynamodb_writes() {
    for_each_schedule(SIZES, run::writes);
}

#[test]
fn dynamodb_reads() {
    for_each_schedule(SIZES, run::reads);
}

#[test]
fn kinesis_puts() {
    for_each_schedule(KINESIS_SIZES, async |plan| run::puts(plan, Way::Writer).await);
}

#[test]
fn kinesis_producer() {
    for_each_schedule(KINESIS_SIZES, async |plan| run::puts(plan, Way::Producer).await);
}

#[test]
fn kinesis_drain() {
    for_each_schedule(&[3, 30, 130, 500], async |plan| run::puts(plan, Way::Drain).await);
}

crate::for_each_service!(
    #[test]
    writer_and_producer
);

fn writer_and_producer<C: crate::services::Case>() {
    for_each_schedule(&[3, 3, 30, 30, 60], run::on_service::<C>);
}
