//! Order per key. Of the entries with one key, only one has its turn at a time.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasherDefault, Hasher};
use std::time::Duration;

use tokio::time::Instant;

use super::entries::Id;
use crate::batch::api::{KnownKeys, OrderKey};

/// Past this many keys in doubt we stop remembering which, and report each new doubt as a reordering.
const MAX_DOUBTED: usize = 100_000;
/// AWS refuses a request whose signature is older than this, so no write lands later.
const LATEST_WRITE: Duration = Duration::from_secs(15 * 60);
/// Stands for the key of entries whose key is not known, which may be any.
const ANY_KEY: Key = Key([0, 0]);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Key([u64; 2]);

impl std::hash::Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.0[0]);
    }
}

/// A key is a good hash already.
#[derive(Default)]
struct AsItIs(u64);

impl Hasher for AsItIs {
    fn write(&mut self, _: &[u8]) {}

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

type ByKey = BuildHasherDefault<AsItIs>;

pub(super) struct Ordering {
    by_key: HashMap<Key, KeyQueue, ByKey>,
    /// Keys with a failed entry, which no later one may overtake.
    blocked: HashSet<Key, ByKey>,
    /// When a write that went unanswered can no longer land.
    doubted: HashMap<Key, Instant, ByKey>,
    pruned_at: Option<Instant>,
    wants_coalescing: bool,
    known_keys: KnownKeys,
    /// Two entries share a key, and coalescing waits for a look-up to confirm the keys.
    needs_key_check: bool,
    /// Entries whose order matters and whose key is missing. While there are any, requests go one at a time.
    keyless: usize,
}

struct KeyQueue {
    /// The entry that has the turn.
    current: Id,
    /// In input order. Under coalescing some come before `current`, and succeed with it.
    others: VecDeque<Id>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Place {
    HasTurn,
    Behind(Id),
    Blocked,
}

impl Ordering {
    pub(super) fn new(wants_coalescing: bool) -> Self {
        Self {
            by_key: HashMap::default(),
            blocked: HashSet::default(),
            doubted: HashMap::default(),
            pruned_at: None,
            wants_coalescing,
            known_keys: KnownKeys::Exact,
            needs_key_check: false,
            keyless: 0,
        }
    }

    pub(super) fn known_keys(&self) -> KnownKeys {
        self.known_keys
    }

    pub(super) fn set_known_keys(&mut self, known_keys: KnownKeys) {
        self.known_keys = known_keys;
        self.needs_key_check &= known_keys == KnownKeys::Unchecked;
    }

    pub(super) fn needs_key_check(&self) -> bool {
        self.needs_key_check
    }

    pub(super) fn has_keyless(&self) -> bool {
        self.keyless > 0
    }

    pub(super) fn coalesces(&self) -> bool {
        self.wants_coalescing && self.known_keys == KnownKeys::Exact
    }

    /// Counts an entry from when it is taken in until [`forget`](Self::forget).
    pub(super) fn count(&mut self, key: OrderKey) {
        self.keyless += usize::from(key.is_missing());
    }

    pub(super) fn forget(&mut self, key: OrderKey) {
        self.keyless -= usize::from(key.is_missing());
    }

    #[inline]
    pub(super) fn join(&mut self, key: OrderKey, id: Id) -> Place {
        let Some(key) = Key::known(key) else { return Place::HasTurn };
        if !self.blocked.is_empty() && self.blocked.contains(&key) {
            return Place::Blocked;
        }
        match self.by_key.entry(key) {
            Entry::Vacant(vacant) => {
                vacant.insert(KeyQueue { current: id, others: VecDeque::new() });
                Place::HasTurn
            }
            Entry::Occupied(mut queue) => {
                self.needs_key_check |= self.wants_coalescing && self.known_keys == KnownKeys::Unchecked;
                queue.get_mut().others.push_back(id);
                Place::Behind(queue.get().current)
            }
        }
    }

    /// Whether another entry with this key goes before this one.
    pub(super) fn is_behind(&self, key: OrderKey, id: Id) -> bool {
        Key::known(key).and_then(|key| self.by_key.get(&key)).is_some_and(|queue| queue.current != id)
    }

    /// The entries that wait for their turn with this key, in input order.
    pub(super) fn waiting(&self, key: OrderKey) -> impl Iterator<Item = Id> {
        Key::known(key)
            .and_then(|key| self.by_key.get(&key))
            .into_iter()
            .flat_map(|queue| queue.others.iter().copied())
    }

