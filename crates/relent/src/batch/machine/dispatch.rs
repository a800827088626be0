//! What to send next, or how long to wait.

use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use tokio::time::Instant;

use super::Machine;
use super::admit::{LINGER, is_keyless};
use super::load::Load;
use crate::Class;
use crate::batch::StopReason;
use crate::batch::entries::Id;
use crate::batch::queue::Room;
use crate::batch::service::{Lane, Service};
use crate::breaker::Permit;

/// Bytes in flight are held twice more, as the SDK's input and as its body.
const MAX_BYTES_IN_FLIGHT: usize = 64 << 20;

pub(in crate::batch) enum Next {
    Send(Batch),
    /// Until this time, or the next event.
    Wait(Option<Instant>),
}

pub(in crate::batch) struct Batch {
    pub(super) ids: Vec<Id>,
    pub(super) bytes: usize,
    pub(super) sent_at: Instant,
    pub(super) permit: Option<Permit>,
    /// The most attempts that any of its entries has used.
    pub(in crate::batch) attempts_used: u32,
    /// The most transmissions that its call may make.
    pub(in crate::batch) allowance: u32,
    pub(super) number: u64,
    /// Its one entry was rejected before, and the service has accepted others since.
    pub(super) is_retrial: bool,
    pub(in crate::batch) load: Arc<Load>,
}

impl<S: Service> Machine<S> {
    pub(in crate::batch) fn next(&mut self, now: Instant) -> Next {
        if let Some(since) = self.idle_since.take() {
            self.ledger.report.waited += now - since;
        }
        self.now = now;
        if self.has_stale_lanes && self.calls_in_flight == 0 && !self.queue.has_pinned() && !self.is_stopped()
        {
            self.rebuild_lanes(now);
        }
        self.review_held(now);
        if self.keyless.failed && self.entries.len() > 0 {
            self.stop(StopReason::KeyUnknown, None);
        }
        let backoff_ends = self.queue.release(&self.entries, now);
        if self.is_stopped() {
            return Next::Wait(None);
        }
        let awaits_lanes = self.needs_lanes() || self.has_stale_lanes && !self.queue.has_pinned();
        if awaits_lanes || self.is_behind_held() || !self.has_room_in_flight() {
            return Next::Wait(self.outage_ends().filter(|end| now < *end));
        }
        if self.is_lingering(now) {
            return Next::Wait(Some(self.linger_until));
        }
        let due = match self.try_dispatch(now) {
            Ok(batch) => return Next::Send(batch),
            Err(due) => due,
        };
        let wake = due.into_iter().chain(backoff_ends).min();
        if let Some(wake) = wake.filter(|_| self.calls_in_flight == 0) {
            self.idle_since = Some(now);
            if !self.wants_input() && self.options.retry.deadline.is_some_and(|deadline| wake >= deadline.0) {
                self.stop(StopReason::Deadline, None);
            }
        }
        Next::Wait(wake.into_iter().chain(self.outage_ends().filter(|end| now < *end)).min())
    }

    /// Whether the whole input is here and fits the first request, give or take `spare_bytes`.
    pub(super) fn is_only_request(&self, spare_bytes: usize) -> bool {
        self.calls_made == 0
            && self.input_ended
            && self.options.ceiling.is_none()
            && self.entries.len() <= S::SPEC.max_entries
            && self.entries.bytes() <= S::SPEC.max_bytes + spare_bytes
    }

    fn has_room_in_flight(&self) -> bool {
        let one_at_a_time =
            self.keyless.held > 0 || self.health.outage_began().is_some() || self.is_searching;
        let limit = if one_at_a_time { 1 } else { self.options.max_in_flight };
        self.calls_in_flight < limit && self.bytes_in_flight < MAX_BYTES_IN_FLIGHT
    }

    fn is_lingering(&self, now: Instant) -> bool {
        let (entries, bytes) = self.queue.ready_size();
        now < self.linger_until
            && self.wants_input()
            && !self.queue.has_pinned()
            && (1..S::SPEC.max_entries).contains(&entries)
            && bytes < S::SPEC.max_bytes
    }

