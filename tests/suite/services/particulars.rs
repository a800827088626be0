//! What is particular to one service.

use aws_sdk_s3::types::{Delete, ObjectIdentifier};
use aws_sdk_sqs::types::MessageAttributeValue;
use relent::Cause;
use relent::batch::Writer;
use relent_testkit::{BatchServices, Capacity, Fault, Faults, Limiter, Request};
use serde_json::json;

use super::*;

macro_rules! simulated {
    ($sdk:ident) => {{
        let services = BatchServices::new();
        let client = $sdk::Client::new(&services.wire().sdk_config());
        (services, client)
    }};
}

fn numbers(services: &BatchServices, operation: &str) -> Vec<usize> {
    services.accepted(operation).iter().map(number_of).collect()
}

fn request_sizes(services: &BatchServices) -> Vec<usize> {
    services.wire().requests("*").iter().map(Request::entry_count).collect()
}

fn version(key: &str, version: &str) -> ObjectIdentifier {
    ObjectIdentifier::builder().key(key).version_id(version).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_fifo_group_keeps_its_order_and_a_resend_its_deduplication_id() {
    let (services, client) = simulated!(aws_sdk_sqs);
    services.wire().inject("*", Faults::script([Fault::LoseReply]).or(Faults::share_of_entries(0.3, 1)));
    let messages = (0..300).map(|number| sqs_message(number, Some(number % 7)));
    relent_sqs::send_all_with_backoff(&client, FIFO_QUEUE, messages).await.unwrap();
    let accepted = services.accepted("SendMessageBatch");
    assert!(
        accepted.len() > 300 && accepted.iter().all(|it| it["MessageDeduplicationId"] == it["MessageBody"])
    );
    for group in 0..7 {
        assert!(accepted.iter().map(number_of).filter(|number| number % 7 == group).is_sorted());
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_fifo_message_blocks_its_group_and_a_standard_queue_ignores_groups() {
    let messages = || {
        ["0", "\u{1}", "2", "3"]
            .into_iter()
            .zip([1, 1, 1, 2])
            .map(|(body, group)| sqs_message(body, Some(group)))
    };
    for (queue, stored, causes) in [
        (FIFO_QUEUE, vec![0, 3], vec![Cause::Invalid, Cause::Blocked]),
        (QUEUE, vec![0, 2, 3], vec![Cause::Invalid]),
    ] {
        let (services, client) = simulated!(aws_sdk_sqs);
        let incomplete = relent_sqs::send_all_with_backoff(&client, queue, messages()).await.unwrap_err();
        assert_eq!(incomplete.failures().iter().map(|it| it.cause()).collect::<Vec<_>>(), causes);
        assert_eq!(numbers(&services, "SendMessageBatch"), stored);
    }
}

#[tokio::test(start_paused = true)]
async fn an_sqs_request_is_filled_to_the_byte_with_attributes_counted() {
    for (extra, sizes) in [(0, vec![2]), (1, vec![1, 1])] {
        let (services, client) = simulated!(aws_sdk_sqs);
        let mut message = relent_sqs::message("é".repeat(((1 << 19) - 12) / 2));
        let value = MessageAttributeValue::builder().data_type("String").string_value("v".repeat(2 + extra));
        message.message_attributes = Some([("name".to_owned(), value.build().unwrap())].into());
        relent_sqs::send_all_with_backoff(&client, QUEUE, [message.clone(), message]).await.unwrap();
        assert_eq!(request_sizes(&services), sizes);
    }
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_a_reply_leaves_out_or_fails_for_an_unknown_reason_is_in_doubt() {
    let (services, client) = simulated!(aws_sdk_sqs);
    let failed = |id, code, is_senders| json!({ "Id": id, "Code": code, "SenderFault": is_senders });
    let reply = json!({
        "Successful": [{ "Id": "0", "MessageId": "m", "MD5OfMessageBody": "" }],
        "Failed": [failed("2", "Novel", false), failed("3", "KMS.DisabledException", true), failed("4", "KMS.ThrottlingException", true)],
    });
    services.wire().inject("*", Faults::script([Fault::reply(200, reply)]));
    let messages = (0..5).map(|number| sqs_message(number, None));
    let incomplete = relent_sqs::send_all_with_backoff(&client, QUEUE, messages).await.unwrap_err();
    assert_eq!(numbers(&services, "SendMessageBatch"), [1, 2, 4]);
    assert_eq!((incomplete.report().maybe_duplicated(), incomplete.report().throttled()), (2, 1));
    assert_eq!((incomplete.failures()[0].index(), incomplete.failures()[0].cause()), (3, Cause::Rejected));
}

#[tokio::test(start_paused = true)]
async fn kms_throttling_of_a_request_is_throttling_in_each_services_spelling() {
    let (services, client) = simulated!(aws_sdk_sqs);
    let headers = vec![("x-amzn-query-error".to_owned(), "KMS.ThrottlingException;Sender".to_owned())];
    let fault = Fault::Reply {
        status: 400,
        headers,
        body: json!({ "__type": "com.amazonaws.sqs#KmsThrottled" }).to_string(),
    };
    services.wire().inject("*", Faults::script(vec![fault; 5]));
    let report = relent_sqs::send_all_with_backoff(&client, QUEUE, [sqs_message(0, None)]).await.unwrap();
    assert_eq!(report.throttled(), 5);

    let (services, client) = simulated!(aws_sdk_sns);
    services.wire().inject("*", Faults::script(vec![Fault::code("KMSThrottling"); 5]));
    let report = relent_sns::publish_all_with_backoff(&client, TOPIC, [sns_message(0, None)]).await.unwrap();
    assert_eq!(report.throttled(), 5);
}

#[tokio::test(start_paused = true)]
async fn the_size_limit_of_a_topic_is_a_setting() {
    let (services, client) = simulated!(aws_sdk_sns);
    let messages = [400, 600, 1, 1_001].map(|bytes| relent_sns::message("x".repeat(bytes)));
    let writer = Writer::new(relent_sns::PublishMessages::new(&client, TOPIC).max_message_bytes(1_000));
    let incomplete = writer.write_all(messages).await.unwrap_err();
    assert_eq!((request_sizes(&services), incomplete.failures()[0].index()), (vec![2, 1], 3));

    // A setting above the topic's real limit costs only requests.
    let writer = Writer::new(relent_sns::PublishMessages::new(&client, TOPIC).max_message_bytes(1 << 20));
    let messages = [200 << 10, 200 << 10, 300 << 10].map(|bytes| relent_sns::message("x".repeat(bytes)));
    let incomplete = writer.write_all(messages).await.unwrap_err();
    assert_eq!(
        (incomplete.report().succeeded(), incomplete.failures()[0].code()),
        (2, Some("BatchRequestTooLong"))
    );
}

#[tokio::test(start_paused = true)]
async fn firehoses_service_unavailable_slows_the_writer_to_the_byte_limit() {
    let (services, client) = simulated!(aws_sdk_firehose);
    services.wire().keep_data(false);
    services.wire().limit("PutRecordBatch", Limiter::new().total(Capacity::bucket(1_024.0, secs(1))));
    let records =
        (0..5_000).map(|number| relent_firehose::record(vec![b'x'; [300, 2_000, 10_000][number % 3]]));
    let report = relent_firehose::put_all_with_backoff(&client, "stream", records).await.unwrap();
    let floor = 5_000.0 * 4_100.0 / 1_048_576.0 - 1.0;
    assert!(report.throttled() > 0 && report.maybe_duplicated() == 0, "{report}");
    assert!(report.elapsed().as_secs_f64() < floor * 1.15 && report.attempts() < 5_750, "{report}");
}

#[tokio::test(start_paused = true)]
async fn s3_takes_versions_of_one_key_together_and_a_repeat_apart() {
    let (services, client) = simulated!(aws_sdk_s3);
    services.wire().inject("*", Faults::script([Fault::RefuseEntries(vec![1])]));
    let objects = [version("k", "1"), version("k", "2"), relent_s3::object("k"), version("k", "1")];
    relent_s3::delete_all_with_backoff(&client, "bucket", objects).await.unwrap();
    let mut versions: Vec<_> =
        services.accepted("DeleteObjects").iter().map(|it| it["VersionId"].to_string()).collect();
    versions.sort();
    assert_eq!((request_sizes(&services)[0], versions.join(" ")), (3, r#""1" "1" "2" null"#.to_owned()));
}

#[tokio::test(start_paused = true)]
async fn an_s3_key_stays_text_and_one_that_xml_cannot_carry_is_still_deleted() {
    let (services, client) = simulated!(aws_sdk_s3);
    let in_xml = ["</Key><Key>b", "a&amp;b", " spaced ", "line\r\nbreak\t", "\u{85}\u{2028}€"];
    let by_url = ["bell\u{7}+ ?", "\u{ffff}"];
    let objects = in_xml.into_iter().chain(by_url).map(relent_s3::object);
    let report = relent_s3::delete_all_with_backoff(&client, "bucket", objects).await.unwrap();
    let keys = |operation| {
        services
            .accepted(operation)
            .iter()
            .map(|it| it["Key"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (keys("DeleteObjects"), keys("DeleteObject")),
        (in_xml.map(String::from).into(), by_url.map(String::from).into())
    );
    assert_eq!(report.attempts(), 7);
}

#[tokio::test(start_paused = true)]
async fn a_denied_s3_key_fails_alone_and_is_not_called_invalid() {
    let (services, client) = simulated!(aws_sdk_s3);
    let reply = "<DeleteResult><Error><Key>0</Key><Code>AccessDenied</Code></Error><Deleted><Key>1</Key></Deleted></DeleteResult>";
    services.wire().inject("DeleteObjects", Faults::script([Fault::reply(200, reply)]));
    services.wire().inject("DeleteObject", Faults::always(Fault::Error(403, "AccessDenied".into())));
    let objects = ["0", "1", "\u{1}", "3"].map(relent_s3::object);
    let incomplete = relent_s3::delete_all_with_backoff(&client, "bucket", objects).await.unwrap_err();
    let failures: Vec<_> = incomplete.failures().iter().map(|it| (it.index(), it.cause())).collect();
    assert_eq!(
        (failures, incomplete.stop_reason()),
        (vec![(0, Cause::Rejected), (2, Cause::Rejected)], None)
    );
}

#[tokio::test(start_paused = true)]
async fn each_services_raw_reply_can_be_finished() {
    let services = BatchServices::new();
    let (config, url) = (services.wire().sdk_config(), QUEUE);
    let refuse_one = || services.wire().inject("*", Faults::script([Fault::RefuseEntries(vec![1])]));
    // The raw call's ids are the caller's own.
    macro_rules! drains {
        ($case:ident $(. $id:ident)?, $raw:expr) => {{
            let entries: Vec<_> = (0..3)
                .map(|number| ($case::entry(number, number), format!("mine-{number}")))
                .map(|entry| {
                    $(let entry = { let mut entry = entry; entry.0.$id = entry.1.clone(); entry };)?
                    entry.0
                })
                .collect();
            refuse_one();
            let reply = $raw(Some(entries.clone())).send().await.unwrap();
            let report = Writer::new($case::api(&config)).drain(entries, reply).await.unwrap();
            assert_eq!((numbers(&services, $case::OPERATION), report.attempts()), (vec![0, 2, 1], 4));
        }};
    }
    let sqs = aws_sdk_sqs::Client::new(&config);
    drains!(SqsSend.id, |it| sqs.send_message_batch().queue_url(url).set_entries(it));
    drains!(SqsDelete.id, |it| sqs.delete_message_batch().queue_url(url).set_entries(it));
    drains!(SqsVisibility.id, |it| sqs.change_message_visibility_batch().queue_url(url).set_entries(it));
    let sns = aws_sdk_sns::Client::new(&config);
    drains!(Sns.id, |it| sns.publish_batch().topic_arn(TOPIC).set_publish_batch_request_entries(it));
    let firehose = aws_sdk_firehose::Client::new(&config);
    drains!(Firehose, |it| firehose.put_record_batch().delivery_stream_name("stream").set_records(it));
    drains!(EventBridge, |it| aws_sdk_eventbridge::Client::new(&config).put_events().set_entries(it));
    let s3 = aws_sdk_s3::Client::new(&config);
    drains!(S3, |it| s3
        .delete_objects()
        .bucket("bucket")
        .delete(Delete::builder().set_objects(it).build().unwrap()));
}

#[tokio::test(start_paused = true)]
async fn each_services_audit_sends_nothing_and_can_take_a_writer() {
    let services = BatchServices::new();
    let config = services.wire().sdk_config();
    let audits = [
        relent_sqs::audit(&aws_sdk_sqs::Client::new(&config)).await,
        relent_sns::audit(&aws_sdk_sns::Client::new(&config)).await,
        relent_firehose::audit(&aws_sdk_firehose::Client::new(&config)).await,
        relent_eventbridge::audit(&aws_sdk_eventbridge::Client::new(&config)).await,
        relent_s3::audit(&aws_sdk_s3::Client::new(&config)).await,
    ];
    for audit in audits.map(Result::unwrap) {
        assert_eq!(audit.worst_case().attempts(), 3);
        assert_eq!(
            audit.under_writer(&Writer::new(S3::api(&config)).policy(attempts(9))).worst_case().attempts(),
            9
        );
    }
    assert!(services.wire().requests("*").is_empty());
}
