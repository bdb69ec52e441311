//! Jobs that take a lock, and stores that hold locks only.

use std::sync::mpsc;

use tickonce_testkit::eventually;

use super::*;
use crate::TroubleKind;
use crate::lock::{Lease, Plan};
use crate::store::faulty::Fault;
use crate::{ErrorKind, JobLock, Locks, Misfire, Overlap};
use RunState::{Cancelled, Failed, Interrupted, Running, Skipped, Succeeded};

fn locked(seconds: f64) -> Job {
    Job::new("job", Schedule::every(secs(seconds))).lock(JobLock::new("x"))
}

#[tokio::test(start_paused = true)]
async fn a_run_holds_its_lock_and_is_skipped_when_that_is_busy() {
    let rig = Rig::new();
    let lock = Locks::new(rig.server.connect().0).lock("x");
    let _node = rig.node("0", &[locked(10.0).payload(3.0)]).await;
    rig.until(1.0).await;
    let lease = lock.acquire().await.unwrap();
    assert!(rig.seen()[0].ended.is_some());
    rig.until(15.0).await;
    drop(lease);
    rig.until(25.0).await;
    assert_eq!(rig.states("job").await, [Succeeded, Skipped, Succeeded]);
    let skipped = rig.history("job").await.remove(1);
    assert_eq!(
        (skipped.reason(), skipped.started()),
        (Some("lock \"x\" is busy"), None)
    );
}

#[tokio::test(start_paused = true)]
async fn the_run_that_replaces_another_finds_its_lock_free() {
    let rig = Rig::new();
    let node = rig
        .node("0", &[locked(10.0).payload(99.0).overlap(Overlap::Replace)])
        .await;
    node.link.set(Fault::SlowReplies(secs(0.1)));
    rig.until(25.0).await;
    assert_eq!(rig.states("job").await, [Cancelled, Cancelled, Running]);
}

#[tokio::test(start_paused = true)]
async fn a_run_stops_when_its_lock_is_lost_on_another_store() {
    let rig = Rig::new();
    let (locks, link) = Server::at(rig.start).connect();
    let node = rig.builder(rig.server.connect().0, "0").locks(locks);
    let node = node.declare(locked(40.0).payload(99.0).handler("work"));
    let _node = node.start().await.unwrap();
    rig.until(1.0).await;
    link.set(Fault::Refuse);
    rig.until(45.0).await;
    assert_eq!(
        rig.seen().iter().map(|run| run.ended).collect::<Vec<_>>(),
        [Some(24.0)]
    );
    assert_eq!(rig.states("job").await, [Interrupted, Failed]);
    let history = rig.history("job").await;
    let reason = history[0].reason().unwrap().to_owned();
    assert!(
        reason.starts_with("its lock was lost: renewals were blocked or failed"),
        "{reason}"
    );
    assert!(
        history[1]
            .reason()
            .unwrap()
            .starts_with("not started: lock \"x\": store")
    );
}

#[tokio::test(start_paused = true)]
async fn a_run_whose_lock_reaches_at_most_says_so() {
    let rig = Rig::new();
    let job = locked(40.0).lock(JobLock::new("x").at_most(secs(5.0)));
    let _node = rig.node("0", &[job.payload(99.0)]).await;
    rig.until(10.0).await;
    assert_eq!(rig.states("job").await, [Interrupted]);
    assert_eq!(
        rig.history("job").await[0].reason(),
        Some("its lock reached at_most")
    );
}

#[tokio::test]
async fn a_blocking_run_that_is_told_to_stop_keeps_its_lock_until_it_has() {
    let store = Store::memory();
    let (release, gate) = mpsc::channel::<()>();
    let gate = Mutex::new(gate);
    let scheduler = Scheduler::builder(store.clone()).start().await.unwrap();
    let (started, running) = tokio::sync::watch::channel(false);
    let job = scheduler.add_blocking(locked(99.0), move |_| {
        started.send_replace(true);
        gate.lock().unwrap().recv().ok();
        Ok(())
    });
    let job = job.await.unwrap();
    eventually("the start", async || running.borrow().then_some(())).await;
    job.interrupt().await;
    tokio::time::sleep(secs(0.05)).await;
    let lock = Locks::new(store).lock("x");
    assert!(lock.try_acquire().await.unwrap().is_none());
    drop(release);
    job.outcome().await.unwrap();
    assert!(lock.try_acquire().await.unwrap().is_some());
}

