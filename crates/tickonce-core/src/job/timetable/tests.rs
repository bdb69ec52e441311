//! A rate in a zone, and jitter near a job's end, through the steps that a record takes.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::civil::Weekday;
use crate::job::{Change, Event, Record, Spec, clock_step, firing, later, step};
use crate::{Calendar, Job, Misfire, Overlap, Schedule};

const HOUR: Duration = Duration::from_secs(3600);

/// Berlin's clocks go forward on 28 March 2027, and back on 31 October.
fn at(text: &str) -> Timestamp {
    format!("2027-{text}Z").parse().unwrap()
}

fn elapsed(days: u32) -> Schedule {
    Schedule::every(days * 24 * HOUR)
}

fn local(days: u32) -> Schedule {
    elapsed(days).in_zone("Europe/Berlin").unwrap()
}

fn job(schedule: Schedule, start: &str) -> Job {
    Job::new("job", schedule)
        .start(at(start))
        .overlap(Overlap::Allow)
}

fn stored(job: Job, now: &str) -> Change {
    Change::to(Record::new(Spec::new(job), at(now)))
}

fn edit(job: Job) -> Event {
    let job = job.into();
    Event::Edit { job, id: 1 }
}

/// Gives the due times that are to run, and forgets the runs.
fn fire(change: &mut Change, now: &str) -> Vec<Timestamp> {
    clock_step::recover(&mut change.record, at(now));
    firing::settle(change, None, at(now));
    (change.record.state.runs.live.drain(..).map(|run| run.due)).collect()
}

#[test]
fn whole_days_in_a_zone_keep_their_local_time() {
    #[rustfmt::skip]
    let cases = [
        (14, "03-15T08:00", "03-16T00:00", ["03-29T07:00", "04-12T07:00", "04-26T07:00"]),
        // 02:30 is skipped, and later repeated.
        (1, "03-01T01:30", "03-27T00:00", ["03-27T01:30", "03-28T01:00", "03-29T00:30"]),
        (1, "03-01T01:30", "10-30T00:00", ["10-30T00:30", "10-31T00:30", "11-01T01:30"]),
        // A start on the second pass of that hour.
        (1, "10-31T01:30", "10-01T00:00", ["10-31T01:30", "11-01T01:30", "11-02T01:30"]),
    ];
    for (days, start, now, expected) in cases {
        let job = job(local(days), start);
        assert_eq!(
            Vec::from_iter(job.upcoming(at(now)).take(3)),
            expected.map(at)
        );
    }
    let error = Job::new("job", local(1)).validate().unwrap_err();
    assert!(error.to_string().contains("give it a start"));
}

#[test]
fn counting_and_indexing_agree_with_stepping() {
    let sundays = Calendar::new("sundays").weekdays([Weekday::Sunday]);
    let plain = job(local(3), "01-03T01:30");
    for job in [plain.clone(), plain.except(sundays)] {
        let dues = Vec::from_iter(job.upcoming(at("01-01T00:00")).take(130));
        for (n, due) in (0..).zip(&dues) {
            assert_eq!(job.terms.nth(dues[0], n, *due), Some(*due));
            assert_eq!(job.terms.count(dues[0], *due), n + 1);
            assert_eq!(job.terms.count(dues[0], later(*due, 70 * HOUR)), n + 1);
        }
    }
}

#[test]
fn a_backfill_and_a_missed_span_have_the_local_times() {
    let job = job(local(1), "03-27T01:30").misfire(Misfire::CatchUp);
    let expected = ["03-27T01:30", "03-28T01:00", "03-29T00:30"].map(at);
    let mut change = stored(job, "03-26T00:00");
    assert_eq!(fire(&mut change, "03-29T01:00"), expected);
    assert_eq!(change.record.state.cursor, Some(at("03-30T00:30")));
    let backfill = (change.record).due_times(at("01-01T00:00"), at("03-29T00:30"));
    assert_eq!(backfill.unwrap(), expected);
}

#[test]
fn an_edit_of_the_period_or_zone_neither_drops_nor_repeats_a_firing() {
    #[rustfmt::skip]
    let cases = [
        (local(1), local(2), "03-01T08:00", "03-27T08:00", "03-29T07:00"),
        (local(2), local(1), "03-01T08:00", "03-27T08:00", "03-28T07:00"),
        (elapsed(1), local(1), "03-01T08:00", "07-01T08:00", "07-02T07:00"),
        (elapsed(1), local(1), "07-01T07:00", "12-01T07:00", "12-02T08:00"),
        (local(1), elapsed(1), "07-01T07:00", "12-01T08:00", "12-02T07:00"),
        // The beat's next time is less than the new period after the last firing.
        (local(1), local(7), "03-01T08:00", "03-07T08:00", "03-15T08:00"),
    ];
    for (old, new, start, fired, next) in cases {
        let mut change = stored(job(old, start), fired);
        assert_eq!(fire(&mut change, fired), [at(fired)]);
        let now = later(at(fired), HOUR / 2);
        step(&mut change, &edit(job(new, start)), now);
        clock_step::recover(&mut change.record, now);
        assert_eq!(change.record.state.cursor, Some(at(next)), "after {fired}");
    }
}

