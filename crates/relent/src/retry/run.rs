//! Retrying one operation of any kind.

use tokio::time::timeout;

use super::attempts::{Attempts, Failed};
use crate::{Class, Retry, RetryError, Verdict};

/// Runs `operation` until it succeeds, or `classify` or a limit says to stop.
///
/// An attempt that passes the policy's time-out is dropped, and counts as [`Class::MayHaveApplied`].
/// For a call to the AWS SDK use `relent_sdk::retry`, which also counts the SDK's own attempts.
///
/// ```
/// use relent::{Cause, Class, Retry};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// // A time-out may have had its effect, so it is repeated only if the operation is idempotent.
/// let (classify, charge) = (|_: &&str| Class::MayHaveApplied, async || Err::<(), _>("timed out"));
/// let error = relent::retry(&Retry::new(), classify, charge).await.unwrap_err();
/// assert_eq!((error.cause(), error.attempts(), error.may_have_applied()), (Cause::NotIdempotent, 1, true));
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// The last error, and why it was not retried.
pub async fn retry<T, E, V, F>(
    limits: &Retry,
    classify: impl Fn(&E) -> V,
    mut operation: impl FnMut() -> F,
) -> Result<T, RetryError<E>>
where
    V: Into<Verdict>,
    F: Future<Output = Result<T, E>>,
{
    let classify = &classify;
    let attempt = |call: super::call::Call| {
        call.begin();
        let limit = call.attempt_timeout(None).unwrap_or(std::time::Duration::MAX);
        let future = timeout(limit, operation());
        async move {
            let result = future.await.map_err(|_| Failed::timed_out(Class::MayHaveApplied))?;
            result.map_err(|error| Failed::new(classify(&error), error))
        }
    };
    Attempts::new(limits).run(attempt).await
}
