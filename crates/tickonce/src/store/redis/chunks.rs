//! Output, under the same keys as the history. A chunk is named after its run and place.

use std::sync::LazyLock;

use async_trait::async_trait;

use super::client::Ack;
use super::jobs::{Jobs, numbers, pruning, run_id, script, sortable};
use super::script::Script;
use crate::store::{Chunk, ChunkStore, Kind};
use crate::{Result, RunId};

static APPEND: LazyLock<Script> = LazyLock::new(|| script(include_str!("lua/append.lua")));
static CHUNKS: LazyLock<Script> = LazyLock::new(|| script(include_str!("lua/chunks.lua")));
static SIZES: LazyLock<Script> = LazyLock::new(|| script(include_str!("lua/sizes.lua")));
static DISCARD: LazyLock<Script> =
    LazyLock::new(|| pruning("for _, id in ipairs(ARGV) do discard_chunks(id) end return 0"));

fn name(run: RunId, place: i64) -> String {
    run_id(run) + &sortable(place)
}

async fn read(
    jobs: &Jobs,
    run: RunId,
    position: i64,
    limit: usize,
    with_data: bool,
) -> Result<Vec<Chunk>> {
    let mut call = jobs.call(&CHUNKS, Kind::Job);
    call.arg((run_id(run), sortable(position), limit, with_data));
    let found: Vec<(String, String, Vec<u8>)> = jobs.reads.run(call, Ack::Primary).await?;
    let chunk = |(name, facts, data): (String, String, Vec<u8>)| {
        let ([_, _, place], [end, _, owner]) = (numbers(&name)?, numbers(&facts)?);
        Ok(Chunk {
            run,
            owner,
            place,
            end,
            data: data.into(),
        })
    };
    found.into_iter().map(chunk).collect()
}

#[async_trait]
impl ChunkStore for Jobs {
    async fn append(&self, chunks: &[Chunk]) -> Result<()> {
        let mut call = self.call(&APPEND, Kind::Job);
        for chunk in chunks {
            let facts = [chunk.end, chunk.size(), chunk.owner]
                .map(sortable)
                .concat();
            call.arg((name(chunk.run, chunk.place), facts, &*chunk.data));
        }
        self.writes.run(call, Ack::Primary).await
    }

    async fn chunks(&self, run: RunId, position: i64, limit: usize) -> Result<Vec<Chunk>> {
        read(self, run, position, limit, true).await
    }

    async fn end_of(&self, run: RunId) -> Result<i64> {
        let all = read(self, run, 0, usize::MAX, false).await?;
        Ok(all.iter().map(|chunk| chunk.end).max().unwrap_or(0))
    }

    async fn sizes(
        &self,
        owner: i64,
        (run, place): (RunId, i64),
        limit: usize,
    ) -> Result<Vec<(RunId, i64, i64)>> {
        let mut call = self.call(&SIZES, Kind::Job);
        call.arg((sortable(owner), name(run, place), limit));
        let found: Vec<(String, String)> = self.reads.run(call, Ack::Primary).await?;
        let size = |(name, facts): &(String, String)| {
            let ([sequence, job_key, place], [_, size]) = (numbers(name)?, numbers(facts)?);
            Ok((RunId { sequence, job_key }, place, size))
        };
        found.iter().map(size).collect()
    }

    async fn discard(&self, runs: &[RunId]) -> Result<()> {
        let mut call = self.call(&DISCARD, Kind::Job);
        call.arg(Vec::from_iter(runs.iter().copied().map(run_id)));
        self.writes.run(call, Ack::Primary).await
    }
}
