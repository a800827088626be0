//! The requests that one pacer has in flight, and how long replies take.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// A request is overdue after this many of the usual round trips, and no sooner than the least patience.
const OVERDUE_ROUND_TRIPS: u32 = 4;
const MIN_PATIENCE: Duration = Duration::from_millis(500);
/// Before the first reply. It is above the longest round trip on Earth, with a TLS handshake.
const FIRST_PATIENCE: Duration = Duration::from_secs(3);
/// Replies that take this much more than twice the fastest are queueing behind each other on a full link.
const QUEUEING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct InFlight {
    /// Oldest first, without those that are overdue: a hung request must not hold up the others.
    requests: VecDeque<Sent>,
    sent: u64,
    pub(super) cost: f64,
    /// The part of `cost` that went beyond the paced rate.
    pub(super) extra: f64,
    fastest: Option<Duration>,
    usual: Option<Duration>,
    /// Times in a row that requests became overdue. Each doubles the patience, so a hang draws in few entries.
    lapses: u32,
}

struct Sent {
    number: u64,
    at: Instant,
    cost: f64,
    extra: f64,
}

impl InFlight {
    pub(super) fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub(super) fn usual_round_trip(&self) -> Option<Duration> {
        self.usual
    }

    pub(super) fn is_queueing(&self) -> bool {
        self.usual.zip(self.fastest).is_some_and(|(usual, fastest)| usual > fastest * 2 + QUEUEING)
    }

    /// Returns the request's number.
    pub(super) fn add(&mut self, cost: f64, extra: f64, now: Instant) -> u64 {
        (self.sent, self.cost, self.extra) = (self.sent + 1, self.cost + cost, self.extra + extra);
        self.requests.push_back(Sent { number: self.sent, at: now, cost, extra });
        self.sent
    }

    pub(super) fn remove(&mut self, number: u64) {
        let position = self.requests.binary_search_by_key(&number, |request| request.number);
        if let Some(request) = position.ok().and_then(|position| self.requests.remove(position)) {
            (self.cost, self.extra) = match self.requests.is_empty() {
                true => (0.0, 0.0),
                false => (self.cost - request.cost, self.extra - request.extra),
            };
        }
    }

    /// Not every reply's time is a `round_trip`, but each shows that requests no longer hang.
    pub(super) fn record_reply(&mut self, number: u64, round_trip: Option<Duration>) {
        self.remove(number);
        self.lapses = 0;
        let Some(time) = round_trip else { return };
        self.fastest = Some(self.fastest.map_or(time, |fastest| fastest.min(time)));
        // TCP's smoothing.
        self.usual = Some(self.usual.map_or(time, |usual| (usual * 7 + time.min(usual * 4 + QUEUEING)) / 8));
    }

    pub(super) fn next_overdue(&self) -> Option<Instant> {
        Some(self.requests.front()?.at + self.patience())
    }

    /// Stops counting the requests that are overdue, and returns whether none is left.
    pub(super) fn drop_overdue(&mut self, now: Instant) -> bool {
        let had_any = !self.is_empty();
        while self.next_overdue().is_some_and(|at| at <= now) {
            self.remove(self.requests[0].number);
        }
        let all_were_overdue = had_any && self.is_empty();
        self.lapses += u32::from(all_were_overdue);
        all_were_overdue
    }

    fn patience(&self) -> Duration {
        let patience =
            self.usual.map_or(FIRST_PATIENCE, |usual| (usual * OVERDUE_ROUND_TRIPS).max(MIN_PATIENCE));
        patience * (1 << self.lapses.min(6))
    }
}
