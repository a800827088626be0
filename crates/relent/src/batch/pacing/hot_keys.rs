//! Finds the partition keys that need a pacer of their own.
//!
//! A key is *heavy* if it has so much of the input that it could pass its partition's limit, as in sorted input.
//! It is *hot* if it is throttled while the rest of its table is not. DynamoDB does not say why it left an item
//! unprocessed, but a full table refuses all keys alike, and a full partition refuses one.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tokio::time::Instant;

use super::Pacer;

/// At 1,000 units a second each, this many keys can fill any table's default quota three times over.
const MAX_KEYS: usize = 128;
/// Throttles of one key before it is a suspect, and sends of the others before they are a fair comparison.
const EVIDENCE: u32 = 12;
/// How many times likelier to be throttled a hot key is than the others.
const CONTRAST: f64 = 5.0;
/// Sends after which the comparison starts afresh.
const MEMORY: u32 = 2_000;

pub(in crate::batch) type HotKeys = Arc<BTreeMap<u64, HotKey>>;

#[derive(Clone)]
pub(in crate::batch) struct HotKey {
    pub(in crate::batch) pacer: Pacer,
    pub(in crate::batch) name: Option<Arc<str>>,
}

/// One table's keys.
#[derive(Default)]
pub(super) struct KeyWatch {
    /// Replaced on each change, so that a run can tell by the address whether its copy is current.
    hot: HotKeys,
    counts: HashMap<u64, Count>,
    sent: u32,
}

#[derive(Default, Clone, Copy)]
struct Count {
    sent: u32,
    throttled: u32,
}

impl KeyWatch {
    pub(super) fn hot(&self) -> HotKeys {
        self.hot.clone()
    }

    /// The key's pacer, unless too many other keys have one.
    pub(super) fn add(
        &mut self,
        partition: u64,
        name: impl FnOnce() -> Option<String>,
        pacer: impl FnOnce() -> Pacer,
        now: Instant,
    ) -> Option<Pacer> {
        if !self.hot.contains_key(&partition) {
            let mut hot = BTreeMap::clone(&self.hot);
            if hot.len() >= MAX_KEYS {
                let idlest = hot
                    .iter()
                    .min_by_key(|(_, key)| crate::internal::lock(&key.pacer.0).controller.last_sent());
                let (idlest, _) = idlest.filter(|(_, key)| !key.pacer.is_busy() || key.pacer.is_idle(now))?;
                hot.remove(&idlest.clone());
            }
            hot.insert(partition, HotKey { pacer: pacer(), name: name().map(Into::into) });
            self.hot = Arc::new(hot);
        }
        self.hot.get(&partition).map(|key| key.pacer.clone())
    }

    /// Takes in one entry of a reply that had throttles, and returns whether its key has just proved hot.
    pub(super) fn record(&mut self, partition: u64, throttled: bool) -> bool {
        if self.sent >= MEMORY {
            (self.counts, self.sent) = Default::default();
        }
        self.sent += 1;
        let count = self.counts.entry(partition).or_default();
        *count = Count { sent: count.sent + 1, throttled: count.throttled + u32::from(throttled) };
        let key = *count;
        if !throttled || key.throttled < EVIDENCE {
            return false;
        }
        let others = self.counts.values().filter(|other| other.throttled < EVIDENCE / 2);
        let (sent, throttled) =
            others.fold((0, 0), |sum, other| (sum.0 + other.sent, sum.1 + other.throttled));
        let share = |throttled: u32, sent: u32| f64::from(throttled) / f64::from(sent);
        let is_hot =
            sent >= EVIDENCE && share(key.throttled, key.sent) >= CONTRAST * share(throttled + 1, sent);
        is_hot && self.counts.remove(&partition).is_some()
    }
}

/// Samples the input of all the runs on one table, since sorted input may come as many small ones.
#[derive(Default)]
pub(super) struct HeavyKeys {
    since_sample: f64,
    samples: HashMap<u64, u32>,
    taken: u32,
}

