//! Where throttling comes from: isolating a hot key, and telling the caller what to change.

use std::time::Duration;

use tokio::time::Instant;

use super::Machine;
use crate::batch::Advice;
use crate::batch::entries::Id;
use crate::batch::queue::{Line, LineName};
use crate::batch::service::{Domain, Service};

const PERSISTENT: Duration = Duration::from_secs(3);
/// Lasting throttling shows in this many different seconds, and turns away this share of what is sent.
const MIN_SECONDS: u32 = 3;
const MIN_SHARE: f64 = 0.005;
/// A hot shard has taken this many times the load of the average other one.
const SKEW: f64 = 1.5;

#[derive(Default)]
pub(super) struct Throttling {
    /// The first and the latest refusal, leaving out those within a second of the one before.
    span: Option<(Instant, Instant)>,
    seconds: u32,
    advised_at: Option<Instant>,
    reason: Option<String>,
    pub(super) cost_an_entry: bool,
}

impl<S: Service> Machine<S> {
    pub(super) fn note_throttling(&mut self, reason: Option<String>, now: Instant) {
        let throttling = &mut self.throttling;
        if throttling.span.is_none_or(|(_, last)| now - last >= Duration::from_secs(1)) {
            throttling.span.get_or_insert((now, now)).1 = now;
            throttling.seconds += 1;
        }
        throttling.reason = reason.or(throttling.reason.take());
        if throttling.advised_at.is_none_or(|at| now - at >= PERSISTENT) {
            self.advise(now);
        }
    }

    pub(super) fn advise(&mut self, now: Instant) {
        let throttling = &mut self.throttling;
        throttling.advised_at = Some(now);
        let Some((first, last)) = throttling.span else { return };
        let report = &mut self.ledger.report;
        let is_lasting = last - first >= PERSISTENT
            && throttling.seconds >= MIN_SECONDS
            && report.throttled as f64 >= report.attempts as f64 * MIN_SHARE;
        if !is_lasting && !throttling.cost_an_entry {
            report.advice = None;
            return;
        }
        let lines = &self.queue.lines;
        let hot_keys = lines.iter().filter(|line| matches!(line.name, LineName::HotKey(_)));
        let hot_key = busiest(hot_keys).and_then(|line| match &line.name {
            LineName::HotKey(key) => key.clone(),
            LineName::Domain(_) => None,
        });
        let throttling_reason = throttling.reason.clone();
        let hot_shard = hot_shard(lines, self.service.shard_count());
        self.ledger.report.advice = Some(Advice { hot_key, hot_shard, throttling_reason });
    }

    pub(super) fn isolate_hot_keys(&mut self, ids: &[Id], refused: impl Iterator<Item = bool>, now: Instant) {
        let mut suspects = Vec::new();
        for (&id, refused) in ids.iter().zip(refused) {
            let (line, partition) = (self.entries[id].line, self.entries[id].partition);
            if let (Some(partition), LineName::Domain(_)) = (partition, &self.queue.lines[line].name) {
                self.queue.lines[line].heat.record(partition, refused);
                suspects.extend(refused.then_some((line, partition, id)));
            }
        }
        suspects.dedup_by_key(|(line, partition, _)| (*line, *partition));
        for (line, partition, id) in suspects {
            if self.queue.lines[line].heat.take_if_hot(partition) {
                let name = self.service.partition_name(&self.entries[id].item);
                self.queue.isolate(line, partition, name, &S::SPEC, now);
                self.reroute(now);
            }
        }
    }
}

fn busiest<'a>(lines: impl Iterator<Item = &'a Line>) -> Option<&'a Line> {
    lines.filter(|line| line.refused > 0.0).max_by(|a, b| a.accepted.total_cmp(&b.accepted))
}

fn hot_shard(lines: &[Line], open_shards: usize) -> Option<String> {
    let shards = || lines.iter().filter(|line| matches!(line.name, LineName::Domain(Domain::Shard(_))));
    let hot = busiest(shards())?;
    let others = shards().map(|line| line.accepted).sum::<f64>() - hot.accepted;
    match &hot.name {
        LineName::Domain(Domain::Shard(id))
            if open_shards > 1 && hot.accepted * (open_shards - 1) as f64 >= others * SKEW =>
        {
            Some(id.to_string())
        }
        _ => None,
    }
}
