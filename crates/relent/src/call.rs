//! One call to a client that may retry by itself, such as the AWS SDK.
//!
//! The outer loop and the client's interceptor share a [`Call`]. The loop says how much is allowed; the
//! interceptor asks before each retry and records each transmission. That is why attempts add up.

use std::fmt;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::attempts::Attempts;
use crate::deadline::AS_GOOD_AS_NEVER;
use crate::internal::lock;
use crate::{Cause, Class, Deadline, Retry};

/// What an attempt at a batch may take where neither the policy nor the client sets a limit.
pub const DEFAULT_ATTEMPT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Call(Arc<Shared>);

struct Shared {
    retry: Retry,
    allowance: u32,
    /// Only batches have one. It hears of the client's own retries while they happen.
    observer: Option<Box<dyn Fn(Event) + Send + Sync>>,
    account: Mutex<Account>,
}

pub(crate) enum Event {
    Throttled,
    Resent,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Account {
    pub(crate) transmissions: u32,
    /// Transmissions that ended without a definite answer.
    pub(crate) doubts: u32,
    pub(crate) throttles: u32,
    pub(crate) throttling_reason: Option<String>,
    pub(crate) last_failure: Option<Class>,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) ended: Option<Ended>,
    /// The client's own limit on attempts, if it retries by itself.
    pub(crate) client_limit: Option<u32>,
    /// The latest attempt failed before anything left, so its error cannot mean that it was applied.
    pub(crate) failed_unsent: bool,
    /// The service said that it is still applying another request with the same idempotency token.
    pub(crate) in_progress: bool,
    pub(crate) loop_deadline: Option<Deadline>,
    transmitting: bool,
    holds_budget: bool,
}

impl Account {
    /// Corrects a class that was read from the error alone: a time-out looks the same whether or not anything left.
    pub(crate) fn class(&self, from_error: Class) -> Class {
        if self.failed_unsent && from_error == Class::MayHaveApplied { Class::Transient } else { from_error }
    }
}

/// Why the client did not repeat a transmission that it would normally have repeated.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Ended {
    /// It used the allowance that it was given.
    Capped,
    /// We forbade it, for a reason that binds us too.
    Vetoed(Cause),
    /// It reached a limit of its own.
    GaveUp(Cause),
}

impl Call {
    pub(crate) fn new(
        retry: Retry,
        allowance: u32,
        observer: Option<Box<dyn Fn(Event) + Send + Sync>>,
    ) -> Self {
        Self(Arc::new(Shared { retry, allowance, observer, account: Mutex::default() }))
    }

    /// The most transmissions that this call may make.
    pub fn allowance(&self) -> u32 {
        self.0.allowance
    }

    pub fn transmissions(&self) -> u32 {
        lock(&self.0.account).transmissions
    }

    /// Transmissions that may have taken effect without our hearing so, one still in flight included.
    pub fn doubts(&self) -> u32 {
        let account = lock(&self.0.account);
        account.doubts + u32::from(account.transmitting)
    }

    /// The time limit of one transmission, given the client's own.
    pub fn attempt_timeout(&self, clients: Option<Duration>) -> Option<Duration> {
        let fallback = self.0.observer.as_ref().map(|_| DEFAULT_ATTEMPT_TIMEOUT);
        let limit = clients.into_iter().chain(self.0.retry.policy.attempt_timeout()).min().or(fallback);
        limit.filter(|limit| *limit < AS_GOOD_AS_NEVER)
    }

    /// A transmission leaves. Until [`end`](Self::end) it is in doubt.
    pub fn begin(&self) {
        let mut account = lock(&self.0.account);
        account.transmissions += 1;
        account.transmitting = true;
        account.failed_unsent = false;
        account.holds_budget = false;
        account.ended = None;
        if account.transmissions > 1 {
            self.tell(Event::Resent);
        }
    }

    /// Counts attempts that leave no doubt, such as a transaction's before its commit.
    pub fn count(&self, attempts: u32) {
        lock(&self.0.account).transmissions += attempts;
    }

    /// An attempt that was [counted](Self::count) is in doubt from here until [`end`](Self::end).
    pub fn put_in_doubt(&self) {
        lock(&self.0.account).transmitting = true;
    }

