//! What a job is and every decision about it. Pure: time is passed in.

mod attempts;
mod backlog;
mod change;
mod clock_step;
mod committed;
mod creation;
mod cycles;
mod definition;
mod deploy;
mod edit;
mod end;
mod entry;
mod failure;
mod firing;
pub mod format_1;
mod health;
mod lane_queue;
mod limit;
mod lock;
mod lock_wait;
mod lost_writes;
mod maintenance;
mod node_start;
mod note;
mod outcome;
mod overrides;
mod parents;
mod payload;
mod policy;
mod presumed_lost;
mod put_back;
mod reason;
mod record;
mod refusal;
mod rename;
mod request;
mod retry;
mod run;
mod session;
mod sparse;
mod spec;
mod start;
mod state;
mod step;
mod subscription;
pub mod task;
mod terms;
mod timetable;
mod trouble;
mod trouble_cause;
mod undone;

#[cfg(test)]
mod tests;

pub use attempts::Firing;
pub use backlog::{Admission, BacklogStretch, Wanted};
pub use change::{Change, Sealed};
pub use creation::{Predecessor, Remains};
pub use cycles::each_cycle;
pub use definition::Job;
pub use deploy::Others;
pub use end::Ending;
pub use entry::{Cause, Checkpoint, Entry};
pub use failure::JobError;
pub use health::trouble_of;
pub use lane_queue::{LaneQueue, Shed, Turn};
pub use limit::{Gate, Group, Limit, RateLimit};
pub use lock::{JobLock, Layout};
pub use maintenance::Hold;
pub use note::{FiredBy, Note};
pub use outcome::{Circumstances, Exit, HandOver, Outcome, Stop};
pub use overrides::Override;
pub use parents::{Answered, SHOWN_FOR, Successes};
pub use payload::{Payload, check_payload, to_payload, to_small_value};
pub use policy::{Misfire, Overlap};
pub use reason::Reason;
pub use record::{ALWAYS, CLOSE_AHEAD, Record};
pub use refusal::{at_work, not_removed, refusal};
pub use rename::{Move, link_renamed_parents, next_move, senior_of_circle};
pub use request::{Asked, Request};
pub use retry::Retry;
pub use run::{Run, RunId, RunState, TASK_RUNS};
pub use session::SessionId;
pub use spec::{Route, Spec};
pub use start::Claimant;
pub use state::{DeclaredBy, State};
pub use step::{Event, step};
pub use subscription::Subscription;
pub use task::Added;
pub use terms::Terms;
pub use trouble::{Attendance, LONGEST_DEPLOY, patience};
pub use trouble::{Trouble, TroubleKind};
pub use trouble_cause::{Loss, TroubleCause};

use std::time::Duration;

use jiff::Timestamp;
// As RFC 3339 text, times would be a third of each write.
use jiff::fmt::serde::timestamp::microsecond as micros;

/// The least by which two due times differ.
const TICK: Duration = Duration::from_millis(1);

/// `time` as a due time.
pub fn whole_millisecond(time: Timestamp) -> Timestamp {
    crate::schedule::round_down(time).unwrap_or(time)
}

/// `time + wait`, or the end of time.
pub fn later(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// `time - wait`, or the beginning of time.
pub fn earlier(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_sub(wait).unwrap_or(Timestamp::MIN)
}

/// Defaults are left out of stored JSON, so that a new setting changes no old body.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
