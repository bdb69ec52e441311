//! Keeps a schedule right when the store's clock steps.
//!
//! Rates and delays measure elapsed time, so their cursors move with the
//! clock. Cron and a rate in a zone follow the calendar, and never fire a due time twice.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::entry::Phase;
use super::sparse::{Sparse, empty};
use super::{Record, Retry, TICK, Terms, earlier, is_default, later, micros, whole_millisecond};
use crate::Schedule;
use crate::safeguard::Safeguard;

/// Nodes' readings of the store's clock differ by far less than this.
const TOLERANCE: Duration = Duration::from_secs(2);
/// A shorter skipped span is not worth going back into.
const SHORTEST_GAP: Duration = Duration::from_secs(60);
/// How many steps ahead in a row a job can come back from.
const MOST_GAPS: usize = 8;
const MOST_SPENT: usize = 2 * MOST_GAPS;

/// The due times after the first of these, up to and including the second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Stretch(
    #[serde(with = "micros::required")] Timestamp,
    #[serde(with = "micros::required")] Timestamp,
);

/// A `Stretch` in microseconds, which takes half the room. Every record has one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stretch", into = "Stretch")]
pub(super) struct Gap(i64, i64);

impl From<Stretch> for Gap {
    fn from(Stretch(start, end): Stretch) -> Self {
        Self(start.as_microsecond(), end.as_microsecond())
    }
}

impl From<Gap> for Stretch {
    fn from(Gap(start, end): Gap) -> Self {
        let time = |micros| Timestamp::from_microsecond(micros).unwrap_or(Timestamp::MAX);
        Self(time(start), time(end))
    }
}

/// How often the schedule has gone back, and the furthest that it had come.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Rewound(u64, #[serde(with = "micros::required")] Timestamp);

/// Which due times a job has used up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    /// Every due time up to this one has been accounted for.
    #[serde(with = "micros::required")]
    pub(super) settled: Timestamp,
    /// The latest long stretch in which a cron job did not fire, or an empty one. A clock that
    /// jumped ahead and came back lands here, and the job can go on at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) gap: Gap,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) steps: Sparse<Steps>,
}

/// What steps of the clock, long outages and changes of schedule leave behind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Steps {
    /// The gaps before the latest, the oldest first, for a clock that jumped ahead more than once.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    older_gaps: Vec<Stretch>,
    /// When the clock was found to be behind due times that have fired, until it has passed them.
    #[serde(skip_serializing_if = "is_default", with = "micros::optional")]
    put_right: Option<Timestamp>,
    /// Stretches in the future that fired while the clock was ahead, nearest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) spent: Vec<Stretch>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) rewound: Option<Rewound>,
    /// While the job counts elapsed time: how far it had come by the calendar, which no step moves.
    #[serde(skip_serializing_if = "is_default", with = "micros::optional")]
    pub(super) by_calendar: Option<Timestamp>,
    /// While it follows the calendar: how far it had come by elapsed time, before a step back.
    #[serde(skip_serializing_if = "is_default", with = "micros::optional")]
    pub(super) by_elapsed: Option<Timestamp>,
    /// Where a step left `settled` of a job that had never fired.
    #[serde(skip_serializing_if = "is_default", with = "micros::optional")]
    unfired: Option<Timestamp>,
}

empty!(Steps);

impl Progress {
    pub(super) fn new(schedule: &Schedule, now: Timestamp) -> Self {
        Self {
            settled: earlier(now, TICK),
            gap: match schedule.follows_calendar() {
                true => Stretch(Timestamp::UNIX_EPOCH, now).into(),
                false => Gap::default(),
            },
            steps: Sparse::default(),
        }
    }

    fn take_gap(&mut self) -> Option<Stretch> {
        Some(std::mem::take(&mut self.gap).into()).filter(|gap| !is_default(gap))
    }

    pub(super) fn put_right(&self) -> Option<Timestamp> {
        self.steps.put_right
    }

    /// Whether due times that are still to come have fired.
    pub(super) fn is_ahead(&self) -> bool {
        self.steps.put_right.is_some()
    }

    /// The latest due time that is accounted for, even if the clock has stepped back since.
    pub(super) fn furthest(&self) -> Timestamp {
        let spent = self.steps.spent.iter().map(|spent| spent.1);
        spent.fold(self.settled, Timestamp::max)
    }

    /// Whether any due time of a job stored at `created` has been accounted for.
    pub(super) fn has_fired(&self, created: Timestamp) -> bool {
        (self.settled != earlier(created, TICK) || self.steps.rewound.is_some())
            && self.steps.unfired != Some(self.settled)
    }

