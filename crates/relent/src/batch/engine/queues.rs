//! The entries that wait to be sent, and the packing of the next request.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap, VecDeque};
use std::sync::Arc;

use tokio::time::Instant;

use super::entries::{Entries, Entry, Id, Route};
use crate::batch::api::{EntryInfo, Limits};
use crate::batch::pacing::{Ceiling, Domain, HotKeyDetector, Pacer, Pacers, RequestCost, SharedPacer};
use crate::internal::lock;

const MAX_HOT_KEYS: usize = 64;

/// The ready entries that draw on one capacity: a table's, a shard's or a hot key's.
pub(super) struct CapacityQueue {
    pub(super) name: QueueName,
    pacer: SharedPacer,
    ready: BTreeSet<Id>,
    ready_cost: f64,
    in_flight: f64,
    hot_keys: HotKeyDetector,
    pub(super) accepted: f64,
    pub(super) throttled: f64,
}

pub(super) enum QueueName {
    Target,
    Shard(Arc<str>),
    HotKey(Option<String>),
}

impl CapacityQueue {
    fn new(name: QueueName, pacer: SharedPacer) -> Self {
        let (ready, hot_keys) = (BTreeSet::new(), HotKeyDetector::default());
        Self { name, pacer, ready, ready_cost: 0.0, in_flight: 0.0, hot_keys, accepted: 0.0, throttled: 0.0 }
    }
}

/// Limits on one request, beside each queue's pacing.
pub(super) struct Room {
    pub(super) entries: usize,
    pub(super) bytes: usize,
    pub(super) cost: f64,
    /// Once any queue is due, take all that fits.
    pub(super) unpaced: bool,
}

pub(super) enum Packed {
    /// In input order.
    Request(Vec<Id>),
    /// Until this time, or the next event.
    Wait(Option<Instant>),
}

pub(super) struct Queues {
    limits: Limits,
    pacers: Pacers,
    queues: Vec<CapacityQueue>,
    targets: HashMap<String, usize>,
    shards: HashMap<Arc<str>, usize>,
    hot_keys: HashMap<(usize, u64), usize>,
    backing_off: BinaryHeap<Reverse<(Instant, Id)>>,
    /// Groups that go exactly as they are, and before anything else, such as the halves of an invalid request.
    groups: VecDeque<(Instant, Vec<Id>)>,
    ready: usize,
    ready_bytes: usize,
}

impl Queues {
    pub(super) fn new(limits: Limits, pacers: Pacers) -> Self {
        Self {
            limits,
            pacers,
            queues: Vec::new(),
            targets: HashMap::new(),
            shards: HashMap::new(),
            hot_keys: HashMap::new(),
            backing_off: BinaryHeap::new(),
            groups: VecDeque::new(),
            ready: 0,
            ready_bytes: 0,
        }
    }

    pub(super) fn all(&self) -> &[CapacityQueue] {
        &self.queues
    }

    /// The entries and bytes that could go now.
    pub(super) fn ready_size(&self) -> (usize, usize) {
        (self.ready, self.ready_bytes)
    }

    pub(super) fn has_groups(&self) -> bool {
        !self.groups.is_empty()
    }

    pub(super) fn route(&mut self, info: &EntryInfo, now: Instant) -> Route {
        let mut add = |name: QueueName, domain: Domain| {
            self.queues.push(CapacityQueue::new(name, self.pacers.get(&domain, &self.limits, now)));
            self.queues.len() - 1
        };
        let target = self.targets.get(&info.capacity_key).copied().unwrap_or_else(|| {
            let target = add(QueueName::Target, Domain::Whole(info.capacity_key.as_str().into()));
            self.targets.insert(info.capacity_key.clone(), target);
            target
        });
        let shard = (!info.shard.is_empty()).then(|| {
            self.shards.get(&*info.shard).copied().unwrap_or_else(|| {
                let id: Arc<str> = info.shard.as_str().into();
                *self.shards.entry(id.clone()).or_insert(add(QueueName::Shard(id.clone()), Domain::Shard(id)))
            })
        });
        let home = shard.unwrap_or(target);
        Route { target, home, queue: self.queue_for(home, info.partition), partition: info.partition }
    }

