//! The engine's side of one call to an adapter.

use std::sync::{Arc, Mutex};

use crate::internal::lock;
use crate::retry::call::Call;

/// One call to [`BatchApi::send`](super::BatchApi::send).
///
/// An adapter can ignore it. The engine then counts one request, holds it in doubt until `send` returns, and applies
/// the attempt time-out. An adapter for an AWS SDK client passes it to `relent_sdk::send_batch`, so that the SDK's
/// own retries are counted too.
#[derive(Debug, Clone)]
pub struct Attempt {
    pub(crate) call: Call,
    pub(crate) figures: Arc<Mutex<Figures>>,
}

/// What an adapter adds to the report.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Figures {
    pub(crate) consumed_capacity: Option<f64>,
    pub(crate) skipped: u64,
}

impl Attempt {
    /// Adds to the report's [`consumed_capacity`](crate::batch::Report::consumed_capacity).
    pub fn add_consumed_capacity(&self, units: f64) {
        *lock(&self.figures).consumed_capacity.get_or_insert(0.0) += units;
    }

    /// Adds one to the report's [`skipped`](crate::batch::Report::skipped).
    #[doc(hidden)]
    pub fn count_skipped(&self) {
        lock(&self.figures).skipped += 1;
    }

    #[doc(hidden)]
    pub fn call(&self) -> Call {
        self.call.clone()
    }
}
