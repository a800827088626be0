//! The entries that wait to be sent, sorted by the capacity that they draw on.

mod pack;
mod ready;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap, VecDeque};
use std::sync::Arc;

use tokio::time::Instant;

pub(super) use self::pack::{Packed, Room};
use self::ready::Ready;
use super::entries::{Entries, Entry, Id, Route};
use crate::batch::api::{EntryInfo, Limits};
use crate::batch::pacing::{Fate, HotKeys, KeySampler, Pacer, Pacers, Place, RequestCost, Waker};

/// At 1,000 units a second each, this many keys fill a table's default quota with half as much to spare.
const ENOUGH_KEYS: usize = 60;

/// The ready entries of one table, shard or hot key.
pub(super) struct CapacityQueue {
    pub(super) kind: QueueKind,
    pacer: Pacer,
    /// This run's place among those that wait on the pacer.
    place: Place,
    ready: Ready,
    /// How far it is ahead of its share of the requests. The queue that is least so goes next.
    lead: f64,
    /// A table's keys that have queues of their own.
    hot_keys: HotKeys,
    pub(super) accepted: f64,
    pub(super) throttled: f64,
}

pub(super) enum QueueKind {
    /// A table or a stream.
    Target(String),
    Shard(String),
    /// Its entries need room in the pacer of `home` too.
    Key {
        home: usize,
        name: Option<Arc<str>>,
    },
}

/// Entries that go as one request, before anything else.
pub(super) struct Group {
    pub(super) ids: Vec<Id>,
    pub(super) not_before: Instant,
    /// Pacing let them go once, in a request that was invalid and so used no capacity.
    pub(super) is_paid_for: bool,
}

pub(super) struct Queues {
    limits: Limits,
    pacers: Pacers,
    pub(super) waker: Waker,
    queues: Vec<CapacityQueue>,
    targets: HashMap<String, usize>,
    /// Consecutive entries mostly have one target, which saves hashing its name.
    last_target: usize,
    shards: HashMap<String, usize>,
    keys: BTreeMap<(usize, u64), usize>,
    key_sampler: KeySampler,
    backing_off: BinaryHeap<Reverse<(Instant, Id)>>,
    groups: VecDeque<Group>,
    ready: usize,
    ready_bytes: usize,
    /// The queues of keys and shards that are not empty.
    ready_parts: usize,
}

impl Queues {
    pub(super) fn new(limits: Limits, pacers: Pacers) -> Self {
        Self {
            limits,
            pacers,
            waker: Waker::default(),
            queues: Vec::new(),
            targets: HashMap::new(),
            last_target: 0,
            shards: HashMap::new(),
            keys: BTreeMap::new(),
            key_sampler: KeySampler::default(),
            backing_off: BinaryHeap::new(),
            groups: VecDeque::new(),
            ready: 0,
            ready_bytes: 0,
            ready_parts: 0,
        }
    }

    pub(super) fn all(&self) -> &[CapacityQueue] {
        &self.queues
    }

    /// The first few of the tables that entries have named.
    pub(super) fn target_names(&self) -> Option<Arc<str>> {
        let names = self.queues.iter().filter_map(|queue| match &queue.kind {
            QueueKind::Target(name) if !name.is_empty() => Some(name.as_str()),
            _ => None,
        });
        Some(names.take(4).collect::<Vec<_>>().join(", ")).filter(|names| !names.is_empty()).map(Arc::from)
    }

    /// The entries and bytes that could go now.
    pub(super) fn ready_size(&self) -> (usize, usize) {
        (self.ready, self.ready_bytes)
    }

    /// Whether reading more input could not bring up an entry that would go sooner than those that are here.
    pub(super) fn has_plenty(&self, entries: usize) -> bool {
        self.targets.len() == 1
            && self.shards.is_empty()
            && self.queues[self.last_target].ready.len >= entries
    }

    /// Whether entries wait for too few keys to fill a table, or for only some of a stream's shards.
    pub(super) fn is_held_up_by_keys(&self, open_shards: usize) -> bool {
        let enough = if self.shards.is_empty() { ENOUGH_KEYS } else { open_shards };
        (1..enough).contains(&self.ready_parts)
    }

