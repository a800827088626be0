//! What the three batch operations have in common.

use aws_sdk_sqs::types::BatchResultErrorEntry;
use relent::Class;
use relent::batch::{BatchResult, Limits, match_by_id};
use relent_sdk::ErrorCodes;

/// SQS has an older and a newer name for most errors.
pub(crate) const CODES: ErrorCodes = ErrorCodes::new()
    .invalid_entry(&[
        "AWS.SimpleQueueService.BatchRequestTooLong",
        "BatchRequestTooLong",
        "AWS.SimpleQueueService.MessageNotInflight",
        "MessageNotInflight",
        "InvalidMessageContents",
        "ReceiptHandleIsInvalid",
    ])
    .validation(&[
        "InvalidParameterValue",
        "InvalidParameterValueException",
        "MissingParameter",
        "MissingRequiredParameterException",
    ])
    .about_an_entry(&[
        "MessageGroupId",
        "MessageDeduplicationId",
        "MessageBody",
        "DelaySeconds",
        "essage attribute",
    ])
    .about_the_request(&["QueueUrl"]);

pub(crate) fn limits(operation: &'static str, queue_url: &str) -> Limits {
    Limits::new(operation, 10).idempotent(true).target(queue_url)
}

/// Copies of the entries, each with its position as its id.
pub(crate) fn numbered<T: Clone>(entries: &[T], id_of: fn(&mut T) -> &mut String) -> Vec<T> {
    let mut entries = entries.to_vec();
    (0..).zip(&mut entries).for_each(|(position, entry): (usize, _)| *id_of(entry) = position.to_string());
    entries
}

/// The ids that [`numbered`] gives.
pub(crate) fn numbers<T>(entries: &[T]) -> impl Iterator<Item = String> {
    (0..entries.len()).map(|position| position.to_string())
}

pub(crate) fn results<O>(
    sent: impl Iterator<Item = String>,
    successful: impl Iterator<Item = (String, O)>,
    failed: Vec<BatchResultErrorEntry>,
) -> BatchResult<O> {
    let failed = failed.into_iter().map(|entry| {
        // SQS publishes no list of these codes.
        let otherwise = if entry.sender_fault { Class::Permanent } else { Class::MayHaveApplied };
        let error = CODES.entry_error(&entry.code, entry.message(), otherwise);
        (entry.id, Err(error))
    });
    match_by_id(sent, successful.map(|(id, output)| (id, Ok(output))).chain(failed))
}
