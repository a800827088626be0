//! What the controller does when the service throttles, closes, and opens again.

use std::time::Duration;

use tokio::time::Instant;

use super::background::MAX_RECHECKED_SHARE;
use super::overload::Overload;
use super::slide::Cut;
use super::{AGREEMENT, BeforeCut, Controller, FEW_ENTRIES, MAX_WAIT_SECONDS, Phase, Sent, Tally, agree};

/// The share of the measured capacity that is safe. The rest is left to the extra.
const SAFE_SHARE: f64 = 0.965;
/// Units a second. A lower rate would take long to correct, so only a crowd calls for one. The search never rests at
/// this rate, so it is just under the 5 that the smallest tables are given.
pub(super) const MIN_RATE: f64 = 4.5;
/// The pause after a cut lets a little capacity build up.
const PAUSE_SECONDS: f64 = 0.12;
/// After a cut, the service gets time to save at least this much of an entry. It has about half of one already.
const MIN_MARGIN: f64 = 0.7;
/// If two measurements disagree, the search for more resumes at once, from this share of their difference. If the new one
/// was right, that is all that is wasted.
const RETRIED_SHARE: f64 = 0.17;
/// A climb causes few throttles. If this much more is throttled than the background explains, there is another cause.
const UNEXPLAINED_SHARE: f64 = 0.4;
/// Writers that share a table lower each other's rates as they climb, but have less than this share throttled.
const CLIMB_SHARE: f64 = 0.15;
/// A cut that keeps this share of the rate is not worth a recheck.
const SMALL_CUT: f64 = 0.95;
/// At most this many seconds of a closure are made up for. Services count by the second, and may save up no more.
const MAX_CATCH_UP_SECONDS: f64 = 1.0;

impl Controller {
    pub(in crate::batch::pacing) fn is_near_or_above(&self, rate: f64) -> bool {
        self.rate >= rate * AGREEMENT
    }

    pub(super) fn cut(&mut self, sent: Sent, reply: Tally, now: Instant) {
        let before = BeforeCut {
            request: sent.number,
            sent_at: sent.at,
            rate: self.rate,
            earned: self.extra.earned(),
        };
        self.meter.record_cut(self.scale(), now);
        let (was_climbing, recheck_misled) = (self.was_climbing(sent, now), self.recheck_misled());
        self.begin_phase(Phase::Paced);
        self.before_cut = Some(before);
        self.background.learn(was_climbing);
        let cut = Cut {
            rate_before: before.rate,
            measured_rate: self.measure(now),
            total: self.meter.total(),
            is_whole: reply.is_all_throttled(),
        };
        self.rate = self.slide.record_cut(cut, now);
        self.extra.end();
        self.pause(now);
        self.doubt_a_change(before.rate);
        // A service that happens to be empty at the start accepts next to nothing, whatever its rate.
        if before.rate == 0.0 && self.meter.total() <= self.entry_cost * FEW_ENTRIES {
            self.extra.resume(self.entry_cost * FEW_ENTRIES);
        }
        self.overshoot.record_cut(before.rate - self.rate / SAFE_SHARE, self.entry_cost);
        self.search_on_after_surprise(sent, reply);
        if !recheck_misled && !self.slide.is_on_trial() && self.is_doubtful(before, reply, was_climbing) {
            self.rechecks.begin(self.last_sent, self.overload.throttled_share(), self.scale(), now);
        }
    }

    fn begin_phase(&mut self, phase: Phase) {
        (self.phase, self.cuts, self.load) = (phase, self.cuts + 1, None);
        self.rechecks.cancel();
    }

    fn pause(&mut self, now: Instant) {
        self.paused_until = now + Duration::from_secs_f64(PAUSE_SECONDS);
        // What the service saves in the pause is left there, as a margin.
        let margin = (self.rate * PAUSE_SECONDS).max(self.entry_cost * MIN_MARGIN);
        // In a crowd that is not enough, as the others take what is saved.
        let for_crowd = self.entries_to_skip() * self.entry_cost;
        self.tokens = self.tokens.min(0.0) - margin - for_crowd.min(self.rate * MAX_WAIT_SECONDS);
    }

