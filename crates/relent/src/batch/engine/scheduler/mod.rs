//! Every decision of a batch run. It does no I/O, is given the time, and knows entries only by their ids.
//!
//! This file takes entries in, `dispatch` picks the next request, and `settle` acts on its reply. Both of those
//! use `retries` to decide what becomes of an entry that did not succeed. `shedding` gives up entries that wait.

mod dispatch;
mod retries;
mod settle;
mod shedding;
#[cfg(test)]
mod tests;

use rand::rngs::SmallRng;
use tokio::time::Instant;

pub(super) use self::dispatch::Next;
pub(super) use self::settle::Reply;
use super::advice::Adviser;
use super::backlog::{Backlog, OnTurn, Sinks};
use super::entries::Id;
use super::ledger::Failed;
use super::outage::Outages;
use super::stop::RunKind;
use super::suspects::Suspects;
use crate::Cause;
use crate::batch::api::{BatchError, Changed, EntryInfo, KnownKeys, Limits};
use crate::batch::pacing::{Place, RequestCost, Waker};
use crate::batch::report::{Stop, Tag};
use crate::batch::settings::Settings;
use crate::batch::status::Load;
use crate::batch::{Failure, Report, StopReason};
use crate::retry::breaker::Permit;
use crate::retry::deadline::later;

/// A run of no more requests than this does not probe until it has been answered. It makes only the requests that
/// the bare SDK would, which is what a test against a failing wire counts on.
const SMALL_RUN: usize = 8;
/// Entries that are read long before they are sent have left the processor's cache by then.
const READ_AHEAD: usize = 512;
/// A list is in memory already, and the more we see of it, the less a hot key or shard holds up. So its buffer is this
/// many times a stream's, at a few hundred bytes for each entry.
const LIST_BUFFERS: usize = 8;
/// It is larger still while a few keys fill it, as in sorted input. Each further key that comes up can go beside them.
const SORTED_LIST_BUFFERS: usize = 32;

/// The scheduler's way to ask the adapter about the entry in a slot.
pub(super) trait Describe {
    /// `None` while the entry is in flight, and once its whole request has succeeded.
    fn describe(&mut self, slot: usize) -> Option<&EntryInfo>;
    fn partition_name(&self, slot: usize) -> Option<String>;
    fn known_keys(&self) -> KnownKeys;
    fn shard_count(&self) -> usize;
}

/// One call to the adapter, from its dispatch until it settles.
pub(super) struct Request {
    pub(super) ids: Vec<Id>,
    /// The most attempts that any of its entries has used.
    pub(super) attempts_used: u32,
    /// The most transmissions that the client may make of it.
    pub(super) allowance: u32,
    /// Whether the client may retry a throttle by itself. It would do so outside the pacing.
    pub(super) client_retries_throttles: bool,
    cost: RequestCost,
    number: u64,
    bytes: usize,
    sent_at: Instant,
    permit: Option<Permit>,
    /// Its one entry was rejected before, and the service has accepted others since.
    is_retrial: bool,
}

#[derive(Default)]
struct Calls {
    made: u64,
    in_flight: usize,
    bytes_in_flight: usize,
    /// The calls up to this number were in flight when the shards last changed.
    made_before_resharding: u64,
    last_sent: Option<Instant>,
}

pub(super) struct Scheduler {
    limits: Limits,
    settings: Settings,
    backlog: Backlog,
    calls: Calls,
    outages: Outages,
    suspects: Suspects,
    adviser: Adviser,
    rng: SmallRng,
    began: Instant,
    linger_until: Instant,
    idle_since: Option<Instant>,
    /// A look-up changed the keys. The entries take their new ones once none is in flight.
    has_stale_keys: bool,
    /// It was throttled while many runs wait. Those of one request make no look-up, so it finds the keys for them.
    looks_up_for_others: bool,
    /// This run's place among those that wait on the caller's ceiling.
    ceiling_place: Place,
    /// Half the size of an invalid request whose entries went back to wait for a look-up.
    next_request_size: Option<usize>,
    /// For the log.
    last_throttle: Option<BatchError>,
    /// The adapter wants nothing sent before its look-up is done.
    pub(super) is_held_up: bool,
}

impl Scheduler {
    pub(super) fn new(
        limits: Limits,
        mut settings: Settings,
        kind: RunKind,
        sinks: Sinks,
        now: Instant,
    ) -> Self {
        settings.retry.idempotent = limits.idempotent;
        Self {
            backlog: Backlog::new(&limits, &settings, kind, sinks, now),
            calls: Calls::default(),
            outages: Outages::new(settings.retry.policy.clone(), settings.shed_after.is_some()),
            suspects: Suspects::default(),
            adviser: Adviser::default(),
            rng: settings.retry.policy.rng(),
            began: now,
            linger_until: now,
            idle_since: None,
            has_stale_keys: false,
            looks_up_for_others: false,
            ceiling_place: Place::default(),
            next_request_size: None,
            last_throttle: None,
            is_held_up: false,
            limits,
            settings,
        }
    }

