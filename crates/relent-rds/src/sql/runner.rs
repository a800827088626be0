//! Runs a closure in a sqlx transaction, again and again if need be.

use std::fmt;
use std::time::Duration;

use relent::internal::{Attempts, Call, Failed};
use relent::{Class, Retry};
use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Connection, Pool, Transaction};

use super::classify::rules_out_commit;
use super::dialect::set_level;
use super::{Database, Isolation, SqlError, SqlErrorKind, classify_sqlx};

/// Runs transactions on a pool, and replays one that met a conflict, a lost connection or a failover.
///
/// `E` is the error type of the closures. It is cheap to clone.
#[must_use]
pub struct Runner<DB: Database, E = sqlx::Error> {
    pool: Pool<DB>,
    retry: Retry,
    isolation: Option<Isolation>,
    driver_error: fn(&E) -> Option<&sqlx::Error>,
}

impl<DB: Database> Runner<DB> {
    /// A runner at the database's default isolation level, whose closures fail with `sqlx::Error`.
    pub fn new(pool: &Pool<DB>) -> Self {
        Self { pool: pool.clone(), retry: Retry::new(), isolation: None, driver_error: |error| Some(error) }
    }

    /// Lets closures fail with your own error type. `driver_error` finds the `sqlx::Error` in one, and
    /// errors that have none are never replayed. Where `E` is no `std::error::Error`, as with anyhow,
    /// neither is the [`SqlError`]: pass that on with `anyhow!(error)`.
    pub fn error_type<E>(self, driver_error: fn(&E) -> Option<&sqlx::Error>) -> Runner<DB, E> {
        Runner { pool: self.pool, retry: self.retry, isolation: self.isolation, driver_error }
    }
}

