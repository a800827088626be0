//! What a reply means for each entry: done, another try, or a failure.

use std::time::Duration;

use rand::RngExt;
use tokio::time::Instant;

use super::admit::is_keyless;
use super::{Batch, Machine};
use crate::batch::StopReason;
use crate::batch::entries::Id;
use crate::batch::health::Unanswered;
use crate::batch::service::{Answer, Blame, Detail, Lane, Outcome, Rejection, Service};
use crate::call::{Account, Ended, Event};
use crate::deadline::later;
use crate::{Cause, Class};

pub(in crate::batch) enum Ending<R> {
    Replied(R),
    Rejected(Rejection),
    /// By the deadline or a stop.
    CutOff,
}

/// What the entries of one reply share as they go round again.
pub(super) struct Round {
    now: Instant,
    /// One draw for all, so that they come due together and share a request.
    pub(super) draw: f64,
    retry_after: Duration,
    pub(super) veto: Option<Cause>,
    paid: bool,
}

impl<S: Service> Machine<S> {
    pub(in crate::batch) fn settle(
        &mut self,
        mut batch: Batch,
        account: Account,
        ending: Ending<S::Reply>,
        now: Instant,
    ) {
        self.now = now;
        self.book(&batch, &account);
        if account.throttles > 0 {
            self.health.answered(now);
        }
        let result = match ending {
            Ending::CutOff => return self.cut_off(batch, &account, now),
            Ending::Rejected(rejection) => {
                Err(Rejection { class: account.class(rejection.class), ..rejection })
            }
            Ending::Replied(reply) => {
                let items: Vec<&S::Item> = batch.ids.iter().map(|id| &self.entries[*id].item).collect();
                let indices: Vec<usize> = batch.ids.iter().map(|id| id.index).collect();
                let result = self.service.read(reply, &items, &indices);
                if result.is_err() && !S::SPEC.read_only {
                    batch.ids.iter().for_each(|id| self.entries[*id].doubts += 1);
                }
                result
            }
        };
        let (succeeded, failed, invalid) =
            (self.ledger.report.succeeded, self.ledger.report.failed, self.invalid);
        let detail = result.as_ref().err().map(|rejection| rejection.detail.clone());
        let class = result.as_ref().err().map(|rejection| rejection.class);
        match result {
            Ok(answer) => self.answered(&batch, &account, answer, now),
            Err(rejection) => self.rejected(&batch, &account, rejection, now),
        }
        if self.health.was_answered() && self.health.outage_began().is_none() {
            self.release_held(now);
        }
        let any_succeeded = self.ledger.report.succeeded > succeeded;
        let any_failed = self.ledger.report.failed > failed && self.invalid == invalid;
        if let Some(permit) = batch.permit.take() {
            permit.record(class.or((!any_succeeded).then_some(Class::Throttled)), now);
        }
        let is_hopeless = self.health.is_hopeless(batch.sent_at, any_succeeded, any_failed, now);
        if is_hopeless && !self.options.endless && self.has_work_left() {
            self.stop(StopReason::RepeatedFailures, detail);
        }
    }

    /// The SDK's error went with its future, so only its class is left to tell.
    fn cut_off(&mut self, mut batch: Batch, account: &Account, now: Instant) {
        let is_late = self.options.retry.deadline.is_some_and(|deadline| now >= deadline.0);
        if let Some(permit) = batch.permit.take().filter(|_| is_late) {
            permit.record_cut_off(account, now);
        }
        let Some(class) = account.last_failure else { return };
        let detail = Detail::local(match class {
            Class::Throttled => "the SDK was retrying a throttled request",
            _ => "the SDK was retrying a failed request",
        });
        batch.ids.iter().for_each(|id| self.entries[*id].detail = Some(detail.clone()));
    }

    pub(super) fn has_work_left(&self) -> bool {
        !self.input_ended || self.entries.len() > 0
    }

    /// Charges the entries and the report for the call's transmissions.
    fn book(&mut self, batch: &Batch, account: &Account) {
        self.client_limit = account.client_limit.unwrap_or(self.client_limit);
        self.calls_in_flight -= 1;
        self.bytes_in_flight -= batch.bytes;
        batch.load.land(&mut self.queue);
        let (report, count) = (&mut self.ledger.report, batch.ids.len() as u64);
        report.requests += u64::from(account.transmissions);
        report.sdk_retries += u64::from(account.transmissions.saturating_sub(1));
        report.attempts += u64::from(account.transmissions) * count;
        report.throttled += u64::from(account.throttles) * count;
        for id in &batch.ids {
            let entry = &mut self.entries[*id];
            entry.sent |= account.transmissions > 0;
            entry.attempts += account.transmissions;
            entry.doubts += if S::SPEC.read_only { 0 } else { account.doubts };
        }
    }

