//! Measures a service's capacity, each time that it throttles.
//!
//! A service that throttles has nothing saved up, so it has just accepted at least its rate. Both the last second and
//! the time since an earlier throttle therefore give an upper bound, whether it counts in a bucket or in windows.
//! The second leaves out what had been saved up, and is exact for a bucket.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::extra::Scale;

/// Replies this close together are kept as one, which bounds the memory.
const GRAIN: Duration = Duration::from_millis(10);
/// A measurement spans a second, as services count by the second. On a slow one it spans this many entries instead,
/// within this many seconds.
const LONG_SPAN: (f64, f64) = (18.0, 6.0);
/// Replies are kept for this many seconds. The average over them holds the estimate up through a short dip.
const MEMORY_SECONDS: f64 = 5.0;
/// A throttle younger than this share of the span is too close to measure from.
const MIN_AGE: f64 = 0.03;

#[derive(Default)]
pub(super) struct Meter {
    /// The latest last.
    readings: VecDeque<Reading>,
    total: f64,
    /// When it began, and the rate that is assumed for the time before.
    assumed: Option<(Instant, f64)>,
}

struct Reading {
    at: Instant,
    /// The cost accepted in all, up to and with these replies.
    total: f64,
    was_throttled: bool,
}

impl Meter {
    /// For a shard or key that was in use before it got a pacer.
    pub(super) fn assuming(rate: f64, now: Instant) -> Self {
        Self { assumed: Some((now, rate)), ..Self::default() }
    }

    pub(super) fn total(&self) -> f64 {
        self.total
    }

    pub(super) fn record(&mut self, accepted: f64, was_throttled: bool, scale: Scale, now: Instant) {
        self.total += accepted;
        match self.readings.back_mut() {
            Some(last) if now - last.at < GRAIN => {
                (last.total, last.was_throttled) = (self.total, last.was_throttled || was_throttled)
            }
            _ => self.readings.push_back(Reading { at: now, total: self.total, was_throttled }),
        }
        let memory = MEMORY_SECONDS.max(longest_span(scale) * 2.0);
        while self.readings.get(1).is_some_and(|second| (now - second.at).as_secs_f64() > memory) {
            self.readings.pop_front();
        }
    }

    /// In units a second.
    pub(super) fn capacity(&self, scale: Scale, now: Instant) -> f64 {
        let span = self.span(scale, now);
        let age = |reading: &Reading| (now - reading.at).as_secs_f64();
        // A service that throttles an entry has, on average, room for half of it.
        let total = self.total + scale.entry_cost / 2.0;
        let throttles = || self.readings.iter().filter(|reading| reading.was_throttled);

        let before_span = self.readings.iter().rev().find(|reading| age(reading) >= span);
        let unseen =
            self.assumed.map_or(0.0, |(began, rate)| rate * (span - (now - began).as_secs_f64()).max(0.0));
        let over_span = (total + unseen - before_span.map_or(0.0, |reading| reading.total)) / span;
        let recent = throttles()
            .filter(|throttle| (span * MIN_AGE..span).contains(&age(throttle)) && throttle.total < self.total)
            .map(|throttle| (total - throttle.total) / age(throttle))
            .fold(over_span, f64::min);
        let oldest = throttles().next().filter(|throttle| age(throttle) >= span);
        recent.max(oldest.map_or(0.0, |throttle| (self.total - throttle.total) / age(throttle)))
    }

    /// In seconds. It reaches back only as far as it takes to hold enough entries, and not to before the first reply.
    /// Otherwise a rate that is wrongly low would call for a long span, whose average would confirm it.
    fn span(&self, scale: Scale, now: Instant) -> f64 {
        let before_entries = self.total - scale.entry_cost * LONG_SPAN.0;
        let start = self.readings.iter().rev().find(|reading| reading.total <= before_entries);
        let start = start.or(self.readings.front().filter(|_| self.assumed.is_none()));
        let needed = start.map_or(f64::INFINITY, |start| (now - start.at).as_secs_f64());
        needed.max(shortest_span(scale)).min(longest_span(scale))
    }
}

/// Replies come in bunches, and a span of less than a round trip could fall between two.
fn shortest_span(scale: Scale) -> f64 {
    scale.round_trip.max(1.0)
}

fn longest_span(scale: Scale) -> f64 {
    let for_entries = if scale.rate > 0.0 { scale.entry_cost * LONG_SPAN.0 / scale.rate } else { 0.0 };
    for_entries.min(LONG_SPAN.1).max(shortest_span(scale))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is measured after replies of one entry at these times, in milliseconds, while the safe rate is 3.
    fn capacity_after(replies: impl IntoIterator<Item = u64>) -> f64 {
        let scale = Scale { rate: 3.0, entry_cost: 1.0, round_trip: 0.02 };
        let (mut meter, start) = (Meter::default(), Instant::now());
        let times = replies.into_iter().map(|time| start + Duration::from_millis(time));
        let last = times.inspect(|now| meter.record(1.0, false, scale, *now)).last().unwrap();
        meter.capacity(scale, last)
    }

    #[test]
    fn a_rate_that_is_wrongly_low_does_not_confirm_itself() {
        let capacity = capacity_after((0..10_000).step_by(333).chain((10_000..11_100).step_by(25)));
        assert!((39.0..42.0).contains(&capacity), "{capacity}");
    }

    #[test]
    fn the_time_before_the_first_reply_does_not_count_as_slow() {
        let capacity = capacity_after((0..=1_400).step_by(200));
        assert!((5.0..5.5).contains(&capacity), "{capacity}");
    }
}
