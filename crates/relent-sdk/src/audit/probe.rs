//! Reads the merged settings out of a call, and ends the call before it needs credentials or a network.
//!
//! `client.config()` cannot serve: it shows only the caller's own layer.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::interceptors::Intercept;
use aws_smithy_runtime_api::client::interceptors::context::BeforeSerializationInterceptorContextMut;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_types::config_bag::ConfigBag;
use aws_smithy_types::retry::RetryConfig;
use aws_smithy_types::timeout::TimeoutConfig;

use super::Audit;

/// Audits any SDK client, with no network and no credentials.
///
/// `operation` starts any operation of the client, with no input, and attaches the interceptor that it is given.
/// That is what keeps the request from being sent.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let config = relent_testkit::Wire::scripted().sdk_config();
/// # let config = aws_sdk_dynamodb::config::Builder::from(&config);
/// # use aws_sdk_dynamodb::{Client, config::retry::RetryConfig};
/// let client = Client::from_conf(config.retry_config(RetryConfig::standard().with_max_attempts(5)).build());
/// let audit = relent_sdk::audit(|probe| client.list_tables().customize().interceptor(probe).send()).await?;
/// assert_eq!(audit.max_attempts(), 5);
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// If the call ended without reaching the interceptor.
pub async fn audit<T, E, F>(operation: impl FnOnce(AuditInterceptor) -> F) -> Result<Audit, AuditError>
where
    E: Into<BoxError>,
    F: Future<Output = Result<T, E>>,
{
    let found = Arc::new(OnceLock::new());
    let result = operation(AuditInterceptor(found.clone())).await;
    found.get().cloned().ok_or_else(|| AuditError(result.err().map(Into::into)))
}

/// Made by [`audit`]. Pass it to `.customize().interceptor(..)`.
#[derive(Debug)]
#[must_use = "pass it to `.customize().interceptor(..)`"]
pub struct AuditInterceptor(Arc<OnceLock<Audit>>);

/// The audited call did not reach its [`AuditInterceptor`]. The source is the call's own error.
#[derive(Debug, thiserror::Error)]
#[error("the call did not reach the audit's interceptor: it was not attached, or the call failed before it")]
pub struct AuditError(#[source] Option<BoxError>);

impl Intercept for AuditInterceptor {
    fn name(&self) -> &'static str {
        "relent audit"
    }

    fn modify_before_serialization(
        &self,
        _: &mut BeforeSerializationInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        cfg: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        self.0.get_or_init(|| Audit {
            retries: cfg.load::<RetryConfig>().cloned().unwrap_or_else(RetryConfig::disabled),
            timeouts: cfg.load::<TimeoutConfig>().cloned().unwrap_or_else(TimeoutConfig::disabled),
            policy: None,
            loop_attempts: 1,
            deadline: None,
            cut_off: None,
            is_batch_run: false,
            after_sdk: None,
            fitting_timeout: Duration::from_secs(5),
        });
        Err("the audit has what it needs, so nothing is sent".into())
    }
}

/// Gives a service crate its `audit` function, which starts `$operation`.
#[doc(hidden)]
#[macro_export]
macro_rules! service_audit {
    ($client:ty, $operation:ident $(, slow_calls: $seconds:literal)?) => {
        /// Reports the client's effective retry settings, with no network and no credentials.
        ///
        /// # Errors
        ///
        /// If an interceptor of the client ends the call first.
        pub async fn audit(client: &$client) -> Result<$crate::Audit, $crate::AuditError> {
            $crate::audit(|probe| client.$operation().customize().interceptor(probe).send()).await
                $(.map(|audit| audit.for_slow_calls($seconds)))?
        }
    };
}
