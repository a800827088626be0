//! Runs the scheduler on tokio: pulls input, sends, sleeps and feeds the sinks, all on the caller's task.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, Stream, StreamExt};
use tokio::time::{Instant, sleep_until};
use tracing::Instrument;

use super::backlog::Sinks;
use super::entries::Id;
use super::flight::{Landed, fly, one_for_each};
use super::items::Items;
use super::ledger::Failed;
use super::scheduler::{Next, Reply, Request, Scheduler};
use super::stop::RunKind;
use super::telemetry::Telemetry;
use crate::batch::api::{BatchApi, BatchError, BatchResult, Changed, LookUp, LookUps};
use crate::batch::input::Input;
use crate::batch::producer::NotStored;
use crate::batch::report::{Parts, Tag};
use crate::batch::settings::{Callbacks, Settings};
use crate::batch::{Failure, Incomplete, Report, SourceFailed, StopReason};
use crate::internal::BoxError;
use crate::retry::call::{Call, CallKind};
use crate::retry::deadline::or_never;
use crate::{CancellationToken, Cause, Class, Deadline, InvalidSetting, Retry};

/// A run can do without a look-up, so one may not hold it up for long.
const LOOK_UP_TIME: Duration = Duration::from_secs(10);
const LOOK_UP_ATTEMPTS: u32 = 4;
/// How long a sink may go on with one entry after a cancellation.
pub(in crate::batch) const SINK_GRACE: Duration = Duration::from_secs(5);
/// Input that is always ready must not keep other tasks off the thread.
const PULLS_PER_TURN: usize = 4_096;

/// Where a run's entries come from.
pub(in crate::batch) enum Source {
    /// This many, all in memory.
    List(usize),
    Stream,
    /// The signal acts as a deadline that has just passed.
    Producer(CancellationToken),
}

type Pulled<A> = Result<Input<<A as BatchApi>::Entry, <A as BatchApi>::Output>, BoxError>;

pub(in crate::batch) struct Driver<A: BatchApi> {
    scheduler: Scheduler,
    items: Items<A>,
    callbacks: Callbacks<A::Entry, A::Output>,
    flights: FuturesUnordered<BoxFuture<'static, Landed<A>>>,
    look_up: Option<LookUp>,
    sink: SinkState,
    /// The caller's limits.
    retry: Retry,
    /// The limits of each call. Their signal is `halt`.
    call_limits: Retry,
    /// Follows the caller's signal, and is also given when the run stops, so that the client retries no more.
    halt: CancellationToken,
    /// Cuts off what is in flight.
    expire: CancellationToken,
    telemetry: Telemetry,
    last_tag: Option<Tag>,
}

#[derive(Default)]
struct SinkState {
    delivery: Option<BoxFuture<'static, Result<(), BoxError>>>,
    is_closed: bool,
    /// When a delivery that is under way is abandoned.
    cut_off_at: Option<Instant>,
}

impl<A: BatchApi> Driver<A> {
    pub(in crate::batch) fn new(
        api: Arc<A>,
        settings: Settings,
        callbacks: Callbacks<A::Entry, A::Output>,
        source: Source,
    ) -> Self {
        let api = api.for_run().map_or(api, Arc::new);
        let (limits, retry) = (api.limits(), settings.retry.clone());
        let halt = retry.cancel.as_ref().map(CancellationToken::child_token).unwrap_or_default();
        let call_limits = retry.clone().cancel_on(halt.clone()).idempotent(limits.idempotent);
        let (kind, expire) = match source {
            Source::List(len) => (RunKind::List(len), CancellationToken::new()),
            Source::Stream => (RunKind::Stream, CancellationToken::new()),
            Source::Producer(expire) => (RunKind::Endless, expire),
        };
        let sinks = Sinks {
            entries: callbacks.dead_letter.is_some(),
            input_errors: callbacks.dead_letter_input.is_some(),
        };
        let checked = settings.check().and_then(|()| api.check()).and_then(|()| limits.check());
        let mut driver = Self {
            telemetry: Telemetry::new(
                limits.subject.clone(),
                settings.shared.clone(),
                callbacks.on_progress.clone(),
            ),
            scheduler: Scheduler::new(limits.clone(), settings, kind, sinks, Instant::now()),
            items: Items::new(api, limits),
            callbacks,
            flights: FuturesUnordered::new(),
            look_up: None,
            sink: SinkState::default(),
            retry,
            call_limits,
            halt,
            expire,
            last_tag: None,
        };
        driver.learn(checked.map(|()| Changed::Nothing));
        driver
    }