impl HeavyKeys {
    /// One sample for this share of what a partition takes in a second. The odd number avoids keys that alternate.
    const SAMPLE: f64 = 0.013;
    /// A key is heavy with this many of so many samples: a quarter of a partition's second, and 2% of the input.
    const HEAVY: u32 = 20;
    const SAMPLES: u32 = 1_000;
    /// A large entry counts as several samples, up to this many, so that one alone does not make its key heavy.
    const MAX_WEIGHT: u32 = 5;

    /// Takes in an entry that stands for this much `cost`, and returns whether its key has just proved heavy.
    pub(super) fn record(&mut self, partition: u64, cost: f64, partition_rate: f64) -> bool {
        self.since_sample += cost;
        if self.since_sample < partition_rate * Self::SAMPLE {
            return false;
        }
        if self.taken >= Self::SAMPLES {
            self.samples.clear();
            self.taken = 0;
        }
        let weight = ((cost / (partition_rate * Self::SAMPLE)) as u32).clamp(1, Self::MAX_WEIGHT);
        (self.since_sample, self.taken) = (0.0, self.taken + weight);
        let samples = self.samples.entry(partition).or_default();
        *samples += weight;
        (Self::HEAVY..Self::HEAVY + weight).contains(samples)
    }
}

/// Picks the entries of one run that [`HeavyKeys`] hears of, which spares the others the table's lock.
#[derive(Default)]
pub(in crate::batch) struct KeySampler {
    unreported: f64,
    gap: f64,
}

impl KeySampler {
    /// The gap is this share of the run so far, up to one sample's worth. So little of a short run goes unreported.
    const GAP_SHARE: f64 = 0.125;

    /// Takes in an entry. If it is picked, returns the cost that it stands for.
    #[inline]
    pub(in crate::batch) fn pick(&mut self, cost: f64, partition_rate: f64) -> Option<f64> {
        self.unreported += cost;
        if self.unreported < self.gap {
            return None;
        }
        self.gap = (self.gap + self.unreported * Self::GAP_SHARE).min(partition_rate * HeavyKeys::SAMPLE);
        Some(std::mem::take(&mut self.unreported))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_hot_only_if_others_get_through() {
        for (others_throttled, expected) in [(false, true), (true, false)] {
            let mut watch = KeyWatch::default();
            let found = (1..100).any(|other| watch.record(other, others_throttled) || watch.record(0, true));
            assert_eq!(found, expected);
        }
    }

    #[test]
    fn sorted_and_skewed_keys_are_heavy_and_even_ones_are_not() {
        let heavy = |key_of: fn(u64) -> u64| {
            let mut keys = HeavyKeys::default();
            (0..10_000).filter(|index| keys.record(key_of(*index), 1.0, 1_000.0)).count()
        };
        assert_eq!(heavy(|index| index / 1_000), 10);
        assert_eq!(heavy(|index| if index % 10 == 0 { 0 } else { index }), 1);
        assert_eq!(heavy(|index| index % 500), 0);
    }

    #[test]
    fn a_run_of_any_length_reports_most_of_its_cost_and_a_long_one_seldom() {
        for entries in [1, 3, 25, 100, 13_000] {
            let mut sampler = KeySampler::default();
            let picks: Vec<f64> = (0..entries).filter_map(|_| sampler.pick(1.0, 1_000.0)).collect();
            assert!(picks.iter().sum::<f64>() >= f64::from(entries) * 0.85, "{entries}: {picks:?}");
            assert!(picks.len() <= 25 + entries as usize / 13, "{entries}: {picks:?}");
        }
    }

    #[test]
    fn a_few_large_entries_make_a_key_heavy_once_but_one_does_not() {
        for (entries_per_key, expected) in [(1, 0), (5, 40), (10, 20)] {
            let mut keys = HeavyKeys::default();
            let heavy = (0..200).filter(|index| keys.record(index / entries_per_key, 350.0, 1_000.0));
            assert_eq!(heavy.count(), expected, "{entries_per_key}");
        }
    }
}
