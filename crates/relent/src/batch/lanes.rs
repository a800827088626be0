//! Entries with one identity go one at a time, in input order.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::entries::Id;
use super::service::Lane;

/// Past this many keys in doubt we stop remembering which, and report each new doubt as a reordering.
const MAX_DOUBTED: usize = 100_000;

/// AWS refuses a request whose signature is older than this, so no write lands later.
const LATEST_WRITE: Duration = Duration::from_secs(15 * 60);
/// Stands for the key of entries whose key is not known, which may be any.
const ANY_KEY: u64 = 0;

type Key = Arc<[u8]>;

#[derive(Default)]
pub(super) struct Lanes {
    lanes: HashMap<Key, Members>,
    blocked: HashSet<Key>,
    /// By the key's hash, when a write that went unanswered can no longer land.
    doubted: HashMap<u64, Instant>,
    pruned_at: Option<Instant>,
    hasher: RandomState,
}

struct Members {
    /// The one that may be sent.
    active: Id,
    /// In input order. Under coalescing some come before `active`, and settle with it.
    others: VecDeque<Id>,
}

pub(super) enum Joined {
    Active,
    Behind(Id),
    Blocked,
}

impl Lanes {
    pub(super) fn join(&mut self, key: &Key, id: Id) -> Joined {
        if !self.blocked.is_empty() && self.blocked.contains(key) {
            return Joined::Blocked;
        }
        match self.lanes.entry(key.clone()) {
            Entry::Vacant(vacant) => {
                vacant.insert(Members { active: id, others: VecDeque::new() });
                Joined::Active
            }
            Entry::Occupied(mut lane) => {
                lane.get_mut().others.push_back(id);
                Joined::Behind(lane.get().active)
            }
        }
    }

    pub(super) fn is_newest_but_one(&self, key: &Key) -> bool {
        self.lanes
            .get(key)
            .is_some_and(|lane| lane.others.iter().nth_back(1).is_none_or(|id| *id < lane.active))
    }

    /// Lets the newest entry stand in for the active one, which must be the newest but one.
    pub(super) fn promote_newest(&mut self, key: &Key) {
        if let Some(lane) = self.lanes.get_mut(key)
            && let Some(newest) = lane.others.back_mut()
        {
            std::mem::swap(&mut lane.active, newest);
        }
    }

    /// Removes the active entry. Returns those that it stood in for if it `succeeded`, and the next to go.
    pub(super) fn advance(&mut self, key: &Key, succeeded: bool, coalesce: bool) -> (Vec<Id>, Option<Id>) {
        let Some((key, Members { active, mut others })) = self.lanes.remove_entry(key) else {
            return (Vec::new(), None);
        };
        let superseded = if succeeded { others.partition_point(|id| *id < active) } else { 0 };
        let superseded = others.drain(..superseded).collect();
        let next = if coalesce { others.pop_back() } else { others.pop_front() };
        if let Some(active) = next {
            self.lanes.insert(key, Members { active, others });
        }
        (superseded, next)
    }

    /// Removes the whole lane, and returns it in input order. With `for_good`, no later entry may join.
    pub(super) fn block(&mut self, key: &Key, for_good: bool) -> VecDeque<Id> {
        if for_good {
            self.blocked.insert(key.clone());
        }
        let Some(Members { active, mut others }) = self.lanes.remove(key) else { return VecDeque::new() };
        others.insert(others.partition_point(|id| *id < active), active);
        others
    }

    pub(super) fn is_held(&self, lane: &Lane) -> bool {
        matches!(lane, Lane::Key(key) if self.lanes.contains_key(key))
    }

    /// Forgets who is in which lane, so that all can join again under new keys.
    pub(super) fn clear(&mut self) {
        self.lanes.clear();
    }

    /// Notes that a write to this lane may still land. Returns whether there was room to remember it.
    pub(super) fn doubt(&mut self, lane: &Lane, now: Instant) -> bool {
        let Some(hash) = self.hash(lane) else { return true };
        if self.pruned_at.is_none_or(|at| now - at > LATEST_WRITE / 10) {
            self.doubted.retain(|_, until| now < *until);
            self.pruned_at = Some(now);
        }
        let has_room = self.doubted.len() < MAX_DOUBTED;
        if has_room {
            self.doubted.insert(hash, now + LATEST_WRITE);
        }
        has_room
    }

    pub(super) fn is_doubted(&self, lane: &Lane, now: Instant) -> bool {
        let may_land = |hash: u64| self.doubted.get(&hash).is_some_and(|until| now < *until);
        !self.doubted.is_empty() && self.hash(lane).is_some_and(|hash| may_land(hash) || may_land(ANY_KEY))
    }

    fn hash(&self, lane: &Lane) -> Option<u64> {
        match lane {
            Lane::Free => None,
            Lane::Key(key) => Some(self.hasher.hash_one(key)),
            Lane::Pending | Lane::Unknown => Some(ANY_KEY),
        }
    }
}
