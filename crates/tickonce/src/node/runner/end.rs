//! Reports a run's end, whatever happens to its handler.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Mutex;
use std::time::Duration;

use tokio::runtime::Handle;

use super::News;
use crate::host::{self, Host, Moment};
use crate::job::{Exit, Outcome, Stop};
use crate::node::output::Output;
use crate::{JobError, Lease, Reason, RunContext, locked};

/// A store that hangs must not hold an outcome back for longer than a shutdown waits for it.
const LONGEST_RELEASE: Duration = Duration::from_secs(2);

type Returned = Result<Result<(), JobError>, Box<dyn Any + Send>>;

/// What it means for a run that its [`End`] is dropped.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::node) enum Parting {
    /// At that time, if that was earlier.
    Ends(Option<Moment>),
    /// Its worker has never had it.
    Unstarted,
    /// Its worker may go on with it through another node, so its locks stay taken.
    GoesOn,
}

/// Reports when it is dropped, which is after the handler's future is.
pub(in crate::node) struct End {
    pub(in crate::node) cx: RunContext,
    host: Host,
    pub(in crate::node) leases: Vec<Lease>,
    /// When its timeout or deadline is.
    pub(in crate::node) limit: Option<(Moment, Stop)>,
    outcome: Mutex<Option<Outcome>>,
    parting: Parting,
}

impl End {
    pub(super) fn new(
        cx: RunContext,
        host: Host,
        leases: Vec<Lease>,
        limit: Option<(Moment, Stop)>,
    ) -> Self {
        Self {
            cx,
            host,
            leases,
            limit,
            outcome: Mutex::new(None),
            parting: Parting::Ends(None),
        }
    }

    pub(in crate::node) fn set_parting(&mut self, parting: Parting) {
        self.parting = parting;
        self.leases
            .iter_mut()
            .for_each(|lease| lease.set_lent(parting == Parting::GoesOn));
    }

    pub(in crate::node) fn with(&self, outcome: Outcome) {
        *locked(&self.outcome) = Some(outcome);
    }

    /// Puts the run's payload to its subscription's filter, and ends the run if that says no.
    pub(super) fn is_wanted(&self) -> bool {
        let subscription = self.cx.spec().terms().event.as_ref();
        let Some((subscription, payload)) = subscription.zip(self.cx.run_payload()) else {
            return true;
        };
        match std::panic::catch_unwind(AssertUnwindSafe(|| subscription.passes(payload))) {
            Ok(true) => return true,
            Ok(false) => self.with(Reason::Filtered.into()),
            Err(panic) => self.keep(&Err(panic)),
        }
        false
    }

    pub(super) fn keep(&self, returned: &Returned) {
        let exit = match returned {
            Ok(result) => Exit::Returned(result),
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
                Exit::Panicked(text.unwrap_or("no message"))
            }
        };
        *locked(&self.outcome) = Some(self.cx.circumstances().verdict(exit));
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let ended = match self.parting {
            Parting::GoesOn => return self.cx.report(News::Left),
            Parting::Unstarted => {
                self.leases.iter_mut().for_each(Lease::waive_at_least);
                News::Unstarted
            }
            Parting::Ends(at) => {
                let dropped = || self.cx.circumstances().verdict(Exit::Dropped);
                let outcome = locked(&self.outcome).take().unwrap_or_else(dropped);
                let (outcome, output) = self.cx.close(outcome);
                News::Ended(outcome, output, at.unwrap_or_else(|| self.host.now()))
            }
        };
        if self.leases.is_empty() && self.cx.output().is_none_or(Output::is_stored) {
            return self.cx.report(ended);
        }
        let (cx, leases) = (self.cx.clone(), std::mem::take(&mut self.leases));
        cx.report(News::Releasing);
        // Released first, so that the run that waits behind this one finds the locks free.
        let release = async move {
            let release = async {
                for lease in leases.into_iter().rev() {
                    if let Err(error) = lease.release().await {
                        tracing::warn!(job = cx.job(), "cannot release a lock, retrying: {error}");
                    }
                }
            };
            // And whoever reads that the run has ended finds its whole output.
            let flush = async {
                if let Some(output) = cx.output() {
                    output.flush().await;
                }
            };
            // Both go on in the background if they take too long.
            tokio::time::timeout(LONGEST_RELEASE, futures_util::future::join(release, flush))
                .await
                .ok();
            cx.report(ended);
        };
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(host::task(release));
        }
    }
}