async fn lock_only_node(rig: &Rig, name: &str, job: Job) -> crate::Result<Node> {
    let (store, link) = rig.server.connect_as(false);
    let scheduler = rig.builder(store, name).declare(job.handler("work"));
    let scheduler = scheduler.start().await?;
    Ok(Node { scheduler, link })
}

/// On virtual time each new node's wall clock is behind the earlier ones', by the time between their starts.
#[tokio::test(start_paused = true)]
async fn with_locks_only_a_firing_runs_once_whatever_the_clocks_say() {
    let rig = Rig::new();
    let mut nodes = Vec::new();
    for (name, start) in [("0", 0.0), ("1", 0.37), ("2", 5.81)] {
        rig.until(start).await;
        let job = Job::new("job", Schedule::every(secs(2.0))).payload(0.1);
        nodes.push(lock_only_node(&rig, name, job).await.unwrap());
    }
    rig.until(11.0).await;
    drop(nodes.remove(0));
    rig.until(21.0).await;
    drop(nodes.remove(0));
    rig.until(41.0).await;

    let seen = rig.seen();
    assert!(seen.len() >= 17 && seen.last().unwrap().node == "2");
    assert_eq!(seen[0].due.as_millisecond() % 2000, 0);
    for pair in seen.windows(2) {
        assert_eq!(pair[1].due, pair[0].due + secs(2.0));
        assert!(pair[1].token > pair[0].token);
    }
}

#[tokio::test(start_paused = true)]
async fn with_locks_only_a_cut_off_run_stops_before_the_next_starts() {
    let rig = Rig::new();
    let mut nodes = Vec::new();
    for name in ["0", "1"] {
        let job = each_second("job").payload(999.0);
        nodes.push(lock_only_node(&rig, name, job).await.unwrap());
    }
    rig.until(20.0).await;
    nodes[rig.last_runner()].link.set(Fault::Stall);
    rig.until(27.1).await;
    let [first, second] = &rig.seen()[..] else {
        panic!("{:?}", rig.seen());
    };
    assert!(first.ended.unwrap() < second.began && first.token < second.token);
}

/// What a node that starts does about an hourly job that last fired so many minutes before the last full hour.
async fn after_downtime(job: Job, minutes: i64, still_runs: bool) -> (Vec<i64>, Vec<TroubleKind>) {
    const MINUTE: i64 = 60_000;
    // Such a node goes by the real clock, and the hour must not end meanwhile.
    let hour = tickonce_testkit::wait_until("the middle of an hour", || {
        let now = Timestamp::now().as_millisecond();
        let past = now % (60 * MINUTE);
        (1000..60 * MINUTE - 5000)
            .contains(&past)
            .then_some(now - past)
    });
    let rig = Rig::new();
    let (store, plan) = (rig.server.connect().0, Plan::renewed(secs(6.0), 3));
    let last = Lease::try_acquire(
        &store,
        "job/job".into(),
        plan,
        Some(hour - minutes * MINUTE),
    );
    let mut last = last.await.unwrap().ok();
    if let Some(last) = last.take_if(|_| !still_runs) {
        last.release().await.unwrap();
    }
    let node = lock_only_node(&rig, "0", job.misfire_after(secs(0.001)))
        .await
        .unwrap();
    rig.until(0.01).await;
    let status = &Client::new(node.scheduler.store().clone())
        .jobs(&Default::default())
        .await
        .unwrap()[0];
    let minutes_before = |run: &super::Seen| (hour - run.due.as_millisecond()) / MINUTE;
    (
        rig.seen().iter().map(minutes_before).collect(),
        status.troubles().iter().map(|one| one.kind()).collect(),
    )
}

