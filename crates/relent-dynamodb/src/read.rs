//! BatchGetItem, as the batch engine sees it.

use std::collections::HashMap;
use std::sync::Arc;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::operation::batch_get_item::{BatchGetItemError, BatchGetItemOutput};
use aws_sdk_dynamodb::types::{KeysAndAttributes, ReturnConsumedCapacity};
use relent::internal::{
    Answer, BoxFuture, Call, Changed, Domain, Lane, Outcome, Rejection, Route, Service, Spec,
};
use relent::{InvalidSetting, Retry};
use relent_sdk::internal::{interceptor, rejection};

use crate::projection::Projection;
use crate::reply::{VALIDATION, match_unprocessed, throttling_reason};
use crate::size::Size;
use crate::table::{check_name, key_identity};
use crate::{Item, canonical};

/// What a reader's runs have in common.
#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) client: Client,
    pub(crate) table: Arc<str>,
    pub(crate) consistent: bool,
    pub(crate) projection: Option<Arc<Projection>>,
    pub(crate) consumed_capacity: bool,
}

pub(crate) struct BatchGet {
    pub(crate) source: Source,
    /// By the canonical form of the key.
    pub(crate) found: HashMap<Vec<u8>, Item>,
}

impl Service for BatchGet {
    type Item = Item;
    type Reply = BatchGetItemOutput;
    type Found = ();

    const SPEC: Spec = Spec {
        operation: "BatchGetItem",
        max_entries: 100,
        max_bytes: 15_950_000,
        start_window: 200.0,
        partition_rate: 3_000.0,
        invalid_blocks_lane: false,
        read_only: true,
    };

    fn check(&self) -> Result<(), InvalidSetting> {
        check_name(&self.source.table)
    }

    fn route(&mut self, key: &Item) -> Route {
        let route = Route::unordered(Domain::Whole(self.source.table.clone()));
        match key_identity(key).and_then(|identity| Ok((identity, Size::of(key)?))) {
            Ok((identity, size)) => Route { lane: Lane::Key(identity.into()), bytes: size.wire, ..route },
            Err(why) => Route { invalid: Some(why), ..route },
        }
    }

    fn send(&self, keys: &[&Item], call: Call) -> BoxFuture<'static, Result<Self::Reply, Rejection>> {
        let Source { client, table, consistent, projection, consumed_capacity } = &self.source;
        let mut wanted = KeysAndAttributes::builder()
            .set_keys(Some(keys.iter().copied().cloned().collect()))
            .consistent_read(*consistent);
        if let Some(projection) = projection {
            let Projection { expression, names } = projection.with(key_names(keys));
            wanted = wanted
                .projection_expression(expression)
                .set_expression_attribute_names(Some(names).filter(|names| !names.is_empty()));
        }
        let request = client
            .batch_get_item()
            .request_items(&**table, wanted.build().expect("only the keys are required"))
            .set_return_consumed_capacity(consumed_capacity.then_some(ReturnConsumedCapacity::Total));
        let reply = request
            .customize()
            .interceptor(interceptor(call).reading_reasons(throttling_reason!(BatchGetItemError)))
            .send();
        Box::pin(async move { reply.await.map_err(|error| rejection(error, &VALIDATION)) })
    }

    fn read(&mut self, reply: Self::Reply, keys: &[&Item], _: &[usize]) -> Result<Answer, Rejection> {
        let sent: Vec<Vec<u8>> = keys.iter().map(|key| canonical::of_item(key)).collect();
        let unprocessed = reply.unprocessed_keys.iter().flatten().flat_map(|(_, table)| table.keys());
        let outcomes =
            match_unprocessed(sent.iter().cloned(), unprocessed.map(canonical::of_item), "UnprocessedKeys")?;
        // Without this part of the reply, every key would pass for absent.
        let responses = match reply.responses {
            None if outcomes.iter().any(|outcome| matches!(outcome, Outcome::Done)) => {
                return Err(Rejection::unreadable("the reply has no Responses"));
            }
            responses => responses.unwrap_or_default(),
        };
        let mut items = HashMap::new();
        for mut item in responses.into_values().flatten() {
            let mut identity = Vec::new();
            canonical::write_map(key_names(keys).filter_map(|name| item.get_key_value(name)), &mut identity);
            if !sent.contains(&identity) {
                return Err(Rejection::unreadable("the reply has an item that was not asked for"));
            }
            if let Some(projection) = &self.source.projection {
                key_names(keys)
                    .filter(|name| !projection.includes(name))
                    .for_each(|name| drop(item.remove(name)));
            }
            items.insert(identity, item);
        }
        self.found.extend(items);
        let tables = reply.consumed_capacity;
        let units = tables.map(|tables| tables.iter().filter_map(|table| table.capacity_units).sum());
        Ok(Answer { outcomes, consumed_capacity: units })
    }

    fn look_up(&mut self, _: bool, _: &dyn Fn() -> Retry) -> Option<BoxFuture<'static, ()>> {
        None
    }

    fn learn(&mut self, (): ()) -> Result<Changed, InvalidSetting> {
        Ok(Changed::Nothing)
    }
}

/// The service takes a batch only if all of its keys have the same attributes.
fn key_names<'a>(keys: &[&'a Item]) -> impl Iterator<Item = &'a String> + use<'a> {
    keys.first().copied().into_iter().flat_map(Item::keys)
}
