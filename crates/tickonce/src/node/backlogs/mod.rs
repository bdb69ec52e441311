//! Reads the next runs of the backlogs that this node works off.
//!
//! One reading of a job is on its way at a time. Its record ignores one that is out of date.

mod groups;

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::{Calls, Reply};
use super::gates::Gates;
use super::jobs::Jobs;
use super::waits::Answer;
use crate::host::Moment;
use crate::job::{Admission, Entry, Event, Group, Record, Sealed, Wanted};
use crate::store::codec;
use crate::{Name, Result, RunId, Store};
use groups::Groups;

/// So that backlogs leave the store's connections to commits and polls.
const READINGS_AT_ONCE: usize = 2;
/// How many rows are read at a time, to learn their groups.
const INDEXED_AT_ONCE: usize = 500;

/// Each row's sequence, and the row unless it is damaged.
pub(super) type Rows = Vec<(i64, Option<Entry>)>;

/// What is read of a backlog.
pub(super) enum Reading {
    /// The first rows, to admit them.
    First(Wanted),
    /// The rows after this sequence, to learn their groups.
    Groups(Wanted, i64),
    /// These rows, to admit them.
    Picked(Wanted, Vec<i64>),
}

#[derive(Default)]
pub(super) struct Backlogs {
    wanted: FxHashMap<Name, Reading>,
    /// Those that are wanted, in turn. It may have some that no longer are.
    line: VecDeque<Name>,
    reading: FxHashSet<Name>,
    groups: FxHashMap<Name, Groups>,
}

impl Backlogs {
    /// This node has no backlog of the job to work off.
    pub(super) fn forget(&mut self, name: &Name) {
        self.wanted.remove(name);
        self.groups.remove(name);
    }

    /// Whether a pass that the job's live runs do not need may be for a row.
    pub(super) fn needs_passes(&self, name: &str) -> bool {
        self.groups.contains_key(name)
    }

    /// Works off the record's backlog. `live` has the group of each live run that needs a pass.
    pub(super) fn follow(
        &mut self,
        name: &Name,
        record: &Record,
        live: &[Group],
        gates: &mut Gates,
    ) {
        // A job is planned again when its reading is answered, and then says what it still wants.
        if self.reading.contains(name) {
            return;
        }
        let reading = match record.wanted_from_backlog() {
            Some(wanted) if wanted.is_grouped => self.by_group(name, (record, wanted), live, gates),
            wanted => {
                self.groups.remove(name);
                wanted.map(Reading::First)
            }
        };
        match reading {
            Some(reading) => {
                let is_new = self.wanted.insert(name.clone(), reading).is_none();
                self.line.extend(is_new.then(|| name.clone()));
            }
            None => drop(self.wanted.remove(name)),
        }
    }

    fn by_group(
        &mut self,
        name: &Name,
        (record, wanted): (&Record, Wanted),
        live: &[Group],
        gates: &mut Gates,
    ) -> Option<Reading> {
        let new = || Groups::new(record.spec(), &wanted);
        let groups = self.groups.entry(name.clone()).or_insert_with(new);
        if !groups.follow(record.spec(), &wanted) {
            *groups = new();
        }
        groups.ask(name, record, (wanted.limit, live), gates);
        let mut live = live.to_vec();
        let is_spare = |pass: &Group| {
            live.iter()
                .position(|run| run == pass)
                .map(|at| live.swap_remove(at))
                .is_none()
        };
        let picked = groups.pick(
            gates.passes(name, record.terms()).filter(is_spare),
            wanted.limit,
        );
        if !picked.is_empty() || groups.clear_until(&[]) >= wanted.until {
            Some(Reading::Picked(wanted, picked))
        } else {
            (groups.read_until < wanted.until).then_some(Reading::Groups(wanted, groups.read_until))
        }
    }

    /// This node's `change` has been applied.
    pub(super) fn on_stored(&mut self, name: &Name, change: &Sealed) {
        if let Some(groups) = self.groups.get_mut(name) {
            let live = change
                .history
                .iter()
                .filter(|(run, _)| !run.is_in_backlog());
            live.for_each(|(run, _)| groups.remove(run.sequence));
        }
    }

    /// A pass for this group has gone, and not always to the row that asked for it.
    pub(super) fn on_spent(&mut self, name: &Name, group: Group) {
        if let Some(groups) = self.groups.get_mut(name) {
            groups.ask_again(group);
        }
    }

    pub(super) fn send(&mut self, calls: &mut Calls, now: Moment) {
        while self.reading.len() < READINGS_AT_ONCE
            && now >= calls.next_read()
            && let Some(name) = self.line.pop_front()
        {
            if let Some(reading) = self.wanted.remove(&name) {
                self.reading.insert(name.clone());
                calls.spawn(|store| async move {
                    let rows = reading.send(&store).await;
                    Reply::Wait(Answer::Backlog(name, Box::new(reading), rows))
                });
            }
        }
    }

    pub(super) fn on_answer(
        &mut self,
        name: &Name,
        reading: Reading,
        rows: Option<Rows>,
        jobs: &mut Jobs,
    ) {
        self.reading.remove(name);
        let mut admit = |wanted, rows, clear_until| {
            jobs.push(
                name,
                Event::Admit(
                    Admission {
                        wanted,
                        rows,
                        clear_until,
                    }
                    .into(),
                ),
            )
        };
        match (reading, rows, self.groups.get_mut(name)) {
            (Reading::First(wanted), Some(rows), _) => admit(wanted, rows, None),
            (Reading::Groups(wanted, _), Some(rows), Some(groups)) => {
                let last = rows.get(INDEXED_AT_ONCE - 1).map(|row| row.0);
                groups.add(
                    &rows,
                    last.map_or(wanted.until, |last| last.min(wanted.until)),
                );
            }
            (Reading::Picked(wanted, picked), Some(mut rows), Some(groups)) => {
                rows.retain(|(sequence, run)| {
                    picked.contains(sequence) && run.as_ref().is_some_and(Entry::is_in_backlog)
                });
                for gone in picked
                    .iter()
                    .filter(|row| rows.iter().all(|found| found.0 != **row))
                {
                    groups.remove(*gone);
                }
                admit(wanted, rows, Some(groups.clear_until(&picked)));
            }
            _ => {}
        }
        jobs.wake(name);
    }
}

impl Reading {
    async fn send(&self, store: &Store) -> Result<Rows> {
        let read = async |job: &str, after, limit| -> Result<Rows> {
            let rows = store
                .call(store.jobs().runs_after(RunId::new(job, after), limit))
                .await?;
            let decode = |(sequence, body): (i64, Arc<str>)| (sequence, codec::entry(&body).ok());
            Ok(rows.into_iter().map(decode).collect())
        };
        match self {
            Self::First(wanted) => read(&wanted.job, wanted.after, wanted.limit).await,
            Self::Groups(wanted, after) => read(&wanted.job, *after, INDEXED_AT_ONCE).await,
            Self::Picked(wanted, picked) => {
                let mut rows = Vec::new();
                for sequence in picked {
                    rows.append(&mut read(&wanted.job, sequence - 1, 1).await?);
                }
                // A row that is missing has been answered with the next.
                rows.dedup_by_key(|row| row.0);
                Ok(rows)
            }
        }
    }
}
