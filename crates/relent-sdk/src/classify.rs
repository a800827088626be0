//! What an SDK error means for the next attempt.
//!
//! The SDK decides whether an error is worth retrying. [`Failure::class`] starts from that verdict, applies the
//! few codes that the SDK gets wrong, and adds what the SDK never asks: whether the request may have been applied.

use std::error::Error;
use std::io;
use std::time::Duration;

use aws_runtime::retries::classifiers::{THROTTLING_ERRORS, TRANSIENT_ERRORS};
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use aws_smithy_types::retry::{ErrorKind, ProvideErrorKind};
use relent::{Class, Verdict};

use crate::SdkError;

/// Codes that the SDK does not retry, though nothing was applied and another attempt may work.
const EXCEPTIONS: &[(&str, Class)] = &[
    ("KMSThrottlingException", Class::Throttled),
    ("KMS.ThrottlingException", Class::Throttled),
    ("KMSThrottling", Class::Throttled),
    ("KmsThrottled", Class::Throttled),
    ("TransactionConflictException", Class::Transient),
];

/// What services call a fault of their own, where it comes as one entry's error and so has no status.
const SERVER_FAULTS: &[&str] =
    &["InternalError", "InternalException", "InternalFailure", "InternalServerError", "ServiceUnavailable"];

/// Classifies the error of any SDK operation, with the server's `Retry-After` or `x-amz-retry-after`.
///
/// | Error | Class |
/// |---|---|
/// | A throttling code, KMS's included, or status 429 | `Throttled` |
/// | A connection that was never made, `TransactionConflictException`, or another error that the SDK retries | `Transient` |
/// | A time-out, a broken connection, status 408 or 5xx, or a reply that does not parse | `MayHaveApplied` |
/// | Anything else | `Permanent` |
///
/// If the call had an [`AttemptInterceptor`](crate::AttemptInterceptor), "retries" is the verdict of the client's
/// own classifiers, which covers an expired token and a skewed clock. Otherwise it comes from the SDK's list of codes.
pub fn classify<E: ProvideErrorMetadata + ProvideErrorKind>(error: &SdkError<E>) -> Verdict {
    let class = match error {
        SdkError::TimeoutError(_) | SdkError::ResponseError(_) => Failure::Unanswered.class(),
        SdkError::DispatchFailure(failure) => {
            failure.as_connector_error().map_or(Failure::NotSent, Failure::of_connector).class()
        }
        SdkError::ServiceError(error) => match error.raw().extension::<Class>() {
            Some(class_from_interceptor) => *class_from_interceptor,
            None => {
                let code = ProvideErrorMetadata::code(error.err());
                let retried_as = code.and_then(listed_kind).or(error.err().retryable_error_kind());
                Failure::Replied { status: error.raw().status().as_u16(), code, retried_as }.class()
            }
        },
        _ => Failure::NotSent.class(),
    };
    let exception = error.as_service_error().and_then(ProvideErrorMetadata::code).and_then(exception);
    Verdict::new(exception.unwrap_or(class), error.raw_response().and_then(retry_after))
}

/// How far a failed attempt got.
#[derive(Clone, Copy)]
pub(crate) enum Failure<'a> {
    /// The client could not make the request, as without credentials.
    NotSent,
    NotConnected,
    /// It left, and no readable reply came.
    Unanswered,
    Replied {
        status: u16,
        code: Option<&'a str>,
        /// The SDK's verdict. `None` if it would not retry.
        retried_as: Option<ErrorKind>,
    },
}

impl Failure<'_> {
    pub(crate) fn class(self) -> Class {
        let (status, code, retried_as) = match self {
            Self::NotSent => return Class::Permanent,
            Self::NotConnected => return Class::Transient,
            Self::Unanswered => return Class::MayHaveApplied,
            Self::Replied { status, code, retried_as } => (status, code, retried_as),
        };
        code.and_then(exception).unwrap_or(match (status, retried_as) {
            (429, _) | (_, Some(ErrorKind::ThrottlingError)) => Class::Throttled,
            (200..300 | 408 | 500.., _) => Class::MayHaveApplied,
            (_, Some(_)) => Class::Transient,
            (_, None) => Class::Permanent,
        })
    }

    /// hyper-util's errors are known by their text, because naming their type would bring hyper.
    pub(crate) fn of_connector(error: &ConnectorError) -> Self {
        let chain = || std::iter::successors(error.source(), |error| (*error).source());
        let says = |text: &str| chain().any(|error| error.to_string() == text);
        let is_refused = |error: &(dyn Error + 'static)| {
            error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        };
        if chain().any(is_refused) || says("client error (Connect)") {
            Self::NotConnected
        } else if error.is_io()
            || error.is_timeout()
            || error.as_other().is_some()
            || says("client error (SendRequest)")
        {
            Self::Unanswered
        } else {
            // The SDK reports missing credentials and a bad endpoint as connector errors too.
            Self::NotSent
        }
    }
}

/// For an error inside a successful reply. `None` if the code is not one that services share.
pub(crate) fn class_of_code(code: &str) -> Option<Class> {
    exception(code).or(match listed_kind(code) {
        Some(ErrorKind::ThrottlingError) => Some(Class::Throttled),
        None if !SERVER_FAULTS.contains(&code) => None,
        _ => Some(Class::MayHaveApplied),
    })
}

fn exception(code: &str) -> Option<Class> {
    EXCEPTIONS.iter().find(|(listed, _)| *listed == code).map(|(_, class)| *class)
}

fn listed_kind(code: &str) -> Option<ErrorKind> {
    let throttling = THROTTLING_ERRORS.contains(&code).then_some(ErrorKind::ThrottlingError);
    throttling.or(TRANSIENT_ERRORS.contains(&code).then_some(ErrorKind::TransientError))
}

pub(crate) fn retry_after(response: &HttpResponse) -> Option<Duration> {
    relent::internal::retry_after(|name| response.headers().get(name))
}
