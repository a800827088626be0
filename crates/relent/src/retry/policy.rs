//! How often to try and how long to wait: an immutable value that is checked once, when it is built.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::backoff::Backoff;
use super::error::require;
use crate::{Class, InvalidSetting, Jitter};

/// A limit on attempts and a backoff schedule.
///
/// The default makes up to 20 attempts, with full jitter under a ceiling that doubles from 50 ms to 5 s.
///
/// ```
/// use relent::{Jitter, Policy};
///
/// let policy = Policy::builder().max_attempts(4).jitter(Jitter::None).build()?;
/// let millis: Vec<_> = policy.delays().map(|delay| delay.as_millis()).collect();
/// assert_eq!(millis, [50, 100, 200]);
/// # Ok::<(), relent::InvalidSetting>(())
/// ```
#[derive(Debug, Clone)]
pub struct Policy {
    max_attempts: u32,
    pub(crate) backoff: Backoff,
    after_sdk: Option<AfterSdk>,
    attempt_timeout: Option<Duration>,
    max_outage: Duration,
    next_seed: Option<Arc<AtomicU64>>,
}

/// What to do when the SDK has retried a request up to its own limit or quota, and attempts are left.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AfterSdk {
    /// Give up too.
    Stop,
    /// Go on if the request was throttled.
    #[default]
    RetryThrottles,
    /// Go on after server errors, time-outs and broken connections too.
    RetryTransient,
}

impl AfterSdk {
    pub(crate) fn retries(self, class: Class) -> bool {
        match self {
            Self::Stop => false,
            Self::RetryThrottles => class == Class::Throttled,
            Self::RetryTransient => class != Class::Permanent,
        }
    }
}

impl Default for Policy {
    fn default() -> Self {
        let (initial, max) = (Duration::from_millis(50), Duration::from_secs(5));
        Self {
            max_attempts: 20,
            backoff: Backoff { initial, max, multiplier: 2.0, jitter: Jitter::Full },
            after_sdk: None,
            attempt_timeout: None,
            max_outage: Duration::from_secs(30),
            next_seed: None,
        }
    }
}

impl Policy {
    /// Starts from the default.
    pub fn builder() -> PolicyBuilder {
        Self::default().to_builder()
    }

    /// Starts from this policy.
    pub fn to_builder(&self) -> PolicyBuilder {
        PolicyBuilder(self.clone())
    }

    /// The limit on attempts, the first one and the SDK's included.
    pub fn max_attempts(&self) -> u32 {
        self.max_attempts
    }

    /// The ceiling of the first delay.
    pub fn initial_delay(&self) -> Duration {
        self.backoff.initial
    }

    /// The ceiling of every delay.
    pub fn max_delay(&self) -> Duration {
        self.backoff.max
    }

    /// The ceiling's growth per retry.
    pub fn multiplier(&self) -> f64 {
        self.backoff.multiplier
    }

    /// How delays are randomised.
    pub fn jitter(&self) -> Jitter {
        self.backoff.jitter
    }

    /// What happens after the SDK gives up.
    pub fn after_sdk(&self) -> AfterSdk {
        self.after_sdk.unwrap_or_default()
    }

    /// Changes the default of [`after_sdk`](Self::after_sdk), but not a choice that the caller made.
    #[doc(hidden)]
    pub fn or_after_sdk(mut self, default: AfterSdk) -> Self {
        self.after_sdk.get_or_insert(default);
        self
    }

    /// The same for [`attempt_timeout`](Self::attempt_timeout).
    #[doc(hidden)]
    pub fn or_attempt_timeout(mut self, default: Duration) -> Self {
        self.attempt_timeout.get_or_insert(default);
        self
    }

    /// How long a batch run waits for a service that does not answer. `None` if
    /// [`after_sdk`](PolicyBuilder::after_sdk) was set, which then decides.
    pub fn max_outage(&self) -> Option<Duration> {
        self.after_sdk.is_none().then_some(self.max_outage)
    }

    /// The time limit of one attempt, if this policy sets one.
    pub fn attempt_timeout(&self) -> Option<Duration> {
        self.attempt_timeout
    }

    /// The longest that the delay before a retry can be. Retries count from 1.
    pub fn delay_ceiling(&self, retry: u32) -> Duration {
        self.backoff.ceiling(retry)
    }

