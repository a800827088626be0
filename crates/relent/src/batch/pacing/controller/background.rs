//! Tells throttles that come at any rate from those that sending less would cure.
//!
//! Congestion throttles most of what is sent, all at once. Throttles that are spread thinly between two cuts are
//! taken for *background*, and that share is tolerated from then on.

use super::Tally;

/// A larger share than this is taken for congestion, as two writers on one table can cause half.
const MAX_SHARE: f64 = 0.4;
/// A recheck rules congestion out, and can raise the share to this. With more, many entries use up their attempts anyway.
pub(super) const MAX_RECHECKED_SHARE: f64 = 0.75;
/// What was known counts for this many entries beside those of a recheck.
const RECHECK_MEMORY_ENTRIES: f64 = 12.0;
/// A share that should have throttled this many of the entries that were accepted in a row is too high, and is lowered.
/// Otherwise the congestion that it tolerates would keep it up for ever.
const MISSING_THROTTLES: f64 = 4.0;
/// What was known counts for this many entries beside those since the last cut: at first, and at most.
const MEMORY_ENTRIES: (f64, f64) = (8.0, 150.0);
/// The share that is assumed until the first cut, so that a few throttles by chance do not end the start.
const START_SHARE: f64 = 0.12;
/// It is less for a request of more entries than this, where a wrong guess would waste more.
const START_ENTRIES: f64 = 25.0;
/// The limit of the CUSUM test, in standard deviations of one entry. Chance seldom passes it.
const LIMIT: f64 = 6.0;
/// Small replies get the room of one that has this many seconds' worth. Otherwise chance would cut a high rate too often
/// for it to recover.
const STEP_SECONDS: f64 = 0.05;
/// The excess that the test lets pass, in the same unit. It covers the error in the share.
const ALLOWANCE: f64 = 0.45;
/// A reply that comes after a cut is judged alone, and may be this many standard deviations above the share.
const LATE_REPLY_MARGIN: f64 = 3.0;

#[derive(Default)]
pub(super) struct Background {
    share: f64,
    /// The entries that the share rests on.
    weight: f64,
    /// What the share would be without the throttles that caused the latest cut.
    share_without_cut: Option<f64>,
    accepted_in_a_row: f64,
    /// A running sum of the throttles above what the share explains: a CUSUM test.
    excess: f64,
    /// The replies since the last cut: up to when the excess was last nothing, and since.
    calm: Tally,
    latest: Tally,
}

impl Background {
    pub(super) fn share(&self) -> f64 {
        self.share
    }

    pub(super) fn raise_to(&mut self, share: f64) {
        self.share = self.share.max(share);
    }

    /// The throttled cost that the share does not explain.
    pub(super) fn unexplained_cost(&self, reply: Tally) -> f64 {
        (reply.throttled_cost - reply.cost * self.share).max(0.0)
    }

    /// Takes in a reply, and returns whether more is being throttled than the share explains.
    pub(super) fn record(&mut self, reply: Tally, is_starting: bool, entries_per_second: f64) -> bool {
        let reply = reply.exposed();
        if reply.entries == 0.0 {
            return false;
        }
        self.accepted_in_a_row =
            if reply.throttled > 0.0 { 0.0 } else { self.accepted_in_a_row + reply.entries };
        self.share = self.share.min(MISSING_THROTTLES / self.accepted_in_a_row);
        let may_be_chance = is_starting && reply.throttled <= reply.entries / 2.0;
        let assumed =
            if may_be_chance { START_SHARE * (START_ENTRIES / reply.entries).min(1.0) } else { 0.0 };
        let share = self.share.max(assumed);
        let deviation = standard_deviation(1.0, share);
        let explained = reply.entries * (share + ALLOWANCE * deviation);
        self.excess = (self.excess + reply.throttled - explained).max(0.0);
        self.latest.add(reply);
        if self.excess == 0.0 {
            self.calm.add(std::mem::take(&mut self.latest));
        }
        // A large reply moves the sum in one large step, so it gets a little more room.
        self.excess > deviation * LIMIT * step(reply.entries, entries_per_second).powf(0.2)
    }

    /// A late reply that is not explained can lower the rate far, so chance gets a wide margin.
    pub(super) fn explains_late_reply(&self, reply: Tally, entries_per_second: f64) -> bool {
        let entries = reply.exposed().entries;
        let deviation = standard_deviation(step(entries, entries_per_second), self.share);
        reply.throttled <= entries * self.share + deviation * LATE_REPLY_MARGIN
    }

    /// At a cut. The throttles that caused it count too, if they are thin enough. If not, one of them may still be
    /// background, unless the sender `was_climbing` and so bound to meet the limit.
    pub(super) fn learn(&mut self, was_climbing: bool) {
        let (calm, latest) = (std::mem::take(&mut self.calm), std::mem::take(&mut self.latest));
        let stray = if was_climbing { 0.0 } else { 1.0 };
        let is_thin = latest.throttled <= latest.entries * MAX_SHARE + stray;
        let counted = if is_thin { latest.throttled } else { stray };
        let entries = calm.entries + latest.entries - latest.throttled + counted;
        let throttled = calm.throttled + counted;
        let weight = self.weight.max(MEMORY_ENTRIES.0);
        self.share_without_cut = Some(self.blend(weight, calm.throttled, entries));
        self.share = self.blend(weight, throttled, entries).min(MAX_SHARE.max(self.share));
        (self.weight, self.excess) = ((weight + entries).min(MEMORY_ENTRIES.1), 0.0);
    }

    /// For a recheck that found room, so that its throttles were not congestion.
    pub(super) fn learn_from_recheck(&mut self, replies: Tally) {
        let share = self.blend(RECHECK_MEMORY_ENTRIES, replies.throttled, replies.entries);
        self.raise_to(share.min(MAX_RECHECKED_SHARE));
    }

    /// When the throttles from the latest cut on prove to be a limit or a closure. A share that counted them would
    /// tolerate the first throttles of the next limit, count those too, and so keep itself up.
    pub(super) fn forget_latest_cut(&mut self) {
        self.share = self.share_without_cut.take().map_or(self.share, |share| share.min(self.share));
        (self.latest, self.excess) = Default::default();
    }

    fn blend(&self, weight: f64, throttled: f64, entries: f64) -> f64 {
        (self.share * weight + throttled) / (weight + entries)
    }
}

/// The entries that a reply's room for chance is worked out from.
fn step(entries: f64, entries_per_second: f64) -> f64 {
    entries.max(entries_per_second * STEP_SECONDS)
}

/// Of the number of throttles among these entries, if each is throttled by chance.
fn standard_deviation(entries: f64, share: f64) -> f64 {
    (entries * share * (1.0 - share)).sqrt()
}
