//! A simulated Kinesis Data Streams.

mod operations;
mod stream;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use self::stream::Stream;
use crate::{Wire, lock};

/// A simulated Kinesis. Its clones are the same service.
///
/// It answers PutRecords, ListShards, CreateStream, DescribeStreamSummary, GetShardIterator and GetRecords.
/// Records are routed by the MD5 of their key, and a shard takes 1,000 records and 1 MiB a second, with one
/// second of burst.
///
/// # Panics
///
/// Each method that names a stream panics if there is none of that name.
#[derive(Debug, Clone)]
pub struct Kinesis {
    wire: Wire,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    streams: HashMap<String, Stream>,
}

/// A record that a simulated stream has stored.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    partition_key: Option<String>,
    data: Vec<u8>,
    shard_id: String,
    sequence_number: String,
}

impl Record {
    /// Its partition key.
    pub fn partition_key(&self) -> Option<&str> {
        self.partition_key.as_deref()
    }

    /// Its data.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// The shard that holds it.
    pub fn shard_id(&self) -> &str {
        &self.shard_id
    }

    /// Its sequence number.
    pub fn sequence_number(&self) -> &str {
        &self.sequence_number
    }
}

impl Kinesis {
    /// A service with no streams.
    pub fn new() -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        Self { wire: Wire::to_simulator(state.clone()), state }
    }

    /// The wire to it, for its client's configuration, faults and the log.
    pub fn wire(&self) -> &Wire {
        &self.wire
    }

    /// Adds a stream whose shards, at least one, divide the hash keys evenly.
    pub fn create_stream(&self, name: &str, shards: u32) {
        lock(&self.state).streams.insert(name.to_owned(), Stream::new(shards));
    }

    /// Closes the open shards and opens this many new ones.
    pub fn reshard(&self, stream: &str, shards: u32) {
        self.with_stream(stream, |stream| stream.reshard(shards));
    }

    /// Makes the stream ignore keys and spread records itself, as the `AUTO` distribution does.
    pub fn distribute_automatically(&self, stream: &str) {
        self.with_stream(stream, |stream| stream.automatic = true);
    }

    /// Sets the stream's limit on one record, key included. Default: 1 MiB.
    pub fn set_max_record_bytes(&self, stream: &str, bytes: usize) {
        self.with_stream(stream, |stream| stream.max_record_bytes = bytes);
    }

    /// Sets how many shards one page of ListShards holds. Default: 1,000.
    pub fn set_page_size(&self, stream: &str, shards: usize) {
        self.with_stream(stream, |stream| stream.page_size = shards.max(1));
    }

    /// Sets what each open shard takes per second.
    pub fn set_shard_capacity(&self, stream: &str, records: u32, bytes: u32) {
        self.with_stream(stream, |stream| stream.set_shard_capacity(f64::from(records), f64::from(bytes)));
    }

    /// Uses up the room for this many records on each open shard now, as another producer that always
    /// gets through would.
    pub fn use_capacity(&self, stream: &str, records: u32) {
        self.with_stream(stream, |stream| stream.use_capacity(records));
    }

    /// All that the stream has stored, in the order that it did so.
    pub fn records(&self, stream: &str) -> Vec<Record> {
        self.with_stream(stream, |stream| stream.records.clone())
    }

    fn with_stream<T>(&self, name: &str, action: impl FnOnce(&mut Stream) -> T) -> T {
        action(
            lock(&self.state)
                .streams
                .get_mut(name)
                .unwrap_or_else(|| panic!("there is no stream called {name}")),
        )
    }
}

impl Default for Kinesis {
    fn default() -> Self {
        Self::new()
    }
}
