//! What a record stores besides its spec. Nothing outside this crate can read into it or change it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::backlog::Backlog;
use super::clock_step::Progress;
use super::edit::Edits;
use super::health::Health;
use super::parents::Seen;
use super::presumed_lost::PresumedLost;
use super::rename::{Former, Standby};
use super::sparse::{Sparse, empty};
use super::task::TaskState;
use super::{Entry, Note, SessionId, Successes, is_default, micros};
use crate::schedule::millis;

/// The node that stored the declaration before its manifest showed it, and the edition that will.
/// The records that it stores together share one.
pub type DeclaredBy = Arc<(SessionId, u64)>;

/// A job that has never run, and that nothing has happened to, has only what is inline here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// The next due time. `None` when the schedule has ended, or a fixed delay is running.
    #[serde(with = "micros::optional")]
    pub(super) cursor: Option<Timestamp>,
    pub(super) progress: Progress,
    /// How often the record has been written. It falls only if the store loses writes.
    pub(super) revision: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) runs: Sparse<Runs>,
    #[serde(with = "micros::required")]
    pub(super) created: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) declarer: Option<DeclaredBy>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) rare: Sparse<Rare>,
}

/// What changes with every firing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Runs {
    /// Those that are not final, oldest firing first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) live: Vec<Entry>,
    /// The last ones issued.
    pub(super) sequence: i64,
    pub(super) token: u64,
    // A claim leaves the rest alone, and PostgreSQL does not log the unchanged end of a row.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) health: Health,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) presumed_lost: Vec<PresumedLost>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) last: Option<Arc<Entry>>,
    /// Scheduled firings that count towards `max_runs`.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) fired: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) successes: Option<Successes>,
}

/// What edits, deploys, renames, bursts and parents leave behind, and what only a task has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Rare {
    /// When its spec was last replaced, or it was retired.
    #[serde(skip_serializing_if = "is_default", with = "micros::optional")]
    pub(super) changed: Option<Timestamp>,
    /// Each parent's successes that have been answered. Not a map, whose first node would take more than the whole record.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub(super) parents: Box<Seen>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) backlog: Backlog,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) task: Option<Box<TaskState>>,
    /// A client's word, which beats the spec's.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) paused: Option<bool>,
    /// Whose word that is, while the job is paused.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) pause_note: Option<Arc<Note>>,
    /// For a job that nobody declares: the retention of the node that last had it.
    #[serde(skip_serializing_if = "is_default", with = "millis")]
    pub(super) retention: Option<Duration>,
    /// Nobody could run the job when it fell due; it is not looked at before this.
    #[serde(skip_serializing_if = "is_default", with = "micros::optional")]
    pub(super) parked: Option<Timestamp>,
    /// Every poll shows the record while this is set. A node clears it once it has passed.
    #[serde(skip_serializing_if = "is_default", with = "micros::optional")]
    pub(super) shown_until: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) edits: Edits,
    /// The last node that declared it was given new declarations without it.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) retired: bool,
    /// The job goes on under another name, for now.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) standby: Option<Box<Standby>>,
    /// The names that the job has had, the oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) former: Vec<Former>,
    /// How often the job has passed from one name to another.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) handovers: u64,
    /// It was made where a removed job had been, so no write of that one's is missing from it.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) follows_removal: bool,
    /// The latest nodes whose starts it has answered, by their sessions' random parts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) node_starts: Vec<u64>,
    /// The record goes as soon as it has no live run.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) removed: bool,
    /// The store has the spec in an older form, so the next write must carry it.
    #[serde(skip)]
    pub(super) has_outdated_spec: bool,
}

empty!(Runs);
empty!(Rare);

impl State {
    /// Frees the parts that a step has touched and left at their defaults.
    pub(super) fn shrink(&mut self) {
        self.progress.steps.shrink();
        self.runs.shrink();
        self.rare.shrink();
    }

    /// Looks first, since every firing comes by here and few records are parked.
    pub(super) fn unpark(&mut self) {
        if self.rare.parked.is_some() {
            self.rare.parked = None;
        }
    }
}
