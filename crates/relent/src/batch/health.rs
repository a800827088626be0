//! Whether requests are getting through at all.
//!
//! In an outage a run must neither hammer the service with fresh batches nor fail its whole input one
//! batch at a time. So it pauses, sends one request at a time, and before long stops.

use std::time::Duration;

use tokio::time::Instant;

use crate::backoff::Backoff;
use crate::deadline::later;

const MAX_STRIKES: u32 = 8;
/// A pause between probes is this share of the outage so far, so a recovery is noticed that much late at most.
const PAUSE_SHARE: f64 = 0.125;
/// With this cap, an outage of 30 s takes some 70 probes.
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// Credentials that were good are taken for bad once they have failed this often and this long.
const CREDENTIAL_ROUNDS: u32 = 3;
const CREDENTIAL_TIME: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Health {
    /// The latest success or throttle.
    answered_at: Option<Instant>,
    outage: Option<Outage>,
    /// Rounds in which entries failed for good since the last success, and when the latest was counted.
    strikes: u32,
    struck_at: Option<Instant>,
}

struct Outage {
    began: Instant,
    /// Rounds of failed requests. Requests that were in flight together are one round.
    rounds: u32,
    round_began: Instant,
    pause: Duration,
    paused_until: Instant,
    /// The first of the latest rounds that all failed for their credentials, and its time.
    bad_credentials: Option<(u32, Instant)>,
}

pub(super) struct Unanswered {
    pub(super) sent_at: Instant,
    pub(super) for_credentials: bool,
    /// The run holds its entries and waits for the service to come back.
    pub(super) is_waited_out: bool,
    pub(super) retry_after: Duration,
    pub(super) draw: f64,
}

impl Health {
    pub(super) fn paused_until(&self, now: Instant) -> Option<Instant> {
        self.outage.as_ref().map(|outage| outage.paused_until).filter(|until| now < *until)
    }

    pub(super) fn outage_began(&self) -> Option<Instant> {
        self.outage.as_ref().map(|outage| outage.began)
    }

    pub(super) fn was_answered(&self) -> bool {
        self.answered_at.is_some()
    }

    /// The service accepted or throttled something.
    pub(super) fn answered(&mut self, now: Instant) {
        (self.answered_at, self.outage) = (Some(now), None);
    }

    /// The service called a request invalid, so it is up.
    pub(super) fn reached(&mut self) {
        self.outage = None;
    }

    pub(super) fn unanswered(&mut self, request: Unanswered, backoff: &Backoff, now: Instant) {
        if self.outage.as_ref().is_some_and(|outage| request.sent_at < outage.round_began) {
            return;
        }
        let outage = self.outage.get_or_insert(Outage {
            began: self.answered_at.map_or(request.sent_at, |at| at.max(request.sent_at)),
            rounds: 0,
            round_began: now,
            pause: Duration::ZERO,
            paused_until: now,
            bad_credentials: None,
        });
        (outage.rounds, outage.round_began) = (outage.rounds.saturating_add(1), now);
        outage.bad_credentials =
            outage.bad_credentials.or(Some((outage.rounds, now))).filter(|_| request.for_credentials);
        outage.pause = if request.is_waited_out {
            let ceiling = (now - outage.began).mul_f64(PAUSE_SHARE).min(MAX_PAUSE).max(backoff.initial);
            (ceiling / 2 + ceiling.mul_f64(request.draw / 2.0)).max(request.retry_after)
        } else {
            backoff.delay(outage.rounds, outage.pause, request.draw)
        };
        outage.paused_until = later(now, outage.pause);
    }

    pub(super) fn credentials_stay_bad(&self, now: Instant) -> bool {
        self.outage.as_ref().is_some_and(|outage| {
            outage.bad_credentials.is_some_and(|(first_round, since)| {
                outage.rounds - first_round + 1 >= CREDENTIAL_ROUNDS && now - since >= CREDENTIAL_TIME
            })
        })
    }

    /// Takes in how a request ended for its entries, and says whether the run should stop.
    pub(super) fn is_hopeless(
        &mut self,
        sent_at: Instant,
        any_succeeded: bool,
        any_failed: bool,
        now: Instant,
    ) -> bool {
        if any_succeeded {
            self.strikes = 0;
        } else if any_failed && self.struck_at.is_none_or(|at| sent_at >= at) {
            (self.strikes, self.struck_at) = (self.strikes.saturating_add(1), Some(now));
        }
        self.strikes >= MAX_STRIKES
    }
}
