//! Scan, with its segments and pages.

use std::ops::Bound;

use md5::{Digest, Md5};
use serde_json::{Value, json};

use super::State;
use crate::format::value::item_size;
use crate::reply::{Handled, Reply, validate};
use crate::text;

const MAX_PAGE_BYTES: usize = 1 << 20;

impl State {
    pub(super) fn scan(&mut self, body: &Value) -> Handled {
        let table = self.table(text(&body["TableName"]))?;
        let (segment, total) =
            (body["Segment"].as_u64().unwrap_or(0), body["TotalSegments"].as_u64().unwrap_or(1));
        let limit = body["Limit"].as_u64().unwrap_or(u64::MAX);
        validate(segment < total && limit > 0, "the segment or the limit is out of range")?;
        let start = body.get("ExclusiveStartKey").map(|key| table.key(key, true)).transpose()?;
        let rest = table.items.range((start.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        let is_in_segment = |key: &str| {
            u128::from_be_bytes(Md5::digest(key).into()) % u128::from(total) == u128::from(segment)
        };

        let (mut reply, mut items, mut bytes) = (json!({}), Vec::new(), 0);
        for (key, item) in rest.filter(|(key, _)| is_in_segment(&key[0])) {
            items.extend(table.read(key, body)?);
            bytes += item_size(item)?;
            if items.len() as u64 == limit || bytes >= MAX_PAGE_BYTES {
                reply["LastEvaluatedKey"] =
                    table.keys.iter().map(|(name, _)| (name, item[name].clone())).collect();
                break;
            }
        }
        (reply["Count"], reply["ScannedCount"]) = (items.len().into(), items.len().into());
        if body["Select"] != "COUNT" {
            reply["Items"] = items.into();
        }
        if body["ReturnConsumedCapacity"].as_str().is_some_and(|wanted| wanted != "NONE") {
            let units =
                bytes.div_ceil(4096).max(1) as f64 / if body["ConsistentRead"] == true { 1.0 } else { 2.0 };
            reply["ConsumedCapacity"] = json!({ "TableName": body["TableName"], "CapacityUnits": units });
        }
        Ok(Reply::ok(reply))
    }
}
