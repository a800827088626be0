//! The entries that a run holds, stored once and referred to by [`Id`] everywhere else.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use super::Failure;
use super::service::{Detail, Lane};
use crate::Cause;

/// Sorts in input order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Id {
    pub(super) index: usize,
    slot: usize,
}

pub(super) struct Entry<T> {
    pub(super) index: usize,
    pub(super) item: T,
    pub(super) target: usize,
    pub(super) lane: Lane,
    pub(super) line: usize,
    pub(super) partition: Option<u64>,
    pub(super) bytes: usize,
    pub(super) cost: f64,
    pub(super) invalid: Option<&'static str>,
    pub(super) sent: bool,
    /// It is counted among those that an earlier write may land on top of.
    pub(super) maybe_reordered: bool,
    pub(super) attempts: u32,
    /// Transmissions that may have applied it. Nothing lowers this.
    pub(super) doubts: u32,
    /// Its cause, should the run stop while it is held.
    pub(super) held_for: Option<Cause>,
    /// The calls made when a request with it was first called invalid.
    pub(super) rejected_after: Option<u64>,
    pub(super) delay: Duration,
    pub(super) detail: Option<Detail>,
}

impl<T> Entry<T> {
    pub(super) fn into_failure(self, cause: Cause) -> Failure<T> {
        let Self { index, item, attempts, doubts, detail, .. } = self;
        Failure { index, item, cause, attempts, may_have_applied: doubts > 0, detail }
    }
}

pub(super) struct Entries<T> {
    slots: Vec<Option<Entry<T>>>,
    free: Vec<usize>,
    bytes: usize,
}

impl<T> Entries<T> {
    pub(super) fn new() -> Self {
        Self { slots: Vec::new(), free: Vec::new(), bytes: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn insert(&mut self, entry: Entry<T>) -> Id {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        let id = Id { index: entry.index, slot };
        self.bytes += entry.bytes;
        self.slots[slot] = Some(entry);
        id
    }

    pub(super) fn remove(&mut self, id: Id) -> Entry<T> {
        let entry = self.slots[id.slot].take().expect("an entry settles once");
        self.free.push(id.slot);
        self.bytes -= entry.bytes;
        entry
    }

    /// In input order.
    pub(super) fn ids(&self) -> Vec<Id> {
        let held =
            |(slot, entry): (usize, &Option<Entry<T>>)| Some(Id { index: entry.as_ref()?.index, slot });
        let mut ids: Vec<Id> = self.slots.iter().enumerate().filter_map(held).collect();
        ids.sort_unstable();
        ids
    }
}

impl<T> Index<Id> for Entries<T> {
    type Output = Entry<T>;

    fn index(&self, id: Id) -> &Entry<T> {
        self.slots[id.slot].as_ref().expect("ids are dropped with their entries")
    }
}

impl<T> IndexMut<Id> for Entries<T> {
    fn index_mut(&mut self, id: Id) -> &mut Entry<T> {
        self.slots[id.slot].as_mut().expect("ids are dropped with their entries")
    }
}
