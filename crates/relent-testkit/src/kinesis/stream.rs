//! One stream: its shards and what they have room for.

use std::ops::RangeInclusive;

use super::Record;
use crate::bucket::Bucket;

const MIB: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct Stream {
    /// The closed ones first.
    pub(super) shards: Vec<Shard>,
    pub(super) first_open: usize,
    pub(super) records: Vec<Record>,
    pub(super) accepted: u64,
    pub(super) automatic: bool,
    pub(super) max_record_bytes: usize,
    pub(super) page_size: usize,
    turn: usize,
}

#[derive(Debug)]
pub(super) struct Shard {
    pub(super) id: String,
    pub(super) hash_keys: RangeInclusive<u128>,
    records: Bucket,
    bytes: Bucket,
}

impl Stream {
    pub(super) fn new(shards: u32) -> Self {
        let mut stream = Self {
            shards: Vec::new(),
            first_open: 0,
            records: Vec::new(),
            accepted: 0,
            automatic: false,
            max_record_bytes: MIB,
            page_size: 1_000,
            turn: 0,
        };
        stream.reshard(shards);
        stream
    }

    pub(super) fn reshard(&mut self, shards: u32) {
        self.first_open = self.shards.len();
        let count = u128::from(shards.max(1));
        let width = u128::MAX / count;
        for number in 0..count {
            let end = if number + 1 == count { u128::MAX } else { (number + 1) * width - 1 };
            self.shards.push(Shard {
                id: format!("shardId-{:012}", self.shards.len()),
                hash_keys: number * width..=end,
                records: Bucket::new(1_000.0),
                bytes: Bucket::new(MIB as f64),
            });
        }
    }

    pub(super) fn set_shard_capacity(&mut self, records: f64, bytes: f64) {
        for shard in &mut self.shards[self.first_open..] {
            shard.records.change_to(records);
            shard.bytes.change_to(bytes);
        }
    }

    pub(super) fn use_capacity(&mut self, records: u32) {
        for shard in &mut self.shards[self.first_open..] {
            shard.records.take(f64::from(records));
        }
    }

    /// The shard that takes the record, if it has room.
    pub(super) fn admit(&mut self, hash_key: u128, bytes: usize) -> Option<&str> {
        let open = &mut self.shards[self.first_open..];
        self.turn += 1;
        let number = match self.automatic {
            true => self.turn % open.len(),
            false => open.partition_point(|shard| *shard.hash_keys.end() < hash_key),
        };
        open[number].admit(bytes).then_some(&open[number].id)
    }
}

impl Shard {
    fn admit(&mut self, bytes: usize) -> bool {
        let has_room = self.records.has(1.0) && self.bytes.has(bytes as f64);
        if has_room {
            self.records.take(1.0);
            self.bytes.take(bytes as f64);
        }
        has_room
    }
}
