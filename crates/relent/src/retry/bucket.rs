//! The one token bucket behind budgets, pacing and quotas. It is given the time, and never sleeps.

use std::time::Duration;

use tokio::time::Instant;

use super::deadline::later;

/// Rounding must not leave a bucket a hair short at the time that it named itself.
const TOLERANCE: f64 = 1e-6;

#[derive(Debug, Clone)]
pub struct Bucket {
    per_second: f64,
    capacity: f64,
    level: f64,
    at: Instant,
}

impl Bucket {
    pub fn new(per_second: f64, capacity: f64, level: f64, now: Instant) -> Self {
        Self { per_second, capacity, level, at: now }
    }

    pub fn per_second(&self) -> f64 {
        self.per_second
    }

    pub fn capacity(&self) -> f64 {
        self.capacity
    }

    pub fn level(&self, now: Instant) -> f64 {
        let refill = now.saturating_duration_since(self.at).as_secs_f64() * self.per_second;
        (self.level + refill).min(self.capacity)
    }

    /// Takes `amount`, into debt if need be. A negative amount is a refund.
    pub fn take(&mut self, amount: f64, now: Instant) {
        self.level = self.level(now) - amount;
        self.at = self.at.max(now);
    }

    /// When the level reaches `amount`: `now` if it has.
    pub fn ready_at(&self, amount: f64, now: Instant) -> Instant {
        let missing = amount - self.level(now);
        if missing <= TOLERANCE {
            return now;
        }
        let wait = Duration::try_from_secs_f64(missing / self.per_second).unwrap_or(Duration::MAX);
        later(now, wait.max(Duration::from_micros(1)))
    }
}
