//! What holds for every adapter.

use aws_config::retry::RetryConfig;
use relent::batch::{BatchApi, Limits, Writer, from_fn};
use relent::{Cause, Policy};
use relent_sdk::ErrorCodes;
use relent_testkit::{BatchServices, Conformance, Fault, Faults};

use super::{Case, number_of};
use crate::support::*;

crate::for_each_service!(
    #[test]
    it_conforms,
    #[test]
    an_entry_at_fault_fails_alone_at_once_with_the_services_code,
    #[test]
    an_internal_failure_of_an_entry_is_in_doubt_and_sent_again,
    #[test]
    attempts_add_to_the_sdks,
    #[test]
    a_denied_request_stops_the_run_and_blames_no_entry
);

fn stored<C: Case>(services: &BatchServices) -> Vec<usize> {
    services.accepted(C::OPERATION).iter().map(number_of).collect()
}

fn set_up<C: Case>(faults: Faults) -> (BatchServices, Writer<C::Api>) {
    let services = BatchServices::new();
    services.wire().inject(C::OPERATION, faults);
    let writer = Writer::new(C::api(&services.wire().sdk_config()));
    (services, writer)
}

fn entries<C: Case>(count: usize) -> Vec<super::Entry<C>> {
    (0..count).map(|number| C::entry(number, number)).collect()
}

fn it_conforms<C: Case>() {
    in_paused_time(async {
        let services = BatchServices::new();
        let conformance =
            Conformance::new(C::api(&services.wire().sdk_config()), |number| C::entry(number, number));
        let inject = |fault| services.wire().inject("*", Faults::script([fault]));
        conformance.with_invalid(C::invalid().0).check(inject, async || stored::<C>(&services)).await;
    });
}

fn an_entry_at_fault_fails_alone_at_once_with_the_services_code<C: Case>() {
    in_paused_time(async {
        let ((services, writer), mut input, (invalid, code)) =
            (set_up::<C>(Faults::none()), entries::<C>(25), C::invalid());
        input[13] = invalid.clone();
        let incomplete = writer.write_all(input).await.unwrap_err();
        let [failure] = incomplete.failures() else { panic!("{incomplete}") };
        assert_eq!((failure.index(), failure.cause(), failure.code()), (13, Cause::Invalid, code));
        assert!(*failure.item() == invalid && failure.attempts() <= 1 && !failure.may_have_applied());
        assert_eq!(failure.message().is_some(), code.is_some());
        assert!(
            failure.message().is_none_or(|message| !format!("{incomplete} {incomplete:?}").contains(message))
        );
        assert_eq!(stored::<C>(&services).len(), 24);
    });
}

fn an_internal_failure_of_an_entry_is_in_doubt_and_sent_again<C: Case>() {
    in_paused_time(async {
        let (services, writer) =
            set_up::<C>(Faults::script([Fault::FailRecords { positions: vec![1], stored: false }]));
        let outputs = Seen::new();
        let seen = outputs.clone();
        let report =
            writer.on_output(move |index, _| seen.push(index)).write_all(entries::<C>(3)).await.unwrap();
        assert_eq!((stored::<C>(&services), outputs.all()), (vec![0, 2, 1], vec![0, 2, 1]));
        assert_eq!((report.maybe_duplicated(), report.attempts()), (1, 4));
    });
}

fn attempts_add_to_the_sdks<C: Case>() {
    in_paused_time(async {
        let (services, writer) = set_up::<C>(Faults::always(Fault::Throttle));
        let policy = Policy::builder().max_attempts(7).build().unwrap();
        let incomplete = writer.policy(policy).write_all(entries::<C>(1)).await.unwrap_err();
        assert_eq!((services.wire().requests("*").len(), incomplete.report().throttled()), (7, 7));
        assert!(incomplete.report().sdk_retries() > 0 && !incomplete.failures()[0].may_have_applied());

        let (services, writer) = set_up::<C>(Faults::always(Fault::ServerError));
        writer.write_all(entries::<C>(1)).await.unwrap_err();
        assert_eq!(services.wire().requests("*").len(), 3);
    });
}

fn a_denied_request_stops_the_run_and_blames_no_entry<C: Case>() {
    in_paused_time(async {
        let (_, writer) = set_up::<C>(Faults::always(Fault::Error(403, "AccessDenied".into())));
        let count = writer.api().limits().max_entries() * 3;
        let incomplete = writer.write_all(entries::<C>(count)).await.unwrap_err();
        assert_eq!(
            (incomplete.stop_reason(), incomplete.failures().len()),
            (Some(relent::batch::StopReason::Rejected), count)
        );
        assert!(
            incomplete.to_string().contains("AccessDenied")
                && !incomplete.failures().iter().any(|it| it.is_permanent())
        );
    });
}

#[tokio::test(start_paused = true)]
async fn an_adapter_that_forgets_the_interceptor_stops_instead_of_multiplying_attempts() {
    let (service, _) = dynamodb();
    let client = dynamodb_client(service.wire(), RetryConfig::standard().with_max_attempts(5));
    service.wire().inject("*", Faults::always(Fault::Throttle));
    let api = from_fn(Limits::new("BatchWriteItem", 25).idempotent(true), move |writes, attempt| {
        let request = client.batch_write_item().request_items("table", writes);
        async move {
            relent_sdk::send_batch(&attempt, &ErrorCodes::new(), |_| request.send()).await?;
            Ok(vec![Ok(())])
        }
    });
    let incomplete = Writer::new(api).write_all([put(1, 0)]).await.unwrap_err();
    assert!(incomplete.to_string().contains("did not attach"), "{incomplete}");
    assert!(incomplete.failures()[0].may_have_applied() && !incomplete.failures()[0].is_permanent());
    assert_eq!(service.wire().requests("*").len(), 5);
}
