//! Why a run failed, was stopped or was skipped: what is stored and decided by, and its words.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::RunState;

/// Why a run failed, was stopped or was skipped.
///
/// `Display` gives words for people, which may change. Serde gives a stable
/// [`code`](Self::code) with the variant's fields: `{"code": "lock_busy", "lock": "stock"}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "code", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's sentence covers its fields")]
pub enum Reason {
    /// The handler returned an error with this text.
    Error { text: Arc<str> },
    /// The handler panicked with this message.
    Panicked { text: Arc<str> },
    /// The store failed when the job's lock was asked for.
    LockFailed { text: Arc<str> },
    /// A store that holds locks only failed when the firing was asked for.
    ClaimFailed { text: Arc<str> },

    /// It ran past its timeout.
    Timeout,
    /// It ran past its deadline.
    Deadline,
    /// Its deadline passed before it could start.
    DeadlineBeforeStart,
    /// A later firing replaced it while it ran.
    Replaced,
    /// A person cancelled it, or removed its job.
    Cancelled,
    /// Its node shut down.
    Shutdown,
    /// Its node lost the lease, for this cause if one is known.
    LeaseLost { text: Option<Arc<str>> },
    /// Its lock was lost, for this cause if one is known.
    LockLost { text: Option<Arc<str>> },
    /// Its lock reached `at_most`.
    LockAtMost,
    /// It was told to stop for this reason, and has not.
    Stuck { told: Arc<Reason> },
    /// Its job was replaced with other work.
    OtherWork,
    /// It goes on under its job's new name.
    Moved { job: Arc<str> },

    /// Its node has stopped it, and another is to go on with it.
    HandedOver,
    /// Its handler has put it off until this time, if that is known.
    Postponed { until: Option<Timestamp> },

    /// An earlier run had not ended.
    Overlap,
    /// An earlier run had not ended on another node, with a store that holds locks only.
    OverlapElsewhere,
    /// A later firing replaced it before it started.
    ReplacedBeforeStart,
    /// The job had as many live runs as it may.
    TooManyRuns,
    /// It waited in the job's backlog, and the history no longer had it when its turn came.
    GoneFromBacklog,
    /// No node took it in time.
    Misfire,
    /// The job was paused.
    Paused,
    /// A maintenance held it, and its misfire policy or its deadline has dropped it.
    Maintenance,
    /// A change of the schedule moved it to a time that had passed.
    Rescheduled,
    /// The node that it was for has left.
    NodeLeft,
    /// The attempt before it turned out to have succeeded.
    RetryNotNeeded,
    /// The queue of this lane was full.
    LaneFull { lane: Arc<str> },
    /// It was another's turn with this lock.
    LockBusy { lock: Arc<str> },
    /// This lock is held to mark the work as done.
    DoneUnderLock { lock: Arc<str> },
    /// The filter of the job's subscription refused the payload.
    Filtered,
    /// Another node took the firing, with a store that holds locks only.
    TakenElsewhere,
    /// A node whose clock is ahead has already run the later firing `due`.
    ClockAhead { due: Timestamp },

    /// Its node stopped answering.
    NodeSilent,
    /// The store has it as running on a node that does not know it.
    NoTrace,
    /// Its job was renamed while its work went on elsewhere.
    Renamed,
    /// It succeeded after it had been given up as lost.
    LateOutcome,
    /// It has succeeded, since it had committed its work when it met what this text says.
    Committed { text: Arc<str> },
    /// It had ended, and the store has lost its outcome.
    OutcomeLost,
    /// It had been dealt with before the store lost writes.
    DoneBeforeLoss,
    /// It was recorded while the backup from which it was restored was being made, and had not ended.
    Restored,
}

/// The tag under which serde gives `value`.
pub(super) fn code_of(value: &impl Serialize) -> String {
    let value = serde_json::to_value(value).unwrap_or_default();
    value["code"].as_str().unwrap_or_default().into()
}

impl Reason {
    /// The variant's name in snake case, such as `lock_busy`.
    pub fn code(&self) -> String {
        code_of(self)
    }

