//! A limit on attempts bounds one call. A budget bounds all of them together.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::bucket::Bucket;
use crate::internal::lock;

/// A quota of retries, shared by its clones across calls, writers and nested loops.
///
/// First attempts are free. Each retry costs one, whether the SDK or relent makes it. In a batch, the
/// entries that one reply turned away are retried together for one.
///
/// ```
/// use relent::{Budget, Cause, Class, Retry};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let limits = Retry::new().budget(Budget::new(3));
/// let call = || relent::retry(&limits, |_| Class::Transient, async || Err::<(), _>("down"));
/// assert_eq!(call().await.unwrap_err().attempts(), 4);
/// let second = call().await.unwrap_err();
/// assert_eq!((second.cause(), second.attempts()), (Cause::BudgetEmpty, 1));
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Budget(Arc<Mutex<Bucket>>);

impl Budget {
    /// `retries` in total, for one job or one invocation.
    pub fn new(retries: u32) -> Self {
        Self::filled(retries, 0.0)
    }

    /// Up to `retries` at once, regained evenly over each `period`, for a long-lived process.
    pub fn per(retries: u32, period: Duration) -> Self {
        Self::filled(retries, f64::from(retries) / period.max(Duration::from_nanos(1)).as_secs_f64())
    }

    /// The retries left now.
    pub fn remaining(&self) -> u32 {
        lock(&self.0).level(Instant::now()) as u32
    }

    pub(crate) fn try_spend(&self, now: Instant) -> bool {
        let mut bucket = lock(&self.0);
        let affordable = bucket.ready_at(1.0, now) == now;
        if affordable {
            bucket.take(1.0, now);
        }
        affordable
    }

    pub(crate) fn refund(&self, now: Instant) {
        lock(&self.0).take(-1.0, now);
    }

    fn filled(retries: u32, per_second: f64) -> Self {
        let retries = f64::from(retries);
        Self(Arc::new(Mutex::new(Bucket::new(per_second, retries, retries, Instant::now()))))
    }
}
