//! ChangeMessageVisibilityBatch.

use aws_sdk_sqs::Client;
use aws_sdk_sqs::operation::change_message_visibility_batch::ChangeMessageVisibilityBatchOutput;
use aws_sdk_sqs::types::ChangeMessageVisibilityBatchRequestEntry as Entry;
use relent::batch::{
    Attempt, BatchApi, BatchError, BatchResult, EntryInfo, Limits, ReadReply, Run, write_all_shared,
};
use relent_sdk::send_batch;

use crate::reply::{self, CODES};

/// Changes the visibility time-out of any number of messages, with the defaults of [`Writer`](crate::Writer).
///
/// ```
/// use aws_sdk_sqs::types::ChangeMessageVisibilityBatchRequestEntry;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let service = relent_testkit::BatchServices::new();
/// # let client = aws_sdk_sqs::Client::new(&service.wire().sdk_config());
/// # let queue_url = "http://127.0.0.1:9/000000000000/orders";
/// # let handle = "a";
/// let entry = ChangeMessageVisibilityBatchRequestEntry::builder().id("").receipt_handle(handle);
/// let five_more_minutes = [entry.visibility_timeout(300).build()?];
/// assert_eq!(relent_sqs::change_visibility_with_backoff(&client, queue_url, five_more_minutes).await?.succeeded(), 1);
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// [`Incomplete`](crate::Incomplete), if any entry failed. It hands each of them back.
pub fn change_visibility_with_backoff(
    client: &Client,
    queue_url: impl Into<String>,
    entries: impl IntoIterator<Item = Entry>,
) -> Run<'static, Entry> {
    write_all_shared(client.config(), ChangeVisibility::new(client, queue_url), entries)
}

/// ChangeMessageVisibilityBatch, for a [`Writer`](crate::Writer). The unit of `max_rate` is a message.
#[derive(Debug, Clone)]
pub struct ChangeVisibility {
    client: Client,
    queue_url: String,
}

impl ChangeVisibility {
    /// For one queue.
    pub fn new(client: &Client, queue_url: impl Into<String>) -> Self {
        Self { client: client.clone(), queue_url: queue_url.into() }
    }
}

impl BatchApi for ChangeVisibility {
    type Entry = Entry;
    type Output = ();

    fn limits(&self) -> Limits {
        reply::limits("ChangeMessageVisibilityBatch", &self.queue_url)
    }

    fn describe(&self, entry: &Entry, info: &mut EntryInfo) -> Result<(), BatchError> {
        info.bytes(entry.receipt_handle.len()).order_key(&entry.receipt_handle);
        Ok(())
    }

    async fn send(&self, entries: &[Entry], attempt: &Attempt) -> BatchResult<()> {
        let numbered = reply::numbered(entries, |entry| &mut entry.id);
        let request = self
            .client
            .change_message_visibility_batch()
            .queue_url(&self.queue_url)
            .set_entries(Some(numbered));
        let output =
            send_batch(attempt, &CODES, |counter| request.customize().interceptor(counter).send()).await?;
        results(reply::numbers(entries), output)
    }
}

impl ReadReply<ChangeMessageVisibilityBatchOutput> for ChangeVisibility {
    fn read_reply(&self, entries: &[Entry], reply: ChangeMessageVisibilityBatchOutput) -> BatchResult<()> {
        results(entries.iter().map(|entry| entry.id.clone()), reply)
    }
}

fn results(
    sent: impl Iterator<Item = String>,
    output: ChangeMessageVisibilityBatchOutput,
) -> BatchResult<()> {
    reply::results(sent, output.successful.into_iter().map(|entry| (entry.id, ())), output.failed)
}
