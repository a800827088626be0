//! The public side of the engine: tags, closures, and the conformance check.

use futures_util::stream;
use relent::batch::{BatchError, BatchResult, Failure, Limits, SourceFailed, StopReason, Writer, from_fn};
use relent::{Cause, Class};
use relent_testkit::{BatchServices, Conformance, Fault, Faults};

use crate::services::{QUEUE, number_of, sqs_message};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_tag_comes_back_with_its_failure_and_with_the_checkpoint() {
    let (service, client) = dynamodb();
    service.wire().inject(WRITE, Faults::share_of_entries(0.3, 1));
    let entries = || {
        (0..200)
            .map(|index| (if index == 150 { put("", 0) } else { put(index, 0) }, format!("offset {index}")))
    };
    let seen = Seen::new();
    let progress = seen.clone();
    let writer = relent_dynamodb::Writer::new(&client, "table").on_progress(move |report| {
        progress.push((report.checkpoint(), report.checkpoint_tag::<String>().cloned()))
    });

    let incomplete = writer.write_all_tagged(entries()).await.unwrap_err();
    assert_eq!(incomplete.failures()[0].tag::<String>().unwrap(), "offset 150");
    assert_eq!((incomplete.failures()[0].tag::<u64>(), incomplete.report().checkpoint()), (None, 150));
    assert!(!format!("{incomplete:?}").contains("offset"));

    let letters = Seen::<Failure<_>>::new();
    writer.dead_letter(letters.sink()).write_stream_tagged(&mut stream::iter(entries())).await.unwrap_err();
    assert_eq!(letters.all()[0].tag::<String>().unwrap(), "offset 150");
    assert_eq!(seen.all().last().unwrap().0, 200);
    for (checkpoint, tag) in seen.all() {
        assert_eq!(tag, checkpoint.checked_sub(1).map(|last| format!("offset {last}")));
    }
}

#[tokio::test(start_paused = true)]
async fn entries_that_were_never_sent_keep_their_tags() {
    let (service, client) = kinesis(1);
    service.wire().inject("*", Faults::always(Fault::code("AccessDeniedException")));
    let writer = relent_kinesis::Writer::new(&client, "stream");
    let incomplete = writer.put_all_tagged(records(6_000, 9).into_iter().zip(0usize..)).await.unwrap_err();
    assert_eq!(incomplete.failures()[5_999].cause(), Cause::NotSent);
    assert!(incomplete.failures().iter().all(|failure| failure.tag() == Some(&failure.index())));
}

#[tokio::test(start_paused = true)]
async fn a_dead_source_stops_a_run_that_dead_letters_bad_rows() {
    let ((service, client), bad_rows) = (dynamodb(), Seen::new());
    let dead = anyhow::Error::new(SourceFailed::new("disk gone")).context("cannot read");
    let mut rows = stream::iter([
        Ok(put(0, 0)),
        Err(anyhow::anyhow!("bad row")),
        Ok(put(2, 0)),
        Err(dead),
        Ok(put(4, 0)),
    ]);
    let writer = relent_dynamodb::Writer::new(&client, "table").dead_letter_input_errors(bad_rows.sink());
    let incomplete = writer.write_stream(&mut rows).await.unwrap_err();
    assert_eq!(
        (incomplete.stop_reason(), incomplete.report().checkpoint()),
        (Some(StopReason::InputError), 3)
    );
    assert_eq!((bad_rows.len(), service.items("table").len()), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_closure_can_give_order_and_requests_of_their_own() {
    let requests = Seen::new();
    let seen = requests.clone();
    let api = from_fn(Limits::new("Store", 10), move |rows: Vec<u8>, _| {
        seen.push(rows.clone());
        std::future::ready(Ok(vec![Ok(()); rows.len()]))
    });
    let api = api.with_describe(|row, info| {
        if *row == 99 {
            info.alone()
        } else {
            info.order_key([row % 2])
        };
        Ok(())
    });
    Writer::new(api).write_all([0, 1, 2, 99]).await.unwrap();
    assert_eq!(requests.all(), [vec![0, 1], vec![99], vec![2]]);
}

/// An SQS adapter that is right but for what `spoil` does to its results.
async fn check_spoilt(max_entries: usize, spoil: fn(BatchResult<()>, usize) -> BatchResult<()>) {
    use relent::batch::BatchApi;

    let services = BatchServices::new();
    let sound =
        relent_sqs::SendMessages::new(&aws_sdk_sqs::Client::new(&services.wire().sdk_config()), QUEUE);
    let api = from_fn(Limits::new("Spoilt", max_entries), move |messages: Vec<_>, attempt| {
        let sound = sound.clone();
        async move {
            let results = sound.send(&messages, &attempt).await;
            spoil(results.map(|results| results.into_iter().map(|it| it.map(drop)).collect()), messages.len())
        }
    });
    let stored = async || services.accepted("SendMessageBatch").iter().map(number_of).collect();
    let inject = |fault| services.wire().inject("*", Faults::script([fault]));
    Conformance::new(api, |number| sqs_message(number, None)).check(inject, stored).await;
}

#[test]
fn the_conformance_check_names_each_kind_of_faulty_adapter() {
    type Spoil = fn(BatchResult<()>, usize) -> BatchResult<()>;
    fn is(class: Class) -> impl Fn(&BatchError) -> bool {
        move |error| error.class() == class
    }
    let cases: [(usize, Spoil, &str); 6] = [
        (11, |results, _| results, "a full request"),
        (10, |results, count| results.map(|_| vec![Ok(()); count]), "exactly the entries that were stored"),
        (
            10,
            |results, _| results.map(|it| it.into_iter().rev().collect()),
            "exactly the entries that were stored",
        ),
        (10, |results, count| results.or_else(|_| Ok(vec![Ok(()); count])), "a throttled request"),
        (
            10,
            |results, count| {
                if results.as_ref().is_err_and(is(Class::MayHaveApplied)) {
                    Ok(vec![Ok(()); count])
                } else {
                    results
                }
            },
            "must not pass",
        ),
        (
            10,
            |results, _| {
                results.map(|it| it.into_iter().map(|it| it.map_err(|_| BatchError::invalid("no"))).collect())
            },
            "class Throttled",
        ),
    ];
    for (max_entries, spoil, expected) in cases {
        let panic =
            std::panic::catch_unwind(|| in_paused_time(check_spoilt(max_entries, spoil))).unwrap_err();
        assert!(
            panic.downcast_ref::<String>().unwrap().contains(expected),
            "{:?}",
            panic.downcast_ref::<String>()
        );
    }
    in_paused_time(check_spoilt(10, |results, _| results));
}
