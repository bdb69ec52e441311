//! Lets a few requests work, lets some more wait, and turns the rest away.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{Code, Problem, Result};

/// Whoever has waited this long is better told so.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Gate {
    working: Arc<Semaphore>,
    waiting: Semaphore,
}

impl Gate {
    pub(crate) fn new(working: usize, waiting: usize) -> Self {
        Self {
            working: Arc::new(Semaphore::new(working)),
            waiting: Semaphore::new(waiting),
        }
    }

    pub(crate) async fn enter(&self) -> Result<OwnedSemaphorePermit> {
        let busy = || {
            let message = "this node has too many requests; try again, or ask another node";
            Problem::new(Code::Unavailable, message)
        };
        let _place = self.waiting.try_acquire().map_err(|_| busy())?;
        let turn = tokio::time::timeout(PATIENCE, self.working.clone().acquire_owned());
        turn.await.ok().and_then(Result::ok).ok_or_else(busy)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_full_queue_refuses_at_once_and_a_slow_one_in_time() {
        let gate = Gate::new(1, 1);
        let working = gate.enter().await.unwrap();
        let mut waiting = Box::pin(gate.enter());
        assert!((&mut waiting).now_or_never().is_none());
        assert!(gate.enter().now_or_never().unwrap().is_err());
        drop(working);
        let _working = waiting.await.unwrap();
        assert_eq!(gate.enter().await.unwrap_err().code, Code::Unavailable);
    }
}
