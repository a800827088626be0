//! The rules that an audit applies.

use std::fmt;
use std::time::Duration;

use aws_smithy_types::retry::RetryMode;

use super::Audit;
use super::output::describe;

/// Twice what any AWS SDK has by default.
const MANY_ATTEMPTS: u32 = 20;

/// The SDK's default read time-outs, of five minutes and more, are far past this.
const LONG_STALL: Duration = Duration::from_secs(120);

/// Something in the settings that can do harm.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    id: &'static str,
    severity: Severity,
    message: String,
    fix: String,
}

/// How much a [`Finding`] matters, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Severity {
    /// It may be just what you want.
    Note,
    /// It hurts when the service has trouble.
    Warning,
    /// It makes an outage worse, or misses a deadline that you stated.
    Error,
}

impl Finding {
    /// A name that stays the same between releases: `past-deadline`, `loop-multiplies`, `too-many-attempts`,
    /// `retries-off`, `no-timeout`, `timeout-cuts-retries` or `adaptive-shared`.
    pub fn id(&self) -> &'static str {
        self.id
    }

    /// How much it matters.
    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// What is wrong.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The line that fixes it. One that starts with a dot goes on the service's config builder.
    pub fn fix(&self) -> &str {
        &self.fix
    }
}

impl Audit {
    /// What can do harm, the worst first.
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut add = |id: &'static str, severity: Severity, message: String, fix: String| {
            findings.push(Finding { id, severity, message, fix });
        };
        let (attempts, worst) = (self.max_attempts(), self.worst_case());
        let three_attempts = || ".retry_config(RetryConfig::standard().with_max_attempts(3))".to_owned();

        if let Some(deadline) =
            self.deadline.filter(|deadline| worst.duration.is_none_or(|time| time > *deadline))
        {
            let message =
                format!("the worst case is {}, and the deadline is {deadline:?}", describe(worst.duration));
            add("past-deadline", Severity::Error, message, self.deadline_fix(deadline));
        }
        if self.loop_attempts > 1 && worst.attempts > u64::from(self.loop_attempts) {
            let message =
                format!("a loop of {} attempts makes up to {} requests", self.loop_attempts, worst.attempts);
            let fix = "relent_sdk::retry(&limits, |counter| request.clone().customize().interceptor(counter).send())";
            add("loop-multiplies", Severity::Error, message, fix.to_owned());
        }
        if attempts > MANY_ATTEMPTS {
            let message =
                format!("with {attempts} attempts, one call can drain the quota that all calls share");
            add("too-many-attempts", Severity::Error, message, three_attempts());
        }
        if worst.attempts_in_outage == 1 {
            add(
                "retries-off",
                Severity::Warning,
                "one dropped connection fails the call".to_owned(),
                three_attempts(),
            );
        }
        let limits = [
            self.attempt_timeout(),
            self.timeouts.operation_timeout(),
            self.policy.as_ref().and(self.cut_off),
        ];
        let stall = self.timeouts.read_timeout();
        if limits.iter().all(Option::is_none) && stall.is_none_or(|stall| stall > LONG_STALL) {
            let stall = stall.map_or("for ever".to_owned(), |stall| format!("for {stall:?} at each attempt"));
            let message = format!("with no attempt or operation time-out, a stalled call can hang {stall}");
            add("no-timeout", Severity::Warning, message, self.timing_fix());
        }
        let needed = self.time_for_all_attempts();
        if let Some(limit) = self.timeouts.operation_timeout()
            && attempts > 1
            && needed.is_none_or(|needed| needed > limit)
        {
            let message = format!(
                "the operation time-out is {limit:?}, and the time for {attempts} attempts is {}",
                describe(needed)
            );
            add("timeout-cuts-retries", Severity::Warning, message, self.timing_fix());
        }
        if self.mode() == RetryMode::Adaptive {
            let message = "unless it has its own retry partition, a throttle slows every client of this service and region";
            let fix = r#".retry_partition(RetryPartition::new("one-table-or-stream"))"#;
            add("adaptive-shared", Severity::Note, message.to_owned(), fix.to_owned());
        }
        findings
    }

    /// Under relent, fewer attempts would fail entries that throttling only delays, and pacing has no bound anyway.
    fn deadline_fix(&self, deadline: Duration) -> String {
        let millis = (deadline / self.loop_attempts).as_millis() * 9 / 10;
        match self.policy {
            Some(_) => format!(
                "writer.deadline(Deadline::after(Duration::from_millis({millis}))), or the same on `Retry`"
            ),
            None => self.timing_fix(),
        }
    }

    /// One line for every finding about the client's time, so that following one cannot raise another.
    fn timing_fix(&self) -> String {
        let millis = |time: Duration| format!("Duration::from_millis({})", time.as_millis().max(1));
        let timeouts = |attempt: Duration| {
            let attempt = format!("operation_attempt_timeout({})", millis(attempt));
            format!(".timeout_config(TimeoutConfig::builder().{attempt}.disable_operation_timeout().build())")
        };
        let deadline =
            self.deadline.filter(|_| self.policy.is_none()).map(|deadline| deadline / self.loop_attempts);
        let Some(time) = deadline.into_iter().chain(self.timeouts.operation_timeout()).min() else {
            return timeouts(self.fitting_timeout);
        };
        // Half of the time for attempts, and half for the waits between them.
        let attempts = self.max_attempts().min(3);
        let each = time / 2 / attempts;
        let retries = format!("RetryConfig::{}().with_max_attempts({attempts})", self.mode_name());
        format!(".retry_config({retries}.with_max_backoff({})){}", millis(each), timeouts(each))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}]: {}\n  fix: {}", self.severity, self.id, self.message, self.fix)
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Note => "note",
            Self::Warning => "warning",
            Self::Error => "error",
        })
    }
}
