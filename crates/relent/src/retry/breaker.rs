//! Backoff slows one caller. A breaker stops all of them while a dependency is down.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::call::CallRecord;
use super::deadline::later;
use super::error::require;
use crate::internal::lock;
use crate::{Class, InvalidSetting};

/// The window is kept as this many slices, so that memory does not grow with the call rate.
const SLICES: u32 = 10;

/// A circuit breaker, shared by its clones.
///
/// It opens when too large a share of recent calls has failed, and then refuses calls with
/// [`Cause::BreakerOpen`](crate::Cause::BreakerOpen). After a pause it lets a few probes through: the first
/// to succeed closes it, and the first to fail opens it again. A call counts once, however often the SDK
/// tried it. Permanent errors and dropped calls count neither way. A call that its deadline cuts off has failed.
/// So has a throttled single call, but not a throttled batch: see [`count_throttles`](BreakerBuilder::count_throttles).
///
/// ```
/// use relent::{Breaker, Cause, Class, Retry};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let limits = Retry::new().breaker(Breaker::builder().min_calls(3).build()?);
/// let call = || relent::retry(&limits, |_| Class::Transient, async || Err::<(), _>("down"));
/// assert_eq!(call().await.unwrap_err().attempts(), 3);
/// let second = call().await.unwrap_err();
/// assert_eq!((second.cause(), second.attempts()), (Cause::BreakerOpen, 0));
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Breaker {
    settings: BreakerBuilder,
    state: Arc<Mutex<State>>,
}

/// Builds a [`Breaker`].
#[derive(Debug, Clone)]
#[must_use]
pub struct BreakerBuilder {
    failure_share: f64,
    min_calls: u32,
    window: Duration,
    open_for: Duration,
    probes: u32,
    counts_throttles: Option<bool>,
}

impl Default for Breaker {
    fn default() -> Self {
        Self { settings: Self::builder(), state: Arc::default() }
    }
}

impl Breaker {
    /// Starts from the default: half of at least 20 calls in 30 s open it for 10 s, then one probe goes.
    pub fn builder() -> BreakerBuilder {
        let (window, open_for) = (Duration::from_secs(30), Duration::from_secs(10));
        BreakerBuilder {
            failure_share: 0.5,
            min_calls: 20,
            window,
            open_for,
            probes: 1,
            counts_throttles: None,
        }
    }

    /// Whether a call would be refused now.
    pub fn is_open(&self) -> bool {
        self.admit(Instant::now()).is_err()
    }

    /// Whether it is open, and not yet ready for a probe.
    pub(crate) fn is_waiting(&self, now: Instant) -> bool {
        matches!(lock(&self.state).phase, Phase::Open { until, .. } if now < until)
    }

    /// Permission for one call, or the time at which to ask again.
    pub(crate) fn admit(&self, now: Instant) -> Result<Permit, Instant> {
        let mut state = lock(&self.state);
        if let Phase::Open { until, probes } = &mut state.phase {
            if now < *until {
                return Err(*until);
            }
            probes.retain(|began| now - *began < self.settings.open_for);
            if probes.len() >= self.settings.probes as usize {
                return Err(later(now, self.settings.open_for / SLICES));
            }
            probes.push(now);
        }
        let counts_throttles = self.settings.counts_throttles.unwrap_or(true);
        Ok(Permit { breaker: self.clone(), generation: state.generation, began: now, counts_throttles })
    }
}

impl BreakerBuilder {
    /// The share of failed calls, above 0 and up to 1, that opens the breaker.
    pub fn failure_share(self, failure_share: f64) -> Self {
        Self { failure_share, ..self }
    }

    /// The fewest calls in the window on which it may open.
    pub fn min_calls(self, min_calls: u32) -> Self {
        Self { min_calls, ..self }
    }

    /// How long a call is remembered, to within a tenth.
    pub fn window(self, window: Duration) -> Self {
        Self { window, ..self }
    }

    /// How long it refuses all calls before it probes.
    pub fn open_for(self, open_for: Duration) -> Self {
        Self { open_for, ..self }
    }

    /// How many probes may be in flight at once. One that outlasts `open_for` gives up its place, so that a
    /// hung call cannot keep the breaker open.
    pub fn probes(self, probes: u32) -> Self {
        Self { probes, ..self }
    }

