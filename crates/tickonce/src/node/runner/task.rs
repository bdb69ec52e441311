//! Runs one handler, and reports its end whatever happens to it.

use std::any::Any;
use std::future::{pending, poll_fn};
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tracing::Instrument;

use super::middleware::CURRENT;
use super::{Next, Report};
use crate::host::{self, Host};
use crate::job::{Exit, Outcome};
use crate::node::catalog::Catalog;
use crate::node::declaration::Handler;
use crate::node::gates::Round;
use crate::node::locking::Awaited;
use crate::node::output::Output;
use crate::{JobError, Lease, Reason, RunContext, locked};

/// A store that hangs must not hold an outcome back for longer than a shutdown waits for it.
const LONGEST_RELEASE: Duration = Duration::from_secs(2);

type Returned = Result<Result<(), JobError>, Box<dyn Any + Send>>;

/// `has_permit` says that the run also hangs on a permit of a cluster-wide lane,
/// and `awaited` is its lock, if the node has waited for that. `place` and `round` are of its pass.
pub(super) fn run(
    handler: Handler,
    cx: RunContext,
    host: Host,
    catalog: Arc<Catalog>,
    (has_permit, awaited): (bool, Option<Awaited>),
    (place, mut round): (Option<Lease>, Option<Arc<Round>>),
) -> impl Future<Output = ()> {
    // Made out here, so that a task that is aborted before its first poll reports too.
    let mut end = End {
        cx: cx.clone(),
        host,
        leases: Vec::from_iter(place),
        outcome: Mutex::new(None),
    };
    let span = tracing::info_span!("run", job = cx.job(), task = cx.task(), due = %cx.due(), attempt = cx.attempt());
    let run = async move {
        if !end.is_wanted() {
            return;
        }
        // Boxed, or every run's task would have room for it.
        if catalog.locking.concerns(cx.spec().terms())
            && let Err(outcome) =
                Box::pin(catalog.locking.take(&cx, awaited, &mut end.leases)).await
        {
            return end.with(outcome);
        }
        cx.hang_on(&end.leases, None);
        // The node's loop watches the session. A run's own locks are watched here.
        let locks = cx.held().filter(|_| has_permit || !end.leases.is_empty());
        let watch = async {
            if let Some(locks) = locks {
                locks.lost().await;
                cx.report(Report::Lost(cx.run_id()));
            }
            pending().await
        };
        let end = Arc::new(end);
        let call = async {
            let call = CURRENT.scope(
                cx.clone(),
                Next::new(catalog, handler, end.clone()).run(cx.clone()),
            );
            let mut call = pin!(AssertUnwindSafe(call).catch_unwind());
            let call = poll_fn(|task| {
                let polled = call.as_mut().poll(task);
                drop(round.take());
                polled
            });
            if let Some(returned) = while_leased(&cx, call).await {
                end.keep(&returned);
            }
        };
        tokio::select! { biased; () = call => {}, () = watch => {} }
    };
    run.instrument(span)
}

/// Never resumes a handler past its lease, not even for the one step that it
/// could take between the thaw of a frozen process and the runner's abort.
async fn while_leased<T>(cx: &RunContext, run: impl Future<Output = T>) -> Option<T> {
    let mut run = pin!(run);
    poll_fn(|task| match cx.held() {
        Some(lease) if lease.is_lost() && (!cx.is_listening() || lease.expires_in().is_zero()) => {
            Poll::Ready(None)
        }
        _ => run.as_mut().poll(task).map(Some),
    })
    .await
}

/// Reports when it is dropped, which is after the handler's future is.
pub(super) struct End {
    cx: RunContext,
    host: Host,
    leases: Vec<Lease>,
    outcome: Mutex<Option<Outcome>>,
}

impl End {
    fn with(&self, outcome: Outcome) {
        *locked(&self.outcome) = Some(outcome);
    }

    /// Puts the run's payload to its subscription's filter, and ends the run if that says no.
    fn is_wanted(&self) -> bool {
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
        let dropped = || self.cx.circumstances().verdict(Exit::Dropped);
        let outcome = locked(&self.outcome).take().unwrap_or_else(dropped);
        let (outcome, output) = self.cx.close(outcome);
        let ended = Report::Ended(self.cx.run_id(), outcome, output, self.host.now());
        if self.leases.is_empty() && self.cx.output().is_none_or(Output::is_stored) {
            return self.cx.report(ended);
        }
        let (cx, leases) = (self.cx.clone(), std::mem::take(&mut self.leases));
        cx.report(Report::Releasing(cx.run_id()));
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
