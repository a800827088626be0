//! The log lines that say when a writer is in trouble, and when it has recovered.
//!
//! A writer's clones share them, so that a thousand runs in one outage give one warning.

use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::api::Subject;
use crate::internal::lock;

/// The least time between two lines about trouble that lasts, and about trouble that keeps coming back.
const SUMMARY_GAP: Duration = Duration::from_secs(60);
const RELAPSE_GAP: Duration = Duration::from_secs(10);
/// Throttling is worth a warning once it has been seen this often, over this long.
const LASTING_THROTTLING: (u64, Duration) = (5, Duration::from_secs(5));

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Trouble {
    Failures,
    Outage,
    Hang,
    Throttling,
}

impl Trouble {
    const ALL: [Self; 4] = [Self::Failures, Self::Outage, Self::Hang, Self::Throttling];

    /// It is over when an entry succeeds this long after it was last seen.
    fn quiet_time(self) -> Duration {
        Duration::from_secs(match self {
            Self::Outage | Self::Hang => 0,
            Self::Failures => 5,
            // The pacer of a slow table goes over its limit only every few seconds.
            Self::Throttling => 10,
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Failures => "failures",
            Self::Outage => "an outage",
            Self::Hang => "a hang",
            Self::Throttling => "throttling",
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Health(Arc<Mutex<[Watch; 4]>>);

/// One kind of trouble.
#[derive(Default)]
struct Watch {
    episode: Option<Episode>,
    warned_at: Option<Instant>,
    warned_of: Option<Subject>,
}

#[derive(Clone, Copy)]
struct Episode {
    began: Instant,
    last_seen: Instant,
    times_seen: u64,
    entries: u64,
    was_logged: bool,
}

/// Trouble that a run has just met.
pub(super) struct Sighting<'a> {
    pub(super) trouble: Trouble,
    pub(super) since: Instant,
    pub(super) entries: u64,
    pub(super) cause: &'a dyn Display,
}

impl Health {
    pub(super) fn record_trouble(&self, subject: Subject, sighting: Sighting<'_>, now: Instant) {
        let Some(Episode { began, entries, was_logged, .. }) =
            lock(&self.0)[sighting.trouble as usize].record(&sighting, now)
        else {
            return;
        };
        let (seconds, cause) = ((now - began).as_secs(), sighting.cause);
        let what = match (sighting.trouble, was_logged) {
            (Trouble::Failures, false) => format!("has begun to give up entries, such as {cause}"),
            (Trouble::Failures, true) => {
                format!("has given up {entries} entries in {seconds} s, lately {cause}")
            }
            (Trouble::Outage, false) => format!("is pausing, because its requests fail ({cause})"),
            (Trouble::Outage, true) => format!("has got no request through for {seconds} s ({cause})"),
            (Trouble::Hang, _) => format!("has had no reply for {seconds} s"),
            (Trouble::Throttling, _) => format!("has been throttled for {seconds} s ({cause})"),
        };
        tracing::warn!(operation = subject.operation, target = subject.target(), "{subject} {what}");
        lock(&self.0)[sighting.trouble as usize].warned_of = Some(subject);
    }

    /// An entry has succeeded. With `is_last`, nothing follows that could show the trouble to go on.
    pub(super) fn record_success(&self, is_last: bool, now: Instant) {
        let end = |(watch, trouble): (&mut Watch, Trouble)| {
            let is_over = |episode: &mut Episode| is_last || now - episode.last_seen >= trouble.quiet_time();
            Some((
                trouble,
                watch.episode.take_if(is_over).filter(|episode| episode.was_logged)?,
                watch.warned_of.take()?,
            ))
        };
        let ended: Vec<(Trouble, Episode, Subject)> =
            lock(&self.0).iter_mut().zip(Trouble::ALL).filter_map(end).collect();
        for (trouble, episode, subject) in ended {
            let (trouble, seconds) = (trouble.name(), (episode.last_seen - episode.began).as_secs());
            tracing::info!(
                operation = subject.operation,
                target = subject.target(),
                "{subject} has recovered from {trouble} that lasted {seconds} s"
            );
        }
    }
}

impl Watch {
    /// Returns the episode if a line is due.
    fn record(&mut self, sighting: &Sighting<'_>, now: Instant) -> Option<Episode> {
        // Trouble that was never worth a line has ended by itself if it stayed away for so long.
        self.episode.take_if(|episode| !episode.was_logged && now - episode.last_seen > RELAPSE_GAP);
        let new =
            Episode { began: sighting.since, last_seen: now, times_seen: 0, entries: 0, was_logged: false };
        let episode = self.episode.get_or_insert(new);
        (episode.last_seen, episode.times_seen) = (now, episode.times_seen + 1);
        episode.entries += sighting.entries;

        let is_lasting =
            episode.times_seen >= LASTING_THROTTLING.0 && now - episode.began >= LASTING_THROTTLING.1;
        let gap = if episode.was_logged { SUMMARY_GAP } else { RELAPSE_GAP };
        if sighting.trouble == Trouble::Throttling && !is_lasting
            || self.warned_at.is_some_and(|at| now - at < gap)
        {
            return None;
        }
        self.warned_at = Some(now);
        Some(std::mem::replace(episode, Episode { was_logged: true, ..*episode }))
    }
}
