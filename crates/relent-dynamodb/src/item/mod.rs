//! Items and keys as DynamoDB sees them: their size, and when two are equal.

pub(crate) mod canonical;
pub(crate) mod key;
mod number;
pub(crate) mod size;

/// An item or a key, as the SDK represents it.
pub type Item = std::collections::HashMap<String, aws_sdk_dynamodb::types::AttributeValue>;
