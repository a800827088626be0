//! How an entry leaves the run, and what that does to its lane.

use super::Machine;
use super::admit::is_keyless;
use crate::Cause;
use crate::batch::StopReason;
use crate::batch::entries::{Entry, Id};
use crate::batch::ledger::Letter;
use crate::batch::service::{Detail, Lane, Service};

impl<S: Service> Machine<S> {
    pub(super) fn succeed(&mut self, id: Id) {
        let Lane::Key(key) = self.retire(id, true).lane else { return };
        let (superseded, next) = self.lanes.advance(&key, true, self.coalesces());
        self.ledger.report.coalesced += superseded.len() as u64;
        for id in superseded {
            self.retire(id, true);
        }
        if let Some(next) = next {
            self.activate(next);
        }
    }

    /// Fails the active entry of a lane, and with it those that could otherwise overtake it on a replay.
    pub(super) fn fail(&mut self, id: Id, cause: Cause) {
        let blocks = !S::SPEC.read_only && (cause != Cause::Invalid || S::SPEC.invalid_blocks_lane);
        if cause == Cause::Invalid {
            self.count_invalid(self.entries[id].detail.clone());
        }
        match self.entries[id].lane.clone() {
            Lane::Key(key) if blocks => {
                for member in self.lanes.block(&key, !self.options.endless) {
                    self.hand_back(member, if member == id { cause } else { Cause::Blocked });
                }
            }
            Lane::Key(key) if S::SPEC.read_only => {
                // Repeats of a read share its fate.
                self.lanes.block(&key, false).into_iter().for_each(|member| self.hand_back(member, cause));
            }
            Lane::Key(key) => {
                self.hand_back(id, cause);
                if let (_, Some(next)) = self.lanes.advance(&key, false, self.coalesces()) {
                    self.activate(next);
                }
            }
            lane => {
                self.keyless.failed |= blocks && is_keyless(&lane);
                self.hand_back(id, cause);
            }
        }
    }

    pub(super) fn count_invalid(&mut self, detail: Option<Detail>) {
        self.invalid += 1;
        if self.invalid > self.options.max_invalid && !self.options.endless {
            self.stop(StopReason::TooManyInvalid, detail);
        }
    }

    pub(super) fn hand_back(&mut self, id: Id, cause: Cause) {
        let bytes = self.entries[id].bytes;
        let letter = Letter::Failure(self.remove_failed(id, cause));
        match self.options.dead_letter {
            Some(_) => self.ledger.post(letter, bytes),
            None => self.ledger.keep(letter, bytes),
        }
        if self.input_len.is_none() && self.ledger.keeps_too_much() {
            self.end_input(StopReason::TooManyFailures, None);
        }
    }

    /// Removes an entry, and reports the doubt that it leaves behind.
    pub(super) fn retire(&mut self, id: Id, succeeded: bool) -> Entry<S::Item> {
        let entry = self.entries.remove(id);
        self.keyless.held -= usize::from(is_keyless(&entry.lane));
        if succeeded {
            self.ledger.succeed(entry.index);
        }
        if entry.doubts > 0 {
            self.ledger.report.maybe_duplicated += u64::from(succeeded || entry.doubts > 1);
            self.ledger.report.maybe_reordered += u64::from(!self.lanes.doubt(&entry.lane, self.now));
        }
        entry
    }
}
