//! Runs a closure in a sqlx transaction, again and again if need be.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use relent::internal::{Attempts, Call, Failed};
use relent::{Class, Retry};
use sqlx::error::DatabaseError;
use sqlx::{AssertSqlSafe, Connection, Pool, Transaction};

use super::classify::rules_out_commit;
use super::dialect::{classify_database_error, error_number, set_modes};
use super::error_type::ErrorType;
use super::lease::Lease;
use super::session::Session;
use super::{Database, Isolation, SqlError, SqlErrorKind, classify_sqlx};

const LIVENESS_INTERVAL: Duration = Duration::from_secs(10);
/// MySQL's error for a savepoint that does not exist.
const NO_SAVEPOINT: u32 = 1305;

/// Runs transactions on a pool, and replays one that met a conflict, a lost connection or a failover.
///
/// `E` is the error type of the closures. It is cheap to clone. The [module's page](super) has an example.
#[must_use]
pub struct Runner<DB: Database, E = sqlx::Error> {
    pool: Pool<DB>,
    settings: Settings,
    error_type: ErrorType<E>,
    replays: fn(&E) -> bool,
}

#[derive(Debug, Clone)]
struct Settings {
    retry: Retry,
    isolation: Option<Isolation>,
    read_only: bool,
    replayed_states: Arc<Vec<String>>,
    liveness_interval: Duration,
}

/// An attempt that did not commit. A time-out has no error.
struct Failure<E> {
    kind: SqlErrorKind,
    error: Option<E>,
    /// Its connection may be used again.
    is_clean: bool,
}

impl<DB: Database> Runner<DB> {
    /// A runner at the database's default isolation level, whose closures fail with `sqlx::Error`.
    pub fn new(pool: &Pool<DB>) -> Self {
        let settings = Settings {
            retry: Retry::new(),
            isolation: None,
            read_only: false,
            replayed_states: Arc::default(),
            liveness_interval: LIVENESS_INTERVAL,
        };
        Self {
            pool: pool.clone(),
            settings,
            error_type: ErrorType::Direct(|error| Some(error)),
            replays: |_| false,
        }
    }

    /// Lets closures fail with your own error type. `driver_error` finds the `sqlx::Error` in one, and a conflict
    /// that it does not find is not replayed. For anyhow, use `run_anyhow` instead, with the `anyhow` feature.
    pub fn error_type<E>(self, driver_error: fn(&E) -> Option<&sqlx::Error>) -> Runner<DB, E> {
        self.with_errors(ErrorType::Direct(driver_error))
    }

    pub(super) fn with_errors<E>(&self, error_type: ErrorType<E>) -> Runner<DB, E> {
        Runner { pool: self.pool.clone(), settings: self.settings.clone(), error_type, replays: |_| false }
    }
}

