//! One table: its key, its items and its capacity.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

use crate::bucket::Bucket;
use crate::format::value::{item_size, key_text, normalised, value_size};
use crate::reply::{Handled, Reply, THROUGHPUT_EXCEEDED, unsupported, validate, validate_item};
use crate::request::Protocol;
use crate::{fields, text};

const PARTITION_UNITS: f64 = 1_000.0;

/// The partition key, and the sort key if there is one.
pub(super) type Key = Vec<String>;

#[derive(Debug)]
pub(super) struct Table {
    /// Names, and types where they are declared.
    pub(super) keys: Vec<(String, Option<String>)>,
    pub(super) items: BTreeMap<Key, Value>,
    pub(super) history: Vec<Value>,
    capacity: Option<Bucket>,
    partitions: HashMap<String, Bucket>,
}

/// A put or delete that has been checked.
pub(super) struct Write<'a> {
    pub(super) key: Key,
    attributes: &'a Value,
    is_put: bool,
    pub(super) units: f64,
}

impl Write<'_> {
    pub(super) fn echo(&self) -> Value {
        match self.is_put {
            true => json!({ "PutRequest": { "Item": normalised(self.attributes) } }),
            false => json!({ "DeleteRequest": { "Key": normalised(self.attributes) } }),
        }
    }
}

impl Table {
    pub(super) fn new(keys: Vec<(String, Option<String>)>) -> Self {
        Self { keys, items: BTreeMap::new(), history: Vec::new(), capacity: None, partitions: HashMap::new() }
    }

    pub(super) fn set_write_capacity(&mut self, per_second: f64) {
        self.capacity.get_or_insert_with(|| Bucket::new(per_second)).change_to(per_second);
    }

    /// 0 if it is unlimited, as DynamoDB says of a table on demand.
    pub(super) fn write_capacity(&self) -> u64 {
        self.capacity.as_ref().map_or(0, |capacity| capacity.per_second() as u64)
    }

    /// With `key_only`, there may be no other attribute.
    pub(super) fn key(&self, item: &Value, key_only: bool) -> Handled<Key> {
        validate_item(
            !key_only || fields(item).count() == self.keys.len(),
            "the key does not match the schema",
        )?;
        let part = |((name, declared), limit): (&(String, Option<String>), usize)| {
            let kind = fields(&item[name]).next().map_or("", |(kind, _)| kind);
            let fits =
                ["S", "N", "B"].contains(&kind) && declared.as_ref().is_none_or(|declared| declared == kind);
            validate_item(fits, "a key is missing or of the wrong type")?;
            validate_item((1..=limit).contains(&value_size(&item[name], 0)?), "a key is empty or too long")?;
            Ok(key_text(&item[name]))
        };
        self.keys.iter().zip([2048, 1024]).map(part).collect()
    }

    /// `action` has an `Item` to put, or else a `Key`.
    pub(super) fn check<'a>(&self, action: &'a Value) -> Handled<Write<'a>> {
        let is_put = action.get("Item").is_some();
        let attributes = &action[if is_put { "Item" } else { "Key" }];
        let units = item_size(attributes)?.div_ceil(1024) as f64;
        Ok(Write { key: self.key(attributes, !is_put)?, attributes, is_put, units })
    }

    pub(super) fn condition_holds(&self, action: &Value, key: &Key) -> Handled<bool> {
        let Some(condition) = action["ConditionExpression"].as_str() else { return Ok(true) };
        let call = condition.trim().strip_suffix(')').and_then(|call| call.split_once('('));
        let (function, name) = call.ok_or_else(|| unsupported_expression(condition))?;
        let name = attribute_name(name, condition, action)?;
        let exists = self.items.get(key).is_some_and(|item| item.get(name).is_some());
        match function {
            "attribute_exists" => Ok(exists),
            "attribute_not_exists" => Ok(!exists),
            _ => Err(unsupported_expression(condition)),
        }
    }

    /// Spends capacity on the write, or names the limit that it hit.
    pub(super) fn admit(&mut self, write: &Write<'_>) -> Result<(), &'static str> {
        let Some(table) = &mut self.capacity else { return Ok(()) };
        if self.partitions.len() > 200_000 {
            self.partitions.retain(|_, partition| !partition.has(PARTITION_UNITS));
        }
        let partition =
            self.partitions.entry(write.key[0].clone()).or_insert_with(|| Bucket::new(PARTITION_UNITS));
        if !table.has(write.units) {
            return Err("TableWriteProvisionedThroughputExceeded");
        }
        if !partition.has(write.units) {
            return Err("TableWriteKeyRangeThroughputExceeded");
        }
        table.take(write.units);
        partition.take(write.units);
        Ok(())
    }

    pub(super) fn apply(&mut self, write: Write<'_>) {
        self.history.push(write.echo());
        match write.is_put {
            true => self.items.insert(write.key, normalised(write.attributes)),
            false => self.items.remove(&write.key),
        };
    }

    /// The item, under the `ProjectionExpression` of `options`.
    pub(super) fn read(&self, key: &Key, options: &Value) -> Handled<Option<Value>> {
        let Some(projection) = options["ProjectionExpression"].as_str() else {
            return Ok(self.items.get(key).cloned());
        };
        let names = projection
            .split(',')
            .map(|path| attribute_name(path, projection, options))
            .collect::<Handled<Vec<&str>>>()?;
        validate(
            names.iter().enumerate().all(|(at, name)| !names[..at].contains(name)),
            "Invalid ProjectionExpression: two paths overlap",
        )?;
        let projected =
            |item: &Value| names.iter().filter_map(|name| Some((*name, item.get(name)?.clone()))).collect();
        Ok(self.items.get(key).map(projected))
    }
}

pub(super) fn throttled(reason: &str) -> Box<Reply> {
    let error = json!({ "message": "throughput exceeded", "ThrottlingReasons": [{ "reason": reason }] });
    Box::new(Reply::json_error(400, THROUGHPUT_EXCEEDED, error))
}

fn unsupported_expression(expression: &str) -> Box<Reply> {
    unsupported(Protocol::DynamoDb, &format!("the expression `{expression}`"))
}

fn attribute_name<'a>(path: &'a str, expression: &str, options: &'a Value) -> Handled<&'a str> {
    let path = path.trim();
    if path.contains(['.', '[', ' ', ')']) {
        return Err(unsupported_expression(expression));
    }
    let name = if path.starts_with('#') { text(&options["ExpressionAttributeNames"][path]) } else { path };
    validate(!name.is_empty(), "Invalid Expression: an attribute name is empty or not defined")?;
    Ok(name)
}
