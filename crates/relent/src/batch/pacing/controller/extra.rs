//! How much may be in flight on top of the safe rate.
//!
//! A *credit* accrues as a small share of the rate, and pays for every throttled entry, which bounds the waste. Extra
//! that is accepted *earns* more, so capacity that has come free is taken up in a few round trips.

use tokio::time::Instant;

/// The share of the rate that may be wasted on looking for more.
const WASTE_SHARE: f64 = 0.006;
/// On a slow service it is this share, or a change would go unseen for minutes.
const SLOW_WASTE_SHARE: f64 = 0.07;
/// That is kept within this many entries a second. With fewer, a rate that is wrongly low could stay so for good.
const SLOW_TRIES: (f64, f64) = (0.12, 0.3);
/// Unspent credit stops at a round trip's worth of the rate, or at this many entries if that is more.
const MAX_CREDIT: f64 = 4.0;
/// A debt is forgiven past this many seconds of credit: one bad overshoot must not stop the search for long.
const MAX_DEBT_SECONDS: f64 = 0.8;
/// What is earned grows e-fold in this many seconds, when the capacity is likely to be near.
const SLOW_GROWTH_SECONDS: f64 = 1.8;
/// It takes this many when the capacity may be far off: two measurements disagree, or the capacity has risen.
const QUICK_GROWTH_SECONDS: f64 = 0.45;
/// It never takes fewer than this. The start begins here, as there is most to gain, and the slowest services stay here.
const MIN_GROWTH_SECONDS: f64 = 0.19;
/// Later in the start it takes this share of the time so far. A long climb means a deep bucket, and a long fall at its end.
const START_SLOWDOWN: f64 = 0.45;
/// Extra of this share of the rate is more than a service can have saved up since a cut, so its capacity has risen.
const RISEN_SHARE: f64 = 0.7;
/// Under this many entries a second, single entries are a large share of what is wasted. Growth quickens there too, as an
/// overshoot wastes one entry however steep it is.
const SLOW_SERVICE: f64 = 50.0;
/// The most growth in a round trip. It bounds the overshoot when round trips are long.
const MAX_GROWTH: f64 = 0.6;
/// The climb from one request takes several round trips, which a large load can spare itself. For each second of a round
/// trip, this share of the load is staked at once.
const STAKE_PER_SECOND: f64 = 0.02;
/// If the service is slow after all, no more than this share of the load is sent in vain.
const MAX_STAKE: f64 = 0.02;
/// Above this, a round trip outlasts the pause after a cut, and each one that is lost shows in a run's time.
const LONG_ROUND_TRIP_SECONDS: f64 = 0.15;

/// The sizes that the controller's amounts are relative to.
#[derive(Debug, Clone, Copy)]
pub(super) struct Scale {
    /// The safe rate, or 0 before it is measured.
    pub(super) rate: f64,
    pub(super) entry_cost: f64,
    /// In seconds.
    pub(super) round_trip: f64,
}

impl Scale {
    pub(super) fn has_long_round_trip(self) -> bool {
        self.round_trip > LONG_ROUND_TRIP_SECONDS
    }

    pub(super) fn is_slow(self) -> bool {
        self.rate < self.entry_cost * SLOW_SERVICE
    }

    fn credit_per_second(self) -> f64 {
        let when_slow = (self.rate * SLOW_WASTE_SHARE).min(self.entry_cost * SLOW_TRIES.1);
        when_slow.max(self.entry_cost * SLOW_TRIES.0).max(self.rate * WASTE_SHARE)
    }

    fn max_debt(self) -> f64 {
        self.credit_per_second().max(self.entry_cost) * MAX_DEBT_SECONDS
    }
}

pub(super) struct Extra {
    start_window: f64,
    credit: f64,
    earned: f64,
    is_hurried: bool,
    climbing_since: Option<Instant>,
    last_reply: Instant,
}

impl Extra {
    pub(super) fn new(start_window: f64, now: Instant) -> Self {
        let earned = start_window;
        Self { start_window, credit: 0.0, earned, is_hurried: false, climbing_since: None, last_reply: now }
    }

