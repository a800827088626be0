//! Tells the throttles that the sender brought on itself from those that came out of the blue.
//!
//! A real limit throttles about as much as was sent above it. Any more than that is a closure or a router that ran
//! dry, which does not show that the search for capacity has gone far enough.

/// Services count by the second, so extra that was accepted this long ago no longer causes throttles.
const MEMORY_SECONDS: f64 = 1.0;

#[derive(Default)]
pub(super) struct Overshoot {
    /// The extra that was accepted lately.
    extra: f64,
    /// How much more may be throttled after the latest cut before it comes as a surprise.
    expected: f64,
}

impl Overshoot {
    pub(super) fn extra(&self) -> f64 {
        self.extra
    }

    pub(super) fn fade(&mut self, seconds: f64) {
        self.extra /= 1.0 + seconds / MEMORY_SECONDS;
    }

    pub(super) fn record_accepted(&mut self, extra: f64) {
        self.extra += extra;
    }

    /// The cut found that the safe rate was too high by `excess_rate`. Rounding alone can cost one entry.
    pub(super) fn record_cut(&mut self, excess_rate: f64, entry_cost: f64) {
        self.expected = std::mem::take(&mut self.extra) + excess_rate.max(0.0) * MEMORY_SECONDS + entry_cost;
    }

    /// Takes in what was throttled of the safe rate, and returns the part that the overshoot does not explain.
    pub(super) fn record_throttled(&mut self, cost: f64) -> f64 {
        let explained = cost.min(self.expected);
        self.expected -= explained;
        cost - explained
    }
}
