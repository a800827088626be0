//! The producer's task: runs the engine on the queue, and settles each record's ticket.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use aws_sdk_kinesis::types::PutRecordsRequestEntry;
use futures_util::{FutureExt, Stream};
use relent::internal::{Sink, run_queue};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};

use super::Account;
use crate::{AfterSdk, CancellationToken, Failure, NotStored, Stored, Writer};

/// The records that were accepted and have not settled, by index.
#[derive(Default)]
pub(super) struct Tickets {
    pub(super) open: BTreeMap<usize, Ticket>,
    pub(super) issued: usize,
    /// Once the run has ended: the first record that is neither stored nor with the sink.
    pub(super) first_left_over: Option<(usize, NotStored)>,
}

pub(super) struct Ticket {
    pub(super) settle: oneshot::Sender<Result<Stored, NotStored>>,
    pub(super) _room: OwnedSemaphorePermit,
}

impl Tickets {
    pub(super) fn issue(&mut self, ticket: Ticket) {
        self.open.insert(self.issued, ticket);
        self.issued += 1;
    }

    fn settle(&mut self, index: usize, outcome: Result<Stored, NotStored>) {
        if let Some(ticket) = self.open.remove(&index) {
            // The receipt may have been dropped.
            let _ = ticket.settle.send(outcome);
        }
    }
}

pub(super) fn run(
    mut writer: Writer,
    sink: Sink<Failure<PutRecordsRequestEntry>>,
    records: mpsc::UnboundedReceiver<PutRecordsRequestEntry>,
    room: Arc<Semaphore>,
    tickets: watch::Sender<Tickets>,
    expire: CancellationToken,
) -> impl Future<Output = Account> {
    let (callback, stored) = (writer.target.on_stored.take(), tickets.clone());
    writer = writer.on_stored(move |index, place| {
        if let Some(callback) = &callback {
            survive("on_stored", || callback(index, place.clone()));
        }
        stored.send_modify(|tickets| tickets.settle(index, Ok(place)));
    });
    if let Some(callback) = writer.options.progress.take() {
        writer = writer.on_progress(move |report| survive("on_progress", || callback(report)));
    }
    let failed = tickets.clone();
    writer = writer.dead_letter(move |failure| deliver(failure, sink.clone(), failed.clone()));
    let policy = writer.options.retry.current_policy().clone().or_after_sdk(AfterSdk::RetryTransient);
    // The queue's room is the limit, so the engine takes all that there is.
    let mut writer = writer.policy(policy).max_buffered(usize::MAX, usize::MAX);
    (writer.options.endless, writer.options.expire) = (true, Some(expire));

    let ending = Ending { room, tickets };
    async move {
        let account = run_queue(writer.service(), writer.options, Queue(records), Queue::close).await;
        for failure in account.as_ref().err().into_iter().flat_map(|incomplete| incomplete.failures()) {
            ending.leave_over(failure.index(), NotStored::of(failure));
        }
        account
    }
}

/// A panic would take the task down, and the queue with it.
fn survive(callback: &str, call: impl FnOnce()) {
    if std::panic::catch_unwind(AssertUnwindSafe(call)).is_err() {
        tracing::error!("the producer's {callback} callback panicked, and the producer goes on");
    }
}

async fn deliver(
    failure: Failure<PutRecordsRequestEntry>,
    sink: Sink<Failure<PutRecordsRequestEntry>>,
    tickets: watch::Sender<Tickets>,
) -> Result<(), relent::internal::BoxError> {
    let (index, why) = (failure.index(), NotStored::of(&failure));
    let delivery = AssertUnwindSafe(async { sink(failure).await }).catch_unwind().await;
    delivery.map_err(|_| "the failure sink panicked")??;
    tickets.send_modify(|tickets| tickets.settle(index, Err(why)));
    Ok(())
}

/// Wakes all who wait on the producer, however its task ends.
struct Ending {
    room: Arc<Semaphore>,
    tickets: watch::Sender<Tickets>,
}

impl Ending {
    fn leave_over(&self, index: usize, why: NotStored) {
        self.tickets.send_modify(|tickets| {
            tickets.first_left_over.get_or_insert((index, why.clone()));
            tickets.settle(index, Err(why));
        });
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        self.room.close();
        let open: Vec<usize> = self.tickets.borrow().open.keys().copied().collect();
        open.into_iter().for_each(|index| self.leave_over(index, NotStored::UNKNOWN));
    }
}

struct Queue(mpsc::UnboundedReceiver<PutRecordsRequestEntry>);

impl Queue {
    fn close(mut self) -> Vec<PutRecordsRequestEntry> {
        self.0.close();
        std::iter::from_fn(|| self.0.try_recv().ok()).collect()
    }
}

impl Stream for Queue {
    type Item = PutRecordsRequestEntry;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_recv(context)
    }
}
