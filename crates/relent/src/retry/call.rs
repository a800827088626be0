//! One call to a client that may retry by itself, such as the AWS SDK.
//!
//! The outer loop and the client's interceptor share a [`Call`]. The loop says how much is allowed; the
//! interceptor asks before each retry and records each transmission. That is why attempts add up.

use std::fmt;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::deadline::AS_GOOD_AS_NEVER;
use crate::internal::lock;
use crate::{Cause, Class, Deadline, Retry, Verdict};

/// What an attempt at a batch may take where neither the policy nor the client sets a limit.
pub const DEFAULT_ATTEMPT_TIMEOUT: Duration = Duration::from_secs(30);

/// The attempts that we make in place of a client that does not report any, where the SDK would make its own.
const PRESUMED_CLIENT_LIMIT: u32 = 3;

#[derive(Clone)]
pub struct Call(Arc<Shared>);

struct Shared {
    retry: Retry,
    allowance: u32,
    kind: CallKind,
    record: Mutex<CallRecord>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CallKind {
    Single,
    Batch { client_retries_throttles: bool },
}

#[derive(Debug, Clone, Default)]
pub(crate) struct CallRecord {
    pub(crate) transmissions: u32,
    /// Transmissions that ended without a definite answer.
    pub(crate) doubts: u32,
    pub(crate) throttles: u32,
    pub(crate) throttling_reason: Option<String>,
    /// The SDK's name for the operation, and the service's latest error code.
    pub(crate) operation: Option<String>,
    pub(crate) code: Option<String>,
    pub(crate) last_failure: Option<Class>,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) client_stop: Option<ClientStop>,
    /// The client's own limit on attempts, if it retries by itself.
    pub(crate) client_limit: Option<u32>,
    /// The latest attempt failed before anything left, so its error cannot mean that it was applied.
    pub(crate) failed_unsent: bool,
    /// The service said that it is still applying another request with the same idempotency token.
    pub(crate) in_progress: bool,
    pub(crate) loop_deadline: Option<Deadline>,
    transmitting: bool,
    is_presumed: bool,
    client_calls_begun: u32,
    client_calls_ended: u32,
    holds_budget: bool,
}

impl CallRecord {
    /// Corrects a class that was read from the error alone: a time-out looks the same whether or not anything left.
    pub(crate) fn class(&self, from_error: Class) -> Class {
        if self.failed_unsent && from_error == Class::MayHaveApplied { Class::Transient } else { from_error }
    }
}

/// Why the client did not repeat a transmission that it would normally have repeated.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum ClientStop {
    /// It used the allowance that it was given, or met a throttle that the run retries at its own pace.
    Capped,
    /// We forbade it, for a reason that binds us too.
    Vetoed(Cause),
    /// It reached a limit of its own.
    GaveUp(Cause),
}

impl Call {
    pub(crate) fn new(retry: Retry, allowance: u32, kind: CallKind) -> Self {
        Self(Arc::new(Shared { retry, allowance, kind, record: Mutex::default() }))
    }

    /// The most transmissions that this call may make.
    pub fn allowance(&self) -> u32 {
        self.0.allowance
    }

    pub fn transmissions(&self) -> u32 {
        lock(&self.0.record).transmissions
    }

    /// Transmissions that may have taken effect without our hearing so, one still in flight included.
    pub fn doubts(&self) -> u32 {
        let record = lock(&self.0.record);
        record.doubts + u32::from(record.transmitting)
    }

    /// The time limit of one transmission, given the client's own.
    pub fn attempt_timeout(&self, clients: Option<Duration>) -> Option<Duration> {
        let fallback = (self.0.kind != CallKind::Single).then_some(DEFAULT_ATTEMPT_TIMEOUT);
        let limit = clients.into_iter().chain(self.0.retry.policy.attempt_timeout()).min().or(fallback);
        limit.filter(|limit| *limit < AS_GOOD_AS_NEVER)
    }

