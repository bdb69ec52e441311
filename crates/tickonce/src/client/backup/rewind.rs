//! A backup reads the runs after their jobs. This puts each run back to how its job's record there has it.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use crate::cluster::links;
use crate::job::{BacklogStretch, Entry, Record, earlier};
use crate::store::{Chunk, Marks, Row, WholeRow, codec};
use crate::{Name, Result, RunId, Store};

/// A run's end can be stored this long after it has happened.
const LATE_OUTCOME: Duration = Duration::from_secs(3600);

pub(super) struct Rewind {
    /// A run that had ended by then is live in no record of the backup.
    settled: Timestamp,
    now: Timestamp,
    /// By the name of their rows, each with when its record was read.
    backlogs: FxHashMap<Name, Vec<(BacklogStretch, Timestamp)>>,
    /// The runs that are to start again, each with how much of its output it had written before.
    pending_again: FxHashMap<RunId, u64>,
}

impl Rewind {
    pub(super) fn new(made: Timestamp, now: Timestamp) -> Self {
        Self {
            settled: earlier(made, LATE_OUTCOME),
            now,
            backlogs: FxHashMap::default(),
            pending_again: FxHashMap::default(),
        }
    }

    pub(super) fn note(&mut self, record: &Record, read: Timestamp) {
        for stretch in record.backlog_stretches() {
            self.backlogs
                .entry(stretch.job().clone())
                .or_default()
                .push((stretch, read));
        }
    }

    /// The jobs have been stored.
    pub(super) async fn rows(&mut self, store: &Store, rows: &[WholeRow]) -> Result<Vec<Row>> {
        let runs = Vec::from_iter(rows.iter().map(|row| (row, codec::entry(&row.2).ok())));
        let may_be_live = |run: &Entry| run.finished().is_none_or(|end| end >= self.settled);
        let recent = runs
            .iter()
            .filter(|(_, run)| run.as_ref().is_some_and(may_be_live));
        let names = Vec::from_iter(BTreeSet::from_iter(recent.map(|(row, _)| row.1.clone())));
        let records = links::records(store, &names).await?;
        let records =
            FxHashMap::from_iter(records.iter().map(|record| (&record.terms().name, record)));
        let row = |((id, job, body, output), read): (&WholeRow, Option<Entry>)| {
            let rewound = read
                .as_ref()
                .and_then(|run| self.as_it_was(job, run, records.get(job).copied()));
            let rewound = rewound.filter(|run| Some(run) != read.as_ref());
            let pending = rewound.as_ref().filter(|run| !run.has_begun());
            self.pending_again
                .extend(pending.map(|run| (*id, run.written())));
            let run = rewound.as_ref().or(read.as_ref());
            Row {
                id: *id,
                former_job: Some(job.clone()),
                finished: run.map_or(Some(self.now), Entry::finished),
                marks: run.map_or_else(Marks::default, |run| Marks::of(job, run)),
                body: rewound
                    .as_ref()
                    .map_or_else(|| body.clone(), codec::encode)
                    .into(),
                output: (!output.is_empty() && pending.is_none()).then(|| output[..].into()),
            }
        };
        Ok(runs.into_iter().map(row).collect())
    }

    /// `None` for a run that has ended, and that no record waits for. One that has not would never end, so it is closed.
    fn as_it_was(&self, job: &str, run: &Entry, record: Option<&Record>) -> Option<Entry> {
        let live = record.and_then(|record| {
            record
                .live()
                .iter()
                .find(|live| live.sequence == run.sequence)
        });
        let mut stretches = self.backlogs.get(job).into_iter().flatten();
        let waiting = || stretches.find_map(|(stretch, read)| stretch.rewind(run, *read));
        live.cloned().or_else(waiting).or_else(|| {
            let mut open = Some(run).filter(|run| !run.state().is_final())?.clone();
            open.close_as_restored(self.now);
            Some(open)
        })
    }

    /// Not if it is of a start that the record does not know.
    pub(super) fn keeps(&self, chunk: &Chunk) -> bool {
        self.pending_again
            .get(&chunk.run)
            .is_none_or(|written| chunk.end as u64 <= *written)
    }
}
