//! Learns the rate that one table, shard or hot key accepts. docs/design.md explains the method.

mod background;
mod ceiling;
mod hot_keys;
mod request_cost;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use self::background::Background;
pub(super) use self::ceiling::Ceiling;
pub(super) use self::hot_keys::HotKeyDetector;
pub(super) use self::request_cost::RequestCost;
use super::api::Limits;
use crate::internal::lock;
use crate::retry::bucket::Bucket;

/// Seconds of sending that are saved up for one go, so that requests are not tiny. A cut pauses this long.
const QUANTUM: f64 = 0.2;
/// Seconds of unused rate that may be caught up on.
const CREDIT: f64 = 0.6;
/// Seconds that one oversized request can hold up the next.
const MAX_DEBT: f64 = 5.0;
/// The burst, in seconds of capacity, that a service is assumed to allow.
const BURST: f64 = 1.0;
const MIN_RATE: f64 = 1.0;
/// A refusal early in a small run says little, and must not slow it to a crawl.
const MIN_FIRST_RATE: f64 = 100.0;
/// Unless more than this share was refused, which shows a service that is full.
const HEAVY: f64 = 0.5;
const MIN_HEAVY_RATE: f64 = 20.0;
/// The share of the measured capacity at which sending resumes after a cut.
const RESUME: f64 = 0.97;
/// Growth comes in steps that take this many seconds and this many entries, whichever is slower.
const STEP_SECONDS: f64 = 0.1;
const STEP_ENTRIES: f64 = 3.0;
/// But a step takes no more seconds than this.
const SLOWEST_STEP: f64 = 0.4;
/// Every step adds this too, so that the slowest of several writers catches up.
const STEP_UNITS: f64 = 0.2;
/// Growth per step starts gently and accelerates for as long as nothing is refused.
const FIRST_GAIN: f64 = 0.004;
const ACCELERATION: f64 = 1.16;
/// The service's burst hides an overshoot for a while, so faster growth ends in a flood of refusals.
const MAX_GAIN: f64 = 0.12;
/// Growth per step after cuts that proved needless.
const RECOVERY_GAIN: f64 = 0.3;
/// A cut within this many steps of the last shows that one to have been futile.
const CLOSE_STEPS: f64 = 11.0;
/// The share of the accepted rate at which sending then resumes, and the gain with which it recovers.
const FIRM: f64 = 0.75;
const FIRM_GAIN: f64 = 0.01;
/// Seconds of extra pause after a cut, while some refusals are taken for background.
const TEST_PAUSE: f64 = 0.3;
/// A reply this slow suggests a full link or server, so the window stops growing.
const SLOW_REPLY: Duration = Duration::from_secs(1);
/// A service that has accepted nothing for this long is closed rather than slow.
const CLOSED: Duration = Duration::from_secs(3);
/// A rate that has held nothing back for this long is out of date.
const STALE: Duration = Duration::from_secs(15);

/// Something with a capacity of its own.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Domain {
    /// A table or a stream.
    Whole(Arc<str>),
    Shard(Arc<str>),
}

pub(super) type SharedPacer = Arc<Mutex<Pacer>>;

/// The pacers that a writer and its clones share.
#[derive(Clone, Default)]
pub(super) struct Pacers(Arc<Mutex<HashMap<Domain, SharedPacer>>>);

impl Pacers {
    pub(super) fn get(&self, domain: &Domain, limits: &Limits, now: Instant) -> SharedPacer {
        let mut pacers = lock(&self.0);
        if let Some(pacer) = pacers.get(domain) {
            return pacer.clone();
        }
        // Shards are looked up only under throttling, so they start paced, and no faster than their stream.
        let rate = matches!(domain, Domain::Shard(_)).then(|| {
            let streams = pacers.iter().filter(|(domain, _)| matches!(domain, Domain::Whole(_)));
            streams.filter_map(|(_, pacer)| lock(pacer).rate()).fold(limits.partition_rate, f64::min)
        });
        pacers.entry(domain.clone()).or_insert(Pacer::shared(limits, rate, now)).clone()
    }
}