    fn try_dispatch(&mut self, now: Instant) -> Result<Batch, Option<Instant>> {
        if self.queue.ready_size().0 == 0 && !self.queue.has_pinned() {
            return Err(None);
        }
        if let Some(until) = self.health.paused_until(now) {
            return Err(Some(until));
        }
        let ceiling = self.options.ceiling.as_ref().map(|ceiling| ceiling.allowance(now));
        if let Some(due) = ceiling.and_then(|ceiling| ceiling.due).filter(|due| now < *due) {
            return Err(Some(self.stagger(due)));
        }
        let permit = self.options.retry.pass_breaker(now).map_err(|ask_again| {
            // A call of ours in flight may be the probe that closes it.
            if self.calls_in_flight == 0 && !self.options.endless {
                self.stop(StopReason::BreakerOpen, None);
            }
            Some(ask_again)
        })?;
        let room = Room {
            entries: self.keyless.half.unwrap_or(self.request_size()),
            bytes: S::SPEC.max_bytes,
            cost: ceiling.map_or(f64::INFINITY, |ceiling| ceiling.cost),
            // A run of about one request gains nothing from starting slowly.
            unpaced: self.is_only_request(S::SPEC.max_bytes / 10),
        };
        let was_pinned = self.queue.has_pinned();
        let ids =
            self.queue.pack(&self.entries, room, now).map_err(|due| due.map(|due| self.stagger(due)))?;
        Ok(self.launch(ids, was_pinned, permit.map(Permit::for_batch), now))
    }

    /// Runs that share a pacer would otherwise wake in the same order each time, and the last would starve.
    fn stagger(&mut self, due: Instant) -> Instant {
        due + Duration::from_micros(self.rng.random_range(0..2_000))
    }

    fn launch(&mut self, ids: Vec<Id>, was_pinned: bool, permit: Option<Permit>, now: Instant) -> Batch {
        let (mut bytes, mut attempts_used) = (0, 0);
        for id in &ids {
            let entry = &mut self.entries[*id];
            bytes += entry.bytes;
            attempts_used = attempts_used.max(entry.attempts);
            self.keyless.pending -= usize::from(!was_pinned && entry.lane == Lane::Pending);
            if !entry.maybe_reordered && self.lanes.is_doubted(&entry.lane, now) {
                entry.maybe_reordered = true;
                self.ledger.report.maybe_reordered += 1;
            }
        }
        if ids.len() == S::SPEC.max_entries {
            self.linger_until = now + LINGER;
        }
        self.keyless.half = None;
        self.calls_made += 1;
        self.calls_in_flight += 1;
        self.bytes_in_flight += bytes;
        let load = Load::launch(&ids, &self.entries, &mut self.queue, self.options.ceiling.clone(), now);
        let (load, number) = (Arc::new(load), self.calls_made);
        let is_retrial = matches!(ids[..], [id] if self.others_were_accepted_since_rejection(id));
        let allowance = self.allowance(attempts_used);
        Batch { ids, bytes, sent_at: now, permit, attempts_used, allowance, number, is_retrial, load }
    }

    fn allowance(&self, attempts_used: u32) -> u32 {
        let policy = &self.options.retry.policy;
        let left = policy.max_attempts().saturating_sub(attempts_used);
        match (self.health.was_answered(), self.outage_ends()) {
            (true, Some(_)) => left.min(1),
            (false, _) if attempts_used > 0 && !policy.after_sdk().retries(Class::MayHaveApplied) => {
                left.min(self.client_limit.saturating_sub(attempts_used).max(1))
            }
            _ => left,
        }
    }

    pub(super) fn has_keyless(&self, ids: &[Id]) -> bool {
        self.keyless.held > 0 && ids.iter().any(|id| is_keyless(&self.entries[*id].lane))
    }
}
