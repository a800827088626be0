//! Waiting for a resource. The SDK's waiters end at the first throttle that outlasts the SDK's retries, and
//! take no interceptor, so this polls by itself.

use std::time::Duration;

use aws_sdk_rds::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_rds::operation::describe_db_cluster_snapshots::DescribeDBClusterSnapshotsError;
use aws_sdk_rds::operation::describe_db_clusters::DescribeDBClustersError;
use aws_sdk_rds::operation::describe_db_instances::DescribeDBInstancesError;
use aws_sdk_rds::operation::describe_db_snapshots::DescribeDBSnapshotsError;
use aws_sdk_rds::types::{DbCluster, DbClusterSnapshot, DbInstance, DbSnapshot};
use aws_smithy_types::retry::ProvideErrorKind;
use futures_util::TryFutureExt;
use relent::{Cause, Deadline, Jitter, Policy};
use tokio::time::Instant;

use super::{ApiError, ApiErrorKind, AttemptInterceptor, ControlPlane};

/// How statuses begin that do not change until a person acts.
const NEEDS_A_PERSON: [&str; 8] = [
    "cloning-failed",
    "failed",
    "inaccessible-encryption-credentials",
    "incompatible-",
    "migration-failed",
    "restore-error",
    "storage-full",
    "upgrade-failed",
];
/// A request to start or delete may not show in the status at once.
const STATUS_LAG: Duration = Duration::from_secs(60);

/// What a condition says after one poll, for [`ControlPlane::wait_until`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress<T> {
    /// The wait is over, with this result.
    Done(T),
    /// It goes on. The status is for the error, should time run out.
    Waiting(Option<String>),
    /// With this status the condition will never hold.
    Never(String),
}

/// A wait that ended before its condition held.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WaitError<E> {
    /// A poll failed in a way that waiting cannot mend, as when there is no such resource.
    #[error(transparent)]
    Api(ApiError<E>),
    /// The resource has this status, which waiting will not change.
    #[error("its status is {0}, which waiting will not change")]
    Terminal(String),
    /// Time ran out, or the signal was given.
    #[error("the wait ended: {cause}; the last status seen was {}", status.as_deref().unwrap_or("none"))]
    #[non_exhaustive]
    Interrupted {
        /// Which of the two.
        cause: Cause,
        /// The last status seen.
        status: Option<String>,
        /// Why the polls since then failed, if they did.
        source: Option<ApiError<E>>,
    },
}

/// A poll with `$request`, whose reply has its resources in `$list`.
macro_rules! poll {
    ($request:expr, $list:ident) => {
        |counter: AttemptInterceptor| {
            $request.customize().interceptor(counter).send().map_ok(|reply| reply.$list.unwrap_or_default())
        }
    };
}

impl ControlPlane {
    /// Waits until the instance is available, as [`wait_until`](Self::wait_until) does.
    ///
    /// # Errors
    ///
    /// If it is not available within `limit`, or has a status that needs a person, such as `storage-full`. `stopped` is
    /// one once it has lasted a minute.
    pub async fn wait_for_instance(
        &self,
        identifier: &str,
        limit: Duration,
    ) -> Result<DbInstance, WaitError<DescribeDBInstancesError>> {
        let poll =
            poll!(self.client.describe_db_instances().db_instance_identifier(identifier), db_instances);
        self.wait_until(poll, is_available(DbInstance::db_instance_status), limit).await
    }

    /// [`wait_for_instance`](Self::wait_for_instance) for a cluster.
    ///
    /// # Errors
    ///
    /// If it is not available within `limit`, or never will be.
    pub async fn wait_for_cluster(
        &self,
        identifier: &str,
        limit: Duration,
    ) -> Result<DbCluster, WaitError<DescribeDBClustersError>> {
        let poll = poll!(self.client.describe_db_clusters().db_cluster_identifier(identifier), db_clusters);
        self.wait_until(poll, is_available(DbCluster::status), limit).await
    }

    /// [`wait_for_instance`](Self::wait_for_instance) for a snapshot of an instance.
    ///
    /// # Errors
    ///
    /// If it is not available within `limit`, or never will be.
    pub async fn wait_for_snapshot(
        &self,
        identifier: &str,
        limit: Duration,
    ) -> Result<DbSnapshot, WaitError<DescribeDBSnapshotsError>> {
        let poll =
            poll!(self.client.describe_db_snapshots().db_snapshot_identifier(identifier), db_snapshots);
        self.wait_until(poll, is_available(DbSnapshot::status), limit).await
    }

    /// [`wait_for_instance`](Self::wait_for_instance) for a snapshot of a cluster.
    ///
    /// # Errors
    ///
    /// If it is not available within `limit`, or never will be.
    pub async fn wait_for_cluster_snapshot(
        &self,
        identifier: &str,
        limit: Duration,
    ) -> Result<DbClusterSnapshot, WaitError<DescribeDBClusterSnapshotsError>> {
        let request = self.client.describe_db_cluster_snapshots().db_cluster_snapshot_identifier(identifier);
        self.wait_until(
            poll!(request.clone(), db_cluster_snapshots),
            is_available(DbClusterSnapshot::status),
            limit,
        )
        .await
    }

