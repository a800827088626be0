//! Remembers how long a service has been closed for, and spaces the probes that find it open again.
//!
//! Each probe costs an entry an attempt. A slow service that is mostly closed gets more probes than it accepts entries,
//! and they would use up the attempts of some.

use super::extra::Scale;
use super::{MAX_WAIT_SECONDS, agree};

/// A closure of more than this many seconds is not the rest of a one-second window that the sender filled.
const LONG_CLOSURE_SECONDS: f64 = 1.5;
/// The time between the probes of a closed service, in seconds.
const PROBE_GAP: (f64, f64) = (0.25, 0.6);
/// Within those bounds, the gap is this share of the closure so far, which bounds the delay in seeing it end.
const PROBE_GAP_SHARE: f64 = 0.2;
/// On a slow service it is the time for this many entries: a probe that comes before one is saved is bound to be throttled.
const PROBE_GAP_ENTRIES: f64 = 1.25;
/// A fast service can afford earlier probes, which miss less of a short opening. They go this many entries' time apart, and
/// at least this many seconds.
const EARLY_PROBE_GAP: (f64, f64) = (6.0, 0.04);

/// In seconds, and 0 if there is none.
#[derive(Default)]
pub(super) struct LongClosures {
    latest: f64,
    /// The length of the last two, if they agree. One alone says too little about the next.
    expected: f64,
}

impl LongClosures {
    /// Takes in a closure, and returns whether it was long.
    pub(super) fn record(&mut self, seconds: f64) -> bool {
        let is_long = seconds > LONG_CLOSURE_SECONDS;
        if is_long {
            self.expected = if agree(self.latest, seconds) { self.latest.min(seconds) } else { 0.0 };
            self.latest = seconds;
        }
        is_long
    }

    pub(super) fn is_empty(&self) -> bool {
        self.latest == 0.0
    }

    /// The seconds until the next probe of a service that has been closed for `seconds`.
    pub(super) fn probe_gap(&self, seconds: f64, scale: Scale) -> f64 {
        let per_entry = (scale.rate > 0.0).then(|| scale.entry_cost / scale.rate);
        let least = per_entry
            .map_or(PROBE_GAP.0, |time| (time * EARLY_PROBE_GAP.0).clamp(EARLY_PROBE_GAP.1, PROBE_GAP.0));
        let usual = (seconds * PROBE_GAP_SHARE).max(least).min(PROBE_GAP.1);
        let for_entries = per_entry.unwrap_or(0.0) * PROBE_GAP_ENTRIES;
        // Half way to the expected end, but no more than doubling the closure so far, as this one may be short.
        let towards_end = ((self.expected - seconds) / 2.0).min(seconds);
        usual.max(for_entries).max(towards_end).min(MAX_WAIT_SECONDS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The probes that a closure of this length takes after `earlier` ones, and how late the last of them is.
    fn probe(earlier: &[f64], length: f64) -> (u32, f64) {
        let mut closures = LongClosures::default();
        for seconds in earlier {
            closures.record(*seconds);
        }
        let (mut probes, mut seconds) = (0, 0.0);
        while seconds < length {
            seconds += closures.probe_gap(seconds, Scale { rate: 100.0, entry_cost: 1.0, round_trip: 0.01 });
            probes += 1;
        }
        (probes, seconds - length)
    }

    #[test]
    fn a_closure_like_the_last_two_takes_a_third_of_the_probes_and_is_seen_to_end_as_soon() {
        let ((first, _), (third, late)) = (probe(&[], 25.0), probe(&[24.0, 26.0], 25.0));
        assert!(third * 3 <= first && late <= PROBE_GAP.1, "{first}, {third}, {late}");
    }

    #[test]
    fn closures_of_different_lengths_set_no_expectation() {
        for earlier in [&[25.0][..], &[15.0, 25.0], &[25.0, 25.0, 15.0]] {
            assert_eq!(probe(earlier, 10.0), probe(&[], 10.0), "{earlier:?}");
        }
    }

    #[test]
    fn a_closure_that_is_shorter_than_expected_is_seen_to_end_within_its_length_and_the_longest_wait() {
        for length in [0.3, 1.1, 2.5, 9.0, 40.0] {
            let (_, late) = probe(&[100.0, 100.0], length);
            assert!(late <= length.min(MAX_WAIT_SECONDS), "{length}: {late}");
        }
    }
}
