//! PutRecords, as the batch engine sees it.

use std::sync::{Arc, Mutex};

use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::operation::put_records::PutRecordsOutput;
use aws_sdk_kinesis::types::PutRecordsRequestEntry;
use relent::batch::{Attempt, BatchApi, BatchError, BatchResult, EntryInfo, Limits, ReadReply};
use relent::internal::{Changed, LookUp, LookUps, lock};
use relent::{Class, InvalidSetting, Retry};
use relent_sdk::{ErrorCodes, send_batch};

use crate::aggregate::{self, Bundle, MAX_AGGREGATE_BYTES, MAX_SHARDS};
use crate::shards::{ShardMap, Shards};
use crate::stream::{check_name, name_or_arn};
use crate::{Stored, record};

const CODES: ErrorCodes = ErrorCodes::new()
    .validation(&["ValidationException", "InvalidArgumentException"])
    .about_an_entry(&["at 'records.", "ExplicitHashKey", "Records size exceeds"])
    .about_the_request(&["specified in the ARN", "'streamARN'"]);
/// The most of the user's records in a request, when they are aggregated.
const MAX_AGGREGATED: usize = 10_000;
const THROTTLED: &str = "ProvisionedThroughputExceededException";

/// The order in which records are stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// None at all, as with a raw PutRecords call.
    #[default]
    Any,
    /// Each partition key's records in input order, while different keys run in parallel.
    ///
    /// A key has one record in flight, so it gets one record through per round trip: about 100 a second at
    /// 10 ms. With [aggregation](crate::Writer::aggregate) that record holds up to 50 KiB of the key's records. When a record fails for good, the later ones of its key fail as
    /// [blocked](crate::Cause::Blocked). A stream with `AUTO` distribution spreads a key over its shards,
    /// so its readers see no order.
    PerKey,
}

#[derive(Clone)]
pub(crate) struct PutRecords {
    pub(crate) client: Client,
    pub(crate) stream: Arc<str>,
    pub(crate) order: Order,
    pub(crate) max_record_bytes: usize,
    pub(crate) aggregates: bool,
    shards: Shards,
    view: Arc<Mutex<View>>,
}

/// One run's view of the shards. It must not change under the run when a clone of its writer learns a new map.
#[derive(Default)]
struct View {
    map: Option<Arc<ShardMap>>,
    /// A reply showed that the map is missing or wrong.
    wants_map: bool,
    /// A run that aggregates sends nothing until it has tried for a first or a better map.
    awaits_map: bool,
}

impl PutRecords {
    pub(crate) fn new(client: &Client, stream: Arc<str>) -> Self {
        let (order, shards, view) = Default::default();
        Self {
            client: client.clone(),
            stream,
            order,
            max_record_bytes: record::MAX_BYTES,
            aggregates: false,
            shards,
            view,
        }
    }

    /// Compares the map with where a record went. One prediction per reply is enough to notice a bad one.
    fn verify_map(&self, view: &mut View, record: &PutRecordsRequestEntry, shard_id: &str, predict: bool) {
        let Some(map) = &view.map else { return };
        let is_known = map.has(shard_id);
        let ignores_keys =
            is_known && predict && map.shard_of(record).is_some_and(|predicted| **predicted != *shard_id);
        if ignores_keys {
            self.shards.forget();
        }
        if ignores_keys || !is_known {
            (view.wants_map, view.awaits_map) = (true, self.aggregates);
        }
    }

    async fn put(&self, records: &[PutRecordsRequestEntry], attempt: &Attempt) -> BatchResult<Stored> {
        let (name, arn) = name_or_arn(&self.stream);
        let request = self
            .client
            .put_records()
            .set_stream_name(name)
            .set_stream_arn(arn)
            .set_records(Some(records.to_vec()));
        let reply =
            send_batch(attempt, &CODES, |counter| request.customize().interceptor(counter).send()).await?;
        self.read_reply(records, reply)
    }

    async fn put_aggregated(
        &self,
        records: &[PutRecordsRequestEntry],
        attempt: &Attempt,
    ) -> BatchResult<Stored> {
        let map = lock(&self.view).map.clone();
        let bundles = aggregate::bundle(records, map.as_deref(), self.order);
        let aggregates: Vec<PutRecordsRequestEntry> =
            bundles.iter().map(|bundle| bundle.to_record(records)).collect();
        let mut results = vec![Err(BatchError::new(Class::Transient)); records.len()];
        for ((bundle, aggregate), result) in
            bundles.iter().zip(&aggregates).zip(self.put(&aggregates, attempt).await?)
        {
            let result = result.and_then(|stored| self.check_shard(bundle, aggregate, stored));
            for (position, sub_sequence_number) in bundle.members.iter().zip(0..) {
                results[*position] = result.clone().map(|stored| Stored { sub_sequence_number, ..stored });
            }
        }
        Ok(results)
    }

