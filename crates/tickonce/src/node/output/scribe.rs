//! The task that stores the output of all of a node's runs, and keeps each job's within its total.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::sync::{Notify, mpsc, watch};

use super::Output;
use crate::host::Moment;
use crate::limits::OUTPUTS_OF_A_JOB;
use crate::node::calls::REMINDER;
use crate::store::Chunk;
use crate::{Result, RunId, Store};

const INTERVAL: Duration = Duration::from_secs(1);
/// With this much waiting on a node, its chatty runs keep only their last bytes.
const MOST_WAITING: usize = 128 << 20;
/// One call takes no more output once it has this many bytes or chunks.
const BATCH: (usize, usize) = (1 << 20, 500);
const PIECES_OF_A_RUN: usize = 4;
const COUNTED_OWNERS: usize = 10_000;
/// How many chunks are measured, and how many runs' are deleted, in one call.
const MEASURED: usize = 5000;
const DISCARDED: usize = 100;

/// A handle to the task.
#[derive(Clone)]
pub(crate) struct Scribe {
    queue: mpsc::UnboundedSender<Arc<Output>>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    waiting_bytes: AtomicUsize,
    hurry: Notify,
    /// How many outputs the task has, or is about to have.
    outputs: watch::Sender<usize>,
}

impl Scribe {
    /// With the task, without which nothing is stored.
    pub(crate) fn new(store: Store) -> (Self, impl Future<Output = ()>) {
        let ((queue, queued), shared) = (mpsc::unbounded_channel(), Arc::<Shared>::default());
        let task = Task {
            store,
            outputs: VecDeque::new(),
            added: FxHashMap::default(),
            is_failing: false,
            next_warning: Moment::ZERO,
        };
        let task = task.run(queued, shared.clone());
        (Self { queue, shared }, task)
    }

    pub(super) fn queue(&self, output: Arc<Output>) {
        self.shared.outputs.send_modify(|count| *count += 1);
        self.queue.send(output).ok();
    }

    pub(super) fn hurry(&self) {
        self.shared.hurry.notify_one();
    }

    /// Waits up to `limit` for all output to be stored, and says whether it is.
    pub(crate) async fn finish(self, limit: Duration) -> bool {
        self.hurry();
        let mut outputs = self.shared.outputs.subscribe();
        tokio::time::timeout(limit, outputs.wait_for(|count| *count == 0))
            .await
            .is_ok()
    }

    pub(super) fn is_full(&self) -> bool {
        self.shared.waiting_bytes.load(Relaxed) >= MOST_WAITING
    }

    /// An output that held `before` bytes holds `after`.
    pub(super) fn count(&self, before: usize, after: usize) {
        self.shared
            .waiting_bytes
            .fetch_add(after.wrapping_sub(before), Relaxed);
    }
}

struct Task {
    store: Store,
    outputs: VecDeque<Arc<Output>>,
    /// For each owner, about how much has been stored since its total was last measured.
    added: FxHashMap<i64, u64>,
    is_failing: bool,
    next_warning: Moment,
}

impl Task {
    async fn run(mut self, mut queued: mpsc::UnboundedReceiver<Arc<Output>>, shared: Arc<Shared>) {
        loop {
            if self.outputs.is_empty() {
                let Some(first) = queued.recv().await else {
                    return;
                };
                self.outputs.push_back(first);
            }
            // Most runs end within the second, and their output then goes with their outcome.
            let is_pressing = |output: &Arc<Output>| output.is_pressing() && !output.is_stored();
            if self.is_failing {
                tokio::time::sleep(INTERVAL).await;
            } else if !self.outputs.iter().any(is_pressing) {
                tokio::time::timeout(INTERVAL, shared.hurry.notified())
                    .await
                    .ok();
            }
            self.outputs
                .extend(std::iter::from_fn(|| queued.try_recv().ok()));
            let had = self.outputs.len();
            let stored = self.store_each().await;
            self.note(stored, shared.waiting_bytes.load(Relaxed) >= MOST_WAITING);
            shared
                .outputs
                .send_modify(|count| *count -= had - self.outputs.len());
        }
    }

