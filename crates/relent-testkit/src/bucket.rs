//! A service's capacity. It shares no code with relent's pacing, so that one cannot hide the other's bugs.

use tokio::time::Instant;

/// A token bucket that starts full.
#[derive(Debug, Clone)]
pub(crate) struct Bucket {
    per_second: f64,
    burst: f64,
    level: f64,
    at: Instant,
}

impl Bucket {
    /// With one second of burst.
    pub(crate) fn new(per_second: f64) -> Self {
        Self::with_burst(per_second, per_second)
    }

    pub(crate) fn with_burst(per_second: f64, burst: f64) -> Self {
        Self { per_second, burst, level: burst, at: Instant::now() }
    }

    pub(crate) fn per_second(&self) -> f64 {
        self.per_second
    }

    pub(crate) fn change_to(&mut self, per_second: f64) {
        self.refill();
        (self.per_second, self.burst) = (per_second, per_second);
    }

    /// Something larger than the burst gets through when the bucket is full, and leaves it in debt.
    pub(crate) fn has(&mut self, units: f64) -> bool {
        self.refill();
        self.burst > 0.0 && self.level + 1e-9 >= units.min(self.burst)
    }

    pub(crate) fn take(&mut self, units: f64) {
        self.refill();
        self.level -= units;
    }

    fn refill(&mut self) {
        let now = Instant::now();
        self.level = (self.level + (now - self.at).as_secs_f64() * self.per_second).min(self.burst);
        self.at = now;
    }
}