    /// The Kinesis Client Library silently drops an aggregate if any record in it is outside its shard's range. Other
    /// consumers keep it, so sending it again may make duplicates.
    fn check_shard(
        &self,
        bundle: &Bundle<'_>,
        aggregate: &PutRecordsRequestEntry,
        stored: Stored,
    ) -> Result<Stored, BatchError> {
        if bundle.members.len() == 1 || bundle.shard == Some(&stored.shard_id) {
            return Ok(stored);
        }
        self.verify_map(&mut lock(&self.view), aggregate, &stored.shard_id, true);
        Err(BatchError::in_doubt("the record's aggregate went to another shard than expected"))
    }
}

impl BatchApi for PutRecords {
    type Entry = PutRecordsRequestEntry;
    type Output = Stored;

    fn limits(&self) -> Limits {
        let limits = match self.aggregates {
            true => Limits::new("PutRecords", MAX_AGGREGATED).aggregating(MAX_SHARDS, MAX_AGGREGATE_BYTES),
            false => Limits::new("PutRecords", record::MAX_PER_REQUEST),
        };
        limits
            .max_bytes(record::MAX_BYTES)
            .idempotent(true)
            .rate_hints(500.0, 1_000.0)
            .target(self.stream.clone())
    }

    fn describe(&self, record: &Self::Entry, info: &mut EntryInfo) -> Result<(), BatchError> {
        // A record with no key cannot be in an aggregate, and having no shard makes the engine count it by itself.
        let has_shard = !self.aggregates || record.partition_key().is_some();
        if let Some(shard) =
            lock(&self.view).map.as_ref().filter(|_| has_shard).and_then(|map| map.shard_of(record))
        {
            info.shard(shard);
        }
        if let Some(key) = record.partition_key().filter(|_| self.order == Order::PerKey) {
            info.order_key(key);
        }
        if self.aggregates {
            let bytes = aggregate::size_in_aggregate(record).min(record::MAX_BYTES);
            info.bytes(bytes).cost(bytes as f64 / 1024.0);
        } else {
            // A shard takes 1,000 records or about as many KiB a second, so one unit serves for both.
            info.bytes(record::size(record)).cost((record::size(record) as f64 / 1024.0).max(1.0));
        }
        record::check(record, self.max_record_bytes).map_err(BatchError::invalid)
    }

    async fn send(&self, records: &[Self::Entry], attempt: &Attempt) -> BatchResult<Stored> {
        if self.aggregates {
            self.put_aggregated(records, attempt).await
        } else {
            self.put(records, attempt).await
        }
    }

    fn check(&self) -> Result<(), InvalidSetting> {
        check_name(&self.stream)
    }

    fn for_run(&self) -> Option<Self> {
        let map = self.shards.map();
        let view = View { awaits_map: self.aggregates && map.is_none(), map, wants_map: false };
        Some(Self { view: Arc::new(Mutex::new(view)), ..self.clone() })
    }

    fn look_ups(&self) -> Option<&dyn LookUps> {
        Some(self)
    }
}

impl ReadReply<PutRecordsOutput> for PutRecords {
    fn read_reply(&self, records: &[Self::Entry], reply: PutRecordsOutput) -> BatchResult<Stored> {
        if reply.records.len() != records.len() {
            return Err(BatchError::in_doubt("the reply does not have one result for each record"));
        }
        let (view, mut predict) = (&mut *lock(&self.view), true);
        let throttled = BatchError::new(Class::Throttled).with_code(THROTTLED);
        let results = reply.records.into_iter().zip(records).map(|(result, record)| {
            match (result.error_code.filter(|code| !code.is_empty()), result.shard_id, result.sequence_number)
            {
                (Some(code), ..) if code == THROTTLED => {
                    view.wants_map |= view.map.is_none();
                    Err(throttled.clone())
                }
                (Some(code), ..) => {
                    Err(CODES.entry_error(&code, result.error_message.as_deref(), Class::MayHaveApplied))
                }
                (None, Some(shard_id), Some(sequence_number)) => {
                    self.verify_map(view, record, &shard_id, std::mem::take(&mut predict));
                    Ok(Stored { shard_id, sequence_number, sub_sequence_number: 0 })
                }
                (None, ..) => Err(BatchError::in_doubt("the result is neither a success nor an error")),
            }
        });
        Ok(results.collect())
    }
}

impl LookUps for PutRecords {
    fn start(&self, _: bool, limits: &dyn Fn() -> Retry) -> Option<LookUp> {
        let mut view = lock(&self.view);
        if !std::mem::take(&mut view.wants_map) && !view.awaits_map {
            return None;
        }
        let map = match self.aggregates {
            true if !view.awaits_map && self.shards.is_paused() => return None,
            true => Box::pin(self.shards.clone().for_aggregation(
                view.map.clone(),
                self.client.clone(),
                self.stream.clone(),
                limits(),
            )),
            false => self.shards.improve_on(view.map.as_ref(), &self.client, &self.stream, limits)?,
        };
        let view = self.view.clone();
        Some(Box::pin(async move {
            let map = map.await;
            *lock(&view) = View { map, ..View::default() };
            Ok(Changed::Shards)
        }))
    }

    fn holds_up_sending(&self) -> bool {
        self.aggregates && lock(&self.view).awaits_map
    }

    fn shard_count(&self) -> usize {
        lock(&self.view).map.as_ref().map_or(0, |map| map.len())
    }
}
