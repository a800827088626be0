//! PutRecords, as the batch engine sees it.

use std::sync::Arc;

use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::operation::put_records::PutRecordsOutput;
use aws_sdk_kinesis::types::PutRecordsRequestEntry;
use relent::internal::{
    Answer, BoxFuture, Call, Changed, Detail, Domain, Lane, Outcome, Rejection, Route, Service, Spec,
};
use relent::{InvalidSetting, Retry};
use relent_sdk::internal::{Validation, interceptor, rejection};

use crate::shards::{ShardMap, Shards};
use crate::{Order, Stored, record};

const VALIDATION: Validation = Validation {
    codes: &["ValidationException", "InvalidArgumentException"],
    about_an_entry: &["at 'records.", "ExplicitHashKey", "Records size exceeds"],
    about_the_request: &["specified in the ARN", "'streamARN'"],
};

pub(crate) type OnStored = Arc<dyn Fn(usize, Stored) + Send + Sync>;

/// What a writer's runs have in common.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) client: Client,
    pub(crate) stream: Arc<str>,
    pub(crate) order: Order,
    pub(crate) max_record_bytes: usize,
    pub(crate) on_stored: Option<OnStored>,
    pub(crate) shards: Shards,
}

pub(crate) struct PutRecords {
    target: Target,
    /// This run's view. It must not change under the engine when a clone learns a new one.
    map: Option<Arc<ShardMap>>,
    /// A reply showed that the map is missing or wrong.
    wants_map: bool,
}

impl PutRecords {
    pub(crate) fn new(target: Target) -> Self {
        Self { map: target.shards.map(), target, wants_map: false }
    }

    /// Compares the map with where a record went. One prediction per reply is enough to notice a bad one.
    fn verify_map(&mut self, record: &PutRecordsRequestEntry, shard_id: &str, predict: bool) {
        let Some(map) = &self.map else { return };
        if !map.has(shard_id) {
            self.wants_map = true;
        } else if predict && map.shard_of(record).is_some_and(|predicted| **predicted != *shard_id) {
            self.target.shards.forget();
            self.wants_map = true;
        }
    }
}

impl Service for PutRecords {
    type Item = PutRecordsRequestEntry;
    type Reply = PutRecordsOutput;
    type Found = Option<Arc<ShardMap>>;

    const SPEC: Spec = Spec {
        operation: "PutRecords",
        max_entries: 500,
        max_bytes: record::MAX_BYTES,
        start_window: 500.0,
        partition_rate: 1_000.0,
        // Raising the stream's limit can make an oversized record valid.
        invalid_blocks_lane: true,
        read_only: false,
    };

    /// The service calls a bad name a `ValidationException`, which would have every batch split to no purpose.
    fn check(&self) -> Result<(), InvalidSetting> {
        let stream = &*self.target.stream;
        let in_arn = stream.strip_prefix("arn:").and_then(|arn| arn.split_once(":stream/"));
        let name = in_arn.map_or(stream, |(_, name)| name);
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
        match (1..=128).contains(&name.len()) && name.bytes().all(is_allowed) {
            true => Ok(()),
            false => {
                Err(InvalidSetting("a stream name is 1 to 128 of a-z, A-Z, 0-9, '_', '.' and '-', or an ARN"))
            }
        }
    }

    fn route(&mut self, record: &Self::Item) -> Route {
        let domain = match self.map.as_ref().and_then(|map| map.shard_of(record)) {
            Some(shard) => Domain::Shard(shard.clone()),
            None => Domain::Whole(self.target.stream.clone()),
        };
        let ordered_key = record.partition_key().filter(|_| self.target.order == Order::PerKey);
        let bytes = record::size(record);
        Route {
            target: 0,
            domain,
            partition: None,
            lane: ordered_key.map_or(Lane::Free, |key| Lane::Key(key.as_bytes().into())),
            bytes,
            // A shard takes 1,000 records or about as many KiB a second, so one unit serves for both.
            cost: (bytes as f64 / 1024.0).max(1.0),
            invalid: record::check(record, self.target.max_record_bytes).err(),
        }
    }

    fn send(
        &self,
        records: &[&Self::Item],
        call: Call,
    ) -> BoxFuture<'static, Result<Self::Reply, Rejection>> {
        let (name, arn) = name_or_arn(&self.target.stream);
        let request = self.target.client.put_records().set_stream_name(name).set_stream_arn(arn);
        let request = request.set_records(Some(records.iter().copied().cloned().collect()));
        let reply = request.customize().interceptor(interceptor(call)).send();
        Box::pin(async move { reply.await.map_err(|error| rejection(error, &VALIDATION)) })
    }

    fn read(
        &mut self,
        reply: Self::Reply,
        records: &[&Self::Item],
        indices: &[usize],
    ) -> Result<Answer, Rejection> {
        if reply.records.len() != records.len() {
            return Err(Rejection::unreadable("the reply does not have one result for each record"));
        }
        const THROTTLED: &str = "ProvisionedThroughputExceededException";
        let throttled = Outcome::Throttled(Detail::new(Some(THROTTLED.to_owned()), None));
        let (mut outcomes, mut predict) = (Vec::with_capacity(records.len()), true);
        for ((result, record), &index) in reply.records.into_iter().zip(records).zip(indices) {
            let code = result.error_code.filter(|code| !code.is_empty());
            outcomes.push(match (code, result.shard_id, result.sequence_number) {
                (Some(code), ..) if code == THROTTLED => {
                    self.wants_map |= self.map.is_none();
                    throttled.clone()
                }
                (Some(code), ..) => Outcome::InDoubt(Detail::new(Some(code), None)),
                (None, Some(shard_id), Some(sequence_number)) => {
                    self.verify_map(record, &shard_id, std::mem::take(&mut predict));
                    if let Some(on_stored) = &self.target.on_stored {
                        on_stored(index, Stored { shard_id, sequence_number });
                    }
                    Outcome::Done
                }
                (None, ..) => Outcome::InDoubt(Detail::local("the result is neither a success nor an error")),
            });
        }
        Ok(Answer { outcomes, consumed_capacity: None })
    }

    fn look_up(&mut self, _: bool, limits: &dyn Fn() -> Retry) -> Option<BoxFuture<'static, Self::Found>> {
        let Target { client, stream, shards, .. } = &self.target;
        std::mem::take(&mut self.wants_map)
            .then(|| shards.improve_on(self.map.as_ref(), client, stream, limits))
            .flatten()
    }

    fn learn(&mut self, map: Self::Found) -> Result<Changed, InvalidSetting> {
        (self.map, self.wants_map) = (map, false);
        Ok(Changed::Domains)
    }

    fn shard_count(&self) -> usize {
        self.map.as_ref().map_or(0, |map| map.len())
    }
}

/// The values of a request's `StreamName` and `StreamARN`.
pub(crate) fn name_or_arn(stream: &str) -> (Option<String>, Option<String>) {
    if stream.starts_with("arn:") { (None, Some(stream.to_owned())) } else { (Some(stream.to_owned()), None) }
}
