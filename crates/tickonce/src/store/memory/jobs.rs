use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use jiff::Timestamp;

use super::Clock;
use super::history::History;
use super::records::{Kept, Records};
use crate::store::{
    Announcement, Flags, Head, InLine, JobStore, Kind, Listeners, Page, Select, Stored, Stretch,
    Timed, Write,
};
use crate::{Result, RunId, locked};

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
            self.history.write(&write.name, row.clone());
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
        Ok(locked(&self.tables).history.page(page))
    }

    async fn runs_after(&self, run: RunId, limit: usize) -> Result<Vec<(i64, Arc<str>)>> {
        Ok(locked(&self.tables).history.after(run, limit))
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
