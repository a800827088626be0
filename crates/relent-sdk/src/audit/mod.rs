//! What a client will really do when a service fails.

mod expect;
mod findings;
mod output;
mod probe;

use std::time::Duration;

use aws_smithy_types::retry::{RetryConfig, RetryMode};
use aws_smithy_types::timeout::TimeoutConfig;
use relent::batch::{BatchApi, Writer};
use relent::internal::{AS_GOOD_AS_NEVER, DEFAULT_ATTEMPT_TIMEOUT};
use relent::{AfterSdk, Policy};

pub use self::findings::{Finding, Severity};
pub use self::probe::{AuditError, AuditInterceptor, audit};

/// A client's effective retry settings, after the service's defaults, the behaviour version, the environment
/// and the profile have been merged.
///
/// Tell it what runs [above](Self::under) the client, then print it, read its [`findings`](Self::findings), or
/// state what a test [expects](Self::expect_at_most_attempts).
#[derive(Debug, Clone)]
pub struct Audit {
    retries: RetryConfig,
    timeouts: TimeoutConfig,
    policy: Option<Policy>,
    loop_attempts: u32,
    deadline: Option<Duration>,
    /// The deadline that relent was given, which cuts off whatever is in flight.
    cut_off: Option<Duration>,
    is_batch_run: bool,
    /// What the service's crate does where the policy does not say.
    after_sdk: Option<AfterSdk>,
    /// An attempt time-out that cuts off no healthy call.
    fitting_timeout: Duration,
}

/// The most that one request can cost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WorstCase {
    attempts: u64,
    attempts_in_outage: u64,
    duration: Option<Duration>,
}

impl WorstCase {
    /// The most requests on the wire, as under lasting throttling or for an entry that keeps coming back.
    pub fn attempts(&self) -> u64 {
        self.attempts
    }

    /// The most requests when every one meets a server error or a time-out. A call that is not idempotent
    /// makes fewer. An entry of a batch run that the service has answered can go on up to [`attempts`](Self::attempts).
    pub fn attempts_in_outage(&self) -> u64 {
        self.attempts_in_outage
    }

    /// The longest time, or `None` if no deadline, and no read, attempt or operation time-out, bounds it.
    ///
    /// It leaves out waits that the settings do not decide: those that the server asks for, the adaptive
    /// limiter's, a writer's pacing, and the sleeps of your own loop.
    pub fn duration(&self) -> Option<Duration> {
        self.duration
    }
}

impl Audit {
    /// Adds a relent policy above the client, whose limit covers the SDK's attempts.
    #[must_use]
    pub fn under(self, policy: &Policy) -> Self {
        Self { policy: Some(self.after_sdk.into_iter().fold(policy.clone(), Policy::or_after_sdk)), ..self }
    }

    /// Adds the `deadline` that relent is given, as the time that it leaves. It counts [under](Self::under) a policy.
    #[must_use]
    pub fn with_deadline(self, after: Duration) -> Self {
        Self { cut_off: Some(after), ..self }
    }

    /// Adds the policy and the deadline of a batch writer that uses the client.
    #[must_use]
    pub fn under_writer<A: BatchApi>(self, writer: &Writer<A>) -> Self {
        let limits = writer.retry_limits();
        let cut_off = limits.current_deadline().map(relent::Deadline::remaining);
        Self { cut_off, is_batch_run: true, ..self.under(limits.current_policy()) }
    }

    /// For model calls and SQL, which take up to `seconds`, and whose runners go on after a server error.
    #[doc(hidden)]
    pub fn for_slow_calls(self, seconds: u64) -> Self {
        Self {
            after_sdk: Some(AfterSdk::RetryTransient),
            fitting_timeout: Duration::from_secs(seconds),
            ..self
        }
    }

    /// Adds a retry loop that knows nothing of what it wraps. `attempts` includes the first.
    #[must_use]
    pub fn inside_loop(self, attempts: u32) -> Self {
        Self { loop_attempts: self.loop_attempts.saturating_mul(attempts.max(1)), ..self }
    }

