#![doc = include_str!("guide.md")]

mod caller;
mod chain;
mod error;
mod estimate;
mod invoke;
mod model;
mod quota;
mod stream;

pub use caller::{Account, Caller};
pub use error::{CallError, ErrorKind};
pub use estimate::Prompt;
pub use model::Model;
pub use quota::{Quota, QuotaBuilder};
pub use relent::{
    AfterSdk, Breaker, Budget, CancellationToken, Cause, Deadline, InvalidSetting, Jitter, Policy,
};
pub use relent_sdk::{Audit, AuditError, Finding, Severity, WorstCase};
pub use stream::{Event, Recovery};

// Some models may work on one call for an hour.
relent_sdk::service_audit!(aws_sdk_bedrockruntime::Client, converse, slow_calls: 3_600);
