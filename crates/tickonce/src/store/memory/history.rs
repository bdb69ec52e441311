//! The runs of all jobs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::chunks::Chunks;
use crate::job::TASK_RUNS;
use crate::store::{Among, Page, Row};
use crate::{Name, RunId};

/// The oldest runs go when those that have ended take more than this.
const ENDED_BYTES: usize = 64 << 20;
const FIRST_OF_TASKS: RunId = RunId {
    sequence: TASK_RUNS,
    job_key: i64::MIN,
};

#[derive(Default)]
pub(super) struct History {
    /// These are never dropped: a backlog is nowhere else.
    open: BTreeMap<RunId, (Name, Row)>,
    ended: BTreeMap<RunId, (Name, Row)>,
    ended_bytes: usize,
    pub(super) chunks: Chunks,
    /// Each run's job key and sequence. It is built when it is first needed, so that until then a firing does not pay for it.
    by_job: Option<BTreeSet<(i64, i64)>>,
}

fn size(row: &Row) -> usize {
    // The nodes of a tree that grows at one end are half full.
    const OVERHEAD: usize = 2 * size_of::<(RunId, Name, Row)>();
    OVERHEAD + row.body.weight() + row.output.as_ref().map_or(0, |output| output.len())
}

fn by_job(id: &RunId) -> (i64, i64) {
    (id.job_key, id.sequence)
}

impl History {
    pub(super) fn get(&self, id: RunId) -> Option<&Row> {
        Some(&self.ended.get(&id).or_else(|| self.open.get(&id))?.1)
    }

    pub(super) fn write(&mut self, job: &Name, mut row: Row) {
        let (id, mut job) = (row.id, job.clone());
        if let Some((name, old)) = self.open.remove(&id).or_else(|| self.take_ended(id)) {
            (job, row.output) = (name, row.output.or(old.output));
        } else if let Some(index) = &mut self.by_job {
            index.insert(by_job(&id));
        }
        if row.finished.is_none() {
            self.open.insert(id, (job, row));
            return;
        }
        self.ended_bytes += size(&row);
        self.ended.insert(id, (job, row));
        while self.ended_bytes > ENDED_BYTES
            && let Some(oldest) = self.oldest_ended()
        {
            self.remove(oldest);
        }
    }

    fn oldest_ended(&self) -> Option<RunId> {
        let firsts = [
            self.ended.first_key_value(),
            self.ended.range(FIRST_OF_TASKS..).next(),
        ];
        firsts
            .into_iter()
            .flatten()
            .map(|(id, _)| *id)
            .min_by_key(|id| id.micros())
    }

    fn take_ended(&mut self, id: RunId) -> Option<(Name, Row)> {
        (self.ended.remove(&id)).inspect(|(_, row)| self.ended_bytes -= size(row))
    }

    fn remove(&mut self, id: RunId) {
        self.take_ended(id);
        self.chunks.discard(id);
        if let Some(index) = &mut self.by_job {
            index.remove(&by_job(&id));
        }
    }

    fn index(&mut self) -> &BTreeSet<(i64, i64)> {
        let all = || self.open.keys().chain(self.ended.keys());
        (self.by_job).get_or_insert_with(|| all().map(by_job).collect())
    }

    pub(super) fn page(&self, page: Page) -> Vec<&(Name, Row)> {
        let is_wanted = |(id, (_, row)): &(&RunId, &(Name, Row))| match page.among {
            Among::All => true,
            Among::Job(key) => key == id.job_key,
            Among::Marked(mark) => row.marks.has(mark),
        };
        let newest = [&self.open, &self.ended].map(|runs| {
            runs.range(..page.before)
                .rev()
                .filter(is_wanted)
                .take(page.limit)
        });
        let mut runs = Vec::from_iter(newest.into_iter().flatten());
        runs.sort_by_key(|(id, _)| Reverse(**id));
        (runs.into_iter().take(page.limit))
            .map(|(_, run)| run)
            .collect()
    }

    pub(super) fn after(&mut self, run: RunId, limit: usize) -> Vec<(i64, Arc<str>)> {
        let later = (run.job_key, run.sequence.saturating_add(1))..=(run.job_key, i64::MAX);
        let sequences = Vec::from_iter(self.index().range(later).take(limit).map(|id| id.1));
        let body = |sequence| Some((sequence, self.get(RunId { sequence, ..run })?.body.encode()));
        sequences.into_iter().filter_map(body).collect()
    }

    pub(super) fn prune(&mut self, before: Timestamp, limit: usize) -> usize {
        let is_old = |id: &RunId| id.micros() < before.as_microsecond();
        let of_jobs = self
            .ended
            .range(..FIRST_OF_TASKS)
            .map(|(id, _)| *id)
            .take_while(is_old);
        let of_tasks = self
            .ended
            .range(FIRST_OF_TASKS..)
            .map(|(id, _)| *id)
            .take_while(is_old);
        let old = self.ended_before(of_jobs.chain(of_tasks), before, limit);
        old.iter().for_each(|id| self.remove(*id));
        old.len()
    }

    pub(super) fn prune_jobs(
        &mut self,
        job_keys: &[i64],
        before: Timestamp,
        limit: usize,
    ) -> usize {
        self.index();
        let of_job = |&key: &i64| {
            let all = self.by_job.iter();
            all.flat_map(move |index| index.range((key, i64::MIN)..(key, before.as_microsecond())))
        };
        let ids = (job_keys.iter().flat_map(of_job))
            .map(|&(job_key, sequence)| RunId { sequence, job_key });
        let old = self.ended_before(ids, before, limit);
        old.iter().for_each(|id| self.remove(*id));
        old.len()
    }

    fn ended_before(
        &self,
        ids: impl Iterator<Item = RunId>,
        time: Timestamp,
        limit: usize,
    ) -> Vec<RunId> {
        let is_old =
            |id: &RunId| (self.ended.get(id)).is_some_and(|(_, row)| row.finished < Some(time));
        ids.filter(is_old).take(limit).collect()
    }
}
