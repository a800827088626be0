//! A table's name and key.

use aws_sdk_dynamodb::types::AttributeValue;
use relent::InvalidSetting;

use crate::{Item, canonical};

/// A table's name, whether it is given as such or as an ARN.
pub(crate) fn bare_name(table: &str) -> &str {
    table.rsplit_once('/').map_or(table, |(_, name)| name)
}

/// The service calls a bad name a `ValidationException`, which would have every batch split to no purpose.
pub(crate) fn check_name(table: &str) -> Result<(), InvalidSetting> {
    let name =
        table.strip_prefix("arn:").and_then(|arn| arn.split_once(":table/")).map_or(table, |arn| arn.1);
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    match (3..=255).contains(&name.len()) && name.bytes().all(is_allowed) {
        true => Ok(()),
        false => {
            Err(InvalidSetting("a table name is 3 to 255 of a-z, A-Z, 0-9, '_', '.' and '-', or an ARN"))
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct KeySchema {
    pub(crate) partition: String,
    pub(crate) sort: Option<String>,
}

impl KeySchema {
    /// Appends the item's key to `out`, and returns the length of `out` after the partition key.
    pub(crate) fn write_key(
        &self,
        item: &Item,
        is_delete: bool,
        out: &mut Vec<u8>,
    ) -> Result<usize, &'static str> {
        write_key_part(item.get(&self.partition).ok_or("the partition key is missing")?, 2048, out)?;
        let partition_end = out.len();
        if let Some(sort) = &self.sort {
            write_key_part(item.get(sort).ok_or("the sort key is missing")?, 1024, out)?;
        }
        if is_delete && item.len() > 1 + usize::from(self.sort.is_some()) {
            return Err("a delete names attributes beside the key");
        }
        Ok(partition_end)
    }
}

/// The canonical form of a bare key, checked as far as is possible without the table's schema.
pub(crate) fn key_identity(key: &Item) -> Result<Vec<u8>, &'static str> {
    if !(1..=2).contains(&key.len()) {
        return Err("a key has one or two attributes");
    }
    key.values().try_for_each(|value| check_key_part(value, 2048))?;
    Ok(canonical::of_item(key))
}

fn write_key_part(value: &AttributeValue, max_bytes: usize, out: &mut Vec<u8>) -> Result<(), &'static str> {
    check_key_part(value, max_bytes).map(|()| canonical::write_value(value, out))
}

fn check_key_part(value: &AttributeValue, max_bytes: usize) -> Result<(), &'static str> {
    let bytes = match value {
        AttributeValue::S(text) => text.len(),
        AttributeValue::B(blob) => blob.as_ref().len(),
        AttributeValue::N(_) => 1,
        _ => return Err("a key must be a string, a number or a binary"),
    };
    if !(1..=max_bytes).contains(&bytes) {
        return Err("a partition key takes 1 to 2,048 bytes, and a sort key 1 to 1,024");
    }
    Ok(())
}
