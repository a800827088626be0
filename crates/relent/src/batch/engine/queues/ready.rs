//! The entries of one queue, oldest first.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use crate::batch::engine::entries::{Entries, Entry, Id};

/// An entry that leaves out of turn is only counted out, and skipped when it comes up. Its `times_queued` tells
/// that copy from a later one.
#[derive(Default)]
pub(super) struct Ready {
    /// Most entries arrive in input order.
    in_order: VecDeque<(Id, u32)>,
    out_of_order: BinaryHeap<Reverse<(Id, u32)>>,
    pub(super) len: usize,
    pub(super) cost: f64,
}

impl Ready {
    #[inline]
    pub(super) fn push(&mut self, id: Id, entry: &Entry) {
        (self.len, self.cost) = (self.len + 1, self.cost + entry.cost);
        self.put_back(id, entry);
    }

    /// Undoes a `pop`.
    #[inline]
    pub(super) fn put_back(&mut self, id: Id, entry: &Entry) {
        match self.in_order.back().is_none_or(|(last, _)| *last < id) {
            true => self.in_order.push_back((id, entry.times_queued)),
            false => self.out_of_order.push(Reverse((id, entry.times_queued))),
        }
    }

    pub(super) fn count_out(&mut self, entry: &Entry) {
        (self.len, self.cost) = (self.len - 1, self.cost - entry.cost);
        if self.len == 0 {
            self.cost = 0.0;
            self.in_order.clear();
            self.out_of_order.clear();
        }
    }

    /// The oldest entry. It is still counted until [`count_out`](Self::count_out).
    #[inline]
    pub(super) fn pop(&mut self, entries: &Entries) -> Option<Id> {
        loop {
            let retry = self.out_of_order.peek().map(|Reverse(retry)| retry);
            let (id, times_queued) =
                match retry.is_some_and(|retry| self.in_order.front().is_none_or(|first| retry < first)) {
                    true => self.out_of_order.pop()?.0,
                    false => self.in_order.pop_front()?,
                };
            if entries.get(id).is_some_and(|entry| entry.is_ready() && entry.times_queued == times_queued) {
                return Some(id);
            }
        }
    }

    /// Of the oldest few, the entry with the most attempts left. Probing with the same few spreads the cost over
    /// minutes, and yet a service that stays closed does exhaust them, which ends the run.
    pub(super) fn pop_for_probe(&mut self, entries: &Entries) -> Option<Id> {
        let oldest: Vec<Id> = std::iter::from_fn(|| self.pop(entries)).take(16).collect();
        let probe = oldest.iter().copied().min_by_key(|id| entries[*id].attempts);
        oldest.into_iter().filter(|id| Some(*id) != probe).for_each(|id| self.put_back(id, &entries[id]));
        probe
    }
}
