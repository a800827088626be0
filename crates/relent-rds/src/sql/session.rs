//! What the server says of one connection, and a watch on whether it is still there.

use std::collections::BTreeMap;
use std::time::Duration;

use sqlx::{ConnectOptions, Connection, Pool};

use super::Database;

/// MySQL counts each kind of statement that a session runs, also inside procedures. These kinds never commit.
const NEVER_COMMIT: &str = "admin_commands call_procedure change_db checksum compound_sql create_temporary dealloc_sql \
    delete do drop_temporary empty_query execute_ explain get_diagnostics ha_ help insert kill load prepare_sql \
    release_savepoint replace resignal rollback savepoint select set_option show_ signal stmt_ update";

#[derive(Debug, Clone)]
pub(super) struct Session {
    id: u64,
    /// Tells one server from another.
    server: String,
    pub(super) is_read_only: bool,
    autocommits: bool,
    /// How often it has run each kind of statement that can commit.
    commits: BTreeMap<String, u64>,
}

impl Session {
    pub(super) async fn read<DB: Database>(connection: &mut DB::Connection) -> sqlx::Result<Self> {
        let rows = DB::fetch_text(connection, DB::SESSION.to_owned()).await?;
        let Some(([id, server, read_only, autocommit], counters)) =
            rows.split_first().and_then(|(first, rest)| Some((first.as_array()?, rest)))
        else {
            return Err(sqlx::Error::Protocol("the server did not describe its session".to_owned()));
        };
        let counter = |row: &Vec<String>| {
            let kind = row.first()?.strip_prefix("Com_")?;
            let can_commit = !NEVER_COMMIT.split_whitespace().any(|harmless| kind.starts_with(harmless));
            can_commit.then_some((kind.to_owned(), row.get(1)?.parse().ok()?))
        };
        Ok(Self {
            id: id.parse().unwrap_or_default(),
            server: server.clone(),
            is_read_only: read_only == "1",
            autocommits: autocommit == "1",
            commits: counters.iter().filter_map(counter).collect(),
        })
    }

    pub(super) fn autocommits(&self) -> bool {
        self.autocommits
    }

    /// Whether a statement may have committed the one transaction that has begun since `before`.
    ///
    /// MySQL counts temporary tables, which commit nothing, with the others. `excuses_tables` leaves them all out.
    pub(super) fn may_have_committed_since(&self, before: &Self, excuses_tables: bool) -> bool {
        let has_grown = |(kind, count): (&String, &u64)| match kind.as_str() {
            "create_table" | "drop_table" if excuses_tables => false,
            _ => *count > before.commits.get(kind).unwrap_or(&0) + u64::from(kind == "begin"),
        };
        self.autocommits || self.commits.iter().any(has_grown)
    }

    /// Completes once two checks in a row, each on a new connection, have found this session gone.
    ///
    /// With `awaits_reply`, a session that the server calls idle counts as gone too: its link must be broken.
    pub(super) async fn until_gone<DB: Database>(
        &self,
        pool: &Pool<DB>,
        interval: Duration,
        awaits_reply: bool,
    ) {
        let mut misses = 0;
        while misses < 2 {
            tokio::time::sleep(interval).await;
            let is_there = match tokio::time::timeout(interval, self.is_there(pool, awaits_reply)).await {
                Ok(Ok(is_there)) => is_there,
                Ok(Err(sqlx::Error::Io(_))) | Err(_) => false,
                // A server that refuses the check, as when it is full, is alive.
                Ok(Err(_)) => true,
            };
            misses = if is_there { 0 } else { misses + 1 };
        }
    }

    async fn is_there<DB: Database>(&self, pool: &Pool<DB>, awaits_reply: bool) -> sqlx::Result<bool> {
        let mut connection = pool.connect_options().connect().await?;
        let other = Self::read::<DB>(&mut connection).await?;
        let is_idle = DB::fetch_text(&mut connection, DB::is_idle(self.id)).await?.concat().pop();
        let _ = connection.close().await;
        Ok(match other.server == self.server {
            true => is_idle.is_some_and(|is_idle| !awaits_reply || is_idle != "1"),
            // One address can lead to many readers, but to another writer only after a failover.
            false => self.is_read_only || other.is_read_only,
        })
    }
}
