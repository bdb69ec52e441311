//! Runs one handler, and reports its end whatever happens to it.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::Poll;

use futures_util::FutureExt;
use tokio::task::AbortHandle;

use super::Report;
use crate::engine::declaration::Handler;
use crate::host::Host;
use crate::job::{Outcome, Stop};
use crate::{JobError, RunContext, RunState};

type Returned = Result<Result<(), JobError>, Box<dyn Any + Send>>;

pub(super) fn spawn(handler: &Handler, cx: RunContext, host: Host) -> AbortHandle {
    let mut end = End {
        cx,
        host,
        returned: None,
    };
    match handler.clone() {
        Handler::Async(handler) => tokio::spawn(async move {
            let cx = end.cx.clone();
            let run = AssertUnwindSafe(async { handler(cx.clone()).await }).catch_unwind();
            end.keep(while_leased(&cx, run).await);
        })
        .abort_handle(),
        Handler::Blocking(handler) => tokio::task::spawn_blocking(move || {
            if end.cx.stop().is_none() {
                let cx = end.cx.clone();
                end.keep(Some(catch_unwind(AssertUnwindSafe(|| handler(cx)))));
            }
        })
        .abort_handle(),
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
    returned: Option<Returned>,
}

impl End {
    /// A method, so that closures capture the whole guard and not one field.
    fn keep(&mut self, returned: Option<Returned>) {
        self.returned = returned;
    }

    fn outcome(&self) -> Outcome {
        let stop = self.cx.stop();
        let Some(returned) = &self.returned else {
            return stop.unwrap_or(Stop::Shutdown).outcome();
        };
        // A handler that never looked has done its whole work, unless it took too long.
        if let Some(stop) = stop.filter(|stop| *stop == Stop::Timeout || self.cx.is_listening()) {
            return stop.outcome();
        }
        let reason = match returned {
            Ok(Ok(())) => return Outcome::SUCCEEDED,
            Ok(Err(error)) => error.to_string(),
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
                format!("panicked: {}", text.unwrap_or("no message"))
            }
        };
        Outcome::new(RunState::Failed, &reason)
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let ended = Report::Ended(self.cx.run(), self.outcome(), self.host.now());
        self.cx.report(ended);
    }
}
