//! Tells the caller what to change when throttling lasts.

use std::time::Duration;

use tokio::time::Instant;

use super::queues::{CapacityQueue, QueueKind};
use crate::batch::{Advice, Report};

/// Lasting throttling spans this long, and shows in this many different seconds.
const MIN_SPAN: Duration = Duration::from_secs(3);
const MIN_SECONDS: u32 = 3;
/// It turns away this share of the sends. Pacing wastes under 1% of what a limit takes, and a hot key is only part of a run.
const MIN_SHARE: f64 = 0.001;
/// A hot shard has taken this many times the load of the average other one.
const SKEW: f64 = 1.5;

#[derive(Default)]
pub(super) struct Adviser {
    /// The first and the latest throttle, leaving out those within a second of the one before.
    span: Option<(Instant, Instant)>,
    seconds: u32,
    advised_at: Option<Instant>,
    reason: Option<String>,
    /// An entry failed for throttling alone.
    pub(super) cost_an_entry: bool,
    pub(super) open_shards: usize,
}

impl Adviser {
    /// Returns whether it is time to bring the report's advice up to date.
    pub(super) fn record_throttle(&mut self, reason: Option<String>, now: Instant) -> bool {
        if self.span.is_none_or(|(_, last)| now - last >= Duration::from_secs(1)) {
            self.span.get_or_insert((now, now)).1 = now;
            self.seconds += 1;
        }
        self.reason = reason.or(self.reason.take());
        let is_due = self.advised_at.is_none_or(|at| now - at >= MIN_SPAN);
        self.advised_at = if is_due { Some(now) } else { self.advised_at };
        is_due
    }

    pub(super) fn advice(&self, report: &Report, queues: &[CapacityQueue]) -> Option<Advice> {
        let (first, last) = self.span?;
        let is_lasting = last - first >= MIN_SPAN
            && self.seconds >= MIN_SECONDS
            && report.throttled as f64 >= report.attempts as f64 * MIN_SHARE;
        (is_lasting || self.cost_an_entry).then(|| Advice {
            hot_key: hot_key(queues),
            hot_shard: hot_shard(queues, self.open_shards),
            throttling_reason: self.reason.clone(),
        })
    }
}

fn hot_key(queues: &[CapacityQueue]) -> Option<String> {
    match &busiest(queues.iter().filter(|queue| matches!(queue.kind, QueueKind::Key { .. })))?.kind {
        QueueKind::Key { name, .. } => name.as_deref().map(str::to_owned),
        _ => None,
    }
}

fn hot_shard(queues: &[CapacityQueue], open_shards: usize) -> Option<String> {
    let shards = || queues.iter().filter(|queue| matches!(queue.kind, QueueKind::Shard(_)));
    let hot = busiest(shards())?;
    let others = shards().map(|queue| queue.accepted).sum::<f64>() - hot.accepted;
    let is_skewed = open_shards > 1 && hot.accepted * (open_shards - 1) as f64 >= others * SKEW;
    match &hot.kind {
        QueueKind::Shard(id) if is_skewed => Some(id.to_string()),
        _ => None,
    }
}

/// Of the queues that were throttled, the one that got the most through.
fn busiest<'a>(queues: impl Iterator<Item = &'a CapacityQueue>) -> Option<&'a CapacityQueue> {
    queues.filter(|queue| queue.throttled > 0.0).max_by(|a, b| a.accepted.total_cmp(&b.accepted))
}
