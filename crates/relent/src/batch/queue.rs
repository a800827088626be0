//! The entries that wait to be sent, and the packing of the next request.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap, VecDeque};

use tokio::time::Instant;

use super::entries::{Entries, Id};
use super::heat::Heat;
use super::pacer::{Pacer, Pacers, SharedPacer};
use super::service::{Domain, Spec};
use crate::internal::lock;

const MAX_HOT_KEYS: usize = 64;

/// The entries of one capacity domain, or of one hot key taken out of it.
pub(super) struct Line {
    pub(super) name: LineName,
    pub(super) pacer: SharedPacer,
    ready: BTreeSet<Id>,
    ready_cost: f64,
    pub(super) in_flight: f64,
    pub(super) heat: Heat,
    pub(super) accepted: f64,
    pub(super) refused: f64,
}

pub(super) enum LineName {
    Domain(Domain),
    HotKey(Option<String>),
}

impl Line {
    fn new(name: LineName, pacer: SharedPacer) -> Self {
        let (ready, heat) = (BTreeSet::new(), Heat::default());
        Self { name, pacer, ready, ready_cost: 0.0, in_flight: 0.0, heat, accepted: 0.0, refused: 0.0 }
    }
}

/// Limits on one request, beside each line's pacing.
pub(super) struct Room {
    pub(super) entries: usize,
    pub(super) bytes: usize,
    pub(super) cost: f64,
    /// Once any line is due, take all that fits.
    pub(super) unpaced: bool,
}

/// A request's entries in input order, or when to ask again (`None`: after the next event).
pub(super) type Packed = Result<Vec<Id>, Option<Instant>>;

#[derive(Default)]
pub(super) struct Queue {
    pub(super) lines: Vec<Line>,
    by_domain: HashMap<Domain, usize>,
    /// Runs of entries share a domain, which saves hashing its name.
    last_used: usize,
    hot_keys: HashMap<(usize, u64), usize>,
    backing_off: BinaryHeap<Reverse<(Instant, Id)>>,
    /// Groups that go exactly as they are, and before anything else: the halves of an invalid batch, and
    /// what is left of a batch whose keys are unknown.
    pinned: VecDeque<(Instant, Vec<Id>)>,
    ready: usize,
    ready_bytes: usize,
}

impl Queue {
    /// The entries and bytes that could go now.
    pub(super) fn ready_size(&self) -> (usize, usize) {
        (self.ready, self.ready_bytes)
    }

    pub(super) fn has_pinned(&self) -> bool {
        !self.pinned.is_empty()
    }

    pub(super) fn is_backing_off(&self) -> bool {
        !self.backing_off.is_empty()
    }

    pub(super) fn take_backing_off(&mut self) -> HashMap<Id, Instant> {
        self.backing_off.drain().map(|Reverse((until, id))| (id, until)).collect()
    }

    pub(super) fn line_for(
        &mut self,
        domain: Domain,
        partition: Option<u64>,
        pacers: &Pacers,
        spec: &Spec,
        now: Instant,
    ) -> usize {
        let is_last = |line: &Line| matches!(&line.name, LineName::Domain(last) if *last == domain);
        if !self.lines.get(self.last_used).is_some_and(is_last) {
            self.last_used = *self.by_domain.entry(domain).or_insert_with_key(|domain| {
                self.lines.push(Line::new(LineName::Domain(domain.clone()), pacers.get(domain, spec, now)));
                self.lines.len() - 1
            });
        }
        let hot = partition.and_then(|partition| self.hot_keys.get(&(self.last_used, partition)));
        hot.copied().unwrap_or(self.last_used)
    }

    /// Gives a key its own line and pacer. The caller then moves its entries there.
    pub(super) fn isolate(
        &mut self,
        from: usize,
        partition: u64,
        name: Option<String>,
        spec: &Spec,
        now: Instant,
    ) {
        let reused = if self.hot_keys.len() < MAX_HOT_KEYS {
            None
        } else {
            let is_idle = |line: &Line| line.ready.is_empty() && line.in_flight <= 0.0;
            let Some(idle) = self.hot_keys.values().copied().filter(|line| is_idle(&self.lines[*line])).min()
            else {
                return;
            };
            self.hot_keys.retain(|_, line| *line != idle);
            Some(idle)
        };
        let mut table = lock(&self.lines[from].pacer);
        let rate = table.rate().map_or(spec.partition_rate, |rate| rate.min(spec.partition_rate));
        table.recover();
        drop(table);
        let line = Line::new(LineName::HotKey(name), Pacer::shared(spec, Some(rate), now));
        self.hot_keys.insert((from, partition), reused.unwrap_or(self.lines.len()));
        match reused {
            Some(idle) => self.lines[idle] = line,
            None => self.lines.push(line),
        }
    }

