//! Gives up entries that are waiting to be sent: those that are too old, and a producer's in a lasting outage.

use std::time::Duration;

use tokio::time::Instant;

use super::Scheduler;
use crate::Cause;
use crate::batch::api::BatchError;
use crate::batch::engine::entries::{Id, State};

/// In a lasting outage, entries wait this long for the reply to a probe, which may end it.
const PROBE_PATIENCE: Duration = Duration::from_secs(1);

impl Scheduler {
    /// Returns when there may be more to give up.
    pub(super) fn shed(&mut self, now: Instant) -> Option<Instant> {
        let expired = self.backlog.take_expired();
        self.give_up_waiting(expired, Cause::Expired);
        if self.is_endless() && self.calls.in_flight == 0 && std::mem::take(&mut self.backlog.keyless_failed)
        {
            // With no keys to go by, any entry that is queued might have the key of the one that failed.
            self.give_up_all_waiting(Cause::Blocked);
            self.backlog.keyless_failed = false;
        }
        let mut wake = self.backlog.next_expiry();
        if self.is_shedding() {
            let probe_sent_at = self.calls.last_sent.filter(|_| self.calls.in_flight > 0);
            let overdue_at = probe_sent_at.map(|at| at + PROBE_PATIENCE);
            if self.outages.paused_until(now).is_some() || overdue_at.is_some_and(|at| at <= now) {
                self.give_up_all_waiting(Cause::Outage);
            } else {
                wake = wake.into_iter().chain(overdue_at).min();
            }
        } else if self.is_endless()
            && self.settings.retry.breaker.as_ref().is_some_and(|it| it.is_waiting(now))
        {
            self.give_up_all_waiting(Cause::BreakerOpen);
        }
        wake
    }

    /// Whether this is a producer whose outage has lasted too long. Its senders must not wait for it to end.
    pub(super) fn is_shedding(&self) -> bool {
        self.settings.shed_after.is_some_and(|limit| self.outages.has_failed_for(limit))
    }

    fn give_up_all_waiting(&mut self, cause: Cause) {
        self.give_up_waiting(self.backlog.entries.ids(), cause);
    }

    fn give_up_waiting(&mut self, ids: Vec<Id>, cause: Cause) {
        if ids.is_empty() {
            return;
        }
        let error: Option<BatchError> = self.outages.last_error();
        for id in ids {
            // A failure takes the later entries of its key with it.
            let state = self.backlog.entries.get(id).map(|entry| entry.state);
            if let Some(State::Ready | State::BackingOff { .. } | State::Held(_)) = state {
                let last_error = &mut self.backlog.entries[id].last_error;
                *last_error = last_error.take().or(error.clone());
                self.backlog.fail(id, cause);
            }
        }
        self.outages.held.retain(|id| self.backlog.entries.get(*id).is_some());
    }
}
