//! Spreads the extra over a long round trip.
//!
//! Replies to a burst come as a burst, and would set off a larger one. A service that counts by the second would see a
//! whole round trip's worth in one of its seconds, and throttle it far below its capacity.

use super::extra::{Extra, Scale};

/// This many seconds' worth may go at once. So over a shorter round trip there is nothing to spread.
const BURST_SECONDS: f64 = 0.1;
/// It goes out this much faster than one turn in a round trip, which leaves it room to grow.
const HEADROOM: f64 = 1.2;

/// A token bucket, if the round trip calls for one.
#[derive(Default)]
pub(super) struct Spread(Option<Bucket>);

#[derive(Clone, Copy)]
struct Bucket {
    level: f64,
    size: f64,
    per_second: f64,
}

impl Spread {
    pub(super) fn refill(&mut self, seconds: f64, extra: &Extra, scale: Scale) {
        self.0 = (scale.round_trip > BURST_SECONDS).then(|| {
            let per_second = extra.allowed().max(scale.entry_cost) / scale.round_trip * HEADROOM;
            let size = (per_second * BURST_SECONDS).max(extra.start_window());
            Bucket { level: (self.level() + per_second * seconds).min(size), size, per_second }
        });
    }

    /// The extra that may go now.
    pub(super) fn level(&self) -> f64 {
        self.0.map_or(f64::INFINITY, |bucket| bucket.level)
    }

    pub(super) fn size(&self) -> f64 {
        self.0.map_or(f64::INFINITY, |bucket| bucket.size)
    }

    /// How fast the level rises, if that is what holds back `extra`.
    pub(super) fn growth_below(&self, extra: f64) -> f64 {
        self.0.filter(|bucket| bucket.level.max(0.0) < extra).map_or(0.0, |bucket| bucket.per_second)
    }

    /// The debt is bounded, so that one huge request does not hold up the next for long.
    pub(super) fn take(&mut self, extra: f64) {
        self.0.iter_mut().for_each(|bucket| bucket.level = (bucket.level - extra).max(-bucket.size));
    }
}
