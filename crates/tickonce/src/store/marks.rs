//! What a run is found by, besides its job and its time. Part of the stored format.
//!
//! A mark is a short hash, so whoever reads by one checks each run that it gives.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::job::{Entry, task};
use crate::{RunId, RunState};

/// The indexes of the history, each of which has at most one mark of a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Index {
    State,
    Node,
    /// A job's runs in each state but the usual ones, and a handler's in every state.
    JobState,
    /// The runs of a firing but its first.
    Firing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Mark(pub(crate) Index, pub(crate) i32);

/// A run's mark in each [`Index`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Marks(pub(crate) [Option<i32>; 4]);

/// A running run is marked like one that has succeeded, so that the end of most runs changes no index.
fn class(state: RunState) -> u64 {
    use RunState::*;
    match state {
        Pending => 1,
        Stuck => 2,
        Failed => 3,
        TimedOut => 4,
        Cancelled => 5,
        Lost => 6,
        Skipped => 7,
        Interrupted => 8,
        _ => 0,
    }
}

impl Mark {
    fn new(index: Index, bytes: &[u8], number: u64) -> Self {
        Self(
            index,
            xxh3_64_with_seed(bytes, number << 2 | index as u64) as i32,
        )
    }

    pub(crate) fn state(state: RunState) -> Self {
        Self(Index::State, class(state) as i32)
    }

    pub(crate) fn node(node: &str) -> Self {
        Self::new(Index::Node, node.as_bytes(), 0)
    }

    /// `None` for the usual states, in which the job's own index serves as well.
    pub(crate) fn job_state(job: &str, state: RunState) -> Option<Self> {
        (class(state) != 0).then(|| Self::handler_state(job, state))
    }

    pub(crate) fn handler_state(handler: &str, state: RunState) -> Self {
        Self::new(Index::JobState, handler.as_bytes(), class(state))
    }

    /// Given the id of its first run.
    pub(crate) fn firing(first: RunId) -> Self {
        Self::new(
            Index::Firing,
            &first.job_key.to_le_bytes(),
            first.sequence as u64,
        )
    }
}

/// The id of the first run of `run`'s firing, which may be under a former name of `job`.
pub(crate) fn first_of_firing(job: &str, run: &Entry) -> RunId {
    let id = RunId::new(job, run.firing());
    RunId {
        job_key: run.first_job_key.unwrap_or(id.job_key),
        ..id
    }
}

impl Marks {
    pub(crate) fn of(job: &str, run: &Entry) -> Self {
        let state = run.state();
        let marks = [
            Some(Mark::state(state)),
            run.node().map(Mark::node),
            match task::split(job) {
                Some((handler, _)) => Some(Mark::handler_state(handler, state)),
                None => Mark::job_state(job, state),
            },
            run.follows_another()
                .then(|| Mark::firing(first_of_firing(job, run))),
        ];
        Self(marks.map(|mark| Some(mark?.1)))
    }

    pub(crate) fn has(&self, Mark(index, mark): Mark) -> bool {
        self.0[index as usize] == Some(mark)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_marks_keep_their_values() {
        let first = RunId {
            sequence: 5,
            job_key: 7,
        };
        let marks = [
            Mark::state(RunState::Failed),
            Mark::node("a"),
            Mark::handler_state("mail", RunState::Failed),
            Mark::firing(first),
        ];
        assert_eq!(
            marks.map(|mark| mark.1),
            [3, 1865918240, 1906248172, 99814603]
        );
    }
}
