//! Outages, deadlines, budgets and cancellation.

use aws_config::retry::RetryConfig;
use relent::{Breaker, Budget, CancellationToken, Cause, Deadline, Jitter, Policy};
use relent_dynamodb::{StopReason, Writer, write_all_with_backoff};
use relent_testkit::{Fault, Faults};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn an_outage_costs_a_batch_exactly_the_clients_attempts() {
    for (retries, expected) in [
        (RetryConfig::standard().with_max_attempts(5), 5),
        (RetryConfig::adaptive().with_max_attempts(6), 6),
        (RetryConfig::disabled(), 1),
    ] {
        for fault in [Fault::ServerError, Fault::RefuseConnection, Fault::Hang] {
            let (service, _) = dynamodb();
            service.wire().inject("*", Faults::always(fault));
            let client = dynamodb_client(service.wire(), retries.clone());
            let incomplete = write_all_with_backoff(&client, "table", puts(25)).await.unwrap_err();
            assert_eq!(service.wire().requests("*").len(), expected);
            assert_eq!(incomplete.report().sdk_retries(), expected as u64 - 1);
            assert!(incomplete.failures().iter().all(|failure| failure.cause() == Cause::SdkGaveUp));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_run_that_meets_a_lasting_outage_stops_within_400_requests() {
    for (healthy, fault) in [(0, Fault::ServerError), (600, Fault::ServerError), (600, Fault::Hang)] {
        let (service, client) = dynamodb();
        service.wire().keep_data(false);
        let mut seen = 0;
        let outage = fault.clone();
        service.wire().inject(
            WRITE,
            Faults::from_fn(move |_| {
                seen += 1;
                if seen > healthy { outage.clone() } else { Fault::None }
            }),
        );
        let incomplete = write_all_with_backoff(&client, "table", puts(50_000)).await.unwrap_err();
        let failed_requests = service.wire().requests(WRITE).len() - healthy;
        assert!(failed_requests <= 400, "{fault:?} after {healthy}: {failed_requests}");
        assert_eq!(incomplete.stop_reason(), Some(StopReason::RepeatedFailures));
        assert_eq!(incomplete.report().succeeded() as usize + incomplete.failures().len(), 50_000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_that_closes_is_waited_for_but_not_for_ever() {
    for (closed_for, finishes) in [(secs(10), true), (secs(3_600), false)] {
        let (service, client) = dynamodb();
        service.set_write_capacity("table", 500);
        let run = tokio::spawn(write_all_with_backoff(&client, "table", puts(4_000)));
        for (after, units) in [(secs(2), 0), (closed_for, 500)] {
            tokio::time::sleep(after).await;
            service.set_write_capacity("table", units);
        }
        let outcome = run.await.unwrap();
        let report = outcome.as_ref().unwrap_or_else(|incomplete| incomplete.report());
        assert_eq!(outcome.is_ok(), finishes, "{report}");
        assert!(
            report.requests() < 700 && report.elapsed() < secs(if finishes { 40 } else { 600 }),
            "{report}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn when_our_cap_stops_the_sdk_only_the_exhausted_entries_fail() {
    let (service, client) = dynamodb();
    let [refuse_first, accept] = [vec![0], vec![]].map(Fault::RefuseEntries);
    // "old" comes back once, and then shares its last attempt with the third write to "k".
    service.wire().inject(WRITE, Faults::script([refuse_first, accept, Fault::ServerError]));
    let policy = Policy::builder().max_attempts(2).initial_delay(ms(1)).build().unwrap();
    let writer = Writer::new(&client, "table").key("pk", None).policy(policy).max_in_flight(1);
    let incomplete =
        writer.write_all([put("old", 0), put("k", 1), put("k", 2), put("k", 3)]).await.unwrap_err();
    let sent = keys_sent(&service.wire().requests(WRITE));
    assert_eq!(sent, [vec!["old", "k"], vec!["k"], vec!["old", "k"], vec!["k"]]);
    assert_eq!(incomplete.into_items(), [put("old", 0)]);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_never_answers_ends_by_the_deadline_with_the_outcome_unknown() {
    let (service, client) = dynamodb();
    service.wire().inject("*", Faults::always(Fault::Hang));
    let writer = Writer::new(&client, "table").deadline(Deadline::after(secs(2)));
    let incomplete = writer.write_all(puts(3)).await.unwrap_err();
    assert_eq!(
        (incomplete.stop_reason(), incomplete.report().elapsed()),
        (Some(StopReason::Deadline), secs(2))
    );
    assert!(incomplete.failures().iter().all(|failure| failure.may_have_applied()));

    let looking_up = Writer::new(&client, "table").deadline(Deadline::after(secs(2))).write_all(puts(60));
    assert_eq!(looking_up.await.unwrap_err().report().elapsed(), secs(2));
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_would_pass_the_deadline_is_not_begun() {
    let (service, client) = dynamodb();
    service.wire().inject(WRITE, Faults::always(Fault::RefuseEntries(vec![0])));
    let policy = Policy::builder().initial_delay(secs(5)).jitter(Jitter::None).build().unwrap();
    let writer = Writer::new(&client, "table").policy(policy).deadline(Deadline::after(secs(4)));
    let incomplete = writer.write_all(puts(1)).await.unwrap_err();
    assert_eq!(
        (incomplete.stop_reason(), incomplete.report().elapsed()),
        (Some(StopReason::Deadline), ms(10))
    );
}

#[tokio::test(start_paused = true)]
async fn the_servers_guidance_is_a_lower_bound_on_the_wait() {
    let (service, _) = dynamodb();
    let headers = vec![("retry-after".to_owned(), "7".to_owned())];
    service.wire().inject(WRITE, Faults::script([Fault::Reply { status: 429, headers, body: "{}".into() }]));
    let client = dynamodb_client(service.wire(), RetryConfig::disabled());
    write_all_with_backoff(&client, "table", puts(1)).await.unwrap();
    assert!(service.wire().requests(WRITE)[1].sent_at() >= secs(7));
}

#[tokio::test(start_paused = true)]
async fn a_budget_bounds_our_retries_and_the_sdks_together() {
    let (service, client) = dynamodb();
    let faults = Faults::script([Fault::RefuseEntries(vec![0])]).or(Faults::always(Fault::Throttle));
    service.wire().inject(WRITE, faults);
    let budget = Budget::new(3);
    let incomplete =
        Writer::new(&client, "table").budget(budget.clone()).write_all(puts(2)).await.unwrap_err();
    assert_eq!((service.wire().requests(WRITE).len(), budget.remaining()), (4, 0));
    assert_eq!(incomplete.failures()[0].cause(), Cause::BudgetEmpty);
}

#[tokio::test(start_paused = true)]
async fn cancellation_lets_what_is_in_flight_settle_and_sends_no_more() {
    let (service, client) = dynamodb();
    service.wire().set_round_trip(ms(100));
    service.wire().inject(WRITE, Faults::script([Fault::None, Fault::None, Fault::ServerError]));
    let signal = CancellationToken::new();
    let writer = Writer::new(&client, "table").key("pk", None).cancel_on(signal.clone());
    let run = tokio::spawn(writer.write_all(puts(500)));
    // The third round trip has two requests, of which one fails.
    tokio::time::sleep(ms(250)).await;
    signal.cancel();
    let incomplete = run.await.unwrap().unwrap_err();
    assert_eq!(incomplete.stop_reason(), Some(StopReason::Cancelled));
    let sizes: Vec<usize> =
        service.wire().requests(WRITE).iter().map(|request| request.entry_count()).collect();
    assert_eq!((sizes.len(), incomplete.report().succeeded()), (4, (sizes[0] + sizes[1] + sizes[3]) as u64));
    let unsent = incomplete.failures().iter().filter(|failure| failure.cause() == Cause::NotSent);
    assert_eq!(unsent.count(), 500 - sizes.iter().sum::<usize>());
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_stops_a_writer_and_a_probe_closes_it() {
    let (service, client) = dynamodb();
    service.wire().inject(WRITE, Faults::always(Fault::ServerError));
    let breaker = Breaker::builder().min_calls(2).open_for(secs(60)).build().unwrap();
    let writer = Writer::new(&client, "table").key("pk", None).breaker(breaker.clone());
    assert_eq!(writer.write_all(puts(500)).await.unwrap_err().stop_reason(), Some(StopReason::BreakerOpen));
    assert_eq!(writer.write_all(puts(1)).await.unwrap_err().report().requests(), 0);

    service.wire().inject(WRITE, Faults::none());
    tokio::time::sleep(secs(60)).await;
    writer.write_all(puts(500)).await.unwrap();
    assert!(!breaker.is_open());
}

#[tokio::test(start_paused = true)]
async fn entries_cut_off_in_the_sdks_backoff_say_what_it_was_retrying() {
    for (fault, words) in [(Fault::Throttle, "a throttled request"), (Fault::ServerError, "a failed request")]
    {
        let (service, _) = dynamodb();
        service.wire().inject("*", Faults::always(fault));
        let retries = aws_config::retry::RetryConfig::standard()
            .with_max_attempts(20)
            .with_use_static_exponential_base(true);
        let writer = Writer::new(&dynamodb_client(service.wire(), retries), "table");
        let incomplete =
            writer.deadline(relent::Deadline::after(ms(500))).write_all(puts(1)).await.unwrap_err();
        assert!(incomplete.to_string().contains(words), "{incomplete}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_that_only_throttles_does_not_open_the_breaker() {
    let (service, client) = dynamodb();
    service.set_write_capacity("table", 500);
    let breaker = Breaker::default();
    let run = |run: usize| {
        let items = (0..100).map(move |index| put(run * 100 + index, 0));
        Writer::new(&client, "table").breaker(breaker.clone()).write_all(items)
    };
    futures_util::future::try_join_all((0..100).map(run)).await.unwrap();
    assert_eq!(service.items("table").len(), 10_000);
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_its_deadline_cuts_off_tells_the_breaker() {
    let (service, client) = dynamodb();
    service.wire().inject(WRITE, Faults::always(Fault::Hang));
    let breaker = Breaker::builder().min_calls(1).build().unwrap();
    let writer = Writer::new(&client, "table").breaker(breaker.clone());
    writer.deadline(Deadline::after(secs(1))).write_all(puts(1)).await.unwrap_err();
    assert!(breaker.is_open());
}

#[tokio::test(start_paused = true)]
async fn a_sink_that_hangs_does_not_outlast_a_cancellation() {
    let (service, client) = dynamodb();
    service.wire().inject(WRITE, Faults::script([Fault::RefuseEntries(vec![0])]));
    let signal = CancellationToken::new();
    let writer = Writer::new(&client, "table").policy(attempts(1)).cancel_on(signal.clone());
    let run = tokio::spawn(
        writer.dead_letter(|_| std::future::pending::<std::io::Result<()>>()).write_all(puts(2)),
    );
    tokio::time::sleep(secs(1)).await;
    signal.cancel();
    let incomplete = tokio::time::timeout(secs(6), run).await.unwrap().unwrap().unwrap_err();
    assert_eq!(incomplete.into_items(), puts(1));
}
