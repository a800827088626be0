//! Divides the user's records of one request among Kinesis records.

use std::collections::HashMap;

use aws_sdk_kinesis::types::PutRecordsRequestEntry;

use super::format::encode;
use crate::shards::ShardMap;
use crate::{Order, record};

/// KPL's default: two of the 25 KiB units that Kinesis bills by.
pub(crate) const MAX_AGGREGATE_BYTES: usize = 50 << 10;
/// Any two aggregates in a row for one shard exceed that size together. So a request with this many shards, and of
/// the largest size, still has at most 500 records.
pub(crate) const MAX_SHARDS: usize =
    record::MAX_PER_REQUEST - 2 * record::MAX_BYTES.div_ceil(MAX_AGGREGATE_BYTES);
/// The most that protobuf's tags, lengths and indices add for one record and its keys.
const FRAMING: usize = 18;

/// The records that go as one Kinesis record.
pub(crate) struct Bundle<'a> {
    /// Their positions in the request.
    pub(crate) members: Vec<usize>,
    pub(crate) shard: Option<&'a str>,
    bytes: usize,
}

impl Bundle<'_> {
    /// A lone record goes as it is, which is safe on any shard.
    pub(crate) fn to_record(&self, records: &[PutRecordsRequestEntry]) -> PutRecordsRequestEntry {
        let first = &records[self.members[0]];
        if self.members.len() == 1 {
            return first.clone();
        }
        let data = encode(self.members.iter().map(|position| &records[*position]));
        let mut aggregate = record(first.partition_key().unwrap_or_default(), data);
        aggregate.explicit_hash_key.clone_from(&first.explicit_hash_key);
        aggregate
    }
}

pub(crate) fn size_in_aggregate(record: &PutRecordsRequestEntry) -> usize {
    record::size(record) + record.explicit_hash_key().map_or(0, |key| key.len() + 6) + FRAMING
}

/// Under [`Order::PerKey`], all the records of a key are in one bundle, so that they succeed or fail together.
///
/// A record is left out only if the map has changed since the request was packed, and it no longer fits.
pub(crate) fn bundle<'a>(
    records: &[PutRecordsRequestEntry],
    map: Option<&'a ShardMap>,
    order: Order,
) -> Vec<Bundle<'a>> {
    let (mut bundles, mut open): (Vec<Bundle<'a>>, HashMap<&str, usize>) = Default::default();
    for part in inseparable_parts(records, map, order) {
        let open_bundle = part.shard.and_then(|shard| open.get(shard)).map(|number| &mut bundles[*number]);
        match open_bundle.filter(|bundle| bundle.bytes + part.bytes <= MAX_AGGREGATE_BYTES) {
            Some(bundle) => {
                bundle.members.extend(part.members);
                bundle.bytes += part.bytes;
            }
            None => {
                open.extend(part.shard.map(|shard| (shard, bundles.len())));
                bundles.push(part);
            }
        }
    }
    bundles.truncate(record::MAX_PER_REQUEST);
    bundles.iter_mut().for_each(|bundle| bundle.members.sort_unstable());
    bundles
}

fn inseparable_parts<'a>(
    records: &[PutRecordsRequestEntry],
    map: Option<&'a ShardMap>,
    order: Order,
) -> Vec<Bundle<'a>> {
    // For each key its part, or `None` once one of its records has been left out.
    let (mut parts, mut part_of): (Vec<Bundle<'a>>, HashMap<&str, Option<usize>>) = Default::default();
    for (position, record) in records.iter().enumerate() {
        let shard =
            record.partition_key().and(map).and_then(|map| map.shard_of(record)).map(|shard| &**shard);
        let key = record.partition_key().filter(|_| order == Order::PerKey);
        match key.and_then(|key| part_of.get_mut(key)) {
            None => {
                part_of.extend(key.map(|key| (key, Some(parts.len()))));
                parts.push(Bundle { members: vec![position], shard, bytes: size_in_aggregate(record) });
            }
            Some(Some(number)) if shard.is_some() && parts[*number].shard == shard => {
                parts[*number].members.push(position);
                parts[*number].bytes += size_in_aggregate(record);
            }
            Some(number) => *number = None,
        }
    }
    parts
}
