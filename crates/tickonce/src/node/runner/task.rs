//! Runs one handler under its locks.

use std::future::{pending, poll_fn};
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use futures_util::FutureExt;
use tracing::Instrument;

use super::middleware::CURRENT;
use super::{End, News, Next};
use crate::RunContext;
use crate::node::catalog::Catalog;
use crate::node::declaration::Handler;
use crate::node::gates::Round;
use crate::node::locking::Awaited;

/// `has_permit` says that the run also hangs on a permit of a cluster-wide lane,
/// and `awaited` is its lock, if the node has waited for that. `round` is of its pass.
pub(super) fn run(
    handler: Handler,
    mut end: End,
    catalog: Arc<Catalog>,
    (has_permit, awaited): (bool, Option<Awaited>),
    mut round: Option<Arc<Round>>,
) -> impl Future<Output = ()> {
    let cx = end.cx.clone();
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
        if let Some(relay) = handler.relay() {
            return Box::pin(relay.offer(end, round)).await;
        }
        // The node's loop watches the session. A run's own locks are watched here.
        let locks = cx.held().filter(|_| has_permit || !end.leases.is_empty());
        let watch = async {
            if let Some(locks) = locks {
                locks.lost().await;
                cx.report(News::Lost);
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
