//! What a run does while no request gets through.

use super::fake::*;
use crate::batch::StopReason;
use crate::batch::api::{BatchError, Blame};
use crate::batch::writer::Writer;
use crate::{AfterSdk, Budget, Cause, Class, Policy};

const DOWN: Behaviour = Behaviour::Fail(Class::Transient);

fn down_for_the_client() -> Behaviour {
    Behaviour::ClientRetries(vec![Class::Transient; 100])
}

#[tokio::test(start_paused = true)]
async fn a_short_outage_is_probed_with_one_entry_at_a_time_and_costs_none() {
    for (count, down) in [(15, DOWN), (15, down_for_the_client()), (500, DOWN), (500, down_for_the_client())]
    {
        let writer = Writer::new(Fake::during(limits(), 5..20_000, down));
        let report = writer.write_all(items(count)).await.unwrap();
        let probes: Vec<_> = times(&writer)
            .into_iter()
            .zip(sizes(&writer))
            .filter(|(at, _)| (200..20_000).contains(at))
            .collect();
        assert!((10..100).contains(&probes.len()) && probes.iter().all(|(_, size)| *size == 1), "{probes:?}");
        assert!(probes.windows(2).all(|pair| pair[1].0 - pair[0].0 >= 35), "{probes:?}");
        assert!(report.sdk_retries() <= 4 && report.elapsed() < ms(27_000), "{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lasting_outage_stops_the_run_at_the_limit() {
    for count in [11, 500] {
        let writer = Writer::new(Fake::during(limits(), 5..u32::MAX.into(), DOWN));
        let incomplete = writer.write_all(items(count)).await.unwrap_err();
        assert_eq!(incomplete.stop_reason(), Some(StopReason::RepeatedFailures));
        assert!((ms(30_000)..ms(30_050)).contains(&incomplete.report().elapsed()), "{incomplete}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_run_that_is_never_answered_makes_just_the_clients_attempts() {
    for down in [DOWN, down_for_the_client()] {
        let incomplete = Writer::new(Fake::always(limits(), down)).write_all(items(80)).await.unwrap_err();
        assert_eq!(
            (causes(&incomplete), incomplete.report().requests()),
            (vec![(Cause::SdkGaveUp, 3); 80], 24)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_run_that_starts_in_an_outage_probes_with_fresh_entries() {
    let report = Writer::new(Fake::during(limits(), 0..10_000, DOWN)).write_all(items(81)).await.unwrap();
    assert!(report.elapsed() < ms(12_000), "{report}");
    let incomplete = Writer::new(Fake::always(limits(), DOWN)).write_all(items(81)).await.unwrap_err();
    assert!(causes(&incomplete).iter().all(|(_, attempts)| *attempts <= 3), "{incomplete}");
}

#[tokio::test(start_paused = true)]
async fn attempts_that_we_made_for_the_client_come_off_its_own() {
    let writer = Writer::new(Fake::in_turn(limits(), [DOWN, down_for_the_client()]));
    assert_eq!(causes(&writer.write_all(items(1)).await.unwrap_err()), [(Cause::SdkGaveUp, 3)]);
}

#[tokio::test(start_paused = true)]
async fn the_policy_says_what_follows_the_clients_last_attempt() {
    for (after_sdk, expected) in [
        (AfterSdk::Stop, (Cause::SdkGaveUp, 3, 1)),
        (AfterSdk::RetryTransient, (Cause::AttemptsExhausted, 7, 3)),
    ] {
        let policy = Policy::builder().max_attempts(7).after_sdk(after_sdk).build().unwrap();
        let writer = Writer::new(Fake::always(limits(), down_for_the_client())).policy(policy);
        let (cause, attempts) = causes(&writer.write_all(items(1)).await.unwrap_err())[0];
        assert_eq!((cause, attempts, sizes(&writer).len()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_budget_ends_the_clients_retries_and_ours() {
    let writer = Writer::new(Fake::always(limits(), down_for_the_client())).budget(Budget::new(1));
    assert_eq!(causes(&writer.write_all(items(1)).await.unwrap_err()), [(Cause::BudgetEmpty, 2)]);
}

#[tokio::test(start_paused = true)]
async fn a_throttle_that_the_client_retried_counts_as_an_answer() {
    let first = Behaviour::ClientRetries(vec![Class::Throttled, Class::Transient, Class::Transient]);
    let report =
        Writer::new(Fake::in_turn(limits(), [first, DOWN, ACCEPT])).write_all(items(1)).await.unwrap();
    assert_eq!(report.attempts(), 5);
}

#[tokio::test(start_paused = true)]
async fn only_credentials_that_worked_get_a_moment_to_be_renewed() {
    let expired = Behaviour::FailWith(BatchError::new(Class::Permanent).with_blame(Blame::Credentials));
    let rejected = Some(StopReason::Rejected);
    let after = |after_sdk| Policy::builder().after_sdk(after_sdk).build().unwrap();
    for (span, policy, stop, ends_by) in [
        (5..1_000, Policy::default(), None, 2_000),
        (5..1_000, after(AfterSdk::RetryTransient), None, 5_000),
        (5..1_000, after(AfterSdk::Stop), rejected, 20),
        (5..60_000, Policy::default(), rejected, 3_000),
        (0..1_000, Policy::default(), rejected, 10),
    ] {
        let writer = Writer::new(Fake::during(limits(), span, expired.clone())).policy(policy);
        let run = tokio::time::timeout(ms(ends_by), writer.write_all(items(50)));
        assert_eq!(run.await.unwrap().err().and_then(|incomplete| incomplete.stop_reason()), stop);
    }
}

#[tokio::test(start_paused = true)]
async fn rounds_that_only_fail_entries_stop_the_run_unless_the_fault_is_the_entries_own() {
    let refuse = |error: BatchError| Behaviour::EntryErrors(vec![Some(error); 10]);
    let but_one = Behaviour::Entries(vec![Some(Class::Permanent); 9]);
    for (behaviour, requests) in [
        (refuse(BatchError::new(Class::Permanent)), 8),
        (refuse(BatchError::invalid("bad")), 20),
        (but_one, 20),
    ] {
        let writer = Writer::new(Fake::always(limits(), behaviour)).max_in_flight(1);
        assert_eq!(writer.write_all(items(200)).await.unwrap_err().report().requests(), requests);
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_that_throttles_everything_for_long_costs_no_entry() {
    for seed in 0..20 {
        let fake = Fake::during(limits(), 0..30_000, Behaviour::Fail(Class::Throttled));
        let writer = Writer::new(fake).policy(Policy::builder().seed(seed).build().unwrap());
        assert_eq!(writer.write_all(items(1)).await.unwrap().succeeded(), 1);
    }
}
