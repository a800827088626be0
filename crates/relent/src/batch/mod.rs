//! The batch engine, and what a run of it returns: a [`Report`], or an [`Incomplete`] that hands back each entry
//! that failed.

pub(crate) mod api;
mod engine;
mod forward;
mod input;
mod pacing;
pub(crate) mod producer;
mod report;
mod settings;
pub(crate) mod shared;
pub(crate) mod writer;

pub use input::StreamItem;
pub use report::{Advice, Failure, Incomplete, InputError, Report, StopReason};
