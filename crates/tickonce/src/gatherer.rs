//! Lets calls that are made at the same time share a round trip.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::runtime;
use tokio::sync::{Semaphore, oneshot};

use crate::{Error, Result, host, locked};

/// How often a batch lets other tasks run, for the callers that the last answer has woken to join it.
const MOST_YIELDS: usize = 4;
/// A batch waits no longer for those in flight, which may be on a connection that has since been replaced.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

type Waiting<I, O> = Vec<(I, oneshot::Sender<Result<O>>)>;

/// Only callers on one runtime share, since another's may stand still for good.
pub(crate) struct Gatherer<I, O> {
    queues: Mutex<Vec<Weak<Queue<I, O>>>>,
    in_flight: usize,
}

struct Queue<I, O> {
    runtime: Option<runtime::Id>,
    callers: AtomicUsize,
    /// While it is not empty, a [`Courier`] is going to take it.
    waiting: Mutex<Waiting<I, O>>,
    in_flight: Semaphore,
}

/// Counts as a call until it is dropped.
pub(crate) struct Caller<I, O> {
    queue: Arc<Queue<I, O>>,
    /// No other call was under way, so this one had better be made by itself.
    pub(crate) is_alone: bool,
}

/// The duty to send what waits. If it is dropped with its runtime, those calls fail.
struct Courier<I, O>(Option<Arc<Queue<I, O>>>);

impl<I, O> std::fmt::Debug for Gatherer<I, O> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Gatherer").finish_non_exhaustive()
    }
}

impl<I, O> Gatherer<I, O> {
    /// While this many batches are `in_flight`, further calls fill the next.
    pub(crate) fn new(in_flight: usize) -> Arc<Self> {
        Arc::new(Self {
            queues: Mutex::default(),
            in_flight,
        })
    }

    pub(crate) fn enter(&self) -> Caller<I, O> {
        let runtime = runtime::Handle::try_current()
            .ok()
            .map(|handle| handle.id());
        let mut queues = locked(&self.queues);
        queues.retain(|queue| queue.strong_count() > 0);
        let ours = queues
            .iter()
            .filter_map(Weak::upgrade)
            .find(|queue| queue.runtime == runtime);
        let queue = ours.unwrap_or_else(|| {
            let queue = Arc::new(Queue {
                runtime,
                callers: AtomicUsize::new(0),
                waiting: Mutex::default(),
                in_flight: Semaphore::new(self.in_flight),
            });
            queues.push(Arc::downgrade(&queue));
            queue
        });
        Caller {
            is_alone: queue.callers.fetch_add(1, Relaxed) == 0,
            queue,
        }
    }
}

impl<I: Send + 'static, O: Send + 'static> Caller<I, O> {
    /// Adds `input` to the next batch. The first caller's `send` makes the call, and answers each input in order.
    ///
    /// That has a task of its own, so no caller depends on another's being polled.
    pub(crate) async fn share<F>(
        self,
        input: I,
        send: impl FnOnce(Vec<I>) -> F + Send + 'static,
    ) -> Result<O>
    where
        F: Future<Output = Vec<Result<O>>> + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        let is_first = {
            let mut waiting = locked(&self.queue.waiting);
            waiting.push((input, reply));
            waiting.len() == 1
        };
        if is_first {
            tokio::spawn(host::task(Courier(Some(self.queue.clone())).deliver(send)));
        }
        answer
            .await
            .map_err(|_| Error::unavailable("the runtime that made the call has shut down"))?
    }
}

impl<I, O> Drop for Caller<I, O> {
    fn drop(&mut self) {
        self.queue.callers.fetch_sub(1, Relaxed);
    }
}

