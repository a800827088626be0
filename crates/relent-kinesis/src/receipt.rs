//! What became of one record.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::Cause;

/// Where a record was stored.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stored {
    pub(crate) shard_id: String,
    pub(crate) sequence_number: String,
    pub(crate) sub_sequence_number: u64,
}

impl Stored {
    /// Its shard.
    pub fn shard_id(&self) -> &str {
        &self.shard_id
    }

    /// Its sequence number.
    pub fn sequence_number(&self) -> &str {
        &self.sequence_number
    }

    /// Its place in its [aggregate](crate::Writer::aggregate), from 0. The records of an aggregate share one sequence number.
    pub fn sub_sequence_number(&self) -> u64 {
        self.sub_sequence_number
    }
}

/// A record that a [`Producer`](crate::Producer) gave up. The record itself went to the failure sink, or
/// comes back from [`shutdown`](crate::Producer::shutdown).
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct NotStored(pub(crate) relent::batch::NotStored);

impl fmt::Display for NotStored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.describe("record", f)
    }
}

impl NotStored {
    /// Why it was given up.
    pub fn cause(&self) -> Cause {
        self.0.cause()
    }

    /// Whether some attempt ended without a definite answer, so that it may be stored after all.
    pub fn may_have_applied(&self) -> bool {
        self.0.may_have_applied()
    }
}

/// Resolves when a record that a [`Producer`](crate::Producer) accepted has settled. Dropping it changes
/// nothing for the record.
#[derive(Debug)]
pub struct Receipt(pub(crate) relent::batch::Receipt<Stored>);

impl Future for Receipt {
    type Output = Result<Stored, NotStored>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map_err(NotStored)
    }
}