    /// Gives the turn to the entry that has just joined, unless others wait between it and the one that has it.
    pub(super) fn pass_turn_to_newest(&mut self, key: OrderKey) -> bool {
        let Some(key) = Key::known(key) else { return false };
        let Some(KeyQueue { current, others }) = self.by_key.get_mut(&key) else { return false };
        let is_next = others.iter().nth_back(1).is_none_or(|id| id < current);
        others.back_mut().filter(|_| is_next).map(|newest| std::mem::swap(current, newest)).is_some()
    }

    /// Ends the current turn. Returns the entries that it stood in for if it `succeeded`, and the next to go.
    #[inline]
    pub(super) fn end_turn(&mut self, key: OrderKey, succeeded: bool) -> (Vec<Id>, Option<Id>) {
        let queue = Key::known(key).and_then(|key| self.by_key.remove_entry(&key));
        let Some((key, KeyQueue { current, mut others })) = queue.filter(|(_, it)| !it.others.is_empty())
        else {
            return (Vec::new(), None);
        };
        let superseded = if succeeded { others.partition_point(|id| *id < current) } else { 0 };
        let superseded = others.drain(..superseded).collect();
        let next = if self.coalesces() { others.pop_back() } else { others.pop_front() };
        if let Some(current) = next {
            self.by_key.insert(key, KeyQueue { current, others });
        }
        (superseded, next)
    }

    /// Removes all the entries with this key, and returns them in input order.
    pub(super) fn remove_all(&mut self, key: OrderKey) -> Option<VecDeque<Id>> {
        let key = Key::known(key)?;
        let KeyQueue { current, mut others } = self.by_key.remove(&key)?;
        others.insert(others.partition_point(|id| *id < current), current);
        Some(others)
    }

    /// No later entry with this key may join.
    pub(super) fn block(&mut self, key: OrderKey) {
        self.blocked.extend(Key::known(key));
    }

    pub(super) fn blocked_keys(&self) -> usize {
        self.blocked.len()
    }

    pub(super) fn has_entries(&self, key: OrderKey) -> bool {
        Key::known(key).is_some_and(|key| self.by_key.contains_key(&key))
    }

    /// Forgets whose turn it is, so that all can join again under new keys.
    pub(super) fn clear_turns(&mut self) {
        self.by_key.clear();
    }

    /// Notes that a write to this key may still land. Returns whether there was room to remember it.
    pub(super) fn record_doubt(&mut self, key: OrderKey, now: Instant) -> bool {
        let Some(key) = Key::or_any(key) else { return true };
        if self.pruned_at.is_none_or(|at| now - at > LATEST_WRITE / 10) {
            self.doubted.retain(|_, until| now < *until);
            self.pruned_at = Some(now);
        }
        let has_room = self.doubted.len() < MAX_DOUBTED;
        if has_room {
            self.doubted.insert(key, now + LATEST_WRITE);
        }
        has_room
    }

    pub(super) fn is_doubted(&self, key: OrderKey, now: Instant) -> bool {
        let may_land = |key: Key| self.doubted.get(&key).is_some_and(|until| now < *until);
        !self.doubted.is_empty() && Key::or_any(key).is_some_and(|key| may_land(key) || may_land(ANY_KEY))
    }
}

impl Key {
    fn known(key: OrderKey) -> Option<Self> {
        if let OrderKey::Known(hash) = key { Some(Self(hash)) } else { None }
    }

