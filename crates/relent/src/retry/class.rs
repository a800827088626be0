//! What a failure means for the next attempt.

use std::time::Duration;

/// The kind of a failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Class {
    /// Repeating the operation would fail the same way.
    Permanent,
    /// The operation had no effect, and may work next time.
    Transient,
    /// The service turned the operation away for lack of capacity.
    Throttled,
    /// The operation may have taken effect. It is retried only if declared
    /// [idempotent](crate::Retry::idempotent).
    MayHaveApplied,
}

/// A classifier's answer: a [`Class`], and how long the server asked callers to stay away.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Verdict {
    class: Class,
    retry_after: Option<Duration>,
}

impl Verdict {
    /// `retry_after` is a lower bound on the next delay.
    pub fn new(class: Class, retry_after: Option<Duration>) -> Self {
        Self { class, retry_after }
    }

    /// The kind of the failure.
    pub fn class(&self) -> Class {
        self.class
    }

    /// The server's lower bound on the next delay.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }
}

impl From<Class> for Verdict {
    fn from(class: Class) -> Self {
        Self::new(class, None)
    }
}
