#![doc = include_str!("guide.md")]

pub(crate) mod api;
mod engine;
mod forward;
mod health;
mod input;
mod metrics;
mod pacing;
mod producer;
mod report;
mod settings;
pub(crate) mod shared;
mod status;
mod writer;

pub use api::{
    Attempt, BatchApi, BatchError, BatchResult, EntryInfo, FromFn, Limits, ReadReply, from_fn, match_by_id,
    match_failures,
};
pub use input::{SourceFailed, StreamItem};
pub use producer::{NotStored, Producer, Receipt, SendError};
pub use report::{Advice, Failure, Incomplete, InputError, Report, StopReason};
pub use shared::write_all_shared;
pub use status::Status;
pub use writer::{Run, Writer};
