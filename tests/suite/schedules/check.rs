//! What must hold between a run's account and its wire, for every service.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use relent::Cause;
use relent::batch::{Failure, Report, StopReason};
use relent_testkit::{Fault, Request};

use super::plan::{Kind, Plan, ROUND_TRIP};

/// What a run said.
pub struct Account<T> {
    pub report: Report,
    pub stop: Option<StopReason>,
    pub is_ok: bool,
    pub returned: Vec<Failure<T>>,
    pub letters: Vec<(Duration, Failure<T>)>,
    /// Entries that were still in the stream.
    pub unpulled: usize,
    pub checkpoints: Vec<(Duration, usize)>,
}

#[derive(Default)]
pub struct Rules {
    pub ordered: bool,
    pub coalesces: bool,
    pub read_only: bool,
    pub refuses_repeated_keys: bool,
    /// The first request is the caller's, and keeps no order.
    pub begins_with_raw_call: bool,
}

/// What the wire shows of one entry.
#[derive(Default)]
pub struct Trace {
    sends: u32,
    attempts: u32,
    pub applied_at: Vec<Duration>,
    acknowledged: bool,
    pub doubts: u32,
    /// Its last request may have been cut off by the deadline.
    near_deadline: bool,
}

pub fn traces(
    plan: &Plan,
    rules: &Rules,
    wire: &[Request],
    index_of: fn(&serde_json::Value) -> usize,
) -> Vec<Trace> {
    let mut traces: Vec<Trace> = plan.entries.iter().map(|_| Trace::default()).collect();
    for request in wire {
        let indices: Vec<usize> = request.entries().into_iter().map(index_of).collect();
        let keys: HashSet<usize> = indices.iter().map(|index| plan.entries[*index].0).collect();
        let is_invalid = indices.iter().any(|index| plan.entries[*index].1 == Kind::Unacceptable)
            || rules.refuses_repeated_keys && keys.len() < indices.len();
        let fault = request.fault();
        let is_answered = matches!(fault, Fault::None | Fault::RefuseEntries(_) | Fault::FailRecords { .. });
        for (position, index) in indices.into_iter().enumerate() {
            let trace = &mut traces[index];
            assert!(!trace.acknowledged, "entry {index} was sent again after it succeeded");
            let in_doubt = match fault {
                Fault::FailRecords { positions, .. } => positions.contains(&position) && !is_invalid,
                Fault::Throttle | Fault::RefuseConnection | Fault::Error(..) => false,
                _ => !is_answered,
            };
            trace.sends += 1;
            trace.attempts +=
                u32::from(!(is_answered && is_invalid || *fault == Fault::code("ValidationException")));
            trace.doubts += u32::from(in_doubt);
            trace.near_deadline =
                plan.deadline.is_some_and(|deadline| request.sent_at() + ROUND_TRIP >= deadline);
            if request.applied().contains(&position) {
                let late = if let Fault::ApplyLate(late) = fault { *late } else { Duration::ZERO };
                trace.applied_at.push(request.sent_at() + late);
                trace.acknowledged = !in_doubt;
            }
        }
    }
    traces
}

impl<T> Account<T> {
    /// By input index.
    pub fn failures(&self) -> BTreeMap<usize, &Failure<T>> {
        let letters = self.letters.iter().map(|(_, failure)| failure);
        letters.chain(&self.returned).map(|failure| (failure.index(), failure)).collect()
    }

