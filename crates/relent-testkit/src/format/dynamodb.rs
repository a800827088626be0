//! DynamoDB's batch replies.

use serde_json::{Value, json};

use crate::fields;

/// Puts one entry of `request` first among the reply's `UnprocessedItems` or `UnprocessedKeys`.
pub(crate) fn add_unprocessed(reply: &mut Value, request: &Value, table: &str, entry: Value) {
    let entries = match &request["RequestItems"][table] {
        Value::Array(_) => &mut reply["UnprocessedItems"][table],
        options => {
            let unprocessed = &mut reply["UnprocessedKeys"][table];
            for (name, option) in fields(options).filter(|(name, _)| *name != "Keys") {
                unprocessed[name] = option.clone();
            }
            &mut unprocessed["Keys"]
        }
    };
    match entries {
        Value::Array(entries) => entries.insert(0, entry),
        none => *none = json!([entry]),
    }
}
