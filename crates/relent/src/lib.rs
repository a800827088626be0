//! Backoff, deadlines, retry budgets and a batch engine, with no AWS dependency.
//!
//! [`retry()`] repeats one operation. [`batch`] is the engine behind the service crates, such as
//! `relent-dynamodb` and `relent-sqs`, and takes any batch API of your own.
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

mod retry;

pub use retry::backoff::Jitter;
pub use retry::breaker::{Breaker, BreakerBuilder};
pub use retry::budget::Budget;
pub use retry::class::{Class, Verdict};
pub use retry::deadline::Deadline;
pub use retry::error::{Cause, InvalidSetting, RetryError};
pub use retry::limits::Retry;
pub use retry::policy::{AfterSdk, Policy, PolicyBuilder};
pub use retry::run::retry;
pub use tokio_util::sync::CancellationToken;

/// What the other relent crates build on. It changes without notice.
#[doc(hidden)]
pub mod internal {
    use std::sync::{Mutex, MutexGuard, PoisonError};

    pub use crate::batch::api::{Blame, Changed, KnownKeys, LookUp, LookUps};
    pub use crate::batch::shared::SharedWriter;
    pub use crate::retry::attempts::{Attempts, Failed};
    pub use crate::retry::bucket::Bucket;
    pub use crate::retry::call::{Call, DEFAULT_ATTEMPT_TIMEOUT};
    pub use crate::retry::deadline::AS_GOOD_AS_NEVER;
    pub use crate::retry::retry_after::retry_after;

    pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

    /// Locks through poison: the guarded values are counters and caches, which a panic leaves usable.
    pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
