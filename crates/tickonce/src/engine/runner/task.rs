//! Runs one handler, and reports its end whatever happens to it.

use std::any::Any;
use std::future::{pending, poll_fn};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use futures_util::FutureExt;
use tokio::runtime::Handle;

use super::Report;
use crate::engine::declaration::Handler;
use crate::engine::locking::Locking;
use crate::host::Host;
use crate::job::{Outcome, Stop};
use crate::{JobError, Lease, RunContext, RunState};

type Returned = Result<Result<(), JobError>, Box<dyn Any + Send>>;

pub(super) fn run(
    handler: Handler,
    cx: RunContext,
    host: Host,
    locking: Arc<Locking>,
) -> impl Future<Output = ()> {
    // Made out here, so that a task that is aborted before its first poll reports too.
    let mut end = End {
        cx: cx.clone(),
        host,
        leases: Vec::new(),
        outcome: None,
    };
    async move {
        if let Err(outcome) = locking.take(&cx, &mut end.leases).await {
            return end.with(outcome);
        }
        // The engine watches the session. A run's own locks are watched here.
        let locks = cx.lease().filter(|_| !end.leases.is_empty());
        let watch = async {
            if let Some(locks) = locks {
                locks.lost().await;
                cx.report(Report::Lost(cx.run()));
            }
            pending().await
        };
        tokio::select! { biased; () = call(handler, end) => {}, () = watch => {} }
    }
}

async fn call(handler: Handler, mut end: End) {
    let cx = end.cx.clone();
    match handler {
        Handler::Async(handler) => {
            let run = AssertUnwindSafe(async { handler(cx.clone()).await }).catch_unwind();
            if let Some(returned) = while_leased(&cx, run).await {
                end.keep(&returned);
            }
        }
        // The thread cannot be aborted, so it takes the locks and the report with it.
        Handler::Blocking(handler) => {
            let thread = tokio::task::spawn_blocking(move || {
                if cx.stop().is_none() {
                    end.keep(&catch_unwind(AssertUnwindSafe(|| handler(cx))));
                }
            });
            thread.await.ok();
        }
    }
}

/// Never resumes a handler past its lease, not even for the one step that it
/// could take between the thaw of a frozen process and the engine's abort.
async fn while_leased<T>(cx: &RunContext, run: impl Future<Output = T>) -> Option<T> {
    let mut run = pin!(run);
    poll_fn(|task| match cx.lease() {
        Some(lease) if lease.is_lost() && (!cx.is_listening() || lease.expires_in().is_zero()) => {
            Poll::Ready(None)
        }
        _ => run.as_mut().poll(task).map(Some),
    })
    .await
}

/// Reports when it is dropped, which is after the handler's future is.
struct End {
    cx: RunContext,
    host: Host,
    leases: Vec<Lease>,
    outcome: Option<Outcome>,
}

impl End {
    fn with(&mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
    }

    fn keep(&mut self, returned: &Returned) {
        // A handler that never looked has done its whole work, unless it took too long.
        let heeded = |stop: &Stop| *stop == Stop::Timeout || self.cx.is_listening();
        let failed = |reason: &str| Outcome::new(RunState::Failed, reason);
        self.outcome = Some(match (self.cx.stop().filter(heeded), returned) {
            (Some(stop), _) => stop.outcome(),
            (None, Ok(Ok(()))) => Outcome::SUCCEEDED,
            (None, Ok(Err(error))) => failed(&error.to_string()),
            (None, Err(panic)) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
                failed(&format!("panicked: {}", text.unwrap_or("no message")))
            }
        });
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let stopped = || self.cx.stop().unwrap_or(Stop::Shutdown).outcome();
        let outcome = self.outcome.take().unwrap_or_else(stopped);
        let ended = Report::Ended(self.cx.run(), outcome, self.host.now());
        if self.leases.is_empty() {
            return self.cx.report(ended);
        }
        let (cx, leases) = (self.cx.clone(), std::mem::take(&mut self.leases));
        cx.report(Report::Releasing(cx.run()));
        // Released first, so that the run that waits behind this one finds the locks free.
        let release = async move {
            for lease in leases.into_iter().rev() {
                if let Err(error) = lease.release().await {
                    tracing::warn!(job = cx.job(), "a lock is left to expire: {error}");
                }
            }
            cx.report(ended);
        };
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(release);
        }
    }
}
