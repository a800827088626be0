//! Throttling that a wire applies by itself, so that it works in front of a simulator or a real server alike.

mod capacity;

use std::collections::HashMap;
use std::time::Duration;

use md5::{Digest, Md5};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub use self::capacity::Capacity;

/// The limits on one operation. Give it to [`Wire::limit`](crate::Wire::limit). An entry must fit all of them.
///
/// An entry costs one unit for each started KiB that it writes. A key that is read costs one, and so does an entry
/// for SQS, SNS, EventBridge or S3. A Firehose record costs its exact size in KiB.
///
/// ```
/// use relent_testkit::{Capacity, DynamoDb, Limiter};
/// use std::time::Duration;
///
/// # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
/// let second = Duration::from_secs(1);
/// let limiter = Limiter::new()
///     .total(Capacity::bucket(200.0, 300 * second))
///     .each_key("pk", Capacity::bucket(1_000.0, second))
///     .closed(10 * second, 2 * second, None);
/// DynamoDb::new().wire().limit("BatchWriteItem", limiter);
/// # })
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Limiter {
    total: Option<Capacity>,
    pub(crate) key_attribute: String,
    each_key: Option<(Capacity, HashMap<String, Capacity>)>,
    partitions: Vec<Partition>,
    splits_after: Option<f64>,
    index: Option<Index>,
    /// Start, length and period, in seconds.
    closures: Vec<(f64, f64, f64)>,
    rng: Xoshiro256PlusPlus,
}

#[derive(Debug, Clone)]
struct Partition {
    last_hash: u128,
    capacity: Capacity,
    first_throttled: Option<f64>,
}

#[derive(Debug, Clone)]
struct Index {
    backlog_room: Capacity,
    /// Once its backlog is full, it takes nothing until it has room for this much.
    resumes_at: f64,
    is_blocking: bool,
}

impl Limiter {
    /// No limit yet.
    pub fn new() -> Self {
        Self {
            total: None,
            key_attribute: String::new(),
            each_key: None,
            partitions: Vec::new(),
            splits_after: None,
            index: None,
            closures: Vec::new(),
            rng: Xoshiro256PlusPlus::seed_from_u64(0),
        }
    }

    /// Limits the table or stream as a whole.
    pub fn total(self, capacity: Capacity) -> Self {
        Self { total: Some(capacity), ..self }
    }

    /// Limits each partition key. `attribute` names it in a DynamoDB item, and is ignored for other services.
    pub fn each_key(self, attribute: &str, capacity: Capacity) -> Self {
        Self { key_attribute: attribute.to_owned(), each_key: Some((capacity, HashMap::new())), ..self }
    }

    /// Divides the keys among `count` partitions or shards by their MD5, as Kinesis does, and limits each.
    pub fn partitions(self, attribute: &str, count: u32, capacity: Capacity) -> Self {
        let (count, width) = (u128::from(count.max(1)), u128::MAX / u128::from(count.max(1)));
        let last_hash = |number: u128| if number == count { u128::MAX } else { number * width - 1 };
        let partition = |number| Partition {
            last_hash: last_hash(number),
            capacity: capacity.clone(),
            first_throttled: None,
        };
        Self { key_attribute: attribute.to_owned(), partitions: (1..=count).map(partition).collect(), ..self }
    }

    /// A partition splits in two this long after it first throttles. Each half has the capacity of the whole.
    pub fn splitting_after(self, delay: Duration) -> Self {
        Self { splits_after: Some(delay.as_secs_f64()), ..self }
    }

    /// A secondary index that applies this many units a second. When it is `backlog` behind, every write is throttled
    /// until it has caught up by a second.
    pub fn index(self, per_second: f64, backlog: Duration) -> Self {
        let backlog_room = Capacity::bucket(per_second, backlog);
        Self { index: Some(Index { backlog_room, resumes_at: per_second, is_blocking: false }), ..self }
    }

    /// Throttles everything for `length` from `start`, and again each `period` if there is one.
    pub fn closed(mut self, start: Duration, length: Duration, period: Option<Duration>) -> Self {
        let period = period.map_or(f64::INFINITY, |period| period.as_secs_f64());
        self.closures.push((start.as_secs_f64(), length.as_secs_f64(), period));
        self
    }

    /// Takes in one request of keys and units, and returns the positions of those that are throttled. A wire calls this
    /// by itself. It is public for working out what an ideal sender could do.
    ///
    /// It starts at a random entry, so that a client can learn nothing from the positions.
    pub fn throttle(&mut self, at: Duration, entries: &[(&str, f64)]) -> Vec<usize> {
        let (seconds, draw) = (at.as_secs_f64(), self.rng.random());
        let is_closed = |(start, length, period): &(f64, f64, f64)| {
            seconds >= *start && (seconds - start) % period < *length
        };
        if self.closures.iter().any(is_closed) {
            return (0..entries.len()).collect();
        }
        let first = self.rng.random_range(0..entries.len().max(1));
        let positions = (first..entries.len()).chain(0..first);
        let mut throttled: Vec<usize> =
            positions.filter(|at| !self.admit(entries[*at], draw, seconds)).collect();
        throttled.sort_unstable();
        throttled
    }

