//! Notices a rate that keeps falling to no purpose, and tries a higher one.
//!
//! One cut brings the rate under a real limit. A service that closes every second or so, whatever it is sent, accepts
//! only part of any rate. Each measurement is then lower than the last, and the rate would slide to nothing.
//!
//! A *trial* tells the two apart. At a higher rate a real limit throttles sooner, while a service that closes by the clock
//! accepts more before it does. So the rate is raised at each cut, for as long as that gets more accepted.

use std::time::Duration;

use tokio::time::Instant;

use super::agree;
use super::transitions::MIN_RATE;

/// A rate below this share of the last has fallen.
const FALL: f64 = 0.98;
/// The falls in a row before a trial, if the service has closed since the last cut.
const FALLS: u32 = 2;
/// It takes this many otherwise. A closure can be over within a cut's pause, but the writers of a crowd also fall often.
const FALLS_WITHOUT_CLOSURE: u32 = 6;
/// Cuts that are closer than this come from a limit, as a closure and the time to see it end take longer.
const MIN_CYCLE: Duration = Duration::from_millis(400);
/// Each step of a trial multiplies the rate by this. A larger one wastes more where the limit was real.
const STEP: f64 = 1.7;
/// A step has helped if it multiplies what is accepted between two cuts by this.
const GAIN: f64 = 1.25;
/// Chance seldom makes this many steps in a row help. After that, one fall starts the next trial.
const CONVINCING_STEPS: u32 = 2;

pub(super) struct Cut {
    pub(super) rate_before: f64,
    pub(super) measured_rate: f64,
    /// The cost accepted in all.
    pub(super) total: f64,
    /// Its request was throttled whole, as a closure's is.
    pub(super) is_whole: bool,
}

#[derive(Default)]
pub(super) struct Slide {
    /// The rate before the first fall.
    from: f64,
    falls: u32,
    last_cut: Option<Instant>,
    is_spaced: bool,
    total_at_cut: f64,
    /// The cost accepted between the last two cuts.
    accepted: f64,
    has_closed: bool,
    is_on_trial: bool,
    /// Of the latest trial.
    steps_that_helped: u32,
    /// Each trial that does not help adds a fall before the next, and each step that helps takes one off.
    failures: u32,
}

impl Slide {
    /// Returns the rate to go on at.
    pub(super) fn record_cut(&mut self, cut: Cut, now: Instant) -> f64 {
        let accepted = cut.total - std::mem::replace(&mut self.total_at_cut, cut.total);
        let has_gained = accepted > std::mem::replace(&mut self.accepted, accepted) * GAIN;
        self.is_spaced = self.last_cut.replace(now).is_none_or(|last| now - last > MIN_CYCLE);
        let is_sliding = self.count_fall(&cut);
        let was_on_trial = self.is_on_trial;
        let calls_for_step = if was_on_trial { self.judge_step(has_gained) } else { is_sliding };
        self.is_on_trial = calls_for_step && cut.is_whole && self.is_spaced;
        if !self.is_on_trial {
            return cut.measured_rate;
        }
        if !was_on_trial {
            self.steps_that_helped = 0;
        }
        self.falls = 0;
        cut.measured_rate.max(cut.rate_before * STEP)
    }

    pub(super) fn record_closure(&mut self) {
        self.has_closed = true;
    }

    pub(super) fn is_on_trial(&self) -> bool {
        self.is_on_trial
    }

    /// Whether the latest cut came so soon after the one before that a limit must have caused it.
    pub(super) fn is_cutting_repeatedly(&self) -> bool {
        !self.is_spaced
    }

    /// Whether a trial is under way, or the latest has shown that the service closes whatever it is sent.
    pub(super) fn suspects_closures(&self) -> bool {
        self.is_on_trial || self.steps_that_helped >= CONVINCING_STEPS
    }

    /// The rate before the latest cut, and before any falls in a row that led up to it.
    pub(super) fn began_at(&self) -> f64 {
        self.from
    }

    /// Returns whether the trial goes on.
    fn judge_step(&mut self, has_helped: bool) -> bool {
        if has_helped {
            self.steps_that_helped = self.steps_that_helped.saturating_add(1);
            self.failures = self.failures.saturating_sub(1);
        } else if self.steps_that_helped == 0 {
            self.failures += 1;
        }
        has_helped
    }

    /// Returns whether the rate is sliding. One that is at its least can fall no further, and counts as falling.
    fn count_fall(&mut self, cut: &Cut) -> bool {
        let has_closed = std::mem::take(&mut self.has_closed);
        if self.falls == 0 {
            self.from = cut.rate_before;
        }
        let is_at_least = cut.measured_rate <= MIN_RATE;
        let has_fallen = is_at_least || cut.measured_rate < cut.rate_before * FALL;
        self.falls = if has_fallen { self.falls.saturating_add(1) } else { 0 };
        let needed = match self.steps_that_helped {
            CONVINCING_STEPS.. => 1,
            _ if has_closed => FALLS,
            _ => FALLS_WITHOUT_CLOSURE,
        };
        self.falls >= needed + self.failures && (is_at_least || !agree(cut.measured_rate, self.from))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The rate after each cut, from 100. `service` says what it accepts of a rate from one cut to the next.
    fn rates<const CUTS: usize>(
        (is_whole, closes, cycle): (bool, bool, Duration),
        service: impl Fn(f64) -> f64,
    ) -> [u32; CUTS] {
        let (mut slide, mut rate, mut total, mut now) = (Slide::default(), 100.0, 0.0, Instant::now());
        [(); CUTS].map(|()| {
            let measured_rate = service(rate);
            (total, now) = (total + measured_rate, now + cycle);
            rate = slide.record_cut(Cut { rate_before: rate, measured_rate, total, is_whole }, now);
            if closes {
                slide.record_closure();
            }
            rate as u32
        })
    }

    #[test]
    fn a_trial_goes_on_up_to_the_limit_and_the_next_one_begins_after_one_fall() {
        let rates = rates((true, true, SECOND), |rate| (rate / 2.0).min(130.0));
        assert_eq!(rates, [50, 85, 144, 245, 417, 130, 221, 375]);
    }

    #[test]
    fn it_takes_more_falls_if_no_closure_is_seen() {
        assert_eq!(rates((true, false, SECOND), |rate| rate * 0.9), [90, 81, 72, 65, 59, 100]);
    }

    #[test]
    fn a_cut_that_is_partly_accepted_or_soon_follows_another_starts_no_trial() {
        for cuts in [(false, true, SECOND), (true, true, SECOND / 4)] {
            assert_eq!(rates(cuts, |rate| rate / 2.0), [50, 25, 12, 6]);
        }
    }

    #[test]
    fn trials_at_a_real_limit_last_one_step_and_grow_rarer() {
        let rates = rates::<14>((true, true, SECOND), |_| MIN_RATE);
        let trials: Vec<usize> = (0..14).filter(|cut| f64::from(rates[*cut]) > MIN_RATE).collect();
        assert_eq!(trials, [1, 4, 8, 13]);
    }
}
