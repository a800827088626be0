//! The delay before each retry, as a pure function of the retry's number and one random draw.

use std::time::Duration;

/// How a delay is randomised, so that callers who failed together do not return together.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Jitter {
    /// Anywhere between zero and the ceiling.
    #[default]
    Full,
    /// Anywhere between half the ceiling and the ceiling.
    Equal,
    /// Between the initial delay and three times the previous one, up to the maximum. It ignores the
    /// multiplier.
    Decorrelated,
    /// Exactly the ceiling.
    None,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Backoff {
    pub(crate) initial: Duration,
    pub(crate) max: Duration,
    pub(crate) multiplier: f64,
    pub(crate) jitter: Jitter,
}

impl Backoff {
    /// The longest delay before `retry`, which counts from 1.
    pub(crate) fn ceiling(&self, retry: u32) -> Duration {
        let growth = match self.jitter {
            Jitter::Decorrelated => 3f64.powf(f64::from(retry)),
            _ => self.multiplier.powf(f64::from(retry.saturating_sub(1))),
        };
        self.capped(self.initial.as_secs_f64() * growth)
    }

    /// `draw` is uniform in 0..1. `previous` is zero before the first retry.
    pub(crate) fn delay(&self, retry: u32, previous: Duration, draw: f64) -> Duration {
        let ceiling = self.ceiling(retry);
        match self.jitter {
            Jitter::None => ceiling,
            Jitter::Full => self.capped(ceiling.as_secs_f64() * draw),
            Jitter::Equal => self.capped(ceiling.as_secs_f64() * (1.0 + draw) / 2.0),
            Jitter::Decorrelated => {
                let low = self.initial.as_secs_f64();
                let high = previous.max(self.initial).as_secs_f64() * 3.0;
                self.capped(low + (high - low) * draw)
            }
        }
    }

    fn capped(&self, seconds: f64) -> Duration {
        Duration::try_from_secs_f64(seconds).map_or(self.max, |delay| delay.min(self.max))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn backoff(jitter: Jitter) -> Backoff {
        Backoff { initial: Duration::from_millis(100), max: Duration::from_secs(5), multiplier: 2.0, jitter }
    }

    #[test]
    fn each_jitter_spans_its_range() {
        let span = |jitter| {
            [0.0, 1.0].map(|draw| backoff(jitter).delay(3, Duration::from_secs(1), draw).as_millis())
        };
        assert_eq!(span(Jitter::None), [400, 400]);
        assert_eq!(span(Jitter::Full), [0, 400]);
        assert_eq!(span(Jitter::Equal), [200, 400]);
        assert_eq!(span(Jitter::Decorrelated), [100, 3000]);
    }

    #[test]
    fn late_retries_stay_at_the_cap() {
        for jitter in [Jitter::None, Jitter::Full, Jitter::Equal, Jitter::Decorrelated] {
            for retry in [33, 100, u32::MAX] {
                assert_eq!(backoff(jitter).delay(retry, Duration::MAX, 1.0), Duration::from_secs(5));
            }
        }
    }
}