    pub(super) fn start_window(&self) -> f64 {
        self.start_window
    }

    pub(super) fn earned(&self) -> f64 {
        self.earned
    }

    pub(super) fn allowed(&self) -> f64 {
        self.credit.max(0.0) + self.earned
    }

    pub(super) fn accrue(&mut self, seconds: f64, scale: Scale) {
        let most = (scale.rate * scale.round_trip).max(scale.entry_cost * MAX_CREDIT);
        // A debt stands for a time to wait, so it shrinks with the rate.
        let credit = self.credit.max(-scale.max_debt());
        self.credit = (credit + scale.credit_per_second() * seconds).min(most);
    }

    pub(super) fn pay(&mut self, wasted: f64, scale: Scale) {
        self.credit = (self.credit - wasted).max(-scale.max_debt());
    }

    /// Delays the search by the largest debt that is allowed.
    pub(super) fn postpone(&mut self) {
        self.credit = f64::NEG_INFINITY;
    }

    /// For a reply with no sign of congestion, to a request that had `accepted` extra.
    pub(super) fn earn(
        &mut self,
        accepted: f64,
        in_flight: f64,
        sent_at: Instant,
        scale: Scale,
        now: Instant,
    ) {
        let since_last_reply = now - std::mem::replace(&mut self.last_reply, now);
        // What a sender does not use has not been tried, and earns nothing.
        let in_use = 2.0 * (in_flight + accepted) + self.start_window + scale.rate * scale.round_trip;
        if accepted == 0.0 || self.earned > in_use {
            return;
        }
        let growth_seconds = self.growth_seconds(scale, now).clamp(MIN_GROWTH_SECONDS, SLOW_GROWTH_SECONDS);
        // One turn of the window takes a round trip, or the time between replies when those are sparse.
        let turn = (now - sent_at).as_secs_f64().max(since_last_reply.as_secs_f64().clamp(0.002, 0.1));
        self.earned += accepted * (turn / growth_seconds).min(MAX_GROWTH);
    }

    fn growth_seconds(&mut self, scale: Scale, now: Instant) -> f64 {
        if scale.rate == 0.0 {
            return (now - *self.climbing_since.get_or_insert(now)).as_secs_f64() * START_SLOWDOWN;
        }
        let has_risen = self.earned > scale.rate * scale.round_trip * RISEN_SHARE;
        let longest = if self.is_hurried || has_risen { QUICK_GROWTH_SECONDS } else { SLOW_GROWTH_SECONDS };
        longest.min(SLOW_GROWTH_SECONDS * scale.rate / scale.entry_cost / SLOW_SERVICE)
    }

    /// For a reply with no throttle, while nothing has been measured yet.
    pub(super) fn stake_on(&mut self, load: f64, scale: Scale) {
        self.resume(load * (scale.round_trip * STAKE_PER_SECOND).min(MAX_STAKE));
    }

    /// At a cut.
    pub(super) fn end(&mut self) {
        (self.earned, self.is_hurried, self.climbing_since) = (0.0, false, None);
    }

    /// Growth is quick until the next cut.
    pub(super) fn hurry(&mut self) {
        self.is_hurried = true;
    }

    /// Goes on with the search at once, from at least this much, when a cut may not have been for lack of capacity.
    pub(super) fn resume(&mut self, cost: f64) {
        self.forgive_debt();
        self.earned = self.earned.max(cost);
    }

    pub(super) fn forgive_debt(&mut self) {
        self.credit = self.credit.max(0.0);
    }

    pub(super) fn add(&mut self, cost: f64) {
        self.earned += cost;
    }

    pub(super) fn limit(&mut self, cost: f64) {
        self.earned = self.earned.min(cost);
    }

    pub(super) fn restart(&mut self) {
        self.resume(self.start_window);
        self.climbing_since = None;
    }

    /// When replies fail to come. That is no sign of a rate, so the start window is left, to climb from afresh.
    pub(super) fn shrink(&mut self, cost: f64) {
        self.earned = self.earned.min((self.earned - cost).max(self.start_window));
        if self.earned <= self.start_window {
            self.climbing_since = None;
        }
    }
}
