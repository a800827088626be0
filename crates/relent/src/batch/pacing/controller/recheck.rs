//! Checks a doubtful cut by sending a few more entries at once.
//!
//! A service that has met its limit has nothing saved up, and throttles them. If it takes them instead, the throttle
//! came by chance or from one router among several, and the cut is taken back.

use tokio::time::Instant;

use super::Tally;
use super::extra::Scale;

/// Up to this many entries can get through on what other writers left over, so it takes one more to show room.
const LEFT_OVER: f64 = 2.0;
/// The more is throttled at any rate, the more it takes to get those through: this many, times the throttled share.
const ENTRIES_PER_SHARE: f64 = 14.0;
/// Even a full service has gained some room since the last request. This many times that goes on top, and proves nothing.
const GAIN_MARGIN: f64 = 1.25;

#[derive(Default)]
pub(super) struct Rechecks {
    current: Option<Recheck>,
    /// Each that finds no room doubles the doubtful cuts before the next, so a real limit costs only a few.
    failures: u32,
    skipped: u32,
    has_found_room: bool,
}

struct Recheck {
    /// When the last request before it was sent.
    since: Instant,
    unsent: f64,
    in_flight: u32,
    gained: f64,
    replies: Tally,
}

impl Rechecks {
    /// At a doubtful cut.
    pub(super) fn begin(&mut self, since: Instant, throttled_share: f64, scale: Scale, now: Instant) {
        self.skipped += 1;
        if self.skipped < 2u32.saturating_pow(self.failures) {
            return;
        }
        let entries = (throttled_share * ENTRIES_PER_SHARE).max(LEFT_OVER + 1.0);
        // A request's last entry may overdraw, so half an entry less gives the nearest whole number.
        let gained = gained(since, scale, now);
        let unsent = (entries - 0.5) * scale.entry_cost + gained;
        self.current = Some(Recheck { since, unsent, in_flight: 0, gained, replies: Tally::default() });
        self.skipped = 0;
    }

    pub(super) fn has_found_room(&self) -> bool {
        self.has_found_room
    }

    pub(super) fn cancel(&mut self) {
        self.current = None;
    }

    /// The cost that is still to be sent.
    pub(super) fn unsent(&self) -> Option<f64> {
        self.current.as_ref().map(|recheck| recheck.unsent).filter(|cost| *cost > 0.0)
    }

    /// Takes in a request, and returns whether it is part of a recheck.
    pub(super) fn record_sent(&mut self, cost: f64, scale: Scale, now: Instant) -> bool {
        let Some(recheck) = self.current.as_mut().filter(|recheck| recheck.unsent > 0.0) else {
            return false;
        };
        (recheck.unsent, recheck.in_flight) = (recheck.unsent - cost, recheck.in_flight + 1);
        recheck.gained = gained(recheck.since, scale, now);
        true
    }

    /// Once the last reply is in, and if there was room: all the replies.
    pub(super) fn record_reply(&mut self, reply: Tally) -> Option<Tally> {
        let recheck = self.current.as_mut()?;
        recheck.replies.add(reply);
        recheck.in_flight -= 1;
        let Recheck { gained, replies, .. } = self.current.take_if(|it| it.in_flight == 0)?;
        let has_room = replies.accepted_cost() > gained + replies.cost / replies.entries * LEFT_OVER;
        self.has_found_room |= has_room;
        self.failures = if has_room { 0 } else { self.failures + 1 };
        has_room.then_some(replies)
    }
}

fn gained(since: Instant, scale: Scale, now: Instant) -> f64 {
    scale.rate * (now - since).as_secs_f64() * GAIN_MARGIN
}
