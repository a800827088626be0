//! Every decision of a batch run. It does no I/O, and is given the time and its randomness.
//!
//! An entry moves through four stages, a file each: it is admitted, dispatched, settled and retired.

mod admit;
mod advice;
mod dispatch;
mod hold;
mod load;
mod retire;
mod settle;

use rand::rngs::SmallRng;
use tokio::time::Instant;

use self::advice::Throttling;
pub(super) use self::dispatch::{Batch, Next};
pub(super) use self::settle::Ending;
use super::entries::{Entries, Id};
use super::health::Health;
use super::incomplete::Stop;
use super::lanes::Lanes;
use super::ledger::{Ledger, Letter};
use super::options::Options;
use super::queue::Queue;
use super::service::{Detail, Service};
use super::{Failure, Incomplete, Report, StopReason};
use crate::Cause;

pub(super) struct Machine<S: Service> {
    pub(super) service: S,
    pub(super) options: Options<S::Item>,
    pub(super) ledger: Ledger<S::Item>,
    entries: Entries<S::Item>,
    lanes: Lanes,
    queue: Queue,
    health: Health,
    throttling: Throttling,
    rng: SmallRng,

    began: Instant,
    input_ended: bool,
    /// `None` for a stream.
    pub(super) input_len: Option<usize>,
    /// Why the input was ended early. The entries already held still get their chance.
    input_stop: Option<Stop>,
    stop: Option<Stop>,
    invalid: u64,

    calls_made: u64,
    calls_in_flight: usize,
    bytes_in_flight: usize,
    linger_until: Instant,
    idle_since: Option<Instant>,

    keyless: Keyless,
    /// Two entries share a lane, and coalescing waits for a look-up to confirm the keys.
    wants_exact_lanes: bool,
    /// A look-up changed the keys, and the entries join their new lanes once none is in flight.
    has_stale_lanes: bool,

    /// The time of the latest event.
    now: Instant,
    client_limit: u32,
    last_error: Option<Detail>,
    /// Entries on which the client gave up, waiting for the service to answer.
    held: Vec<Id>,
    /// Entries that were rejected alone, with nothing to show that it was their fault.
    suspects: Vec<Id>,
    /// Whether the latest rejection may or may not be an entry's fault.
    is_searching: bool,
    /// For each target, the number of the latest call in which entries were accepted.
    accepted_in: Vec<u64>,
}

/// Held entries whose order matters and whose identity is not known. While there are any, one batch
/// settles completely before the next is sent.
#[derive(Default)]
struct Keyless {
    held: usize,
    /// Those among them that are ready and for which a look-up may help.
    pending: usize,
    /// One has failed, so no later entry is safe to write.
    failed: bool,
    /// The size of the left half of an invalid batch that went back for a look-up.
    half: Option<usize>,
}

impl<S: Service> Machine<S> {
    pub(super) fn new(service: S, options: Options<S::Item>, rng: SmallRng, now: Instant) -> Self {
        let invalid = options.check().and_then(|()| service.check()).err();
        let stop = invalid
            .map(|why| Stop { reason: StopReason::InvalidSetting, detail: Some(Detail::local(why.0)) });
        Self {
            service,
            options,
            ledger: Ledger::new(),
            entries: Entries::new(),
            lanes: Lanes::default(),
            queue: Queue::default(),
            health: Health::default(),
            throttling: Throttling::default(),
            rng,
            began: now,
            input_ended: false,
            input_len: None,
            input_stop: None,
            stop,
            invalid: 0,
            calls_made: 0,
            calls_in_flight: 0,
            bytes_in_flight: 0,
            linger_until: now,
            idle_since: None,
            keyless: Keyless::default(),
            wants_exact_lanes: false,
            has_stale_lanes: false,
            now,
            client_limit: 1,
            last_error: None,
            held: Vec::new(),
            suspects: Vec::new(),
            is_searching: false,
            accepted_in: Vec::new(),
        }
    }

    /// Sends nothing more. The first reason stands.
    pub(super) fn stop(&mut self, reason: StopReason, detail: Option<Detail>) {
        self.stop.get_or_insert(Stop { reason, detail });
    }

    fn end_input(&mut self, reason: StopReason, detail: Option<Detail>) {
        if !std::mem::replace(&mut self.input_ended, true) {
            self.input_stop = Some(Stop { reason, detail });
        }
    }

    fn coalesces(&self) -> bool {
        self.options.coalesce && self.service.lanes_are_exact() == Some(true)
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stop.is_some()
    }

    /// Whether no entry can settle any more. Letters may still wait for a sink.
    pub(super) fn is_finished(&self) -> bool {
        self.calls_in_flight == 0 && (self.is_stopped() || self.input_ended && self.entries.len() == 0)
    }

    /// Entries that would be lost without an account.
    pub(super) fn unsettled(&self) -> u64 {
        let Report { succeeded, failed, dead_lettered, .. } = self.ledger.report;
        let known = self.input_len.map_or(self.entries.len() as u64 + succeeded + failed, |len| len as u64);
        known - succeeded - dead_lettered
    }

    pub(super) fn report(&mut self, now: Instant) -> &Report {
        self.ledger.report.elapsed = now - self.began;
        &self.ledger.report
    }

    pub(super) fn items(&self, batch: &Batch) -> Vec<&S::Item> {
        batch.ids.iter().map(|id| &self.entries[*id].item).collect()
    }

    /// Hands back all that is held. `unpulled` is the rest of the input, where that is known.
    pub(super) fn finish(
        &mut self,
        unpulled: Option<impl Iterator<Item = S::Item>>,
        now: Instant,
    ) -> Result<Report, Incomplete<S::Item>> {
        for id in self.entries.ids() {
            let cause = if self.entries[id].sent { Cause::Stopped } else { Cause::NotSent };
            let failure = self.remove_failed(id, self.entries[id].held_for.unwrap_or(cause));
            self.ledger.keep(Letter::Failure(failure), 0);
        }
        let whole_input_seen = self.input_ended || unpulled.is_some();
        for item in unpulled.into_iter().flatten() {
            let (index, cause) = (self.ledger.open(), Cause::NotSent);
            let failure = Failure { index, item, cause, attempts: 0, may_have_applied: false, detail: None };
            self.ledger.keep(Letter::Failure(failure), 0);
        }
        self.stop = self.stop.take().or(self.input_stop.take());
        self.advise(now);
        let all_succeeded = whole_input_seen && self.report(now).failed == 0;
        self.report(now);
        self.ledger.close(self.stop.take().filter(|_| !all_succeeded))
    }

    fn remove_failed(&mut self, id: Id, cause: Cause) -> Failure<S::Item> {
        self.retire(id, false).into_failure(cause)
    }
}
