//! How many entries a paced request has.

use std::time::Duration;

use relent_testkit::{Capacity, Limiter, Request};
use tokio::time::sleep;

use super::limited_table::*;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_distant_table_is_sent_requests_that_one_of_its_routers_has_room_for() {
    let mut total = Duration::ZERO;
    for routers in 4..=8 {
        let (service, _, writer) = table(Limiter::new().total(Capacity::routers(30.0, routers, secs(1))));
        service.wire().set_round_trip(secs(1));
        total += writer.write_all(pairs(0..1_230)).await.unwrap().elapsed();
    }
    // The routers need 40 s together. Single runs vary much, so the bound is on all five.
    assert!(total / 5 < secs(80), "{total:?}");
}

#[tokio::test(start_paused = true)]
async fn a_writer_with_few_calls_sends_requests_that_are_large_enough_to_fill_the_table() {
    for calls in [1, 2] {
        let (service, _, writer) = table(Limiter::new().total(bucket(50.0)));
        service.wire().set_round_trip(ms(200));
        let report = writer.max_in_flight(calls).write_all(pairs(0..1_550)).await.unwrap();
        assert_within(&report, 30.0 * 1.05, 1.1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_the_rate_has_room_for_is_not_split() {
    let (service, _, writer) = table(Limiter::new().total(bucket(100.0)));
    service.wire().set_round_trip(ms(10));
    assert!(writer.write_all(pairs(0..500)).await.unwrap().attempts() > 500);
    sleep(secs(2)).await;

    let earlier = service.wire().requests(WRITE).len();
    writer.write_all(pairs(0..25)).await.unwrap();
    let sizes: Vec<_> = service.wire().requests(WRITE)[earlier..].iter().map(Request::entry_count).collect();
    assert_eq!(sizes, [25]);
}
