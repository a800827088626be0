//! Seeded schedules of inputs, settings and faults, each with its report held against what the fake applied.
//!
//! `RELENT_SCHEDULES=1000000` runs that many, and `RELENT_FIRST_SEED` moves the range.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};

use super::fake::{Behaviour, Fake, Flaw, Item, Log};
use crate::batch::api::Limits;
use crate::batch::producer::Producer;
use crate::batch::writer::Writer;
use crate::batch::{Failure, Incomplete, Report};
use crate::internal::lock;
use crate::{AfterSdk, Breaker, Budget, CancellationToken, Cause, Class, Deadline, Policy};

const DAY: Duration = Duration::from_secs(86_400);

#[test]
fn every_report_matches_what_was_applied() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().expect(name));
    let first = setting("RELENT_FIRST_SEED", 0);
    for seed in first..first + setting("RELENT_SCHEDULES", 3_000) {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let run = async { timeout(DAY * 2, run(&mut SmallRng::seed_from_u64(seed))).await.expect("it hung") };
        assert!(catch_unwind(AssertUnwindSafe(|| runtime.block_on(run))).is_ok(), "seed {seed}");
    }
}

fn pick<T: Copy>(rng: &mut SmallRng, choices: &[T]) -> T {
    *choices.choose(rng).unwrap()
}

fn input(rng: &mut SmallRng) -> Vec<Item> {
    let (keys, flawed, most) =
        (pick(rng, &[0, 1, 4, 200]), pick(rng, &[0.0, 0.0, 0.1]), pick(rng, &[3, 20, 120]));
    let flaws = [Flaw::Adapter, Flaw::ServiceForTheEntry, Flaw::ServiceForTheRequest, Flaw::ServiceVaguely];
    let count = rng.random_range(0..=most);
    let item = |index| Item {
        index,
        key: (keys > 0).then(|| rng.random_range(0..keys)),
        bytes: pick(rng, &[0, 1, 1, 40]),
        cost: pick(rng, &[0.0, 1.0, 1.0, 30.0]),
        flaw: rng.random_bool(flawed).then(|| pick(rng, &flaws)),
    };
    (0..count).map(item).collect()
}

fn service(rng: &mut SmallRng, limits: Limits) -> Fake {
    let (accidents, refusals) = (pick(rng, &[0.0, 0.1, 0.5]), pick(rng, &[0.0, 0.1, 0.6]));
    let mut rng = SmallRng::seed_from_u64(rng.random());
    let (mut left_of_outage, classes) =
        (0, [Class::Throttled, Class::Throttled, Class::Transient, Class::MayHaveApplied]);
    Fake::new(limits, move |items| {
        let rng = &mut rng;
        let behaviour = match rng.random_range(0..20) {
            _ if left_of_outage > 0 => (Behaviour::Fail(Class::Transient), left_of_outage -= 1).0,
            _ if !rng.random_bool(accidents) => {
                let class = |rng: &mut SmallRng| {
                    if rng.random_bool(0.03) { Class::Permanent } else { pick(rng, &classes) }
                };
                Behaviour::Entries(
                    items.iter().map(|_| rng.random_bool(refusals).then(|| class(rng))).collect(),
                )
            }
            0 => Behaviour::Fail(Class::Permanent),
            1 => Behaviour::Hang,
            2 => Behaviour::DropLastResult,
            3 => Behaviour::AddResult,
            4 => (Behaviour::Fail(Class::Transient), left_of_outage = pick(rng, &[5, 30, 200])).0,
            5..9 => Behaviour::LoseReply,
            _ => Behaviour::Fail(pick(rng, &classes)),
        };
        (Duration::from_millis(pick(rng, &[0, 5, 5, 80])), behaviour)
    })
}

fn with_limits(mut writer: Writer<Fake>, rng: &mut SmallRng) -> Writer<Fake> {
    let moment =
        |rng: &mut SmallRng| rng.random_bool(0.15).then(|| Duration::from_millis(rng.random_range(0..900)));
    if let Some(limit) = moment(rng) {
        writer = writer.deadline(Deadline::after(limit));
    }
    if let Some(delay) = moment(rng) {
        let signal = CancellationToken::new();
        writer = writer.cancel_on(signal.clone());
        tokio::spawn(async move {
            sleep(delay).await;
            signal.cancel();
        });
    }
    match rng.random_range(0..10) {
        0 => writer.budget(Budget::new(pick(rng, &[0, 5]))),
        1 => writer.breaker(Breaker::builder().min_calls(3).build().unwrap()),
        2 => writer.max_rate(200),
        3 => writer.max_invalid(2),
        _ => writer,
    }
}

