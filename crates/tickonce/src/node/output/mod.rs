//! A run's output on its way to the store. It passes by the node's loop and the job's record.

mod buffer;
mod scribe;

pub(crate) use scribe::Scribe;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;

use crate::host::Moment;
use crate::job::{Entry, Terms};
use crate::store::Chunk;
use crate::store::chunks::TAIL;
use crate::{Result, RunId, Store, locked};
use buffer::{Buffer, Piece};

/// The default of `output_mib`, and that on a store whose every byte takes memory.
const KEPT_MIB: (u32, u32) = (16, 1);
/// With this much waiting, it does not wait for the next second.
const PRESSING_BYTES: usize = 1 << 20;
/// How long the output of a run that has ended is kept for a store that does not take it.
const PATIENCE: Duration = Duration::from_secs(600);

/// Of a run that has written something.
pub(crate) struct Output {
    run: RunId,
    owner: i64,
    /// How many bytes are kept.
    limit: u64,
    state: Mutex<State>,
    stored: Notify,
    scribe: Scribe,
}

struct State {
    buffer: Buffer,
    /// The scribe has it, and keeps it until all is stored.
    is_queued: bool,
    /// Its work has outlived a node, and it writes from the beginning again. What is stored must go first.
    replaces: bool,
    has_ended: bool,
    /// Once it has ended, and the store has failed.
    kept_until: Option<Moment>,
}

impl Output {
    pub(crate) fn new(terms: &Terms, run: &Entry, store: &Store, scribe: Scribe) -> Arc<Self> {
        let default = if store.capabilities().is_in_memory {
            KEPT_MIB.1
        } else {
            KEPT_MIB.0
        };
        let limit = u64::from(terms.output_mib.unwrap_or(default)) << 20;
        let written = if run.resumable() { 0 } else { run.written() };
        Arc::new(Self {
            run: RunId::new(&terms.name, run.sequence),
            owner: Chunk::owner_of(&terms.name),
            limit,
            state: Mutex::new(State {
                buffer: Buffer::new(written, limit),
                is_queued: false,
                replaces: run.resumable(),
                has_ended: false,
                kept_until: None,
            }),
            stored: Notify::new(),
            scribe,
        })
    }

    /// Keeps the node's count of waiting bytes true.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = locked(&self.state);
        let before = state.buffer.held();
        let result = change(&mut state);
        self.scribe.count(before, state.buffer.held());
        result
    }

    pub(crate) fn write(self: &Arc<Self>, bytes: &[u8]) {
        self.change(|state| {
            if state.has_ended {
                return;
            }
            let was_pressing = state.buffer.held() >= PRESSING_BYTES;
            state.buffer.write(bytes, self.scribe.is_full());
            if !std::mem::replace(&mut state.is_queued, true) {
                self.scribe.queue(self.clone());
            }
            if !was_pressing && state.buffer.held() >= PRESSING_BYTES {
                self.scribe.hurry();
            }
        });
    }

    /// For an output of which another node has stored that much.
    pub(crate) fn go_on_from(&self, stored: u64) {
        self.change(|state| {
            state.buffer = Buffer::new(stored.max(state.buffer.written()), self.limit)
        });
    }

    /// Writes `bytes` at a position, but for those that it has. What it lacks before them is left out.
    pub(crate) fn write_at(self: &Arc<Self>, position: u64, bytes: &[u8]) {
        let written = self.change(|state| state.buffer.skip_to(position));
        if let Some(new) = bytes
            .get((written - position) as usize..)
            .filter(|new| !new.is_empty())
        {
            self.write(new);
        }
    }

    /// The position after the last byte, and that before which nothing waits for the store.
    pub(crate) fn progress(&self) -> (u64, u64) {
        let buffer = &locked(&self.state).buffer;
        (buffer.written(), buffer.stored())
    }

    /// Takes no more. Gives what goes into the run's row, if it `may_use_row`, or else how long it is.
    pub(crate) fn end(&self, may_use_row: bool) -> (Option<Arc<[u8]>>, u64) {
        self.change(|state| {
            state.has_ended = true;
            match may_use_row.then(|| state.buffer.take_if_small()).flatten() {
                Some(whole) => (Some(whole.into()), 0),
                None => (None, state.buffer.written()),
            }
        })
    }

    pub(crate) fn is_stored(&self) -> bool {
        locked(&self.state).buffer.is_stored()
    }

    /// Has the rest sent now, and waits until the store has it.
    pub(crate) async fn flush(&self) {
        self.scribe.hurry();
        loop {
            let stored = self.stored.notified();
            if self.is_stored() {
                return;
            }
            stored.await;
        }
    }

    /// With whether the stored chunks must go first.
    fn pieces(&self, most: usize) -> (Vec<Piece>, bool) {
        let state = locked(&self.state);
        (state.buffer.pieces(most), state.replaces)
    }

    /// The store has these chunks. Says whether the scribe is to keep it.
    fn on_stored(&self, chunks: &[Chunk]) -> bool {
        let is_queued = self.change(|state| {
            for chunk in chunks.iter().filter(|chunk| chunk.run == self.run) {
                state.buffer.on_stored(chunk.place, chunk.end as u64);
                state.replaces = false;
            }
            state.is_queued = !state.buffer.is_stored();
            state.is_queued
        });
        self.stored.notify_waiters();
        is_queued
    }

    /// Whether it cannot wait for the next second.
    fn is_pressing(&self) -> bool {
        let state = locked(&self.state);
        state.has_ended || state.buffer.held() >= PRESSING_BYTES
    }

    /// The store has not taken it. Says whether it is still worth keeping.
    fn on_refused(&self, now: Moment, is_node_full: bool) -> bool {
        self.change(|state| {
            if !state.has_ended {
                return true;
            }
            let is_kept = now < *state.kept_until.get_or_insert(now + PATIENCE);
            if !is_kept {
                state.buffer.clear();
            } else if is_node_full {
                state.buffer.keep_end();
            }
            is_kept
        })
    }

    /// Has a tail go on from the one that an earlier start of the run has stored, which it is to replace.
    async fn fetch_tail(&self, store: &Store) -> Result<()> {
        let Some(start) = locked(&self.state).buffer.short_tail() else {
            return Ok(());
        };
        let stored = store
            .call(store.chunks().await?.chunks(self.run, start as i64 - 1, 1))
            .await?;
        let tail = stored
            .iter()
            .find(|chunk| chunk.place == TAIL && chunk.end as u64 == start);
        let (_, bytes) = tail.and_then(Chunk::unpack).unwrap_or_default();
        self.change(|state| {
            if state.buffer.short_tail().is_some() {
                state.buffer.put_before_tail(&bytes)
            }
        });
        Ok(())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.change(|state| state.buffer.clear());
    }
}
