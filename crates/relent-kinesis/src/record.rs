//! One record: its size, its limits and its place among the hash keys.

use aws_sdk_kinesis::primitives::Blob;
use aws_sdk_kinesis::types::PutRecordsRequestEntry;
use md5::{Digest, Md5};

/// The limit on a request, which is also the highest limit that a stream can set on a record.
pub(crate) const MAX_BYTES: usize = 10 << 20;
pub(crate) const MAX_PER_REQUEST: usize = 500;

/// A record with this partition key and data.
pub fn record(partition_key: impl Into<String>, data: impl Into<Vec<u8>>) -> PutRecordsRequestEntry {
    let record = PutRecordsRequestEntry::builder().partition_key(partition_key).data(Blob::new(data.into()));
    record.build().expect("only the data is required")
}

/// What counts against the limits on records, requests and shards.
pub(crate) fn size(record: &PutRecordsRequestEntry) -> usize {
    record.data.as_ref().len() + record.partition_key().map_or(0, str::len)
}

/// A missing key passes, as some streams need none.
pub(crate) fn check(record: &PutRecordsRequestEntry, max_bytes: usize) -> Result<(), &'static str> {
    if record.partition_key().is_some_and(|key| key.is_empty() || key.chars().nth(256).is_some()) {
        return Err("a partition key takes 1 to 256 characters");
    }
    if record.explicit_hash_key().is_some_and(|key| key.parse::<u128>().is_err()) {
        return Err("an explicit hash key is a decimal number below 2^128");
    }
    match size(record) {
        bytes if bytes > MAX_BYTES => Err("the record is larger than 10 MiB, its key included"),
        bytes if bytes > max_bytes => Err("the record is larger than max_record_bytes, its key included"),
        _ => Ok(()),
    }
}

pub(crate) fn hash_key(record: &PutRecordsRequestEntry) -> Option<u128> {
    match record.explicit_hash_key() {
        Some(explicit) => explicit.parse().ok(),
        None => Some(u128::from_be_bytes(Md5::digest(record.partition_key()?).into())),
    }
}