#[test]
fn a_rate_that_gains_its_zone_keeps_its_count_of_runs() {
    let twice = |schedule| job(schedule, "03-27T08:00").max_runs(2);
    let mut change = stored(twice(elapsed(1)), "03-27T08:00");
    fire(&mut change, "03-27T08:00");
    step(
        &mut change,
        &Event::Declare(Spec::new(twice(local(1))), crate::job::Others::DoNot),
        at("03-27T09:00"),
    );
    assert_eq!(fire(&mut change, "03-28T07:00"), [at("03-28T07:00")]);
    assert_eq!(change.record.state.cursor, None);
}

#[test]
fn a_rate_that_gains_its_zone_between_a_firings_two_times_still_has_that_firing() {
    for stored_at in ["03-15T08:00", "03-20T00:00"] {
        let mut change = stored(job(elapsed(14), "03-15T08:00"), stored_at);
        fire(&mut change, stored_at);
        let zoned = Event::Declare(
            Spec::new(job(local(14), "03-15T08:00")),
            crate::job::Others::DoNot,
        );
        step(&mut change, &zoned, at("03-29T07:30"));
        assert_eq!(fire(&mut change, "03-29T07:30"), []);
        assert_eq!(fire(&mut change, "03-29T08:00"), [at("03-29T08:00")]);
        assert_eq!(change.record.state.cursor, Some(at("04-12T07:00")));
    }
}

#[test]
fn a_step_of_the_clock_neither_moves_nor_repeats_a_local_time() {
    let mut change = stored(job(local(1), "03-01T08:00"), "03-27T00:00");
    assert_eq!(fire(&mut change, "03-27T08:00").len(), 1);
    let back = Event::ClockStep(jiff::SignedDuration::from_hours(-2));
    step(&mut change, &back, at("03-27T06:00"));
    assert_eq!(fire(&mut change, "03-27T06:00"), []);
    assert_eq!(fire(&mut change, "03-27T08:00"), []);

    // Months ahead, and then put right.
    assert_eq!(fire(&mut change, "12-01T09:00"), [at("12-01T08:00")]);
    assert_eq!(fire(&mut change, "03-27T09:00"), []);
    assert_eq!(fire(&mut change, "03-28T07:00"), [at("03-28T07:00")]);
}

#[test]
fn a_delay_with_a_start_comes_back_from_a_run_that_ended_while_the_clock_was_ahead() {
    let mut change = stored(job(Schedule::delay(HOUR), "03-01T08:00"), "03-01T00:00");
    firing::settle(&mut change, None, at("03-01T08:00"));
    let sequence = change.record.live()[0].sequence;
    step(&mut change, &Event::Cancel { sequence }, at("12-01T00:00"));
    assert_eq!(change.record.cursor(), Some(at("12-01T01:00")));
    clock_step::recover(&mut change.record, at("03-01T08:30"));
    assert_eq!(change.record.cursor(), Some(at("03-01T09:30")));
}

#[test]
fn a_clients_edit_keeps_adds_or_removes_the_zone_of_a_rate() {
    let cron = Schedule::cron("@daily").unwrap().in_zone("Asia/Tokyo");
    let schedules = [
        local(1),
        local(2),
        elapsed(1),
        Schedule::every(HOUR),
        cron.unwrap(),
    ];
    for declared in &schedules {
        let declared: Arc<Spec> = Spec::new(job(declared.clone(), "03-01T08:00"));
        for wanted in &schedules {
            let wanted = job(wanted.clone(), "03-01T08:00").timeout(HOUR);
            assert_eq!(Spec::edited(&wanted, Some(&declared)).job, wanted);
        }
    }
}

#[test]
fn jitter_takes_no_run_past_the_end() {
    let job = job(Schedule::every(HOUR / 60), "01-01T00:00").jitter(HOUR);
    let mut change = stored(job.clone().end(at("01-01T00:09")), "01-01T00:00");
    let starts = |change: &Change| {
        let live = change.record.state.runs.live.iter();
        Vec::from_iter(live.map(|run| (run.due, run.not_before().unwrap_or(run.due))))
    };
    for minute in 0..10 {
        firing::settle(&mut change, None, at(&format!("01-01T00:0{minute}")));
    }
    assert_eq!(starts(&change).len(), 10);
    assert!(starts(&change).iter().all(|run| run.1 <= at("01-01T00:09")));
    assert!(starts(&change).iter().any(|(due, start)| start > due));

    let mut change = stored(job.clone(), "01-01T00:00");
    firing::settle(&mut change, None, at("01-01T00:00"));
    let end = at("01-01T00:00:02");
    assert!(starts(&change)[0].1 > end);
    step(&mut change, &edit(job.end(end)), at("01-01T00:00"));
    assert!(starts(&change)[0].1 < end);
}
