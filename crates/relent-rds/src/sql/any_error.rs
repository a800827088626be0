//! Transactions whose closures fail with `anyhow::Error`.

use std::error::Error;
use std::fmt;

use sqlx::Transaction;

use super::error_type::ErrorType;
use super::{Database, Runner, SqlError};

impl<DB: Database> Runner<DB> {
    /// [`run`](Self::run) for a closure that returns `anyhow::Result`. It needs the feature `anyhow`.
    ///
    /// It finds the database's error under any context, and inside an error type of your own that has it as its source or
    /// is `#[error(transparent)]`. To have your own error replayed, give it the context [`Replay`].
    ///
    /// # Errors
    ///
    /// [`SqlError`], which says whether the transaction may have committed. `?` turns it into an `anyhow::Error`.
    pub async fn run_anyhow<T, F>(&self, work: F) -> Result<T, SqlError<AnyError>>
    where
        F: AsyncFnOnce(&mut Transaction<'_, DB>) -> anyhow::Result<T> + Clone,
    {
        let runner = self.with_errors(ErrorType::Chain(|error: &AnyError| error.0.as_ref()));
        let runner = runner.replay_if(|error| error.0.is::<Replay>());
        runner
            .run(async move |transaction: &mut Transaction<'_, DB>| work(transaction).await.map_err(AnyError))
            .await
    }
}

/// The context that has [`Runner::run_anyhow`] replay the transaction: `Err(error.context(Replay))`.
#[derive(Debug, Clone, Copy)]
pub struct Replay;

impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the transaction should be replayed")
    }
}

/// An `anyhow::Error` as a `std::error::Error`.
#[derive(Debug)]
pub struct AnyError(anyhow::Error);

impl AnyError {
    /// The error, to downcast.
    pub fn into_inner(self) -> anyhow::Error {
        self.0
    }
}

impl From<sqlx::Error> for AnyError {
    fn from(error: sqlx::Error) -> Self {
        Self(error.into())
    }
}

impl fmt::Display for AnyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl Error for AnyError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.source()
    }
}
