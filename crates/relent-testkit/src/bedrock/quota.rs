//! The two ways in which the simulator can count a model's tokens.

use tokio::time::Instant;

use crate::bucket::Bucket;

#[derive(Debug)]
pub(super) enum Quota {
    Bucket(Bucket),
    Windows { limit: f64, began: Instant, minute: u64, used: f64 },
}

impl Quota {
    pub(super) fn bucket(per_minute: u32) -> Self {
        Self::Bucket(Bucket::with_burst(f64::from(per_minute) / 60.0, per_minute.into()))
    }

    pub(super) fn windows(per_minute: u32) -> Self {
        Self::Windows { limit: per_minute.into(), began: Instant::now(), minute: 0, used: 0.0 }
    }

    pub(super) fn has(&mut self, tokens: f64) -> bool {
        self.take(0.0);
        match self {
            Self::Bucket(bucket) => bucket.has(tokens),
            Self::Windows { limit, used, .. } => *used + tokens <= *limit,
        }
    }

    /// A negative amount is given back.
    pub(super) fn take(&mut self, tokens: f64) {
        match self {
            Self::Bucket(bucket) => bucket.take(tokens),
            Self::Windows { began, minute, used, .. } => {
                let now = began.elapsed().as_secs() / 60;
                *used = (if std::mem::replace(minute, now) == now { *used } else { 0.0 } + tokens).max(0.0);
            }
        }
    }
}