    /// Whether there is anything to send, once pacing and a group's backoff allow.
    pub(super) fn has_ready(&self) -> bool {
        self.ready > 0 || self.has_groups()
    }

    pub(super) fn has_groups(&self) -> bool {
        !self.groups.is_empty()
    }

    #[inline]
    pub(super) fn route(&mut self, info: &EntryInfo, now: Instant) -> Route {
        let last = self.queues.get(self.last_target).map(|queue| &queue.kind);
        // Most entries name no target, and `==` on two empty strings takes over 100 ns on processors with AVX-512.
        let is_its_target =
            |name: &str| name.is_empty() && info.capacity_key.is_empty() || name == info.capacity_key;
        if !matches!(last, Some(QueueKind::Target(name)) if is_its_target(name)) {
            self.last_target = self.home_queue(&info.capacity_key, "", now);
        }
        let home = match info.shard.is_empty() {
            true => self.last_target,
            false => self.home_queue(&info.capacity_key, &info.shard, now),
        };
        Route { target: self.last_target, home, queue: home, partition: info.partition }
    }

    /// Takes note of a new entry, in case its key has so much of the input that it needs a queue of its own.
    #[inline]
    pub(super) fn sample(&mut self, entry: &Entry, name: impl FnOnce() -> Option<String>, now: Instant) {
        if let Some(partition) = entry.route.partition
            && let Some(cost) = self.key_sampler.pick(entry.cost, self.limits.partition_rate)
        {
            self.queues[entry.route.home].pacer.sample_key(partition, cost, name, &self.limits, now);
        }
    }

    /// Catches up with the hot keys that any run has found. Returns the ready entries that should change queues.
    pub(super) fn refresh_hot_keys(&mut self, entries: &Entries) -> Vec<Id> {
        let mut moving = Vec::new();
        for queue in self.queues.iter_mut().filter(|queue| matches!(queue.kind, QueueKind::Target(_))) {
            let hot_keys = queue.pacer.hot_keys();
            if !Arc::ptr_eq(&hot_keys, &queue.hot_keys) {
                let ready: Vec<Id> = std::iter::from_fn(|| queue.ready.pop(entries)).collect();
                ready.iter().for_each(|id| queue.ready.put_back(*id, &entries[*id]));
                let is_hot =
                    |id: &Id| entries[*id].route.partition.is_some_and(|key| hot_keys.contains_key(&key));
                moving.extend(ready.into_iter().filter(is_hot));
                queue.hot_keys = hot_keys;
            }
        }
        moving
    }

    #[inline(always)]
    pub(super) fn push(&mut self, id: Id, entry: &mut Entry) {
        entry.route.queue = self.queue_for(entry.route);
        entry.times_queued = entry.times_queued.wrapping_add(1);
        let queue = &mut self.queues[entry.route.queue];
        self.ready_parts += usize::from(queue.is_empty_part());
        queue.ready.push(id, entry);
        (self.ready, self.ready_bytes) = (self.ready + 1, self.ready_bytes + entry.bytes);
    }

