//! The pure part of tickonce: schedules, a job's keys, its record, and every
//! decision about it. It has no runtime, reads no clock and calls no store.
//!
//! Use it through the crate `tickonce`, which re-exports what these pages show.
//! The hidden items are for tickonce's own crates, and change in any release.

mod error;
pub mod limits;

// These are for tickonce's own crates. To rustdoc the first two are private, since it would
// leave what is re-exported from a hidden module out of the API's snapshot.
#[cfg(doc)]
mod job;
#[cfg(not(doc))]
#[doc(hidden)]
pub mod job;
#[cfg(doc)]
mod schedule;
#[cfg(not(doc))]
#[doc(hidden)]
pub mod schedule;

#[doc(hidden)]
pub mod keys;
#[doc(hidden)]
pub mod safeguard;
#[doc(hidden)]
pub mod secrets;
#[doc(hidden)]
pub mod time;

pub use error::{Error, ErrorKind, Result};
pub use jiff::{Timestamp, civil};
#[doc(inline)]
pub use job::{
    Added, FiredBy, Firing, Job, JobError, JobLock, Layout, Limit, Loss, Misfire, Note, Overlap,
    RateLimit, Reason, Retry, Run, RunId, RunState, Subscription, Trouble, TroubleCause,
    TroubleKind,
};
#[doc(inline)]
pub use schedule::{Calendar, Dialect, Schedule, parse_duration, time_zone};
