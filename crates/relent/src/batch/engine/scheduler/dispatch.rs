//! What to send next, or how long to wait.

use tokio::time::Instant;

use super::{Describe, Request, Scheduler};
use crate::Class;
use crate::batch::StopReason;
use crate::batch::api::{KnownKeys, OrderKey};
use crate::batch::engine::backlog::OnTurn;
use crate::batch::engine::entries::{Id, State};
use crate::batch::engine::queues::{Packed, Room};
use crate::retry::breaker::Permit;
use crate::retry::deadline::later;

/// Bytes in flight are held twice more, as the client's input and as its body.
const MAX_BYTES_IN_FLIGHT: usize = 64 << 20;

pub(in crate::batch::engine) enum Next {
    Send(Request),
    /// Until this time, or the next event.
    Wait(Option<Instant>),
}

impl Scheduler {
    pub(in crate::batch::engine) fn next(&mut self, items: &mut dyn Describe, now: Instant) -> Next {
        self.backlog.now = now;
        let shed_at = if self.is_stopped() { None } else { self.shed(now) };
        match self.next_request(items, now) {
            Next::Wait(wake) => Next::Wait(wake.into_iter().chain(shed_at).min()),
            send => send,
        }
    }

    fn next_request(&mut self, items: &mut dyn Describe, now: Instant) -> Next {
        if let Some(since) = self.idle_since.take() {
            self.backlog.ledger.report.waited += now - since;
        }
        if self.has_stale_keys
            && self.calls.in_flight == 0
            && !self.backlog.queues.has_groups()
            && !self.is_stopped()
        {
            self.take_new_keys(items);
        }
        if !self.is_stopped() {
            self.review_held_entries();
        }
        if self.backlog.keyless_failed && self.backlog.entries.len() > 0 && !self.is_endless() {
            self.stop(StopReason::KeyUnknown, None);
        }
        if self.is_stopped() {
            self.stop_waiting(now);
            return Next::Wait(None);
        }
        self.backlog.end_backoffs();
        self.backlog.separate_hot_keys();
        let outage_ends = self.outages.gives_up_at().filter(|at| now < *at);
        if self.must_wait_for_an_event() {
            self.stop_waiting(now);
            return Next::Wait(outage_ends);
        }
        if self.is_lingering(now) {
            self.stop_waiting(now);
            return Next::Wait(Some(self.linger_until));
        }
        let due = match self.try_dispatch(now) {
            Next::Wait(due) => due,
            send => return send,
        };
        let wake = due.into_iter().chain(self.backlog.queues.next_backoff_end()).min();
        if let Some(wake) = wake.filter(|_| self.calls.in_flight == 0) {
            self.idle_since = Some(now);
            // A turn at a pacer can come sooner than it was promised, as other runs finish.
            let is_certain = due.is_none() || self.outages.paused_until(now).is_some();
            let is_too_late = self.settings.retry.deadline.is_some_and(|deadline| wake >= deadline.0);
            if is_certain && is_too_late && !self.wants_input() {
                self.stop(StopReason::Deadline, None);
            }
        }
        Next::Wait(wake.into_iter().chain(outage_ends).min())
    }

    /// Has every entry join its key's queue afresh, with what a look-up found. None is in flight or in a group.
    fn take_new_keys(&mut self, items: &mut dyn Describe) {
        self.has_stale_keys = false;
        self.suspects.ids.clear();
        self.outages.held.clear();
        self.backlog.ordering.clear_turns();
        self.backlog.queues.clear_backoffs();
        let mut joining = Vec::new();
        for id in self.backlog.entries.ids() {
            joining.push(match self.backlog.entries[id].state {
                state @ (State::BackingOff { .. } | State::Held(_)) => (id, OnTurn::Enter(state)),
                _ => (id, OnTurn::Send),
            });
            self.backlog.set_state(id, State::Waiting);
            let Some(info) = items.describe(id.slot) else { continue };
            let was_sampled = self.backlog.entries[id].route.partition.is_some();
            self.backlog.reroute(id, info);
            // A look-up that failed does not undo `drop_order_if_whole_run`.
            if !(info.order_key.is_missing() && self.backlog.entries[id].key == OrderKey::Unordered) {
                self.backlog.set_key(id, info.order_key);
            }
            self.backlog.entries[id].refusal = info.refusal.clone();
            if !was_sampled {
                self.sample_key(id, items);
            }
        }
        joining.into_iter().for_each(|(id, on_turn)| self.backlog.join(id, on_turn));
        let entries = &self.backlog.entries;
        self.outages.held =
            entries.ids().into_iter().filter(|id| matches!(entries[*id].state, State::Held(_))).collect();
    }