    pub(super) fn queue_for(&self, home: usize, partition: Option<u64>) -> usize {
        partition.and_then(|partition| self.hot_keys.get(&(home, partition))).copied().unwrap_or(home)
    }

    /// Takes in a reply with throttles, and returns an entry for each partition key that may have become hot.
    pub(super) fn record_partitions(
        &mut self,
        reply: impl Iterator<Item = (Id, bool)>,
        entries: &Entries,
    ) -> Vec<Id> {
        let mut suspects = Vec::new();
        for (id, throttled) in reply {
            let route = entries[id].route;
            if let Some(partition) = route.partition.filter(|_| route.queue == route.home) {
                self.queues[route.home].hot_keys.record(partition, throttled);
                suspects.extend(throttled.then_some(id));
            }
        }
        suspects.dedup_by_key(|id| (entries[*id].route.home, entries[*id].route.partition));
        suspects
    }

    /// Gives a hot key its own queue and pacer, and returns whether it did. The caller then moves its entries.
    pub(super) fn isolate_if_hot(
        &mut self,
        route: Route,
        name: impl FnOnce() -> Option<String>,
        now: Instant,
    ) -> bool {
        let Some(partition) =
            route.partition.filter(|key| self.queues[route.home].hot_keys.take_if_hot(*key))
        else {
            return false;
        };
        let reused = if self.hot_keys.len() < MAX_HOT_KEYS {
            None
        } else {
            let is_idle =
                |queue: &usize| self.queues[*queue].ready.is_empty() && self.queues[*queue].in_flight <= 0.0;
            let Some(idle) = self.hot_keys.values().copied().filter(is_idle).min() else { return false };
            self.hot_keys.retain(|_, queue| *queue != idle);
            Some(idle)
        };
        let mut table = lock(&self.queues[route.home].pacer);
        let rate =
            table.rate().map_or(self.limits.partition_rate, |rate| rate.min(self.limits.partition_rate));
        table.recover();
        drop(table);
        let queue =
            CapacityQueue::new(QueueName::HotKey(name()), Pacer::shared(&self.limits, Some(rate), now));
        self.hot_keys.insert((route.home, partition), reused.unwrap_or(self.queues.len()));
        match reused {
            Some(idle) => self.queues[idle] = queue,
            None => self.queues.push(queue),
        }
        true
    }

    pub(super) fn push(&mut self, id: Id, entry: &Entry) {
        let queue = &mut self.queues[entry.route.queue];
        queue.ready.insert(id);
        queue.ready_cost += entry.cost;
        (self.ready, self.ready_bytes) = (self.ready + 1, self.ready_bytes + entry.bytes);
    }

    pub(super) fn remove(&mut self, id: Id, entry: &Entry) {
        let queue = &mut self.queues[entry.route.queue];
        queue.ready.remove(&id);
        queue.ready_cost = if queue.ready.is_empty() { 0.0 } else { queue.ready_cost - entry.cost };
        (self.ready, self.ready_bytes) = (self.ready - 1, self.ready_bytes - entry.bytes);
    }

    pub(super) fn back_off(&mut self, id: Id, until: Instant) {
        self.backing_off.push(Reverse((until, id)));
    }

    pub(super) fn next_backoff_end(&self) -> Option<Instant> {
        self.backing_off.peek().map(|Reverse((until, _))| *until)
    }

    pub(super) fn pop_backed_off(&mut self, now: Instant) -> Option<Id> {
        self.next_backoff_end().filter(|until| *until <= now)?;
        self.backing_off.pop().map(|Reverse((_, id))| id)
    }

