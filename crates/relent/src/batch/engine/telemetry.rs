//! Sends what a run does to the progress callback, the writer's status, `tracing` and `metrics`.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::time::Instant;

use super::scheduler::Scheduler;
use crate::batch::api::{BatchError, Subject};
use crate::batch::health::{Sighting, Trouble};
use crate::batch::metrics;
use crate::batch::settings::{OnProgress, Shared};
use crate::batch::status::Load;
use crate::batch::{Incomplete, Report};

/// How often a run that hears nothing brings its gauges up to date, and looks for a hang.
const TICK: Duration = Duration::from_secs(1);
/// This long with calls out and none back is a hang.
const HANG: Duration = Duration::from_secs(5);

pub(super) struct Telemetry {
    subject: Subject,
    shared: Shared,
    run: u64,
    span: tracing::Span,
    progress: Option<OnProgress>,
    published: metrics::Counters,
    load: Load,
    next_tick: Instant,
    /// Since when calls have been out with none coming back.
    silent_since: Option<Instant>,
    /// What dropping the run now would lose. `None` once it has returned its account.
    unsettled: Option<u64>,
}

impl Telemetry {
    pub(super) fn new(subject: Subject, shared: Shared, progress: Option<OnProgress>) -> Self {
        static RUNS: AtomicU64 = AtomicU64::new(0);
        Self {
            span: tracing::info_span!(
                "relent.batch",
                operation = subject.operation,
                target = subject.target()
            ),
            subject,
            shared,
            run: RUNS.fetch_add(1, Ordering::Relaxed),
            progress,
            published: metrics::Counters::default(),
            load: Load::default(),
            next_tick: Instant::now() + TICK,
            silent_since: None,
            unsettled: Some(0),
        }
    }

    pub(super) fn span(&self) -> tracing::Span {
        self.span.clone()
    }

    pub(super) fn record_reply(&mut self) {
        self.silent_since = None;
    }

    /// Returns when to call it again if nothing else happens.
    pub(super) fn publish(
        &mut self,
        scheduler: &mut Scheduler,
        is_looking_up: bool,
        now: Instant,
    ) -> Option<Instant> {
        self.unsettled = Some(scheduler.unsettled());
        self.set_load(scheduler.load());
        let awaits_reply = self.load.in_flight > 0 || is_looking_up;
        self.silent_since = self.silent_since.or(Some(now)).filter(|_| awaits_reply);
        self.watch_health(scheduler, now);
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            metrics::set_status(&self.subject, &self.shared, now);
        }
        let is_waiting = scheduler.is_endless() && self.load.queued > 0;
        let report = scheduler.report(now);
        if metrics::Counters::of(report) != self.published {
            self.emit(report);
        }
        (awaits_reply || is_waiting).then_some(self.next_tick)
    }

    pub(super) fn finish<T>(&mut self, outcome: &Result<Report, Incomplete<T>>) {
        let report = outcome.as_ref().unwrap_or_else(|incomplete| incomplete.report());
        self.emit(report);
        self.unsettled = None;
        self.set_load(Load::default());
        metrics::record_run(&self.subject, report.elapsed);
        let _in_span = self.span.enter();
        match outcome {
            Ok(_) => {
                if report.succeeded > 0 && self.shared.loads.is_empty() {
                    self.shared.health.record_success(true, Instant::now());
                }
                tracing::debug!(%report, "run finished");
            }
            Err(incomplete) => tracing::warn!(%report, %incomplete, "run incomplete"),
        }
    }

    fn set_load(&mut self, load: Load) {
        if load == self.load {
            return;
        }
        self.shared.loads.set(self.run, load);
        metrics::add_load(&self.subject, std::mem::replace(&mut self.load, load), load);
        if load.queued == 0 && self.shared.loads.is_empty() {
            metrics::set_status(&self.subject, &self.shared, Instant::now());
        }
    }

    fn watch_health(&self, scheduler: &mut Scheduler, now: Instant) {
        let (counters, before) = (metrics::Counters::of(scheduler.report(now)), &self.published);
        let subject = || Subject {
            target: self.subject.target.clone().or_else(|| scheduler.target_names()),
            ..self.subject
        };
        let record = |trouble: Trouble, since: Instant, entries: u64, cause: &dyn std::fmt::Display| {
            self.shared.health.record_trouble(subject(), Sighting { trouble, since, entries, cause }, now);
        };
        if counters.succeeded > before.succeeded {
            self.shared.health.record_success(false, now);
        }
        if let Some(failure) = scheduler.last_failure().filter(|_| counters.failed > before.failed) {
            record(Trouble::Failures, now, counters.failed - before.failed, failure);
        }
        if counters.throttled > before.throttled {
            record(
                Trouble::Throttling,
                now,
                0,
                &scheduler.last_throttle().and_then(BatchError::code).unwrap_or("no code"),
            );
        }
        if let Some((began, error)) =
            scheduler.outage().filter(|_| counters.requests > before.requests || self.load.queued > 0)
        {
            record(Trouble::Outage, began, 0, error);
        }
        if let Some(since) = self.silent_since.filter(|since| now - *since >= HANG) {
            record(Trouble::Hang, since, 0, &"");
        }
    }

    fn emit(&mut self, report: &Report) {
        let counters = metrics::Counters::of(report);
        counters.add_since(&std::mem::replace(&mut self.published, counters), &self.subject);
        if let Some(progress) = &self.progress {
            progress(report);
        }
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        self.set_load(Load::default());
        if let Some(unsettled) = self.unsettled {
            tracing::warn!(
                operation = self.subject.operation,
                target = self.subject.target(),
                unsettled,
                "run dropped before it returned its account"
            );
        }
    }
}
