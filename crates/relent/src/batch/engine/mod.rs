//! One run of a writer. docs/design.md follows an entry through these files.
//!
//! Each module uses only those in the groups below its own.

// The part that holds the caller's entries and does the I/O.
mod driver;
mod flight;
mod items;
mod telemetry;

// The decisions. From here down there is no I/O and no entry, only ids and numbers.
mod scheduler;

// What the scheduler keeps track of.
mod advice;
mod backlog;
mod outage;
mod suspects;

// The backlog's parts.
mod entries;
mod ledger;
mod ordering;
mod queues;
mod stop;

#[cfg(test)]
mod tests;

pub(super) use driver::{Driver, SINK_GRACE, Source};