    /// Makes it a finding if the worst case is longer than this, such as a Lambda function's time-out.
    #[must_use]
    pub fn within(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// The retry mode. With retries off it is `Standard`, and [`max_attempts`](Self::max_attempts) is 1.
    pub fn mode(&self) -> RetryMode {
        self.retries.mode()
    }

    /// The SDK's limit on attempts, the first included.
    pub fn max_attempts(&self) -> u32 {
        self.retries.max_attempts().max(1)
    }

    /// The merged retry settings.
    pub fn retry_config(&self) -> &RetryConfig {
        &self.retries
    }

    /// The merged time-outs.
    pub fn timeout_config(&self) -> &TimeoutConfig {
        &self.timeouts
    }

    /// The worst case of the client with all that was added above it.
    pub fn worst_case(&self) -> WorstCase {
        let once =
            self.policy.as_ref().map_or_else(|| self.client_alone(), |policy| self.under_policy(policy));
        WorstCase {
            attempts: once.attempts * u64::from(self.loop_attempts),
            attempts_in_outage: once.attempts_in_outage * u64::from(self.loop_attempts),
            duration: once.duration.map(|duration| duration.saturating_mul(self.loop_attempts)),
        }
    }

    fn client_alone(&self) -> WorstCase {
        let attempts = u64::from(self.max_attempts());
        let duration =
            self.time_for_all_attempts().into_iter().chain(self.timeouts.operation_timeout()).min();
        WorstCase { attempts, attempts_in_outage: attempts, duration }
    }

    fn under_policy(&self, policy: &Policy) -> WorstCase {
        let attempts = policy.max_attempts();
        let attempts_in_outage = match policy.after_sdk() {
            AfterSdk::RetryTransient => attempts,
            _ => attempts.min(self.max_attempts()),
        };
        let timeouts =
            [self.attempt_timeout(), self.timeouts.operation_timeout(), self.timeouts.read_timeout()];
        // Each wait is the SDK's or ours.
        let wait =
            |retry: u32| self.backoff(retry.min(self.max_attempts() - 1)).max(policy.delay_ceiling(retry));
        let duration = timeouts.into_iter().flatten().min().map(|timeout| total(attempts, timeout, wait));
        let duration = duration.into_iter().chain(self.cut_off).min();
        WorstCase { attempts: attempts.into(), attempts_in_outage: attempts_in_outage.into(), duration }
    }

    /// As if there were no operation time-out.
    fn time_for_all_attempts(&self) -> Option<Duration> {
        let timeout =
            self.timeouts.operation_attempt_timeout().into_iter().chain(self.timeouts.read_timeout());
        Some(total(self.max_attempts(), timeout.min()?, |retry| self.backoff(retry)))
    }

    /// The shorter of the client's and the policy's.
    fn attempt_timeout(&self) -> Option<Duration> {
        let own = self.policy.as_ref().and_then(Policy::attempt_timeout);
        let timeout = self.timeouts.operation_attempt_timeout().into_iter().chain(own).min();
        timeout
            .or(self.is_batch_run.then_some(DEFAULT_ATTEMPT_TIMEOUT))
            .filter(|limit| *limit < AS_GOOD_AS_NEVER)
    }

    /// How long a batch run under the policy waits out an outage, if it does.
    fn max_outage(&self) -> Option<Duration> {
        self.policy.as_ref()?.max_outage().filter(|_| self.max_attempts() > 1)
    }

    /// The ceiling of the SDK's wait before `retry`, which counts from 1.
    fn backoff(&self, retry: u32) -> Duration {
        let Some(doublings) = retry.checked_sub(1) else { return Duration::ZERO };
        let initial = self.retries.initial_backoff().max(self.initial_backoff_unthrottled());
        let ceiling =
            2u32.checked_pow(doublings).map_or(Duration::MAX, |factor| initial.saturating_mul(factor));
        ceiling.min(self.retries.max_backoff())
    }

    fn initial_backoff_unthrottled(&self) -> Duration {
        self.retries
            .retry_spec()
            .map_or(self.retries.initial_backoff(), |spec| spec.non_throttling_initial_backoff())
    }
}

/// The time for `attempts` that each take `timeout`, with waits between them that never shrink.
fn total(attempts: u32, timeout: Duration, wait: impl Fn(u32) -> Duration) -> Duration {
    let (retries, rising) = (attempts - 1, (attempts - 1).min(1_000));
    let rest =
        wait(retries).saturating_mul(retries - rising).saturating_add(timeout.saturating_mul(attempts));
    (1..=rising).map(wait).fold(rest, Duration::saturating_add)
}
