//! The producer's task: one endless run of the engine on the queue.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::{FutureExt, stream};
use tokio::sync::{Semaphore, mpsc, watch};

use crate::batch::api::BatchApi;
use crate::batch::engine::Source;
use crate::batch::input::Input;
use crate::batch::settings::Sink;
use crate::batch::writer::Writer;
use crate::batch::{Failure, Incomplete, Report};
use crate::{AfterSdk, CancellationToken};

pub(super) struct Task<A: BatchApi> {
    pub(super) queue: mpsc::UnboundedReceiver<Input<A::Entry, A::Output>>,
    pub(super) room: ClosesOnDrop,
    pub(super) checkpoint: watch::Sender<usize>,
    pub(super) expire: CancellationToken,
}

/// Wakes the senders who wait for room, however the task ends.
pub(super) struct ClosesOnDrop(pub(super) Arc<Semaphore>);

impl Drop for ClosesOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl<A: BatchApi> Task<A> {
    pub(super) async fn run(
        self,
        mut writer: Writer<A>,
        sink: Sink<Failure<A::Entry>>,
    ) -> Result<Report, Incomplete<A::Entry>> {
        let Self { mut queue, room, checkpoint, expire } = self;
        if let Some(callback) = writer.callbacks.on_output.take() {
            writer = writer.on_output(move |index, output| survive("output", || callback(index, output)));
        }
        let on_progress = writer.callbacks.on_progress.take();
        writer = writer.on_progress(move |report| {
            on_progress.iter().for_each(|callback| survive("progress", || callback(report)));
            checkpoint.send_if_modified(|known| {
                std::mem::replace(known, report.checkpoint()) != report.checkpoint()
            });
        });
        writer.callbacks.dead_letter = Some(sink);
        writer.settings.shed_after = writer.settings.retry.policy.max_outage();
        let policy = writer.settings.retry.policy.clone().or_after_sdk(AfterSdk::RetryTransient);
        // The queue's room is the limit, so the engine takes all that there is.
        let writer = writer.policy(policy).max_buffered(usize::MAX, usize::MAX);

        let mut driver = writer.into_driver(Source::Producer(expire));
        driver.run(&mut stream::poll_fn(|context| queue.poll_recv(context).map(|input| input.map(Ok)))).await;
        drop(room);
        queue.close();
        driver.finish(Some(std::iter::from_fn(|| queue.try_recv().ok())))
    }
}

/// The sink, with a panic turned into an error.
pub(super) fn catching_panics<T: Send + 'static>(sink: Sink<T>) -> Sink<T> {
    Arc::new(move |failure| {
        let sink = sink.clone();
        let delivery = AssertUnwindSafe(async move { sink(failure).await }).catch_unwind();
        Box::pin(
            delivery.map(|delivery| delivery.unwrap_or_else(|_| Err("the failure sink panicked".into()))),
        )
    })
}

/// A panic would take the task down, and the queue with it.
fn survive(callback: &str, call: impl FnOnce()) {
    if std::panic::catch_unwind(AssertUnwindSafe(call)).is_err() {
        tracing::error!("the producer's {callback} callback panicked, and the producer goes on");
    }
}
