use std::iter::repeat_n;
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;

use super::Access::{Read, Write as Writing};
use super::Column::{Blobs, Ints, Texts};
use super::Param::{self, Int, Table, Text};
use super::queries::Queries;
use super::{Cells, Driver, Sql, micros, only, places, snapshot, timed};
use crate::job::TASK_RUNS;
use crate::store::{
    Among, Body, ChunkStore, Due, Flags, Head, InLine, Inbox, JobStore, Kind, Mark, Page, Row,
    Select, Share, Snapshot, Stored, Stretch, Timed, WholeRow, Write,
};
use crate::{Result, RunId};

const HEADS: &str = "
    SELECT name, version, wake, head_route, flags FROM tickonce_records
    WHERE namespace = $1 AND kind = $2 AND name > $3 ORDER BY name LIMIT $4";

/// So that a driver has few different statements to prepare.
const STRETCHES_AT_ONCE: usize = 16;

/// What follows the columns in a query for one stretch, whose bounds and limit are the parameters from `first` on.
pub(in crate::store) fn in_stretch(queries: &Queries, first: usize) -> String {
    let (ours, [after, before, limit]) = (queries.by_position, [first, first + 1, first + 2]);
    format!(
        "FROM tickonce_records {ours} AND line_position > ${after} AND line_position < ${before}
        ORDER BY line_position LIMIT ${limit}"
    )
}

fn bounds(stretch: &Stretch, limit: usize) -> [Param<'_>; 3] {
    [
        Text(&stretch.after),
        Text(&stretch.before),
        Int(limit as i64),
    ]
}

fn head(row: &impl Cells) -> Result<(Arc<str>, Head)> {
    let head = Head {
        version: row.int(1)?,
        wake: row.optional_time(2)?,
        route: row.int(3)?,
        flags: Flags::from_bits_retain(row.int(4)?),
    };
    Ok((row.shared(0)?, head))
}

pub(super) fn stored(row: &impl Cells) -> Result<Stored> {
    Ok(Stored {
        name: row.shared(0)?,
        version: row.int(1)?,
        // Bytes that are not text are damage to one record, and must not fail its whole batch.
        spec: row.shared(2).unwrap_or_default(),
        state: row.shared(3).unwrap_or_default(),
    })
}

pub(super) fn records(writes: &[Write]) -> Param<'_> {
    let bodies = || writes.iter().map(|write| write.body.as_ref());
    let ints = |cell: fn(&Body) -> Option<i64>| Ints(bodies().map(|body| cell(body?)).collect());
    Table(vec![
        Texts(writes.iter().map(|write| Some(&*write.name)).collect()),
        Ints(writes.iter().map(|write| write.expected).collect()),
        ints(|body| Some(body.head.version)),
        ints(|body| body.head.wake.map(Timestamp::as_microsecond)),
        ints(|body| Some(body.head.route)),
        ints(|body| Some(body.head.flags.bits())),
        Texts(bodies().map(|body| body?.spec.as_deref()).collect()),
        Texts(bodies().map(|body| Some(&*body?.state)).collect()),
        Ints(writes.iter().map(|w| Some(w.bucket()?.0.into())).collect()),
        Texts(bodies().map(|body| body?.position.as_deref()).collect()),
    ])
}

pub(super) fn runs(writes: &[Write]) -> Param<'_> {
    let pairs = || (writes.iter()).flat_map(|write| write.history.iter().map(move |r| (write, r)));
    let places = (writes.iter().zip(1..)).flat_map(|(write, n)| repeat_n(n, write.history.len()));
    let rows = || pairs().map(|(_, row)| row);
    let ints = |cell: fn(&Row) -> Option<i64>| Ints(rows().map(cell).collect());
    Table(vec![
        Texts(pairs().map(|(write, _)| Some(&*write.name)).collect()),
        Ints(pairs().map(|(write, _)| write.expected).collect()),
        ints(|row| Some(row.id.sequence)),
        ints(|row| Some(row.id.job_key)),
        ints(|row| row.finished.map(Timestamp::as_microsecond)),
        Texts(rows().map(|row| Some(&*row.body)).collect()),
        Blobs(rows().map(|row| row.output.as_deref()).collect()),
        Ints(places.map(Some).collect()),
        Texts(
            pairs()
                .map(|(write, row)| Some(&**row.job(write)))
                .collect(),
        ),
        ints(|row| row.marks.0[0].map(i64::from)),
        ints(|row| row.marks.0[1].map(i64::from)),
        ints(|row| row.marks.0[2].map(i64::from)),
        ints(|row| row.marks.0[3].map(i64::from)),
    ])
}

