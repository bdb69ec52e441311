//! What becomes of a run once it is claimed.

use super::*;

fn twice() -> Retry {
    Retry::attempts(2).backoff(secs(4))
}

#[test]
fn a_failure_is_retried_after_its_backoff_and_only_the_last_is_a_trouble() {
    let mut job = Stored::new(once_at_ten().retry(twice()));
    job.due([10]).ends(11, failure()).due([14]);
    assert_eq!(job.history(), [(10, Failed), (10, Pending)]);
    assert_eq!(job.open_troubles(14), []);
    job.due([16]).ends(17, failure());
    assert_eq!(job.history(), [(10, Failed), (10, Failed)]);
    assert_eq!(job.open_troubles(17), [TroubleKind::Failed]);
    assert_eq!(job.on(18, Event::Dismiss(None)).open_troubles(18), []);
}

#[test]
fn no_retry_follows_a_permanent_error_or_would_pass_the_deadline() {
    let permanent = Outcome {
        permanent: true,
        ..failure()
    };
    for (job, outcome) in [
        (once_at_ten(), permanent),
        (once_at_ten().deadline(secs(3)), failure()),
    ] {
        let mut job = Stored::new(job.retry(twice()));
        assert_eq!(job.due([10]).ends(11, outcome).history(), [(10, Failed)]);
    }
}

#[test]
fn a_cancel_ends_a_pending_run_and_stops_a_running_one_for_good() {
    let mut job = Stored::new(every_ten().overlap(Overlap::Queue).retry(twice()));
    for run in job.due([10, 20]).runs() {
        job.on(
            21,
            Event::Cancel {
                sequence: run.sequence,
            },
        );
    }
    assert_eq!(job.current().stop(), Some(Stop::Cancelled));
    assert_eq!(
        job.ends(22, failure()).history(),
        [(10, Failed), (20, Cancelled)]
    );
}

#[test]
fn shards_go_to_different_nodes_and_succeed_as_one_firing() {
    let mut job = Stored::new(once_at_ten().shards(2));
    job.due([10]).on(10, Event::Due(claimant(2)));
    let shards = Vec::from_iter(job.running().map(|run| (run.shard(), run.node())));
    assert_eq!(shards, [((0, 2), Some("1")), ((1, 2), Some("2"))]);
    assert!(job.ends(11, Outcome::SUCCEEDED).successes().is_none());
    assert!(job.ends(12, Outcome::SUCCEEDED).successes().is_some());
}

#[test]
fn a_failed_shard_speaks_for_its_firing_whichever_ends_last() {
    let mut job = Stored::new(once_at_ten().shards(2));
    job.due([10, 12])
        .ends(13, failure())
        .ends(14, Outcome::SUCCEEDED);
    assert_eq!(
        (job.last().unwrap().state(), job.successes()),
        (Failed, None)
    );
    assert_eq!(job.open_troubles(14), [TroubleKind::Failed]);
}

#[test]
fn a_handler_splits_its_own_firing() {
    let mut job = Stored::new(once_at_ten());
    let token = job.due([10]).token();
    job.on(11, Event::Split { token, shards: 3 });
    assert_eq!(job.history(), [(10, Running), (10, Pending), (10, Pending)]);
    assert_eq!(job.live()[2].shard(), (2, 3));
}

#[test]
fn a_dead_nodes_run_is_lost_until_its_outcome_comes_late() {
    let mut job = Stored::new(once_at_ten());
    let run = job.due([10]).current();
    assert_eq!(
        job.on(20, Event::Reap(session(2))).history(),
        [(10, Running)]
    );
    assert_eq!(
        job.on(20, Event::Reap(session(1))).reason(0),
        Reason::NodeSilent
    );
    assert_eq!(job.open_troubles(20), [TroubleKind::Lost]);

    job.on(30, finish(&run, Outcome::SUCCEEDED, 15));
    assert_eq!(
        (job.history(), job.reason(0)),
        (vec![(10, Succeeded)], Reason::LateOutcome)
    );
    assert!(job.open_troubles(30).is_empty() && job.successes().is_some());
}

