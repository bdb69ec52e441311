use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;

use super::Clock;
use super::history::History;
use super::records::{Kept, Records};
use crate::store::{
    Among, Announcement, Chunk, ChunkStore, Flags, Head, InLine, JobStore, Kind, Listeners, Page,
    Row, Select, Snapshot, Stored, Stretch, Timed, WholeRow, Write,
};
use crate::{Name, Result, RunId, locked};

pub(super) struct Jobs {
    clock: Clock,
    listeners: Arc<Listeners>,
    tables: Mutex<Tables>,
}

#[derive(Default)]
struct Tables {
    records: BTreeMap<Kind, Records>,
    history: History,
}

impl Jobs {
    pub(super) fn new(clock: Clock, listeners: Arc<Listeners>) -> Self {
        Self {
            clock,
            listeners,
            tables: Mutex::default(),
        }
    }
}

fn announcement(write: &Write) -> Announcement {
    let deleted = Head {
        version: 0,
        wake: None,
        route: 0,
        flags: Flags::Tombstone,
    };
    Announcement::Job(
        write.name.clone(),
        write.body.as_ref().map_or(deleted, |body| body.head),
    )
}

impl Tables {
    fn of(&mut self, kind: Kind) -> &mut Records {
        self.records.entry(kind).or_default()
    }

    fn write(&mut self, kind: Kind, write: &Write) -> bool {
        if !self.of(kind).write(write) {
            return false;
        }
        for row in &write.history {
            self.history.write(row.job(write), row.clone());
        }
        true
    }
}

#[async_trait]
impl JobStore for Jobs {
    async fn poll(
        &self,
        kind: Kind,
        until: Timestamp,
        limit: usize,
    ) -> Result<Timed<Vec<(Arc<str>, Head)>>> {
        let mut tables = locked(&self.tables);
        let due =
            (tables.of(kind).all()).filter(|kept| kept.wake().is_some_and(|wake| wake <= until));
        let mut heads = Vec::from_iter(due.map(Kept::head));
        heads.sort_unstable_by(|a, b| (a.1.wake, &a.0).cmp(&(b.1.wake, &b.0)));
        heads.truncate(limit);
        Ok(((self.clock)(), heads))
    }

    async fn scan(&self, stretches: &[(Stretch, usize)]) -> Result<Vec<Vec<InLine>>> {
        let mut tables = locked(&self.tables);
        let records = &*tables.of(Kind::Job);
        let scan =
            |(stretch, limit): &(Stretch, usize)| records.within(stretch).take(*limit).collect();
        Ok(stretches.iter().map(scan).collect())
    }

    async fn count(&self, stretch: &Stretch, most: usize) -> Result<usize> {
        Ok(locked(&self.tables)
            .of(Kind::Job)
            .within(stretch)
            .take(most)
            .count())
    }

    async fn heads(&self, kind: Kind, after: &str, limit: usize) -> Result<Vec<(Arc<str>, Head)>> {
        let mut tables = locked(&self.tables);
        Ok(tables
            .of(kind)
            .after(after)
            .take(limit)
            .map(Kept::head)
            .collect())
    }

    async fn load(&self, kind: Kind, select: Select<'_>) -> Result<Timed<Vec<Stored>>> {
        let mut tables = locked(&self.tables);
        let records = tables.of(kind);
        let found = match select {
            Select::Names(names) => (names.iter())
                .filter_map(|name| records.get(name))
                .map(Kept::stored)
                .collect(),
            Select::Page { after, limit } => {
                records.after(after).take(limit).map(Kept::stored).collect()
            }
        };
        Ok(((self.clock)(), found))
    }

    async fn commit(&self, kind: Kind, writes: &[Write]) -> Result<Vec<bool>> {
        let mut tables = locked(&self.tables);
        let applied = writes.iter().map(|write| tables.write(kind, write));
        let applied = Vec::from_iter(applied);
        let changes = writes.iter().zip(&applied).filter(|(_, applied)| **applied);
        match kind {
            Kind::Job => self
                .listeners
                .tell(changes.map(|(write, _)| announcement(write))),
            Kind::Node => self.listeners.tell([Announcement::Poll].into_iter()),
            Kind::Subscriber | Kind::Document => {}
        }
        Ok(applied)
    }

