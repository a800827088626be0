//! Tells refusals that come at any rate from those that sending less would cure.
//!
//! Congestion ends with a firm cut or two. If scattered refusals come straight back after cut upon cut, they
//! are background, and their share is tolerated from then on. The share is measured only then, and after a
//! stretch with clearly fewer refusals, and never past the next cut. So it cannot creep up under congestion.

use super::Tally;

/// A share that is always tolerated, as it costs less than a cut.
const NEGLIGIBLE: f64 = 0.015;
/// Above this share the service is as good as closed, and sending more cannot help.
const MAX_SHARE: f64 = 0.6;
/// Cuts in a row that must prove futile.
const FUTILE_CUTS: u32 = 4;
/// The fewest entries on which a share is believed, and the number over which it is measured.
const FIRST_SAMPLE: f64 = 30.0;
const FULL_SAMPLE: f64 = 600.0;
/// A reply that refuses all of this many entries is not scattered.
const SOLID: f64 = 5.0;
/// How many times the variance of chance the replies' shares may have. Other senders make them far more uneven.
const MAX_UNEVENNESS: f64 = 2.0;
/// In standard deviations of one entry's fate: how far a share may be off, and how far chance may carry a sum.
const SLACK: f64 = 0.2;
const CHANCE: f64 = 25.0;

#[derive(Default)]
pub(super) struct Background {
    share: f64,
    is_measuring: bool,
    /// The replies that are evidence: those of a measurement, or since the last cut that was not futile.
    sample: Tally,
    /// Their number, and the sum of each one's refusals times its share, from which their variance follows.
    replies: f64,
    squares: f64,
    futile_cuts: u32,
    /// Running sums of the refusals above and below what the share explains.
    excess: f64,
    shortfall: f64,
    last_had_refusals: bool,
}

impl Background {
    pub(super) fn share(&self) -> f64 {
        self.share
    }

    /// Takes in a reply, and says whether more is being refused than the background explains.
    pub(super) fn is_exceeded(&mut self, reply: Tally) -> bool {
        let follows_refusals = std::mem::replace(&mut self.last_had_refusals, reply.refused > 0.0);
        let is_solid = reply.refused == reply.entries && reply.entries >= SOLID;
        // One throttled call between clean ones is the SDK's to retry.
        if is_solid && !follows_refusals {
            return false;
        }
        if is_solid {
            (self.sample, self.futile_cuts, self.is_measuring) = (Tally::default(), 0, false);
            (self.replies, self.squares) = (0.0, 0.0);
        } else {
            self.sample.add(reply);
            self.replies += 1.0;
            self.squares += reply.refused * reply.share();
        }

        let spread = (self.share * (1.0 - self.share)).sqrt();
        let most = self.share + SLACK * spread + NEGLIGIBLE;
        let least = (self.share - SLACK * spread).max(self.share / 2.0);
        self.excess = (self.excess + reply.refused - reply.entries * most).max(0.0);
        self.shortfall = (self.shortfall + reply.entries * least - reply.refused).max(0.0);
        if self.excess > CHANCE * spread {
            return true;
        }
        if self.shortfall > CHANCE * spread {
            self.measure_from(Tally {
                entries: FIRST_SAMPLE * 3.0,
                refused: FIRST_SAMPLE * 3.0 * least,
                ..reply
            });
        } else if self.is_measuring {
            self.share = self.sample.share().min(MAX_SHARE);
            self.is_measuring = self.sample.entries < FULL_SAMPLE;
        }
        false
    }

    /// Takes in a cut, and says whether the refusals are background after all. `closely` says that it
    /// follows hard on the last one.
    pub(super) fn explains_cut(&mut self, closely: bool) -> bool {
        if !closely {
            *self = Self { share: self.share, ..Self::default() };
            return false;
        }
        (self.futile_cuts, self.excess) = (self.futile_cuts + 1, 0.0);
        if self.futile_cuts < FUTILE_CUTS || self.sample.entries < FIRST_SAMPLE {
            return false;
        }
        let is_explained = self.sample.share() <= MAX_SHARE && self.is_even();
        if is_explained {
            self.measure_from(self.sample)
        } else {
            *self = Self::default()
        }
        is_explained
    }

    /// A chi-squared test of whether one share explains every reply.
    fn is_even(&self) -> bool {
        let share = self.sample.share();
        self.squares - self.sample.refused * share <= MAX_UNEVENNESS * self.replies * share * (1.0 - share)
    }

    fn measure_from(&mut self, sample: Tally) {
        *self = Self { share: sample.share(), is_measuring: true, sample, ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share that is tolerated after futile cuts, with replies of 25 entries and these refusals before each.
    fn share_learned_from(refusals: [f64; 4]) -> f64 {
        let mut background = Background::default();
        for _ in 0..FUTILE_CUTS {
            for refused in refusals {
                background.is_exceeded(Tally { entries: 25.0, cost: 25.0, refused, refused_cost: refused });
            }
            background.explains_cut(true);
        }
        background.share()
    }

    #[test]
    fn scattered_refusals_are_background_and_bursts_are_not() {
        assert_eq!(share_learned_from([4.0, 7.0, 3.0, 6.0]), 0.2);
        assert_eq!(share_learned_from([0.0, 0.0, 0.0, 20.0]), 0.0);
    }
}
