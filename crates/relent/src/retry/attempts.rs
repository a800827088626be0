//! The decisions of one operation's retry loop, kept apart from the loop so that streams and tower can
//! make the same ones.

use std::time::Duration;

use rand::RngExt;
use rand::rngs::SmallRng;
use tokio::time::Instant;
use tracing::Instrument;

use super::breaker::Permit;
use super::call::{Call, CallKind, CallRecord};
use super::decide::{Decider, Failing};
use crate::{Cause, Class, Retry, RetryError, Verdict};

#[derive(Debug)]
pub struct Attempts {
    retry: Retry,
    used: u32,
    doubt: bool,
    /// Another request with this one's token may be applying it. Sending it again stays safe.
    in_progress: bool,
    delay: Duration,
    rng: SmallRng,
    permit: Option<Permit>,
    /// What spans and metrics call it.
    operation: Option<String>,
    target: Option<String>,
    code: Option<String>,
}

/// A call that came back with a failure. A time-out has no error of the operation's type.
#[derive(Debug)]
pub struct Failed<E> {
    pub verdict: Verdict,
    pub error: Option<E>,
}

impl<E> Failed<E> {
    pub fn new(verdict: impl Into<Verdict>, error: E) -> Self {
        Self { verdict: verdict.into(), error: Some(error) }
    }

    pub fn timed_out(class: Class) -> Self {
        Self { verdict: class.into(), error: None }
    }
}

impl Attempts {
    pub fn new(retry: &Retry) -> Self {
        Self::after(retry, 0)
    }

    /// With `used` of the policy's attempts spent elsewhere.
    pub fn after(retry: &Retry, used: u32) -> Self {
        let (retry, rng) = (retry.clone(), retry.policy.rng());
        Self {
            retry,
            used,
            doubt: false,
            in_progress: false,
            delay: Duration::ZERO,
            rng,
            permit: None,
            operation: None,
            target: None,
            code: None,
        }
    }

    /// Names the operation, which an SDK client would do by itself, and what it is sent to.
    #[must_use]
    pub fn named(self, operation: &str, target: Option<&str>) -> Self {
        Self { operation: Some(operation.to_owned()), target: target.map(str::to_owned), ..self }
    }

    /// A loop for one step of the attempt that `call` is making, which goes on counting from that attempt.
    pub fn for_step(call: &Call) -> Self {
        let (retry, used) = call.limits_of_step();
        Self::after(&retry, used)
    }

    /// The loop: makes calls until one succeeds or there may be no more.
    pub async fn run<T, E, F>(&mut self, mut operation: impl FnMut(Call) -> F) -> Result<T, RetryError<E>>
    where
        F: Future<Output = Result<T, Failed<E>>>,
    {
        let mut last = None;
        let cause = loop {
            let call = match self.begin() {
                Ok(call) => call,
                Err(cause) => break cause,
            };
            let span = self.span();
            let verdict = match call.guard(operation(call.clone())).instrument(span).await {
                Ok(Ok(value)) => {
                    self.succeeded(&call);
                    return Ok(value);
                }
                Ok(Err(failed)) => {
                    last = failed.error.or(last);
                    failed.verdict
                }
                Err(cause) => {
                    self.cut_off(&call, cause);
                    break cause;
                }
            };
            if let Err(cause) = self.back_off(&call, verdict).await {
                break cause;
            }
        };
        Err(self.error(cause, last))
    }

    pub fn begin(&mut self) -> Result<Call, Cause> {
        self.begin_capped(u32::MAX)
    }

    /// Begins a call that may make no more than `cap` transmissions.
    pub fn begin_capped(&mut self, cap: u32) -> Result<Call, Cause> {
        let now = Instant::now();
        if let Some(cause) = self.retry.interruption(now) {
            return Err(cause);
        }
        self.permit = self.retry.pass_breaker(now).map_err(|_| Cause::BreakerOpen)?;
        Ok(Call::new(
            self.retry.clone(),
            self.retry.policy.max_attempts().saturating_sub(self.used).min(cap),
            CallKind::Single,
        ))
    }