    pub fn check(&self, plan: &Plan, rules: &Rules, input: &[T], wire: &[Request], traces: &[Trace])
    where
        T: PartialEq,
    {
        let (report, failures, pulled) = (&self.report, self.failures(), input.len() - self.unpulled);
        assert_eq!(failures.len(), self.letters.len() + self.returned.len(), "an entry came back twice");
        assert_eq!(
            (report.succeeded(), report.failed()),
            ((pulled - failures.len()) as u64, failures.len() as u64)
        );
        assert_eq!(report.dead_lettered(), self.letters.len() as u64);
        assert!(self.returned.is_sorted_by_key(Failure::index));
        assert!(!self.is_ok || failures.is_empty() && self.unpulled == 0);
        assert!(self.stop.is_some() || self.unpulled == 0);
        assert_eq!(report.requests(), wire.len() as u64);
        assert_eq!(report.attempts(), traces.iter().map(|trace| u64::from(trace.sends)).sum::<u64>());
        assert!(wire.iter().all(|request| request.sdk_attempt() <= plan.sdk_attempts));
        assert!(plan.deadline.is_none_or(|deadline| report.elapsed() <= deadline));
        assert!(plan.cancel_after.is_none_or(|at| wire.iter().all(|request| request.sent_at() <= at)));

        // When the entry was applied, or one that stands in for it.
        let written_at = |index: usize| {
            let stands_in = |other: &usize| {
                *other == index || rules.coalesces && plan.entries[*other].0 == plan.entries[index].0
            };
            (index..pulled).filter(stands_in).flat_map(|other| &traces[other].applied_at).min().copied()
        };
        for (index, trace) in traces.iter().enumerate() {
            assert!(trace.attempts <= plan.max_attempts, "entry {index} had {} attempts", trace.attempts);
            match failures.get(&index) {
                None if index >= pulled => assert_eq!(trace.sends, 0),
                None => assert!(written_at(index).is_some(), "entry {index} was lost"),
                Some(failure) => {
                    assert!(*failure.item() == input[index]);
                    self.check_failure(plan, rules, failure, trace);
                }
            }
        }
        for &(at, checkpoint) in &self.checkpoints {
            let in_sink =
                |index| self.letters.iter().any(|letter| letter.1.index() == index && letter.0 <= at);
            let is_safe = |index| in_sink(index) || written_at(index).is_some_and(|written| written <= at);
            assert!((0..checkpoint).all(is_safe), "checkpoint {checkpoint} is unsafe");
        }
        assert_eq!(report.checkpoint(), self.returned.first().map_or(pulled, Failure::index));
        if !rules.read_only {
            self.check_duplicates_and_order(plan, rules, traces);
        }
    }

    fn check_failure(&self, plan: &Plan, rules: &Rules, failure: &Failure<T>, trace: &Trace) {
        if !rules.read_only && !trace.near_deadline {
            assert_eq!(failure.may_have_applied(), trace.doubts > 0, "{failure}");
        }
        assert!(rules.read_only || trace.applied_at.is_empty() || failure.may_have_applied(), "{failure}");
        let key = plan.entries[failure.index()].0;
        let shares_key =
            |other: &&Failure<T>| other.cause() != Cause::Blocked && plan.entries[other.index()].0 == key;
        let is_justified = match failure.cause() {
            Cause::Invalid => !plan.is_valid(failure.index()),
            Cause::AttemptsExhausted => {
                rules.read_only || trace.attempts == plan.max_attempts || plan.credential_faults > 0.0
            }
            Cause::Blocked => rules.ordered && self.failures().values().any(shares_key),
            Cause::NotSent => self.stop.is_some() && trace.sends == 0,
            Cause::Stopped => self.stop.is_some() && trace.sends > 0,
            Cause::BudgetEmpty => plan.budget.is_some(),
            _ => plan.is_rough(),
        };
        assert!(is_justified, "{failure}");
    }

    fn check_duplicates_and_order(&self, plan: &Plan, rules: &Rules, traces: &[Trace]) {
        let count = |test: fn(&&Trace) -> bool| traces.iter().filter(test).count() as u64;
        let stored_twice = count(|trace| trace.applied_at.len() > 1);
        let resent_in_doubt = count(|trace| trace.doubts > 0 && trace.sends > 1);
        assert!(
            (stored_twice..=resent_in_doubt).contains(&self.report.maybe_duplicated()),
            "{:?}",
            self.report
        );
        assert!(
            self.report.maybe_reordered() == 0
                || count(|trace| trace.doubts > 0) > 0
                || rules.begins_with_raw_call
        );
        if !rules.ordered {
            return;
        }
        let (mut latest, mut overtakers): (BTreeMap<usize, Duration>, u64) = Default::default();
        let (in_doubt, raw_call_ended) = (keys_in_doubt(plan, traces), ROUND_TRIP);
        for (index, trace) in traces.iter().enumerate() {
            let (Some(first), Some(last)) = (trace.applied_at.iter().min(), trace.applied_at.iter().max())
            else {
                continue;
            };
            let (key, is_raw) =
                (plan.entries[index].0, rules.begins_with_raw_call && *first < raw_call_ended);
            if latest.get(&key).is_some_and(|before| before > first || before == first && !is_raw) {
                assert!(is_raw || in_doubt.contains(&key), "entry {index} overtook another of its key");
                overtakers += 1;
            }
            latest.entry(key).and_modify(|before| *before = *last.max(before)).or_insert(*last);
        }
        assert!(overtakers <= self.report.maybe_reordered(), "{overtakers} out of order: {:?}", self.report);
    }
}

pub fn keys_in_doubt(plan: &Plan, traces: &[Trace]) -> HashSet<usize> {
    traces.iter().zip(&plan.entries).filter(|(trace, _)| trace.doubts > 0).map(|(_, (key, _))| *key).collect()
}