    /// Decides about the entries that are held or suspect, when nothing else can be sent to learn more.
    fn review_held_entries(&mut self) {
        let (queues, ordering) = (&self.backlog.queues, &self.backlog.ordering);
        let has_ready = queues.has_ready();
        let is_stuck = self.calls.in_flight == 0 && (!has_ready || self.might_overtake_held());
        let expects_more = if ordering.has_keyless() {
            let may_learn_keys =
                ordering.known_keys() == KnownKeys::Retrying && !self.is_small_and_unanswered();
            may_learn_keys && (has_ready || self.wants_input())
        } else {
            queues.next_backoff_end().is_some() || self.wants_input() && !self.is_endless()
        };
        if is_stuck && self.outages.was_ever_answered() && !self.outages.held.is_empty() {
            self.release_held();
        } else if is_stuck && !expects_more {
            self.fail_held();
            self.give_up_on_suspects();
        }
        if self.outages.has_lasted_too_long(self.backlog.now) && self.backlog.has_work_left() {
            self.stop(StopReason::RepeatedFailures, self.outages.last_error());
        }
    }

    /// With no keys to go by, any entry might have the same key as one that is held.
    fn might_overtake_held(&self) -> bool {
        self.backlog.ordering.has_keyless() && !(self.outages.held.is_empty() && self.suspects.ids.is_empty())
    }

    fn free_calls(&self) -> usize {
        let one_at_a_time =
            self.backlog.ordering.has_keyless() || self.outages.is_ongoing() || self.suspects.is_searching;
        let max_in_flight = if one_at_a_time { 1 } else { self.settings.max_in_flight };
        max_in_flight.saturating_sub(self.calls.in_flight)
    }

    fn must_wait_for_an_event(&self) -> bool {
        self.needs_keys()
            || self.is_held_up
            || self.has_stale_keys && !self.backlog.queues.has_groups()
            || self.might_overtake_held()
            || self.free_calls() == 0
            || self.calls.bytes_in_flight >= MAX_BYTES_IN_FLIGHT
    }

    fn stop_waiting(&mut self, now: Instant) {
        self.backlog.queues.stop_waiting(now);
        self.settings.ceiling.iter().for_each(|ceiling| ceiling.leave(&mut self.ceiling_place, now));
    }

    fn is_lingering(&self, now: Instant) -> bool {
        let (entries, bytes) = self.backlog.queues.ready_size();
        now < self.linger_until
            && self.wants_input()
            && !self.backlog.queues.has_groups()
            && (1..self.limits.max_entries).contains(&entries)
            && bytes < self.limits.max_bytes
    }

