use tokio::sync::broadcast::{self, error::RecvError};

use crate::Run;

const CAPACITY: usize = 1024;

pub(crate) fn channel() -> broadcast::Sender<Run> {
    broadcast::Sender::new(CAPACITY)
}

/// The runs that one node stores, each time one is queued, starts, gets stuck or ends.
///
/// The node never waits for a reader, so one that is slow or panics holds up no
/// job. The history is the full record: a reader that is 1,024 behind misses the
/// oldest, and a change whose commit was not acknowledged is not announced.
#[derive(Debug)]
pub struct RunFeed {
    runs: broadcast::Receiver<Run>,
    missed: u64,
}

impl RunFeed {
    pub(crate) fn new(runs: &broadcast::Sender<Run>) -> Self {
        Self {
            runs: runs.subscribe(),
            missed: 0,
        }
    }

    /// The next run in its new state; `None` once the scheduler has stopped. Cancel-safe.
    pub async fn next(&mut self) -> Option<Run> {
        loop {
            match self.runs.recv().await {
                Ok(run) => return Some(run),
                Err(RecvError::Lagged(missed)) => self.missed += missed,
                Err(RecvError::Closed) => return None,
            }
        }
    }

    /// How many this reader has missed by being too slow.
    pub fn missed(&self) -> u64 {
        self.missed
    }
}
