use std::time::Duration;

use jiff::Timestamp;

use super::time;
use crate::Schedule;

const SECOND: Duration = Duration::from_secs(1);
const MILLISECOND: Duration = Duration::from_millis(1);

fn noon() -> Timestamp {
    time("2030-01-01T12:00:00Z")
}

#[test]
fn a_rate_starts_at_once_and_never_drifts() {
    let rate = Schedule::every(7 * MILLISECOND + Duration::from_micros(900));
    assert_eq!(rate.first(time("2030-01-01T12:00:00.0007Z")), Some(noon()));
    assert_eq!(rate.next_after(noon()), Some(noon() + 7 * MILLISECOND));
    assert_eq!(
        rate.nth(noon(), 1_000_000_000),
        Some(noon() + 7_000_000 * SECOND)
    );
    assert_eq!(rate.count(noon(), noon() - MILLISECOND), 0);
    assert_eq!(rate.count(noon(), noon() + 6 * MILLISECOND), 1);
    assert_eq!(rate.count(noon(), noon() + 7 * MILLISECOND), 2);
    assert_eq!(rate.after_run(noon()), None);
}

#[test]
fn a_delay_counts_from_the_end_of_a_run_and_is_never_short() {
    let delay = Schedule::delay(SECOND);
    assert_eq!(delay.first(noon()), Some(noon()));
    assert_eq!(delay.next_after(noon()), None);
    assert_eq!(delay.count(noon(), noon() + 60 * SECOND), 1);
    assert_eq!(delay.after_run(noon()), Some(noon() + SECOND));
    let ended = noon() + Duration::from_nanos(1);
    assert_eq!(delay.after_run(ended), Some(noon() + SECOND + MILLISECOND));
}

#[test]
fn an_initial_delay_moves_only_the_first_firing() {
    let seconds = |schedule: Schedule| {
        let times = schedule.initial_delay(90 * SECOND).upcoming(noon()).take(2);
        times
            .map(|due| due.duration_since(noon()).as_secs())
            .collect::<Vec<_>>()
    };
    assert_eq!(seconds(Schedule::every(SECOND)), [90, 91]);
    assert_eq!(seconds(Schedule::delay(SECOND)), [90, 91]);
    assert_eq!(seconds(Schedule::cron("* * * * *").unwrap()), [120, 180]);
}

#[test]
fn a_one_shot_is_due_once_even_in_the_past() {
    let later = noon() + 60 * SECOND;
    let at = Schedule::at(noon() - Duration::from_micros(1));
    assert_eq!(at.first(later), Some(noon()));
    assert_eq!(at.count(noon(), later), 1);
    assert_eq!((at.nth(noon(), 0), at.nth(noon(), 1)), (Some(noon()), None));
    assert_eq!(at.upcoming(noon()).next(), None);
    let once = Schedule::once_after(60 * SECOND);
    assert_eq!(once.upcoming(noon()).collect::<Vec<_>>(), [later]);
}

#[test]
fn only_elapsed_time_has_a_longest_wait() {
    let rate = Schedule::every(SECOND).initial_delay(5 * SECOND);
    assert_eq!(
        (rate.period(), rate.longest_wait()),
        (Some(SECOND), Some(5 * SECOND))
    );
    assert_eq!(Schedule::delay(SECOND).longest_wait(), Some(SECOND));
    let once = Schedule::once_after(SECOND);
    assert_eq!((once.period(), once.longest_wait()), (None, Some(SECOND)));
    assert_eq!(Schedule::at(noon()).longest_wait(), None);
    assert_eq!(Schedule::cron("@daily").unwrap().longest_wait(), None);
}

#[test]
fn ten_years_of_seconds_are_counted_and_indexed() {
    let cron = Schedule::cron("* * * * * *")
        .unwrap()
        .in_zone("Europe/Berlin")
        .unwrap();
    let end = time("2040-01-01T12:00:00Z");
    let seconds = end.duration_since(noon()).as_secs().unsigned_abs();
    assert_eq!(cron.count(noon(), end), seconds + 1);
    assert_eq!(cron.nth(noon(), seconds), Some(end));
}

#[test]
fn durations_past_the_limits_are_refused() {
    let century = 36_525 * 86_400 * SECOND;
    for make in [Schedule::every, Schedule::delay] {
        assert!(make(Duration::from_micros(999)).validate().is_err());
        assert!(make(MILLISECOND).validate().is_ok());
        assert!(make(century).initial_delay(century).validate().is_ok());
        assert!(make(century + MILLISECOND).validate().is_err());
        assert!(
            make(SECOND)
                .initial_delay(Duration::MAX)
                .validate()
                .is_err()
        );
    }
    assert!(Schedule::once_after(Duration::ZERO).validate().is_ok());
    assert!(Schedule::once_after(Duration::MAX).validate().is_err());
    assert!(
        Schedule::at(noon())
            .initial_delay(SECOND)
            .validate()
            .is_err()
    );
}

#[test]
fn extreme_input_gives_later_whole_milliseconds_or_nothing() {
    let times = [
        Timestamp::MIN,
        time("1969-12-31T23:59:59.9995Z"),
        Timestamp::MAX - SECOND,
        Timestamp::MAX,
    ];
    let mut schedules = Vec::from(times.map(Schedule::at));
    for duration in [Duration::ZERO, MILLISECOND, Duration::MAX] {
        schedules.extend(
            [Schedule::every, Schedule::delay, Schedule::once_after].map(|make| make(duration)),
        );
        schedules.push(Schedule::every(SECOND).initial_delay(duration));
    }
    for zone in ["UTC", "Pacific/Kiritimati", "America/Adak"] {
        for expression in ["* * * * * *", "0-59 0-59 0-23 * * *"] {
            schedules.push(Schedule::cron(expression).unwrap().in_zone(zone).unwrap());
        }
    }
    for schedule in schedules {
        assert!(!schedule.to_string().is_empty());
        for time in times {
            for due in schedule.upcoming(time).take(3) {
                assert!(
                    due > time && due.subsec_nanosecond() % 1_000_000 == 0,
                    "{schedule}: {due}"
                );
            }
            assert_eq!(schedule.nth(time, u64::MAX), None, "{schedule}");
            assert_eq!(schedule.count(time, time), 1, "{schedule}");
        }
        assert!(schedule.count(Timestamp::MIN, Timestamp::MAX) >= 1);
    }
}
