//! BatchWriteItem and BatchGetItem.

use std::collections::{BTreeMap, HashSet};

use serde_json::json;

use super::State;
use super::table::throttled;
use crate::format::dynamodb::add_unprocessed;
use crate::format::value::{item_size, normalised};
use crate::reply::{Handled, Reply, validate, validate_item};
use crate::{Request, fields, list};

const REPEATED_KEY: &str = "Provided list of item keys contains duplicates";
const MAX_MESSAGE_BYTES: usize = 16 << 20;

impl State {
    pub(super) fn batch_write(&mut self, request: &Request, keep_data: bool) -> Handled {
        let body = request.body();
        validate((1..=25).contains(&request.entry_count()), "a batch takes 1 to 25 requests")?;
        validate(request.bytes <= MAX_MESSAGE_BYTES, "the request is larger than 16 MB")?;
        let (mut writes, mut seen) = (Vec::new(), HashSet::new());
        for (name, entries) in fields(&body["RequestItems"]) {
            for entry in list(entries) {
                validate_item(fields(entry).count() == 1, "a request must be either a put or a delete")?;
                let write =
                    self.table(name)?.check(entry.get("PutRequest").unwrap_or(&entry["DeleteRequest"]))?;
                validate(seen.insert((name, write.key.clone())), REPEATED_KEY)?;
                writes.push((name, write));
            }
        }

        let mut reply = json!({ "UnprocessedItems": {} });
        let (mut applied, mut limit_hit, mut consumed) = (Vec::new(), None, BTreeMap::<&String, f64>::new());
        for (position, (name, write)) in writes.into_iter().enumerate() {
            let table = self.table(name)?;
            if request.fault.withholds(position)
                || table.admit(&write).map_err(|limit| limit_hit = Some(limit)).is_err()
            {
                add_unprocessed(&mut reply, body, name, write.echo());
                continue;
            }
            applied.push(position);
            *consumed.entry(name).or_default() += write.units;
            if keep_data {
                table.apply(write);
            }
        }
        if let Some(reason) = limit_hit.filter(|_| applied.is_empty()) {
            return Err(throttled(reason));
        }
        if body["ReturnConsumedCapacity"].as_str().is_some_and(|wanted| wanted != "NONE") {
            let units =
                consumed.iter().map(|(name, units)| json!({ "TableName": name, "CapacityUnits": units }));
            reply["ConsumedCapacity"] = units.collect();
        }
        Ok(Reply { applied, ..Reply::ok(reply) })
    }

    pub(super) fn batch_get(&mut self, request: &Request) -> Handled {
        let body = request.body();
        validate((1..=100).contains(&request.entry_count()), "a batch takes 1 to 100 keys")?;
        let mut reply = json!({ "Responses": {}, "UnprocessedKeys": {} });
        let (mut positions, mut applied, mut bytes) = (0.., Vec::new(), 0);
        for (name, options) in fields(&body["RequestItems"]) {
            let (table, mut seen, mut found) = (self.table(name)?, HashSet::new(), Vec::new());
            for (entry, position) in list(&options["Keys"]).iter().zip(&mut positions) {
                let key = table.key(entry, true)?;
                let item = table.read(&key, options)?;
                validate(seen.insert(key), REPEATED_KEY)?;
                let size = item.as_ref().map_or(Ok(0), item_size)?;
                if request.fault.withholds(position) || bytes + size > MAX_MESSAGE_BYTES {
                    add_unprocessed(&mut reply, body, name, normalised(entry));
                    continue;
                }
                bytes += size;
                applied.push(position);
                found.extend(item);
            }
            reply["Responses"][name] = found.into_iter().rev().collect();
        }
        Ok(Reply { applied, ..Reply::ok(reply) })
    }
}
