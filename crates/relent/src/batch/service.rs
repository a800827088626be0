//! What is particular to one batch operation: limits, sizes, identity, and how to read the reply.
#![allow(missing_debug_implementations)]

use std::error::Error;
use std::fmt;
use std::sync::Arc;

pub use futures_util::future::BoxFuture;

use crate::call::Call;
use crate::{Class, InvalidSetting, Retry};

pub trait Service: Send {
    type Item: Clone + Send + 'static;
    type Reply: Send + 'static;
    /// What a look-up finds out.
    type Found: Send + 'static;

    const SPEC: Spec;

    /// Refuses what would make every request invalid, such as a malformed table name.
    fn check(&self) -> Result<(), InvalidSetting>;

    fn route(&mut self, item: &Self::Item) -> Route;

    /// Makes one SDK call, which must report to `call`.
    fn send(&self, items: &[&Self::Item], call: Call) -> BoxFuture<'static, Result<Self::Reply, Rejection>>;

    /// `indices` are the input positions of `items`.
    fn read(
        &mut self,
        reply: Self::Reply,
        items: &[&Self::Item],
        indices: &[usize],
    ) -> Result<Answer, Rejection>;

    /// Starts a look-up if one would help. With `needs_lanes` it must, and no lane may stay pending.
    fn look_up(
        &mut self,
        needs_lanes: bool,
        limits: &dyn Fn() -> Retry,
    ) -> Option<BoxFuture<'static, Self::Found>>;

    fn learn(&mut self, found: Self::Found) -> Result<Changed, InvalidSetting>;

    /// Whether a look-up of the keys failed and will be made again.
    fn will_look_again(&self) -> bool {
        false
    }

    /// Whether entries that share a lane are certainly one item, as coalescing needs. `None` if a look-up would tell.
    fn lanes_are_exact(&self) -> Option<bool> {
        Some(true)
    }

    fn shard_count(&self) -> usize {
        0
    }

    /// The item's partition key as text, for advice on a hot one.
    fn partition_name(&self, _item: &Self::Item) -> Option<String> {
        None
    }
}

/// What a look-up changed about the entries' routes.
pub enum Changed {
    Nothing,
    Domains,
    Lanes,
}

pub struct Spec {
    pub operation: &'static str,
    pub max_entries: usize,
    pub max_bytes: usize,
    /// The cost in flight with which a run starts.
    pub start_window: f64,
    /// The cost per second that one partition or shard is documented to take.
    pub partition_rate: f64,
    /// Whether an invalid entry might be replayed some day, and so must block its lane.
    pub invalid_blocks_lane: bool,
    /// Reads leave nothing in doubt.
    pub read_only: bool,
}

pub struct Route {
    /// Which of the run's tables it is for.
    pub target: usize,
    pub domain: Domain,
    /// A hash of the partition key, where a hot one can be throttled inside its domain.
    pub partition: Option<u64>,
    pub lane: Lane,
    /// The size that counts against the request's limit.
    pub bytes: usize,
    /// The capacity that it uses, in the service's units.
    pub cost: f64,
    /// What is wrong with it, in words that hold none of its data.
    pub invalid: Option<&'static str>,
}

impl Route {
    pub fn unordered(domain: Domain) -> Self {
        Self { target: 0, domain, partition: None, lane: Lane::Free, bytes: 0, cost: 1.0, invalid: None }
    }
}

/// Something with a capacity of its own.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Domain {
    /// A table or a stream.
    Whole(Arc<str>),
    Shard(Arc<str>),
}

#[derive(Clone, PartialEq, Eq)]
pub enum Lane {
    /// Its order does not matter.
    Free,
    /// It goes after the earlier entries with this identity.
    Key(Arc<[u8]>),
    /// Its order matters, and a look-up may reveal its identity.
    Pending,
    /// Its order matters, and it may share its identity with any other entry.
    Unknown,
}

pub struct Answer {
    /// One for each entry, in the order sent.
    pub outcomes: Vec<Outcome>,
    pub consumed_capacity: Option<f64>,
}

#[derive(Clone)]
pub enum Outcome {
    Done,
    Throttled(Detail),
    /// It failed inside the service, perhaps after it was stored.
    InDoubt(Detail),
}

/// A request that failed as a whole.
pub struct Rejection {
    pub class: Class,
    pub blame: Blame,
    pub detail: Detail,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Blame {
    Request,
    Credentials,
    AnEntry,
    /// The request is invalid, and the service does not say whether for one of its entries.
    Unknown,
}

impl Rejection {
    /// A reply that does not say what became of each entry.
    pub fn unreadable(why: &'static str) -> Self {
        Self { class: Class::MayHaveApplied, blame: Blame::Request, detail: Detail::local(why) }
    }
}

/// What went wrong, shared by all the entries that it happened to.
#[derive(Clone)]
pub struct Detail(Arc<DetailParts>);

struct DetailParts {
    code: Option<String>,
    why: Option<&'static str>,
    source: Option<crate::internal::BoxError>,
}

impl Detail {
    pub fn local(why: &'static str) -> Self {
        Self(Arc::new(DetailParts { code: None, why: Some(why), source: None }))
    }

    pub fn new(code: Option<String>, source: Option<crate::internal::BoxError>) -> Self {
        Self(Arc::new(DetailParts { code, why: None, source }))
    }

    pub(crate) fn code(&self) -> Option<&str> {
        self.0.code.as_deref()
    }

    /// The part that is safe to print. A service's message can quote the data.
    pub(crate) fn summary(&self) -> Option<&str> {
        self.0.why.or(self.code())
    }

    pub(crate) fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

impl fmt::Debug for Detail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.summary().unwrap_or(".."))
    }
}
