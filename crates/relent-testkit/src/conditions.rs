//! Seeded, random conditions for a load test: how the service behaves, and what is sent to it.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::{Capacity, Fault, Faults, Limiter, Wire};

/// Bounds on a load, so that a thousand can be simulated within an hour.
const MAX_ENTRIES: f64 = 650_000.0;
const MAX_KIB: f64 = 150_000.0;

/// One random service and load, the same for the same seed and release. `Display` describes it.
///
/// | | Range |
/// |---|---|
/// | Capacity | 5 to 40,000 units a second, evenly on a log scale: a bucket 1 to 300 s deep, windows, routers, an index that falls behind, partitions that split, or a stream's shards |
/// | Round trip | 2 to 50 ms (70%), to 300 ms (22%), to 2 s (8%). In a quarter, 1 to 3% of requests take 3 to 10 times as long |
/// | Trouble, in 55% | One of: a closure of 0.2 to 30 s, such closures 3 to 15 s apart, closures of 0.2 to 2 s that are 0.3 to 3 s apart, a step in capacity, an outage of 0.2 to 20 s, hung requests, 2 to 30% of entries throttled at any rate |
/// | Keys | Distinct (60%), skewed or sorted |
/// | Entries | About 100 bytes (75%), or up to 300 KiB |
/// | Senders | One run (70%), many small runs on one writer, or 2 to 32 independent writers |
/// | Size | What the capacity takes in 15 to 60 s, or in 50 round trips if that is longer |
#[derive(Debug, Clone)]
pub struct Conditions {
    seed: u64,
    limiter: Limiter,
    shards: Option<u32>,
    round_trip: Duration,
    slow_tail: Option<(f64, f64)>,
    failure: Option<(Range<Duration>, Fault)>,
    background: f64,
    keys: Keys,
    entries: usize,
    entry_kib: usize,
    senders: Senders,
    description: Vec<String>,
}

#[derive(Debug, Clone, Copy)]
enum Keys {
    Distinct,
    /// 1,000 keys, the nth of them 1/n times as common as the first.
    Skewed,
    /// So many keys, one after another.
    Sorted(usize),
}

/// Who sends the entries of some [`Conditions`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Senders {
    /// This many writers that know nothing of each other, each with one run of an equal part.
    Writers(usize),
    /// Many runs on one writer.
    SmallRuns {
        /// The entries in each.
        entries: usize,
        /// How many are under way at a time.
        at_a_time: usize,
    },
}

struct Dice(Xoshiro256PlusPlus);

impl Dice {
    /// Evenly on a log scale.
    fn between(&mut self, low: f64, high: f64) -> f64 {
        low * (high / low).powf(self.0.random())
    }

    fn percent(&mut self) -> u32 {
        self.0.random_range(0..100)
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.0).expect("there are choices").clone()
    }
}

fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

impl Conditions {
    /// Draws the conditions for `seed`.
    pub fn generate(seed: u64) -> Self {
        let dice = &mut Dice(Xoshiro256PlusPlus::seed_from_u64(seed));
        let rate = dice.between(5.0, 40_000.0).round();
        let round_trip = match dice.percent() {
            0..70 => dice.between(0.002, 0.05),
            70..92 => dice.between(0.05, 0.3),
            _ => dice.between(0.3, 2.0),
        };
        let length = dice.between(15.0, 60.0).max(round_trip * 50.0).min(MAX_ENTRIES / rate).max(15.0);
        let is_large = dice.percent() < 25 && rate >= 40.0 && rate * length <= MAX_KIB;
        let mut conditions = Self {
            seed,
            limiter: Limiter::new(),
            shards: None,
            // The wire's timer counts whole milliseconds each way.
            round_trip: Duration::from_millis((round_trip * 500.0).round() as u64 * 2),
            slow_tail: (dice.percent() < 25).then(|| (dice.between(0.01, 0.03), dice.between(3.0, 10.0))),
            failure: None,
            background: 0.0,
            keys: match dice.percent() {
                0..60 => Keys::Distinct,
                60..80 => Keys::Skewed,
                _ => Keys::Sorted(dice.between(4.0, 400.0) as usize),
            },
            entries: 0,
            entry_kib: if is_large { dice.between(2.0, (rate / 20.0).min(300.0)) as usize } else { 0 },
            senders: Senders::Writers(1),
            description: Vec::new(),
        };
        let trouble = dice.percent();
        let step = (20..30)
            .contains(&trouble)
            .then(|| (length * dice.between(0.2, 0.6), dice.pick(&[0.1, 0.3, 3.0, 8.0])));
        let units = conditions.draw_capacity(dice, rate, length, step);
        conditions.entries = (units.min(if is_large { MAX_KIB * 2.0 } else { MAX_ENTRIES * 1.1 })
            / conditions.units()) as usize;
        conditions.draw_trouble(dice, trouble, length);
        conditions.draw_senders(dice);
        conditions
    }

