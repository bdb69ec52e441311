//! What a run does when it is another's turn with its lock.
//!
//! It is pending again, so it holds no worker. Its job's owner stands in line for the lock.

use std::sync::Arc;

use jiff::Timestamp;

use super::entry::Pending;
use super::{Change, Entry, Reason, Record, SessionId, Terms, end, later};
use crate::safeguard::Safeguard;

/// Whether the schedule's next firing would do the same work, so that this one need not wait.
pub(super) fn is_one_of_many(terms: &Terms, run: &Entry) -> bool {
    let is_scheduled = run.is_scheduled() && !run.has_run_before() && !run.catching_up;
    (is_scheduled && terms.is_recurring()) || !Safeguard::LockWait.is_on()
}

/// When a run that waits for its lock gives up, if it ever does.
pub(super) fn end_of(record: &Record, run: &Entry) -> Option<Timestamp> {
    if !run.awaits_lock() || !is_one_of_many(record.terms(), run) {
        return None;
    }
    let wait = record.terms().lock.as_ref().map(|lock| lock.wait);
    Some(later(run.live().refused?, wait.unwrap_or_default()))
}

pub(super) fn on_busy(change: &mut Change, sequence: i64, lock: &Arc<str>, now: Timestamp) {
    change.update(sequence, None, |run| {
        run.unclaim(Pending {
            reason: Some(Reason::LockBusy { lock: lock.clone() }),
            awaits_lock: true,
            ..Pending::default()
        });
        run.edit_live(|live| live.refused = live.refused.or(Some(now)));
    });
    end::end_if_unwanted(change, sequence, now);
    give_up(change, now);
}

/// Skips the runs that have waited for as long as they may.
pub(super) fn give_up(change: &mut Change, now: Timestamp) {
    loop {
        let record = &change.record;
        let is_over = |run: &&Entry| end_of(record, run).is_some_and(|end| end <= now);
        let over = record.waiting().find(is_over);
        let Some((sequence, busy)) = over.and_then(|run| Some((run.sequence, run.reason()?)))
        else {
            return;
        };
        change.end(sequence, &busy.into(), now, None);
    }
}

impl Terms {
    /// Whether the run would wait if it found the job's lock busy.
    pub fn waits_for_lock(&self, run: &Entry) -> bool {
        let lock = self.lock.as_ref().filter(|lock| !lock.marks_work_done());
        lock.is_some_and(|lock| !lock.wait.is_zero() || !is_one_of_many(self, run))
    }
}

impl Record {
    /// The run for which `node` is to stand in line.
    pub fn awaiting_lock(&self, node: SessionId) -> Option<&Entry> {
        let is_anothers = |run: &Entry| {
            self.terms().is_per_node() && run.assignee().is_some_and(|other| other != node)
        };
        (self.waiting()).find(|run| run.awaits_lock() && !is_anothers(run))
    }
}
