//! What a reply means for the run and for each of its entries.

use tokio::time::Instant;

use super::retries::RetryReason;
use super::{Describe, Request, Scheduler};
use crate::batch::StopReason;
use crate::batch::api::{BatchError, Blame, Figures, OrderKey};
use crate::batch::engine::backlog::OnTurn;
use crate::batch::engine::entries::{Id, State};
use crate::batch::engine::outage::Unanswered;
use crate::batch::engine::stop::RoundResult;
use crate::batch::pacing::Fate;
use crate::retry::call::CallRecord;
use crate::{Cause, Class};

/// With fewer runs waiting, too few could pass a hot key for a look-up to be worth it.
const MANY_RUNS: usize = 8;

/// For each entry its error, or `None` if it succeeded. Or the error of the whole request.
type Errors = Result<Vec<Option<BatchError>>, BatchError>;

/// How a call ended.
pub(in crate::batch::engine) struct Reply {
    pub(in crate::batch::engine) record: CallRecord,
    pub(in crate::batch::engine) figures: Figures,
    /// `None` if a deadline or a stop cut the call off.
    pub(in crate::batch::engine) errors: Option<Errors>,
}

impl Scheduler {
    /// Returns the request's ids.
    pub(in crate::batch::engine) fn settle(
        &mut self,
        mut request: Request,
        Reply { record, figures, errors }: Reply,
        items: &mut dyn Describe,
        now: Instant,
    ) -> Vec<Id> {
        self.backlog.now = now;
        if request.number <= self.calls.made_before_resharding {
            self.reroute(&request.ids, items);
        }
        self.charge_attempts(&mut request, &record, figures);
        let Some(errors) = errors else {
            self.record_cut_off(&mut request, &record);
            return request.ids;
        };
        let (failed, own_faults) = (self.backlog.ledger.report.failed, self.backlog.own_faults);
        let any_succeeded = errors.as_ref().is_ok_and(|errors| errors.iter().any(Option::is_none));
        let error = errors.as_ref().err().cloned();
        let class = match errors {
            Ok(errors) => self.settle_entries(&mut request, &record, errors, items),
            Err(error) => Some(self.settle_request_error(&mut request, &record, error)),
        };
        if self.outages.was_ever_answered() && !self.outages.is_ongoing() {
            self.release_held();
        }
        if let Some(permit) = request.permit.take() {
            permit.record(class, now);
        }
        let any_failed = self.backlog.ledger.report.failed > failed && self.backlog.own_faults == own_faults;
        let round = RoundResult { sent_at: request.sent_at, any_succeeded, any_failed };
        self.backlog.stop.record_round(round, self.backlog.has_work_left(), error, now);
        request.ids
    }

    /// Takes in the entries of a request that the caller made, with what became of each. Returns their ids.
    pub(in crate::batch::engine) fn admit_sent(
        &mut self,
        slots: &[usize],
        errors: Errors,
        items: &mut dyn Describe,
        now: Instant,
    ) -> Vec<Id> {
        let mut round = self.new_round(None);
        let ids: Vec<Id> = slots.iter().map(|slot| self.insert(*slot, items)).collect();
        self.calls.made += 1;
        self.backlog.ledger.report.requests += 1;
        self.backlog.ledger.report.attempts += ids.len() as u64;
        if let Some(errors) = errors.as_ref().ok().filter(|errors| !errors.is_empty()) {
            let mut cost = self.backlog.queues.charge(&ids, &self.backlog.entries, now);
            self.backlog.queues.record_reply(&mut cost, errors.iter().map(fate), now);
            if errors.iter().any(is_throttled) {
                self.record_throttle(None);
            }
            self.outages.record_answer(now);
        }
        for (position, &id) in ids.iter().enumerate() {
            (self.backlog.entries[id].was_sent, self.backlog.entries[id].attempts) = (true, 1);
            let on_turn = match errors.as_ref().map(|errors| errors[position].clone()) {
                Ok(None) => {
                    self.backlog.succeed_out_of_turn(id);
                    continue;
                }
                Ok(Some(error)) => {
                    self.record_entry_error(id, error);
                    self.decide(id, &mut round).map_or_else(OnTurn::Fail, OnTurn::Enter)
                }
                Err(unreadable) => {
                    let entry = &mut self.backlog.entries[id];
                    (entry.doubts, entry.last_error) =
                        (u32::from(!self.limits.read_only), Some(unreadable.clone()));
                    OnTurn::Fail(Cause::UnreadableReply)
                }
            };
            self.backlog.join(id, on_turn);
        }
        ids
    }

