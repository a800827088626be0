//! One entry that did not succeed.

use std::any::Any;
use std::error::Error;
use std::fmt;
use std::sync::Arc;

use super::Tag;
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
    pub(crate) tag: Option<Tag>,
    pub(crate) target: Option<Arc<str>>,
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

    /// The message that came with that code. It can quote the entry, so `Display` and `Debug` leave it out.
    pub fn message(&self) -> Option<&str> {
        self.detail.as_ref()?.message()
    }

    /// The tag that the entry was given. `None` if it has none, or if its type is not `V`.
    pub fn tag<V: Any>(&self) -> Option<&V> {
        self.tag.as_ref()?.get()
    }

    /// The table, stream or queue that it was for, where the adapter names one.
    pub fn target(&self) -> Option<&str> {
        self.target.as_deref()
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

    /// The failure of an entry that has used no attempt.
    pub(crate) fn new(index: usize, item: T, cause: Cause) -> Self {
        Self {
            index,
            item,
            cause,
            attempts: 0,
            may_have_applied: false,
            detail: None,
            tag: None,
            target: None,
        }
    }

    pub(crate) fn with_item<U>(self, item: U, tag: Option<Tag>, target: Option<Arc<str>>) -> Failure<U> {
        let Self { index, cause, attempts, may_have_applied, detail, .. } = self;
        Failure { index, item, cause, attempts, may_have_applied, detail, tag, target }
    }

    pub(super) fn fmt_without_target(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "entry {}: {}", self.index, self.cause)?;
        if let Some(summary) = self.summary() {
            write!(f, " ({summary})")?;
        }
        f.write_str(match (self.may_have_applied, self.cause) {
            (false, _) => "",
            (true, Cause::ConditionFailed) => ", perhaps because an earlier attempt at it was applied",
            (true, _) => ", and may have been applied",
        })
    }
}

impl<T> fmt::Display for Failure<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_without_target(f)?;
        fmt_target(self.target(), f)
    }
}

pub(super) fn fmt_target(target: Option<&str>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    target.map_or(Ok(()), |target| write!(f, "; target: {target}"))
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
