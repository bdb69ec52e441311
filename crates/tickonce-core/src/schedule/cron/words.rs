//! An expression in plain words. They come from its meaning, not its text, so
//! they show what a dialect's oddities really do.

use std::fmt;

use super::{
    Cron, Set,
    days::{DateRule, Days, EVERY_DATE, EVERY_MONTH, EVERY_WEEKDAY, WeekdayRule},
    field::{MONTHS, WEEKDAYS},
};

/// The most values that are listed when a pattern could stand for them.
const LISTED: usize = 6;
const ZERO: Set = Set::span(0, 0);

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_at_start() {
            return f.write_str("at each node's start");
        }
        let clock_times = self.clock_times();
        let month_name = |month: u32| MONTHS[month as usize - 1].to_owned();
        let mut months = (self.days.months != EVERY_MONTH)
            .then(|| join(runs(self.days.months.iter(), month_name), "and"));
        let mut days = self.days.picked();
        // "the 1st of May", unless that would tie the months to only one of two kinds of day.
        if let Some(days) = &mut days
            && days.ends_with("of the month")
            && !self.days.either
            && let Some(months) = months.take()
        {
            days.replace_range(days.len() - "the month".len().., &months);
        }
        match &clock_times {
            Some(times) if days.is_none() => write!(f, "at {times} every day")?,
            Some(times) => write!(f, "at {times}")?,
            None => f.write_str(&self.rhythm())?,
        }
        if let Some(days) = days {
            write!(f, " on {days}")?;
        }
        if let Some(months) = months {
            write!(f, " in {months}")?;
        }
        if let Some(years) = &self.years {
            let years = years.iter().map(|year| year.unsigned_abs().into());
            write!(
                f,
                " in {}",
                join(pattern(years, |year| year.to_string()), "and")
            )?;
        }
        Ok(())
    }
}

impl Cron {
    /// "09:00 and 17:30", if a day has few enough firings.
    fn clock_times(&self) -> Option<String> {
        if self.hours.len() * self.minutes.len() * self.seconds.len() > LISTED as u64 {
            return None;
        }
        let mut times = Vec::new();
        for hour in self.hours.iter() {
            for minute in self.minutes.iter() {
                times.extend(self.seconds.iter().map(|second| match self.seconds {
                    ZERO => format!("{hour:02}:{minute:02}"),
                    _ => format!("{hour:02}:{minute:02}:{second:02}"),
                }));
            }
        }
        Some(join(times, "and"))
    }

    /// "every 5 minutes from 09:00 to 17:59".
    fn rhythm(&self) -> String {
        let fields = [
            (self.seconds, 60, "second"),
            (self.minutes, 60, "minute"),
            (self.hours, 24, "hour"),
        ];
        // Second 0, and then minute 0, go without saying.
        let silent = fields[..2]
            .iter()
            .take_while(|(values, ..)| *values == ZERO)
            .count();
        let mut words = String::new();
        // Whether the words so far repeat by themselves, and need no "of every minute".
        let mut repeats = false;
        for (values, size, unit) in fields.into_iter().skip(silent) {
            let step = even_step(values, size);
            words += &match (step, words.is_empty()) {
                (Some(1), true) => format!("every {unit}"),
                (Some(step), true) => format!("every {step} {unit}s"),
                (Some(1), false) if repeats => String::new(),
                (Some(1), false) => format!(" of every {unit}"),
                (Some(step), false) => format!(" of every {} {unit}", ordinal(step)),
                (None, first) if unit == "hour" => self.hours_in_words(first, repeats),
                (None, true) => format!("at {}", numbered(unit, values)),
                (None, false) => format!(" of {}", numbered(unit, values)),
            };
            repeats = step.is_some();
        }
        words
    }

    fn hours_in_words(&self, on_the_hour: bool, repeats: bool) -> String {
        let first = self.hours.iter().next().unwrap_or(0);
        let last = self.hours.iter().last().unwrap_or(0);
        match (self.hours == Set::span(first, last), on_the_hour) {
            (true, true) => format!("every hour from {first:02}:00 to {last:02}:00"),
            (true, false) if repeats => format!(" from {first:02}:00 to {last:02}:59"),
            (false, true) => format!("at the start of {}", numbered("hour", self.hours)),
            _ => format!(" of {}", numbered("hour", self.hours)),
        }
    }
}