    fn answered(&mut self, batch: &Batch, account: &Account, answer: Answer, now: Instant) {
        self.health.answered(now);
        if let Some(units) = answer.consumed_capacity {
            *self.ledger.report.consumed_capacity.get_or_insert(0.0) += units;
        }
        let refused = || answer.outcomes.iter().map(|outcome| matches!(outcome, Outcome::Throttled(_)));
        batch.load.answered(refused(), &mut self.queue, now);
        if refused().any(|refused| refused) {
            self.isolate_hot_keys(&batch.ids, refused(), now);
        }
        if account.throttles > 0 || refused().any(|refused| refused) {
            self.note_throttling(account.throttling_reason.clone(), now);
        }
        // The service found no repeated key, so if this is the whole run, order no longer matters.
        if self.keyless.held > 0 && self.input_ended && self.entries.len() == batch.ids.len() {
            for id in &batch.ids {
                if is_keyless(&self.entries[*id].lane) {
                    self.entries[*id].lane = Lane::Free;
                    self.keyless.held -= 1;
                }
            }
        }
        let mut returned = Vec::new();
        for (&id, outcome) in batch.ids.iter().zip(answer.outcomes) {
            if self.absorb(id, outcome) {
                self.accepted(self.entries[id].target, batch.number, now);
                self.succeed(id);
            } else {
                returned.push(id);
            }
        }
        let round = self.round(account.retry_after, now);
        self.go_round(returned, round);
    }

    fn rejected(&mut self, batch: &Batch, account: &Account, rejection: Rejection, now: Instant) {
        let Rejection { mut class, blame, detail } = rejection;
        if matches!(blame, Blame::AnEntry | Blame::Unknown) {
            self.health.reached();
            return self.split(batch, account.transmissions.min(1), blame, detail, now);
        }
        for id in &batch.ids {
            let entry = &mut self.entries[*id];
            entry.detail = Some(detail.clone());
            // A failure that never reached the wire must cost an attempt too, or the run would not end.
            entry.attempts += u32::from(account.transmissions == 0);
        }
        let mut round = self.round(account.retry_after, now);
        let (after_sdk, is_waited_out) = (self.options.retry.policy.after_sdk(), self.max_outage().is_some());
        if class == Class::Throttled {
            self.health.answered(now);
            self.note_throttling(account.throttling_reason.clone(), now);
            if account.last_failure != Some(Class::Throttled) {
                batch.load.hear(Event::Throttled, now);
                self.ledger.report.throttled += batch.ids.len() as u64;
            }
        } else {
            batch.load.unanswered();
            let (for_credentials, retry_after, draw) =
                (blame == Blame::Credentials, round.retry_after, round.draw);
            let request =
                Unanswered { sent_at: batch.sent_at, for_credentials, is_waited_out, retry_after, draw };
            self.health.unanswered(request, &self.options.retry.policy.backoff, now);
            self.last_error = Some(detail.clone());
        }
        if blame == Blame::Credentials {
            // Credentials that worked earlier in this run get a moment to be renewed.
            let may_pass = self.health.was_answered()
                && (is_waited_out || after_sdk.retries(Class::Transient))
                && !self.health.credentials_stay_bad(now);
            class = if may_pass { Class::Transient } else { Class::Permanent };
        }
        if class == Class::Permanent {
            if !self.options.endless {
                self.stop(StopReason::Rejected, Some(detail));
            }
            return batch.ids.iter().for_each(|id| self.fail(*id, Cause::Rejected));
        }
        if account.ended == Some(Ended::Vetoed(Cause::BudgetEmpty)) {
            round.veto = Some(Cause::BudgetEmpty);
        }
        if round.veto.is_some() || after_sdk.retries(class) {
            return self.go_round(batch.ids.clone(), round);
        }
        let mut again = Vec::new();
        for &id in &batch.ids {
            let attempts = self.entries[id].attempts;
            let is_at_limit = attempts >= self.client_limit;
            let gave_up = match account.ended {
                Some(Ended::GaveUp(cause)) => Some(cause),
                Some(Ended::Vetoed(_)) => None,
                Some(Ended::Capped) if self.health.was_answered() && !is_waited_out => None,
                // A probe, or an error that the client does not retry, whose attempts we then make for it.
                _ if is_waited_out && self.health.was_answered() => Some(Cause::SdkGaveUp),
                _ => is_at_limit.then_some(Cause::SdkGaveUp),
            };
            match gave_up.filter(|_| attempts < self.options.retry.policy.max_attempts()) {
                None => again.push(id),
                Some(cause) if is_waited_out => self.hold_for_outage(id, cause),
                Some(cause) => self.fail(id, cause),
            }
        }
        self.go_round(again, round);
    }