    #[inline(always)]
    pub(super) fn wants_input(&self) -> bool {
        let Backlog { stop, queues, .. } = &self.backlog;
        let read_ahead = self.limits.max_entries.saturating_mul(SMALL_RUN + 1).max(READ_AHEAD);
        !stop.input_ended()
            && !stop.is_stopped()
            && self.buffer_has_room()
            && (self.settings.coalesce
                || self.limits.read_only
                || self.is_endless()
                || !queues.has_plenty(read_ahead))
    }

    /// Wakes the run when it may be its turn at a pacer that other runs use too.
    pub(super) fn waker(&self) -> Waker {
        self.backlog.queues.waker.clone()
    }

    pub(super) fn admit(&mut self, slot: usize, tag: Option<Tag>, items: &mut dyn Describe, now: Instant) {
        self.backlog.now = now;
        tag.into_iter().for_each(|tag| self.backlog.ledger.tag_next(tag));
        let was_empty = self.backlog.queues.ready_size().0 == 0;
        let id = self.insert(slot, items);
        self.backlog.join(id, OnTurn::Send);
        if was_empty && self.backlog.queues.ready_size().0 > 0 {
            self.linger_until = later(now, self.settings.linger);
        }
    }

    pub(super) fn admit_error(&mut self, error: BatchError, is_fatal: bool) {
        self.backlog.insert_input_error(error, is_fatal);
    }

    pub(super) fn end_input(&mut self) {
        self.backlog.stop.record_end_of_input();
    }

    /// Whether sending must wait for a look-up of the keys.
    pub(super) fn needs_keys(&self) -> bool {
        let is_needed = self.backlog.ordering.needs_key_check()
            || self.looks_up_for_others
            || self.backlog.awaits_look_up() && !self.is_only_request(0);
        is_needed && !self.has_stale_keys && !self.is_stopped()
    }

    /// Whether keys that another run has found would do. A run of one request needs none for its order, but with them it
    /// does not wait behind another's hot key.
    pub(super) fn may_adopt_keys(&self) -> bool {
        self.looks_up_for_others || self.backlog.awaits_look_up() && self.is_only_request(0)
    }

    pub(super) fn may_look_up(&self) -> bool {
        !self.is_finished() && (self.needs_keys() || self.is_held_up || !self.is_small_and_unanswered())
    }

    /// Takes in what a look-up found.
    pub(super) fn learn(&mut self, changed: Changed, items: &mut dyn Describe, now: Instant) {
        (self.backlog.now, self.looks_up_for_others) = (now, false);
        self.backlog.ordering.set_known_keys(items.known_keys());
        self.adviser.open_shards = items.shard_count();
        match changed {
            Changed::Nothing => {}
            Changed::Keys => self.has_stale_keys = true,
            Changed::Shards => {
                self.calls.made_before_resharding = self.calls.made;
                self.reroute(&self.backlog.entries.ids(), items);
            }
        }
    }

    pub(super) fn stop(&mut self, reason: StopReason, error: Option<BatchError>) {
        self.backlog.stop.stop(reason, error);
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.backlog.stop.is_stopped()
    }

    /// Whether no entry can settle any more. Failures may still wait for a sink.
    pub(super) fn is_finished(&self) -> bool {
        self.calls.in_flight == 0 && (self.is_stopped() || !self.backlog.has_work_left())
    }

    pub(super) fn next_for_sink(&self) -> Option<&Failed> {
        self.backlog.ledger.next_for_sink()
    }

    pub(super) fn record_delivery(&mut self) -> Option<Failed> {
        self.backlog.ledger.record_delivery()
    }

    pub(super) fn take_superseded(&mut self) -> Vec<(Id, Id)> {
        std::mem::take(&mut self.backlog.superseded)
    }

    /// The entries that would be lost if the run were dropped now.
    pub(super) fn unsettled(&self) -> u64 {
        let ledger = &self.backlog.ledger;
        let known = if let RunKind::List(len) = self.backlog.stop.kind() { len } else { ledger.opened() };
        known as u64 - ledger.report.succeeded - ledger.report.dead_lettered
    }

    pub(super) fn is_endless(&self) -> bool {
        self.backlog.stop.kind() == RunKind::Endless
    }

