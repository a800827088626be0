//! Finds the rate that one table, shard or hot key accepts. It does no I/O, and is given the time.
//!
//! It sends at a *safe rate*, just under the capacity that its `meter` has measured. On top of that it keeps some
//! `extra` in flight, which finds any capacity that has come free. Each [`Phase`] says what a throttle means in it.

mod allowance;
mod background;
mod closures;
mod extra;
mod in_flight;
mod meter;
mod openings;
mod overload;
mod overshoot;
mod recheck;
mod slide;
mod spread;
mod tally;
#[cfg(test)]
mod tests;
mod transitions;

use std::time::Duration;

use tokio::time::Instant;

pub(in crate::batch) use self::allowance::Allowance;
use self::background::Background;
use self::closures::LongClosures;
use self::extra::{Extra, Scale};
use self::in_flight::InFlight;
use self::meter::Meter;
use self::openings::Openings;
use self::overload::Overload;
pub(super) use self::overload::WATCHED_ATTEMPTS;
use self::overshoot::Overshoot;
use self::recheck::Rechecks;
use self::slide::Slide;
use self::spread::Spread;
pub(super) use self::tally::Tally;
use crate::batch::api::Limits;

/// After this long without a request, what was learned is too old to trust.
const IDLE: Duration = Duration::from_secs(60);
/// Unused rate is saved for this many seconds: less than any service saves it for.
const SAVED_SECONDS: f64 = 0.5;
/// An idle key's partition has a second's worth saved. This much of it is counted on.
const IDLE_KEY_SECONDS: f64 = 0.9;
/// However slow the service seems, no one entry holds up the next for longer: a cost or a rate may be wrong.
const MAX_WAIT_SECONDS: f64 = 5.0;
/// Two measurements agree if the lower is this share of the higher.
const AGREEMENT: f64 = 0.87;
/// A request of this many entries is not throttled whole by a limit on entries that has just shown no strain.
const LARGE_REQUEST: f64 = 16.0;
/// The entries in flight when nothing shows that the service has room for more.
const FEW_ENTRIES: f64 = 3.0;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Phase {
    /// Nothing is measured yet, so everything is extra. A throttle gives the first measurement.
    Starting,
    /// A throttle *cuts*: it ends the extra, measures the capacity again, and pauses. A `recheck` may take that back.
    Paced,
    /// Nothing was accepted from the last cut up to this `request`. Single entries probe, and the rate is kept for when a
    /// later request passes.
    Closed { since: Instant, request: u64 },
}

pub(super) struct Controller {
    phase: Phase,
    /// The safe rate, in units a second. It is 0 until it has been measured.
    rate: f64,
    /// The limit of a shard or key. A table has none that we know of.
    documented_rate: f64,
    /// What the safe rate has earned and not yet spent.
    tokens: f64,
    updated: Instant,
    paused_until: Instant,
    /// Replies to what was sent before the latest cut call for no further one.
    cuts: u64,
    before_cut: Option<BeforeCut>,
    /// The number of the latest request that had something accepted.
    last_accepted: u64,
    last_reply_had_throttles: bool,
    /// The usual cost of one entry.
    entry_cost: f64,
    /// The most cost that one run has had left to send. The first cut or closure ends the time to stake on it.
    load: Option<f64>,
    last_sent: Instant,
    extra: Extra,
    spread: Spread,
    meter: Meter,
    long_closures: LongClosures,
    openings: Openings,
    overload: Overload,
    overshoot: Overshoot,
    rechecks: Rechecks,
    slide: Slide,
    background: Background,
    in_flight: InFlight,
}

/// What the latest cut took away.
#[derive(Clone, Copy)]
struct BeforeCut {
    /// The number of the request whose reply caused it, and when that left.
    request: u64,
    sent_at: Instant,
    rate: f64,
    earned: f64,
}

/// How things stood when a request left.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sent {
    number: u64,
    at: Instant,
    cuts: u64,
    extra: f64,
    is_recheck: bool,
    /// The client sent it more than once, so its time includes time-outs and backoff, and is no round trip.
    pub(super) was_resent: bool,
}

impl Controller {
    pub(super) fn new(limits: &Limits, now: Instant) -> Self {
        Self::starting(limits.start_window, now)
    }

    pub(super) fn at_rate(limits: &Limits, rate: f64, now: Instant) -> Self {
        let mut controller = Self { documented_rate: limits.partition_rate, ..Self::new(limits, now) };
        if rate.is_finite() {
            (controller.phase, controller.rate, controller.load) = (Phase::Paced, rate, None);
            controller.meter = Meter::assuming(rate, now);
            controller.extra.end();
            if rate >= limits.partition_rate {
                // That is the documented limit, so there is no hurry to look above it.
                controller.extra.postpone();
            }
        }
        controller
    }

    /// For a key that has been idle.
    pub(super) fn for_heavy_key(limits: &Limits, now: Instant) -> Self {
        let controller = Self::at_rate(limits, limits.partition_rate, now);
        Self { tokens: controller.rate * IDLE_KEY_SECONDS, ..controller }
    }

