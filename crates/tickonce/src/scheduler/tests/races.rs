//! Reloads, renames, waits and late outcomes that meet each other.

use super::{Rig, every, on_request, one_shot, secs};
use crate::store::faulty::Fault;
use crate::{ErrorKind, Job, JobLock, Locks, Retry, RunState, Schedule, Subscription, TroubleKind};

fn subscriber(name: &str) -> Job {
    on_request(name).event(Subscription::to("topic"))
}

fn renamed(job: impl Fn(&str) -> Job) -> Job {
    job("new").renamed_from("old")
}

#[tokio::test(start_paused = true)]
async fn an_event_reaches_a_job_that_a_reload_renames_in_the_middle_of_a_run() {
    let rig = Rig::new();
    let (node, client) = (rig.node("0", &[subscriber("old")]).await, rig.client());
    client.trigger_with("old", 20.0).await.unwrap();
    rig.until(2.0).await;
    let jobs = [renamed(subscriber)];
    node.scheduler.redeclare(jobs).await.unwrap();
    rig.until(5.0).await;
    let emitted = client.emit("topic", 0).await.unwrap();
    let triggered = client.trigger("new").await;
    rig.until(30.0).await;
    assert_eq!(rig.seen().len(), 3, "{emitted:?}, {triggered:?}");
}

#[tokio::test(start_paused = true)]
async fn an_event_reaches_a_job_whose_rename_a_reload_takes_back_in_the_middle_of_a_run() {
    let rig = Rig::new();
    let (node, client) = (rig.node("0", &[subscriber("old")]).await, rig.client());
    let jobs = [renamed(subscriber)];
    node.scheduler.redeclare(jobs).await.unwrap();
    rig.until(10.0).await;
    client.trigger_with("new", 20.0).await.unwrap();
    rig.until(12.0).await;
    node.scheduler.redeclare([subscriber("old")]).await.unwrap();
    rig.until(15.0).await;
    let emitted = client.emit("topic", 0).await.unwrap();
    rig.until(40.0).await;
    assert_eq!(rig.seen().len(), 2, "{emitted:?}");
}

#[tokio::test(start_paused = true)]
async fn undone_work_stays_a_trouble_when_a_reload_renames_the_job_in_the_middle_of_a_run() {
    let rig = Rig::new();
    let (node, client) = (rig.node("0", &[on_request("old")]).await, rig.client());
    client.trigger_with("old", -0.1).await.unwrap();
    client.trigger_with("old", 10.0).await.unwrap();
    rig.until(3.0).await;
    assert_eq!(rig.troubles("old").await, [TroubleKind::Failed]);
    let jobs = [renamed(on_request)];
    node.scheduler.redeclare(jobs).await.unwrap();
    rig.until(20.0).await;
    assert_eq!(rig.troubles("new").await, [TroubleKind::Failed]);
}

