//! The observed audit: run the user's own code against a failing wire, and count what it sends.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use tokio::time::Instant;

use crate::{Request, Wire};

/// A copy of a client's config that sends to a [`Wire`], for `Client::from_conf`.
///
/// Retries, time-outs, interceptors and the endpoint stay as they are. The copy gets dummy credentials, tokio's
/// clock, a region if it has none, and a retry quota and adaptive limiter of its own.
#[macro_export]
macro_rules! rewire {
    ($config:expr, $wire:expr) => {
        // A `match` keeps the temporaries in `$config` alive.
        match &$config {
            config => config
                .to_builder()
                .http_client($crate::Wire::clone(&$wire))
                .credentials_provider($crate::internal::dummy_credentials())
                .region(
                    config.region().cloned().unwrap_or($crate::internal::Region::from_static("us-east-1")),
                )
                .retry_partition($crate::internal::RetryPartition::new($crate::internal::unique_name()))
                .time_source($crate::internal::tokio_clock())
                .sleep_impl($crate::internal::TokioSleep::new())
                .build(),
        }
    };
}

/// What reached a wire while some code ran.
#[derive(Debug, Clone)]
pub struct Observed {
    requests: Vec<Request>,
    elapsed: Duration,
}

impl Wire {
    /// Runs `code`, and returns its output with what it sent. Unlike an audit of the settings, this sees
    /// loops round the client. Give code that may loop for ever a time-out.
    pub async fn observe<F: Future>(&self, code: F) -> (F::Output, Observed) {
        let (before, began) = (self.requests("*").len(), Instant::now());
        let output = code.await;
        (output, Observed { requests: self.requests("*").split_off(before), elapsed: began.elapsed() })
    }
}

impl Observed {
    /// The requests, in the order sent.
    pub fn requests(&self) -> &[Request] {
        &self.requests
    }

    /// Only the requests of one [operation](Request::operation), such as `BatchWriteItem`.
    #[must_use]
    #[track_caller]
    pub fn only(&self, operation: &str) -> Self {
        crate::operations::check_name(operation);
        let requests = self.requests.iter().filter(|request| request.operation() == operation);
        Self { requests: requests.cloned().collect(), elapsed: self.elapsed }
    }

    /// The calls to the SDK that made them. More than one for the same work means a loop round the client.
    pub fn sdk_calls(&self) -> usize {
        self.requests.iter().filter(|request| request.sdk_attempt() == 1).count()
    }

    /// The time from each request to the next.
    pub fn gaps(&self) -> Vec<Duration> {
        self.requests.windows(2).map(|pair| pair[1].sent_at().saturating_sub(pair[0].sent_at())).collect()
    }

    /// The time that the code took.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// # Panics
    ///
    /// If there were more requests than this. Also if there were none, as then the code used another client.
    #[track_caller]
    pub fn expect_at_most_attempts(&self, limit: usize) -> &Self {
        let count = self.requests.len();
        assert!(
            (1..=limit).contains(&count),
            "observed audit failed\nexpected: 1 to {limit} attempts\n  actual: {self}"
        );
        self
    }
}

impl fmt::Display for Observed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (requests, calls) = (self.requests.len(), self.sdk_calls());
        let operations: BTreeSet<&str> = self.requests.iter().map(Request::operation).collect();
        write!(f, "{requests} requests from {calls} SDK calls to {operations:?}")?;
        write!(f, " in {:.1?}; gaps: {:.0?}", self.elapsed, self.gaps())
    }
}
