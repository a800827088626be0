//! Services that throttle everything for a while.

use std::time::Duration;

use relent::{Jitter, Policy};
use relent_testkit::{Capacity, Fault, Faults, Limiter};
use tokio::time::{sleep, timeout};

use super::limited_table::*;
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

/// A lone entry's last wait, if another call finds the service open a second into it. The backoff is 5 s by then.
async fn last_wait_beside_another_call(jitter: Jitter) -> Duration {
    let (service, _, writer) = table(Limiter::new());
    service.wire().inject(WRITE, Faults::always(Fault::Throttle));
    let writer = writer.policy(Policy::builder().jitter(jitter).seed(1).build().unwrap());
    let other = async {
        // The SDK's jitter is not seeded, so the time of the tenth attempt varies.
        while service.wire().requests(WRITE).len() < 10 {
            sleep(ms(10)).await;
        }
        sleep(secs(1)).await;
        service.wire().inject(WRITE, Faults::none());
        writer.write_all(pairs(0..1)).await
    };
    let (lone, _) = tokio::try_join!(writer.write_all([pair("lone", 0)]), other).unwrap();
    let requests = service.wire().requests(WRITE);
    assert_eq!((lone.attempts(), requests.len(), requests[11].applied().len()), (11, 12, 1));
    requests[11].sent_at() - requests[9].sent_at()
}

#[tokio::test(start_paused = true)]
async fn an_entry_stops_waiting_once_another_call_finds_the_service_open() {
    let wait = last_wait_beside_another_call(Jitter::Full).await;
    assert!((secs(1)..secs(2)).contains(&wait), "{wait:?}");
}

#[tokio::test(start_paused = true)]
async fn an_entry_waits_on_if_its_policy_has_no_jitter() {
    let wait = last_wait_beside_another_call(Jitter::None).await;
    assert!(wait >= secs(5), "{wait:?}");
}