    fn try_dispatch(&mut self, now: Instant) -> Next {
        let has_ready = self.backlog.queues.has_ready();
        if let Some(until) = self.outages.paused_until(now).map(Some).or((!has_ready).then_some(None)) {
            self.stop_waiting(now);
            return Next::Wait(until.filter(|_| has_ready));
        }
        let waker = &self.backlog.queues.waker;
        let ceiling =
            self.settings.ceiling.as_ref().map(|ceiling| ceiling.ask(&mut self.ceiling_place, waker, now));
        if let Some(due) = ceiling.map(|ceiling| ceiling.due).filter(|due| now < *due) {
            self.backlog.queues.stop_waiting(now);
            return Next::Wait(Some(due));
        }
        self.settings.ceiling.iter().for_each(|ceiling| ceiling.leave(&mut self.ceiling_place, now));
        let permit = match self.settings.retry.pass_breaker(now) {
            Ok(permit) => permit.map(Permit::for_batch),
            Err(ask_again) => {
                // A call of ours in flight may be the probe that closes it.
                if self.calls.in_flight == 0 {
                    self.backlog.stop.record_fatal_failure(StopReason::BreakerOpen, None);
                }
                self.stop_waiting(now);
                return Next::Wait(Some(ask_again));
            }
        };
        let is_probe = self.outages.is_probing() && !self.is_small_and_unanswered();
        let room = Room {
            entries: self.next_request_size.unwrap_or(if is_probe { 1 } else { self.limits.max_entries }),
            cost: ceiling.map_or(f64::INFINITY, |ceiling| ceiling.cost),
            free_calls: self.free_calls(),
            // A run of about one request gains nothing from starting slowly.
            may_burst: self.is_only_request(self.limits.max_bytes / 10),
        };
        let unsettled = self.unsettled();
        match self.backlog.queues.pack(&self.backlog.entries, &self.backlog.ordering, room, unsettled, now) {
            Packed::Request(ids) => Next::Send(self.launch(ids, permit, now)),
            Packed::Wait(due) => Next::Wait(due),
        }
    }

    fn launch(&mut self, ids: Vec<Id>, permit: Option<Permit>, now: Instant) -> Request {
        // A lone request has no pace to keep, so the client may retry it as it would without us.
        let is_alone = self.calls.made == 0
            && self.backlog.stop.input_ended()
            && self.backlog.entries.len() == ids.len()
            && !self.backlog.queues.is_shared(self.backlog.entries[ids[0]].route);
        let (mut bytes, mut attempts_used) = (0, 0);
        for &id in &ids {
            self.backlog.set_state(id, State::InFlight);
            let entry = &mut self.backlog.entries[id];
            (bytes, attempts_used) = (bytes + entry.bytes, attempts_used.max(entry.attempts));
            if !entry.maybe_reordered && self.backlog.ordering.is_doubted(entry.key, now) {
                entry.maybe_reordered = true;
                self.backlog.ledger.report.maybe_reordered += 1;
            }
        }
        if ids.len() == self.limits.max_entries {
            self.linger_until = later(now, self.settings.linger);
        }
        self.next_request_size = None;
        self.calls.made += 1;
        self.calls.last_sent = Some(now);
        self.calls.in_flight += 1;
        self.calls.bytes_in_flight += bytes;
        let cost = self.backlog.queues.charge(&ids, &self.backlog.entries, now);
        self.settings.ceiling.iter().for_each(|ceiling| ceiling.charge(cost.total(), now));
        Request {
            is_retrial: matches!(ids[..], [id] if self.suspects.others_got_through(&self.backlog.entries[id])),
            allowance: self.allowance(attempts_used),
            client_retries_throttles: is_alone
                || !self.settings.retry.policy.after_sdk().retries(Class::Throttled),
            cost,
            number: self.calls.made,
            sent_at: now,
            ids,
            attempts_used,
            bytes,
            permit,
        }
    }

    fn allowance(&self, attempts_used: u32) -> u32 {
        let policy = &self.settings.retry.policy;
        let left = policy.max_attempts().saturating_sub(attempts_used);
        if self.is_shedding() {
            return left.min(1);
        }
        if self.outages.was_ever_answered() || self.settings.shed_after.is_some() {
            return if self.outages.is_probing() { left.min(1) } else { left };
        }
        match attempts_used > 0 && !policy.after_sdk().retries(Class::MayHaveApplied) {
            true => left.min(self.outages.client_limit.saturating_sub(attempts_used).max(1)),
            false => left,
        }
    }
}
