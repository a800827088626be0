//! What becomes of an entry that did not succeed: a backoff, a wait for more evidence, or a failure.

use std::time::Duration;

use rand::RngExt;

use super::Scheduler;
use crate::batch::StopReason;
use crate::batch::api::Blame;
use crate::batch::engine::entries::{EarlyEnd, Entry, Id, Route, State};
use crate::retry::call::ClientStop;
use crate::retry::decide::{Decider, Failing};
use crate::{Cause, Class, Verdict};

/// The attempts that an entry may spend in the hope that a closure is short.
const QUICK_ATTEMPTS: u32 = 3;

/// What the entries of one reply share as they are retried.
pub(super) struct RetryRound {
    /// The jitter, uniform in 0..1.
    pub(super) draw: f64,
    pub(super) retry_after: Duration,
    pub(super) reason: RetryReason,
    paid: Option<bool>,
}

#[derive(Clone, Copy)]
pub(super) enum RetryReason {
    /// The request was answered, and each entry has an error of its own.
    EntryErrors,
    RequestError(Class, Option<ClientStop>),
    /// The entries were held, and their wait is over.
    Released,
}

impl Scheduler {
    pub(super) fn new_round(&mut self, retry_after: Option<Duration>) -> RetryRound {
        let (draw, retry_after) = (self.rng.random(), retry_after.unwrap_or_default());
        // A run that has stopped makes no retry, so it pays for none.
        RetryRound {
            draw,
            retry_after,
            reason: RetryReason::EntryErrors,
            paid: self.is_stopped().then_some(true),
        }
    }

    /// The state in which the entry waits for its next attempt, or why there is none.
    pub(super) fn decide(&mut self, id: Id, round: &mut RetryRound) -> Result<State, Cause> {
        let (verdict, client_stop): (Verdict, _) = match (round.reason, &self.backlog.entries[id].last_error)
        {
            (RetryReason::EntryErrors, Some(error)) if error.blame() == Blame::AnEntry => {
                return Err(Cause::Invalid);
            }
            (RetryReason::EntryErrors, Some(error)) if error.blame() == Blame::Condition => {
                return Err(Cause::ConditionFailed);
            }
            (RetryReason::EntryErrors, Some(error)) => (error.verdict(), None),
            (RetryReason::RequestError(class, stop), _) => (class.into(), self.client_stop_for(id, stop)),
            _ => (Class::Transient.into(), None),
        };
        if verdict.class() != Class::Permanent && self.backlog.has_expired(id) {
            return Err(Cause::Expired);
        }
        let Entry { attempts, route, .. } = self.backlog.entries[id];
        let is_closed = attempts > QUICK_ATTEMPTS && self.backlog.queues.is_closed(route);
        let draw = self.jitter(is_closed, round);
        let entry = &mut self.backlog.entries[id];
        let failing = Failing {
            class: verdict.class(),
            attempts: entry.attempts,
            in_doubt: entry.doubts > 0,
            client_stop,
            last_delay: entry.last_delay,
        };
        let mut decider = Decider {
            retry: &self.settings.retry,
            now: self.backlog.now,
            draw,
            retry_after: round.retry_after.max(verdict.retry_after().unwrap_or_default()),
            gives_up_early: false,
            paid: round.paid,
        };
        let decision = decider.decide(failing);
        round.paid = decider.paid;
        match decision {
            Ok(next) => {
                entry.last_delay = next.delay;
                let early_end = self
                    .early_end(failing, route, is_closed)
                    .filter(|_| decider.shortest_wait(failing) <= EarlyEnd::CHECK_INTERVAL);
                Ok(State::BackingOff { until: next.at, early_end })
            }
            Err(cause @ (Cause::SdkGaveUp | Cause::SdkQuotaEmpty)) if self.outages.are_waited_out() => {
                Ok(State::Held(cause))
            }
            Err(cause) => {
                self.adviser.cost_an_entry |= failing.class == Class::Throttled && !failing.in_doubt;
                Err(cause)
            }
        }
    }

    fn early_end(&self, failing: Failing, route: Route, is_closed: bool) -> Option<EarlyEnd> {
        if is_closed {
            return Some(EarlyEnd::Opening);
        }
        // A full partition can look like chance, so the second half of an entry's attempts keep their whole backoff.
        let may_hurry = failing.class == Class::Throttled
            && failing.attempts <= self.settings.retry.policy.max_attempts() / 2
            && self.backlog.queues.throttles_by_chance(route);
        may_hurry.then_some(EarlyEnd::IdleRun)
    }

