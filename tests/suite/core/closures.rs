//! Services that throttle everything for a while.

use std::time::Duration;

use relent::{Jitter, Policy};
use relent_testkit::{Limiter, Request};
use tokio::time::sleep;

use super::pacing::{WRITE, assert_within, bucket, pair, pairs, table};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_short_closure_costs_little_more_than_its_length() {
    for (count, closed, period, seconds) in
        [(4_000, 500, None, 7.6), (15_000, 500, Some(10), 31.0), (9_000, 2_000, Some(5), 25.0)]
    {
        let limiter = Limiter::new().total(bucket(500.0)).closed(secs(3), ms(closed), period.map(secs));
        assert_within(&table(limiter).2.write_all(pairs(0..count)).await.unwrap(), seconds, 1.15);
    }
}

#[tokio::test(start_paused = true)]
async fn the_attempts_of_a_lone_entry_outlast_a_closure_of_a_minute() {
    let (service, _, writer) = table(Limiter::new().total(bucket(500.0)).closed(secs(1), secs(61), None));
    writer.write_all(pairs(0..100)).await.unwrap();
    sleep(secs(1)).await;
    let report = writer.write_all(pairs(100..101)).await.unwrap();
    assert!(report.elapsed() >= secs(60) && report.attempts() <= 20, "{report}");
    assert_eq!(service.wire().requests(WRITE).last().unwrap().applied().len(), 1);
}

/// When a lone entry is sent, if the service is closed for 30 s and another call comes just after that.
async fn attempts_beside_a_later_call(jitter: Jitter) -> Vec<Duration> {
    let (service, _, writer) = table(Limiter::new().closed(secs(0), secs(30), None));
    service.wire().keep_data(true);
    let writer = writer.policy(Policy::builder().jitter(jitter).seed(1).build().unwrap());
    let later = async {
        sleep(secs(31)).await;
        writer.write_all(pairs(0..2)).await
    };
    tokio::try_join!(writer.write_all([pair("lone", 0)]), later).unwrap();
    let is_lone = |request: &&Request| request.body().to_string().contains("lone");
    service.wire().requests(WRITE).iter().filter(is_lone).map(Request::sent_at).collect()
}

#[tokio::test(start_paused = true)]
async fn an_entry_stops_waiting_once_another_call_finds_the_service_open() {
    let times = attempts_beside_a_later_call(Jitter::Full).await;
    assert!(times.len() <= 14 && (secs(31)..secs(32)).contains(times.last().unwrap()), "{times:?}");
}

#[tokio::test(start_paused = true)]
async fn it_still_waits_as_long_as_its_policy_demands() {
    let times = attempts_beside_a_later_call(Jitter::None).await;
    let [.., before, last] = times[..] else { panic!("{times:?}") };
    assert!(last - before >= secs(5), "{times:?}");
}