    /// A loop for one step of the attempt in progress, which goes on counting from that attempt.
    pub fn step(&self) -> Attempts {
        let used =
            self.0.retry.policy.max_attempts() - self.0.allowance + self.transmissions().saturating_sub(1);
        Attempts::after(&Retry { breaker: None, idempotent: false, ..self.0.retry.clone() }, used)
    }

    /// The attempt ended, whether or not it got as far as a transmission.
    pub fn end(&self, failure: Option<Class>, retry_after: Option<Duration>) {
        let mut account = lock(&self.0.account);
        account.ended = None;
        account.retry_after = retry_after;
        account.last_failure = failure;
        if !std::mem::take(&mut account.transmitting) {
            return;
        }
        account.doubts += u32::from(failure == Some(Class::MayHaveApplied));
        if failure == Some(Class::Throttled) {
            account.throttles += 1;
            self.tell(Event::Throttled);
        }
    }

    /// The service's word on which limit a transmission hit.
    pub fn note_throttling_reason(&self, reason: String) {
        lock(&self.0.account).throttling_reason = Some(reason);
    }

    pub fn set_client_limit(&self, attempts: u32) {
        lock(&self.0.account).client_limit = Some(attempts);
    }

    /// The attempt failed before a transmission, as while it waited for credentials.
    pub fn note_nothing_sent(&self) {
        lock(&self.0.account).failed_unsent = true;
    }

    pub fn note_in_progress(&self) {
        lock(&self.0.account).in_progress = true;
    }

    /// Brings forward the deadline of the calls after this one.
    pub fn end_loop_by(&self, deadline: Deadline) {
        lock(&self.0.account).loop_deadline = Some(deadline);
    }

    /// Whether the client may retry after `attempts`.
    pub fn may_retry(&self, attempts: u32) -> bool {
        let (retry, now) = (&self.0.retry, Instant::now());
        let mut account = lock(&self.0.account);
        let refusal = if account.doubts > 0 && !retry.idempotent {
            Some(Ended::Vetoed(Cause::NotIdempotent))
        } else if attempts >= account.client_limit.unwrap_or(1) {
            Some(Ended::GaveUp(Cause::SdkGaveUp))
        } else if attempts >= self.0.allowance {
            Some(Ended::Capped)
        } else if let Some(cause) = retry.interruption(now) {
            Some(Ended::Vetoed(cause))
        } else if !account.holds_budget && !retry.spend_budget(now) {
            Some(Ended::Vetoed(Cause::BudgetEmpty))
        } else {
            account.holds_budget = true;
            None
        };
        // If the client may retry and yet the call ends here, only its quota can have stopped it.
        account.ended = refusal.or(Some(Ended::GaveUp(Cause::SdkQuotaEmpty)));
        refusal.is_none()
    }

    /// The client stopped for a reason of its own that [`may_retry`](Self::may_retry) could not see.
    pub fn gave_up(&self) {
        lock(&self.0.account).ended = Some(Ended::GaveUp(Cause::SdkGaveUp));
    }

    /// Whatever the class of its failure, this call is the last.
    pub fn forbid_retry(&self, cause: Cause) {
        lock(&self.0.account).ended = Some(Ended::Vetoed(cause));
    }

    /// Runs the call until the deadline. Cancellation ends it too, but not in mid-transmission.
    pub async fn guard<F: Future>(&self, future: F) -> Result<F::Output, Cause> {
        let retry = &self.0.retry;
        let mut future = pin!(future);
        match retry.until_interrupted(&mut future).await {
            Err(Cause::Cancelled) if lock(&self.0.account).transmitting => {}
            outcome => return outcome,
        }
        tokio::select! {
            biased;
            output = future => Ok(output),
            () = retry.expired() => Err(Cause::Deadline),
        }
    }

    /// The final account.
    pub(crate) fn close(&self, now: Instant) -> Account {
        let mut account = lock(&self.0.account);
        account.doubts += u32::from(std::mem::take(&mut account.transmitting));
        if std::mem::take(&mut account.holds_budget)
            && let Some(budget) = &self.0.retry.budget
        {
            budget.refund(now);
        }
        account.clone()
    }

    pub fn is_transmitting(&self) -> bool {
        lock(&self.0.account).transmitting
    }

    fn tell(&self, event: Event) {
        if let Some(observer) = &self.0.observer {
            observer(event);
        }
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("allowance", &self.0.allowance).finish_non_exhaustive()
    }
}
