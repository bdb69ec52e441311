//! What clients and deploys do to a job as a whole.

use super::*;
use crate::ErrorKind;

fn edit(job: Job, id: u32) -> Event {
    Event::Edit {
        job: job.into(),
        id,
    }
}

fn declare(job: Job) -> Event {
    Event::Declare(Spec::new(job), Others::DoNot)
}

fn overridden(job: &Record) -> Vec<String> {
    job.spec().edits().iter().map(Override::key).collect()
}

#[test]
fn an_edit_overrides_its_keys_through_a_deploy_until_it_is_reset() {
    let deployed = every_ten().grace(secs(9));
    let mut job = Stored::new(every_ten());
    job.on(1, edit(every_ten().timeout(secs(5)), 1))
        .on(2, declare(deployed.clone()));
    assert_eq!(overridden(&job), ["timeout"]);
    assert_eq!(job.spec().job, deployed.clone().timeout(secs(5)));

    job.on(3, Event::Pause(true))
        .on(4, Event::Reset { keys: None, id: 2 });
    assert_eq!((&job.spec().job, job.is_paused()), (&deployed, true));
}

#[test]
fn an_edit_that_is_sent_again_does_not_undo_a_later_one() {
    let timeout = |seconds| edit(every_ten().timeout(secs(seconds)), seconds as u32);
    let mut job = Stored::new(every_ten());
    job.on(1, timeout(5)).on(2, timeout(6)).on(3, timeout(5));
    assert_eq!(
        (job.terms().timeout, job.edits().count()),
        (Some(secs(6)), 2)
    );
    assert!(
        job.try_step(&edit(job.spec().job.clone(), 9), at(4))
            .unwrap()
            .is_none()
    );
}

#[test]
fn a_new_rate_counts_from_the_last_firing() {
    let slower = Job::new("job", Schedule::every(secs(60))).handler("work");
    assert_eq!(
        Stored::new(every_ten())
            .due([10])
            .on(15, edit(slower, 1))
            .next(),
        Some(70)
    );
}

#[test]
fn a_firing_that_a_new_schedule_moves_into_the_past_is_missed() {
    // Jobs are stored at 08:00.
    let time = |day: u64, hour: u64| (day * 24 + hour - 8) * 3600;
    let cron = |hours| {
        Job::new("job", Schedule::cron(&format!("0 {hours} * * *")).unwrap()).handler("work")
    };
    let from = |hour| {
        Job::new("job", Schedule::every(secs(86_400)))
            .start(at(time(0, hour)))
            .handler("work")
    };
    let (noon, today) = (time(2, 12), Some(time(2, 10)));
    for (old, new, missed, next) in [
        (cron("14"), cron("10"), today, time(3, 10)),
        (from(14), from(10), today, time(3, 10)),
        (cron("14"), cron("13"), None, time(2, 13)),
        (cron("14"), cron("10,15"), None, time(2, 15)),
        (cron("9"), cron("10"), None, time(3, 10)),
        (cron("14").paused(true), cron("10"), None, time(3, 10)),
        (cron("23"), cron("1"), None, time(3, 1)),
        (
            cron("14").paused(true),
            cron("10").paused(true),
            None,
            time(3, 10),
        ),
    ] {
        let mut job = Stored::new(old.clone());
        while let Some(due) = job.next().filter(|due| *due < noon && !job.is_paused()) {
            job.due([due]).ends(due + 1, Outcome::SUCCEEDED);
        }
        // A rolling deploy can swap them more than once.
        for (second, declared) in (noon..).zip([&new, &old, &new]) {
            job.on(second, declare(declared.clone()));
        }
        let runs = job
            .runs()
            .into_iter()
            .filter(|run| run.reason() == Some(Reason::Rescheduled));
        let recorded = Vec::from_iter(runs.map(|run| second_of(run.due)));
        assert_eq!(
            (recorded, job.next()),
            (Vec::from_iter(missed), Some(next)),
            "{new:?}"
        );
        assert_eq!(
            job.open_troubles(noon + 3).contains(&TroubleKind::Missed),
            missed.is_some()
        );
    }
}

