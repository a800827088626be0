//! Many of the user's records in one Kinesis record, as the Kinesis Producer Library (KPL) does it.

mod bundles;
mod format;

pub(crate) use bundles::{Bundle, MAX_AGGREGATE_BYTES, MAX_SHARDS, bundle, size_in_aggregate};
pub use format::{UserRecord, deaggregate};