    pub(super) fn push<T>(&mut self, id: Id, entries: &Entries<T>) {
        let entry = &entries[id];
        let line = &mut self.lines[entry.line];
        line.ready.insert(id);
        line.ready_cost += entry.cost;
        self.ready += 1;
        self.ready_bytes += entry.bytes;
    }

    /// Returns whether the entry was ready.
    pub(super) fn remove<T>(&mut self, id: Id, entries: &Entries<T>) -> bool {
        let entry = &entries[id];
        let was_ready = self.lines[entry.line].ready.remove(&id);
        if was_ready {
            self.discount(entry.line, entry.cost, entry.bytes);
        }
        was_ready
    }

    pub(super) fn back_off(&mut self, id: Id, until: Instant) {
        self.backing_off.push(Reverse((until, id)));
    }

    pub(super) fn pin_first(&mut self, group: Vec<Id>, until: Instant) {
        self.pinned.push_front((until, group));
    }

    /// Readies the entries whose backoff is over, and returns when the next one's is.
    pub(super) fn release<T>(&mut self, entries: &Entries<T>, now: Instant) -> Option<Instant> {
        while let Some(&Reverse((until, id))) = self.backing_off.peek() {
            if now < until {
                return Some(until);
            }
            self.backing_off.pop();
            self.push(id, entries);
        }
        None
    }

    pub(super) fn pack<T>(&mut self, entries: &Entries<T>, room: Room, now: Instant) -> Packed {
        if let Some((until, group)) = self.pinned.front() {
            let line = &self.lines[entries[group[0]].line];
            let cost = group.iter().map(|id| entries[*id].cost).sum();
            let due = lock(&line.pacer).allowance(cost, line.in_flight, now).due.map(|due| due.max(*until));
            return self
                .pinned
                .pop_front_if(|_| due.is_some_and(|due| due <= now))
                .map(|pin| pin.1)
                .ok_or(due);
        }

        // One line that is due sets off a request, and the others add what they can afford.
        let mut oldest_first = BinaryHeap::new();
        let mut allowed = vec![0.0; self.lines.len()];
        let mut first_due = None;
        for (number, line) in self.lines.iter().enumerate() {
            let Some(&oldest) = line.ready.first() else { continue };
            let allowance = lock(&line.pacer).allowance(line.ready_cost, line.in_flight, now);
            first_due = first_due.into_iter().chain(allowance.due).min();
            allowed[number] = if room.unpaced { f64::INFINITY } else { allowance.cost };
            if allowed[number] > 0.0 {
                oldest_first.push(Reverse((oldest, number)));
            }
        }
        if first_due.is_none_or(|due| now < due) {
            return Err(first_due);
        }

        let mut ids = Vec::with_capacity(room.entries.min(self.ready));
        let (mut bytes, mut cost) = (0, 0.0);
        while let Some(Reverse((id, number))) = oldest_first.pop() {
            let entry = &entries[id];
            let is_full = ids.len() == room.entries || bytes + entry.bytes > room.bytes || cost >= room.cost;
            if is_full && !ids.is_empty() {
                break;
            }
            self.lines[number].ready.pop_first();
            self.discount(number, entry.cost, entry.bytes);
            ids.push(id);
            bytes += entry.bytes;
            cost += entry.cost;
            allowed[number] -= entry.cost;
            if let Some(&next) = self.lines[number].ready.first().filter(|_| allowed[number] > 0.0) {
                oldest_first.push(Reverse((next, number)));
            }
        }
        Ok(ids)
    }

    fn discount(&mut self, line: usize, cost: f64, bytes: usize) {
        let line = &mut self.lines[line];
        line.ready_cost = if line.ready.is_empty() { 0.0 } else { line.ready_cost - cost };
        self.ready -= 1;
        self.ready_bytes -= bytes;
    }
}
