//! The answers of the programs whose dialects we speak.

use super::time;
use crate::{Dialect, Schedule};

fn agrees_with(table: &str, dialect: Dialect, rows: usize) {
    let mut wrong = Vec::new();
    for row in table.lines().skip(1) {
        let [expression, zone, after, expected] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!("malformed row: {row}");
        };
        let found = match Schedule::cron_in(dialect, expression) {
            Ok(schedule) => {
                let schedule = schedule.in_zone(zone).unwrap();
                // Without its dialect, an expression is refused or means the same.
                if let Ok(guessed) = Schedule::cron(expression) {
                    let guessed = guessed.in_zone(zone).unwrap().upcoming(time(after));
                    assert!(
                        guessed.take(40).eq(schedule.upcoming(time(after)).take(40)),
                        "{row}"
                    );
                }
                let json = serde_json::to_string(&schedule).unwrap();
                assert_eq!(serde_json::from_str::<Schedule>(&json).unwrap(), schedule);
                let times = schedule.upcoming(time(after)).take(5);
                let times: Vec<_> = times.map(|time| time.to_string()).collect();
                if times.is_empty() {
                    "never".to_owned()
                } else {
                    times.join(" ")
                }
            }
            Err(_) => "invalid".to_owned(),
        };
        if found != expected {
            wrong.push(format!("{row}\n  found {found}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert_eq!(table.lines().count() - 1, rows);
}

#[test]
fn unix_agrees_with_cronsim() {
    agrees_with(
        include_str!("../../../tests/data/cron/unix.tsv"),
        Dialect::Unix,
        600,
    );
}

#[test]
fn clock_changes_agree_with_cronsim() {
    agrees_with(
        include_str!("../../../tests/data/cron/dst.tsv"),
        Dialect::Unix,
        150,
    );
}

#[test]
fn spring_agrees_with_spring() {
    agrees_with(
        include_str!("../../../tests/data/cron/spring.tsv"),
        Dialect::Spring,
        600,
    );
}

#[test]
fn quartz_agrees_with_quartz() {
    agrees_with(
        include_str!("../../../tests/data/cron/quartz.tsv"),
        Dialect::Quartz,
        600,
    );
}
