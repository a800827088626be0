//! A table's key, and the checks on an item's.

use aws_sdk_dynamodb::types::AttributeValue;

use super::{Item, canonical};

/// Among this many, comparing the names is quicker than hashing one.
const FEW_ATTRIBUTES: usize = 12;

#[derive(Debug, PartialEq)]
pub(crate) struct KeySchema {
    pub(crate) partition: String,
    pub(crate) sort: Option<String>,
}

impl KeySchema {
    /// Appends the item's key to `out`, and returns the length of `out` after the partition key.
    #[inline]
    pub(crate) fn write_key(
        &self,
        item: &Item,
        is_delete: bool,
        out: &mut Vec<u8>,
    ) -> Result<usize, &'static str> {
        write_key_part(attribute(item, &self.partition).ok_or("the partition key is missing")?, 2048, out)?;
        let partition_end = out.len();
        if let Some(sort) = &self.sort {
            write_key_part(attribute(item, sort).ok_or("the sort key is missing")?, 1024, out)?;
        }
        if is_delete && item.len() > 1 + usize::from(self.sort.is_some()) {
            return Err("a delete or an update names attributes beside the key");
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

#[inline(always)]
fn attribute<'a>(item: &'a Item, name: &str) -> Option<&'a AttributeValue> {
    match item.len() <= FEW_ATTRIBUTES {
        true => item.iter().find_map(|(other, value)| (other == name).then_some(value)),
        false => item.get(name),
    }
}

#[inline(always)]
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
