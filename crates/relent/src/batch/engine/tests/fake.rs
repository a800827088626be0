//! An adapter whose replies a test chooses, and which notes what was sent and applied.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::batch::Incomplete;
use crate::batch::api::{Attempt, BatchApi, BatchError, BatchResult, Blame, EntryInfo, Limits, ReadReply};
use crate::batch::writer::Writer;
use crate::internal::lock;
use crate::{Cause, Class};

/// The attempts of the client that [`Behaviour::ClientRetries`] stands for.
const CLIENT_ATTEMPTS: u32 = 3;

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
    /// The same, with errors that say more than a class.
    EntryErrors(Vec<Option<BatchError>>),
    Fail(Class),
    FailWith(BatchError),
    /// A client that retries by itself, as the SDK does, fails with each class in turn, and then succeeds.
    ClientRetries(Vec<Class>),
    LoseReply,
    DropLastResult,
    AddResult,
    Hang,
    Panic,
}

#[derive(Default)]
pub(super) struct Log {
    pub(super) requests: Vec<Vec<Item>>,
    /// When each request left, counted from the making of the fake.
    pub(super) sent_at: Vec<Duration>,
    /// Indices, in the order applied.
    pub(super) applied: Vec<usize>,
    /// An index for each transmission of an entry that counts as an attempt.
    pub(super) attempted: Vec<usize>,
}

type Script = Box<dyn FnMut(&[Item]) -> (Duration, Behaviour) + Send>;

pub(super) struct Fake {
    limits: Limits,
    script: Mutex<Script>,
    began: Instant,
    pub(super) log: Arc<Mutex<Log>>,
}

pub(super) fn items(count: usize) -> Vec<Item> {
    (0..count).map(|index| Item { index, key: None, bytes: 1, cost: 1.0, flaw: None }).collect()
}

/// Ten entries a request, which may be sent again.
pub(super) fn limits() -> Limits {
    Limits::new("Fake", 10).idempotent(true)
}

pub(super) const ACCEPT: Behaviour = Behaviour::Entries(Vec::new());

pub(super) fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// The number of entries in each request so far.
pub(super) fn sizes(writer: &Writer<Fake>) -> Vec<usize> {
    lock(&writer.api().log).requests.iter().map(Vec::len).collect()
}

/// When each request so far left, in milliseconds.
pub(super) fn times(writer: &Writer<Fake>) -> Vec<u128> {
    lock(&writer.api().log).sent_at.iter().map(Duration::as_millis).collect()
}

/// The cause and the attempts of each failure.
pub(super) fn causes(incomplete: &Incomplete<Item>) -> Vec<(Cause, u32)> {
    incomplete.failures().iter().map(|failure| (failure.cause(), failure.attempts())).collect()
}

impl Fake {
    pub(super) fn new(
        limits: Limits,
        script: impl FnMut(&[Item]) -> (Duration, Behaviour) + Send + 'static,
    ) -> Self {
        Self { limits, script: Mutex::new(Box::new(script)), began: Instant::now(), log: Arc::default() }
    }

    pub(super) fn always(limits: Limits, behaviour: Behaviour) -> Self {
        Self::new(limits, move |_| (Duration::from_millis(10), behaviour.clone()))
    }

    /// Behaves in each of these ways in turn, and in the last from then on.
    pub(super) fn in_turn(limits: Limits, behaviours: impl Into<Vec<Behaviour>>) -> Self {
        let mut behaviours = behaviours.into();
        Self::new(limits, move |_| {
            (ms(10), if behaviours.len() > 1 { behaviours.remove(0) } else { behaviours[0].clone() })
        })
    }

    /// Behaves in this way during these milliseconds, and otherwise accepts everything.
    pub(super) fn during(limits: Limits, span: Range<u64>, behaviour: Behaviour) -> Self {
        let span = Instant::now() + ms(span.start)..Instant::now() + ms(span.end);
        Self::new(limits, move |_| {
            (ms(10), if span.contains(&Instant::now()) { behaviour.clone() } else { ACCEPT })
        })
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

    async fn send(&self, items: &[Item], attempt: &Attempt) -> BatchResult<usize> {
        let (round_trip, behaviour) = lock(&self.script)(items);
        let has = |flaw: Flaw| items.iter().any(|item| item.flaw == Some(flaw));
        let blame = [(Flaw::ServiceForTheRequest, Blame::AnEntry), (Flaw::ServiceVaguely, Blame::Unknown)];
        let blame = blame.into_iter().find(|(flaw, _)| has(*flaw)).map(|(_, blame)| blame);
        lock(&self.log).requests.push(items.to_vec());
        lock(&self.log).sent_at.push(self.began.elapsed());
        lock(&self.log).attempted.extend(items.iter().map(|item| item.index).filter(|_| blame.is_none()));
        let result = match (blame, behaviour) {
            (Some(blame), _) => Err(BatchError::new(Class::Permanent).with_blame(blame)),
            (_, Behaviour::Entries(classes)) => Ok(self.apply(items, &classes)),
            (_, Behaviour::Fail(class)) => Err(BatchError::new(class)),
            (_, Behaviour::FailWith(error)) => Err(error),
            (_, Behaviour::EntryErrors(errors)) => self.read_reply(items, Ok(errors)),
            (_, Behaviour::ClientRetries(classes)) => {
                retry_as_a_client(&classes, attempt, round_trip).await.map(|()| self.apply(items, &[]))
            }
            (_, Behaviour::LoseReply) => Ok(self.apply(items, &[])).and(Err(BatchError::in_doubt("lost"))),
            (_, Behaviour::DropLastResult) => Ok(self.apply(items, &[])[1..].to_vec()),
            (_, Behaviour::AddResult) => Ok([self.apply(items, &[]), vec![Ok(0)]].concat()),
            (_, Behaviour::Hang) => std::future::pending().await,
            (_, Behaviour::Panic) => panic!("the adapter is broken"),
        };
        sleep(round_trip).await;
        attempt.add_consumed_capacity(result.iter().flatten().flatten().count() as f64);
        result
    }
}

/// Each entry's error. Those with none, or past the end, succeeded.
pub(super) type Reply = Result<Vec<Option<BatchError>>, BatchError>;

impl ReadReply<Reply> for Fake {
    fn read_reply(&self, items: &[Item], reply: Reply) -> BatchResult<usize> {
        let errors = reply?.into_iter().chain(std::iter::repeat(None));
        let results: Vec<_> =
            items.iter().zip(errors).map(|(item, error)| error.map_or(Ok(item.index), Err)).collect();
        lock(&self.log).applied.extend(results.iter().flatten());
        Ok(results)
    }
}

async fn retry_as_a_client(failures: &[Class], attempt: &Attempt, pause: Duration) -> Result<(), BatchError> {
    let call = attempt.call();
    call.set_client_limit(CLIENT_ATTEMPTS);
    for &class in failures {
        call.begin();
        call.end(Some(class), None);
        if !call.may_retry(call.transmissions()) {
            return Err(BatchError::new(class));
        }
        sleep(pause).await;
    }
    call.begin();
    call.end(None, None);
    Ok(())
}
