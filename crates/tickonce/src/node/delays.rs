//! How long the store takes and how late this node is, and so how patient it is with others. Pure.
//!
//! When the store is what is slow, every node's jobs are overdue. Standing in for each
//! other, or sending more and smaller batches, would only make it slower.

use std::time::Duration;

use super::settings::Settings;
use crate::host::Moment;

/// An owner has this many times this node's own delays before it counts as having failed to act.
const MARGIN: u32 = 4;
/// No delay counts for more, so that a head start ends before a firing misfires by default.
const LONGEST: Duration = Duration::from_secs(1);
/// How soon half of a node's lateness is forgotten.
const HALF_LIFE: Duration = Duration::from_secs(1);

pub(super) struct Delays {
    /// A moving average of polls and commits.
    round_trip: Duration,
    /// The most that one of its own jobs was overdue in the last poll, and when that was.
    lateness: (Duration, Moment),
    /// The most that it has lately been, faded.
    peak: Duration,
    least_head_start: Duration,
    longest: Duration,
}

impl Delays {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            round_trip: Duration::ZERO,
            lateness: (Duration::ZERO, Moment::ZERO),
            peak: Duration::ZERO,
            least_head_start: settings.poll_interval() / 2,
            longest: LONGEST.min(settings.lease / 4 / MARGIN),
        }
    }

    pub(super) fn on_round_trip(&mut self, took: Duration) {
        self.round_trip = (self.round_trip * 3 + took.min(self.longest)) / 4;
    }

    /// A poll has shown the node to be this late with its own jobs.
    pub(super) fn on_lateness(&mut self, lateness: Duration, now: Moment) {
        let halvings = now
            .saturating_sub(self.lateness.1)
            .div_duration_f64(HALF_LIFE);
        let faded = self.peak.mul_f64(0.5_f64.powf(halvings));
        (self.lateness, self.peak) = ((lateness, now), faded.max(lateness.min(self.longest)));
    }

    pub(super) fn round_trip(&self) -> Duration {
        self.round_trip
    }

    /// Whether it is too late with its own jobs to stand in for another node.
    pub(super) fn is_behind(&self) -> bool {
        self.lateness.0 >= self.least_head_start
    }

    /// How long a due job is left to its owner.
    pub(super) fn head_start(&self) -> Duration {
        (self.least_head_start).max(self.round_trip.max(self.peak) * MARGIN)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_start_grows_with_the_delays_up_to_a_limit_and_comes_back() {
        let (settings, millis) = (Settings::new(), Duration::from_millis);
        let (mut delays, mut now) = (Delays::new(&settings), Moment::ZERO);
        let mut poll = |after, took, lateness| {
            now += millis(after);
            delays.on_round_trip(millis(took));
            delays.on_lateness(millis(lateness), now);
            (delays.head_start(), delays.is_behind())
        };
        assert_eq!(poll(500, 20, 20), (millis(250), false));
        assert_eq!(poll(500, 20, 200), (millis(800), false));
        assert_eq!(poll(500, 20, 90_000), (millis(4000), true));
        assert_eq!(poll(1000, 20, 0), (millis(2000), false));
        assert_eq!(poll(60_000, 20, 0), (millis(250), false));
        assert!(poll(500, 90_000, 0).0 > millis(1000));
    }
}
