//! Makes the SDK's retry loop answer to ours.
//!
//! It only ever lowers `max_attempts` in the merged `RetryConfig`. A config override would lose the
//! client's mode, and `RetryForbidden` would hide throttles from the adaptive limiter.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use aws_smithy_runtime::client::retries::classifiers::run_classifiers_on_ctx;
use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::interceptors::Intercept;
use aws_smithy_runtime_api::client::interceptors::context::{
    BeforeSerializationInterceptorContextRef, BeforeTransmitInterceptorContextMut,
    BeforeTransmitInterceptorContextRef, Error, FinalizerInterceptorContextMut,
    FinalizerInterceptorContextRef, InterceptorContext, Output,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpResponse, Metadata, OrchestratorError};
use aws_smithy_runtime_api::client::retries::RequestAttempts;
use aws_smithy_runtime_api::client::retries::classifiers::{RetryAction, RetryReason};
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_schema::protocol::SharedClientProtocol;
use aws_smithy_types::config_bag::ConfigBag;
use aws_smithy_types::retry::{ErrorKind, RetryConfig};
use aws_smithy_types::timeout::TimeoutConfig;
use relent::Class;
use relent::internal::{Call, lock};

use crate::classify::{Failure, retry_after};
use crate::token::TokenKeeper;

/// Counts the transmissions of one SDK call, and keeps the SDK within the attempts that are left.
///
/// [`retry`](crate::retry()) and [`send_batch`](crate::send_batch) make one for each call. Pass it to `.customize().interceptor(..)`.
#[derive(Debug)]
#[must_use = "pass it to `.customize().interceptor(..)`"]
pub struct AttemptInterceptor {
    call: Call,
    pub(crate) attached: Arc<AtomicBool>,
    pub(crate) tokens: Option<Arc<Mutex<TokenKeeper>>>,
    throttling_reason: fn(&Error) -> Option<String>,
    is_complete: fn(&Output) -> bool,
    throttling_codes: &'static [&'static str],
}

#[doc(hidden)]
pub fn interceptor(call: Call) -> AttemptInterceptor {
    let (attached, tokens) = (Arc::default(), None);
    AttemptInterceptor {
        call,
        attached,
        tokens,
        throttling_reason: |_| None,
        is_complete: |_| true,
        throttling_codes: &[],
    }
}

impl AttemptInterceptor {
    #[doc(hidden)]
    pub fn call(&self) -> Call {
        self.call.clone()
    }

    /// For a service whose errors name the limit that was hit. If a retry succeeds, the caller never sees them.
    #[doc(hidden)]
    pub fn reading_reasons(self, throttling_reason: fn(&Error) -> Option<String>) -> Self {
        Self { throttling_reason, ..self }
    }

    /// For an operation whose real replies always have some field, though the SDK does not require it.
    #[doc(hidden)]
    pub fn requiring(self, is_complete: fn(&Output) -> bool) -> Self {
        Self { is_complete, ..self }
    }

    /// For a service with a word of its own for throttling, which the SDK takes for another error.
    pub(crate) fn throttling_codes(self, throttling_codes: &'static [&'static str]) -> Self {
        Self { throttling_codes, ..self }
    }

    /// Whether a success is only the SDK's default for a reply that says nothing, as a faulty proxy sends.
    /// The raw status decides, because aws-smithy-mocks puts its outputs in place of a 418.
    fn is_hollow_success(&self, context: &InterceptorContext, cfg: &ConfigBag) -> bool {
        let (Some(Ok(output)), Some(response)) = (context.output_or_error(), context.response()) else {
            return false;
        };
        let is_empty = response.body().bytes().is_some_and(|body| body.trim_ascii().is_empty());
        response.status().is_success()
            && (is_empty && cfg.load::<Metadata>().is_some_and(always_has_body)
                || !(self.is_complete)(output))
    }

    fn with_tokens<T>(&self, action: impl FnOnce(&mut TokenKeeper) -> T) -> Option<T> {
        self.tokens.as_ref().map(|tokens| action(&mut lock(tokens)))
    }
}

