//! How far a node is in its shutdown. It only ever goes forward.

use std::time::Duration;

use super::jobs::Jobs;
use super::runner::Runner;
use crate::host::Moment;
use crate::job::Stop;

/// How long the last outcomes, and then the goodbye, may each take to store.
pub(super) const LAST_WORDS: Duration = Duration::from_secs(2);

/// A phase's `Moment` is when it ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    Working,
    /// It takes no more work, and lets its runs finish.
    Draining(Moment),
    /// Its runs have been told to stop.
    Stopping(Moment),
}

impl Phase {
    pub(super) fn end(self) -> Option<Moment> {
        match self {
            Self::Working => None,
            Self::Draining(until) | Self::Stopping(until) => Some(until),
        }
    }

    /// A second call can only shorten the drain.
    pub(super) fn drain(&mut self, until: Moment) {
        match self {
            Self::Working => *self = Self::Draining(until),
            Self::Draining(end) => *end = until.min(*end),
            Self::Stopping(_) => {}
        }
    }

    /// Tells the runs to stop, once the drain is over.
    pub(super) fn advance(&mut self, runner: &mut Runner, jobs: &Jobs, now: Moment) {
        if let Self::Draining(until) = *self
            && (until <= now || (runner.is_empty() && jobs.unsaved() == 0))
        {
            runner.stop_all(Stop::Shutdown);
            *self = Self::Stopping(now + runner.longest_stop() + LAST_WORDS);
        }
    }

    /// Whether the node may leave. `is_publishing` says that its manifest is on its way.
    pub(super) fn is_over(
        self,
        runner: &Runner,
        jobs: &Jobs,
        is_publishing: bool,
        now: Moment,
    ) -> bool {
        // A claim in doubt is worth a short wait: found, it is handed back rather than lost.
        let is_saved = || jobs.unsaved() == 0 && !jobs.has_claims_in_doubt() && !is_publishing;
        matches!(self, Self::Stopping(until) if until <= now || (runner.is_settled() && is_saved()))
    }
}
