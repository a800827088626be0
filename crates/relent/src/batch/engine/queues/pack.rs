//! Chooses the entries of the next request.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use tokio::time::Instant;

use super::{CapacityQueue, QueueKind, Queues};
use crate::batch::engine::entries::{Entries, Entry, Id};
use crate::batch::engine::ordering::Ordering;
use crate::batch::pacing::{Allowance, Demand};

/// Limits on one request, beside each queue's pacing.
#[derive(Clone, Copy)]
pub(in crate::batch::engine) struct Room {
    pub(in crate::batch::engine) entries: usize,
    pub(in crate::batch::engine) cost: f64,
    /// The calls that the run may start now, this one included.
    pub(in crate::batch::engine) free_calls: usize,
    /// Once any queue is due, each may take its burst.
    pub(in crate::batch::engine) may_burst: bool,
}

pub(in crate::batch::engine) enum Packed {
    /// In input order.
    Request(Vec<Id>),
    /// Until this time, or the next event.
    Wait(Option<Instant>),
}

/// What one queue may put in the request.
#[derive(Clone, Copy, Default)]
struct Offer {
    cost: f64,
    burst: f64,
    is_probe: bool,
    /// For a table: the cost that its keys' pacers allow, and when the first of them is due.
    keys_cost: f64,
    keys_due: Option<Instant>,
    /// For a table: the cost that is ready in its keys' queues, which it will have to take too.
    keys_ready: f64,
}

impl Queues {
    /// The caller takes the entries out of their queues.
    pub(in crate::batch::engine) fn pack(
        &mut self,
        entries: &Entries,
        ordering: &Ordering,
        room: Room,
        unsettled: u64,
        now: Instant,
    ) -> Packed {
        if !self.groups.is_empty() {
            return self.next_group(entries, now);
        }
        // One queue that is due sets off a request, and the others add what they can afford.
        let (mut offers, due) = self.ask_pacers(unsettled, room.free_calls as f64, now);
        if due.is_none_or(|due| now < due) {
            return Packed::Wait(due);
        }
        if room.may_burst {
            offers.iter_mut().for_each(|offer| offer.cost = offer.cost.max(offer.burst));
        }
        let ids = self.fill(&mut offers, entries, ordering, room);
        if ids.is_empty() {
            Packed::Wait(Some(now + std::time::Duration::from_millis(1)))
        } else {
            Packed::Request(ids)
        }
    }

    fn next_group(&mut self, entries: &Entries, now: Instant) -> Packed {
        let group = &self.groups[0];
        let (home, mut due) = (entries[group.ids[0]].route.home, group.not_before);
        let is_asking = !group.is_paid_for && due <= now;
        for (number, queue) in self.queues.iter_mut().enumerate() {
            if is_asking && number == home {
                let cost = group.ids.iter().map(|id| entries[*id].cost).sum();
                let demand = Demand { request: cost, load: cost, free_calls: 1.0 };
                due = queue.pacer.ask(demand, &mut queue.place, &self.waker, now).due;
            } else {
                queue.pacer.leave(&mut queue.place, now);
            }
        }
        self.groups
            .pop_front_if(|_| due <= now)
            .map_or(Packed::Wait(Some(due)), |group| Packed::Request(group.ids))
    }

    /// Each queue's offer, and when the first is due.
    fn ask_pacers(&mut self, unsettled: u64, free_calls: f64, now: Instant) -> (Vec<Offer>, Option<Instant>) {
        let (mut offers, mut first_due) = (vec![Offer::default(); self.queues.len()], None);
        let (waker, max_entries) = (&self.waker, self.limits.max_entries as f64);
        let one_request =
            |queue: &CapacityQueue| queue.ready.cost * (max_entries / queue.ready.len as f64).min(1.0);
        // The entries that are ready stand for the rest.
        let load_per_ready = unsettled as f64 / self.ready.max(1) as f64;
        let ask = |queue: &mut CapacityQueue, request: f64, keys_ready: f64| {
            let demand =
                Demand { request, load: (queue.ready.cost + keys_ready) * load_per_ready, free_calls };
            let allowance = (request > 0.0).then(|| queue.pacer.ask(demand, &mut queue.place, waker, now));
            if allowance.is_none() {
                queue.pacer.leave(&mut queue.place, now);
            }
            allowance
        };
        for (number, queue) in self.queues.iter_mut().enumerate() {
            let QueueKind::Key { home, .. } = queue.kind else { continue };
            let waiting = one_request(queue);
            let Some(Allowance { cost, burst, due, is_probe }) = ask(queue, waiting, 0.0) else { continue };
            offers[number] = Offer { cost, burst, is_probe, ..Offer::default() };
            offers[home].keys_ready += queue.ready.cost;
            offers[home].keys_cost += if due <= now { waiting } else { 0.0 };
            offers[home].keys_due = offers[home].keys_due.into_iter().chain([due]).min();
        }
        for (queue, offer) in self.queues.iter_mut().zip(&mut offers) {
            if matches!(queue.kind, QueueKind::Key { .. }) {
                continue;
            }
            let allowance =
                ask(queue, one_request(queue).max(offer.keys_cost.min(max_entries)), offer.keys_ready);
            (offer.cost, offer.burst, offer.is_probe) =
                allowance.map_or((0.0, 0.0, false), |it| (it.cost, it.burst, it.is_probe));
            let keys_due = offer.keys_due.filter(|due| now < *due);
            first_due = [first_due, allowance.map(|it| it.due), keys_due].into_iter().flatten().min();
        }
        (offers, first_due)
    }

