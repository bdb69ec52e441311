//! The arithmetic of due times, for every kind of schedule. A time past the
//! end of the calendar is `None`.

use std::time::Duration;

use jiff::Timestamp;

use super::local_rate::{LocalRate, is_whole_days};
use super::{Kind, Schedule};

const MILLISECOND: i128 = 1_000_000;

impl Schedule {
    /// The first due time of a job stored at `created`. It is in the past if a
    /// one-shot's time is.
    #[doc(hidden)]
    pub fn first(&self, created: Timestamp) -> Option<Timestamp> {
        let after = |delay| add(round_down(created)?, delay, 1);
        match &self.kind {
            Kind::Cron(..) => self.next_after(after(self.initial_delay)?),
            Kind::Rate(_) | Kind::LocalRate(..) | Kind::Delay(_) => after(self.initial_delay),
            Kind::At(time) => Some(*time),
            Kind::OnceAfter(delay) => after(*delay),
            Kind::OnDemand => None,
        }
    }

    /// The due time that follows `due`, where the clock alone decides it. For
    /// cron, `due` may be any instant.
    pub(crate) fn next_after(&self, due: Timestamp) -> Option<Timestamp> {
        self.nth_on(None, due, 1)
    }

    /// The due time that follows a run of a fixed delay.
    pub(crate) fn after_run(&self, ended: Timestamp) -> Option<Timestamp> {
        match self.kind {
            Kind::Delay(period) => add(round_up(ended)?, period, 1),
            _ => None,
        }
    }

    /// How many due times lie in `cursor..=until`. The cursor always counts as
    /// one, even if newer zone data would no longer give it.
    ///
    /// Here and below, `beat` is the first firing of a rate in a zone; else the cursor stands for it.
    pub(crate) fn count_on(
        &self,
        beat: Option<Timestamp>,
        cursor: Timestamp,
        until: Timestamp,
    ) -> u64 {
        if cursor > until {
            return 0;
        }
        let later = match &self.kind {
            Kind::Cron(cron, zone) => cron.count_after(&zone.0, cursor, until),
            Kind::Rate(period) => {
                let elapsed = until.duration_since(cursor).unsigned_abs();
                // The calendar is shorter than 2^64 ms.
                elapsed
                    .as_nanos()
                    .checked_div(period.as_nanos())
                    .unwrap_or(0) as u64
            }
            Kind::LocalRate(..) => (self.local_rate(beat.unwrap_or(cursor)))
                .map_or(0, |rate| rate.passed(until) - rate.passed(cursor)),
            Kind::Delay(_) | Kind::At(_) | Kind::OnceAfter(_) | Kind::OnDemand => 0,
        };
        later.saturating_add(1)
    }

    /// The due time `n` places after `cursor`, which is number 0.
    pub(crate) fn nth_on(
        &self,
        beat: Option<Timestamp>,
        cursor: Timestamp,
        n: u64,
    ) -> Option<Timestamp> {
        match &self.kind {
            _ if n == 0 => Some(cursor),
            Kind::Cron(cron, zone) => cron.nth_after(&zone.0, cursor, n - 1),
            Kind::Rate(period) if !period.is_zero() => add(round_down(cursor)?, *period, n),
            Kind::LocalRate(..) => {
                let rate = self.local_rate(beat.unwrap_or(cursor))?;
                rate.firing(rate.passed(cursor).checked_add(n - 1)?)
            }
            Kind::Rate(_) | Kind::Delay(_) | Kind::At(_) | Kind::OnceAfter(_) | Kind::OnDemand => {
                None
            }
        }
    }

    #[cfg(test)]
    #[doc(hidden)]
    pub fn count(&self, cursor: Timestamp, until: Timestamp) -> u64 {
        self.count_on(None, cursor, until)
    }

    #[cfg(test)]
    #[doc(hidden)]
    pub fn nth(&self, cursor: Timestamp, n: u64) -> Option<Timestamp> {
        self.nth_on(None, cursor, n)
    }

    fn local_rate(&self, beat: Timestamp) -> Option<LocalRate<'_>> {
        match &self.kind {
            Kind::LocalRate(period, zone) => Some(LocalRate {
                period: *period,
                zone: &zone.0,
                beat,
            }),
            _ => None,
        }
    }

    /// The period of a fixed rate or a fixed delay.
    #[doc(hidden)]
    pub fn period(&self) -> Option<Duration> {
        match self.kind {
            Kind::Rate(period) | Kind::LocalRate(period, _) | Kind::Delay(period) => Some(period),
            Kind::Cron(..) | Kind::At(_) | Kind::OnceAfter(_) | Kind::OnDemand => None,
        }
    }

    /// How far ahead of the clock a cursor can rightly be, for the kinds that
    /// count elapsed time and not the calendar.
    #[doc(hidden)]
    pub fn longest_wait(&self) -> Option<Duration> {
        match self.kind {
            Kind::Rate(period) | Kind::Delay(period) => Some(period.max(self.initial_delay)),
            Kind::OnceAfter(delay) => Some(delay),
            Kind::Cron(..) | Kind::LocalRate(..) | Kind::At(_) | Kind::OnDemand => None,
        }
    }

    #[doc(hidden)]
    pub fn is_delay(&self) -> bool {
        matches!(self.kind, Kind::Delay(_))
    }

    #[doc(hidden)]
    pub fn is_on_demand(&self) -> bool {
        matches!(self.kind, Kind::OnDemand)
    }

    #[doc(hidden)]
    pub fn is_cron(&self) -> bool {
        matches!(self.kind, Kind::Cron(..))
    }

    /// Whether it is a rate that keeps its local time in a zone.
    pub(crate) fn is_local_rate(&self) -> bool {
        matches!(self.kind, Kind::LocalRate(..))
    }

    /// Whether it is a rate that has a zone, or could have one.
    pub(crate) fn is_in_whole_days(&self) -> bool {
        !self.is_delay() && self.period().is_some_and(is_whole_days)
    }

    /// Whether its due times are times of the calendar, which no step of the clock moves.
    pub(crate) fn follows_calendar(&self) -> bool {
        self.is_cron() || self.is_local_rate()
    }
}

pub(crate) fn round_down(time: Timestamp) -> Option<Timestamp> {
    from_millis(time.as_nanosecond().div_euclid(MILLISECOND))
}

pub(crate) fn round_up(time: Timestamp) -> Option<Timestamp> {
    from_millis((time.as_nanosecond() + MILLISECOND - 1).div_euclid(MILLISECOND))
}

/// Like [`round_up`], but stays at the end of time.
pub(crate) fn saturating_round_up(time: Timestamp) -> Timestamp {
    round_up(time).or(round_down(time)).unwrap_or(time)
}

/// `time`, a whole millisecond, plus `times` periods.
fn add(time: Timestamp, period: Duration, times: u64) -> Option<Timestamp> {
    let millis = i64::try_from(period.as_millis().checked_mul(times.into())?).ok()?;
    from_millis(i128::from(time.as_millisecond()) + i128::from(millis))
}

fn from_millis(millis: i128) -> Option<Timestamp> {
    Timestamp::from_millisecond(millis.try_into().ok()?).ok()
}
