//! What can go wrong with a request, and when it does.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::Request;

/// What happens to one request.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Nothing goes wrong.
    None,
    /// The entries at these positions are not applied, and come back in a 200 as throttled.
    RefuseEntries(Vec<usize>),
    /// The entries at these positions come back with the service's code for an internal failure. DynamoDB has none.
    FailRecords {
        /// Their positions in the request.
        positions: Vec<usize>,
        /// Whether they were stored all the same.
        stored: bool,
    },
    /// The simulated Bedrock's stream ends early.
    BreakStream {
        /// The events that come first, `messageStart` included.
        after_events: usize,
        /// The error that follows them, such as `throttlingException`. With none, the stream just ends.
        exception: Option<String>,
    },
    /// The whole request is throttled, in the service's own words.
    Throttle,
    /// A 500, with nothing applied.
    ServerError,
    /// An error with this status and code, in the service's protocol, with nothing applied.
    Error(u16, String),
    /// Exactly this reply, with nothing applied.
    Reply {
        /// The HTTP status.
        status: u16,
        /// Header names and values.
        headers: Vec<(String, String)>,
        /// The body.
        body: String,
    },
    /// The connection is refused.
    RefuseConnection,
    /// No answer ever comes, and nothing is applied.
    Hang,
    /// The request is applied, and then the connection breaks.
    LoseReply,
    /// The connection breaks, and the request is applied this much later.
    ApplyLate(Duration),
    /// The simulated Bedrock's stream goes silent, and stays open.
    StallStream {
        /// The events that come first, `messageStart` included.
        after_events: usize,
    },
}

impl Fault {
    /// A 400 with this error code.
    pub fn code(code: &str) -> Self {
        Self::Error(400, code.to_owned())
    }

    /// This status and body, with no headers.
    pub fn reply(status: u16, body: impl ToString) -> Self {
        Self::Reply { status, headers: Vec::new(), body: body.to_string() }
    }

    /// Whether the entry at `position` must be kept from the service.
    pub(crate) fn withholds(&self, position: usize) -> bool {
        match self {
            Self::RefuseEntries(positions) | Self::FailRecords { positions, stored: false } => {
                positions.contains(&position)
            }
            _ => false,
        }
    }

    pub(crate) fn fails_record(&self, position: usize) -> bool {
        matches!(self, Self::FailRecords { positions, .. } if positions.contains(&position))
    }
}

type Rule = Box<dyn FnMut(&Request) -> Fault + Send>;

/// Chooses the [`Fault`] of each request. Give it to [`Wire::inject`](crate::Wire::inject).
#[must_use]
pub struct Faults(pub(crate) Rule);

impl Faults {
    /// Your own rule.
    pub fn from_fn(rule: impl FnMut(&Request) -> Fault + Send + 'static) -> Self {
        Self(Box::new(rule))
    }

    /// No faults.
    pub fn none() -> Self {
        Self::always(Fault::None)
    }

    /// The same for every request.
    pub fn always(fault: Fault) -> Self {
        Self::from_fn(move |_| fault.clone())
    }

    /// One for each request in turn, and none after the last.
    pub fn script(faults: impl IntoIterator<Item = Fault>) -> Self {
        let mut faults = faults.into_iter().collect::<Vec<_>>().into_iter();
        Self::from_fn(move |_| faults.next().unwrap_or(Fault::None))
    }

    /// `fault` for the requests that are sent in this span of time, counted from the wire's creation.
    pub fn during(span: Range<Duration>, fault: Fault) -> Self {
        Self::from_fn(
            move |request| if span.contains(&request.sent_at()) { fault.clone() } else { Fault::None },
        )
    }

    /// `fault` for a random `share` of requests.
    pub fn share_of_requests(share: f64, fault: Fault, seed: u64) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        Self::from_fn(move |_| if rng.random::<f64>() < share { fault.clone() } else { Fault::None })
    }

    /// Refuses a random `share` of entries, whatever the rate.
    pub fn share_of_entries(share: f64, seed: u64) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        Self::from_fn(move |request| {
            let positions: Vec<usize> =
                (0..request.entry_count()).filter(|_| rng.random::<f64>() < share).collect();
            if positions.is_empty() { Fault::None } else { Fault::RefuseEntries(positions) }
        })
    }

    /// Asks `other` about the requests that this leaves alone.
    pub fn or(mut self, mut other: Self) -> Self {
        Self::from_fn(move |request| match self.0(request) {
            Fault::None => other.0(request),
            fault => fault,
        })
    }
}

impl fmt::Debug for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Faults")
    }
}
