//! Where a scan stands, in a form that can be saved.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

/// A place in a [`Scan`](super::Scan), from which [`resume`](super::Scan::resume) goes on.
///
/// The cursor that comes with an item is just before that item's page. So a resumed scan repeats up to a page, and misses
/// no row that stayed in the table. A page is up to 1 MB, and a run that ends within its first page has not moved the cursor.
/// If your runs are that short, give [`from_request`](super::Scan::from_request) a request with a `limit`.
///
/// No cursor says that the scan is done. The writer's `Ok` does.
///
/// Save it with `to_string`, and read it back with `parse`. That text is one line of JSON with a `version`, and holds
/// keys of the table. `Debug` leaves them out.
#[derive(Clone, PartialEq)]
pub struct Cursor(pub(super) Arc<Saved>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Saved {
    version: u32,
    pub(super) source: Source,
    pub(super) segments: BTreeMap<u32, Position>,
}

/// What is being read. A cursor would skip rows of anything else.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Source {
    pub(super) table: String,
    pub(super) index: Option<String>,
    /// `None` for a query.
    pub(super) total_segments: Option<u32>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Position {
    Start,
    After(serde_dynamo::Item),
    Done,
}

/// Text that is not a [`Cursor`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ParseCursorError {
    /// It is not a cursor's JSON.
    #[error("the text is not a scan's cursor")]
    Malformed(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// A later release wrote it.
    #[error("the cursor has format version {0}, and this release reads only version {VERSION}")]
    UnknownVersion(u32),
}

impl Cursor {
    pub(super) fn at_start(source: Source, segments: impl Iterator<Item = u32>) -> Self {
        let segments = segments.map(|segment| (segment, Position::Start)).collect();
        Self(Arc::new(Saved { version: VERSION, source, segments }))
    }

    pub(super) fn advance(&mut self, segment: u32, position: Position) {
        Arc::make_mut(&mut self.0).segments.insert(segment, position);
    }
}

impl FromStr for Cursor {
    type Err = ParseCursorError;

    fn from_str(text: &str) -> Result<Self, ParseCursorError> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let malformed = |error: serde_json::Error| ParseCursorError::Malformed(error.into());
        match serde_json::from_str::<Header>(text).map_err(malformed)?.version {
            VERSION => Ok(Self(Arc::new(serde_json::from_str(text).map_err(malformed)?))),
            other => Err(ParseCursorError::UnknownVersion(other)),
        }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(&*self.0).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let done = self.0.segments.values().filter(|position| **position == Position::Done).count();
        write!(f, "Cursor({}, {done} of {} segments done)", self.0.source.table, self.0.segments.len())
    }
}
