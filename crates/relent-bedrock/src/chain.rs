//! The loop over models and attempts, which whole and streamed calls share.

use std::time::Duration;

use aws_sdk_bedrockruntime::types::TokenUsage;
use relent::internal::{Attempts, Call};
use relent::{AfterSdk, Cause, Deadline, Retry, Verdict};
use tracing::Instrument;

use crate::error::Failure;
use crate::quota::Reservation;
use crate::{Account, CallError, Caller, ErrorKind, Model};

pub(crate) type Attempted<T> = Result<(T, Option<TokenUsage>), Failure>;

/// What a call has been through.
struct Progress {
    account: Account,
    last: Option<Failure>,
    operation: &'static str,
}

impl Caller {
    /// `prepare` makes a model's request, with the tokens to reserve for it.
    pub(crate) async fn run_chain<R: Clone, T, F>(
        &self,
        operation: &'static str,
        prepare: impl Fn(&Model) -> (u64, R),
        attempt: impl Fn(R, Call) -> F,
    ) -> Result<(T, Account), CallError>
    where
        F: Future<Output = Attempted<T>>,
    {
        let (mut progress, mut cause) =
            (Progress { account: Account::new(), last: None, operation }, Cause::NotSent);
        for (index, model) in self.models.iter().enumerate() {
            let (tokens, request) = prepare(model);
            // A fallback that is too small must not hide what went wrong before it.
            if index > 0 && !model.quota.could_fit(tokens) {
                continue;
            }
            (progress.account.model_index, progress.account.model_id) = (index, model.id.clone());
            let send = |call: Call| attempt(request.clone(), call);
            let fits =
                |later: &Model| later.quota.could_fit(u64::MAX) || later.quota.could_fit(prepare(later).0);
            let has_fallback = self.models[index + 1..].iter().any(|later| !later.is_broken() && fits(later));
            cause = match self.try_model(model, tokens, has_fallback, send, &mut progress).await {
                Ok(output) => return Ok((output, progress.account)),
                Err(cause) => cause,
            };
            let is_over = self.retry.interruption(tokio::time::Instant::now()).is_some()
                || progress.account.attempts >= self.retry.current_policy().max_attempts();
            if is_over || matches!(cause, Cause::Rejected | Cause::NotIdempotent) {
                break;
            }
        }
        if progress.last.as_ref().is_some_and(|failure| failure.kind == ErrorKind::Invalid) {
            cause = Cause::Invalid;
        }
        Attempts::new(&self.retry).named(operation, Some(&progress.account.model_id)).count_failure();
        Err(CallError { cause, account: progress.account, last: progress.last, delivered: Vec::new() })
    }

    async fn try_model<T, F>(
        &self,
        model: &Model,
        tokens: u64,
        has_fallback: bool,
        send: impl Fn(Call) -> F,
        progress: &mut Progress,
    ) -> Result<T, Cause>
    where
        F: Future<Output = Attempted<T>>,
    {
        if !model.quota.could_fit(tokens) {
            progress.last = Some(Failure::new(ErrorKind::OverQuota, None));
            return Err(Cause::Invalid);
        }
        let account = &mut progress.account;
        let mut attempts =
            Attempts::after(&self.limits(model, has_fallback, account.attempts), account.attempts)
                .named(progress.operation, Some(&model.id));
        loop {
            let reservation = self.admit(model, tokens, has_fallback).await?;
            let call = match attempts.begin_capped(1) {
                Ok(call) => call,
                Err(cause) => {
                    reservation.refund();
                    return Err(cause);
                }
            };
            account.attempts += 1;
            let mut failure =
                match self.retry.until_interrupted(send(call.clone())).instrument(attempts.span()).await {
                    Ok(Ok((output, usage))) => {
                        attempts.succeeded(&call);
                        usage.inspect(|usage| reservation.settle(usage));
                        return Ok(output);
                    }
                    Ok(Err(failure)) => failure,
                    Err(cause) => {
                        attempts.cut_off(&call, cause);
                        if call.transmissions() > 0 {
                            account.unanswered += 1;
                            account.tokens_on_failed_attempts += tokens;
                        }
                        return Err(cause);
                    }
                };
            // It timed out while it waited for credentials.
            if failure.kind == ErrorKind::Unanswered && call.transmissions() == 0 {
                (failure.kind, failure.used_tokens) = (ErrorKind::Transient, false);
            }
            account.unanswered += u32::from(failure.kind == ErrorKind::Unanswered);
            match failure.kind {
                _ if failure.used_tokens => {
                    account.tokens_on_failed_attempts += tokens;
                    drop(reservation);
                }
                ErrorKind::Throttled => reservation.throttled(),
                _ => reservation.refund(),
            }
            let is_last =
                failure.is_final || failure.kind == ErrorKind::Unanswered && !self.retries_unanswered;
            if is_last {
                call.forbid_retry(Cause::NotIdempotent);
            }
            let outlasts_minute =
                failure.kind == ErrorKind::Throttled && self.has_default_policy && !has_fallback;
            let least_wait = outlasts_minute.then(|| {
                least_wait(self.retry.current_policy().max_attempts().saturating_sub(account.attempts))
            });
            let verdict = Verdict::new(failure.class(), failure.retry_after.max(least_wait));
            progress.last = Some(failure);
            // Running out of attempts here must not lead on to a fallback.
            attempts
                .back_off(&call, verdict)
                .await
                .map_err(|cause| if is_last { Cause::NotIdempotent } else { cause })?;
        }
    }

    fn limits(&self, model: &Model, has_fallback: bool, used: u32) -> Retry {
        // The SDK is left no retries, so its own limit says nothing.
        let policy = self.retry.current_policy().clone().or_after_sdk(AfterSdk::RetryTransient);
        let mut limits = self.retry.clone().policy(policy.clone());
        let share = used.saturating_add(model.attempts_before_fallback).min(policy.max_attempts());
        if has_fallback && let Ok(policy) = policy.to_builder().max_attempts(share).build() {
            limits = limits.policy(policy);
        }
        limits = model.budget.iter().cloned().fold(limits, Retry::budget);
        model.breaker.iter().cloned().fold(limits, Retry::breaker)
    }

    async fn admit(&self, model: &Model, tokens: u64, has_fallback: bool) -> Result<Reservation, Cause> {
        if model.is_broken() {
            return Err(Cause::BreakerOpen);
        }
        let patience = self
            .retry
            .current_deadline()
            .filter(|_| has_fallback)
            .map_or(Duration::MAX, |end| end.remaining() / 2);
        self.retry
            .clone()
            .at_latest(Deadline::after(patience))
            .until_interrupted(model.quota.reserve(tokens))
            .await
    }
}

/// At least 32 s before the last attempt, 16 s before the one before it, and so on. Jitter alone could use them all in seconds.
fn least_wait(attempts_left: u32) -> Duration {
    Duration::from_secs(64).mul_f64(rand::random_range(1.0..1.25)) / (1 << attempts_left.min(16))
}
