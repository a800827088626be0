//! The generic producer, for Kinesis.

use std::fmt;

use aws_sdk_kinesis::types::PutRecordsRequestEntry;

use crate::put::PutRecords;
use crate::{Deadline, Failure, Incomplete, InvalidSetting, NotStored, Receipt, Report, Writer};

/// A handle on a long-lived, bounded queue of records, for use from request handlers. Clones share the queue.
///
/// Every record that it accepts is stored, handed to the failure sink, or returned by
/// [`shutdown`](Self::shutdown). If all handles are dropped instead, it drains for as long as the runtime
/// lives. The queue is in memory, so a crash loses it: await the [`Receipt`] where that matters.
#[derive(Debug, Clone)]
pub struct Producer(relent::internal::Producer<PutRecords>);

impl Producer {
    /// Starts a task that puts records with `writer`, and hands those that fail for good to `sink`.
    ///
    /// The writer's `max_buffered` bounds the queue. Unless its policy sets `after_sdk`, server errors are
    /// retried up to `max_attempts`. `sink` takes the place of the writer's `dead_letter`.
    ///
    /// A failing sink stops a producer, as do the writer's `deadline` and `cancel_on`. In an outage, or with a
    /// missing stream or permission, it goes on accepting records and hands them to the sink.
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
        relent::internal::Producer::spawn(writer.inner, sink).map(Self)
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

    /// Waits until every record accepted so far is stored or with the failure sink.
    ///
    /// # Errors
    ///
    /// If the producer stopped with one of them left over. [`shutdown`](Self::shutdown) returns those.
    pub async fn flush(&self) -> Result<(), NotStored> {
        self.0.flush().await.map_err(NotStored)
    }

    /// Accepts no more records, drains the queue until `deadline`, and returns the account of the producer's
    /// whole life. Every call, on any clone, returns that same account.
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
pub struct SendError(relent::internal::SendError<PutRecordsRequestEntry>);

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
