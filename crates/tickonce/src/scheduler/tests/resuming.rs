//! Handlers whose work goes on elsewhere: resumed runs, late splits and reported outcomes.

use super::*;
use crate::store::faulty::Fault;
use crate::{JobError, Lane, Overlap, Retry, RunContext, WhenFull};
use RunState::{Cancelled, Lost, Pending, Running, Skipped, Succeeded, TimedOut};

type Calls = Arc<Mutex<Vec<String>>>;

fn once() -> Job {
    Job::new("job", Schedule::once_after(secs(1.0))).handler("far")
}

/// A node that watches work which ends 60 s into the test.
async fn watcher(rig: &Rig, name: &str, job: &Job, calls: &Calls) -> Node {
    let (calls, end) = (calls.clone(), rig.origin + secs(60.0));
    let watch = move |cx: RunContext| {
        let calls = calls.clone();
        async move {
            let ending = tokio::select! {
                biased;
                () = tokio::time::sleep_until(end) => "done",
                () = cx.cancelled() => if cx.is_handed_over() { "left" } else { "stopped" },
            };
            (calls.lock().unwrap()).push(format!("{} {ending}", cx.node()));
            (ending == "done")
                .then_some(())
                .ok_or(JobError::new(ending))
        }
    };
    let (store, link) = rig.server.connect();
    let builder = rig.builder(store, name).handler("far", watch);
    let builder = builder.resumable("far").declare(job.clone());
    let scheduler = builder.start().await.unwrap();
    Node { scheduler, link }
}

#[tokio::test(start_paused = true)]
async fn a_resumable_run_outlives_a_shutdown_and_a_dead_node_and_keeps_its_overlap_slot() {
    let (rig, calls) = (Rig::new(), Calls::default());
    let job = Job::new("job", Schedule::cron("1/20 * * * * *").unwrap()).handler("far");
    let a = watcher(&rig, "a", &job, &calls).await;
    rig.until(5.0).await;
    let first = rig.history("job").await.remove(0);
    a.scheduler.shutdown_now().await.unwrap();
    assert_eq!(rig.states("job").await, [Pending]);

    let b = watcher(&rig, "b", &job, &calls).await;
    rig.until(10.0).await;
    let _c = watcher(&rig, "c", &job, &calls).await;
    b.link.set(Fault::Stall);
    rig.until(60.5).await;
    assert_eq!(*calls.lock().unwrap(), ["a left", "b left", "c done"]);
    assert_eq!(rig.states("job").await, [Succeeded, Skipped, Skipped]);
    let run = rig.history("job").await.remove(0);
    assert_eq!(
        (run.id(), run.attempt(), run.started()),
        (first.id(), 1, first.started())
    );
    assert!(run.token() > first.token());
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_stopped_between_nodes_is_stopped_by_its_handler() {
    let every = Job::new("job", Schedule::cron("1/20 * * * * *").unwrap()).handler("far");
    for (job, cancel, state) in [
        (once(), true, Cancelled),
        (every.overlap(Overlap::Replace), false, Cancelled),
        (once().timeout(secs(22.0)), false, TimedOut),
        (once().deadline(secs(10.0)), false, TimedOut),
    ] {
        let (rig, calls) = (Rig::new(), Calls::default());
        let a = watcher(&rig, "a", &job, &calls).await;
        rig.until(5.0).await;
        a.scheduler.shutdown_now().await.unwrap();
        if cancel {
            let run = rig.history("job").await[0].id();
            assert!(rig.client().cancel(run).await.unwrap());
        }
        rig.until(21.5).await;
        let _b = watcher(&rig, "b", &job, &calls).await;
        rig.until(24.0).await;
        assert_eq!(*calls.lock().unwrap(), ["a left", "b stopped"], "{job:?}");
        assert_eq!(rig.states("job").await[0], state);
    }
}

#[tokio::test(start_paused = true)]
async fn work_that_ended_in_time_has_succeeded_though_it_is_seen_too_late() {
    let (rig, calls, job) = (Rig::new(), Calls::default(), once().timeout(secs(70.0)));
    let a = watcher(&rig, "a", &job, &calls).await;
    rig.until(5.0).await;
    a.scheduler.shutdown_now().await.unwrap();
    rig.until(80.0).await;
    let cancelled = async |cx: RunContext| {
        cx.cancelled().await;
        Ok(())
    };
    let b = rig
        .builder(rig.server.connect().0, "b")
        .handler("far", cancelled);
    let _b = b.resumable("far").declare(job).start().await.unwrap();
    rig.until(82.0).await;
    assert_eq!(rig.states("job").await, [Succeeded]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_tied_to_its_node_is_not_resumed() {
    let (rig, calls) = (Rig::new(), Calls::default());
    let a = watcher(&rig, "a", &once().every_node(true), &calls).await;
    rig.until(5.0).await;
    assert_eq!(rig.states("job").await, [Running]);
    a.scheduler.shutdown_now().await.unwrap();
    assert_eq!(*calls.lock().unwrap(), ["a stopped"]);
    assert_eq!(rig.states("job").await, [RunState::Interrupted]);
}

#[tokio::test(start_paused = true)]
async fn a_handler_splits_its_firing_once_and_each_shard_ends_as_it_says() {
    let rig = Rig::new();
    let split = async |cx: RunContext| {
        cx.split(3 + cx.attempt() - 1);
        assert_eq!(cx.shards(), 3);
        match (cx.shard(), cx.attempt()) {
            (0, 1) => Err(JobError::timed_out("over there")),
            (2, _) => Err(JobError::lost("no word")),
            _ => Ok(()),
        }
    };
    let (store, link) = rig.server.connect();
    let builder = rig.builder(store, "a").handler("far", split);
    let job = once().retry(Retry::attempts(2).backoff(secs(1.0)));
    let _node = builder.declare(job).start().await.unwrap();
    rig.until(0.9).await;
    link.set(Fault::LoseCommitReplies(2));
    rig.until(10.0).await;
    let runs = rig.history("job").await;
    let mut runs = Vec::from_iter(
        runs.iter()
            .map(|run| (run.shard(), run.attempt(), run.state())),
    );
    runs.sort_by_key(|run| (run.0, run.1));
    assert_eq!(
        runs,
        [
            (0, 1, TimedOut),
            (0, 2, Succeeded),
            (1, 1, Succeeded),
            (2, 1, Lost)
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_full_lane_does_not_turn_away_a_run_that_has_begun() {
    let rig = Rig::new();
    let end = rig.origin + secs(60.0);
    let watch = move |cx: RunContext| async move {
        tokio::select! {
            () = tokio::time::sleep_until(end) => Ok(()),
            () = cx.cancelled() => Err(JobError::new("left")),
        }
    };
    let job = |name| {
        Job::new(name, Schedule::once_after(secs(1.0)))
            .handler("far")
            .lane("lane")
    };
    let node = |name, limit| {
        let lane = Lane::node("lane", limit)
            .queue(0)
            .when_full(WhenFull::DropOldest);
        let builder = rig.builder(rig.server.connect().0, name).lane(lane);
        let builder = builder.handler("far", watch).resumable("far");
        builder.declare(job("one")).declare(job("two")).start()
    };
    let a = node("a", 2).await.unwrap();
    rig.until(5.0).await;
    a.shutdown_now().await.unwrap();
    let _b = node("b", 1).await.unwrap();
    rig.until(65.0).await;
    assert_eq!(rig.states("one").await, [Succeeded]);
    assert_eq!(rig.states("two").await, [Succeeded]);
}
