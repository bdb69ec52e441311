use super::time;
use crate::{
    Dialect::{self, Quartz, Spring},
    ErrorKind, Schedule,
};

#[track_caller]
fn assert_fires(schedule: Schedule, after: &str, expected: &[&str]) {
    let found: Vec<_> = schedule
        .upcoming(time(after))
        .take(expected.len())
        .collect();
    let expected: Vec<_> = expected.iter().map(|text| time(text)).collect();
    assert_eq!(found, expected, "{schedule}");
}

fn zoned(expression: &str, zone: &str) -> Schedule {
    Schedule::cron(expression).unwrap().in_zone(zone).unwrap()
}

fn refusal(expression: &str) -> String {
    let error = Schedule::cron(expression).expect_err(expression);
    assert_eq!(error.kind(), ErrorKind::Invalid);
    error.to_string()
}

#[test]
fn six_fields_that_the_dialects_read_differently_are_refused_with_both_readings() {
    let days = [
        "? * 1",
        "? * 2-6",
        "? * 6L",
        "? * 6#3",
        "? * */2",
        "? * MON-FRI/2",
        "1 JAN/3 ?",
        "? * SUN-SUN",
        "? * MON#1,FRI",
        "1W,15W * ?",
        "1W,15 * ?",
        "28W * ?",
        "29W * ?",
        "30W * ?",
        "31W * ?",
        "L-28 * ?",
        "L-29 * ?",
        "L-30 * ?",
    ];
    for days in days {
        let expression = format!("0 0 6 {days}");
        let [spring, quartz] = [Spring, Quartz].map(|dialect| {
            let words = Schedule::cron_in(dialect, &expression).unwrap().to_string();
            words.strip_suffix(" (UTC)").unwrap().to_owned()
        });
        assert_ne!(spring, quartz);
        let message = refusal(&expression);
        let readings =
            format!("In Spring it fires {spring}; in Quartz it fires {quartz}. Set the dialect");
        assert!(message.contains(&readings), "{message}");
    }
}

#[test]
fn six_fields_with_one_reading_need_no_dialect() {
    let both = [
        "* * ?",
        "? * 1-7",
        "? * MON-FRI",
        "? * FRIL",
        "? * FRI#3",
        "27W * ?",
        "L-27 * ?",
        "LW * ?",
    ];
    let spring = [
        "* * 1",
        "? * 0",
        "13 * FRI",
        "1,L * ?",
        "? * MONL,FRI",
        "? * ?",
    ];
    let quartz = ["? * FRI-MON", "L-2W * ?", "? * L", "? * MONDAY"];
    for (dialect, days) in [(Spring, &both[..]), (Spring, &spring), (Quartz, &quartz)] {
        for expression in days.iter().map(|days| format!("0 0 6 {days}")) {
            assert_eq!(
                Schedule::cron(&expression).unwrap(),
                Schedule::cron_in(dialect, &expression).unwrap()
            );
        }
    }
}

#[test]
fn quartz_keeps_its_oddities() {
    let quartz = |days| Schedule::cron_in(Quartz, &format!("0 0 0 {days}")).unwrap();
    // Each answer was taken from Quartz 2.3.2.
    assert_fires(
        quartz("31W * ?"),
        "2027-04-01T00:00Z",
        &["2027-04-30T00:00Z"],
    );
    assert_fires(
        quartz("29W * ?"),
        "2025-01-29T00:00Z",
        &["2025-03-28T00:00Z"],
    );
    assert_fires(
        quartz("20W,5 * ?"),
        "2030-01-01T00:00Z",
        &["2030-01-04T00:00Z", "2030-02-05T00:00Z"],
    );
    assert_fires(
        quartz("? * FRI#2,MON"),
        "2030-01-01T00:00Z",
        &["2030-01-14T00:00Z", "2030-02-11T00:00Z"],
    );
    assert_fires(
        quartz("1 JAN/3 ?"),
        "2030-01-01T00:00Z",
        &["2031-01-01T00:00Z"],
    );
}

#[test]
fn a_schedule_that_cannot_fire_has_nothing_upcoming() {
    let never = [
        "0 0 30 2 *",
        "* * * 31 4,6 *",
        "0 0 0 1 * MON#2",
        "* * * * * ? 2020",
        "0 0 0 29 2 ? 2100",
        // Only ever in the hour that is skipped.
        "0 * 2 ? 3 SUN#2",
    ];
    for expression in never {
        let mut upcoming =
            zoned(expression, "America/New_York").upcoming(time("2030-01-01T00:00Z"));
        assert_eq!(upcoming.next(), None, "{expression}");
    }
}

