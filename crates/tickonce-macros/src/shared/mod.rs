//! The parsers that read the same text at run time. Each of these files is a
//! symbolic link, which `cargo package` replaces with what it points to.
#![allow(dead_code, unreachable_pub, reason = "only their parsing is used here")]

mod cron;
mod duration;
mod error;
pub(crate) mod limits;
mod time;
mod zone;

pub(crate) use cron::Dialect;
pub(crate) use duration::parse_duration;
pub(crate) use error::{Error, Result};
pub(crate) use time::Written;
pub(crate) use zone::time_zone;

pub(crate) fn check_cron(dialect: Option<Dialect>, expression: &str) -> Result<(), String> {
    cron::Cron::parse(dialect, expression).map(drop)
}
