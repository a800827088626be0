//! Retrying: the policy, the limits around it, one call to a client, and the rule for whether to try again.

#[doc(hidden)]
pub(crate) mod attempts;
pub(crate) mod backoff;
pub(crate) mod breaker;
#[doc(hidden)]
pub(crate) mod bucket;
pub(crate) mod budget;
#[doc(hidden)]
pub(crate) mod call;
pub(crate) mod class;
pub(crate) mod deadline;
pub(crate) mod decide;
pub(crate) mod error;
pub(crate) mod limits;
pub(crate) mod policy;
pub(crate) mod retry_after;
pub(crate) mod run;
