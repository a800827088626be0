//! The caller's own limit on the rate, over all domains.

use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use super::Allowance;
use crate::internal::lock;
use crate::retry::bucket::Bucket;

/// Seconds of sending in one go. Twice this can be saved, so that a late timer loses nothing.
const QUANTUM: f64 = 0.05;

#[derive(Clone)]
pub(in crate::batch) struct Ceiling(Arc<Mutex<Bucket>>);

impl Ceiling {
    pub(in crate::batch) fn new(rate: f64, now: Instant) -> Self {
        Self(Arc::new(Mutex::new(Bucket::new(rate, rate * QUANTUM * 2.0, rate * QUANTUM, now))))
    }

    pub(in crate::batch) fn rate(&self) -> f64 {
        lock(&self.0).per_second()
    }

    pub(in crate::batch) fn allowance(&self, now: Instant) -> Allowance {
        let bucket = lock(&self.0);
        Allowance { cost: bucket.level(now), due: Some(bucket.ready_at(bucket.per_second() * QUANTUM, now)) }
    }

    pub(in crate::batch) fn send(&self, cost: f64, now: Instant) {
        lock(&self.0).take(cost, now);
    }
}
