//! What a client may not do to a job. A node's events are never refused.

use jiff::Timestamp;

use super::{Change, Event, Job, Override, Predecessor, Record, Spec, step};
use crate::{Error, ErrorKind, Result};

/// An error about the job of this name.
pub fn refusal(name: &str, kind: ErrorKind, fault: &str) -> Error {
    Error::new(kind, format_args!("job {name:?}: {fault}"))
}

/// The record, unless the job has been removed.
pub fn not_removed<'a>(name: &str, record: Option<&'a Record>) -> Result<&'a Record> {
    let missing = || {
        Error::new(
            ErrorKind::NotFound,
            format_args!("there is no job {name:?}"),
        )
    };
    (record.filter(|record| !record.is_removed() && !record.is_task())).ok_or_else(missing)
}

/// The record, if the job is at work under this name.
pub fn at_work<'a>(name: &str, record: Option<&'a Record>) -> Result<&'a Record> {
    let record = not_removed(name, record)?;
    let Some(other) = record.stands_by_for() else {
        return Ok(record);
    };
    let (kind, fault) = match record.has_handed_over() {
        true => (ErrorKind::NotFound, format!("it is now called {other:?}")),
        false => (
            ErrorKind::Conflict,
            format!(
                "it has yet to take over from {other:?}; use that name until no node declares it"
            ),
        ),
    };
    Err(refusal(name, kind, &fault))
}

impl Record {
    /// The record of a job that a client puts where there is none.
    pub fn put(predecessor: Predecessor, job: &Job, now: Timestamp) -> Result<Self> {
        let record = Self::after(predecessor, Spec::edited(job, None), now);
        refuse_unrunnable(&record)?;
        Ok(record)
    }

    /// Whether a job that is put under its name changes it, and does not start a new one.
    pub fn is_in_use(&self) -> bool {
        !self.is_removed() && !self.has_handed_over()
    }

    /// What a client's event makes of the record; `None` if that changes nothing.
    pub fn try_step(&self, event: &Event, now: Timestamp) -> Result<Option<Change>> {
        let mut change = Change::to(self.clone());
        step(&mut change, event, now);
        match event {
            Event::Put(_) | Event::Edit { .. } => {
                // It is about to be given the edits that were made under the other name.
                if self.is_in_use() && !self.terms().undeclared {
                    at_work(&self.terms().name, Some(self))?;
                }
                refuse_unrunnable(&change.record)?;
            }
            Event::Reset { .. } => refuse_newly_invalid(self, &change.record)?,
            _ => {}
        }
        Ok(change.differs_from(self).then_some(change))
    }
}

fn refuse_unrunnable(record: &Record) -> Result<()> {
    let terms = record.terms();
    let fault = if terms.undeclared && terms.handler.is_none() {
        "it names no handler"
    } else if terms.undeclared && terms.schedule.is_at_start() {
        // A node that starts looks only at the jobs that it declares.
        "@reboot is only for jobs that nodes declare; declare it on each of them"
    } else {
        return Ok(());
    };
    Err(refusal(&terms.name, ErrorKind::Invalid, fault))
}

/// The reset of one key must not take another's override out of force.
fn refuse_newly_invalid(before: &Record, after: &Record) -> Result<()> {
    let invalid = |record: &Record| {
        let edits = record.terms().edits.iter();
        Vec::from_iter(edits.filter(|edit| edit.fault.is_some()).map(Override::key))
    };
    let known = invalid(before);
    let Some(key) = invalid(after).into_iter().find(|key| !known.contains(key)) else {
        return Ok(());
    };
    let fault = format!("the edit of `{key}` depends on that; reset them together");
    Err(refusal(&after.terms().name, ErrorKind::Invalid, &fault))
}
