//! The firings that a maintenance has held. Their misfire policy applies, and what it means to drop is no trouble.

use std::time::Duration;

use jiff::Timestamp;

use super::{Change, Entry, Misfire, Reason, Record, earlier, firing, later, lock_wait};

/// A firing that was due just before it began may not have been taken yet.
const BEFORE: Duration = Duration::from_secs(10);
/// After it, nodes have all that is overdue to work off at once.
const AFTER: Duration = Duration::from_secs(120);

/// The time for which nodes have started no runs. While it lasts, it ends now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hold {
    pub from: Timestamp,
    pub until: Timestamp,
}

impl Hold {
    /// Whether it explains why these due times were not taken.
    pub(super) fn explains(self, first: Timestamp, last: Timestamp) -> bool {
        earlier(self.from, BEFORE) <= first
            && first <= self.until
            && last <= later(self.until, AFTER)
    }

    /// Whether it has kept a firing that was on record waiting for longer than the job wants it.
    fn has_outlasted(self, record: &Record, run: &Entry) -> bool {
        let terms = record.terms();
        let was_waiting = run.sequence <= self.until.as_microsecond();
        let latest = later(run.not_before().unwrap_or(run.due), terms.misfire_after());
        let has_misfired = terms.misfire == Misfire::Skip && was_waiting && latest < self.until;
        let is_too_late = record.deadline_of(run).is_some_and(|end| end <= self.until);
        let gave_up_lock = lock_wait::end_of(record, run)
            .is_some_and(|end| (self.from..=self.until).contains(&end));
        run.is_untouched()
            && !record.holds(run)
            && (gave_up_lock || (self.explains(run.due, run.due) && (has_misfired || is_too_late)))
    }
}

impl Record {
    /// Whether `Event::Held` has anything to do.
    pub fn was_held(&self, hold: Hold) -> bool {
        self.cursor().is_some_and(|due| hold.explains(due, due))
            || self.live().iter().any(|run| hold.has_outlasted(self, run))
    }
}

pub(super) fn on_held(change: &mut Change, hold: Hold, now: Timestamp) {
    firing::settle_held(change, hold, now);
    let record = &change.record;
    let over = record
        .live()
        .iter()
        .filter(|run| hold.has_outlasted(record, run));
    let over = Vec::from_iter(over.map(|run| run.sequence));
    change.end_all(
        |run| over.contains(&run.sequence),
        &Reason::Maintenance.into(),
        now,
    );
}
