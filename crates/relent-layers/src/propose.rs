//! Settings that fit an allowance and a deadline.

use std::time::Duration;

use crate::Stack;

/// The least that is worth giving an attempt. API Gateway takes no less.
const MIN_TIMEOUT: Duration = Duration::from_millis(50);
const MAX_ATTEMPTS: u32 = 1_000;

/// Why no settings fit.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DoesNotFit(String);

impl Stack {
    /// The same layers, with attempts and time-outs lowered so that one run makes at most `requests` and ends
    /// within `deadline`, and no layer cuts off the one inside it. Print the result for the settings.
    ///
    /// Inner layers keep their attempts first, as theirs repeat the least work, and what they have no time for goes to
    /// the outer ones. Waits get at most half of a
    /// layer's time. Nothing is raised, and no layer keeps more than 1,000 attempts.
    ///
    /// # Errors
    ///
    /// If the parallelism alone is above `requests`, or a layer cannot be given so short a time-out.
    pub fn propose(&self, requests: u64, deadline: Duration) -> Result<Self, DoesNotFit> {
        let (mut wanted, mut best): (Self, Option<Self>) = (self.clone(), None);
        loop {
            let mut by_requests = wanted.clone();
            by_requests.share_out_attempts(requests)?;
            let mut stack = by_requests.clone();
            match stack.share_out_time(deadline) {
                Err(_) if best.is_some() => break,
                shared => shared?,
            }
            // The attempts that the innermost layer had no time for go to those outside it.
            let cut = (0..stack.layers.len())
                .rfind(|at| stack.layers[*at].attempts < by_requests.layers[*at].attempts);
            cut.inspect(|at| wanted.layers[*at].attempts = stack.layers[*at].attempts);
            best = best.filter(|best| best.requests() >= stack.requests()).or(Some(stack));
            if cut.is_none() {
                break;
            }
        }
        match best.filter(|best| best.duration().is_some()) {
            Some(best) => Ok(best),
            None => Err(DoesNotFit("no layer has a time-out to set".to_owned())),
        }
    }

    fn share_out_attempts(&mut self, requests: u64) -> Result<(), DoesNotFit> {
        let copies =
            self.layers.iter().map(|layer| u64::from(layer.parallelism)).fold(1, u64::saturating_mul);
        let mut left = requests / copies;
        if left == 0 {
            return Err(DoesNotFit(format!(
                "with no retries at all there are {copies} requests, and {requests} are allowed"
            )));
        }
        for at in (0..self.layers.len()).rev() {
            let attempts = self.layers[at].attempts.min(left.min(MAX_ATTEMPTS.into()) as u32);
            self.layers[at].attempts = attempts;
            left /= if self.is_covered(at) { 1 } else { u64::from(attempts) };
        }
        Ok(())
    }

    fn share_out_time(&mut self, mut time: Duration) -> Result<(), DoesNotFit> {
        for at in 0..self.layers.len() {
            if self.is_covered(at) {
                continue;
            }
            let units = self.layers[at..].iter().filter_map(|layer| Some(layer.kind.terms().timeout?.1));
            let least = units.fold(MIN_TIMEOUT, Duration::max);
            let fit = |attempts: u32| {
                let waits = self.waits(at, attempts);
                let each = time.saturating_sub(waits) / attempts;
                (waits <= time / 2 && each >= least).then_some((attempts, each))
            };
            let terms = self.layers[at].kind.terms();
            let (attempts, each) = (1..=self.layers[at].attempts).rev().find_map(fit).ok_or_else(|| {
                DoesNotFit(format!(
                    "{} would have {time:?}, and it and the layers inside need {least:?}",
                    terms.name
                ))
            })?;
            let layer = &mut self.layers[at];
            (layer.attempts, time) = (attempts, layer.timeout.map_or(each, |own| own.min(each)));
            if let Some((_, unit)) = terms.timeout {
                let whole_units = u32::try_from(time.as_nanos() / unit.as_nanos()).unwrap_or(u32::MAX);
                time = time.min(unit * whole_units.max(1));
                layer.timeout = Some(time);
            }
        }
        Ok(())
    }
}