#[test]
fn so_is_the_last_firing_before_a_jobs_end() {
    // Jobs are stored at 08:00.
    let hour = |hour: u64| (hour - 8) * 3600;
    let cron = |text| {
        Job::new("job", Schedule::cron(text).unwrap())
            .end(at(hour(20)))
            .handler("work")
    };
    let mut job = Stored::new(cron("0 14 * * *"));
    job.on(hour(12), declare(cron("0 10 * * *")));
    assert_eq!(
        (job.history(), job.next()),
        (vec![(hour(10), Skipped)], None)
    );
}

#[test]
fn a_one_shot_fires_again_only_if_it_is_put_with_other_work() {
    let record = Record::put(Predecessor::default(), &once_at_ten(), at(0));
    let mut job = Stored(Change::to(record.unwrap()));
    job.due([10]).ends(11, Outcome::SUCCEEDED);
    assert_eq!(job.on(12, Event::Put(once_at_ten().into())).next(), None);
    assert_eq!(
        job.on(13, Event::Put(once_at_ten().handler("other").into()))
            .next(),
        Some(13)
    );
}

#[test]
fn a_client_cannot_leave_a_job_that_no_node_would_run() {
    let put = |job: &Job| Record::put(Predecessor::default(), job, at(0));
    let stored = put(&every_ten()).unwrap();
    let at_start = Job::new("job", Schedule::cron("@reboot").unwrap()).handler("work");
    for job in [Job::new("job", Schedule::on_demand()), at_start] {
        assert_eq!(put(&job).unwrap_err().kind(), ErrorKind::Invalid);
        let refused = stored.try_step(&edit(job, 1), at(1));
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::Invalid);
    }
}

#[test]
fn a_retired_job_sleeps_until_it_is_declared_again() {
    let mut job = Stored::new(every_ten());
    assert_eq!(job.on(1, Event::Retire(Others::DoNot)).wake(), None);
    job.on(2, declare(every_ten()))
        .on(2, Event::DeclaredBy(Some((session(1), 4).into())));
    assert_eq!(
        (job.wake(), job.declarer()),
        (Some(at(10)), Some((session(1), 4)))
    );
}

#[test]
fn a_removed_job_goes_once_its_running_run_has_ended() {
    let mut job = Stored::new(every_ten().overlap(Overlap::Queue));
    assert!(!job.due([10, 20]).on(21, Event::Remove).is_deleted());
    assert!(job.ends(22, Outcome::SUCCEEDED).is_deleted());
    assert_eq!(job.history(), [(10, Succeeded), (20, Cancelled)]);
}

#[test]
fn a_renamed_job_takes_its_rhythm_and_its_pending_runs_along() {
    let renamed =
        || Stored::new(Job::new("new", every_ten().schedule().clone()).renamed_from("job"));
    let (mut old, mut new) = (Stored::new(every_ten()), renamed());
    old.due([10])
        .ends(11, Outcome::SUCCEEDED)
        .on(12, request(Asked::Trigger));
    assert_eq!(new.due([12]).history(), []);

    let Move::ApplyToOther(hand_over) = next_move(&new, Some(&old), false) else {
        panic!()
    };
    assert_eq!(
        old.on(13, hand_over).reason(1),
        Reason::Moved { job: "new".into() }
    );
    let Move::Apply(take_over) = next_move(&new, Some(&old), false) else {
        panic!()
    };
    new.on(14, take_over).due([14]);
    assert_eq!((new.history(), new.next()), (vec![(12, Running)], Some(20)));

    let stale = Event::GoAlone {
        handovers: 0,
        other: Some("another".into()),
    };
    assert_eq!(renamed().on(1, stale).due([10]).history(), []);
    let alone = Event::GoAlone {
        handovers: 0,
        other: Some("job".into()),
    };
    assert_eq!(renamed().on(1, alone).due([10]).history(), [(10, Running)]);
}

