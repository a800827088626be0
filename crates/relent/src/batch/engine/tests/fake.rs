//! An adapter whose replies a test chooses, and which notes what was sent and applied.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::sleep;

use crate::Class;
use crate::batch::api::{Attempt, BatchApi, BatchError, BatchResult, Blame, EntryInfo, Limits};
use crate::internal::lock;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Item {
    pub(super) index: usize,
    pub(super) key: Option<u8>,
    pub(super) bytes: usize,
    pub(super) cost: f64,
    pub(super) flaw: Option<Flaw>,
}

/// Who finds an entry invalid.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Flaw {
    Adapter,
    ServiceForTheEntry,
    ServiceForTheRequest,
    /// The same, in words that do not say that an entry is at fault.
    ServiceVaguely,
}

#[derive(Debug, Clone)]
pub(super) enum Behaviour {
    /// Each entry fails with its class, or succeeds. Those past the end succeed.
    Entries(Vec<Option<Class>>),
    Fail(Class),
    LoseReply,
    DropLastResult,
    AddResult,
    Hang,
    Panic,
}

#[derive(Default)]
pub(super) struct Log {
    pub(super) requests: Vec<Vec<Item>>,
    /// Indices, in the order applied.
    pub(super) applied: Vec<usize>,
    /// An index for each transmission of an entry that counts as an attempt.
    pub(super) attempted: Vec<usize>,
}

type Script = Box<dyn FnMut(&[Item]) -> (Duration, Behaviour) + Send>;

pub(super) struct Fake {
    limits: Limits,
    script: Mutex<Script>,
    pub(super) log: Arc<Mutex<Log>>,
}

pub(super) fn items(count: usize) -> Vec<Item> {
    (0..count).map(|index| Item { index, key: None, bytes: 1, cost: 1.0, flaw: None }).collect()
}

impl Fake {
    pub(super) fn new(
        limits: Limits,
        script: impl FnMut(&[Item]) -> (Duration, Behaviour) + Send + 'static,
    ) -> Self {
        Self { limits, script: Mutex::new(Box::new(script)), log: Arc::default() }
    }

    pub(super) fn always(limits: Limits, behaviour: Behaviour) -> Self {
        Self::new(limits, move |_| (Duration::from_millis(10), behaviour.clone()))
    }

    fn apply(&self, items: &[Item], classes: &[Option<Class>]) -> Vec<Result<usize, BatchError>> {
        let result = |(position, item): (usize, &Item)| {
            if item.flaw.is_some() {
                return Err(BatchError::invalid("flawed"));
            }
            let class = classes.get(position).copied().flatten();
            if class.is_none() || class == Some(Class::MayHaveApplied) && item.index % 2 == 0 {
                lock(&self.log).applied.push(item.index);
            }
            class.map_or(Ok(item.index), |class| Err(BatchError::new(class)))
        };
        items.iter().enumerate().map(result).collect()
    }
}

impl BatchApi for Fake {
    type Entry = Item;
    type Output = usize;

    fn limits(&self) -> Limits {
        self.limits.clone()
    }

    fn describe(&self, item: &Item, info: &mut EntryInfo) -> Result<(), BatchError> {
        info.bytes(item.bytes).cost(item.cost);
        if let Some(key) = item.key {
            info.order_key([key]).partition_key([key % 3]);
        }
        if item.flaw == Some(Flaw::Adapter) { Err(BatchError::invalid("flawed")) } else { Ok(()) }
    }

    async fn send(&self, items: &[Item], _: &Attempt) -> BatchResult<usize> {
        let (round_trip, behaviour) = lock(&self.script)(items);
        let has = |flaw: Flaw| items.iter().any(|item| item.flaw == Some(flaw));
        let blame = [(Flaw::ServiceForTheRequest, Blame::AnEntry), (Flaw::ServiceVaguely, Blame::Unknown)];
        let blame = blame.into_iter().find(|(flaw, _)| has(*flaw)).map(|(_, blame)| blame);
        lock(&self.log).requests.push(items.to_vec());
        lock(&self.log).attempted.extend(items.iter().map(|item| item.index).filter(|_| blame.is_none()));
        let result = match (blame, behaviour) {
            (Some(blame), _) => Err(BatchError::new(Class::Permanent).with_blame(blame)),
            (_, Behaviour::Entries(classes)) => Ok(self.apply(items, &classes)),
            (_, Behaviour::Fail(class)) => Err(BatchError::new(class)),
            (_, Behaviour::LoseReply) => Ok(self.apply(items, &[])).and(Err(BatchError::in_doubt("lost"))),
            (_, Behaviour::DropLastResult) => Ok(self.apply(items, &[])[1..].to_vec()),
            (_, Behaviour::AddResult) => Ok([self.apply(items, &[]), vec![Ok(0)]].concat()),
            (_, Behaviour::Hang) => std::future::pending().await,
            (_, Behaviour::Panic) => panic!("the adapter is broken"),
        };
        sleep(round_trip).await;
        result
    }
}
