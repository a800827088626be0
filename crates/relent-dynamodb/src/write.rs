//! BatchWriteItem, as the batch engine sees it.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::operation::batch_write_item::{BatchWriteItemError, BatchWriteItemOutput};
use aws_sdk_dynamodb::types::{AttributeValue, ReturnConsumedCapacity, WriteRequest};
use futures_util::FutureExt;
use futures_util::future::join_all;
use relent::internal::{Answer, BoxFuture, Call, Changed, Domain, Lane, Rejection, Route, Service, Spec};
use relent::{InvalidSetting, Retry};
use relent_sdk::internal::{interceptor, rejection};

use crate::reply::{VALIDATION, match_unprocessed, throttling_reason};
use crate::request::attributes;
use crate::schemas::{Described, Schemas};
use crate::size::Size;
use crate::table::{KeySchema, bare_name, check_name};
use crate::{WriteEntry, canonical};

/// What a writer's runs have in common.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) client: Client,
    /// `None` where each entry names its own.
    pub(crate) table: Option<Arc<str>>,
    pub(crate) given_keys: Arc<HashMap<String, Arc<KeySchema>>>,
    pub(crate) schemas: Schemas,
    pub(crate) consumed_capacity: bool,
}

pub(crate) struct BatchWrite<T> {
    target: Target,
    /// This run's view. It must not change under the engine when a clone learns a key.
    tables: BTreeMap<Arc<str>, Table>,
    /// Two of them have one name, and may or may not be one table: an ARN can be another account's.
    has_namesakes: bool,
    scratch: Vec<u8>,
    entry: PhantomData<fn(T)>,
}

struct Table {
    name: Arc<str>,
    number: usize,
    key: Option<Arc<KeySchema>>,
    is_key_given: bool,
    look_up: LookUp,
    bad_name: Option<InvalidSetting>,
}

/// What this run has asked DescribeTable.
#[derive(Clone, Copy, PartialEq)]
enum LookUp {
    NotMade,
    /// This many times, for a reason that may pass.
    Failed(u32),
    Settled,
}

impl<T: WriteEntry> BatchWrite<T> {
    pub(crate) fn new(target: Target) -> Self {
        Self {
            target,
            tables: BTreeMap::new(),
            has_namesakes: false,
            scratch: Vec::new(),
            entry: PhantomData,
        }
    }
}

impl Target {
    fn parts<'a>(&'a self, entry: &'a impl WriteEntry) -> (&'a str, &'a WriteRequest) {
        entry.parts(self.table.as_deref().unwrap_or_default())
    }
}

impl LookUp {
    /// From 0.1 s to 1.6 s before asking again.
    fn pause(self) -> Option<Duration> {
        let Self::Failed(times) = self else { return None };
        Some(Duration::from_millis(50 << times.min(5)))
    }
}

impl Table {
    fn place(
        &mut self,
        request: &WriteRequest,
        scratch: &mut Vec<u8>,
        route: &mut Route,
    ) -> Result<(), &'static str> {
        let item = attributes(request).ok_or("a request must be either a put or a delete")?;
        let size = Size::of(item)?;
        (route.bytes, route.cost) = (size.wire, size.write_units());
        size.check()?;
        self.bad_name.as_ref().map_or(Ok(()), |why| Err(why.0))?;
        let Some(key) = &self.key else {
            route.lane = if self.look_up == LookUp::NotMade { Lane::Pending } else { Lane::Unknown };
            return Ok(());
        };
        scratch.clear();
        canonical::write_bytes(b'T', bare_name(&self.name).as_bytes(), scratch);
        let partition_end = match key.write_key(item, request.delete_request.is_some(), scratch) {
            // The key is from an earlier run, and the table may have been made again with another.
            Err(_) if !self.is_key_given && self.look_up != LookUp::Settled => {
                self.key = None;
                return self.place(request, scratch, route);
            }
            written => written?,
        };
        route.partition =
            Some(BuildHasherDefault::<DefaultHasher>::default().hash_one(&scratch[..partition_end]));
        route.lane = Lane::Key(scratch.as_slice().into());
        Ok(())
    }
}

impl<T: WriteEntry> Service for BatchWrite<T> {
    type Item = T;
    type Reply = BatchWriteItemOutput;
    type Found = Vec<(Arc<str>, Described)>;

    const SPEC: Spec = Spec {
        operation: "BatchWriteItem",
        max_entries: 25,
        // 16 MB, less room for the tables' names.
        max_bytes: 15_950_000,
        start_window: 50.0,
        partition_rate: 1_000.0,
        invalid_blocks_lane: false,
        read_only: false,
    };

    fn check(&self) -> Result<(), InvalidSetting> {
        self.target.table.as_deref().map_or(Ok(()), check_name)
    }

    fn route(&mut self, entry: &T) -> Route {
        let (name, request) = self.target.parts(entry);
        if !self.tables.contains_key(name) {
            let given = self.target.given_keys.get(name).cloned();
            let table = Table {
                name: name.into(),
                number: self.tables.len(),
                is_key_given: given.is_some(),
                key: given.or_else(|| self.target.schemas.recent(name)),
                look_up: LookUp::NotMade,
                bad_name: check_name(name).err(),
            };
            self.has_namesakes |= self.tables.keys().any(|other| bare_name(other) == bare_name(name));
            self.tables.insert(table.name.clone(), table);
        }
        let table = self.tables.get_mut(name).expect("it was just added");
        let mut route = Route { target: table.number, ..Route::unordered(Domain::Whole(table.name.clone())) };
        route.invalid = table.place(request, &mut self.scratch, &mut route).err();
        route
    }

