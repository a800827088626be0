//! Distant services, where each round trip that is lost shows, and much is in flight when a throttle arrives.

use std::time::Duration;

use relent_testkit::{Capacity, Faults, Limiter, Request};

use super::limited_table::*;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_throttle_by_chance_just_after_a_full_window_is_not_taken_for_a_fall_in_capacity() {
    for seed in [2, 4, 8] {
        let (service, _, writer) = table(Limiter::new().total(Capacity::windows(500.0, secs(1))));
        service.wire().set_round_trip(ms(1_500));
        service.wire().inject(WRITE, Faults::share_of_entries(0.03, seed));
        // The table needs 30 s, and the climb at the start takes several round trips.
        assert_within(&writer.write_all(pairs(0..15_000)).await.unwrap(), 40.0, 1.15);
    }
}

#[tokio::test(start_paused = true)]
async fn there_is_no_cliff_at_a_round_trip_of_a_second() {
    let mut round_trips_taken = Vec::new();
    for round_trip in [950, 1_000, 2_000] {
        let (service, _, writer) = table(Limiter::new());
        service.wire().set_round_trip(ms(round_trip));
        let report = writer.write_all(pairs(0..10_000)).await.unwrap();
        round_trips_taken.push(report.elapsed().as_millis() as u64 / round_trip);
    }
    assert!(
        round_trips_taken.iter().all(|taken| *taken == round_trips_taken[0] && *taken < 15),
        "{round_trips_taken:?}"
    );
}

/// The entries that are sent in the round trip after the first reply.
async fn second_round(count: usize, round_trip: Duration, limiter: Limiter) -> usize {
    let (service, _, writer) = table(limiter);
    service.wire().set_round_trip(round_trip);
    let run = tokio::time::timeout(round_trip * 2 - ms(1), writer.write_all(pairs(0..count)));
    assert!(run.await.is_err());
    service.wire().requests(WRITE).iter().skip(1).map(Request::entry_count).sum()
}

#[tokio::test(start_paused = true)]
async fn a_large_load_on_a_distant_table_skips_the_first_round_trips_of_the_climb() {
    for (count, round_trip, expected) in [
        (1_000, 1_000, 25..50),
        (50_000, 10, 25..50),
        (50_000, 1_000, 800..1_300),
        (50_000, 2_000, 800..1_300),
    ] {
        let sent = second_round(count, ms(round_trip), Limiter::new()).await;
        assert!(expected.contains(&sent), "{count} at {round_trip} ms: {sent}");
    }
}

#[tokio::test(start_paused = true)]
async fn entries_that_wait_for_their_keys_count_towards_the_load() {
    let (service, _, writer) = table(Limiter::new());
    service.wire().set_round_trip(secs(1));
    let sorted = (0..50_000).map(|index| pair(format!("key{}", index / 5_000), index));
    assert!(
        tokio::time::timeout(secs(2) - ms(1), writer.write_all(sorted.collect::<Vec<_>>())).await.is_err()
    );
    let sent: usize = service.wire().requests(WRITE).iter().map(Request::entry_count).sum();
    assert!((800..1_300).contains(&sent), "{sent}");
}

#[tokio::test(start_paused = true)]
async fn a_reply_with_a_few_throttles_stakes_nothing() {
    let sent = second_round(50_000, secs(1), Limiter::new().total(bucket(23.0))).await;
    assert!(sent < 50, "{sent}");
}

#[tokio::test(start_paused = true)]
async fn a_distant_table_that_is_slow_after_all_is_sent_little_in_vain() {
    let (service, _, writer) = table(Limiter::new().total(bucket(30.0)));
    service.wire().set_round_trip(secs(1));
    assert_within(&writer.write_all(pairs(0..10_000)).await.unwrap(), 333.0 * 1.05, 1.08);
}

#[tokio::test(start_paused = true)]
async fn room_in_the_next_window_does_not_keep_a_shard_far_above_its_capacity() {
    for round_trip in [530, 560, 600] {
        let (service, client) = kinesis(2);
        service.wire().keep_data(false);
        service.wire().set_round_trip(ms(round_trip));
        service
            .wire()
            .limit("PutRecords", Limiter::new().partitions("", 2, Capacity::windows(480.0, secs(1))));
        let writer = relent_kinesis::Writer::new(&client, "stream").policy(attempts(20));
        assert_within(&writer.put_all(records(20_000, 20_000)).await.unwrap(), 20.5 * 1.15, 1.25);
    }
}
