//! One random schedule.

use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use aws_config::SdkConfig;
use aws_config::retry::RetryConfig;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use relent::{AfterSdk, Jitter, Policy};
use relent_testkit::{Fault, Faults, Wire};

use crate::support::*;

pub const ROUND_TRIP: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Put,
    Delete,
    /// relent can see that it is invalid.
    Malformed,
    /// Only the service can.
    Unacceptable,
}

#[derive(Debug, Clone)]
pub struct Plan {
    pub seed: u64,
    pub max_attempts: u32,
    pub sdk_attempts: u32,
    pub deadline: Option<Duration>,
    pub cancel_after: Option<Duration>,
    pub budget: Option<u32>,
    pub capacity: Option<u32>,
    pub max_in_flight: usize,
    /// Streams the input, holding this many entries.
    pub buffer: Option<usize>,
    /// Has a sink, which fails after this many letters.
    pub sink_takes: Option<usize>,
    pub denies_look_ups: bool,
    /// Coalescing for DynamoDB, and no order for Kinesis.
    pub variant: bool,
    pub refusals: f64,
    pub accidents: f64,
    /// The share of requests for credentials that fail.
    pub credential_faults: f64,
    pub outage: Option<(Range<Duration>, Fault)>,
    pub has_breaker: bool,
    /// DynamoDB's writes go to this many.
    pub tables: usize,
    /// Each entry's key, from 1, and kind.
    pub entries: Vec<(usize, Kind)>,
}

impl Plan {
    pub fn new(seed: u64, sizes: &[usize]) -> Self {
        let rng = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
        let (keys, invalid) = (pick(rng, &[1, 4, 30, 10_000]), pick(rng, &[0.0, 0.0, 0.04]));
        let count = pick(rng, sizes);
        let count = rng.random_range(0..=count);
        let mut entry = || {
            let kinds = match rng.random_bool(invalid) {
                true => [Kind::Malformed, Kind::Unacceptable, Kind::Unacceptable],
                false => [Kind::Put, Kind::Put, Kind::Delete],
            };
            (rng.random_range(1..=keys), pick(rng, &kinds))
        };
        let entries = (0..count).map(|_| entry()).collect();
        let moment = |rng: &mut Xoshiro256PlusPlus| {
            let limit = pick(rng, &[40, 400, 4_000]);
            rng.random_bool(0.2).then(|| ms(rng.random_range(0..limit)))
        };
        Self {
            seed,
            entries,
            max_attempts: pick(rng, &[1, 2, 3, 6, 20]),
            sdk_attempts: pick(rng, &[1, 3, 5]),
            deadline: moment(rng),
            cancel_after: moment(rng),
            budget: pick(rng, &[None, None, None, Some(0), Some(6)]),
            capacity: pick(rng, &[None, None, Some(15)]),
            max_in_flight: pick(rng, &[1, 3, 128]),
            buffer: pick(rng, &[None, None, Some(1), Some(10), Some(60)]),
            sink_takes: pick(rng, &[None, None, Some(2), Some(usize::MAX)]),
            denies_look_ups: rng.random_bool(0.25),
            variant: rng.random_bool(0.3),
            refusals: pick(rng, &[0.0, 0.1, 0.5]),
            accidents: pick(rng, &[0.0, 0.1, 0.4]),
            credential_faults: pick(rng, &[0.0, 0.0, 0.0, 0.15]),
            outage: rng.random_bool(0.3).then(|| {
                let start = ms(pick(rng, &[0, 12, 40, 300]));
                let faults = [
                    Fault::ServerError,
                    Fault::RefuseConnection,
                    Fault::reply(200, "<html>"),
                    Fault::code("ExpiredTokenException"),
                    Fault::code("ValidationException"),
                ];
                (
                    start..start + ms(pick(rng, &[200, 3_000, 20_000, 500_000])),
                    faults.choose(rng).unwrap().clone(),
                )
            }),
            has_breaker: rng.random_bool(0.15),
            tables: pick(rng, &[1, 1, 3]),
        }
    }

    pub fn policy(&self) -> Policy {
        let rng = &mut Xoshiro256PlusPlus::seed_from_u64(!self.seed);
        let policy = Policy::builder().max_attempts(self.max_attempts).seed(self.seed);
        let policy =
            policy.jitter(pick(rng, &[Jitter::Full, Jitter::Equal, Jitter::Decorrelated, Jitter::None]));
        let after_sdk = pick(rng, &[AfterSdk::Stop, AfterSdk::RetryThrottles, AfterSdk::RetryTransient]);
        if rng.random_bool(0.4) { policy.after_sdk(after_sdk) } else { policy }.build().unwrap()
    }

    pub fn config(&self, wire: &Wire) -> SdkConfig {
        let (rng, share) =
            (Mutex::new(Xoshiro256PlusPlus::seed_from_u64(self.seed << 16)), self.credential_faults);
        with_credentials(wire, move || rng.lock().unwrap().random_bool(share).then_some(ms(2)))
    }

    /// Whether a request can fail as a whole.
    pub fn is_rough(&self) -> bool {
        self.accidents + self.credential_faults > 0.0 || self.capacity.is_some() || self.outage.is_some()
    }

    /// Without jitter, which the SDK draws from a generator that cannot be seeded.
    pub fn sdk_retries(&self) -> RetryConfig {
        RetryConfig::standard().with_max_attempts(self.sdk_attempts).with_use_static_exponential_base(true)
    }

    pub fn faults(&self) -> Faults {
        let (mut rng, share) = (Xoshiro256PlusPlus::seed_from_u64(self.seed << 32), self.accidents);
        let accidents = Faults::from_fn(move |request| {
            if !rng.random_bool(share) {
                return Fault::None;
            }
            let positions = (0..request.entry_count()).filter(|_| rng.random_bool(0.3)).collect();
            match rng.random_range(0..26) {
                0 => Fault::code("AccessDeniedException"),
                1 => Fault::reply(200, "<html>"),
                2 => Fault::Hang,
                3..5 => Fault::RefuseConnection,
                5..8 => Fault::ServerError,
                8..11 => Fault::LoseReply,
                11..13 => Fault::ApplyLate(ms(rng.random_range(1..2_000))),
                13..17 if !request.operation().starts_with("Batch") => {
                    Fault::FailRecords { positions, stored: rng.random() }
                }
                20 => Fault::reply(200, pick(&mut rng, &["", "{}", r#"{"Records":["#])),
                21 => Fault::reply(pick(&mut rng, &[204, 408, 520]), ""),
                22 => Fault::code(pick(&mut rng, &["ExpiredTokenException", "InvalidSignatureException"])),
                _ => Fault::Throttle,
            }
        });
        self.outage().or(accidents).or(Faults::share_of_entries(self.refusals, self.seed))
    }

    pub fn outage(&self) -> Faults {
        self.outage.clone().map_or(Faults::none(), |(span, fault)| Faults::during(span, fault))
    }

    pub fn is_valid(&self, index: usize) -> bool {
        matches!(self.entries[index].1, Kind::Put | Kind::Delete)
    }
}

fn pick<T: Copy>(rng: &mut Xoshiro256PlusPlus, choices: &[T]) -> T {
    *choices.choose(rng).unwrap()
}
