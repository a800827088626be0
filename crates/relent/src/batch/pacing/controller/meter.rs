//! Measures a service's capacity, each time that it throttles.
//!
//! A service that throttles has nothing saved up, so it has just accepted at least its rate. Both the last second and
//! the time since an earlier throttle therefore give an upper bound, whether it counts in a bucket or in windows.
//! The second leaves out what had been saved up, and is exact for a bucket.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::agree;
use super::extra::Scale;

/// Replies this close together are kept as one, which bounds the memory.
const GRAIN: Duration = Duration::from_millis(10);
/// A measurement spans a second, as services count by the second. On a slow one it spans this many entries instead,
/// within this many seconds.
const LONG_SPAN: (f64, f64) = (18.0, 6.0);
/// Replies are kept for this many seconds. The average over them holds the estimate up through a short dip.
const MEMORY_SECONDS: f64 = 5.0;
/// A capacity that is confirmed at under this share of that average is no dip. The writers of a crowd meet smaller ones often.
const STEEP_FALL: f64 = 0.5;
/// A throttle younger than this share of the span is too close to measure from.
const MIN_AGE: f64 = 0.03;
/// So is one younger than this share of a round trip. Replies come in bunches, and the lowest of many short measurements
/// would be far below the capacity.
const MIN_AGE_ROUND_TRIPS: f64 = 0.3;

#[derive(Default)]
pub(super) struct Meter {
    /// The latest last.
    readings: VecDeque<Reading>,
    total: f64,
    /// When it began, and the rate that is assumed for the time before.
    assumed: Option<(Instant, f64)>,
    /// The recent capacity at the latest cut.
    at_cut: f64,
    is_confirmed: bool,
}

struct Reading {
    at: Instant,
    /// The cost accepted in all, up to and with these replies.
    total: f64,
    was_throttled: bool,
}

impl Reading {
    /// In seconds.
    fn age(&self, now: Instant) -> f64 {
        (now - self.at).as_secs_f64()
    }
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
        while self.readings.get(1).is_some_and(|second| second.age(now) > memory) {
            self.readings.pop_front();
        }
    }

    pub(super) fn record_cut(&mut self, scale: Scale, now: Instant) {
        let recent = self.recent_capacity(self.span(scale, now), scale, now);
        self.is_confirmed = agree(recent, std::mem::replace(&mut self.at_cut, recent));
    }

    /// Whether the last two cuts found the same capacity. A real limit is met at the same rate each time.
    pub(super) fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    /// In units a second.
    pub(super) fn capacity(&self, scale: Scale, now: Instant) -> f64 {
        let span = self.span(scale, now);
        let oldest = self.throttles().next().filter(|throttle| throttle.age(now) >= span);
        let average = oldest.map_or(0.0, |throttle| (self.total - throttle.total) / throttle.age(now));
        let has_fallen = self.is_confirmed && self.at_cut < average * STEEP_FALL;
        self.recent_capacity(span, scale, now).max(if has_fallen { 0.0 } else { average })
    }

    fn recent_capacity(&self, span: f64, scale: Scale, now: Instant) -> f64 {
        let ages = (span * MIN_AGE).max(scale.round_trip * MIN_AGE_ROUND_TRIPS)..span;
        // A service that throttles an entry has, on average, room for half of it.
        let total = self.total + scale.entry_cost / 2.0;
        let before_span = self.readings.iter().rev().find(|reading| reading.age(now) >= span);
        let unseen =
            self.assumed.map_or(0.0, |(began, rate)| rate * (span - (now - began).as_secs_f64()).max(0.0));
        let over_span = (total + unseen - before_span.map_or(0.0, |reading| reading.total)) / span;
        self.throttles()
            .filter(|throttle| ages.contains(&throttle.age(now)) && throttle.total < self.total)
            .map(|throttle| (total - throttle.total) / throttle.age(now))
            .fold(over_span, f64::min)
    }

    fn throttles(&self) -> impl Iterator<Item = &Reading> {
        self.readings.iter().filter(|reading| reading.was_throttled)
    }

    /// In seconds. It reaches back only as far as it takes to hold enough entries, and not to before the first reply.
    /// Otherwise a rate that is wrongly low would call for a long span, whose average would confirm it.
    fn span(&self, scale: Scale, now: Instant) -> f64 {
        let before_entries = self.total - scale.entry_cost * LONG_SPAN.0;
        let start = self.readings.iter().rev().find(|reading| reading.total <= before_entries);
        let start = start.or(self.readings.front().filter(|_| self.assumed.is_none()));
        let needed = start.map_or(f64::INFINITY, |start| start.age(now));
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

    #[test]
    fn the_gap_between_two_bunches_of_replies_is_not_taken_for_the_capacity() {
        let scale = Scale { rate: 1_000.0, entry_cost: 1.0, round_trip: 0.5 };
        let (mut meter, start) = (Meter::default(), Instant::now());
        let at = |time: u64| start + Duration::from_millis(time);
        (1..=10).for_each(|bunch| meter.record(100.0, true, scale, at(bunch * 100)));
        meter.record(5.0, true, scale, at(1_040));
        let capacity = meter.capacity(scale, at(1_040));
        assert!((800.0..1_100.0).contains(&capacity), "{capacity}");
    }

    #[test]
    fn a_steep_fall_counts_once_two_cuts_agree_and_a_small_one_stays_a_dip() {
        let scale = Scale { rate: 1_000.0, entry_cost: 1.0, round_trip: 0.01 };
        for (after, expected) in [(10.0, [950, 100]), (70.0, [980, 970])] {
            let (mut meter, start) = (Meter::default(), Instant::now());
            let at = |tenths: u64| start + Duration::from_millis(tenths * 100);
            (0..=20).for_each(|tenths| meter.record(100.0, tenths % 20 == 0, scale, at(tenths)));
            let measured = [21, 22].map(|tenths| {
                meter.record(after, true, scale, at(tenths));
                meter.record_cut(scale, at(tenths));
                meter.capacity(scale, at(tenths)) as u32 / 10 * 10
            });
            assert_eq!(measured, expected, "{after}");
        }
    }
}