    async fn history(&self, page: Page) -> Result<Vec<(Arc<str>, Arc<str>)>> {
        let run = |(job, row): &(Name, Row)| (job.clone(), row.body.encode());
        Ok(locked(&self.tables)
            .history
            .page(page)
            .into_iter()
            .map(run)
            .collect())
    }

    async fn runs_after(&self, run: RunId, limit: usize) -> Result<Vec<(i64, Arc<str>)>> {
        Ok(locked(&self.tables).history.after(run, limit))
    }

    async fn snapshot(&self, page: usize) -> Result<Snapshot<'_>> {
        let records = Vec::from_iter(locked(&self.tables).of(Kind::Job).all().map(Kept::stored));
        Ok(Snapshot {
            time: (self.clock)(),
            inbox: Vec::new(),
            pages: stream::iter(records).chunks(page).map(Ok).boxed(),
        })
    }

    async fn whole_rows(&self, before: RunId, limit: usize) -> Result<Vec<WholeRow>> {
        let (among, tables) = (Among::All, locked(&self.tables));
        let whole = |(job, row): &(Name, Row)| {
            let output = row.output.as_deref().unwrap_or_default();
            (row.id, job.clone(), row.body.encode(), output.to_vec())
        };
        Ok(tables
            .history
            .page(Page {
                among,
                before,
                limit,
            })
            .into_iter()
            .map(whole)
            .collect())
    }

    async fn chunk_store(&self) -> Result<&dyn ChunkStore> {
        Ok(self)
    }

    async fn output(&self, run: RunId) -> Result<Option<Vec<u8>>> {
        let tables = locked(&self.tables);
        let row = tables.history.get(run);
        Ok(row.map(|row| row.output.as_deref().unwrap_or_default().to_vec()))
    }

    async fn prune(&self, before: Timestamp, limit: usize) -> Result<usize> {
        Ok(locked(&self.tables).history.prune(before, limit))
    }

    async fn prune_jobs(&self, job_keys: &[i64], before: Timestamp, limit: usize) -> Result<usize> {
        let history = &mut locked(&self.tables).history;
        Ok(history.prune_jobs(job_keys, before, limit))
    }
}

#[async_trait]
impl ChunkStore for Jobs {
    async fn append(&self, chunks: &[Chunk]) -> Result<()> {
        let history = &mut locked(&self.tables).history;
        for chunk in chunks {
            if history.get(chunk.run).is_some() {
                history.chunks.put(chunk);
            }
        }
        Ok(())
    }

    async fn chunks(&self, run: RunId, position: i64, limit: usize) -> Result<Vec<Chunk>> {
        let tables = locked(&self.tables);
        let later = tables
            .history
            .chunks
            .of(run)
            .filter(|chunk| chunk.end > position);
        Ok(later.take(limit).cloned().collect())
    }

    async fn end_of(&self, run: RunId) -> Result<i64> {
        let tables = locked(&self.tables);
        Ok(tables
            .history
            .chunks
            .of(run)
            .map(|chunk| chunk.end)
            .max()
            .unwrap_or(0))
    }

    async fn sizes(
        &self,
        owner: i64,
        before: (RunId, i64),
        limit: usize,
    ) -> Result<Vec<(RunId, i64, i64)>> {
        let tables = locked(&self.tables);
        let older = (tables.history.chunks.newest_of(owner))
            .filter(|chunk| (chunk.run, chunk.place) < before);
        Ok(older
            .take(limit)
            .map(|chunk| (chunk.run, chunk.place, chunk.size()))
            .collect())
    }

    async fn discard(&self, runs: &[RunId]) -> Result<()> {
        let chunks = &mut locked(&self.tables).history.chunks;
        runs.iter().for_each(|run| chunks.discard(*run));
        Ok(())
    }
}
