//! Tells throttles that come at any rate from those that sending less would cure.
//!
//! Their share is measured only on entries that the service must have had room for, so congestion cannot push it up.

use super::Tally;

/// The entries in a sample: enough to show a share of one in twenty.
const SAMPLE_ENTRIES: f64 = 40.0;
/// A larger share than this is taken for congestion, as two writers on one table can cause half.
const MAX_SHARE: f64 = 0.45;
/// The entries that a small sample may be off by.
const SAMPLE_SLACK: f64 = 2.4;
/// The share is an average over about this many entries.
const MEMORY_ENTRIES: f64 = 200.0;
/// The limit and the allowance of the CUSUM test, in standard deviations of one entry.
const LIMIT: f64 = 9.0;
const ALLOWANCE: f64 = 0.08;

#[derive(Default)]
pub(super) struct Background {
    /// The entries that the service must have had room for, and those of them that were throttled.
    sent: f64,
    throttled: f64,
    /// A running sum of the throttles above what the share explains: a CUSUM test.
    excess: f64,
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
        !is_closure && sample.throttled <= sample.entries * MAX_SHARE + SAMPLE_SLACK
    }

    pub(super) fn share(&self) -> f64 {
        self.throttled / self.sent.max(1.0)
    }

    /// How many throttles past the share chance can explain.
    pub(super) fn chance(&self) -> f64 {
        LIMIT * self.deviation()
    }

    /// Takes in any reply, and returns whether more is being throttled than the share explains.
    pub(super) fn record(&mut self, reply: Tally) -> bool {
        let explained = reply.entries * (self.share() + ALLOWANCE * self.deviation());
        self.excess = (self.excess + reply.throttled - explained).max(0.0);
        let is_exceeded = self.excess > self.chance();
        if is_exceeded {
            self.excess = 0.0;
        }
        is_exceeded
    }

    /// Adopts the sample's share, if it shows one.
    pub(super) fn judge(&mut self, sample: Tally) -> Verdict {
        if sample.throttled > sample.entries * MAX_SHARE + SAMPLE_SLACK {
            Verdict::Congestion
        } else if sample.entries < SAMPLE_ENTRIES {
            Verdict::Undecided
        } else if sample.throttled < 2.0 {
            Verdict::Nothing
        } else {
            *self = Self { sent: sample.entries, throttled: sample.throttled, excess: 0.0 };
            Verdict::Background
        }
    }

    /// Adds a reply that the service must have had room for to a share that is already known.
    pub(super) fn refine(&mut self, reply: Tally) {
        if self.share() > 0.0 {
            let kept = (-reply.entries / MEMORY_ENTRIES).exp();
            (self.sent, self.throttled) =
                (self.sent * kept + reply.entries, self.throttled * kept + reply.throttled);
        }
    }

    /// At a cut. A share that was really congestion must not last, and a true one is soon measured again.
    pub(super) fn doubt(&mut self) {
        self.throttled /= 2.0;
        if self.share() < 1.0 / MEMORY_ENTRIES {
            self.throttled = 0.0;
        }
    }

    fn deviation(&self) -> f64 {
        (self.share() * (1.0 - self.share())).sqrt()
    }
}
