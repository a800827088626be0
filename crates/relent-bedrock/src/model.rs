//! One place to send a call, with the limits that are its own.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_bedrockruntime::Client;
use relent::{Breaker, Budget};

use crate::{Prompt, Quota};

/// Reserved for output where a request has no `max_tokens`.
const ASSUMED_MAX_TOKENS: u64 = 4_096;

/// A model in one client's region.
#[derive(Clone)]
#[must_use]
pub struct Model {
    pub(crate) client: Client,
    pub(crate) id: Arc<str>,
    pub(crate) quota: Quota,
    pub(crate) budget: Option<Budget>,
    pub(crate) breaker: Option<Breaker>,
    pub(crate) attempts_before_fallback: u32,
    estimator: Arc<dyn Fn(Prompt<'_>) -> u32 + Send + Sync>,
}

impl Model {
    /// `id` is that of a model or an inference profile, or an ARN.
    pub fn new(client: &Client, id: impl Into<String>) -> Self {
        Self {
            client: client.clone(),
            id: id.into().into(),
            quota: Quota::new(Quota::builder()),
            budget: None,
            breaker: None,
            attempts_before_fallback: 2,
            estimator: Arc::new(|prompt| prompt.rough_tokens()),
        }
    }

    /// Makes each attempt wait for `quota`. Set `max_tokens` on your requests: without it 4,096 are reserved
    /// here, and the service may reserve far more.
    pub fn quota(self, quota: Quota) -> Self {
        Self { quota, ..self }
    }

    /// Counts a prompt's tokens for the quota. Default: [`Prompt::rough_tokens`].
    pub fn estimator(self, estimator: impl Fn(Prompt<'_>) -> u32 + Send + Sync + 'static) -> Self {
        Self { estimator: Arc::new(estimator), ..self }
    }

    /// Pays for each retry on this model from `budget`.
    pub fn budget(self, budget: Budget) -> Self {
        Self { budget: Some(budget), ..self }
    }

    /// Passes this model over while `breaker` is open, and tells it how each attempt went.
    pub fn breaker(self, breaker: Breaker) -> Self {
        Self { breaker: Some(breaker), ..self }
    }

    /// The attempts, at least one, after which the next fallback is tried. Default: 2. The last model gets
    /// all that are left.
    pub fn attempts_before_fallback(self, attempts: u32) -> Self {
        Self { attempts_before_fallback: attempts.max(1), ..self }
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.breaker.as_ref().is_some_and(Breaker::is_open)
    }

    /// The shortest that the caller has set. The SDK applies none of them to the body of a stream.
    pub(crate) fn client_timeout(&self) -> Option<Duration> {
        let set = self.client.config().timeout_config()?;
        [set.read_timeout(), set.operation_attempt_timeout(), set.operation_timeout()]
            .into_iter()
            .flatten()
            .min()
    }

    pub(crate) fn tokens_to_reserve(&self, prompt: Prompt<'_>) -> u64 {
        let output = prompt.max_tokens.map_or(ASSUMED_MAX_TOKENS, |tokens| tokens.try_into().unwrap_or(0));
        u64::from((self.estimator)(prompt)) + output
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("id", &self.id).field("quota", &self.quota).finish_non_exhaustive()
    }
}