    /// The same for each wait on a reply that is streamed.
    pub fn idle_limit(&self, clients: Option<Duration>, default: Duration) -> Duration {
        clients.into_iter().chain(self.0.retry.policy.attempt_timeout()).min().unwrap_or(default)
    }

    /// A transmission leaves. Until [`end`](Self::end) it is in doubt.
    pub fn begin(&self) {
        let mut record = lock(&self.0.record);
        record.transmissions += 1;
        (record.transmitting, record.is_presumed) = (true, false);
        record.failed_unsent = false;
        record.holds_budget = false;
        record.client_stop = None;
    }

    /// Counts attempts that leave no doubt, such as a transaction's before its commit.
    pub fn count(&self, attempts: u32) {
        lock(&self.0.record).transmissions += attempts;
    }

    /// An attempt that was [counted](Self::count) is in doubt from here until [`end`](Self::end).
    pub fn put_in_doubt(&self) {
        lock(&self.0.record).transmitting = true;
    }

    /// The limits of a step within the attempt in progress, and the attempts that were used before it.
    pub(crate) fn limits_of_step(&self) -> (Retry, u32) {
        let used =
            self.0.retry.policy.max_attempts() - self.0.allowance + self.transmissions().saturating_sub(1);
        (Retry { breaker: None, idempotent: false, ..self.0.retry.clone() }, used)
    }

    /// Presumes that a transmission leaves, until a client that counts its own says otherwise.
    pub(crate) fn begin_unless_tracked(&self) {
        lock(&self.0.record).is_presumed = true;
    }

    /// A client that reports its transmissions, and applies the attempt time-out, has begun its call.
    pub fn client_call_began(&self) {
        let mut record = lock(&self.0.record);
        (record.is_presumed, record.client_calls_begun) = (false, record.client_calls_begun + 1);
    }

    pub fn client_call_ended(&self) {
        lock(&self.0.record).client_calls_ended += 1;
    }

    /// How many calls such a client has made. `None` while it is in one.
    pub(crate) fn finished_client_calls(&self) -> Option<u32> {
        let record = lock(&self.0.record);
        (record.client_calls_begun == record.client_calls_ended).then_some(record.client_calls_ended)
    }

    pub(crate) fn note_doubt(&self) {
        lock(&self.0.record).doubts += 1;
    }

    /// Takes in an adapter's verdict on the whole call, which can know more than the client's did.
    pub(crate) fn conclude(&self, failure: Option<Verdict>) {
        let (class, retry_after) = (failure.map(|it| it.class()), failure.and_then(|it| it.retry_after()));
        if lock(&self.0.record).is_presumed {
            self.set_client_limit(PRESUMED_CLIENT_LIMIT);
            self.begin();
            return self.end(class, retry_after);
        }
        let mut record = lock(&self.0.record);
        let is_known_doubt = record.transmitting || record.last_failure == class;
        record.doubts +=
            u32::from(class.map(|it| record.class(it)) == Some(Class::MayHaveApplied) && !is_known_doubt);
        record.retry_after = record.retry_after.max(retry_after);
        record.transmissions = record.transmissions.max(u32::from(failure.is_none()));
    }

    /// The attempt ended, whether or not it got as far as a transmission.
    pub fn end(&self, failure: Option<Class>, retry_after: Option<Duration>) {
        let mut record = lock(&self.0.record);
        record.client_stop = None;
        record.retry_after = retry_after;
        record.last_failure = failure;
        if !std::mem::take(&mut record.transmitting) {
            return;
        }
        record.doubts += u32::from(failure == Some(Class::MayHaveApplied));
        record.throttles += u32::from(failure == Some(Class::Throttled));
    }

    /// The service's word on which limit a transmission hit.
    pub fn note_throttling_reason(&self, reason: String) {
        lock(&self.0.record).throttling_reason = Some(reason);
    }

    /// Only a single call needs it, as a batch's adapter names its own.
    pub fn note_operation(&self, name: &str) {
        lock(&self.0.record).operation = (self.0.kind == CallKind::Single).then(|| name.to_owned());
    }

