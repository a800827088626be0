//! Whether requests are getting through at all.
//!
//! In an outage a run must neither hammer the service with fresh batches nor fail its whole input one
//! batch at a time. So it pauses, probes with one request at a time, and before long stops.

use std::time::Duration;

use tokio::time::Instant;

use super::entries::Id;
use crate::batch::api::{BatchError, Blame};
use crate::retry::deadline::later;
use crate::{Class, Policy};

/// A pause between probes is this share of the outage so far, so a recovery is noticed that much late at most.
const PAUSE_SHARE: f64 = 0.125;
/// With this cap, an outage of 30 s takes some 70 probes.
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// After this long with nothing to send, a failure begins a new outage: the last one may have ended unseen.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);
/// Credentials that were good are taken for bad once they have failed this often and this long.
const CREDENTIAL_ROUNDS: u32 = 3;
const CREDENTIAL_TIME: Duration = Duration::from_secs(2);

pub(super) struct Outages {
    policy: Policy,
    /// A producer's entries wait through an outage too, though its policy has them retried instead of held.
    is_producer: bool,
    /// The client's own limit on attempts, as of the latest call.
    pub(super) client_limit: u32,
    /// The entries in [`State::Held`](super::entries::State::Held).
    pub(super) held: Vec<Id>,
    /// The latest success or throttle.
    answered_at: Option<Instant>,
    current: Option<Outage>,
}

struct Outage {
    began: Instant,
    /// Rounds of failed requests. Requests that were in flight together are one round.
    rounds: u32,
    round_began: Instant,
    /// Of one request from each round.
    transmissions: u32,
    pause: Duration,
    paused_until: Instant,
    /// The first of the latest rounds that all failed for their credentials, and its time.
    bad_credentials: Option<(u32, Instant)>,
    last_error: BatchError,
}

/// A request that got neither a success nor a throttle.
pub(super) struct Unanswered<'a> {
    pub(super) sent_at: Instant,
    pub(super) transmissions: u32,
    pub(super) error: &'a BatchError,
    pub(super) retry_after: Duration,
    /// The jitter for the pause, uniform in 0..1.
    pub(super) draw: f64,
}

impl Outages {
    pub(super) fn new(policy: Policy, is_producer: bool) -> Self {
        Self { policy, is_producer, client_limit: 1, held: Vec::new(), answered_at: None, current: None }
    }

    pub(super) fn is_ongoing(&self) -> bool {
        self.current.is_some()
    }

    pub(super) fn was_ever_answered(&self) -> bool {
        self.answered_at.is_some()
    }

    /// Whether entries on which the client gave up are held, rather than failed.
    pub(super) fn are_waited_out(&self) -> bool {
        self.policy.max_outage().is_some() && self.client_limit > 1
    }

    /// Whether each request is a probe: one entry, sent once, so that the entries' attempts outlast the outage.
    pub(super) fn is_probing(&self) -> bool {
        self.current.as_ref().is_some_and(|outage| self.probes_after(&outage.last_error))
    }

    /// A rejection fails its entries, so a producer has no attempts to save for them.
    fn probes_after(&self, error: &BatchError) -> bool {
        self.are_waited_out() || self.is_producer && error.class() != Class::Permanent
    }

    /// When the run stops waiting, if it is waiting out an outage.
    pub(super) fn gives_up_at(&self) -> Option<Instant> {
        Some(later(self.current.as_ref()?.began, self.policy.max_outage().filter(|_| self.are_waited_out())?))
    }

    /// One request that hangs until its time-out can take all of the time, so the client's attempts are made first.
    pub(super) fn has_lasted_too_long(&self, now: Instant) -> bool {
        self.gives_up_at().is_some_and(|at| now >= at)
            && self.current.as_ref().is_some_and(|outage| outage.transmissions >= self.client_limit)
    }

    /// Whether requests have done nothing but fail for this long.
    pub(super) fn has_failed_for(&self, time: Duration) -> bool {
        self.current
            .as_ref()
            .is_some_and(|outage| outage.transmissions > 1 && outage.round_began - outage.began >= time)
    }

    /// When it began, and its latest error.
    pub(super) fn current(&self) -> Option<(Instant, &BatchError)> {
        self.current.as_ref().map(|outage| (outage.began, &outage.last_error))
    }

    pub(super) fn paused_until(&self, now: Instant) -> Option<Instant> {
        self.current.as_ref().map(|outage| outage.paused_until).filter(|until| now < *until)
    }

    pub(super) fn last_error(&self) -> Option<BatchError> {
        self.current.as_ref().map(|outage| outage.last_error.clone())
    }

    pub(super) fn credentials_stay_bad(&self, now: Instant) -> bool {
        self.current.as_ref().is_some_and(|outage| {
            outage.bad_credentials.is_some_and(|(first_round, since)| {
                outage.rounds - first_round + 1 >= CREDENTIAL_ROUNDS && now - since >= CREDENTIAL_TIME
            })
        })
    }

    /// The service accepted or throttled something.
    pub(super) fn record_answer(&mut self, now: Instant) {
        (self.answered_at, self.current) = (Some(now), None);
    }

    /// The service called a request invalid, so it is up, though it has not shown that it takes entries.
    pub(super) fn record_rejection(&mut self) {
        self.current = None;
    }

    pub(super) fn record_silence(&mut self, request: Unanswered<'_>, now: Instant) {
        let (is_probing, backoff) = (self.probes_after(request.error), &self.policy.backoff);
        let began = self.answered_at.map_or(request.sent_at, |at| at.max(request.sent_at));
        self.current.take_if(|outage| request.sent_at - outage.paused_until > FORGOTTEN_AFTER);
        let outage = self.current.get_or_insert_with(|| Outage {
            began,
            rounds: 0,
            transmissions: 0,
            round_began: request.sent_at,
            pause: Duration::ZERO,
            paused_until: now,
            bad_credentials: None,
            last_error: request.error.clone(),
        });
        outage.last_error = request.error.clone();
        if request.sent_at < outage.round_began {
            return;
        }
        (outage.rounds, outage.round_began) = (outage.rounds.saturating_add(1), now);
        outage.transmissions = outage.transmissions.saturating_add(request.transmissions.max(1));
        let is_for_credentials = request.error.blame() == Blame::Credentials;
        outage.bad_credentials =
            outage.bad_credentials.or(Some((outage.rounds, now))).filter(|_| is_for_credentials);
        outage.pause = if is_probing {
            let ceiling = (now - outage.began).mul_f64(PAUSE_SHARE).min(MAX_PAUSE).max(backoff.initial);
            (ceiling / 2 + ceiling.mul_f64(request.draw / 2.0)).max(request.retry_after)
        } else {
            backoff.delay(outage.rounds, outage.pause, request.draw)
        };
        outage.paused_until = later(now, outage.pause);
    }
}