pub(super) struct Pacer {
    start_window: f64,
    /// The cost that may be in flight. Until the first refusal it is the only limit.
    window: f64,
    /// The cost of the latest request. The next is taken to be as large, and must fit the window whole.
    request_cost: f64,
    bucket: Option<Bucket>,
    gain: f64,
    /// Steps of growth since the last cut.
    steps: f64,
    /// The rate to go back to if the latest cuts prove futile.
    rate_before_cuts: f64,
    /// Counts cuts. A refusal of something sent before the last cut is old news.
    generation: u64,
    /// The replies since the rate last changed.
    sample: Tally,
    sample_began: Instant,
    /// When the rate last held something back, or was cut.
    needed_at: Instant,
    /// The last cut, and the cost accepted since.
    since_cut: Option<(Instant, f64)>,
    /// The accepted cost per second, fading over `BURST`, as of an instant.
    recent: (Instant, f64),
    background: Background,
}

/// The pacer's state when a request left.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    generation: u64,
    sent_at: Instant,
    filled_window: bool,
}

#[derive(Default, Clone, Copy)]
pub(super) struct Tally {
    pub(super) entries: f64,
    pub(super) cost: f64,
    pub(super) refused: f64,
    pub(super) refused_cost: f64,
}

impl Tally {
    fn share(self) -> f64 {
        self.refused / self.entries
    }

    fn add(&mut self, other: Self) {
        self.entries += other.entries;
        self.cost += other.cost;
        self.refused += other.refused;
        self.refused_cost += other.refused_cost;
    }
}

/// What a pacer or ceiling allows at one moment.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    /// The cost that a request may take. Its last entry may overdraw it.
    pub(super) cost: f64,
    /// When there is enough to be worth a request. `None` if that takes a reply, not time.
    pub(super) due: Option<Instant>,
}

impl Pacer {
    pub(super) fn shared(limits: &Limits, rate: Option<f64>, now: Instant) -> SharedPacer {
        let mut pacer = Self::new(limits.start_window, now);
        if let Some(rate) = rate {
            pacer.set_rate(rate * RESUME, 0.0, now);
            (pacer.since_cut, pacer.steps) = (Some((now, 0.0)), CLOSE_STEPS);
        }
        Arc::new(Mutex::new(pacer))
    }

    fn new(start_window: f64, now: Instant) -> Self {
        Self {
            start_window,
            window: start_window,
            request_cost: 0.0,
            bucket: None,
            gain: FIRST_GAIN,
            steps: 0.0,
            rate_before_cuts: 0.0,
            generation: 0,
            sample: Tally::default(),
            sample_began: now,
            needed_at: now,
            since_cut: None,
            recent: (now, 0.0),
            background: Background::default(),
        }
    }

    pub(super) fn rate(&self) -> Option<f64> {
        self.bucket.as_ref().map(Bucket::per_second)
    }

    pub(super) fn allowance(&mut self, waiting: f64, in_flight: f64, now: Instant) -> Allowance {
        let idle = now - self.recent.0.max(self.needed_at) > STALE;
        if idle || self.bucket.is_some() && now - self.needed_at > STALE {
            self.start_afresh(now);
        }
        let window = self.window.max(self.rate().unwrap_or(0.0) * SLOW_REPLY.as_secs_f64());
        if in_flight > 0.0 && in_flight + self.request_cost.min(waiting) > window {
            return Allowance { cost: 0.0, due: None };
        }
        let Some(bucket) = &self.bucket else { return Allowance { cost: self.window, due: Some(now) } };
        let cost = bucket.level(now);
        if cost < waiting {
            self.needed_at = now;
        }
        Allowance { cost, due: Some(bucket.ready_at(waiting.min(bucket.per_second() * QUANTUM), now)) }
    }

    /// `in_flight` includes this request.
    pub(super) fn send(&mut self, cost: f64, in_flight: f64, now: Instant) -> Stamp {
        self.request_cost = cost;
        if let Some(bucket) = &mut self.bucket {
            bucket.take(cost.min(bucket.level(now) + bucket.per_second() * MAX_DEBT), now);
        }
        Stamp { generation: self.generation, sent_at: now, filled_window: in_flight * 2.0 >= self.window }
    }

    pub(super) fn observe(&mut self, stamp: Stamp, reply: Tally, now: Instant) {
        let accepted = reply.cost - reply.refused_cost;
        if accepted > 0.0 {
            // A service that was closed may come back with all its capacity at once.
            if now - self.recent.0 > CLOSED && self.rate().is_some_and(|rate| rate <= MIN_RATE * 2.0) {
                self.start_afresh(now);
            }
            self.recent = (now, self.recent_rate(now) + accepted / BURST);
        }
        if let Some((_, total)) = &mut self.since_cut {
            *total += accepted;
        }
        if stamp.filled_window && now - stamp.sent_at < SLOW_REPLY {
            self.window += accepted / 2.0;
        }
        if stamp.generation != self.generation {
            return;
        }
        self.sample.add(reply);
        if self.background.is_exceeded(reply) {
            self.cut(reply, now);
        } else {
            self.grow(now);
        }
    }

