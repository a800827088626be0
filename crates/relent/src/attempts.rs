//! The decisions of one operation's retry loop, kept apart from the loop so that streams and tower can
//! make the same ones.

use std::time::Duration;

use rand::RngExt;
use rand::rngs::SmallRng;
use tokio::time::Instant;
use tracing::Instrument;

use crate::breaker::Permit;
use crate::call::{Call, Ended};
use crate::deadline::later;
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
        Self { retry, used, doubt: false, in_progress: false, delay: Duration::ZERO, rng, permit: None }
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
            None,
        ))
    }

    /// The span for the call that comes next.
    pub fn span(&self) -> tracing::Span {
        tracing::debug_span!("relent.call", attempt = self.used.saturating_add(1), retry = self.used > 0)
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
        let account = call.close(Instant::now());
        self.used = self.used.saturating_add(account.transmissions);
        self.doubt |= account.doubts > 0;
        self.in_progress |= account.in_progress;
        self.permit = None;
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
        let account = call.close(now);
        let class = account.class(class);
        self.record(Some(class));
        // A failure that never reached the wire must cost an attempt too, or the loop would not end.
        self.used = self.used.saturating_add(account.transmissions.max(1));
        self.doubt |= account.doubts > 0 || class == Class::MayHaveApplied;
        self.in_progress |= account.in_progress;
        if let Some(deadline) = account.loop_deadline {
            self.retry = self.retry.clone().at_latest(deadline);
        }

        let policy = &self.retry.policy;
        match account.ended {
            _ if class == Class::Permanent => return Err(Cause::Rejected),
            _ if self.doubt && !self.retry.idempotent => return Err(Cause::NotIdempotent),
            _ if self.used >= policy.max_attempts() => return Err(Cause::AttemptsExhausted),
            Some(Ended::Vetoed(cause)) => return Err(cause),
            Some(Ended::GaveUp(cause)) if !policy.after_sdk().retries(class) => return Err(cause),
            _ => {}
        }
        self.delay = policy.backoff.delay(self.used, self.delay, self.rng.random());
        let delay = self.delay.max(verdict.retry_after().max(account.retry_after).unwrap_or_default());
        let wake = later(now, delay);
        if let Some(cause) = self.retry.interruption(wake) {
            return Err(cause);
        }
        if !self.retry.spend_budget(now) {
            return Err(Cause::BudgetEmpty);
        }
        tracing::debug!(attempts = self.used, ?class, ?delay, "retrying");
        Ok(wake)
    }

    /// The attempts made so far.
    pub fn used(&self) -> u32 {
        self.used
    }

    pub fn error<E>(&self, cause: Cause, last: Option<E>) -> RetryError<E> {
        let may_have_applied = self.doubt || self.in_progress;
        RetryError { cause, attempts: self.used, may_have_applied, last: last.map(Box::new) }
    }

    fn record(&mut self, failure: Option<Class>) {
        if let Some(permit) = self.permit.take() {
            permit.record(failure, Instant::now());
        }
    }
}
