#![doc = include_str!("guide.md")]
#![cfg_attr(all(feature = "control-plane", feature = "postgres"), doc = include_str!("apart.md"))]

#[cfg(feature = "control-plane")]
pub mod control_plane;
#[cfg(feature = "data-api")]
pub mod data_api;
pub mod sql;

pub use relent::{
    AfterSdk, Breaker, Budget, CancellationToken, Cause, Deadline, InvalidSetting, Jitter, Policy, RetryError,
};
