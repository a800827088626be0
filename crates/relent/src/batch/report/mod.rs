//! What a run says about itself and its entries.

mod failure;
mod figures;
mod incomplete;
mod tag;

pub use failure::{Failure, InputError};
pub use figures::{Advice, Report};
pub use incomplete::{Incomplete, StopReason};
pub(super) use incomplete::{Parts, Stop};
pub(crate) use tag::Tag;
