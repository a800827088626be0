//! What one request costs each queue, so that every pacer hears of its own part.

use std::sync::Mutex;

use tokio::time::Instant;

use super::{Ceiling, SharedPacer, Stamp, Tally};
use crate::internal::lock;
use crate::retry::call::ClientEvent;

pub(in crate::batch) struct RequestCost {
    shares: Vec<Share>,
    /// For each entry, its share and its cost.
    entries: Vec<(usize, f64)>,
    ceiling: Option<Ceiling>,
}

struct Share {
    queue: usize,
    pacer: SharedPacer,
    sent: Tally,
    /// Of the latest transmission.
    stamp: Mutex<Stamp>,
}

impl RequestCost {
    /// `costs` has each entry's queue and cost. `add_in_flight` gives a queue's pacer, and its new cost in flight.
    pub(in crate::batch) fn charge(
        costs: impl Iterator<Item = (usize, f64)>,
        mut add_in_flight: impl FnMut(usize, f64) -> (SharedPacer, f64),
        ceiling: Option<Ceiling>,
        now: Instant,
    ) -> Self {
        let (mut tallies, mut entries): (Vec<(usize, Tally)>, _) = (Vec::new(), Vec::new());
        for (queue, cost) in costs {
            let share = tallies.iter().position(|(other, _)| *other == queue).unwrap_or_else(|| {
                tallies.push((queue, Tally::default()));
                tallies.len() - 1
            });
            tallies[share].1.entries += 1.0;
            tallies[share].1.cost += cost;
            entries.push((share, cost));
        }
        let share = |(queue, sent): (usize, Tally)| {
            let (pacer, in_flight) = add_in_flight(queue, sent.cost);
            let stamp = lock(&pacer).send(sent.cost, in_flight, now);
            Share { queue, pacer, sent, stamp: Mutex::new(stamp) }
        };
        let request = Self { shares: tallies.into_iter().map(share).collect(), entries, ceiling };
        request.charge_ceiling(now);
        request
    }

    pub(in crate::batch) fn by_queue(&self) -> impl Iterator<Item = (usize, f64)> {
        self.shares.iter().map(|share| (share.queue, share.sent.cost))
    }

    /// The SDK's own retries can take seconds, and pacing cannot wait for the call to end.
    pub(in crate::batch) fn on_client_event(&self, event: ClientEvent, now: Instant) {
        match event {
            ClientEvent::Throttled => {
                for share in &self.shares {
                    let refused =
                        Tally { refused: share.sent.entries, refused_cost: share.sent.cost, ..share.sent };
                    lock(&share.pacer).observe(*lock(&share.stamp), refused, now);
                }
            }
            ClientEvent::Resent => {
                self.charge_ceiling(now);
                for share in &self.shares {
                    *lock(&share.stamp) = lock(&share.pacer).send(share.sent.cost, 0.0, now);
                }
            }
        }
    }

    pub(in crate::batch) fn on_reply(
        &self,
        throttled: impl Iterator<Item = bool>,
        now: Instant,
    ) -> Vec<(usize, Tally)> {
        let mut tallies: Vec<(usize, Tally)> =
            self.shares.iter().map(|share| (share.queue, share.sent)).collect();
        for (&(share, cost), _) in self.entries.iter().zip(throttled).filter(|(_, throttled)| *throttled) {
            tallies[share].1.refused += 1.0;
            tallies[share].1.refused_cost += cost;
        }
        for (share, (_, tally)) in self.shares.iter().zip(&tallies) {
            lock(&share.pacer).observe(*lock(&share.stamp), *tally, now);
        }
        tallies
    }

    pub(in crate::batch) fn on_no_answer(&self) {
        self.shares.iter().for_each(|share| lock(&share.pacer).shrink_window());
    }

    fn charge_ceiling(&self, now: Instant) {
        if let Some(ceiling) = &self.ceiling {
            ceiling.send(self.shares.iter().map(|share| share.sent.cost).sum(), now);
        }
    }
}