    /// Takes in the entries of a request that the caller made, with what `read` says became of each.
    pub(in crate::batch) fn admit_sent(
        &mut self,
        entries: Vec<A::Entry>,
        read: impl FnOnce(&A, &[A::Entry]) -> BatchResult<A::Output>,
    ) {
        let result = one_for_each(read(&self.items.api, &entries), entries.len());
        let slots: Vec<usize> =
            entries.into_iter().map(|entry| self.items.insert(Input::plain(entry))).collect();
        let ids = self.scheduler.admit_sent(&slots, errors_of(&result), &mut self.items, Instant::now());
        self.release_succeeded(&ids, result);
    }

    pub(in crate::batch) async fn run(&mut self, input: &mut (impl Stream<Item = Pulled<A>> + Unpin)) {
        let span = self.telemetry.span();
        self.turn_until_finished(input).instrument(span).await;
    }

    /// Hands back all that is held. `unpulled` is the rest of the input, where that is known.
    pub(in crate::batch) fn finish(
        mut self,
        unpulled: Option<impl Iterator<Item = Input<A::Entry, A::Output>>>,
    ) -> Result<Report, Incomplete<A::Entry>> {
        let rest: Option<Vec<usize>> = unpulled.map(|rest| rest.map(|input| self.store(input)).collect());
        let (report, failed, stop) = self.scheduler.finish(rest, Instant::now());
        let (mut failures, mut input_errors) = (Vec::new(), Vec::new());
        for failed in failed {
            match failed {
                Failed::Entry(failure) => failures.push(self.release_failed(failure)),
                Failed::Input(error) => input_errors.push(error),
            }
        }
        let (target, last_tag) =
            (self.items.target().or_else(|| self.scheduler.target_names()), self.last_tag.take());
        let outcome = match report.failed == 0 && stop.is_none() {
            true => Ok(report),
            false => {
                Err(Incomplete(Box::new(Parts { report, failures, input_errors, stop, target, last_tag })))
            }
        };
        self.telemetry.finish(&outcome);
        outcome
    }

    async fn turn_until_finished(&mut self, input: &mut (impl Stream<Item = Pulled<A>> + Unpin)) {
        let (retry, expire, waker) = (self.retry.clone(), self.expire.clone(), self.scheduler.waker());
        let mut interruption = std::pin::pin!(retry.until_interrupted(expire.cancelled()).fuse());
        let mut out_of_time = std::pin::pin!(expire.run_until_cancelled(retry.expired()).fuse());
        loop {
            // Checked here and not in the `select!`, where a steady flow of replies could keep it from being noticed.
            self.stop_if_interrupted();
            let has_more_input = self.pull(input);
            let wake = self.dispatch();
            self.start_look_up();
            self.start_delivery();
            let tick = self.telemetry.publish(&mut self.scheduler, self.look_up.is_some(), Instant::now());
            let wake = wake.into_iter().chain(tick).min();
            if self.scheduler.is_finished() && self.sink.delivery.is_none() {
                return;
            }
            if has_more_input {
                tokio::task::yield_now().await;
            }

            let (wants_input, is_delivering) = (self.scheduler.wants_input(), self.sink.delivery.is_some());
            tokio::select! {
                biased;
                _ = &mut interruption => {}
                _ = &mut out_of_time, if self.sink.is_closed => {}
                result = or_never(self.sink.delivery.as_mut()) => {
                    self.end_delivery(result);
                    tokio::task::coop::consume_budget().await;
                }
                changed = or_never(self.look_up.as_mut()) => self.learn(changed),
                Some(landed) = self.flights.next() => self.land(landed),
                pulled = input.next(), if wants_input => self.admit(pulled, Instant::now()),
                () = waker.notified() => {}
                () = or_never(wake.map(sleep_until)) => {}
                () = or_never(self.sink.cut_off_at.map(sleep_until)), if is_delivering => {}
            }
        }
    }

