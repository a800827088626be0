#![doc = include_str!("guide.md")]

mod audit;
mod batch;
mod classify;
mod interceptor;
mod retry;
mod token;

pub use audit::{Audit, AuditError, AuditInterceptor, Finding, Severity, WorstCase, audit};
pub use batch::{ErrorCodes, send_batch};
pub use classify::classify;
pub use interceptor::AttemptInterceptor;
pub use relent::{
    AfterSdk, Breaker, Budget, CancellationToken, Cause, Class, Deadline, InvalidSetting, Jitter, Policy,
    Retry, RetryError, Verdict,
};
pub use retry::{retry, retry_with};

/// What the other relent crates build on. It changes without notice.
#[doc(hidden)]
pub mod internal {
    pub use crate::interceptor::interceptor;
    pub use crate::token::TOKEN_LIFETIME;
}

type SdkError<E> = aws_smithy_runtime_api::client::result::SdkError<
    E,
    aws_smithy_runtime_api::client::orchestrator::HttpResponse,
>;
