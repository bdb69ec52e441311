//! A run's checkpoints, on their way from its handler to its record.

use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio::sync::Notify;

use crate::job::{Checkpoint, Entry};
use crate::locked;

pub(super) struct Checkpoints {
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    latest: Option<Checkpoint>,
    is_unsent: bool,
    /// The number of the one that the record has; `None` once that no longer has the run.
    stored: Option<u64>,
}

fn number(checkpoint: Option<&Checkpoint>) -> u64 {
    checkpoint.map_or(0, |checkpoint| checkpoint.0)
}

impl Checkpoints {
    pub(super) fn of(run: &Entry) -> Self {
        let state = State {
            latest: run.checkpoint().cloned(),
            is_unsent: false,
            stored: Some(number(run.checkpoint())),
        };
        Self {
            state: Mutex::new(state),
            changed: Notify::new(),
        }
    }

    pub(super) fn latest(&self) -> Option<Arc<Value>> {
        Some(locked(&self.state).latest.as_ref()?.1.clone())
    }

    /// The run with the latest. If it has been given up as lost, its retry is made from this.
    pub(super) fn applied_to(&self, run: &Arc<Entry>) -> Arc<Entry> {
        match locked(&self.state).latest.clone() {
            Some(latest) => Entry::clone(run).with_checkpoint(latest).into(),
            None => run.clone(),
        }
    }

    /// Gives its number, and whether it is the first since the last `take`.
    pub(super) fn add(&self, value: Value) -> (u64, bool) {
        let mut state = locked(&self.state);
        let next = number(state.latest.as_ref()) + 1;
        state.latest = Some(Checkpoint(next, value.into()));
        (next, !std::mem::replace(&mut state.is_unsent, true))
    }

    /// The latest, for the node to store.
    pub(super) fn take(&self) -> Option<Checkpoint> {
        let mut state = locked(&self.state);
        state.is_unsent = false;
        state.latest.clone()
    }

    /// The record has the `run` so, or not at all.
    pub(super) fn on_stored(&self, run: Option<&Entry>) {
        locked(&self.state).stored = run.map(|run| number(run.checkpoint()));
        self.changed.notify_waiters();
    }

    /// Whether the record has this one or a later one; `None` if it never will.
    pub(super) fn is_stored(&self, number: u64) -> Option<bool> {
        locked(&self.state).stored.map(|stored| stored >= number)
    }

    /// Waits until the record has this one or a later one, and says `false` if it never will.
    pub(super) async fn stored(&self, number: u64) -> bool {
        loop {
            let changed = self.changed.notified();
            match self.is_stored(number) {
                Some(false) => {}
                stored => return stored.is_some(),
            }
            changed.await;
        }
    }
}
