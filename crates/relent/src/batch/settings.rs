//! A writer's settings and callbacks, as a run receives them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::health::Health;
use super::pacing::{Ceiling, Pacers};
use super::status::Loads;
use super::{Failure, InputError, Report, Status};
use crate::internal::BoxError;
use crate::retry::error::require;
use crate::{InvalidSetting, Retry};

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) retry: Retry,
    pub(crate) max_in_flight: usize,
    pub(crate) max_buffered_entries: usize,
    pub(crate) max_buffered_bytes: usize,
    pub(crate) max_invalid: u64,
    pub(crate) coalesce: bool,
    pub(crate) linger: Duration,
    pub(crate) time_to_live: Option<Duration>,
    /// For a producer: how long an outage lasts before entries go to the sink instead of waiting.
    pub(crate) shed_after: Option<Duration>,
    pub(super) ceiling: Option<Ceiling>,
    pub(super) shared: Shared,
}

/// What a writer and its clones have in common.
#[derive(Clone, Default)]
pub(super) struct Shared {
    pub(super) pacers: Pacers,
    pub(super) loads: Loads,
    pub(super) health: Health,
}

impl Shared {
    pub(super) fn status(&self, now: Instant) -> Status {
        self.loads.status(&self.pacers, now)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            retry: Retry::new(),
            max_in_flight: 128,
            max_buffered_entries: 32_768,
            max_buffered_bytes: 32 << 20,
            max_invalid: 1_000,
            coalesce: false,
            linger: Duration::from_millis(10),
            time_to_live: None,
            shed_after: None,
            ceiling: None,
            shared: Shared::default(),
        }
    }
}

impl Settings {
    pub(crate) fn check(&self) -> Result<(), InvalidSetting> {
        require(self.max_in_flight > 0, "max_in_flight must be at least 1")?;
        require(self.time_to_live != Some(Duration::ZERO), "time_to_live must be above zero")?;
        require(
            self.max_buffered_entries.min(self.max_buffered_bytes) > 0,
            "max_buffered must be above zero",
        )?;
        require(
            self.ceiling.as_ref().is_none_or(|ceiling| ceiling.rate() > 0.0),
            "max_rate must be above zero",
        )
    }
}

pub(crate) type Sink<L> = Arc<dyn Fn(L) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>;
pub(crate) type OnProgress = Arc<dyn Fn(&Report) + Send + Sync>;
pub(crate) type OnOutput<O> = Arc<dyn Fn(usize, O) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Callbacks<T, O> {
    pub(crate) dead_letter: Option<Sink<Failure<T>>>,
    pub(crate) dead_letter_input: Option<Sink<InputError>>,
    pub(crate) on_progress: Option<OnProgress>,
    pub(crate) on_output: Option<OnOutput<O>>,
}

impl<T, O> Default for Callbacks<T, O> {
    fn default() -> Self {
        Self { dead_letter: None, dead_letter_input: None, on_progress: None, on_output: None }
    }
}

pub(crate) fn boxed_sink<L, F, E>(sink: impl Fn(L) -> F + Send + Sync + 'static) -> Sink<L>
where
    F: Future<Output = Result<(), E>> + Send + 'static,
    E: Into<BoxError> + 'static,
{
    Arc::new(move |failure| Box::pin(sink(failure).map_err(Into::into)))
}
