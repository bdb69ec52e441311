//! Which indexes serve a filter, and whether a run meets it. Pure.
//!
//! Each condition has a *way* through the history: some indexes that together have all its runs. A search
//! reads a page of each way in turn, each from where the last has ended, and is over when any is.
//! So it costs about as much as its rarest condition, without knowing which that is.

use std::collections::BTreeMap;

use crate::client::RunFilter;
use crate::job::{TASK_RUNS, task};
use crate::store::{Among, Mark};
use crate::{Name, Run, RunId, RunState};

/// With more indexes than this in a way, the runs are so many that reading all is quicker.
const MOST_INDEXES: usize = 200;
/// One of each that has a mark of its own.
const STATES: [RunState; 9] = {
    use RunState::*;
    [
        Pending,
        Stuck,
        Succeeded,
        Failed,
        TimedOut,
        Cancelled,
        Lost,
        Skipped,
        Interrupted,
    ]
};

/// Jobs, tasks or handlers, each with the last sequence that counts. A former name may have been given to another job since.
pub(super) type Names = BTreeMap<Name, i64>;

pub(super) struct Search<'a> {
    pub(super) filter: &'a RunFilter,
    /// `None` for all.
    pub(super) names: Option<Names>,
}

impl Search<'_> {
    fn zero(&self) -> i64 {
        if self.filter.of_tasks { TASK_RUNS } else { 0 }
    }

    /// Its runs are below this.
    pub(super) fn start(&self) -> RunId {
        let (micros, job_key) = self
            .filter
            .before
            .map_or((TASK_RUNS - 1, 0), |id| (id.micros(), id.job_key));
        RunId {
            sequence: self.zero() + micros,
            job_key,
        }
    }

    /// And not below this sequence.
    pub(super) fn floor(&self) -> i64 {
        self.zero()
            + self
                .filter
                .since
                .map_or(0, |time| time.as_microsecond().max(0))
    }

    pub(super) fn wants(&self, run: &Run) -> bool {
        let RunFilter { state, node, .. } = self.filter;
        let has_name = |names: &Names| {
            let last = names.get(&run.job).or_else(|| names.get(run.job()));
            last.is_some_and(|last| run.entry.sequence <= *last)
        };
        (run.id().sequence >= self.floor() && run.id() < self.start())
            && state.is_none_or(|state| run.state() == state)
            && node.as_ref().is_none_or(|node| run.node() == Some(node))
            && self.names.as_ref().is_none_or(has_name)
    }

    fn indexes_of(&self, name: &str, with_marks: bool) -> Vec<Among> {
        let state = self.filter.state.filter(|_| with_marks);
        if self.filter.of_tasks && !task::is_task(name) {
            let states = state.as_ref().map_or(&STATES[..], std::slice::from_ref);
            return states
                .iter()
                .map(|state| Among::Marked(Mark::handler_state(name, *state)))
                .collect();
        }
        let marked = state
            .filter(|_| !self.filter.of_tasks)
            .and_then(|state| Mark::job_state(name, state));
        vec![marked.map_or(Among::Job(RunId::job_key(name)), Among::Marked)]
    }

    /// At least one.
    pub(super) fn ways(&self, with_marks: bool) -> Vec<Vec<Among>> {
        let by_name = self.names.as_ref().map(|names| {
            let indexes = names
                .keys()
                .flat_map(|name| self.indexes_of(name, with_marks));
            Vec::from_iter(indexes.take(MOST_INDEXES + 1))
        });
        let mut ways = Vec::from_iter(by_name.filter(|way| way.len() <= MOST_INDEXES));
        let marks = [
            self.filter.node.as_deref().map(Mark::node),
            self.filter.state.map(Mark::state),
        ];
        ways.extend(
            marks
                .into_iter()
                .flatten()
                .filter(|_| with_marks)
                .map(|mark| vec![Among::Marked(mark)]),
        );
        if ways.is_empty() {
            ways.push(vec![Among::All]);
        }
        ways
    }
}