    /// Whether the throttle that caused a cut may not have been a limit.
    fn is_doubtful(&self, before: BeforeCut, reply: Tally, was_climbing: bool) -> bool {
        let share = self.overload.throttled_share();
        let is_routine = match before.rate > 0.0 {
            true => was_climbing || self.rate >= before.rate * SMALL_CUT,
            // Where requests are small, a few throttles by chance can end the first climb far below the capacity.
            false => was_climbing && reply.throttled > FEW_ENTRIES,
        };
        let is_expected = is_routine && share <= self.background.share() + UNEXPLAINED_SHARE
            || self.is_near_or_above(self.documented_rate);
        !is_expected && share < MAX_RECHECKED_SHARE && !self.overload.singles_out_entries()
    }

    /// Whether the last cut was taken back, only for the same limit to be met again. Over a long round trip a recheck
    /// arrives so late that it can find room in the service's next window, every time.
    fn recheck_misled(&self) -> bool {
        self.before_cut.is_none() && self.meter.is_confirmed() && self.scale().has_long_round_trip()
    }

    pub(super) fn settle_recheck(&mut self, reply: Tally, now: Instant) {
        self.meter.record(reply.accepted_cost(), reply.throttled > 0.0, self.scale(), now);
        self.extra.pay(reply.throttled_cost, self.scale());
        if let Some(replies) = self.rechecks.record_reply(reply) {
            self.background.learn_from_recheck(replies);
            (self.paused_until, self.tokens) = (now, self.tokens.max(0.0));
            self.take_back_cut();
        } else if reply.is_all_throttled() {
            // Chance can make a recheck fail, but seldom throttles a whole request of it.
            self.background.forget_latest_cut();
        }
    }

    fn take_back_cut(&mut self) {
        let Some(before) = self.before_cut.take() else { return };
        self.extra.resume(before.earned);
        match before.rate > 0.0 {
            true => self.rate = self.rate.max(before.rate),
            false => (self.phase, self.rate, self.tokens) = (Phase::Starting, 0.0, 0.0),
        }
    }

    /// Whether the extra can have met a real limit, which is seldom far below the safe rate.
    fn was_climbing(&self, sent: Sent, now: Instant) -> bool {
        let has_fallen = || self.measure(now) < self.rate * AGREEMENT;
        sent.extra > 0.0 && self.extra.earned() > 0.0 && (self.climb_explains_a_fall() || !has_fallen())
    }

    /// It must have used up much of what the service saved in the last pause, give or take an entry at each end, and
    /// throttles must be rare. Otherwise chance would lower a slow rate again and again.
    fn climb_explains_a_fall(&self) -> bool {
        self.overshoot.extra() + self.entry_cost * 2.0 > self.rate * PAUSE_SECONDS / 2.0
            && self.overload.throttled_share() <= CLIMB_SHARE
    }

    /// A late reply completes the measurement of the last cut, but cannot raise it.
    pub(super) fn complete_cut(&mut self, sent: Sent, reply: Tally, now: Instant) {
        if let Some(before) = self.rate().filter(|_| !reply.is_all_throttled()) {
            self.rate = before.min(self.measure(now));
            // The tokens stand for a time. A debt from the higher rate would otherwise take many seconds to pay.
            self.tokens *= self.rate / before;
        }
        self.search_on_after_surprise(sent, reply);
    }

    /// If every cut ended the search, closures that come every few round trips would hold the rate wherever it was.
    /// Staking as much as was lost anyway at most doubles the waste.
    fn search_on_after_surprise(&mut self, sent: Sent, reply: Tally) {
        self.extra.add(self.overshoot.record_throttled((reply.throttled_cost - sent.extra).max(0.0)));
    }

