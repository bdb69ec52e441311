//! Keeps a schedule right when the store's clock steps.
//!
//! Rates and delays measure elapsed time, so their cursors move with the
//! clock. Cron follows the calendar, and never fires a due time twice.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Record, Retry, TICK, Terms, earlier, is_default, later, micros, whole_millisecond};
use crate::Schedule;

/// Nodes' readings of the store's clock differ by far less than this.
const TOLERANCE: Duration = Duration::from_secs(2);
/// A shorter skipped span is not worth going back into.
const SHORTEST_GAP: Duration = Duration::from_secs(60);
const MOST_SPENT: usize = 4;

/// The due times after the first of these, up to and including the second.
type Stretch = (Timestamp, Timestamp);

/// Which due times a job has used up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Ledger {
    /// Every due time up to this one has been accounted for.
    #[serde(with = "micros")]
    pub(super) settled: Timestamp,
    /// The latest long stretch in which a cron job did not fire. A clock that
    /// jumped ahead and came back lands here, and the job can go on at once.
    #[serde(default, skip_serializing_if = "is_default", with = "micros")]
    gap: Option<Stretch>,
    /// Stretches in the future that fired while the clock was ahead, nearest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty", with = "micros")]
    spent: Vec<Stretch>,
    /// How often the schedule has gone back, and the furthest that it had come.
    #[serde(default, skip_serializing_if = "is_default", with = "micros")]
    rewound: Option<(u64, Timestamp)>,
    /// While the job counts elapsed time: how far it had come by the calendar, which no step moves.
    #[serde(default, skip_serializing_if = "is_default", with = "micros")]
    by_calendar: Option<Timestamp>,
    /// While it follows the calendar: how far it had come by elapsed time, before a step back.
    #[serde(default, skip_serializing_if = "is_default", with = "micros")]
    by_elapsed: Option<Timestamp>,
}

impl Ledger {
    pub(super) fn new(schedule: &Schedule, now: Timestamp) -> Self {
        Self {
            settled: earlier(now, TICK),
            gap: schedule.is_cron().then_some((Timestamp::UNIX_EPOCH, now)),
            spent: Vec::new(),
            rewound: None,
            by_calendar: None,
            by_elapsed: None,
        }
    }

    /// A job that returns to the calendar goes on from where it left it, at the earliest.
    pub(super) fn switch(&mut self, old: &Terms, new: &Terms) {
        if old.schedule.longest_wait().is_some() {
            let furthest = self.rewound.map(|(_, furthest)| furthest);
            self.by_elapsed = furthest.filter(|furthest| *furthest > self.settled);
        }
        if new.longest_wait().is_none() {
            self.settled =
                (self.by_calendar.take()).map_or(self.settled, |at| at.max(self.settled));
        } else if old.longest_wait().is_none() {
            self.by_calendar = Some(self.settled);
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

    fn rewind(&mut self) {
        let (times, furthest) = self.rewound.unwrap_or((0, self.settled));
        self.rewound = Some((times + 1, furthest.max(self.settled)));
    }

    /// Gives the due times from `first` on as their runs are to have them.
    ///
    /// A rate or delay that has gone back may land on one that it has used, and
    /// so on its idempotency key. So may a schedule that replaces it.
    /// Each pass adds its own number of microseconds.
    pub(super) fn distinguish(
        &mut self,
        terms: &Terms,
        first: Timestamp,
    ) -> impl Fn(Timestamp) -> Timestamp + use<> {
        let may_repeat = terms.schedule.longest_wait().is_some() && !terms.anchored;
        if may_repeat && first <= self.settled {
            self.rewind();
        }
        let rewound = match may_repeat {
            true => self.rewound,
            false => (self.rewound.map(|(times, _)| times)).zip(self.by_elapsed),
        };
        move |due| match rewound.filter(|(_, furthest)| due <= *furthest) {
            Some((times, _)) => later(due, Duration::from_micros(times % 999 + 1)),
            None => due,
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
    if by.is_negative() {
        state.ledger.rewind();
    }
    state.cursor = state.cursor.map(shifted);
    state.ledger.settled = shifted(state.ledger.settled);
}

/// Brings back what a backward step left in the future, whether or not any node saw it.
pub(super) fn recover(record: &mut Record, now: Timestamp) {
    let Record { spec, state } = record;
    let schedule = spec.job.schedule();
    let horizon = later(now, TOLERANCE);
    let terms = spec.terms();
    for run in &mut state.live {
        // Polls show a busy record from when its runs started, and none would see their node die.
        run.started = run.started.map(|at| if at > horizon { now } else { at });
        let backoff = terms.retry.as_deref().map(Retry::longest_wait);
        // An edit may have shortened the wait since, and then the new one holds.
        let longest = backoff.filter(|_| run.retries > 0).unwrap_or(terms.jitter);
        let stranded = |at: &Timestamp| *at > later(horizon, longest);
        if run.not_before.as_ref().is_some_and(stranded) {
            run.not_before = Some(later(now, longest));
        }
    }
    let Some(cursor) = state.cursor else { return };
    if let Some(longest) = spec.terms().longest_wait() {
        if cursor > later(horizon, longest) {
            let wait = schedule.period().unwrap_or(longest);
            let now = whole_millisecond(now);
            state.cursor = Some(later(now, wait));
            state.ledger.rewind();
            state.ledger.settled = now;
        }
    } else if schedule.is_cron()
        && state.ledger.settled > horizon
        && let Some((start, end)) = state.ledger.gap.take_if(|gap| gap.1 > now)
    {
        let ledger = &mut state.ledger;
        ledger.rewind();
        if ledger.settled > end {
            ledger.spent.insert(0, (end, ledger.settled));
            ledger.spent.truncate(MOST_SPENT);
        }
        state.cursor = ledger.advance(spec.terms(), now.max(start));
    }
}
