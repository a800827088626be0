//! What a writer and its clones hold at this moment.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::pacing::Pacers;
use crate::internal::lock;

/// What a writer and its clones, or a producer, hold at one moment.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Status {
    queued: usize,
    in_flight: usize,
    oldest_age: Duration,
    learned_rate: Option<f64>,
}

impl Status {
    /// Entries that have been taken in and have not yet succeeded or failed, those in flight included.
    pub fn queued(&self) -> usize {
        self.queued
    }

    /// Calls that await their reply.
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// How long the oldest queued entry has waited. Zero if there is none.
    pub fn oldest_age(&self) -> Duration {
        self.oldest_age
    }

    /// The rate that the service was found to accept, in the unit of `max_rate`. `None` until it has throttled.
    pub fn learned_rate(&self) -> Option<f64> {
        self.learned_rate
    }
}

/// One run's part of a [`Status`].
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Load {
    pub(super) queued: usize,
    pub(super) in_flight: usize,
    pub(super) oldest: Option<Instant>,
}

/// The load of each run of a writer and its clones that holds anything, by the run's number.
#[derive(Clone, Default)]
pub(super) struct Loads(Arc<Mutex<BTreeMap<u64, Load>>>);

impl Loads {
    pub(super) fn set(&self, run: u64, load: Load) {
        match load == Load::default() {
            true => lock(&self.0).remove(&run),
            false => lock(&self.0).insert(run, load),
        };
    }

    pub(super) fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }

    pub(super) fn status(&self, pacers: &Pacers, now: Instant) -> Status {
        let (learned_rate, loads) = (pacers.rate(now), lock(&self.0));
        let oldest = loads.values().filter_map(|load| load.oldest).min();
        Status {
            queued: loads.values().map(|load| load.queued).sum(),
            in_flight: loads.values().map(|load| load.in_flight).sum(),
            oldest_age: oldest.map_or(Duration::ZERO, |oldest| now - oldest),
            learned_rate,
        }
    }
}