    fn send(&self, entries: &[&T], call: Call) -> BoxFuture<'static, Result<Self::Reply, Rejection>> {
        let mut by_table: HashMap<String, Vec<WriteRequest>> = HashMap::new();
        for run in entries.chunk_by(|a, b| self.target.parts(*a).0 == self.target.parts(*b).0) {
            let requests = by_table.entry(self.target.parts(run[0]).0.to_owned()).or_default();
            requests.extend(run.iter().map(|entry| self.target.parts(*entry).1.clone()));
        }
        let capacity = self.target.consumed_capacity.then_some(ReturnConsumedCapacity::Total);
        let request = self.target.client.batch_write_item().set_request_items(Some(by_table));
        // A real reply always has this map, if only empty.
        let interceptor =
            interceptor(call).reading_reasons(throttling_reason!(BatchWriteItemError)).requiring(|output| {
                output.downcast_ref().is_none_or(|output: &Self::Reply| output.unprocessed_items.is_some())
            });
        let request = request.set_return_consumed_capacity(capacity).customize().interceptor(interceptor);
        Box::pin(async move { request.send().await.map_err(|error| rejection(error, &VALIDATION)) })
    }

    fn read(&mut self, reply: Self::Reply, entries: &[&T], _: &[usize]) -> Result<Answer, Rejection> {
        let identity = |(table, request): (&str, &WriteRequest)| {
            (
                bare_name(table).to_owned(),
                request.put_request.is_some(),
                attributes(request).map(canonical::of_item),
            )
        };
        let tables = reply.unprocessed_items.iter().flatten();
        let echoed = tables
            .flat_map(|(table, requests)| requests.iter().map(move |request| (table.as_str(), request)));
        let sent = entries.iter().map(|entry| identity(self.target.parts(*entry)));
        let outcomes = match_unprocessed(sent, echoed.map(identity), "UnprocessedItems")?;
        let units = reply
            .consumed_capacity
            .map(|tables| tables.iter().filter_map(|table| table.capacity_units).sum());
        Ok(Answer { outcomes, consumed_capacity: units })
    }

    fn look_up(
        &mut self,
        needs_lanes: bool,
        limits: &dyn Fn() -> Retry,
    ) -> Option<BoxFuture<'static, Self::Found>> {
        let is_due = |table: &&Table| match table.look_up {
            LookUp::NotMade => needs_lanes && table.bad_name.is_none(),
            LookUp::Failed(_) => true,
            LookUp::Settled => false,
        };
        let look_ups: Vec<_> = (self.tables.values().filter(is_due))
            .map(|table| {
                let (name, target, limits) = (table.name.clone(), self.target.clone(), limits());
                let pause = table.look_up.pause();
                async move {
                    if let Some(pause) = pause {
                        tokio::time::sleep(pause).await;
                    }
                    (name.clone(), target.schemas.look_up(&target.client, &name, &limits).await)
                }
            })
            .collect();
        (needs_lanes || !look_ups.is_empty()).then(|| join_all(look_ups).boxed())
    }

    fn learn(&mut self, found: Self::Found) -> Result<Changed, InvalidSetting> {
        let mut changed = if found.is_empty() { Changed::Lanes } else { Changed::Nothing };
        for (name, described) in found {
            let Some(table) = self.tables.get_mut(&name) else { continue };
            let before = std::mem::replace(&mut table.look_up, LookUp::Settled);
            match (described, before) {
                (Described::Key(key), _) if table.is_key_given && table.key.as_ref() != Some(&key) => {
                    return Err(InvalidSetting("the key given to the writer is not the table's key"));
                }
                (Described::Key(key), _) => table.key = Some(key),
                (Described::Failed, LookUp::Failed(times)) => {
                    table.look_up = LookUp::Failed(times.saturating_add(1));
                    continue;
                }
                (Described::Failed, _) => table.look_up = LookUp::Failed(1),
                (Described::Denied | Described::Refused, _) => {}
            }
            changed = Changed::Lanes;
        }
        Ok(changed)
    }

    fn will_look_again(&self) -> bool {
        self.tables.values().any(|table| matches!(table.look_up, LookUp::Failed(_)))
    }

    fn lanes_are_exact(&self) -> Option<bool> {
        let is_unchecked = |table: &Table| table.look_up == LookUp::NotMade && table.bad_name.is_none();
        match self.has_namesakes || self.will_look_again() {
            true => Some(false),
            false => (!self.tables.values().any(is_unchecked)).then_some(true),
        }
    }

    fn partition_name(&self, entry: &T) -> Option<String> {
        let (table, request) = self.target.parts(entry);
        match attributes(request)?.get(&self.tables.get(table)?.key.as_ref()?.partition)? {
            AttributeValue::S(text) | AttributeValue::N(text) => Some(text.clone()),
            AttributeValue::B(blob) => Some(blob.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()),
            _ => None,
        }
    }
}
