//! Sends the report's figures to the progress callback, `tracing` and `metrics`.

use tokio::time::Instant;

use super::scheduler::Scheduler;
use crate::batch::settings::OnProgress;
use crate::batch::{Incomplete, Report};

type Counters = [(&'static str, u64); 10];

fn counters(report: &Report) -> Counters {
    [
        ("relent_succeeded_total", report.succeeded),
        ("relent_failed_total", report.failed),
        ("relent_dead_lettered_total", report.dead_lettered),
        ("relent_maybe_duplicated_total", report.maybe_duplicated),
        ("relent_maybe_reordered_total", report.maybe_reordered),
        ("relent_requests_total", report.requests),
        ("relent_sdk_retries_total", report.sdk_retries),
        ("relent_attempts_total", report.attempts),
        ("relent_throttled_total", report.throttled),
        ("relent_waited_milliseconds_total", report.waited.as_millis() as u64),
    ]
}

pub(super) struct Telemetry {
    operation: &'static str,
    span: tracing::Span,
    progress: Option<OnProgress>,
    published: Counters,
    /// What dropping the run now would lose. `None` once it has returned its account.
    unsettled: Option<u64>,
}

impl Telemetry {
    pub(super) fn new(operation: &'static str, progress: Option<OnProgress>) -> Self {
        let span = tracing::info_span!("relent.batch", operation);
        Self { operation, span, progress, published: counters(&Report::default()), unsettled: Some(0) }
    }

    pub(super) fn span(&self) -> tracing::Span {
        self.span.clone()
    }

    pub(super) fn publish(&mut self, scheduler: &mut Scheduler, now: Instant) {
        self.unsettled = Some(scheduler.unsettled());
        let report = scheduler.report(now);
        if counters(report).iter().zip(&self.published).any(|(now, before)| now.1 != before.1) {
            self.emit(report);
        }
    }

    pub(super) fn finish<T>(&mut self, outcome: &Result<Report, Incomplete<T>>) {
        let report = outcome.as_ref().unwrap_or_else(|incomplete| incomplete.report());
        self.emit(report);
        self.unsettled = None;
        #[cfg(feature = "metrics")]
        metrics::histogram!("relent_run_seconds", "operation" => self.operation).record(report.elapsed);
        match outcome {
            Ok(_) => tracing::debug!(parent: &self.span, ?report, "run finished"),
            Err(incomplete) => tracing::warn!(parent: &self.span, ?report, %incomplete, "run incomplete"),
        }
    }

    fn emit(&mut self, report: &Report) {
        let counters = counters(report);
        #[cfg(feature = "metrics")]
        for ((name, now), (_, before)) in counters.into_iter().zip(self.published) {
            if now > before {
                metrics::counter!(name, "operation" => self.operation).increment(now - before);
            }
        }
        self.published = counters;
        if let Some(progress) = &self.progress {
            progress(report);
        }
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(unsettled) = self.unsettled {
            tracing::warn!(
                operation = self.operation,
                unsettled,
                "run dropped before it returned its account"
            );
        }
    }
}