#[test]
fn a_rare_schedule_is_not_taken_for_one_that_cannot_fire() {
    let leap_monday = zoned("0 0 0 29 2 MON", "UTC");
    assert_fires(
        leap_monday,
        "2045-01-01T00:00Z",
        &["2072-02-29T00:00Z", "2112-02-29T00:00Z"],
    );
    assert_fires(
        zoned("0 0 0 1 1 ? 9999", "Europe/Berlin"),
        "2030-01-01T00:00Z",
        &["9998-12-31T23:00Z"],
    );
}

#[test]
fn every_dialect_fires_a_fixed_time_once_across_a_clock_change() {
    for expression in ["30 2 * * *", "0 30 2 * * *", "0 30 2 * * ? *"] {
        let schedule = zoned(expression, "Europe/Berlin");
        assert_fires(
            schedule.clone(),
            "2030-03-30T12:00Z",
            &["2030-03-31T03:00+02", "2030-04-01T02:30+02"],
        );
        assert_fires(
            schedule,
            "2030-10-26T12:00Z",
            &["2030-10-27T02:30+02", "2030-10-28T02:30+01"],
        );
    }
}

#[test]
fn a_mistake_is_named_with_its_field_and_its_fix() {
    let cases = [
        ("", "is empty"),
        (
            "0 24 * * *",
            "hour field `24`: 24 is out of range; use 0 to 23 (midnight is 0)",
        ),
        ("0 0 25 * * ?", "`0 0 25 * * ?`: hour field `25`"),
        ("0 22-2 * * *", "write `22-23,0-2` to wrap around"),
        ("0 0 * * SAT-SUN", "write `6-7`"),
        ("0 0 * * Monday", "write `MON`"),
        (
            "0 0 * FOO *",
            "month field `FOO`: `FOO` is not a value of this field; use 1 to 12 or JAN to DEC",
        ),
        ("0 0 ? * 1", "five-field cron has no `?`; write `*`"),
        (
            "*/0 * * * *",
            "minute field `*/0`: `/` must be followed by a step of 1 or more",
        ),
        ("/5 * * * *", "write `*/5`"),
        ("0 1,,2 * * *", "remove the extra comma"),
        ("0 0 15W * *", "put a seconds field in front"),
        ("0 0 ***", "but found 3; put a space between fields"),
        ("0 0 6 * * * 2030", "change the day of the week to `?`"),
        ("0 0 6 ? * 0 *", "use 1 (Sunday) to 7 (Saturday)"),
        ("0 0 6 ? * 6L,2 *", "no `L` in a list"),
        ("0 0 6 ? * MONDAY-FRIDAY *", "write `MON-FRI`"),
        ("0 0 6 1 1 ? 2030-2026", "write `2026-2030`"),
        ("0 0 6 ? * 9", "Read as Quartz, day-of-week field `9`"),
        ("@fortnightly", "use one of @hourly"),
        (&"1,".repeat(501), "the limit is 1000"),
    ];
    for (expression, expected) in cases {
        let message = refusal(expression);
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn mangled_expressions_are_refused_or_survive_storing() {
    let pieces = [
        "*",
        "?",
        ",",
        "-",
        "/",
        "#",
        "L",
        "W",
        "0",
        "1",
        "7",
        "30",
        "4294967295",
        "99999999999",
        "MON",
        "sunday",
        "JUL",
        "@",
        "~",
        "+",
        "周",
        "é",
        " ",
        "\0",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..20_000 {
        let mut fields = ["0", "0", "0", "*", "*", "*", "*"].map(str::to_owned);
        fields[random.choice([3, 5]).unwrap()] = "?".to_owned();
        fields[random.usize(..7)] = (0..random.usize(1..5))
            .map(|_| random.choice(pieces).unwrap())
            .collect();
        let expression = fields[random.usize(..2)..random.usize(6..8)].join(" ");
        if let Ok(schedule) = Schedule::cron(&expression) {
            let stored: Schedule =
                serde_json::from_value(serde_json::to_value(&schedule).unwrap()).unwrap();
            assert_eq!(stored.to_string(), schedule.to_string());
            let after = time("2030-01-01T00:00Z");
            assert!(stored.upcoming(after).take(2).all(|due| due > after));
            accepted += 1;
        }
    }
    assert!(accepted > 500, "{accepted}");
}

#[test]
fn a_dialect_is_named_in_any_letter_case() {
    for dialect in Dialect::ALL {
        assert_eq!(
            dialect
                .to_string()
                .to_uppercase()
                .parse::<Dialect>()
                .unwrap(),
            dialect
        );
    }
    let error = "vixie".parse::<Dialect>().unwrap_err();
    assert!(error.to_string().contains("use unix, spring or quartz"));
}
