//! What becomes of a firing before it starts.

use super::*;

#[test]
fn a_firing_starts_when_it_is_due_and_only_once() {
    let mut job = Stored::new(every_ten());
    assert_eq!(job.due([9]).history(), []);
    job.due([10]).on(10, Event::Due(claimant(2)));
    assert_eq!((job.history(), job.next()), (vec![(10, Running)], Some(20)));
    assert_eq!(job.current().session(), Some(session(1)));
}

#[test]
fn each_overlap_policy_meets_a_run_that_goes_on() {
    let history = |overlap| {
        Stored::new(every_ten().overlap(overlap))
            .due([10, 20, 30])
            .history()
    };
    assert_eq!(
        history(Overlap::Skip),
        [(10, Running), (20, Skipped), (30, Skipped)]
    );
    assert_eq!(
        history(Overlap::Queue),
        [(10, Running), (20, Pending), (30, Skipped)]
    );
    assert_eq!(
        history(Overlap::Replace),
        [(10, Running), (20, Skipped), (30, Pending)]
    );
    assert_eq!(
        history(Overlap::Allow),
        [(10, Running), (20, Running), (30, Running)]
    );
}

#[test]
fn a_replaced_run_is_asked_to_stop_and_the_next_waits_for_that() {
    let mut job = Stored::new(every_ten().overlap(Overlap::Replace));
    assert_eq!(job.due([10, 20]).current().stop(), Some(Stop::Replaced));
    job.ends(21, Reason::Replaced).due([21]);
    assert_eq!(job.history(), [(10, Cancelled), (20, Running)]);
}

#[test]
fn only_the_node_that_has_a_run_skips_a_firing_for_it() {
    let mut job = Stored::new(every_ten());
    job.due([10]).on(20, Event::Due(claimant(2)));
    assert_eq!((job.history(), job.next()), (vec![(10, Running)], Some(20)));
    assert_eq!(job.due([20]).reason(1), Reason::Overlap);
    assert_eq!(job.open_troubles(20), [TroubleKind::Overlapped]);
}

#[test]
fn each_misfire_policy_meets_an_outage() {
    let history = |misfire| {
        Stored::new(every_ten().misfire(misfire))
            .due([39])
            .history()
    };
    assert_eq!(history(Misfire::RunOnce), [(10, Skipped), (30, Running)]);
    assert_eq!(history(Misfire::Skip), [(10, Skipped)]);
    assert_eq!(
        history(Misfire::CatchUp),
        [(10, Running), (20, Pending), (30, Pending)]
    );
}

#[test]
fn missed_firings_are_one_span_and_a_trouble_until_a_success() {
    let mut job = Stored::new(every_ten());
    assert_eq!(job.due([39]).runs()[0].span(), Some((2, at(20))));
    assert_eq!(job.reason(0), Reason::Misfire);
    assert_eq!(job.open_troubles(39), [TroubleKind::Missed]);
    assert_eq!(job.ends(40, Outcome::SUCCEEDED).open_troubles(40), []);
}

#[test]
fn a_firing_that_finds_no_worker_by_its_deadline_times_out() {
    let mut job = Stored::new(once_at_ten().deadline(secs(3)));
    job.on(
        10,
        Event::Due(Claimant {
            workers: 0,
            ..claimant(1)
        }),
    );
    assert_eq!(job.next_chore(None), Some(at(13)));
    assert_eq!(job.due([13]).history(), [(10, TimedOut)]);
    assert_eq!(job.reason(0), Reason::DeadlineBeforeStart);
}

#[test]
fn a_pause_holds_firings_and_events_but_not_a_trigger() {
    let mut job = Stored::new(every_ten());
    job.on(1, Event::Pause(true))
        .on(2, request(Asked::Event))
        .on(3, request(Asked::Trigger));
    assert_eq!(job.due([10]).history(), [(2, Pending), (3, Running)]);
    job.ends(11, Outcome::SUCCEEDED)
        .on(25, Event::Pause(false))
        .due([25]);
    assert_eq!(job.history(), [(2, Running), (3, Succeeded), (10, Skipped)]);
    assert_eq!((job.reason(2), job.next()), (Reason::Paused, Some(30)));
}

