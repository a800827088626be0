//! What the scheduler knows of each entry that has not settled.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use tokio::time::Instant;

use crate::Cause;
use crate::batch::api::{BatchError, EntryInfo, OrderKey};

/// Names an entry. Ids sort in input order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Id {
    /// Its position in the input.
    pub(super) index: usize,
    /// Where it is stored. A slot is used again once its entry has left the run.
    pub(super) slot: usize,
}

/// Where an entry is on its way. `Backlog::set_state` makes every change.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum State {
    /// It is new, or another entry with its key goes first.
    Waiting,
    /// It is in its queue, and goes when pacing allows.
    Ready,
    BackingOff {
        until: Instant,
        early_end: Option<EarlyEnd>,
    },
    /// It is in a group that must go as one request.
    Grouped,
    InFlight,
    /// The client gave up on it, for this cause, and it waits for the outage to end.
    Held(Cause),
    /// It was rejected alone, and waits for evidence that the fault is its own.
    Suspect,
}

/// What ends a backoff before its time. Nothing does while the service is closed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum EarlyEnd {
    /// Another entry finds the service open again. Sleeping through a short opening would cost many more attempts.
    Opening,
    /// The run has nothing else to send. Waiting does not cure a throttle that came by chance, and would only delay the end.
    IdleRun,
}

impl EarlyEnd {
    /// How often the entry checks for it: soon enough to go early in a short opening. A backoff that is no longer than this
    /// runs its course.
    pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(150);
}

/// Which capacity an entry draws on.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Route {
    /// The number of its table or stream.
    pub(super) target: usize,
    /// The queue of its table or shard.
    pub(super) home: usize,
    /// The queue that it last waited in: `home`, unless its partition key is hot.
    pub(super) queue: usize,
    pub(super) partition: Option<u64>,
}

pub(super) struct Entry {
    index: usize,
    pub(super) arrived: Instant,
    pub(super) state: State,
    pub(super) key: OrderKey,
    pub(super) route: Route,
    pub(super) times_queued: u32,
    pub(super) bytes: usize,
    pub(super) memory: usize,
    pub(super) cost: f64,
    pub(super) goes_alone: bool,
    /// The adapter's reason not to send it at all.
    pub(super) refusal: Option<BatchError>,
    pub(super) was_sent: bool,
    /// It is counted among those that an earlier write may land on top of.
    pub(super) maybe_reordered: bool,
    pub(super) attempts: u32,
    /// Transmissions that may have applied it. Nothing lowers this.
    pub(super) doubts: u32,
    /// How many calls had been made when a request with it was first rejected for an unknown reason.
    pub(super) rejected_after: Option<u64>,
    pub(super) last_delay: Duration,
    pub(super) last_error: Option<BatchError>,
}

impl Entry {
    pub(super) fn is_ready(&self) -> bool {
        self.state == State::Ready
    }
}

#[derive(Default)]
pub(super) struct Entries {
    slots: Vec<Option<Entry>>,
    /// In input order. It may still have entries that have left, but not at its front.
    arrivals: VecDeque<Id>,
    len: usize,
    memory: usize,
}

impl Entries {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn memory(&self) -> usize {
        self.memory
    }

    pub(super) fn get(&self, id: Id) -> Option<&Entry> {
        self.slots[id.slot].as_ref().filter(|entry| entry.index == id.index)
    }

    #[inline]
    pub(super) fn insert(&mut self, id: Id, info: &EntryInfo, route: Route, now: Instant) {
        if self.arrivals.len() > self.len * 2 + 64 {
            self.arrivals = self.ids().into();
        }
        self.arrivals.push_back(id);
        if self.slots.len() <= id.slot {
            self.slots.resize_with(id.slot + 1, || None);
        }
        let memory = info.bytes.max(info.memory);
        (self.len, self.memory) = (self.len + 1, self.memory + memory);
        debug_assert!(self.slots[id.slot].is_none(), "a slot holds one entry at a time");
        // Unlike an assignment, this builds the entry in place.
        self.slots[id.slot].get_or_insert_with(|| Entry {
            index: id.index,
            arrived: now,
            goes_alone: info.goes_alone,
            state: State::Waiting,
            key: info.order_key,
            route,
            bytes: info.bytes,
            memory,
            times_queued: 0,
            cost: info.cost,
            refusal: info.refusal.clone(),
            was_sent: false,
            maybe_reordered: false,
            attempts: 0,
            doubts: 0,
            rejected_after: None,
            last_delay: Duration::ZERO,
            last_error: None,
        });
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, id: Id) {
        (self.len, self.memory) = (self.len - 1, self.memory - self[id].memory);
        self.slots[id.slot] = None;
        // The first arrival is always still here, so the front needs tidying only when that one leaves.
        if self.arrivals.pop_front_if(|first| *first == id).is_none() {
            return;
        }
        while self.arrivals.front().is_some_and(|id| self.get(*id).is_none()) {
            self.arrivals.pop_front();
        }
    }

    /// In input order.
    pub(super) fn ids(&self) -> Vec<Id> {
        self.from(0).collect()
    }

    /// In input order, from this index on.
    pub(super) fn from(&self, index: usize) -> impl Iterator<Item = Id> {
        let first = self.arrivals.partition_point(|id| id.index < index);
        self.arrivals.range(first..).copied().filter(|id| self.get(*id).is_some())
    }
}

impl Index<Id> for Entries {
    type Output = Entry;

    #[inline]
    fn index(&self, id: Id) -> &Entry {
        self.slots[id.slot].as_ref().expect("ids are dropped with their entries")
    }
}

impl IndexMut<Id> for Entries {
    #[inline]
    fn index_mut(&mut self, id: Id) -> &mut Entry {
        self.slots[id.slot].as_mut().expect("ids are dropped with their entries")
    }
}
