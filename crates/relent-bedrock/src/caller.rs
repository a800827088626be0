//! The public face of a call.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_bedrockruntime::operation::converse::ConverseOutput;
use aws_sdk_bedrockruntime::operation::converse::builders::ConverseFluentBuilder;
use relent::internal::Call;
use relent::{CancellationToken, Deadline, Policy, Retry};
use relent_sdk::internal::interceptor;

use crate::error::Failure;
use crate::estimate::prompt_of;
use crate::{CallError, Model, Recovery};

/// Calls a model, and then its fallbacks in order, under one limit on attempts and time.
///
/// Its default policy makes up to 8 attempts, with delays from 500 ms to 20 s. When the last model throttles, the waits
/// add up to over a minute, since quotas are counted by the minute. It makes the retries itself and
/// leaves the SDK none, so that each one passes through the model's quota.
///
/// ```
/// use relent_bedrock::{Caller, Model};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let service = relent_testkit::Bedrock::new();
/// # service.create_model("spare", "{}");
/// # let client = aws_sdk_bedrockruntime::Client::new(&service.wire().sdk_config());
/// # let wire = relent_testkit::Wire::failing(relent_testkit::Fault::Throttle);
/// # let busy_region = aws_sdk_bedrockruntime::Client::new(&wire.sdk_config());
/// let caller = Caller::new(Model::new(&busy_region, "first")).fallback(Model::new(&client, "spare"));
/// let (_, account) = caller.invoke_model(|request| request.body(b"{}".to_vec().into())).await?;
/// assert_eq!(account.model_id(), "spare");
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Caller {
    pub(crate) models: Vec<Model>,
    pub(crate) retry: Retry,
    pub(crate) retries_unanswered: bool,
    pub(crate) recovery: Recovery,
    pub(crate) has_default_policy: bool,
}

impl Caller {
    /// A caller with no fallback.
    pub fn new(model: Model) -> Self {
        let policy = Policy::builder().max_attempts(8).initial_delay(Duration::from_millis(500));
        let policy = policy.max_delay(Duration::from_secs(20)).build().unwrap_or_default();
        let retry = Retry::new().policy(policy).idempotent(true);
        Self {
            models: vec![model],
            retry,
            retries_unanswered: false,
            recovery: Recovery::default(),
            has_default_policy: true,
        }
    }

    /// Calls Converse. `fill_in` is given each model's request, with its id set, and adds the rest.
    ///
    /// # Errors
    ///
    /// If no model answered.
    pub async fn converse(
        &self,
        fill_in: impl Fn(ConverseFluentBuilder) -> ConverseFluentBuilder,
    ) -> Result<(ConverseOutput, Account), CallError> {
        let prepare = |model: &Model| {
            let request = fill_in(model.client.converse().model_id(&*model.id));
            (model.tokens_to_reserve(prompt_of!(request)), request)
        };
        let attempt = |request: ConverseFluentBuilder, call: Call| async move {
            let output = request
                .customize()
                .interceptor(interceptor(call))
                .send()
                .await
                .map_err(Failure::of_request)?;
            let usage = output.usage.clone();
            Ok((output, usage))
        };
        self.run_chain("Converse", prepare, attempt).await
    }

    /// Adds a model to try when those before it are throttled, failing, or held back by their budget, breaker
    /// or quota. An invalid prompt or a denied model ends the call instead.
    pub fn fallback(mut self, model: Model) -> Self {
        self.models.push(model);
        self
    }

    /// Also retries an [unanswered](crate::ErrorKind::Unanswered) attempt, which may be billed. Default: `false`.
    pub fn retry_unanswered(self, retries_unanswered: bool) -> Self {
        Self { retries_unanswered, ..self }
    }

    /// What a stream does when it fails after some content. Default: [`Recovery::Fail`].
    pub fn recovery(self, recovery: Recovery) -> Self {
        Self { recovery, ..self }
    }

    /// Sets the backoff, and the attempts over all models. For a stream, its attempt time-out limits each wait
    /// for an event, as do the client's own time-outs. With none of them, that limit is 5 minutes.
    pub fn policy(self, policy: Policy) -> Self {
        Self { retry: self.retry.policy(policy), has_default_policy: false, ..self }
    }

    /// Ends by `deadline`, cutting off what is in flight. A model that has a fallback may use half of the time
    /// that is left to wait for its quota.
    pub fn deadline(self, deadline: Deadline) -> Self {
        Self { retry: self.retry.deadline(deadline), ..self }
    }

    /// Ends the call, cutting off what is in flight, once `signal` is cancelled.
    pub fn cancel_on(self, signal: CancellationToken) -> Self {
        Self { retry: self.retry.cancel_on(signal), ..self }
    }
}

/// Who answered, and what it took.
#[derive(Debug, Clone)]
pub struct Account {
    pub(crate) model_id: Arc<str>,
    pub(crate) model_index: usize,
    pub(crate) attempts: u32,
    pub(crate) unanswered: u32,
    pub(crate) tokens_on_failed_attempts: u64,
}

impl Account {
    pub(crate) fn new() -> Self {
        Self {
            model_id: Arc::default(),
            model_index: 0,
            attempts: 0,
            unanswered: 0,
            tokens_on_failed_attempts: 0,
        }
    }

    /// The model that answered, or the last that was considered.
    pub fn model_id(&self) -> &str {
        &self.model_id
    }

    /// Its place: 0 for the first model, 1 for the first fallback.
    pub fn model_index(&self) -> usize {
        self.model_index
    }

    /// The attempts over all models.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Those that timed out, lost their reply or were cut off, and may be billed.
    pub fn unanswered(&self) -> u32 {
        self.unanswered
    }

    /// An estimate of the tokens that failed attempts used. The service reports no usage for them, so this is
    /// what they reserved. Attempts that it turned away or answered with an error count for nothing.
    pub fn tokens_on_failed_attempts(&self) -> u64 {
        self.tokens_on_failed_attempts
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} after {} attempt{}",
            self.model_id,
            self.attempts,
            if self.attempts == 1 { "" } else { "s" }
        )?;
        match self.tokens_on_failed_attempts {
            0 => Ok(()),
            tokens => write!(f, ", with about {tokens} tokens spent on failures"),
        }
    }
}
