//! When an entry that was throttled by chance goes again before its backoff is over.

use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use relent::{Cause, Jitter, Policy};
use relent_testkit::{Fault, Faults, Limiter, Request};
use tokio::time::sleep;

use super::limited_table::*;
use crate::support::*;

const UNLUCKY: &str = "unlucky";

fn position_of_unlucky(request: &Request) -> Option<usize> {
    request.entries().iter().position(|entry| entry["PutRequest"]["Item"]["pk"]["S"] == UNLUCKY)
}

/// The waits between the 20 sends of an entry that is always throttled, while `share` of all others are. The table has
/// work for a minute, from the entry's own run or from another.
async fn waits(policy: Policy, share: f64, has_run_to_itself: bool) -> Vec<Duration> {
    let (service, _, writer) = table(Limiter::new());
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    service.wire().keep_data(true);
    service.wire().set_round_trip(ms(10));
    let throttle = move |request: &Request| {
        let unlucky = position_of_unlucky(request);
        let is_throttled = |position: &usize| rng.random::<f64>() < share || Some(*position) == unlucky;
        Fault::RefuseEntries((0..request.entry_count()).filter(is_throttled).collect())
    };
    service.wire().inject(WRITE, Faults::from_fn(throttle));
    let writer = writer.policy(policy).max_rate(200);
    let incomplete = if has_run_to_itself {
        let alone = async {
            sleep(secs(5)).await;
            writer.write_all([pair(UNLUCKY, 0)]).await
        };
        tokio::join!(alone, writer.write_all(pairs(0..12_000))).0
    } else {
        writer.write_all(pairs(0..1_000).chain([pair(UNLUCKY, 0)]).chain(pairs(1_000..12_000))).await
    };
    assert_eq!(incomplete.unwrap_err().failures()[0].cause(), Cause::AttemptsExhausted);
    let requests = service.wire().requests(WRITE);
    let times: Vec<_> =
        requests.iter().filter(|it| position_of_unlucky(it).is_some()).map(Request::sent_at).collect();
    assert_eq!(times.len(), 20);
    times.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

fn total(waits: &[Duration]) -> Duration {
    waits.iter().sum()
}

#[tokio::test(start_paused = true)]
async fn a_run_does_not_end_with_the_long_backoff_of_its_unluckiest_entry() {
    for seed in 1..=4 {
        let (service, _, writer) = table(Limiter::new().total(bucket(5_000.0)));
        service.wire().set_round_trip(ms(10));
        service.wire().inject(WRITE, Faults::share_of_entries(0.3, seed));
        let report = writer.write_all(pairs(0..20_000)).await.unwrap();
        let requests = service.wire().requests(WRITE);
        let last_full = requests.iter().rfind(|request| request.entry_count() == 25).unwrap();
        assert!(report.elapsed() - last_full.sent_at() < ms(1_500), "{seed}: {report}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_first_half_of_an_entrys_attempts_are_hurried() {
    let waits = waits(attempts(20), 0.25, true).await;
    assert!(total(&waits[..10]) < secs(2) && total(&waits[10..]) > secs(12), "{waits:?}");
}

#[tokio::test(start_paused = true)]
async fn an_entry_waits_its_whole_backoff_while_its_run_has_others_to_send() {
    let waits = waits(attempts(20), 0.25, false).await;
    assert!(total(&waits[..10]) > secs(4), "{waits:?}");
}

#[tokio::test(start_paused = true)]
async fn an_entry_waits_its_whole_backoff_where_no_others_are_throttled() {
    let waits = waits(attempts(20), 0.0, true).await;
    assert!(total(&waits[..10]) > secs(4), "{waits:?}");
}

#[tokio::test(start_paused = true)]
async fn no_wait_is_shorter_than_the_policys_jitter_allows() {
    let waits = waits(Policy::builder().jitter(Jitter::None).build().unwrap(), 0.25, true).await;
    let schedule = (0..).map(|retry| (ms(50) * 2u32.pow(retry)).min(secs(5)));
    assert!(waits.iter().zip(schedule).all(|(wait, least)| *wait >= least), "{waits:?}");
}