    fn starting(start_window: f64, now: Instant) -> Self {
        Self {
            phase: Phase::Starting,
            rate: 0.0,
            documented_rate: f64::INFINITY,
            tokens: 0.0,
            updated: now,
            paused_until: now,
            cuts: 0,
            before_cut: None,
            last_accepted: 0,
            last_reply_had_throttles: false,
            entry_cost: 0.0,
            load: Some(0.0),
            last_sent: now,
            extra: Extra::new(start_window, now),
            spread: Spread::default(),
            meter: Meter::default(),
            long_closures: LongClosures::default(),
            openings: Openings::default(),
            overload: Overload::default(),
            overshoot: Overshoot::default(),
            rechecks: Rechecks::default(),
            slide: Slide::default(),
            background: Background::default(),
            in_flight: InFlight::default(),
        }
    }

    /// Starts afresh as `next`. The requests in flight still count, and their replies call for no cut.
    pub(super) fn replace(&mut self, next: Self) {
        *self = Self { cuts: self.cuts + 1, in_flight: std::mem::take(&mut self.in_flight), ..next };
    }

    pub(super) fn rate(&self) -> Option<f64> {
        (self.rate > 0.0).then_some(self.rate)
    }

    /// The share of entries that is throttled at any rate.
    pub(super) fn background_share(&self) -> f64 {
        self.background.share()
    }

    /// For a key or shard, whose own replies are too few to show quickly what its table or stream has learned.
    pub(super) fn expect_background(&mut self, share: f64) {
        self.background.raise_to(share);
    }