impl<I, O> Courier<I, O> {
    async fn deliver<F: Future<Output = Vec<Result<O>>>>(mut self, send: impl FnOnce(Vec<I>) -> F) {
        let Some(queue) = self.0.clone() else {
            return;
        };
        let _in_flight = tokio::time::timeout(LONGEST_WAIT, queue.in_flight.acquire()).await;
        for _ in 0..MOST_YIELDS {
            tokio::task::yield_now().await;
            if locked(&queue.waiting).len() >= queue.callers.load(Relaxed) {
                break;
            }
        }
        let wanted = self
            .take()
            .into_iter()
            .filter(|(_, reply)| !reply.is_closed());
        let (inputs, mut replies): (Vec<_>, Vec<_>) = wanted.unzip();
        if inputs.is_empty() {
            return;
        }
        // A call is given up with its last caller, which is how a backend learns of a dead connection.
        let abandoned = async {
            for reply in &mut replies {
                reply.closed().await;
            }
        };
        let answers = tokio::select! {
            biased;
            answers = send(inputs) => answers,
            () = abandoned => return,
        };
        for (reply, answer) in replies.into_iter().zip(answers) {
            reply.send(answer).ok();
        }
    }

    fn take(&mut self) -> Waiting<I, O> {
        let taken = self
            .0
            .take()
            .map(|queue| std::mem::take(&mut *locked(&queue.waiting)));
        taken.unwrap_or_default()
    }
}

impl<I, O> Drop for Courier<I, O> {
    fn drop(&mut self) {
        self.take();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::join_all;
    use tokio::time::{sleep, timeout};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const IN_FLIGHT: usize = 2;

    /// Answers each number with its double, and the size of its batch.
    async fn call(
        gatherer: &Arc<Gatherer<u32, (u32, usize)>>,
        number: u32,
    ) -> Result<(u32, usize)> {
        let send = async |numbers: Vec<u32>| {
            sleep(SECOND).await;
            Vec::from_iter(numbers.iter().map(|number| Ok((number * 2, numbers.len()))))
        };
        gatherer.enter().share(number, send).await
    }

    #[tokio::test(start_paused = true)]
    async fn calls_that_come_together_share_a_batch_and_get_their_own_answers() {
        let gatherer = Gatherer::new(IN_FLIGHT);
        let answers = join_all((1..=3).map(|number| call(&gatherer, number))).await;
        assert_eq!(
            Vec::from_iter(answers.into_iter().flatten()),
            [(2, 3), (4, 3), (6, 3)]
        );
        let first = gatherer.enter();
        assert_eq!((first.is_alone, gatherer.enter().is_alone), (true, false));
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_that_gives_up_or_is_not_polled_holds_up_no_other() {
        let gatherer = Gatherer::new(IN_FLIGHT);
        assert!(call(&gatherer, 1).now_or_never().is_none());
        let mut forgotten = Box::pin(call(&gatherer, 2));
        assert!(forgotten.as_mut().now_or_never().is_none());
        let (impatient, patient) =
            tokio::join!(timeout(SECOND / 2, call(&gatherer, 3)), call(&gatherer, 4));
        assert!(impatient.is_err());
        assert_eq!(patient.unwrap(), (8, 3));
    }

    #[tokio::test(start_paused = true)]
    async fn batches_that_hang_end_with_their_callers() {
        let gatherer = Gatherer::new(IN_FLIGHT);
        for _ in 0..IN_FLIGHT {
            let hanging = gatherer.enter().share(0, |_| std::future::pending());
            assert!(timeout(SECOND, hanging).await.is_err());
        }
        assert_eq!(
            timeout(SECOND * 2, call(&gatherer, 1))
                .await
                .unwrap()
                .unwrap(),
            (2, 1)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_batch_that_hangs_holds_the_next_up_only_briefly() {
        let gatherer = Gatherer::new(1);
        let hanging = gatherer.enter().share(0, |_| std::future::pending());
        let mut hanging = std::pin::pin!(hanging);
        assert!(timeout(SECOND, &mut hanging).await.is_err());
        let answer = timeout(SECOND * 2, call(&gatherer, 1)).await;
        assert_eq!(answer.unwrap().unwrap(), (2, 1));
    }

    #[test]
    fn a_runtime_that_stands_still_holds_up_no_other() {
        let runtime = || {
            tokio::runtime::Builder::new_current_thread()
                .enable_time()
                .start_paused(true)
                .build()
                .unwrap()
        };
        let (gatherer, idle) = (Gatherer::new(IN_FLIGHT), runtime());
        assert!(
            idle.block_on(async { call(&gatherer, 1).now_or_never() })
                .is_none()
        );
        let answer = runtime().block_on(async { timeout(SECOND * 2, call(&gatherer, 2)).await });
        assert_eq!(answer.unwrap().unwrap(), (4, 1));
    }
}
