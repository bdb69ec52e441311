//! A job's due times: its schedule, within its start and end, less its calendars.
//!
//! An excluded time is not due, so it is neither run nor recorded.

use std::time::Duration;

use jiff::Timestamp;

use super::{TICK, Terms, earlier, later};

#[cfg(test)]
mod tests;

/// A job whose due times are excluded this many times running never fires.
const MOST_EXCLUSIONS: usize = 20_000;

impl Terms {
    /// The first due time of a job stored at `created`.
    pub(super) fn first(&self, created: Timestamp) -> Option<Timestamp> {
        let schedule = &self.schedule;
        let mut first = schedule.first(created)?;
        if let Some(start) = self.start.filter(|start| *start > first) {
            first = match schedule.is_cron() {
                true => schedule.next_after(earlier(start, TICK))?,
                false => schedule.period().map(|_| start)?,
            };
        }
        // A rate keeps to the beat of its start, even if that has passed.
        let start = self.start.filter(|_| !schedule.is_delay());
        let beat = self.anchored.then_some(Timestamp::UNIX_EPOCH).or(start);
        if let Some(beat) = beat.filter(|_| schedule.period().is_some()) {
            first = self.on_beat(first, beat)?;
        }
        self.allowed_from(first)
    }

    /// Of a cron expression, or a rate that keeps to a beat.
    pub(super) fn is_due_at(&self, time: Timestamp) -> bool {
        let next = match self.schedule.period() {
            Some(_) => self.on_beat(time, Timestamp::UNIX_EPOCH),
            None => self.schedule.next_after(earlier(time, TICK)),
        };
        next == Some(time) && self.start <= Some(time)
    }

    /// The first time from `time` on that is a whole number of periods from `beat`.
    /// A rate in a zone has no beat but its start.
    pub(super) fn on_beat(&self, time: Timestamp, beat: Timestamp) -> Option<Timestamp> {
        if self.schedule.is_local_rate() {
            return self.step(earlier(time, Duration::from_nanos(1)), 1);
        }
        let behind = beat.as_millisecond() - time.as_millisecond();
        let ahead = behind.rem_euclid(self.schedule.period()?.as_millis() as i64);
        Timestamp::from_millisecond(time.as_millisecond() + ahead).ok()
    }

    /// The schedule's time `n` places after `from`, whether or not it is excluded.
    fn step(&self, from: Timestamp, n: u64) -> Option<Timestamp> {
        self.schedule.nth_on(self.start, from, n)
    }

    /// How many of the schedule's times lie in `from..=until`, excluded ones too.
    fn steps(&self, from: Timestamp, until: Timestamp) -> u64 {
        self.schedule.count_on(self.start, from, until)
    }

    /// The due time of a rate or delay that follows `last`, a firing or the end of a run, but
    /// none before `earliest`. With `beat`, it is a whole number of periods from that.
    pub(super) fn following(
        &self,
        last: Timestamp,
        earliest: Timestamp,
        beat: Option<Timestamp>,
    ) -> Option<Timestamp> {
        let period = self.schedule.period()?;
        let from = crate::schedule::round_up(last.checked_add(period).ok()?)?;
        let from = from.max(earliest).max(self.start.unwrap_or(earliest));
        self.allowed_from(beat.map_or(Some(from), |beat| self.on_beat(from, beat))?)
    }

    /// The firings of a job stored at `created`, as if its runs took no time.
    pub(super) fn upcoming(&self, created: Timestamp) -> impl Iterator<Item = Timestamp> {
        self.due_from(self.first(created), self.max_runs.unwrap_or(u64::MAX))
    }

    pub(super) fn due_from(
        &self,
        first: Option<Timestamp>,
        most: u64,
    ) -> impl Iterator<Item = Timestamp> {
        let next = |due: &Timestamp| self.next_after(*due).or_else(|| self.after_run(*due));
        std::iter::successors(first, next).take(most.try_into().unwrap_or(usize::MAX))
    }

    pub(super) fn next_after(&self, due: Timestamp) -> Option<Timestamp> {
        self.allowed_from(self.step(due, 1)?)
    }

