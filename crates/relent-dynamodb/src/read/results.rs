//! What a batch read returns.

use std::error::Error;
use std::fmt;

use crate::{Failure, Incomplete, Item, Report};

/// A batch read in which every key was answered.
#[derive(Clone)]
pub struct Reads {
    items: Vec<Option<Item>>,
    report: Report,
}

impl Reads {
    /// For each input key in turn, its item, or `None` if there is no such item.
    pub fn items(&self) -> &[Option<Item>] {
        &self.items
    }

    /// Takes the [`items`](Self::items).
    pub fn into_items(self) -> Vec<Option<Item>> {
        self.items
    }

    /// The figures of the run. Repeats of a key count as coalesced.
    pub fn report(&self) -> &Report {
        &self.report
    }

    pub(super) fn new(
        items: Vec<Option<Item>>,
        outcome: Result<Report, Incomplete<Item>>,
    ) -> Result<Self, IncompleteReads> {
        match outcome {
            Ok(report) => Ok(Self { items, report }),
            Err(incomplete) => Err(IncompleteReads { items, incomplete }),
        }
    }
}

impl fmt::Debug for Reads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reads").field("report", &self.report).finish_non_exhaustive()
    }
}

/// A batch read in which some keys failed. It keeps what was read.
#[derive(Clone)]
pub struct IncompleteReads {
    items: Vec<Option<Item>>,
    incomplete: Incomplete<Item>,
}

/// What became of one key.
#[derive(Clone, Copy)]
pub enum Lookup<'a> {
    /// The table has this item.
    Found(&'a Item),
    /// The table has no such item.
    Absent,
    /// It is not known whether the table has one.
    Failed(&'a Failure<Item>),
}

impl IncompleteReads {
    /// What became of each input key, in turn.
    pub fn lookups(&self) -> impl ExactSizeIterator<Item = Lookup<'_>> {
        let mut failures = self.incomplete.failures().iter().peekable();
        self.items.iter().enumerate().map(move |(index, item)| {
            match (failures.next_if(|failure| failure.index() == index), item) {
                (Some(failure), _) => Lookup::Failed(failure),
                (None, Some(item)) => Lookup::Found(item),
                (None, None) => Lookup::Absent,
            }
        })
    }

    /// The report, the failed keys and why the run stopped.
    pub fn incomplete(&self) -> &Incomplete<Item> {
        &self.incomplete
    }

    /// Takes the [`incomplete`](Self::incomplete) run, whose items are the keys to ask for again.
    pub fn into_incomplete(self) -> Incomplete<Item> {
        self.incomplete
    }
}

impl fmt::Display for IncompleteReads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.incomplete.fmt(f)
    }
}

impl fmt::Debug for IncompleteReads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("IncompleteReads").field(&self.incomplete).finish()
    }
}

impl Error for IncompleteReads {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.incomplete.source()
    }
}

impl fmt::Debug for Lookup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Found(_) => f.write_str("Found(..)"),
            Self::Absent => f.write_str("Absent"),
            Self::Failed(failure) => f.debug_tuple("Failed").field(failure).finish(),
        }
    }
}