impl Intercept for AttemptInterceptor {
    fn name(&self) -> &'static str {
        "relent"
    }

    fn read_before_execution(
        &self,
        context: &BeforeSerializationInterceptorContextRef<'_>,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        self.attached.store(true, Ordering::Relaxed);
        self.call.client_call_began();
        self.with_tokens(|tokens| tokens.read_given_input(context.input()));
        Ok(())
    }

    fn read_before_serialization(
        &self,
        context: &BeforeSerializationInterceptorContextRef<'_>,
        components: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        self.with_tokens(|tokens| tokens.read_filled_input(context.input(), components));
        Ok(())
    }

    fn modify_before_retry_loop(
        &self,
        context: &mut BeforeTransmitInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        cfg: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let can_resend = context.request().body().try_clone().is_some();
        let own_limit = cfg.load::<RetryConfig>().filter(|_| can_resend).map_or(1, RetryConfig::max_attempts);
        self.call.set_client_limit(own_limit);
        cfg.load::<Metadata>().into_iter().for_each(|operation| self.call.note_operation(operation.name()));
        lower_max_attempts(cfg, self.call.allowance());

        let timeouts = cfg.load::<TimeoutConfig>().cloned().unwrap_or_else(TimeoutConfig::disabled);
        let limit = self.call.attempt_timeout(timeouts.operation_attempt_timeout());
        let timeouts = match limit {
            Some(limit) => timeouts.into_builder().operation_attempt_timeout(limit),
            None => timeouts.into_builder().disable_operation_attempt_timeout(),
        };
        cfg.interceptor_state().store_put(timeouts.build());
        self.with_tokens(|tokens| tokens.restore(context.request_mut())).unwrap_or(Ok(()))
    }

    // `RequestAttempts` rises before the backoff sleep, so it would count attempts that never left.
    fn read_before_transmit(
        &self,
        _: &BeforeTransmitInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        self.call.begin();
        Ok(())
    }

    fn modify_before_attempt_completion(
        &self,
        context: &mut FinalizerInterceptorContextMut<'_>,
        components: &RuntimeComponents,
        cfg: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let context = context.inner_mut();
        if self.is_hollow_success(context, cfg) {
            let why = "the reply has a success status, but does not say what was done";
            context.set_output_or_error(Err(OrchestratorError::response(why.into())));
        }
        // `classify` sees only the error, so the class travels on the reply inside it.
        if context.is_failed()
            && let Some(class) = AttemptEnd::read(self.throttling_codes, context, components, cfg).class
            && let Some(response) = context.response_mut()
        {
            response.add_extension(class);
        }
        Ok(())
    }

    fn read_after_attempt(
        &self,
        context: &FinalizerInterceptorContextRef<'_>,
        components: &RuntimeComponents,
        cfg: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let context = context.inner();
        let AttemptEnd { class, sdk_would_retry, code } =
            AttemptEnd::read(self.throttling_codes, context, components, cfg);
        if class.is_some() && !self.call.is_transmitting() {
            self.call.note_nothing_sent();
        }
        self.call.end(class, context.response().and_then(retry_after));
        if code.as_deref() == Some("TransactionInProgressException") {
            self.call.note_in_progress();
        }
        code.into_iter().for_each(|code| self.call.note_code(code));
        let error = context.output_or_error().and_then(|result| result.err()?.as_operation_error());
        if let Some(reason) = error.and_then(self.throttling_reason) {
            self.call.note_throttling_reason(reason);
        }
        let attempts = cfg.load::<RequestAttempts>().map_or(1, RequestAttempts::attempts);
        if sdk_would_retry && !self.call.may_retry(attempts) {
            lower_max_attempts(cfg, attempts);
        }
        Ok(())
    }

    fn read_after_execution(
        &self,
        context: &FinalizerInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        cfg: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        self.call.client_call_ended();
        // A time-out that ends the call between two transmissions is the SDK's operation time-out.
        let timed_out = matches!(context.output_or_error(), Some(Err(error)) if error.is_timeout_error());
        let attempts = cfg.load::<RequestAttempts>().map_or(0, RequestAttempts::attempts);
        if timed_out && attempts > self.call.transmissions() {
            self.call.gave_up();
            self.call.note_nothing_sent();
        }
        Ok(())
    }
}

