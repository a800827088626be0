//! What the engine knows of one entry.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use siphasher::sip128::SipHasher13;

use super::{BatchError, Limits};

/// Less would be lost in rounding, and an entry that costs nothing could never be paced.
const MIN_COST: f64 = 0.02;
const MAX_COST: f64 = 1e9;

/// An entry's size, cost and keys. [`BatchApi::describe`](super::BatchApi::describe) fills it in.
#[derive(Default)]
pub struct EntryInfo {
    pub(crate) bytes: usize,
    pub(crate) memory: usize,
    pub(crate) cost: f64,
    pub(crate) order_key: OrderKey,
    pub(crate) capacity_key: String,
    /// Empty for none.
    pub(crate) shard: String,
    pub(crate) partition: Option<u64>,
    pub(crate) goes_alone: bool,
    pub(crate) refusal: Option<BatchError>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OrderKey {
    #[default]
    Unordered,
    /// A 128-bit hash with a secret key, so two keys share one neither by chance nor by design.
    Known([u64; 2]),
    /// Its order matters, and a look-up may reveal its key.
    AwaitsLookUp,
    /// Its order matters, and it may share its key with any other entry.
    Unknown,
}

impl OrderKey {
    pub(crate) fn is_missing(self) -> bool {
        matches!(self, Self::AwaitsLookUp | Self::Unknown)
    }
}

static KEY_HASHER: LazyLock<SipHasher13> = LazyLock::new(|| SipHasher13::new_with_key(&rand::random()));

impl EntryInfo {
    /// The size that counts against [`Limits::max_bytes`] and a stream's buffer. Default: 0.
    #[inline]
    pub fn bytes(&mut self, bytes: usize) -> &mut Self {
        self.bytes = bytes;
        self
    }

    /// What the entry takes in memory, where that is far more than its [`bytes`](Self::bytes). A stream's buffer
    /// and a producer's queue count the larger of the two.
    #[inline]
    pub fn memory(&mut self, bytes: usize) -> &mut Self {
        self.memory = bytes.min(u32::MAX as usize);
        self
    }

    /// The capacity that the entry uses, in the unit that `max_rate` is given in. Default: 1.
    ///
    /// Choose a unit in which a small entry costs about 1, such as KiB for a limit on bytes. The least cost is 0.02.
    #[inline]
    pub fn cost(&mut self, cost: f64) -> &mut Self {
        self.cost = if cost.is_nan() { 1.0 } else { cost.clamp(MIN_COST, MAX_COST) };
        self
    }

    /// Entries with one key are applied in input order, and never share a request. So a key gets one entry through
    /// for each round trip. When one fails for good, the later ones fail as [`Blocked`](crate::Cause::Blocked).
    /// Default: no order.
    #[inline]
    pub fn order_key(&mut self, key: impl AsRef<[u8]>) -> &mut Self {
        let hash = KEY_HASHER.hash(key.as_ref());
        self.order_key = OrderKey::Known([hash.h1, hash.h2]);
        self
    }

    /// Names what the entry's capacity comes from, such as its table, where requests go to several. Each is paced
    /// by itself, so keep their number small. It is printed in logs and errors.
    #[inline]
    pub fn capacity_key(&mut self, key: &str) -> &mut Self {
        key.clone_into(&mut self.capacity_key);
        self
    }

    /// A key that the service may throttle by itself, such as a partition key.
    #[inline]
    pub fn partition_key(&mut self, key: impl AsRef<[u8]>) -> &mut Self {
        // Two keys with one hash would only share a pacer, so a quick one will do.
        self.partition = Some(foldhash::fast::FixedState::default().hash_one(key.as_ref()));
        self
    }

    /// The entry needs a request of its own, as when the batch call cannot carry it and a single call can.
    pub fn alone(&mut self) -> &mut Self {
        self.goes_alone = true;
        self
    }

    #[doc(hidden)]
    pub fn shard(&mut self, id: &str) -> &mut Self {
        id.clone_into(&mut self.shard);
        self
    }

    /// Its order matters, and it may share its key with any other entry.
    #[doc(hidden)]
    pub fn unknown_order_key(&mut self, look_up_may_help: bool) -> &mut Self {
        self.order_key = if look_up_may_help { OrderKey::AwaitsLookUp } else { OrderKey::Unknown };
        self
    }

    /// Fills it in afresh, keeping its buffers.
    #[inline]
    pub(crate) fn fill(
        &mut self,
        limits: &Limits,
        describe: impl FnOnce(&mut Self) -> Result<(), BatchError>,
    ) {
        (self.bytes, self.memory, self.cost) = (0, 0, 1.0);
        (self.order_key, self.partition, self.goes_alone) = (OrderKey::Unordered, None, false);
        self.capacity_key.clear();
        self.shard.clear();
        self.refusal = describe(self).err();
        if self.bytes > limits.max_bytes {
            self.bytes = self.bytes.min(u32::MAX as usize);
            self.refusal
                .get_or_insert_with(|| BatchError::invalid("the entry is larger than a request may be"));
        }
    }
}

// Keys are the caller's data.
impl std::fmt::Debug for EntryInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("EntryInfo")
            .field("bytes", &self.bytes)
            .field("cost", &self.cost)
            .finish_non_exhaustive()
    }
}
