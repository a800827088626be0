//! relent's decisions as a tower policy, so that they compose with tower's limits and load shedding.
//! It needs the feature `tower`.

use std::fmt;

use tokio::time::{Sleep, sleep_until};

use crate::retry::attempts::Attempts;
use crate::{Breaker, Retry, Verdict};

/// A [`tower::retry::Policy`] that follows a [`Retry`].
///
/// tower consults a policy only when a result is in. So the deadline, the signal and the breaker decide
/// whether there is another attempt, but they do not refuse the first, end a wait or cut an attempt off. The
/// policy's attempt time-out does not apply either: add tower's time-out for that.
///
/// ```
/// use relent::{Class, Retry, tower::RetryPolicy};
///
/// let classify = |result: &Result<u16, std::io::Error>| match result {
///     Ok(429) => Some(Class::Throttled),
///     Ok(_) => None,
///     Err(_) => Some(Class::MayHaveApplied),
/// };
/// let layer = tower::retry::RetryLayer::new(RetryPolicy::new(Retry::new(), classify));
/// ```
pub struct RetryPolicy<C> {
    retry: Retry,
    classify: C,
    attempts: Attempts,
}

impl<C> RetryPolicy<C> {
    /// `classify` sees responses as well as errors, and answers `None` for a success.
    pub fn new(retry: Retry, classify: C) -> Self {
        Self { attempts: Attempts::new(&retry), retry, classify }
    }
}

/// tower clones a policy for each request, which must start with no attempts used and jitter of its own.
impl<C: Clone> Clone for RetryPolicy<C> {
    fn clone(&self) -> Self {
        Self::new(self.retry.clone(), self.classify.clone())
    }
}

impl<Request, Response, E, C, V> ::tower::retry::Policy<Request, Response, E> for RetryPolicy<C>
where
    Request: Clone,
    C: Fn(&Result<Response, E>) -> Option<V>,
    V: Into<Verdict>,
{
    type Future = Sleep;

    fn retry(&mut self, _: &mut Request, result: &mut Result<Response, E>) -> Option<Sleep> {
        let call = self.attempts.begin().ok()?;
        let Some(verdict) = (self.classify)(result) else {
            self.attempts.succeeded(&call);
            return None;
        };
        let wake = self.attempts.failed(&call, verdict.into()).ok()?;
        (!self.retry.breaker.as_ref().is_some_and(Breaker::is_open)).then(|| sleep_until(wake))
    }

    fn clone_request(&mut self, request: &Request) -> Option<Request> {
        Some(request.clone())
    }
}

impl<C> fmt::Debug for RetryPolicy<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryPolicy").field("retry", &self.retry).finish_non_exhaustive()
    }
}
