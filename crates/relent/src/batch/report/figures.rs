//! The figures of a run.

use std::any::Any;
use std::fmt;
use std::time::Duration;

use super::Tag;

/// The figures of a run, final or so far.
#[derive(Debug, Clone, Default)]
pub struct Report {
    pub(crate) succeeded: u64,
    pub(crate) coalesced: u64,
    pub(crate) skipped: u64,
    pub(crate) failed: u64,
    pub(crate) dead_lettered: u64,
    pub(crate) maybe_duplicated: u64,
    pub(crate) maybe_reordered: u64,
    pub(crate) requests: u64,
    pub(crate) sdk_retries: u64,
    pub(crate) attempts: u64,
    pub(crate) throttled: u64,
    pub(crate) checkpoint: usize,
    pub(crate) checkpoint_tag: Option<Tag>,
    pub(crate) consumed_capacity: Option<f64>,
    pub(crate) waited: Duration,
    pub(crate) elapsed: Duration,
    pub(crate) advice: Option<Advice>,
}

impl Report {
    /// Entries that succeeded, the coalesced and skipped ones included.
    pub fn succeeded(&self) -> u64 {
        self.succeeded
    }

    /// Entries that needed no request of their own, because a later one with the same key succeeded.
    pub fn coalesced(&self) -> u64 {
        self.coalesced
    }

    /// Conditional writes that changed nothing because their condition failed, where the writer allows that.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// Entries that did not succeed, the dead-lettered ones and the input's `Err` items included.
    pub fn failed(&self) -> u64 {
        self.failed
    }

    /// Failed entries that a sink accepted.
    pub fn dead_lettered(&self) -> u64 {
        self.dead_lettered
    }

    /// Entries that may have been applied more than once, because they were sent again while in doubt.
    pub fn maybe_duplicated(&self) -> u64 {
        self.maybe_duplicated
    }

    /// Ordered entries that an earlier entry with the same key may still land on top of, because an attempt
    /// at that one went unanswered in the last 15 minutes. AWS accepts no request that is older.
    pub fn maybe_reordered(&self) -> u64 {
        self.maybe_reordered
    }

    /// Batch requests on the wire, the SDK's retries included and look-ups not.
    pub fn requests(&self) -> u64 {
        self.requests
    }

    /// Those of the [`requests`](Self::requests) that the SDK repeated by itself.
    pub fn sdk_retries(&self) -> u64 {
        self.sdk_retries
    }

    /// Entries on the wire, summed over all requests.
    pub fn attempts(&self) -> u64 {
        self.attempts
    }

    /// Those of the [`attempts`](Self::attempts) that were turned away for lack of capacity.
    pub fn throttled(&self) -> u64 {
        self.throttled
    }

    /// How many entries from the start of the input have all succeeded or been dead-lettered. A later run
    /// may skip this many.
    pub fn checkpoint(&self) -> usize {
        self.checkpoint
    }

    /// The tag of the last tagged entry that the [`checkpoint`](Self::checkpoint) covers, so a later run may go on
    /// after it. `None` if there is none yet, or if its type is not `V`.
    pub fn checkpoint_tag<V: Any>(&self) -> Option<&V> {
        self.checkpoint_tag.as_ref()?.get()
    }

    /// Capacity units summed over all replies, if they were asked for.
    pub fn consumed_capacity(&self) -> Option<f64> {
        self.consumed_capacity
    }

    /// Time with no call in flight, while entries waited for backoff or pacing.
    pub fn waited(&self) -> Duration {
        self.waited
    }

    /// Time since the run began.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// What to change, if throttling went on for three seconds or made an entry fail.
    pub fn advice(&self) -> Option<&Advice> {
        self.advice.as_ref()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} succeeded, {} failed in {:.1?}", self.succeeded, self.failed, self.elapsed)?;
        write!(f, "; {} requests carried {} attempts", self.requests, self.attempts)?;
        let notes = [
            (self.throttled, "throttled"),
            (self.coalesced, "coalesced"),
            (self.skipped, "skipped"),
            (self.maybe_duplicated, "maybe duplicated"),
            (self.maybe_reordered, "maybe reordered"),
        ];
        for (count, what) in notes.into_iter().filter(|(count, _)| *count > 0) {
            write!(f, ", {count} {what}")?;
        }
        self.advice.as_ref().map_or(Ok(()), |advice| write!(f, "; {advice}"))
    }
}

/// What lasting throttling points to. `Display` and `Debug` leave out the key.
#[derive(Clone, Default)]
pub struct Advice {
    pub(crate) hot_key: Option<String>,
    pub(crate) hot_shard: Option<String>,
    pub(crate) throttling_reason: Option<String>,
}

impl Advice {
    /// The partition key that was throttled while others were not. A binary key is given in hex.
    pub fn hot_key(&self) -> Option<&str> {
        self.hot_key.as_deref()
    }

    /// The shard that was throttled under far more than its share of the records.
    pub fn hot_shard(&self) -> Option<&str> {
        self.hot_shard.as_deref()
    }

    /// The limit that the service named, such as `TableWriteProvisionedThroughputExceeded`.
    pub fn throttling_reason(&self) -> Option<&str> {
        self.throttling_reason.as_deref()
    }
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.hot_key, &self.hot_shard) {
            (Some(_), _) => f.write_str("one partition key is hot: spread it over more keys")?,
            (_, Some(shard)) => write!(f, "{shard} is hot: spread its keys, or split it")?,
            _ => f.write_str("throttling set the pace: more capacity would finish sooner")?,
        }
        self.throttling_reason.as_ref().map_or(Ok(()), |reason| write!(f, " ({reason})"))
    }
}

impl fmt::Debug for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Advice({self})")
    }
}
