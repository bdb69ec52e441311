//! The output of all runs.

use std::collections::BTreeMap;

use crate::RunId;
use crate::store::Chunk;

/// The output of the oldest runs goes when all of it takes more than this.
const MOST_BYTES: i64 = 64 << 20;

#[derive(Default)]
pub(super) struct Chunks {
    /// By the time of the run, be it a job's or a task's; and then by place.
    all: BTreeMap<(i64, RunId, i64), Chunk>,
    bytes: i64,
}

impl Chunks {
    pub(super) fn put(&mut self, chunk: &Chunk) {
        let key = (chunk.run.micros(), chunk.run, chunk.place);
        if self.all.get(&key).is_none_or(|old| old.end <= chunk.end) {
            self.bytes += chunk.size()
                - self
                    .all
                    .insert(key, chunk.clone())
                    .map_or(0, |old| old.size());
        }
        while self.bytes > MOST_BYTES
            && let Some((_, oldest)) = self.all.pop_first()
        {
            self.bytes -= oldest.size();
        }
    }

    pub(super) fn of(&self, run: RunId) -> impl Iterator<Item = &Chunk> {
        let all = (run.micros(), run, 0)..=(run.micros(), run, i64::MAX);
        self.all.range(all).map(|(_, chunk)| chunk)
    }

    pub(super) fn newest_of(&self, owner: i64) -> impl Iterator<Item = &Chunk> {
        self.all
            .values()
            .rev()
            .filter(move |chunk| chunk.owner == owner)
    }

    pub(super) fn discard(&mut self, run: RunId) {
        for place in Vec::from_iter(self.of(run).map(|chunk| chunk.place)) {
            self.bytes -= self
                .all
                .remove(&(run.micros(), run, place))
                .map_or(0, |old| old.size());
        }
    }
}