    pub(super) fn clear_backoffs(&mut self) {
        self.backing_off.clear();
    }

    pub(super) fn push_group(&mut self, group: Vec<Id>, not_before: Instant) {
        self.groups.push_front((not_before, group));
    }

    /// Chooses the entries of the next request. The caller takes them out of their queues.
    pub(super) fn pack(&mut self, entries: &Entries, room: Room, now: Instant) -> Packed {
        if let Some((not_before, group)) = self.groups.front() {
            let queue = &self.queues[entries[group[0]].route.queue];
            let cost = group.iter().map(|id| entries[*id].cost).sum();
            let due =
                lock(&queue.pacer).allowance(cost, queue.in_flight, now).due.map(|due| due.max(*not_before));
            let group = self.groups.pop_front_if(|_| due.is_some_and(|due| due <= now));
            return group.map_or(Packed::Wait(due), |(_, group)| Packed::Request(group));
        }

        // One queue that is due sets off a request, and the others add what they can afford.
        let (mut oldest_first, mut sources, mut first_due) = (BinaryHeap::new(), Vec::new(), None);
        for queue in &self.queues {
            let mut ready = queue.ready.iter();
            let Some(&oldest) = ready.next() else { continue };
            let allowance = lock(&queue.pacer).allowance(queue.ready_cost, queue.in_flight, now);
            first_due = first_due.into_iter().chain(allowance.due).min();
            let allowed = if room.unpaced { f64::INFINITY } else { allowance.cost };
            if allowed > 0.0 {
                oldest_first.push(Reverse((oldest, sources.len())));
                sources.push((ready, allowed));
            }
        }
        if first_due.is_none_or(|due| now < due) {
            return Packed::Wait(first_due);
        }

        let mut ids = Vec::with_capacity(room.entries.min(self.ready));
        let (mut bytes, mut cost) = (0, 0.0);
        while let Some(Reverse((id, source))) = oldest_first.pop() {
            let (entry, (ready, allowed)) = (&entries[id], &mut sources[source]);
            let is_full = ids.len() == room.entries || bytes + entry.bytes > room.bytes || cost >= room.cost;
            if is_full && !ids.is_empty() {
                break;
            }
            ids.push(id);
            (bytes, cost, *allowed) = (bytes + entry.bytes, cost + entry.cost, *allowed - entry.cost);
            if let Some(&next) = ready.next().filter(|_| *allowed > 0.0) {
                oldest_first.push(Reverse((next, source)));
            }
        }
        Packed::Request(ids)
    }

    /// Charges each queue's pacer for its part of a request.
    pub(super) fn launch(
        &mut self,
        ids: &[Id],
        entries: &Entries,
        ceiling: Option<Ceiling>,
        now: Instant,
    ) -> RequestCost {
        let costs = ids.iter().map(|id| (entries[*id].route.queue, entries[*id].cost));
        let charge = |number: usize, cost: f64| {
            let queue = &mut self.queues[number];
            queue.in_flight += cost;
            (queue.pacer.clone(), queue.in_flight)
        };
        RequestCost::charge(costs, charge, ceiling, now)
    }

    pub(super) fn land(&mut self, cost: &RequestCost) {
        for (queue, cost) in cost.by_queue() {
            let in_flight = &mut self.queues[queue].in_flight;
            // No entry costs this little, so it is rounding.
            *in_flight = Some(*in_flight - cost).filter(|left| *left > 0.01).unwrap_or(0.0);
        }
    }

    /// `throttled` has a flag for each entry.
    pub(super) fn record_reply(
        &mut self,
        cost: &RequestCost,
        throttled: impl Iterator<Item = bool>,
        now: Instant,
    ) {
        for (queue, tally) in cost.on_reply(throttled, now) {
            self.queues[queue].accepted += tally.cost - tally.refused_cost;
            self.queues[queue].throttled += tally.refused_cost;
        }
    }
}