    fn or_any(key: OrderKey) -> Option<Self> {
        Self::known(key).or(key.is_missing().then_some(ANY_KEY))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(text: &str) -> OrderKey {
        let mut info = crate::batch::api::EntryInfo::default();
        info.order_key(text).order_key
    }

    fn id(index: usize) -> Id {
        Id { index, slot: index }
    }

    #[test]
    fn turns_go_in_input_order_and_keys_do_not_wait_for_each_other() {
        let mut ordering = Ordering::new(false);
        let places =
            [("a", 0), ("b", 1), ("a", 2), ("a", 3)].map(|(text, index)| ordering.join(key(text), id(index)));
        assert_eq!(places, [Place::HasTurn, Place::HasTurn, Place::Behind(id(0)), Place::Behind(id(0))]);
        let turns = [(); 3].map(|()| ordering.end_turn(key("a"), true));
        assert_eq!(turns, [(vec![], Some(id(2))), (vec![], Some(id(3))), (vec![], None)]);
        assert!(!ordering.has_entries(key("a")) && ordering.has_entries(key("b")));
    }

    #[test]
    fn under_coalescing_the_newest_stands_in_for_the_others_only_if_it_succeeds() {
        for (succeeded, expected) in [(true, (vec![id(0), id(1)], None)), (false, (vec![], Some(id(1))))] {
            let mut ordering = Ordering::new(true);
            for index in 0..3 {
                ordering.join(key("a"), id(index));
                assert_eq!(ordering.pass_turn_to_newest(key("a")), index > 0);
            }
            assert_eq!(ordering.end_turn(key("a"), succeeded), expected);
        }
    }

    #[test]
    fn a_shared_key_that_is_unchecked_asks_for_a_look_up() {
        let mut ordering = Ordering::new(true);
        ordering.set_known_keys(KnownKeys::Unchecked);
        ordering.join(key("a"), id(0));
        assert!(!ordering.needs_key_check());
        ordering.join(key("a"), id(1));
        assert!(ordering.needs_key_check() && !ordering.coalesces());
        ordering.set_known_keys(KnownKeys::Exact);
        assert!(!ordering.needs_key_check() && ordering.coalesces());
    }

    #[test]
    fn a_blocked_key_takes_no_more_entries() {
        let mut ordering = Ordering::new(false);
        (0..2).for_each(|index| _ = ordering.join(key("a"), id(index)));
        assert_eq!(ordering.remove_all(key("a")).unwrap(), [id(0), id(1)]);
        ordering.block(key("a"));
        assert_eq!(
            [ordering.join(key("a"), id(2)), ordering.join(key("b"), id(3))],
            [Place::Blocked, Place::HasTurn]
        );
    }

    #[test]
    fn doubt_lasts_as_long_as_a_signature_and_an_unknown_key_spreads_it_to_all() {
        let (mut ordering, now) = (Ordering::new(false), Instant::now());
        ordering.record_doubt(key("a"), now);
        assert!(ordering.is_doubted(key("a"), now + LATEST_WRITE / 2) && !ordering.is_doubted(key("b"), now));
        assert!(!ordering.is_doubted(key("a"), now + LATEST_WRITE));
        ordering.record_doubt(OrderKey::Unknown, now);
        assert!(ordering.is_doubted(key("b"), now) && !ordering.is_doubted(OrderKey::Unordered, now));
    }

    #[test]
    fn entries_are_behind_the_one_with_the_turn_until_the_turns_are_cleared() {
        let mut ordering = Ordering::new(false);
        (0..2).for_each(|index| _ = ordering.join(key("a"), id(index)));
        assert_eq!([0, 1].map(|index| ordering.is_behind(key("a"), id(index))), [false, true]);
        ordering.clear_turns();
        assert_eq!(ordering.join(key("a"), id(1)), Place::HasTurn);
    }

    #[test]
    fn a_coalesced_key_is_handed_back_in_input_order() {
        let mut ordering = Ordering::new(true);
        (0..2).for_each(|index| _ = ordering.join(key("a"), id(index)));
        ordering.pass_turn_to_newest(key("a"));
        ordering.join(key("a"), id(2));
        assert_eq!(ordering.remove_all(key("a")).unwrap(), [id(0), id(1), id(2)]);
    }

    #[test]
    fn blocked_keys_are_counted_once() {
        let mut ordering = Ordering::new(false);
        ["a", "b", "a"].into_iter().for_each(|text| ordering.block(key(text)));
        assert_eq!(ordering.blocked_keys(), 2);
    }

    #[test]
    fn doubts_are_bounded_and_those_that_are_over_make_room() {
        let (mut ordering, now) = (Ordering::new(false), Instant::now());
        let numbered = |number: usize| key(&number.to_string());
        assert!((1..MAX_DOUBTED).all(|number| ordering.record_doubt(numbered(number), now)));
        assert!(ordering.record_doubt(key("a"), now + LATEST_WRITE / 2));
        assert!(!ordering.record_doubt(key("b"), now + LATEST_WRITE / 2));
        assert!(ordering.record_doubt(key("b"), now + LATEST_WRITE));
        assert!(ordering.is_doubted(key("a"), now + LATEST_WRITE));
    }
}
