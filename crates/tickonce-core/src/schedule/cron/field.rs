//! The grammar that all fields share: values, names, ranges, steps and lists.

use super::{Dialect, Set};
use crate::error::Fault;

pub(super) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(super) const WEEKDAYS: [&str; 7] = [
    "Sunday",
    "Monday",
    "Tuesday",
    "Wednesday",
    "Thursday",
    "Friday",
    "Saturday",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unit {
    Second,
    Minute,
    Hour,
    Date,
    Month,
    Weekday,
    Year,
}

/// One field of an expression, in upper case.
#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    pub(super) unit: Unit,
    pub(super) dialect: Dialect,
    pub(super) text: &'a str,
    /// What a `~` is drawn from.
    pub(super) seed: u32,
}

impl<'a> Field<'a> {
    pub(super) fn error(self, problem: impl AsRef<str>) -> Fault {
        let (code, name) = match self.unit {
            Unit::Second => ("cron_second", "second"),
            Unit::Minute => ("cron_minute", "minute"),
            Unit::Hour => ("cron_hour", "hour"),
            Unit::Date => ("cron_date", "day-of-month"),
            Unit::Month => ("cron_month", "month"),
            Unit::Weekday => ("cron_weekday", "day-of-week"),
            Unit::Year => ("cron_year", "year"),
        };
        Fault::new(
            code,
            format_args!("{name} field `{}`: {}", self.text, problem.as_ref()),
        )
    }