#[test]
fn a_backfill_runs_one_due_time_after_another() {
    let mut job = Stored::new(every_ten().overlap(Overlap::Allow));
    job.on(5, request(Asked::Backfill(vec![at(1), at(2)])))
        .due([5]);
    assert_eq!(job.history(), [(1, Running), (2, Pending)]);
    assert_eq!(job.current().cause, Cause::Request(7));
}

#[test]
fn a_nodes_start_fires_once_for_that_node_alone() {
    let mut job = Stored::new(Job::new("job", Schedule::cron("@reboot").unwrap()));
    job.on(1, Event::NodeStart(session(2)))
        .on(1, Event::NodeStart(session(2)));
    assert_eq!(job.due([5]).history(), [(1, Pending)]);
    let run = job.on(5, Event::Due(claimant(2))).current();
    assert!(run.is_for_start_of(session(2)) && !run.can_be_split());
    assert_eq!((job.live().len(), run.shard), (1, None));
}

#[test]
fn a_nodes_start_that_a_pause_skips_is_skipped_once() {
    let job = Job::new("job", Schedule::cron("@reboot").unwrap()).paused(true);
    let mut job = Stored::new(job);
    job.on(1, Event::NodeStart(session(2)))
        .on(2, Event::NodeStart(session(2)));
    assert_eq!(job.history(), [(1, Skipped)]);
    assert!(job.has_answered_start(session(2)) && !job.has_answered_start(session(3)));
}

#[test]
fn a_dependent_fires_for_each_success_after_its_first_reading() {
    let seen = |count| {
        let one_more =
            |before, second| Some(Successes::one_more(before, second as i64, at(second)));
        vec![(
            "parent".into(),
            (1..=count).fold(None, one_more).unwrap_or(Successes::NONE),
        )]
    };
    let mut job = Stored::new(on_demand().after(["parent"]));
    assert_eq!(job.on(0, Event::CountParents(seen(0))).history(), []);
    job.on(5, Event::Parents(seen(2)))
        .on(6, Event::Parents(seen(2)));
    assert_eq!(job.history(), [(5, Pending), (5, Pending)]);
    assert_ne!(job.live()[0].cause_id(), job.live()[1].cause_id());
}

#[test]
fn a_parent_that_stays_away_is_a_trouble() {
    let mut job = Stored::new(on_demand().after(["parent"]));
    job.on(1, Event::MissingParent(Some("parent".into())));
    assert_eq!(job.open_troubles(2), []);
    assert_eq!(job.open_troubles(11), [TroubleKind::NoParent]);
    assert_eq!(job.on(12, Event::MissingParent(None)).open_troubles(12), []);
}

#[test]
fn a_run_that_its_lane_has_no_room_for_is_missed() {
    let mut job = Stored::new(on_demand());
    let sequence = job.on(1, request(Asked::Trigger)).sequence();
    job.on(
        2,
        Event::Crowded {
            sequence,
            lane: "heavy".into(),
        },
    );
    assert_eq!(
        job.reason(0),
        Reason::LaneFull {
            lane: "heavy".into()
        }
    );
    assert_eq!(job.open_troubles(2), [TroubleKind::Missed]);
}

#[test]
fn a_job_that_nobody_can_run_is_parked_and_keeps_its_firing() {
    let mut job = Stored::new(once_at_ten());
    assert_eq!(job.on(15, Event::Unattended).wake(), Some(at(25)));
    assert_eq!(
        (job.due([16]).history(), job.parked()),
        (vec![(10, Running)], None)
    );
}

#[test]
fn a_shown_record_is_always_awake_until_that_is_ended() {
    let mut job = Stored::new(every_ten());
    job.on(1, Event::Show { until: at(3) }).due([4]);
    assert_eq!((job.wake(), job.shown_until()), (Some(ALWAYS), Some(at(3))));
    job.on(4, Event::Show { until: at(4) });
    assert_eq!((job.wake(), job.shown_until()), (Some(at(10)), None));
}

#[test]
fn a_rate_moves_with_a_step_of_the_clock() {
    let step = Event::ClockStep(jiff::SignedDuration::from_secs(100));
    assert_eq!(Stored::new(every_ten()).on(101, step).next(), Some(110));
}
