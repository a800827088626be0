//! Admission.

use futures_util::future::try_join_all;
use relent::{Cause, Deadline};
use relent_bedrock::{Caller, ErrorKind, Quota, QuotaBuilder};
use relent_testkit::{Bedrock, Fault, Faults};
use tokio::time::{Instant, sleep};

use super::{ask, simulated};
use crate::support::*;

fn limited(quota: QuotaBuilder, faults: Faults) -> (Bedrock, Caller) {
    let (service, model) = simulated(faults);
    (service, Caller::new(model.quota(quota.build().unwrap())).policy(attempts(5)))
}

fn seconds_sent(service: &Bedrock) -> Vec<u64> {
    service.wire().requests("*").iter().map(|request| request.sent_at().as_secs()).collect()
}

#[tokio::test(start_paused = true)]
async fn calls_of_60_tokens_under_a_budget_of_100_go_one_at_a_time() {
    let (service, caller) = limited(Quota::builder().tokens_per_minute(100), Faults::none());
    service.wire().set_round_trip(secs(100));
    try_join_all((0..5).map(|_| ask(&caller, 10))).await.unwrap();
    assert_eq!(seconds_sent(&service), [0, 100, 200, 300, 400]);
}

#[tokio::test(start_paused = true)]
async fn usage_settles_a_reservation_by_its_weight_and_a_time_out_keeps_it() {
    let tokens = || Quota::builder().tokens_per_minute(60);
    for (quota, fault, wait) in [
        (tokens(), Fault::None, 13),
        (tokens().output_weight(5), Fault::None, 25),
        (tokens(), Fault::LoseReply, 60),
        (tokens(), Fault::code("ValidationException"), 0),
    ] {
        let (service, caller) = limited(quota, Faults::script([fault]));
        let _ = ask(&caller, 10).await;
        ask(&caller, 10).await.unwrap();
        assert_eq!(seconds_sent(&service), [0, wait]);
    }
}

#[tokio::test(start_paused = true)]
async fn requests_per_minute_count_retries_and_calls_in_flight_are_bounded() {
    let (service, caller) =
        limited(Quota::builder().requests_per_minute(2), Faults::script([Fault::ServerError]));
    try_join_all((0..3).map(|_| ask(&caller, 10))).await.unwrap();
    assert_eq!(seconds_sent(&service), [0, 0, 30, 60]);

    let (service, caller) = limited(Quota::builder().max_in_flight(2), Faults::none());
    service.wire().set_round_trip(secs(1));
    try_join_all((0..5).map(|_| ask(&caller, 10))).await.unwrap();
    assert_eq!(seconds_sent(&service), [0, 0, 1, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_small_call_does_not_overtake_a_large_one_and_one_that_gives_up_leaves_the_line() {
    let (service, caller) = limited(Quota::builder().tokens_per_minute(600), Faults::none());
    ask(&caller, 500).await.unwrap();
    let impatient = ask(&caller.clone().deadline(Deadline::after(secs(2))), 550);
    let (large, small) = (ask(&caller, 400), ask(&caller, 1));
    let error = impatient.await.unwrap_err();
    assert_eq!((error.cause(), error.account().attempts()), (Cause::Deadline, 0));
    tokio::try_join!(large, small).unwrap();
    let sizes: Vec<_> = service
        .wire()
        .requests("*")
        .iter()
        .map(|request| request.body().to_string().matches("abc").count())
        .collect();
    assert_eq!(sizes, [500, 400, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_could_never_fit_is_refused_at_once_by_the_estimator_in_use() {
    let (service, model) = simulated(Faults::none());
    let (model, began) =
        (model.quota(Quota::builder().tokens_per_minute(100).build().unwrap()), Instant::now());
    for (model, input) in [(model.clone(), 51), (model.estimator(|_| u32::MAX), 1)] {
        assert_eq!(ask(&Caller::new(model), input).await.unwrap_err().kind(), Some(ErrorKind::OverQuota));
    }
    assert!(began.elapsed().is_zero() && service.wire().requests("*").is_empty());
    assert!(Quota::builder().max_in_flight(0).build().is_err());
}

#[tokio::test(start_paused = true)]
async fn a_dropped_call_frees_its_place() {
    let (_, caller) = limited(Quota::builder().max_in_flight(1), Faults::script([Fault::Hang]));
    tokio::select! {
        _ = caller.converse(|request| request.messages(super::message(1))) => panic!("it should hang"),
        () = sleep(secs(1)) => {}
    }
    ask(&caller.deadline(Deadline::after(secs(1))), 1).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_minute_that_another_process_used_up_is_waited_out() {
    for throttled_for in [45, 60] {
        let (service, model) = simulated(Faults::during(secs(0)..secs(throttled_for), Fault::Throttle));
        let caller = Caller::new(model);
        assert_eq!(try_join_all((0..200).map(|_| ask(&caller, 10))).await.unwrap().len(), 200);
        assert!(service.wire().requests("*").len() <= 200 * 8);
    }
}

#[tokio::test(start_paused = true)]
async fn every_call_is_answered_under_fixed_windows_and_weighted_output() {
    let (service, caller) = simulated(Faults::none());
    service.set_token_windows(super::MODEL, 3_000);
    service.set_output_weight(super::MODEL, 5);
    let quota = Quota::builder().tokens_per_minute(3_000).output_weight(5).build().unwrap();
    let (caller, began) = (Caller::new(caller.quota(quota)), Instant::now());
    try_join_all((0..400).map(|_| ask(&caller, 10))).await.unwrap();
    // 400 calls of 10 + 3 × 5 tokens need four windows. Unweighted they would need two.
    assert!((180..300).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
}
