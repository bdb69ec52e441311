//! Which days of a month an expression picks.

use jiff::{Timestamp, tz::Offset};

use super::Set;

pub(super) const DAY: i64 = 86_400;
pub(super) const EVERY_DATE: Set = Set::span(1, 31);
pub(super) const EVERY_MONTH: Set = Set::span(1, 12);
pub(super) const EVERY_WEEKDAY: Set = Set::span(SUNDAY, SATURDAY);
const SUNDAY: u32 = 0;
pub(super) const SATURDAY: u32 = 6;

/// The day-of-month, month and day-of-week fields together.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Days {
    pub(super) dates: Set,
    pub(super) date_rules: Vec<DateRule>,
    pub(super) months: Set,
    /// Sunday is 0, whatever the dialect.
    pub(super) weekdays: Set,
    pub(super) weekday_rules: Vec<WeekdayRule>,
    /// A day needs to match only one of the two day fields.
    pub(super) either: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DateRule {
    /// `L` and `L-3`. A month too short for it is passed over.
    BeforeLast(u32),
    /// Spring's `L-28` to `L-30`, which count back into the month before.
    BeforeLastSpilling(u32),
    /// `LW` and `L-3W`.
    NearestBeforeLast(u32),
    /// `15W`, which never leaves its month.
    Nearest(u32),
    /// Spring's `28W` to `31W`, which pass over a month that ends on that
    /// day, if it is a Sunday, or before it.
    NearestOrSkip(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WeekdayRule {
    /// `FRI#3`.
    Nth { weekday: u32, nth: u32 },
    /// `FRIL`.
    Last { weekday: u32 },
}

impl Days {
    pub(super) fn of(&self, month: Month) -> Set {
        if !self.months.contains(month.number) {
            return Set::default();
        }
        let by_rule: Set = self.date_rules.iter().flat_map(|r| r.of(month)).collect();
        let by_date = self.dates.0 | by_rule.0;

        let mut by_weekday: Set = self.weekday_rules.iter().map(|r| r.of(month)).collect();
        for weekday in self.weekdays.iter() {
            const FIVE_WEEKS: u64 = 1 | 1 << 7 | 1 << 14 | 1 << 21 | 1 << 28;
            by_weekday.0 |= FIVE_WEEKS << month.first(weekday);
        }

        let picked = if self.either {
            by_date | by_weekday.0
        } else {
            by_date & by_weekday.0
        };
        Set(picked & Set::span(1, month.len()).0)
    }

    pub(super) fn never_come(&self) -> bool {
        Month::every_kind().all(|month| self.of(month).is_empty())
    }

    pub(super) fn same_as(&self, other: &Self) -> bool {
        self == other || Month::every_kind().all(|month| self.of(month) == other.of(month))
    }
}

impl DateRule {
    /// The dates picked. Some may lie outside the month; the caller drops those.
    fn of(self, month: Month) -> impl Iterator<Item = u32> {
        let last = month.len();
        let before_last = |days| last.checked_sub(days).filter(|&date| date > 0);
        let own = match self {
            Self::BeforeLast(days) | Self::BeforeLastSpilling(days) => before_last(days),
            Self::NearestBeforeLast(days) => before_last(days).map(|date| month.nearest(date)),
            // Quartz lets a Friday the 30th stand in for a missing 31st, but no day for February's.
            Self::Nearest(date) => (date <= last || last == 30).then(|| month.nearest(date)),
            Self::NearestOrSkip(date) => {
                let skip = date > last || (date == last && month.weekday(date) == SUNDAY);
                (!skip).then(|| month.nearest(date))
            }
        };
        let spilt = match self {
            Self::BeforeLastSpilling(days) => Some(last + month.next().len() - days),
            _ => None,
        };
        own.into_iter().chain(spilt)
    }
}

impl WeekdayRule {
    /// The date picked, which may lie past the end of the month.
    fn of(self, month: Month) -> u32 {
        match self {
            Self::Nth { weekday, nth } => month.first(weekday) + 7 * (nth - 1),
            Self::Last { weekday } => month.len() - (month.len() - month.first(weekday)) % 7,
        }
    }
}

/// A month on a wall clock, which is counted in seconds from 1970-01-01 00:00
/// as if the clock never changed.
#[derive(Clone, Copy)]
pub(super) struct Month {
    pub(super) year: i16,
    number: u32,
    pub(super) start: i64,
}

impl Month {
    pub(super) fn containing(wall: i64) -> Self {
        let wall = instant(wall);
        let date = Offset::UTC.to_datetime(wall).date();
        Self {
            year: date.year(),
            number: date.month().unsigned_abs().into(),
            start: (wall.as_second().div_euclid(DAY) - i64::from(date.day() - 1)) * DAY,
        }
    }

    /// Twenty-eight years hold every month at every length, starting on every weekday.
    fn every_kind() -> impl Iterator<Item = Self> {
        std::iter::successors(Some(Self::containing(0)), |month| Some(month.next())).take(28 * 12)
    }

    pub(super) fn next(self) -> Self {
        Self {
            year: self.year + i16::from(self.number == 12),
            number: self.number % 12 + 1,
            start: self.start + i64::from(self.len()) * DAY,
        }
    }

    fn len(self) -> u32 {
        match self.number {
            2 if self.year % 4 == 0 && (self.year % 100 != 0 || self.year % 400 == 0) => 29,
            2 => 28,
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        }
    }

    fn weekday(self, date: u32) -> u32 {
        // 1970-01-01 was a Thursday.
        (self.start / DAY + i64::from(date) + 3).rem_euclid(7) as u32
    }

    /// The first date that falls on `weekday`.
    fn first(self, weekday: u32) -> u32 {
        (weekday + 7 - self.weekday(1)) % 7 + 1
    }

    /// The Monday to Friday nearest `date`, turning back at either end of the month.
    fn nearest(self, date: u32) -> u32 {
        match self.weekday(date) {
            SATURDAY if date == 1 => 3,
            SATURDAY => date - 1,
            SUNDAY if date == self.len() => date - 2,
            SUNDAY => date + 1,
            _ => date,
        }
    }
}

/// The timestamp of a Unix time, or the nearest that exists.
pub(super) fn instant(second: i64) -> Timestamp {
    let nearest = if second < 0 {
        Timestamp::MIN
    } else {
        Timestamp::MAX
    };
    Timestamp::from_second(second).unwrap_or(nearest)
}
