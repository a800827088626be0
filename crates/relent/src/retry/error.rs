//! Why trying ended.

use std::error::Error;
use std::fmt;

/// Why an operation, or one entry of a batch, was given up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// The error is [permanent](crate::Class::Permanent). In a batch it was not the entry's fault: think
    /// of credentials, permission or a missing table.
    Rejected,
    /// The entry or request itself cannot be accepted as it is.
    Invalid,
    /// It may have taken effect, and was not declared idempotent.
    NotIdempotent,
    /// The policy's attempts are used up.
    AttemptsExhausted,
    /// The SDK would not try again, and [`AfterSdk`](crate::AfterSdk) says to stop there.
    /// With an adapter that has no SDK, the entry has had the three attempts that the SDK would have made.
    SdkGaveUp,
    /// The SDK's process-wide retry quota is empty, and [`AfterSdk`](crate::AfterSdk) says to stop there.
    SdkQuotaEmpty,
    /// The [`Budget`](crate::Budget) is empty.
    BudgetEmpty,
    /// The [`Breaker`](crate::Breaker) is open.
    BreakerOpen,
    /// The deadline passed, or the next wait would have passed it.
    Deadline,
    /// The cancellation signal was given.
    Cancelled,
    /// Another entry with the same key failed, so writing this one would have broken their order.
    Blocked,
    /// The entry had been sent without success when the run stopped.
    Stopped,
    /// The run stopped before the entry was sent.
    NotSent,
    /// The reply that was given to be finished does not say what became of each entry.
    UnreadableReply,
    /// The entry was held for longer than the writer's `time_to_live`.
    Expired,
    /// A producer's requests had all failed for the policy's `max_outage`, so the entry did not wait any longer.
    Outage,
    /// The condition of a conditional write did not hold.
    ConditionFailed,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rejected => "rejected with an error that retrying cannot fix",
            Self::Invalid => "invalid",
            Self::NotIdempotent => "not safe to repeat",
            Self::AttemptsExhausted => "out of attempts",
            Self::SdkGaveUp => "the SDK gave up",
            Self::SdkQuotaEmpty => "the SDK's retry quota is empty",
            Self::BudgetEmpty => "the retry budget is empty",
            Self::BreakerOpen => "the circuit breaker is open",
            Self::Deadline => "out of time",
            Self::Cancelled => "cancelled",
            Self::Blocked => "blocked by a failed entry with the same key",
            Self::Stopped => "unfinished when the run stopped",
            Self::NotSent => "never sent",
            Self::UnreadableReply => "the reply could not be read",
            Self::Expired => "older than its time to live",
            Self::Outage => "given up in a lasting outage",
            Self::ConditionFailed => "its condition failed",
        })
    }
}

/// An operation that was given up. Its [`source`](Error::source) is the last attempt's error.
#[derive(Debug)]
pub struct RetryError<E> {
    pub(crate) cause: Cause,
    pub(crate) attempts: u32,
    pub(crate) may_have_applied: bool,
    pub(crate) code: Option<Box<str>>,
    pub(crate) last: Option<Box<E>>,
}

impl<E> RetryError<E> {
    /// Why there was no further attempt.
    pub fn cause(&self) -> Cause {
        self.cause
    }

    /// The attempts made, the SDK's included.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Whether any attempt, not only the last, may have taken effect.
    pub fn may_have_applied(&self) -> bool {
        self.may_have_applied
    }

    /// The latest error code from an AWS service.
    pub fn code(&self) -> Option<&str> {
        self.code.as_deref()
    }

    /// The latest error. There is none if no call came back, as when a deadline cuts off the first.
    pub fn last_error(&self) -> Option<&E> {
        self.last.as_deref()
    }

    /// Takes the latest error.
    pub fn into_last_error(self) -> Option<E> {
        self.last.map(|error| *error)
    }
}

impl<E> fmt::Display for RetryError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.attempts == 1 { "" } else { "s" };
        write!(f, "gave up after {} attempt{plural}: {}", self.attempts, self.cause)?;
        self.code.iter().try_for_each(|code| write!(f, " ({code})"))?;
        f.write_str(if self.may_have_applied { " (it may have been applied)" } else { "" })
    }
}

impl<E: Error + 'static> Error for RetryError<E> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.last_error().map(|error| error as _)
    }
}

/// A setting that cannot work. The message names it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidSetting(#[doc(hidden)] pub &'static str);

impl InvalidSetting {
    /// For an adapter's [`check`](crate::batch::BatchApi::check).
    pub const fn new(message: &'static str) -> Self {
        Self(message)
    }
}

pub(crate) fn require(holds: bool, otherwise: &'static str) -> Result<(), InvalidSetting> {
    holds.then_some(()).ok_or(InvalidSetting(otherwise))
}
