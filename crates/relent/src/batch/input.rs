//! What a run takes in.

use std::any::Any;
use std::error::Error;

use super::producer::Ticket;
use super::report::Tag;
use crate::internal::BoxError;

/// What an input stream may yield: a `T`, or a `Result<T, E>`.
pub trait StreamItem<T>: sealed::Sealed<T> {}

impl<T, I: sealed::Sealed<T>> StreamItem<T> for I {}

/// The error of an input stream whose source has died, as opposed to one that met a bad row.
///
/// A stream's `Err` item that is this, or has it among its [sources](Error::source), always stops the run. It does not
/// go to [`dead_letter_input_errors`](super::Writer::dead_letter_input_errors), and the checkpoint stays before it.
#[derive(Debug, thiserror::Error)]
#[error("no more entries can be read")]
pub struct SourceFailed(#[source] Marker);

/// What is looked for lies one level down, because boxing an `anyhow::Error` hides the type of its outermost error.
#[derive(Debug, thiserror::Error)]
#[error("their source failed")]
struct Marker(#[source] BoxError);

impl SourceFailed {
    /// Wraps the source's own error.
    pub fn new(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(Marker(error.into()))
    }

    pub(crate) fn is_cause_of(error: &(dyn Error + 'static)) -> bool {
        std::iter::successors(Some(error), |error| (*error).source()).any(<dyn Error>::is::<Marker>)
    }
}

/// An entry, with what travels beside it.
pub(crate) struct Input<T, O> {
    pub(crate) entry: T,
    pub(crate) tag: Option<Tag>,
    pub(crate) ticket: Option<Ticket<O>>,
}

impl<T, O> Input<T, O> {
    pub(crate) fn plain(entry: T) -> Self {
        Self { entry, tag: None, ticket: None }
    }

    pub(crate) fn tagged((entry, tag): (T, impl Any + Send + Sync)) -> Self {
        Self { entry, tag: Some(Tag::new(tag)), ticket: None }
    }
}

pub(crate) mod sealed {
    use super::BoxError;

    pub trait Sealed<T> {
        fn into_result(self) -> Result<T, BoxError>;
    }

    impl<T> Sealed<T> for T {
        fn into_result(self) -> Result<T, BoxError> {
            Ok(self)
        }
    }

    impl<T, E: Into<BoxError>> Sealed<T> for Result<T, E> {
        fn into_result(self) -> Result<T, BoxError> {
            self.map_err(Into::into)
        }
    }
}
