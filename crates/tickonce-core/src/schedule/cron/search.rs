//! Finding and counting firings.
//!
//! Time is cut at the zone's clock changes, and each stretch into months. A
//! month's firings are its days times its hours, minutes and seconds, so they
//! are counted and indexed by arithmetic and never visited one by one.

use std::ops::Range;

use jiff::{Timestamp, tz::TimeZone};

use super::{
    Cron, Set, Years,
    days::{DAY, Month, instant},
};

/// The firing that was asked for, or else how many there were.
type Sought = Result<i64, u64>;

impl Cron {
    /// The firing that follows `after` once `skip` others have passed.
    pub(crate) fn nth_after(
        &self,
        zone: &TimeZone,
        after: Timestamp,
        skip: u64,
    ) -> Option<Timestamp> {
        let seconds = floor(after) + 1..floor(Timestamp::MAX) + 1;
        if skip >= seconds.end.abs_diff(seconds.start) {
            return None;
        }
        self.seek(zone, seconds, skip).ok().map(instant)
    }

    /// How many firings are later than `after` and no later than `until`.
    pub(crate) fn count_after(&self, zone: &TimeZone, after: Timestamp, until: Timestamp) -> u64 {
        let seconds = floor(after) + 1..floor(until) + 1;
        self.seek(zone, seconds, u64::MAX).err().unwrap_or(u64::MAX)
    }

    fn seek(&self, zone: &TimeZone, seconds: Range<i64>, skip: u64) -> Sought {
        if seconds.is_empty() || self.days.never_come() {
            return Err(0);
        }
        let last_year = self.years.as_ref().map(Years::last);
        let offset_at = |second| i64::from(zone.to_offset(instant(second)).seconds());
        let mut seen = 0;
        let mut from = seconds.start;
        while from < seconds.end {
            // No zone is two days away from UTC.
            if last_year.is_some_and(|last| Month::containing(from - 2 * DAY).year > last) {
                break;
            }
            let offset = offset_at(from);
            let until = match zone.following(instant(from)).next() {
                Some(change) => seconds.end.min(change.timestamp().as_second()),
                None => seconds.end,
            };
            let mut wall = from + offset..until + offset;

            if self.fixed_time
                && let Some(change) = zone.preceding(instant(from + 1)).next()
            {
                let change = change.timestamp().as_second();
                let reached = change + offset_at(change - 1);
                // A wall time that the clock has shown before has had its firing.
                wall.start = wall.start.max(reached);
                // All the wall times that the clock jumped over share one firing with the time it landed on.
                if from == change && self.seek_wall(reached..wall.start, 0).is_ok() {
                    if seen == skip {
                        return Ok(change);
                    }
                    seen += 1;
                    wall.start += 1;
                }
            }

            match self.seek_wall(wall, skip - seen) {
                Ok(found) => return Ok(found - offset),
                Err(count) => seen += count,
            }
            from = until;
        }
        Err(seen)
    }

    /// Seeks among the readings of a wall clock that never changes.
    fn seek_wall(&self, wall: Range<i64>, skip: u64) -> Sought {
        if wall.is_empty() {
            return Err(0);
        }
        let mut seen = 0;
        let mut month = Month::containing(wall.start);
        while month.start < wall.end {
            let next = month.next();
            let years = self.years.as_ref();
            if years.is_none_or(|years| years.contains(month.year)) {
                let days = self.days.of(month);
                let before =
                    |at: i64| self.rank(days, at.clamp(month.start, next.start) - month.start);
                let passed = before(wall.start);
                let count = before(wall.end) - passed;
                if skip - seen < count {
                    return Ok(month.start + self.select(days, passed + skip - seen));
                }
                seen += count;
            }
            month = next;
        }
        Err(seen)
    }

    /// A month's firings as the digits of a number, largest first: the values
    /// that each digit takes, the seconds that one is worth, and the value at
    /// the start of the month.
    fn digits(&self, days: Set) -> [(Set, i64, i64); 4] {
        [
            (days, DAY, 1),
            (self.hours, 3600, 0),
            (self.minutes, 60, 0),
            (self.seconds, 1, 0),
        ]
    }

    /// How many firings a month with these `days` has in its first `seconds`.
    fn rank(&self, days: Set, mut seconds: i64) -> u64 {
        let mut rank = 0;
        let mut matching = true;
        for (values, worth, origin) in self.digits(days) {
            let value = (seconds / worth + origin) as u32;
            seconds %= worth;
            rank = rank * values.len() + if matching { values.below(value) } else { 0 };
            matching &= values.contains(value);
        }
        rank
    }

    /// The second of the month at which the firing of this `rank` falls.
    fn select(&self, days: Set, mut rank: u64) -> i64 {
        let mut seconds = 0;
        for (values, worth, origin) in self.digits(days).into_iter().rev() {
            let value = values.iter().nth((rank % values.len()) as usize);
            seconds += (value.map_or(0, i64::from) - origin) * worth;
            rank /= values.len();
        }
        seconds
    }
}

/// `as_second` alone would round a time before 1970 up.
fn floor(time: Timestamp) -> i64 {
    time.as_second() - i64::from(time.subsec_nanosecond() < 0)
}
