//! The RDS API: creating, describing and waiting, through its throttles. It needs the feature `control-plane`.
//!
//! ```
//! use relent_rds::control_plane::ControlPlane;
//! use std::time::Duration;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # use relent_testkit::{Fault, Faults, Wire};
//! # let reply = |name: &str, body: &str| Fault::reply(200, format!("<{name}Response><{name}Result>{body}</{name}Result></{name}Response>"));
//! # let available = "<DBInstances><DBInstance><DBInstanceStatus>available</DBInstanceStatus></DBInstance></DBInstances>";
//! # let wire = Wire::scripted();
//! # wire.inject("*", Faults::script([Fault::code("InvalidDBInstanceState"), reply("StartDBInstance", ""), Fault::Throttle, reply("DescribeDBInstances", available)]));
//! # let client = aws_sdk_rds::Client::new(&wire.sdk_config());
//! let rds = ControlPlane::new(&client).wait_out_busy(true);
//! let request = client.start_db_instance().db_instance_identifier("orders");
//! rds.run(|counter| request.clone().customize().interceptor(counter).send()).await?;
//!
//! let instance = rds.wait_for_instance("orders", Duration::from_secs(1_800)).await?;
//! assert_eq!(instance.db_instance_status(), Some("available"));
//! # Ok(()) }
//! ```
//!
//! - An error's [kind](ApiErrorKind) says what went wrong. A busy resource or a lack of capacity is retried only under
//!   [`wait_out_busy`](ControlPlane::wait_out_busy), and a quota never is.
//! - A request whose reply was lost is sent again. It can then find the resource made, gone or busy, and
//!   [`ApiError::may_be_ours`] says so. For a reboot or a failover, which must not happen twice, set `idempotent(false)`.
//! - There are waits for instances, clusters, snapshots and deletions, and [`wait_until`](ControlPlane::wait_until) takes any
//!   condition. A status that needs a person, such as `storage-full`, ends a wait.
//! - A throttle does not end a wait, and in [`pages`](ControlPlane::pages) it repeats one page. The SDK's own waiters and
//!   paginators end at such an error.

mod error;
mod wait;

use std::sync::Mutex;
use std::time::Duration;

use aws_sdk_rds::Client;
use aws_sdk_rds::error::{ProvideErrorMetadata, SdkError};
use aws_smithy_types::retry::ProvideErrorKind;
use futures_util::{Stream, stream};
use relent::internal::{Call, lock};
use relent::{Class, Policy, Retry, Verdict};
pub use relent_sdk::{AttemptInterceptor, Audit, AuditError, Finding, Severity, WorstCase};

pub use self::error::{ApiError, ApiErrorKind, classify};
pub use self::wait::{Progress, WaitError};

relent_sdk::service_audit!(Client, describe_db_instances);

/// Runs operations of the RDS API. The [module's page](self) has an example.
///
/// Its default policy makes up to 20 attempts, with delays from 1 s to 30 s.
#[derive(Debug, Clone)]
#[must_use]
pub struct ControlPlane {
    client: Client,
    retry: Retry,
    waits_out_busy: bool,
}

impl ControlPlane {
    /// `client` makes the polls of the waits.
    pub fn new(client: &Client) -> Self {
        let policy =
            Policy::builder().initial_delay(Duration::from_secs(1)).max_delay(Duration::from_secs(30));
        let retry = Retry::new().policy(policy.build().unwrap_or_default()).idempotent(true);
        Self { client: client.clone(), retry, waits_out_busy: false }
    }

    /// Runs one operation, which must attach the interceptor that it is given.
    ///
    /// # Errors
    ///
    /// The last error, its kind, and why it was not retried.
    pub async fn run<T, E, F>(
        &self,
        mut operation: impl FnMut(AttemptInterceptor) -> F,
    ) -> Result<T, ApiError<E>>
    where
        E: ProvideErrorMetadata + ProvideErrorKind,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        let calls: Mutex<Vec<Call>> = Mutex::default();
        let may_be_ours = |kind: ApiErrorKind| {
            lock(&calls)
                .iter()
                .any(|call| call.doubts() > 0 && kind.can_follow(&call.operation().unwrap_or_default()))
        };
        let verdict = |error: &SdkError<E>| match classify(error) {
            kind if may_be_ours(kind) => Verdict::from(Class::Permanent),
            ApiErrorKind::Throttled | ApiErrorKind::Transient => relent_sdk::classify(error),
            ApiErrorKind::Busy | ApiErrorKind::Capacity if self.waits_out_busy => {
                Verdict::from(Class::Transient)
            }
            _ => Verdict::from(Class::Permanent),
        };
        let operation = |counter: AttemptInterceptor| {
            lock(&calls).push(counter.call());
            operation(counter)
        };
        relent_sdk::retry_with(&self.retry, verdict, operation)
            .await
            .map_err(|error| ApiError::new(error, may_be_ours))
    }

    /// Pages through a listing. `page` asks for the page at a marker, and `next_marker` reads the next one.
    ///
    /// Each page has its own attempts, so a throttle repeats that page alone. An error ends the stream.
    pub fn pages<T, E, F>(
        &self,
        page: impl Fn(Option<String>, AttemptInterceptor) -> F + Clone,
        next_marker: fn(&T) -> Option<&str>,
    ) -> impl Stream<Item = Result<T, ApiError<E>>>
    where
        E: ProvideErrorMetadata + ProvideErrorKind,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        stream::try_unfold(Some(None), move |at: Option<Option<String>>| {
            let page = page.clone();
            async move {
                let Some(marker) = at else { return Ok(None) };
                let output = self.run(|interceptor| page(marker.clone(), interceptor)).await?;
                let next =
                    next_marker(&output).filter(|next| !next.is_empty() && Some(*next) != marker.as_deref());
                let next = next.map(|next| Some(next.to_owned()));
                Ok(Some((output, next)))
            }
        })
    }

    /// Also retries while a resource is [busy](ApiErrorKind::Busy) or AWS lacks
    /// [capacity](ApiErrorKind::Capacity). Default: `false`, as some states never end by themselves.
    pub fn wait_out_busy(self, waits_out_busy: bool) -> Self {
        Self { waits_out_busy, ..self }
    }

    /// Whether a request that may have been applied is sent again, as the SDK does. Default: `true`, since RDS
    /// refuses a second resource of one name. Turn it off for a reboot or a failover.
    pub fn idempotent(self, idempotent: bool) -> Self {
        Self { retry: self.retry.idempotent(idempotent), ..self }
    }

    relent::retry_setters!(retry);
}
