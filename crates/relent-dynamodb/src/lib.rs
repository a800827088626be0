//! DynamoDB batch calls that finish what the service leaves unprocessed, and account for every entry.
//!
//! | Raw call | In one line | With options |
//! |---|---|---|
//! | BatchWriteItem | [`write_all_with_backoff`] | [`Writer`] |
//! | BatchGetItem | [`get_all_with_backoff`] | [`Reader`] |
//! | TransactWriteItems | [`transact_with_backoff`] | [`Transaction`] |

mod canonical;
mod number;
mod projection;
mod read;
mod reader;
mod reads;
mod reply;
mod request;
mod schemas;
mod size;
mod table;
mod transaction;
mod write;
mod writer;

pub use reader::{Reader, get_all_with_backoff};
pub use reads::{IncompleteReads, Lookup, Reads};
pub use relent::batch::{Advice, Failure, Incomplete, InputError, Report, StopReason, StreamItem};
pub use relent::{
    AfterSdk, Breaker, Budget, CancellationToken, Cause, Deadline, InvalidSetting, Jitter, Policy,
};
pub use relent_sdk::{Audit, AuditError, Finding, Severity, WorstCase};
pub use request::{Item, WriteEntry, delete, put};
pub use transaction::{Transaction, TransactionError, transact_with_backoff};
pub use writer::{Writer, write_all_with_backoff};

relent_sdk::service_audit!(aws_sdk_dynamodb::Client, batch_write_item);
