//! Jobs that run at each node's start.

use super::*;
use crate::store::faulty::Fault;
use crate::{ErrorKind, Retry};
use RunState::{Skipped, Succeeded};

fn at_start(name: &str) -> Job {
    Job::new(name, Schedule::cron("@reboot").unwrap())
}

fn runners(rig: &Rig) -> Vec<String> {
    rig.seen().into_iter().map(|run| run.node).collect()
}

#[tokio::test(start_paused = true)]
async fn each_start_has_one_run_on_its_own_node_even_beside_the_others() {
    let rig = Rig::new();
    let jobs = [at_start("job").payload(20.0)];
    let nodes = rig.nodes::<3>(&jobs).await;
    rig.until(30.0).await;
    assert!(rig.seen().iter().all(|run| run.began < 1.0));
    nodes[1].scheduler.shutdown().await.unwrap();
    let _again = rig.node("1", &jobs).await;
    rig.until(100.0).await;
    assert_eq!(runners(&rig), ["0", "1", "2", "1"]);
    assert_eq!(rig.states("job").await, [Succeeded; 4]);
}

#[tokio::test(start_paused = true)]
async fn neither_a_reload_nor_a_regained_lease_is_a_start() {
    let rig = Rig::new();
    let node = rig.node("0", &[at_start("job")]).await;
    rig.until(5.0).await;
    let changed = [at_start("job").payload(1.0), at_start("added")];
    let changed = changed.map(|job| job.handler("work"));
    node.scheduler.redeclare(changed).await.unwrap();
    rig.until(10.0).await;
    node.link.set(Fault::Refuse);
    rig.until(30.0).await;
    node.link.set(Fault::None);
    rig.until(60.0).await;
    assert_eq!(runners(&rig), ["0"]);
    rig.client().trigger("added").await.unwrap();
    rig.until(65.0).await;
    assert_eq!(rig.states("added").await, [Succeeded]);
}

#[tokio::test(start_paused = true)]
async fn a_commit_in_doubt_still_gives_one_run() {
    let delays = [0.001, 0.2, 3.0].map(|delay| Fault::DelayCommit(secs(delay)));
    for fault in delays
        .into_iter()
        .chain([1, 2, 3].map(Fault::LoseCommitReplies))
    {
        let rig = Rig::new();
        let (store, link) = rig.server.connect();
        link.set(fault);
        let builder = rig.builder(store, "0");
        let _node = builder
            .declare(at_start("job").handler("work"))
            .start()
            .await
            .unwrap();
        rig.until(30.0).await;
        assert_eq!(runners(&rig), ["0"], "{fault:?}");
        assert_eq!(rig.states("job").await, [Succeeded], "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_declaration_runs_at_once_while_the_old_one_holds() {
    let rig = Rig::new();
    let _old = rig.node("0", &[at_start("job")]).await;
    rig.until(5.0).await;
    let _new = rig.node("1", &[at_start("job").payload(2.0)]).await;
    rig.until(30.0).await;
    assert_eq!(runners(&rig), ["0", "1"]);
    assert!(
        rig.seen()[1]
            .ended
            .is_some_and(|ended| (7.0..8.0).contains(&ended))
    );
}

#[tokio::test(start_paused = true)]
async fn a_pause_is_recorded_and_other_places_are_left_alone() {
    let rig = Rig::new();
    let jobs = [
        at_start("paused").paused(true),
        at_start("placed").on(["1"]),
    ];
    let _nodes = rig.nodes::<2>(&jobs).await;
    rig.until(5.0).await;
    rig.client().resume("paused").await.unwrap();
    rig.until(30.0).await;
    assert_eq!(rig.states("paused").await, [Skipped; 2]);
    assert_eq!(runners(&rig), ["1"]);
}

#[tokio::test(start_paused = true)]
async fn it_runs_on_each_node_of_a_store_that_holds_locks_only() {
    let rig = Rig::new();
    let job = at_start("job").retry(Retry::attempts(2)).handler("work");
    let mut nodes = Vec::new();
    for name in ["0", "1"] {
        let builder = rig.builder(rig.server.connect_as(false).0, name);
        nodes.push(builder.declare(job.clone()).start().await.unwrap());
        tokio::time::sleep(secs(1.0)).await;
    }
    rig.until(30.0).await;
    assert_eq!(runners(&rig), ["0", "1"]);
}

#[tokio::test(start_paused = true)]
async fn a_client_cannot_put_one_that_no_node_would_start_with() {
    let client = Rig::new().client();
    let put = client.put(at_start("job").handler("work")).await;
    assert_eq!(put.unwrap_err().kind(), ErrorKind::Invalid);
    client
        .put(each_second("job").handler("work"))
        .await
        .unwrap();
    let schedule = at_start("job").schedule().clone();
    let edit = client.edit("job", |job| Ok(job.reschedule(schedule.clone())));
    assert_eq!(edit.await.unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test(start_paused = true)]
async fn an_old_node_does_not_give_up_the_waiting_run_of_one_with_a_new_declaration() {
    let rig = Rig::new();
    let job = at_start("job").jitter(secs(100.0));
    let _old = rig.node("0", std::slice::from_ref(&job)).await;
    rig.until(110.0).await;
    let new = rig.node("1", &[job.payload(2.0)]).await;
    // Both look at the run every so often. This has the old one come first.
    rig.until(112.0).await;
    new.link.set(Fault::Refuse);
    rig.until(114.0).await;
    new.link.set(Fault::None);
    rig.until(220.0).await;
    assert_eq!(rig.states("job").await, [Succeeded; 2]);
    assert_eq!(runners(&rig), ["0", "1"]);
    assert!(rig.seen()[1].began > 115.0, "it never had to wait");
}

#[tokio::test(start_paused = true)]
async fn a_node_that_gives_the_job_another_schedule_does_not_run_it_at_its_start() {
    let rig = Rig::new();
    let _old = rig.node("0", &[at_start("job")]).await;
    rig.until(5.0).await;
    let _new = rig
        .node("1", &[Job::new("job", Schedule::on_demand())])
        .await;
    rig.until(30.0).await;
    assert_eq!(runners(&rig), ["0"]);
    assert_eq!(rig.states("job").await, [Succeeded]);
}