    /// A request went unanswered, which too much in flight can cause.
    pub(super) fn shrink_window(&mut self) {
        self.window = (self.window / 2.0).max(self.start_window);
    }

    /// The recent refusals were not about this domain's capacity after all.
    pub(super) fn recover(&mut self) {
        self.gain = RECOVERY_GAIN;
        self.since_cut = None;
        self.generation += 1;
        self.sample = Tally::default();
        self.background = Background::default();
    }

    fn start_afresh(&mut self, now: Instant) {
        *self = Self { generation: self.generation + 1, ..Self::new(self.start_window, now) };
    }

    fn cut(&mut self, reply: Tally, now: Instant) {
        let capacity = self.capacity(now) / (1.0 - self.background.share());
        let mut rate = match self.rate() {
            Some(rate) => capacity.clamp(rate / 8.0, rate) * RESUME,
            None => {
                (capacity * RESUME).max(if reply.share() > HEAVY { MIN_HEAVY_RATE } else { MIN_FIRST_RATE })
            }
        };
        let closely = self.since_cut.is_some() && self.steps < CLOSE_STEPS;
        (self.gain, self.steps) = (FIRST_GAIN, 0.0);
        if self.background.explains_cut(closely) {
            (rate, self.gain, self.steps) = (self.rate_before_cuts.max(rate), RECOVERY_GAIN, CLOSE_STEPS);
        } else if closely {
            // Well under what got through, so that congestion surely ends, and quick to come back.
            (rate, self.gain) = (rate * (1.0 - self.background.share()) * FIRM, FIRM_GAIN);
        } else {
            self.rate_before_cuts = rate;
        }
        // Room in the service's bucket makes for a stretch without congestion, which tests the background share.
        let pause = if self.background.share() > 0.0 && !closely { TEST_PAUSE } else { 0.0 };
        self.set_rate(rate, -rate * pause, now);
        self.generation += 1;
        self.needed_at = now;
        self.since_cut = Some((now, 0.0));
    }

    /// A refusal means that the service's bucket is empty, so what it accepted between two refusals is its
    /// refill. If they are far apart the bucket may have overflowed, and the recent rate is the better guide.
    fn capacity(&self, now: Instant) -> f64 {
        let recent = self.recent_rate(now);
        let Some((cut_at, accepted)) = self.since_cut else { return recent };
        let seconds = (now - cut_at).as_secs_f64().max(0.001);
        // The bucket may have held most of the entry that it refused.
        let refill = (accepted + self.sample.refused_cost / self.sample.refused * 0.75) / seconds;
        if seconds < BURST { refill } else { refill.max(recent * 0.9) }
    }

    fn grow(&mut self, now: Instant) {
        let seconds = (now - self.sample_began).as_secs_f64();
        let steps =
            (seconds / STEP_SECONDS).min((self.sample.entries / STEP_ENTRIES).max(seconds / SLOWEST_STEP));
        if steps < 1.0 {
            return;
        }
        match &self.bucket {
            Some(bucket) if self.needed_at >= self.sample_began => {
                let steps = steps.min(3.0);
                self.steps += steps;
                let rate = bucket.per_second() * (1.0 + self.gain).powf(steps) + STEP_UNITS * steps;
                // A recovery starts above `MAX_GAIN`, and keeps its gain until the next cut.
                self.gain = (self.gain * ACCELERATION.powf(steps)).min(MAX_GAIN).max(self.gain);
                self.set_rate(rate, bucket.level(now), now);
            }
            _ => (self.sample, self.sample_began) = (Tally::default(), now),
        }
    }

    fn set_rate(&mut self, rate: f64, level: f64, now: Instant) {
        let rate = rate.max(MIN_RATE);
        self.bucket = Some(Bucket::new(rate, rate * CREDIT, level, now));
        (self.sample, self.sample_began) = (Tally::default(), now);
    }

    fn recent_rate(&self, now: Instant) -> f64 {
        self.recent.1 * (-(now - self.recent.0).as_secs_f64() / BURST).exp()
    }
}