#[test]
fn a_successor_issues_no_token_of_its_predecessors() {
    let last_id = at(10).as_microsecond() + 5;
    let predecessor = Predecessor {
        was_removed: true,
        last_id,
    };
    let mut job = Stored(Change::to(Record::after(
        predecessor,
        Spec::new(once_at_ten()),
        at(10),
    )));
    assert!(job.due([10]).current().token() > Some(last_id as u64));
}

#[test]
fn a_deploy_waits_until_no_other_node_is_known_to_have_the_old_job() {
    let new = Spec::new(every_ten().payload(1));
    for (others, takes_effect) in [
        (Others::Do, false),
        (Others::Unheard, false),
        (Others::DoNot, true),
    ] {
        let mut job = Stored::new(every_ten());
        assert_eq!(
            job.on(1, Event::Declare(new.clone(), others)).lacks(&new),
            !takes_effect
        );
        assert_eq!(job.on(2, Event::Retire(others)).is_retired(), takes_effect);
    }
}

#[test]
fn a_dependent_is_shown_when_it_changes_and_sleeps_otherwise() {
    let child = || on_demand().after(["parent"]);
    let mut job = Stored::new(child());
    job.on(
        0,
        Event::CountParents(vec![("parent".into(), Successes::NONE)]),
    );
    assert_eq!((job.wake(), job.shown_until()), (Some(ALWAYS), Some(at(2))));
    assert_eq!(job.on(2, Event::Show { until: at(2) }).wake(), None);
    assert_eq!(job.on(3, declare(child())).wake(), None);
    assert_eq!(
        job.on(4, declare(child().payload(1))).shown_until(),
        Some(at(6))
    );
}

#[test]
fn a_dependent_that_comes_back_fires_once_for_all_that_it_missed_while_retired() {
    let child = || on_demand().after(["parent"]);
    let after = |successes| {
        let latest = (1..=successes).fold(None, |before, n| {
            Some(Successes::one_more(before, n as i64, at(n)))
        });
        vec![("parent".into(), latest.unwrap_or(Successes::NONE))]
    };
    for (missed, fired) in [(0, 0), (30, 1)] {
        let mut job = Stored::new(child());
        job.on(0, Event::CountParents(after(0)))
            .on(0, Event::Retire(Others::DoNot));
        job.on(40, declare(child()))
            .on(40, Event::Parents(after(missed)));
        assert_eq!(job.runs().len(), fired);
    }
}

#[test]
fn a_dependent_is_shown_to_its_owner_when_any_node_says_that_its_parent_is_missing_or_back() {
    let mut job = Stored::new(on_demand().after(["parent"]));
    assert_eq!(
        job.on(5, Event::MissingParent(Some("parent".into())))
            .shown_until(),
        Some(at(7))
    );
    assert_eq!(
        job.on(9, Event::MissingParent(None)).shown_until(),
        Some(at(11))
    );
}

#[test]
fn a_retry_waits_for_every_firing_that_began_before_overlaps_were_forbidden() {
    let job = every_ten().retry(Retry::attempts(2).backoff(secs(0)));
    let mut stored = Stored::new(job.clone().shards(2).overlap(Overlap::Allow));
    let due_on_both = |job: &mut Stored, second| {
        job.due([second]).on(second, Event::Due(claimant(2)));
        job.running().count()
    };
    assert_eq!([10, 20].map(|at| due_on_both(&mut stored, at)), [2, 4]);
    stored.on(21, edit(job.shards(2), 1)).ends(22, failure());
    assert_eq!(due_on_both(&mut stored, 25), 3);
    for _ in 0..3 {
        stored.ends(26, Outcome::SUCCEEDED);
    }
    assert_eq!(due_on_both(&mut stored, 27), 1);
}

#[test]
fn a_reset_does_not_repeat_a_one_shot_that_fired_on_a_step_back() {
    let once = |after| Job::new("job", Schedule::once_after(secs(after))).handler("work");
    let mut job = Stored::new(once(3600));
    job.on(100, edit(once(0), 1)).due([50]);
    job.ends(51, Outcome::SUCCEEDED)
        .on(52, Event::Reset { keys: None, id: 2 });
    assert_eq!((job.history().len(), job.next()), (1, None));
}
