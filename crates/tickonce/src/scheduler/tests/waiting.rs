//! Work that no other firing does waits its turn, and its failure is not forgotten.

use super::{Rig, every, one_shot, secs};
use crate::{JobLock, Lane, Locks, Retry, RunState, SchedulerBuilder, Subscription, TroubleKind};
use RunState::{Failed, Pending, Skipped, Succeeded};

#[tokio::test(start_paused = true)]
async fn one_shots_with_one_lock_all_run_in_turn_and_hold_no_worker_meanwhile() {
    for lane in [None, Some("wide")] {
        let rig = Rig::new();
        let job = |n: u8| {
            one_shot(&n.to_string(), 1.0)
                .payload(2.0)
                .lock(JobLock::new("one"))
        };
        let jobs = (0..5)
            .map(job)
            .map(|job| lane.into_iter().fold(job, |job, lane| job.lane(lane)));
        let builder = rig
            .builder(rig.server.connect().0, "0")
            .workers(2)
            .lane(Lane::cluster("wide", 5));
        let builder = jobs
            .chain([one_shot("other", 2.0)])
            .fold(builder, SchedulerBuilder::declare);
        let _node = builder.start().await.unwrap();
        rig.until(12.0).await;
        let (other, locked): (Vec<_>, Vec<_>) =
            rig.seen().into_iter().partition(|run| run.job == "other");
        assert!(other[0].began < 2.1, "{other:?}");
        assert!(
            locked.len() == 5
                && locked
                    .windows(2)
                    .all(|two| two[0].ended.unwrap() <= two[1].began),
            "{locked:?}"
        );
        for n in 0..5 {
            assert_eq!(rig.states(&n.to_string()).await, [Succeeded]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_recurring_firing_waits_only_as_long_as_it_is_told_and_a_long_wait_is_a_trouble() {
    let (rig, lock) = (Rig::new(), JobLock::new("one"));
    let lease = Locks::new(rig.server.connect().0)
        .lock("one")
        .acquire()
        .await
        .unwrap();
    let jobs = [
        every("none", 100.0).lock(lock.clone()),
        every("short", 100.0).lock(lock.clone().wait(secs(5.0))),
        every("long", 100.0).lock(lock.clone().wait(secs(50.0))),
        every("done", 100.0).lock(lock.clone().at_least(secs(1.0))),
        one_shot("once", 0.0).lock(lock),
    ];
    let _node = rig.node("0", &jobs).await;
    let expected = [
        (Skipped, true),
        (Skipped, true),
        (Pending, false),
        (Skipped, false),
        (Pending, true),
    ];
    rig.until(4.0).await;
    assert_eq!(
        (rig.states("short").await, rig.troubles("none").await),
        (vec![Pending], vec![])
    );
    rig.until(20.0).await;
    for (job, (state, is_trouble)) in jobs.iter().zip(expected) {
        let troubles = Vec::from_iter(is_trouble.then_some(TroubleKind::LockBusy));
        assert_eq!(
            (rig.states(job.name()).await, rig.troubles(job.name()).await),
            (vec![state], troubles)
        );
    }
    drop(lease);
    rig.until(22.0).await;
    assert_eq!(
        [rig.states("long").await, rig.states("once").await],
        [[Succeeded]; 2]
    );
}

#[tokio::test(start_paused = true)]
async fn a_retry_is_not_refused_the_lock_that_its_own_attempt_keeps() {
    let rig = Rig::new();
    let job = one_shot("job", 0.0)
        .payload(-0.1)
        .lock(JobLock::new("one").at_least(secs(30.0)));
    let _node = rig
        .node("0", &[job.retry(Retry::attempts(2).backoff(secs(1.0)))])
        .await;
    rig.until(40.0).await;
    assert_eq!(rig.states("job").await, [Failed, Failed]);
}

#[tokio::test(start_paused = true)]
async fn on_a_store_of_locks_a_one_shot_that_has_waited_still_runs_once() {
    let rig = Rig::new();
    let lease = Locks::new(rig.server.connect().0)
        .lock("one")
        .acquire()
        .await
        .unwrap();
    let due = crate::Timestamp::now() + secs(1.0);
    let job = crate::Job::new("job", crate::Schedule::at(due))
        .handler("work")
        .lock(JobLock::new("one"));
    let mut nodes = Vec::new();
    for name in ["0", "1"] {
        let builder = rig.builder(rig.server.connect_as(false).0, name);
        nodes.push(builder.declare(job.clone()).start().await.unwrap());
    }
    rig.until(5.0).await;
    drop(lease);
    rig.until(10.0).await;
    assert_eq!(rig.seen().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_failed_event_stays_a_trouble_until_it_is_repeated_or_dismissed() {
    let rig = Rig::new();
    let job = every("job", 2.0).event(Subscription::to("topic"));
    let (_node, client) = (rig.node("0", &[job.timeout(secs(1.0))]).await, rig.client());
    for payload in [3.0, -0.1, 0.1] {
        assert_eq!(client.emit("topic", payload).await.unwrap().runs().len(), 1);
    }
    rig.until(400.0).await;
    let undone = async || {
        let troubles = rig.status("job").await.troubles();
        Vec::from_iter(
            troubles
                .iter()
                .flat_map(|trouble| trouble.undone())
                .map(|run| run.id()),
        )
    };
    let [slow, failing] = undone().await[..] else {
        panic!("two are undone")
    };
    assert_eq!(rig.troubles("job").await, [TroubleKind::Failed]);

    client
        .edit("job", |job| Ok(job.timeout(secs(9.0))))
        .await
        .unwrap();
    client.retry(slow).await.unwrap();
    rig.until(410.0).await;
    assert_eq!(undone().await, [failing]);
    client.dismiss_run(failing).await.unwrap();
    assert_eq!(rig.troubles("job").await, []);
}

#[tokio::test(start_paused = true)]
async fn one_failure_within_a_backfill_stays_until_that_time_is_filled_in() {
    let rig = Rig::new();
    let (client, bad) = (rig.client(), rig.start - secs(200.0));
    let fixed = rig.origin + secs(10.0);
    let builder =
        rig.builder(rig.server.connect().0, "0")
            .job(every("job", 100.0), move |cx| async move {
                match cx.due() == bad && tokio::time::Instant::now() < fixed {
                    true => Err("no data".into()),
                    false => Ok(()),
                }
            });
    let _node = builder.start().await.unwrap();
    client
        .backfill("job", rig.start - secs(300.0), rig.start - secs(100.0))
        .await
        .unwrap();
    rig.until(150.0).await;
    assert_eq!(rig.status("job").await.troubles()[0].undone()[0].due(), bad);
    client.backfill("job", bad, bad).await.unwrap();
    rig.until(152.0).await;
    assert_eq!(rig.troubles("job").await, []);
}

#[tokio::test(start_paused = true)]
async fn a_scheduled_firing_is_not_skipped_for_the_run_of_an_event() {
    let rig = Rig::new();
    let (_node, client) = (rig.node("0", &[every("job", 10.0)]).await, rig.client());
    rig.until(8.0).await;
    client.trigger_with("job", 5.0).await.unwrap();
    rig.until(15.0).await;
    assert_eq!(rig.states("job").await, [Succeeded; 3]);
}
