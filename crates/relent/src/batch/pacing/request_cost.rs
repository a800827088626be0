//! What one request costs each pacer, so that every one hears of its own part of the reply.

use tokio::time::Instant;

use super::controller::{Sent, Tally, WATCHED_ATTEMPTS};
use super::{Pacer, Waker};
use crate::internal::lock;

/// A full partition throttles one key. If this share of a request's other entries is throttled too, on top of what is
/// throttled at any rate, the table is full.
const FULL_TABLE_SHARE: f64 = 0.5;

/// What a reply says about capacity, for one entry.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::batch) enum Fate {
    Accepted,
    /// It was throttled, or failed inside the service. Either way the service wants less.
    TurnedAway,
    /// Nothing, as when it was invalid.
    Neutral,
}

impl Fate {
    fn tally(self, cost: f64) -> Tally {
        let accepted = Tally { entries: 1.0, cost, ..Tally::default() };
        match self {
            Self::Accepted => accepted,
            Self::TurnedAway => Tally { throttled: 1.0, throttled_cost: cost, ..accepted },
            Self::Neutral => Tally::default(),
        }
    }
}

/// Dropped without an ending, as with its run, it frees its room in each pacer.
pub(in crate::batch) struct RequestCost {
    shares: Vec<Share>,
    entries: Vec<EntryCost>,
}

struct Share {
    queue: usize,
    pacer: Pacer,
    tally: Tally,
    /// The part of it that had been sent `WATCHED_ATTEMPTS` times before.
    watched: Tally,
    is_aggregate: bool,
    /// The pacer's safe rate, and not the lack of entries or another limit, set the pace. The reply may show otherwise.
    was_limiting: bool,
    /// Until the request has ended.
    sent: Option<Sent>,
}

impl Share {
    /// An aggregate is throttled whole. Counted by its entries, one chance throttle would look like a large loss.
    fn on_the_wire(&self) -> Tally {
        if self.is_aggregate { self.tally.as_one_entry() } else { self.tally }
    }
}

struct EntryCost {
    cost: f64,
    attempts: u32,
    /// The shares of its table or shard, and of its key if that has a pacer.
    home: usize,
    key: Option<usize>,
}

impl RequestCost {
    pub(in crate::batch) fn new(entries: usize) -> Self {
        Self { shares: Vec::new(), entries: Vec::with_capacity(entries) }
    }

    /// `home` and `key` each give a queue's number and its pacer.
    #[inline]
    pub(in crate::batch) fn add(
        &mut self,
        cost: f64,
        attempts: u32,
        home: (usize, &Pacer),
        key: Option<(usize, &Pacer)>,
    ) {
        let (home, known) = (self.add_to_share(cost, home), self.shares.len());
        let key = key.map(|key| self.add_to_share(cost, key));
        if key == Some(known) {
            self.shares[known].pacer.expect_background_of(&self.shares[home].pacer);
        }
        self.entries.push(EntryCost { cost, attempts, home, key });
    }

    pub(in crate::batch) fn total(&self) -> f64 {
        self.entries.iter().map(|entry| entry.cost).sum()
    }

    pub(in crate::batch) fn queues(&self) -> impl Iterator<Item = usize> {
        self.shares.iter().map(|share| share.queue)
    }

    /// Charges the pacers as the request leaves. `is_aggregate` says whether a queue's entries go as one record.
    pub(in crate::batch) fn charge(&mut self, is_aggregate: impl Fn(usize) -> bool, now: Instant) {
        for share in &mut self.shares {
            share.is_aggregate = is_aggregate(share.queue);
            let Tally { cost, entries, .. } = share.on_the_wire();
            let controller = &mut lock(&share.pacer.0).controller;
            share.sent = Some(controller.send(cost, entries, now));
            share.was_limiting = controller.is_limiting();
        }
    }

    pub(in crate::batch) fn record_resend(&mut self) {
        self.shares
            .iter_mut()
            .filter_map(|share| share.sent.as_mut())
            .for_each(|sent| sent.was_resent = true);
    }

    /// Whether the pacer of the entry's own key was what held it back, so that a throttle is the key's.
    pub(in crate::batch) fn is_limited_by_key(&self, position: usize) -> bool {
        self.entries[position].key.is_some_and(|key| self.shares[key].was_limiting)
    }

    /// When any run last had an answer from one of this request's tables or shards.
    pub(in crate::batch) fn last_answer(&self) -> Option<Instant> {
        self.shares.iter().filter_map(|share| lock(&share.pacer.0).answered_at).max()
    }