impl<DB: Database, E: From<sqlx::Error>> Runner<DB, E> {
    /// Runs `work` in a transaction, and commits if it returns `Ok`.
    ///
    /// Each attempt runs a fresh clone of `work`, so what it moved in starts over, and what it did outside the
    /// database is done again. It must not end the transaction itself, which MySQL's DDL statements do, and
    /// which sqlx does when a nested `begin` fails or is dropped. That last gives [`SqlError::CommitUnknown`].
    /// A deadline or a cancellation before COMMIT drops it where it is, and rolls back.
    ///
    /// # Errors
    ///
    /// [`SqlError`], which says whether the transaction may have committed. If `work` swallowed an error that
    /// made the server abort the transaction, it is not committed.
    pub async fn run<T, F>(&self, work: F) -> Result<T, SqlError<E>>
    where
        F: AsyncFnOnce(&mut Transaction<'_, DB>) -> Result<T, E> + Clone,
    {
        let attempt = move |call: Call| self.timed_attempt(call, work.clone());
        Attempts::new(&self.retry).run(attempt).await.map_err(SqlError::new)
    }

    /// Sets the isolation level.
    pub fn isolation(self, isolation: Isolation) -> Self {
        Self { isolation: Some(isolation), ..self }
    }

    /// Declares that committing twice does no harm, so that an unknown commit is replayed. Default: `false`.
    pub fn idempotent(self, idempotent: bool) -> Self {
        Self { retry: self.retry.idempotent(idempotent), ..self }
    }

    relent::retry_setters!(retry);

    async fn timed_attempt<T, F>(&self, call: Call, work: F) -> Result<T, Failed<E>>
    where
        F: AsyncFnOnce(&mut Transaction<'_, DB>) -> Result<T, E>,
    {
        call.count(1);
        let limit = call.attempt_timeout(None).unwrap_or(Duration::MAX);
        let (kind, error) = match tokio::time::timeout(limit, self.attempt(&call, work)).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => (self.kind(&error), Some(error)),
            Err(_) => (SqlErrorKind::Disconnected, None),
        };
        if kind == SqlErrorKind::ReadOnly {
            // After a failover the idle connections lead to the old writer too, and each would waste an attempt.
            (0..self.pool.num_idle())
                .map_while(|_| self.pool.try_acquire())
                .for_each(|idle| drop(idle.detach()));
        }
        let class = match kind {
            _ if call.doubts() > 0 => Class::MayHaveApplied,
            SqlErrorKind::Permanent => Class::Permanent,
            SqlErrorKind::TooManyConnections => Class::Throttled,
            _ => Class::Transient,
        };
        Err(Failed { verdict: class.into(), error })
    }

    async fn attempt<T, F>(&self, call: &Call, work: F) -> Result<T, E>
    where
        F: AsyncFnOnce(&mut Transaction<'_, DB>) -> Result<T, E>,
    {
        let mut lease = Lease(None);
        let connection: &mut DB::Connection = lease.0.insert(self.pool.acquire().await?);
        let mut transaction =
            connection.begin_with(AssertSqlSafe(DB::begin(set_level(self.isolation)))).await?;
        let result = work(&mut transaction).await;
        // When a nested `begin` fails or is dropped, sqlx rolls back the outer transaction too. The statements
        // after it then commit one by one, unless the connection is gone.
        let is_cut = result.as_ref().is_err_and(|error| self.kind(error) == SqlErrorKind::Disconnected);
        if !transaction.is_in_transaction() && !is_cut {
            call.put_in_doubt();
            let why = "a nested `begin` failed or was dropped, which ended the whole transaction early";
            return result.and(Err(sqlx::Error::InvalidArgument(why.to_owned()).into()));
        }
        let value = match result {
            Ok(value) => value,
            Err(error) => {
                let is_sound = matches!(self.kind(&error), SqlErrorKind::Conflict | SqlErrorKind::Permanent);
                if is_sound && transaction.rollback().await.is_ok() {
                    lease.give_back();
                }
                return Err(error);
            }
        };
        DB::execute(&mut transaction, DB::PROVE_ALIVE).await?;
        call.put_in_doubt();
        let committed = transaction.commit().await;
        match &committed {
            Ok(()) => lease.give_back(),
            Err(error @ sqlx::Error::Database(refusal))
                if rules_out_commit(classify_sqlx(error), refusal.code().as_deref()) =>
            {
                call.end(Some(Class::Transient), None);
                if classify_sqlx(error) == SqlErrorKind::Conflict {
                    lease.give_back();
                }
            }
            Err(_) => {}
        }
        Ok(committed.map(|()| value)?)
    }

    fn kind(&self, error: &E) -> SqlErrorKind {
        (self.driver_error)(error).map_or(SqlErrorKind::Permanent, classify_sqlx)
    }
}

/// A connection that is closed on drop, so that none goes back to the pool in a transaction or in mid-query.
struct Lease<DB: Database>(Option<PoolConnection<DB>>);

impl<DB: Database> Lease<DB> {
    /// On a task of its own, as sqlx does it, so that a deadline cannot put a known commit in doubt.
    fn give_back(&mut self) {
        let Some(reset) = DB::RESET else { return drop(self.0.take()) };
        let mut lease = Self(self.0.take());
        tokio::spawn(async move {
            if let Some(connection) = &mut lease.0
                && DB::execute(connection, reset).await.is_ok()
            {
                drop(lease.0.take());
            }
        });
    }
}

impl<DB: Database> Drop for Lease<DB> {
    fn drop(&mut self) {
        drop(self.0.take().map(PoolConnection::detach));
    }
}

impl<DB: Database, E> Clone for Runner<DB, E> {
    fn clone(&self) -> Self {
        Self { pool: self.pool.clone(), retry: self.retry.clone(), ..*self }
    }
}

impl<DB: Database, E> fmt::Debug for Runner<DB, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner")
            .field("retry", &self.retry)
            .field("isolation", &self.isolation)
            .finish_non_exhaustive()
    }
}
