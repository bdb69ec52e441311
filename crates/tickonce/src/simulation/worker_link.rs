//! The network between a worker and the nodes.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::link::{Fault, Link};
use super::{ms, one_in, process, world};
use crate::Store;
use crate::lock::Lender;
use crate::worker::Workers;

/// What a node's process serves to workers.
pub(super) struct Front {
    pub(super) workers: Workers,
    pub(super) lender: Lender,
}

impl Front {
    pub(super) fn new(store: &Store) -> Self {
        Self {
            workers: Workers::new(store, store.clone()),
            lender: Lender::new(store.clone(), store.clone()),
        }
    }
}

/// A process that serves workers, or did until it died. `None` if the machine that was tried has none.
pub(super) fn some_node() -> Option<usize> {
    world::with(|world| {
        let seat = fastrand::usize(..world.cast.seats);
        world
            .processes
            .iter()
            .rposition(|process| process.seat == seat && process.node.is_some())
    })
}

/// Has `serve` run in the process of `node`. `None` if there is no answer, or none within `patience`.
pub(super) async fn call<T: Send + 'static, F: Future<Output = Option<T>> + Send + 'static>(
    (node, what): (usize, &'static str),
    patience: Duration,
    serve: impl Fn(Arc<Front>) -> F,
) -> Option<T> {
    let (fate, front) = world::with(|world| {
        let process = &world.processes[node];
        // A machine that is down may or may not refuse.
        let front = process
            .node
            .as_ref()
            .filter(|_| process.halted.is_none() || one_in(2))
            .map(|node| Arc::downgrade(&node.front));
        (Link(world.me()).fate(world, what), front)
    });
    let Some(front) = front else {
        sleep(ms(1)).await;
        return None;
    };
    // Unless it `lingers`, the node sees the worker hang up.
    let send = |delay: Duration, lingers: bool| {
        let (mut reply, answer) = oneshot::channel();
        // The worker must not hold it, or what a node that has gone leaves to do would be done here.
        if let Some(served) = front.upgrade().map(&serve) {
            process::spawn(node, async move {
                sleep(delay).await;
                tokio::select! {
                    biased;
                    () = reply.closed(), if !lingers => {}
                    answer = served => drop(reply.send(answer)),
                }
            });
        }
        async { answer.await.ok().flatten() }
    };
    let exchange = async {
        let answer = match fate.fault {
            Some(Fault::Refuse | Fault::DropRequest) => None,
            Some(Fault::DropReply | Fault::BreakReply) => send(ms(0), true).await.and(None),
            Some(Fault::Late) => {
                drop(send(fate.late, true));
                None
            }
            Some(Fault::Echo) => {
                drop(send(fate.late, true));
                send(ms(0), false).await
            }
            Some(Fault::Resend) => {
                send(ms(0), true).await;
                send(ms(0), false).await
            }
            Some(Fault::Delay) | None => send(fate.there, fate.fault.is_some()).await,
        };
        sleep(fate.back).await;
        answer
    };
    timeout(patience, exchange).await.ok().flatten()
}
