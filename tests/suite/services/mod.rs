//! SQS, SNS, Firehose, EventBridge and S3.

mod adapters;
mod localstack;
mod particulars;

use aws_config::SdkConfig;
use aws_sdk_eventbridge::types::PutEventsRequestEntry;
use aws_sdk_sns::types::PublishBatchRequestEntry;
use aws_sdk_sqs::types::{
    ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry, SendMessageBatchRequestEntry,
};
use relent::batch::BatchApi;
use serde_json::Value;

use crate::support::*;

pub const QUEUE: &str = "http://127.0.0.1:9/000000000000/queue";
pub const FIFO_QUEUE: &str = "http://127.0.0.1:9/000000000000/queue.fifo";
pub const TOPIC: &str = "arn:aws:sns:us-east-1:000000000000:topic";
pub const FIFO_TOPIC: &str = "arn:aws:sns:us-east-1:000000000000:topic.fifo";

const NO_GROUP: usize = usize::MAX;

/// One adapter, with entries that carry a number.
pub trait Case {
    type Api: BatchApi<Entry: PartialEq + std::fmt::Debug>;
    const OPERATION: &str;
    const IS_FIFO: bool = false;

    fn api(config: &SdkConfig) -> Self::Api;
    fn entry(number: usize, group: usize) -> Entry<Self>;
    /// Where there are groups, a numbered entry that lacks one.
    fn without_group(number: usize) -> Entry<Self> {
        Self::entry(number, NO_GROUP)
    }
    /// An entry that the simulator refuses, and the code that it gives.
    fn invalid() -> (Entry<Self>, Option<&'static str>);
}

pub type Entry<C> = <<C as Case>::Api as BatchApi>::Entry;

/// The number that an entry on the wire carries.
pub fn number_of(entry: &Value) -> usize {
    if let Some(data) = entry["Data"].as_str() {
        return number_in(&aws_smithy_types::base64::decode(data).unwrap());
    }
    let fields = ["MessageBody", "Message", "ReceiptHandle", "DetailType", "Key"];
    fields.iter().find_map(|field| entry[field].as_str()).unwrap().parse().unwrap()
}

pub fn sqs_message(body: impl ToString, group: Option<usize>) -> SendMessageBatchRequestEntry {
    let mut message = relent_sqs::message(body.to_string());
    message.message_group_id = group.map(|group| group.to_string());
    message.message_deduplication_id = group.map(|_| body.to_string());
    message
}

pub fn sns_message(body: impl ToString, group: Option<usize>) -> PublishBatchRequestEntry {
    let mut message = relent_sns::message(body.to_string());
    message.message_group_id = group.map(|group| group.to_string());
    message.message_deduplication_id = group.map(|_| body.to_string());
    message
}

pub fn deletion(handle: impl ToString) -> DeleteMessageBatchRequestEntry {
    DeleteMessageBatchRequestEntry::builder().id("same").receipt_handle(handle.to_string()).build().unwrap()
}

pub fn change(handle: impl ToString, seconds: i32) -> ChangeMessageVisibilityBatchRequestEntry {
    let change = ChangeMessageVisibilityBatchRequestEntry::builder().id("same").visibility_timeout(seconds);
    change.receipt_handle(handle.to_string()).build().unwrap()
}

pub fn event(number: usize, detail: &str) -> PutEventsRequestEntry {
    PutEventsRequestEntry::builder().source("test").detail_type(number.to_string()).detail(detail).build()
}

macro_rules! cases {
    ($($name:ident: $operation:literal, $is_fifo:literal, $api:ty, $sdk:ident $(, $target:expr)?; $entry:expr; $invalid:expr, $code:expr;)+) => {$(
        pub struct $name;

        impl Case for $name {
            type Api = $api;
            const OPERATION: &str = $operation;
            const IS_FIFO: bool = $is_fifo;

            fn api(config: &SdkConfig) -> $api {
                // The SDK ignores a disabled `RetryConfig` in an `SdkConfig`.
                let mut builder = $sdk::config::Builder::from(config);
                builder.set_retry_config(config.retry_config().cloned());
                <$api>::new(&$sdk::Client::from_conf(builder.build()) $(, $target)?)
            }

            fn entry(number: usize, group: usize) -> Entry<Self> {
                let entry: fn(usize, usize) -> Entry<Self> = $entry;
                entry(number, group)
            }

            fn invalid() -> (Entry<Self>, Option<&'static str>) {
                ($invalid, $code)
            }
        }
    )+};
}

cases! {
    SqsSend: "SendMessageBatch", false, relent_sqs::SendMessages, aws_sdk_sqs, QUEUE;
        |number, _| sqs_message(number, None);
        sqs_message("\u{1}", None), Some("InvalidMessageContents");
    SqsFifo: "SendMessageBatch", true, relent_sqs::SendMessages, aws_sdk_sqs, FIFO_QUEUE;
        |number, group| sqs_message(number, Some(group).filter(|group| *group != NO_GROUP));
        sqs_message(0, None), Some("InvalidParameterValue");
    SqsDelete: "DeleteMessageBatch", false, relent_sqs::DeleteMessages, aws_sdk_sqs, QUEUE;
        |number, _| deletion(number);
        deletion(""), Some("ReceiptHandleIsInvalid");
    SqsVisibility: "ChangeMessageVisibilityBatch", false, relent_sqs::ChangeVisibility, aws_sdk_sqs, QUEUE;
        |number, _| change(number, 30);
        change("", 30), Some("ReceiptHandleIsInvalid");
    Sns: "PublishBatch", false, relent_sns::PublishMessages, aws_sdk_sns, TOPIC;
        |number, _| sns_message(number, None);
        sns_message("", None), Some("InvalidParameter");
    SnsFifo: "PublishBatch", true, relent_sns::PublishMessages, aws_sdk_sns, FIFO_TOPIC;
        |number, group| sns_message(number, Some(group).filter(|group| *group != NO_GROUP));
        sns_message(0, None), Some("InvalidParameter");
    Firehose: "PutRecordBatch", false, relent_firehose::PutRecords, aws_sdk_firehose, "stream";
        |number, _| relent_firehose::record(number.to_string());
        relent_firehose::record(vec![0; 1_024_001]), None;
    EventBridge: "PutEvents", false, relent_eventbridge::PutEvents, aws_sdk_eventbridge;
        |number, _| event(number, "{}");
        event(0, "[]"), Some("MalformedDetail");
    S3: "DeleteObjects", false, relent_s3::DeleteObjects, aws_sdk_s3, "bucket";
        |number, _| relent_s3::object(number.to_string());
        relent_s3::object("k".repeat(1_025)), Some("KeyTooLongError");
}

/// Makes a module of tests for each case, from generic functions of the calling module.
#[macro_export]
macro_rules! for_each_service {
    ($(#[$test:meta] $check:ident),+) => {
        $crate::for_each_service!(@all [$(#[$test] $check),+] sqs_send SqsSend sqs_fifo SqsFifo sqs_delete SqsDelete
            sqs_visibility SqsVisibility sns Sns sns_fifo SnsFifo firehose Firehose eventbridge EventBridge s3 S3);
    };
    (@all $checks:tt $($module:ident $case:ident)+) => {
        $(mod $module { $crate::for_each_service!(@one $case $checks); })+
    };
    (@one $case:ident [$(#[$test:meta] $check:ident),+]) => {$(
        #[$test]
        fn $check() {
            super::$check::<$crate::services::$case>();
        }
    )+};
}