    /// Waits until there is no such instance.
    ///
    /// # Errors
    ///
    /// If it is still there after `limit`, or has been `available` or `stopped` for a minute, so that nobody is deleting it.
    pub async fn wait_for_instance_deletion(
        &self,
        identifier: &str,
        limit: Duration,
    ) -> Result<(), WaitError<DescribeDBInstancesError>> {
        let poll =
            poll!(self.client.describe_db_instances().db_instance_identifier(identifier), db_instances);
        self.wait_until(poll, is_deleted(DbInstance::db_instance_status), limit).await
    }

    /// [`wait_for_instance_deletion`](Self::wait_for_instance_deletion) for a cluster.
    ///
    /// # Errors
    ///
    /// If it is still there after `limit`, or nobody is deleting it.
    pub async fn wait_for_cluster_deletion(
        &self,
        identifier: &str,
        limit: Duration,
    ) -> Result<(), WaitError<DescribeDBClustersError>> {
        let poll = poll!(self.client.describe_db_clusters().db_cluster_identifier(identifier), db_clusters);
        self.wait_until(poll, is_deleted(DbCluster::status), limit).await
    }

    /// Polls, every 2 s at first and every 30 s at most, until `condition` is done. Throttles and server errors do not end
    /// the wait.
    ///
    /// `poll` makes one call, and must attach the interceptor that it is given. `condition` gets its reply, or `None` if
    /// the resource was [not found](ApiErrorKind::NotFound).
    ///
    /// # Errors
    ///
    /// If `limit` passes, if `condition` says [`Never`](Progress::Never), or if a poll fails for good.
    pub async fn wait_until<T, U, E, F>(
        &self,
        poll: impl Fn(AttemptInterceptor) -> F,
        mut condition: impl FnMut(Option<T>) -> Progress<U>,
        limit: Duration,
    ) -> Result<U, WaitError<E>>
    where
        E: ProvideErrorMetadata + ProvideErrorKind,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        let retry = self.retry.clone().at_latest(Deadline::after(limit)).idempotent(true);
        let runner = Self { retry, ..self.clone() };
        let pace = Policy::builder().max_attempts(u32::MAX).initial_delay(Duration::from_secs(2));
        let pace = pace.max_delay(Duration::from_secs(30)).jitter(Jitter::Equal).build().unwrap_or_default();
        let (mut status, mut source) = (None, None);
        for delay in pace.delays() {
            let (progress, not_found) = match runner.run(&poll).await {
                Ok(reply) => (Some(condition(Some(reply))), None),
                Err(error) => match error.kind() {
                    Some(ApiErrorKind::NotFound) => (Some(condition(None)), Some(error)),
                    None => (None, None),
                    Some(ApiErrorKind::Throttled | ApiErrorKind::Transient) => {
                        source = Some(error);
                        (None, None)
                    }
                    Some(_) => return Err(WaitError::Api(error)),
                },
            };
            match progress {
                Some(Progress::Done(result)) => return Ok(result),
                Some(Progress::Never(seen)) => {
                    return Err(not_found.map_or(WaitError::Terminal(seen), WaitError::Api));
                }
                Some(Progress::Waiting(seen)) => (status, source) = (seen.or(status), not_found),
                None => {}
            }
            if let Err(cause) = runner.retry.until_interrupted(tokio::time::sleep(delay)).await {
                return Err(WaitError::Interrupted { cause, status, source });
            }
        }
        Err(WaitError::Interrupted { cause: Cause::AttemptsExhausted, status, source })
    }
}

fn is_available<T>(status_of: fn(&T) -> Option<&str>) -> impl FnMut(Option<Vec<T>>) -> Progress<T> {
    let mut stopped = Lasting::default();
    move |found| {
        let Some(found) = found else { return Progress::Never("not found".to_owned()) };
        let Ok([resource]) = <[T; 1]>::try_from(found) else { return Progress::Waiting(None) };
        let status = status_of(&resource).unwrap_or_default().to_owned();
        let is_terminal =
            status.starts_with("delet") || NEEDS_A_PERSON.iter().any(|start| status.starts_with(start));
        match status.as_str() {
            "available" => Progress::Done(resource),
            _ if stopped.has_lasted(status == "stopped") || is_terminal => Progress::Never(status),
            _ => Progress::Waiting(Some(status)),
        }
    }
}

fn is_deleted<T>(status_of: fn(&T) -> Option<&str>) -> impl FnMut(Option<Vec<T>>) -> Progress<()> {
    let mut at_rest = Lasting::default();
    move |found| match found.as_ref().map(|found| found.first().and_then(status_of)) {
        None | Some(Some("deleted")) => Progress::Done(()),
        Some(Some(status)) if at_rest.has_lasted(matches!(status, "available" | "stopped")) => {
            Progress::Never(status.to_owned())
        }
        Some(status) => Progress::Waiting(status.map(str::to_owned)),
    }
}

/// Since when something has held at every poll.
#[derive(Default)]
struct Lasting(Option<Instant>);

impl Lasting {
    fn has_lasted(&mut self, holds: bool) -> bool {
        self.0 = self.0.or(Some(Instant::now())).filter(|_| holds);
        self.0.is_some_and(|since| since.elapsed() >= STATUS_LAG)
    }
}
