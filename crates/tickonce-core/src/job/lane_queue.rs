//! The order in which jobs wait for a lane, and which run goes when too many do.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::{Entry, Record};

/// A job's turn: by priority, then by the due time and sequence of its next run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    priority: Reverse<i32>,
    due: Timestamp,
    pub sequence: i64,
    pub job: Arc<str>,
}

#[derive(Clone, Copy, Debug)]
struct Waiter {
    as_owner: bool,
    /// Its run is to be resumed. The work goes on elsewhere, so it cannot be turned away.
    has_begun: bool,
}

/// Which run a full queue turns away.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shed {
    Newest,
    Oldest,
}

/// One node's queue for one lane.
#[derive(Debug, Default)]
pub struct LaneQueue(BTreeMap<Turn, Waiter>);

impl LaneQueue {
    /// A node that does not own the job may start its run, but not turn it away.
    pub fn join(&mut self, record: &Record, run: &Entry, as_owner: bool) -> Turn {
        let turn = Turn {
            priority: Reverse(record.terms().priority),
            due: run.due,
            sequence: run.sequence,
            job: record.terms().name.clone(),
        };
        let has_begun = run.has_begun();
        self.0.insert(
            turn.clone(),
            Waiter {
                as_owner,
                has_begun,
            },
        );
        turn
    }

    pub fn leave(&mut self, turn: &Turn) {
        self.0.remove(turn);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the node owns the job that is first in line.
    pub fn owns_first(&self) -> Option<bool> {
        Some(self.0.first_key_value()?.1.as_owner)
    }

    pub fn pop_first(&mut self) -> Option<Turn> {
        Some(self.0.pop_first()?.0)
    }

    /// Takes out the runs that are more than `room`. Of those that were due together, the lowest priority goes.
    pub fn shed(&mut self, room: usize, rule: Shed) -> Vec<Turn> {
        if self.0.len() <= room {
            return Vec::new();
        }
        let ours = self
            .0
            .iter()
            .filter(|(_, waiter)| waiter.as_owner && !waiter.has_begun);
        let mut turns = Vec::from_iter(ours.map(|(turn, _)| turn));
        if turns.len() <= room {
            return Vec::new();
        }
        match rule {
            Shed::Oldest => {
                turns.sort_by_key(|turn| (turn.due, Reverse(turn.priority), turn.sequence))
            }
            Shed::Newest => {
                turns.sort_by_key(|turn| Reverse((turn.due, turn.priority, turn.sequence)))
            }
        }
        let shed = Vec::from_iter(turns[..turns.len() - room].iter().copied().cloned());
        shed.iter().for_each(|turn| self.leave(turn));
        shed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::{Cause, Spec};
    use crate::{Job, Schedule};

    /// Each with its name, its priority, the second at which it is due, and whether it is owned.
    fn queue(jobs: &[(&str, i32, i64, bool)]) -> LaneQueue {
        let mut queue = LaneQueue::default();
        for &(name, priority, second, as_owner) in jobs {
            let due = Timestamp::from_second(second).unwrap();
            let job = Job::new(name, Schedule::on_demand()).priority(priority);
            queue.join(
                &Record::new(Spec::new(job), due),
                &Entry::pending(Cause::Schedule, due),
                as_owner,
            );
        }
        queue
    }

    fn names(turns: impl IntoIterator<Item = Turn>) -> Vec<String> {
        turns.into_iter().map(|turn| turn.job.to_string()).collect()
    }

    const JOBS: [(&str, i32, i64, bool); 4] = [
        ("old", 0, 1, true),
        ("low", -1, 2, true),
        ("high", 5, 2, true),
        ("theirs", 0, 3, false),
    ];

    #[test]
    fn priority_goes_first_and_then_the_due_time() {
        let mut queue = queue(&JOBS);
        assert_eq!(
            names(std::iter::from_fn(|| queue.pop_first())),
            ["high", "old", "theirs", "low"]
        );
    }

    #[test]
    fn a_full_queue_sheds_only_its_own_jobs_and_the_lowest_priority_first() {
        assert_eq!(names(queue(&JOBS).shed(1, Shed::Newest)), ["low", "high"]);
        assert_eq!(names(queue(&JOBS).shed(1, Shed::Oldest)), ["old", "low"]);
        assert_eq!(queue(&JOBS).shed(3, Shed::Oldest), []);
    }
}
