//! A connection that goes back to its pool only when it is known to be clean.

use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::{Connection, Pool};

use super::Database;
use super::session::Session;

/// Dropped, it closes its connection, so that none goes back to the pool in a transaction or in mid-query.
pub(super) struct Lease<DB: Database> {
    connection: Option<PoolConnection<DB>>,
    /// With these, a drop first waits for the statement that is running.
    patience: Option<(Pool<DB>, Session, Duration)>,
}

impl<DB: Database> Lease<DB> {
    pub(super) fn new(connection: PoolConnection<DB>) -> Self {
        Self { connection: Some(connection), patience: None }
    }

    pub(super) fn connection(&mut self) -> &mut DB::Connection {
        self.connection.as_mut().expect("only the lease's end takes its connection")
    }

    /// A server goes on with a statement after its connection closes. So an abandoned statement keeps its place in the
    /// pool until it ends, which bounds their number by the pool's size.
    pub(super) fn outlast_statements(&mut self, pool: &Pool<DB>, session: &Session, interval: Duration) {
        self.patience = Some((pool.clone(), session.clone(), interval));
    }

    pub(super) fn close_at_once(mut self) {
        self.patience = None;
    }

    /// On a task of its own, as sqlx does it, so that a deadline cannot put a known commit in doubt.
    pub(super) fn give_back(mut self, session: &Session) {
        self.patience = None;
        let Some(reset) = DB::RESET.filter(|_| session.autocommits()) else {
            return drop(self.connection.take());
        };
        tokio::spawn(async move {
            if DB::execute(self.connection(), reset).await.is_ok() {
                drop(self.connection.take());
            }
        });
    }
}

impl<DB: Database> Drop for Lease<DB> {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take() else { return };
        let (Some((pool, session, interval)), Ok(runtime)) =
            (self.patience.take(), tokio::runtime::Handle::try_current())
        else {
            return drop(connection.detach());
        };
        let mut lease = Self::new(connection);
        runtime.spawn(async move {
            tokio::select! {
                _ = lease.connection().ping() => {}
                () = session.until_gone(&pool, interval, true) => {}
                () = pool.close_event() => {}
            }
        });
    }
}
