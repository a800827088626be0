//! The caller's own limit on the rate, over all tables and shards.

use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use super::turns::Turns;
use super::{Allowance, Place, Waker};
use crate::internal::lock;
use crate::retry::bucket::Bucket;

/// Seconds of sending in one go. Twice this can be saved, so that a late timer loses nothing.
const QUANTUM: f64 = 0.05;

#[derive(Clone)]
pub(in crate::batch) struct Ceiling(Arc<Mutex<(Bucket, Turns)>>);

impl Ceiling {
    pub(in crate::batch) fn new(rate: f64, now: Instant) -> Self {
        Self(Arc::new(Mutex::new((
            Bucket::new(rate, rate * QUANTUM * 2.0, rate * QUANTUM, now),
            Turns::default(),
        ))))
    }

    pub(in crate::batch) fn rate(&self) -> f64 {
        lock(&self.0).0.per_second()
    }

    pub(in crate::batch) fn ask(&self, place: &mut Place, waker: &Waker, now: Instant) -> Allowance {
        let (bucket, turns) = &mut *lock(&self.0);
        let due = bucket.ready_at(bucket.per_second() * QUANTUM, now);
        turns.ask(place, waker, now, || Allowance {
            cost: bucket.level(now),
            burst: 0.0,
            due,
            is_probe: false,
        })
    }

    pub(in crate::batch) fn leave(&self, place: &mut Place, now: Instant) {
        if place.is_taken() {
            lock(&self.0).1.leave(place, now);
        }
    }

    pub(in crate::batch) fn charge(&self, cost: f64, now: Instant) {
        lock(&self.0).0.take(cost, now);
    }
}
