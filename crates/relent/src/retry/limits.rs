//! The limits that every loop in relent obeys.

use tokio::time::{Instant, sleep_until};

use super::breaker::Permit;
use super::deadline::or_never;
use crate::{Breaker, Budget, CancellationToken, Cause, Deadline, Policy};

/// A [`Policy`] with the optional limits around it. It is cheap to clone, and holds no state of a call.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Retry {
    pub(crate) policy: Policy,
    pub(crate) deadline: Option<Deadline>,
    pub(crate) budget: Option<Budget>,
    pub(crate) breaker: Option<Breaker>,
    pub(crate) cancel: Option<CancellationToken>,
    pub(crate) idempotent: bool,
}

impl Retry {
    /// The default policy, with no other limit.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the attempts and the backoff.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// Ends by `deadline`, cutting off an attempt in flight, and at once if a wait of ours would pass it.
    pub fn deadline(self, deadline: Deadline) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Pays for each retry from `budget`.
    pub fn budget(self, budget: Budget) -> Self {
        Self { budget: Some(budget), ..self }
    }

    /// Makes no call while `breaker` is open, and tells it how each call went.
    pub fn breaker(self, breaker: Breaker) -> Self {
        Self { breaker: Some(breaker), ..self }
    }

    /// Starts no attempt once `signal` is cancelled. One in flight may finish.
    pub fn cancel_on(self, signal: CancellationToken) -> Self {
        Self { cancel: Some(signal), ..self }
    }

    /// Declares that applying the operation twice does no harm, so that [`Class::MayHaveApplied`](crate::Class::MayHaveApplied) is
    /// retried. Default: `false`.
    pub fn idempotent(self, idempotent: bool) -> Self {
        Self { idempotent, ..self }
    }

    #[doc(hidden)]
    pub fn current_policy(&self) -> &Policy {
        &self.policy
    }

    #[doc(hidden)]
    pub fn current_deadline(&self) -> Option<Deadline> {
        self.deadline
    }

    /// Brings the deadline forward to `deadline`, if that is earlier.
    #[doc(hidden)]
    pub fn at_latest(self, deadline: Deadline) -> Self {
        let earlier = self.deadline.map_or(deadline, |own| own.min(deadline));
        self.deadline(earlier)
    }

    /// Runs `future` until the deadline passes or the signal is given.
    #[doc(hidden)]
    pub async fn until_interrupted<F: Future>(&self, future: F) -> Result<F::Output, Cause> {
        tokio::select! {
            biased;
            () = self.expired() => Err(Cause::Deadline),
            () = or_never(self.cancel.as_ref().map(CancellationToken::cancelled)) => Err(Cause::Cancelled),
            output = future => Ok(output),
        }
    }

    /// Why nothing may start at the time `at`.
    #[doc(hidden)]
    pub fn interruption(&self, at: Instant) -> Option<Cause> {
        if self.cancel.as_ref().is_some_and(CancellationToken::is_cancelled) {
            return Some(Cause::Cancelled);
        }
        self.deadline.is_some_and(|deadline| at >= deadline.0).then_some(Cause::Deadline)
    }

    pub(crate) async fn expired(&self) {
        or_never(self.deadline.map(|deadline| sleep_until(deadline.0))).await;
    }

    pub(crate) fn spend_budget(&self, now: Instant) -> bool {
        self.budget.as_ref().is_none_or(|budget| budget.try_spend(now))
    }

    pub(crate) fn pass_breaker(&self, now: Instant) -> Result<Option<Permit>, Instant> {
        self.breaker.as_ref().map(|breaker| breaker.admit(now)).transpose()
    }
}

/// Gives a builder the setters of [`Retry`], for the `Retry` at a field path.
#[doc(hidden)]
#[macro_export]
macro_rules! retry_setters {
    ($($field:ident).+) => {
        /// Sets the attempts and the backoff. The SDK's attempts count against the same limit.
        pub fn policy(mut self, policy: $crate::Policy) -> Self {
            self.$($field).+ = self.$($field).+.policy(policy);
            self
        }

        /// Ends by `deadline`, cutting off what is in flight, and at once if a wait of ours would pass it.
        pub fn deadline(mut self, deadline: $crate::Deadline) -> Self {
            self.$($field).+ = self.$($field).+.deadline(deadline);
            self
        }

        /// Pays for each retry from `budget`.
        pub fn budget(mut self, budget: $crate::Budget) -> Self {
            self.$($field).+ = self.$($field).+.budget(budget);
            self
        }

        /// Makes no call while `breaker` is open, and tells it how each call went.
        pub fn breaker(mut self, breaker: $crate::Breaker) -> Self {
            self.$($field).+ = self.$($field).+.breaker(breaker);
            self
        }

        /// Sends nothing more once `signal` is cancelled, waits for what is in flight, and returns.
        pub fn cancel_on(mut self, signal: $crate::CancellationToken) -> Self {
            self.$($field).+ = self.$($field).+.cancel_on(signal);
            self
        }
    };
}
