use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use jiff::Timestamp;

use super::Clock;
use super::records::{Kept, Records};
use crate::store::{
    Announcement, Flags, Head, JobStore, Kind, Listeners, Page, Row, Select, Stored, Timed, Write,
};
use crate::{Result, RunId, locked};

/// The oldest runs go when the history takes more than this.
const HISTORY_BYTES: usize = 64 << 20;

pub(super) struct Jobs {
    clock: Clock,
    listeners: Arc<Listeners>,
    tables: Mutex<Tables>,
}

#[derive(Default)]
struct Tables {
    records: BTreeMap<Kind, Records>,
    runs: BTreeMap<RunId, (Arc<str>, Row)>,
    /// Each run's job key and sequence. It is built when jobs are first pruned
    /// one by one, so that until then a firing does not pay for it.
    runs_by_job: Option<BTreeSet<(i64, i64)>>,
    run_bytes: usize,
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

fn size(row: &Row) -> usize {
    const OVERHEAD: usize = 200;
    OVERHEAD + row.body.weight() + row.output.as_ref().map_or(0, |output| output.len())
}

fn by_job(id: &RunId) -> (i64, i64) {
    (id.job_key, id.sequence)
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
            let (_, row) = match self.runs.entry(row.id) {
                btree_map::Entry::Vacant(new) => {
                    if let Some(index) = &mut self.runs_by_job {
                        index.insert(by_job(&row.id));
                    }
                    new.insert((write.name.clone(), row.clone()))
                }
                btree_map::Entry::Occupied(old) => {
                    let kept = old.into_mut();
                    self.run_bytes -= size(&kept.1);
                    let old = std::mem::replace(&mut kept.1, row.clone());
                    kept.1.output = kept.1.output.take().or(old.output);
                    kept
                }
            };
            self.run_bytes += size(row);
        }
        while self.run_bytes > HISTORY_BYTES
            && let Some((&oldest, _)) = self.runs.first_key_value()
        {
            self.remove_run(oldest);
        }
        true
    }

    fn remove_run(&mut self, id: RunId) -> Option<Row> {
        let (_, row) = self.runs.remove(&id)?;
        self.run_bytes -= size(&row);
        if let Some(index) = &mut self.runs_by_job {
            index.remove(&by_job(&id));
        }
        Some(row)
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
        Ok((locked(&self.tables).runs.range(..page.before).rev())
            .filter(|(id, _)| page.job_key.is_none_or(|key| key == id.job_key))
            .take(page.limit)
            .map(|(_, (job, row))| (job.clone(), row.body.encode()))
            .collect())
    }

    async fn output(&self, run: RunId) -> Result<Option<Vec<u8>>> {
        let tables = locked(&self.tables);
        let row = tables.runs.get(&run);
        Ok(row.map(|(_, row)| row.output.as_deref().unwrap_or_default().to_vec()))
    }

    async fn prune(&self, before: Timestamp, limit: usize) -> Result<usize> {
        let mut tables = locked(&self.tables);
        let old: Vec<RunId> = (tables.runs.iter())
            .take_while(|(id, _)| id.sequence < before.as_microsecond())
            .filter(|(_, (_, row))| row.finished.is_some_and(|finished| finished < before))
            .map(|(id, _)| *id)
            .take(limit)
            .collect();
        for id in &old {
            tables.remove_run(*id);
        }
        Ok(old.len())
    }

    async fn prune_jobs(&self, job_keys: &[i64], before: Timestamp, limit: usize) -> Result<usize> {
        let tables = &mut *locked(&self.tables);
        let runs = &tables.runs;
        let index = (tables.runs_by_job).get_or_insert_with(|| runs.keys().map(by_job).collect());
        let old: Vec<RunId> = (job_keys.iter())
            .flat_map(|&key| index.range((key, i64::MIN)..(key, before.as_microsecond())))
            .map(|&(job_key, sequence)| RunId { sequence, job_key })
            .filter(|id| {
                runs[id]
                    .1
                    .finished
                    .is_some_and(|finished| finished < before)
            })
            .take(limit)
            .collect();
        for id in &old {
            tables.remove_run(*id);
        }
        Ok(old.len())
    }
}