    fn stop_if_interrupted(&mut self) {
        let now = Instant::now();
        let interruption = self.retry.interruption(now);
        let is_late =
            self.expire.is_cancelled() || self.retry.deadline.is_some_and(|deadline| now >= deadline.0);
        if is_late || interruption.is_some() {
            let is_cancelled = interruption == Some(Cause::Cancelled);
            self.scheduler
                .stop(if is_cancelled { StopReason::Cancelled } else { StopReason::Deadline }, None);
            self.sink.is_closed = true;
            if is_late || now >= *self.sink.cut_off_at.get_or_insert(now + SINK_GRACE) {
                self.sink.delivery = None;
            }
        }
    }

    /// Takes what the input has ready. Returns whether it stopped only to give other tasks a turn.
    fn pull(&mut self, input: &mut (impl Stream<Item = Pulled<A>> + Unpin)) -> bool {
        let now = Instant::now();
        (0..PULLS_PER_TURN).all(|_| {
            let pulled = self.scheduler.wants_input().then(|| input.next().now_or_never()).flatten();
            pulled.map(|pulled| self.admit(pulled, now)).is_some()
        })
    }

    #[inline(always)]
    fn admit(&mut self, pulled: Option<Pulled<A>>, now: Instant) {
        match pulled {
            None => self.scheduler.end_input(),
            Some(Err(error)) => {
                let is_fatal = SourceFailed::is_cause_of(&*error);
                self.scheduler.admit_error(BatchError::new(Class::Permanent).with_source(error), is_fatal);
            }
            Some(Ok(input)) => {
                let (tag, slot) = (input.tag.clone(), self.store(input));
                self.scheduler.admit(slot, tag, &mut self.items, now);
            }
        }
    }

    /// Returns its slot.
    #[inline(always)]
    fn store(&mut self, input: Input<A::Entry, A::Output>) -> usize {
        if input.tag.is_some() {
            self.last_tag.clone_from(&input.tag);
        }
        self.items.insert(input)
    }

    fn is_held_up_by_look_up(&self) -> bool {
        self.items.api.look_ups().is_some_and(LookUps::holds_up_sending)
    }

    /// Starts every call that may go now, and returns when to look again.
    fn dispatch(&mut self) -> Option<Instant> {
        self.scheduler.is_held_up = self.is_held_up_by_look_up();
        if self.scheduler.may_adopt_keys() && self.items.api.look_ups().is_some_and(LookUps::adopt_keys) {
            self.scheduler.learn(Changed::Keys, &mut self.items, Instant::now());
        }
        loop {
            match self.scheduler.next(&mut self.items, Instant::now()) {
                Next::Wait(wake) => return wake,
                Next::Send(request) => self.send(request),
            }
        }
    }

    fn send(&mut self, request: Request) {
        let (entries, used) = (self.items.lend(&request.ids), request.attempts_used);
        let kind = CallKind::Batch { client_retries_throttles: request.client_retries_throttles };
        let call = Call::new(self.call_limits.clone(), request.allowance, kind);
        let span = tracing::debug_span!(
            "relent.call",
            attempt = used + 1,
            retry = used > 0,
            entries = entries.len()
        );
        let flight = fly(self.items.api.clone(), request, entries, call, self.expire.clone());
        self.flights.push(Box::pin(flight.instrument(span)));
    }

    fn land(&mut self, Landed { request, entries, record, figures, result }: Landed<A>) {
        self.telemetry.record_reply();
        match &result {
            // All are done with, so putting each back in its slot would be wasted work.
            Some(Ok(results)) if results.iter().all(Result::is_ok) => drop(entries),
            _ => self.items.take_back(&request.ids, entries),
        }
        let reply = Reply { record, figures, errors: result.as_ref().map(errors_of) };
        let ids = self.scheduler.settle(request, reply, &mut self.items, Instant::now());
        result.into_iter().for_each(|result| self.release_succeeded(&ids, result));
    }

