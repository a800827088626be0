//! SendMessageBatch.

use aws_sdk_sqs::Client;
use aws_sdk_sqs::operation::send_message_batch::SendMessageBatchOutput;
use aws_sdk_sqs::types::{MessageAttributeValue, SendMessageBatchRequestEntry as Message};
use relent::batch::{
    Attempt, BatchApi, BatchError, BatchResult, EntryInfo, Limits, ReadReply, Run, write_all_shared,
};
use relent_sdk::send_batch;

use crate::reply::{self, CODES};

/// The limit on one message, and on all those of a request.
const MAX_BYTES: usize = 1 << 20;

/// Sends any number of messages to a queue, with the defaults of [`Writer`](crate::Writer).
///
/// Calls that overlap in time, on clones of one client and for one queue, share its rate and take turns.
///
/// ```
/// use relent_sqs::{message, send_all_with_backoff};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let service = relent_testkit::BatchServices::new();
/// # let client = aws_sdk_sqs::Client::new(&service.wire().sdk_config());
/// # let queue_url = "http://127.0.0.1:9/000000000000/orders";
/// // SQS takes no control characters, so the second message fails, and fails alone.
/// let incomplete = send_all_with_backoff(&client, queue_url, ["a", "\0", "c"].map(message)).await.unwrap_err();
/// assert_eq!((incomplete.report().succeeded(), incomplete.failures()[0].index()), (2, 1));
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// [`Incomplete`](crate::Incomplete), if any message failed. It hands each of them back.
pub fn send_all_with_backoff(
    client: &Client,
    queue_url: impl Into<String>,
    entries: impl IntoIterator<Item = Message>,
) -> Run<'static, Message> {
    write_all_shared(client.config(), SendMessages::new(client, queue_url), entries)
}

/// An entry with this body. Its other fields, such as `message_group_id`, are public.
pub fn message(body: impl Into<String>) -> Message {
    Message::builder().id("0").message_body(body).build().expect("only the id and the body are required")
}

/// SendMessageBatch, for a [`Writer`](crate::Writer). The unit of `max_rate` is a message.
#[derive(Debug, Clone)]
pub struct SendMessages {
    client: Client,
    queue_url: String,
}

/// A message that SQS has stored.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sent {
    message_id: String,
    sequence_number: Option<String>,
}

impl Sent {
    /// The id that SQS gave it.
    pub fn message_id(&self) -> &str {
        &self.message_id
    }

    /// Its place in its group, on a FIFO queue.
    pub fn sequence_number(&self) -> Option<&str> {
        self.sequence_number.as_deref()
    }
}

impl SendMessages {
    /// For one queue.
    pub fn new(client: &Client, queue_url: impl Into<String>) -> Self {
        Self { client: client.clone(), queue_url: queue_url.into() }
    }
}

impl BatchApi for SendMessages {
    type Entry = Message;
    type Output = Sent;

    fn limits(&self) -> Limits {
        reply::limits("SendMessageBatch", &self.queue_url).max_bytes(MAX_BYTES)
    }

    fn describe(&self, message: &Message, info: &mut EntryInfo) -> Result<(), BatchError> {
        // A standard queue takes a group too, for fairness, and keeps no order.
        if let Some(group) = message.message_group_id().filter(|_| self.queue_url.ends_with(".fifo")) {
            info.order_key(group);
        }
        let attributes = message.message_attributes.iter().flatten();
        let attributes: usize = attributes.map(|(name, value)| name.len() + attribute_size(value)).sum();
        info.bytes(message.message_body.len() + attributes);
        Ok(())
    }

    async fn send(&self, messages: &[Message], attempt: &Attempt) -> BatchResult<Sent> {
        let entries = reply::numbered(messages, |message| &mut message.id);
        let request = self.client.send_message_batch().queue_url(&self.queue_url).set_entries(Some(entries));
        let output =
            send_batch(attempt, &CODES, |counter| request.customize().interceptor(counter).send()).await?;
        results(reply::numbers(messages), output)
    }
}

impl ReadReply<SendMessageBatchOutput> for SendMessages {
    fn read_reply(&self, messages: &[Message], reply: SendMessageBatchOutput) -> BatchResult<Sent> {
        results(messages.iter().map(|message| message.id.clone()), reply)
    }
}

fn results(sent: impl Iterator<Item = String>, output: SendMessageBatchOutput) -> BatchResult<Sent> {
    let successful = output.successful.into_iter();
    let successful =
        successful.map(|it| (it.id, Sent { message_id: it.message_id, sequence_number: it.sequence_number }));
    reply::results(sent, successful, output.failed)
}

fn attribute_size(value: &MessageAttributeValue) -> usize {
    value.data_type.len()
        + value.string_value().map_or(0, str::len)
        + value.binary_value().map_or(0, |blob| blob.as_ref().len())
}
