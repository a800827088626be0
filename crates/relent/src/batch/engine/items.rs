//! The caller's entries themselves. Everything below the driver knows them only by [`Id`].

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::entries::Id;
use super::scheduler::Describe;
use crate::batch::Failure;
use crate::batch::api::{BatchApi, BatchError, EntryInfo, KnownKeys, Limits, LookUps};
use crate::batch::input::Input;
use crate::batch::producer::Ticket;
use crate::batch::report::Tag;

pub(super) struct Items<A: BatchApi> {
    pub(super) api: Arc<A>,
    limits: Limits,
    slots: Vec<Slot<A>>,
    free: Vec<usize>,
    /// Filled in afresh for each entry.
    info: EntryInfo,
}

struct Slot<A: BatchApi> {
    /// `None` while it is lent to a request. One that succeeds whole does not give it back.
    entry: Option<A::Entry>,
    tag: Option<Tag>,
    ticket: Option<Ticket<A::Output>>,
}

impl<A: BatchApi> Items<A> {
    pub(super) fn new(api: Arc<A>, limits: Limits) -> Self {
        Self { api, limits, slots: Vec::new(), free: Vec::new(), info: EntryInfo::default() }
    }

    /// Returns its slot.
    #[inline(always)]
    pub(super) fn insert(&mut self, Input { entry, tag, ticket }: Input<A::Entry, A::Output>) -> usize {
        let free = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot { entry: None, tag: None, ticket: None });
            self.slots.len() - 1
        });
        let slot = &mut self.slots[free];
        (slot.entry, slot.tag, slot.ticket) = (Some(entry), tag, ticket);
        free
    }

    pub(super) fn target(&self) -> Option<Arc<str>> {
        self.limits.subject.target.clone()
    }

    /// The writer's target, or else the table that the entry names.
    pub(super) fn target_of(&mut self, id: Id) -> Option<Arc<str>> {
        self.target().or_else(|| {
            Some(&*self.describe(id.slot)?.capacity_key).filter(|key| !key.is_empty()).map(Arc::from)
        })
    }

    /// The failure with a copy of its entry, for a sink that may not accept it.
    pub(super) fn copy_failure(&mut self, failure: Failure<Id>) -> Failure<A::Entry> {
        let target = self.target_of(failure.item);
        let Slot { entry, tag, .. } = &self.slots[failure.item.slot];
        failure.with_item(entry.clone().expect("a failed entry is not in flight"), tag.clone(), target)
    }

    pub(super) fn lend(&mut self, ids: &[Id]) -> Vec<A::Entry> {
        ids.iter()
            .map(|id| self.slots[id.slot].entry.take().expect("an entry is in one request at a time"))
            .collect()
    }

    pub(super) fn take_back(&mut self, ids: &[Id], entries: Vec<A::Entry>) {
        ids.iter().zip(entries).for_each(|(id, entry)| self.slots[id.slot].entry = Some(entry));
    }

    /// Frees the slot of an entry that succeeded.
    #[inline]
    pub(super) fn discard(&mut self, id: Id) -> Option<Ticket<A::Output>> {
        let slot = self.free_slot(id);
        (slot.entry, slot.tag) = (None, None);
        slot.ticket.take()
    }

    pub(super) fn remove(&mut self, id: Id) -> Input<A::Entry, A::Output> {
        let slot = self.free_slot(id);
        Input {
            entry: slot.entry.take().expect("an entry leaves the run once"),
            tag: slot.tag.take(),
            ticket: slot.ticket.take(),
        }
    }

    /// The caller empties it.
    #[inline]
    fn free_slot(&mut self, id: Id) -> &mut Slot<A> {
        self.free.push(id.slot);
        &mut self.slots[id.slot]
    }
}

impl<A: BatchApi> Describe for Items<A> {
    fn describe(&mut self, slot: usize) -> Option<&EntryInfo> {
        let (api, entry) = (&self.api, self.slots[slot].entry.as_ref()?);
        self.info.fill(&self.limits, |info| {
            catch_unwind(AssertUnwindSafe(|| api.describe(entry, info))).unwrap_or_else(|_| {
                Err(BatchError::local("the adapter panicked while it described the entry"))
            })
        });
        Some(&self.info)
    }

    fn known_keys(&self) -> KnownKeys {
        self.api.look_ups().map_or(KnownKeys::Exact, LookUps::keys)
    }

    fn shard_count(&self) -> usize {
        self.api.look_ups().map_or(0, LookUps::shard_count)
    }

    fn partition_name(&self, slot: usize) -> Option<String> {
        self.api.partition_name(self.slots[slot].entry.as_ref()?)
    }
}
