//! One layer that retries, times out or fans out, with its service's defaults.

use std::fmt;
use std::time::Duration;

use relent::{Jitter, Policy};

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
/// The attempts of an event source mapping that has no limit.
const ENDLESS: u32 = u32::MAX;

/// One layer of a [`Stack`](crate::Stack). Each starts from its service's documented defaults.
#[derive(Debug, Clone)]
#[must_use]
pub struct Layer {
    pub(crate) kind: Kind,
    pub(crate) attempts: u32,
    backoff: Option<Policy>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) parallelism: u32,
    pub(crate) rate_limit: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Sdk,
    Relent,
    OwnLoop,
    Lambda,
    LambdaAsync,
    StreamMapping,
    QueueMapping,
    Batch,
    StepFunctions,
    Glue,
    EmrApplication,
    SparkTasks,
    ApiGateway,
}

impl Layer {
    /// An SDK client, whose audit gives its `max_attempts`. Backoff doubles from 1 s to 20 s.
    pub fn sdk(max_attempts: u32) -> Self {
        Self::new(Kind::Sdk, max_attempts, doubling(SECOND, SECOND * 20), None)
    }

    /// A relent policy. Its limit covers the attempts of an [`sdk`](Self::sdk) layer right inside it.
    pub fn relent(policy: &Policy) -> Self {
        Self::new(Kind::Relent, policy.max_attempts(), Some(policy.clone()), policy.attempt_timeout())
    }

    /// A retry loop of your own, with no waits unless you give it a [`backoff`](Self::backoff).
    pub fn own_loop(attempts: u32) -> Self {
        Self::new(Kind::OwnLoop, attempts, None, None)
    }

    /// A Lambda function that is invoked synchronously: no retries, and a 3 s time-out.
    pub fn lambda() -> Self {
        Self::new(Kind::Lambda, 1, None, Some(SECOND * 3))
    }

    /// A Lambda function that is invoked asynchronously: 2 retries, after 1 and 2 minutes, and a 3 s time-out.
    pub fn lambda_async() -> Self {
        Self::new(Kind::LambdaAsync, 3, doubling(MINUTE, MINUTE * 2), Some(SECOND * 3))
    }

    /// Lambda's event source mapping for a Kinesis or DynamoDB stream. By default it retries without end, until the
    /// record expires, and its shard waits. Set [`retries`](Self::retries), and put a [`lambda`](Self::lambda) inside it.
    pub fn lambda_stream_mapping() -> Self {
        Self::new(Kind::StreamMapping, ENDLESS, None, None)
    }

    /// The same for an SQS queue, which delivers a message again until it expires, after a visibility time-out of 30 s.
    /// Give a redrive policy's `maxReceiveCount` to [`attempts`](Self::attempts).
    pub fn lambda_queue_mapping() -> Self {
        Self::new(Kind::QueueMapping, ENDLESS, doubling(SECOND * 30, SECOND * 30), None)
    }

    /// An AWS Batch job: 1 attempt, and no time-out.
    pub fn batch_job() -> Self {
        Self::new(Kind::Batch, 1, None, None)
    }

    /// A Step Functions task with one retrier: 3 retries, with waits that double from 1 s without limit.
    pub fn step_functions() -> Self {
        Self::new(Kind::StepFunctions, 4, doubling(SECOND, Duration::MAX), None)
    }

    /// A Glue job: no retries, and a time-out of 48 hours, the longest default of any Glue version.
    pub fn glue_job() -> Self {
        Self::new(Kind::Glue, 1, None, Some(MINUTE * 2_880))
    }

    /// An application on EMR's YARN: 2 attempts.
    pub fn emr_application() -> Self {
        Self::new(Kind::EmrApplication, 2, None, None)
    }

    /// This many Spark tasks at once, on Glue or EMR: 4 attempts each.
    pub fn spark_tasks(parallelism: u32) -> Self {
        Self::new(Kind::SparkTasks, 4, None, None).parallelism(parallelism)
    }

    /// An API Gateway REST API: no retries, a 29 s integration time-out, and 10,000 requests a second. Some
    /// smaller regions allow 2,500.
    pub fn api_gateway() -> Self {
        Self::new(Kind::ApiGateway, 1, None, Some(SECOND * 29)).rate_limit(10_000)
    }

