//! What a job is and every decision about it. Pure: time is passed in.

mod change;
mod clock_step;
mod cycles;
mod definition;
mod edit;
mod end;
mod failure;
mod firing;
mod health;
mod lock;
mod lock_wait;
mod micros;
mod node_start;
mod overrides;
mod parents;
mod payload;
mod policy;
mod reason;
mod recall;
mod record;
mod rename;
mod request;
mod retry;
mod run;
mod session;
mod spec;
mod start;
mod step;
mod subscription;
mod terms;
mod timetable;
mod trouble;
mod undone;
mod unheard;

pub use change::{Change, Sealed};
pub use cycles::each_cycle;
pub use definition::Job;
pub use end::Ending;
pub use failure::JobError;
pub use health::trouble_of;
pub use lock::{JobLock, Layout};
pub use overrides::Override;
pub use parents::Successes;
pub use payload::{Payload, check_payload, to_payload};
pub use policy::{Misfire, Overlap};
pub use reason::{CROWDED, RAN_AHEAD};
pub use record::{ALWAYS, CLOSE_AHEAD, Record};
pub use rename::{Move, link_renamed_parents, next_move};
pub use request::{Asked, Request};
pub use retry::Retry;
pub use run::{Entry, Outcome, Stop};
pub use run::{Run, RunId, RunState};
pub use session::SessionId;
pub use spec::{Route, Spec};
pub use start::Claimant;
pub use step::{Event, step};
pub use subscription::Subscription;
pub use terms::Terms;
pub use trouble::{Attendance, patience};
pub use trouble::{Trouble, TroubleKind};

use std::time::Duration;

use jiff::Timestamp;

/// The least by which two due times differ.
const TICK: Duration = Duration::from_millis(1);

/// `time` as a due time.
fn whole_millisecond(time: Timestamp) -> Timestamp {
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
