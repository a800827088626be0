//! The limits on one request.

use crate::InvalidSetting;
use crate::retry::error::require;

/// How large a request may be, and whether its entries are safe to repeat.
#[derive(Debug, Clone)]
#[must_use]
pub struct Limits {
    pub(crate) operation: &'static str,
    pub(crate) max_entries: usize,
    pub(crate) max_bytes: usize,
    pub(crate) idempotent: bool,
    pub(crate) read_only: bool,
    pub(crate) invalid_blocks_key: bool,
    pub(crate) start_window: f64,
    pub(crate) partition_rate: f64,
}

impl Limits {
    /// `operation` names the API in logs and metrics. A request holds up to `max_entries`.
    pub fn new(operation: &'static str, max_entries: usize) -> Self {
        Self {
            operation,
            max_entries,
            max_bytes: usize::MAX / 4,
            idempotent: false,
            read_only: false,
            invalid_blocks_key: true,
            start_window: max_entries as f64,
            partition_rate: f64::INFINITY,
        }
    }

    /// The most [bytes](super::EntryInfo::bytes) in one request. A larger entry fails as invalid. Default: no limit.
    pub fn max_bytes(self, bytes: usize) -> Self {
        Self { max_bytes: bytes.min(usize::MAX / 4), ..self }
    }

    /// Whether an entry that may have been applied is sent again, and counted in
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

    pub(crate) fn check(&self) -> Result<(), InvalidSetting> {
        require(self.max_entries.min(self.max_bytes) > 0, "the limits on a request must be above zero")
    }
}