    /// The longest that the first `retries` delays can be in total.
    pub fn total_delay_ceiling(&self, retries: u32) -> Duration {
        // Past the cap every delay is the same. A schedule that gets there later is overestimated.
        let rising = retries.min(10_000);
        let tail = self.delay_ceiling(retries).saturating_mul(retries - rising);
        (1..=rising).map(|retry| self.delay_ceiling(retry)).fold(tail, Duration::saturating_add)
    }

    /// A fresh draw of the delays between attempts, for a loop of your own.
    pub fn delays(&self) -> impl Iterator<Item = Duration> + Send + use<> {
        let (backoff, mut rng) = (self.backoff, self.rng());
        (1..self.max_attempts).scan(Duration::ZERO, move |previous, retry| {
            *previous = backoff.delay(retry, *previous, rng.random());
            Some(*previous)
        })
    }

    pub(crate) fn at_most(self, attempts: u32) -> Self {
        Self { max_attempts: self.max_attempts.min(attempts), ..self }
    }

    pub(crate) fn rng(&self) -> SmallRng {
        SmallRng::seed_from_u64(match &self.next_seed {
            Some(next) => next.fetch_add(0x9e37_79b9_7f4a_7c15, Ordering::Relaxed),
            None => rand::random(),
        })
    }
}

/// Builds a [`Policy`].
#[derive(Debug, Clone)]
#[must_use]
pub struct PolicyBuilder(Policy);

impl PolicyBuilder {
    /// The limit on attempts, the first one and the SDK's included. Default: 20.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.0.max_attempts = attempts;
        self
    }

    /// The ceiling of the first delay. Default: 50 ms.
    pub fn initial_delay(mut self, delay: Duration) -> Self {
        self.0.backoff.initial = delay;
        self
    }

    /// The ceiling of every delay. Only the server's own guidance can pass it. Default: 5 s.
    pub fn max_delay(mut self, delay: Duration) -> Self {
        self.0.backoff.max = delay;
        self
    }

    /// The ceiling's growth per retry. Default: 2.
    pub fn multiplier(mut self, multiplier: f64) -> Self {
        self.0.backoff.multiplier = multiplier;
        self
    }

    /// Default: [`Jitter::Full`].
    pub fn jitter(mut self, jitter: Jitter) -> Self {
        self.0.backoff.jitter = jitter;
        self
    }

    /// Default: [`AfterSdk::RetryThrottles`], and batch runs also [wait out an outage](Self::max_outage).
    /// Setting any value turns that off.
    pub fn after_sdk(mut self, after_sdk: AfterSdk) -> Self {
        self.0.after_sdk = Some(after_sdk);
        self
    }

    /// How long a batch run waits for a service that does not answer. Default: 30 s.
    ///
    /// Entries on which the SDK gave up are held, and the run probes with one small request at a time. Once the
    /// service answers, with a success or a throttle, they go again. So while nothing is answered, no entry of a new run
    /// gets more than the SDK's attempts. It does not apply to a client with retries disabled.
    pub fn max_outage(mut self, limit: Duration) -> Self {
        self.0.max_outage = limit;
        self
    }

    /// The time limit of one attempt. An SDK client's own limit holds if it is shorter.
    ///
    /// By default there is none, except that batches allow 30 s where the client has none. `Duration::MAX`
    /// is no limit.
    pub fn attempt_timeout(mut self, timeout: Duration) -> Self {
        self.0.attempt_timeout = Some(timeout);
        self
    }

    /// Makes the jitter repeatable, for tests. Successive calls still draw different delays.
    pub fn seed(mut self, seed: u64) -> Self {
        self.0.next_seed = Some(Arc::new(AtomicU64::new(seed)));
        self
    }

    /// # Errors
    ///
    /// If the attempts, the initial delay or the time-out are zero, the initial delay is above the
    /// maximum, or the multiplier is not a finite number of at least 1.
    pub fn build(self) -> Result<Policy, InvalidSetting> {
        let Backoff { initial, max, multiplier, .. } = self.0.backoff;
        require(self.0.max_attempts > 0, "max_attempts includes the first try, so it must be at least 1")?;
        require(!initial.is_zero(), "initial_delay must be above zero")?;
        require(initial <= max, "initial_delay must not be above max_delay")?;
        require((1.0..f64::INFINITY).contains(&multiplier), "multiplier must be finite and at least 1")?;
        require(self.0.attempt_timeout != Some(Duration::ZERO), "attempt_timeout must be above zero")?;
        Ok(self.0)
    }
}
