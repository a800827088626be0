//! Tells throttles that come at any rate from those that sending less would cure.
//!
//! Their share is measured on entries that the service must have had room for, so congestion cannot push it up.

use super::Tally;

/// The entries in a sample: enough to show a share of one in twenty.
const SAMPLE_ENTRIES: f64 = 40.0;
/// A larger share than this is taken for congestion, as two writers on one table can cause half.
const MAX_SHARE: f64 = 0.45;
/// The entries that a small sample may be off by.
const SAMPLE_SLACK: f64 = 2.4;
/// The share is an average over about this many entries.
const MEMORY_ENTRIES: f64 = 200.0;
/// The limit of the CUSUM test, in standard deviations of one entry. It rises with the traffic, so that false alarms
/// stay rare by the second.
const LIMIT: (f64, f64) = (9.0, 40.0);
/// The excess that the test lets pass, in the same unit. It covers the error in the share.
const ALLOWANCE: f64 = 0.2;

#[derive(Default)]
pub(super) struct Background {
    /// The entries that the service must have had room for, and those of them that were throttled.
    sent: f64,
    throttled: f64,
    /// A running sum of the throttles above what the share explains: a CUSUM test.
    excess: f64,
    entries_since_cut: f64,
}

/// What a sample shows.
#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Undecided,
    Congestion,
    Background,
    /// The throttles that began it were a passing thing.
    Nothing,
}

impl Background {
    /// The most entries that a pause is counted on to have made room for, in case the rate is far too high.
    pub(super) const SURE_ENTRIES: f64 = 25.0;

    pub(super) fn could_explain(sample: Tally) -> bool {
        let is_closure = sample.is_all_throttled() && sample.entries >= 2.0;
        !is_closure && !exceeds_max_share(sample)
    }

    /// Whether the share rests on so few entries that any uncongested reply improves it.
    pub(super) fn is_rough(&self) -> bool {
        self.sent < SAMPLE_ENTRIES * 3.0
    }

    pub(super) fn share(&self) -> f64 {
        self.throttled / self.sent.max(1.0)
    }

    /// Takes in any reply, and returns whether more is being throttled than the share explains.
    pub(super) fn record(&mut self, reply: Tally, entries_per_second: f64) -> bool {
        self.entries_since_cut += reply.entries;
        let explained = reply.entries * (self.share() + ALLOWANCE * self.deviation());
        self.excess = (self.excess + reply.throttled - explained).max(0.0);
        let is_exceeded =
            self.excess > self.deviation() * (entries_per_second / 2.0).sqrt().max(LIMIT.0).min(LIMIT.1);
        if is_exceeded {
            self.excess = 0.0;
        }
        is_exceeded
    }

    /// Adopts the sample's share, if it shows one.
    pub(super) fn judge(&mut self, sample: Tally) -> Verdict {
        if exceeds_max_share(sample) {
            Verdict::Congestion
        } else if sample.entries < SAMPLE_ENTRIES {
            Verdict::Undecided
        } else if sample.throttled < 2.0 {
            Verdict::Nothing
        } else {
            *self = Self {
                sent: sample.entries,
                throttled: sample.throttled,
                excess: 0.0,
                entries_since_cut: self.entries_since_cut,
            };
            Verdict::Background
        }
    }

    /// Adds a reply to a share that is already known.
    pub(super) fn refine(&mut self, reply: Tally) {
        if self.share() > 0.0 {
            let kept = (-reply.entries / MEMORY_ENTRIES).exp();
            (self.sent, self.throttled) =
                (self.sent * kept + reply.entries, self.throttled * kept + reply.throttled);
        }
    }

    /// At a cut. The less that passed since the last one, the likelier it is that the share was really other writers.
    pub(super) fn doubt(&mut self) {
        let held_for = std::mem::take(&mut self.entries_since_cut);
        self.throttled *= held_for / (held_for + Self::SURE_ENTRIES);
        if self.share() < 1.0 / MEMORY_ENTRIES {
            self.throttled = 0.0;
        }
    }

    fn deviation(&self) -> f64 {
        (self.share() * (1.0 - self.share())).sqrt()
    }
}

fn exceeds_max_share(sample: Tally) -> bool {
    sample.throttled > sample.entries * MAX_SHARE + SAMPLE_SLACK
}
