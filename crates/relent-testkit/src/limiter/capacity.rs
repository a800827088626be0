//! The ways in which a service can count its capacity. They share no code with relent's pacing.

use std::time::Duration;

/// So many units a second, and how the service counts them. Times count from the wire's creation.
#[derive(Debug, Clone)]
#[must_use]
pub struct Capacity {
    per_second: f64,
    shape: Shape,
    allows_overdraft: bool,
    /// Changes of rate that are still to come, the next one last.
    steps: Vec<(f64, f64)>,
    /// One for each router, with the number of the window that it belongs to.
    levels: Vec<(f64, u64)>,
    seconds: f64,
}

#[derive(Debug, Clone, Copy)]
enum Shape {
    Bucket { depth: f64 },
    Windows { length: f64 },
}

impl Capacity {
    /// A token bucket that saves up `depth` of unused capacity, and starts full. DynamoDB's is up to 300 s deep.
    pub fn bucket(per_second: f64, depth: Duration) -> Self {
        let depth = depth.as_secs_f64();
        Self::new(per_second, Shape::Bucket { depth }, 1, per_second * depth)
    }

    /// Fixed windows. Each starts with its whole allowance, and what it leaves is lost.
    pub fn windows(per_second: f64, length: Duration) -> Self {
        Self::routers(per_second, 1, length)
    }

    /// Each request meets one of `count` routers at random. Each has an equal share, which is replaced every `refill`
    /// at a time of its own. So one can throttle while another has room.
    pub fn routers(per_second: f64, count: usize, refill: Duration) -> Self {
        let (count, length) = (count.max(1), refill.as_secs_f64().max(0.001));
        Self::new(per_second, Shape::Windows { length }, count, per_second * length / count as f64)
    }

    /// Starts with this share, from 0 to 1, of what it can hold.
    pub fn starting_at(mut self, share: f64) -> Self {
        self.levels.iter_mut().for_each(|(level, _)| *level *= share);
        self
    }

    /// Takes an entry of any size while any capacity is left, and goes into debt for the rest.
    pub fn with_overdraft(self) -> Self {
        Self { allows_overdraft: true, ..self }
    }

    /// Changes the rate at a later time.
    pub fn then(mut self, at: Duration, per_second: f64) -> Self {
        self.steps.push((at.as_secs_f64(), per_second));
        self.steps.sort_by(|a, b| b.0.total_cmp(&a.0));
        self
    }

    /// `draw` picks the router.
    pub(super) fn has(&mut self, units: f64, draw: u32, seconds: f64) -> bool {
        while let Some((at, per_second)) = self.steps.pop_if(|(at, _)| *at <= seconds) {
            self.refill(at);
            self.per_second = per_second;
        }
        self.refill(seconds);
        // Something larger than it can hold gets through when it is full.
        let needed = if self.allows_overdraft { 1e-6 } else { units.min(self.size()) };
        self.size() > 0.0 && self.levels[draw as usize % self.levels.len()].0 + 1e-9 >= needed
    }

    pub(super) fn take(&mut self, units: f64, draw: u32) {
        let router = draw as usize % self.levels.len();
        self.levels[router].0 -= units;
    }

    pub(super) fn is_full(&mut self, seconds: f64) -> bool {
        self.refill(seconds);
        self.levels.iter().all(|(level, _)| *level >= self.size())
    }

    fn new(per_second: f64, shape: Shape, routers: usize, level: f64) -> Self {
        Self {
            per_second,
            shape,
            allows_overdraft: false,
            steps: Vec::new(),
            levels: vec![(level, 0); routers],
            seconds: 0.0,
        }
    }

    fn size(&self) -> f64 {
        let (Shape::Bucket { depth: seconds } | Shape::Windows { length: seconds }) = self.shape;
        self.per_second * seconds / self.levels.len() as f64
    }

    fn refill(&mut self, seconds: f64) {
        let (size, routers, elapsed) = (self.size(), self.levels.len() as f64, seconds - self.seconds);
        if elapsed <= 0.0 {
            return;
        }
        self.seconds = seconds;
        for (router, (level, window)) in self.levels.iter_mut().enumerate() {
            let refill = match self.shape {
                Shape::Bucket { .. } => elapsed * self.per_second,
                Shape::Windows { length } => {
                    let current = (seconds / length + router as f64 / routers) as u64;
                    (current - std::mem::replace(window, current)) as f64 * size
                }
            };
            *level = (*level + refill).min(size);
        }
    }
}