#[test]
fn a_lost_run_that_turns_up_leaves_the_failure_before_it_to_be_told() {
    let mut job = Stored::new(every_ten());
    job.due([10]).ends(11, failure());
    job.due([20]).ends(21, Outcome::SUCCEEDED);
    let run = job.due([30]).current();
    job.on(35, Event::Reap(session(1)))
        .on(36, finish(&run, Outcome::SUCCEEDED, 31));
    let troubles = job.all_troubles(36).into_iter();
    assert_eq!(
        Vec::from_iter(troubles.map(|one| (one.kind(), one.since(), one.ended()))),
        [(TroubleKind::Failed, at(11), Some(at(21)))]
    );
}

#[test]
fn a_lost_run_that_turns_up_leaves_an_open_failure_as_it_was() {
    let mut job = Stored::new(every_ten());
    let run = job.due([10]).ends(11, failure()).due([20]).current();
    job.on(25, Event::Reap(session(1)))
        .on(26, finish(&run, Outcome::SUCCEEDED, 21));
    let troubles = job.all_troubles(26).into_iter();
    assert_eq!(
        Vec::from_iter(troubles.map(|one| (one.kind(), one.count()))),
        [(TroubleKind::Failed, 1)]
    );
}

#[test]
fn a_lost_shard_that_turns_up_before_its_retry_leaves_its_siblings_failure() {
    let mut job = Stored::new(once_at_ten().shards(2).retry(twice().lost(true)));
    let one_worker = |node| {
        Event::Due(Claimant {
            workers: 1,
            ..claimant(node)
        })
    };
    let lost = job.on(10, one_worker(1)).current();
    job.on(10, one_worker(2)).on(20, Event::Reap(session(1)));
    job.ends(
        20,
        Outcome {
            permanent: true,
            ..failure()
        },
    );
    job.on(20, finish(&lost, Outcome::SUCCEEDED, 15));
    assert_eq!(job.open_troubles(21), [TroubleKind::Failed]);
}

#[test]
fn a_failed_event_stays_undone_when_another_with_its_payload_succeeds() {
    let mut job = Stored::new(on_demand());
    let mut run = |second: u64, asked, outcome| {
        let Event::Request(mut request) = request(asked) else {
            unreachable!()
        };
        (request.id, request.payload) = (second as _, Some([serde_json::json!({})].into()));
        job.on(second, Event::Request(request)).due([second]);
        job.ends(second, outcome).open_troubles(second)
    };
    assert_eq!(run(1, Asked::Event, failure()), [TroubleKind::Failed]);
    assert_eq!(
        run(2, Asked::Event, Outcome::SUCCEEDED),
        [TroubleKind::Failed]
    );
    let retry = Asked::Retry {
        firing: 0,
        due: at(1),
    };
    assert_eq!(run(3, retry, Outcome::SUCCEEDED), []);
}

#[test]
fn each_of_the_equal_events_of_one_instant_is_owed_a_success() {
    let mut job = Stored::new(on_demand());
    let mut run = |id: u64, asked, outcome| {
        let Event::Request(mut request) = request(asked) else {
            unreachable!()
        };
        (request.id, request.payload) = (id, Some([serde_json::json!({})].into()));
        job.on(1, Event::Request(request)).due([1]).ends(1, outcome);
        Vec::from_iter(job.all_troubles(1).iter().map(|one| one.count()))
    };
    let retry = || Asked::Retry {
        firing: 0,
        due: at(1),
    };
    assert_eq!(run(1, Asked::Event, failure()), [1]);
    assert_eq!(run(2, Asked::Event, failure()), [2]);
    assert_eq!(run(3, Asked::Event, Outcome::SUCCEEDED), [2]);
    assert_eq!(run(4, retry(), failure()), [2]);
    assert_eq!(run(5, retry(), Outcome::SUCCEEDED), [1]);
    assert!(run(6, retry(), Outcome::SUCCEEDED).is_empty());
}

#[test]
fn a_failure_is_listed_for_minutes_after_a_lost_run_turns_out_to_have_ended_it() {
    let mut job = Stored::new(every_ten());
    let run = job.due([10]).ends(11, failure()).due([20]).current();
    job.on(900, Event::Reap(session(1)));
    for second in [901, 990] {
        job.on(second, finish(&run, Outcome::SUCCEEDED, 21));
        let failed = job
            .all_troubles(second)
            .into_iter()
            .find(|one| one.kind() == TroubleKind::Failed);
        assert_eq!(failed.unwrap().ended(), Some(at(901)));
    }
}