    fn note(&mut self, stored: Result<()>, is_full: bool) {
        let Err(error) = stored else {
            self.is_failing = false;
            return;
        };
        let now = self.store.host().now();
        if now >= self.next_warning {
            self.next_warning = now + REMINDER;
            tracing::warn!("cannot store runs' output, retrying: {error}");
        }
        self.is_failing = true;
        self.outputs
            .retain(|output| output.on_refused(now, is_full));
    }

    /// Gives each output one turn.
    async fn store_each(&mut self) -> Result<()> {
        let mut left = self.outputs.len();
        while left > 0 {
            let (batch, chunks, replaced) = self.next_batch(left).await?;
            left -= batch;
            self.append(&chunks, &replaced).await?;
            let mut due = Vec::new();
            for output in Vec::from_iter(self.outputs.drain(..batch)) {
                let own = chunks.iter().filter(|chunk| chunk.run == output.run);
                if self.is_time_to_trim(&output, own.map(Chunk::size).sum::<i64>() as u64) {
                    due.push((output.owner, output.limit * OUTPUTS_OF_A_JOB));
                }
                if output.on_stored(&chunks) {
                    self.outputs.push_back(output);
                }
            }
            for (owner, total) in due {
                trim(&self.store, owner, total).await?;
                self.added.insert(owner, 0);
            }
        }
        Ok(())
    }

    /// How many of the first `most` outputs go into one call, their chunks, and the runs whose chunks those replace.
    async fn next_batch(&self, most: usize) -> Result<(usize, Vec<Chunk>, Vec<RunId>)> {
        let (mut count, mut bytes, mut chunks, mut replaced) =
            (0, 0, Vec::<Chunk>::new(), Vec::new());
        for output in self.outputs.iter().take(most) {
            // A run that was put back can be here twice, and a call names no place twice.
            if bytes >= BATCH.0
                || chunks.len() >= BATCH.1
                || chunks.iter().any(|chunk| chunk.run == output.run)
            {
                break;
            }
            output.fetch_tail(&self.store).await?;
            let (pieces, replaces) = output.pieces(PIECES_OF_A_RUN);
            replaced.extend((replaces && !pieces.is_empty()).then_some(output.run));
            for piece in pieces {
                bytes += piece.bytes.len();
                let (run, owner, data) = (output.run, output.owner, Chunk::pack(&piece.bytes));
                chunks.push(Chunk {
                    run,
                    owner,
                    place: piece.place,
                    end: piece.end as i64,
                    data,
                });
                // Packing one takes some milliseconds, and runs may share this thread.
                tokio::task::yield_now().await;
            }
            count += 1;
        }
        Ok((count, chunks, replaced))
    }

    async fn append(&self, chunks: &[Chunk], replaced: &[RunId]) -> Result<()> {
        let store = &self.store;
        if !replaced.is_empty() {
            store.call(store.chunks().await?.discard(replaced)).await?;
        }
        if !chunks.is_empty() {
            store.call(store.chunks().await?.append(chunks)).await?;
        }
        Ok(())
    }

    /// It is whenever one run's worth has been added. Each count starts at random, so that nodes which never get that far still take their turn.
    fn is_time_to_trim(&mut self, output: &Output, bytes: u64) -> bool {
        if bytes == 0 {
            return false;
        } else if self.added.len() >= COUNTED_OWNERS {
            self.added.clear();
        }
        let added = self
            .added
            .entry(output.owner)
            .or_insert_with(|| self.store.random() % output.limit);
        *added += bytes;
        *added >= output.limit
    }
}

/// Deletes the output of the owner's oldest runs, until the rest takes at most `total` bytes.
async fn trim(store: &Store, owner: i64, total: u64) -> Result<()> {
    let chunks = store.chunks().await?;
    let (mut before, mut sum) = ((RunId::LAST, 0), 0);
    loop {
        let sizes = store.call(chunks.sizes(owner, before, MEASURED)).await?;
        let mut excess = Vec::new();
        for (run, place, size) in &sizes {
            (before, sum) = ((*run, *place), sum + *size as u64);
            excess.extend((sum > total).then_some(*run));
        }
        excess.dedup();
        for runs in excess.chunks(DISCARDED) {
            store.call(chunks.discard(runs)).await?;
        }
        if sizes.len() < MEASURED {
            return Ok(());
        }
    }
}
