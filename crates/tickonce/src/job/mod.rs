//! What a job is and every decision about it. Pure: time is passed in.

mod clock_step;
mod definition;
mod failure;
mod firing;
mod lock;
mod policy;
mod record;
mod run;
mod session;
mod step;

pub use definition::Job;
pub(crate) use definition::Terms;
pub use failure::JobError;
pub use lock::{JobLock, Layout};
pub use policy::{Misfire, Overlap};
pub(crate) use record::{Record, Route, Spec};
pub(crate) use run::{Entry, Outcome, Stop};
pub use run::{Run, RunId, RunState};
pub(crate) use session::SessionId;
pub(crate) use step::{Change, Claimant, Event, step};

use std::time::Duration;

use jiff::Timestamp;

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