#[async_trait]
impl<D: Driver> JobStore for Sql<D> {
    async fn poll(
        &self,
        kind: Kind,
        until: Timestamp,
        limit: usize,
    ) -> Result<Timed<Vec<(Arc<str>, Head)>>> {
        let params = [Int(kind as i64), micros(until), Int(limit as i64)];
        let rows = self.fetch(Read, D::QUERIES.poll, params).await?;
        timed(&rows, head)
    }

    async fn due(&self, share: Share) -> Result<Timed<Due>> {
        let mask = share.buckets.mask();
        let mut params = vec![
            Text(&mask),
            micros(share.until),
            Int(share.limit as i64),
            micros(share.overdue.min(share.until)),
            Int(share.overdue_limit as i64),
        ];
        let query = match D::QUERIES.due_in_few_buckets {
            Some(query) if share.buckets.are_few() => {
                let numbers = share.buckets.iter().map(|bucket| Some(bucket.0.into()));
                params.push(Table(vec![Ints(numbers.collect())]));
                query
            }
            _ => D::QUERIES.due,
        };
        let (now, heads) = timed(&self.fetch(Read, query, params).await?, head)?;
        Ok((now, share.pick_among(heads)))
    }

    async fn scan(&self, stretches: &[(Stretch, usize)]) -> Result<Vec<Vec<InLine>>> {
        let mut all = Vec::new();
        for stretches in stretches.chunks(STRETCHES_AT_ONCE) {
            let part = |at: usize| {
                let stretch = in_stretch(&D::QUERIES, 2 + 3 * at);
                // Through `version`, so that the number has 64 bits in every dialect.
                format!(
                    "SELECT * FROM (SELECT version - version + {at} AS part, line_position, name, version {stretch}) s{at}"
                )
            };
            let query = Vec::from_iter((0..stretches.len()).map(part)).join(" UNION ALL ");
            let params = Vec::from_iter(
                stretches
                    .iter()
                    .flat_map(|(stretch, limit)| bounds(stretch, *limit)),
            );
            let mut found = vec![Vec::new(); stretches.len()];
            for row in self.fetch(Read, &query, params).await? {
                let (position, name, version) = (row.shared(1)?, row.shared(2)?, row.int(3)?);
                found[row.int(0)? as usize].push(InLine {
                    position,
                    name,
                    version,
                });
            }
            found
                .iter_mut()
                .for_each(|part| part.sort_by(|a, b| a.position.cmp(&b.position)));
            all.append(&mut found);
        }
        Ok(all)
    }

    async fn count(&self, stretch: &Stretch, most: usize) -> Result<usize> {
        let query = format!(
            "SELECT count(*) FROM (SELECT line_position {}) s",
            in_stretch(&D::QUERIES, 2)
        );
        let rows = self.fetch(Read, &query, bounds(stretch, most)).await?;
        Ok(only(&rows)?.int(0)? as usize)
    }

    async fn inbox(&self) -> Result<Option<&dyn Inbox>> {
        Ok(Some(self))
    }

    async fn heads(&self, kind: Kind, after: &str, limit: usize) -> Result<Vec<(Arc<str>, Head)>> {
        let params = [Int(kind as i64), Text(after), Int(limit as i64)];
        self.fetch(Read, HEADS, params)
            .await?
            .iter()
            .map(head)
            .collect()
    }

    async fn load(&self, kind: Kind, select: Select<'_>) -> Result<Timed<Vec<Stored>>> {
        let kind = Int(kind as i64);
        let rows = match select {
            Select::Names(names) => {
                let names = Texts(names.iter().map(|name| Some(&**name)).collect());
                let params = [kind, Table(vec![names])];
                self.fetch(Read, D::QUERIES.load_names, params).await?
            }
            Select::Page { after, limit } => {
                let params = [kind, Text(after), Int(limit as i64)];
                self.fetch(Read, D::QUERIES.load_page, params).await?
            }
        };
        timed(&rows, stored)
    }

