//! Where each entry ends: counted as a success, accepted by a sink, or kept for the caller.

use std::collections::VecDeque;

use super::entries::Id;
use crate::batch::report::Tag;
use crate::batch::{Failure, InputError, Report};

/// A failure, with the id of its entry in the entry's place.
#[derive(Clone)]
pub(super) enum Failed {
    Entry(Failure<Id>),
    Input(InputError),
}

impl Failed {
    fn index(&self) -> usize {
        match self {
            Self::Entry(failure) => failure.index,
            Self::Input(error) => error.index,
        }
    }
}

impl std::fmt::Display for Failed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Entry(failure) => failure.fmt(f),
            Self::Input(error) => error.fmt(f),
        }
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) report: Report,
    /// For the log.
    pub(super) last_failure: Option<Failed>,
    opened: usize,
    /// Which entries from the checkpoint on are safe to skip.
    safe: VecDeque<bool>,
    /// The tags that the checkpoint has yet to pass, with their entries' indices.
    tags: VecDeque<(usize, Tag)>,
    /// The checkpoint never passes a kept entry, so nothing after it needs tracking.
    kept: Vec<Failed>,
    kept_bytes: usize,
    /// Waiting for a sink, with their sizes. The first stays here until the sink has accepted it.
    for_sink: VecDeque<(Failed, usize)>,
    for_sink_bytes: usize,
}

impl Ledger {
    /// Gives the next entry of the input its index.
    #[inline]
    pub(super) fn open(&mut self) -> usize {
        if self.kept.is_empty() {
            self.safe.push_back(false);
        }
        self.opened += 1;
        self.opened - 1
    }

    /// For the entry that is opened next.
    pub(super) fn tag_next(&mut self, tag: Tag) {
        if self.kept.is_empty() {
            self.tags.push_back((self.opened, tag));
        }
    }

    pub(super) fn opened(&self) -> usize {
        self.opened
    }

    #[inline]
    pub(super) fn succeed(&mut self, index: usize) {
        self.report.succeeded += 1;
        self.mark_safe(index);
    }

    /// Keeps a failure until the run ends.
    pub(super) fn keep(&mut self, failed: Failed, bytes: usize) {
        self.count(&failed);
        self.kept_bytes += bytes;
        self.kept.push(failed);
    }

    pub(super) fn queue_for_sink(&mut self, failed: Failed, bytes: usize) {
        self.count(&failed);
        self.for_sink_bytes += bytes;
        self.for_sink.push_back((failed, bytes));
    }

    pub(super) fn next_for_sink(&self) -> Option<&Failed> {
        self.for_sink.front().map(|(failed, _)| failed)
    }

    /// The sink has accepted the failure that was next.
    pub(super) fn record_delivery(&mut self) -> Option<Failed> {
        let (failed, bytes) = self.for_sink.pop_front()?;
        self.for_sink_bytes -= bytes;
        self.report.dead_lettered += 1;
        self.mark_safe(failed.index());
        Some(failed)
    }

    /// The count and the bytes of the failures that are kept.
    pub(super) fn kept_size(&self) -> (usize, usize) {
        (self.kept.len(), self.kept_bytes)
    }

    /// The count and the bytes of the failures that wait for a sink.
    pub(super) fn sink_backlog(&self) -> (usize, usize) {
        (self.for_sink.len(), self.for_sink_bytes)
    }

    /// Every failure that no sink has accepted, in input order.
    pub(super) fn take_failures(&mut self) -> Vec<Failed> {
        let mut failures = std::mem::take(&mut self.kept);
        failures.extend(self.for_sink.drain(..).map(|(failed, _)| failed));
        failures.sort_unstable_by_key(Failed::index);
        failures
    }

    fn count(&mut self, failed: &Failed) {
        self.report.failed += 1;
        // An entry that was only blocked says less than the one that blocked it.
        if !matches!(failed, Failed::Entry(failure) if failure.cause == crate::Cause::Blocked) {
            self.last_failure = Some(failed.clone());
        }
    }

    #[inline]
    fn mark_safe(&mut self, index: usize) {
        // The entry at the checkpoint is never safe yet, so only that one can move it.
        if index > self.report.checkpoint {
            self.safe.get_mut(index - self.report.checkpoint).into_iter().for_each(|safe| *safe = true);
            return;
        }
        while self.safe.pop_front().is_some() {
            self.report.checkpoint += 1;
            if self.safe.front() != Some(&true) {
                break;
            }
        }
        while let Some((_, tag)) = self.tags.pop_front_if(|(index, _)| *index < self.report.checkpoint) {
            self.report.checkpoint_tag = Some(tag);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::seq::SliceRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::batch::api::BatchError;

    fn failed(index: usize) -> Failed {
        Failed::Input(InputError { index, detail: BatchError::local("torn") })
    }

    #[test]
    fn the_checkpoint_is_always_the_first_entry_that_is_neither_stored_nor_with_the_sink() {
        for seed in 0..500 {
            let (mut ledger, mut rng) = (Ledger::default(), SmallRng::seed_from_u64(seed));
            let mut order: Vec<usize> = (0..20).map(|_| ledger.open()).collect();
            order.shuffle(&mut rng);
            let mut is_safe = [false; 20];
            for index in order {
                match rng.random_range(0..30) {
                    0 => ledger.keep(failed(index), 1),
                    1..8 => ledger.queue_for_sink(failed(index), 1),
                    _ => (is_safe[index], ()) = (true, ledger.succeed(index)),
                }
                if let Some(delivered) = rng.random_bool(0.4).then(|| ledger.record_delivery()).flatten() {
                    is_safe[delivered.index()] = true;
                }
                assert_eq!(ledger.report.checkpoint, is_safe.iter().take_while(|safe| **safe).count());
            }
            assert_eq!(ledger.sink_backlog().0, ledger.sink_backlog().1);
            let returned: Vec<usize> = ledger.take_failures().iter().map(Failed::index).collect();
            assert_eq!(returned, (0..20).filter(|index| !is_safe[*index]).collect::<Vec<_>>());
            assert_eq!(ledger.report.failed, ledger.report.dead_lettered + returned.len() as u64);
        }
    }

    #[test]
    fn only_failures_with_no_sink_count_as_kept() {
        let mut ledger = Ledger::default();
        let [first, second, third] = [(); 3].map(|()| failed(ledger.open()));
        ledger.keep(first, 10);
        ledger.keep(second, 20);
        ledger.queue_for_sink(third, 40);
        assert_eq!((ledger.kept_size(), ledger.sink_backlog()), ((2, 30), (1, 40)));
    }
}
