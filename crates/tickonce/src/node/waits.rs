//! What a due job may have to wait for, other than a worker, and the parts that get it.

use std::sync::Arc;

use super::backlogs::{self, Backlogs};
use super::calls::Calls;
use super::gates::Gates;
use super::jobs::Jobs;
use super::lanes::{Lanes, Permit};
use super::lock_lines::LockLines;
use super::locking::Awaited;
use super::parents::Parents;
use super::roster::Roster;
use super::settings::Settings;
use crate::cluster::links::Parent;
use crate::host::Moment;
use crate::job::{Group, Record};
use crate::{Lane, Name, Result};

pub(super) struct Waits {
    pub(super) lanes: Lanes,
    pub(super) gates: Gates,
    pub(super) lock_lines: LockLines,
    pub(super) parents: Parents,
    pub(super) backlogs: Backlogs,
}

/// How a call of one of these parts ended.
pub(super) enum Answer {
    Parents(Vec<Name>, Result<Vec<Parent>>),
    Backlog(Name, Box<backlogs::Reading>, Result<backlogs::Rows>),
    /// With the lane's index.
    Permit(usize, Result<Option<Permit>>),
    /// A job, the sequence of its run that waited, and the lock.
    Lock(Name, i64, Option<Box<Awaited>>),
}

/// What a job's waiting runs need of this node.
pub(super) struct Needs {
    pub(super) record: Arc<Record>,
    /// The group of each live run that needs a pass.
    pub(super) passes: Vec<Group>,
    pub(super) backlog: BacklogNeed,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum BacklogNeed {
    None,
    Read,
    /// The rows that have been read are yet to be admitted.
    Admitting,
}

impl Waits {
    pub(super) fn new(lanes: &[Lane], settings: &Settings) -> Self {
        Self {
            lanes: Lanes::new(lanes.iter(), settings),
            gates: Gates::new(settings),
            lock_lines: LockLines::new(settings.poll_interval()),
            parents: Parents::default(),
            backlogs: Backlogs::default(),
        }
    }

    /// Whether the node holds something for a run that it has yet to claim, and so keeps others waiting.
    pub(super) fn holds_grants(&self) -> bool {
        self.lanes.has_permits() || self.lock_lines.has_grants() || self.gates.has_passes()
    }

    /// Whether a job's run could have its permit or pass, if there were a worker.
    pub(super) fn has_runs_to_start(&self) -> bool {
        self.lanes.has_runs_to_start() || self.gates.crowded_out().any(|handler| handler.is_none())
    }

    /// Gives back the locks and passes that no run has taken in time.
    pub(super) fn expire(&mut self, jobs: &mut Jobs, now: Moment) {
        self.lock_lines.give_back(now);
        for name in self.gates.expire(|name| jobs.is_in_call(name), now) {
            jobs.wake(&name);
        }
    }

    /// Asks for the passes that a job's runs need, and for the next rows of its backlog. Gives the groups of those runs.
    pub(super) fn ask(&mut self, name: &Name, needs: Option<Needs>) -> Vec<Group> {
        for (name, group) in self.gates.take_spent() {
            self.backlogs.on_spent(&name, group);
        }
        let Some(Needs {
            record,
            passes,
            backlog,
        }) = needs
        else {
            self.backlogs.forget(name);
            return Vec::new();
        };
        for group in &passes {
            let count = passes.iter().filter(|other| *other == group).count();
            self.gates.ask(name, record.terms(), *group, count);
        }
        match backlog {
            BacklogNeed::Read => self
                .backlogs
                .follow(name, &record, &passes, &mut self.gates),
            BacklogNeed::Admitting => {}
            BacklogNeed::None => self.backlogs.forget(name),
        }
        passes
    }

    /// Reads the parents and backlogs that are wanted.
    pub(super) fn send(&mut self, calls: &mut Calls, now: Moment) {
        self.parents.send(calls, now);
        self.backlogs.send(calls, now);
    }

    /// Wakes the jobs for which the answer has brought something.
    pub(super) fn on_answer(
        &mut self,
        answer: Answer,
        calls: &mut Calls,
        (roster, jobs): (&Roster, &mut Jobs),
        now: Moment,
    ) {
        match answer {
            Answer::Parents(names, read) => {
                (self.parents).on_answer(names, calls.after_read(read), jobs, roster);
            }
            Answer::Backlog(name, reading, rows) => {
                (self.backlogs).on_answer(&name, *reading, calls.after_read(rows), jobs);
            }
            Answer::Permit(lane, permit) => {
                let permit = calls.after_write(permit).flatten();
                self.lanes.on_answer(lane, permit, jobs, now);
            }
            Answer::Lock(name, sequence, lock) => {
                let lock = lock.map(|lock| *lock);
                if let Some(free) = self.lock_lines.on_answer(&name, sequence, lock, now) {
                    jobs.push(&name, free);
                }
            }
        }
    }

    pub(super) fn next_wake(&self, began: Moment) -> Option<Moment> {
        let wakes = [
            self.lanes.next_wake(began),
            self.gates.next_wake(),
            self.lock_lines.next_wake(),
        ];
        wakes.into_iter().flatten().min()
    }
}
