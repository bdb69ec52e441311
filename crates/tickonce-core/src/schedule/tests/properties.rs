//! Seeded random input: five-field days against a scan of the calendar, and print then parse.

use std::time::Duration;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp, ToSpan, civil::Date, tz::TimeZone};

use crate::schedule::{duration::InWords, parse_duration};
use crate::{Job, Schedule};

const MONTHS: &[&str] = &[
    "jan", "Feb", "MAR", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];
const WEEKDAYS: &[&str] = &["sun", "Mon", "TUE", "wed", "thu", "fri", "sat"];

/// A field's text, and its values worked out without the parser.
fn field(random: &mut Rng, min: i8, max: i8, names: &[&str]) -> (String, Vec<i8>) {
    let (mut items, mut values) = (Vec::new(), Vec::new());
    for _ in 0..random.choice([1, 1, 1, 2, 3]).unwrap() {
        let (first, step) = (random.i8(min..=max), random.usize(1..9));
        let last = random.i8(first..=max);
        let mut spell = |value: i8| match (names.get((value - min) as usize), random.u8(..3)) {
            (Some(name), 0) => (*name).to_owned(),
            (_, 1) => format!("{value:02}"),
            _ => value.to_string(),
        };
        let (from, to) = (spell(first), spell(last));
        let (item, range, step) = match random.u8(..6) {
            0 => ("*".to_owned(), min..=max, 1),
            1 => (format!("*/{step}"), min..=max, step),
            2 => (format!("{from}-{to}"), first..=last, 1),
            3 => (format!("{from}-{to}/{step}"), first..=last, step),
            _ => (from, first..=first, 1),
        };
        items.push(item);
        values.extend(range.step_by(step));
    }
    (items.join(","), values)
}

fn five_fields(random: &mut Rng) -> [(String, Vec<i8>); 5] {
    let bounds = [
        (0, 59, &[][..]),
        (0, 23, &[]),
        (1, 31, &[]),
        (1, 12, MONTHS),
        (0, 7, WEEKDAYS),
    ];
    bounds.map(|(min, max, names)| field(random, min, max, names))
}

fn expression(fields: &[(String, Vec<i8>); 5]) -> String {
    fields.each_ref().map(|field| field.0.as_str()).join(" ")
}

fn instant(random: &mut Rng) -> Timestamp {
    Timestamp::from_second(random.i64(0..5_000_000_000)).unwrap()
}

#[test]
fn the_next_firings_of_five_fields_agree_with_a_scan() {
    let mut random = Rng::with_seed(4);
    let mut compared = 0;
    for _ in 0..1000 {
        let fields = five_fields(&mut random);
        let [minutes, hours, dates, months, weekdays] = &fields;
        let matches = |day: &Date| {
            let weekday = day.weekday().to_sunday_zero_offset();
            let by_weekday = weekdays.1.iter().any(|value| value % 7 == weekday);
            let by_date = dates.1.contains(&day.day());
            let both = dates.0.starts_with('*') || weekdays.0.starts_with('*');
            months.1.contains(&day.month())
                && if both {
                    by_date && by_weekday
                } else {
                    by_date || by_weekday
                }
        };
        let clock = (0..24).flat_map(|hour| (0..60).map(move |minute| (hour, minute)));
        let clock: Vec<_> = clock
            .filter(|(hour, minute)| hours.1.contains(hour) && minutes.1.contains(minute))
            .collect();

        let after = instant(&mut random);
        let end = after + SignedDuration::from_hours(24 * 790);
        let days = TimeZone::UTC.to_datetime(after).date().series(1.day());
        let scanned = (days.take(800).filter(matches))
            .flat_map(|day| {
                clock
                    .iter()
                    .map(move |(hour, minute)| day.at(*hour, *minute, 0, 0))
            })
            .map(|wall| TimeZone::UTC.to_timestamp(wall).unwrap())
            .filter(|due| *due > after && *due <= end);
        let scanned: Vec<_> = scanned.take(20).collect();

        let text = expression(&fields);
        let found = Schedule::cron(&text).unwrap().upcoming(after).take(20);
        let found: Vec<_> = found.filter(|due| *due <= end).collect();
        assert_eq!(found, scanned, "`{text}` after {after}");
        compared += found.len();
    }
    assert!(compared > 10_000, "{compared}");
}

/// From 1 ms to 34 years, and often round.
fn duration(random: &mut Rng) -> Duration {
    let unit = random
        .choice([1, 1000, 60_000, 3_600_000, 86_400_000])
        .unwrap();
    let most = 1 << random.u32(1..=40);
    Duration::from_millis((random.u64(..most) / unit).max(1) * unit)
}

#[test]
fn a_duration_in_words_reads_back() {
    let mut random = Rng::with_seed(5);
    for _ in 0..5000 {
        let duration = duration(&mut random);
        let words = InWords(duration).to_string();
        assert_eq!(parse_duration(&words).unwrap(), duration, "{words}");
    }
}

#[test]
fn a_stored_schedule_reads_back() {
    let mut random = Rng::with_seed(6);
    for round in 0..3000 {
        let mut fields = five_fields(&mut random);
        let zone = random
            .choice(["UTC", "europe/dublin", "Asia/Kathmandu"])
            .unwrap();
        let cron = |text: &str| Schedule::cron(text).unwrap().in_zone(zone).unwrap();
        let schedule = match random.u8(..8) {
            0 => Schedule::every(duration(&mut random)),
            1 => Schedule::delay(duration(&mut random)).initial_delay(duration(&mut random)),
            2 => Schedule::once_after(duration(&mut random)),
            3 => Schedule::at(instant(&mut random) + duration(&mut random)),
            4 => cron(random.choice(["@daily", "@reboot", "@YEARLY"]).unwrap()),
            5 => cron(&format!("*/7 {}", expression(&fields))),
            6 => cron(&expression(&fields)).initial_delay(duration(&mut random)),
            _ => {
                fields[random.usize(..5)].0 = random.choice(["~", "1~5", "~/2"]).unwrap().into();
                cron(&expression(&fields))
            }
        };
        let schedule = Job::new(round.to_string(), schedule).schedule().clone();
        let stored = serde_json::to_string(&schedule).unwrap();
        let read: Schedule = serde_json::from_str(&stored).unwrap();
        assert_eq!(read, schedule, "{stored}");
        assert_eq!(serde_json::to_string(&read).unwrap(), stored);
    }
}
