//! Batch writes.

mod adapter;
mod entry;

use std::any::Any;
use std::fmt;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::operation::batch_write_item::BatchWriteItemOutput;
use aws_sdk_dynamodb::types::WriteRequest;
use futures_util::Stream;
use futures_util::future::BoxFuture;
use relent::batch::Run;

pub use self::adapter::BatchWrite;
pub use self::entry::{WriteEntry, delete, put};
use crate::item::key::KeySchema;
use crate::{Incomplete, Report, StreamItem};

/// Writes any number of puts and deletes to `table`, a name or an ARN, with the defaults of [`Writer`].
///
/// Calls that overlap in time, on clones of one client and for one table, share its key and its rate, and take turns.
///
/// ```
/// use aws_sdk_dynamodb::types::AttributeValue;
/// use relent_dynamodb::{StopReason, put, write_all_with_backoff};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let service = relent_testkit::DynamoDb::new();
/// # service.create_table("orders", "id", None);
/// # let client = aws_sdk_dynamodb::Client::new(&service.wire().sdk_config());
/// let items = (0..100).map(|id| put([("id", AttributeValue::N(id.to_string()))]));
/// let incomplete = write_all_with_backoff(&client, "misspelt", items).await.unwrap_err();
/// assert_eq!(incomplete.stop_reason(), Some(StopReason::Rejected));
///
/// write_all_with_backoff(&client, "orders", incomplete.into_items()).await?;
/// assert_eq!(service.items("orders").len(), 100);
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// [`Incomplete`], if any entry failed. It hands each of them back.
pub fn write_all_with_backoff(
    client: &Client,
    table: impl Into<String>,
    requests: impl IntoIterator<Item = WriteRequest>,
) -> BoxFuture<'static, Result<Report, Incomplete<WriteRequest>>> {
    relent::batch::write_all_shared(
        client.config(),
        BatchWrite::new(client, Some(table.into().into())),
        requests,
    )
}

/// Writes batches at the rate that the table accepts, and sends again only what comes back.
///
/// Writes to one key are applied in input order. A writer is cheap to clone, and its clones share what it
/// has learned: the table's key and its rate.
///
/// A failed request's [`source`](std::error::Error::source) downcasts to `SdkError<BatchWriteItemError>`.
///
/// ```
/// use aws_sdk_dynamodb::types::AttributeValue::N;
/// use relent_dynamodb::{Writer, put};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let service = relent_testkit::DynamoDb::new();
/// # service.create_table("orders", "id", None);
/// # let client = aws_sdk_dynamodb::Client::new(&service.wire().sdk_config());
/// // Of several writes to one key, only the last needs to be sent.
/// let versions = (0..100).map(|version| put([("id", N("1".into())), ("version", N(version.to_string()))]));
/// let report = Writer::new(&client, "orders").coalesce(true).write_all(versions).await?;
/// assert_eq!((report.succeeded(), report.coalesced()), (100, 99));
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Writer<T: WriteEntry = WriteRequest> {
    inner: relent::batch::Writer<BatchWrite<T>>,
}

impl Writer {
    /// A writer for one table, by name or ARN.
    pub fn new(client: &Client, table: impl Into<String>) -> Self {
        Self::targeting(client, Some(table.into()))
    }

    /// Names the table's partition key and sort key, which saves a DescribeTable.
    ///
    /// Without the key, and without permission to look it up, batches go one at a time.
    pub fn key(self, partition: &str, sort: Option<&str>) -> Self {
        let table = self.inner.api().table.as_deref().unwrap_or_default().to_owned();
        self.with_key(table, partition, sort)
    }
}

impl Writer<(String, WriteRequest)> {
    /// A writer whose entries each name their table.
    pub fn across_tables(client: &Client) -> Self {
        Self::targeting(client, None)
    }

    /// Names one table's partition key and sort key, which saves a DescribeTable.
    pub fn table_key(self, table: impl Into<String>, partition: &str, sort: Option<&str>) -> Self {
        self.with_key(table.into(), partition, sort)
    }

    /// Writes the `request_items` map of a raw call, of any size. Indices count through the tables in the
    /// order of their names.
    ///
    /// # Errors
    ///
    /// [`Incomplete`], if any entry failed. It hands each of them back.
    pub fn write_request_items(
        &self,
        request_items: impl IntoIterator<Item = (String, Vec<WriteRequest>)>,
    ) -> BoxFuture<'static, Result<Report, Incomplete<(String, WriteRequest)>>> {
        let mut tables: Vec<_> = request_items.into_iter().collect();
        tables.sort_by(|a, b| a.0.cmp(&b.0));
        self.write_all(
            tables.into_iter().flat_map(|(table, requests)| std::iter::repeat(table).zip(requests)),
        )
    }
}

