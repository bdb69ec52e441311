//! Cron expressions: reading them, finding their firings and putting them into words.

mod days;
mod dialect;
mod field;
mod foreign;
mod parse;
mod parts;
mod search;
mod set;
mod words;
mod years;

use days::Days;
pub use dialect::Dialect;
use set::Set;
use years::Years;

/// An expression and what it means in its dialect.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Cron {
    /// Single spaces and one letter case, so that equal schedules store alike.
    pub(super) expression: String,
    pub(super) dialect: Dialect,
    seconds: Set,
    minutes: Set,
    hours: Set,
    days: Days,
    /// `None` is every year.
    years: Option<Years>,
    /// Neither the minute nor the hour starts with `*`. Debian's cron moves
    /// such a job out of a skipped hour and does not repeat it in a repeated one.
    fixed_time: bool,
    /// What each `~` was drawn from. Zero if there is none.
    pub(super) seed: u32,
}

/// The macro that fires when a node starts, and never by the clock.
pub(super) const AT_START: &str = "@reboot";

impl Cron {
    pub(super) fn is_at_start(&self) -> bool {
        self.expression == AT_START
    }
}
