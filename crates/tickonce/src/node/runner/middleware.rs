//! The way from a run's start to its handler.

use std::fmt;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::End;
use crate::node::catalog::Catalog;
use crate::node::declaration::{Apart, Handler};
use crate::{JobError, RunContext};

type Ended = Result<(), JobError>;

pub(crate) type Middleware =
    Box<dyn Fn(RunContext, Next) -> BoxFuture<'static, Ended> + Send + Sync>;

tokio::task_local! {
    pub(super) static CURRENT: RunContext;
}

/// The rest of the way to a handler, for [middleware](crate::SchedulerBuilder::wrap).
pub struct Next {
    catalog: Arc<Catalog>,
    passed: usize,
    handler: Handler,
    end: Arc<End>,
}

impl Next {
    pub(super) fn new(catalog: Arc<Catalog>, handler: Handler, end: Arc<End>) -> Self {
        Self {
            catalog,
            passed: 0,
            handler,
            end,
        }
    }

    /// Calls the next middleware, or the handler.
    pub async fn run(mut self, cx: RunContext) -> Result<(), JobError> {
        if let Some(middleware) = self.catalog.clone().middleware.get(self.passed) {
            self.passed += 1;
            return middleware(cx, self).await;
        }
        let handler = match self.handler {
            Handler::Async(handler) => return handler(cx).await,
            Handler::Apart(handler) => handler,
        };
        // The thread cannot be aborted, so the run has not ended until that lets go of `end`.
        let (end, span) = (self.end, tracing::Span::current());
        let thread = tokio::task::spawn_blocking(move || {
            let Apart::Blocking(handler) = &*handler else {
                unreachable!("a worker's run is relayed before any middleware")
            };
            cx.stop().is_none().then(|| {
                let call = || CURRENT.sync_scope(cx.clone(), || span.in_scope(|| handler(cx)));
                let returned = catch_unwind(AssertUnwindSafe(call));
                end.keep(&returned);
                returned
            })
        });
        match thread.await {
            Ok(Some(returned)) => returned.unwrap_or_else(|panic| resume_unwind(panic)),
            // It was told to stop before it began, and this task is about to be aborted.
            Ok(None) | Err(_) => std::future::pending().await,
        }
    }
}

impl fmt::Debug for Next {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}

/// A writer into the output of the run whose handler is calling; outside one, into nothing.
///
/// Give this function to a logger, and what jobs log is kept with their runs:
///
/// ```
/// use tracing_subscriber::{fmt, prelude::*};
///
/// tracing_subscriber::registry()
///     .with(fmt::layer())
///     .with(fmt::layer().with_ansi(false).with_writer(tickonce::run_output))
///     .init();
/// ```
pub fn run_output() -> impl io::Write + Send + 'static {
    RunOutput(CURRENT.try_with(RunContext::clone).ok())
}

struct RunOutput(Option<RunContext>);

impl io::Write for RunOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.iter().for_each(|cx| cx.write(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
