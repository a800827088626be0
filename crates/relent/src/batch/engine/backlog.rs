//! The entries that a run holds, and every move from one state to the next.

use std::time::Duration;

use tokio::time::Instant;

use super::entries::{EarlyEnd, Entries, Entry, Id, State};
use super::ledger::{Failed, Ledger};
use super::ordering::{Ordering, Place};
use super::queues::{Group, Queues};
use super::stop::{RunKind, StopRules};
use crate::Cause;
use crate::batch::api::{BatchError, Blame, EntryInfo, Limits, OrderKey};
use crate::batch::settings::Settings;
use crate::batch::{Failure, InputError};
use crate::retry::deadline::later;

/// Which kinds of failure have a sink.
#[derive(Clone, Copy)]
pub(super) struct Sinks {
    pub(super) entries: bool,
    pub(super) input_errors: bool,
}

/// What an entry does when it gets its key's turn.
#[derive(Clone, Copy)]
pub(super) enum OnTurn {
    Send,
    Enter(State),
    Fail(Cause),
}

pub(super) struct Backlog {
    pub(super) entries: Entries,
    pub(super) ordering: Ordering,
    pub(super) queues: Queues,
    pub(super) ledger: Ledger,
    pub(super) stop: StopRules,
    /// Entries that were coalesced away, each with the one that succeeded in its place. The driver empties it.
    pub(super) superseded: Vec<(Id, Id)>,
    /// The time of the event that is being handled.
    pub(super) now: Instant,
    /// An entry with no key has failed, so any later one might overtake it.
    pub(super) keyless_failed: bool,
    /// Failures that say nothing about the service: invalid entries, and failed conditions.
    pub(super) own_faults: u64,
    time_to_live: Option<Duration>,
    /// The entries before this index have been found to have expired, or have left.
    expired_before: usize,
    ready_awaiting_look_up: usize,
    limits: Limits,
    sinks: Sinks,
}

impl Backlog {
    pub(super) fn new(
        limits: &Limits,
        settings: &Settings,
        kind: RunKind,
        sinks: Sinks,
        now: Instant,
    ) -> Self {
        Self {
            entries: Entries::default(),
            ordering: Ordering::new(settings.coalesce || limits.read_only),
            queues: Queues::new(limits.clone(), settings.shared.pacers.clone()),
            ledger: Ledger::default(),
            stop: StopRules::new(kind, settings.max_invalid),
            superseded: Vec::new(),
            now,
            keyless_failed: false,
            own_faults: 0,
            time_to_live: settings.time_to_live,
            expired_before: 0,
            ready_awaiting_look_up: 0,
            limits: limits.clone(),
            sinks,
        }
    }

    pub(super) fn has_work_left(&self) -> bool {
        !self.stop.input_ended() || self.entries.len() > 0
    }

    /// Whether a ready entry has no key yet, and a look-up may find it.
    pub(super) fn awaits_look_up(&self) -> bool {
        self.ready_awaiting_look_up > 0
    }

    /// Takes in an entry, which must then [`join`](Self::join) the others with its key.
    #[inline]
    pub(super) fn insert(&mut self, slot: usize, info: &EntryInfo) -> Id {
        let id = Id { index: self.ledger.open(), slot };
        self.entries.insert(id, info, self.queues.route(info, self.now), self.now);
        self.ordering.count(self.entries[id].key);
        id
    }

    pub(super) fn insert_input_error(&mut self, error: BatchError, is_fatal: bool) {
        let failed = Failed::Input(InputError { index: self.ledger.open(), detail: error.clone() });
        if self.sinks.input_errors && !is_fatal {
            self.ledger.queue_for_sink(failed, 0);
            self.stop.record_invalid(Some(error));
        } else {
            self.ledger.keep(failed, 0);
            self.stop.record_input_error(error);
        }
    }

    #[inline(always)]
    pub(super) fn join(&mut self, id: Id, on_turn: OnTurn) {
        match (self.ordering.join(self.entries[id].key, id), on_turn) {
            (Place::Blocked, _) => self.hand_back(id, Cause::Blocked),
            (Place::HasTurn, OnTurn::Send) => self.start_turn(id),
            (Place::HasTurn, OnTurn::Enter(state)) => self.set_state(id, state),
            (Place::HasTurn, OnTurn::Fail(cause)) => self.fail(id, cause),
            (Place::Behind(current), _) => self.try_to_supersede(current, id),
        }
    }

    /// Keeps the queues and counts in step with the entry's state.
    #[inline(always)]
    pub(super) fn set_state(&mut self, id: Id, state: State) {
        let entry = &mut self.entries[id];
        let awaits_look_up = usize::from(entry.key == OrderKey::AwaitsLookUp);
        if std::mem::replace(&mut entry.state, state) == State::Ready {
            self.ready_awaiting_look_up -= awaits_look_up;
            self.queues.remove(entry);
        }
        match state {
            State::Ready => {
                self.ready_awaiting_look_up += awaits_look_up;
                self.queues.push(id, entry);
            }
            State::BackingOff { until, early_end } => {
                let next_check = early_end.map_or(until, |_| until.min(self.now + EarlyEnd::CHECK_INTERVAL));
                self.queues.back_off(id, next_check);
            }
            _ => {}
        }
    }

