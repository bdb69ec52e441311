//! Scheduled jobs that fire once across any number of machines.

mod error;
#[allow(dead_code)]
mod schedule;

pub use error::{Error, ErrorKind, Result};
pub use jiff::Timestamp;
pub use schedule::{Dialect, Schedule, parse_duration, time_zone};
