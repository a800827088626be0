//! One point in time that bounds sleeps, calls in flight and look-ups alike.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

/// Longer times are cut to this, or taken for no limit, because clocks overflow on them.
pub const AS_GOOD_AS_NEVER: Duration = Duration::from_secs(30 * 365 * 86_400);

/// The moment by which work must have ended. It follows tokio's clock, so it works under paused time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline(pub(crate) Instant);

impl Deadline {
    /// `duration` from now.
    pub fn after(duration: Duration) -> Self {
        Self(later(Instant::now(), duration))
    }

    /// `margin` before a wall-clock time, such as the deadline of a Lambda invocation.
    pub fn before(time: SystemTime, margin: Duration) -> Self {
        Self::after(time.duration_since(SystemTime::now()).unwrap_or_default().saturating_sub(margin))
    }

    /// The time left; zero once it has passed.
    pub fn remaining(self) -> Duration {
        self.0.saturating_duration_since(Instant::now())
    }
}

/// `now + duration`, without the overflow that a huge setting or `Retry-After` would cause.
pub(crate) fn later(now: Instant, duration: Duration) -> Instant {
    now + duration.min(AS_GOOD_AS_NEVER)
}

/// Completes when `future` does, and never if there is none.
pub(crate) async fn or_never<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}
