#![doc = include_str!("guide.md")]

mod batch_services;
mod bedrock;
mod bucket;
mod conditions;
mod config;
mod conformance;
mod dynamodb;
mod fault;
mod format;
mod injector;
mod kinesis;
mod limiter;
mod observe;
mod operations;
mod reply;
mod request;
mod wire;

pub use batch_services::BatchServices;
pub use bedrock::Bedrock;
pub use conditions::{Conditions, Senders};
pub use conformance::Conformance;
pub use dynamodb::DynamoDb;
pub use fault::{Fault, Faults};
pub use kinesis::{Kinesis, Record};
pub use limiter::{Capacity, Limiter};
pub use observe::Observed;
pub use request::Request;
pub use wire::Wire;

/// What [`rewire!`] expands to. It changes without notice.
#[doc(hidden)]
pub mod internal {
    pub use aws_smithy_async::rt::sleep::TokioSleep;
    pub use aws_smithy_runtime::client::retries::RetryPartition;
    pub use aws_types::region::Region;

    pub use crate::config::{dummy_credentials, tokio_clock, unique_name};
}

/// A failed assertion in one task should not turn into poison errors in all the others.
fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// The members of a JSON array; none if `value` is something else.
fn list(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The fields of a JSON object; none if `value` is something else.
fn fields(value: &serde_json::Value) -> impl Iterator<Item = (&String, &serde_json::Value)> {
    value.as_object().into_iter().flatten()
}

fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}
