//! KPL's format: four magic bytes, a protobuf message, and the MD5 of that message.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use aws_sdk_kinesis::types::PutRecordsRequestEntry;
use md5::{Digest, Md5};
use prost::Message;

const MAGIC: [u8; 4] = [0xf3, 0x89, 0x9a, 0xc2];

#[derive(Message)]
struct Aggregate {
    #[prost(string, repeated, tag = "1")]
    partition_keys: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    explicit_hash_keys: Vec<String>,
    #[prost(message, repeated, tag = "3")]
    records: Vec<Member>,
}

/// KPL requires the first and the last field. As options they are written even when zero or empty, and seen if missing.
#[derive(Message)]
struct Member {
    #[prost(uint64, optional, tag = "1")]
    partition_key: Option<u64>,
    #[prost(uint64, optional, tag = "2")]
    explicit_hash_key: Option<u64>,
    #[prost(bytes = "vec", optional, tag = "3")]
    data: Option<Vec<u8>>,
}

/// One record as its producer gave it. `Debug` leaves out its key and data.
#[derive(Clone, PartialEq, Eq)]
pub struct UserRecord {
    partition_key: Arc<str>,
    explicit_hash_key: Option<Arc<str>>,
    data: Vec<u8>,
    sub_sequence_number: u64,
}

impl UserRecord {
    /// Its partition key.
    pub fn partition_key(&self) -> &str {
        &self.partition_key
    }

    /// Its explicit hash key, if it came in an aggregate and has one.
    pub fn explicit_hash_key(&self) -> Option<&str> {
        self.explicit_hash_key.as_deref()
    }

    /// Its data.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// Takes its data.
    pub fn into_data(self) -> Vec<u8> {
        self.data
    }

    /// Its place in its aggregate, from 0.
    pub fn sub_sequence_number(&self) -> u64 {
        self.sub_sequence_number
    }
}

impl fmt::Debug for UserRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UserRecord")
            .field("sub_sequence_number", &self.sub_sequence_number)
            .finish_non_exhaustive()
    }
}

/// Takes apart a record that was read from a stream, whether relent or KPL aggregated it.
///
/// It is safe on any bytes: a record that is not a sound aggregate comes back whole, as the only one. Unlike the Kinesis
/// Client Library, it drops no record for being on the wrong shard.
///
/// ```
/// use relent_kinesis::{Writer, deaggregate, record};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let service = relent_testkit::Kinesis::new();
/// # service.create_stream("events", 1);
/// # let client = aws_sdk_kinesis::Client::new(&service.wire().sdk_config());
/// let writer = Writer::new(&client, "events").aggregate(true);
/// writer.put_all([record("ada", "signed up"), record("bob", "paid")]).await?;
///
/// let [stored] = &service.records("events")[..] else { panic!("both went in one record") };
/// let records = deaggregate(stored.partition_key().unwrap_or_default(), stored.data());
/// assert_eq!((records[1].partition_key(), records[1].data()), ("bob", &b"paid"[..]));
/// # Ok(()) }
/// ```
pub fn deaggregate(partition_key: &str, data: &[u8]) -> Vec<UserRecord> {
    decode(data).filter(|records| !records.is_empty()).unwrap_or_else(|| {
        let (partition_key, data) = (partition_key.into(), data.to_vec());
        vec![UserRecord { partition_key, explicit_hash_key: None, data, sub_sequence_number: 0 }]
    })
}

fn decode(data: &[u8]) -> Option<Vec<UserRecord>> {
    let (message, digest) = data.strip_prefix(&MAGIC)?.split_last_chunk::<16>()?;
    let aggregate = Some(message)
        .filter(|message| Md5::digest(message) == *digest)
        .and_then(|it| Aggregate::decode(it).ok())?;
    // Shared, so that one long key on many records cannot multiply in memory.
    let [partition_keys, hash_keys]: [Vec<Arc<str>>; 2] =
        [aggregate.partition_keys, aggregate.explicit_hash_keys]
            .map(|keys| keys.into_iter().map(Arc::from).collect());
    let key_at = |keys: &[Arc<str>], index: u64| keys.get(usize::try_from(index).ok()?).cloned();
    let user_record = |(member, sub_sequence_number): (Member, u64)| {
        let explicit_hash_key = match member.explicit_hash_key {
            Some(index) => Some(key_at(&hash_keys, index)?),
            None => None,
        };
        let partition_key = key_at(&partition_keys, member.partition_key?)?;
        Some(UserRecord { partition_key, explicit_hash_key, data: member.data?, sub_sequence_number })
    };
    aggregate.records.into_iter().zip(0..).map(user_record).collect()
}

