//! One entry that did not succeed.

use std::error::Error;
use std::fmt;

use crate::Cause;
use crate::batch::api::BatchError;

/// An entry that did not succeed, handed back whole.
///
/// `Display` and `Debug` leave out the item. Where the last request failed as a whole, the
/// [`source`](Error::source) is the operation's `SdkError`.
#[derive(Clone)]
pub struct Failure<T> {
    pub(crate) index: usize,
    pub(crate) item: T,
    pub(crate) cause: Cause,
    pub(crate) attempts: u32,
    pub(crate) may_have_applied: bool,
    pub(crate) detail: Option<BatchError>,
}

impl<T> Failure<T> {
    /// Its position in the input, from 0.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Why it was given up.
    pub fn cause(&self) -> Cause {
        self.cause
    }

    /// The service's latest error code for it.
    pub fn code(&self) -> Option<&str> {
        self.detail.as_ref()?.code()
    }

    /// What is safe to print of the latest error: our own words, or its code.
    pub(crate) fn summary(&self) -> Option<&str> {
        self.detail.as_ref()?.summary()
    }

    /// The attempts that it used, the SDK's included.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Whether some attempt ended without a definite answer, so that it may be stored after all.
    pub fn may_have_applied(&self) -> bool {
        self.may_have_applied
    }

    /// Whether the entry itself is at fault, so that sending it again unchanged is pointless.
    pub fn is_permanent(&self) -> bool {
        self.cause == Cause::Invalid
    }

    /// The entry.
    pub fn item(&self) -> &T {
        &self.item
    }

    /// Takes the entry.
    pub fn into_item(self) -> T {
        self.item
    }

    pub(crate) fn with_item<U>(self, item: U) -> Failure<U> {
        let Self { index, cause, attempts, may_have_applied, detail, .. } = self;
        Failure { index, item, cause, attempts, may_have_applied, detail }
    }
}

impl<T> fmt::Display for Failure<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "entry {}: {}", self.index, self.cause)?;
        if let Some(summary) = self.summary() {
            write!(f, " ({summary})")?;
        }
        f.write_str(if self.may_have_applied { ", and may have been applied" } else { "" })
    }
}

impl<T> fmt::Debug for Failure<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failure")
            .field("index", &self.index)
            .field("cause", &self.cause)
            .field("detail", &self.detail)
            .field("attempts", &self.attempts)
            .field("may_have_applied", &self.may_have_applied)
            .finish_non_exhaustive()
    }
}

impl<T> Error for Failure<T> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.detail.as_ref()?.source()
    }
}

/// An `Err` item of the input stream. Its [`source`](Error::source) is the stream's error.
#[derive(Debug, Clone)]
pub struct InputError {
    pub(crate) index: usize,
    pub(crate) detail: BatchError,
}

impl InputError {
    /// Its position in the input, from 0.
    pub fn index(&self) -> usize {
        self.index
    }
}

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "entry {} could not be read", self.index)
    }
}

impl Error for InputError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.detail.source()
    }
}