    fn admit(&mut self, (key, units): (&str, f64), draw: u32, seconds: f64) -> bool {
        if let Some(index) = &mut self.index {
            let needed = if index.is_blocking { index.resumes_at } else { units };
            index.is_blocking = !index.backlog_room.has(needed, draw, seconds);
            if index.is_blocking {
                return false;
            }
        }
        if self.total.as_mut().is_some_and(|total| !total.has(units, draw, seconds)) {
            return false;
        }
        let mut partition = (!self.partitions.is_empty())
            .then(|| self.partition_of(key, seconds))
            .map(|at| &mut self.partitions[at]);
        if let Some(partition) = &mut partition
            && !partition.capacity.has(units, draw, seconds)
        {
            partition.first_throttled.get_or_insert(seconds);
            return false;
        }
        let mut own = self.each_key.as_mut().map(|(unused, keys)| {
            if keys.len() > 100_000 {
                keys.retain(|_, capacity| !capacity.is_full(seconds));
            }
            keys.entry(key.to_owned()).or_insert_with(|| unused.clone())
        });
        if own.as_mut().is_some_and(|own| !own.has(units, draw, seconds)) {
            return false;
        }
        let (partition, index) =
            (partition.map(|it| &mut it.capacity), self.index.as_mut().map(|it| &mut it.backlog_room));
        [self.total.as_mut(), partition, own, index]
            .into_iter()
            .flatten()
            .for_each(|limit| limit.take(units, draw));
        true
    }

    fn partition_of(&mut self, key: &str, seconds: f64) -> usize {
        let hash = u128::from_be_bytes(Md5::digest(key).into());
        let at = self.partitions.partition_point(|partition| partition.last_hash < hash);
        let splits_at =
            self.partitions[at].first_throttled.zip(self.splits_after).map(|(since, delay)| since + delay);
        if splits_at.is_none_or(|splits_at| seconds < splits_at) {
            return at;
        }
        self.partitions[at].first_throttled = None;
        let first_hash = at.checked_sub(1).map_or(0, |before| self.partitions[before].last_hash + 1);
        let last_hash = first_hash.midpoint(self.partitions[at].last_hash);
        self.partitions.insert(at, Partition { last_hash, ..self.partitions[at].clone() });
        at + usize::from(hash > last_hash)
    }
}

impl Default for Limiter {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// What a sender that never stops trying gets through in each second.
    fn accepted(mut limiter: Limiter, seconds: u32, units: f64) -> Vec<usize> {
        let keys: Vec<String> = (0..50).map(|key| key.to_string()).collect();
        let entries: Vec<_> = keys.iter().map(|key| (key.as_str(), units)).collect();
        let mut tick = |at: u32| 50 - limiter.throttle(SECOND * at / 100, &entries).len();
        (0..seconds).map(|second| (second * 100..(second + 1) * 100).map(&mut tick).sum()).collect()
    }

    #[test]
    fn each_shape_lets_through_what_it_should() {
        let total = |capacity| Limiter::new().total(capacity);
        assert_eq!(accepted(total(Capacity::bucket(100.0, 5 * SECOND)), 2, 1.0), [599, 100]);
        assert_eq!(
            accepted(total(Capacity::bucket(100.0, SECOND).starting_at(0.0).then(SECOND, 10.0)), 2, 1.0),
            [99, 10]
        );
        assert_eq!(accepted(total(Capacity::windows(100.0, 2 * SECOND)), 3, 1.0), [200, 0, 200]);
        assert_eq!(accepted(total(Capacity::routers(100.0, 2, 2 * SECOND)), 3, 1.0), [200, 100, 100]);
        assert_eq!(accepted(total(Capacity::bucket(10.0, SECOND)), 1, 8.0), [2]);
        assert_eq!(accepted(total(Capacity::bucket(10.0, SECOND).with_overdraft()), 1, 8.0), [3]);
        assert_eq!(
            accepted(Limiter::new().each_key("pk", Capacity::bucket(2.0, SECOND)), 2, 1.0),
            [150, 100]
        );
        assert_eq!(
            accepted(Limiter::new().closed(SECOND, SECOND, Some(2 * SECOND)), 4, 1.0),
            [5_000, 0, 5_000, 0]
        );
    }

    #[test]
    fn an_index_throttles_late_and_then_everything() {
        let mut limiter = Limiter::new().index(10.0, 5 * SECOND);
        let mut accepted =
            |millis: u64| 60 - limiter.throttle(Duration::from_millis(millis), &[("k", 1.0); 60]).len();
        assert_eq!([0, 500, 999, 1_000].map(&mut accepted), [50, 0, 0, 10]);
    }

    #[test]
    fn a_partition_that_throttles_splits_later() {
        let limiter =
            Limiter::new().partitions("pk", 1, Capacity::windows(100.0, SECOND)).splitting_after(2 * SECOND);
        // It splits within the third window, which both halves have already used up.
        assert_eq!(accepted(limiter, 4, 1.0)[..], [100, 100, 100, 200]);
    }
}
