//! What a stack must stay within.

use std::fmt;
use std::time::Duration;

use crate::Stack;
use crate::stack::{describe, describe_requests};

/// What to [check](Stack::check) a stack against. All are optional.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Limits {
    requests: Option<u64>,
    deadline: Option<Duration>,
    quotas: Vec<(String, f64, f64)>,
}

impl Limits {
    /// No limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most requests that one run may make.
    pub fn requests(self, requests: u64) -> Self {
        Self { requests: Some(requests), ..self }
    }

    /// The longest that one run may take.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Adds a load, and the quotas that must each bear it: a name, and requests per second.
    ///
    /// Add a standby region's too, with the whole load: quotas are per region, and a failover brings all the
    /// traffic and its retries at once.
    pub fn load(mut self, runs_per_second: f64, quotas: &[(&str, f64)]) -> Self {
        self.quotas.extend(quotas.iter().map(|&(name, quota)| (name.to_owned(), quota, runs_per_second)));
        self
    }
}

/// Something that a stack can exceed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Excess {
    id: &'static str,
    message: String,
}

impl Excess {
    /// A name that stays the same between releases: `requests`, `deadline`, `quota`, `endless` for a layer that retries
    /// without end, or `cut-off` for a layer whose time-out can end the work inside it.
    pub fn id(&self) -> &'static str {
        self.id
    }

    /// What is wrong.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}", self.id, self.message)
    }
}

impl Stack {
    /// What the worst case exceeds.
    pub fn check(&self, limits: &Limits) -> Vec<Excess> {
        let mut found = Vec::new();
        let mut add = |id: &'static str, message: String| found.push(Excess { id, message });
        if let Some(limit) = limits.requests.filter(|limit| self.requests() > *limit) {
            add(
                "requests",
                format!(
                    "one run can make {} requests, and {limit} are allowed",
                    describe_requests(self.requests())
                ),
            );
        }
        if let Some(limit) = limits.deadline.filter(|limit| self.duration().is_none_or(|time| time > *limit))
        {
            add(
                "deadline",
                format!("the time for one run is {}, and {limit:?} is allowed", describe(self.duration())),
            );
        }
        for (name, quota, runs) in &limits.quotas {
            let peak = self.peak_rate(*runs);
            // A figure that is not a number must not pass.
            if peak > *quota || (quota + runs).is_nan() {
                add(
                    "quota",
                    format!(
                        "{runs} runs a second can make {peak} requests a second, and {name} allows {quota}"
                    ),
                );
            }
        }
        for layer in self.layers.iter().filter(|layer| layer.is_endless()) {
            add("endless", format!("one bad record is retried until it expires ({layer})"));
        }
        for at in (1..self.layers.len()).filter(|at| !self.is_covered(*at)) {
            let (outer, inside) = (&self.layers[at - 1], self.duration_from(at));
            if let Some(timeout) = outer.timeout.filter(|timeout| inside.is_none_or(|time| time > *timeout)) {
                let name = outer.kind.terms().name;
                add(
                    "cut-off",
                    format!(
                        "{name} times out after {timeout:?}, and the time inside it is {}",
                        describe(inside)
                    ),
                );
            }
        }
        found
    }
}