#[tokio::test(start_paused = true)]
async fn with_locks_only_what_fell_due_while_no_node_was_up_is_done_or_told() {
    let cron = Schedule::cron("0 * * * *").unwrap();
    for schedule in [cron, Schedule::every(secs(3600.0))] {
        let job = || Job::new("job", schedule.clone());
        let missed = vec![TroubleKind::Missed];
        assert_eq!(after_downtime(job(), 0, false).await, (vec![], vec![]));
        assert_eq!(after_downtime(job(), 60, false).await, (vec![0], vec![]));
        assert_eq!(
            after_downtime(job(), 180, false).await,
            (vec![0], missed.clone())
        );
        let skips = job().misfire(Misfire::Skip);
        assert_eq!(after_downtime(skips, 60, false).await, (vec![], missed));
        let renamed = Job::new("new", schedule.clone()).renamed_from("job");
        assert_eq!(after_downtime(renamed, 60, false).await.0, [0]);
        // Under another schedule, and in a long run.
        assert_eq!(after_downtime(job(), 90, false).await, (vec![], vec![]));
        assert_eq!(after_downtime(job(), 180, true).await, (vec![], vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn with_locks_only_a_trigger_does_not_pass_for_the_last_firing() {
    let rig = Rig::new();
    let job = Job::new("job", Schedule::cron("0 0 29 2 *").unwrap());
    let node = lock_only_node(&rig, "0", job).await.unwrap();
    let client = Client::new(node.scheduler.store().clone());
    client.trigger("job").await.unwrap();
    rig.until(1.0).await;
    let marks = rig
        .server
        .connect()
        .0
        .locks()
        .marks(&["job/job".into()])
        .await;
    assert_eq!((rig.seen().len(), marks.unwrap()), (1, vec![None]));
}

/// The one firing of a job whose first request for its lock is granted, and never answered.
async fn firing_whose_grant_is_unheard(expires: bool) -> (usize, Run) {
    let rig = Rig::new();
    let (store, link) = rig.server.connect_as(false);
    let job = Job::new("job", Schedule::at(Timestamp::now())).handler("work");
    let node = rig.builder(store, "0").declare(job);
    let mut feed = node.feed();
    link.set(Fault::SlowReplies(secs(99.0)));
    let _node = node.start().await.unwrap();
    rig.until(7.0).await;
    if expires {
        // As on ZooKeeper and etcd, where nothing is left of an expired grant but its mark.
        let store = rig.server.connect().0;
        store.locks().clear("job/job").await.unwrap();
    }
    link.set(Fault::None);
    loop {
        let run = feed.next().await.unwrap();
        if run.state().is_final() {
            return (rig.seen().len(), run);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_locks_only_a_firing_whose_grant_is_unheard_still_runs() {
    let (starts, run) = firing_whose_grant_is_unheard(false).await;
    assert_eq!((starts, run.state()), (1, Succeeded));
}

#[tokio::test(start_paused = true)]
async fn with_locks_only_a_firing_whose_grant_expires_unheard_is_reported() {
    let (starts, run) = firing_whose_grant_is_unheard(true).await;
    assert_eq!((starts, run.state()), (0, Failed));
    assert!(run.reason().unwrap().contains("perhaps on no other node"));
}

#[tokio::test(start_paused = true)]
async fn with_locks_only_what_needs_shared_state_is_refused() {
    let rig = Rig::new();
    for job in [
        Job::new("job", Schedule::delay(secs(1.0))),
        Job::new("job", Schedule::once_after(secs(1.0))),
        each_second("job").overlap(Overlap::Queue),
        each_second("job").misfire(Misfire::CatchUp),
    ] {
        let error = lock_only_node(&rig, "0", job).await.err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains("holds locks only"), "{error}");
    }
    let client = Client::new(rig.server.connect_as(false).0);
    assert_eq!(
        client.jobs(&Default::default()).await.unwrap_err().kind(),
        ErrorKind::Invalid
    );
}
