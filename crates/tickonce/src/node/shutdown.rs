//! Leaves the cluster: hand over, drain, stop the rest, say how it all ended.

use std::time::Duration;

use super::Node;
use super::slot::{Place, Slot};
use crate::host::Moment;
use crate::job::Stop;
use crate::{Error, ErrorKind, Result};

/// How long the last outcomes, and then the goodbye, may each take to store.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// Each with the moment at which it ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    Working,
    Draining(Moment),
    Stopping(Moment),
}

impl Phase {
    pub(super) fn deadline(self) -> Option<Moment> {
        match self {
            Self::Working => None,
            Self::Draining(until) | Self::Stopping(until) => Some(until),
        }
    }
}

impl Node {
    pub(super) fn begin_shutdown(&mut self, drain: Duration) {
        let until = self.host.now() + drain;
        self.phase = match self.phase {
            Phase::Working => {
                self.upkeep.republish();
                Phase::Draining(until)
            }
            Phase::Draining(sooner) => Phase::Draining(until.min(sooner)),
            stopping @ Phase::Stopping(_) => stopping,
        };
    }

    pub(super) fn advance_shutdown(&mut self) {
        let now = self.host.now();
        let drained = || {
            self.runner.runs().next().is_none() && !self.slots.values().any(|slot| is_unsaved(slot))
        };
        if matches!(self.phase, Phase::Draining(until) if until <= now || drained()) {
            self.runner.stop_all(Stop::Shutdown);
            self.phase = Phase::Stopping(now + self.runner.longest_stop() + LAST_WORDS);
        }
    }

    pub(super) fn has_stopped(&self) -> bool {
        let Phase::Stopping(until) = self.phase else {
            return false;
        };
        // A claim in doubt is worth a short wait: found, it is handed back rather than lost.
        let open = |slot: &Slot| is_unsaved(slot) || slot.in_doubt;
        let quiet = !self.upkeep.is_publishing() && !self.slots.values().any(|slot| open(slot));
        (quiet && self.runner.is_settled()) || until <= self.host.now()
    }

    pub(super) async fn leave(mut self) -> Result<()> {
        self.pulse.end();
        self.requests.shutdown().await;
        for cx in self.runner.runs() {
            tracing::warn!(job = cx.job(), run = %cx.run_id(), "left behind: it has not stopped");
        }
        if let Some(session) = self.session.take()
            && let Err(error) = session.close(&self.store.impatient(LAST_WORDS)).await
        {
            tracing::warn!("this node's session is left to expire: {error}");
        }
        let unsaved = self.slots.values().filter(|slot| is_unsaved(slot)).count();
        if unsaved == 0 {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Unavailable,
            format_args!(
                "store {}: the last changes to {unsaved} jobs could not be stored; their runs may be recorded as lost",
                self.store
            ),
        ))
    }
}

fn is_unsaved(slot: &Slot) -> bool {
    !slot.events.is_empty() || slot.place == Place::Committing
}
