//! Spreads the extra over a long round trip.
//!
//! Replies to a burst come as a burst, and would set off a larger one. A service that counts by the second would see a
//! whole round trip's worth in one of its seconds, and throttle it far below its capacity.

use tokio::time::Instant;

use super::extra::{Extra, Scale};
use crate::retry::bucket::Bucket;

/// This many seconds' worth may go at once. So over a shorter round trip there is nothing to spread.
pub(super) const BURST_SECONDS: f64 = 0.1;
/// It goes out this much faster than one turn in a round trip, which leaves it room to grow.
const HEADROOM: f64 = 1.2;

/// A token bucket, if the round trip calls for one.
#[derive(Default)]
pub(super) struct Spread(Option<Bucket>);

impl Spread {
    pub(super) fn resize(&mut self, extra: &Extra, scale: Scale, now: Instant) {
        self.0 = (scale.round_trip > BURST_SECONDS).then(|| {
            let per_second = extra.allowed().max(scale.entry_cost) / scale.round_trip * HEADROOM;
            let size = (per_second * BURST_SECONDS).max(extra.start_window());
            // The debt is bounded, so that one huge request does not hold up the next for long.
            Bucket::new(per_second, size, self.level(now).min(size).max(-size), now)
        });
    }

    /// The extra that may go now.
    pub(super) fn level(&self, now: Instant) -> f64 {
        self.0.as_ref().map_or(f64::INFINITY, |bucket| bucket.level(now))
    }

    pub(super) fn size(&self) -> f64 {
        self.0.as_ref().map_or(f64::INFINITY, Bucket::capacity)
    }

    /// How fast the level rises, if that is what holds back `extra`.
    pub(super) fn growth_below(&self, extra: f64, now: Instant) -> f64 {
        self.0.as_ref().filter(|bucket| bucket.level(now).max(0.0) < extra).map_or(0.0, Bucket::per_second)
    }

    pub(super) fn take(&mut self, extra: f64, now: Instant) {
        self.0.iter_mut().for_each(|bucket| bucket.take(extra, now));
    }
}
