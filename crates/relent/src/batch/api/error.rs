//! Why an entry or a whole request failed.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use crate::{Class, Verdict};

/// Why an entry or a whole request failed. It is cheap to clone. `Display` and `Debug` leave out the service's
/// message, which can quote the data.
///
/// | Made with | For one entry | For a request |
/// |---|---|---|
/// | [`Class::Throttled`] | It goes again, and the writer slows down | The same for all |
/// | [`Class::Transient`] | It goes again | An outage: the run pauses and probes |
/// | [`Class::MayHaveApplied`] | It is in doubt, and goes again if [idempotent](super::Limits::idempotent) | The same for all, and an outage |
/// | [`Class::Permanent`] | It fails alone, as [`Rejected`](crate::Cause::Rejected): it may pass once the service is mended | The run stops |
/// | [`invalid`](Self::invalid) | It fails alone, as its own fault, so the failure [is permanent](crate::batch::Failure::is_permanent) | The request is split until the entry at fault is alone |
#[derive(Clone)]
pub struct BatchError(Arc<Parts>);

#[derive(Clone)]
struct Parts {
    verdict: Verdict,
    blame: Blame,
    code: Option<String>,
    message: Option<String>,
    reason: Option<&'static str>,
    source: Option<Arc<dyn Error + Send + Sync>>,
}

/// Whose fault a failure is.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Blame {
    Request,
    Credentials,
    AnEntry,
    /// Nobody's: the entry's own condition did not hold.
    Condition,
    /// Nobody's: the reply had no room for the entry.
    ReplySize,
    /// The request is invalid, and the service does not say whether for one of its entries.
    Unknown,
}

impl BatchError {
    /// A failure of this [`Class`]. A [`Verdict`] also carries the wait that the server asked for.
    pub fn new(verdict: impl Into<Verdict>) -> Self {
        let parts = Parts {
            verdict: verdict.into(),
            blame: Blame::Request,
            code: None,
            message: None,
            reason: None,
            source: None,
        };
        Self(Arc::new(parts))
    }

    /// An entry is at fault, so sending it again unchanged is pointless. `reason` is printed unless a code is added.
    pub fn invalid(reason: &'static str) -> Self {
        Self::new(Class::Permanent).with_blame(Blame::AnEntry).with_reason(reason)
    }

    /// A reply that does not say what became of an entry, or of all of them. `reason` is printed.
    pub fn in_doubt(reason: &'static str) -> Self {
        Self::new(Class::MayHaveApplied).with_reason(reason)
    }

    /// Adds the service's error code, which is printed.
    #[must_use]
    pub fn with_code(self, code: impl Into<String>) -> Self {
        self.changed(|parts| parts.code = Some(code.into()))
    }

    /// Adds the service's message, which is never printed. [`Failure::message`](crate::batch::Failure::message) gives it.
    #[must_use]
    pub fn with_message(self, message: impl Into<String>) -> Self {
        self.changed(|parts| parts.message = Some(message.into()))
    }

    /// Adds the client's error, which becomes the `source` of the [`Failure`](crate::batch::Failure).
    #[must_use]
    pub fn with_source(self, source: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        self.changed(|parts| parts.source = Some(source.into().into()))
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_blame(self, blame: Blame) -> Self {
        self.changed(|parts| parts.blame = blame)
    }

    /// The kind of the failure.
    pub fn class(&self) -> Class {
        self.0.verdict.class()
    }

    /// The service's error code.
    pub fn code(&self) -> Option<&str> {
        self.0.code.as_deref()
    }

    /// The service's message, which can quote the data.
    pub fn message(&self) -> Option<&str> {
        self.0.message.as_deref()
    }

    /// An error of our own, or the caller's, that ends a run.
    pub(crate) fn local(reason: &'static str) -> Self {
        Self::new(Class::Permanent).with_reason(reason)
    }

    pub(crate) fn with_reason(self, reason: &'static str) -> Self {
        self.changed(|parts| parts.reason = Some(reason))
    }

    pub(crate) fn verdict(&self) -> Verdict {
        self.0.verdict
    }

    pub(crate) fn blame(&self) -> Blame {
        self.0.blame
    }

    /// The part that is safe to print.
    pub(crate) fn summary(&self) -> Option<&str> {
        self.code().or(self.0.reason)
    }

    fn changed(mut self, change: impl FnOnce(&mut Parts)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl fmt::Display for BatchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.summary() {
            Some(summary) => f.write_str(summary),
            None => f.write_str(match self.class() {
                Class::Permanent => "rejected",
                Class::Transient => "failed with no effect",
                Class::Throttled => "throttled",
                Class::MayHaveApplied => "no usable reply",
            }),
        }
    }
}

impl fmt::Debug for BatchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error for BatchError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
