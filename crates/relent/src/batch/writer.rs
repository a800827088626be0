//! The writer for any batch API, with every setting.

use std::any::Any;
use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{Stream, StreamExt, stream};

use super::api::{BatchApi, ReadReply};
use super::engine::{Driver, Source};
use super::input::Input;
use super::input::sealed::Sealed;
use super::pacing::Ceiling;
use super::settings::{Callbacks, Settings, boxed_sink};
use super::{Failure, Incomplete, InputError, Report, Status, StreamItem};
use crate::Retry;

/// One run of a writer over entries of type `T`. It does nothing until it is awaited.
pub type Run<'a, T> = BoxFuture<'a, Result<Report, Incomplete<T>>>;

/// Sends entries to a [`BatchApi`] at the rate that it accepts, and sends again only those that failed.
///
/// A writer is cheap to clone, and its clones share what it has learned about the service's rate.
///
/// ```
/// use relent::batch::{BatchError, Limits, Writer, from_fn};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let api = from_fn(Limits::new("Store", 10), |rows: Vec<i32>, _| async move {
///     Ok(rows.iter().map(|row| if *row < 0 { Err(BatchError::invalid("negative")) } else { Ok(()) }).collect())
/// });
/// // A tag, such as a message's id, comes back with its entry's failure.
/// let incomplete = Writer::new(api).max_rate(100).write_all_tagged([(1, "a"), (-2, "b"), (3, "c")]).await.unwrap_err();
/// assert_eq!((incomplete.report().succeeded(), incomplete.failures()[0].tag()), (2, Some(&"b")));
/// # Ok(()) }
/// ```
#[must_use]
pub struct Writer<A: BatchApi> {
    pub(crate) api: Arc<A>,
    pub(crate) settings: Settings,
    pub(crate) callbacks: Callbacks<A::Entry, A::Output>,
}

impl<A: BatchApi> Writer<A> {
    /// A writer with the default settings.
    pub fn new(api: A) -> Self {
        Self { api: Arc::new(api), settings: Settings::default(), callbacks: Callbacks::default() }
    }

