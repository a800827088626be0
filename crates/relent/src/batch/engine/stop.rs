//! The rules that end a run early. Each `record_` method takes in one kind of event, and may stop the run.

use tokio::time::Instant;

use crate::batch::StopReason;
use crate::batch::api::BatchError;
use crate::batch::report::Stop;

/// Rounds of requests in a row that may cost entries their last chance.
const MAX_FAILED_ROUNDS: u32 = 8;
/// Failures that a stream's run may keep. One blocked key could otherwise copy the stream into memory.
const MAX_KEPT: usize = 100_000;
const MAX_KEPT_BYTES: usize = 256 << 20;
/// Keys that a stream's run may remember as blocked, at 17 to 34 bytes each. A sink does not free those.
const MAX_BLOCKED_KEYS: usize = 1_000_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum RunKind {
    /// This many entries, all in memory.
    List(usize),
    Stream,
    /// A producer's run. Failures never stop it, since no caller is waiting to hear of them.
    Endless,
}

pub(super) struct StopRules {
    kind: RunKind,
    max_invalid: u64,
    invalid: u64,
    /// Rounds in which entries failed for good since the last success, and when the latest was counted.
    failed_rounds: u32,
    last_failed_round: Option<Instant>,
    input_ended: bool,
    /// Why the input was ended early. The entries already taken in still get their chance.
    input_stop: Option<Stop>,
    stop: Option<Stop>,
}

/// What one request did for its entries.
pub(super) struct RoundResult {
    pub(super) sent_at: Instant,
    pub(super) any_succeeded: bool,
    /// An entry failed for good, and not by a fault of its own.
    pub(super) any_failed: bool,
}

impl StopRules {
    pub(super) fn new(kind: RunKind, max_invalid: u64) -> Self {
        Self {
            kind,
            max_invalid,
            invalid: 0,
            failed_rounds: 0,
            last_failed_round: None,
            input_ended: false,
            input_stop: None,
            stop: None,
        }
    }

    pub(super) fn kind(&self) -> RunKind {
        self.kind
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stop.is_some()
    }

    pub(super) fn input_ended(&self) -> bool {
        self.input_ended
    }

    /// Sends nothing more. The first reason stands.
    pub(super) fn stop(&mut self, reason: StopReason, detail: Option<BatchError>) {
        self.stop.get_or_insert(Stop { reason, detail });
    }

    /// Stops for a failure of the service or of entries, unless the run is endless.
    pub(super) fn record_fatal_failure(&mut self, reason: StopReason, detail: Option<BatchError>) {
        if self.kind != RunKind::Endless {
            self.stop(reason, detail);
        }
    }

    pub(super) fn record_end_of_input(&mut self) {
        self.input_ended = true;
    }

    /// An `Err` item that no sink takes.
    pub(super) fn record_input_error(&mut self, error: BatchError) {
        self.end_input(StopReason::InputError, Some(error));
    }

    pub(super) fn record_invalid(&mut self, error: Option<BatchError>) {
        self.invalid += 1;
        if self.invalid > self.max_invalid {
            self.record_fatal_failure(StopReason::TooManyInvalid, error);
        }
    }

    pub(super) fn record_kept_failures(&mut self, count: usize, bytes: usize) {
        if !matches!(self.kind, RunKind::List(_)) && (count >= MAX_KEPT || bytes >= MAX_KEPT_BYTES) {
            self.end_input(StopReason::TooManyFailures, None);
        }
    }

    pub(super) fn record_blocked_keys(&mut self, count: usize) {
        if self.kind == RunKind::Stream && count >= MAX_BLOCKED_KEYS {
            self.end_input(StopReason::TooManyFailures, None);
        }
    }

    /// Requests that were in flight together count as one round.
    pub(super) fn record_round(
        &mut self,
        round: RoundResult,
        has_work_left: bool,
        error: Option<BatchError>,
        now: Instant,
    ) {
        if round.any_succeeded {
            self.failed_rounds = 0;
        } else if round.any_failed && self.last_failed_round.is_none_or(|at| round.sent_at >= at) {
            (self.failed_rounds, self.last_failed_round) = (self.failed_rounds.saturating_add(1), Some(now));
        }
        if self.failed_rounds >= MAX_FAILED_ROUNDS && has_work_left {
            self.record_fatal_failure(StopReason::RepeatedFailures, error);
        }
    }

    /// Why the run ended early, if it did.
    pub(super) fn take_reason(&mut self) -> Option<Stop> {
        self.stop.take().or(self.input_stop.take())
    }

    fn end_input(&mut self, reason: StopReason, detail: Option<BatchError>) {
        if !std::mem::replace(&mut self.input_ended, true) {
            self.input_stop = Some(Stop { reason, detail });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn reason(mut rules: StopRules) -> Option<StopReason> {
        rules.take_reason().map(|stop| stop.reason)
    }

    /// Each round is sent `gap` after the one before, and takes a second.
    fn after_rounds(kind: RunKind, succeeded: &[bool], gap: u64) -> Option<StopReason> {
        let (mut rules, start) = (StopRules::new(kind, 0), Instant::now());
        for (number, &any_succeeded) in (0..).zip(succeeded) {
            let sent_at = start + Duration::from_millis(number * gap);
            let round = RoundResult { sent_at, any_succeeded, any_failed: true };
            rules.record_round(round, true, None, sent_at + Duration::from_secs(1));
        }
        reason(rules)
    }

    #[test]
    fn eight_failed_rounds_in_a_row_stop_a_run_that_has_an_end() {
        assert_eq!(after_rounds(RunKind::Stream, &[false; 8], 1_000), Some(StopReason::RepeatedFailures));
        assert_eq!(after_rounds(RunKind::Stream, &[false; 7], 1_000), None);
        assert_eq!(after_rounds(RunKind::Stream, &[false; 50], 1), None);
        assert_eq!(
            after_rounds(RunKind::Stream, &[&[false; 7][..], &[true], &[false; 7]].concat(), 1_000),
            None
        );
        assert_eq!(after_rounds(RunKind::Endless, &[false; 50], 1_000), None);
    }

    #[test]
    fn the_first_reason_stands_and_a_stop_outranks_the_end_of_the_input() {
        let mut rules = StopRules::new(RunKind::Stream, 1);
        rules.record_input_error(BatchError::local("torn"));
        rules.record_invalid(None);
        assert!(rules.input_ended() && !rules.is_stopped());
        rules.record_invalid(None);
        rules.stop(StopReason::Cancelled, None);
        assert_eq!(reason(rules), Some(StopReason::TooManyInvalid));
    }

    #[test]
    fn a_million_blocked_keys_end_a_stream() {
        let mut rules = StopRules::new(RunKind::Stream, 0);
        rules.record_blocked_keys(999_999);
        assert!(!rules.input_ended());
        rules.record_blocked_keys(1_000_000);
        assert_eq!(reason(rules), Some(StopReason::TooManyFailures));
    }

    #[test]
    fn kept_failures_end_a_stream_but_not_a_list() {
        for (kind, expected) in
            [(RunKind::Stream, Some(StopReason::TooManyFailures)), (RunKind::List(9), None)]
        {
            let mut rules = StopRules::new(kind, 0);
            rules.record_kept_failures(MAX_KEPT - 1, MAX_KEPT_BYTES - 1);
            assert!(!rules.input_ended());
            rules.record_kept_failures(1, MAX_KEPT_BYTES);
            assert_eq!(reason(rules), expected);
        }
    }
}