impl Days {
    /// The days picked within a month, unless that is all of them.
    fn picked(&self) -> Option<String> {
        let dates = (self.dates != EVERY_DATE).then(|| {
            let mut dates = pattern(self.dates.iter(), ordinal);
            if let Some(first) = dates.first_mut() {
                first.insert_str(0, "the ");
            }
            dates.extend(self.date_rules.iter().map(DateRule::to_string));
            let oddity = self.date_rules.iter().find_map(|rule| match rule {
                DateRule::BeforeLastSpilling(_) => {
                    Some(" (counting back into the month before if need be)")
                }
                DateRule::NearestOrSkip(_) => {
                    Some(" (but not when that is the last day and a Sunday, or past the last day)")
                }
                _ => None,
            });
            format!(
                "{} of the month{}",
                join(dates, "and"),
                oddity.unwrap_or("")
            )
        });
        let weekdays = |conjunction| {
            (self.weekdays != EVERY_WEEKDAY).then(|| {
                // Sunday goes last, to keep the weekend together, unless it opens a run.
                let opens_run = self.weekdays.below(3) == 3;
                let week = if opens_run { 0..7 } else { 1..8 };
                let picked = week.filter(|day| self.weekdays.contains(day % 7));
                let mut days = runs(picked, |day| WEEKDAYS[day as usize % 7].to_owned());
                days.extend(self.weekday_rules.iter().map(WeekdayRule::to_string));
                let month = if self.weekday_rules.is_empty() {
                    ""
                } else {
                    " of the month"
                };
                join(days, conjunction) + month
            })
        };
        match dates {
            dates if self.either => Some(format!("{} and also on {}", dates?, weekdays("and")?)),
            None => weekdays("and"),
            Some(dates) => Some(match weekdays("or") {
                Some(weekdays) => format!("{dates} when that is {weekdays}"),
                None => dates,
            }),
        }
    }
}

impl fmt::Display for DateRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::BeforeLast(0) => f.write_str("the last day"),
            Self::BeforeLast(1) => f.write_str("the day before the last day"),
            Self::BeforeLast(days) | Self::BeforeLastSpilling(days) => {
                write!(f, "the {} day before the last day", ordinal(days))
            }
            Self::NearestBeforeLast(0) => f.write_str("the last weekday"),
            Self::NearestBeforeLast(days) => {
                write!(f, "the weekday nearest {}", Self::BeforeLast(days))
            }
            Self::Nearest(date) | Self::NearestOrSkip(date) => {
                write!(f, "the weekday nearest the {}", ordinal(date))
            }
        }
    }
}

impl fmt::Display for WeekdayRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (weekday, which) = match *self {
            Self::Nth { weekday, nth } => (
                weekday,
                ["first", "second", "third", "fourth", "fifth"][nth as usize - 1],
            ),
            Self::Last { weekday } => (weekday, "last"),
        };
        write!(f, "the {which} {}", WEEKDAYS[weekday as usize])
    }
}

/// The gap between `values`, if they start at 0 and it stays the same as the
/// field rolls over. `*/7` minutes is not "every 7 minutes".
fn even_step(values: Set, size: u32) -> Option<u32> {
    let step = values.iter().nth(1)?;
    (size.is_multiple_of(step) && values.iter().eq((0..size).step_by(step as usize)))
        .then_some(step)
}

/// "minutes 5 and 10 to 20".
fn numbered(unit: &str, values: Set) -> String {
    let plural = if values.len() == 1 { "" } else { "s" };
    format!(
        "{unit}{plural} {}",
        join(pattern(values.iter(), |value| value.to_string()), "and")
    )
}

/// Like [`runs`], but a long, evenly spaced list is given by its step.
fn pattern(values: impl Iterator<Item = u32>, name: impl Fn(u32) -> String) -> Vec<String> {
    let values: Vec<_> = values.collect();
    if let [first, second, .., last] = values[..]
        && let step @ 2.. = second - first
        && values.len() > LISTED
        && values.windows(2).all(|pair| pair[1] - pair[0] == step)
    {
        return vec![format!(
            "{} to {} in steps of {step}",
            name(first),
            name(last)
        )];
    }
    runs(values.into_iter(), name)
}

/// Names ascending values, with three or more in a row as "a to b".
fn runs(values: impl Iterator<Item = u32>, name: impl Fn(u32) -> String) -> Vec<String> {
    let values: Vec<_> = values.collect();
    let mut words = Vec::new();
    for run in values.chunk_by(|a, b| a + 1 == *b) {
        match *run {
            [first, _, .., last] => words.push(format!("{} to {}", name(first), name(last))),
            _ => words.extend(run.iter().map(|&value| name(value))),
        }
    }
    words
}

fn join(words: Vec<String>, conjunction: &str) -> String {
    match &words[..] {
        [rest @ .., last] if !rest.is_empty() => {
            format!("{} {conjunction} {last}", rest.join(", "))
        }
        _ => words.concat(),
    }
}

fn ordinal(number: u32) -> String {
    let suffix = match (number % 10, number / 10) {
        (_, 1) => "th",
        (1, _) => "st",
        (2, _) => "nd",
        (3, _) => "rd",
        _ => "th",
    };
    format!("{number}{suffix}")
}
