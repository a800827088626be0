//! Input that is sorted or skewed by key, so that a key or shard meets its limit before its table or stream does.

use futures_util::future::join_all;
use md5::{Digest, Md5};
use relent_kinesis::record;
use relent_testkit::{Capacity, Faults, Limiter, Request};
use tokio::time::sleep;

use super::limited_table::*;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn input_that_is_sorted_by_key_goes_side_by_side() {
    let (_, _, writer) = table(Limiter::new().total(bucket(20_000.0)).each_key("pk", bucket(1_000.0)));
    let sorted = (0..36_000).map(|index| pair(index / 6_000, index));
    assert_within(&writer.write_all(sorted).await.unwrap(), 5.0 * 1.15, 1.1);
}

#[tokio::test(start_paused = true)]
async fn a_sorted_list_is_read_far_ahead_for_more_keys() {
    let (_, _, writer) = table(Limiter::new().total(bucket(20_000.0)).each_key("pk", bucket(1_000.0)));
    let sorted = (0..20_000).map(|index| pair(index / 5_000, index));
    assert_within(&writer.max_buffered(700, 1).write_all(sorted).await.unwrap(), 4.0 * 1.15, 1.1);
}

#[tokio::test(start_paused = true)]
async fn a_sorted_list_is_read_far_ahead_for_more_shards() {
    let (service, client) = kinesis(4);
    service.wire().keep_data(false);
    let key_in = |shard: usize| {
        (0..).map(|key| format!("k{key}")).find(|key| usize::from(Md5::digest(key)[0] / 64) == shard).unwrap()
    };
    let sorted = (0..4).flat_map(|shard| vec![record(key_in(shard), "data"); 5_000]);
    let writer = relent_kinesis::Writer::new(&client, "stream").policy(attempts(20));
    assert_within(&writer.max_buffered(700, 1).put_all(sorted).await.unwrap(), 4.0 * 1.3, 1.1);
}

#[tokio::test(start_paused = true)]
async fn throttles_that_come_at_any_rate_do_not_hold_a_key_far_below_its_limit() {
    let (service, _, writer) = table(Limiter::new().each_key("pk", bucket(1_000.0)));
    service.wire().set_round_trip(ms(10));
    service.wire().inject(WRITE, Faults::share_of_entries(0.05, 1));
    let sorted = (0..24_000).map(|index| pair(index / 6_000, index));
    assert_within(&writer.write_all(sorted).await.unwrap(), 5.0 * 1.15, 1.1);
}

#[tokio::test(start_paused = true)]
async fn many_throttles_at_any_rate_on_sorted_input_are_not_taken_for_a_full_partition() {
    let (service, _, writer) = table(Limiter::new().each_key("pk", bucket(1_000.0)));
    service.wire().set_round_trip(ms(10));
    service.wire().inject(WRITE, Faults::share_of_entries(0.35, 1));
    let sorted = (0..40_000).map(|index| pair(index / 10_000, index));
    let (_, observed) = service.wire().observe(async { writer.write_all(sorted).await.unwrap() }).await;
    // The keys need 9 s. The unluckiest few entries take some more, whatever the pace.
    let late = observed.requests().iter().filter(|request| request.sent_at() > secs(14));
    let late: usize = late.map(Request::entry_count).sum();
    assert!(late < 400, "{late}");
}

#[tokio::test(start_paused = true)]
async fn one_callers_hot_key_does_not_delay_the_others() {
    let (_, _, writer) = table(Limiter::new().total(bucket(40_000.0)).each_key("pk", bucket(1_000.0)));
    let hot = tokio::spawn(writer.write_all((0..10_000).map(|index| pair("hot", index))));
    let other = async |number: usize| {
        sleep(ms(number as u64 * 20)).await;
        writer.write_all(pairs(number * 5..number * 5 + 5)).await.unwrap().elapsed()
    };
    let mut times = join_all((0..400).map(other)).await;
    times.sort();
    assert!(times[395] <= ms(20), "{:?}", &times[390..]);
    assert_eq!(hot.await.unwrap().unwrap().advice().unwrap().hot_key(), Some("hot"));
}

#[tokio::test(start_paused = true)]
async fn the_end_of_a_tables_burst_does_not_slow_its_busiest_key() {
    for others in [6, 20] {
        let limiter =
            Limiter::new().total(Capacity::bucket(1_500.0, secs(8))).each_key("pk", bucket(1_000.0));
        let (service, _, writer) = table(limiter);
        service.wire().set_round_trip(ms(10));
        let key = |index: usize| if index.is_multiple_of(3) { 0 } else { 1 + index / 3 % others };
        // The table needs 8 s, and the first key 7.
        let report = writer.write_all((0..24_000).map(|index| pair(key(index), index))).await.unwrap();
        assert_within(&report, 8.0 * 1.05, 1.05);
    }
}