    /// Narrows an invalid batch down to the entry at fault. The transmission that found it invalid is free.
    fn split(&mut self, batch: &Batch, refund: u32, blame: Blame, detail: Detail, now: Instant) {
        let ids = &batch.ids[..];
        self.is_searching = blame == Blame::Unknown;
        for id in ids {
            self.entries[*id].attempts -= refund;
            self.entries[*id].detail = Some(detail.clone());
            if blame == Blame::Unknown {
                self.entries[*id].rejected_after.get_or_insert(self.calls_made);
            }
        }
        if let [id] = *ids {
            return match blame == Blame::AnEntry || batch.is_retrial {
                true => self.fail(id, Cause::Invalid),
                false => self.retry_or_keep_suspect(id, now),
            };
        }
        let (left, right) = ids.split_at(ids.len() / 2);
        if ids.iter().any(|id| self.entries[*id].lane == Lane::Pending) {
            // The fault may be a repeated key, which a look-up resolves better than splitting does.
            self.keyless.half = Some(left.len());
            return ids.iter().for_each(|id| self.activate(*id));
        }
        self.queue.pin_first(right.to_vec(), now);
        self.queue.pin_first(left.to_vec(), now);
    }

    /// Notes an outcome on its entry, and returns whether it is done.
    pub(super) fn absorb(&mut self, id: Id, outcome: Outcome) -> bool {
        let entry = &mut self.entries[id];
        entry.rejected_after = None;
        entry.detail = Some(match outcome {
            Outcome::Done => return true,
            Outcome::Throttled(detail) => {
                self.ledger.report.throttled += 1;
                detail
            }
            Outcome::InDoubt(detail) => {
                entry.doubts += 1;
                detail
            }
        });
        false
    }

    pub(super) fn round(&mut self, retry_after: Option<Duration>, now: Instant) -> Round {
        Round {
            now,
            draw: self.rng.random(),
            retry_after: retry_after.unwrap_or_default(),
            veto: None,
            paid: false,
        }
    }

    /// When an entry may go again, or why it may not.
    pub(super) fn next_try(&mut self, id: Id, round: &mut Round) -> Result<Instant, Cause> {
        let (retry, entry) = (&self.options.retry, &mut self.entries[id]);
        if entry.attempts >= retry.policy.max_attempts() {
            return Err(Cause::AttemptsExhausted);
        }
        if round.veto.is_none() && !round.paid && self.stop.is_none() {
            round.paid = retry.spend_budget(round.now);
            round.veto = (!round.paid).then_some(Cause::BudgetEmpty);
        }
        round.veto.map_or(Ok(()), Err)?;
        entry.delay = retry.policy.backoff.delay(entry.attempts, entry.delay, round.draw);
        Ok(later(round.now, entry.delay.max(round.retry_after)))
    }

    pub(super) fn go_round(&mut self, ids: Vec<Id>, mut round: Round) {
        let stays_together = self.has_keyless(&ids);
        let (mut group, mut group_until) = (Vec::new(), round.now);
        for id in ids {
            match self.next_try(id, &mut round) {
                Err(cause) => {
                    self.throttling.cost_an_entry |=
                        self.entries[id].doubts == 0 && self.health.outage_began().is_none();
                    self.fail(id, cause);
                }
                Ok(until) if stays_together => {
                    group.push(id);
                    group_until = group_until.max(until);
                }
                Ok(until) => self.queue.back_off(id, until),
            }
        }
        if !group.is_empty() {
            self.queue.pin_first(group, group_until);
        }
    }
}
