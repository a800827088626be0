//! What is sent, what is sent again, and what is reported.

use std::collections::HashMap;
use std::error::Error;

use aws_sdk_dynamodb::error::SdkError;
use aws_sdk_dynamodb::operation::batch_write_item::BatchWriteItemError;
use aws_sdk_dynamodb::types::{AttributeValue, WriteRequest};
use relent::{AfterSdk, Cause, Jitter, Policy};
use relent_dynamodb::{StopReason, Writer, write_all_with_backoff};
use relent_testkit::{Fault, Faults};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn only_the_unprocessed_item_is_sent_again() {
    let (service, client) = dynamodb();
    service.wire().inject(WRITE, Faults::script([Fault::RefuseEntries(vec![1])]));
    let report =
        write_all_with_backoff(&client, "table", ["A", "B", "C"].map(|key| put(key, 0))).await.unwrap();
    assert_eq!(keys_sent(&service.wire().requests("*")), [vec!["A", "B", "C"], vec!["B"]]);
    assert_eq!((report.succeeded(), report.requests(), report.attempts(), report.throttled()), (3, 2, 4, 1));
    assert_eq!((report.checkpoint(), report.maybe_duplicated()), (3, 0));
    assert_eq!(service.items("table").len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_whole_batch_that_comes_back_never_makes_an_oversized_request() {
    let (service, client) = dynamodb();
    service.wire().inject(WRITE, Faults::script([Fault::RefuseEntries((0..25).collect())]));
    write_all_with_backoff(&client, "table", puts(26)).await.unwrap();
    assert_eq!(service.items("table").len(), 26);
    assert!(service.wire().requests(WRITE).iter().all(|request| request.entry_count() <= 25));
}

#[tokio::test(start_paused = true)]
async fn an_item_that_is_always_unprocessed_waits_between_tries_and_comes_back() {
    let (service, client) = dynamodb();
    service.wire().inject(WRITE, Faults::always(Fault::RefuseEntries(vec![0])));
    let policy = Policy::builder().max_attempts(5).jitter(Jitter::None).build().unwrap();
    let incomplete = Writer::new(&client, "table").policy(policy).write_all([put("A", 1)]).await.unwrap_err();

    let requests = service.wire().requests(WRITE);
    assert_eq!(requests.len(), 5);
    for (pair, delay) in requests.windows(2).zip([50, 100, 200, 400]) {
        assert!(pair[1].sent_at() - pair[0].sent_at() >= ms(delay));
    }
    let failure = &incomplete.failures()[0];
    assert_eq!((failure.cause(), failure.attempts()), (Cause::AttemptsExhausted, 5));
    assert!(!failure.may_have_applied() && !failure.is_permanent());
    assert!(incomplete.report().waited() >= ms(750));
    assert!(incomplete.report().advice().is_some());
    assert_eq!(incomplete.stop_reason(), None);
    assert_eq!(incomplete.into_items(), [put("A", 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_denied_request_leaves_every_item_written_failed_or_never_sent() {
    let (service, client) = dynamodb();
    service.wire().inject(WRITE, Faults::script([Fault::None, Fault::code("AccessDeniedException")]));
    let writer = Writer::new(&client, "table").max_in_flight(1);
    let incomplete = writer.write_all(puts(60)).await.unwrap_err();

    assert_eq!(incomplete.stop_reason(), Some(StopReason::Rejected));
    assert_eq!((incomplete.report().succeeded(), service.items("table").len()), (25, 25));
    let causes: Vec<_> =
        incomplete.failures().iter().map(|failure| (failure.index(), failure.cause())).collect();
    let expected = (25..60).map(|index| (index, if index < 50 { Cause::Rejected } else { Cause::NotSent }));
    assert_eq!(causes, expected.collect::<Vec<_>>());
    assert!(incomplete.to_string().contains("AccessDeniedException"), "{incomplete}");
    assert!(incomplete.source().unwrap().is::<SdkError<BatchWriteItemError>>());
}

#[tokio::test(start_paused = true)]
async fn doubt_from_a_time_out_outlasts_later_throttles() {
    let (service, client) = dynamodb();
    service.wire().inject(WRITE, Faults::script([Fault::Hang]).or(Faults::always(Fault::Throttle)));
    let incomplete = write_all_with_backoff(&client, "table", puts(1)).await.unwrap_err();
    assert_eq!(service.wire().requests(WRITE).len(), 20);
    assert!(service.wire().requests(WRITE)[1].sent_at() >= secs(30));
    assert!(incomplete.failures()[0].may_have_applied());
    assert_eq!(incomplete.failures()[0].code(), Some("ProvisionedThroughputExceededException"));
}

#[tokio::test(start_paused = true)]
async fn a_refused_connection_leaves_no_doubt() {
    let (service, client) = dynamodb();
    service.wire().inject(WRITE, Faults::always(Fault::RefuseConnection));
    let incomplete = write_all_with_backoff(&client, "table", puts(1)).await.unwrap_err();
    assert!(!incomplete.failures()[0].may_have_applied());
}

#[tokio::test(start_paused = true)]
async fn an_oversized_item_fails_alone_and_is_never_sent() {
    let (service, client) = dynamodb();
    let mut requests = puts(24);
    requests.insert(7, relent_dynamodb::put([("pk", s("big")), ("v", s("x".repeat(401 * 1024)))]));
    let incomplete = write_all_with_backoff(&client, "table", requests).await.unwrap_err();
    assert_eq!((service.items("table").len(), service.wire().requests("*").len()), (24, 1));
    let [failure] = incomplete.failures() else { panic!("{incomplete}") };
    assert!(failure.index() == 7 && failure.is_permanent());
    assert!(failure.to_string().contains("400 KiB"), "{failure}");
}

#[tokio::test(start_paused = true)]
async fn an_item_that_only_the_service_finds_invalid_is_split_off_at_no_cost_in_attempts() {
    let (service, client) = dynamodb();
    let mut requests = puts(24);
    requests.insert(19, relent_dynamodb::put([("pk", s("bad")), ("v", AttributeValue::Ss(Vec::new()))]));
    let incomplete = Writer::new(&client, "table").policy(attempts(1)).write_all(requests).await.unwrap_err();
    assert_eq!(service.history("table").len(), 24);
    let [failure] = incomplete.failures() else { panic!("{incomplete}") };
    assert_eq!((failure.index(), failure.code()), (19, Some("ValidationException")));
    assert!(service.wire().requests(WRITE).len() <= 11);
}

#[tokio::test(start_paused = true)]
async fn malformed_requests_fail_with_their_cause() {
    let (service, client) = dynamodb();
    let deep = (0..100).fold(n(1), |inner, _| AttributeValue::L(vec![inner]));
    let requests = [
        (WriteRequest::builder().build(), "either a put or a delete"),
        (relent_dynamodb::put([("other", n(1))]), "partition key is missing"),
        (relent_dynamodb::put([("pk", s(""))]), "1 to 2,048 bytes"),
        (relent_dynamodb::put([("pk", AttributeValue::Bool(true))]), "a key must be"),
        (relent_dynamodb::put([("pk", s("k")), ("v", deep)]), "nested"),
        (relent_dynamodb::delete([("pk", s("k")), ("v", n(1))]), "beside the key"),
    ];
    let writer = Writer::new(&client, "table").key("pk", None);
    let incomplete = writer.write_all(requests.iter().map(|(request, _)| request.clone())).await.unwrap_err();
    assert_eq!(incomplete.failures().len(), requests.len());
    for (failure, (_, why)) in incomplete.failures().iter().zip(requests) {
        assert!(failure.is_permanent() && failure.to_string().contains(why), "{failure}");
    }
    assert!(service.wire().requests("*").is_empty());
}

#[tokio::test(start_paused = true)]
async fn too_many_invalid_items_stop_the_run() {
    let (_, client) = dynamodb();
    let bad = |count| (0..count).map(|_| WriteRequest::builder().build()).chain(puts(1));
    let writer = Writer::new(&client, "table").max_invalid(3);
    assert_eq!(writer.write_all(bad(3)).await.unwrap_err().stop_reason(), None);
    assert_eq!(writer.write_all(bad(4)).await.unwrap_err().stop_reason(), Some(StopReason::TooManyInvalid));
}

#[tokio::test(start_paused = true)]
async fn a_bad_setting_or_name_sends_nothing_and_hands_everything_back() {
    let (service, client) = dynamodb();
    let good = Writer::new(&client, "table");
    for (writer, why) in [
        (Writer::new(&client, "no spaces"), "table name"),
        (good.clone().max_in_flight(0), "max_in_flight"),
        (good.clone().max_rate(0), "max_rate"),
        (good.max_buffered(0, 1), "max_buffered"),
    ] {
        let incomplete = writer.write_all(puts(2)).await.unwrap_err();
        assert!(incomplete.to_string().contains(why), "{incomplete}");
        assert_eq!(incomplete.into_items(), puts(2));
    }
    assert!(service.wire().requests("*").is_empty());
}

#[tokio::test(start_paused = true)]
async fn no_items_make_no_request() {
    let (service, client) = dynamodb();
    assert_eq!(write_all_with_backoff(&client, "table", []).await.unwrap().succeeded(), 0);
    assert!(service.wire().requests("*").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_run_that_fits_one_request_makes_one_and_does_not_wait() {
    let (service, client) = dynamodb();
    let large = (0..25).map(|index| relent_dynamodb::put([("pk", s(index)), ("v", s("x".repeat(100_000)))]));
    let report = write_all_with_backoff(&client, "table", large).await.unwrap();
    assert_eq!((service.wire().requests("*").len(), report.elapsed()), (1, ms(10)));
}

#[tokio::test(start_paused = true)]
async fn items_that_swell_as_json_are_packed_by_their_size_on_the_wire() {
    let (service, client) = dynamodb();
    let swelling = |index| relent_dynamodb::put([("pk", s(index)), ("v", s("\u{1}".repeat(300_000)))]);
    let report = write_all_with_backoff(&client, "table", (0..10).map(swelling)).await.unwrap();
    assert_eq!((service.items("table").len(), report.attempts()), (10, 10));
}

#[tokio::test(start_paused = true)]
async fn short_texts_that_swell_do_not_take_a_full_request_past_16_mb() {
    let (service, client) = dynamodb();
    let texts = AttributeValue::L([2_000, 105_800].map(|length| s("\u{1}".repeat(length))).into());
    let items = (0..25).map(|index| relent_dynamodb::put([("pk", s(index)), ("v", texts.clone())]));
    write_all_with_backoff(&client, "table", items).await.unwrap();
    let first = service.wire().requests(WRITE)[0].body().to_string().len();
    assert!((15_000_000..16_000_000).contains(&first), "{first}");
}

#[tokio::test(start_paused = true)]
async fn the_raw_map_is_written_across_tables_with_capacity_summed() {
    let (service, client) = dynamodb();
    service.create_table("other", "pk", None);
    service.wire().inject(WRITE, Faults::share_of_entries(0.3, 1));
    let arn = "arn:aws:dynamodb:us-east-1:000000000000:table/other";
    let request_items = HashMap::from([("table".to_owned(), puts(40)), (arn.to_owned(), puts(30))]);
    let writer = Writer::across_tables(&client).return_consumed_capacity(true);
    let report = writer.write_request_items(request_items).await.unwrap();
    assert_eq!((service.history("table").len(), service.history("other").len()), (40, 30));
    assert_eq!(report.consumed_capacity(), Some(70.0));
}

#[tokio::test(start_paused = true)]
async fn an_echo_is_recognised_under_another_name_and_spelling() {
    let (service, client) = dynamodb();
    let echo = r#"{"UnprocessedItems":{"arn:aws:dynamodb:r:1:table/table":
        [{"PutRequest":{"Item":{"pk":{"S":"b"},"v":{"NS":["2","1000"]}}}}]}}"#;
    service.wire().inject(WRITE, Faults::script([Fault::reply(200, echo)]));
    let set = AttributeValue::Ns(vec!["1e3".into(), "2.0".into()]);
    let requests = [put("a", 1), relent_dynamodb::put([("pk", s("b")), ("v", set)])];
    write_all_with_backoff(&client, "table", requests).await.unwrap();
    assert_eq!(keys_sent(&service.wire().requests(WRITE))[1], ["b"]);
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_cannot_be_read_leaves_the_outcome_unknown() {
    let stranger = r#"{"UnprocessedItems":{"table":[{"PutRequest":{"Item":{"pk":{"S":"stranger"}}}}]}}"#;
    for body in [stranger, "<html>"] {
        let (service, client) = dynamodb();
        service.wire().inject(WRITE, Faults::always(Fault::reply(200, body)));
        let incomplete = write_all_with_backoff(&client, "table", puts(2)).await.unwrap_err();
        assert_eq!(incomplete.failures().iter().filter(|failure| failure.may_have_applied()).count(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn after_sdk_decides_what_follows_the_sdks_last_attempt() {
    for (after_sdk, fault, requests) in [
        (AfterSdk::Stop, Fault::Throttle, 4),
        (AfterSdk::RetryThrottles, Fault::Throttle, 10),
        (AfterSdk::RetryThrottles, Fault::ServerError, 4),
        (AfterSdk::RetryTransient, Fault::ServerError, 10),
    ] {
        let (service, client) = dynamodb();
        service.wire().inject(WRITE, Faults::always(fault));
        let policy = Policy::builder().max_attempts(10).after_sdk(after_sdk).build().unwrap();
        let incomplete = Writer::new(&client, "table").policy(policy).write_all(puts(3)).await.unwrap_err();
        assert_eq!(service.wire().requests(WRITE).len(), requests, "{after_sdk:?}");
        assert_eq!(incomplete.report().requests(), requests as u64);
    }
}

#[tokio::test(start_paused = true)]
async fn errors_and_reports_print_neither_keys_nor_payloads() {
    let (service, client) = dynamodb();
    let quoting = r#"{"__type":"ValidationException","message":"bad value secret"}"#;
    service.wire().inject(WRITE, Faults::always(Fault::reply(400, quoting)));
    let writer = Writer::new(&client, "table");
    let incomplete = writer.write_all([put("secret", 1)]).await.unwrap_err();
    let failure = &incomplete.failures()[0];
    let printed = format!("{incomplete} {incomplete:?} {failure} {failure:?} {writer:?}");
    assert!(printed.contains("ValidationException") && !printed.contains("secret"), "{printed}");
}

#[tokio::test(start_paused = true)]
async fn an_output_that_a_mock_puts_in_place_of_the_reply_passes() {
    use aws_sdk_dynamodb::config::interceptors::FinalizerInterceptorContextMut;
    use aws_sdk_dynamodb::config::{ConfigBag, Intercept, RuntimeComponents};
    use aws_sdk_dynamodb::operation::batch_write_item::BatchWriteItemOutput;
    use aws_smithy_runtime_api::client::interceptors::context::Output;

    /// What aws-smithy-mocks does.
    #[derive(Debug)]
    struct Mock;
    impl Intercept for Mock {
        fn name(&self) -> &'static str {
            "mock"
        }

        fn modify_before_attempt_completion(
            &self,
            context: &mut FinalizerInterceptorContextMut<'_>,
            _: &RuntimeComponents,
            _: &mut ConfigBag,
        ) -> Result<(), aws_sdk_dynamodb::error::BoxError> {
            context
                .inner_mut()
                .set_output_or_error(Ok(Output::erase(BatchWriteItemOutput::builder().build())));
            Ok(())
        }
    }
    let wire = relent_testkit::Wire::failing(Fault::reply(418, ""));
    let config = aws_sdk_dynamodb::config::Builder::from(&wire.sdk_config()).interceptor(Mock).build();
    let report =
        write_all_with_backoff(&aws_sdk_dynamodb::Client::from_conf(config), "table", puts(3)).await.unwrap();
    assert_eq!((report.requests(), report.maybe_duplicated()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn an_item_with_an_error_never_seen_before_is_blamed_once_others_get_through() {
    for bad in ["0", "24", "40"] {
        let (service, client) = dynamodb();
        let rule = move |request: &relent_testkit::Request| {
            let has_it = keys_sent(std::slice::from_ref(request))[0].iter().any(|key| key == bad);
            if has_it { Fault::code("ValidationException") } else { Fault::None }
        };
        service.wire().inject(WRITE, Faults::from_fn(rule));
        let incomplete = write_all_with_backoff(&client, "table", puts(41)).await.unwrap_err();
        let [failure] = incomplete.failures() else { panic!("{incomplete}") };
        assert!(failure.index().to_string() == bad && failure.is_permanent(), "{failure}");
        assert_eq!((incomplete.stop_reason(), service.items("table").len()), (None, 40));
    }
}

#[tokio::test(start_paused = true)]
async fn success_on_one_table_blames_no_item_of_another() {
    let (service, client) = dynamodb();
    service.create_table("other", "pk", None);
    let rule = |request: &relent_testkit::Request| match request.body()["RequestItems"].get("other") {
        Some(_) => Fault::code("ValidationException"),
        None => Fault::None,
    };
    service.wire().inject(WRITE, Faults::from_fn(rule));
    let entries = ["other", "table"].into_iter().cycle().map(str::to_owned).zip(puts(200));
    let sink = Seen::new();
    let incomplete =
        Writer::across_tables(&client).dead_letter(sink.sink()).write_all(entries).await.unwrap_err();
    assert_eq!(incomplete.stop_reason(), Some(StopReason::Rejected));
    assert_eq!((sink.len(), incomplete.report().checkpoint()), (0, 0));
    assert!(incomplete.failures().iter().all(|failure| !failure.is_permanent()));
}