    /// For a setting that counts the first try, such as the SDK's or `spark.task.maxFailures`. 0 counts as 1.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts: attempts.max(1), ..self }
    }

    /// For a setting that leaves out the first try: Lambda's, Glue's, and Step Functions' `MaxAttempts`.
    pub fn retries(self, retries: u32) -> Self {
        self.attempts(retries.saturating_add(1))
    }

    /// Takes the waits between attempts, and nothing else, from `policy`.
    pub fn backoff(self, policy: &Policy) -> Self {
        Self { backoff: Some(policy.clone()), ..self }
    }

    /// The time limit of one attempt.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// How many copies of this layer run at once. 0 counts as 1.
    pub fn parallelism(self, parallelism: u32) -> Self {
        Self { parallelism: parallelism.max(1), ..self }
    }

    /// The most calls per second that it lets in.
    pub fn rate_limit(self, per_second: u32) -> Self {
        Self { rate_limit: Some(per_second), ..self }
    }

    fn new(kind: Kind, attempts: u32, backoff: Option<Policy>, timeout: Option<Duration>) -> Self {
        Self { kind, attempts: attempts.max(1), backoff, timeout, parallelism: 1, rate_limit: None }
    }

    pub(crate) fn is_endless(&self) -> bool {
        self.attempts == ENDLESS && matches!(self.kind, Kind::StreamMapping | Kind::QueueMapping)
    }

    /// The longest that the waits between so many attempts can be in total.
    pub(crate) fn waits(&self, attempts: u32) -> Duration {
        self.backoff.as_ref().map_or(Duration::ZERO, |policy| policy.total_delay_ceiling(attempts - 1))
    }
}

fn doubling(initial: Duration, max: Duration) -> Option<Policy> {
    Policy::builder().initial_delay(initial).max_delay(max).jitter(Jitter::None).build().ok()
}

/// A service's own words for its settings.
pub(crate) struct Terms {
    pub(crate) name: &'static str,
    /// The setting, and whether it leaves out the first try.
    count: Option<(&'static str, bool)>,
    /// The setting, and its unit.
    pub(crate) timeout: Option<(&'static str, Duration)>,
}

impl Kind {
    pub(crate) fn terms(self) -> Terms {
        let (attempts, retries) =
            (|name: &'static str| Some((name, false)), |name: &'static str| Some((name, true)));
        let (name, count, timeout) = match self {
            Self::Sdk => {
                ("SDK", attempts("max_attempts"), Some(("operation_attempt_timeout (ms)", MILLISECOND)))
            }
            Self::Relent => ("relent", attempts("max_attempts"), Some(("attempt_timeout (ms)", MILLISECOND))),
            Self::OwnLoop => ("your loop", attempts("attempts"), Some(("time-out (ms)", MILLISECOND))),
            Self::Lambda => ("Lambda", None, Some(("Timeout", SECOND))),
            Self::LambdaAsync => ("Lambda", retries("MaximumRetryAttempts"), Some(("Timeout", SECOND))),
            Self::StreamMapping => ("Event source mapping", retries("MaximumRetryAttempts"), None),
            Self::QueueMapping => ("SQS event source", attempts("maxReceiveCount"), None),
            Self::Batch => {
                ("Batch", attempts("RetryStrategy.Attempts"), Some(("AttemptDurationSeconds", SECOND)))
            }
            Self::StepFunctions => {
                ("Step Functions", retries("MaxAttempts"), Some(("TimeoutSeconds", SECOND)))
            }
            Self::Glue => ("Glue", retries("MaxRetries"), Some(("Timeout", MINUTE))),
            Self::EmrApplication => ("EMR", attempts("spark.yarn.maxAppAttempts"), None),
            Self::SparkTasks => ("Spark", attempts("spark.task.maxFailures"), None),
            Self::ApiGateway => ("API Gateway", None, Some(("timeoutInMillis", MILLISECOND))),
        };
        Terms { name, count, timeout }
    }
}

/// Its settings, named and counted as its service does.
impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Terms { name, count, timeout } = self.kind.terms();
        let count = count.or((self.attempts > 1).then_some(("caller's attempts", false)));
        let count = count.map(|(setting, is_retries)| match self.is_endless() {
            true => format!("{setting} = no limit"),
            false => format!("{setting} = {}", self.attempts - u32::from(is_retries)),
        });
        let (setting, unit) = timeout.unwrap_or(("time-out (s)", SECOND));
        let timeout =
            self.timeout.map(|time| format!("{setting} = {}", time.as_nanos().div_ceil(unit.as_nanos())));
        let parallelism = (self.parallelism > 1).then(|| format!("{} at once", self.parallelism));
        write!(
            f,
            "{name}: {}",
            [count, timeout, parallelism].into_iter().flatten().collect::<Vec<_>>().join(", ")
        )
    }
}
