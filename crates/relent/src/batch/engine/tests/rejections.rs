//! Finding the entry that makes a request invalid, and blaming none without evidence.

use super::fake::*;
use crate::batch::StopReason;
use crate::batch::api::{BatchError, Blame};
use crate::batch::writer::Writer;
use crate::{Cause, Class};

fn blaming(blame: Blame) -> BatchError {
    BatchError::new(Class::Permanent).with_blame(blame)
}

#[tokio::test(start_paused = true)]
async fn one_bad_entry_fails_alone_wherever_it_is_and_the_search_costs_no_attempts() {
    for flaw in [Flaw::ServiceForTheRequest, Flaw::ServiceVaguely] {
        for bad in 0..10 {
            let (writer, mut input) = (Writer::new(Fake::always(limits(), ACCEPT)), items(10));
            input[bad].flaw = Some(flaw);
            let incomplete = writer.write_all(input).await.unwrap_err();
            assert_eq!(
                (causes(&incomplete), incomplete.failures()[0].index()),
                (vec![(Cause::Invalid, 0)], bad)
            );
            assert!(sizes(&writer)[1] == 5 && sizes(&writer).len() <= 10, "{:?}", sizes(&writer));
            let goes_one_at_a_time = times(&writer)[1] < times(&writer)[2];
            assert_eq!(goes_one_at_a_time, flaw == Flaw::ServiceVaguely);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejection_of_everything_stops_the_run_soon_and_blames_no_entry() {
    for (count, most_requests) in [(1, 1), (10, 19), (500, 80)] {
        let writer = Writer::new(Fake::always(limits(), Behaviour::FailWith(blaming(Blame::Unknown))));
        let incomplete = writer.write_all(items(count)).await.unwrap_err();
        assert_eq!(incomplete.stop_reason(), Some(StopReason::Rejected));
        assert!(causes(&incomplete).iter().all(|(cause, _)| *cause != Cause::Invalid));
        assert!(incomplete.report().requests() <= most_requests, "{incomplete}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_is_rejected_alone_waits_for_later_input_to_judge_it() {
    use futures_util::StreamExt;
    let mut input = items(2);
    input[0].flaw = Some(Flaw::ServiceVaguely);
    let slowly = async |item| (tokio::time::sleep(ms(500)).await, item).1;
    let mut source = Box::pin(futures_util::stream::iter(input).then(slowly));
    let incomplete = Writer::new(Fake::always(limits(), ACCEPT)).write_stream(&mut source).await.unwrap_err();
    assert_eq!((causes(&incomplete), incomplete.stop_reason()), (vec![(Cause::Invalid, 0)], None));
}

#[tokio::test(start_paused = true)]
async fn a_failed_condition_is_final_and_is_no_sign_of_congestion() {
    let fake = Fake::always(limits(), Behaviour::EntryErrors(vec![Some(blaming(Blame::Condition)); 10]));
    let incomplete = Writer::new(fake).write_all(items(5_000)).await.unwrap_err();
    assert_eq!(causes(&incomplete), [(Cause::ConditionFailed, 1); 5_000]);
    assert!(incomplete.report().elapsed() < ms(1_000), "{incomplete}");
}

#[tokio::test(start_paused = true)]
async fn entries_that_did_not_fit_the_reply_go_again_at_once_and_for_free() {
    let cut = Some(BatchError::new(Class::Transient).with_blame(Blame::ReplySize));
    let once = crate::Policy::builder().max_attempts(1).build().unwrap();
    let fits_one = Behaviour::EntryErrors(vec![None, cut.clone(), cut.clone()]);
    let writer = Writer::new(Fake::always(limits(), fits_one)).policy(once.clone());
    writer.write_all(items(3)).await.unwrap();
    assert_eq!((sizes(&writer), times(&writer)), (vec![3, 2, 1], vec![0, 10, 20]));

    let fits_none = Writer::new(Fake::always(limits(), Behaviour::EntryErrors(vec![cut]))).policy(once);
    assert_eq!(causes(&fits_none.write_all(items(1)).await.unwrap_err()), [(Cause::AttemptsExhausted, 1)]);
}
