use async_trait::async_trait;

use super::Access::{Read, Write};
use super::Column::{Blobs, Ints, Texts};
use super::Param::{Int, Table};
use super::{Cells, Column, Driver, Sql, only};
use crate::store::{Chunk, ChunkStore};
use crate::{Result, RunId};

const CHUNKS: &str = "
    SELECT owner_key, place, reaches, data FROM tickonce_output
    WHERE namespace = $1 AND sequence = $2 AND job_key = $3 AND reaches > $4 ORDER BY place LIMIT $5";

const END: &str = "
    SELECT coalesce(max(reaches), 0) FROM tickonce_output
    WHERE namespace = $1 AND sequence = $2 AND job_key = $3";

const SIZES: &str = "
    SELECT sequence, job_key, place, size FROM tickonce_output
    WHERE owner_key = $2 AND namespace = $1 AND sequence <= $3
        AND (sequence < $3 OR job_key < $4 OR job_key = $4 AND place < $5)
    ORDER BY sequence DESC, job_key DESC, place DESC LIMIT $6";

/// A table starts with names, and these rows have none.
fn runs<'a>(runs: impl Iterator<Item = RunId> + Clone) -> Vec<Column<'a>> {
    vec![
        Texts(runs.clone().map(|_| None).collect()),
        Ints(runs.clone().map(|run| Some(run.sequence)).collect()),
        Ints(runs.map(|run| Some(run.job_key)).collect()),
    ]
}

#[async_trait]
impl<D: Driver> ChunkStore for Sql<D> {
    async fn append(&self, chunks: &[Chunk]) -> Result<()> {
        let ints = |cell: fn(&Chunk) -> i64| Ints(chunks.iter().map(cell).map(Some).collect());
        let mut table = runs(chunks.iter().map(|chunk| chunk.run));
        table.extend([
            ints(|chunk| chunk.owner),
            ints(|chunk| chunk.place),
            ints(|chunk| chunk.end),
            ints(Chunk::size),
            Blobs(chunks.iter().map(|chunk| Some(&*chunk.data)).collect()),
        ]);
        self.fetch(Write, D::QUERIES.append, [Table(table)])
            .await
            .map(drop)
    }

    async fn chunks(&self, run: RunId, position: i64, limit: usize) -> Result<Vec<Chunk>> {
        let params = [run.sequence, run.job_key, position, limit as i64].map(Int);
        let chunk = |row: &D::Row| {
            let (owner, place, end) = (row.int(0)?, row.int(1)?, row.int(2)?);
            let data = row.blob(3)?.unwrap_or_default().into();
            Ok(Chunk {
                run,
                owner,
                place,
                end,
                data,
            })
        };
        self.fetch(Read, CHUNKS, params)
            .await?
            .iter()
            .map(chunk)
            .collect()
    }

    async fn end_of(&self, run: RunId) -> Result<i64> {
        only(
            &self
                .fetch(Read, END, [run.sequence, run.job_key].map(Int))
                .await?,
        )?
        .int(0)
    }

    async fn sizes(
        &self,
        owner: i64,
        (run, place): (RunId, i64),
        limit: usize,
    ) -> Result<Vec<(RunId, i64, i64)>> {
        let params = [owner, run.sequence, run.job_key, place, limit as i64].map(Int);
        let size = |row: &D::Row| {
            let (sequence, job_key) = (row.int(0)?, row.int(1)?);
            Ok((RunId { sequence, job_key }, row.int(2)?, row.int(3)?))
        };
        self.fetch(Read, SIZES, params)
            .await?
            .iter()
            .map(size)
            .collect()
    }

    async fn discard(&self, ids: &[RunId]) -> Result<()> {
        let params = [Table(runs(ids.iter().copied()))];
        self.fetch(Write, D::QUERIES.discard, params)
            .await
            .map(drop)
    }
}
