//! The failures of the RDS API.

use std::error::Error;
use std::fmt;

use aws_sdk_rds::error::{ProvideErrorMetadata, SdkError};
use aws_smithy_types::retry::ProvideErrorKind;
use relent::{Cause, Class, RetryError};

/// What kind of failure the RDS API reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ApiErrorKind {
    /// Too many calls to the API. It says nothing about the database.
    Throttled,
    /// A server error, a time-out or a broken connection.
    Transient,
    /// The resource is not in a state that allows the operation, as during a backup.
    Busy,
    /// AWS has no room for it just now.
    Capacity,
    /// An account's limit is reached. Retrying cannot help.
    Quota,
    /// There is no such resource.
    NotFound,
    /// There is one of that name already.
    AlreadyExists,
    /// Anything else.
    Permanent,
}

impl ApiErrorKind {
    /// Whether an operation that has been applied gets this answer when it is sent again.
    pub(super) fn can_follow(self, operation: &str) -> bool {
        match self {
            Self::AlreadyExists => true,
            Self::NotFound => {
                ["Delete", "Remove", "Revoke", "Deregister"].iter().any(|verb| operation.starts_with(verb))
            }
            Self::Busy => !operation.starts_with("Describe") && !operation.starts_with("List"),
            _ => false,
        }
    }
}

/// Classifies the error of any aws-sdk-rds operation.
pub fn classify<E: ProvideErrorMetadata + ProvideErrorKind>(error: &SdkError<E>) -> ApiErrorKind {
    let code = error.code().unwrap_or_default();
    let code = code.strip_suffix("Fault").unwrap_or(code);
    match relent_sdk::classify(error).class() {
        _ if code.contains("QuotaExceeded") || code.ends_with("LimitReached") => ApiErrorKind::Quota,
        Class::Throttled => ApiErrorKind::Throttled,
        Class::Transient | Class::MayHaveApplied => ApiErrorKind::Transient,
        _ if code.starts_with("Invalid") && code.ends_with("State") || code.ends_with("NotReady") => {
            ApiErrorKind::Busy
        }
        _ if code.starts_with("Insufficient") => ApiErrorKind::Capacity,
        _ if code.ends_with("NotFound") => ApiErrorKind::NotFound,
        _ if code.contains("AlreadyExist") => ApiErrorKind::AlreadyExists,
        _ => ApiErrorKind::Permanent,
    }
}

/// A call to the RDS API that was given up. Its [`source`](Error::source) is the last `SdkError<E>`.
#[derive(Debug)]
pub struct ApiError<E> {
    kind: Option<ApiErrorKind>,
    may_be_ours: bool,
    error: RetryError<SdkError<E>>,
}

impl<E> ApiError<E> {
    /// The kind of the last error. There is none if no call came back.
    pub fn kind(&self) -> Option<ApiErrorKind> {
        self.kind
    }

    /// Why there was no further attempt.
    pub fn cause(&self) -> Cause {
        self.error.cause()
    }

    /// The attempts made, the SDK's included.
    pub fn attempts(&self) -> u32 {
        self.error.attempts()
    }

    /// Whether any attempt may have taken effect.
    pub fn may_have_applied(&self) -> bool {
        self.error.may_have_applied()
    }

    /// Whether an earlier attempt, whose reply was lost, may be the reason for this error: the resource already exists, is
    /// already gone, or is busy with what was asked. Wait for the state that you wanted, to find out.
    pub fn may_be_ours(&self) -> bool {
        self.may_be_ours
    }

    /// The latest error.
    pub fn last_error(&self) -> Option<&SdkError<E>> {
        self.error.last_error()
    }

    /// Takes the latest error.
    pub fn into_last_error(self) -> Option<SdkError<E>> {
        self.error.into_last_error()
    }

    pub(super) fn new(error: RetryError<SdkError<E>>, may_be_ours: impl Fn(ApiErrorKind) -> bool) -> Self
    where
        E: ProvideErrorMetadata + ProvideErrorKind,
    {
        let kind = error.last_error().map(classify);
        Self { kind, may_be_ours: kind.is_some_and(may_be_ours), error }
    }
}

impl<E> fmt::Display for ApiError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Some(ApiErrorKind::AlreadyExists) if self.may_be_ours => {
                f.write_str("it already exists, and an attempt whose reply was lost may have made it")
            }
            Some(ApiErrorKind::NotFound) if self.may_be_ours => {
                f.write_str("it is not found, and an attempt whose reply was lost may have deleted it")
            }
            _ if self.may_be_ours => {
                f.write_str("it is busy, and an attempt whose reply was lost may be the reason")
            }
            Some(kind) => write!(f, "a call to the RDS API {} ({kind:?})", self.error),
            None => write!(f, "a call to the RDS API {}", self.error),
        }
    }
}

impl<E: Error + 'static> Error for ApiError<E> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.error.source()
    }
}
