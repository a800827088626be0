//! The engine's side of one call to an adapter.

use std::sync::Mutex;

use crate::internal::lock;
use crate::retry::call::Call;

/// One call to [`BatchApi::send`](super::BatchApi::send).
///
/// An adapter can ignore it. The engine then counts one request, holds it in doubt until `send` returns, and applies
/// the attempt time-out. An adapter for an AWS SDK client passes it to `relent_sdk::intercept`, so that the SDK's
/// own retries are counted too.
#[derive(Debug)]
pub struct Attempt {
    pub(crate) call: Call,
    pub(crate) consumed_capacity: Mutex<Option<f64>>,
}

impl Attempt {
    /// Adds to the report's [`consumed_capacity`](crate::batch::Report::consumed_capacity).
    pub fn add_consumed_capacity(&self, units: f64) {
        *lock(&self.consumed_capacity).get_or_insert(0.0) += units;
    }

    #[doc(hidden)]
    pub fn call(&self) -> Call {
        self.call.clone()
    }
}
