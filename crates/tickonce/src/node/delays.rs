//! How long the store takes and how late this node is, and so how patient it is with others. Pure.
//!
//! When the store is what is slow, every node's jobs are overdue. Standing in for each
//! other, or sending more and smaller batches, would only make it slower.

use std::time::Duration;

use super::settings::Settings;

/// An owner has this many times this node's own delays before it counts as having failed to act.
const MARGIN: u32 = 4;

pub(super) struct Delays {
    /// A moving average of polls and commits.
    round_trip: Duration,
    /// The most that one of its own jobs has lately been overdue. It fades with each poll.
    lateness: Duration,
    least_head_start: Duration,
    /// No delay counts for more, so that an outage is soon forgotten, and a head start is at most a quarter of a lease.
    longest: Duration,
}

impl Delays {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            round_trip: Duration::ZERO,
            lateness: Duration::ZERO,
            least_head_start: settings.poll_interval() / 2,
            longest: settings.lease / 4 / MARGIN,
        }
    }

    pub(super) fn on_round_trip(&mut self, took: Duration) {
        self.round_trip = (self.round_trip * 3 + took.min(self.longest)) / 4;
    }

    /// A poll has shown the node to be this late with its own jobs.
    pub(super) fn on_lateness(&mut self, lateness: Duration) {
        self.lateness = lateness.min(self.longest).max(self.lateness * 3 / 4);
    }

    pub(super) fn round_trip(&self) -> Duration {
        self.round_trip
    }

    /// Whether it is too late with its own jobs to stand in for another node.
    pub(super) fn is_behind(&self) -> bool {
        self.lateness >= self.least_head_start
    }

    /// How long a due job is left to its owner.
    pub(super) fn head_start(&self) -> Duration {
        (self.least_head_start).max(self.round_trip.max(self.lateness) * MARGIN)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_start_grows_with_the_delays_up_to_a_limit_and_comes_back() {
        let (settings, millis) = (Settings::new(), Duration::from_millis);
        let mut delays = Delays::new(&settings);
        let poll = |delays: &mut Delays, took, lateness| {
            delays.on_round_trip(millis(took));
            delays.on_lateness(millis(lateness));
            (delays.head_start(), delays.is_behind())
        };
        assert_eq!(poll(&mut delays, 20, 20), (millis(250), false));
        assert_eq!(poll(&mut delays, 20, 200), (millis(800), false));
        assert_eq!(
            poll(&mut delays, 90_000, 90_000),
            (settings.lease / 4, true)
        );
        let after = (0..16).map(|_| poll(&mut delays, 1, 0)).last();
        assert_eq!(after, Some((millis(250), false)));
    }
}
