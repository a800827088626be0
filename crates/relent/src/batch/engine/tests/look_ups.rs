//! Order while the keys are not known, as before DynamoDB's table has been described.

use std::sync::{Arc, Mutex};

use tokio::time::sleep;

use super::fake::*;
use crate::batch::StopReason;
use crate::batch::api::{
    Attempt, BatchApi, BatchError, BatchResult, Changed, EntryInfo, KnownKeys, Limits, LookUp, LookUps,
};
use crate::batch::producer::Producer;
use crate::batch::writer::Writer;
use crate::internal::lock;
use crate::{Cause, Class, Retry};

/// The fake, with keys that take a look-up of 100 ms to find.
struct Keyless {
    fake: Fake,
    keys: Arc<Mutex<KnownKeys>>,
    finds: KnownKeys,
}

impl BatchApi for Keyless {
    type Entry = Item;
    type Output = usize;

    fn limits(&self) -> Limits {
        self.fake.limits()
    }

    fn describe(&self, item: &Item, info: &mut EntryInfo) -> Result<(), BatchError> {
        match self.keys() {
            KnownKeys::Exact => return self.fake.describe(item, info),
            keys => info.unknown_order_key(keys == KnownKeys::Unchecked),
        };
        Ok(())
    }

    async fn send(&self, items: &[Item], attempt: &Attempt) -> BatchResult<usize> {
        self.fake.send(items, attempt).await
    }

    fn look_ups(&self) -> Option<&dyn LookUps> {
        Some(self)
    }
}

impl LookUps for Keyless {
    fn start(&self, needs_keys: bool, _: &dyn Fn() -> Retry) -> Option<LookUp> {
        let (keys, finds) = (self.keys.clone(), self.finds);
        let look_up = async move {
            sleep(ms(100)).await;
            *lock(&keys) = finds;
            Ok(Changed::Keys)
        };
        (needs_keys && self.keys() == KnownKeys::Unchecked).then(|| Box::pin(look_up) as LookUp)
    }

    fn keys(&self) -> KnownKeys {
        *lock(&self.keys)
    }
}

fn writer(finds: KnownKeys, script: impl Into<Vec<Behaviour>>) -> Writer<Keyless> {
    let fake = Fake::in_turn(limits().rate_hints(1e6, f64::INFINITY), script);
    Writer::new(Keyless { fake, keys: Arc::new(Mutex::new(KnownKeys::Unchecked)), finds })
}

/// The time in milliseconds and the size of each request.
fn requests(writer: &Writer<Keyless>) -> Vec<(u128, usize)> {
    let log = lock(&writer.api().fake.log);
    log.sent_at.iter().zip(&log.requests).map(|(at, request)| (at.as_millis(), request.len())).collect()
}

#[tokio::test(start_paused = true)]
async fn a_run_of_one_request_needs_no_keys_and_its_failures_are_independent() {
    let first = Behaviour::Entries(vec![Some(Class::Permanent), Some(Class::Transient)]);
    let writer = writer(KnownKeys::Exact, [first, ACCEPT]);
    let incomplete = writer.write_all(items(10)).await.unwrap_err();
    assert_eq!((causes(&incomplete), incomplete.stop_reason()), (vec![(Cause::Rejected, 1)], None));
    assert_eq!((requests(&writer)[0], writer.api().keys()), ((0, 10), KnownKeys::Unchecked));
}

#[tokio::test(start_paused = true)]
async fn a_longer_run_waits_for_the_keys_and_then_goes_by_them() {
    let writer = writer(KnownKeys::Exact, [ACCEPT]);
    let with_20_keys = items(40).into_iter().map(|item| Item { key: Some(item.index as u8 % 20), ..item });
    writer.write_all(with_20_keys).await.unwrap();
    assert_eq!(requests(&writer), [(100, 10), (100, 10), (110, 10), (110, 10)]);
}

#[tokio::test(start_paused = true)]
async fn with_no_keys_a_request_settles_whole_before_the_next_leaves() {
    let some = Behaviour::Entries(vec![Some(Class::Transient); 4]);
    let down = Behaviour::Fail(Class::Transient);
    for (setback, times) in [(some, 2), (down, 6)] {
        let writer = writer(KnownKeys::Inexact, [vec![ACCEPT], vec![setback; times], vec![ACCEPT]].concat());
        writer.write_all(items(40)).await.unwrap();
        let applied = lock(&writer.api().fake.log).applied.clone();
        assert!(applied.iter().map(|index| index / 10).is_sorted(), "{applied:?}");
        assert!(requests(&writer).windows(2).all(|pair| pair[0].0 + 10 <= pair[1].0));
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_keys_a_failure_holds_back_everything_after_it() {
    let script = [Behaviour::Entries(vec![Some(Class::Permanent)]), ACCEPT];
    let incomplete = writer(KnownKeys::Inexact, script.clone()).write_all(items(30)).await.unwrap_err();
    assert_eq!(
        (incomplete.stop_reason(), incomplete.report().succeeded()),
        (Some(StopReason::KeyUnknown), 9)
    );

    let producer = Producer::spawn(writer(KnownKeys::Inexact, script), async |_| Ok::<(), &str>(())).unwrap();
    let receipts = items(30).into_iter().map(|item| producer.try_send(item).unwrap());
    let outcomes = futures_util::future::join_all(receipts).await;
    assert!(outcomes[10..].iter().all(|outcome| outcome.as_ref().unwrap_err().cause() == Cause::Blocked));
    assert_eq!(producer.try_send(items(1).remove(0)).unwrap().await.unwrap(), 0);
}

#[tokio::test(start_paused = true)]
async fn with_no_keys_a_failure_in_the_last_request_stops_nothing() {
    let script = [ACCEPT, Behaviour::Entries(vec![Some(Class::Permanent)])];
    let incomplete = writer(KnownKeys::Inexact, script).write_all(items(20)).await.unwrap_err();
    assert_eq!((incomplete.stop_reason(), incomplete.report().succeeded()), (None, 19));
}

#[tokio::test(start_paused = true)]
async fn an_invalid_request_is_halved_only_after_the_keys_are_looked_up() {
    let writer =
        writer(KnownKeys::Exact, [Behaviour::FailWith(BatchError::invalid("a key is repeated")), ACCEPT]);
    writer.write_all(items(10)).await.unwrap();
    assert_eq!(requests(&writer), [(0, 10), (110, 5), (110, 5)]);
}