    /// The span for the call that comes next.
    pub fn span(&self) -> tracing::Span {
        tracing::debug_span!(
            "relent.call",
            attempt = self.used.saturating_add(1),
            retry = self.used > 0,
            target = self.target
        )
    }

    pub fn succeeded(&mut self, call: &Call) {
        call.end(None, None);
        self.record(None);
        self.take_in(call);
    }

    pub fn cut_off(&mut self, call: &Call, cause: Cause) {
        let now = Instant::now();
        if let Some(permit) = self.permit.take().filter(|_| cause == Cause::Deadline) {
            permit.record_cut_off(&call.close(now), now);
        }
        self.take_in(call);
    }

    fn take_in(&mut self, call: &Call) {
        let record = call.close(Instant::now());
        self.charge(record.transmissions, &record);
        self.permit = None;
    }

    fn charge(&mut self, attempts: u32, record: &CallRecord) {
        self.used = self.used.saturating_add(attempts);
        self.doubt |= record.doubts > 0;
        self.in_progress |= record.in_progress;
        self.operation = self.operation.take().or_else(|| record.operation.clone());
        self.code = record.code.clone().or(self.code.take());
        self.count("relent_call_attempts_total", attempts);
    }

    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    fn count(&self, counter: &'static str, count: u32) {
        #[cfg(feature = "metrics")]
        {
            let (operation, target) =
                (self.operation.clone().unwrap_or_default(), self.target.clone().unwrap_or_default());
            metrics::counter!(counter, "operation" => operation, "target" => target).increment(count.into());
        }
    }

    /// Waits before the next call, or says why there is none.
    pub async fn back_off(&mut self, call: &Call, verdict: Verdict) -> Result<(), Cause> {
        let wake = self.failed(call, verdict)?;
        self.retry.until_interrupted(tokio::time::sleep_until(wake)).await
    }

    /// When to make the next call, or why there is none.
    pub fn failed(&mut self, call: &Call, verdict: Verdict) -> Result<Instant, Cause> {
        let (class, now) = (verdict.class(), Instant::now());
        if call.is_transmitting() {
            call.end(Some(class), None);
        }
        let record = call.close(now);
        let class = record.class(class);
        self.record(Some(class));
        // A failure that never reached the wire must cost an attempt too, or the loop would not end.
        self.charge(record.transmissions.max(1), &record);
        self.doubt |= class == Class::MayHaveApplied;
        if let Some(deadline) = record.loop_deadline {
            self.retry = self.retry.clone().at_latest(deadline);
        }

        let failing = Failing {
            class,
            attempts: self.used,
            in_doubt: self.doubt,
            client_stop: record.client_stop,
            last_delay: self.delay,
        };
        let (retry, draw) = (&self.retry, self.rng.random());
        let retry_after = verdict.retry_after().max(record.retry_after).unwrap_or_default();
        let next =
            Decider { retry, now, draw, retry_after, gives_up_early: true, paid: None }.decide(failing)?;
        self.delay = next.delay;
        tracing::debug!(attempts = self.used, ?class, delay = ?(next.at - now), "retrying");
        Ok(next.at)
    }

    /// The attempts made so far.
    pub fn used(&self) -> u32 {
        self.used
    }

    pub fn error<E>(&self, cause: Cause, last: Option<E>) -> RetryError<E> {
        let may_have_applied = self.doubt || self.in_progress;
        self.count_failure();
        RetryError {
            cause,
            attempts: self.used,
            may_have_applied,
            code: self.code.as_deref().map(Box::from),
            last: last.map(Box::new),
        }
    }

    pub fn count_failure(&self) {
        self.count("relent_call_failures_total", 1);
    }

    fn record(&mut self, failure: Option<Class>) {
        if let Some(permit) = self.permit.take() {
            permit.record(failure, Instant::now());
        }
    }
}
