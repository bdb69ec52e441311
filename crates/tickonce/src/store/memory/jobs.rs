use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::sync::watch;

use super::Clock;
use crate::store::{Head, JobStore, Kind, Page, Row, Select, Stored, Timed, Write};
use crate::{Result, RunId, locked};

/// The oldest runs go when the history takes more than this.
const HISTORY_BYTES: usize = 64 << 20;

pub(super) struct Jobs {
    clock: Clock,
    writes: watch::Sender<u64>,
    tables: Mutex<Tables>,
}

#[derive(Default)]
struct Tables {
    records: BTreeMap<Kind, BTreeMap<Arc<str>, (Head, Stored)>>,
    runs: BTreeMap<RunId, (Arc<str>, Row)>,
    run_bytes: usize,
}

impl Jobs {
    pub(super) fn new(clock: Clock, writes: watch::Sender<u64>) -> Self {
        Self {
            clock,
            writes,
            tables: Mutex::default(),
        }
    }
}

fn size(row: &Row) -> usize {
    const OVERHEAD: usize = 200;
    OVERHEAD + row.body.len() + row.output.as_ref().map_or(0, |output| output.len())
}

impl Tables {
    fn write(&mut self, kind: Kind, write: &Write) -> bool {
        let records = self.records.entry(kind).or_default();
        let current = records.get(&write.name);
        if current.map(|(head, _)| head.version) != write.expected {
            return false;
        }
        if let Some(body) = &write.body {
            let kept = current.map(|(_, stored)| &stored.spec);
            let stored = Stored {
                name: write.name.clone(),
                version: body.head.version,
                spec: body.spec.as_ref().or(kept).cloned().unwrap_or_default(),
                state: body.state.clone(),
            };
            records.insert(write.name.clone(), (body.head, stored));
        } else {
            records.remove(&write.name);
        }
        for row in &write.history {
            let old = self.remove_run(row.id);
            let mut row = row.clone();
            row.output = row.output.or(old.and_then(|old| old.output));
            self.run_bytes += size(&row);
            self.runs.insert(row.id, (write.name.clone(), row));
        }
        while self.run_bytes > HISTORY_BYTES
            && let Some((_, (_, oldest))) = self.runs.pop_first()
        {
            self.run_bytes -= size(&oldest);
        }
        true
    }

    fn remove_run(&mut self, id: RunId) -> Option<Row> {
        let (_, row) = self.runs.remove(&id)?;
        self.run_bytes -= size(&row);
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
        let mut heads: Vec<_> = (tables.records.entry(kind).or_default().iter())
            .filter(|(_, (head, _))| head.wake.is_some_and(|wake| wake <= until))
            .map(|(name, (head, _))| (name.clone(), *head))
            .collect();
        heads.sort_by_key(|(_, head)| head.wake);
        heads.truncate(limit);
        Ok(((self.clock)(), heads))
    }

    async fn heads(&self, kind: Kind, after: &str, limit: usize) -> Result<Vec<(Arc<str>, Head)>> {
        let mut tables = locked(&self.tables);
        let records = tables.records.entry(kind).or_default();
        let page = records.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
        Ok(page
            .take(limit)
            .map(|(name, (head, _))| (name.clone(), *head))
            .collect())
    }

    async fn load(&self, kind: Kind, select: Select<'_>) -> Result<Timed<Vec<Stored>>> {
        let mut tables = locked(&self.tables);
        let records = &*tables.records.entry(kind).or_default();
        let found = match select {
            Select::Names(names) => (names.iter())
                .filter_map(|name| Some(records.get(name)?.1.clone()))
                .collect(),
            Select::Page { after, limit } => records
                .range::<str, _>((Bound::Excluded(after), Bound::Unbounded))
                .take(limit)
                .map(|(_, (_, stored))| stored.clone())
                .collect(),
        };
        Ok(((self.clock)(), found))
    }

    async fn commit(&self, kind: Kind, writes: &[Write]) -> Result<Vec<bool>> {
        let mut tables = locked(&self.tables);
        let applied = writes.iter().map(|write| tables.write(kind, write));
        let applied = applied.collect();
        self.writes.send_modify(|count| *count += 1);
        Ok(applied)
    }

    async fn history(&self, page: Page) -> Result<Vec<(Arc<str>, Arc<str>)>> {
        Ok((locked(&self.tables).runs.range(..page.before).rev())
            .filter(|(id, _)| page.job_key.is_none_or(|key| key == id.job_key))
            .take(page.limit)
            .map(|(_, (job, row))| (job.clone(), row.body.clone()))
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
}