#[test]
fn a_failure_is_listed_for_minutes_after_the_success_that_ends_it_is_stored() {
    let mut job = Stored::new(on_demand());
    let trigger = |job: &mut Stored, second: u64| {
        let Event::Request(mut request) = request(Asked::Trigger) else {
            unreachable!()
        };
        request.id = second as _;
        job.on(second, Event::Request(request))
            .due([second])
            .current()
    };
    for (second, outcome, stored) in [
        (1, failure(), 1),
        (2, Outcome::SUCCEEDED, 900),
        (901, Outcome::SUCCEEDED, 901),
    ] {
        let run = trigger(&mut job, second);
        job.on(stored, finish(&run, outcome, second));
    }
    assert_eq!(job.all_troubles(901).len(), 1);
}

#[test]
fn a_late_success_takes_back_a_retry_that_has_not_begun() {
    let mut job = Stored::new(once_at_ten().retry(twice().lost(true)));
    let run = job.due([10]).current();
    job.on(20, Event::Reap(session(1)))
        .on(21, finish(&run, Outcome::SUCCEEDED, 15));
    assert_eq!(job.history(), [(10, Succeeded), (10, Skipped)]);
    assert_eq!(job.reason(1), Reason::RetryNotNeeded);
}

#[test]
fn a_resumable_run_outlives_its_node() {
    let resumes = |node| {
        Event::Due(Claimant {
            resumes: true,
            ..claimant(node)
        })
    };
    let mut job = Stored::new(once_at_ten());
    job.on(10, resumes(1)).on(20, Event::Reap(session(1)));
    assert!(job.live()[0].is_pending() && job.live()[0].has_begun());
    let run = job.on(21, resumes(2)).current();
    assert_eq!(
        (run.node(), run.started(), run.retries),
        (Some("2"), Some(at(10)), 0)
    );
}

#[test]
fn a_run_that_is_given_back_is_claimed_with_a_higher_token() {
    let mut job = Stored::new(once_at_ten());
    let first = job.due([10]).current();
    let token = job.token();
    assert_eq!(
        job.on(10, Event::Unclaim { token }).live()[0].started(),
        None
    );
    job.due([10]).on(11, finish(&first, failure(), 11));
    assert!(job.current().token() > first.token());
}

#[test]
fn a_node_reports_on_its_run_by_the_token() {
    let mut job = Stored::new(once_at_ten());
    let token = job.due([10]).token();
    job.on(12, Event::BeganLate { token, at: at(12) })
        .on(
            13,
            Event::Adopt {
                token,
                session: session(3),
            },
        )
        .on(
            15,
            Event::Stuck {
                token,
                stop: Stop::Timeout,
            },
        );
    let run = job.current();
    assert_eq!(
        (run.started(), run.session()),
        (Some(at(12)), Some(session(3)))
    );

    assert_eq!(
        job.reason(0).to_string(),
        "it ran past its timeout, and it has not stopped"
    );
    assert_eq!(job.open_troubles(15), [TroubleKind::Stuck]);
}

#[test]
fn a_busy_lock_skips_one_of_many_firings_and_keeps_a_one_shot_waiting() {
    let busy = Reason::LockBusy {
        lock: "stock".into(),
    };
    let mut job = Stored::new(every_ten().lock(JobLock::new("stock")));
    assert_eq!(
        job.due([10]).ends(10, busy.clone()).history(),
        [(10, Skipped)]
    );
    assert_eq!(job.reason(0), busy);

    let mut job = Stored::new(once_at_ten().lock(JobLock::new("stock")));
    assert_eq!(
        job.due([10]).ends(10, busy).due([11]).history(),
        [(10, Pending)]
    );
    let sequence = job.awaiting_lock(session(1)).unwrap().sequence;
    assert_eq!(
        job.on(12, Event::LockFree { sequence }).due([12]).history(),
        [(10, Running)]
    );
}

#[test]
fn a_record_that_the_store_took_back_does_not_fire_again() {
    let mut remembered = Stored::new(once_at_ten());
    remembered.due([10]).ends(11, Outcome::SUCCEEDED);
    let mut job = Stored::new(once_at_ten());
    job.on(12, Event::Restore(remembered.0.seal().record))
        .due([12]);
    assert_eq!((job.history(), job.next()), (vec![(10, Succeeded)], None));
}