    /// Tells `on_queue` each queue's accepted and throttled cost.
    pub(in crate::batch) fn record_reply(
        &mut self,
        fates: impl Iterator<Item = Fate> + Clone,
        mut on_queue: impl FnMut(usize, f64, f64),
        awake: &Waker,
        now: Instant,
    ) {
        if fates.clone().any(|fate| fate == Fate::TurnedAway)
            && (0..self.entries.len()).any(|position| self.is_limited_by_key(position))
        {
            self.blame_full_tables(fates.clone());
        }
        self.shares.iter_mut().for_each(|share| share.tally = Tally::default());
        for (position, fate) in fates.enumerate() {
            let EntryCost { cost, attempts, home, key } = self.entries[position];
            // Only the pacer that held the entry back hears of a throttle. Both hear of what was accepted.
            let (limiting, other) = match key {
                Some(key) if self.is_limited_by_key(position) => (key, Some(home)),
                _ => (home, key),
            };
            let entry = fate.tally(cost);
            self.shares[limiting].tally.add(entry);
            if attempts >= WATCHED_ATTEMPTS {
                self.shares[limiting].watched.add(entry);
            }
            if let Some(other) = other.filter(|_| fate == Fate::Accepted) {
                self.shares[other].tally.add(Tally { sheltered: 1.0, ..entry });
            }
        }
        self.end(Some(awake), now, |share, state, sent| {
            state.answered_at = Some(now);
            state.controller.watch_for_overload(sent, share.tally, share.watched);
            state.controller.record_reply(sent, share.on_the_wire(), now);
            on_queue(share.queue, share.tally.accepted_cost(), share.tally.throttled_cost);
        });
    }

    pub(in crate::batch) fn record_silence(&mut self, awake: &Waker, now: Instant) {
        self.end(Some(awake), now, |_, state, sent| state.controller.record_silence(sent));
    }

    /// The service found the request invalid, and so spent no capacity on it.
    pub(in crate::batch) fn refund(&mut self, awake: &Waker, now: Instant) {
        self.end(Some(awake), now, |share, state, sent| state.controller.forget(sent, share.tally.cost));
    }

    /// Spares a key the throttles that hit the other entries too. Otherwise the end of a table's burst would cut the rate
    /// of each key, and the busiest one could not make up the time.
    fn blame_full_tables(&mut self, fates: impl Iterator<Item = Fate>) {
        let mut tallies = vec![Tally::default(); self.shares.len()];
        for (entry, fate) in self.entries.iter().zip(fates) {
            let shares = entry.key.into_iter().chain([entry.home]);
            shares.for_each(|share| tallies[share].add(fate.tally(entry.cost)));
        }
        for (home, key) in self.entries.iter().filter_map(|entry| Some((entry.home, entry.key?))) {
            let others = tallies[home].entries - tallies[key].entries;
            let throttled = tallies[home].throttled - tallies[key].throttled;
            let key = &mut self.shares[key];
            if throttled > 0.0 && throttled >= others * (FULL_TABLE_SHARE + key.pacer.background_share()) {
                key.was_limiting = false;
            }
        }
    }

    #[inline]
    fn add_to_share(&mut self, cost: f64, (queue, pacer): (usize, &Pacer)) -> usize {
        let share = self.shares.iter().rposition(|share| share.queue == queue);
        let share = share.unwrap_or_else(|| self.open_share(queue, pacer));
        let tally = &mut self.shares[share].tally;
        (tally.entries, tally.cost) = (tally.entries + 1.0, tally.cost + cost);
        share
    }

    #[cold]
    fn open_share(&mut self, queue: usize, pacer: &Pacer) -> usize {
        self.shares.push(Share {
            queue,
            pacer: pacer.clone(),
            tally: Tally::default(),
            watched: Tally::default(),
            is_aggregate: false,
            was_limiting: false,
            sent: None,
        });
        self.shares.len() - 1
    }

    fn end(
        &mut self,
        awake: Option<&Waker>,
        now: Instant,
        mut tell: impl FnMut(&Share, &mut super::State, Sent),
    ) {
        for share in &mut self.shares {
            if let Some(sent) = share.sent.take() {
                let state = &mut *lock(&share.pacer.0);
                tell(share, state, sent);
                state.turns.wake_first(awake, now);
            }
        }
    }
}

impl Drop for RequestCost {
    fn drop(&mut self) {
        if self.shares.iter().any(|share| share.sent.is_some()) {
            self.end(None, Instant::now(), |_, state, sent| state.controller.forget(sent, 0.0));
        }
    }
}
