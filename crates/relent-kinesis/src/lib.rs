#![doc = include_str!("guide.md")]

mod aggregate;
mod producer;
mod put;
mod receipt;
mod record;
mod shards;
mod stream;
mod writer;

pub use aggregate::{UserRecord, deaggregate};
pub use producer::{Producer, SendError};
pub use put::Order;
pub use receipt::{NotStored, Receipt, Stored};
pub use record::record;
pub use relent::batch::{
    Advice, Failure, Incomplete, InputError, Report, SourceFailed, Status, StopReason, StreamItem,
};
pub use relent::{
    AfterSdk, Breaker, Budget, CancellationToken, Cause, Deadline, InvalidSetting, Jitter, Policy,
};
pub use relent_sdk::{Audit, AuditError, Finding, Severity, WorstCase};
pub use writer::{Writer, put_all_with_backoff};

relent_sdk::service_audit!(aws_sdk_kinesis::Client, put_records);
