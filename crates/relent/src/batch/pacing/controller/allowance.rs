//! How much the controller lets go at one moment, and when there is enough to be worth a request.

use std::time::Duration;

use tokio::time::Instant;

use super::{Controller, FEW_ENTRIES, SAVED_SECONDS, spread};
use crate::batch::pacing::Demand;
use crate::retry::deadline::later;

/// A paced request has about this many seconds' worth. Entries wait for that, so that requests are not tiny.
const BATCH_SECONDS: f64 = 0.015;
/// A run of one request may overdraw the rate by this many seconds' worth, rather than be split.
const BURST_SECONDS: f64 = 0.11;
/// The safe rate may have this many round trips' worth in flight, so that it stops when replies do.
const WINDOW_ROUND_TRIPS: f64 = 1.6;
/// A round trip counts as at least this many seconds there, which allows for a busy sender's own delays.
const MIN_WINDOW_SECONDS: f64 = 0.02;

/// What may be sent at one moment.
#[derive(Debug, Clone, Copy)]
pub(in crate::batch) struct Allowance {
    /// The cost that a request may take. Its last entry may overdraw it.
    pub(in crate::batch) cost: f64,
    /// The cost that a run of one request may take, if that is more.
    pub(in crate::batch) burst: f64,
    /// When there is enough to be worth a request.
    pub(in crate::batch) due: Instant,
    /// The service may be closed, so the request should take entries that have attempts to spare.
    pub(in crate::batch) is_probe: bool,
}

impl Allowance {
    pub(in crate::batch::pacing) fn none_until(due: Instant) -> Self {
        Self { cost: 0.0, burst: 0.0, due, is_probe: false }
    }
}

impl Controller {
    /// What may be sent of the cost that is `waiting`.
    pub(in crate::batch::pacing) fn allowance(&mut self, waiting: f64, now: Instant) -> Allowance {
        self.advance(now);
        let burst = self.rate().map_or(f64::INFINITY, |rate| rate * BURST_SECONDS);
        if now < self.paused_until {
            return match self.rechecks.unsent() {
                Some(cost) => Allowance { cost, burst, due: now, is_probe: false },
                None => Allowance::none_until(self.paused_until),
            };
        }
        if self.is_closed() {
            return Allowance { cost: f64::MIN_POSITIVE, burst: 0.0, due: now, is_probe: true };
        }
        let next_overdue = self.in_flight.next_overdue();
        let room = self.window() - self.in_flight.cost;
        if let Some(due) = next_overdue.filter(|_| room <= 0.0) {
            return Allowance::none_until(due);
        }
        let cost = self.tokens + self.sendable_extra(now);
        let worth_sending = self.rate * BATCH_SECONDS + self.extra.earned().min(self.spread.size()) / 2.0;
        let missing = (waiting.min(worth_sending).min(room) - cost).min(self.tokens_left_to_save());
        let mut due = now;
        if missing > 1e-6 {
            let per_second = self.rate + self.spread.growth_below(self.unused_extra(), now);
            let wait = Duration::try_from_secs_f64(missing / per_second).unwrap_or(Duration::MAX);
            due = next_overdue.into_iter().fold(later(now, wait.max(Duration::from_micros(1))), Instant::min);
        }
        Allowance { cost: cost.min(room), burst, due, is_probe: self.awaits_acceptance_after_cut() }
    }

    /// The part of an allowed `cost` that goes in the next request. A request meets one router, which has only a share of
    /// the capacity. So a run that is held back anyway sends small ones, as far as it has calls to spare.
    pub(in crate::batch::pacing) fn request_cost(&self, cost: f64, demand: Demand, now: Instant) -> f64 {
        // A recheck that went to several routers would find room even when most are dry.
        let is_recheck = now < self.paused_until;
        if self.rate == 0.0 || cost >= demand.request || is_recheck {
            return cost;
        }
        // The extra counts, as the rate may be far too low.
        let extra_per_second = self.extra.earned() / self.scale().round_trip.max(spread::BURST_SECONDS);
        let batch = (self.rate + extra_per_second) * BATCH_SECONDS;
        // Equal parts leave no remainder that is too small to be worth a request.
        cost / (cost / batch).floor().min(demand.free_calls).max(1.0)
    }

    /// Whether what has been sent has about used up the safe rate.
    pub(in crate::batch::pacing) fn is_limiting(&self) -> bool {
        self.tokens < self.rate * BATCH_SECONDS * 2.0
    }

    /// Once it has saved this much more, the safe rate goes without waiting for extra. It can save little, so most of
    /// it would be lost in a wait of a long round trip.
    fn tokens_left_to_save(&self) -> f64 {
        self.rate()
            .map_or(f64::INFINITY, |rate| (rate * SAVED_SECONDS / 2.0).max(self.entry_cost) - self.tokens)
    }

    /// The most cost in flight. Without it, a moment in which requests hang would take up every call of the run.
    fn window(&self) -> f64 {
        let Some(round_trip) = self.in_flight.usual_round_trip() else { return f64::INFINITY };
        // After a cut, a few entries show as well as many whether the service takes more. Over a long round trip, the wait
        // for their reply pays only if another long closure may have begun, which would cost all in flight an attempt.
        let is_worth_waiting = !self.scale().has_long_round_trip()
            || !self.long_closures.is_empty() && self.cut_may_have_been_a_closure();
        if self.awaits_acceptance_after_cut() && is_worth_waiting {
            return self.entry_cost * FEW_ENTRIES;
        }
        let paced = self.rate * round_trip.as_secs_f64().max(MIN_WINDOW_SECONDS) * WINDOW_ROUND_TRIPS;
        paced + self.extra.allowed() + self.extra.start_window().max(self.entry_cost * 2.0)
    }

    fn unused_extra(&self) -> f64 {
        (self.extra.allowed() - self.in_flight.extra).max(0.0)
    }

    pub(super) fn sendable_extra(&self, now: Instant) -> f64 {
        self.unused_extra().min(self.spread.level(now).max(0.0))
    }
}