    /// Has `group` go as one request, ahead of everything else.
    pub(super) fn send_together(&mut self, ids: Vec<Id>, not_before: Instant) {
        self.push_group(Group { ids, not_before, is_paid_for: false });
    }

    /// The same for part of a request that was invalid, which need not wait for pacing again.
    pub(super) fn resend_at_once(&mut self, ids: Vec<Id>) {
        self.push_group(Group { ids, not_before: self.now, is_paid_for: true });
    }

    /// Readies the entries whose backoff is over, or ends early.
    pub(super) fn end_backoffs(&mut self) {
        let is_idle = !self.queues.has_ready();
        while let Some(id) = self.queues.pop_backed_off(self.now) {
            let Some(&Entry { state, route, .. }) = self.entries.get(id) else { continue };
            let keeps_waiting = match state {
                State::BackingOff { until, early_end } if self.now < until => {
                    early_end == Some(EarlyEnd::IdleRun) && !is_idle || self.queues.is_closed(route)
                }
                _ => false,
            };
            self.set_state(id, if keeps_waiting { state } else { State::Ready });
        }
    }

    pub(super) fn has_expired(&self, id: Id) -> bool {
        self.expires_at(id).is_some_and(|at| at <= self.now)
    }

    /// The entries whose time to live has run out since the last call.
    pub(super) fn take_expired(&mut self) -> Vec<Id> {
        if self.time_to_live.is_none() {
            return Vec::new();
        }
        let expired: Vec<Id> =
            self.entries.from(self.expired_before).take_while(|id| self.has_expired(*id)).collect();
        self.expired_before = expired.last().map_or(self.expired_before, |last| last.index + 1);
        expired
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.time_to_live.and_then(|_| self.expires_at(self.entries.from(self.expired_before).next()?))
    }

    /// Of the entries of a request, returns those that have their key's turn. The others went in one record with
    /// the entry before them, and wait behind it again.
    pub(super) fn requeue_followers(&mut self, ids: &[Id]) -> Vec<Id> {
        let (followers, leaders): (Vec<Id>, Vec<Id>) = ids.iter().partition(|id| {
            self.limits.aggregation.is_some() && self.ordering.is_behind(self.entries[**id].key, **id)
        });
        followers.into_iter().for_each(|id| self.set_state(id, State::Waiting));
        leaders
    }

    #[inline(always)]
    pub(super) fn succeed(&mut self, id: Id) {
        let key = self.remove(id, true);
        let (superseded, next) = self.ordering.end_turn(key, true);
        for skipped in superseded {
            self.ledger.report.coalesced += 1;
            self.remove(skipped, true);
            self.superseded.push((skipped, id));
        }
        next.into_iter().for_each(|next| self.start_turn(next));
    }

    /// An entry succeeded in the caller's own request, which kept no order.
    pub(super) fn succeed_out_of_turn(&mut self, id: Id) {
        let key = self.remove(id, true);
        self.ledger.report.maybe_reordered += u64::from(self.ordering.has_entries(key));
    }

    /// Fails the entry that has its key's turn, and with it those that would overtake it on a replay.
    pub(super) fn fail(&mut self, id: Id, cause: Cause) {
        let mut failing = Some((id, cause));
        // The next turn may fail at once too. A loop, because a key can have thousands of such entries.
        while let Some((id, cause)) = failing {
            failing = self.fail_one(id, cause).and_then(|next| Some((next, self.ready_or_refused(next)?)));
        }
    }

    /// Moves an entry to the queue that `info` names.
    pub(super) fn reroute(&mut self, id: Id, info: &EntryInfo) {
        let route = self.queues.route(info, self.now);
        self.change_while_out_of_queue(id, |entry| entry.route = route);
    }

    /// Moves the ready entries of keys that have become hot to queues of their own.
    pub(super) fn separate_hot_keys(&mut self) {
        for id in self.queues.refresh_hot_keys(&self.entries) {
            self.change_while_out_of_queue(id, |_| {});
        }
    }

    pub(super) fn set_key(&mut self, id: Id, key: OrderKey) {
        self.ordering.forget(self.entries[id].key);
        self.ordering.count(key);
        self.change_while_out_of_queue(id, |entry| entry.key = key);
    }

    /// Hands back every entry that is still held.
    pub(super) fn abandon_all(&mut self) {
        for id in self.entries.ids() {
            let cause = match self.entries[id].state {
                State::Held(cause) => cause,
                State::Suspect => Cause::Rejected,
                _ if self.entries[id].was_sent => Cause::Stopped,
                _ => Cause::NotSent,
            };
            let failure = self.remove_failed(id, cause);
            self.ledger.keep(failure, 0);
        }
    }