    /// Sets up `wire` for the batch `operation`. DynamoDB items must have their partition key in `pk`.
    pub fn apply(&self, wire: &Wire, operation: &str) {
        wire.limit(operation, self.limiter.clone());
        wire.set_round_trip(self.round_trip);
        self.slow_tail.inspect(|(share, factor)| wire.set_slow_tail(*share, *factor, self.seed));
        let failure =
            self.failure.clone().map_or(Faults::none(), |(span, fault)| Faults::during(span, fault));
        wire.inject(operation, failure.or(Faults::share_of_entries(self.background, self.seed)));
    }

    /// If the service is a stream, its shards, which the simulator must be given. Otherwise it is a table.
    pub fn shards(&self) -> Option<u32> {
        self.shards
    }

    /// Each entry's partition key, in input order.
    pub fn partition_keys(&self) -> Vec<String> {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(!self.seed);
        let key = |index: usize| match self.keys {
            Keys::Distinct => index,
            Keys::Skewed => 1_000f64.powf(rng.random()) as usize,
            Keys::Sorted(keys) => index * keys / self.entries,
        };
        (0..self.entries).map(key).map(|key| format!("k{key}")).collect()
    }

    /// The bytes of data in each entry. With keys of up to 40 bytes, it costs [`units`](Self::units).
    pub fn payload_bytes(&self) -> usize {
        (self.entry_kib * 1024).max(140) - 40
    }

    /// What each entry costs.
    pub fn units(&self) -> f64 {
        self.entry_kib.max(1) as f64
    }

    /// Who sends the entries.
    pub fn senders(&self) -> Senders {
        self.senders
    }

    /// The service's limits, before anything is sent.
    pub fn limiter(&self) -> Limiter {
        self.limiter.clone()
    }

    /// The usual round trip.
    pub fn round_trip(&self) -> Duration {
        self.round_trip
    }

    /// When requests fail or hang, and how.
    pub fn failure(&self) -> Option<&(Range<Duration>, Fault)> {
        self.failure.as_ref()
    }

    /// The share of entries that is throttled at any rate.
    pub fn background(&self) -> f64 {
        self.background
    }

    /// Returns the units that the capacity takes in `length` seconds.
    fn draw_capacity(&mut self, dice: &mut Dice, rate: f64, length: f64, step: Option<(f64, f64)>) -> f64 {
        let (kind, overdraws, second) = (dice.percent(), dice.percent() < 25, seconds(1.0));
        let finish = |capacity: Capacity, rate: f64| {
            let capacity = if overdraws { capacity.with_overdraft() } else { capacity };
            step.into_iter()
                .fold(capacity, |capacity, (at, factor)| capacity.then(seconds(at), (rate * factor).max(5.0)))
        };
        let each = (rate / 1_000.0).ceil();
        let each = (each as u32, rate / each);
        // No more is saved up than the load can be large for.
        let most_saved = (if self.entry_kib > 0 { MAX_KIB } else { MAX_ENTRIES } / rate - length).max(1.0);
        let table = Limiter::new().each_key("pk", Capacity::bucket(1_000.0, second));
        let table = if matches!(self.keys, Keys::Distinct) { Limiter::new() } else { table };
        let (mut saved, name) = (1.0, format!("{rate}/s"));
        // No stream is as small as the smallest tables.
        let kind = if kind >= 80 && rate < 500.0 { (kind - 80) * 4 } else { kind };
        let (limiter, shape) = match kind {
            0..25 => (table.total(finish(Capacity::bucket(rate, second), rate)), "bucket of 1 s".to_owned()),
            25..50 => {
                let (depth, share) = (dice.between(1.0, 300.0), dice.pick(&[0.0, 0.5, 1.0]));
                saved = (depth * share).min(most_saved);
                let bucket = Capacity::bucket(rate, seconds(depth)).starting_at(saved / depth);
                (table.total(finish(bucket, rate)), format!("bucket of {depth:.0} s holding {saved:.0} s"))
            }
            50..60 => (table.total(finish(Capacity::windows(rate, second), rate)), "windows".to_owned()),
            60..70 => {
                let (count, refill) = (dice.between(2.0, 9.0) as usize, dice.between(1.0, 5.0));
                saved = refill;
                let routers = Capacity::routers(rate, count, seconds(refill));
                (table.total(finish(routers, rate)), format!("{count} routers refilled every {refill:.1} s"))
            }
            70..75 => {
                saved = dice.between(10.0, 300.0).min(most_saved);
                let table = table.total(Capacity::bucket(rate * 20.0, second));
                (table.index(rate, seconds(saved)), format!("index with a backlog of {saved:.0} s"))
            }
            75..80 => {
                let table = table.partitions("pk", each.0, finish(Capacity::bucket(each.1, second), each.1));
                saved = length * 0.4;
                (table.splitting_after(seconds(length * 0.6)), format!("{} partitions that split", each.0))
            }
            _ => {
                let (shard, name) = dice.pick(&[
                    (Capacity::bucket(each.1, second), "buckets"),
                    (Capacity::windows(each.1, second), "windows"),
                ]);
                self.shards = Some(each.0);
                (
                    Limiter::new().partitions("", each.0, finish(shard, each.1)),
                    format!("{} shards, {name}", each.0),
                )
            }
        };
        self.limiter = limiter;
        self.description.extend([name, shape].into_iter().chain(overdraws.then(|| "overdraft".to_owned())));
        let (at, factor) = step.filter(|_| !(70..75).contains(&kind)).unwrap_or((length, 1.0));
        self.description.extend((factor != 1.0).then(|| format!("× {factor} at {at:.0} s")));
        rate * (saved + at) + (rate * factor).max(5.0) * (length - at + 1.0)
    }

