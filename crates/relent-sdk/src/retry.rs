//! Retrying one SDK operation under one allowance.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use aws_smithy_types::retry::ProvideErrorKind;
use relent::internal::{Attempts, Call, Failed, lock};
use relent::{Cause, Retry, RetryError, Verdict};

use crate::interceptor::interceptor;
use crate::token::TokenKeeper;
use crate::{AttemptInterceptor, SdkError, classify};

/// Runs one SDK operation, with the SDK's attempts and ours counted against one limit.
///
/// `operation` must attach the interceptor that it is given. If it does not, the attempts cannot be counted,
/// so it is not retried here. Unless `limits` says that the operation is
/// [idempotent](Retry::idempotent), a request that may have been applied is not resent, not even by the SDK.
///
/// Where the SDK fills in an idempotency token, every attempt after one in doubt carries the same token. The
/// operation then gives up within nine minutes, before the service may forget it.
///
/// ```
/// use relent_sdk::{Cause, Retry};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let wire = relent_testkit::Wire::failing(relent_testkit::Fault::ServerError);
/// # let client = aws_sdk_dynamodb::Client::new(&wire.sdk_config());
/// // This service answers with a 500, after which the update may have been applied.
/// let request = client.update_item().table_name("counters").update_expression("ADD visits :one");
/// let outcome = relent_sdk::retry(&Retry::new(), |counter| request.clone().customize().interceptor(counter).send()).await;
/// assert_eq!((outcome.unwrap_err().cause(), wire.requests("*").len()), (Cause::NotIdempotent, 1));
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// The last SDK error, and why it was not retried.
pub async fn retry<T, E, F>(
    limits: &Retry,
    operation: impl FnMut(AttemptInterceptor) -> F,
) -> Result<T, RetryError<SdkError<E>>>
where
    E: ProvideErrorMetadata + ProvideErrorKind,
    F: Future<Output = Result<T, SdkError<E>>>,
{
    retry_with(limits, classify, operation).await
}

/// [`retry`](retry()) with your own classifier, to retry errors that the SDK does not.
///
/// # Errors
///
/// The last error, and why it was not retried.
pub async fn retry_with<T, E, V, F>(
    limits: &Retry,
    classify: impl Fn(&E) -> V,
    mut operation: impl FnMut(AttemptInterceptor) -> F,
) -> Result<T, RetryError<E>>
where
    V: Into<Verdict>,
    F: Future<Output = Result<T, E>>,
{
    let classify = &classify;
    let tokens = &Arc::new(Mutex::new(TokenKeeper::default()));
    let attempt = |call: Call| {
        let mut interceptor = interceptor(call.clone());
        interceptor.tokens = Some(tokens.clone());
        let attached = interceptor.attached.clone();
        let future = operation(interceptor);
        async move {
            let result = future.await;
            if !attached.load(Ordering::Relaxed) && result.is_err() {
                tracing::warn!("the operation did not attach its AttemptInterceptor, so it is not retried");
                call.forbid_retry(Cause::SdkGaveUp);
            }
            let mut tokens = lock(tokens);
            if call.doubts() > 0 {
                tokens.keep();
            }
            if let Some(expiry) = tokens.expires() {
                call.end_loop_by(expiry);
            }
            result.map_err(|error| Failed::new(classify(&error), error))
        }
    };
    Attempts::new(limits).run(attempt).await
}
