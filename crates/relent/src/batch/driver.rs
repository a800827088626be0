//! Runs the machine on tokio: pulls input, sends, sleeps and delivers letters, all on the caller's task.

use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, Stream, StreamExt};
use tokio::time::{Instant, sleep_until};
use tracing::Instrument;

use super::ledger::Letter;
use super::machine::{Batch, Ending, Machine, Next};
use super::options::Options;
use super::service::{Detail, Service};
use super::telemetry::Telemetry;
use super::{Incomplete, Report, StopReason, StreamItem};
use crate::call::Call;
use crate::deadline::or_never;
use crate::internal::BoxError;
use crate::{CancellationToken, Cause, Deadline, Retry};

/// A look-up only makes a run better, so it may not hold one up for long.
const LOOK_UP_TIME: Duration = Duration::from_secs(10);
const LOOK_UP_ATTEMPTS: u32 = 4;
/// How long a sink may go on with one entry after a cancellation.
const SINK_GRACE: Duration = Duration::from_secs(5);
/// Input that is always ready must not keep other tasks off the thread.
const PULLS_PER_TURN: usize = 4_096;

type Outcome<S> = Result<Report, Incomplete<<S as Service>::Item>>;

pub async fn run_all<S: Service>(
    service: S,
    mut options: Options<S::Item>,
    items: Vec<S::Item>,
) -> (S, Outcome<S>) {
    // The items are in memory already, and the more we see of them, the less a hot key holds up.
    options.max_buffered_bytes = usize::MAX;
    let (mut driver, mut items) = (Driver::new(service, options), items.into_iter());
    driver.machine.input_len = Some(items.len());
    driver.run(&mut stream::iter(&mut items)).await;
    driver.finish(Some(items))
}

pub async fn run_stream<S, I>(service: S, options: Options<S::Item>, input: &mut I) -> Outcome<S>
where
    S: Service,
    I: Stream<Item: StreamItem<S::Item>> + Unpin + ?Sized,
{
    let mut driver = Driver::new(service, options);
    driver.run(input).await;
    driver.finish(None::<std::iter::Empty<_>>).1
}

/// Runs a stream of our own, from which `close` takes what was not pulled.
pub async fn run_queue<S, I>(
    service: S,
    options: Options<S::Item>,
    mut input: I,
    close: impl FnOnce(I) -> Vec<S::Item>,
) -> Outcome<S>
where
    S: Service,
    I: Stream<Item = S::Item> + Unpin,
{
    let mut driver = Driver::new(service, options);
    driver.run(&mut input).await;
    driver.finish(Some(close(input).into_iter())).1
}

/// Finishes a request that the caller made.
pub async fn run_after<S: Service>(
    service: S,
    options: Options<S::Item>,
    items: Vec<S::Item>,
    reply: S::Reply,
) -> Outcome<S> {
    let mut driver = Driver::new(service, options);
    driver.machine.input_len = Some(items.len());
    driver.machine.admit_sent(items, reply, Instant::now());
    driver.run(&mut stream::empty::<S::Item>()).await;
    driver.finish(Some(std::iter::empty())).1
}

type Flight<R> = BoxFuture<'static, (Batch, Call, Ending<R>)>;

struct Driver<S: Service> {
    machine: Machine<S>,
    flights: FuturesUnordered<Flight<S::Reply>>,
    /// The limits of each call. Its signal, `halt`, follows the caller's and is also given at any stop.
    call_limits: Retry,
    halt: CancellationToken,
    /// Cuts off what is in flight.
    expire: CancellationToken,
    telemetry: Telemetry,
}

impl<S: Service> Driver<S> {
    fn new(service: S, options: Options<S::Item>) -> Self {
        let child = |parent: &Option<CancellationToken>| parent.as_ref().map(CancellationToken::child_token);
        let halt = child(&options.retry.cancel).unwrap_or_default();
        let expire = child(&options.expire).unwrap_or_default();
        let call_limits = options.retry.clone().cancel_on(halt.clone()).idempotent(true);
        let telemetry = Telemetry::new(S::SPEC.operation, options.progress.clone());
        let rng = options.retry.policy.rng();
        let machine = Machine::new(service, options, rng, Instant::now());
        Self { machine, flights: FuturesUnordered::new(), call_limits, halt, expire, telemetry }
    }

    async fn run<I>(&mut self, input: &mut I)
    where
        I: Stream<Item: StreamItem<S::Item>> + Unpin + ?Sized,
    {
        let span = self.telemetry.span();
        self.turn_until_finished(input).instrument(span).await;
    }