    /// Gives out the outputs of one request, and drops the entries that they finish.
    fn release_succeeded(&mut self, ids: &[Id], result: BatchResult<A::Output>) {
        let mut superseded = self.scheduler.take_superseded().into_iter().peekable();
        for (&id, result) in ids.iter().zip(result.unwrap_or_default()) {
            let Ok(output) = result else { continue };
            while let Some((skipped, _)) = superseded.next_if(|(_, stand_in)| *stand_in == id) {
                self.give_output(skipped, output.clone());
            }
            self.give_output(id, output);
        }
    }

    #[inline(always)]
    fn give_output(&mut self, id: Id, output: A::Output) {
        match (&self.callbacks.on_output, self.items.discard(id)) {
            (Some(callback), None) => callback(id.index, output),
            (callback, Some(ticket)) => {
                callback.iter().for_each(|callback| callback(id.index, output.clone()));
                ticket.settle(Ok(output));
            }
            (None, None) => {}
        }
    }

    fn release_failed(&mut self, failure: Failure<Id>) -> Failure<A::Entry> {
        let target = self.items.target_of(failure.item);
        let Input { entry, tag, ticket } = self.items.remove(failure.item);
        ticket.into_iter().for_each(|ticket| ticket.settle(Err(NotStored::of(&failure))));
        failure.with_item(entry, tag, target)
    }

    fn start_look_up(&mut self) {
        if self.scheduler.is_stopped() {
            self.halt.cancel();
            self.look_up = None;
        } else if self.look_up.is_none()
            && let Some(look_ups) = self.items.api.look_ups()
            && self.scheduler.may_look_up()
        {
            self.look_up = look_ups.start(self.scheduler.needs_keys(), &|| look_up_limits(&self.retry));
        }
    }

    fn learn(&mut self, changed: Result<Changed, InvalidSetting>) {
        self.look_up = None;
        self.telemetry.record_reply();
        match changed {
            Ok(changed) => self.scheduler.learn(changed, &mut self.items, Instant::now()),
            Err(why) => self.scheduler.stop(StopReason::InvalidSetting, Some(BatchError::local(why.0))),
        }
    }

    fn start_delivery(&mut self) {
        if self.sink.delivery.is_some() || self.sink.is_closed {
            return;
        }
        let Callbacks { dead_letter, dead_letter_input, .. } = &self.callbacks;
        self.sink.delivery = match self.scheduler.next_for_sink().cloned() {
            Some(Failed::Entry(failure)) => {
                dead_letter.as_ref().map(|sink| sink(self.items.copy_failure(failure)))
            }
            Some(Failed::Input(error)) => dead_letter_input.as_ref().map(|sink| sink(error)),
            None => None,
        };
    }

    fn end_delivery(&mut self, result: Result<(), BoxError>) {
        self.sink.delivery = None;
        if let Err(error) = result {
            self.sink.is_closed = true;
            self.scheduler
                .stop(StopReason::SinkFailed, Some(BatchError::new(Class::Permanent).with_source(error)));
        } else if let Some(Failed::Entry(failure)) = self.scheduler.record_delivery() {
            self.release_failed(failure);
        }
    }
}

/// The result with its outputs left out: `None` for each entry that succeeded.
fn errors_of<O>(result: &BatchResult<O>) -> Result<Vec<Option<BatchError>>, BatchError> {
    let results = result.as_ref().map_err(BatchError::clone)?;
    Ok(results.iter().map(|result| result.as_ref().err().cloned()).collect())
}

/// A look-up obeys the breaker, but does not report to it: it says nothing about whether entries get through.
fn look_up_limits(run: &Retry) -> Retry {
    let time = match run.breaker.as_ref().is_some_and(crate::Breaker::is_open) {
        true => Duration::ZERO,
        false => run.deadline.map_or(LOOK_UP_TIME, |end| LOOK_UP_TIME.min(end.remaining() / 4)),
    };
    let (policy, budget) = (run.policy.clone().at_most(LOOK_UP_ATTEMPTS), run.budget.clone());
    Retry { policy, budget, ..Retry::new() }.deadline(Deadline::after(time)).idempotent(true)
}