    pub(super) fn items(self) -> impl Iterator<Item = &'a str> {
        self.text.split(',')
    }

    /// Quartz reads `/5` as `*/5`.
    pub(super) fn starts_with_star(self) -> bool {
        self.text.starts_with(['*', '/'])
    }

    pub(super) fn set(self) -> Result<Set, Fault> {
        let mut set = Set::default();
        for item in self.items() {
            self.values(item)?.for_each(|value| set.insert(value));
        }
        Ok(set)
    }

    /// The values of one item of a list, numbered as the dialect numbers them.
    pub(super) fn values(self, item: &str) -> Result<impl Iterator<Item = u32>, Fault> {
        let quartz = self.dialect == Dialect::Quartz;
        let (min, max) = self.bounds();
        let size = max - min + 1;
        if item.is_empty() {
            return Err(self.error("the list has an empty item; remove the extra comma"));
        }
        let (range, mut step) = match item.split_once('/') {
            Some((range, step)) => (range, Some(self.step(range, step)?)),
            None => (item, None),
        };
        if quartz && is_name(range) {
            // Quartz stops reading after the names.
            step = None;
        }
        let (first, last) = match range.split_once('-') {
            _ if self.dialect == Dialect::Unix && range.contains('~') => self.draw(range, step)?,
            Some(ends) => self.range(ends)?,
            None if range.is_empty() && !quartz => {
                return Err(self.error(format!("a step needs a start; write `*{item}`")));
            }
            None if range == "*" || range.is_empty() => match (self.unit, self.dialect) {
                // Spring's week starts on Monday, which shows in `*/2`.
                (Unit::Weekday, Dialect::Spring) => (1, max),
                _ => (min, max),
            },
            None => {
                let value = self.value(range)?;
                (value, if step.is_some() { max } else { value })
            }
        };
        let last = if last < first { last + size } else { last };
        let steps = (first..=last).step_by(step.unwrap_or(1) as usize);
        Ok(steps.map(move |value| (value - min) % size + min))
    }

    /// One value of `A~B`; with a step, the range from one of its first `step` values on.
    ///
    /// Stored schedules hold only the seed, so this arithmetic must never change.
    fn draw(self, range: &str, step: Option<u32>) -> Result<(u32, u32), Fault> {
        let (min, max) = self.bounds();
        let (from, to) = range.split_once('~').unwrap_or_default();
        let end = |text: &str, open| match text {
            "" => Ok(open),
            _ => self.value(text),
        };
        let first = end(from, min)?;
        let open = match self.unit {
            // A draw is for good, so it should be a day that every month has.
            Unit::Date if step.is_none() && first <= 28 => 28,
            // Sunday gets one chance, not two.
            Unit::Weekday if first == 0 => 6,
            _ => max,
        };
        let last = end(to, open)?;
        if last < first {
            return Err(self.error(format!("the range runs backwards; write `{to}~{from}`")));
        }
        let place = (self.unit as u32) << 16 | first << 8 | last;
        let mut random = u64::from(self.seed) << 32 | u64::from(place);
        for _ in 0..3 {
            random = (random ^ random >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
        let choices = (last - first + 1).min(step.unwrap_or(u32::MAX));
        let drawn = first + (random >> 32) as u32 % choices;
        Ok((drawn, if step.is_some() { last } else { drawn }))
    }

    fn step(self, range: &str, text: &str) -> Result<u32, Fault> {
        let Some(step) = number(text).filter(|&step| step > 0) else {
            return Err(self.error("`/` must be followed by a step of 1 or more, as in `*/5`"));
        };
        let (_, max) = self.bounds();
        // Quartz checks only the steps of open ranges.
        let checked = self.dialect == Dialect::Quartz && !range.contains('-') && !is_name(range);
        if checked && step > max {
            return Err(self.error(format!(
                "the step can be at most {max}; for a longer period, step the next larger field or use a fixed rate"
            )));
        }
        Ok(step)
    }

    fn range(self, (from, to): (&str, &str)) -> Result<(u32, u32), Fault> {
        let (min, max) = self.bounds();
        if from.is_empty() || to.is_empty() {
            return Err(self.error(format!("a range needs both ends, as in `{min}-{max}`")));
        }
        let (first, last) = (self.value(from)?, self.value(to)?);
        match self.dialect {
            Dialect::Quartz if is_name(from) != is_name(to) => {
                Err(self.error("a quartz range needs two names or two numbers"))
            }
            // Quartz would read `MONDAY-FRIDAY` as Monday alone.
            Dialect::Quartz if is_name(from) && from.len() > 3 => Err(self.error(format!(
                "names in a range have three letters; write `{from:.3}-{to:.3}`"
            ))),
            // Spring's Sunday is 7, but 0 when it opens a range.
            Dialect::Spring if self.unit == Unit::Weekday && first == 7 => Ok((0, last)),
            _ if first <= last => Ok((first, last)),
            _ if self.unit == Unit::Year => {
                Err(self.error(format!("the range runs backwards; write `{to}-{from}`")))
            }
            Dialect::Quartz => Ok((first, last)),
            _ if self.unit == Unit::Weekday && last == 0 => Err(self.error(format!(
                "the range runs backwards; to end on Sunday, write `{first}-7`"
            ))),
            _ => Err(self.error(format!(
                "the range runs backwards; write `{first}-{max},{min}-{last}` to wrap around, or `{to}-{from}`"
            ))),
        }
    }

    /// One number or name.
    pub(super) fn value(self, text: &str) -> Result<u32, Fault> {
        let (min, max) = self.bounds();
        let names: &[&str] = match self.unit {
            Unit::Month => &MONTHS,
            Unit::Weekday => &WEEKDAYS,
            _ => &[],
        };
        if let Some(value) = number(text).filter(|value| (min..=max).contains(value)) {
            return Ok(value);
        }
        for (name, value) in names.iter().zip(min..) {
            let in_full = name.eq_ignore_ascii_case(text);
            if name[..3].eq_ignore_ascii_case(text) || (in_full && self.dialect == Dialect::Quartz)
            {
                return Ok(if value == 0 && self.dialect == Dialect::Spring {
                    7
                } else {
                    value
                });
            }
            if in_full {
                return Err(self.error(format!("names have three letters; write `{text:.3}`")));
            }
        }
        Err(self.error(self.not_a_value(text)))
    }

    fn not_a_value(self, text: &str) -> String {
        let (min, max) = self.bounds();
        let allowed = match self.unit {
            Unit::Month => "1 to 12 or JAN to DEC".to_owned(),
            Unit::Weekday if min == 1 => "1 (Sunday) to 7 (Saturday) or SUN to SAT".to_owned(),
            Unit::Weekday => "0 to 7 (both are Sunday) or SUN to SAT".to_owned(),
            _ => format!("{min} to {max}"),
        };
        match (self.unit, number(text)) {
            (Unit::Hour, Some(24)) => format!("24 is out of range; use {allowed} (midnight is 0)"),
            (_, Some(_)) => format!("{text} is out of range; use {allowed}"),
            _ if text.is_empty() => format!("a value is missing; use {allowed}"),
            _ if text == "?" && self.dialect == Dialect::Unix => {
                "five-field cron has no `?`; write `*`, or put a seconds field in front".to_owned()
            }
            _ if text == "?" => {
                "`?` can only stand alone, as the day of the month or of the week; write `*`"
                    .to_owned()
            }
            _ if text.contains('~') && self.dialect != Dialect::Unix => {
                format!("only five-field cron has random values (`~`); pick one of {allowed}")
            }
            _ => format!("`{text}` is not a value of this field; use {allowed}"),
        }
    }

    fn bounds(self) -> (u32, u32) {
        match self.unit {
            Unit::Second | Unit::Minute => (0, 59),
            Unit::Hour => (0, 23),
            Unit::Date => (1, 31),
            Unit::Month => (1, 12),
            Unit::Weekday if self.dialect == Dialect::Quartz => (1, 7),
            Unit::Weekday => (0, 7),
            Unit::Year => (1970, 9999),
        }
    }
}

/// Digits alone: no sign. Too many of them give the largest number.
pub(super) fn number(text: &str) -> Option<u32> {
    let digits = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    digits.then(|| text.parse().unwrap_or(u32::MAX))
}

pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
}
