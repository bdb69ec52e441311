//! The search against a plain scan of the clock, on seeded random expressions.

use std::time::Duration;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};

use super::time;
use crate::{Dialect, Schedule, time_zone};

/// Changes of an hour, half an hour, two hours and a day; at midnight, and off the hour.
const CHANGES: [(&str, &str); 8] = [
    ("America/New_York", "2024-01-01T00:00Z"),
    ("Europe/Berlin", "2095-01-01T00:00Z"),
    ("Europe/London", "1965-01-01T00:00Z"),
    ("Australia/Lord_Howe", "2024-01-01T00:00Z"),
    ("Antarctica/Troll", "2024-01-01T00:00Z"),
    ("America/Santiago", "2024-01-01T00:00Z"),
    ("Pacific/Chatham", "2024-01-01T00:00Z"),
    ("Pacific/Apia", "2011-10-01T00:00Z"),
];

/// A field's text, and its values worked out without the parser.
struct Field {
    text: String,
    values: Vec<i8>,
}

impl Field {
    fn random(random: &mut Rng, min: i8, max: i8) -> Self {
        // Never `7-7`, which is the whole week to Spring.
        let (first, step) = (random.i8(min..max), random.usize(1..5));
        let last = random.i8(first..=max);
        let (text, values) = match random.u8(..6) {
            0 | 1 => ("*".to_owned(), (min..=max).collect()),
            2 => (format!("*/{step}"), (min..=max).step_by(step).collect()),
            3 => (format!("{min}/{step}"), (min..=max).step_by(step).collect()),
            4 => (format!("{first}-{last}"), (first..=last).collect()),
            _ => (format!("{min},{first},{last}"), vec![min, first, last]),
        };
        Self { text, values }
    }

    fn only(value: i8) -> Self {
        Self {
            text: value.to_string(),
            values: vec![value],
        }
    }
}

/// The six fields of a Spring expression.
struct Case([Field; 6]);

impl Case {
    fn matches(&self, wall: DateTime) -> bool {
        let weekday = wall.weekday().to_monday_one_offset();
        let values = [
            wall.second(),
            wall.minute(),
            wall.hour(),
            wall.day(),
            wall.month(),
            weekday,
        ];
        self.0
            .iter()
            .zip(values)
            .all(|(field, value)| field.values.contains(&value))
    }

    /// Looks at the clock every `step`. A fixed time fires when the clock first
    /// reaches or passes it; anything else whenever the clock shows it.
    fn scan(
        &self,
        zone: &TimeZone,
        start: Timestamp,
        step: SignedDuration,
        steps: i32,
    ) -> Vec<Timestamp> {
        let fixed_time = !self.0[1].text.starts_with('*') && !self.0[2].text.starts_with('*');
        let mut reached = zone.to_datetime(start);
        let fires = |&now: &Timestamp| {
            let wall = zone.to_datetime(now);
            let mut passed = false;
            while reached < wall {
                reached += step;
                passed |= self.matches(reached);
            }
            if fixed_time {
                passed
            } else {
                self.matches(wall)
            }
        };
        (1..=steps)
            .map(|n| start + step * n)
            .filter(fires)
            .collect()
    }

    /// Gives the number of firings that were compared.
    fn check(
        &self,
        random: &mut Rng,
        zone: &str,
        start: Timestamp,
        step: SignedDuration,
        steps: i32,
    ) -> usize {
        let text = self.0.each_ref().map(|field| field.text.as_str()).join(" ");
        let schedule = Schedule::cron_in(Dialect::Spring, &text)
            .unwrap()
            .in_zone(zone)
            .unwrap();
        let due = self.scan(&time_zone(zone).unwrap(), start, step, steps);
        let end = start + step * steps;
        let case = format!("`{text}` in {zone} after {start}");
        let found: Vec<_> = schedule
            .upcoming(start)
            .take_while(|&time| time <= end)
            .collect();
        assert_eq!(found, due, "{case}");

        for _ in 0..due.len().min(30) {
            let any = start + step * random.i32(0..steps) + Duration::from_millis(random.u64(..2));
            let passed = due.partition_point(|&time| time <= any);
            let next = schedule.next_after(any).filter(|&time| time <= end);
            assert_eq!(next, due.get(passed).copied(), "{case}: next after {any}");

            let from = random.usize(..due.len());
            let count = passed.saturating_sub(from) as u64;
            assert_eq!(
                schedule.count(due[from], any),
                count,
                "{case}: {} to {any}",
                due[from]
            );
            let to = random.usize(from..due.len());
            assert_eq!(
                schedule.nth(due[from], (to - from) as u64),
                Some(due[to]),
                "{case}"
            );
        }
        due.len()
    }
}

fn clock_change(random: &mut Rng) -> (&'static str, Timestamp) {
    let (zone, from) = random.choice(CHANGES).unwrap();
    let rules = time_zone(zone).unwrap();
    let change = rules.following(time(from)).nth(random.usize(..4)).unwrap();
    (zone, change.timestamp())
}

fn random_case(random: &mut Rng, every_day: bool) -> Case {
    let bounds = [(0, 59), (0, 59), (0, 23), (1, 31), (1, 12), (1, 7)];
    let mut fields = bounds.map(|(min, max)| Field::random(random, min, max));
    if every_day {
        for field in &mut fields[3..] {
            *field = Field {
                text: "*".to_owned(),
                values: (1..=31).collect(),
            };
        }
    }
    Case(fields)
}

#[test]
fn seconds_around_a_clock_change_agree_with_a_scan() {
    let mut random = Rng::with_seed(1);
    let mut compared = 0;
    for _ in 0..40 {
        let (zone, change) = clock_change(&mut random);
        let start = change - SignedDuration::from_mins(5);
        let case = random_case(&mut random, true);
        compared += case.check(
            &mut random,
            zone,
            start,
            SignedDuration::from_secs(1),
            3 * 3600,
        );
    }
    assert!(compared > 10_000, "{compared}");
}

#[test]
fn minutes_around_a_clock_change_agree_with_a_scan() {
    let mut random = Rng::with_seed(2);
    let mut compared = 0;
    for round in 0..400 {
        let (zone, change) = clock_change(&mut random);
        let start = change - SignedDuration::from_hours(12);
        let mut case = random_case(&mut random, round % 4 > 0);
        case.0[0] = Field::only(0);
        if random.bool() {
            case.0[2] = Field::only(random.choice([23, 0, 1, 2, 3]).unwrap());
        }
        compared += case.check(
            &mut random,
            zone,
            start,
            SignedDuration::from_mins(1),
            36 * 60,
        );
    }
    assert!(compared > 10_000, "{compared}");
}

#[test]
fn years_of_firings_agree_with_a_scan() {
    let mut random = Rng::with_seed(3);
    let mut compared = 0;
    for _ in 0..30 {
        // Whole hours from UTC, and through 2100, which has no leap day.
        let zone = random
            .choice(["UTC", "Europe/Berlin", "America/Santiago"])
            .unwrap();
        let mut case = random_case(&mut random, false);
        (case.0[0], case.0[1]) = (Field::only(0), Field::only(0));
        let start = time("2099-06-01T00:00Z");
        compared += case.check(
            &mut random,
            zone,
            start,
            SignedDuration::from_hours(1),
            2 * 365 * 24,
        );
    }
    assert!(compared > 10_000, "{compared}");
}