#[tokio::test(start_paused = true)]
async fn long_closures_of_a_slow_table_are_not_taken_for_a_crowd_of_writers() {
    for routers in 4..=6 {
        // Each router has one entry's capacity, so about half of what is sent is throttled even while the table is open.
        let capacity = Capacity::routers(7.0, routers, ms(1_100));
        let limiter = Limiter::new().total(capacity).closed(secs(10), secs(10), Some(secs(16)));
        let (service, _, writer) = table(limiter);
        service.wire().set_round_trip(ms(200));
        // Four routers need 293 s. The sends include the probes of some twenty closures.
        assert_within(&writer.write_all(pairs(0..400)).await.unwrap(), 293.0 * 1.5, 4.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_closure_as_long_as_the_last_two_gets_few_probes_and_is_seen_to_end_as_soon() {
    let limiter = Limiter::new().total(bucket(20.0)).closed(secs(5), secs(20), Some(secs(25)));
    let (service, _, writer) = table(limiter);
    service.wire().set_round_trip(ms(10));
    writer.write_all(pairs(0..400)).await.unwrap();

    let requests = service.wire().requests(WRITE);
    let probes =
        |from, to| requests.iter().filter(|it| (secs(from)..secs(to)).contains(&it.sent_at())).count();
    assert!(probes(56, 75) * 3 <= probes(6, 25), "{}, {}", probes(56, 75), probes(6, 25));
    let first_after = requests.iter().find(|it| it.sent_at() >= secs(75) && !it.applied().is_empty());
    assert!(first_after.unwrap().sent_at() <= ms(75_600));
}

#[tokio::test(start_paused = true)]
async fn a_slow_table_that_is_mostly_closed_uses_up_no_entrys_attempts() {
    for routers in [4, 5] {
        let capacity = Capacity::routers(6.0, routers, ms(1_100));
        let limiter = Limiter::new().total(capacity).closed(secs(4), secs(20), Some(secs(24)));
        let (service, _, writer) = table(limiter);
        service.wire().set_round_trip(ms(200));
        writer.write_all(pairs(0..400)).await.unwrap();
        let stored: usize = service.wire().requests(WRITE).iter().map(|it| it.applied().len()).sum();
        assert_eq!(stored, 400);
    }
}

#[tokio::test(start_paused = true)]
async fn the_rest_of_a_long_window_is_not_taken_for_a_closure_that_came_whatever_was_sent() {
    for (rate, window, round_trip) in [(20, 10, 60), (50, 5, 100)] {
        let (service, _, writer) = table(Limiter::new().total(Capacity::windows(rate as f64, secs(window))));
        service.wire().set_round_trip(ms(round_trip));
        let report = writer.write_all(pairs(0..(rate * window * 12) as usize)).await.unwrap();
        assert_within(&report, window as f64 * 11.0 * 1.05, 1.3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_that_closes_about_once_a_second_does_not_slow_a_run_to_a_crawl() {
    // The table needs 30 to 35 s. The last closure is over within the pause after a cut.
    for (closed, period, seconds) in [(440, 880, 55.0), (1_200, 1_600, 80.0), (100, 700, 40.0)] {
        let limiter = Limiter::new().total(bucket(150.0)).closed(secs(1), ms(closed), Some(ms(period)));
        let report = table(limiter).2.write_all(pairs(0..4_500)).await.unwrap();
        assert_within(&report, seconds, 1.3);
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_closure_held_back_is_made_up_for_if_the_table_has_saved_it() {
    for (closed, period) in [(470, 820), (600, 1_500), (900, 2_300)] {
        let limiter = Limiter::new().total(bucket(500.0)).closed(secs(3), ms(closed), Some(ms(period)));
        let (service, _, writer) = table(limiter);
        service.wire().set_round_trip(ms(10));
        // The bucket holds all that each closure leaves unused, so the table needs 19 s.
        assert_within(&writer.write_all(pairs(0..10_000)).await.unwrap(), 19.0 * 1.15, 1.15);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fast_table_is_soon_seen_to_open_after_a_short_closure() {
    for closed in [200, 250, 300, 350] {
        let (service, _, writer) =
            table(Limiter::new().total(bucket(500.0)).closed(secs(3), ms(closed), None));
        service.wire().set_round_trip(ms(2));
        writer.write_all(pairs(0..3_000)).await.unwrap();
        let opens = secs(3) + ms(closed);
        let requests = service.wire().requests(WRITE);
        let first = requests.iter().find(|it| it.sent_at() >= opens && !it.applied().is_empty()).unwrap();
        assert!(first.sent_at() <= opens + ms(60), "{closed}: {:?}", first.sent_at());
    }
}

#[tokio::test(start_paused = true)]
async fn an_entry_is_not_sent_into_one_closure_after_another() {
    for period in [520, 550] {
        let capacity = Capacity::routers(155.0, 2, ms(1_800));
        let (service, _, writer) =
            table(Limiter::new().total(capacity).closed(secs(1), ms(240), Some(ms(period))));
        service.wire().set_round_trip(ms(12));
        writer.policy(attempts(10)).write_all(pairs(0..4_000)).await.unwrap();
        let stored: usize = service.wire().requests(WRITE).iter().map(|it| it.applied().len()).sum();
        assert_eq!(stored, 4_000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_that_is_open_for_less_than_a_round_trip_does_not_slow_a_run_to_a_crawl() {
    // The table needs 20 to 25 s, but a sender that follows its probes at once never meets it open.
    for (closed, period, round_trip, seconds) in
        [(1_000, 1_450, 500, 60.0), (1_200, 1_700, 600, 70.0), (1_430, 1_990, 666, 130.0)]
    {
        let (service, _, writer) =
            table(Limiter::new().total(bucket(150.0)).closed(secs(2), ms(closed), Some(ms(period))));
        service.wire().set_round_trip(ms(round_trip));
        let report = timeout(secs(200), writer.write_all(pairs(0..3_000))).await.unwrap().unwrap();
        assert_within(&report, seconds, 3.5);
    }
}