    async fn turn_until_finished<I>(&mut self, input: &mut I)
    where
        I: Stream<Item: StreamItem<S::Item>> + Unpin + ?Sized,
    {
        let (retry, expire) = (self.machine.options.retry.clone(), self.expire.clone());
        let mut interruption = std::pin::pin!(retry.until_interrupted(expire.cancelled()).fuse());
        let mut look_up: Option<BoxFuture<'static, S::Found>> = None;
        let mut delivery: Option<BoxFuture<'static, Result<(), BoxError>>> = None;
        let (mut sink_is_open, mut sink_ends) = (true, None);
        loop {
            // The wait below only wakes us for these, so that a stream of replies cannot hide them.
            let interrupted = retry.interruption(Instant::now());
            let expired = expire.is_cancelled() || retry.deadline.is_some_and(|at| at.remaining().is_zero());
            if expired || interrupted.is_some() {
                let cancelled = interrupted == Some(Cause::Cancelled);
                self.machine.stop(if cancelled { StopReason::Cancelled } else { StopReason::Deadline }, None);
                sink_is_open = false;
                sink_ends.get_or_insert(Instant::now() + SINK_GRACE);
            }
            if expired || sink_ends.is_some_and(|end| Instant::now() >= end) {
                delivery = None;
            }

            let more_input = self.pull(input);
            let wake = self.dispatch();
            if self.machine.is_stopped() {
                self.halt.cancel();
                look_up = None;
            } else if look_up.is_none() && !self.machine.is_finished() {
                look_up = self.look_up();
            }
            if delivery.is_none() && sink_is_open {
                delivery = self.deliver();
            }
            let unsettled = self.machine.unsettled();
            self.telemetry.publish(self.machine.report(Instant::now()), unsettled);
            if self.machine.is_finished() && delivery.is_none() {
                return;
            }
            if more_input {
                tokio::task::yield_now().await;
            }

            let wants_input = self.machine.wants_input();
            tokio::select! {
                biased;
                _ = &mut interruption => {}
                () = or_never((interrupted.is_some() && !expired).then(|| out_of_time(&retry, &expire))) => {}
                result = or_never(delivery.as_mut()) => {
                    delivery = None;
                    match result {
                        Ok(()) => self.machine.ledger.delivered(),
                        Err(error) => {
                            sink_is_open = false;
                            self.machine.stop(StopReason::SinkFailed, Some(Detail::new(None, Some(error))));
                        }
                    }
                    tokio::task::coop::consume_budget().await;
                }
                found = or_never(look_up.as_mut()) => {
                    look_up = None;
                    self.machine.learn(found, Instant::now());
                }
                Some((batch, call, ending)) = self.flights.next() => {
                    let now = Instant::now();
                    self.machine.settle(batch, call.close(now), ending, now);
                }
                item = input.next(), if wants_input => {
                    self.machine.admit(item.map(super::failure::sealed::Sealed::into_result), Instant::now());
                }
                () = or_never(wake.map(sleep_until)) => {}
                () = or_never(sink_ends.map(sleep_until)), if delivery.is_some() => {}
            }
        }
    }

    /// Takes what the input has ready. Returns whether it stopped only to give other tasks a turn.
    fn pull<I>(&mut self, input: &mut I) -> bool
    where
        I: Stream<Item: StreamItem<S::Item>> + Unpin + ?Sized,
    {
        let now = Instant::now();
        (0..PULLS_PER_TURN).all(|_| {
            let Some(item) = self.machine.wants_input().then(|| input.next().now_or_never()).flatten() else {
                return false;
            };
            self.machine.admit(item.map(super::failure::sealed::Sealed::into_result), now);
            true
        })
    }

    /// Starts every call that may go now, and returns when to look again.
    fn dispatch(&mut self) -> Option<Instant> {
        loop {
            match self.machine.next(Instant::now()) {
                Next::Wait(wake) => return wake,
                Next::Send(batch) => self.flights.push(self.send(batch)),
            }
        }
    }

    fn send(&self, batch: Batch) -> Flight<S::Reply> {
        let (items, load, used) = (self.machine.items(&batch), batch.load.clone(), batch.attempts_used);
        let observer = Box::new(move |event| load.hear(event, Instant::now()));
        let call = Call::new(self.call_limits.clone(), batch.allowance, Some(observer));
        let span =
            tracing::debug_span!("relent.call", attempt = used + 1, retry = used > 0, entries = items.len());
        let (request, expire) = (self.machine.service.send(&items, call.clone()), self.expire.clone());
        let flight = async move {
            let ending = match expire.run_until_cancelled(call.guard(request)).await {
                Some(Ok(Ok(reply))) => Ending::Replied(reply),
                Some(Ok(Err(rejection))) => Ending::Rejected(rejection),
                Some(Err(_)) | None => Ending::CutOff,
            };
            (batch, call, ending)
        };
        Box::pin(flight.instrument(span))
    }

    fn look_up(&mut self) -> Option<BoxFuture<'static, S::Found>> {
        let limits = || {
            let Retry { policy, deadline, budget, breaker, .. } = self.call_limits.clone();
            // It obeys the breaker, but says nothing about whether writes get through.
            let time = match breaker.is_some_and(|breaker| breaker.is_open()) {
                true => Duration::ZERO,
                false => deadline.map_or(LOOK_UP_TIME, |end| LOOK_UP_TIME.min(end.remaining() / 4)),
            };
            let policy = policy.at_most(LOOK_UP_ATTEMPTS);
            Retry { policy, budget, ..Retry::new() }.deadline(Deadline::after(time)).idempotent(true)
        };
        let needs_lanes = self.machine.needs_lanes();
        if !needs_lanes && self.machine.is_small_and_unanswered() {
            return None;
        }
        self.machine.service.look_up(needs_lanes, &limits)
    }

    fn deliver(&self) -> Option<BoxFuture<'static, Result<(), BoxError>>> {
        let options = &self.machine.options;
        Some(match self.machine.ledger.next_letter()?.clone() {
            Letter::Failure(failure) => options.dead_letter.as_ref()?(failure),
            Letter::Input(error) => options.dead_letter_input.as_ref()?(error),
        })
    }

    fn finish(mut self, unpulled: Option<impl Iterator<Item = S::Item>>) -> (S, Outcome<S>) {
        let outcome = self.machine.finish(unpulled, Instant::now());
        self.telemetry.finish(&outcome);
        (self.machine.service, outcome)
    }
}

/// After a cancellation a sink may still be at work, but not past the deadline.
async fn out_of_time(retry: &Retry, expire: &CancellationToken) {
    expire.run_until_cancelled(retry.expired()).await;
}
