//! A run in which not everything succeeded.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use super::failure::fmt_target;
use super::{Failure, InputError, Report, Tag};
use crate::batch::api::BatchError;

/// A run that failed for some entries or stopped early. It holds every entry that was taken from the
/// input and neither succeeded nor went to a dead-letter sink.
///
/// Its [`source`](Error::source) is the error that stopped the run, or else the first failure's.
#[derive(Clone)]
pub struct Incomplete<T>(pub(crate) Box<Parts<T>>);

#[derive(Clone)]
pub(crate) struct Parts<T> {
    pub(crate) report: Report,
    pub(crate) failures: Vec<Failure<T>>,
    pub(crate) input_errors: Vec<InputError>,
    pub(crate) stop: Option<Stop>,
    pub(crate) target: Option<Arc<str>>,
    /// The checkpoint's tag, should a sink yet take all of the failures.
    pub(crate) last_tag: Option<Tag>,
}

#[derive(Debug, Clone)]
pub(crate) struct Stop {
    pub(crate) reason: StopReason,
    pub(crate) detail: Option<BatchError>,
}

/// Why a run ended before it had given every entry its chance.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StopReason {
    /// The deadline passed, or the next wait would have passed it.
    Deadline,
    /// The cancellation signal was given.
    Cancelled,
    /// Credentials, permission, a missing table or stream, a disabled key, or an unknown error code.
    Rejected,
    /// The service did not answer for the policy's `max_outage`, or eight rounds of requests in a row cost entries
    /// their last chance.
    RepeatedFailures,
    /// More entries were invalid than `max_invalid` allows.
    TooManyInvalid,
    /// A stream's run with no dead-letter sink holds 100,000 failures, or 256 MiB of them. Or, with a sink, entries
    /// of 1,000,000 different keys have failed, each of which blocks its key.
    TooManyFailures,
    /// The input yielded an `Err`. The entries before it were still given their chance.
    InputError,
    /// The dead-letter sink failed.
    SinkFailed,
    /// The circuit breaker is open.
    BreakerOpen,
    /// An entry failed while the table's key was unknown, so any later one might have overtaken it.
    KeyUnknown,
    /// A setting or a name cannot work. Nothing was sent, unless it took a look-up to find that out.
    InvalidSetting,
}

impl<T> Incomplete<T> {
    /// The figures of the whole run.
    pub fn report(&self) -> &Report {
        &self.0.report
    }

    /// The entries that are handed back, in input order.
    pub fn failures(&self) -> &[Failure<T>] {
        &self.0.failures
    }

    /// The stream's `Err` items that no sink took.
    pub fn input_errors(&self) -> &[InputError] {
        &self.0.input_errors
    }

    /// Why the run stopped early. `None` if it reached the end of its input.
    pub fn stop_reason(&self) -> Option<StopReason> {
        self.0.stop.as_ref().map(|stop| stop.reason)
    }

    /// Takes the failures, in input order.
    pub fn into_failures(self) -> Vec<Failure<T>> {
        self.0.failures
    }

    /// Takes the failed entries, in input order, which is the order in which to replay them.
    pub fn into_items(self) -> Vec<T> {
        self.0.failures.into_iter().map(Failure::into_item).collect()
    }

    fn stop_detail(&self) -> Option<&BatchError> {
        self.0.stop.as_ref()?.detail.as_ref()
    }
}

impl<T> fmt::Display for Incomplete<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { failed, succeeded, dead_lettered, .. } = self.0.report;
        match failed {
            0 => write!(f, "{succeeded} entries succeeded")?,
            _ => write!(f, "{failed} of {} entries failed", failed + succeeded)?,
        }
        if dead_lettered > 0 {
            write!(f, " ({dead_lettered} dead-lettered)")?;
        }
        if let Some(reason) = self.stop_reason() {
            write!(f, "; stopped because {reason}")?;
        }
        match (self.stop_detail().and_then(BatchError::summary), self.failures().first()) {
            (Some(summary), _) => write!(f, " ({summary})"),
            (None, Some(first)) => f.write_str("; the first is ").and_then(|()| first.fmt_without_target(f)),
            (None, None) => self.input_errors().first().map_or(Ok(()), |error| write!(f, "; {error}")),
        }?;
        fmt_target(self.0.target.as_deref(), f)
    }
}

impl<T> fmt::Debug for Incomplete<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incomplete")
            .field("target", &self.0.target)
            .field("stop", &self.0.stop)
            .field("first_failure", &self.failures().first())
            .field("report", self.report())
            .finish_non_exhaustive()
    }
}

impl<T> Error for Incomplete<T> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.stop_detail().and_then(BatchError::source).or_else(|| self.failures().first()?.source())
    }
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Deadline => "time ran out",
            Self::Cancelled => "it was cancelled",
            Self::Rejected => "a request was rejected",
            Self::RepeatedFailures => "requests kept failing",
            Self::TooManyInvalid => "too many entries were invalid",
            Self::TooManyFailures => "too many failures were held in memory",
            Self::InputError => "the input failed",
            Self::SinkFailed => "the dead-letter sink failed",
            Self::BreakerOpen => "the circuit breaker is open",
            Self::KeyUnknown => "an entry failed while the table's key was unknown",
            Self::InvalidSetting => "a setting is invalid",
        })
    }
}
