//! Each service on LocalStack, with 30% of entries withheld, read back from where the entries end up.

use std::collections::HashMap;

use aws_config::SdkConfig;
use aws_sdk_s3::types::{BucketVersioningStatus, ObjectIdentifier, VersioningConfiguration};
use aws_sdk_sqs::types::{Message, QueueAttributeName};
use relent::Cause;
use relent_testkit::Faults;

use super::*;

const COUNT: usize = 200;
const GROUPS: usize = 6;

fn withholding() -> SdkConfig {
    let (wire, config) = real_server(LOCALSTACK);
    wire.inject("*", Faults::share_of_entries(0.3, 1));
    config
}

struct Queue {
    client: aws_sdk_sqs::Client,
    url: String,
    arn: String,
}

impl Queue {
    async fn create(config: &SdkConfig, is_fifo: bool) -> Self {
        let (client, name) =
            (aws_sdk_sqs::Client::new(config), unique("queue") + if is_fifo { ".fifo" } else { "" });
        let attributes = is_fifo.then(|| [(QueueAttributeName::FifoQueue, "true".to_owned())].into());
        let url = client
            .create_queue()
            .queue_name(&name)
            .set_attributes(attributes)
            .send()
            .await
            .unwrap()
            .queue_url
            .unwrap();
        Self { client, url, arn: format!("arn:aws:sqs:us-east-1:000000000000:{name}") }
    }

    async fn receive(&self, wait: i32) -> Vec<Message> {
        let request = self
            .client
            .receive_message()
            .queue_url(&self.url)
            .max_number_of_messages(10)
            .wait_time_seconds(wait);
        request.visibility_timeout(600).send().await.unwrap().messages.unwrap_or_default()
    }

    /// The bodies in the order received, once `count` have come and no more do.
    async fn read(&self, count: usize) -> Vec<String> {
        let mut bodies = Vec::new();
        loop {
            let messages = self.receive(if bodies.len() < count { 20 } else { 1 }).await;
            if messages.is_empty() {
                return bodies;
            }
            let handles = messages.iter().map(|message| deletion(message.receipt_handle().unwrap()));
            relent_sqs::delete_all_with_backoff(&self.client, &self.url, handles).await.unwrap();
            bodies.extend(messages.into_iter().map(|message| message.body.unwrap()));
        }
    }

    async fn count(&self, attribute: QueueAttributeName) -> usize {
        let reply = self
            .client
            .get_queue_attributes()
            .queue_url(&self.url)
            .attribute_names(attribute.clone())
            .send()
            .await;
        reply.unwrap().attributes.unwrap()[&attribute].parse().unwrap()
    }
}

#[track_caller]
fn assert_each_once(bodies: &[String], is_fifo: bool) {
    let mut numbers: Vec<usize> = bodies.iter().map(|body| body.parse().unwrap()).collect();
    assert!(
        !is_fifo || (0..GROUPS).all(|group| numbers.iter().filter(|it| *it % GROUPS == group).is_sorted())
    );
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter(0..COUNT));
}

fn s3_client(config: &SdkConfig) -> aws_sdk_s3::Client {
    aws_sdk_s3::Client::from_conf(aws_sdk_s3::config::Builder::from(config).force_path_style(true).build())
}

async fn create_bucket(client: &aws_sdk_s3::Client) -> String {
    let bucket = unique("bucket");
    client.create_bucket().bucket(&bucket).send().await.unwrap();
    bucket
}

#[tokio::test]
#[ignore = "needs LocalStack"]
async fn sqs_messages_arrive_once_and_are_deleted() {
    for is_fifo in [false, true] {
        let queue = Queue::create(&withholding(), is_fifo).await;
        let messages = (0..COUNT).map(|number| sqs_message(number, is_fifo.then_some(number % GROUPS)));
        let report = relent_sqs::send_all_with_backoff(&queue.client, &queue.url, messages).await.unwrap();
        assert!(report.throttled() > 30);
        assert_each_once(&queue.read(COUNT).await, is_fifo);
        assert_eq!(queue.count(QueueAttributeName::ApproximateNumberOfMessagesNotVisible).await, 0);
    }
}