    pub(super) fn load(&self) -> Load {
        let entries = &self.backlog.entries;
        let oldest = entries.from(0).next().map(|id| entries[id].arrived);
        Load { queued: entries.len(), in_flight: self.calls.in_flight, oldest }
    }

    pub(super) fn target_names(&self) -> Option<std::sync::Arc<str>> {
        self.backlog.queues.target_names()
    }

    pub(super) fn last_failure(&self) -> Option<&Failed> {
        self.backlog.ledger.last_failure.as_ref()
    }

    pub(super) fn last_throttle(&self) -> Option<&BatchError> {
        self.last_throttle.as_ref()
    }

    /// When the outage began, and its latest error. A rejection is none: it fails its entries, and is told as that.
    pub(super) fn outage(&self) -> Option<(Instant, &BatchError)> {
        self.outages.current().filter(|(_, error)| error.class() != crate::Class::Permanent)
    }

    pub(super) fn report(&mut self, now: Instant) -> &Report {
        self.backlog.ledger.report.elapsed = now - self.began;
        &self.backlog.ledger.report
    }

    /// Gives up all that is held. `unpulled` has the slots of the rest of the input, where that is known.
    pub(super) fn finish(
        &mut self,
        unpulled: Option<Vec<usize>>,
        now: Instant,
    ) -> (Report, Vec<Failed>, Option<Stop>) {
        self.backlog.abandon_all();
        let whole_input_seen = self.backlog.stop.input_ended() || unpulled.is_some();
        for slot in unpulled.into_iter().flatten() {
            let index = self.backlog.ledger.open();
            let failure = Failure::new(index, Id { index, slot }, Cause::NotSent);
            self.backlog.ledger.keep(Failed::Entry(failure), 0);
        }
        self.update_advice();
        let report = self.report(now).clone();
        // A stop that came after the last entry succeeded cost nothing.
        let stop = self.backlog.stop.take_reason().filter(|_| report.failed > 0 || !whole_input_seen);
        (report, self.backlog.ledger.take_failures(), stop)
    }

    #[inline]
    fn insert(&mut self, slot: usize, items: &mut dyn Describe) -> Id {
        let id = self.backlog.insert(slot, items.describe(slot).expect("a new entry is not in flight"));
        self.sample_key(id, items);
        if self.settings.coalesce {
            // The entry may be the first for its table, whose key has not been checked.
            self.backlog.ordering.set_known_keys(items.known_keys());
        }
        id
    }

    #[inline(always)]
    fn sample_key(&mut self, id: Id, items: &dyn Describe) {
        let Backlog { queues, entries, now, .. } = &mut self.backlog;
        queues.sample(&entries[id], || items.partition_name(id.slot), *now);
    }

    fn reroute(&mut self, ids: &[Id], items: &mut dyn Describe) {
        for &id in ids {
            items.describe(id.slot).into_iter().for_each(|info| self.backlog.reroute(id, info));
        }
    }

    fn update_advice(&mut self) {
        let Backlog { ledger, queues, .. } = &mut self.backlog;
        ledger.report.advice = self.adviser.advice(&ledger.report, queues.all());
    }

    #[inline]
    fn buffer_has_room(&self) -> bool {
        let Backlog { entries, ledger, stop, queues, .. } = &self.backlog;
        let (failures, failure_bytes) = ledger.sink_backlog();
        let (held, limit) = (entries.len() + failures, self.settings.max_buffered_entries);
        match stop.kind() {
            RunKind::List(_) => {
                held / LIST_BUFFERS < limit
                    || held / SORTED_LIST_BUFFERS < limit
                        && queues.is_held_up_by_keys(self.adviser.open_shards)
            }
            _ => held < limit && entries.memory() + failure_bytes < self.settings.max_buffered_bytes,
        }
    }

    /// Whether the whole input is here and fits the first request, give or take `spare_bytes`.
    fn is_only_request(&self, spare_bytes: usize) -> bool {
        self.calls.made == 0
            && self.backlog.stop.input_ended()
            && self.settings.ceiling.is_none()
            && self.backlog.entries.len() <= self.limits.max_entries
            && self.backlog.queues.ready_size().1 <= self.limits.max_bytes + spare_bytes
    }

    fn is_small_and_unanswered(&self) -> bool {
        !self.outages.was_ever_answered()
            && self.backlog.stop.input_ended()
            && self.backlog.entries.len() <= self.limits.max_entries.saturating_mul(SMALL_RUN)
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.settings
            .ceiling
            .iter()
            .for_each(|ceiling| ceiling.leave(&mut self.ceiling_place, Instant::now()));
    }
}