    /// A job that returns to the calendar goes on from where it left it, at the earliest.
    pub(super) fn switch(&mut self, old: &Terms, new: &Terms) {
        if old.schedule.longest_wait().is_some() {
            let furthest = self.steps.rewound.map(|Rewound(_, furthest)| furthest);
            self.steps.by_elapsed = furthest.filter(|furthest| *furthest > self.settled);
        }
        if new.longest_wait().is_none() {
            self.settled =
                (self.steps.by_calendar.take()).map_or(self.settled, |at| at.max(self.settled));
        } else if old.longest_wait().is_none() {
            self.steps.by_calendar = Some(self.settled);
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
        let spent =
            (self.steps.spent.iter()).find(|spent| schedule.follows_calendar() && spent.1 >= first);
        spent.map_or(until, |spent| until.min(spent.0))
    }

    pub(super) fn skipped(&mut self, schedule: &Schedule, first: Timestamp, last: Timestamp) {
        let next = schedule
            .next_after(last)
            .filter(|_| schedule.follows_calendar());
        if next.is_none_or(|next| next <= later(first, SHORTEST_GAP)) {
            return;
        }
        let before = self.take_gap();
        self.gap = Stretch(earlier(first, TICK), last).into();
        (self.steps.older_gaps).extend(before.filter(|_| Safeguard::ClockGaps.is_on()));
        if self.steps.older_gaps.len() == MOST_GAPS {
            self.steps.older_gaps.remove(0);
        }
    }

    /// Goes back into the first gap that has not passed, and gives the time from which it is open.
    /// What fired between the later gaps stays spent.
    fn reopen(&mut self, now: Timestamp) -> Option<Timestamp> {
        let mut gaps = std::mem::take(&mut self.steps.older_gaps);
        gaps.extend(self.take_gap());
        let ahead: Vec<Stretch> = gaps.extract_if(.., |gap| gap.1 > now).collect();
        (self.gap, self.steps.older_gaps) = (gaps.pop().unwrap_or_default().into(), gaps);
        let start = ahead.first()?.0;

        self.rewind();
        let ends = (ahead.iter().skip(1).map(|gap| gap.0)).chain([self.settled]);
        let fired = ahead.iter().map(|gap| gap.1).zip(ends);
        self.steps.spent.splice(
            ..0,
            fired
                .filter(|(start, end)| start < end)
                .map(|(start, end)| Stretch(start, end)),
        );
        while self.steps.spent.len() > MOST_SPENT
            && let Some(Stretch(_, end)) = self.steps.spent.pop()
        {
            self.steps.spent[MOST_SPENT - 1].1 = end.max(self.steps.spent[MOST_SPENT - 1].1);
        }
        Some(now.max(start))
    }

    fn rewind(&mut self) {
        let Rewound(times, furthest) = self.steps.rewound.unwrap_or(Rewound(0, self.settled));
        self.steps.rewound = Some(Rewound(times + 1, furthest.max(self.settled)));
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
            true => self
                .steps
                .rewound
                .map(|Rewound(times, furthest)| (times, furthest)),
            false => (self.steps.rewound.map(|Rewound(times, _)| times)).zip(self.steps.by_elapsed),
        };
        move |due| match rewound.filter(|(_, furthest)| due <= *furthest) {
            Some((times, _)) => later(due, Duration::from_micros(times % 999 + 1)),
            None => due,
        }
    }

    /// Notes that all up to `due` is accounted for, and returns the next due time.
    pub(super) fn advance(&mut self, terms: &Terms, due: Timestamp) -> Option<Timestamp> {
        self.settled = due;
        // Any write to `steps` allocates them, and most jobs have none.
        if self.steps.unfired.is_some() {
            self.steps.unfired = None;
        }
        if self.is_ahead() || !self.steps.spent.is_empty() {
            let steps = &mut *self.steps;
            steps.spent.retain(|spent| spent.1 > due);
            steps.put_right.take_if(|_| steps.spent.is_empty());
        }
        self.unspent(terms, terms.next_after(due)?)
    }

    /// Cron's first due time from `next` on that has not fired. A stretch is
    /// kept until it has passed, since the schedule may change before that.
    fn unspent(&self, terms: &Terms, mut next: Timestamp) -> Option<Timestamp> {
        for Stretch(start, end) in self
            .steps
            .spent
            .iter()
            .filter(|_| terms.schedule.follows_calendar())
        {
            if next > *start && next <= *end {
                next = terms.next_after(*end)?;
            }
        }
        Some(next)
    }
}

/// Has `follow` move the record's progress with the clock, which must not pass for a firing.
fn follow_clock(record: &mut Record, follow: impl FnOnce(&mut Record)) {
    let state = &record.state;
    let (before, has_fired) = (
        state.progress.settled,
        state.progress.has_fired(state.created),
    );
    follow(record);
    let (created, progress) = (record.state.created, &mut record.state.progress);
    if progress.settled != before || progress.has_fired(created) != has_fired {
        progress.steps.unfired = (!has_fired).then_some(progress.settled);
    }
}

