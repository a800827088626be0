//! What differs between the databases that sqlx drives.

use std::io::ErrorKind;

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use sqlx::error::DatabaseError;
use sqlx::{AssertSqlSafe, Executor, Row};

use super::{SqlErrorKind, classify};

/// A transaction's isolation level.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// `READ COMMITTED`.
    ReadCommitted,
    /// `REPEATABLE READ`.
    RepeatableRead,
    /// `SERIALIZABLE`.
    Serializable,
}

/// Classifies an error of sqlx, its I/O errors included.
pub fn classify_sqlx(error: &sqlx::Error) -> SqlErrorKind {
    match error {
        sqlx::Error::Database(error) => classify_database_error(&**error),
        // A bad certificate or option comes as one of these.
        sqlx::Error::Io(error)
            if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::InvalidInput) =>
        {
            SqlErrorKind::Permanent
        }
        sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut => SqlErrorKind::Disconnected,
        _ => SqlErrorKind::Permanent,
    }
}

pub(super) fn classify_database_error(error: &(dyn DatabaseError + 'static)) -> SqlErrorKind {
    classify(error.code().as_deref(), error_number(error))
}

/// MySQL's own number for the error.
#[cfg_attr(not(feature = "mysql"), expect(unused_variables))]
pub(super) fn error_number(error: &(dyn DatabaseError + 'static)) -> Option<u32> {
    #[cfg(feature = "mysql")]
    if let Some(error) = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>() {
        return Some(error.number().into());
    }
    None
}

/// `sqlx::Postgres` or `sqlx::MySql`.
pub trait Database: sealed::Dialect {}

pub(super) mod sealed {
    use super::BoxFuture;

    pub trait Dialect: sqlx::Database {
        /// Fails if the server has ended the transaction, in which case COMMIT would still answer "OK".
        const PROVE_ALIVE: &'static str;
        /// Turns autocommit back on, where [`begin`](Self::begin) turns it off.
        const RESET: Option<&'static str>;
        /// Whether a statement can commit the transaction that it is in.
        const COMMITS_IMPLICITLY: bool;
        /// One row with the session's id, its server, and 1 or 0 for read-only and for autocommit. Then its counters.
        const SESSION: &'static str;

        /// `set_modes` is empty, or a whole statement.
        fn begin(set_modes: &str) -> String;

        /// One row with 1 if that session is running no statement, or none if there is no such session.
        fn is_idle(session: u64) -> String;

        fn execute<'a>(
            connection: &'a mut Self::Connection,
            sql: &'static str,
        ) -> BoxFuture<'a, sqlx::Result<Self::QueryResult>>;

        fn fetch_text(
            connection: &mut Self::Connection,
            sql: String,
        ) -> BoxFuture<'_, sqlx::Result<Vec<Vec<String>>>>;
    }
}

pub(super) fn set_modes(isolation: Option<Isolation>, read_only: bool) -> String {
    let level = isolation.map(|isolation| match isolation {
        Isolation::ReadCommitted => "ISOLATION LEVEL READ COMMITTED",
        Isolation::RepeatableRead => "ISOLATION LEVEL REPEATABLE READ",
        Isolation::Serializable => "ISOLATION LEVEL SERIALIZABLE",
    });
    let modes: Vec<&str> = level.into_iter().chain(read_only.then_some("READ ONLY")).collect();
    if modes.is_empty() { String::new() } else { format!("SET TRANSACTION {};", modes.join(", ")) }
}

/// These are the same for both databases, but written generically they would put sqlx's bounds on every caller.
macro_rules! queries {
    () => {
        fn execute<'a>(
            connection: &'a mut Self::Connection,
            sql: &'static str,
        ) -> BoxFuture<'a, sqlx::Result<Self::QueryResult>> {
            connection.execute(sql)
        }

        fn fetch_text(
            connection: &mut Self::Connection,
            sql: String,
        ) -> BoxFuture<'_, sqlx::Result<Vec<Vec<String>>>> {
            let texts = |row: Self::Row| {
                (0..row.len()).map(|at| row.try_get_unchecked(at).unwrap_or_default()).collect()
            };
            Box::pin(connection.fetch(AssertSqlSafe(sql)).map_ok(texts).try_collect())
        }
    };
}

#[cfg(feature = "postgres")]
impl Database for sqlx::Postgres {}

#[cfg(feature = "postgres")]
impl sealed::Dialect for sqlx::Postgres {
    const PROVE_ALIVE: &'static str = "SELECT 'relent: no earlier statement failed'";
    const RESET: Option<&'static str> = None;
    const COMMITS_IMPLICITLY: bool = false;
    const SESSION: &'static str = "SELECT pg_backend_pid(), extract(epoch FROM pg_postmaster_start_time()), \
        current_setting('transaction_read_only')::boolean::int, 1";

    fn begin(set_modes: &str) -> String {
        format!("BEGIN;{set_modes}")
    }

    fn is_idle(session: u64) -> String {
        format!("SELECT (state LIKE 'idle%')::int FROM pg_stat_activity WHERE pid = {session}")
    }

    queries!();
}

#[cfg(feature = "mysql")]
impl Database for sqlx::MySql {}

/// A deadlock ends the transaction and takes the savepoint with it. With autocommit on, the statements after
/// a swallowed one would each be committed.
#[cfg(feature = "mysql")]
impl sealed::Dialect for sqlx::MySql {
    const PROVE_ALIVE: &'static str = "RELEASE SAVEPOINT relent_lost_if_the_transaction_ended_early";
    const RESET: Option<&'static str> = Some("SET autocommit = 1");
    const COMMITS_IMPLICITLY: bool = true;
    // MySQL runs the first of the two comments, and MariaDB the second.
    const SESSION: &'static str = "SELECT CONNECTION_ID(), CONCAT(@@hostname, ':', @@port), \
        @@read_only OR @@innodb_read_only /*!50720 OR @@transaction_read_only */ /*M! OR @@tx_read_only */, @@autocommit + 0; \
        SHOW SESSION STATUS WHERE Variable_name LIKE 'Com%' AND Value <> '0'";

    fn begin(set_modes: &str) -> String {
        format!(
            "SET autocommit = 0;{set_modes}START TRANSACTION;SAVEPOINT relent_lost_if_the_transaction_ended_early"
        )
    }

    fn is_idle(session: u64) -> String {
        format!("SELECT command = 'Sleep' FROM information_schema.processlist WHERE id = {session}")
    }

    queries!();
}
