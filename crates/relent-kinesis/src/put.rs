//! PutRecords, as the batch engine sees it.

use std::sync::{Arc, Mutex};

use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::operation::put_records::PutRecordsOutput;
use aws_sdk_kinesis::types::PutRecordsRequestEntry;
use relent::internal::{
    Attempt, BatchApi, BatchError, BatchResult, Changed, EntryInfo, Limits, LookUp, LookUps, ReadReply, lock,
};
use relent::{Class, InvalidSetting, Retry};
use relent_sdk::internal::{Validation, batch_error, interceptor};

use crate::shards::{ShardMap, Shards};
use crate::stream::{check_name, name_or_arn};
use crate::{Stored, record};

const VALIDATION: Validation = Validation {
    codes: &["ValidationException", "InvalidArgumentException"],
    about_an_entry: &["at 'records.", "ExplicitHashKey", "Records size exceeds"],
    about_the_request: &["specified in the ARN", "'streamARN'"],
};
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
    /// 10 ms. When a record fails for good, the later ones of its key fail as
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
    shards: Shards,
    view: Arc<Mutex<View>>,
}

/// One run's view of the shards. It must not change under the run when a clone of its writer learns a new map.
#[derive(Default)]
struct View {
    map: Option<Arc<ShardMap>>,
    /// A reply showed that the map is missing or wrong.
    wants_map: bool,
}

impl PutRecords {
    pub(crate) fn new(client: &Client, stream: Arc<str>) -> Self {
        let (order, shards, view) = Default::default();
        Self { client: client.clone(), stream, order, max_record_bytes: record::MAX_BYTES, shards, view }
    }

    /// Compares the map with where a record went. One prediction per reply is enough to notice a bad one.
    fn verify_map(&self, view: &mut View, record: &PutRecordsRequestEntry, shard_id: &str, predict: bool) {
        let Some(map) = &view.map else { return };
        if !map.has(shard_id) {
            view.wants_map = true;
        } else if predict && map.shard_of(record).is_some_and(|predicted| **predicted != *shard_id) {
            self.shards.forget();
            view.wants_map = true;
        }
    }
}

impl BatchApi for PutRecords {
    type Entry = PutRecordsRequestEntry;
    type Output = Stored;

    fn limits(&self) -> Limits {
        Limits::new("PutRecords", 500)
            .max_bytes(record::MAX_BYTES)
            .idempotent(true)
            .rate_hints(500.0, 1_000.0)
    }

    fn describe(&self, record: &Self::Entry, info: &mut EntryInfo) -> Result<(), BatchError> {
        if let Some(shard) = lock(&self.view).map.as_ref().and_then(|map| map.shard_of(record)) {
            info.shard(shard);
        }
        if let Some(key) = record.partition_key().filter(|_| self.order == Order::PerKey) {
            info.order_key(key);
        }
        let bytes = record::size(record);
        // A shard takes 1,000 records or about as many KiB a second, so one unit serves for both.
        info.bytes(bytes).cost((bytes as f64 / 1024.0).max(1.0));
        record::check(record, self.max_record_bytes).map_err(BatchError::invalid)
    }

    async fn send(&self, records: &[Self::Entry], attempt: &Attempt) -> BatchResult<Stored> {
        let (name, arn) = name_or_arn(&self.stream);
        let request = self.client.put_records().set_stream_name(name).set_stream_arn(arn);
        let request =
            request.set_records(Some(records.to_vec())).customize().interceptor(interceptor(attempt.call()));
        self.read_reply(records, request.send().await.map_err(|error| batch_error(error, &VALIDATION))?)
    }

    fn check(&self) -> Result<(), InvalidSetting> {
        check_name(&self.stream)
    }

    fn for_run(&self) -> Option<Self> {
        let view = View { map: self.shards.map(), wants_map: false };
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
                (Some(code), ..) => Err(BatchError::new(Class::MayHaveApplied).with_code(code)),
                (None, Some(shard_id), Some(sequence_number)) => {
                    self.verify_map(view, record, &shard_id, std::mem::take(&mut predict));
                    Ok(Stored { shard_id, sequence_number })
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
        if !std::mem::take(&mut view.wants_map) {
            return None;
        }
        let map = self.shards.improve_on(view.map.as_ref(), &self.client, &self.stream, limits)?;
        let view = self.view.clone();
        Some(Box::pin(async move {
            let map = map.await;
            *lock(&view) = View { map, wants_map: false };
            Ok(Changed::Shards)
        }))
    }

    fn shard_count(&self) -> usize {
        lock(&self.view).map.as_ref().map_or(0, |map| map.len())
    }
}
