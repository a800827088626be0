//! Side requests that tell an adapter more about its entries: DynamoDB's keys, and Kinesis's shards.

use futures_util::future::BoxFuture;

use crate::{InvalidSetting, Retry};

/// A look-up in progress. It updates the adapter as it ends, and says what that changed.
pub type LookUp = BoxFuture<'static, Result<Changed, InvalidSetting>>;

pub trait LookUps {
    /// Starts a look-up if one would help. With `needs_keys` it must, and no entry may await one afterwards.
    fn start(&self, needs_keys: bool, limits: &dyn Fn() -> Retry) -> Option<LookUp>;

    /// Takes the keys that other runs have found since this one began, with no request. Returns whether there were any.
    fn adopt_keys(&self) -> bool {
        false
    }

    /// Whether nothing should be sent until the look-up that `start` gives, or has given, is done.
    fn holds_up_sending(&self) -> bool {
        false
    }

    fn keys(&self) -> KnownKeys {
        KnownKeys::Exact
    }

    /// How many shards are open, if that is known.
    fn shard_count(&self) -> usize {
        0
    }
}

/// What `describe` now says differently.
#[derive(Debug)]
pub enum Changed {
    Nothing,
    Shards,
    Keys,
}

/// Whether entries that share an order key are certainly one item, as coalescing needs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum KnownKeys {
    Exact,
    /// A look-up would tell.
    Unchecked,
    /// A look-up failed, and will be made again.
    Retrying,
    Inexact,
}
