//! The public face of batch puts.

use std::any::Any;
use std::fmt;

use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::operation::put_records::PutRecordsOutput;
use aws_sdk_kinesis::types::PutRecordsRequestEntry;
use futures_util::Stream;
use futures_util::future::BoxFuture;
use relent::batch::Run;

use crate::put::PutRecords;
use crate::{Incomplete, Order, Report, Stored, StreamItem};

/// Puts any number of records on `stream`, a name or an ARN, with the defaults of [`Writer`].
///
/// Calls that overlap in time, on clones of one client and for one stream, share its shards and rates, and take turns.
///
/// ```
/// use relent_kinesis::{put_all_with_backoff, record};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let service = relent_testkit::Kinesis::new();
/// # service.create_stream("events", 2);
/// # let client = aws_sdk_kinesis::Client::new(&service.wire().sdk_config());
/// // Two shards take 2,000 records a second.
/// let records = (0..10_000).map(|user| record(format!("user-{user}"), "signed up"));
/// let report = put_all_with_backoff(&client, "events", records).await?;
/// assert!(report.elapsed().as_secs() < 6 && service.records("events").len() == 10_000);
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// [`Incomplete`], if any record failed. It hands each of them back.
pub fn put_all_with_backoff(
    client: &Client,
    stream: impl Into<String>,
    records: impl IntoIterator<Item = PutRecordsRequestEntry>,
) -> BoxFuture<'static, Result<Report, Incomplete<PutRecordsRequestEntry>>> {
    relent::batch::write_all_shared(client.config(), PutRecords::new(client, stream.into().into()), records)
}

/// Puts records at the rate that each shard accepts, and sends again only those that failed.
///
/// A writer is cheap to clone, and its clones share what it has learned: the shards and their rates.
///
/// A failed request's [`source`](std::error::Error::source) downcasts to `SdkError<PutRecordsError>`.
///
/// ```
/// use relent_kinesis::{Order, Writer, record};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let service = relent_testkit::Kinesis::new();
/// # service.create_stream("events", 2);
/// # let client = aws_sdk_kinesis::Client::new(&service.wire().sdk_config());
/// # service.wire().inject("*", relent_testkit::Faults::share_of_entries(0.3, 1));
/// // Although some are throttled, the records of a key are stored in order.
/// let writer = Writer::new(&client, "events").order(Order::PerKey);
/// writer.put_all((0..20).map(|step| record("user-1", [step]))).await?;
/// assert!(service.records("events").iter().map(|record| record.data()[0]).eq(0..20));
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Writer {
    pub(crate) inner: relent::batch::Writer<PutRecords>,
}

impl Writer {
    /// A writer for one stream, by name or ARN.
    pub fn new(client: &Client, stream: impl Into<String>) -> Self {
        Self { inner: relent::batch::Writer::new(PutRecords::new(client, stream.into().into())) }
    }

