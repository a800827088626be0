#![doc = include_str!("guide.md")]

mod delete;
mod reply;
mod send;
mod visibility;

pub use delete::{DeleteMessages, delete_all_with_backoff};
pub use relent::batch::{
    Advice, Failure, Incomplete, InputError, NotStored, Producer, Receipt, Report, SendError, SourceFailed,
    Status, StopReason, StreamItem, Writer,
};
pub use relent::{
    AfterSdk, Breaker, Budget, CancellationToken, Cause, Deadline, InvalidSetting, Jitter, Policy,
};
pub use relent_sdk::{Audit, AuditError, Finding, Severity, WorstCase};
pub use send::{SendMessages, Sent, message, send_all_with_backoff};
pub use visibility::{ChangeVisibility, change_visibility_with_backoff};

/// Reports the client's effective retry settings, with no network and no credentials. [`Audit::under_writer`] adds a
/// writer's.
///
/// # Errors
///
/// If an interceptor of the client ends the call first.
pub async fn audit(client: &aws_sdk_sqs::Client) -> Result<Audit, AuditError> {
    relent_sdk::audit(|probe| client.send_message_batch().customize().interceptor(probe).send()).await
}
