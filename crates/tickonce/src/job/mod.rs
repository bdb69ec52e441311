//! What a job is and every decision about it. Pure: time is passed in.

mod change;
mod clock_step;
mod definition;
mod edit;
mod failure;
mod firing;
mod health;
mod lock;
mod micros;
mod node_start;
mod parents;
mod policy;
mod record;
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

pub(crate) use change::{Change, Sealed};
pub use definition::Job;
pub use failure::JobError;
pub(crate) use health::CROWDED;
#[cfg(feature = "metrics")]
pub(crate) use health::trouble_of;
pub use health::{Trouble, TroubleKind};
pub use lock::{JobLock, Layout};
pub(crate) use parents::Successes;
pub use policy::{Misfire, Overlap};
pub(crate) use record::{ALWAYS, CLOSE_AHEAD, Record};
pub(crate) use request::Request;
pub use retry::Retry;
pub(crate) use run::{Entry, Outcome, Stop};
pub use run::{Run, RunId, RunState};
pub(crate) use session::SessionId;
pub(crate) use spec::{Route, Spec};
pub(crate) use start::Claimant;
pub(crate) use step::{Event, step};
pub use subscription::Subscription;
pub(crate) use terms::{Terms, check_payload, to_payload};

use std::time::Duration;

use jiff::Timestamp;

/// The least by which two due times differ.
const TICK: Duration = Duration::from_millis(1);

/// `time` as a due time.
fn whole_millisecond(time: Timestamp) -> Timestamp {
    crate::schedule::round_down(time).unwrap_or(time)
}

/// `time + wait`, or the end of time.
pub(crate) fn later(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// `time - wait`, or the beginning of time.
pub(crate) fn earlier(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_sub(wait).unwrap_or(Timestamp::MIN)
}

/// Defaults are left out of stored JSON, so that a new setting changes no old body.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
