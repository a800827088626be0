//! The caller's own value that travels with an entry.

use std::any::Any;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

/// Its type is erased, so that writers, failures and reports need no type parameter for it.
pub(crate) struct Tag(AssertUnwindSafe<Arc<dyn Any + Send + Sync>>);

impl Tag {
    pub(crate) fn new(value: impl Any + Send + Sync) -> Self {
        Self(AssertUnwindSafe(Arc::new(value)))
    }

    pub(crate) fn get<V: Any>(&self) -> Option<&V> {
        self.0.0.downcast_ref()
    }
}

impl Clone for Tag {
    fn clone(&self) -> Self {
        Self(AssertUnwindSafe(self.0.0.clone()))
    }
}

impl fmt::Debug for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Tag")
    }
}