    pub(super) fn expect_load(&mut self, cost: f64) {
        self.load = self.load.map(|load| load.max(cost));
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Closed { .. })
    }

    pub(super) fn has_requests_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    pub(super) fn last_sent(&self) -> Instant {
        self.last_sent
    }

    pub(super) fn is_idle(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.last_sent) > IDLE
    }

    pub(super) fn send(&mut self, cost: f64, entries: f64, now: Instant) -> Sent {
        // Usually `allowance` has just advanced it.
        if now > self.updated {
            self.advance(now);
        }
        let is_recheck = now < self.paused_until && self.rechecks.record_sent(cost, self.scale(), now);
        let extra = match self.phase {
            _ if is_recheck => 0.0,
            Phase::Starting => cost,
            Phase::Closed { since, .. } => {
                self.pause_between_probes(now - since, now);
                0.0
            }
            Phase::Paced => {
                let extra = (cost - self.tokens.max(0.0)).clamp(0.0, self.sendable_extra(now));
                self.tokens = (self.tokens - (cost - extra)).max(-self.rate * MAX_WAIT_SECONDS);
                extra
            }
        };
        self.spread.take(extra, now);
        // An average over the last 20 entries or so.
        let weight = if self.entry_cost == 0.0 { 1.0 } else { (entries / 20.0).min(1.0) };
        self.entry_cost += (cost / entries - self.entry_cost) * weight;
        self.last_sent = now;
        let number = self.in_flight.add(cost, extra, now);
        Sent { number, at: now, cuts: self.cuts, extra, is_recheck, was_resent: false }
    }

    /// For a request whose reply says nothing about this capacity, of which it left `refund` unused.
    pub(super) fn forget(&mut self, sent: Sent, refund: f64) {
        self.in_flight.remove(sent.number);
        self.tokens += (refund - sent.extra).clamp(0.0, (-self.tokens).max(0.0));
    }

    /// For a request that got no reply.
    pub(super) fn record_silence(&mut self, sent: Sent) {
        self.in_flight.remove(sent.number);
        self.extra.shrink(sent.extra / 2.0);
    }

    pub(super) fn record_reply(&mut self, sent: Sent, reply: Tally, now: Instant) {
        self.advance(now);
        self.in_flight.record_reply(sent.number, (!sent.was_resent).then(|| now - sent.at));
        if reply.entries == 0.0 {
            return;
        }
        let is_news = sent.cuts == self.cuts;
        // Over a short round trip it is a crowd, and not the clock, that closes a service again so soon.
        if is_news && self.scale().has_long_round_trip() {
            self.openings.record_reply(reply.is_all_throttled());
        }
        if self.is_stray_throttle(reply) {
            return;
        }
        let began_with_cut = self.cut_may_have_been_a_closure();
        if !reply.is_all_throttled() {
            self.last_accepted = self.last_accepted.max(sent.number);
        }
        if let Phase::Closed { since, request } = self.phase {
            self.meter.record(reply.accepted_cost(), false, self.scale(), now);
            if sent.number > request && !reply.is_all_throttled() {
                self.overload.record_closure((sent.number - request) as f64);
                self.reopen(now - since, began_with_cut, now);
            }
            return;
        }
        let has_reopened_within_pause =
            began_with_cut && reply.throttled == 0.0 && self.has_accepted_since_cut();
        if has_reopened_within_pause && self.slide.suspects_closures() {
            self.make_up_for_closure(now);
        }
        if is_news && sent.is_recheck {
            return self.settle_recheck(reply, now);
        }
        // After a fresh start, a late reply can come before the cost of an entry is known.
        let entries_per_second = if self.entry_cost > 0.0 { self.rate / self.entry_cost } else { 0.0 };
        let is_congested = match is_news {
            true => self.background.record(reply, self.phase == Phase::Starting, entries_per_second),
            false => !self.background.explains_late_reply(reply, entries_per_second),
        };
        if is_congested {
            self.extra.pay(self.background.unexplained_cost(reply), self.scale());
        }
        self.meter.record(reply.accepted_cost(), is_congested, self.scale(), now);
        match (is_congested, is_news) {
            (false, true) => self.earn(sent, reply, now),
            (true, true) if self.has_accepted_since_cut() => self.cut(sent, reply, now),
            (true, true) => self.close(sent, now),
            (true, false) => self.complete_cut(sent, reply, now),
            (false, false) => {}
        }
    }

    /// Takes in a reply, and those of its entries that had been sent `WATCHED_ATTEMPTS` times before.
    pub(super) fn watch_for_overload(&mut self, sent: Sent, reply: Tally, watched: Tally) {
        // A closure throttles all that was in flight, and its probes. That says nothing about who else is sending.
        if sent.cuts == self.cuts && !self.is_closed() {
            self.overload.record(reply, watched);
        }
        if !self.may_have_background() {
            // The throttles were not chance after all, so each must cause a cut.
            self.background = Background::default();
        }
    }

    /// The throttles so far were a hot key's, which now has a pacer of its own.
    pub(super) fn forgive_throttles(&mut self) {
        self.cuts += 1;
        (self.background, self.overload) = Default::default();
        self.extra.restart();
    }

    fn scale(&self) -> Scale {
        let round_trip = self.in_flight.usual_round_trip().unwrap_or_default().as_secs_f64();
        Scale { rate: self.rate, entry_cost: self.entry_cost, round_trip }
    }

    /// Only the requests after the one that caused the latest cut count. With no cut yet, all do.
    fn has_accepted_since_cut(&self) -> bool {
        self.last_accepted > self.before_cut.map_or(0, |before| before.request)
    }

    fn awaits_acceptance_after_cut(&self) -> bool {
        self.before_cut.is_some() && !self.has_accepted_since_cut()
    }

    /// A service at its limit goes on accepting part of what is sent, and a closed one accepts nothing.
    fn cut_may_have_been_a_closure(&self) -> bool {
        self.before_cut.is_some_and(|before| self.last_accepted < before.request)
    }

    /// A full partition and a crowd only look like it. But a crowd leaves no room for a recheck to find.
    fn may_have_background(&self) -> bool {
        !self.overload.singles_out_entries() && (!self.is_crowded() || self.rechecks.has_found_room())
    }

    fn is_crowded(&self) -> bool {
        self.entries_to_skip() > 0.0
    }

    fn entries_to_skip(&self) -> f64 {
        self.overload.entries_to_skip(self.background.share())
    }

    fn advance(&mut self, now: Instant) {
        if self.in_flight.is_empty() && self.is_idle(now) {
            self.replace(Self::starting(self.extra.start_window(), now));
        }
        if self.in_flight.drop_overdue(now) {
            self.extra.shrink(f64::INFINITY);
        }
        let seconds = now.saturating_duration_since(self.updated).as_secs_f64();
        self.updated = self.updated.max(now);
        let most_saved = (self.rate * SAVED_SECONDS).max(self.entry_cost);
        self.tokens = self.tokens.max((self.tokens + self.rate * seconds).min(most_saved));
        self.overload.fade(seconds);
        self.overshoot.fade(seconds);
        self.spread.resize(&self.extra, self.scale(), now);
        // Credit and debt are relative to the rate and to the cost of an entry, so both must be known.
        if self.rate > 0.0 && self.entry_cost > 0.0 {
            self.extra.accrue(seconds, self.scale());
        }
    }

    /// Whether this is a throttle of the call, out of the blue. Only a second one in a row is taken for a limit.
    fn is_stray_throttle(&mut self, reply: Tally) -> bool {
        let follows_throttles = std::mem::replace(&mut self.last_reply_had_throttles, reply.throttled > 0.0);
        reply.is_all_throttled()
            && reply.entries >= LARGE_REQUEST
            && !follows_throttles
            && self.meter.total() > 0.0
    }

    fn earn(&mut self, sent: Sent, reply: Tally, now: Instant) {
        // More in flight on a full link would only lengthen its queue.
        let earning = if self.in_flight.is_queueing() { 0.0 } else { sent.extra };
        if let Some(load) = self.load.filter(|_| earning > 0.0 && reply.throttled == 0.0) {
            self.extra.stake_on(load, self.scale());
        }
        self.overshoot.record_accepted(sent.extra);
        self.extra.earn(earning, self.in_flight.extra, sent.at, self.scale(), now);
    }
}

fn agree(one: f64, other: f64) -> bool {
    one.min(other) >= one.max(other) * AGREEMENT
}
