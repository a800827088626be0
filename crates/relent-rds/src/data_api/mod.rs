//! Statements and transactions through the RDS Data API. It needs the feature `data-api`.
//!
//! ```
//! use relent_rds::data_api::DataApi;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # use relent_testkit::{Fault, Faults, Wire};
//! # let (wire, ok) = (Wire::scripted(), Fault::reply(200, r#"{"transactionId":"1"}"#));
//! # let conflict = Fault::reply(400, r#"{"__type":"DatabaseErrorException","message":"deadlock; SQLState: 40001"}"#);
//! # wire.inject("*", Faults::script([ok.clone(), conflict]).or(Faults::always(ok)));
//! # let client = aws_sdk_rdsdata::Client::new(&wire.sdk_config());
//! let api = DataApi::new(&client, "cluster-arn", "secret-arn").database("shop");
//! api.run(async |transaction| {
//!     transaction.execute(api.statement("UPDATE accounts SET n = n - 1 WHERE id = 1")).await?;
//!     Ok(())
//! })
//! .await?;
//!
//! // The first transaction met a deadlock, and was replayed.
//! assert_eq!((wire.requests("BeginTransaction").len(), wire.requests("CommitTransaction").len()), (2, 1));
//! # Ok(()) }
//! ```
//!
//! - A throttle or a resuming database repeats that one call. A conflict or an unanswered statement replays the whole
//!   transaction, and any failed statement keeps it from committing.
//! - [`DataApi::execute`] runs a lone statement. It is never sent again once it may have run, unless declared idempotent.
//! - A MySQL transaction must run no DDL, which commits by itself. BatchExecuteStatement is not covered.
//! - This is tested on scripted replies only. The SQLSTATE is read from the end of the error's message, in a form that AWS
//!   does not document. An error without one is not retried, and leaves a commit unknown.

mod error;
mod transaction;

use std::fmt;

use aws_sdk_rdsdata::Client;
use aws_sdk_rdsdata::operation::execute_statement::ExecuteStatementOutput;
use aws_sdk_rdsdata::operation::execute_statement::builders::ExecuteStatementFluentBuilder;
use relent::internal::{Attempts, Call, Failed};
use relent::{Cause, Class, Retry};
use relent_sdk::internal::interceptor;
pub use relent_sdk::{Audit, AuditError, Finding, Severity, WorstCase};

pub use self::error::{DataApiError, DataApiErrorKind, classify};
pub use self::transaction::Transaction;
use crate::sql::{SqlError, SqlErrorKind};

// The service ends a call after 45 s.
relent_sdk::service_audit!(Client, execute_statement, slow_calls: 50);

/// Runs statements and transactions on one cluster. `E` is the error type of the transactions' closures.
///
/// The [module's page](self) has an example.
#[must_use]
pub struct DataApi<E = DataApiError> {
    target: Target,
    retry: Retry,
    replays: fn(&E) -> bool,
}

#[derive(Clone)]
struct Target {
    client: Client,
    cluster_arn: String,
    secret_arn: String,
    database: Option<String>,
}

impl DataApi {
    /// A runner whose closures fail with [`DataApiError`].
    pub fn new(client: &Client, cluster_arn: impl Into<String>, secret_arn: impl Into<String>) -> Self {
        let (cluster_arn, secret_arn) = (cluster_arn.into(), secret_arn.into());
        let target = Target { client: client.clone(), cluster_arn, secret_arn, database: None };
        Self { target, retry: Retry::new(), replays: |_| false }
    }

    /// Lets closures fail with your own error type.
    pub fn error_type<E>(self) -> DataApi<E> {
        DataApi { target: self.target, retry: self.retry, replays: |_| false }
    }
}

impl<E: From<DataApiError>> DataApi<E> {
    /// The SDK's request for `sql` on this cluster. Add its parameters, and give it to [`execute`](Self::execute)
    /// or [`Transaction::execute`] in place of sending it.
    pub fn statement(&self, sql: impl Into<String>) -> ExecuteStatementFluentBuilder {
        let Target { client, cluster_arn, secret_arn, database } = &self.target;
        client
            .execute_statement()
            .resource_arn(cluster_arn)
            .secret_arn(secret_arn)
            .set_database(database.clone())
            .sql(sql)
    }

    /// Runs one statement as a transaction of its own.
    ///
    /// # Errors
    ///
    /// [`SqlError`], which says whether the statement may have been committed.
    pub async fn execute(
        &self,
        statement: ExecuteStatementFluentBuilder,
    ) -> Result<ExecuteStatementOutput, SqlError<DataApiError>> {
        let attempt = |call: Call| {
            let reply = statement.clone().customize().interceptor(interceptor(call.clone())).send();
            async move {
                let error = match reply.await {
                    Ok(output) => return Ok(output),
                    Err(error) => DataApiError::new(error),
                };
                if matches!(
                    error.kind(),
                    DataApiErrorKind::NoResult | DataApiErrorKind::Sql(SqlErrorKind::Permanent)
                ) {
                    call.forbid_retry(Cause::Rejected);
                }
                let is_refusal = error.rules_out_statement && error.verdict.class() == Class::MayHaveApplied;
                Err(Failed::new(if is_refusal { Class::Permanent.into() } else { error.verdict }, error))
            }
        };
        Attempts::new(&self.retry).run(attempt).await.map_err(SqlError::new)
    }

    /// Runs `work` in a transaction, and commits if it returns `Ok` and none of its statements failed.
    ///
    /// A throttled call is sent again by itself. A conflict, or a statement with no answer, replays the whole
    /// transaction with a fresh clone of `work`. Both count against the one limit on attempts.
    ///
    /// `work` must not end the transaction itself, which MySQL's DDL statements do. A deadline or a cancellation
    /// before the commit drops it where it is. A rollback has 5 s of its own, outside this runner's limits.
    ///
    /// # Errors
    ///
    /// [`SqlError`], which says whether the transaction may have committed.
    pub async fn run<T, F>(&self, work: F) -> Result<T, SqlError<E>>
    where
        F: AsyncFnOnce(&mut Transaction) -> Result<T, E> + Clone,
    {
        let attempt =
            move |call: Call| Transaction::new(self.target.clone(), call).attempt(work.clone(), self.replays);
        Attempts::new(&self.retry)
            .named("DataApiTransaction", Some(&self.target.cluster_arn))
            .run(attempt)
            .await
            .map_err(SqlError::new)
    }

    /// Also replays a transaction after an error for which `replays` is true: one of your own, or one with a certain
    /// [SQLSTATE](DataApiError::sqlstate). Set it after `error_type`.
    pub fn replay_if(self, replays: fn(&E) -> bool) -> Self {
        Self { replays, ..self }
    }

    /// Names the database.
    pub fn database(mut self, name: impl Into<String>) -> Self {
        self.target.database = Some(name.into());
        self
    }

    /// Declares that committing twice does no harm, so that an unknown commit is replayed. Default: `false`.
    pub fn idempotent(self, idempotent: bool) -> Self {
        Self { retry: self.retry.idempotent(idempotent), ..self }
    }

    relent::retry_setters!(retry);
}

impl<E> Clone for DataApi<E> {
    fn clone(&self) -> Self {
        Self { target: self.target.clone(), retry: self.retry.clone(), replays: self.replays }
    }
}

impl<E> fmt::Debug for DataApi<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DataApi")
            .field("cluster", &self.target.cluster_arn)
            .field("retry", &self.retry)
            .finish_non_exhaustive()
    }
}