    /// Sends all of `entries`, which it collects at once.
    ///
    /// # Errors
    ///
    /// [`Incomplete`], if any entry failed. It hands each of them back.
    pub fn write_all(&self, entries: impl IntoIterator<Item = A::Entry>) -> Run<'static, A::Entry> {
        self.run_list(Vec::from_iter(entries).into_iter().map(Input::plain))
    }

    /// [`write_all`](Self::write_all), with a value of your own beside each entry, such as a message id or an offset.
    /// It comes back from [`Failure::tag`] and [`Report::checkpoint_tag`].
    ///
    /// # Errors
    ///
    /// [`Incomplete`], if any entry failed. It hands each of them back.
    pub fn write_all_tagged<V: Any + Send + Sync>(
        &self,
        entries: impl IntoIterator<Item = (A::Entry, V)>,
    ) -> Run<'static, A::Entry> {
        self.run_list(Vec::from_iter(entries).into_iter().map(Input::tagged))
    }

    /// Sends a stream of entries, or of `Result`s of them, in bounded memory.
    ///
    /// # Errors
    ///
    /// [`Incomplete`], if any entry failed or the run stopped early. What was not pulled stays in the stream.
    pub fn write_stream<'a, S>(&self, entries: &'a mut S) -> Run<'a, A::Entry>
    where
        S: Stream<Item: StreamItem<A::Entry> + Send> + Unpin + Send + ?Sized,
    {
        self.run_stream(entries, Input::plain)
    }

    /// [`write_stream`](Self::write_stream) for pairs of an entry and its [tag](Self::write_all_tagged).
    ///
    /// # Errors
    ///
    /// [`Incomplete`], if any entry failed or the run stopped early. What was not pulled stays in the stream.
    pub fn write_stream_tagged<'a, S, V: Any + Send + Sync>(&self, entries: &'a mut S) -> Run<'a, A::Entry>
    where
        S: Stream<Item: StreamItem<(A::Entry, V)> + Send> + Unpin + Send + ?Sized,
    {
        self.run_stream(entries, Input::tagged)
    }

    /// Finishes a raw call: given all of its entries and its reply, sends the failed ones again.
    ///
    /// The raw call counts as each entry's first attempt, and is part of the report. Its reply does not show whether
    /// the client retried it, so duplicates from such a retry go unreported.
    ///
    /// # Errors
    ///
    /// [`Incomplete`], if any entry failed. If `reply` cannot be the reply to `entries`, nothing is sent, and all
    /// come back as possibly applied.
    pub fn drain<R: Send + 'static>(
        &self,
        entries: impl IntoIterator<Item = A::Entry>,
        reply: R,
    ) -> Run<'static, A::Entry>
    where
        A: ReadReply<R>,
    {
        let (writer, entries) = (self.clone(), Vec::from_iter(entries));
        Box::pin(async move {
            let mut driver = writer.into_driver(Source::List(entries.len()));
            driver.admit_sent(entries, |api, entries| api.read_reply(entries, reply));
            driver.run(&mut stream::empty()).await;
            driver.finish(Some(std::iter::empty()))
        })
    }

    crate::retry_setters!(settings.retry);

    /// Sends no more than this [cost](super::api::EntryInfo::cost) per second, retries included, to leave room for
    /// other traffic. Clones made afterwards share the ceiling.
    pub fn max_rate(mut self, units_per_second: u32) -> Self {
        self.settings.ceiling = Some(Ceiling::new(f64::from(units_per_second), tokio::time::Instant::now()));
        self
    }

    /// The most calls that one run has in flight. It starts with few and grows as needed. Default: 128.
    pub fn max_in_flight(mut self, calls: usize) -> Self {
        self.settings.max_in_flight = calls;
        self
    }

    /// Stops the run when more than this many entries have been invalid. Default: 1,000.
    pub fn max_invalid(mut self, entries: u64) -> Self {
        self.settings.max_invalid = entries;
        self
    }

    /// Pulls from a stream only while less than this is held. Default: 32,768 entries and 32 MiB.
    pub fn max_buffered(mut self, entries: usize, bytes: usize) -> Self {
        (self.settings.max_buffered_entries, self.settings.max_buffered_bytes) = (entries, bytes);
        self
    }

    /// How long the entries of a stream or a producer wait for others to fill their request. Default: 10 ms.
    pub fn linger(mut self, linger: Duration) -> Self {
        self.settings.linger = linger;
        self
    }

    /// Fails an entry as [`Expired`](crate::Cause::Expired) once it has been held this long. A request in flight is not
    /// cut off for it. Default: no limit.
    pub fn time_to_live(mut self, time: Duration) -> Self {
        self.settings.time_to_live = Some(time);
        self
    }

    /// Skips an entry that has not been sent when a later one with its [order key](super::api::EntryInfo::order_key)
    /// arrives. It suits APIs where the last write wins. Default: `false`.
    pub fn coalesce(mut self, coalesce: bool) -> Self {
        self.settings.coalesce = coalesce;
        self
    }

    /// Calls `callback` with the figures so far whenever they change, and with the final ones. It runs on the run's
    /// task, so keep it quick.
    pub fn on_progress(mut self, callback: impl Fn(&Report) + Send + Sync + 'static) -> Self {
        self.callbacks.on_progress = Some(Arc::new(callback));
        self
    }

    /// Calls `callback` with the input index and the output of each entry that succeeds. It runs on the run's task,
    /// so keep it quick.
    pub fn on_output(mut self, callback: impl Fn(usize, A::Output) + Send + Sync + 'static) -> Self {
        self.callbacks.on_output = Some(Arc::new(callback));
        self
    }

    /// Hands each failure to `sink`, one at a time, instead of keeping it until the end.
    ///
    /// The run is still an `Err`. If the sink fails, the run stops and returns the entry. Entries left over when a
    /// run stops are returned too, and do not go to the sink.
    pub fn dead_letter<F, E>(mut self, sink: impl Fn(Failure<A::Entry>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>> + 'static,
    {
        self.callbacks.dead_letter = Some(boxed_sink(sink));
        self
    }

    /// Hands each `Err` item of a stream to `sink` and goes on, instead of stopping at the first. Each counts
    /// towards `max_invalid`. A [`SourceFailed`](super::SourceFailed) still stops the run.
    pub fn dead_letter_input_errors<F, E>(
        mut self,
        sink: impl Fn(InputError) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>> + 'static,
    {
        self.callbacks.dead_letter_input = Some(boxed_sink(sink));
        self
    }

    /// What this writer and its clones hold now, and the rate that they have learned.
    pub fn status(&self) -> Status {
        self.settings.shared.status(tokio::time::Instant::now())
    }

    /// The adapter.
    pub fn api(&self) -> &A {
        &self.api
    }

    #[doc(hidden)]
    pub fn api_mut(&mut self) -> &mut A
    where
        A: Clone,
    {
        Arc::make_mut(&mut self.api)
    }

    /// A writer for the same adapter, with the default settings and nothing learned.
    #[doc(hidden)]
    pub fn afresh(&self) -> Self {
        Self { api: self.api.clone(), settings: Settings::default(), callbacks: Callbacks::default() }
    }

    #[doc(hidden)]
    pub fn retry_limits(&self) -> &Retry {
        &self.settings.retry
    }

    pub(super) fn into_driver(self, source: Source) -> Driver<A> {
        Driver::new(self.api, self.settings, self.callbacks, source)
    }

    fn run_list(
        &self,
        mut entries: impl ExactSizeIterator<Item = Input<A::Entry, A::Output>> + Send + 'static,
    ) -> Run<'static, A::Entry> {
        let writer = self.clone();
        Box::pin(async move {
            let mut driver = writer.into_driver(Source::List(entries.len()));
            driver.run(&mut stream::poll_fn(|_| entries.next().map(Ok).into())).await;
            driver.finish(Some(entries))
        })
    }

    fn run_stream<'a, S, T: 'a>(
        &self,
        entries: &'a mut S,
        to_input: fn(T) -> Input<A::Entry, A::Output>,
    ) -> Run<'a, A::Entry>
    where
        S: Stream<Item: StreamItem<T> + Send> + Unpin + Send + ?Sized,
    {
        let writer = self.clone();
        let mut entries = stream::poll_fn(move |context| {
            entries.poll_next_unpin(context).map(|item| item.map(|item| item.into_result().map(to_input)))
        });
        Box::pin(async move {
            let mut driver = writer.into_driver(Source::Stream);
            driver.run(&mut entries).await;
            driver.finish(None::<std::iter::Empty<_>>)
        })
    }
}

impl<A: BatchApi> Clone for Writer<A> {
    fn clone(&self) -> Self {
        Self { api: self.api.clone(), settings: self.settings.clone(), callbacks: self.callbacks.clone() }
    }
}

impl<A: BatchApi> fmt::Debug for Writer<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer")
            .field("subject", &format_args!("{}", self.api.limits().subject))
            .field("retry", &self.settings.retry)
            .field("max_in_flight", &self.settings.max_in_flight)
            .field("max_rate", &self.settings.ceiling.as_ref().map(Ceiling::rate))
            .finish_non_exhaustive()
    }
}
