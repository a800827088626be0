//! The one rule for whether something that failed may go again, and when. Single calls and batch entries share it.

use std::time::Duration;

use tokio::time::Instant;

use super::call::ClientStop;
use super::deadline::later;
use crate::{Cause, Class, Retry};

/// An operation or an entry whose latest attempt failed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Failing {
    pub(crate) class: Class,
    pub(crate) attempts: u32,
    /// Some attempt may have applied it.
    pub(crate) in_doubt: bool,
    /// Why the client's own retries ended, if they did.
    pub(crate) client_stop: Option<ClientStop>,
    /// The wait before the latest attempt, which decorrelated jitter builds on.
    pub(crate) last_delay: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct NextAttempt {
    pub(crate) at: Instant,
    /// The backoff alone, without a longer wait that the server asked for.
    pub(crate) delay: Duration,
}

/// The decisions about one failed call. The entries of a batch share them, so that they come due together, go in
/// one request, and cost the budget one retry.
pub(crate) struct Decider<'a> {
    pub(crate) retry: &'a Retry,
    pub(crate) now: Instant,
    /// The jitter, uniform in 0..1.
    pub(crate) draw: f64,
    pub(crate) retry_after: Duration,
    /// A single call gives up on a wait that would pass its deadline. A batch run has other entries to go on with.
    pub(crate) gives_up_early: bool,
    /// Whether the budget paid for this retry. `None` until it is asked.
    pub(crate) paid: Option<bool>,
}

impl Decider<'_> {
    pub(crate) fn decide(&mut self, failing: Failing) -> Result<NextAttempt, Cause> {
        let (retry, policy) = (self.retry, &self.retry.policy);
        match failing.client_stop {
            _ if failing.class == Class::Permanent => return Err(Cause::Rejected),
            _ if failing.in_doubt && !retry.idempotent => return Err(Cause::NotIdempotent),
            _ if failing.attempts >= policy.max_attempts() => return Err(Cause::AttemptsExhausted),
            Some(ClientStop::Vetoed(cause)) => return Err(cause),
            Some(ClientStop::GaveUp(cause)) if !policy.after_sdk().retries(failing.class) => {
                return Err(cause);
            }
            _ => {}
        }
        let delay = policy.backoff.delay(failing.attempts, failing.last_delay, self.draw);
        let at = later(self.now, delay.max(self.retry_after));
        if let Some(cause) = self.gives_up_early.then(|| retry.interruption(at)).flatten() {
            return Err(cause);
        }
        match *self.paid.get_or_insert_with(|| retry.spend_budget(self.now)) {
            true => Ok(NextAttempt { at, delay }),
            false => Err(Cause::BudgetEmpty),
        }
    }

    /// The least that the policy's jitter and the server allow before the next attempt.
    pub(crate) fn shortest_wait(&self, failing: Failing) -> Duration {
        self.retry.policy.backoff.delay(failing.attempts, failing.last_delay, 0.0).max(self.retry_after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{AfterSdk, Budget, Deadline, Policy};

    const THROTTLED: Failing = Failing {
        class: Class::Throttled,
        attempts: 1,
        in_doubt: false,
        client_stop: None,
        last_delay: Duration::ZERO,
    };

    fn decider(retry: &Retry) -> Decider<'_> {
        Decider {
            retry,
            now: Instant::now(),
            draw: 1.0,
            retry_after: Duration::ZERO,
            gives_up_early: true,
            paid: None,
        }
    }

    #[test]
    fn each_reason_to_stop_is_named() {
        let gave_up = Some(ClientStop::GaveUp(Cause::SdkQuotaEmpty));
        for (failing, expected) in [
            (Failing { class: Class::Permanent, ..THROTTLED }, Err(Cause::Rejected)),
            (Failing { in_doubt: true, ..THROTTLED }, Err(Cause::NotIdempotent)),
            (Failing { attempts: 20, ..THROTTLED }, Err(Cause::AttemptsExhausted)),
            (
                Failing { class: Class::Transient, client_stop: gave_up, ..THROTTLED },
                Err(Cause::SdkQuotaEmpty),
            ),
            (Failing { client_stop: gave_up, attempts: 3, ..THROTTLED }, Ok(200)),
        ] {
            assert_eq!(decider(&Retry::new()).decide(failing).map(|next| next.delay.as_millis()), expected);
        }
        let stops = Retry::new().policy(Policy::builder().after_sdk(AfterSdk::Stop).build().unwrap());
        assert_eq!(
            decider(&stops).decide(Failing { client_stop: gave_up, ..THROTTLED }),
            Err(Cause::SdkQuotaEmpty)
        );
    }

    #[test]
    fn one_reply_costs_the_budget_one_retry_and_a_refused_wait_none() {
        let budget = Budget::new(1);
        let retry = Retry::new().budget(budget.clone()).deadline(Deadline::after(Duration::from_secs(60)));
        let mut too_late = Decider { retry_after: Duration::from_secs(90), ..decider(&retry) };
        assert_eq!((too_late.decide(THROTTLED), budget.remaining()), (Err(Cause::Deadline), 1));
        let mut shared = decider(&retry);
        assert!(shared.decide(THROTTLED).is_ok() && shared.decide(THROTTLED).is_ok());
        assert_eq!(decider(&retry).decide(THROTTLED), Err(Cause::BudgetEmpty));
    }
}
