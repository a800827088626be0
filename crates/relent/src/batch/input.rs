//! What a run takes in.

use super::producer::Ticket;
use crate::internal::BoxError;

/// What an input stream may yield: a `T`, or a `Result<T, E>`.
pub trait StreamItem<T>: sealed::Sealed<T> {}

impl<T, I: sealed::Sealed<T>> StreamItem<T> for I {}

/// An entry, with what travels beside it.
pub(crate) struct Input<T, O> {
    pub(crate) entry: T,
    pub(crate) ticket: Option<Ticket<O>>,
}

impl<T, O> Input<T, O> {
    pub(crate) fn plain(entry: T) -> Self {
        Self { entry, ticket: None }
    }

    pub(crate) fn from_stream(item: impl StreamItem<T>) -> Result<Self, BoxError> {
        item.into_result().map(Self::plain)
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