impl<DB: Database, E: From<sqlx::Error>> Runner<DB, E> {
    /// Runs `work` in a transaction, and commits if it returns `Ok`.
    ///
    /// Each attempt runs a fresh clone of `work`, so what it moved in starts over, and what it did outside the
    /// database is done again. A deadline or a cancellation before COMMIT drops it where it is, and rolls back.
    ///
    /// `work` must not end the transaction itself. MySQL's DDL statements do, as can a procedure, and sqlx does when a
    /// nested `begin` fails or is dropped. Each gives [`SqlError::CommitUnknown`].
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
        Attempts::new(&self.settings.retry)
            .named("SqlTransaction", None)
            .run(attempt)
            .await
            .map_err(SqlError::new)
    }

    /// Sets the isolation level.
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.settings.isolation = Some(isolation);
        self
    }

    /// Begins each transaction as `READ ONLY`. A write then fails for good, and a lost COMMIT is replayed. Default: `false`.
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.settings.read_only = read_only;
        self
    }

    /// Declares that committing twice does no harm, so that an unknown commit is replayed. Default: `false`.
    pub fn idempotent(mut self, idempotent: bool) -> Self {
        self.settings.retry = self.settings.retry.idempotent(idempotent);
        self
    }

    /// Also replays after a database error with this SQLSTATE, such as `23505` where two transactions race to insert a row.
    pub fn replay_sqlstate(mut self, sqlstate: &str) -> Self {
        Arc::make_mut(&mut self.settings.replayed_states).push(sqlstate.to_owned());
        self
    }

    /// Also replays after an error of your own for which `replays` is true. Set it after `error_type`.
    pub fn replay_if(self, replays: fn(&E) -> bool) -> Self {
        Self { replays, ..self }
    }

    /// How often an attempt that is still running checks, on a connection of its own, that its server has not gone silent.
    /// Two failed checks in a row count as a lost connection. Default: 10 s.
    ///
    /// Finding another writer at the address counts as a failover. Where one address leads to several writers, turn the
    /// check off with `Duration::MAX`.
    pub fn liveness_interval(mut self, interval: Duration) -> Self {
        self.settings.liveness_interval = interval.max(Duration::from_millis(100));
        self
    }

    relent::retry_setters!(settings.retry);

    async fn timed_attempt<T, F>(&self, call: Call, work: F) -> Result<T, Failed<E>>
    where
        F: AsyncFnOnce(&mut Transaction<'_, DB>) -> Result<T, E>,
    {
        call.count(1);
        let limit = call.attempt_timeout(None).unwrap_or(Duration::MAX);
        let Failure { kind, error, .. } = match tokio::time::timeout(limit, self.attempt(&call, work)).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(failure)) => failure,
            Err(_) => Failure::SILENCE,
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

    async fn attempt<T, F>(&self, call: &Call, work: F) -> Result<T, Failure<E>>
    where
        F: AsyncFnOnce(&mut Transaction<'_, DB>) -> Result<T, E>,
    {
        let interval = self.settings.liveness_interval;
        let mut lease = Lease::new(self.pool.acquire().await.map_err(|error| self.failure(error))?);
        let session =
            tokio::time::timeout(interval.saturating_mul(2), Session::read::<DB>(lease.connection())).await;
        let session = session.map_err(|_| Failure::SILENCE)?.map_err(|error| self.failure(error))?;
        lease.outlast_statements(&self.pool, &session, interval.min(LIVENESS_INTERVAL));
        let result = tokio::select! {
            biased;
            result = self.transact(call, lease.connection(), &session, work) => Some(result),
            () = session.until_gone(&self.pool, interval, false) => None,
        };
        match &result {
            None => lease.close_at_once(),
            Some(Ok(_) | Err(Failure { is_clean: true, .. })) => lease.give_back(&session),
            Some(Err(_)) => drop(lease),
        }
        result.unwrap_or(Err(Failure::SILENCE))
    }

    async fn transact<T, F>(
        &self,
        call: &Call,
        connection: &mut DB::Connection,
        session: &Session,
        work: F,
    ) -> Result<T, Failure<E>>
    where
        F: AsyncFnOnce(&mut Transaction<'_, DB>) -> Result<T, E>,
    {
        let begin = AssertSqlSafe(DB::begin(&set_modes(self.settings.isolation, self.settings.read_only)));
        let mut transaction = connection.begin_with(begin).await.map_err(|error| self.failure(error))?;
        let result = work(&mut transaction).await.map_err(|error| self.failure(error));
        // When a nested `begin` fails or is dropped, sqlx rolls back the outer transaction too. The statements
        // after it then commit one by one, unless the connection is gone.
        let is_cut = result.as_ref().is_err_and(|failure| failure.kind == SqlErrorKind::Disconnected);
        if !transaction.is_in_transaction() && !is_cut {
            call.put_in_doubt();
            let why = "a nested `begin` failed or was dropped, which ended the whole transaction early";
            return result.and(Err(self.failure(sqlx::Error::InvalidArgument(why.to_owned()))));
        }
        let mut failure = match result {
            Err(failure) if is_cut => return Err(failure),
            Err(failure) => self.explain(call, &mut transaction, session, failure).await,
            Ok(value) => match DB::execute(&mut transaction, DB::PROVE_ALIVE).await {
                Ok(_) => return self.commit(call, transaction).await.map(|()| value),
                Err(error) => {
                    if error.as_database_error().and_then(error_number) == Some(NO_SAVEPOINT)
                        && was_rolled_back::<DB>(&mut transaction, session, false).await != Some(true)
                    {
                        call.put_in_doubt();
                    }
                    return Err(self.failure(error));
                }
            },
        };
        match transaction.rollback().await {
            // An error can hide that the connection is gone: MySQL's KILL first looks like a cancelled statement.
            Err(error) if failure.kind == SqlErrorKind::Permanent => {
                failure.kind = Some(classify_sqlx(&error))
                    .filter(|kind| *kind == SqlErrorKind::Disconnected)
                    .unwrap_or(failure.kind);
            }
            Err(_) => {}
            Ok(()) => {
                // On a server that takes writes, only the transaction itself can have been read-only.
                if failure.kind == SqlErrorKind::ReadOnly
                    && (self.settings.read_only
                        || !session.is_read_only
                            && Session::read::<DB>(connection).await.is_ok_and(|now| !now.is_read_only))
                {
                    failure.kind = SqlErrorKind::Permanent;
                }
                failure.is_clean = matches!(failure.kind, SqlErrorKind::Conflict | SqlErrorKind::Permanent);
            }
        }
        Err(failure)
    }

    /// Finds out whether MySQL ended the transaction before the closure failed, and how.
    async fn explain(
        &self,
        call: &Call,
        connection: &mut DB::Connection,
        session: &Session,
        mut failure: Failure<E>,
    ) -> Failure<E> {
        if !DB::COMMITS_IMPLICITLY {
            return failure;
        }
        let check = DB::execute(connection, DB::PROVE_ALIVE).await;
        if check
            .err()
            .is_none_or(|error| error.as_database_error().and_then(error_number) != Some(NO_SAVEPOINT))
        {
            return failure;
        }
        let is_conflict = failure.kind == SqlErrorKind::Conflict;
        match was_rolled_back::<DB>(connection, session, is_conflict).await {
            // A deadlock, even if the closure's error is that of a nested transaction's failed rollback.
            Some(true) => failure.kind = SqlErrorKind::Conflict,
            None if is_conflict => {}
            _ => call.put_in_doubt(),
        }
        failure
    }

    async fn commit(&self, call: &Call, transaction: Transaction<'_, DB>) -> Result<(), Failure<E>> {
        if !self.settings.read_only {
            call.put_in_doubt();
        }
        let Err(error) = transaction.commit().await else { return Ok(()) };
        let kind = classify_sqlx(&error);
        if error.as_database_error().is_some_and(|refusal| rules_out_commit(kind, refusal.code().as_deref()))
        {
            call.end(Some(Class::Transient), None);
        }
        Err(Failure { is_clean: kind == SqlErrorKind::Conflict, ..self.failure(error) })
    }

    fn failure(&self, error: impl Into<E>) -> Failure<E> {
        let error = error.into();
        let (driver, database) = self.error_type.find(&error);
        let kind = database
            .map(classify_database_error)
            .or(driver.map(classify_sqlx))
            .unwrap_or(SqlErrorKind::Permanent);
        let state = database.and_then(DatabaseError::code);
        let is_marked = (self.replays)(&error)
            || self.settings.replayed_states.iter().any(|it| Some(&**it) == state.as_deref());
        let kind = if is_marked && kind == SqlErrorKind::Permanent { SqlErrorKind::Conflict } else { kind };
        Failure { kind, error: Some(error), is_clean: false }
    }
}

/// For a transaction that has ended early: whether nothing can have committed it. `None` if the server does not say.
async fn was_rolled_back<DB: Database>(
    connection: &mut DB::Connection,
    before: &Session,
    excuses_tables: bool,
) -> Option<bool> {
    // Each nested transaction that was dropped has queued a rollback, whose error a later statement gets.
    for _ in 0..8 {
        match Session::read::<DB>(connection).await {
            Ok(now) => return Some(!now.may_have_committed_since(before, excuses_tables)),
            Err(sqlx::Error::Database(_)) => {}
            Err(_) => break,
        }
    }
    None
}

impl<E> Failure<E> {
    const SILENCE: Self = Self { kind: SqlErrorKind::Disconnected, error: None, is_clean: false };
}

impl<DB: Database, E> Clone for Runner<DB, E> {
    fn clone(&self) -> Self {
        Self { pool: self.pool.clone(), settings: self.settings.clone(), ..*self }
    }
}

impl<DB: Database, E> fmt::Debug for Runner<DB, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner").field("settings", &self.settings).finish_non_exhaustive()
    }
}
