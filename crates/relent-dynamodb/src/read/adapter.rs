//! BatchGetItem, as the batch engine sees it.

use std::collections::HashMap;
use std::sync::Arc;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::operation::batch_get_item::{BatchGetItemError, BatchGetItemOutput};
use aws_sdk_dynamodb::types::{KeysAndAttributes, ReturnConsumedCapacity};
use relent::batch::{Attempt, BatchApi, BatchError, BatchResult, EntryInfo, Limits};
use relent::internal::Blame;
use relent::{Class, InvalidSetting};
use relent_sdk::{AttemptInterceptor, send_batch};

use super::projection::Projection;
use crate::item::key::key_identity;
use crate::item::size::Size;
use crate::item::{Item, canonical};
use crate::reply::{CODES, add_consumed_capacity, match_unprocessed, throttling_reason};
use crate::table::check_name;

/// A reply holds 16 MB. One this large may have had no room for another item of 400 KB.
const FULL_REPLY: usize = 15_500_000;

#[derive(Clone)]
pub(super) struct BatchGet {
    pub(super) client: Client,
    pub(super) table: Arc<str>,
    pub(super) consistent: bool,
    pub(super) projection: Option<Arc<Projection>>,
    pub(super) consumed_capacity: bool,
}

impl BatchApi for BatchGet {
    type Entry = Item;
    type Output = Option<Item>;

    fn limits(&self) -> Limits {
        Limits::new("BatchGetItem", 100)
            .max_bytes(15_950_000)
            .read_only()
            .rate_hints(100.0, 3_000.0)
            .target(self.table.clone())
    }

    fn describe(&self, key: &Item, info: &mut EntryInfo) -> Result<(), BatchError> {
        let identity = key_identity(key).map_err(BatchError::invalid)?;
        info.bytes(Size::of(key).map_err(BatchError::invalid)?.wire).order_key(identity);
        Ok(())
    }

    async fn send(&self, keys: &[Item], attempt: &Attempt) -> BatchResult<Option<Item>> {
        let mut wanted =
            KeysAndAttributes::builder().set_keys(Some(keys.to_vec())).consistent_read(self.consistent);
        if let Some(projection) = &self.projection {
            let Projection { expression, names } = projection.with(key_names(keys));
            wanted = wanted
                .projection_expression(expression)
                .set_expression_attribute_names(Some(names).filter(|names| !names.is_empty()));
        }
        let request = (self.client.batch_get_item())
            .request_items(&*self.table, wanted.build().expect("only the keys are required"))
            .set_return_consumed_capacity(self.consumed_capacity.then_some(ReturnConsumedCapacity::Total));
        let send = |counter: AttemptInterceptor| {
            request
                .customize()
                .interceptor(counter.reading_reasons(throttling_reason!(BatchGetItemError)))
                .send()
        };
        let reply = send_batch(attempt, &CODES, send).await?;
        add_consumed_capacity(reply.consumed_capacity.as_deref(), attempt);
        self.read_reply(keys, reply)
    }

    fn check(&self) -> Result<(), InvalidSetting> {
        check_name(&self.table)
    }
}

impl BatchGet {
    pub(super) fn new(client: &Client, table: &str) -> Self {
        Self {
            client: client.clone(),
            table: table.into(),
            consistent: false,
            projection: None,
            consumed_capacity: false,
        }
    }

    fn read_reply(&self, keys: &[Item], reply: BatchGetItemOutput) -> BatchResult<Option<Item>> {
        let sent: Vec<Vec<u8>> = keys.iter().map(canonical::of_item).collect();
        let unprocessed = reply.unprocessed_keys.iter().flatten().flat_map(|(_, table)| table.keys());
        let mut results =
            match_unprocessed(sent.iter().cloned(), unprocessed.map(canonical::of_item), "UnprocessedKeys")?;
        // Without this part of the reply, every key would pass for absent.
        if reply.responses.is_none() && results.iter().any(Result::is_ok) {
            return Err(BatchError::in_doubt("the reply has no Responses"));
        }
        let items = || reply.responses.iter().flat_map(HashMap::values).flatten();
        let is_full = || {
            items().filter_map(|item| Size::of(item).ok()).map(|size| size.stored()).sum::<usize>()
                >= FULL_REPLY
        };
        if results.iter().any(Result::is_err) && is_full() {
            let left_out =
                BatchError::new(Class::Transient).with_blame(Blame::ReplySize).with_code("UnprocessedKeys");
            results
                .iter_mut()
                .filter(|result| result.is_err())
                .for_each(|result| *result = Err(left_out.clone()));
        }
        let mut found: HashMap<Vec<u8>, Item> = HashMap::new();
        for mut item in reply.responses.into_iter().flat_map(HashMap::into_values).flatten() {
            let mut identity = Vec::new();
            canonical::write_map(key_names(keys).filter_map(|name| item.get_key_value(name)), &mut identity);
            if let Some(projection) = &self.projection {
                key_names(keys)
                    .filter(|name| !projection.includes(name))
                    .for_each(|name| drop(item.remove(name)));
            }
            found.insert(identity, item);
        }
        let with_item = |(result, key): (Result<(), BatchError>, &Vec<u8>)| {
            let item = found.remove(key);
            result.map(|()| item)
        };
        let results = results.into_iter().zip(&sent).map(with_item).collect();
        match found.is_empty() {
            true => Ok(results),
            false => Err(BatchError::in_doubt("the reply has an item that was not asked for")),
        }
    }
}

/// The service takes a batch only if all of its keys have the same attributes.
fn key_names(keys: &[Item]) -> impl Iterator<Item = &String> {
    keys.first().into_iter().flat_map(Item::keys)
}
