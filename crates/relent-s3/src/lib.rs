#![doc = include_str!("guide.md")]

mod delete;

pub use delete::{DeleteObjects, Deleted, delete_all_with_backoff, object};
pub use relent::batch::{
    Advice, Failure, Incomplete, InputError, NotStored, Producer, Receipt, Report, SendError, SourceFailed,
    Status, StopReason, StreamItem, Writer,
};
pub use relent::{
    AfterSdk, Breaker, Budget, CancellationToken, Cause, Deadline, InvalidSetting, Jitter, Policy,
};
pub use relent_sdk::{Audit, AuditError, Finding, Severity, WorstCase};

/// Reports the client's effective retry settings, with no network and no credentials. [`Audit::under_writer`] adds a
/// writer's.
///
/// # Errors
///
/// If an interceptor of the client ends the call first.
pub async fn audit(client: &aws_sdk_s3::Client) -> Result<Audit, AuditError> {
    relent_sdk::audit(|probe| client.list_buckets().customize().interceptor(probe).send()).await
}
