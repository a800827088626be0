//! What the replies of batch writes and batch reads have in common.

use std::collections::HashMap;

use aws_sdk_dynamodb::types::ConsumedCapacity;
use relent::Class;
use relent::batch::{Attempt, BatchError, BatchResult};
use relent_sdk::ErrorCodes;

/// The wording is DynamoDB's and DynamoDB Local's. A message that is not listed only takes longer to judge.
pub(crate) const CODES: ErrorCodes = ErrorCodes::new()
    .invalid_entry(&["ItemCollectionSizeLimitExceededException"])
    .validation(&["ValidationException"])
    .about_an_entry(&[
        "One or more parameter values",
        "Item size",
        "list of item keys contains duplicates",
        "key element does not match the schema",
        "required keys was not given a value",
        "Nesting Levels",
        "Supplied AttributeValue",
        "significant digits",
        "Number overflow",
        "Number underflow",
        "cannot be converted to a numeric value",
    ])
    .about_the_request(&["KMS key", "Invalid AWS region", "Expression"]);

/// A function for the limit that a throttled call names. Each operation has an error type of its own, with like variants.
macro_rules! throttling_reason {
    ($type:ident) => {
        |error| {
            let reasons = match error.downcast_ref() {
                Some($type::ProvisionedThroughputExceededException(error)) => error.throttling_reasons(),
                Some($type::RequestLimitExceeded(error)) => error.throttling_reasons(),
                Some($type::ThrottlingException(error)) => error.throttling_reasons(),
                _ => &[],
            };
            reasons.iter().find_map(|reason| reason.reason.clone())
        }
    };
}
pub(crate) use throttling_reason;

/// Unprocessed entries come back with no index and in any order, so they are found by value.
pub(crate) fn match_unprocessed<I: std::hash::Hash + Eq>(
    sent: impl ExactSizeIterator<Item = I>,
    echoed: impl Iterator<Item = I>,
    code: &str,
) -> BatchResult<()> {
    let mut matched: HashMap<I, bool> = echoed.map(|identity| (identity, false)).collect();
    if matched.is_empty() {
        return Ok(vec![Ok(()); sent.len()]);
    }
    let throttled = BatchError::new(Class::Throttled).with_code(code);
    let outcome = |identity: I| match matched.get_mut(&identity) {
        Some(seen) => {
            *seen = true;
            Err(throttled.clone())
        }
        None => Ok(()),
    };
    let outcomes = sent.map(outcome).collect();
    match matched.values().all(|seen| *seen) {
        true => Ok(outcomes),
        false => Err(BatchError::in_doubt("the reply returned an entry that was not sent")),
    }
}

pub(crate) fn add_consumed_capacity(tables: Option<&[ConsumedCapacity]>, attempt: &Attempt) {
    if let Some(tables) = tables {
        attempt.add_consumed_capacity(tables.iter().filter_map(|table| table.capacity_units).sum());
    }
}