impl<T: WriteEntry> Writer<T> {
    /// Writes all of `entries`, which it collects at once.
    ///
    /// # Errors
    ///
    /// [`Incomplete`], if any entry failed. It hands each of them back.
    pub fn write_all(
        &self,
        entries: impl IntoIterator<Item = T>,
    ) -> BoxFuture<'static, Result<Report, Incomplete<T>>> {
        self.inner.write_all(entries)
    }

    /// Writes a stream of entries, or of `Result`s of them, in bounded memory.
    ///
    /// # Errors
    ///
    /// [`Incomplete`], if any entry failed or the run stopped early. What was not pulled stays in the stream.
    pub fn write_stream<'a, S>(&self, entries: &'a mut S) -> BoxFuture<'a, Result<Report, Incomplete<T>>>
    where
        S: Stream<Item: StreamItem<T> + Send> + Unpin + Send + ?Sized,
    {
        self.inner.write_stream(entries)
    }

    /// [`write_all`](Self::write_all), with a value of your own beside each entry, such as a message id or an offset. It comes
    /// back from [`Failure::tag`](crate::Failure::tag) and [`Report::checkpoint_tag`].
    ///
    /// # Errors
    ///
    /// [`Incomplete`], if any entry failed. It hands each of them back.
    pub fn write_all_tagged<V: Any + Send + Sync>(
        &self,
        entries: impl IntoIterator<Item = (T, V)>,
    ) -> Run<'static, T> {
        self.inner.write_all_tagged(entries)
    }

    /// [`write_stream`](Self::write_stream) for pairs of an entry and its [tag](Self::write_all_tagged).
    ///
    /// # Errors
    ///
    /// [`Incomplete`], if any entry failed or the run stopped early. What was not pulled stays in the stream.
    pub fn write_stream_tagged<'a, S, V: Any + Send + Sync>(&self, entries: &'a mut S) -> Run<'a, T>
    where
        S: Stream<Item: StreamItem<(T, V)> + Send> + Unpin + Send + ?Sized,
    {
        self.inner.write_stream_tagged(entries)
    }

    /// Finishes a raw BatchWriteItem call: given all of its entries and its reply, sends the unprocessed ones again.
    ///
    /// The raw call counts as each entry's first attempt, and is part of the report.
    ///
    /// # Errors
    ///
    /// [`Incomplete`], if any entry failed. If `reply` returns an entry that is not among `entries`, nothing is sent, and
    /// all come back as possibly applied.
    pub fn drain(
        &self,
        entries: impl IntoIterator<Item = T>,
        reply: BatchWriteItemOutput,
    ) -> Run<'static, T> {
        self.inner.drain(entries, reply)
    }

    /// Skips a write that has not been sent when a later one to the same key arrives. Default: `false`.
    ///
    /// It saves capacity, but DynamoDB Streams will not see the skipped versions. Before it skips a write, a run
    /// checks the table's key with DescribeTable, and stops if [`key`](Writer::key) named another. If that is
    /// denied, the key that you named must be the whole key, or different items would be taken for one.
    /// It is off for a run that names two tables alike, as by a name and an ARN.
    pub fn coalesce(self, coalesce: bool) -> Self {
        Self { inner: self.inner.coalesce(coalesce) }
    }

    /// Asks for the units used, and sums them in [`Report::consumed_capacity`]. Default: `false`.
    pub fn return_consumed_capacity(mut self, wanted: bool) -> Self {
        self.inner.api_mut().consumed_capacity = wanted;
        self
    }

    /// Audits the client under this writer's policy and deadline, with no network and no credentials.
    ///
    /// # Errors
    ///
    /// If an interceptor of the client ends the call first.
    pub async fn audit(&self) -> Result<crate::Audit, crate::AuditError> {
        Ok(crate::audit(&self.inner.api().client).await?.under_writer(&self.inner))
    }

    relent::forward_setters!(unit: "The unit is a write unit: one for each started KiB of an item.", writes: T);

    fn targeting(client: &Client, table: Option<String>) -> Self {
        Self { inner: relent::batch::Writer::new(BatchWrite::new(client, table.map(Into::into))) }
    }

    fn with_key(mut self, table: String, partition: &str, sort: Option<&str>) -> Self {
        let schema = KeySchema { partition: partition.to_owned(), sort: sort.map(str::to_owned) };
        self.inner.api_mut().tables.give_key(table, schema);
        self
    }
}

/// Lets [`Producer::spawn`](crate::Producer::spawn) take a writer.
impl<T: WriteEntry> From<Writer<T>> for relent::batch::Writer<BatchWrite<T>> {
    fn from(writer: Writer<T>) -> Self {
        writer.inner
    }
}

impl<T: WriteEntry> fmt::Debug for Writer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer")
            .field("table", &self.inner.api().table)
            .field("settings", &self.inner)
            .finish()
    }
}
