//! Holds calls back until the service would accept them. Backoff alone adds no capacity.

use std::sync::{Arc, Mutex};

use aws_sdk_bedrockruntime::types::TokenUsage;
use relent::InvalidSetting;
use relent::internal::{Bucket, lock};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

/// A model's limits in one region, shared by its clones. Calls wait for it in the order in which they came.
///
/// A call reserves its estimated input and its `max_tokens`, and settles on the usage that is reported. If none
/// is, as after a time-out, the reservation is kept. Up to a minute's worth can be used at once. A throttle
/// shows that the service had less than that, so it empties what was saved up.
#[derive(Debug, Clone)]
pub struct Quota(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    limits: QuotaBuilder,
    /// Held by the first in line. tokio hands it on in order.
    turn: tokio::sync::Mutex<()>,
    released: Notify,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    requests: Option<Bucket>,
    tokens: Option<Bucket>,
    calls_in_flight: u32,
    tokens_in_flight: u64,
}

/// Builds a [`Quota`]. A limit that is not set does not apply.
#[derive(Debug, Clone)]
#[must_use]
pub struct QuotaBuilder {
    requests_per_minute: Option<u32>,
    tokens_per_minute: Option<u32>,
    max_in_flight: Option<u32>,
    output_weight: u32,
}

impl QuotaBuilder {
    /// The limit on requests, retries included.
    pub fn requests_per_minute(self, requests: u32) -> Self {
        Self { requests_per_minute: Some(requests), ..self }
    }

    /// The limit on tokens.
    pub fn tokens_per_minute(self, tokens: u32) -> Self {
        Self { tokens_per_minute: Some(tokens), ..self }
    }

    /// The most calls at once. A stream counts until it ends.
    pub fn max_in_flight(self, calls: u32) -> Self {
        Self { max_in_flight: Some(calls), ..self }
    }

    /// How many tokens of the quota one token of output uses. Default: 1.
    ///
    /// Some models weigh it 5 times or more. The Bedrock user guide lists them under "How tokens are counted".
    pub fn output_weight(self, output_weight: u32) -> Self {
        Self { output_weight, ..self }
    }

    /// # Errors
    ///
    /// If a limit is zero.
    pub fn build(self) -> Result<Quota, InvalidSetting> {
        if [self.requests_per_minute, self.tokens_per_minute, self.max_in_flight].contains(&Some(0)) {
            return Err(InvalidSetting(
                "requests_per_minute, tokens_per_minute and max_in_flight must be above zero",
            ));
        }
        Ok(Quota::new(self))
    }
}

impl Quota {
    /// Starts with no limits.
    pub fn builder() -> QuotaBuilder {
        QuotaBuilder {
            requests_per_minute: None,
            tokens_per_minute: None,
            max_in_flight: None,
            output_weight: 1,
        }
    }

    pub(crate) fn new(limits: QuotaBuilder) -> Self {
        let full = |per_minute: f64| Bucket::new(per_minute / 60.0, per_minute, per_minute, Instant::now());
        let [requests, tokens] = [limits.requests_per_minute, limits.tokens_per_minute]
            .map(|limit| limit.map(f64::from).map(full));
        let state = Mutex::new(State { requests, tokens, calls_in_flight: 0, tokens_in_flight: 0 });
        Self(Arc::new(Shared { limits, turn: tokio::sync::Mutex::default(), released: Notify::new(), state }))
    }

    pub(crate) fn could_fit(&self, tokens: u64) -> bool {
        self.0.limits.tokens_per_minute.is_none_or(|limit| tokens <= limit.into())
    }

    pub(crate) async fn reserve(&self, tokens: u64) -> Reservation {
        let _turn = self.0.turn.lock().await;
        loop {
            match self.try_reserve(tokens) {
                Ok(reservation) => return reservation,
                Err(Some(due)) => drop(timeout_at(due, self.0.released.notified()).await),
                Err(None) => self.0.released.notified().await,
            }
        }
    }

    /// The error is when there will be room, or `None` if that takes another call to end.
    fn try_reserve(&self, tokens: u64) -> Result<Reservation, Option<Instant>> {
        let (state, now) = (&mut *lock(&self.0.state), Instant::now());
        let is_full = self.0.limits.max_in_flight.is_some_and(|limit| state.calls_in_flight >= limit);
        if is_full || !self.could_fit(state.tokens_in_flight + tokens) {
            return Err(None);
        }
        let needs = [(&mut state.requests, 1.0), (&mut state.tokens, tokens as f64)];
        let due =
            needs.iter().filter_map(|(bucket, amount)| Some(bucket.as_ref()?.ready_at(*amount, now))).max();
        if due.is_some_and(|due| now < due) {
            return Err(due);
        }
        for (bucket, amount) in needs {
            bucket.iter_mut().for_each(|bucket| bucket.take(amount, now));
        }
        state.calls_in_flight += 1;
        state.tokens_in_flight += tokens;
        Ok(Reservation { quota: self.clone(), tokens })
    }
}

/// Dropping it frees the call's place, and leaves its tokens spent.
pub(crate) struct Reservation {
    quota: Quota,
    tokens: u64,
}

impl Reservation {
    pub(crate) fn settle(self, usage: &TokenUsage) {
        let count = |tokens: i32| f64::from(tokens.max(0));
        let input = count(usage.input_tokens) + count(usage.cache_write_input_tokens.unwrap_or(0));
        let used = input + count(usage.output_tokens) * f64::from(self.quota.0.limits.output_weight);
        self.take(|_| used - self.tokens as f64);
    }

    pub(crate) fn refund(self) {
        self.take(|_| -(self.tokens as f64));
    }

    /// The service had less than we thought, perhaps because others share it. So what is saved up goes.
    pub(crate) fn throttled(self) {
        self.take(|level| level.max(-(self.tokens as f64)));
    }

    fn take(&self, amount_given_level: impl FnOnce(f64) -> f64) {
        let now = Instant::now();
        if let Some(bucket) = &mut lock(&self.quota.0.state).tokens {
            bucket.take(amount_given_level(bucket.level(now)), now);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut state = lock(&self.quota.0.state);
        state.calls_in_flight -= 1;
        state.tokens_in_flight -= self.tokens;
        self.quota.0.released.notify_one();
    }
}
