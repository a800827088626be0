//! How a producer tells the sender what became of one entry.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::Cause;
use crate::batch::Failure;

/// Resolves when an entry that a producer accepted has settled. Dropping it changes nothing for the entry.
#[derive(Debug)]
pub struct Receipt<O>(oneshot::Receiver<Result<O, NotStored>>);

impl<O> Future for Receipt<O> {
    type Output = Result<O, NotStored>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|settled| settled.unwrap_or(Err(NotStored::UNKNOWN)))
    }
}

/// The engine's half of a [`Receipt`]. It travels with the entry, and holds its room in the queue.
pub(crate) struct Ticket<O> {
    receipt: oneshot::Sender<Result<O, NotStored>>,
    _room: OwnedSemaphorePermit,
}

impl<O> Ticket<O> {
    pub(super) fn new(room: OwnedSemaphorePermit) -> (Self, Receipt<O>) {
        let (sender, receiver) = oneshot::channel();
        (Self { receipt: sender, _room: room }, Receipt(receiver))
    }

    pub(crate) fn settle(self, outcome: Result<O, NotStored>) {
        // The receipt may have been dropped.
        let _ = self.receipt.send(outcome);
    }
}

/// An entry that a producer gave up. The entry itself went to the failure sink, or comes back as it closes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NotStored {
    cause: Cause,
    summary: Option<String>,
    may_have_applied: bool,
}

impl NotStored {
    /// The producer's task was dropped, with its runtime.
    pub(super) const UNKNOWN: Self = Self { cause: Cause::Stopped, summary: None, may_have_applied: true };

    /// Why it was given up.
    pub fn cause(&self) -> Cause {
        self.cause
    }

    /// Whether some attempt ended without a definite answer, so that it may be stored after all.
    pub fn may_have_applied(&self) -> bool {
        self.may_have_applied
    }

    #[doc(hidden)]
    pub fn describe(&self, noun: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {noun} failed: {}", self.cause)?;
        self.summary.iter().try_for_each(|summary| write!(f, " ({summary})"))?;
        f.write_str(if self.may_have_applied { ", and may have been stored" } else { "" })
    }

    pub(crate) fn of<T>(failure: &Failure<T>) -> Self {
        let summary = failure.summary().map(str::to_owned);
        Self { cause: failure.cause(), summary, may_have_applied: failure.may_have_applied() }
    }
}

impl fmt::Display for NotStored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe("entry", f)
    }
}

impl std::error::Error for NotStored {}

/// An entry that a producer did not accept. `Display` and `Debug` leave it out.
pub struct SendError<T> {
    pub(super) entry: Box<T>,
    pub(super) is_full: bool,
}

impl<T> SendError<T> {
    /// Whether the queue was full. If not, the producer has stopped, and closing it says why.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Takes the entry back.
    pub fn into_item(self) -> T {
        *self.entry
    }
}

impl<T> fmt::Display for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_full { "the producer's queue is full" } else { "the producer has stopped" })
    }
}

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SendError").field("is_full", &self.is_full).finish_non_exhaustive()
    }
}

impl<T> std::error::Error for SendError<T> {}
