#![doc = include_str!("guide.md")]

mod apply;
mod item;
mod keys;
mod read;
mod reply;
mod scan;
mod share;
mod table;
mod transaction;
mod write;

pub use apply::{ActionWriter, ApplyActions, Outcome, apply_all_with_backoff};
pub use item::Item;
pub use read::{IncompleteReads, Lookup, Reader, Reads, get_all_with_backoff};
pub use relent::batch::{
    Advice, Failure, Incomplete, InputError, NotStored, Producer, Receipt, Report, SendError, SourceFailed,
    Status, StopReason, StreamItem,
};
pub use relent::{
    AfterSdk, Breaker, Budget, CancellationToken, Cause, Deadline, InvalidSetting, Jitter, Policy,
};
pub use relent_sdk::{Audit, AuditError, Finding, Severity, WorstCase};
pub use scan::{Cursor, ParseCursorError, Scan, ScanError};
pub use share::{CapacityShare, ShareError, capacity_share};
pub use transaction::{Transaction, TransactionError, transact_with_backoff};
pub use write::{BatchWrite, WriteEntry, Writer, delete, put, write_all_with_backoff};

relent_sdk::service_audit!(aws_sdk_dynamodb::Client, batch_write_item);