pub(super) fn encode<'a>(records: impl Iterator<Item = &'a PutRecordsRequestEntry>) -> Vec<u8> {
    let (mut partition_keys, mut hash_keys) = (KeyTable::default(), KeyTable::default());
    let member = |record: &'a PutRecordsRequestEntry| Member {
        partition_key: Some(partition_keys.index_of(record.partition_key().unwrap_or_default())),
        explicit_hash_key: record.explicit_hash_key().map(|key| hash_keys.index_of(key)),
        data: Some(record.data.as_ref().to_vec()),
    };
    let records = records.map(member).collect();
    let message =
        Aggregate { partition_keys: partition_keys.keys, explicit_hash_keys: hash_keys.keys, records }
            .encode_to_vec();
    [&MAGIC[..], &message, &Md5::digest(&message)].concat()
}

#[derive(Default)]
struct KeyTable<'a> {
    keys: Vec<String>,
    indices: HashMap<&'a str, u64>,
}

impl<'a> KeyTable<'a> {
    fn index_of(&mut self, key: &'a str) -> u64 {
        *self.indices.entry(key).or_insert_with(|| {
            self.keys.push(key.to_owned());
            self.keys.len() as u64 - 1
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::aggregate::size_in_aggregate;
    use crate::record;

    fn records() -> impl Strategy<Value = Vec<PutRecordsRequestEntry>> {
        let one = ("[aé€]{1,3}", vec(any::<u8>(), 0..200), any::<Option<u128>>()).prop_map(
            |(key, data, hash_key)| {
                let mut record = record(key, data);
                record.explicit_hash_key = hash_key.map(|key| key.to_string());
                record
            },
        );
        vec(one, 1..20)
    }

    fn is_whole(records: &[UserRecord], data: &[u8]) -> bool {
        matches!(records, [only] if only.data() == data && only.partition_key() == "outer")
    }

    #[test]
    fn the_bytes_are_those_of_awss_python_library() {
        let mut records = [record("k1", "hello"), record("k2", ""), record("k1", "x")];
        records[1].explicit_hash_key = Some("7".to_owned());
        let hex: String = encode(records.iter()).iter().map(|byte| format!("{byte:02x}")).collect();
        let expected =
            "f3899ac2 0a026b31 0a026b32 120137 1a0908001a0568656c6c6f 1a06080110001a00 1a0508001a0178";
        assert_eq!(hex, expected.replace(' ', "") + "cbe9a2c65be19ae14c8113d56c9c96e1");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn what_is_aggregated_comes_back_and_is_no_larger_than_was_reckoned(records in records()) {
            let data = encode(records.iter());
            prop_assert!(data.len() <= 20 + records.iter().map(size_in_aggregate).sum::<usize>());
            let read = deaggregate("outer", &data);
            prop_assert_eq!(read.len(), records.len());
            for ((read, given), position) in read.iter().zip(&records).zip(0..) {
                prop_assert_eq!((Some(read.partition_key()), read.data()), (given.partition_key(), given.data.as_ref()));
                prop_assert_eq!((read.explicit_hash_key(), read.sub_sequence_number()), (given.explicit_hash_key(), position));
            }
        }

        #[test]
        fn a_damaged_aggregate_comes_through_whole(records in records(), at: usize, flip in 1u8.., cuts: bool) {
            let mut data = encode(records.iter());
            let at = at % data.len();
            if cuts { data.truncate(at) } else { data[at] ^= flip }
            prop_assert!(is_whole(&deaggregate("outer", &data), &data));
        }

        #[test]
        fn any_message_with_a_true_digest_gives_its_records_or_comes_through_whole(records in records(), changes in vec((any::<usize>(), 0u8..40), 1..4)) {
            let data = encode(records.iter());
            let mut message = data[4..data.len() - 16].to_vec();
            for (at, byte) in changes {
                let at = at % message.len().min(60);
                message[at] = byte;
            }
            let data = [&MAGIC[..], &message, &Md5::digest(&message)].concat();
            let read = deaggregate("outer", &data);
            let members = Aggregate::decode(&message[..]).map_or(0, |aggregate| aggregate.records.len());
            prop_assert!(is_whole(&read, &data) || members > 0 && read.len() == members);
        }
    }
}