fn lower_max_attempts(cfg: &mut ConfigBag, limit: u32) {
    if let Some(config) = cfg.load::<RetryConfig>().filter(|config| config.max_attempts() > limit).cloned() {
        cfg.interceptor_state().store_put(config.with_max_attempts(limit.max(1)));
    }
}

/// Other operations, such as S3's PutObject, really do succeed with an empty body.
fn always_has_body(operation: &Metadata) -> bool {
    match operation.service() {
        "DynamoDB" => !matches!(operation.name(), "TagResource" | "UntagResource"),
        "Kinesis" => operation.name().starts_with("PutRecord"),
        "Bedrock Runtime" => operation.name() == "Converse",
        service => service == "RDS Data",
    }
}

/// How an attempt ended.
struct AttemptEnd {
    /// `None` for a success.
    class: Option<Class>,
    sdk_would_retry: bool,
    code: Option<String>,
}

impl AttemptEnd {
    fn read(
        throttling_codes: &[&str],
        context: &InterceptorContext,
        components: &RuntimeComponents,
        cfg: &ConfigBag,
    ) -> Self {
        let action = run_classifiers_on_ctx(components.retry_classifiers(), context);
        let sdk_would_retry = action.should_retry();
        let error = match context.output_or_error() {
            Some(Ok(_)) => return Self { class: None, sdk_would_retry, code: None },
            failed => failed.and_then(Result::err),
        };
        let retried_as = match action {
            RetryAction::RetryIndicated(RetryReason::RetryableError { kind, .. }) => Some(kind),
            _ => None,
        };
        let reply = context.response().filter(|_| error.is_some_and(OrchestratorError::is_operation_error));
        let code = reply.and_then(|reply| error_code(reply, cfg));
        let is_throttle = code.as_deref().is_some_and(|code| throttling_codes.contains(&code));
        let retried_as = if is_throttle { Some(ErrorKind::ThrottlingError) } else { retried_as };
        let connector = error.and_then(OrchestratorError::as_connector_error).map(Failure::of_connector);
        let failure = match (reply, connector) {
            (Some(reply), _) => {
                Failure::Replied { status: reply.status().as_u16(), code: code.as_deref(), retried_as }
            }
            (None, Some(Failure::NotConnected)) => Failure::NotConnected,
            // An attempt that was never transmitted leaves no doubt, whatever its class.
            (None, _) => Failure::Unanswered,
        };
        Self { class: Some(failure.class()), sdk_would_retry, code }
    }
}

/// The error's type is erased here, so its code is read from the reply again.
fn error_code(reply: &HttpResponse, cfg: &ConfigBag) -> Option<String> {
    match cfg.load::<SharedClientProtocol>() {
        Some(protocol) => protocol.parse_error_metadata(reply, cfg).ok()?.build().code().map(str::to_owned),
        None => match reply.headers().get("x-amzn-errortype") {
            Some(header) => header.split(':').next().map(str::to_owned),
            None => code_in_body(reply.body().bytes()?),
        },
    }
}

/// For the clients that keep no protocol in their configuration.
fn code_in_body(body: &[u8]) -> Option<String> {
    let body = str::from_utf8(body).ok()?;
    let in_xml = || body.split_once("<Code>")?.1.split('<').next();
    let in_json = || body.split_once("\"__type\"")?.1.split('"').nth(1)?.rsplit('#').next();
    in_xml().or_else(in_json).map(str::to_owned)
}
