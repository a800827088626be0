//! Notices a rate that keeps falling to no purpose.
//!
//! One cut brings the rate under a real limit. A service that closes for part of every second, whatever it is sent,
//! accepts only part of any rate. Each measurement is then lower than the last, and the rate would slide to nothing.
//! Routers that run dry one after another start a slide too.

/// A rate below this share of the last has fallen.
const FALL: f64 = 0.98;
/// This many falls in a row are a slide.
const FALLS: u32 = 2;
/// The rate goes back to at most this many times its last. A steep fall that is real would otherwise be undone again
/// and again.
const MAX_RETURN: f64 = 2.0;

#[derive(Default)]
pub(super) struct Slide {
    /// The rate before the first fall.
    from: f64,
    falls: u32,
}

impl Slide {
    pub(super) fn record_cut(&mut self, before: f64, after: f64) {
        if self.falls == 0 {
            self.from = before;
        }
        self.falls = if after < before * FALL { self.falls.saturating_add(1) } else { 0 };
    }

    /// The rate before the latest cut, and before any falls in a row that led up to it.
    pub(super) fn began_at(&self) -> f64 {
        self.from
    }

    /// If the rate is sliding: the rate to go back to.
    pub(super) fn end(&mut self, rate: f64) -> Option<f64> {
        (self.falls >= FALLS).then(|| std::mem::take(self).from.min(rate * MAX_RETURN))
    }
}
