//! A first-come queue of the runs that wait on one pacer. Only the first is woken, so waiting costs each run the
//! same however many there are.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::Allowance;

/// How late the first run may be for its turn. Its caller may have stopped polling it, to await a run behind it.
const GRACE: Duration = Duration::from_millis(250);

/// Wakes one run.
pub(in crate::batch) type Waker = Arc<Notify>;

/// A run's place in one queue, if it has one.
#[derive(Default)]
pub(in crate::batch) struct Place(Option<u64>);

impl Place {
    pub(in crate::batch) fn is_taken(&self) -> bool {
        self.0.is_some()
    }
}

#[derive(Default)]
pub(super) struct Turns {
    waiting: BTreeMap<u64, Waker>,
    issued: u64,
    /// When the first run should next ask.
    first_is_due: Option<Instant>,
}

impl Turns {
    pub(super) fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Gives the run its `allowance` if none is ahead of it. A run that must wait keeps its place until it leaves.
    pub(super) fn ask(
        &mut self,
        place: &mut Place,
        waker: &Waker,
        now: Instant,
        allowance: impl FnOnce() -> Allowance,
    ) -> Allowance {
        if self.first() != place.0 {
            self.pass_over_late_runs(now);
            place.0 = place.0.filter(|number| self.waiting.contains_key(number));
        }
        let Some(first) = self.first().filter(|first| Some(*first) != place.0) else {
            let allowance = allowance();
            self.first_is_due = Some(allowance.due);
            if allowance.due > now {
                self.join(place, waker);
            }
            return allowance;
        };
        // It is woken when it is first. This only makes sure that it comes back to pass over runs that are late.
        let ahead = u32::try_from(self.join(place, waker) - first).unwrap_or(u32::MAX);
        Allowance::none_until(self.first_is_due.map_or(now, |due| due.max(now)) + GRACE.saturating_mul(ahead))
    }

    pub(super) fn leave(&mut self, place: &mut Place, now: Instant) {
        let was_first = self.first() == place.0;
        if place.0.take().and_then(|number| self.waiting.remove(&number)).is_some() && was_first {
            self.first_is_due = None;
            self.wake_first(None, now);
        }
    }

    /// The allowance may have grown. A run that has just had a reply needs no waking.
    pub(super) fn wake_first(&mut self, awake: Option<&Waker>, now: Instant) {
        if let Some(first) =
            self.waiting.values().next().filter(|first| !awake.is_some_and(|it| Arc::ptr_eq(it, first)))
        {
            first.notify_one();
            self.first_is_due = Some(self.first_is_due.map_or(now, |due| due.min(now)));
        }
    }

    fn first(&self) -> Option<u64> {
        self.waiting.keys().next().copied()
    }

    fn join(&mut self, place: &mut Place, waker: &Waker) -> u64 {
        *place.0.get_or_insert_with(|| {
            self.issued += 1;
            self.waiting.insert(self.issued, waker.clone());
            self.issued
        })
    }

    fn pass_over_late_runs(&mut self, now: Instant) {
        let late = self.first_is_due.map_or(Duration::ZERO, |due| now.saturating_duration_since(due));
        if late >= GRACE {
            for _ in 0..(late.div_duration_f64(GRACE) as usize).min(self.waiting.len()) {
                self.waiting.pop_first().into_iter().for_each(|(_, run)| run.notify_one());
            }
            self.first_is_due = None;
            self.wake_first(None, now);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[derive(Default)]
    struct Run(Place, Waker);

    impl Run {
        fn may_send(&mut self, turns: &mut Turns, ready_at: Instant, now: Instant) -> bool {
            turns.ask(&mut self.0, &self.1, now, || Allowance::none_until(ready_at)).due <= now
        }

        fn was_woken(&self) -> bool {
            self.1.notified().now_or_never().is_some()
        }
    }

    #[test]
    fn runs_go_in_the_order_that_they_came_and_only_the_next_is_woken() {
        let (mut turns, now) = (Turns::default(), Instant::now());
        let (ready, mut runs) = (now + Duration::from_secs(1), [(); 3].map(|()| Run::default()));
        assert!(runs.iter_mut().all(|run| !run.may_send(&mut turns, ready, now)));
        assert!(!runs[2].may_send(&mut turns, ready, ready) && runs[0].may_send(&mut turns, ready, ready));
        turns.leave(&mut runs[0].0, ready);
        assert_eq!(runs.each_ref().map(Run::was_woken), [false, true, false]);
        assert!(!runs[0].may_send(&mut turns, ready, ready) && runs[1].may_send(&mut turns, ready, ready));
    }

    #[test]
    fn a_run_that_is_not_polled_holds_up_no_other_for_long() {
        let (mut turns, now) = (Turns::default(), Instant::now());
        let (ready, [mut parked, mut behind]) =
            (now + Duration::from_secs(1), [(); 2].map(|()| Run::default()));
        assert!(!parked.may_send(&mut turns, ready, now));
        let comes_back = turns.ask(&mut behind.0, &behind.1, now, || unreachable!()).due;
        assert!(comes_back == ready + GRACE && behind.may_send(&mut turns, ready, comes_back));
    }
}
