//! What a reply says about capacity.

/// The entries of one or more replies, leaving out those that say nothing about capacity.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub(in crate::batch::pacing) struct Tally {
    pub(in crate::batch::pacing) entries: f64,
    pub(in crate::batch::pacing) cost: f64,
    pub(in crate::batch::pacing) throttled: f64,
    pub(in crate::batch::pacing) throttled_cost: f64,
}

impl Tally {
    pub(in crate::batch::pacing) fn accepted_cost(self) -> f64 {
        self.cost - self.throttled_cost
    }

    pub(super) fn is_all_throttled(self) -> bool {
        self.throttled == self.entries
    }

    pub(in crate::batch::pacing) fn as_one_entry(self) -> Self {
        if self.entries == 0.0 {
            self
        } else {
            Self { entries: 1.0, throttled: self.throttled / self.entries, ..self }
        }
    }

    pub(in crate::batch::pacing) fn add(&mut self, other: Self) {
        self.entries += other.entries;
        self.cost += other.cost;
        self.throttled += other.throttled;
        self.throttled_cost += other.throttled_cost;
    }
}
