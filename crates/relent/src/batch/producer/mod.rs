//! A bounded queue in front of one endless run of the batch engine.

mod close;
mod receipt;
mod task;

use std::any::Any;
use std::error::Error;
use std::fmt;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, TryAcquireError, mpsc, watch};

pub(crate) use self::receipt::Ticket;
pub use self::receipt::{NotStored, Receipt, SendError};
use self::task::{ClosesOnDrop, Task, catching_panics};
use super::api::{BatchApi, EntryInfo};
use super::input::Input;
use super::settings::{self, Sink, boxed_sink};
use super::writer::Writer;
use super::{Failure, Incomplete, Report, Status};
use crate::internal::lock;
use crate::{CancellationToken, Deadline, InvalidSetting};

/// The account of the producer's whole life. `None` if its runtime is gone.
type Ending<T> = Shared<BoxFuture<'static, Option<Result<Report, Incomplete<T>>>>>;

/// A handle on a long-lived, bounded queue of entries, for use from request handlers. Clones share the queue.
///
/// Every entry that it accepts is stored, handed to the failure sink, or returned by [`close`](Self::close).
/// If all handles are dropped instead, it drains for as long as the runtime lives. The queue is in memory, so a crash
/// loses it: await the [`Receipt`] where that matters.
///
/// Entries wait through an outage. Once requests have done nothing but fail for the policy's `max_outage` (30 s), or
/// while a breaker is open, entries go straight to the sink, so that senders do not block. The producer goes on probing,
/// and recovers by itself. Only a failing sink, or the writer's `deadline` or `cancel_on`, stops it.
///
/// ```
/// use relent::Deadline;
/// use relent::batch::{Limits, Producer, Writer, from_fn};
/// use std::time::Duration;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let api = from_fn(Limits::new("Count", 10), |lines: Vec<String>, _| async move {
///     Ok(lines.iter().map(|line| Ok(line.len())).collect())
/// });
/// let producer = Producer::spawn(Writer::new(api), |failure| async move {
///     eprintln!("{failure}"); // Save `failure.item()` somewhere that lasts.
///     Ok::<(), std::io::Error>(())
/// })?;
///
/// let receipt = producer.send("hello".to_owned()).await?;
/// assert_eq!(receipt.await?, 5);
/// assert_eq!(producer.close(Deadline::after(Duration::from_secs(10))).await?.succeeded(), 1);
/// # Ok(()) }
/// ```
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
    shared: settings::Shared,
    ending: Mutex<Ending<A::Entry>>,
    /// Taken by the first `close`.
    sink: Mutex<Option<Sink<Failure<A::Entry>>>>,
}

struct Queue<A: BatchApi> {
    /// `None` after a shutdown.
    sender: Option<mpsc::UnboundedSender<Input<A::Entry, A::Output>>>,
    accepted: usize,
}