#[tokio::test(start_paused = true)]
async fn undone_work_is_a_trouble_again_when_a_retired_job_comes_back() {
    let (rig, jobs) = (Rig::new(), [on_request("job")]);
    let node = rig.node("0", &jobs).await;
    rig.client().trigger_with("job", -0.1).await.unwrap();
    rig.until(2.0).await;
    node.scheduler.redeclare([]).await.unwrap();
    rig.until(4.0).await;
    node.scheduler.redeclare(jobs).await.unwrap();
    rig.until(6.0).await;
    assert_eq!(rig.troubles("job").await, [TroubleKind::Failed]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_one_node_dropped_long_ago_is_unattended_when_the_other_dies() {
    let rig = Rig::new();
    let nodes = rig.nodes::<2>(&[every("job", 10_000.0)]).await;
    rig.until(2.0).await;
    nodes[0].scheduler.redeclare([]).await.unwrap();
    rig.until(100.0).await;
    nodes[1].link.set(Fault::Stall);
    rig.until(130.0).await;
    assert!(!rig.status("job").await.is_retired());
    assert_eq!(rig.troubles("job").await, [TroubleKind::Unattended]);
}

#[tokio::test(start_paused = true)]
async fn a_firing_with_a_lost_shard_does_not_succeed_under_the_new_name() {
    let rig = Rig::new();
    let job = |name: &str| one_shot(name, 1.0).shards(2).payload(5.0);
    let (store, link) = rig.server.connect();
    let old = rig.builder(store, "0").workers(1).declare(job("old"));
    let _old = old.start().await.unwrap();
    let jobs = [renamed(job), on_request("next").after(["new"])];
    let _new = rig.node("1", &jobs).await;
    rig.until(2.0).await;
    link.set(Fault::Stall);
    rig.until(40.0).await;
    assert!(rig.states("new").await.contains(&RunState::Lost));
    assert_eq!(
        (rig.dues("next").len(), rig.troubles("new").await),
        (0, vec![TroubleKind::Lost])
    );
}

#[tokio::test(start_paused = true)]
async fn a_replaced_one_shot_runs_once_though_the_old_firing_was_being_refused_its_lock() {
    let rig = Rig::new();
    let locks = Locks::new(rig.server.connect().0);
    let lease = locks.lock("one").acquire().await.unwrap();
    let (node, client) = (rig.node("0", &[]).await, rig.client());
    let job = one_shot("job", 1.0).lock(JobLock::new("one"));
    client.put(job.clone().payload(0.1)).await.unwrap();
    node.link.set(Fault::SlowAcquires(secs(0.6)));
    rig.until(1.3).await;
    assert_eq!(rig.states("job").await, [RunState::Running]);
    client.put(job.payload(0.2)).await.unwrap();
    node.link.set(Fault::None);
    rig.until(5.0).await;
    drop(lease);
    rig.until(15.0).await;
    assert_eq!(rig.seen().len(), 1, "{:?}", rig.seen());
}

#[tokio::test(start_paused = true)]
async fn a_late_interruption_does_not_repeat_work_that_a_person_has_had_repeated() {
    let rig = Rig::new();
    let job = on_request("job").retry(Retry::attempts(3).backoff(secs(1.0)));
    let (nodes, client) = (rig.nodes::<2>(&[job]).await, rig.client());
    let run = client.trigger_with("job", 10.0).await.unwrap();
    rig.until(2.0).await;
    let link = &nodes[rig.last_runner()].link;
    link.set(Fault::Refuse);
    rig.until(15.0).await;
    assert_eq!(rig.troubles("job").await, [TroubleKind::Lost]);
    client.retry(run).await.unwrap();
    rig.until(30.0).await;
    assert_eq!(rig.troubles("job").await, []);
    link.set(Fault::None);
    rig.until(60.0).await;
    assert_eq!(rig.seen().len(), 2, "{:?}", rig.states("job").await);
}

#[tokio::test(start_paused = true)]
async fn a_late_interruption_does_not_repeat_work_that_a_person_has_dismissed() {
    let rig = Rig::new();
    let job = on_request("job").retry(Retry::attempts(3).backoff(secs(1.0)));
    let (nodes, client) = (rig.nodes::<2>(&[job]).await, rig.client());
    let run = client.trigger_with("job", 10.0).await.unwrap();
    rig.until(2.0).await;
    let link = &nodes[rig.last_runner()].link;
    link.set(Fault::Refuse);
    rig.until(15.0).await;
    client.dismiss_run(run).await.unwrap();
    link.set(Fault::None);
    rig.until(45.0).await;
    assert_eq!(rig.seen().len(), 1, "{:?}", rig.states("job").await);
}

#[tokio::test(start_paused = true)]
async fn on_a_store_of_locks_a_one_shot_runs_though_the_node_that_waited_for_it_has_left() {
    let rig = Rig::new();
    let locks = Locks::new(rig.server.connect().0);
    let lease = locks.lock("one").acquire().await.unwrap();
    let job = Job::new("job", Schedule::at(crate::Timestamp::now() + secs(1.0)))
        .handler("work")
        .lock(JobLock::new("one"));
    let mut nodes = Vec::new();
    for (name, fault) in [("0", Fault::None), ("1", Fault::SlowAcquires(secs(0.3)))] {
        let (store, link) = rig.server.connect_as(false);
        let builder = rig.builder(store, name).declare(job.clone());
        nodes.push(builder.start().await.unwrap());
        link.set(fault);
    }
    rig.until(4.0).await;
    nodes[0].shutdown().await.unwrap();
    drop(lease);
    rig.until(20.0).await;
    assert_eq!(rig.seen().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_put_under_the_new_name_before_the_handover_is_refused_or_kept() {
    let rig = Rig::new();
    let old = rig.node("0", &[on_request("old")]).await;
    let _new = rig.node("1", &[renamed(on_request)]).await;
    let put = (rig.client().put(renamed(on_request).timeout(secs(9.0)))).await;
    old.scheduler.shutdown().await.unwrap();
    rig.until(5.0).await;
    let overrides = rig.status("new").await.overrides();
    assert!(put.is_err() || overrides == ["timeout"], "{put:?}");
}

#[tokio::test(start_paused = true)]
async fn a_removal_is_refused_for_a_dependent_that_knows_the_parent_by_its_former_name() {
    let rig = Rig::new();
    let (_node, client) = (rig.node("0", &[]).await, rig.client());
    let child = on_request("child").after(["old"]);
    for job in [on_request("old"), child, renamed(on_request)] {
        client.put(job).await.unwrap();
    }
    rig.until(2.0).await;
    client.trigger("new").await.unwrap();
    rig.until(5.0).await;
    assert_eq!(rig.dues("child").len(), 1);
    let removed = client.remove("new").await.map_err(|error| error.kind());
    assert_eq!(removed, Err(ErrorKind::Conflict));
}

#[tokio::test(start_paused = true)]
async fn a_failed_one_shot_is_still_a_trouble_when_its_short_retention_has_passed() {
    let rig = Rig::new();
    let _node = rig.node("0", &[]).await;
    let job = one_shot("job", 1.0).payload(-0.1).retention(secs(1.0));
    rig.client().put(job).await.unwrap();
    rig.until(5.0).await;
    assert_eq!(rig.seen().len(), 1);
    assert_eq!(rig.troubles("job").await, [TroubleKind::Failed]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_one_node_dropped_long_ago_is_unattended_when_the_other_leaves() {
    let rig = Rig::new();
    let nodes = rig.nodes::<2>(&[every("job", 10_000.0)]).await;
    rig.until(2.0).await;
    nodes[0].scheduler.redeclare([]).await.unwrap();
    rig.until(100.0).await;
    // It drains for some polls, as a node with work in hand does.
    rig.client()
        .put(one_shot("other", 0.0).on(["1"]).payload(3.0))
        .await
        .unwrap();
    rig.until(101.0).await;
    nodes[1].scheduler.shutdown().await.unwrap();
    rig.until(130.0).await;
    assert!(!rig.status("job").await.is_retired());
    assert_eq!(rig.troubles("job").await, [TroubleKind::Unattended]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_stands_by_fires_once_it_is_declared_beside_the_other_with_no_former_name() {
    let (rig, job) = (Rig::new(), |name: &str| every(name, 10.0));
    let _old = rig.node("0", &[job("old")]).await;
    let new = rig.node("1", &[renamed(job)]).await;
    rig.until(5.0).await;
    let jobs = [job("old"), job("new")];
    new.scheduler.redeclare(jobs).await.unwrap();
    rig.until(100.0).await;
    assert_eq!(rig.status("new").await.stands_by_for(), None);
    assert!(!rig.dues("new").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_late_success_is_recorded_though_the_job_has_been_renamed_since() {
    let rig = Rig::new();
    let job = |name: &str| one_shot(name, 1.0).payload(30.0).carry_on(true);
    let old = rig.node("0", &[job("old")]).await;
    let jobs = [renamed(job), on_request("next").after(["new"])];
    let _new = rig.node("1", &jobs).await;
    rig.until(2.0).await;
    old.link.set(Fault::Refuse);
    rig.until(20.0).await;
    old.link.set(Fault::None);
    rig.until(40.0).await;
    old.scheduler.shutdown().await.unwrap();
    rig.until(50.0).await;
    assert_eq!(rig.states("new").await, [RunState::Succeeded]);
    // The firing is not the new record's to complete, so a person is still told of it.
    assert_eq!(
        (rig.dues("next"), rig.troubles("new").await),
        (vec![], vec![TroubleKind::Lost])
    );
}