async fn run(rng: &mut SmallRng) {
    let (input, max_attempts) = (input(rng), pick(rng, &[1, 2, 5, 20]));
    let limits = Limits::new("Fake", pick(rng, &[1, 4, 25])).max_bytes(pick(rng, &[50, 10_000]));
    let limits = limits.idempotent(rng.random_bool(0.7));
    let limits = if rng.random() { limits.invalid_is_final() } else { limits };
    let policy = Policy::builder().max_attempts(max_attempts).seed(rng.random());
    let policy = if rng.random_bool(0.3) {
        policy.after_sdk(pick(rng, &[AfterSdk::Stop, AfterSdk::RetryTransient]))
    } else {
        policy
    };
    let (coalesces, fake) = (rng.random_bool(0.3), service(rng, limits.clone()));
    let (log, outputs, sunk) =
        (fake.log.clone(), Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(Vec::new())));
    let (seen, sink_takes, in_sink) = (outputs.clone(), pick(rng, &[2, usize::MAX]), sunk.clone());
    let sink = move |failure| {
        let sunk = in_sink.clone();
        async move {
            sleep(Duration::from_millis(2)).await;
            let mut sunk = lock(&sunk);
            (sunk.len() < sink_takes).then(|| sunk.push(failure)).ok_or("the sink is full")
        }
    };
    let writer = with_limits(Writer::new(fake), rng)
        .policy(policy.build().unwrap())
        .coalesce(coalesces)
        .max_in_flight(pick(rng, &[1, 3, 128]))
        .max_buffered(pick(rng, &[1, 10, 1_000]), pick(rng, &[60, 1 << 20]))
        .on_output(move |index, output| lock(&seen).push((index, output)));
    let writer = if rng.random() { writer.dead_letter(sink.clone()) } else { writer };

    let (outcome, pulled, is_producer) = match rng.random_range(0..3) {
        0 => (writer.write_all(input.clone()).await, input.len(), false),
        1 => {
            let mut source = stream::iter(input.clone());
            (writer.write_stream(&mut source).await, input.len() - source.count().await, false)
        }
        _ => {
            let (producer, mut receipts) = (Producer::spawn(writer, sink).unwrap(), Vec::new());
            for item in &input {
                let Ok(receipt) = producer.send(item.clone()).await else { break };
                receipts.push(receipt);
            }
            let (flushed, outcome) = (producer.flush().await, producer.shutdown(Deadline::after(DAY)).await);
            assert_eq!(flushed.is_ok(), outcome.as_ref().err().is_none_or(|it| it.failures().is_empty()));
            let pulled = receipts.len();
            for (index, receipt) in receipts.into_iter().enumerate() {
                assert_eq!(receipt.await.ok(), lock(&outputs).iter().find(|it| it.0 == index).map(|it| it.1));
            }
            (outcome, pulled, true)
        }
    };
    let checks =
        Checks { input: &input[..pulled], limits, max_attempts, coalesces, is_producer, log: &lock(&log) };
    checks.check_requests();
    checks.check_account(&outcome, &lock(&sunk), &lock(&outputs));
}

struct Checks<'a> {
    input: &'a [Item],
    limits: Limits,
    max_attempts: u32,
    coalesces: bool,
    is_producer: bool,
    log: &'a Log,
}

impl Checks<'_> {
    fn times(list: &[usize], index: usize) -> usize {
        list.iter().filter(|other| **other == index).count()
    }

    fn check_requests(&self) {
        for request in &self.log.requests {
            assert!((1..=self.limits.max_entries).contains(&request.len()));
            assert!(request.iter().map(|item| item.bytes).sum::<usize>() <= self.limits.max_bytes);
            let mut keys = HashSet::new();
            assert!(
                request.iter().filter_map(|item| item.key).all(|key| keys.insert(key)),
                "a key came twice"
            );
            assert!(request.iter().all(|item| item.flaw != Some(Flaw::Adapter)));
        }
        let mut latest = HashMap::new();
        for item in self.log.applied.iter().map(|index| &self.input[*index]).filter(|item| item.key.is_some())
        {
            assert!(
                latest.insert(item.key, item.index) <= Some(item.index),
                "entry {} was overtaken",
                item.index
            );
        }
        for index in 0..self.input.len() {
            assert!(Self::times(&self.log.attempted, index) <= self.max_attempts as usize);
            assert!(self.limits.idempotent || Self::times(&self.log.applied, index) <= 1);
        }
    }

    fn check_account(
        &self,
        outcome: &Result<Report, Incomplete<Item>>,
        sunk: &[Failure<Item>],
        outputs: &[(usize, usize)],
    ) {
        let report = outcome.as_ref().unwrap_or_else(|incomplete| incomplete.report());
        let returned = outcome.as_ref().err().map_or(&[][..], Incomplete::failures);
        let failures: BTreeMap<_, _> =
            sunk.iter().chain(returned).map(|failure| (failure.index(), failure)).collect();
        let mut settled: Vec<_> =
            sunk.iter().chain(returned).map(Failure::index).chain(outputs.iter().map(|it| it.0)).collect();
        settled.sort_unstable();
        assert_eq!(settled, Vec::from_iter(0..self.input.len()), "each entry settles exactly once");
        assert_eq!((report.succeeded(), report.failed()), (outputs.len() as u64, failures.len() as u64));
        assert_eq!(
            (report.dead_lettered(), report.requests()),
            (sunk.len() as u64, self.log.requests.len() as u64)
        );
        assert_eq!(report.checkpoint(), returned.first().map_or(self.input.len(), Failure::index));
        assert!(outcome.is_err() || failures.is_empty());
        let stored_twice =
            (0..self.input.len()).filter(|index| Self::times(&self.log.applied, *index) > 1).count();
        assert!(report.maybe_duplicated() >= stored_twice as u64);

        for &(index, stand_in) in outputs {
            let is_coalesced =
                self.coalesces && stand_in > index && self.input[index].key == self.input[stand_in].key;
            assert!(
                self.log.applied.contains(&stand_in) && (stand_in == index || is_coalesced),
                "{index} was lost"
            );
        }
        for (&index, failure) in &failures {
            let item = &self.input[index];
            assert_eq!(failure.item(), item);
            assert!(failure.may_have_applied() || !self.log.applied.contains(&index), "{failure}");
            assert!(failure.cause() != Cause::Invalid || item.flaw.is_some(), "{failure}");
            let may_be_passed =
                self.is_producer || failure.cause() == Cause::Invalid && !self.limits.invalid_blocks_key;
            let overtakes =
                |other: &usize| *other > index && item.key.is_some() && self.input[*other].key == item.key;
            assert!(
                may_be_passed || self.coalesces || !self.log.applied.iter().any(overtakes),
                "{failure} was overtaken"
            );
        }
    }
}