    /// Each queue gets a share of the request in proportion to its backlog. For mixed input that comes to input
    /// order, and for input that is sorted by key it lets the keys run side by side and finish together.
    fn fill(&mut self, offers: &mut [Offer], entries: &Entries, ordering: &Ordering, room: Room) -> Vec<Id> {
        let home_of = |number: usize, queue: &CapacityQueue| {
            if let QueueKind::Key { home, .. } = queue.kind { home } else { number }
        };
        let can_go = |number: usize, queue: &CapacityQueue, offers: &[Offer]| {
            queue.ready.len > 0 && offers[number].cost > 0.0 && offers[home_of(number, queue)].cost > 0.0
        };
        // The bits of numbers that are not negative sort as the numbers do.
        let mut next: BinaryHeap<Reverse<(u64, usize)>> = (self.queues.iter().enumerate())
            .filter(|(number, queue)| can_go(*number, queue, offers))
            .map(|(number, queue)| Reverse((queue.lead.to_bits(), number)))
            .collect();
        let mut ids = Vec::with_capacity(room.entries.min(self.ready));
        let (mut bytes, mut cost, mut least_lead) = (0, 0.0, 0.0);
        let (mut shards, mut without_shard) = (BTreeSet::new(), 0);
        let mut last = None;
        while ids.len() < room.entries
            && self.limits.aggregation.is_none_or(|limits| shards.len() + without_shard < limits.max_shards)
            && (cost < room.cost || ids.is_empty())
            && let Some(Reverse((_, number))) = push_and_pop(&mut next, last.take())
        {
            let queue = &mut self.queues[number];
            let home = home_of(number, queue);
            if !can_go(number, queue, offers) {
                continue;
            }
            let is_probe = offers[number].is_probe || offers[home].is_probe;
            let popped = if is_probe { queue.ready.pop_for_probe(entries) } else { queue.ready.pop(entries) };
            let Some(id) = popped else { continue };
            let entry = &entries[id];
            if bytes + entry.bytes > self.limits.max_bytes || entry.goes_alone && !ids.is_empty() {
                queue.ready.put_back(id, entry);
                break;
            }
            ids.push(id);
            (bytes, cost, least_lead) = (bytes + entry.bytes, cost + entry.cost, queue.lead);
            offers[home].cost -= entry.cost;
            offers[number].cost -= if number == home { 0.0 } else { entry.cost };
            if entry.goes_alone {
                break;
            }
            match self.limits.aggregation {
                Some(limits) if matches!(queue.kind, QueueKind::Shard(_)) => {
                    shards.insert(number);
                    let room = Room {
                        entries: room.entries - ids.len(),
                        cost: offers[number].cost.min(room.cost - cost),
                        ..room
                    };
                    let max_bytes =
                        limits.max_key_bytes.saturating_sub(entry.bytes).min(self.limits.max_bytes - bytes);
                    for (id, follower) in followers(entry, entries, ordering, room, max_bytes) {
                        ids.push(id);
                        (bytes, cost) = (bytes + follower.bytes, cost + follower.cost);
                        offers[number].cost -= follower.cost;
                    }
                }
                _ => without_shard += 1,
            }
            // The floor lets a queue with little left finish, so that the checkpoint moves on.
            queue.lead += 1.0 / queue.ready.len.max(self.ready / 64) as f64;
            last = Some(Reverse((queue.lead.to_bits(), number)));
        }
        self.queues.iter_mut().for_each(|queue| queue.lead = (queue.lead - least_lead).max(0.0));
        ids.sort_unstable_by_key(|id| id.index);
        ids
    }
}

/// It leaves the heap alone while `item` stays on top, as the only queue of most runs does.
fn push_and_pop<T: Ord>(heap: &mut BinaryHeap<T>, item: Option<T>) -> Option<T> {
    let Some(item) = item else { return heap.pop() };
    match heap.peek_mut() {
        Some(mut top) if *top > item => Some(std::mem::replace(&mut *top, item)),
        _ => Some(item),
    }
}

/// The entries that wait behind `leader` for their key's turn, and can go in one record with it.
fn followers<'a>(
    leader: &'a Entry,
    entries: &'a Entries,
    ordering: &'a Ordering,
    room: Room,
    max_bytes: usize,
) -> impl Iterator<Item = (Id, &'a Entry)> {
    let (mut bytes, mut cost) = (0, 0.0);
    ordering.waiting(leader.key).take(room.entries).map(|id| (id, &entries[id])).take_while(
        move |(_, entry)| {
            let is_affordable = cost < room.cost;
            (bytes, cost) = (bytes + entry.bytes, cost + entry.cost);
            is_affordable
                && bytes <= max_bytes
                && entry.route.home == leader.route.home
                && entry.refusal.is_none()
        },
    )
}