    /// The state of a run that has this reason, unless its handler chose another.
    pub(super) fn state(&self) -> RunState {
        use Reason::*;
        match self {
            Error { .. } | Panicked { .. } | LockFailed { .. } | ClaimFailed { .. } => {
                RunState::Failed
            }
            Timeout | Deadline | DeadlineBeforeStart => RunState::TimedOut,
            Replaced | Cancelled | OtherWork | Moved { .. } => RunState::Cancelled,
            Shutdown | LeaseLost { .. } | LockLost { .. } | LockAtMost => RunState::Interrupted,
            // Either leaves a run pending, unless it had been given up as lost by then.
            HandedOver | Postponed { .. } => RunState::Interrupted,
            Stuck { .. } => RunState::Stuck,
            Overlap | OverlapElsewhere | ReplacedBeforeStart | TooManyRuns | Misfire | Paused => {
                RunState::Skipped
            }
            Maintenance | Rescheduled | NodeLeft | RetryNotNeeded | Filtered | TakenElsewhere => {
                RunState::Skipped
            }
            LaneFull { .. } | LockBusy { .. } | DoneUnderLock { .. } => RunState::Skipped,
            ClockAhead { .. } | DoneBeforeLoss | GoneFromBacklog => RunState::Skipped,
            NodeSilent | NoTrace | Renamed | OutcomeLost | Restored => RunState::Lost,
            LateOutcome | Committed { .. } => RunState::Succeeded,
        }
    }

    /// The part that another has worded, and that can have any length.
    pub(super) fn text_mut(&mut self) -> Option<&mut Arc<str>> {
        use Reason::*;
        match self {
            Error { text } | Panicked { text } | LockFailed { text } | ClaimFailed { text } => {
                Some(text)
            }
            Committed { text } => Some(text),
            LeaseLost { text } | LockLost { text } => text.as_mut(),
            _ => None,
        }
    }

    /// Cuts that part, so that the words come to at most `bytes`.
    pub(super) fn shorten(&mut self, bytes: usize) {
        if self.text_mut().is_some()
            && let excess @ 1.. = self.to_string().len().saturating_sub(bytes)
            && let Some(text) = self.text_mut()
        {
            *text = text[..text.floor_char_boundary(text.len().saturating_sub(excess))].into();
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Reason::*;
        let words: &str = match self {
            Error { text } => text,
            Panicked { text } => &format!("panicked: {text}"),
            LockFailed { text } => &format!("not started: {text}"),
            ClaimFailed { text } => {
                &format!("not started here, and perhaps on no other node: {text}")
            }
            Timeout => "it ran past its timeout",
            Deadline => "it ran past its deadline",
            DeadlineBeforeStart => "its deadline passed before it could start",
            Replaced => "a later firing replaced it",
            Cancelled => "it was cancelled",
            Shutdown => "its node shut down",
            LeaseLost { text: None } => "its node lost the lease",
            LeaseLost { text: Some(text) } => &format!("its node lost the lease: {text}"),
            LockLost { text: None } => "its lock was lost",
            LockLost { text: Some(text) } => &format!("its lock was lost: {text}"),
            LockAtMost => "its lock reached at_most",
            Stuck { told } => &format!("{told}, and it has not stopped"),
            OtherWork => "the job was replaced with other work",
            Moved { job } => &format!("it goes on in job {job:?}"),
            HandedOver => "its node has handed it over",
            Postponed { until: None } => "it has put itself off",
            Postponed { until: Some(until) } => {
                &format!("it has put itself off until {}", crate::time::show(*until))
            }
            GoneFromBacklog => "it was gone from the history, or damaged, when its turn came",
            Overlap => "overlap: an earlier run had not ended",
            OverlapElsewhere => "overlap: an earlier run had not ended on another node",
            ReplacedBeforeStart => "overlap: a later firing replaced it",
            TooManyRuns => "overlap: the job had as many live runs as it may",
            Misfire => "misfire: no node took it in time",
            Paused => "the job was paused",
            Maintenance => "it fell due during a maintenance",
            Restored => "it had not ended in the backup that was restored",
            Rescheduled => "rescheduled to a time that had passed",
            NodeLeft => "the node that it was for has left",
            RetryNotNeeded => "the attempt before it turned out to have succeeded",
            LaneFull { lane } => &format!("the queue of lane {lane:?} was full"),
            LockBusy { lock } | DoneUnderLock { lock } => &format!("lock {lock:?} is busy"),
            Filtered => "the job's filter refused the payload",
            TakenElsewhere => "another node took it",
            ClockAhead { due } => {
                &format!("a node has already run the firing of {due}; check the nodes' clocks")
            }
            NodeSilent => "its node stopped answering",
            NoTrace => "its node has no trace of it",
            Renamed => "the job was renamed while its work went on elsewhere",
            LateOutcome => "it had been given up as lost when its outcome came",
            Committed { text } => &format!("it had committed its work before this: {text}"),
            OutcomeLost => "it had ended, and the store has lost its outcome",
            DoneBeforeLoss => "it had been dealt with before the store lost writes",
        };
        f.write_str(words)
    }
}