/// Moves a rate's or delay's cursor, and the end of a backoff, along with a step that this node saw.
pub(super) fn shift(record: &mut Record, by: SignedDuration) {
    let by = SignedDuration::from_millis(by.as_millis() as i64);
    let shifted = |time: Timestamp| time.checked_add(by).unwrap_or(time);
    let Record { spec, state } = record;
    for run in &mut state.runs.live {
        run.edit_live(|live| {
            live.not_before = live.not_before.map(shifted);
            live.refused = live.refused.map(shifted);
            if let Some(reserved) = &mut live.reservation {
                reserved.until = shifted(reserved.until);
            }
        });
    }
    if spec.terms().longest_wait().is_none() {
        return;
    }
    follow_clock(record, |Record { state, .. }| {
        if by.is_negative() {
            state.progress.rewind();
        }
        state.cursor = state.cursor.map(shifted);
        state.progress.settled = shifted(state.progress.settled);
    });
}

/// How far ahead the cursor of a schedule that follows the calendar may be without a second look.
fn unquestioned_wait(schedule: &Schedule) -> Duration {
    // An edited rate waits for a period and then for its beat, so it may rightly pass over one.
    (schedule.period()).map_or(SHORTEST_GAP, |period| period.saturating_mul(2))
}

/// Brings back what a backward step left in the future, whether or not any node saw it.
///
/// It runs on every `Event::Due`, and takes a `not_before` that is further off than the
/// job's jitter, backoff or postponement for such a step. Any other wait must be added to `longest`.
pub(super) fn recover(record: &mut Record, now: Timestamp) {
    let Record { spec, state } = record;
    let (terms, horizon) = (spec.terms(), later(now, TOLERANCE));
    let brought_back = |at| if at > horizon { now } else { at };
    for run in &mut state.runs.live {
        // Polls show a busy record from when its runs started, and none would see their node die.
        match &mut run.phase {
            Phase::Pending(pending) => pending.began = pending.began.map(brought_back),
            Phase::Running(running) => running.started = brought_back(running.started),
            Phase::Ended(_) => {}
        }
        run.edit_live(|live| live.refused = live.refused.map(brought_back));
        let backoff = terms.retry.as_deref().map(Retry::longest_wait);
        // An edit may have shortened the wait since, and then the new one holds.
        let backoff = backoff.map(|backoff| backoff.max(terms.lock_hold()));
        let longest = backoff.filter(|_| run.retries > 0).unwrap_or(terms.jitter);
        let longest = longest.max(run.live().put_back.unwrap_or_default());
        let stranded = |at: &Timestamp| *at > later(horizon, longest);
        if run.not_before().as_ref().is_some_and(stranded) {
            run.edit_live(|live| live.not_before = Some(later(now, longest)));
        }
    }
    state.runs.health.bring_back(horizon, now);
    follow_clock(record, |record| recover_cursor(record, horizon, now));
}

fn recover_cursor(record: &mut Record, horizon: Timestamp, now: Timestamp) {
    let Record { spec, state } = record;
    let (schedule, terms) = (spec.job.schedule(), spec.terms());
    let Some(cursor) = state.cursor else { return };
    if let Some(longest) = spec.terms().longest_wait() {
        // A delay that has fired is past its initial delay, which `longest` allows for.
        let fired_ahead = schedule.is_delay()
            && state.progress.settled > horizon
            && state.progress.has_fired(state.created);
        if cursor > later(horizon, longest) || fired_ahead {
            let wait = schedule.period().unwrap_or(longest);
            let now = whole_millisecond(now);
            state.cursor = Some(later(now, wait));
            state.progress.rewind();
            state.progress.settled = now;
        }
    } else if schedule.follows_calendar() && state.progress.settled > horizon {
        let progress = &mut state.progress;
        if let Some(from) = progress.reopen(now) {
            state.cursor = progress.advance(terms, from);
        }
        if progress.settled > horizon || !progress.steps.spent.is_empty() {
            progress.steps.put_right.get_or_insert(now);
        }
    } else if schedule.follows_calendar() && cursor > later(horizon, unquestioned_wait(schedule)) {
        // The job may have been given this schedule while the clock was ahead.
        let next = state.progress.restart(terms, horizon);
        state.cursor = Some(next.map_or(cursor, |next| next.min(cursor)));
    } else if schedule.period().is_some()
        && !terms.anchored
        && state.progress.settled > later(now, SHORTEST_GAP)
    {
        // A start or a calendar kept it from moving with the clock.
        let now = whole_millisecond(now);
        let beat = (!schedule.is_delay()).then_some(cursor);
        state.cursor = terms.following(Timestamp::UNIX_EPOCH, later(now, TICK), beat);
        state.progress.rewind();
        state.progress.settled = now;
    } else if schedule.is_delay()
        && state.runs.last.is_some()
        && terms
            .after_run(horizon)
            .is_some_and(|latest| cursor > latest)
    {
        // Its last run ended while the clock was ahead.
        state.cursor = terms.after_run(now);
    }
}