    /// Charges the entries and the report for the call's transmissions.
    fn charge_attempts(&mut self, request: &mut Request, record: &CallRecord, figures: Figures) {
        self.outages.client_limit = record.client_limit.unwrap_or(self.outages.client_limit);
        if record.throttles > 0 {
            self.outages.record_answer(self.backlog.now);
        }
        self.calls.in_flight -= 1;
        self.calls.bytes_in_flight -= request.bytes;
        if record.transmissions > 1 {
            request.cost.record_resend();
            if let Some(ceiling) = &self.settings.ceiling {
                ceiling.charge(request.cost.total() * f64::from(record.transmissions - 1), self.backlog.now);
            }
        }
        let (report, count) = (&mut self.backlog.ledger.report, request.ids.len() as u64);
        report.requests += u64::from(record.transmissions);
        report.sdk_retries += u64::from(record.transmissions.saturating_sub(1));
        report.attempts += u64::from(record.transmissions) * count;
        report.throttled += u64::from(record.throttles) * count;
        report.skipped += figures.skipped;
        if let Some(units) = figures.consumed_capacity {
            *report.consumed_capacity.get_or_insert(0.0) += units;
        }
        for id in &request.ids {
            let entry = &mut self.backlog.entries[*id];
            entry.was_sent |= record.transmissions > 0;
            entry.attempts += record.transmissions;
            entry.doubts += if self.limits.read_only { 0 } else { record.doubts };
        }
    }

    fn record_cut_off(&mut self, request: &mut Request, record: &CallRecord) {
        let now = self.backlog.now;
        let is_late = self.settings.retry.deadline.is_some_and(|deadline| now >= deadline.0);
        if let Some(permit) = request.permit.take().filter(|_| is_late) {
            permit.record_cut_off(record, now);
        }
        // The client's error was dropped with its future, so only its class is left to tell.
        let Some(class) = record.last_failure else { return };
        let error = BatchError::local(match class {
            Class::Throttled => "the SDK was retrying a throttled request",
            _ => "the SDK was retrying a failed request",
        });
        request.ids.iter().for_each(|id| self.backlog.entries[*id].last_error = Some(error.clone()));
    }

    /// Acts on a reply with a result for each entry. Returns what the breaker is told: `None` if any succeeded.
    fn settle_entries(
        &mut self,
        request: &mut Request,
        record: &CallRecord,
        errors: Vec<Option<BatchError>>,
        items: &dyn Describe,
    ) -> Option<Class> {
        let (now, any_throttled) = (self.backlog.now, errors.iter().any(is_throttled));
        self.outages.record_answer(now);
        self.backlog.queues.record_reply(&mut request.cost, errors.iter().map(fate), now);
        if any_throttled {
            self.watch_keys(request, &errors, items);
            let entry = &self.backlog.entries[request.ids[0]];
            self.looks_up_for_others |= entry.key == OrderKey::AwaitsLookUp
                && self.backlog.queues.waiting_runs(entry.route) >= MANY_RUNS;
        }
        if any_throttled || record.throttles > 0 {
            self.record_throttle(record.throttling_reason.clone());
        }
        self.drop_order_if_whole_run(&request.ids);
        let class = errors.iter().all(Option::is_some).then_some(Class::Throttled);
        let mut failed = Vec::new();
        for (&id, error) in request.ids.iter().zip(errors) {
            if let Some(error) = error {
                // Each such reply has a success, so this cannot go on for ever.
                if error.blame() == Blame::ReplySize && class.is_none() {
                    self.backlog.entries[id].attempts -= 1;
                    self.backlog.set_state(id, State::Ready);
                } else {
                    self.record_entry_error(id, error);
                    failed.push(id);
                }
                continue;
            }
            self.suspects.record_success(self.backlog.entries[id].route.target, request.number);
            if !self.suspects.ids.is_empty() {
                let suspects = std::mem::take(&mut self.suspects.ids);
                suspects.into_iter().for_each(|id| self.retry_or_hold_suspect(id));
            }
            self.backlog.succeed(id);
        }
        let round = self.new_round(record.retry_after);
        self.schedule_retries(&failed, round);
        class
    }

    /// Looks for a hot key among the entries whose pace their table set.
    fn watch_keys(&self, request: &Request, errors: &[Option<BatchError>], items: &dyn Describe) {
        for (position, (id, error)) in request.ids.iter().zip(errors).enumerate() {
            if !request.cost.is_limited_by_key(position) {
                let (route, name) = (self.backlog.entries[*id].route, || items.partition_name(id.slot));
                self.backlog.queues.watch_key(route, is_throttled(error), name, self.backlog.now);
            }
        }
    }

    fn record_entry_error(&mut self, id: Id, error: BatchError) {
        if error.class() == Class::Throttled {
            self.backlog.ledger.report.throttled += 1;
            self.last_throttle = Some(error.clone());
        }
        let entry = &mut self.backlog.entries[id];
        entry.doubts += u32::from(error.class() == Class::MayHaveApplied && !self.limits.read_only);
        (entry.rejected_after, entry.last_error) = (None, Some(error));
    }

    /// The service takes no request that repeats a key. So if this one was the whole run, keys no longer matter.
    fn drop_order_if_whole_run(&mut self, ids: &[Id]) {
        let backlog = &mut self.backlog;
        if backlog.ordering.has_keyless() && backlog.stop.input_ended() && backlog.entries.len() == ids.len()
        {
            for &id in ids {
                if backlog.entries[id].key.is_missing() {
                    backlog.set_key(id, OrderKey::Unordered);
                }
            }
        }
    }

