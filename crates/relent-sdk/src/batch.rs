//! What a batch adapter for an AWS SDK client needs: a counted call, and the meaning of its errors.

use std::error::Error;
use std::sync::atomic::Ordering;

use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use aws_smithy_types::retry::ProvideErrorKind;
use relent::Class;
use relent::batch::{Attempt, BatchError};
use relent::internal::Blame;

use crate::classify::class_of_code;
use crate::interceptor::interceptor;
use crate::{AttemptInterceptor, SdkError, classify};

/// Errors that new credentials, or just a new signature, may cure.
const CREDENTIAL_CODES: &[&str] = &[
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "RequestExpired",
    "RequestTimeTooSkewed",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
];

/// Makes the SDK call of a [`BatchApi::send`](relent::batch::BatchApi::send).
///
/// `operation` must attach the interceptor that it is given. The SDK's own retries then count against the run's limit, so
/// attempts do not multiply. If it does not, the first request that fails stops the run.
///
/// ```
/// use aws_sdk_dynamodb::{Client, types::BatchStatementRequest};
/// use relent::Class;
/// use relent::batch::{Attempt, BatchResult};
/// use relent_sdk::{ErrorCodes, send_batch};
///
/// const CODES: ErrorCodes = ErrorCodes::new()
///     .throttling(&["ThrottlingError", "ProvisionedThroughputExceeded"])
///     .invalid_entry(&["ValidationError", "DuplicateItem"]);
///
/// async fn send(client: &Client, statements: &[BatchStatementRequest], attempt: &Attempt) -> BatchResult<()> {
///     let request = client.batch_execute_statement().set_statements(Some(statements.to_vec()));
///     let reply = send_batch(attempt, &CODES, |counter| request.customize().interceptor(counter).send()).await?;
///     let results = reply.responses().iter().map(|response| match response.error() {
///         None => Ok(()),
///         Some(error) => {
///             let code = error.code().map_or("", |code| code.as_str());
///             let otherwise = if code == "TransactionConflict" { Class::Transient } else { Class::Permanent };
///             Err(CODES.entry_error(code, error.message(), otherwise))
///         }
///     });
///     Ok(results.collect())
/// }
/// ```
///
/// # Errors
///
/// The SDK's error, classified, with its code and message. It is the [`source`](Error::source).
pub async fn send_batch<T, E, F>(
    attempt: &Attempt,
    codes: &ErrorCodes,
    operation: impl FnOnce(AttemptInterceptor) -> F,
) -> Result<T, BatchError>
where
    E: ProvideErrorMetadata + ProvideErrorKind + Error + Send + Sync + 'static,
    F: Future<Output = Result<T, SdkError<E>>>,
{
    let interceptor = interceptor(attempt.call()).throttling_codes(codes.throttling);
    let attached = interceptor.attached.clone();
    operation(interceptor).await.map_err(|error| {
        if attached.load(Ordering::Relaxed) || matches!(error, SdkError::ConstructionFailure(_)) {
            return codes.request_error(error);
        }
        // The SDK's attempts went unseen: any may have been applied, and more of ours would multiply them.
        let call = attempt.call();
        call.begin();
        call.end(Some(Class::MayHaveApplied), None);
        let unattached = BatchError::invalid("the adapter did not attach its AttemptInterceptor");
        unattached.with_blame(Blame::Request).with_source(error)
    })
}

/// What one service's error codes mean, beyond those that all AWS services share.
#[derive(Debug, Clone, Copy, Default)]
#[must_use]
pub struct ErrorCodes {
    throttling: &'static [&'static str],
    invalid_entry: &'static [&'static str],
    validation: &'static [&'static str],
    about_an_entry: &'static [&'static str],
    about_the_request: &'static [&'static str],
}

impl ErrorCodes {
    /// Only the shared codes.
    pub const fn new() -> Self {
        Self {
            throttling: &[],
            invalid_entry: &[],
            validation: &[],
            about_an_entry: &[],
            about_the_request: &[],
        }
    }

    /// The service's own words for throttling.
    pub const fn throttling(self, codes: &'static [&'static str]) -> Self {
        Self { throttling: codes, ..self }
    }

    /// Codes that prove an entry to be at fault. A request that gets one is split until that entry fails alone.
    pub const fn invalid_entry(self, codes: &'static [&'static str]) -> Self {
        Self { invalid_entry: codes, ..self }
    }

    /// Codes that the service uses both for a bad entry and for other faults, such as a disabled KMS key.
    ///
    /// A request that gets one is split too. But an entry is blamed only if it is rejected both before and after others
    /// get through, or if the message says so.
    pub const fn validation(self, codes: &'static [&'static str]) -> Self {
        Self { validation: codes, ..self }
    }

    /// Parts of a [validation](Self::validation) error's message that show an entry to be at fault.
    pub const fn about_an_entry(self, phrases: &'static [&'static str]) -> Self {
        Self { about_an_entry: phrases, ..self }
    }

    /// Parts of a [validation](Self::validation) error's message that show that no entry is, so the run stops at once.
    pub const fn about_the_request(self, phrases: &'static [&'static str]) -> Self {
        Self { about_the_request: phrases, ..self }
    }

    /// The error of one entry in a reply. A code that is neither listed here nor shared gets the class `otherwise`.
    pub fn entry_error(&self, code: &str, message: Option<&str>, otherwise: Class) -> BatchError {
        let error = if self.throttling.contains(&code) {
            BatchError::new(Class::Throttled)
        } else if self.invalid_entry.contains(&code) || self.validation.contains(&code) {
            BatchError::invalid("the service refused the entry")
        } else {
            BatchError::new(class_of_code(code).unwrap_or(otherwise))
        };
        with_details(error, Some(code), message)
    }

    fn request_error<E>(&self, error: SdkError<E>) -> BatchError
    where
        E: ProvideErrorMetadata + ProvideErrorKind + Error + Send + Sync + 'static,
    {
        let (code, message) = (error.code().unwrap_or_default(), error.message().unwrap_or_default());
        let class = if self.throttling.contains(&code) { Class::Throttled } else { classify(&error).class() };
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        let is_permanent = class == Class::Permanent;
        let is_too_large = error.raw_response().is_some_and(|response| response.status().as_u16() == 413);
        let blame = if is_too_large || is_permanent && self.invalid_entry.contains(&code) {
            Blame::AnEntry
        } else if CREDENTIAL_CODES.contains(&code)
            || is_permanent && matches!(error, SdkError::DispatchFailure(_))
        {
            Blame::Credentials
        } else if !is_permanent || !self.validation.contains(&code) || says(self.about_the_request) {
            Blame::Request
        } else if says(self.about_an_entry) {
            Blame::AnEntry
        } else {
            Blame::Unknown
        };
        with_details(BatchError::new(class).with_blame(blame), error.code(), error.message())
            .with_source(error)
    }
}

fn with_details(error: BatchError, code: Option<&str>, message: Option<&str>) -> BatchError {
    let error = code.into_iter().filter(|code| !code.is_empty()).fold(error, BatchError::with_code);
    message.into_iter().fold(error, BatchError::with_message)
}
