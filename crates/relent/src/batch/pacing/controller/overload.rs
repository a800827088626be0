//! Notices throttles that look like chance, and yet would use up the attempts of some entries.
//!
//! When many independent writers share a small table, each sees most of its entries throttled whatever it sends. When
//! one partition is full, a sender sees only a few throttles, but they hit the same entries again and again.

use super::Tally;

/// An entry that has been sent this often is watched. Two throttles in a row are common at the end of a window.
pub(in crate::batch::pacing) const WATCHED_ATTEMPTS: u32 = 2;
/// Chance hits all entries alike. It is not chance if the throttled share of the watched ones is this much above that of all.
const CONTRAST: f64 = 0.25;
/// Few entries are watched once the sender has slowed down, so the contrast also fades, over about this many seconds.
const CONTRAST_SECONDS: f64 = 120.0;
/// A service that throttles more than this share is crowded. At this one, 1 entry in 27,000 is throttled 20 times.
const CROWDED: f64 = 0.6;
/// Where most is throttled at any rate, it takes this much more than that to show a crowd.
const CROWD_MARGIN: f64 = 0.2;
/// A cut then waits for one more entry's time for each step of this size above that share.
const STEP: f64 = 0.025;
/// A crowd lets an entry through now and then. So a closure is not its doing, if it is less likely than this by chance.
const UNLIKELY: f64 = 0.003;
/// The throttled share is then held to this, which leaves room for the throttles with which the next closure begins.
const SHARE_AFTER_CLOSURE: f64 = 0.4;
/// A share is an average over this many seconds, and at least this many replies, so that chance does not sway it.
const MEMORY: (f64, f64) = (2.0, 30.0);

#[derive(Default)]
pub(super) struct Overload {
    throttled_share: Average,
    /// How much larger the share is among the watched entries.
    contrast: Average,
}

impl Overload {
    /// A reply counts once: entries that share a request share much of their luck.
    pub(super) fn record(&mut self, reply: Tally, watched: Tally) {
        let (reply, watched) = (reply.exposed().as_one_entry(), watched.as_one_entry());
        self.throttled_share.add(reply.entries, reply.throttled);
        let by_chance = watched.entries * self.throttled_share.value();
        self.contrast.add(watched.entries, watched.throttled - by_chance);
    }

    /// Takes in a closure that throttled this many requests in a row. A sender that took closures for a crowd would wait
    /// out the short time in which the service is open, and so go on seeing little but throttles.
    pub(super) fn record_closure(&mut self, requests: f64) {
        if self.throttled_share().powf(requests) < UNLIKELY {
            self.throttled_share.limit(SHARE_AFTER_CLOSURE);
        }
    }

    pub(super) fn fade(&mut self, seconds: f64) {
        self.throttled_share.fade(seconds);
        self.contrast.fade(seconds);
        self.contrast.sum /= 1.0 + seconds / CONTRAST_SECONDS;
    }

    pub(super) fn singles_out_entries(&self) -> bool {
        self.contrast.value() > CONTRAST
    }

    /// Of the latest replies, however few.
    pub(super) fn throttled_share(&self) -> f64 {
        self.throttled_share.sum / self.throttled_share.count.max(1.0)
    }

    /// How long a cut waits for a crowd, in entries. It is 0 if there is none.
    pub(super) fn entries_to_skip(&self, background: f64) -> f64 {
        (self.throttled_share.value() - CROWDED.max(background + CROWD_MARGIN)).max(0.0) / STEP
    }
}

#[derive(Default)]
struct Average {
    count: f64,
    sum: f64,
}

impl Average {
    fn add(&mut self, count: f64, sum: f64) {
        (self.count, self.sum) = (self.count + count, self.sum + sum);
    }

    fn limit(&mut self, most: f64) {
        self.sum = self.sum.min(self.count * most);
    }

    fn fade(&mut self, seconds: f64) {
        let kept = (MEMORY.1 / self.count).clamp(1.0 / (1.0 + seconds / MEMORY.0), 1.0);
        (self.count, self.sum) = (self.count * kept, self.sum * kept);
    }

    fn value(&self) -> f64 {
        self.sum / self.count.max(MEMORY.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten seconds of replies in which these shares of all entries, and of the watched ones, are throttled.
    fn after(all: f64, watched: f64) -> Overload {
        let tally = |share: f64| Tally { entries: 10.0, throttled: share * 10.0, ..Tally::default() };
        let mut overload = Overload::default();
        for _ in 0..100 {
            overload.record(tally(all), tally(watched));
            overload.fade(0.1);
        }
        overload
    }

    #[test]
    fn chance_a_full_partition_and_a_crowd_are_told_apart() {
        let verdict =
            |overload: Overload| (overload.singles_out_entries(), overload.entries_to_skip(0.0) > 0.0);
        assert_eq!(verdict(after(0.5, 0.5)), (false, false));
        assert_eq!(verdict(after(0.1, 0.5)), (true, false));
        assert_eq!(verdict(after(0.7, 0.7)), (false, true));
        assert_eq!(after(0.7, 0.7).entries_to_skip(0.65), 0.0);
    }

    #[test]
    fn only_a_closure_that_outlasts_chance_rules_out_a_crowd() {
        for (share, requests, is_crowded) in [(0.7, 5.0, true), (0.7, 30.0, false), (0.95, 30.0, true)] {
            let mut overload = after(share, share);
            overload.record_closure(requests);
            assert_eq!(overload.entries_to_skip(0.0) > 0.0, is_crowded, "{share}, {requests}");
        }
    }

    #[test]
    fn entries_that_another_pacer_answers_for_do_not_make_chance_look_like_a_full_partition() {
        let watched = Tally { entries: 10.0, throttled: 4.0, ..Tally::default() };
        let mut overload = Overload::default();
        for _ in 0..100 {
            overload.record(Tally { entries: 100.0, sheltered: 90.0, ..watched }, watched);
        }
        assert!(!overload.singles_out_entries());
        assert!((overload.throttled_share() - 0.4).abs() < 1e-9, "{}", overload.throttled_share());
    }

    #[test]
    fn a_contrast_is_forgotten_when_no_entry_is_watched_any_more() {
        let mut overload = after(0.1, 0.7);
        overload.fade(10.0);
        assert!(overload.singles_out_entries());
        overload.fade(300.0);
        assert!(!overload.singles_out_entries());
    }
}
