//! Finds when to send to a service that is open for less than a round trip at a time.
//!
//! By the time that a probe's reply shows such a service open, it has closed again. What is sent then can miss every
//! opening. So after a few misses the sender waits before it goes on. It keeps a wait that meets an opening, and tries
//! another after one that does not.

use std::time::Duration;

use tokio::time::Instant;

/// The misses, less the hits since, that call for another wait. Fewer are common by chance.
const MISSES: u32 = 3;
/// A longer wait could meet a later opening, but would leave the service idle for more of them.
const MAX_WAIT: Duration = Duration::from_secs(2);
/// Each wait is this share of the longest on from the last. The golden ratio spreads any number of them evenly.
const SHIFT: f64 = 0.618_034;
/// Openings that are further apart than this say nothing about each other.
const MEMORY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Openings {
    latest: Option<Instant>,
    /// No reply has yet shown whether the service was still open after the latest.
    is_unconfirmed: bool,
    misses: u32,
    /// As a share of the longest.
    wait: Option<f64>,
}

impl Openings {
    /// Takes in the end of a closure. Returns how long to wait, if going on at once has kept missing.
    pub(super) fn record(&mut self, now: Instant) -> Option<Duration> {
        if self.latest.is_some_and(|latest| now - latest > MEMORY) {
            *self = Self::default();
        }
        (self.latest, self.is_unconfirmed) = (Some(now), true);
        self.wait.map(|share| MAX_WAIT.mul_f64(share))
    }

    /// For a reply to a request that left after the latest opening was seen. Only the first counts.
    pub(super) fn record_reply(&mut self, is_all_throttled: bool) {
        if !std::mem::take(&mut self.is_unconfirmed) {
            return;
        }
        self.misses =
            if is_all_throttled { MISSES.min(self.misses + 1) } else { self.misses.saturating_sub(1) };
        if self.misses == MISSES {
            self.wait = Some((self.wait.unwrap_or(0.0) + SHIFT).fract());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The wait in milliseconds at each opening, which come `apart`. `misses` says what the first reply after each shows.
    fn waits<const OPENINGS: usize>(apart: u64, misses: [bool; OPENINGS]) -> [u128; OPENINGS] {
        let (mut openings, mut now) = (Openings::default(), Instant::now());
        misses.map(|is_miss| {
            now += Duration::from_secs(apart);
            let wait = openings.record(now);
            openings.record_reply(is_miss);
            openings.record_reply(true);
            wait.unwrap_or_default().as_millis()
        })
    }

    #[test]
    fn the_wait_changes_after_each_miss_from_the_third_and_stays_after_a_hit() {
        let waits = waits(2, [true, true, true, true, false, false, false, false]);
        assert_eq!(waits, [0, 0, 0, 1_236, 472, 472, 472, 472]);
    }

    #[test]
    fn misses_between_hits_or_far_apart_cause_no_wait() {
        assert_eq!(waits(2, [true, false, true, false, true, false, true]), [0; 7]);
        assert_eq!(waits(40, [true; 7]), [0; 7]);
    }
}