    fn push_group(&mut self, group: Group) {
        for id in &group.ids {
            self.set_state(*id, State::Grouped);
            // Its key's queue may serve another key by the time that it goes.
            self.entries[*id].route.queue = self.entries[*id].route.home;
        }
        self.queues.push_group(group);
    }

    fn expires_at(&self, id: Id) -> Option<Instant> {
        self.time_to_live.map(|time| later(self.entries[id].arrived, time))
    }

    #[inline(always)]
    fn start_turn(&mut self, id: Id) {
        // One that is in flight went with the entry before it, and is settled by the same reply.
        if self.entries[id].state != State::InFlight
            && let Some(cause) = self.ready_or_refused(id)
        {
            self.fail(id, cause);
        }
    }

    /// An entry that the adapter refused fails only at its turn, so that it blocks none before it.
    #[inline(always)]
    fn ready_or_refused(&mut self, id: Id) -> Option<Cause> {
        if self.has_expired(id) {
            return Some(Cause::Expired);
        }
        let Some(refusal) = &self.entries[id].refusal else {
            self.set_state(id, State::Ready);
            return None;
        };
        let cause = if refusal.blame() == Blame::AnEntry { Cause::Invalid } else { Cause::Rejected };
        self.entries[id].last_error = Some(refusal.clone());
        Some(cause)
    }

    fn try_to_supersede(&mut self, current: Id, newest: Id) {
        // Once sent, an entry must settle by itself: it may yet be applied.
        let is_unsent = self.entries[current].attempts == 0 && self.entries[current].state == State::Ready;
        if self.ordering.coalesces()
            && is_unsent
            && self.ordering.pass_turn_to_newest(self.entries[newest].key)
        {
            self.set_state(current, State::Waiting);
            self.start_turn(newest);
        }
    }

    /// Returns the entry that has the key's turn next, if the failure does not block it.
    fn fail_one(&mut self, id: Id, cause: Cause) -> Option<Id> {
        let (key, read_only) = (self.entries[id].key, self.limits.read_only);
        if cause == Cause::Invalid {
            self.stop.record_invalid(self.entries[id].last_error.clone());
        }
        self.own_faults += u64::from(matches!(cause, Cause::Invalid | Cause::ConditionFailed));
        let is_final =
            cause == Cause::ConditionFailed || cause == Cause::Invalid && !self.limits.invalid_blocks_key;
        if !read_only && is_final {
            self.hand_back(id, cause);
            return self.ordering.end_turn(key, false).1;
        }
        self.keyless_failed |= !read_only && key.is_missing();
        // A producer would block the key for the rest of its life.
        if !read_only && self.stop.kind() != RunKind::Endless {
            self.ordering.block(key);
            self.stop.record_blocked_keys(self.ordering.blocked_keys());
        }
        for member in self.ordering.remove_all(key).unwrap_or_else(|| [id].into()) {
            // Repeats of a read share its fate.
            self.hand_back(member, if member == id || read_only { cause } else { Cause::Blocked });
        }
        None
    }

    fn hand_back(&mut self, id: Id, cause: Cause) {
        let bytes = self.entries[id].memory;
        let failure = self.remove_failed(id, cause);
        match self.sinks.entries {
            true => self.ledger.queue_for_sink(failure, bytes),
            false => self.ledger.keep(failure, bytes),
        }
        let (count, bytes) = self.ledger.kept_size();
        self.stop.record_kept_failures(count, bytes);
    }

    fn remove_failed(&mut self, id: Id, cause: Cause) -> Failed {
        let Entry { attempts, doubts, .. } = self.entries[id];
        let detail = self.entries[id].last_error.take();
        self.remove(id, false);
        Failed::Entry(Failure {
            attempts,
            may_have_applied: doubts > 0,
            detail,
            ..Failure::new(id.index, id, cause)
        })
    }

    /// Takes an entry out of the run, and reports the doubt that it leaves behind. Returns its key.
    #[inline(always)]
    fn remove(&mut self, id: Id, succeeded: bool) -> OrderKey {
        let Entry { key, doubts, state, .. } = self.entries[id];
        if state == State::Ready {
            self.set_state(id, State::Waiting);
        }
        self.entries.remove(id);
        self.ordering.forget(key);
        if succeeded {
            self.ledger.succeed(id.index);
        }
        if doubts > 0 {
            self.ledger.report.maybe_duplicated += u64::from(succeeded || doubts > 1);
            self.ledger.report.maybe_reordered += u64::from(!self.ordering.record_doubt(key, self.now));
        }
        key
    }

    fn change_while_out_of_queue(&mut self, id: Id, change: impl FnOnce(&mut Entry)) {
        let is_ready = self.entries[id].state == State::Ready;
        if is_ready {
            self.set_state(id, State::Waiting);
        }
        change(&mut self.entries[id]);
        if is_ready {
            self.set_state(id, State::Ready);
        }
    }
}