    async fn commit(&self, kind: Kind, writes: &[Write]) -> Result<Vec<bool>> {
        let params = [Int(kind as i64), records(writes), runs(writes)];
        let rows = self.fetch(Writing, D::QUERIES.commit, params).await?;
        places(&rows, writes.len())
    }

    async fn history(&self, page: Page) -> Result<Vec<(Arc<str>, Arc<str>)>> {
        let RunId { sequence, job_key } = page.before;
        let limit = page.limit as i64;
        let (query, params) = match page.among {
            Among::All => (D::QUERIES.history, vec![sequence, job_key, limit]),
            Among::Job(key) => (
                D::QUERIES.history_of_job,
                vec![sequence - i64::from(key >= job_key), key, limit],
            ),
            Among::Marked(Mark(index, mark)) => (
                D::QUERIES.marked[index as usize],
                vec![sequence, job_key, limit, mark.into()],
            ),
        };
        let rows = self.fetch(Read, query, params.into_iter().map(Int)).await?;
        let run = |row: &D::Row| Ok((row.shared(0)?, row.shared(1)?));
        rows.iter().map(run).collect()
    }

    async fn runs_after(&self, run: RunId, limit: usize) -> Result<Vec<(i64, Arc<str>)>> {
        let params = [Int(run.sequence), Int(run.job_key), Int(limit as i64)];
        let rows = self.fetch(Read, D::QUERIES.runs_after, params).await?;
        // Bytes that are not text are damage to one run, and must not fail the others.
        let run = |row: &D::Row| Ok((row.int(0)?, row.shared(1).unwrap_or_default()));
        rows.iter().map(run).collect()
    }

    async fn snapshot(&self, page: usize) -> Result<Snapshot<'_>> {
        snapshot::take(self, page).await
    }

    async fn whole_rows(&self, before: RunId, limit: usize) -> Result<Vec<WholeRow>> {
        let params = [before.sequence, before.job_key, limit as i64].map(Int);
        let whole = |row: &D::Row| {
            let (sequence, job_key) = (row.int(2)?, row.int(3)?);
            let (job, body) = (row.shared(0)?, row.shared(1).unwrap_or_default());
            Ok((
                RunId { sequence, job_key },
                job,
                body,
                row.blob(4)?.unwrap_or_default(),
            ))
        };
        self.fetch(Read, D::QUERIES.whole_rows, params)
            .await?
            .iter()
            .map(whole)
            .collect()
    }

    async fn chunk_store(&self) -> Result<&dyn ChunkStore> {
        Ok(self)
    }

    async fn output(&self, run: RunId) -> Result<Option<Vec<u8>>> {
        let params = [Int(run.sequence), Int(run.job_key)];
        let rows = self.fetch(Read, D::QUERIES.output, params).await?;
        let output = |row: &D::Row| Ok(row.blob(0)?.unwrap_or_default());
        rows.first().map(output).transpose()
    }

    async fn prune(&self, before: Timestamp, limit: usize) -> Result<usize> {
        let mut pruned = 0;
        for (first, zero) in [(i64::MIN, 0), (TASK_RUNS, TASK_RUNS)] {
            let ids = [Int(first), Int(zero + before.as_microsecond())];
            let params = [micros(before), Int((limit - pruned) as i64)]
                .into_iter()
                .chain(ids);
            pruned += only(&self.fetch(Writing, D::QUERIES.prune, params).await?)?.int(0)? as usize;
        }
        Ok(pruned)
    }

    async fn prune_jobs(&self, job_keys: &[i64], before: Timestamp, limit: usize) -> Result<usize> {
        let job_keys = Table(vec![Ints(job_keys.iter().copied().map(Some).collect())]);
        let params = [micros(before), Int(limit as i64), job_keys];
        let rows = self.fetch(Writing, D::QUERIES.prune_jobs, params).await?;
        Ok(only(&rows)?.int(0)? as usize)
    }
}
