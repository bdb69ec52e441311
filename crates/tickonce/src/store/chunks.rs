//! Runs' output, in compressed chunks beside the history.

use std::sync::Arc;

use async_trait::async_trait;
use miniz_oxide::deflate::compress_to_vec_zlib;
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;

use crate::job::task;
use crate::{Result, RunId};

/// The most output in one chunk.
pub(crate) const CHUNK_BYTES: usize = 256 << 10;
/// The place of the chunk that has the end of an output which has been cut.
pub(crate) const TAIL: i64 = i64::MAX;
/// About what a chunk takes in a store besides its data.
const OVERHEAD: i64 = 200;
/// The quickest. It takes a log to about a fifth.
const LEVEL: u8 = 1;

/// A stretch of one run's output. Part of the stored format.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Chunk {
    pub(crate) run: RunId,
    /// Whose total it counts towards: see [`Chunk::owner_of`].
    pub(crate) owner: i64,
    /// The position of its first byte in all that the run has written, or [`TAIL`].
    pub(crate) place: i64,
    /// The position after its last byte.
    pub(crate) end: i64,
    /// In zlib's format.
    pub(crate) data: Arc<[u8]>,
}

impl Chunk {
    /// The key of the job's name, or of the handler's for a task.
    pub(crate) fn owner_of(job: &str) -> i64 {
        RunId::job_key(task::label(job)) ^ -i64::from(task::is_task(job))
    }

    pub(crate) fn pack(bytes: &[u8]) -> Arc<[u8]> {
        compress_to_vec_zlib(bytes, LEVEL).into()
    }

    /// The position of its first byte, and its bytes; `None` if it is damaged.
    pub(crate) fn unpack(&self) -> Option<(u64, Vec<u8>)> {
        let bytes = decompress_to_vec_zlib_with_limit(&self.data, CHUNK_BYTES).ok()?;
        Some((
            u64::try_from(self.end)
                .ok()?
                .checked_sub(bytes.len() as u64)?,
            bytes,
        ))
    }

    pub(crate) fn size(&self) -> i64 {
        self.data.len() as i64 + OVERHEAD
    }
}

/// Where a backend keeps chunks. Pruning a run deletes its chunks.
#[async_trait]
pub(crate) trait ChunkStore: Send + Sync {
    /// Stores each chunk whose run is in the history, unless one at its place ends later. No two have one run and place.
    async fn append(&self, chunks: &[Chunk]) -> Result<()>;

    /// The run's first `limit` chunks that end after `position`, in the order of their places.
    async fn chunks(&self, run: RunId, position: i64, limit: usize) -> Result<Vec<Chunk>>;

    /// The latest end among the run's chunks, or 0.
    async fn end_of(&self, run: RunId) -> Result<i64>;

    /// The runs of the owner's newest `limit` chunks before this run and place, with each chunk's place and [size](Chunk::size).
    async fn sizes(
        &self,
        owner: i64,
        before: (RunId, i64),
        limit: usize,
    ) -> Result<Vec<(RunId, i64, i64)>>;

    /// Deletes all chunks of up to 500 runs.
    async fn discard(&self, runs: &[RunId]) -> Result<()>;
}
