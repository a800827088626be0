//! How each service writes its requests and replies. The simulators and the injector share this.

pub(crate) mod batch;
pub(crate) mod dynamodb;
pub(crate) mod kinesis;
pub(crate) mod value;

use serde_json::Value;

use crate::request::Protocol;
use crate::{Request, fields, text};

/// The partition key and the units of each entry. A request that is no batch counts as one entry.
pub(crate) fn capacity_used<'a>(request: &'a Request, key_attribute: &str) -> Vec<(&'a str, f64)> {
    let used = |entry: &'a Value| {
        if request.protocol == Protocol::Firehose {
            return ("", data_bytes(&entry["Data"]) as f64 / 1024.0);
        }
        let (key, bytes) = match (entry.get("Data"), entry.get("PutRequest").unwrap_or(entry).get("Item")) {
            (Some(data), _) => {
                (text(&entry["PartitionKey"]), text(data).len() * 3 / 4 + text(&entry["PartitionKey"]).len())
            }
            (None, item) => {
                let key = item.or(entry.get("DeleteRequest").unwrap_or(entry).get("Key")).unwrap_or(entry);
                let bytes = item.and_then(|item| value::item_size(item).ok()).unwrap_or(0);
                (fields(&key[key_attribute]).next().map_or("", |(_, value)| text(value)), bytes)
            }
        };
        (key, bytes.div_ceil(1024).max(1) as f64)
    };
    let entries = request.entries();
    if entries.is_empty() { vec![used(request.body())] } else { entries.into_iter().map(used).collect() }
}

/// The size of data that is given in base64.
pub(crate) fn data_bytes(base64: &Value) -> usize {
    text(base64).trim_end_matches('=').len() * 3 / 4
}
