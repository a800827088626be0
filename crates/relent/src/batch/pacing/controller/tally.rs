//! What a reply says about capacity.

/// The entries of one or more replies, leaving out those that say nothing about capacity.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub(in crate::batch::pacing) struct Tally {
    pub(in crate::batch::pacing) entries: f64,
    pub(in crate::batch::pacing) cost: f64,
    pub(in crate::batch::pacing) throttled: f64,
    pub(in crate::batch::pacing) throttled_cost: f64,
    /// Accepted entries for which another pacer would have heard of a throttle.
    pub(in crate::batch::pacing) sheltered: f64,
}

impl Tally {
    pub(in crate::batch::pacing) fn accepted_cost(self) -> f64 {
        self.cost - self.throttled_cost
    }

    /// Counts only the entries that could have been throttled here. The others would make throttles look rarer than they are.
    pub(super) fn exposed(self) -> Self {
        Self { entries: self.entries - self.sheltered, sheltered: 0.0, ..self }
    }

    pub(super) fn is_all_throttled(self) -> bool {
        self.throttled == self.entries && self.entries > 0.0
    }

    pub(in crate::batch::pacing) fn as_one_entry(self) -> Self {
        if self.entries == 0.0 {
            self
        } else {
            let (throttled, sheltered) = (self.throttled / self.entries, self.sheltered / self.entries);
            Self { entries: 1.0, throttled, sheltered, ..self }
        }
    }

    pub(in crate::batch::pacing) fn add(&mut self, other: Self) {
        self.entries += other.entries;
        self.cost += other.cost;
        self.throttled += other.throttled;
        self.throttled_cost += other.throttled_cost;
        self.sheltered += other.sheltered;
    }
}
