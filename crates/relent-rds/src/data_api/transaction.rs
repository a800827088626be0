//! One attempt at a transaction: begin, the caller's statements, and commit or roll back.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use aws_sdk_rdsdata::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_rdsdata::operation::execute_statement::ExecuteStatementOutput;
use aws_sdk_rdsdata::operation::execute_statement::builders::ExecuteStatementFluentBuilder;
use aws_smithy_types::retry::ProvideErrorKind;
use futures_util::TryFutureExt;
use relent::internal::{Attempts, Call, Failed};
use relent::{Cause, Class, Deadline, Retry};
use relent_sdk::AttemptInterceptor;
use relent_sdk::internal::interceptor;

use super::{DataApiError, DataApiErrorKind, Target};
use crate::sql::SqlErrorKind;

/// If a rollback fails, the service does it after three idle minutes.
const ROLLBACK_TIME: Duration = Duration::from_secs(5);

/// An open transaction, which [`DataApi::run`](super::DataApi::run) gives to its closure.
pub struct Transaction {
    target: Target,
    call: Call,
    /// While it is open.
    id: Option<String>,
    /// The first call that failed, or that was dropped unanswered, and why it was not sent again.
    failure: Option<(DataApiError, Cause)>,
}

impl Transaction {
    /// Runs a [statement](super::DataApi::statement) in this transaction.
    ///
    /// # Errors
    ///
    /// If it fails. The transaction is then lost: later statements return the same error, and are not sent.
    pub async fn execute(
        &mut self,
        statement: ExecuteStatementFluentBuilder,
    ) -> Result<ExecuteStatementOutput, DataApiError> {
        let statement = statement.set_transaction_id(self.id.clone());
        self.step(|interceptor| statement.clone().customize().interceptor(interceptor).send(), false).await
    }

    pub(super) fn new(target: Target, call: Call) -> Self {
        Self { target, call, id: None, failure: None }
    }

    pub(super) async fn attempt<T, E, F>(mut self, work: F, replays: fn(&E) -> bool) -> Result<T, Failed<E>>
    where
        E: From<DataApiError>,
        F: AsyncFnOnce(&mut Self) -> Result<T, E>,
    {
        self.call.count(1);
        let error = match self.begin_work_commit(work).await {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        if let Some(rollback) = self.rollback() {
            // On a task, so that a deadline now cannot leave the locks held.
            let _ = tokio::spawn(rollback).await;
        }
        let unless_marked = if replays(&error) { Class::Transient } else { Class::Permanent };
        let Some((failure, cause)) = self.failure.take() else {
            return Err(Failed::new(unless_marked, error));
        };
        let class = match failure.kind() {
            _ if self.call.doubts() > 0 => Class::MayHaveApplied,
            DataApiErrorKind::Sql(SqlErrorKind::Permanent)
            | DataApiErrorKind::NoResult
            | DataApiErrorKind::Permanent => unless_marked,
            _ => Class::Transient,
        };
        self.call.end(Some(class), None);
        // What stopped the step, such as an empty budget, stops the replay too.
        if !matches!(cause, Cause::Rejected | Cause::NotIdempotent) {
            self.call.forbid_retry(cause);
        }
        Err(Failed::new(class, error))
    }

    async fn begin_work_commit<T, E, F>(&mut self, work: F) -> Result<T, E>
    where
        E: From<DataApiError>,
        F: AsyncFnOnce(&mut Self) -> Result<T, E>,
    {
        let Target { client, cluster_arn, secret_arn, database } = self.target.clone();
        let begin = client
            .begin_transaction()
            .resource_arn(&cluster_arn)
            .secret_arn(&secret_arn)
            .set_database(database);
        let begun =
            self.step(|interceptor| begin.clone().customize().interceptor(interceptor).send(), false).await?;
        // Without an id, each statement would be committed by itself.
        self.id = Some(begun.transaction_id.filter(|id| !id.is_empty()).ok_or_else(|| self.lose())?);

        let value = work(self).await?;

        let commit = client
            .commit_transaction()
            .resource_arn(cluster_arn)
            .secret_arn(secret_arn)
            .set_transaction_id(self.id.clone());
        self.step(|interceptor| commit.clone().customize().interceptor(interceptor).send(), true).await?;
        self.id = None;
        Ok(value)
    }

    /// Makes one call, and repeats it only while it is known not to have reached the database.
    async fn step<T, E, F>(
        &mut self,
        send: impl Fn(AttemptInterceptor) -> F,
        commits: bool,
    ) -> Result<T, DataApiError>
    where
        E: ProvideErrorMetadata + ProvideErrorKind + Error + Send + Sync + 'static,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        if let Some((error, _)) = &self.failure {
            return Err(error.clone());
        }
        self.lose();
        if commits {
            self.call.put_in_doubt();
        }
        let attempt = |call: Call| {
            send(interceptor(call.clone())).map_err(move |error| {
                let error = DataApiError::new(error);
                if matches!(error.kind(), DataApiErrorKind::Sql(_)) {
                    call.forbid_retry(Cause::Rejected);
                }
                Failed::new(error.verdict, error)
            })
        };
        let mut attempts = Attempts::for_step(&self.call);
        let used_before = attempts.used();
        let result = attempts.run(attempt).await;
        self.call.count((attempts.used() - used_before).saturating_sub(1));
        self.failure = None;
        result.map_err(|error| {
            if !error.may_have_applied() {
                self.call.end(None, None);
            }
            let cause = error.cause();
            self.failure
                .insert((error.into_last_error().unwrap_or_else(DataApiError::unanswered), cause))
                .0
                .clone()
        })
    }

    /// Marks the transaction as one that must not be committed.
    fn lose(&mut self) -> DataApiError {
        self.failure.insert((DataApiError::unanswered(), Cause::NotIdempotent)).0.clone()
    }

    fn rollback(&mut self) -> Option<impl Future<Output = ()> + Send + use<>> {
        let Target { client, cluster_arn, secret_arn, .. } = &self.target;
        let request = client
            .rollback_transaction()
            .resource_arn(cluster_arn)
            .secret_arn(secret_arn)
            .transaction_id(self.id.take()?);
        Some(async move {
            let limits = Retry::new().deadline(Deadline::after(ROLLBACK_TIME)).idempotent(true);
            let send =
                |interceptor: AttemptInterceptor| request.clone().customize().interceptor(interceptor).send();
            if let Err(error) = relent_sdk::retry(&limits, send).await {
                tracing::debug!(%error, "the rollback failed");
            }
        })
    }
}

/// Frees the locks of a transaction that a deadline or a dropped future cut off.
impl Drop for Transaction {
    fn drop(&mut self) {
        if let (Some(rollback), Ok(runtime)) = (self.rollback(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(rollback);
        }
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("failure", &self.failure).finish_non_exhaustive()
    }
}
