//! What the layers multiply into.

use std::fmt;
use std::time::Duration;

use crate::Layer;
use crate::layer::Kind;

/// Layers round one request to a service. Its figures are upper bounds, for when every attempt fails.
///
/// ```
/// use relent_layers::{Layer, Stack};
///
/// // A loop of five attempts round a client that makes three.
/// assert_eq!(Stack::new([Layer::own_loop(5), Layer::sdk(3)]).requests(), 15);
/// ```
#[derive(Debug, Clone)]
pub struct Stack {
    pub(crate) layers: Vec<Layer>,
}

impl Stack {
    /// From the outermost layer to the innermost.
    pub fn new(layers: impl IntoIterator<Item = Layer>) -> Self {
        Self { layers: layers.into_iter().collect() }
    }

    /// The most requests that one run of the outermost layer makes. It saturates, as for a layer that retries
    /// without end.
    pub fn requests(&self) -> u64 {
        (0..self.layers.len()).map(|at| self.fan_out(at)).fold(1, u64::saturating_mul)
    }

    /// The longest that one run takes, or `None` if no time-out bounds it.
    pub fn duration(&self) -> Option<Duration> {
        self.duration_from(0)
    }

    /// The most requests per second at the service, when the outermost layer starts so many runs per second.
    pub fn peak_rate(&self, runs_per_second: f64) -> f64 {
        self.layers.iter().enumerate().fold(runs_per_second, |rate, (at, layer)| {
            layer.rate_limit.map_or(rate, |limit| rate.min(limit.into())) * self.fan_out(at) as f64
        })
    }

    /// The time for the layer `at` this place and all inside it.
    pub(crate) fn duration_from(&self, at: usize) -> Option<Duration> {
        (at..self.layers.len()).rev().fold(None, |inside, at| {
            let attempt = inside
                .into_iter()
                .chain(self.layers[at].timeout)
                .min()
                .filter(|_| !self.layers[at].is_endless())?;
            let attempts = self.own_attempts(at);
            Some(attempt.saturating_mul(attempts).saturating_add(self.waits(at, attempts)))
        })
    }

    /// Under relent each wait is its own or the SDK's, so both together are a safe bound.
    pub(crate) fn waits(&self, at: usize, attempts: u32) -> Duration {
        let sdk = self.layers.get(at + 1).filter(|_| self.is_covered(at + 1));
        let sdk_waits = sdk.map_or(Duration::ZERO, |sdk| {
            let (calls, rest) = (attempts / sdk.attempts, attempts % sdk.attempts);
            sdk.waits(sdk.attempts).saturating_mul(calls).saturating_add(sdk.waits(rest.max(1)))
        });
        self.layers[at].waits(attempts).saturating_add(sdk_waits)
    }

    /// Whether this is an SDK layer whose attempts count against a relent policy.
    pub(crate) fn is_covered(&self, at: usize) -> bool {
        at > 0 && self.layers[at].kind == Kind::Sdk && self.layers[at - 1].kind == Kind::Relent
    }

    fn own_attempts(&self, at: usize) -> u32 {
        if self.is_covered(at) { 1 } else { self.layers[at].attempts }
    }

    fn fan_out(&self, at: usize) -> u64 {
        if self.layers[at].is_endless() {
            return u64::MAX;
        }
        u64::from(self.own_attempts(at)) * u64::from(self.layers[at].parallelism)
    }
}

/// Each layer's settings, and the worst case.
impl fmt::Display for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.layers.iter().try_for_each(|layer| writeln!(f, "{layer}"))?;
        write!(
            f,
            "worst case: {} requests; time: {}",
            describe_requests(self.requests()),
            describe(self.duration())
        )
    }
}

pub(crate) fn describe_requests(requests: u64) -> String {
    if requests == u64::MAX { "unbounded".to_owned() } else { requests.to_string() }
}

pub(crate) fn describe(time: Option<Duration>) -> String {
    time.map_or("unbounded".to_owned(), |time| format!("{time:?}"))
}
