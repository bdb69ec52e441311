//! Keeps a schedule right when the store's clock steps.
//!
//! Rates and delays measure elapsed time, so their cursors move with the
//! clock. Cron follows the calendar, and never fires a due time twice.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Record, Terms, earlier, is_default, later};
use crate::Schedule;

/// Nodes' readings of the store's clock differ by far less than this.
const TOLERANCE: Duration = Duration::from_secs(2);
/// A shorter skipped span is not worth going back into.
const SHORTEST_GAP: Duration = Duration::from_secs(60);
const MOST_SPENT: usize = 4;
const TICK: Duration = Duration::from_millis(1);

/// The due times after the first of these, up to and including the second.
type Stretch = (Timestamp, Timestamp);

/// Which due times a job has used up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Ledger {
    /// Every due time up to this one has been accounted for.
    pub(super) settled: Timestamp,
    /// The latest long stretch in which a cron job did not fire. A clock that
    /// jumped ahead and came back lands here, and the job can go on at once.
    #[serde(default, skip_serializing_if = "is_default")]
    gap: Option<Stretch>,
    /// Stretches in the future that fired while the clock was ahead, nearest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    spent: Vec<Stretch>,
}

impl Ledger {
    pub(super) fn new(schedule: &Schedule, now: Timestamp) -> Self {
        Self {
            settled: earlier(now, TICK),
            gap: schedule.is_cron().then_some((Timestamp::UNIX_EPOCH, now)),
            spent: Vec::new(),
        }
    }

    /// The first due time of a schedule that replaces another: never one that just fired.
    pub(super) fn restart(&mut self, terms: &Terms, now: Timestamp) -> Option<Timestamp> {
        let first = terms.first(now.max(later(self.settled, TICK)));
        self.unspent(terms, first.filter(|first| *first != self.settled)?)
    }

    /// `until`, or the start of a spent stretch between `first` and it.
    pub(super) fn clear_until(
        &self,
        schedule: &Schedule,
        first: Timestamp,
        until: Timestamp,
    ) -> Timestamp {
        let spent = (self.spent.iter()).find(|spent| schedule.is_cron() && spent.1 >= first);
        spent.map_or(until, |spent| until.min(spent.0))
    }

    pub(super) fn skipped(&mut self, schedule: &Schedule, first: Timestamp, last: Timestamp) {
        if schedule.is_cron() && last >= later(first, SHORTEST_GAP) {
            self.gap = Some((earlier(first, TICK), last));
        }
    }

    /// Notes that all up to `due` is accounted for, and returns the next due time.
    pub(super) fn advance(&mut self, terms: &Terms, due: Timestamp) -> Option<Timestamp> {
        self.settled = due;
        self.spent.retain(|spent| spent.1 > due);
        self.unspent(terms, terms.next_after(due)?)
    }

    /// Cron's first due time from `next` on that has not fired. A stretch is
    /// kept until it has passed, since the schedule may change before that.
    fn unspent(&self, terms: &Terms, mut next: Timestamp) -> Option<Timestamp> {
        for (start, end) in self.spent.iter().filter(|_| terms.schedule.is_cron()) {
            if next > *start && next <= *end {
                next = terms.next_after(*end)?;
            }
        }
        Some(next)
    }
}

/// Moves a rate's or delay's cursor, and the end of a backoff, along with a step that this node saw.
pub(super) fn shift(record: &mut Record, by: SignedDuration) {
    let by = SignedDuration::from_millis(by.as_millis() as i64);
    let shifted = |time: Timestamp| time.checked_add(by).unwrap_or(time);
    let Record { spec, state } = record;
    for run in &mut state.live {
        run.not_before = run.not_before.map(shifted);
        run.pin = run.pin.map(|(session, until)| (session, shifted(until)));
    }
    if spec.terms().longest_wait().is_none() {
        return;
    }
    let off_beat = |old| off_beat(spec.job.schedule(), old, shifted(old));
    state.cursor = state.cursor.map(off_beat);
    state.ledger.settled = shifted(state.ledger.settled);
}

/// A rate that went back by whole periods would use its due times again, and
/// with them its idempotency keys. A millisecond keeps them apart.
fn off_beat(schedule: &Schedule, old: Timestamp, new: Timestamp) -> Timestamp {
    let back = old.duration_since(new).as_millis();
    match schedule.period() {
        Some(period) if back > 0 && back % period.as_millis() as i128 == 0 => later(new, TICK),
        _ => new,
    }
}

/// Brings back what a backward step left in the future, whether or not any node saw it.
pub(super) fn recover(record: &mut Record, now: Timestamp) {
    let Record { spec, state } = record;
    let schedule = spec.job.schedule();
    let horizon = later(now, TOLERANCE);
    let Some(cursor) = state.cursor else { return };
    if let Some(longest) = spec.terms().longest_wait() {
        if cursor > later(horizon, longest) {
            let wait = schedule.period().unwrap_or(longest);
            let now = Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now);
            state.cursor = Some(off_beat(schedule, cursor, later(now, wait)));
            state.ledger.settled = now;
        }
    } else if state.ledger.settled > horizon
        && let Some((start, end)) = state.ledger.gap.take_if(|gap| gap.1 > now)
    {
        let ledger = &mut state.ledger;
        if ledger.settled > end {
            ledger.spent.insert(0, (end, ledger.settled));
            ledger.spent.truncate(MOST_SPENT);
        }
        state.cursor = ledger.advance(spec.terms(), now.max(start));
    }
}
