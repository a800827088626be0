//! The pacing targets, on the scenarios that are small enough for a debug build.

use relent_bench::bedrock;
use relent_bench::generated::{Case, Score, in_parallel, percentile};
use relent_bench::load::{Measured, measure};
use relent_bench::scenario::Scenario;
use relent_bench::senders::Sender;
use relent_testkit::Conditions;

fn scenario(name: &str) -> Scenario {
    Scenario::all(1.0, 1).into_iter().find(|scenario| scenario.name == name).unwrap()
}

#[track_caller]
fn assert_on_target(names: &[&str]) {
    for scenario in names.iter().map(|name| scenario(name)) {
        let (run, target) = (measure(&scenario, Sender::Relent), scenario.target.unwrap());
        let (time, sends) = (run.seconds / scenario.floor(), run.sends_per_entry);
        assert!((0.99..=target).contains(&time) && sends <= target, "{}: {time}, {sends}", scenario.name);
        assert_eq!(run.failed, 0);
    }
}

#[test]
fn tables_run_at_capacity() {
    assert_on_target(&[
        "table 200/s, 2 ms",
        "table 200/s, 50 ms",
        "table 4000/s, 50 ms",
        "table 200/s, 10 ms, 10 KiB",
    ]);
}

#[test]
fn streams_run_at_capacity() {
    assert_on_target(&[
        "1-shard stream, 10 ms",
        "4-shard stream, 10 ms, skewed keys",
        "4-shard stream, 10 ms, 80% taken",
    ]);
}

#[test]
fn a_long_run_wastes_next_to_nothing() {
    assert_on_target(&["table 200/s, 10 ms, ten minutes"]);
}

#[test]
fn changing_capacity_is_followed() {
    assert_on_target(&["table 2000/s, 10 ms, falls 5-fold", "table 400/s, 10 ms, rises 5-fold"]);
}

#[test]
fn hot_keys_and_other_writers_are_borne() {
    assert_on_target(&["table 4000/s, 10 ms, one hot key", "table 2000/s, 10 ms, 8 writers"]);
}

/// One run can miss the target, so the mean is held to it, and each run to a wider bound.
#[test]
fn writers_on_a_small_table_are_on_target_on_average() {
    let scenario = scenario("table 200/s, 10 ms, 8 writers");
    let runs = [1, 2, 3, 4, 5, 6].map(|seed| measure(&Scenario { seed, ..scenario.clone() }, Sender::Relent));
    let mean = |figure: fn(&Measured) -> f64| runs.iter().map(figure).sum::<f64>() / runs.len() as f64;
    let (time, sends) = (mean(|run| run.seconds) / scenario.floor(), mean(|run| run.sends_per_entry));
    assert!(time.max(sends) <= scenario.target.unwrap(), "{time}, {sends}");
    for (seed, run) in (1..).zip(&runs) {
        assert!(run.sends_per_entry <= 1.3 && run.failed == 0, "seed {seed}: {}", run.sends_per_entry);
    }
}

#[test]
fn refusals_that_come_at_any_rate_do_not_slow_a_run_to_a_crawl() {
    let scenario = scenario("table 400000/s, 50 ms, 20% refused");
    let [ours, theirs] =
        [Sender::Relent, Sender::Backon(16)].map(|sender| measure(&scenario, sender).seconds);
    assert!(ours <= 1.5 * theirs, "{ours} s against {theirs} s");
}

#[test]
fn model_calls_all_finish_at_the_pace_of_their_quota() {
    let run = bedrock::measure(bedrock::Sender::Relent);
    assert!(run.finished == 200 && run.throttled < 0.02 && (0.99..=1.15).contains(&run.time), "{run:?}");
}

/// The smallest of the generated conditions. They are the hardest, as a few throttled entries are a large share.
#[test]
fn generated_conditions_cost_no_entry_and_far_fewer_sends_than_a_loop() {
    let runs = in_parallel(200_000..200_200, |seed| {
        let conditions = Conditions::generate(seed);
        (conditions.partition_keys().len() as f64 * conditions.units() <= 1_500.0).then(|| {
            let case = Case::new(seed);
            let ours = case.score(Sender::Relent, 100.0);
            assert_eq!(ours.failed, 0, "seed {seed}: {conditions}");
            (ours, case.score(Sender::Backon(1), 4.0))
        })
    });
    assert!(runs.len() >= 25, "{}", runs.len());
    let median = |of: fn(&(Score, Score)) -> f64| percentile(runs.iter().map(of), 0.5);
    let (time, sends, loops_sends) =
        (median(|run| run.0.time), median(|run| run.0.sends), median(|run| run.1.sends));
    assert!(time <= 1.03 && sends <= 1.25 && loops_sends >= sends * 1.5, "{time}, {sends}, {loops_sends}");
}

#[test]
fn an_aggregating_shard_takes_8_000_small_records_a_second() {
    let (rate, sends) = relent_bench::bytes::one_shard(true, relent_kinesis::Order::Any, 1_000, 120_000, 0.0);
    assert!(rate >= 8_000.0 && sends <= 1.15, "{rate}, {sends}");
}

#[test]
fn throttles_that_come_at_any_rate_leave_an_aggregating_shard_faster_than_a_plain_one() {
    let (rate, _) = relent_bench::bytes::one_shard(true, relent_kinesis::Order::Any, 1_000, 60_000, 0.3);
    assert!(rate >= 2_000.0, "{rate}");
}

/// The bucket starts empty, so the first rate is about one entry a second, and the table is closed most of the time.
#[test]
fn large_entries_do_not_hold_a_poor_first_measurement_for_good() {
    let score = Case::new(100_730).score(Sender::Relent, 1.5);
    assert_eq!(score.failed, 0, "{score:?}");
}

/// The service closes every few round trips, each of which takes over a second.
#[test]
fn closures_at_a_long_round_trip_do_not_hold_the_rate_down() {
    for seed in [921, 7_813, 231_093] {
        let score = Case::new(seed).score(Sender::Relent, 2.5);
        assert_eq!(score.failed, 0, "seed {seed}: {score:?}");
    }
}

/// The service is open for a few round trips at a time, so much of what is sent meets the next closure.
#[test]
fn long_closures_at_a_long_round_trip_do_not_use_up_attempts() {
    for seed in [60_786, 145_187] {
        let score = Case::new(seed).score(Sender::Relent, 4.0);
        assert!(score.failed == 0 && score.sends <= 3.5, "seed {seed}: {score:?}");
    }
}
