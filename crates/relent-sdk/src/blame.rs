//! Whose fault it is when a whole batch request fails.

use std::error::Error;

use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use aws_smithy_types::retry::ProvideErrorKind;
use relent::Class;
use relent::internal::{BatchError, Blame};

use crate::{SdkError, classify};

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

/// How a service says that a request is invalid. It uses the same codes for a bad entry and for faults that
/// have nothing to do with the entries, such as a disabled KMS key, so only the message tells them apart.
#[doc(hidden)]
#[derive(Debug)]
pub struct Validation {
    pub codes: &'static [&'static str],
    /// Parts of a code or message that show an entry to be at fault.
    pub about_an_entry: &'static [&'static str],
    /// Parts of a message that show that none is.
    pub about_the_request: &'static [&'static str],
}

#[doc(hidden)]
pub fn batch_error<E>(error: SdkError<E>, validation: &Validation) -> BatchError
where
    E: ProvideErrorMetadata + ProvideErrorKind + Error + Send + Sync + 'static,
{
    let class = classify(&error).class();
    let (code, message) = (error.code().unwrap_or_default(), error.message().unwrap_or_default());
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| code == *phrase || message.contains(phrase));
    let is_permanent = class == Class::Permanent;
    let blame = if error.raw_response().is_some_and(|response| response.status().as_u16() == 413) {
        Blame::AnEntry
    } else if CREDENTIAL_CODES.contains(&code)
        || is_permanent && matches!(error, SdkError::DispatchFailure(_))
    {
        Blame::Credentials
    } else if !is_permanent || !validation.codes.contains(&code) || says(validation.about_the_request) {
        Blame::Request
    } else if says(validation.about_an_entry) {
        Blame::AnEntry
    } else {
        Blame::Unknown
    };
    let batch_error = BatchError::new(class).with_blame(blame);
    error.code().into_iter().fold(batch_error, BatchError::with_code).with_source(error)
}