#[tokio::test]
#[ignore = "needs LocalStack"]
async fn sqs_visibility_changes_apply_and_bad_entries_fail_alone() {
    let queue = Queue::create(&real_server(LOCALSTACK).1, false).await;
    let messages = (0..30)
        .map(|number| sqs_message(if number == 4 { "\u{1}".into() } else { number.to_string() }, None));
    let incomplete =
        relent_sqs::send_all_with_backoff(&queue.client, &queue.url, messages).await.unwrap_err();
    assert_eq!(
        (incomplete.failures()[0].cause(), incomplete.report().succeeded()),
        (Cause::Invalid, 29),
        "{incomplete}"
    );
    let mut handles = vec!["no handle".to_owned()];
    while handles.len() < 30 {
        handles.extend(queue.receive(20).await.into_iter().map(|message| message.receipt_handle.unwrap()));
    }
    let (client, changes) =
        (aws_sdk_sqs::Client::new(&withholding()), handles.iter().map(|handle| change(handle, 0)));
    let incomplete =
        relent_sqs::change_visibility_with_backoff(&client, &queue.url, changes).await.unwrap_err();
    let [failure] = incomplete.failures() else { panic!("{incomplete}") };
    assert_eq!(
        (failure.index(), failure.cause(), failure.code()),
        (0, Cause::Invalid, Some("ReceiptHandleIsInvalid"))
    );
    assert_eq!(queue.count(QueueAttributeName::ApproximateNumberOfMessages).await, 29);
}

#[tokio::test]
#[ignore = "needs LocalStack"]
async fn sns_messages_arrive_once() {
    for is_fifo in [false, true] {
        let config = withholding();
        let (client, queue) = (aws_sdk_sns::Client::new(&config), Queue::create(&config, is_fifo).await);
        let create = client.create_topic().name(unique("topic") + if is_fifo { ".fifo" } else { "" });
        let create =
            create.set_attributes(is_fifo.then(|| [("FifoTopic".to_owned(), "true".to_owned())].into()));
        let topic = create.send().await.unwrap().topic_arn.unwrap();
        let subscribe = client.subscribe().topic_arn(&topic).protocol("sqs").endpoint(&queue.arn);
        subscribe.attributes("RawMessageDelivery", "true").send().await.unwrap();

        let mut invalid = sns_message("not JSON", is_fifo.then_some(GROUPS));
        (invalid.message_structure, invalid.message_deduplication_id) =
            (Some("json".into()), is_fifo.then(|| "x".into()));
        let messages = (0..COUNT).map(|number| sns_message(number, is_fifo.then_some(number % GROUPS)));
        let incomplete = relent_sns::publish_all_with_backoff(&client, &topic, messages.chain([invalid]))
            .await
            .unwrap_err();
        assert!(
            incomplete.report().throttled() > 30 && incomplete.failures()[0].is_permanent(),
            "{incomplete}"
        );
        assert_each_once(&queue.read(COUNT).await, is_fifo);
    }
}

#[tokio::test]
#[ignore = "needs LocalStack"]
async fn firehose_records_arrive_once() {
    let config = withholding();
    let (client, s3, stream) = (aws_sdk_firehose::Client::new(&config), s3_client(&config), unique("stream"));
    let bucket = create_bucket(&s3).await;
    let destination = aws_sdk_firehose::types::ExtendedS3DestinationConfiguration::builder()
        .bucket_arn(format!("arn:aws:s3:::{bucket}"))
        .role_arn("arn:aws:iam::000000000000:role/firehose");
    let create = client.create_delivery_stream().delivery_stream_name(&stream);
    create.extended_s3_destination_configuration(destination.build().unwrap()).send().await.unwrap();

    let records = (0..COUNT).map(|number| relent_firehose::record(format!("{number}\n")));
    assert!(relent_firehose::put_all_with_backoff(&client, &stream, records).await.unwrap().throttled() > 30);
    let mut text = Vec::new();
    for object in s3.list_objects_v2().bucket(&bucket).send().await.unwrap().contents() {
        let object = s3.get_object().bucket(&bucket).key(object.key().unwrap()).send().await.unwrap();
        text.extend(object.body.collect().await.unwrap().to_vec());
    }
    assert_each_once(&String::from_utf8(text).unwrap().lines().map(String::from).collect::<Vec<_>>(), false);
}

