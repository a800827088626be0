//! The public face of batch puts.

use std::fmt;
use std::sync::Arc;

use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::operation::put_records::PutRecordsOutput;
use aws_sdk_kinesis::types::PutRecordsRequestEntry;
use futures_util::Stream;
use futures_util::future::BoxFuture;
use relent::internal::{Options, run_after, run_all, run_stream};

use crate::put::{PutRecords, Target};
use crate::shards::Shards;
use crate::{Incomplete, Report, Stored, StreamItem, record};

/// Puts any number of records on `stream`, a name or an ARN, with the defaults of [`Writer`].
///
/// # Errors
///
/// [`Incomplete`], if any record failed. It hands each of them back.
pub fn put_all_with_backoff(
    client: &Client,
    stream: impl Into<String>,
    records: impl IntoIterator<Item = PutRecordsRequestEntry>,
) -> BoxFuture<'static, Result<Report, Incomplete<PutRecordsRequestEntry>>> {
    Writer::new(client, stream).put_all(records)
}

/// The order in which records are stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// None at all, as with a raw PutRecords call.
    #[default]
    Any,
    /// Each partition key's records in input order, while different keys run in parallel.
    ///
    /// A key has one record in flight, so it gets one record through per round trip: about 100 a second at
    /// 10 ms. When a record fails for good, the later ones of its key fail as
    /// [blocked](crate::Cause::Blocked). A stream with `AUTO` distribution spreads a key over its shards,
    /// so its readers see no order.
    PerKey,
}

/// Puts records at the rate that each shard accepts, and sends again only those that failed.
///
/// A writer is cheap to clone, and its clones share what it has learned: the shards and their rates.
///
/// A failed request's [`source`](std::error::Error::source) downcasts to `SdkError<PutRecordsError>`.
#[derive(Clone)]
#[must_use]
pub struct Writer {
    pub(crate) target: Target,
    pub(crate) options: Options<PutRecordsRequestEntry>,
}

impl Writer {
    /// A writer for one stream, by name or ARN.
    pub fn new(client: &Client, stream: impl Into<String>) -> Self {
        let target = Target {
            client: client.clone(),
            stream: stream.into().into(),
            order: Order::default(),
            max_record_bytes: record::MAX_BYTES,
            on_stored: None,
            shards: Shards::default(),
        };
        Self { target, options: Options::default() }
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
        let run = run_all(self.service(), self.options.clone(), records.into_iter().collect());
        Box::pin(async { run.await.1 })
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
        Box::pin(run_stream(self.service(), self.options.clone(), records))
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
        Box::pin(run_after(self.service(), self.options.clone(), records.into_iter().collect(), reply))
    }

    /// Default: [`Order::Any`].
    pub fn order(mut self, order: Order) -> Self {
        self.target.order = order;
        self
    }

    /// The stream's limit on one record, key included, so that a larger one fails without a request.
    ///
    /// The default is 10 MiB, the highest that a stream can have. The service has the last word either way.
    pub fn max_record_bytes(mut self, bytes: usize) -> Self {
        self.target.max_record_bytes = bytes;
        self
    }

    /// Calls `callback` with each stored record's input index, shard and sequence number. It runs on the
    /// run's task, so keep it quick.
    pub fn on_stored(mut self, callback: impl Fn(usize, Stored) + Send + Sync + 'static) -> Self {
        self.target.on_stored = Some(Arc::new(callback));
        self
    }

    /// Audits the client under this writer's policy and deadline, with no network and no credentials.
    ///
    /// # Errors
    ///
    /// If an interceptor of the client ends the call first.
    pub async fn audit(&self) -> Result<crate::Audit, crate::AuditError> {
        Ok(crate::audit(&self.target.client).await?.under_batch_run(&self.options.retry))
    }

    relent::batch_setters!(
        unit: "The unit is a record, and one that is larger than 1 KiB counts as its size in KiB.",
        writes: PutRecordsRequestEntry
    );

    pub(crate) fn service(&self) -> PutRecords {
        PutRecords::new(self.target.clone())
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer")
            .field("stream", &self.target.stream)
            .field("order", &self.target.order)
            .field("options", &self.options)
            .finish()
    }
}
