//! Finds out whether an entry is at fault when the service rejects it without saying so.
//!
//! A disabled KMS key rejects every request in the same words that could describe one bad entry. So an entry is
//! blamed only if it is rejected, then others get through, and then it is rejected again.

use super::entries::{Entry, Id};

/// This many entries rejected one by one, with no success between them, show that the fault is not theirs.
const MAX_SUSPECTS: usize = 30;

#[derive(Default)]
pub(super) struct Suspects {
    /// The entries in [`State::Suspect`](super::entries::State::Suspect).
    pub(super) ids: Vec<Id>,
    /// The latest rejection was of this kind. Requests then go one at a time, which finds a lone entry soonest.
    pub(super) is_searching: bool,
    /// For each table or stream, the number of the latest call in which entries were accepted.
    accepted_in: Vec<u64>,
}

impl Suspects {
    #[inline]
    pub(super) fn record_success(&mut self, target: usize, call: u64) {
        self.is_searching = false;
        if self.accepted_in.len() <= target {
            self.accepted_in.resize(target + 1, 0);
        }
        self.accepted_in[target] = self.accepted_in[target].max(call);
    }

    /// Whether another rejection of this entry alone would prove it to be at fault.
    pub(super) fn others_got_through(&self, entry: &Entry) -> bool {
        let accepted_in = self.accepted_in.get(entry.route.target);
        entry.rejected_after.zip(accepted_in).is_some_and(|(rejected_after, call)| *call > rejected_after)
    }

    pub(super) fn are_too_many(&self) -> bool {
        self.ids.len() >= MAX_SUSPECTS
    }
}
