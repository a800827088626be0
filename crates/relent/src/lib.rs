//! Backoff, deadlines, retry budgets and a batch engine, with no AWS dependency.
//!
//! [`retry()`] repeats one operation. [`batch`] holds the reports and failures that the service crates
//! (`relent-dynamodb`, `relent-kinesis`) return.
//!
//! ```
//! use relent::{Class, Retry};
//! use std::io::{Error, ErrorKind};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let classify = |error: &Error| match error.kind() {
//!     ErrorKind::ConnectionRefused => Class::Transient,
//!     ErrorKind::TimedOut => Class::MayHaveApplied,
//!     _ => Class::Permanent,
//! };
//! let mut replies = vec![Ok(7), Err(Error::from(ErrorKind::ConnectionRefused))];
//! let call = || std::future::ready(replies.pop().unwrap());
//! assert_eq!(relent::retry(&Retry::new(), classify, call).await?, 7);
//! # Ok(()) }
//! ```

pub mod batch;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "tower")]
pub mod tower;

#[doc(hidden)]
mod attempts;
mod backoff;
mod breaker;
#[doc(hidden)]
mod bucket;
mod budget;
#[doc(hidden)]
mod call;
mod class;
mod deadline;
mod error;
mod policy;
mod retry;

pub use backoff::Jitter;
pub use breaker::{Breaker, BreakerBuilder};
pub use budget::Budget;
pub use class::{Class, Verdict};
pub use deadline::Deadline;
pub use error::{Cause, InvalidSetting, RetryError};
pub use policy::{AfterSdk, Policy, PolicyBuilder};
pub use retry::{Retry, retry};
pub use tokio_util::sync::CancellationToken;

/// What the other relent crates build on. It changes without notice.
#[doc(hidden)]
pub mod internal {
    use std::sync::{Mutex, MutexGuard, PoisonError};

    pub use crate::attempts::{Attempts, Failed};
    pub use crate::batch::driver::{run_after, run_all, run_queue, run_stream};
    pub use crate::batch::options::{Options, Sink};
    pub use crate::batch::service::*;
    pub use crate::bucket::Bucket;
    pub use crate::call::{Call, DEFAULT_ATTEMPT_TIMEOUT};
    pub use crate::class::retry_after;
    pub use crate::deadline::AS_GOOD_AS_NEVER;

    pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

    /// Locks through poison: the guarded values are counters and caches, which a panic leaves usable.
    pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