    #[inline]
    pub(super) fn remove(&mut self, entry: &Entry) {
        let queue = &mut self.queues[entry.route.queue];
        queue.ready.count_out(entry);
        self.ready_parts -= usize::from(queue.is_empty_part());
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

    pub(super) fn push_group(&mut self, group: Group) {
        self.groups.push_front(group);
    }

    pub(super) fn is_closed(&self, route: Route) -> bool {
        self.queues[route.home].pacer.is_closed()
    }

    pub(super) fn throttles_by_chance(&self, route: Route) -> bool {
        self.queues[route.home].pacer.throttles_by_chance()
    }

    pub(super) fn is_shared(&self, route: Route) -> bool {
        self.queues[route.home].pacer.is_busy()
    }

    pub(super) fn waiting_runs(&self, route: Route) -> usize {
        self.queues[route.home].pacer.waiting_runs()
    }

    /// Gives up this run's places at the pacers, since it could not use a turn now.
    pub(super) fn stop_waiting(&mut self, now: Instant) {
        self.queues.iter_mut().for_each(|queue| queue.pacer.leave(&mut queue.place, now));
    }

    /// Charges each pacer for its part of a request. The run then goes behind any others that wait there.
    pub(super) fn charge(&mut self, ids: &[Id], entries: &Entries, now: Instant) -> RequestCost {
        let mut cost = RequestCost::new(ids.len());
        for Entry { route: Route { home, queue, .. }, cost: entry_cost, attempts, .. } in
            ids.iter().map(|id| &entries[*id])
        {
            let key = (queue != home).then(|| (*queue, &self.queues[*queue].pacer));
            cost.add(*entry_cost, *attempts, (*home, &self.queues[*home].pacer), key);
        }
        let is_shard = |number: usize| matches!(self.queues[number].kind, QueueKind::Shard(_));
        cost.charge(|number| self.limits.aggregation.is_some() && is_shard(number), now);
        for number in cost.queues() {
            let queue = &mut self.queues[number];
            queue.pacer.leave(&mut queue.place, now);
        }
        cost
    }

    pub(super) fn record_reply(
        &mut self,
        cost: &mut RequestCost,
        fates: impl Iterator<Item = Fate> + Clone,
        now: Instant,
    ) {
        let on_queue = |number: usize, accepted: f64, throttled: f64| {
            let queue = &mut self.queues[number];
            (queue.accepted, queue.throttled) = (queue.accepted + accepted, queue.throttled + throttled);
        };
        cost.record_reply(fates, on_queue, &self.waker, now);
    }

    /// Takes in one entry of a reply with throttles, in case its key is the only one that is throttled.
    pub(super) fn watch_key(
        &self,
        route: Route,
        throttled: bool,
        name: impl FnOnce() -> Option<String>,
        now: Instant,
    ) {
        if let Some(partition) = route.partition {
            self.queues[route.home].pacer.watch_key(partition, throttled, name, &self.limits, now);
        }
    }

    /// The queue of one of the target's shards, or of the whole target if `shard` is empty.
    fn home_queue(&mut self, target: &str, shard: &str, now: Instant) -> usize {
        let known = if shard.is_empty() { self.targets.get(target) } else { self.shards.get(shard) };
        if let Some(number) = known {
            return *number;
        }
        let number = self.queues.len();
        let kind = if shard.is_empty() {
            self.targets.insert(target.to_owned(), number);
            QueueKind::Target(target.to_owned())
        } else {
            self.shards.insert(shard.to_owned(), number);
            QueueKind::Shard(shard.to_owned())
        };
        self.queues.push(CapacityQueue::new(kind, self.pacers.get(target, shard, &self.limits, now)));
        number
    }

    #[inline]
    fn queue_for(&mut self, Route { home, partition, .. }: Route) -> usize {
        let Some(partition) = partition.filter(|key| self.queues[home].hot_keys.contains_key(key)) else {
            return home;
        };
        self.keys.get(&(home, partition)).copied().unwrap_or_else(|| self.add_key(home, partition))
    }

    /// For one of the hot keys of `home`.
    #[cold]
    fn add_key(&mut self, home: usize, partition: u64) -> usize {
        let key = &self.queues[home].hot_keys[&partition];
        let queue = CapacityQueue::new(QueueKind::Key { home, name: key.name.clone() }, key.pacer.clone());
        // Sorted input brings a new key every so often, which takes over the queue of one that is done with.
        let is_done = |(key, number): &((usize, u64), usize)| {
            let queue = &self.queues[*number];
            queue.ready.len == 0
                && !queue.place.is_taken()
                && !self.queues[key.0].hot_keys.contains_key(&key.1)
        };
        let number = match self.keys.iter().map(|(key, number)| (*key, *number)).find(is_done) {
            Some((key, number)) => {
                self.keys.remove(&key);
                self.queues[number] = queue;
                number
            }
            None => {
                self.queues.push(queue);
                self.queues.len() - 1
            }
        };
        self.keys.insert((home, partition), number);
        number
    }
}

impl CapacityQueue {
    fn new(kind: QueueKind, pacer: Pacer) -> Self {
        let (place, ready, hot_keys) = (Place::default(), Ready::default(), pacer.hot_keys());
        Self { kind, pacer, place, ready, lead: 0.0, hot_keys, accepted: 0.0, throttled: 0.0 }
    }

    fn is_empty_part(&self) -> bool {
        self.ready.len == 0 && !matches!(self.kind, QueueKind::Target(_))
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        self.stop_waiting(Instant::now());
    }
}
