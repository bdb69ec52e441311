//! The positions of tasks, as text that sorts as their lines do. Part of the stored format.
//!
//! A position is a hash of the handler, a letter for the stage, the group if there is one, the time in
//! milliseconds, the order, and a hash of the name that keeps it unique. All numbers are hexadecimal.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use xxhash_rust::xxh3::xxh3_64;

use super::Version;
use crate::Name;
use crate::job::task::{self, Stage};
use crate::job::{Group, Record, later};

const HASH_DIGITS: usize = 16;
const TIME_DIGITS: usize = 12;
/// Sorts after every digit.
const END: char = 'g';
/// Stands before the tombstones of all tasks, which are in the order of their ends.
const TOMBSTONES: char = 'z';

/// The records whose positions lie between two texts, neither included.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stretch {
    pub(crate) after: String,
    pub(crate) before: String,
}

/// A record that a scan has found.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct InLine {
    pub(crate) position: Arc<str>,
    pub(crate) name: Name,
    pub(crate) version: Version,
}

/// All tasks of one handler.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Line(String);

fn millis(time: Timestamp) -> String {
    format!("{:0TIME_DIGITS$x}", time.as_millisecond().max(0))
}

fn unique(name: &str) -> String {
    format!("{:06x}", xxh3_64(name.as_bytes()) >> 40)
}

pub(crate) fn position_of(record: &Record) -> Option<Arc<str>> {
    let (position, name) = (record.position()?, &record.terms().name);
    let start = Line::of(task::label(name)).start_of(position.stage);
    // Rounded up, so that no scan shows it as due too early.
    let time = later(position.time, Duration::from_nanos(999_999));
    Some(
        format!(
            "{start}{}{:015x}{}",
            millis(time),
            position.order.max(0),
            unique(name)
        )
        .into(),
    )
}

pub(super) fn position_of_tombstone(name: &str, end: Timestamp) -> Arc<str> {
    format!("{TOMBSTONES}{}{}", millis(end), unique(name)).into()
}

/// The tombstones of tasks that have ended by `now`.
pub(super) fn tombstones(now: Timestamp) -> Stretch {
    Stretch {
        after: TOMBSTONES.into(),
        before: format!("{TOMBSTONES}{}", millis(now)),
    }
}

/// The tasks of all handlers.
pub(crate) fn all_tasks() -> Stretch {
    Stretch {
        after: String::new(),
        before: END.into(),
    }
}

impl Line {
    pub(crate) fn of(handler: &str) -> Self {
        Self(format!("{:0HASH_DIGITS$x}", xxh3_64(handler.as_bytes())))
    }

    fn start_of(&self, stage: Stage) -> String {
        match stage {
            Stage::Grouped(group) => format!("{}a{group:0HASH_DIGITS$x}", self.0),
            Stage::Waiting => format!("{}b", self.0),
            Stage::Running => format!("{}c", self.0),
            Stage::Failed => format!("{}d", self.0),
        }
    }

    /// From the start of one stage to the end of another.
    pub(crate) fn stages(&self, first: Stage, last: Stage) -> Stretch {
        Stretch {
            after: self.start_of(first),
            before: format!("{}{END}", self.start_of(last)),
        }
    }

    pub(crate) fn stage(&self, stage: Stage) -> Stretch {
        self.stages(stage, stage)
    }

    pub(crate) fn whole(&self) -> Stretch {
        self.stages(Stage::Grouped(0), Stage::Failed)
    }

    pub(crate) fn groups(&self) -> Stretch {
        self.stages(Stage::Grouped(0), Stage::Grouped(Group::MAX))
    }

    /// The part of a stage up to `time`, which is included.
    pub(crate) fn until(&self, stage: Stage, time: Timestamp) -> Stretch {
        let after = self.start_of(stage);
        let before = format!("{after}{}{END}", millis(time));
        Stretch { after, before }
    }

    /// All that can start by `now`, sorted into groups or not.
    pub(crate) fn due(&self, now: Timestamp) -> Stretch {
        Stretch {
            after: self.groups().after,
            ..self.until(Stage::Waiting, now)
        }
    }

    pub(crate) fn not_due(&self, now: Timestamp) -> Stretch {
        Stretch {
            after: self.due(now).before,
            ..self.stage(Stage::Waiting)
        }
    }
}

impl Stretch {
    /// The rest of it, after this position.
    pub(crate) fn after(mut self, position: &str) -> Self {
        if position > &*self.after {
            self.after = position.into();
        }
        self
    }
}

impl InLine {
    fn number(&self, from: usize, digits: usize) -> Option<u64> {
        u64::from_str_radix(self.position.get(from..from + digits)?, 16).ok()
    }

    pub(crate) fn group(&self) -> Option<Group> {
        let is_grouped = self.position.as_bytes().get(HASH_DIGITS) == Some(&b'a');
        is_grouped.then(|| self.number(HASH_DIGITS + 1, HASH_DIGITS))?
    }

    pub(crate) fn time(&self) -> Timestamp {
        let from = HASH_DIGITS + 1 + self.group().map_or(0, |_| HASH_DIGITS);
        let millis = self.number(from, TIME_DIGITS).unwrap_or_default();
        Timestamp::from_millisecond(millis as i64).unwrap_or(Timestamp::MAX)
    }
}
