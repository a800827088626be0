//! Taking entries in, and finding each its lane and line.

use std::time::Duration;

use tokio::time::Instant;

use super::Machine;
use super::load::Load;
use crate::Cause;
use crate::batch::entries::{Entry, Id};
use crate::batch::lanes::Joined;
use crate::batch::ledger::Letter;
use crate::batch::service::{Changed, Detail, Lane, Outcome, Route, Service};
use crate::batch::{InputError, StopReason};
use crate::internal::BoxError;

/// How long a slow stream's entries wait for company.
pub(super) const LINGER: Duration = Duration::from_millis(10);

impl<S: Service> Machine<S> {
    pub(in crate::batch) fn wants_input(&self) -> bool {
        let (letters, letter_bytes) = self.ledger.outbox_size();
        !self.input_ended
            && !self.is_stopped()
            && self.entries.len() + letters < self.options.max_buffered_entries
            && self.entries.bytes() + letter_bytes < self.options.max_buffered_bytes
    }

    /// `None` is the end of the input.
    pub(in crate::batch) fn admit(&mut self, item: Option<Result<S::Item, BoxError>>, now: Instant) {
        match item {
            None => self.input_ended = true,
            Some(Err(error)) => self.admit_error(error),
            Some(Ok(item)) => {
                let was_empty = self.queue.ready_size().0 == 0;
                let id = self.hold(item, now);
                self.enter(id, None);
                if was_empty && self.queue.ready_size().0 > 0 {
                    self.linger_until = now + LINGER;
                }
            }
        }
    }

    /// Takes in the entries of a request that the caller made, with what became of each.
    pub(in crate::batch) fn admit_sent(&mut self, items: Vec<S::Item>, reply: S::Reply, now: Instant) {
        let indices: Vec<usize> = (0..items.len()).collect();
        let (outcomes, unreadable) =
            match self.service.read(reply, &items.iter().collect::<Vec<_>>(), &indices) {
                Ok(answer) => (answer.outcomes, false),
                Err(rejection) => (vec![Outcome::InDoubt(rejection.detail); items.len()], true),
            };
        self.calls_made += 1;
        self.ledger.report.requests += 1;
        self.ledger.report.attempts += items.len() as u64;
        let mut round = self.round(None, now);
        round.veto = unreadable.then_some(Cause::UnreadableReply);
        let ids: Vec<Id> = items.into_iter().map(|item| self.hold(item, now)).collect();
        if !unreadable && !ids.is_empty() {
            let refused = || outcomes.iter().map(|outcome| matches!(outcome, Outcome::Throttled(_)));
            let load = Load::launch(&ids, &self.entries, &mut self.queue, None, now);
            load.land(&mut self.queue);
            load.answered(refused(), &mut self.queue, now);
            if refused().any(|refused| refused) {
                self.note_throttling(None, now);
            }
            self.health.answered(now);
        }
        for (id, outcome) in ids.into_iter().zip(outcomes) {
            (self.entries[id].sent, self.entries[id].attempts) = (true, 1);
            if self.absorb(id, outcome) {
                let entry = self.retire(id, true);
                self.ledger.report.maybe_reordered += u64::from(self.lanes.is_held(&entry.lane));
                continue;
            }
            let next_try = self.next_try(id, &mut round);
            self.enter(id, Some(next_try));
        }
    }

    /// Whether sending must wait for a look-up of the keys.
    pub(in crate::batch) fn needs_lanes(&self) -> bool {
        let is_needed = self.wants_exact_lanes || self.keyless.pending > 0 && !self.is_only_request(0);
        is_needed && !self.has_stale_lanes && !self.is_stopped()
    }

    /// Routes every entry again, with what a look-up found.
    pub(in crate::batch) fn learn(&mut self, found: S::Found, now: Instant) {
        self.wants_exact_lanes = false;
        match self.service.learn(found) {
            Ok(Changed::Nothing) => {}
            Ok(Changed::Domains) => self.reroute(now),
            Ok(Changed::Lanes) => self.has_stale_lanes = true,
            Err(why) => self.stop(StopReason::InvalidSetting, Some(Detail::local(why.0))),
        }
    }

    pub(super) fn reroute(&mut self, now: Instant) {
        for id in self.entries.ids() {
            let was_ready = self.queue.remove(id, &self.entries);
            let Route { domain, partition, .. } = self.service.route(&self.entries[id].item);
            let entry = &mut self.entries[id];
            entry.line = self.queue.line_for(domain, partition, &self.options.pacers, &S::SPEC, now);
            entry.partition = partition;
            if was_ready {
                self.queue.push(id, &self.entries);
            }
        }
    }

