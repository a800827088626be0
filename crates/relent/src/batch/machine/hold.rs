//! Entries that wait for a verdict: on an outage, or on whether they are invalid.

use std::time::Duration;

use tokio::time::Instant;

use super::Machine;
use crate::Cause;
use crate::batch::StopReason;
use crate::batch::entries::Id;
use crate::batch::service::{Detail, Service};
use crate::deadline::later;

/// This many entries rejected one by one, with no success between them, show that the fault is not theirs.
const MAX_SUSPECTS: usize = 30;
/// A run of no more requests than this does not probe until it has been answered. It makes only the requests that
/// the bare SDK would, which is what a test against a failing wire counts on.
const SMALL_RUN: usize = 8;

impl<S: Service> Machine<S> {
    /// How long an outage is waited out, if it is.
    pub(super) fn max_outage(&self) -> Option<Duration> {
        self.options.retry.policy.max_outage().filter(|_| self.client_limit > 1)
    }

    pub(super) fn outage_ends(&self) -> Option<Instant> {
        Some(later(self.health.outage_began()?, self.max_outage()?))
    }

    pub(in crate::batch) fn is_small_and_unanswered(&self) -> bool {
        !self.health.was_answered()
            && self.input_ended
            && self.entries.len() <= SMALL_RUN * S::SPEC.max_entries
    }

    /// The most entries in the next request.
    pub(super) fn request_size(&self) -> usize {
        let is_probe = self.outage_ends().is_some() && !self.is_small_and_unanswered();
        if is_probe { 1 } else { S::SPEC.max_entries }
    }

    /// Whether nothing may be sent, because it might overtake a held entry with the same key.
    pub(super) fn is_behind_held(&self) -> bool {
        self.keyless.held > 0 && !(self.held.is_empty() && self.suspects.is_empty())
    }

    pub(super) fn hold_for_outage(&mut self, id: Id, cause: Cause) {
        self.entries[id].held_for = Some(cause);
        self.held.push(id);
    }

    pub(super) fn release_held(&mut self, now: Instant) {
        let held = std::mem::take(&mut self.held);
        if held.is_empty() {
            return;
        }
        held.iter().for_each(|id| self.entries[*id].held_for = None);
        let mut round = self.round(None, now);
        if self.health.outage_began().is_some() {
            // These are the only probes left, and their attempts must last through the outage.
            round.draw = (1.0 + round.draw) / 2.0;
        }
        self.go_round(held, round);
    }

    /// Decides about held entries and suspects when nothing else can be sent to learn more.
    pub(super) fn review_held(&mut self, now: Instant) {
        if self.is_stopped() {
            return;
        }
        let has_ready = self.queue.ready_size().0 > 0 || self.queue.has_pinned();
        let is_stuck = self.calls_in_flight == 0 && (!has_ready || self.is_behind_held());
        let expects_more = match self.keyless.held {
            0 => self.queue.is_backing_off() || self.wants_input() && !self.options.endless,
            _ => {
                self.service.will_look_again()
                    && !self.is_small_and_unanswered()
                    && (has_ready || self.wants_input())
            }
        };
        if is_stuck && self.health.was_answered() && !self.held.is_empty() {
            self.release_held(now);
        } else if is_stuck && !expects_more {
            for id in std::mem::take(&mut self.held) {
                let cause = self.entries[id].held_for.take().unwrap_or(Cause::SdkGaveUp);
                self.fail(id, cause);
            }
            self.clear_suspects();
        }
        if self.outage_ends().is_some_and(|end| now >= end) && self.has_work_left() {
            self.stop(StopReason::RepeatedFailures, self.last_error.clone());
        }
    }

    pub(super) fn suspect(&mut self, id: Id) {
        self.entries[id].held_for = Some(Cause::Rejected);
        self.suspects.push(id);
        if self.suspects.len() >= MAX_SUSPECTS {
            self.clear_suspects();
        }
    }

    /// The service took entries for `target` in call number `call`, so the suspects rejected before get a retrial.
    pub(super) fn accepted(&mut self, target: usize, call: u64, now: Instant) {
        self.is_searching = false;
        if self.accepted_in.len() <= target {
            self.accepted_in.resize(target + 1, 0);
        }
        self.accepted_in[target] = self.accepted_in[target].max(call);
        for id in std::mem::take(&mut self.suspects) {
            self.retry_or_keep_suspect(id, now);
        }
    }

    pub(super) fn retry_or_keep_suspect(&mut self, id: Id, now: Instant) {
        if self.others_were_accepted_since_rejection(id) {
            self.entries[id].held_for = None;
            self.queue.pin_first(vec![id], now);
        } else {
            self.suspect(id);
        }
    }

    pub(super) fn others_were_accepted_since_rejection(&self, id: Id) -> bool {
        let entry = &self.entries[id];
        entry
            .rejected_after
            .zip(self.accepted_in.get(entry.target))
            .is_some_and(|(before, call)| *call > before)
    }

    /// The fault was not theirs, or cannot be shown to be.
    fn clear_suspects(&mut self) {
        let Some(first) = self.suspects.first() else { return };
        let detail: Option<Detail> = self.entries[*first].detail.clone();
        if !self.options.endless {
            return self.stop(StopReason::Rejected, detail);
        }
        std::mem::take(&mut self.suspects).into_iter().for_each(|id| self.fail(id, Cause::Rejected));
    }
}
