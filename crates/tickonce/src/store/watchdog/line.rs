//! A process's waiters for a lock stand in line, and only the first asks the store.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use tokio::sync::Notify;

use crate::host::Moment;
use crate::locked;
use crate::store::{Claim, first_slot};

/// How many stand in a line, and the line.
type Counted = (usize, Arc<Line>);

#[derive(Default)]
pub(crate) struct Lines(Mutex<FxHashMap<Arc<str>, Counted>>);

#[derive(Default)]
pub(crate) struct Line {
    /// tokio's mutex is first come, first served. It holds when the store last answered.
    pub(crate) front: tokio::sync::Mutex<Option<Moment>>,
    pub(crate) released: Notify,
}

/// Keeps a line in being.
pub(crate) struct Member<'a> {
    lines: &'a Lines,
    name: Arc<str>,
    pub(crate) line: Arc<Line>,
}

impl Lines {
    /// `name` is that of the lock's first slot.
    pub(crate) fn join(&self, name: Arc<str>) -> Member<'_> {
        let mut lines = locked(&self.0);
        let (members, line) = lines.entry(name.clone()).or_default();
        *members += 1;
        Member {
            lines: self,
            name,
            line: line.clone(),
        }
    }

    pub(crate) fn wake(&self, released: &[Claim]) {
        let lines = locked(&self.0);
        for claim in released {
            if let Some((_, line)) = lines.get(first_slot(&claim.name)) {
                line.released.notify_one();
            }
        }
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        let mut lines = locked(&self.lines.0);
        if let Some((members, _)) = lines.get_mut(&self.name) {
            *members -= 1;
            if *members == 0 {
                lines.remove(&self.name);
            }
        }
    }
}