#[tokio::test]
#[ignore = "needs LocalStack"]
async fn events_arrive_once_and_only_the_check_reveals_a_missing_bus() {
    let config = withholding();
    let (client, queue, bus) =
        (aws_sdk_eventbridge::Client::new(&config), Queue::create(&config, false).await, unique("bus"));
    let on_bus = |mut event: PutEventsRequestEntry| {
        event.event_bus_name = Some(bus.clone());
        event
    };
    relent_eventbridge::put_all_with_backoff(&client, [on_bus(event(0, "{}"))]).await.unwrap();
    let error = relent_eventbridge::check_bus(&client, &bus).await.unwrap_err();
    assert!(error.is_missing() && error.to_string().contains(&bus), "{error:?}");

    client.create_event_bus().name(&bus).send().await.unwrap();
    relent_eventbridge::check_bus(&client, &bus).await.unwrap();
    client
        .put_rule()
        .event_bus_name(&bus)
        .name("all")
        .event_pattern(r#"{"source":["test"]}"#)
        .send()
        .await
        .unwrap();
    let target = aws_sdk_eventbridge::types::Target::builder().id("queue").arn(&queue.arn).build().unwrap();
    client.put_targets().event_bus_name(&bus).rule("all").targets(target).send().await.unwrap();
    let events = (0..=COUNT)
        .map(|number| on_bus(event(number, if number < COUNT { r#"{"a":1}"# } else { "not JSON" })));
    let incomplete = relent_eventbridge::put_all_with_backoff(&client, events).await.unwrap_err();
    assert!(
        incomplete.report().throttled() > 30 && incomplete.failures()[0].code() == Some("MalformedDetail"),
        "{incomplete}"
    );
    let number = |body: String| {
        serde_json::from_str::<Value>(&body).unwrap()["detail-type"].as_str().unwrap().to_owned()
    };
    assert_each_once(&queue.read(COUNT).await.into_iter().map(number).collect::<Vec<_>>(), false);
}

#[tokio::test]
#[ignore = "needs LocalStack"]
async fn each_s3_key_gets_one_delete_marker_and_then_every_version_goes() {
    let client = s3_client(&withholding());
    let bucket = create_bucket(&client).await;
    let versioning = VersioningConfiguration::builder().status(BucketVersioningStatus::Enabled).build();
    client.put_bucket_versioning().bucket(&bucket).versioning_configuration(versioning).send().await.unwrap();
    let keys: Vec<String> = (0..100)
        .map(|number| number.to_string())
        .chain(["a<&>\"b", "line\nbreak"].map(String::from))
        .collect();
    for key in keys.iter().chain(&keys[..20]) {
        client.put_object().bucket(&bucket).key(key).send().await.unwrap();
    }
    let report = relent_s3::delete_all_with_backoff(&client, &bucket, keys.iter().map(relent_s3::object))
        .await
        .unwrap();
    assert!(report.throttled() > 10);
    let list = async || client.list_object_versions().bucket(&bucket).send().await.unwrap();
    let (listing, mut markers) = (list().await, HashMap::new());
    listing.delete_markers().iter().for_each(|marker| *markers.entry(marker.key()).or_insert(0) += 1);
    assert!(markers.len() == keys.len() && markers.values().all(|count| *count == 1));

    let versions = listing.versions().iter().map(|it| (it.key.clone(), it.version_id.clone()));
    let versions =
        versions.chain(listing.delete_markers().iter().map(|it| (it.key.clone(), it.version_id.clone())));
    let versions = versions.map(|(key, version)| {
        ObjectIdentifier::builder().set_key(key).set_version_id(version).build().unwrap()
    });
    assert_eq!(
        relent_s3::delete_all_with_backoff(&client, &bucket, versions).await.unwrap().succeeded(),
        224
    );
    assert!(list().await.versions().is_empty() && list().await.delete_markers().is_empty());

    let (bucket, key) = (create_bucket(&client).await, "bell\u{7}");
    client.put_object().bucket(&bucket).key(key).send().await.unwrap();
    relent_s3::delete_all_with_backoff(&client, &bucket, ["other", key].map(relent_s3::object))
        .await
        .unwrap();
    assert!(
        client
            .head_object()
            .bucket(&bucket)
            .key(key)
            .send()
            .await
            .unwrap_err()
            .into_service_error()
            .is_not_found()
    );
}
