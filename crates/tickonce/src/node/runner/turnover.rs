//! How many runs a node may claim beyond its workers. Pure.
//!
//! A claim keeps a worker from its plan on. If runs take less time than a commit, the workers then only
//! wait for the store, and batches stay small. So a node whose runs end at once counts on having those
//! workers again. If it is wrong, the runs that find none are handed back unstarted.

use std::time::Duration;

use crate::host::Moment;

/// A run that takes longer says nothing for claiming ahead.
const QUICK: Duration = Duration::from_millis(25);
/// Quick runs count for one or two of these, so a node that is not busy claims nothing ahead.
const WINDOW: Duration = Duration::from_millis(125);
/// For how long a node that was wrong claims nothing ahead.
const CAUTION: Duration = Duration::from_secs(60);
/// A node with fewer has been given them to go slowly.
const FEWEST_WORKERS: usize = 64;
/// The most claims ahead for each worker.
const TURNS: usize = 3;

#[derive(Default)]
pub(super) struct Turnover {
    most: usize,
    /// The quick runs of the last window, and of this one.
    counts: [usize; 2],
    window_ends: Moment,
    cautious_until: Moment,
}

impl Turnover {
    pub(super) fn of(workers: usize) -> Self {
        let most = if workers < FEWEST_WORKERS {
            0
        } else {
            workers.saturating_mul(TURNS)
        };
        Self {
            most,
            ..Self::default()
        }
    }

    pub(super) fn ahead(&self) -> usize {
        self.most.min(self.counts[0] + self.counts[1])
    }

    pub(super) fn advance(&mut self, now: Moment) {
        if now >= self.window_ends {
            let last = if now < self.window_ends + WINDOW {
                self.counts[1]
            } else {
                0
            };
            (self.counts, self.window_ends) = ([last, 0], now + WINDOW);
        }
    }

    pub(super) fn on_end(&mut self, took: Duration, at: Moment) {
        self.counts[1] += usize::from(took <= QUICK && at >= self.cautious_until);
    }

    /// A run was claimed, and there is no worker for it.
    pub(super) fn on_shortage(&mut self, now: Moment) {
        (self.counts, self.cautious_until) = ([0; 2], now + CAUTION);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(workers: usize, runs: usize, took: Duration) -> Turnover {
        let mut turnover = Turnover::of(workers);
        turnover.advance(Moment::ZERO);
        (0..runs).for_each(|_| turnover.on_end(took, Moment::ZERO));
        turnover
    }

    #[test]
    fn only_quick_runs_on_a_node_with_many_workers_count() {
        assert_eq!(after(100, 40, QUICK).ahead(), 40);
        assert_eq!(after(100, 4000, QUICK).ahead(), 300);
        assert_eq!(after(100, 40, QUICK * 2).ahead(), 0);
        assert_eq!(after(10, 40, QUICK).ahead(), 0);
    }

    #[test]
    fn quick_runs_are_soon_forgotten() {
        let mut turnover = after(100, 40, QUICK);
        turnover.advance(WINDOW);
        assert_eq!(turnover.ahead(), 40);
        turnover.advance(WINDOW * 2);
        assert_eq!(turnover.ahead(), 0);

        let mut turnover = after(100, 40, QUICK);
        turnover.advance(WINDOW * 2);
        assert_eq!(turnover.ahead(), 0);
    }

    #[test]
    fn a_node_that_was_wrong_is_cautious_for_a_while() {
        let mut turnover = after(100, 40, QUICK);
        turnover.on_shortage(Moment::ZERO);
        turnover.on_end(QUICK, CAUTION / 2);
        assert_eq!(turnover.ahead(), 0);
        turnover.on_end(QUICK, CAUTION);
        assert_eq!(turnover.ahead(), 1);
    }
}