    fn record_throttle(&mut self, reason: Option<String>) {
        if self.adviser.record_throttle(reason, self.backlog.now) {
            self.update_advice();
        }
    }

    /// Acts on the failure of a whole request, and returns its class for the breaker.
    fn settle_request_error(
        &mut self,
        request: &mut Request,
        record: &CallRecord,
        error: BatchError,
    ) -> Class {
        let (class, now) = (record.class(error.class()), self.backlog.now);
        request.ids.iter().for_each(|id| self.backlog.entries[*id].last_error = Some(error.clone()));
        if matches!(error.blame(), Blame::AnEntry | Blame::Unknown) {
            self.outages.record_rejection();
            request.cost.refund(&self.backlog.queues.waker, now);
            self.split(request, record.transmissions.min(1), error.blame());
            return class;
        }
        // A failure that never reached the wire must cost an attempt too, or the run would not end.
        request
            .ids
            .iter()
            .for_each(|id| self.backlog.entries[*id].attempts += u32::from(record.transmissions == 0));
        let mut round = self.new_round(record.retry_after);
        if class == Class::Throttled {
            self.outages.record_answer(now);
            self.last_throttle = Some(error.clone());
            self.record_throttle(record.throttling_reason.clone());
            self.backlog.queues.record_reply(
                &mut request.cost,
                request.ids.iter().map(|_| Fate::TurnedAway),
                now,
            );
            // The adapter knows a word for throttling that the client does not.
            if record.last_failure != Some(Class::Throttled) {
                self.backlog.ledger.report.throttled += request.ids.len() as u64;
            }
        } else {
            self.borrow_an_answer(request);
            request.cost.record_silence(&self.backlog.queues.waker, now);
            let (sent_at, retry_after, draw) = (request.sent_at, round.retry_after, round.draw);
            self.outages.record_silence(
                Unanswered { sent_at, transmissions: record.transmissions, error: &error, retry_after, draw },
                now,
            );
        }
        let retried_as =
            if error.blame() == Blame::Credentials { self.class_of_bad_credentials() } else { class };
        if retried_as == Class::Permanent {
            self.backlog.stop.record_fatal_failure(StopReason::Rejected, Some(error));
        }
        round.reason = RetryReason::RequestError(retried_as, record.client_stop);
        self.schedule_retries(&request.ids, round);
        class
    }

    /// A small run may have only one request. If other runs were answered while that was failing, the endpoint is
    /// right, and the run counts as answered too. An earlier answer does not count, so that a test can take a service down.
    fn borrow_an_answer(&mut self, failed: &Request) {
        if !self.outages.was_ever_answered()
            && let Some(at) = failed.cost.last_answer().filter(|at| *at > failed.sent_at)
        {
            self.outages.record_answer(at);
        }
    }

    /// Credentials that worked earlier in this run get a moment to be renewed.
    fn class_of_bad_credentials(&self) -> Class {
        let retries =
            self.outages.are_waited_out() || self.settings.retry.policy.after_sdk().retries(Class::Transient);
        let may_pass = retries
            && self.outages.was_ever_answered()
            && !self.outages.credentials_stay_bad(self.backlog.now);
        if may_pass { Class::Transient } else { Class::Permanent }
    }

    /// Narrows an invalid request down to the entry at fault. The transmission that found it invalid is free.
    fn split(&mut self, request: &Request, refund: u32, blame: Blame) {
        let ids = &request.ids[..];
        self.suspects.is_searching = blame == Blame::Unknown;
        for id in ids {
            let entry = &mut self.backlog.entries[*id];
            entry.attempts -= refund;
            entry.rejected_after =
                entry.rejected_after.or((blame == Blame::Unknown).then_some(self.calls.made));
        }
        if let [id] = *ids {
            return match blame == Blame::AnEntry || request.is_retrial {
                true => self.backlog.fail(id, Cause::Invalid),
                false => self.retry_or_hold_suspect(id),
            };
        }
        let ids = self.backlog.requeue_followers(ids);
        let (left, right) = ids.split_at(ids.len().div_ceil(2).min(request.ids.len() / 2));
        if ids.iter().any(|id| self.backlog.entries[*id].key == OrderKey::AwaitsLookUp) {
            // The fault may be a repeated key, which a look-up resolves better than splitting does.
            self.next_request_size = Some(left.len());
            return ids.iter().for_each(|id| self.backlog.set_state(*id, State::Ready));
        }
        for half in [right, left].into_iter().filter(|half| !half.is_empty()) {
            self.backlog.resend_at_once(half.to_vec());
        }
    }
}

fn is_throttled(error: &Option<BatchError>) -> bool {
    error.as_ref().is_some_and(|error| error.class() == Class::Throttled)
}

fn fate(error: &Option<BatchError>) -> Fate {
    // A failed condition uses capacity like a write.
    match error.as_ref().filter(|error| error.blame() != Blame::Condition).map(BatchError::class) {
        None => Fate::Accepted,
        Some(Class::Throttled | Class::MayHaveApplied) => Fate::TurnedAway,
        Some(_) => Fate::Neutral,
    }
}