    /// Has every entry join its lane afresh. None may be in flight or pinned.
    pub(super) fn rebuild_lanes(&mut self, now: Instant) {
        self.reroute(now);
        let (ids, backing_off) = (self.entries.ids(), self.queue.take_backing_off());
        std::mem::take(&mut self.suspects).into_iter().for_each(|id| self.entries[id].held_for = None);
        self.held.clear();
        self.lanes.clear();
        (self.keyless.held, self.keyless.pending, self.has_stale_lanes) = (0, 0, false);
        for &id in &ids {
            self.queue.remove(id, &self.entries);
            let Route { lane, invalid, .. } = self.service.route(&self.entries[id].item);
            self.keyless.held += usize::from(is_keyless(&lane));
            (self.entries[id].lane, self.entries[id].invalid) = (lane, invalid);
        }
        for id in ids {
            self.enter(id, backing_off.get(&id).copied().map(Ok));
        }
    }

    fn admit_error(&mut self, error: BoxError) {
        let (index, detail) = (self.ledger.open(), Detail::new(None, Some(error)));
        let letter = Letter::Input(InputError { index, detail: detail.clone() });
        if self.options.dead_letter_input.is_some() {
            self.ledger.post(letter, 0);
            self.count_invalid(Some(detail));
        } else {
            self.ledger.keep(letter, 0);
            self.end_input(StopReason::InputError, Some(detail));
        }
    }

    fn hold(&mut self, item: S::Item, now: Instant) -> Id {
        let Route { target, domain, partition, lane, bytes, cost, invalid } = self.service.route(&item);
        self.keyless.held += usize::from(is_keyless(&lane));
        self.entries.insert(Entry {
            index: self.ledger.open(),
            item,
            target,
            lane,
            line: self.queue.line_for(domain, partition, &self.options.pacers, &S::SPEC, now),
            partition,
            bytes,
            cost,
            invalid,
            sent: false,
            maybe_reordered: false,
            attempts: 0,
            doubts: 0,
            held_for: None,
            rejected_after: None,
            delay: Duration::ZERO,
            detail: None,
        })
    }

    /// Puts an entry in its lane. One that was already sent comes with the ruling on its next try.
    fn enter(&mut self, id: Id, next_try: Option<Result<Instant, Cause>>) {
        let joined = match &self.entries[id].lane {
            Lane::Key(key) => self.lanes.join(key, id),
            _ => Joined::Active,
        };
        let held_for = self.entries[id].held_for.take();
        match (joined, next_try) {
            (Joined::Active, _) if held_for.is_some() => {
                self.hold_for_outage(id, held_for.unwrap_or(Cause::SdkGaveUp));
            }
            (Joined::Blocked, _) => self.hand_back(id, Cause::Blocked),
            (Joined::Active, None) => self.activate(id),
            (Joined::Active, Some(Ok(until))) => self.queue.back_off(id, until),
            (Joined::Active, Some(Err(cause))) => self.fail(id, cause),
            (Joined::Behind(active), _) if self.coalesces() => self.supersede(active, id),
            (Joined::Behind(_), _) => {
                self.wants_exact_lanes |= self.options.coalesce && self.service.lanes_are_exact().is_none();
            }
        }
    }

    fn supersede(&mut self, active: Id, newest: Id) {
        // Once sent, an entry must settle by itself: it may yet be applied.
        if self.entries[active].attempts == 0
            && let Lane::Key(key) = &self.entries[newest].lane
            && self.lanes.is_newest_but_one(key)
            && self.queue.remove(active, &self.entries)
        {
            self.lanes.promote_newest(key);
            self.activate(newest);
        }
    }

    /// It is the entry's turn. An invalid one fails only now, so that it blocks none before it.
    pub(super) fn activate(&mut self, id: Id) {
        let entry = &mut self.entries[id];
        if let Some(why) = entry.invalid {
            entry.detail = Some(Detail::local(why));
            return self.fail(id, Cause::Invalid);
        }
        self.keyless.pending += usize::from(entry.lane == Lane::Pending);
        self.queue.push(id, &self.entries);
    }
}

pub(super) fn is_keyless(lane: &Lane) -> bool {
    matches!(lane, Lane::Pending | Lane::Unknown)
}
