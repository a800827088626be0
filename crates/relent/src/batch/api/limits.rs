//! The limits on one request.

use std::fmt;
use std::sync::Arc;

use crate::InvalidSetting;
use crate::retry::error::require;

/// How large a request may be, and whether its entries are safe to repeat.
#[derive(Debug, Clone)]
#[must_use]
pub struct Limits {
    pub(crate) subject: Subject,
    pub(crate) max_entries: usize,
    pub(crate) max_bytes: usize,
    pub(crate) idempotent: bool,
    pub(crate) read_only: bool,
    pub(crate) invalid_blocks_key: bool,
    pub(crate) start_window: f64,
    pub(crate) partition_rate: f64,
    pub(crate) aggregation: Option<Aggregation>,
}

/// What logs, metrics and errors call a run.
#[derive(Debug, Clone)]
pub(crate) struct Subject {
    pub(crate) operation: &'static str,
    pub(crate) target: Option<Arc<str>>,
}

/// For an adapter that joins the entries of one shard into records, each of which is applied whole or not at all.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Aggregation {
    /// The most shards in one request. An entry with no shard counts as one.
    pub(crate) max_shards: usize,
    /// Entries with one order key may share a request up to this size, since the adapter keeps them in one record.
    pub(crate) max_key_bytes: usize,
}

impl Limits {
    /// `operation` names the API in logs and metrics. A request holds up to `max_entries`.
    pub fn new(operation: &'static str, max_entries: usize) -> Self {
        Self {
            subject: Subject { operation, target: None },
            max_entries,
            max_bytes: usize::MAX / 4,
            idempotent: false,
            read_only: false,
            invalid_blocks_key: true,
            start_window: max_entries as f64,
            partition_rate: f64::INFINITY,
            aggregation: None,
        }
    }

    /// The most entries in one request.
    pub fn max_entries(&self) -> usize {
        self.max_entries
    }

    /// Names the queue, table or other place that the entries go to, in logs, metrics and errors.
    pub fn target(mut self, name: impl Into<Arc<str>>) -> Self {
        self.subject.target = Some(name.into());
        self
    }

    /// The most [bytes](super::EntryInfo::bytes) in one request. A larger entry fails as invalid. Default: no limit.
    pub fn max_bytes(self, bytes: usize) -> Self {
        Self { max_bytes: bytes.min(usize::MAX / 4), ..self }
    }

    /// Pass `true` if applying an entry twice does no harm, or less harm than losing it.
    ///
    /// An entry that may have been applied is then sent again, and counted in
    /// [`maybe_duplicated`](crate::batch::Report::maybe_duplicated). Default: `false`, so it fails as
    /// [`NotIdempotent`](crate::Cause::NotIdempotent).
    pub fn idempotent(self, idempotent: bool) -> Self {
        Self { idempotent, ..self }
    }

    /// The operation changes nothing, so no entry is ever in doubt, and entries with one key share one result.
    pub fn read_only(self) -> Self {
        Self { read_only: true, idempotent: true, ..self }
    }

    /// An invalid entry can never be replayed, so the later ones with its key go ahead.
    #[doc(hidden)]
    pub fn invalid_is_final(self) -> Self {
        Self { invalid_blocks_key: false, ..self }
    }

    /// The cost in flight with which a run starts, and the cost per second that one partition or shard takes.
    #[doc(hidden)]
    pub fn rate_hints(self, start_window: f64, partition_rate: f64) -> Self {
        Self { start_window, partition_rate, ..self }
    }

    #[doc(hidden)]
    pub fn aggregating(self, max_shards: usize, max_key_bytes: usize) -> Self {
        Self { aggregation: Some(Aggregation { max_shards, max_key_bytes }), ..self }
    }

    pub(crate) fn check(&self) -> Result<(), InvalidSetting> {
        require(self.max_entries.min(self.max_bytes) > 0, "the limits on a request must be above zero")
    }
}

impl Subject {
    pub(crate) fn target(&self) -> Option<&str> {
        self.target.as_deref()
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.operation)?;
        self.target.iter().try_for_each(|target| write!(f, " on {target}"))
    }
}