    fn draw_trouble(&mut self, dice: &mut Dice, kind: u32, length: f64) {
        // A run that has never been answered does not wait out an outage, so trouble starts after the first reply.
        let start = (length * dice.between(0.1, 0.8)).max(self.round_trip.as_secs_f64() * 3.0);
        let span = |length: f64| seconds(start)..seconds(start + length);
        let description = match kind {
            0..10 => {
                let closed = dice.between(0.2, 30.0);
                self.limiter = self.limiter().closed(seconds(start), seconds(closed), None);
                format!("closed for {closed:.1} s at {start:.0} s")
            }
            10..20 => {
                let closed = dice.between(0.2, 30.0);
                let (start, period) = (start / 4.0, closed + dice.between(3.0, 15.0));
                self.limiter = self.limiter().closed(seconds(start), seconds(closed), Some(seconds(period)));
                format!("closed for {closed:.1} s in every {period:.1}")
            }
            30..38 => {
                let (lasts, fault) =
                    (dice.between(0.2, 20.0), dice.pick(&[Fault::ServerError, Fault::RefuseConnection]));
                self.failure = Some((span(lasts), fault.clone()));
                format!("{fault:?} for {lasts:.1} s at {start:.0} s")
            }
            38..42 => {
                let lasts = dice.between(0.1, 0.5);
                self.failure = Some((span(lasts), Fault::Hang));
                format!("requests hang for {lasts:.1} s at {start:.0} s")
            }
            42..50 => {
                self.background = dice.between(0.02, 0.3);
                format!("{:.0}% throttled at any rate", self.background * 100.0)
            }
            50..55 => {
                let closed = dice.between(0.2, 2.0);
                let (start, period) = (start / 4.0, closed + dice.between(0.3, 3.0));
                self.limiter = self.limiter().closed(seconds(start), seconds(closed), Some(seconds(period)));
                format!("often closed, for {closed:.2} s in {period:.2}")
            }
            _ => return,
        };
        self.description.push(description);
    }

    fn draw_senders(&mut self, dice: &mut Dice) {
        // A run that begins during an outage has never been answered, and so fails by design.
        let has_outage = self.failure.as_ref().is_some_and(|(_, fault)| *fault != Fault::Hang);
        self.senders = match dice.percent() {
            0..15 if !has_outage && self.entries <= 150_000 => Senders::SmallRuns {
                entries: dice.between(3.0, 26.0) as usize,
                at_a_time: dice.between(64.0, 3_000.0) as usize,
            },
            // Each has at least twenty requests' worth, or there would be nothing to pace.
            15..30 => Senders::Writers(
                (dice.between(2.0, 33.0) as usize).min(self.entries / self.request_entries() / 20).max(1),
            ),
            _ => Senders::Writers(1),
        };
    }

    fn request_entries(&self) -> usize {
        (if self.shards.is_some() { 500 } else { 25 } / self.entry_kib.max(1)).max(1)
    }
}

impl fmt::Display for Conditions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {:?}", self.description.join(", "), self.round_trip)?;
        self.slow_tail.iter().try_for_each(|(_, factor)| write!(f, " with a tail of × {factor:.0}"))?;
        write!(
            f,
            "; {} entries of {} units, {:?} keys, {:?}",
            self.entries,
            self.units(),
            self.keys,
            self.senders
        )
    }
}
