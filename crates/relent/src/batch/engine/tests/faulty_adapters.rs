//! Whatever an adapter gets wrong, the run ends, and every entry is accounted for.

use super::fake::{Behaviour, Fake, Flaw, Item, items, limits};
use crate::batch::StopReason;
use crate::batch::api::Limits;
use crate::batch::writer::Writer;
use crate::internal::lock;
use crate::{Cause, Class};

#[tokio::test(start_paused = true)]
async fn a_wrong_count_of_results_a_hang_or_a_panic_leaves_every_entry_in_doubt() {
    for (behaviour, attempts) in [
        (Behaviour::DropLastResult, 3),
        (Behaviour::AddResult, 3),
        (Behaviour::Hang, 3),
        (Behaviour::Panic, 1),
    ] {
        let incomplete =
            Writer::new(Fake::always(limits(), behaviour)).write_all(items(4)).await.unwrap_err();
        let failures: Vec<_> =
            incomplete.failures().iter().map(|it| (it.attempts(), it.may_have_applied())).collect();
        assert_eq!(failures, [(attempts, true); 4], "{incomplete}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_adapter_that_reports_no_attempts_still_runs_out_of_them() {
    for behaviour in [Behaviour::Entries(vec![Some(Class::Throttled)]), Behaviour::Fail(Class::Throttled)] {
        let incomplete =
            Writer::new(Fake::always(limits(), behaviour)).write_all(items(1)).await.unwrap_err();
        assert_eq!(
            (incomplete.failures()[0].cause(), incomplete.report().requests()),
            (Cause::AttemptsExhausted, 20)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn any_cost_is_sent() {
    for cost in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        let writer =
            Writer::new(Fake::always(limits(), Behaviour::Entries(vec![None, Some(Class::Throttled)])));
        let report = writer.write_all(items(25).into_iter().map(|item| Item { cost, ..item })).await.unwrap();
        assert_eq!(report.succeeded(), 25, "{cost}");
    }
}

#[tokio::test(start_paused = true)]
async fn limits_that_nothing_fits_send_nothing() {
    let write = async |limits: Limits, bytes: usize| {
        let writer = Writer::new(Fake::always(limits, Behaviour::Entries(vec![])));
        let incomplete =
            writer.write_all(items(2).into_iter().map(|item| Item { bytes, ..item })).await.unwrap_err();
        assert!(lock(&writer.api().log).requests.is_empty());
        (incomplete.stop_reason(), incomplete.failures()[1].cause())
    };
    assert_eq!(write(Limits::new("Fake", 0), 1).await, (Some(StopReason::InvalidSetting), Cause::NotSent));
    assert_eq!(write(limits().max_bytes(5), 6).await, (None, Cause::Invalid));
    assert_eq!(write(limits(), usize::MAX).await, (None, Cause::Invalid));
}

#[tokio::test(start_paused = true)]
async fn each_class_of_entry_error_has_its_own_outcome() {
    let classes = [Class::Permanent, Class::Transient, Class::MayHaveApplied, Class::Throttled];
    let mut first = Some(Behaviour::Entries(classes.map(Some).to_vec()));
    let script = move |_: &[Item]| (Default::default(), first.take().unwrap_or(Behaviour::Entries(vec![])));
    let mut input = items(5);
    input[4].flaw = Some(Flaw::ServiceForTheEntry);
    let incomplete =
        Writer::new(Fake::new(Limits::new("Fake", 10), script)).write_all(input).await.unwrap_err();
    let causes: Vec<_> =
        incomplete.failures().iter().map(|it| (it.index(), it.cause(), it.attempts())).collect();
    assert_eq!(causes, [(0, Cause::Rejected, 1), (2, Cause::NotIdempotent, 1), (4, Cause::Invalid, 1)]);
    assert_eq!((incomplete.stop_reason(), incomplete.report().throttled()), (None, 1));
}

#[tokio::test(start_paused = true)]
async fn thousands_of_invalid_entries_behind_one_key_do_not_overflow_the_stack() {
    let flawed = |item: Item| Item { key: Some(1), flaw: (item.index > 0).then_some(Flaw::Adapter), ..item };
    let writer = Writer::new(Fake::always(limits().invalid_is_final(), Behaviour::Entries(vec![])));
    let incomplete =
        writer.max_invalid(u64::MAX).write_all(items(30_000).into_iter().map(flawed)).await.unwrap_err();
    assert_eq!(incomplete.failures().len(), 29_999);
}
