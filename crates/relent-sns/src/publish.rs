//! PublishBatch.

use aws_sdk_sns::Client;
use aws_sdk_sns::operation::publish_batch::PublishBatchOutput;
use aws_sdk_sns::types::{MessageAttributeValue, PublishBatchRequestEntry as Message};
use relent::Class;
use relent::batch::{
    Attempt, BatchApi, BatchError, BatchResult, EntryInfo, Limits, ReadReply, Run, match_by_id,
    write_all_shared,
};
use relent_sdk::{ErrorCodes, send_batch};

const CODES: ErrorCodes = ErrorCodes::new()
    .throttling(&["Throttled"])
    .invalid_entry(&["BatchRequestTooLong", "ParameterValueInvalid"])
    .validation(&["InvalidParameter", "ValidationError", "ValidationException"])
    .about_an_entry(&[
        "MessageGroupId",
        "MessageDeduplicationId",
        "Message Structure",
        "Subject",
        "publishBatchRequestEntries.",
    ])
    .about_the_request(&["TopicArn"]);

/// Publishes any number of messages to a topic, with the defaults of [`Writer`](crate::Writer).
///
/// Calls that overlap in time, on clones of one client and for one topic, share its rate and take turns.
///
/// ```
/// use relent_sns::{message, publish_all_with_backoff};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let service = relent_testkit::BatchServices::new();
/// # let client = aws_sdk_sns::Client::new(&service.wire().sdk_config());
/// # let topic_arn = "arn:aws:sns:us-east-1:000000000000:orders";
/// // SNS takes no empty message, so the second fails, and fails alone.
/// let incomplete = publish_all_with_backoff(&client, topic_arn, ["a", "", "c"].map(message)).await.unwrap_err();
/// assert_eq!((incomplete.report().succeeded(), incomplete.failures()[0].index()), (2, 1));
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// [`Incomplete`](crate::Incomplete), if any message failed. It hands each of them back.
pub fn publish_all_with_backoff(
    client: &Client,
    topic_arn: impl Into<String>,
    entries: impl IntoIterator<Item = Message>,
) -> Run<'static, Message> {
    write_all_shared(client.config(), PublishMessages::new(client, topic_arn), entries)
}

/// An entry with this body. Its other fields, such as `message_group_id`, are public.
pub fn message(body: impl Into<String>) -> Message {
    Message::builder().id("0").message(body).build().expect("only the id and the body are required")
}

/// PublishBatch, for a [`Writer`](crate::Writer). The unit of `max_rate` is a message.
#[derive(Debug, Clone)]
#[must_use]
pub struct PublishMessages {
    client: Client,
    topic_arn: String,
    max_bytes: usize,
}

/// A message that SNS has accepted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Published {
    message_id: String,
    sequence_number: Option<String>,
}

impl Published {
    /// The id that SNS gave it.
    pub fn message_id(&self) -> &str {
        &self.message_id
    }

    /// Its place in its group, on a FIFO topic.
    pub fn sequence_number(&self) -> Option<&str> {
        self.sequence_number.as_deref()
    }
}

impl PublishMessages {
    /// For one topic.
    pub fn new(client: &Client, topic_arn: impl Into<String>) -> Self {
        Self { client: client.clone(), topic_arn: topic_arn.into(), max_bytes: 256 << 10 }
    }

    /// The topic's `MaximumMessageSize`, which limits one message and a whole request alike. A larger message fails
    /// without a request. Default: 256 KiB, as for a new topic.
    pub fn max_message_bytes(self, bytes: usize) -> Self {
        Self { max_bytes: bytes, ..self }
    }
}

impl BatchApi for PublishMessages {
    type Entry = Message;
    type Output = Published;

    fn limits(&self) -> Limits {
        Limits::new("PublishBatch", 10).max_bytes(self.max_bytes).idempotent(true).target(&*self.topic_arn)
    }

    fn describe(&self, message: &Message, info: &mut EntryInfo) -> Result<(), BatchError> {
        if let Some(group) = message.message_group_id().filter(|_| self.topic_arn.ends_with(".fifo")) {
            info.order_key(group);
        }
        let attributes = message.message_attributes.iter().flatten();
        let attributes: usize = attributes.map(|(name, value)| name.len() + attribute_size(value)).sum();
        // SNS does not say whether the subject counts. If it does, a request that is too long is split.
        info.bytes(message.message.len() + attributes);
        Ok(())
    }

    async fn send(&self, messages: &[Message], attempt: &Attempt) -> BatchResult<Published> {
        let ids = || (0..messages.len()).map(|position| position.to_string());
        let mut entries = messages.to_vec();
        entries.iter_mut().zip(ids()).for_each(|(entry, id)| entry.id = id);
        let request = self
            .client
            .publish_batch()
            .topic_arn(&self.topic_arn)
            .set_publish_batch_request_entries(Some(entries));
        results(
            ids(),
            send_batch(attempt, &CODES, |counter| request.customize().interceptor(counter).send()).await?,
        )
    }
}

impl ReadReply<PublishBatchOutput> for PublishMessages {
    fn read_reply(&self, messages: &[Message], reply: PublishBatchOutput) -> BatchResult<Published> {
        results(messages.iter().map(|message| message.id.clone()), reply)
    }
}

fn results(sent: impl Iterator<Item = String>, reply: PublishBatchOutput) -> BatchResult<Published> {
    let successful = reply.successful.into_iter().flatten().filter_map(|entry| {
        Some((
            entry.id?,
            Ok(Published { message_id: entry.message_id?, sequence_number: entry.sequence_number }),
        ))
    });
    let failed = reply.failed.into_iter().flatten().map(|entry| {
        let otherwise = if entry.sender_fault { Class::Permanent } else { Class::MayHaveApplied };
        let error = CODES.entry_error(&entry.code, entry.message(), otherwise);
        (entry.id, Err(error))
    });
    match_by_id(sent, successful.chain(failed))
}

fn attribute_size(value: &MessageAttributeValue) -> usize {
    value.data_type.len()
        + value.string_value().map_or(0, str::len)
        + value.binary_value().map_or(0, |blob| blob.as_ref().len())
}
