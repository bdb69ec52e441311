//! Scheduled jobs that fire once across any number of machines.

mod error;

pub use error::{Error, ErrorKind, Result};