    /// Puts all of `records`, which it collects at once.
    ///
    /// # Errors
    ///
    /// [`Incomplete`], if any record failed. It hands each of them back.
    pub fn put_all(
        &self,
        records: impl IntoIterator<Item = PutRecordsRequestEntry>,
    ) -> BoxFuture<'static, Result<Report, Incomplete<PutRecordsRequestEntry>>> {
        self.inner.write_all(records)
    }

    /// Puts a stream of records, or of `Result`s of them, in bounded memory.
    ///
    /// # Errors
    ///
    /// [`Incomplete`], if any record failed or the run stopped early. What was not pulled stays in the stream.
    pub fn put_stream<'a, S>(
        &self,
        records: &'a mut S,
    ) -> BoxFuture<'a, Result<Report, Incomplete<PutRecordsRequestEntry>>>
    where
        S: Stream<Item: StreamItem<PutRecordsRequestEntry> + Send> + Unpin + Send + ?Sized,
    {
        self.inner.write_stream(records)
    }

    /// [`put_all`](Self::put_all), with a value of your own beside each record, such as a message id or an offset. It comes
    /// back from [`Failure::tag`](crate::Failure::tag) and [`Report::checkpoint_tag`].
    ///
    /// # Errors
    ///
    /// [`Incomplete`], if any record failed. It hands each of them back.
    pub fn put_all_tagged<V: Any + Send + Sync>(
        &self,
        entries: impl IntoIterator<Item = (PutRecordsRequestEntry, V)>,
    ) -> Run<'static, PutRecordsRequestEntry> {
        self.inner.write_all_tagged(entries)
    }

    /// [`put_stream`](Self::put_stream) for pairs of a record and its [tag](Self::put_all_tagged).
    ///
    /// # Errors
    ///
    /// [`Incomplete`], if any record failed or the run stopped early. What was not pulled stays in the stream.
    pub fn put_stream_tagged<'a, S, V: Any + Send + Sync>(
        &self,
        entries: &'a mut S,
    ) -> Run<'a, PutRecordsRequestEntry>
    where
        S: Stream<Item: StreamItem<(PutRecordsRequestEntry, V)> + Send> + Unpin + Send + ?Sized,
    {
        self.inner.write_stream_tagged(entries)
    }

    /// Finishes a raw PutRecords call: given all of its records and its reply, sends the failed ones again.
    ///
    /// The raw call counts as each record's first attempt, and is part of the report. Its reply does not show
    /// whether the SDK retried it, so duplicates from such a retry go unreported. [`put_all`](Self::put_all) sees all.
    ///
    /// # Errors
    ///
    /// [`Incomplete`], if any record failed. If `reply` does not have one result for each record, nothing is
    /// sent, and all come back as possibly applied.
    pub fn drain(
        &self,
        records: impl IntoIterator<Item = PutRecordsRequestEntry>,
        reply: PutRecordsOutput,
    ) -> BoxFuture<'static, Result<Report, Incomplete<PutRecordsRequestEntry>>> {
        self.inner.drain(records, reply)
    }

    /// Default: [`Order::Any`].
    pub fn order(mut self, order: Order) -> Self {
        self.inner.api_mut().order = order;
        self
    }

    /// Packs many small records into each Kinesis record, in the format of the Kinesis Producer Library. Default: `false`.
    ///
    /// A shard then takes its full 1 MiB a second, and not only 1,000 records. **Consumers must take the aggregates apart**:
    /// the Kinesis Client Library and Firehose do so by themselves, and [`deaggregate`](crate::deaggregate) does it in Rust.
    ///
    /// Indices, failures and checkpoints still count your own records. The unit of `max_rate` becomes a KiB. The writer
    /// needs the permission for ListShards. Without it, or on a stream with `AUTO` distribution, records go one by one.
    pub fn aggregate(mut self, aggregate: bool) -> Self {
        self.inner.api_mut().aggregates = aggregate;
        self
    }

    /// The stream's limit on one record, key included, so that a larger one fails without a request.
    ///
    /// The default is 10 MiB, the highest that a stream can have. The service has the last word either way.
    pub fn max_record_bytes(mut self, bytes: usize) -> Self {
        self.inner.api_mut().max_record_bytes = bytes;
        self
    }

    /// Calls `callback` with each stored record's input index, shard and sequence number. It runs on the
    /// run's task, so keep it quick.
    pub fn on_stored(self, callback: impl Fn(usize, Stored) + Send + Sync + 'static) -> Self {
        Self { inner: self.inner.on_output(callback) }
    }

    /// Audits the client under this writer's policy and deadline, with no network and no credentials.
    ///
    /// # Errors
    ///
    /// If an interceptor of the client ends the call first.
    pub async fn audit(&self) -> Result<crate::Audit, crate::AuditError> {
        Ok(crate::audit(&self.inner.api().client).await?.under_writer(&self.inner))
    }

    relent::forward_setters!(
        unit: "The unit is a record, and one that is larger than 1 KiB counts as its size in KiB.",
        writes: PutRecordsRequestEntry
    );
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer")
            .field("stream", &self.inner.api().stream)
            .field("order", &self.inner.api().order)
            .field("settings", &self.inner)
            .finish()
    }
}