    pub(super) fn after_run(&self, ended: Timestamp) -> Option<Timestamp> {
        let due = self.schedule.after_run(ended)?;
        self.allowed_from(self.start.map_or(due, |start| start.max(due)))
    }

    /// How many due times lie in `cursor..=until`. The cursor is one.
    pub(super) fn count(&self, cursor: Timestamp, until: Timestamp) -> u64 {
        let until = self.end.map_or(until, |end| end.min(until));
        let stretches = self.stretches(cursor, until);
        stretches.map(|(_, count)| count).sum::<u64>().max(1)
    }

    /// The due time `n` places after `cursor`, if it is not after `until`.
    pub(super) fn nth(&self, cursor: Timestamp, mut n: u64, until: Timestamp) -> Option<Timestamp> {
        if self.except.is_empty() {
            return self.step(cursor, n);
        }
        for (first, count) in self.stretches(cursor, until) {
            match n.checked_sub(count) {
                Some(rest) => n = rest,
                None => return self.step(first, n),
            }
        }
        None
    }

    /// The longest that the cursor can be ahead, if it measures elapsed time
    /// rather than following the calendar.
    pub(super) fn longest_wait(&self) -> Option<Duration> {
        let by_calendar = self.anchored || self.start.is_some() || !self.except.is_empty();
        self.schedule.longest_wait().filter(|_| !by_calendar)
    }

    pub(super) fn is_recurring(&self) -> bool {
        self.schedule.is_cron() || self.schedule.period().is_some()
    }

    /// Whether it recurs at times that do not depend on when it was stored or last ran.
    pub(super) fn has_fixed_times(&self) -> bool {
        let is_rate = self.schedule.period().is_some() && !self.schedule.is_delay();
        self.schedule.is_cron() || (is_rate && self.start.is_some())
    }

    pub(super) fn is_one_shot(&self) -> bool {
        !self.is_recurring() && !self.schedule.is_on_demand()
    }

    /// Whether changing to `other` calls for a new cursor. A one-shot that has fired stays so.
    pub(super) fn fires_differently(&self, other: &Self) -> bool {
        let bounds = |terms: &Self| (terms.start, terms.end, terms.max_runs);
        self.schedule != other.schedule
            || (self.is_recurring()
                && (bounds(self) != bounds(other) || self.except != other.except))
    }

    /// Whether `other` is the same rate with a zone, or with another, so that each of its firings
    /// stands for one of this.
    pub(super) fn is_rezoned_as(&self, other: &Self) -> bool {
        other.schedule.is_local_rate()
            && self.schedule.is_in_whole_days()
            && (self.schedule.period(), self.start) == (other.schedule.period(), other.start)
    }

    /// The unbroken runs of due times in `cursor..=until`: each one's first, and how many.
    fn stretches(
        &self,
        cursor: Timestamp,
        until: Timestamp,
    ) -> impl Iterator<Item = (Timestamp, u64)> {
        let mut next = Some(cursor);
        std::iter::from_fn(move || {
            let first = next.filter(|first| *first <= until)?;
            let clear = earlier(self.stretch(first).1, TICK).max(first);
            let count = self.steps(first, until.min(clear));
            let more = (clear < until).then(|| self.step(first, count));
            next = more.flatten().and_then(|due| self.allowed_from(due));
            Some((first, count))
        })
    }

    fn stretch(&self, time: Timestamp) -> (bool, Timestamp) {
        let stretches = self.except.iter().map(|calendar| calendar.stretch(time));
        stretches.fold((false, Timestamp::MAX), |a, b| (a.0 || b.0, a.1.min(b.1)))
    }

    /// The first due time from the schedule's time `due` on.
    pub(super) fn allowed_from(&self, mut due: Timestamp) -> Option<Timestamp> {
        let schedule = &self.schedule;
        for _ in 0..MOST_EXCLUSIONS {
            if self.end.is_some_and(|end| due > end) {
                return None;
            }
            let (true, until) = self.stretch(due) else {
                return Some(due);
            };
            due = match schedule.is_delay() {
                true => until.max(later(due, TICK)),
                false => self.step(due, self.steps(due, earlier(until, TICK).max(due)))?,
            };
        }
        None
    }
}
