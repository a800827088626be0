//! A bounded queue in front of one endless run of the batch engine.

mod receipt;
mod task;

use std::error::Error;
use std::fmt;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, TryAcquireError, mpsc, watch};

pub(crate) use self::receipt::Ticket;
pub use self::receipt::{NotStored, Receipt, SendError};
use self::task::{ClosesOnDrop, Task};
use super::api::{BatchApi, EntryInfo};
use super::input::Input;
use super::settings::boxed_sink;
use super::writer::Writer;
use super::{Failure, Incomplete, Report};
use crate::internal::lock;
use crate::{CancellationToken, Deadline, InvalidSetting};

/// The account of the producer's whole life. `None` if its runtime is gone.
type Ending<T> = Shared<BoxFuture<'static, Option<Result<Report, Incomplete<T>>>>>;

/// A handle on a long-lived, bounded queue of entries, for use from request handlers. Clones share the queue.
///
/// Every entry that it accepts is stored, handed to the failure sink, or returned by
/// [`shutdown`](Self::shutdown). If all handles are dropped instead, it drains for as long as the runtime
/// lives. The queue is in memory, so a crash loses it: await the [`Receipt`] where that matters.
pub struct Producer<A: BatchApi>(Arc<Handle<A>>);

struct Handle<A: BatchApi> {
    api: Arc<A>,
    queue: Mutex<Queue<A>>,
    /// In bytes. An entry takes at least `min_weight`, so that the count is bounded too.
    room: Arc<Semaphore>,
    min_weight: u32,
    max_weight: u32,
    checkpoint: watch::Receiver<usize>,
    expire: CancellationToken,
    ending: Ending<A::Entry>,
}

struct Queue<A: BatchApi> {
    /// `None` after a shutdown.
    sender: Option<mpsc::UnboundedSender<Input<A::Entry, A::Output>>>,
    accepted: usize,
}

impl<A: BatchApi> Producer<A> {
    /// Starts a task that sends entries with `writer`, and hands those that fail for good to `sink`.
    ///
    /// The writer's `max_buffered` bounds the queue. `sink` takes the place of the writer's `dead_letter`.
    ///
    /// # Errors
    ///
    /// If a setting of the writer or its adapter cannot work.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn spawn<F, E>(
        writer: Writer<A>,
        sink: impl Fn(Failure<A::Entry>) -> F + Send + Sync + 'static,
    ) -> Result<Self, InvalidSetting>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>> + 'static,
    {
        let (settings, api) = (&writer.settings, writer.api.clone());
        settings.check().and_then(|()| api.check()).and_then(|()| api.limits().check())?;
        let bytes = settings.max_buffered_bytes.min(Semaphore::MAX_PERMITS).min(u32::MAX as usize);
        let min_weight = (bytes / settings.max_buffered_entries).max(1) as u32;
        let max_weight = bytes.min(settings.max_buffered_entries.saturating_mul(min_weight as usize)) as u32;

        let ((sender, receiver), (publisher, checkpoint)) = (mpsc::unbounded_channel(), watch::channel(0));
        let (room, expire) = (Arc::new(Semaphore::new(max_weight as usize)), CancellationToken::new());
        let task = Task {
            queue: receiver,
            room: ClosesOnDrop(room.clone()),
            checkpoint: publisher,
            expire: expire.clone(),
        };
        let ending = tokio::spawn(task.run(writer, boxed_sink(sink))).map(Result::ok).boxed().shared();
        let queue = Mutex::new(Queue { sender: Some(sender), accepted: 0 });
        Ok(Self(Arc::new(Handle { api, queue, room, min_weight, max_weight, checkpoint, expire, ending })))
    }

    /// Queues an entry, and waits for room if there is none. Dropped while it waits, it queues nothing.
    ///
    /// # Errors
    ///
    /// If the producer has stopped. The error holds the entry.
    pub async fn send(&self, entry: A::Entry) -> Result<Receipt<A::Output>, SendError<A::Entry>> {
        match self.0.room.clone().acquire_many_owned(self.weight(&entry)).await {
            Ok(room) => self.accept(entry, room),
            Err(_) => Err(SendError { entry: Box::new(entry), is_full: false }),
        }
    }

    /// Queues an entry if there is room now.
    ///
    /// # Errors
    ///
    /// If the queue is full or the producer has stopped. The error holds the entry.
    pub fn try_send(&self, entry: A::Entry) -> Result<Receipt<A::Output>, SendError<A::Entry>> {
        match self.0.room.clone().try_acquire_many_owned(self.weight(&entry)) {
            Ok(room) => self.accept(entry, room),
            Err(error) => {
                Err(SendError { entry: Box::new(entry), is_full: error == TryAcquireError::NoPermits })
            }
        }
    }

    /// Waits until every entry accepted so far is stored or with the failure sink.
    ///
    /// # Errors
    ///
    /// If the producer stopped with one of them left over. [`shutdown`](Self::shutdown) returns those.
    pub async fn flush(&self) -> Result<(), NotStored> {
        let accepted = lock(&self.0.queue).accepted;
        if self.0.checkpoint.clone().wait_for(|checkpoint| *checkpoint >= accepted).await.is_ok() {
            return Ok(());
        }
        let incomplete = self.0.ending.clone().await.and_then(Result::err);
        Err(incomplete
            .as_ref()
            .and_then(|it| it.failures().first())
            .map_or(NotStored::UNKNOWN, NotStored::of))
    }

    /// Accepts no more entries, drains the queue until `deadline`, and returns the account of the producer's
    /// whole life. Every call, on any clone, returns that same account.
    ///
    /// # Errors
    ///
    /// [`Incomplete`], if any entry ever failed. It holds those that are neither stored nor with the sink.
    ///
    /// # Panics
    ///
    /// If the runtime that ran the producer is gone.
    pub async fn shutdown(&self, deadline: Deadline) -> Result<Report, Incomplete<A::Entry>> {
        self.0.room.close();
        lock(&self.0.queue).sender.take();
        if tokio::time::timeout(deadline.remaining(), self.0.ending.clone().map(drop)).await.is_err() {
            self.0.expire.cancel();
        }
        self.0.ending.clone().await.expect("the producer's task runs to its end")
    }

    fn weight(&self, entry: &A::Entry) -> u32 {
        let mut info = EntryInfo::default();
        // An entry that the adapter refuses is queued all the same, so that its failure goes the usual way.
        let _ = self.0.api.describe(entry, &mut info);
        u32::try_from(info.bytes.max(info.memory))
            .unwrap_or(u32::MAX)
            .clamp(self.0.min_weight, self.0.max_weight)
    }

    fn accept(
        &self,
        entry: A::Entry,
        room: OwnedSemaphorePermit,
    ) -> Result<Receipt<A::Output>, SendError<A::Entry>> {
        let (ticket, receipt) = Ticket::new(room);
        let input = Input { ticket: Some(ticket), ..Input::plain(entry) };
        let mut queue = lock(&self.0.queue);
        let refused = match &queue.sender {
            Some(sender) => sender.send(input).err().map(|refused| refused.0),
            None => Some(input),
        };
        if let Some(input) = refused {
            return Err(SendError { entry: Box::new(input.entry), is_full: false });
        }
        queue.accepted += 1;
        Ok(receipt)
    }
}

impl<A: BatchApi> Clone for Producer<A> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<A: BatchApi> fmt::Debug for Producer<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("accepted", &lock(&self.0.queue).accepted).finish_non_exhaustive()
    }
}
