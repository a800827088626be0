//! How fast to send. docs/design.md explains the method.
//!
//! A [`Pacer`] belongs to a table, shard or hot key, and not to a run. It is a `controller` that finds the rate,
//! with a queue of `turns` for the runs that wait on it.

mod ceiling;
mod controller;
mod hot_keys;
mod request_cost;
mod turns;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::time::Instant;

pub(super) use self::ceiling::Ceiling;
pub(super) use self::controller::Allowance;
use self::controller::Controller;
use self::hot_keys::{HeavyKeys, KeyWatch};
pub(super) use self::hot_keys::{HotKeys, KeySampler};
pub(super) use self::request_cost::{Fate, RequestCost};
use self::turns::Turns;
pub(super) use self::turns::{Place, Waker};
use super::api::Limits;
use crate::internal::lock;

/// At this share of throttles by chance, one entry in 8,000 is throttled three times in a row.
const NOTABLE_BACKGROUND: f64 = 0.05;

#[derive(Clone)]
pub(super) struct Pacer(Arc<Mutex<State>>);

struct State {
    controller: Controller,
    turns: Turns,
    keys: KeyWatch,
    heavy_keys: HeavyKeys,
    /// When the service last accepted or throttled something, for any run.
    answered_at: Option<Instant>,
}

/// What a run has to send.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    /// The cost of its next request, if nothing held it back.
    pub(super) request: f64,
    /// The cost of all that it is known to have left.
    pub(super) load: f64,
    /// The calls that it may start before one ends. There is at least one.
    pub(super) free_calls: f64,
}

impl Pacer {
    fn new(controller: Controller) -> Self {
        let (turns, keys, heavy_keys) = Default::default();
        Self(Arc::new(Mutex::new(State { controller, turns, keys, heavy_keys, answered_at: None })))
    }

    /// What a run may send in its next request. If that is too little, it gets a place in the queue.
    pub(super) fn ask(&self, demand: Demand, place: &mut Place, waker: &Waker, now: Instant) -> Allowance {
        let State { controller, turns, .. } = &mut *lock(&self.0);
        controller.expect_load(demand.load);
        let allowance = turns.ask(place, waker, now, || controller.allowance(demand.request, now));
        Allowance { cost: controller.request_cost(allowance.cost, demand, now), ..allowance }
    }

    pub(super) fn leave(&self, place: &mut Place, now: Instant) {
        if place.is_taken() {
            lock(&self.0).turns.leave(place, now);
        }
    }

    /// Whether the service is throttling everything.
    pub(super) fn is_closed(&self) -> bool {
        lock(&self.0).controller.is_closed()
    }

    /// Whether the service throttles a share of entries at any rate, and enough to give some a long backoff.
    pub(super) fn throttles_by_chance(&self) -> bool {
        self.background_share() >= NOTABLE_BACKGROUND
    }

    /// Whether other runs are using it now.
    pub(super) fn is_busy(&self) -> bool {
        let state = lock(&self.0);
        state.turns.len() > 0 || state.controller.has_requests_in_flight()
    }

    pub(super) fn waiting_runs(&self) -> usize {
        lock(&self.0).turns.len()
    }

    /// The partition keys of this table that have pacers of their own.
    pub(super) fn hot_keys(&self) -> HotKeys {
        lock(&self.0).keys.hot()
    }

    /// Takes in a new entry that stands for this much `cost`. A key that has much of the input gets a pacer, at the rate
    /// that a partition is documented to take.
    pub(super) fn sample_key(
        &self,
        partition: u64,
        cost: f64,
        name: impl FnOnce() -> Option<String>,
        limits: &Limits,
        now: Instant,
    ) {
        let State { controller, keys, heavy_keys, .. } = &mut *lock(&self.0);
        if !heavy_keys.record(partition, cost, limits.partition_rate) {
            return;
        }
        // Until now no key had a pacer, so a rate this high may be this key's limit, with nothing left of its burst.
        let held_up_table = keys.hot().is_empty() && controller.is_near_or_above(limits.partition_rate);
        if held_up_table {
            controller.replace(Controller::new(limits, now));
        }
        let pacer = || match held_up_table {
            true => Self::new(Controller::at_rate(limits, limits.partition_rate, now)),
            false => Self::new(Controller::for_heavy_key(limits, now)),
        };
        keys.add(partition, name, pacer, now);
    }

    /// Takes in one entry of a reply with throttles. A key that is throttled far more than the others gets a pacer.
    pub(super) fn watch_key(
        &self,
        partition: u64,
        throttled: bool,
        name: impl FnOnce() -> Option<String>,
        limits: &Limits,
        now: Instant,
    ) {
        let State { controller, keys, .. } = &mut *lock(&self.0);
        if keys.record(partition, throttled) {
            let rate = controller.rate().unwrap_or(f64::INFINITY).min(limits.partition_rate);
            let pacer = keys.add(partition, name, || Self::new(Controller::new(limits, now)), now);
            pacer
                .iter()
                .for_each(|pacer| lock(&pacer.0).controller.replace(Controller::at_rate(limits, rate, now)));
            controller.forgive_throttles();
        }
    }

    fn background_share(&self) -> f64 {
        lock(&self.0).controller.background_share()
    }

    fn expect_background_of(&self, table: &Self) {
        let share = table.background_share();
        lock(&self.0).controller.expect_background(share);
    }

    fn is_idle(&self, now: Instant) -> bool {
        lock(&self.0).controller.is_idle(now)
    }
}

/// The pacers that a writer and its clones share.
#[derive(Clone, Default)]
pub(super) struct Pacers(Arc<Mutex<HashMap<String, Target>>>);

/// One table or stream.
struct Target {
    whole: Pacer,
    shards: HashMap<String, Pacer>,
}

impl Pacers {
    /// The sum of the rates that have been learned for the tables, or for a stream's shards.
    pub(super) fn rate(&self, now: Instant) -> Option<f64> {
        let rate = |pacer: &Pacer| {
            let controller = &lock(&pacer.0).controller;
            controller.rate().filter(|_| !controller.is_idle(now))
        };
        let sum = |sum: f64, rate: f64| sum + rate;
        let of_target = |Target { whole, shards }: &Target| {
            shards.values().filter_map(rate).reduce(sum).or_else(|| rate(whole))
        };
        lock(&self.0).values().filter_map(of_target).reduce(sum)
    }

    /// `shard` is empty for the table or stream as a whole.
    pub(super) fn get(&self, target: &str, shard: &str, limits: &Limits, now: Instant) -> Pacer {
        let mut targets = lock(&self.0);
        let new = || Target { whole: Pacer::new(Controller::new(limits, now)), shards: HashMap::new() };
        let Target { whole, shards } = targets.entry(target.to_owned()).or_insert_with(new);
        if shard.is_empty() {
            return whole.clone();
        }
        if !shards.contains_key(shard) {
            // Those of closed shards would otherwise pile up.
            shards.retain(|_, pacer| Arc::strong_count(&pacer.0) > 1 || !pacer.is_idle(now));
        }
        let new = || {
            // Shards are looked up under throttling, so they start paced, and no faster than their stream.
            let stream = &lock(&whole.0).controller;
            let stream = Some(stream).filter(|stream| !stream.is_idle(now));
            let rate = stream.and_then(|stream| stream.rate()).unwrap_or(f64::INFINITY);
            let mut shard = Controller::at_rate(limits, rate.min(limits.partition_rate), now);
            shard.expect_background(stream.map_or(0.0, |stream| stream.background_share()));
            Pacer::new(shard)
        };
        shards.entry(shard.to_owned()).or_insert_with(new).clone()
    }
}
