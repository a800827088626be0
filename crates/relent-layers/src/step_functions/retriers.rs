//! What one state's `Retry` and `Catch` fields do.

use std::collections::HashSet;
use std::time::Duration;

use relent::{Jitter, Policy};

use super::Finding;
use super::place::{Place, Read};
use super::retry_field::{MAX_COUNT, MAX_DELAY_SECONDS};
use crate::Layer;

const ALL: &str = "States.ALL";
/// It matches every error of a task but a time-out.
const TASK_FAILED: &str = "States.TaskFailed";
const TIME_OUTS: [&str; 2] = ["States.Timeout", "States.HeartbeatTimeout"];

/// All the retriers of one state. The waits are those of the slowest, so they are an upper bound.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Retriers {
    pub(super) retries: u64,
    interval: u64,
    /// In thousandths.
    backoff_rate: u64,
    max_delay: u64,
    pub(super) timeout: Option<u64>,
}

impl Retriers {
    /// Also returns the errors that are retried. Each retrier counts by itself, so errors that take turns use up all of them.
    pub(super) fn read<'a>(state: &Place<'a>, findings: &mut Vec<Finding>) -> Read<(Self, Vec<&'a str>)> {
        let (mut all, mut matched, mut retried) = (Self::default(), HashSet::new(), Vec::new());
        for retrier in state.field("Retry").members()? {
            let errors = error_names(&retrier)?;
            if errors.is_empty() {
                return Err(retrier.field("ErrorEquals").must_be("an array of at least one error name"));
            }
            let retries = retrier.field("MaxAttempts").whole_number(0..=MAX_COUNT)?.unwrap_or(3);
            let max_delay = retrier.field("MaxDelaySeconds").whole_number(1..=MAX_DELAY_SECONDS)?;
            let jitter = retrier.field("JitterStrategy");
            let has_jitter = match jitter.text() {
                Ok("FULL") => true,
                Ok("NONE") => false,
                _ if jitter.is_present() => return Err(jitter.must_be("FULL or NONE")),
                _ => false,
            };
            // An error goes to the first retrier that names it.
            let is_shadowed = errors.iter().all(|error| covers(&matched, error));
            matched.extend(errors.iter().copied());
            if retries == 0 || is_shadowed {
                continue;
            }
            let number = |name: &str, default: f64| retrier.field(name).value.as_f64().unwrap_or(default);
            all.retries += retries;
            all.interval = all.interval.max(number("IntervalSeconds", 1.0).ceil() as u64);
            all.backoff_rate = all.backoff_rate.max((number("BackoffRate", 2.0) * 1_000.0).ceil() as u64);
            all.max_delay = all.max_delay.max(max_delay.unwrap_or(u64::MAX));
            let risks = [
                (
                    errors.contains(&ALL) || errors.contains(&TASK_FAILED),
                    "states-all",
                    "it retries errors that cannot succeed",
                ),
                (!has_jitter, "no-jitter", "executions that fail together retry together"),
                (max_delay.is_none(), "no-max-delay", "nothing limits the growth of its waits"),
            ];
            findings.extend(
                risks
                    .into_iter()
                    .filter(|risk| risk.0)
                    .map(|(_, id, message)| Finding::new(id, &retrier, message)),
            );
            retried.extend(errors);
        }
        all.timeout = state.field("TimeoutSeconds").value.as_u64();
        Ok((all, retried))
    }

    pub(super) fn layer(self) -> Layer {
        let (interval, max_delay) =
            (Duration::from_secs(self.interval.min(self.max_delay)), Duration::from_secs(self.max_delay));
        let waits = Policy::builder().initial_delay(interval).max_delay(max_delay).jitter(Jitter::None);
        let waits = waits.multiplier((self.backoff_rate as f64 / 1_000.0).max(1.0)).build();
        let layer = Layer::step_functions().retries(u32::try_from(self.retries).unwrap_or(u32::MAX));
        self.timeout
            .map(Duration::from_secs)
            .into_iter()
            .fold(waits.iter().fold(layer, Layer::backoff), Layer::timeout)
    }
}

/// The errors that the state's catchers name. A Map that tolerates failures catches all of them.
pub(super) fn caught_errors<'a>(state: &Place<'a>) -> Read<HashSet<&'a str>> {
    let mut caught = HashSet::new();
    for catcher in state.field("Catch").members()? {
        caught.extend(error_names(&catcher)?);
    }
    let tolerances = ["Count", "CountPath", "Percentage", "PercentagePath"]
        .map(|name| state.field(&format!("ToleratedFailure{name}")));
    let tolerates = tolerances.iter().any(|it| it.is_present() && it.value.as_f64() != Some(0.0));
    if tolerates
        || caught.contains("States.BranchFailed")
        || caught.contains("States.ExceedToleratedFailureThreshold")
    {
        caught.insert(ALL);
    }
    Ok(caught)
}

/// Whether a catcher is there for when the retries run out. Where none or all errors are retried, any catcher will do.
pub(super) fn is_caught(retried: &[&str], caught: &HashSet<&str>) -> bool {
    match retried.is_empty() || retried.contains(&ALL) || retried.contains(&TASK_FAILED) {
        true => !caught.is_empty(),
        false => retried.iter().any(|error| covers(caught, error)),
    }
}

fn covers(names: &HashSet<&str>, error: &str) -> bool {
    names.contains(error)
        || names.contains(ALL)
        || names.contains(TASK_FAILED) && error != ALL && !TIME_OUTS.contains(&error)
}

fn error_names<'a>(rule: &Place<'a>) -> Read<Vec<&'a str>> {
    rule.field("ErrorEquals").members()?.iter().map(Place::text).collect()
}