    pub fn operation(&self) -> Option<String> {
        lock(&self.0.record).operation.clone()
    }

    pub fn note_code(&self, code: String) {
        lock(&self.0.record).code = Some(code);
    }

    pub fn set_client_limit(&self, attempts: u32) {
        lock(&self.0.record).client_limit = Some(attempts);
    }

    /// The attempt failed before a transmission, as while it waited for credentials.
    pub fn note_nothing_sent(&self) {
        lock(&self.0.record).failed_unsent = true;
    }

    pub fn note_in_progress(&self) {
        lock(&self.0.record).in_progress = true;
    }

    /// Brings forward the deadline of the calls after this one.
    pub fn end_loop_by(&self, deadline: Deadline) {
        lock(&self.0.record).loop_deadline = Some(deadline);
    }

    /// Whether the client may retry after `attempts`.
    pub fn may_retry(&self, attempts: u32) -> bool {
        let (retry, now) = (&self.0.retry, Instant::now());
        let mut record = lock(&self.0.record);
        let is_ours_to_retry = record.last_failure == Some(Class::Throttled)
            && self.0.kind == CallKind::Batch { client_retries_throttles: false };
        let refusal = if record.doubts > 0 && !retry.idempotent {
            Some(ClientStop::Vetoed(Cause::NotIdempotent))
        } else if attempts >= record.client_limit.unwrap_or(1) {
            Some(ClientStop::GaveUp(Cause::SdkGaveUp))
        } else if attempts >= self.0.allowance || is_ours_to_retry {
            Some(ClientStop::Capped)
        } else if let Some(cause) = retry.interruption(now) {
            Some(ClientStop::Vetoed(cause))
        } else if !record.holds_budget && !retry.spend_budget(now) {
            Some(ClientStop::Vetoed(Cause::BudgetEmpty))
        } else {
            record.holds_budget = true;
            None
        };
        // If the client may retry and yet the call ends here, only its quota can have stopped it.
        record.client_stop = refusal.or(Some(ClientStop::GaveUp(Cause::SdkQuotaEmpty)));
        refusal.is_none()
    }

    /// The client stopped for a reason of its own that [`may_retry`](Self::may_retry) could not see.
    pub fn gave_up(&self) {
        lock(&self.0.record).client_stop = Some(ClientStop::GaveUp(Cause::SdkGaveUp));
    }

    /// Whatever the class of its failure, this call is the last.
    pub fn forbid_retry(&self, cause: Cause) {
        lock(&self.0.record).client_stop = Some(ClientStop::Vetoed(cause));
    }

    /// Runs the call until the deadline. Cancellation ends it too, but not in mid-transmission.
    pub async fn guard<F: Future>(&self, future: F) -> Result<F::Output, Cause> {
        let retry = &self.0.retry;
        let mut future = pin!(future);
        match retry.until_interrupted(&mut future).await {
            Err(Cause::Cancelled) if self.is_transmitting() => {}
            outcome => return outcome,
        }
        tokio::select! {
            biased;
            output = future => Ok(output),
            () = retry.expired() => Err(Cause::Deadline),
        }
    }

    /// The final record.
    pub(crate) fn close(&self, now: Instant) -> CallRecord {
        let mut record = lock(&self.0.record);
        let is_presumed = std::mem::take(&mut record.is_presumed);
        record.transmissions += u32::from(is_presumed);
        record.doubts += u32::from(std::mem::take(&mut record.transmitting) || is_presumed);
        if std::mem::take(&mut record.holds_budget)
            && let Some(budget) = &self.0.retry.budget
        {
            budget.refund(now);
        }
        record.clone()
    }

    pub fn is_transmitting(&self) -> bool {
        let record = lock(&self.0.record);
        record.transmitting || record.is_presumed
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("allowance", &self.0.allowance).finish_non_exhaustive()
    }
}
