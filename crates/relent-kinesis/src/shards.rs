//! Which shard takes which record. It steers pacing and aggregation. Replies are checked against it, so a wrong or
//! missing map loses nothing.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_kinesis::operation::list_shards::ListShardsError;
use aws_sdk_kinesis::types::{PutRecordsRequestEntry, RecordDistributionStrategy, Shard};
use futures_util::future::BoxFuture;
use relent::internal::lock;
use relent::{Retry, RetryError};
use tokio::time::Instant;

use crate::record::hash_key;
use crate::stream::name_or_arn;

/// How long to go without ListShards after an attempt, and after learning that it is of no use.
const PAUSE: Duration = Duration::from_secs(1);
const LONG_PAUSE: Duration = Duration::from_secs(300);
/// A page holds up to 1,000 shards. This ends a listing that goes round in circles.
const MAX_PAGES: usize = 1_000;

/// The open shards.
pub(crate) struct ShardMap {
    by_hash_key: Vec<(RangeInclusive<u128>, Arc<str>)>,
    ids: HashSet<Arc<str>>,
}

impl ShardMap {
    fn new(shards: &[Shard]) -> Self {
        let open = |shard: &Shard| {
            let hash_keys = shard.hash_key_range()?;
            let range = hash_keys.starting_hash_key.parse().ok()?..=hash_keys.ending_hash_key.parse().ok()?;
            let is_open = shard.sequence_number_range()?.ending_sequence_number.is_none();
            is_open.then(|| (range, Arc::from(shard.shard_id())))
        };
        let mut by_hash_key: Vec<(RangeInclusive<u128>, Arc<str>)> = shards.iter().filter_map(open).collect();
        by_hash_key.sort_by_key(|(range, _)| *range.end());
        Self { ids: by_hash_key.iter().map(|(_, id)| id.clone()).collect(), by_hash_key }
    }

    pub(crate) fn shard_of(&self, record: &PutRecordsRequestEntry) -> Option<&Arc<str>> {
        let hash_key = hash_key(record)?;
        let first_above = self.by_hash_key.partition_point(|(range, _)| *range.end() < hash_key);
        self.by_hash_key.get(first_above).filter(|(range, _)| range.contains(&hash_key)).map(|(_, id)| id)
    }

    pub(crate) fn len(&self) -> usize {
        self.ids.len()
    }

    pub(crate) fn has(&self, shard_id: &str) -> bool {
        self.ids.contains(shard_id)
    }
}

/// What a writer and its clones know of the stream's shards.
#[derive(Clone, Default)]
pub(crate) struct Shards(Arc<Mutex<Known>>);

#[derive(Default)]
struct Known {
    map: Option<Arc<ShardMap>>,
    paused_until: Option<Instant>,
    /// Held by a run that waits for a map, so that the others get the same one.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Shards {
    pub(crate) fn map(&self) -> Option<Arc<ShardMap>> {
        lock(&self.0).map.clone()
    }

    /// The stream ignores keys, so it is paced as a whole.
    pub(crate) fn forget(&self) {
        let mut known = lock(&self.0);
        (known.map, known.paused_until) = (None, Some(Instant::now() + LONG_PAUSE));
    }

    pub(crate) fn is_paused(&self) -> bool {
        lock(&self.0).paused_until.is_some_and(|until| Instant::now() < until)
    }

    /// A map to aggregate by, in place of `stale`. `None` if there is none, or if the stream ignores keys.
    pub(crate) async fn for_aggregation(
        self,
        stale: Option<Arc<ShardMap>>,
        client: Client,
        stream: Arc<str>,
        limits: Retry,
    ) -> Option<Arc<ShardMap>> {
        let turn = lock(&self.0).turn.clone();
        let _turn = limits.until_interrupted(turn.lock()).await.ok()?;
        let is_stale =
            |map: &Option<Arc<ShardMap>>| map.as_ref().map(Arc::as_ptr) == stale.as_ref().map(Arc::as_ptr);
        if is_stale(&self.map()) {
            let paused_until = lock(&self.0).paused_until.unwrap_or_else(Instant::now);
            if paused_until > Instant::now() + PAUSE {
                return None;
            }
            tokio::time::sleep_until(paused_until).await;
            if distributes_automatically(&client, &stream, &limits).await {
                tracing::warn!(
                    target = &*stream,
                    "the stream {stream} has AUTO distribution, so its records are not aggregated"
                );
                self.forget();
            }
        }
        let map = self.improve_on(stale.as_ref(), &client, &stream, &|| limits.clone())?;
        Some(map.await).filter(|map| !is_stale(map)).flatten()
    }

    /// A better map than `in_use`, unless it is too soon to ask for one.
    pub(crate) fn improve_on(
        &self,
        in_use: Option<&Arc<ShardMap>>,
        client: &Client,
        stream: &Arc<str>,
        limits: &dyn Fn() -> Retry,
    ) -> Option<BoxFuture<'static, Option<Arc<ShardMap>>>> {
        let (mut known, now) = (lock(&self.0), Instant::now());
        if known.map.as_ref().map(Arc::as_ptr) != in_use.map(Arc::as_ptr) {
            return Some(Box::pin(std::future::ready(known.map.clone())));
        }
        if known.paused_until.is_some_and(|until| now < until) {
            return None;
        }
        known.paused_until = Some(now + PAUSE);
        let (shards, client, stream, limits) = (self.clone(), client.clone(), stream.clone(), limits());
        Some(Box::pin(async move {
            let listing = list(&client, &stream, &limits).await;
            let mut known = lock(&shards.0);
            let mut pause = PAUSE;
            match listing {
                Ok(listing) => known.map = Some(Arc::new(ShardMap::new(&listing))),
                Err(error) => {
                    let code = error.last_error().and_then(ProvideErrorMetadata::code);
                    tracing::warn!(
                        target = &*stream,
                        code,
                        "ListShards failed on {stream}, so a hot shard may slow the whole stream, and no records are aggregated"
                    );
                    pause = if error.cause() == relent::Cause::Rejected { LONG_PAUSE } else { PAUSE * 10 };
                }
            }
            known.paused_until = Some(Instant::now() + pause);
            known.map.clone()
        }))
    }
}

/// If this cannot be looked up, the first aggregate that lands on another shard shows it.
async fn distributes_automatically(client: &Client, stream: &str, limits: &Retry) -> bool {
    let (name, arn) = name_or_arn(stream);
    let request = client.describe_stream_summary().set_stream_name(name).set_stream_arn(arn);
    let reply =
        relent_sdk::retry(limits, |counter| request.clone().customize().interceptor(counter).send()).await;
    let strategy =
        reply.ok().and_then(|reply| reply.stream_description_summary?.record_distribution_strategy);
    strategy == Some(RecordDistributionStrategy::Auto)
}

async fn list(
    client: &Client,
    stream: &str,
    limits: &Retry,
) -> Result<Vec<Shard>, RetryError<SdkError<ListShardsError>>> {
    let (name, arn) = name_or_arn(stream);
    let mut request = client.list_shards().set_stream_name(name).set_stream_arn(arn);
    let mut shards = Vec::new();
    for _ in 0..MAX_PAGES {
        let send = |interceptor| request.clone().customize().interceptor(interceptor).send();
        let page = relent_sdk::retry(limits, send).await?;
        shards.extend(page.shards.unwrap_or_default());
        let Some(token) = page.next_token else { break };
        // The service refuses a token together with a name.
        request = request.set_stream_name(None).next_token(token);
    }
    Ok(shards)
}
