//! DeleteMessageBatch.

use aws_sdk_sqs::Client;
use aws_sdk_sqs::operation::delete_message_batch::DeleteMessageBatchOutput;
use aws_sdk_sqs::types::DeleteMessageBatchRequestEntry as Entry;
use relent::batch::{
    Attempt, BatchApi, BatchError, BatchResult, EntryInfo, Limits, ReadReply, Run, write_all_shared,
};
use relent_sdk::send_batch;

use crate::reply::{self, CODES};

/// Deletes any number of messages from a queue, with the defaults of [`Writer`](crate::Writer).
///
/// ```
/// use aws_sdk_sqs::types::DeleteMessageBatchRequestEntry;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let service = relent_testkit::BatchServices::new();
/// # let client = aws_sdk_sqs::Client::new(&service.wire().sdk_config());
/// # let queue_url = "http://127.0.0.1:9/000000000000/orders";
/// # service.wire().inject("*", relent_testkit::Faults::share_of_entries(0.3, 1));
/// # let receipt_handles = ["a", "b", "c"];
/// // The SDK requires an id. Any will do, as each request numbers its entries afresh.
/// let entry = |handle| DeleteMessageBatchRequestEntry::builder().id("").receipt_handle(handle).build();
/// let entries: Vec<_> = receipt_handles.into_iter().map(entry).collect::<Result<_, _>>()?;
/// assert_eq!(relent_sqs::delete_all_with_backoff(&client, queue_url, entries).await?.succeeded(), 3);
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// [`Incomplete`](crate::Incomplete), if any entry failed. It hands each of them back.
pub fn delete_all_with_backoff(
    client: &Client,
    queue_url: impl Into<String>,
    entries: impl IntoIterator<Item = Entry>,
) -> Run<'static, Entry> {
    write_all_shared(client.config(), DeleteMessages::new(client, queue_url), entries)
}

/// DeleteMessageBatch, for a [`Writer`](crate::Writer). The unit of `max_rate` is a message.
#[derive(Debug, Clone)]
pub struct DeleteMessages {
    client: Client,
    queue_url: String,
}

impl DeleteMessages {
    /// For one queue.
    pub fn new(client: &Client, queue_url: impl Into<String>) -> Self {
        Self { client: client.clone(), queue_url: queue_url.into() }
    }
}

impl BatchApi for DeleteMessages {
    type Entry = Entry;
    type Output = ();

    fn limits(&self) -> Limits {
        reply::limits("DeleteMessageBatch", &self.queue_url)
    }

    fn describe(&self, entry: &Entry, info: &mut EntryInfo) -> Result<(), BatchError> {
        info.bytes(entry.receipt_handle.len());
        Ok(())
    }

    async fn send(&self, entries: &[Entry], attempt: &Attempt) -> BatchResult<()> {
        let numbered = reply::numbered(entries, |entry| &mut entry.id);
        let request =
            self.client.delete_message_batch().queue_url(&self.queue_url).set_entries(Some(numbered));
        let output =
            send_batch(attempt, &CODES, |counter| request.customize().interceptor(counter).send()).await?;
        results(reply::numbers(entries), output)
    }
}

impl ReadReply<DeleteMessageBatchOutput> for DeleteMessages {
    fn read_reply(&self, entries: &[Entry], reply: DeleteMessageBatchOutput) -> BatchResult<()> {
        results(entries.iter().map(|entry| entry.id.clone()), reply)
    }
}

fn results(sent: impl Iterator<Item = String>, output: DeleteMessageBatchOutput) -> BatchResult<()> {
    reply::results(sent, output.successful.into_iter().map(|entry| (entry.id, ())), output.failed)
}
