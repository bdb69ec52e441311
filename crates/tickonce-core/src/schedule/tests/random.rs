//! cronie's `~`, and `@reboot`.

use std::collections::BTreeSet;

use jiff::{civil::DateTime, tz::TimeZone};

use super::time;
use crate::{Dialect, Job, Schedule};

fn drawn(name: &str, expression: &str) -> Schedule {
    let job = Job::new(name, Schedule::cron(expression).unwrap());
    job.schedule().clone()
}

/// What `part` of the first firing is, over many jobs.
fn spread(expression: &str, part: impl Fn(DateTime) -> i8) -> Vec<i8> {
    let first = |n: u32| {
        let schedule = drawn(&format!("job-{n}"), expression);
        let due = schedule.upcoming(time("2029-12-31T23:59:59Z")).next();
        part(TimeZone::UTC.to_datetime(due.unwrap()))
    };
    Vec::from_iter((0..1000).map(first).collect::<BTreeSet<_>>())
}

#[test]
fn jobs_spread_over_the_whole_range_and_no_further() {
    let all = Vec::from_iter;
    assert_eq!(spread("~ * * * *", DateTime::minute), all(0..=59));
    assert_eq!(spread("10~25 * * * *", DateTime::minute), all(10..=25));
    assert_eq!(spread("0 ~5 * * *", DateTime::hour), all(0..=5));
    assert_eq!(spread("0 20~ * * *", DateTime::hour), all(20..=23));
    assert_eq!(spread("0 0 ~ * *", DateTime::day), all(1..=28));
    assert_eq!(spread("0 0 1 mar~jul *", DateTime::month), all(3..=7));
    assert_eq!(spread("5~59/10 * * * *", DateTime::minute), all(5..=14));
    let weekday = |day: DateTime| day.weekday().to_sunday_zero_offset();
    assert_eq!(spread("0 0 * * ~", weekday), all(0..=6));
}

#[test]
fn a_name_always_draws_the_same_times() {
    // Nodes of different versions must agree, so these are pinned.
    let words = |name| drawn(name, "~ ~ * * *").to_string();
    assert_eq!(
        [words("backup"), words("report")],
        ["at 15:51 every day (UTC)", "at 21:27 every day (UTC)"]
    );

    let schedule = drawn("backup", "0~59/20 ~ * * *");
    let stored = serde_json::to_string(&schedule).unwrap();
    assert_eq!(serde_json::from_str::<Schedule>(&stored).unwrap(), schedule);
    let other = drawn("report", "0~59/20 ~ * * *");
    assert_ne!(other, schedule);
    let moved = Job::new("backup", Schedule::on_demand()).reschedule(other);
    assert_eq!(moved.schedule(), &schedule);
}

#[test]
fn a_wrong_random_range_is_refused_with_the_fix() {
    for (expression, fix) in [
        ("30~10 * * * *", "write `10~30`"),
        ("0~60 * * * *", "60 is out of range"),
        ("1~2~3 * * * *", "`2~3` is not a value"),
        ("1-5~9 * * * *", "`1-5` is not a value"),
        ("0 ~ * * * *", "only five-field cron"),
    ] {
        let message = Schedule::cron(expression).unwrap_err().to_string();
        assert!(message.contains(fix), "{message}");
    }
}

#[test]
fn reboot_has_no_times_and_takes_nothing_that_limits_them() {
    let schedule = Schedule::cron("@Reboot")
        .unwrap()
        .in_zone("Asia/Tokyo")
        .unwrap();
    assert!(schedule.is_at_start());
    assert_eq!(schedule.to_string(), "at each node's start");
    assert_eq!(schedule.upcoming(time("2030-01-01T00:00Z")).next(), None);
    assert!(!Schedule::cron("0 0 31 2 *").unwrap().is_at_start());
    assert!(Schedule::cron_in(Dialect::Spring, "@reboot").is_err());
    let job = Job::new("job", schedule);
    job.validate().unwrap();
    assert!(job.clone().max_runs(1).validate().is_err());
    assert!(job.shards(2).validate().is_err());
}
