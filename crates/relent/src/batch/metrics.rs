//! The metrics of batch runs. Without the `metrics` feature these functions do nothing.
#![cfg_attr(not(feature = "metrics"), expect(unused_variables))]

use std::time::Duration;

use tokio::time::Instant;

use super::Report;
use super::api::Subject;
use super::settings::Shared;
use super::status::Load;

/// The figures of a [`Report`] that only grow.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Counters {
    pub(super) succeeded: u64,
    pub(super) failed: u64,
    pub(super) requests: u64,
    pub(super) throttled: u64,
    others: [u64; 6],
}

impl Counters {
    pub(super) fn of(report: &Report) -> Self {
        let Report { succeeded, failed, requests, throttled, .. } = *report;
        let others = [
            report.dead_lettered,
            report.maybe_duplicated,
            report.maybe_reordered,
            report.sdk_retries,
            report.attempts,
            report.waited.as_millis() as u64,
        ];
        Self { succeeded, failed, requests, throttled, others }
    }

    pub(super) fn add_since(&self, before: &Self, subject: &Subject) {
        #[cfg(feature = "metrics")]
        for ((name, now), (_, before)) in self.named().into_iter().zip(before.named()) {
            if now > before {
                metrics::counter!(name, labels(subject)).increment(now - before);
            }
        }
    }

    #[cfg(feature = "metrics")]
    fn named(&self) -> [(&'static str, u64); 10] {
        let [dead_lettered, maybe_duplicated, maybe_reordered, sdk_retries, attempts, waited] = self.others;
        [
            ("relent_succeeded_total", self.succeeded),
            ("relent_failed_total", self.failed),
            ("relent_dead_lettered_total", dead_lettered),
            ("relent_maybe_duplicated_total", maybe_duplicated),
            ("relent_maybe_reordered_total", maybe_reordered),
            ("relent_requests_total", self.requests),
            ("relent_sdk_retries_total", sdk_retries),
            ("relent_attempts_total", attempts),
            ("relent_throttled_total", self.throttled),
            ("relent_waited_milliseconds_total", waited),
        ]
    }
}

/// These gauges move by differences, so that they add up over all the runs for one target.
pub(super) fn add_load(subject: &Subject, before: Load, now: Load) {
    #[cfg(feature = "metrics")]
    for (name, before, now) in
        [("relent_queued", before.queued, now.queued), ("relent_in_flight", before.in_flight, now.in_flight)]
    {
        if now != before {
            metrics::gauge!(name, labels(subject)).increment(now as f64 - before as f64);
        }
    }
}

pub(super) fn set_status(subject: &Subject, shared: &Shared, now: Instant) {
    #[cfg(feature = "metrics")]
    {
        let status = shared.status(now);
        metrics::gauge!("relent_oldest_age_seconds", labels(subject)).set(status.oldest_age());
        metrics::gauge!("relent_learned_rate", labels(subject)).set(status.learned_rate().unwrap_or(0.0));
    }
}

pub(super) fn record_run(subject: &Subject, elapsed: Duration) {
    #[cfg(feature = "metrics")]
    metrics::histogram!("relent_run_seconds", labels(subject)).record(elapsed);
}

#[cfg(feature = "metrics")]
fn labels(subject: &Subject) -> Vec<metrics::Label> {
    let target = subject.target.clone().map_or("".into(), metrics::SharedString::from_shared);
    vec![metrics::Label::new("operation", subject.operation), metrics::Label::new("target", target)]
}
