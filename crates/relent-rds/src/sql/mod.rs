//! SQL transactions that are replayed whole, or not at all.
#![cfg_attr(feature = "postgres", doc = include_str!("guide.md"))]

#[cfg(all(feature = "anyhow", any(feature = "mysql", feature = "postgres")))]
mod any_error;
pub(crate) mod classify;
#[cfg(any(feature = "mysql", feature = "postgres"))]
mod dialect;
mod error;
#[cfg(any(feature = "mysql", feature = "postgres"))]
mod error_type;
#[cfg(any(feature = "mysql", feature = "postgres"))]
mod lease;
#[cfg(any(feature = "mysql", feature = "postgres"))]
mod runner;
#[cfg(any(feature = "mysql", feature = "postgres"))]
mod session;

#[cfg(all(feature = "anyhow", any(feature = "mysql", feature = "postgres")))]
pub use any_error::{AnyError, Replay};
pub use classify::{SqlErrorKind, classify};
#[cfg(any(feature = "mysql", feature = "postgres"))]
pub use dialect::{Database, Isolation, classify_sqlx};
pub use error::SqlError;
#[cfg(any(feature = "mysql", feature = "postgres"))]
pub use runner::Runner;
