//! How far a node is in its shutdown, which only ever goes forward, and its last step.

use std::time::Duration;

use super::calls::Calls;
use super::jobs::Jobs;
use super::membership::Membership;
use super::relay::Relay;
use super::runner::Runner;
use crate::host::Moment;
use crate::job::Stop;
use crate::{Error, ErrorKind, Result};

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

/// Stores the last output, and gives the session up. Fails if some outcomes could not be stored.
pub(super) async fn leave(
    calls: &mut Calls,
    membership: Membership,
    (runner, jobs): (&Runner, &Jobs),
    worker: Option<&Relay>,
) -> Result<()> {
    calls.pulse().end();
    let unsaved = jobs.unsaved();
    // A store that has not taken the outcomes will not take the output either.
    let patience = if unsaved == 0 {
        LAST_WORDS
    } else {
        Duration::ZERO
    };
    if !runner.scribe().finish(patience).await {
        tracing::warn!("some runs' output could not be stored");
    }
    calls.abort_all().await;
    for cx in runner.runs() {
        tracing::warn!(job = cx.job(), run = %cx.run_id(), "left behind: it has not stopped");
    }
    let store = calls.store();
    if !worker.is_some_and(Relay::is_closed) {
        membership.leave(store).await;
        worker.into_iter().for_each(Relay::on_left);
    }
    match unsaved {
        0 => Ok(()),
        _ => Err(Error::new(
            ErrorKind::Unavailable,
            format_args!(
                "store {store}: the last changes to {unsaved} jobs could not be stored; their runs may be recorded as lost"
            ),
        )),
    }
}