    /// In an outage or a closure, the short end of the jitter would use up the attempts before it is over.
    fn jitter(&self, is_closed: bool, round: &RetryRound) -> f64 {
        let is_outage = self.outages.is_ongoing() && matches!(round.reason, RetryReason::Released)
            || self.outages.is_probing() && self.is_endless();
        match is_closed {
            // The pacer keeps probes apart, so they need no jitter.
            true => 1.0,
            false if is_outage => (1.0 + round.draw) / 2.0,
            false => round.draw,
        }
    }

    pub(super) fn schedule_retries(&mut self, ids: &[Id], mut round: RetryRound) {
        let ids = self.backlog.requeue_followers(ids);
        // With no keys to go by, what is left of a request must settle before anything else is sent.
        let stays_together = ids.iter().any(|id| self.backlog.entries[*id].key.is_missing());
        let (mut group, mut group_waits_until) = (Vec::new(), self.backlog.now);
        for id in ids {
            match self.decide(id, &mut round) {
                Err(cause) => self.backlog.fail(id, cause),
                Ok(State::BackingOff { until, .. }) if stays_together => {
                    group.push(id);
                    group_waits_until = group_waits_until.max(until);
                }
                Ok(state) => {
                    self.outages.held.extend(matches!(state, State::Held(_)).then_some(id));
                    self.backlog.set_state(id, state);
                }
            }
        }
        if !group.is_empty() {
            self.backlog.send_together(group, group_waits_until);
        }
    }

    /// Lets the entries that were held for an outage go again.
    pub(super) fn release_held(&mut self) {
        let held = std::mem::take(&mut self.outages.held);
        if held.is_empty() {
            return;
        }
        let round = RetryRound { reason: RetryReason::Released, ..self.new_round(None) };
        self.schedule_retries(&held, round);
    }

    /// Fails the entries that were held for an outage, in a run that has nothing left to probe with.
    pub(super) fn fail_held(&mut self) {
        for id in std::mem::take(&mut self.outages.held) {
            if let State::Held(cause) = self.backlog.entries[id].state {
                self.backlog.fail(id, cause);
            }
        }
    }

    /// Sends an entry that was rejected alone once more if that would settle whether it is at fault.
    pub(super) fn retry_or_hold_suspect(&mut self, id: Id) {
        if self.suspects.others_got_through(&self.backlog.entries[id]) {
            return self.backlog.resend_at_once(vec![id]);
        }
        self.backlog.set_state(id, State::Suspect);
        self.suspects.ids.push(id);
        if self.suspects.are_too_many() {
            self.give_up_on_suspects();
        }
    }

    /// The fault was not theirs, or cannot be shown to be.
    pub(super) fn give_up_on_suspects(&mut self) {
        let Some(&first) = self.suspects.ids.first() else { return };
        self.backlog
            .stop
            .record_fatal_failure(StopReason::Rejected, self.backlog.entries[first].last_error.clone());
        if self.is_endless() {
            std::mem::take(&mut self.suspects.ids)
                .into_iter()
                .for_each(|id| self.backlog.fail(id, Cause::Rejected));
        }
    }

    /// What the end of the client's retries means for one entry of the request.
    fn client_stop_for(&self, id: Id, for_request: Option<ClientStop>) -> Option<ClientStop> {
        let gave_up = Some(ClientStop::GaveUp(Cause::SdkGaveUp));
        let (was_answered, is_waited_out) = (self.outages.was_ever_answered(), self.outages.are_waited_out());
        match for_request {
            Some(ClientStop::GaveUp(_) | ClientStop::Vetoed(Cause::BudgetEmpty)) => for_request,
            // The other vetoes are for the whole run, which stops for them by itself.
            Some(ClientStop::Vetoed(_)) => None,
            // A probe failed.
            _ if was_answered && is_waited_out => gave_up,
            // Another entry of the request was out of attempts.
            Some(ClientStop::Capped) if was_answered => None,
            // The client does not retry this error, so we make its attempts for it.
            _ => gave_up.filter(|_| self.backlog.entries[id].attempts >= self.outages.client_limit),
        }
    }
}
