//! BatchWriteItem, as the batch engine sees it.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;

use aws_sdk_dynamodb::config::SharedInterceptor;
use aws_sdk_dynamodb::operation::batch_write_item::{BatchWriteItemError, BatchWriteItemOutput};
use aws_sdk_dynamodb::types::{ReturnConsumedCapacity, WriteRequest};
use aws_sdk_dynamodb::{Client, Config};
use relent::InvalidSetting;
use relent::batch::{Attempt, BatchApi, BatchError, BatchResult, EntryInfo, Limits, ReadReply};
use relent::internal::LookUps;
use relent_sdk::{AttemptInterceptor, send_batch};

use super::entry::{WriteEntry, attributes};
use crate::item::canonical;
use crate::item::size::{Size, WIRE_ERROR};
use crate::keys::Tables;
use crate::reply::{CODES, add_consumed_capacity, match_unprocessed, throttling_reason};
use crate::table::{bare_name, check_name};

/// BatchWriteItem, as a [`Writer`](crate::Writer) uses it. It names the type of a producer: `Producer<BatchWrite>`.
#[derive(Clone)]
pub struct BatchWrite<T = WriteRequest> {
    pub(super) client: Client,
    /// `None` where each entry names its own.
    pub(super) table: Option<Arc<str>>,
    pub(super) tables: Tables,
    pub(super) consumed_capacity: bool,
    entry: PhantomData<fn(T)>,
}

impl<T: WriteEntry> BatchWrite<T> {
    pub(super) fn new(client: &Client, table: Option<Arc<str>>) -> Self {
        Self {
            client: client.clone(),
            table,
            tables: Tables::new(client),
            consumed_capacity: false,
            entry: PhantomData,
        }
    }

    fn parts<'a>(&'a self, entry: &'a T) -> (&'a str, &'a WriteRequest) {
        entry.parts(self.table.as_deref().unwrap_or_default())
    }
}

impl<T: WriteEntry> ReadReply<BatchWriteItemOutput> for BatchWrite<T> {
    fn read_reply(&self, entries: &[T], reply: BatchWriteItemOutput) -> BatchResult<()> {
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
        let sent = entries.iter().map(|entry| identity(self.parts(entry)));
        match_unprocessed(sent, echoed.map(identity), "UnprocessedItems")
    }
}

impl<T: WriteEntry> BatchApi for BatchWrite<T> {
    type Entry = T;
    type Output = ();

    fn limits(&self) -> Limits {
        // 16 MB, less room for the tables' names and for the escapes that sizes leave out.
        let limits = Limits::new("BatchWriteItem", 25).max_bytes(15_950_000 - 25 * WIRE_ERROR);
        let limits = limits.idempotent(true).invalid_is_final().rate_hints(25.0, 1_000.0);
        self.table.clone().into_iter().fold(limits, Limits::target)
    }

    fn describe(&self, entry: &T, info: &mut EntryInfo) -> Result<(), BatchError> {
        let (table, request) = self.parts(entry);
        // Only entries that can go to several tables need telling apart.
        if self.table.is_none() {
            info.capacity_key(table);
        }
        let describe = |info: &mut EntryInfo| {
            let item = attributes(request).ok_or("a request must be either a put or a delete")?;
            let size = Size::of(item)?;
            info.bytes(size.wire).memory(size.memory()).cost(size.write_units());
            size.check()?;
            self.tables.describe_key(table, item, request.delete_request.is_some(), info)
        };
        describe(info).map_err(BatchError::invalid)
    }

    async fn send(&self, entries: &[T], attempt: &Attempt) -> BatchResult<()> {
        let mut by_table: HashMap<String, Vec<WriteRequest>> = HashMap::new();
        // A writer's own table has one address, which is quicker to compare.
        let is_same_table = |a: &str, b: &str| std::ptr::eq(a, b) || a == b;
        for run in entries.chunk_by(|a, b| is_same_table(self.parts(a).0, self.parts(b).0)) {
            let requests = by_table.entry(self.parts(&run[0]).0.to_owned()).or_default();
            requests.extend(run.iter().map(|entry| self.parts(entry).1.clone()));
        }
        let send = |counter: AttemptInterceptor| {
            // A real reply always has this map, if only empty.
            let counter =
                counter.reading_reasons(throttling_reason!(BatchWriteItemError)).requiring(|output| {
                    output
                        .downcast_ref()
                        .is_none_or(|output: &BatchWriteItemOutput| output.unprocessed_items.is_some())
                });
            // `.interceptor(..)` does the same, but has the SDK search its configuration before each of 19 hooks.
            let mut config = Config::builder();
            config.push_interceptor(SharedInterceptor::permanent(counter));
            (self.client.batch_write_item().set_request_items(Some(by_table)))
                .set_return_consumed_capacity(self.consumed_capacity.then_some(ReturnConsumedCapacity::Total))
                .customize()
                .config_override(config)
                .send()
        };
        let reply = send_batch(attempt, &CODES, send).await?;
        add_consumed_capacity(reply.consumed_capacity.as_deref(), attempt);
        self.read_reply(entries, reply)
    }

    fn check(&self) -> Result<(), InvalidSetting> {
        self.table.as_deref().map_or(Ok(()), check_name)
    }

    fn for_run(&self) -> Option<Self> {
        Some(Self { tables: self.tables.for_run(), ..self.clone() })
    }

    fn look_ups(&self) -> Option<&dyn LookUps> {
        Some(&self.tables)
    }

    fn partition_name(&self, entry: &T) -> Option<String> {
        let (table, request) = self.parts(entry);
        self.tables.partition_name(table, attributes(request)?)
    }
}

impl<T> std::fmt::Debug for BatchWrite<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("BatchWrite").field("table", &self.table).finish_non_exhaustive()
    }
}
