//! Finds a partition key that is throttled while the rest of its table is not.
//!
//! DynamoDB does not say why it left an item unprocessed. But a full table refuses all keys alike, and a
//! full partition refuses one.

use std::collections::HashMap;

/// Refusals of one key before it is a suspect, and sends of the others before they are a fair comparison.
const EVIDENCE: u32 = 12;
/// How many times likelier to be refused a hot key is than the others.
const CONTRAST: f64 = 5.0;
/// Sends after which the tally starts afresh.
const MEMORY: u32 = 2_000;

#[derive(Default)]
pub(in crate::batch) struct HotKeyDetector {
    keys: HashMap<u64, Count>,
    sent: u32,
}

#[derive(Default, Clone, Copy)]
struct Count {
    sent: u32,
    refused: u32,
}

impl HotKeyDetector {
    /// Takes in one entry of a reply that had refusals.
    pub(in crate::batch) fn record(&mut self, partition: u64, refused: bool) {
        if self.sent >= MEMORY {
            *self = Self::default();
        }
        self.sent += 1;
        let count = self.keys.entry(partition).or_default();
        count.sent += 1;
        count.refused += u32::from(refused);
    }

    /// Whether `partition` is hot. If so it leaves the tally.
    pub(in crate::batch) fn take_if_hot(&mut self, partition: u64) -> bool {
        let Some(&key) = self.keys.get(&partition).filter(|key| key.refused >= EVIDENCE) else {
            return false;
        };
        let others = self.keys.values().filter(|other| other.refused < EVIDENCE / 2);
        let (sent, refused) = others.fold((0, 0), |sum, other| (sum.0 + other.sent, sum.1 + other.refused));
        let share = |refused: u32, sent: u32| f64::from(refused) / f64::from(sent);
        let hot = sent >= EVIDENCE && share(key.refused, key.sent) >= CONTRAST * share(refused + 1, sent);
        if hot {
            self.keys.remove(&partition);
        }
        hot
    }
}
