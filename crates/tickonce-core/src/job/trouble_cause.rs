//! Why a job or a node is in trouble, and the words for that.

use std::fmt;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::reason::{Reason, code_of};

/// Why a job or a node is in trouble. Like a [`Reason`], it has words for people, and a stable code with serde.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "code", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's sentence covers its fields")]
pub enum TroubleCause {
    /// A run's time is over, and its node has not recorded its end.
    EndNotRecorded,
    /// A run goes on, though no recent one took over this many seconds.
    LongerThanUsual { seconds: u64 },
    /// A run with no success to compare it with has taken an hour.
    LongerThanAnHour,
    /// The job is due, and all workers of this node are taken.
    WorkersTaken { node: Arc<str> },
    /// The job is due, and no node has started it.
    NotStarted,
    /// It waits to take over from this job.
    AwaitsHandover { job: Arc<str> },
    /// No live node can run it.
    NoNode,
    /// It is retired, and has runs that wait.
    RetiredWithRuns,
    /// Work is undone that is older than the 100 firings which the job lists.
    UnlistedWork,
    /// This parent has been removed or retired.
    ParentGone { parent: Arc<str> },
    /// The edit of this key is left out, for the fault in `text`.
    InvalidEdit { key: String, text: String },
    /// Its firing `due` came while the store's clock was ahead, so it `next` fires later.
    FiredEarly { due: Timestamp, next: Timestamp },

    /// Tasks wait for a handler that no live node has.
    NoHandler,
    /// The row of `tickonce_inbox` with this id was refused, for the fault in `text`.
    RefusedRow { id: i64, text: String },
    /// The node's loop stands still.
    Stalled,
    /// The node's writes fail with this error.
    CannotWrite { text: String },
    /// The node stopped answering, and had not shut down.
    Died,
    /// The node has refused its new jobs, with this text.
    NotReloaded { text: String },
    /// The node has found this missing from the store.
    LostWrites { missing: Loss },
    /// Another live node has long declared this job differently.
    DeclaredDifferently { job: Arc<str> },

    /// The reason of the run that it hit, with that reason's own code.
    #[serde(untagged)]
    Run(Reason),
}

/// What a node missed first when the store had lost writes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "code", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's sentence covers its fields")]
pub enum Loss {
    /// The whole job.
    Job { job: Arc<str> },
    /// The job's latest writes.
    LatestState { job: Arc<str> },
    /// The outcome of one of the job's runs.
    Outcome { job: Arc<str> },
    /// A part of the job's record, which is damaged.
    Part { job: Arc<str> },
    /// The node's own record.
    Node,
}

impl TroubleCause {
    /// The variant's name in snake case, such as `no_node`, or the code of a run's reason.
    pub fn code(&self) -> String {
        code_of(self)
    }
}

impl fmt::Display for TroubleCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use TroubleCause::*;
        let words: &str = match self {
            EndNotRecorded => "its time is over, and its node has not recorded its end",
            LongerThanUsual { seconds } => &format!(
                "it is still running, and no recent run took over {:#}; cancel it, or give the job a timeout",
                SignedDuration::from_secs(*seconds as i64)
            ),
            LongerThanAnHour => {
                "it is still running after an hour; cancel it, or give the job a timeout"
            }
            WorkersTaken { node } => {
                &format!("it is due, and all workers of node {node:?} are taken")
            }
            NotStarted => "it is due, and no node has started it; see the nodes' logs",
            AwaitsHandover { job } => &format!(
                "it waits to take over from job {job:?}, which is still declared or running"
            ),
            NoNode => {
                "no live node can run it; start or resume one that has it, or pause or remove the job"
            }
            NoHandler => {
                "no live node has the handler; start or resume one that does, or discard the tasks"
            }
            RefusedRow { id, text } => &format!("row {id} of tickonce_inbox was refused: {text}"),
            RetiredWithRuns => {
                "it is retired, and has runs that wait; declare it again, cancel them, or remove it"
            }
            UnlistedWork => {
                "older work is undone than the job can list; find it in the history and repeat it, and then dismiss the job's troubles"
            }
            ParentGone { parent } => &format!(
                "its parent {parent:?} has been removed or retired; bring that back, or change or remove this job"
            ),
            InvalidEdit { key, text } => &format!(
                "the edit of `{key}` is left out, since {text}; reset that key, or edit it again"
            ),
            FiredEarly { due, next } => &format!(
                "its firing of {due} came early, while the store's clock was ahead, so it next fires at {next}; run it by hand meanwhile"
            ),
            Stalled => {
                "its loop stands still; restart it, and look for job code that blocks its thread"
            }
            CannotWrite { text } | NotReloaded { text } => text,
            Died => "it stopped answering, and had not shut down",
            LostWrites { missing } => &format!(
                "the store has lost {missing}; a run may have been repeated, \
                 and recently added jobs, triggers, edits and pauses may be gone; \
                 check those, and then run `tickonce nodes dismiss` with this node's name"
            ),
            DeclaredDifferently { job } => &format!(
                "another node has declared job {job:?} differently for an hour, and the two count as one job; \
                 finish the deploy, or give them different names or namespaces"
            ),
            Run(reason) => return reason.fmt(f),
        };
        f.write_str(words)
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Job { job } => write!(f, "job {job:?}"),
            Self::LatestState { job } => write!(f, "the latest state of job {job:?}"),
            Self::Outcome { job } => write!(f, "the outcome of a run of job {job:?}"),
            Self::Part { job } => write!(f, "a part of job {job:?}, whose record was damaged"),
            Self::Node => f.write_str("this node's own record"),
        }
    }
}
