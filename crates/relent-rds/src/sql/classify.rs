//! What a database's error means for its transaction.

/// What a database's error means for its transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SqlErrorKind {
    /// A serialization failure, a deadlock or a lock time-out. Roll back, and replay.
    Conflict,
    /// The session is lost, or the server is restarting. Reconnect and replay, unless COMMIT had been sent.
    Disconnected,
    /// The server has no connection to spare. Wait, and connect again.
    TooManyConnections,
    /// The server is read-only, as a writer is after a failover. Drop its connections, and replay.
    ReadOnly,
    /// A constraint, syntax, authentication or any other error. A replay would fail the same way.
    Permanent,
}

/// Classifies an error of PostgreSQL, MySQL or MariaDB, from any driver. `vendor` is MySQL's error number.
///
/// ```
/// use relent_rds::sql::{SqlErrorKind, classify};
///
/// assert_eq!(classify(Some("40P01"), None), SqlErrorKind::Conflict);
/// assert_eq!(classify(Some("HY000"), Some(1290)), SqlErrorKind::ReadOnly);
/// ```
pub fn classify(sqlstate: Option<&str>, vendor: Option<u32>) -> SqlErrorKind {
    match (vendor.unwrap_or(0), sqlstate.unwrap_or_default()) {
        // Record changed, lock wait time-out, deadlock, table changed, group replication's conflict, NOWAIT.
        (1020 | 1205 | 1213 | 1412 | 3101 | 3572, _) | (_, "40001" | "40P01" | "55P03") => {
            SqlErrorKind::Conflict
        }
        // 9501 is RDS Proxy's, when it has no connection to give.
        (1040 | 1203 | 1226 | 9501, _) | (_, "53300") => SqlErrorKind::TooManyConnections,
        (1290 | 1792 | 1836, _) | (_, "25006") => SqlErrorKind::ReadOnly,
        // In the connection class, but the client's fault: handshake, command, packet size, protocol.
        (1043 | 1047 | 1153 | 1251, _) | (_, "08P01") => SqlErrorKind::Permanent,
        // Shutdown, a failure inside COMMIT, KILL CONNECTION, the client library's own, and idleness.
        (1053 | 1180 | 1927 | 3169 | 2002 | 2003 | 2006 | 2013 | 4031, _) => SqlErrorKind::Disconnected,
        (_, "25P03" | "40003" | "57P01" | "57P02" | "57P03" | "57P05") => SqlErrorKind::Disconnected,
        (_, state) if state.starts_with("08") => SqlErrorKind::Disconnected,
        _ => SqlErrorKind::Permanent,
    }
}

/// Whether an error in answer to COMMIT shows that nothing was committed. An internal or I/O error does not.
#[cfg(any(feature = "data-api", feature = "mysql", feature = "postgres"))]
pub(crate) fn rules_out_commit(kind: SqlErrorKind, sqlstate: Option<&str>) -> bool {
    // Data, constraints, authorisation, syntax, and what a trigger raises.
    const CLASSES: [&str; 11] = ["0A", "21", "22", "23", "28", "3D", "3F", "42", "44", "45", "P0"];
    match kind {
        SqlErrorKind::Disconnected => false,
        SqlErrorKind::Permanent => {
            CLASSES.iter().any(|class| sqlstate.is_some_and(|state| state.starts_with(class)))
        }
        _ => true,
    }
}

/// The same for a statement that commits by itself. Most of its errors come before that, so only a few leave doubt.
#[cfg(feature = "data-api")]
pub(crate) fn rules_out_statement(kind: SqlErrorKind, sqlstate: &str, vendor: Option<u32>) -> bool {
    let is_internal = match sqlstate {
        // MySQL's catch-all. A storage engine, an unknown error, a rollback, the binary log, a commit hook.
        "HY000" => vendor.is_none_or(|number| matches!(number, 1026 | 1030 | 1105 | 1181 | 1598 | 3100)),
        _ => ["53", "58", "XX"].iter().any(|class| sqlstate.starts_with(class)),
    };
    rules_out_commit(kind, Some(sqlstate)) || kind == SqlErrorKind::Permanent && !is_internal
}
