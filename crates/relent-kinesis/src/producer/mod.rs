//! A bounded queue in front of one endless run of the batch engine.

mod task;

use std::fmt;
use std::sync::{Arc, Mutex};

use aws_sdk_kinesis::types::PutRecordsRequestEntry;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use relent::internal::{Options, Service, lock};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, TryAcquireError, mpsc, oneshot, watch};

use self::task::{Ticket, Tickets};
use crate::{
    CancellationToken, Deadline, Failure, Incomplete, InvalidSetting, NotStored, Receipt, Report, Writer,
    record,
};

type Account = Result<Report, Incomplete<PutRecordsRequestEntry>>;

/// A handle on a long-lived, bounded queue of records, for use from request handlers. Clones share the queue.
///
/// Every record that it accepts is stored, handed to the failure sink, or returned by
/// [`shutdown`](Self::shutdown). If all handles are dropped instead, it drains for as long as the runtime
/// lives. The queue is in memory, so a crash loses it: await the [`Receipt`] where that matters.
#[derive(Clone)]
pub struct Producer(Arc<Handle>);

struct Handle {
    /// `None` after a shutdown.
    queue: Mutex<Option<mpsc::UnboundedSender<PutRecordsRequestEntry>>>,
    /// In bytes. A record takes at least its share, so that the count is bounded too.
    room: Arc<Semaphore>,
    min_weight: u32,
    max_weight: u32,
    tickets: watch::Sender<Tickets>,
    expire: CancellationToken,
    account: Shared<BoxFuture<'static, Account>>,
}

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
        writer.options.check().and_then(|()| writer.service().check())?;
        let bytes = writer.options.max_buffered_bytes.min(Semaphore::MAX_PERMITS).min(u32::MAX as usize);
        let min_weight = (bytes / writer.options.max_buffered_entries).max(1) as u32;
        let bytes = bytes.min(writer.options.max_buffered_entries.saturating_mul(min_weight as usize));
        let (queue, records) = mpsc::unbounded_channel();
        let (tickets, expire) = (watch::Sender::default(), CancellationToken::new());
        let room = Arc::new(Semaphore::new(bytes));
        let sink = Options::<PutRecordsRequestEntry>::sink(sink);
        let task =
            tokio::spawn(task::run(writer, sink, records, room.clone(), tickets.clone(), expire.clone()));
        let account = task.map(|ended| ended.expect("the producer's task runs to its end")).boxed().shared();
        let (queue, max_weight) = (Mutex::new(Some(queue)), bytes as u32);
        Ok(Self(Arc::new(Handle { queue, room, min_weight, max_weight, tickets, expire, account })))
    }

    /// Queues a record, and waits for room if there is none. Dropped while it waits, it queues nothing.
    ///
    /// # Errors
    ///
    /// If the producer has stopped. The error holds the record.
    pub async fn send(&self, record: PutRecordsRequestEntry) -> Result<Receipt, SendError> {
        match self.0.room.clone().acquire_many_owned(self.weight(&record)).await {
            Ok(room) => self.accept(record, room),
            Err(_) => Err(SendError::new(record, false)),
        }
    }

    /// Queues a record if there is room now.
    ///
    /// # Errors
    ///
    /// If the queue is full or the producer has stopped. The error holds the record.
    pub fn try_send(&self, record: PutRecordsRequestEntry) -> Result<Receipt, SendError> {
        match self.0.room.clone().try_acquire_many_owned(self.weight(&record)) {
            Ok(room) => self.accept(record, room),
            Err(error) => Err(SendError::new(record, error == TryAcquireError::NoPermits)),
        }
    }

    /// Waits until every record accepted so far is stored or with the failure sink.
    ///
    /// # Errors
    ///
    /// If the producer stopped with one of them left over. [`shutdown`](Self::shutdown) returns those.
    pub async fn flush(&self) -> Result<(), NotStored> {
        let mut tickets = self.0.tickets.subscribe();
        let accepted = tickets.borrow().issued;
        let settled = tickets.wait_for(|tickets| tickets.open.range(..accepted).next().is_none()).await;
        let left_over = settled.map_err(|_| NotStored::UNKNOWN)?.first_left_over.clone();
        left_over.filter(|(index, _)| *index < accepted).map_or(Ok(()), |(_, why)| Err(why))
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
        self.0.room.close();
        lock(&self.0.queue).take();
        if let Ok(account) = tokio::time::timeout(deadline.remaining(), self.0.account.clone()).await {
            return account;
        }
        self.0.expire.cancel();
        self.0.account.clone().await
    }

    fn weight(&self, record: &PutRecordsRequestEntry) -> u32 {
        u32::try_from(record::size(record)).unwrap_or(u32::MAX).clamp(self.0.min_weight, self.0.max_weight)
    }

    fn accept(
        &self,
        record: PutRecordsRequestEntry,
        room: OwnedSemaphorePermit,
    ) -> Result<Receipt, SendError> {
        let (settle, receipt) = oneshot::channel();
        let mut sent = Ok(Receipt(receipt));
        // Under the tickets' lock, so that tickets are numbered as the engine numbers records.
        self.0.tickets.send_if_modified(|tickets| {
            let refused = match &*lock(&self.0.queue) {
                Some(queue) => queue.send(record).err().map(|refused| refused.0),
                None => Some(record),
            };
            match refused {
                Some(record) => sent = Err(SendError::new(record, false)),
                None => tickets.issue(Ticket { settle, _room: room }),
            }
            false
        });
        sent
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("held", &self.0.tickets.borrow().open.len()).finish_non_exhaustive()
    }
}

/// A record that a [`Producer`] did not accept. `Display` and `Debug` leave it out.
#[derive(thiserror::Error)]
#[error("{}", if *is_full { "the producer's queue is full" } else { "the producer has stopped" })]
pub struct SendError {
    record: Box<PutRecordsRequestEntry>,
    is_full: bool,
}

impl SendError {
    /// Whether the queue was full. If not, the producer has stopped, and its `shutdown` says why.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Takes the record back.
    pub fn into_item(self) -> PutRecordsRequestEntry {
        *self.record
    }

    fn new(record: PutRecordsRequestEntry, is_full: bool) -> Self {
        Self { record: Box::new(record), is_full }
    }
}

impl fmt::Debug for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SendError").field("is_full", &self.is_full).finish_non_exhaustive()
    }
}