impl<A: BatchApi> Producer<A> {
    /// Starts a task that sends entries with `writer`, and hands those that fail for good to `sink`.
    ///
    /// The writer's `max_buffered` bounds the queue. Unless its policy sets `after_sdk`, server errors are
    /// retried up to `max_attempts`. `sink` takes the place of the writer's `dead_letter`.
    ///
    /// # Errors
    ///
    /// If a setting of the writer or its adapter cannot work.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn spawn<F, E>(
        writer: impl Into<Writer<A>>,
        sink: impl Fn(Failure<A::Entry>) -> F + Send + Sync + 'static,
    ) -> Result<Self, InvalidSetting>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>> + 'static,
    {
        let writer = writer.into();
        let (settings, api, shared) = (&writer.settings, writer.api.clone(), writer.settings.shared.clone());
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
        let sink = catching_panics(boxed_sink(sink));
        let ending = tokio::spawn(task.run(writer, sink.clone())).map(Result::ok).boxed().shared();
        let (ending, sink) = (Mutex::new(ending), Mutex::new(Some(sink)));
        let queue = Mutex::new(Queue { sender: Some(sender), accepted: 0 });
        Ok(Self(Arc::new(Handle {
            api,
            queue,
            room,
            min_weight,
            max_weight,
            checkpoint,
            expire,
            shared,
            ending,
            sink,
        })))
    }

    /// Queues an entry, and waits for room if there is none. Dropped while it waits, it queues nothing.
    ///
    /// # Errors
    ///
    /// If the producer has stopped. The error holds the entry.
    pub async fn send(&self, entry: A::Entry) -> Result<Receipt<A::Output>, SendError<A::Entry>> {
        self.send_input(Input::plain(entry)).await
    }

    /// [`send`](Self::send), with a value of your own that comes back from [`Failure::tag`] and
    /// [`Report::checkpoint_tag`].
    ///
    /// # Errors
    ///
    /// If the producer has stopped. The error holds the entry.
    pub async fn send_tagged(
        &self,
        entry: A::Entry,
        tag: impl Any + Send + Sync,
    ) -> Result<Receipt<A::Output>, SendError<A::Entry>> {
        self.send_input(Input::tagged((entry, tag))).await
    }

    /// Queues an entry if there is room now.
    ///
    /// # Errors
    ///
    /// If the queue is full or the producer has stopped. The error holds the entry.
    pub fn try_send(&self, entry: A::Entry) -> Result<Receipt<A::Output>, SendError<A::Entry>> {
        self.try_send_input(Input::plain(entry))
    }

    /// [`try_send`](Self::try_send) with a [tag](Self::send_tagged).
    ///
    /// # Errors
    ///
    /// If the queue is full or the producer has stopped. The error holds the entry.
    pub fn try_send_tagged(
        &self,
        entry: A::Entry,
        tag: impl Any + Send + Sync,
    ) -> Result<Receipt<A::Output>, SendError<A::Entry>> {
        self.try_send_input(Input::tagged((entry, tag)))
    }

    /// Waits until every entry accepted so far is stored or with the failure sink.
    ///
    /// # Errors
    ///
    /// If the producer stopped with one of them left over. [`close`](Self::close) deals with those.
    pub async fn flush(&self) -> Result<(), NotStored> {
        let accepted = lock(&self.0.queue).accepted;
        if self.0.checkpoint.clone().wait_for(|checkpoint| *checkpoint >= accepted).await.is_ok() {
            return Ok(());
        }
        let incomplete = self.ending().await.ok_or(NotStored::UNKNOWN)?.err();
        incomplete.as_ref().and_then(|it| it.failures().first()).map(NotStored::of).map_or(Ok(()), Err)
    }

    /// What the producer holds now, and the rate that it has learned. It includes any other runs of its writer.
    pub fn status(&self) -> Status {
        self.0.shared.status(tokio::time::Instant::now())
    }

    /// Accepts no more entries, sends what is queued until `deadline`, and hands the rest to the sink.
    ///
    /// It is `Ok` when nothing was lost: each entry of the producer's whole life is stored or with the sink. The report
    /// says how many of each. The sink's time comes after the deadline, and it gets 5 s for each entry.
    ///
    /// # Errors
    ///
    /// [`Incomplete`], with the entries that the sink did not accept.
    ///
    /// # Panics
    ///
    /// If the runtime that ran the producer is gone.
    pub async fn close(&self, deadline: Deadline) -> Result<Report, Incomplete<A::Entry>> {
        {
            let mut ending = lock(&self.0.ending);
            if let Some(sink) = lock(&self.0.sink).take() {
                let (stopped, subject) = (ending.clone(), self.0.api.limits().subject);
                let closed = async move {
                    let Err(incomplete) = stopped.clone().await? else { return stopped.await };
                    Some(Err(close::sink_leftovers(incomplete, sink, subject).await))
                };
                *ending = closed.boxed().shared();
            }
        }
        match self.shutdown(deadline).await {
            Err(incomplete) if incomplete.failures().is_empty() => Ok(incomplete.report().clone()),
            outcome => outcome,
        }
    }

    /// Like [`close`](Self::close), but returns what is left at the deadline instead of handing it to the sink.
    /// Every call, on any clone, returns the same account of the producer's whole life.
    ///
    /// # Errors
    ///
    /// [`Incomplete`], if any entry ever failed, even long ago. It holds those that are neither stored nor with the sink.
    ///
    /// # Panics
    ///
    /// If the runtime that ran the producer is gone.
    pub async fn shutdown(&self, deadline: Deadline) -> Result<Report, Incomplete<A::Entry>> {
        self.0.room.close();
        lock(&self.0.queue).sender.take();
        if tokio::time::timeout(deadline.remaining(), self.ending().map(drop)).await.is_err() {
            self.0.expire.cancel();
        }
        self.ending().await.expect("the producer's task runs to its end")
    }

    fn ending(&self) -> Ending<A::Entry> {
        lock(&self.0.ending).clone()
    }

    async fn send_input(
        &self,
        input: Input<A::Entry, A::Output>,
    ) -> Result<Receipt<A::Output>, SendError<A::Entry>> {
        match self.0.room.clone().acquire_many_owned(self.weight(&input.entry)).await {
            Ok(room) => self.accept(input, room),
            Err(_) => Err(SendError { entry: Box::new(input.entry), is_full: false }),
        }
    }

    fn try_send_input(
        &self,
        input: Input<A::Entry, A::Output>,
    ) -> Result<Receipt<A::Output>, SendError<A::Entry>> {
        match self.0.room.clone().try_acquire_many_owned(self.weight(&input.entry)) {
            Ok(room) => self.accept(input, room),
            Err(error) => {
                Err(SendError { entry: Box::new(input.entry), is_full: error == TryAcquireError::NoPermits })
            }
        }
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
        input: Input<A::Entry, A::Output>,
        room: OwnedSemaphorePermit,
    ) -> Result<Receipt<A::Output>, SendError<A::Entry>> {
        let (ticket, receipt) = Ticket::new(room);
        let input = Input { ticket: Some(ticket), ..input };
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