    /// Whether a throttled call has failed. With `false`, a service that is only busy never opens the breaker.
    ///
    /// By default a throttled single call has failed. A throttled batch has not, as its run slows down instead.
    pub fn count_throttles(self, counts_throttles: bool) -> Self {
        Self { counts_throttles: Some(counts_throttles), ..self }
    }

    /// # Errors
    ///
    /// If the share is out of range, or any other setting is zero.
    pub fn build(self) -> Result<Breaker, InvalidSetting> {
        let share = self.failure_share;
        require(share > 0.0 && share <= 1.0, "failure_share must be above 0 and at most 1")?;
        require(self.min_calls > 0, "min_calls must be at least 1")?;
        require(self.probes > 0, "probes must be at least 1")?;
        require(!self.window.is_zero(), "window must be above zero")?;
        require(!self.open_for.is_zero(), "open_for must be above zero")?;
        Ok(Breaker { settings: self, state: Arc::default() })
    }
}

/// Permission for one call. If the call is a probe, dropping this lets another probe go.
#[derive(Debug)]
pub(crate) struct Permit {
    breaker: Breaker,
    generation: u64,
    began: Instant,
    counts_throttles: bool,
}

impl Permit {
    pub(crate) fn for_batch(mut self) -> Self {
        self.counts_throttles = self.breaker.settings.counts_throttles.unwrap_or(false);
        self
    }

    /// `failure` is `None` for a success.
    pub(crate) fn record(self, failure: Option<Class>, now: Instant) {
        let settings = &self.breaker.settings;
        let failure = failure.filter(|class| *class != Class::Throttled || self.counts_throttles);
        let mut state = lock(&self.breaker.state);
        // A call from before the last change of phase says nothing about the present one.
        if failure == Some(Class::Permanent) || state.generation != self.generation {
            return;
        }
        let opens = match &mut state.phase {
            Phase::Closed(slices) => {
                if !trips(slices, failure.is_some(), settings, now) {
                    return;
                }
                true
            }
            Phase::Open { .. } => failure.is_some(),
        };
        tracing::info!(open = opens, "circuit breaker changed");
        state.generation += 1;
        state.phase = match opens {
            true => Phase::Open { until: later(now, settings.open_for), probes: Vec::new() },
            false => Phase::default(),
        };
    }

    /// A deadline ended the call. Without this, a service that hangs would never open the breaker.
    pub(crate) fn record_cut_off(self, record: &CallRecord, now: Instant) {
        if record.transmissions > 0 {
            let was_only_throttled = record.throttles == record.transmissions;
            self.record(Some(if was_only_throttled { Class::Throttled } else { Class::MayHaveApplied }), now);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = lock(&self.breaker.state);
        if state.generation == self.generation
            && let Phase::Open { probes, .. } = &mut state.phase
            && let Some(place) = probes.iter().position(|began| *began == self.began)
        {
            probes.swap_remove(place);
        }
    }
}

#[derive(Debug, Default)]
struct State {
    phase: Phase,
    generation: u64,
}

#[derive(Debug)]
enum Phase {
    Closed(VecDeque<Slice>),
    /// With the time at which each probe in flight began.
    Open {
        until: Instant,
        probes: Vec<Instant>,
    },
}

impl Default for Phase {
    fn default() -> Self {
        Self::Closed(VecDeque::new())
    }
}

#[derive(Debug)]
struct Slice {
    start: Instant,
    calls: u64,
    failures: u64,
}

/// Adds one call to the window, and says whether it opens the breaker.
fn trips(slices: &mut VecDeque<Slice>, failed: bool, settings: &BreakerBuilder, now: Instant) -> bool {
    slices.retain(|slice| now - slice.start < settings.window);
    match slices.back_mut() {
        Some(slice) if now - slice.start < settings.window / SLICES => {
            slice.calls += 1;
            slice.failures += u64::from(failed);
        }
        _ => slices.push_back(Slice { start: now, calls: 1, failures: u64::from(failed) }),
    }
    let calls: u64 = slices.iter().map(|slice| slice.calls).sum();
    let failures: u64 = slices.iter().map(|slice| slice.failures).sum();
    failed
        && calls >= u64::from(settings.min_calls)
        && failures as f64 >= settings.failure_share * calls as f64
}