    /// A real limit is met at the same rate each time. A closure or a throttle by chance can come at any.
    fn doubt_a_change(&mut self, before: f64) {
        // Routers that run dry together lower the rate cut by cut, and the last two may agree far below the capacity.
        let before = if self.rechecks.has_found_room() { before.max(self.slide.began_at()) } else { before };
        // At the least rate a debt takes so long to pay that the next throttle can come first, every time.
        if !agree(self.rate, before) || self.rate <= MIN_RATE {
            self.extra.resume((self.rate - before).abs() * self.scale().round_trip * RETRIED_SHARE);
            self.extra.hurry();
        }
    }

    pub(super) fn close(&mut self, sent: Sent, now: Instant) {
        self.begin_phase(Phase::Closed { since: now, request: sent.number });
        self.background.forget_latest_cut();
        // A shard that a crowd fills may close for the rest of each second, and trials would set its writers racing.
        if self.documented_rate.is_infinite() {
            self.slide.record_closure();
        }
        self.pause_between_probes(Duration::ZERO, now);
    }

    pub(super) fn pause_between_probes(&mut self, closed_for: Duration, now: Instant) {
        let gap = self.long_closures.probe_gap(closed_for.as_secs_f64(), self.scale());
        self.paused_until = now + Duration::from_secs_f64(gap);
    }

    pub(super) fn reopen(&mut self, closed_for: Duration, began_with_cut: bool, now: Instant) {
        (self.tokens, self.paused_until) = (0.0, now);
        // The probe that found it open took a round trip.
        let is_long = self.long_closures.record(closed_for.as_secs_f64() - self.scale().round_trip);
        if self.rate == 0.0 {
            // The start window has just proved too large.
            self.extra.limit(self.entry_cost * FEW_ENTRIES);
            return self.begin_phase(Phase::Starting);
        }
        self.begin_phase(Phase::Paced);
        // The extra did not cause the closure. On a slow service, paying for each would leave it no time to search.
        self.extra.forgive_debt();
        let wait = self.openings.record(now);
        if let Some(wait) = wait {
            // The misses throttled most of what was sent, which would pass for a crowd.
            (self.paused_until, self.overload) = (now + wait, Overload::default());
        }
        // A short closure may be the rest of a window that the sender filled, and catching up would fill the next one early
        // too. Only on a slow service are the probes that this takes a large share of the sends.
        let is_worth_the_risk = is_long || !self.scale().is_slow();
        let came_unprovoked = began_with_cut && !self.slide.is_cutting_repeatedly();
        if wait.is_some() || self.slide.suspects_closures() || came_unprovoked && is_worth_the_risk {
            self.make_up_for_closure(now);
        }
        if is_long && self.scale().has_long_round_trip() {
            // What the closure throttled has been given back as extra, which would grow with each closure.
            self.extra.limit(self.entry_cost * FEW_ENTRIES);
            // Such a cut says nothing about the rate, and the climb back from it could last until the next closure.
            // Over a short round trip it stands: the closure may be the rest of a long window that the sender filled.
            if began_with_cut {
                self.take_back_cut();
            }
        }
    }

    /// Lets what the closure held back go at once. Otherwise the next measurement would count the closed time against the
    /// capacity, and closures that are close together would wear the rate away.
    pub(super) fn make_up_for_closure(&mut self, now: Instant) {
        let seconds = self.before_cut.map_or(0.0, |before| (now - before.sent_at).as_secs_f64());
        self.tokens = self.tokens.max(self.rate * seconds.min(MAX_CATCH_UP_SECONDS));
    }

    /// The rate at which to send, so that what is accepted is just under the capacity. Only half of the background is
    /// made up for, since some of it may be congestion.
    fn measure(&self, now: Instant) -> f64 {
        let accepted = self.meter.capacity(self.scale(), now) * SAFE_SHARE;
        let least = if self.is_crowded() { self.entry_cost / MAX_WAIT_SECONDS } else { MIN_RATE };
        (accepted / (1.0 - self.background.share() / 2.0)).max(least.min(MIN_RATE))
    }
}
