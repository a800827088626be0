//! The generic producer, for Kinesis.

use std::any::Any;
use std::fmt;

use aws_sdk_kinesis::types::PutRecordsRequestEntry;

use crate::put::PutRecords;
use crate::{Deadline, Failure, Incomplete, InvalidSetting, NotStored, Receipt, Report, Status, Writer};

/// A handle on a long-lived, bounded queue of records, for use from request handlers. Clones share the queue.
///
/// Every record that it accepts is stored, handed to the failure sink, or returned by
/// [`close`](Self::close). If all handles are dropped instead, it drains for as long as the runtime
/// lives. The queue is in memory, so a crash loses it: await the [`Receipt`] where that matters.
///
/// ```
/// use relent_kinesis::{Producer, Writer, record};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let service = relent_testkit::Kinesis::new();
/// # service.create_stream("events", 2);
/// # let client = aws_sdk_kinesis::Client::new(&service.wire().sdk_config());
/// # let sink = async |_| Ok::<(), std::io::Error>(());
/// let producer = Producer::spawn(Writer::new(&client, "events").max_buffered(1, 1 << 20), sink)?;
/// producer.try_send(record("user-1", "signed up"))?;
/// // A handler that must not wait gets its record back when the queue is full.
/// assert!(producer.try_send(record("user-2", "signed up")).unwrap_err().is_full());
/// producer.flush().await?;
/// assert_eq!(service.records("events").len(), 1);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Producer(relent::batch::Producer<PutRecords>);

impl Producer {
    /// Starts a task that puts records with `writer`, and hands those that fail for good to `sink`.
    ///
    /// The writer's `max_buffered` bounds the queue. Unless its policy sets `after_sdk`, server errors are
    /// retried up to `max_attempts`. `sink` takes the place of the writer's `dead_letter`.
    ///
    /// A failing sink stops a producer, as do the writer's `deadline` and `cancel_on`. Once its requests have
    /// done nothing but fail for the policy's `max_outage` (30 s), or while a breaker is open, records go straight to the
    /// sink, so that senders do not block. It recovers by itself.
    ///
    /// # Errors
    ///
    /// If a setting of the writer, or the stream's name, cannot work.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn spawn<F, E>(
        writer: Writer,
        sink: impl Fn(Failure<PutRecordsRequestEntry>) -> F + Send + Sync + 'static,
    ) -> Result<Self, InvalidSetting>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>> + 'static,
    {
        relent::batch::Producer::spawn(writer.inner, sink).map(Self)
    }

    /// Queues a record, and waits for room if there is none. Dropped while it waits, it queues nothing.
    ///
    /// # Errors
    ///
    /// If the producer has stopped. The error holds the record.
    pub async fn send(&self, record: PutRecordsRequestEntry) -> Result<Receipt, SendError> {
        self.0.send(record).await.map(Receipt).map_err(SendError)
    }

    /// Queues a record if there is room now.
    ///
    /// # Errors
    ///
    /// If the queue is full or the producer has stopped. The error holds the record.
    pub fn try_send(&self, record: PutRecordsRequestEntry) -> Result<Receipt, SendError> {
        self.0.try_send(record).map(Receipt).map_err(SendError)
    }

    /// [`send`](Self::send), with a value of your own that comes back from [`Failure::tag`] and [`Report::checkpoint_tag`].
    ///
    /// # Errors
    ///
    /// If the producer has stopped. The error holds the record.
    pub async fn send_tagged(
        &self,
        record: PutRecordsRequestEntry,
        tag: impl Any + Send + Sync,
    ) -> Result<Receipt, SendError> {
        self.0.send_tagged(record, tag).await.map(Receipt).map_err(SendError)
    }

    /// [`try_send`](Self::try_send) with a [tag](Self::send_tagged).
    ///
    /// # Errors
    ///
    /// If the queue is full or the producer has stopped. The error holds the record.
    pub fn try_send_tagged(
        &self,
        record: PutRecordsRequestEntry,
        tag: impl Any + Send + Sync,
    ) -> Result<Receipt, SendError> {
        self.0.try_send_tagged(record, tag).map(Receipt).map_err(SendError)
    }

    /// What the producer holds now, and the rate that it has learned. It includes any other runs of its writer.
    pub fn status(&self) -> Status {
        self.0.status()
    }

    /// Waits until every record accepted so far is stored or with the failure sink.
    ///
    /// # Errors
    ///
    /// If the producer stopped with one of them left over. [`shutdown`](Self::shutdown) returns those.
    pub async fn flush(&self) -> Result<(), NotStored> {
        self.0.flush().await.map_err(NotStored)
    }

    /// Accepts no more records, sends what is queued until `deadline`, and hands the rest to the sink.
    ///
    /// It is `Ok` when nothing was lost: each record of the producer's whole life is stored or with the sink. The report
    /// says how many of each. The sink's time comes after the deadline, and it gets 5 s for each record.
    ///
    /// # Errors
    ///
    /// [`Incomplete`], with the records that the sink did not accept.
    ///
    /// # Panics
    ///
    /// If the runtime that ran the producer is gone.
    pub async fn close(&self, deadline: Deadline) -> Result<Report, Incomplete<PutRecordsRequestEntry>> {
        self.0.close(deadline).await
    }

    /// Like [`close`](Self::close), but returns what is left at the deadline instead of handing it to the sink.
    /// Every call, on any clone, returns the same account of the producer's whole life.
    ///
    /// # Errors
    ///
    /// [`Incomplete`], if any record ever failed. It holds those that are neither stored nor with the sink.
    ///
    /// # Panics
    ///
    /// If the runtime that ran the producer is gone.
    pub async fn shutdown(&self, deadline: Deadline) -> Result<Report, Incomplete<PutRecordsRequestEntry>> {
        self.0.shutdown(deadline).await
    }
}

/// A record that a [`Producer`] did not accept. `Display` and `Debug` leave it out.
#[derive(thiserror::Error)]
#[error(transparent)]
pub struct SendError(relent::batch::SendError<PutRecordsRequestEntry>);

impl SendError {
    /// Whether the queue was full. If not, the producer has stopped, and its `shutdown` says why.
    pub fn is_full(&self) -> bool {
        self.0.is_full()
    }

    /// Takes the record back.
    pub fn into_item(self) -> PutRecordsRequestEntry {
        self.0.into_item()
    }
}

impl fmt::Debug for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
