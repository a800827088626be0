//! Kinesis's operations, in its JSON.

use aws_smithy_types::base64;
use md5::{Digest, Md5};
use serde_json::{Value, json};

use super::stream::Stream;
use super::{Record, State};
use crate::format::kinesis::{failed_record, records_reply};
use crate::reply::{
    Handled, Reply, THROUGHPUT_EXCEEDED, refuse_other_options, rejected, unsupported, validate,
};
use crate::wire::Simulator;
use crate::{Request, list, text};

impl Simulator for State {
    fn handle(&mut self, request: &Request, keep_data: bool) -> Handled {
        let body = request.body();
        // Page tokens and shard iterators are "stream/place".
        let token = body["NextToken"]
            .as_str()
            .or(body["ShardIterator"].as_str())
            .and_then(|token| token.split_once('/'));
        let named = body["StreamName"]
            .as_str()
            .or_else(|| Some(body["StreamARN"].as_str()?.split_once(":stream/")?.1));
        if token.is_some() && body.get("StreamName").is_some() {
            return Err(rejected("InvalidArgumentException", "a token and a stream name exclude each other"));
        }
        let (name, place) = token.unwrap_or((named.unwrap_or_default(), ""));
        if request.operation() == "CreateStream" {
            self.streams
                .insert(name.to_owned(), Stream::new(body["ShardCount"].as_u64().unwrap_or(4) as u32));
            return Ok(Reply::ok(json!({})));
        }
        let stream = self
            .streams
            .get_mut(name)
            .ok_or_else(|| rejected("ResourceNotFoundException", "no such stream"))?;
        Ok(Reply::ok(match request.operation() {
            "PutRecords" => return put_records(stream, request, keep_data),
            "ListShards" => {
                refuse_other_options(request, "StreamName StreamARN NextToken MaxResults")?;
                list_shards(
                    stream,
                    name,
                    place.parse().unwrap_or(0),
                    limit(&body["MaxResults"]).min(stream.page_size),
                )
            }
            "DescribeStreamSummary" => {
                let strategy = if stream.automatic { "AUTO" } else { "USER_PARTITION_KEY" };
                let summary = json!({ "StreamName": name, "StreamStatus": "ACTIVE", "RecordDistributionStrategy": strategy });
                json!({ "StreamDescriptionSummary": summary })
            }
            "GetShardIterator" => {
                refuse_other_options(request, "StreamName StreamARN ShardId ShardIteratorType=TRIM_HORIZON")?;
                json!({ "ShardIterator": format!("{name}/{}/0", text(&body["ShardId"])) })
            }
            "GetRecords" => get_records(stream, name, place, limit(&body["Limit"])),
            other => return Err(unsupported(request.protocol, other)),
        }))
    }
}

struct Incoming<'a> {
    key: Option<&'a str>,
    hash_key: u128,
    data: Vec<u8>,
    bytes: usize,
}

fn check<'a>(stream: &Stream, position: usize, record: &'a Value) -> Handled<Incoming<'a>> {
    // Clients go by this form, which names the record.
    let fault = |field: &str, why: &str| format!("Value at 'records.{}.member.{field}' {why}", position + 1);
    let key = record["PartitionKey"].as_str();
    let key_fits = key.map_or(stream.automatic, |key| (1..=256).contains(&key.chars().count()));
    validate(key_fits, &fault("partitionKey", "must have 1 to 256 characters"))?;
    let data = base64::decode(text(&record["Data"]))
        .map_err(|_| rejected("SerializationException", "not base64"))?;
    let bytes = data.len() + key.map_or(0, str::len);
    validate(bytes <= stream.max_record_bytes, &fault("data", "is too large for this stream"))?;
    let hash_key = match record["ExplicitHashKey"].as_str() {
        Some(explicit) => {
            explicit.parse().map_err(|_| rejected("InvalidArgumentException", "Invalid ExplicitHashKey"))?
        }
        None => u128::from_be_bytes(Md5::digest(key.unwrap_or_default()).into()),
    };
    Ok(Incoming { key, hash_key, data, bytes })
}

fn put_records(stream: &mut Stream, request: &Request, keep_data: bool) -> Handled {
    validate((1..=500).contains(&request.entry_count()), "a request takes 1 to 500 records")?;
    let records = list(&request.body()["Records"]).iter().enumerate();
    let records = records.map(|(position, record)| check(stream, position, record));
    let records = records.collect::<Handled<Vec<_>>>()?;
    if records.iter().map(|record| record.bytes).sum::<usize>() > 10 << 20 {
        return Err(rejected("InvalidArgumentException", "Records size exceeds 10 MB limit"));
    }
    let (mut results, mut applied) = (Vec::new(), Vec::new());
    for (position, record) in records.into_iter().enumerate() {
        let admitted = if request.fault.withholds(position) {
            None
        } else {
            stream.admit(record.hash_key, record.bytes)
        };
        let mut result = failed_record(THROUGHPUT_EXCEEDED);
        if let Some(shard_id) = admitted.map(str::to_owned) {
            stream.accepted += 1;
            let sequence_number = format!("4{:020}", stream.accepted);
            result = json!({ "ShardId": shard_id, "SequenceNumber": sequence_number });
            applied.push(position);
            let partition_key = record.key.map(str::to_owned);
            stream.records.extend(keep_data.then_some(Record {
                partition_key,
                data: record.data,
                shard_id,
                sequence_number,
            }));
        }
        results.push(if request.fault.fails_record(position) {
            failed_record("InternalFailure")
        } else {
            result
        });
    }
    Ok(Reply { applied, ..records_reply(results) })
}

fn limit(option: &Value) -> usize {
    option.as_u64().map_or(10_000, |limit| limit.clamp(1, 10_000) as usize)
}

fn list_shards(stream: &Stream, name: &str, from: usize, page_size: usize) -> Value {
    let page = stream.shards.iter().enumerate().skip(from).take(page_size).map(|(number, shard)| {
        let (start, end) = (shard.hash_keys.start().to_string(), shard.hash_keys.end().to_string());
        let last_sequence_number = (number < stream.first_open).then_some("9");
        json!({
            "ShardId": shard.id,
            "HashKeyRange": { "StartingHashKey": start, "EndingHashKey": end },
            "SequenceNumberRange": { "StartingSequenceNumber": "0", "EndingSequenceNumber": last_sequence_number },
        })
    });
    let next = from.saturating_add(page_size);
    json!({ "Shards": page.collect::<Value>(), "NextToken": (next < stream.shards.len()).then(|| format!("{name}/{next}")) })
}

fn get_records(stream: &Stream, name: &str, place: &str, limit: usize) -> Value {
    let (shard, from) = place.split_once('/').unwrap_or_default();
    let unread = stream.records.iter().enumerate().skip(from.parse().unwrap_or(0));
    let mut unread = unread.filter(|(_, record)| record.shard_id == shard);
    let records = unread.by_ref().take(limit).map(|(_, Record { partition_key, data, sequence_number, .. })| {
        json!({ "PartitionKey": partition_key, "Data": base64::encode(data), "SequenceNumber": sequence_number })
    });
    let records: Value = records.collect();
    let next = format!("{name}/{shard}/{}", unread.next().map_or(stream.records.len(), |(at, _)| at));
    json!({ "Records": records, "NextShardIterator": next, "MillisBehindLatest": 0 })
}
