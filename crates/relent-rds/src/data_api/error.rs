//! Through the Data API, the API's errors and the database's arrive as one type. This tells them apart.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_rdsdata::error::{ProvideErrorMetadata, SdkError};
use aws_smithy_types::retry::ProvideErrorKind;
use relent::{Class, Verdict};

use crate::sql::classify::{rules_out_commit, rules_out_statement};
use crate::sql::{self, SqlErrorKind};

/// Resuming takes about 15 s, which quick retries would use all their attempts on.
const RESUME_POLL: Duration = Duration::from_secs(2);

/// What kind of failure the Data API reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DataApiErrorKind {
    /// Too many calls to the API. The statement did not run.
    Throttled,
    /// The database was paused, and is starting. The statement did not run.
    Resuming,
    /// A server error, a time-out or a broken connection.
    Transient,
    /// The database's own error. A transaction that has expired counts as disconnected.
    Sql(SqlErrorKind),
    /// The statement ran, or is running still, but its result cannot be had: it took too long or is too large.
    NoResult,
    /// Anything else, such as a bad secret.
    Permanent,
}

/// Classifies the error of any aws-sdk-rdsdata operation.
pub fn classify<E: ProvideErrorMetadata + ProvideErrorKind>(error: &SdkError<E>) -> DataApiErrorKind {
    match (error.code().unwrap_or_default(), sql_codes(error)) {
        ("DatabaseResumingException", _) => DataApiErrorKind::Resuming,
        ("TransactionNotFoundException", _) => DataApiErrorKind::Sql(SqlErrorKind::Disconnected),
        ("StatementTimeoutException" | "UnsupportedResultException", _) => DataApiErrorKind::NoResult,
        (_, Some((state, vendor))) => DataApiErrorKind::Sql(sql::classify(Some(state), vendor)),
        ("DatabaseErrorException", None) => DataApiErrorKind::Sql(SqlErrorKind::Permanent),
        _ => match relent_sdk::classify(error).class() {
            Class::Throttled => DataApiErrorKind::Throttled,
            Class::Permanent => DataApiErrorKind::Permanent,
            _ => DataApiErrorKind::Transient,
        },
    }
}

/// A message ends `; Error code: 1213; SQLState: 40001`, the first part for MySQL only. User data can come before.
fn sql_codes<E: ProvideErrorMetadata>(error: &SdkError<E>) -> Option<(&str, Option<u32>)> {
    let message = error.message().filter(|_| error.code() == Some("DatabaseErrorException"))?;
    let (before, state) = message.trim_end().rsplit_once("; SQLState: ")?;
    let vendor = before.rsplit_once("; Error code: ").and_then(|(_, number)| number.parse().ok());
    (state.len() == 5 && state.bytes().all(|byte| byte.is_ascii_alphanumeric())).then_some((state, vendor))
}

/// One failed call to the Data API. Its [`source`](Error::source) is the operation's `SdkError`.
///
/// `Display` and `Debug` leave out the database's message, which can quote data.
#[derive(Clone)]
pub struct DataApiError {
    kind: DataApiErrorKind,
    sqlstate: Option<String>,
    /// Whether the same request may be sent again.
    pub(super) verdict: Verdict,
    /// As the answer to a lone statement, it shows that nothing was committed.
    pub(super) rules_out_statement: bool,
    source: Option<Arc<dyn Error + Send + Sync>>,
}

impl DataApiError {
    /// What kind of failure it is.
    pub fn kind(&self) -> DataApiErrorKind {
        self.kind
    }

    /// The database's SQLSTATE, if the error is its own.
    pub fn sqlstate(&self) -> Option<&str> {
        self.sqlstate.as_deref()
    }

    pub(super) fn new<E>(error: SdkError<E>) -> Self
    where
        E: ProvideErrorMetadata + ProvideErrorKind + Error + Send + Sync + 'static,
    {
        let kind = classify(&error);
        let sqlstate = sql_codes(&error).map(|(state, _)| state.to_owned());
        let verdict = match kind {
            DataApiErrorKind::Resuming => Verdict::new(Class::Transient, Some(RESUME_POLL)),
            _ if error.code() == Some("TransactionNotFoundException") => Class::Transient.into(),
            DataApiErrorKind::Sql(kind) if !rules_out_commit(kind, sqlstate.as_deref()) => {
                Class::MayHaveApplied.into()
            }
            DataApiErrorKind::Sql(SqlErrorKind::Permanent) => Class::Permanent.into(),
            DataApiErrorKind::Sql(_) => Class::Transient.into(),
            DataApiErrorKind::NoResult => Class::MayHaveApplied.into(),
            _ => relent_sdk::classify(&error),
        };
        let rules_out_statement = sql_codes(&error).is_some_and(|(state, vendor)| {
            rules_out_statement(sql::classify(Some(state), vendor), state, vendor)
        });
        Self { kind, sqlstate, verdict, rules_out_statement, source: Some(Arc::new(error)) }
    }

    pub(super) fn unanswered() -> Self {
        Self {
            kind: DataApiErrorKind::Transient,
            sqlstate: None,
            verdict: Class::MayHaveApplied.into(),
            rules_out_statement: false,
            source: None,
        }
    }
}

impl fmt::Display for DataApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a Data API call failed: {:?}", self.kind)?;
        self.sqlstate().map_or(Ok(()), |state| write!(f, ", SQLSTATE {state}"))
    }
}

impl fmt::Debug for DataApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DataApiError")
            .field("kind", &self.kind)
            .field("sqlstate", &self.sqlstate)
            .finish_non_exhaustive()
    }
}

impl Error for DataApiError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}