#[test]
fn a_shard_that_was_reserved_for_another_node_goes_before_those_of_later_firings() {
    let mut job = Stored::new(every_ten().shards(2).overlap(Overlap::Allow));
    let one_worker = || {
        Event::Due(Claimant {
            workers: 1,
            ..claimant(1)
        })
    };
    job.on(10, one_worker())
        .ends(11, Outcome::SUCCEEDED)
        .on(20, one_worker());
    assert_eq!(
        (second_of(job.current().due), job.current().shard),
        (10, Some((1, 2)))
    );
}

#[test]
fn a_run_id_has_no_negative_part() {
    let read = |text: &str| text.parse::<RunId>().map(|id| id.to_string()).ok();
    let id = "065e1f0a9c3b40-1f9c07d2a4e6b358";
    assert_eq!(read(id).as_deref(), Some(id));
    assert_eq!(
        (read("f06f0--3109999"), read("1-ffffffffffffffff")),
        (None, None)
    );
}

#[test]
fn a_delay_does_not_count_from_an_end_that_came_before_its_last_firing() {
    let job = Job::new("job", Schedule::delay(secs(10)).initial_delay(secs(10)));
    let mut job = Stored::new(job.handler("work").overlap(Overlap::Allow));
    let triggered = job.on(1, request(Asked::Trigger)).due([1]).current();
    let scheduled = job.due([10]).running().last().unwrap().clone();
    job.on(10, finish(&scheduled, Outcome::SUCCEEDED, 10))
        .on(11, finish(&triggered, Outcome::SUCCEEDED, 2));
    assert_eq!(job.next(), Some(20));
}

#[test]
fn a_trouble_does_not_end_before_it_began() {
    let mut job = Stored::new(every_ten().overlap(Overlap::Allow));
    let runs = Vec::from_iter(job.due([10, 20]).running().cloned());
    job.on(25, finish(&runs[0], failure(), 25))
        .on(25, finish(&runs[1], Outcome::SUCCEEDED, 21));
    let trouble = job.all_troubles(25).remove(0);
    assert!(trouble.ended() >= Some(trouble.since()), "{trouble:?}");
}

#[test]
fn a_delay_goes_on_from_a_run_that_was_lost_before_an_unseen_step_back() {
    let job = Job::new("job", Schedule::delay(secs(10)).initial_delay(secs(600)));
    let mut job = Stored::new(job.handler("work"));
    job.due([600]).on(300, Event::Reap(session(1))).due([300]);
    assert_eq!(job.next(), Some(310));
}

#[test]
fn undone_work_that_was_missed_does_not_hide_that_which_failed() {
    let mut job = Stored::new(every_ten().misfire(Misfire::CatchUp));
    job.due([39]).ends(40, failure()).due([90_000]);
    let undone = (job.all_troubles(90_000).into_iter())
        .filter_map(|trouble| Some((trouble.kind(), trouble.undone().first()?.state())));
    assert_eq!(
        Vec::from_iter(undone),
        [
            (TroubleKind::Failed, Failed),
            (TroubleKind::Missed, Skipped)
        ]
    );
}

#[test]
fn undone_work_counts_each_firing_of_a_span() {
    let mut job = Stored::new(every_ten().misfire(Misfire::CatchUp));
    job.due([90_000]);
    let [trouble] = &job.all_troubles(90_000)[..] else {
        panic!("there is not one trouble")
    };
    assert!(trouble.count() > 1);
    assert_eq!(trouble.count(), trouble.undone()[0].firings());
}

#[test]
fn undone_work_beyond_the_list_stays_a_trouble_that_offers_no_run() {
    let mut job = Stored::new(every_ten().misfire(Misfire::CatchUp).catch_up_limit(100));
    for now in [[602; 60].as_slice(), &[1052; 45]].concat() {
        job.due([now]).ends(now, failure());
    }
    let listed = job.all_troubles(1052).remove(0);
    assert_eq!((listed.count(), listed.undone().len()), (105, 100));
    for run in listed.undone() {
        job.on(1052, Event::Dismiss(Some(run.entry.firing())));
    }
    let rest = job.all_troubles(1052).remove(0);
    assert_eq!((rest.kind(), rest.count()), (TroubleKind::Failed, 5));
    assert_eq!(
        (rest.why(), rest.run()),
        (&TroubleCause::UnlistedWork, None)
    );
    assert_eq!(job.on(1053, Event::Dismiss(None)).all_troubles(1053), []);
}
