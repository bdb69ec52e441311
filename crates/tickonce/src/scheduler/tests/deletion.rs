//! What a removed job leaves behind.

use super::*;
use crate::store::Kind;
use crate::store::faulty::Fault;
use crate::{ErrorKind, JobFilter};

fn once(name: &str, after: f64) -> Job {
    Job::new(name, Schedule::once_after(secs(after))).handler("work")
}

async fn records(rig: &Rig) -> usize {
    let heads = rig.server.jobs().heads(Kind::Job, "", 1000).await;
    heads.unwrap().len()
}

#[tokio::test(start_paused = true)]
async fn a_late_copy_of_its_creation_does_not_bring_a_job_back() {
    let rig = Rig::new();
    let _node = rig.node("0", &[]).await;
    let (store, link) = rig.server.connect();
    link.set(Fault::EchoCommit(secs(200.0)));
    let client = Client::new(store);
    client.put(once("job", 1.0)).await.unwrap();
    rig.until(5.0).await;
    client.remove("job").await.unwrap();
    rig.until(250.0).await;
    assert_eq!(rig.dues("job"), [1]);
    assert!(client.job("job").await.unwrap().is_none());

    assert_eq!(records(&rig).await, 1);
    rig.until(306.0).await;
    assert_eq!(records(&rig).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_removed_job_is_in_no_listing_and_is_nobodys_parent() {
    let rig = Rig::new();
    let client = rig.client();
    for n in 0..250 {
        let name = format!("{n:03}");
        client.put(once(&name, 9.0)).await.unwrap();
        if n % 110 != 109 {
            client.remove(&name).await.unwrap();
        }
    }
    let page = client.jobs(&JobFilter::new().limit(2)).await.unwrap();
    let names: Vec<&str> = page.iter().map(|job| job.job().name()).collect();
    assert_eq!(names, ["109", "219"]);
    assert_eq!(client.census().await.unwrap().jobs(), 2);
    assert_eq!(client.soonest(Timestamp::MAX, 9).await.unwrap().len(), 2);

    let paused = client.pause("000").await;
    assert_eq!(paused.unwrap_err().kind(), ErrorKind::NotFound);
    let child = Job::new("child", Schedule::on_demand()).after(["000"]);
    let child = client.put(child.handler("work")).await;
    assert_eq!(child.unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test(start_paused = true)]
async fn neither_tombstones_nor_dependents_hide_the_job_that_is_due_next() {
    let client = Rig::new().client();
    client.put(once("kept", 900.0)).await.unwrap();
    for name in (0..1100).map(|n| n.to_string()) {
        client.put(once(&name, 9.0)).await.unwrap();
        client.remove(&name).await.unwrap();
        let child = Job::new(format!("child {name}"), Schedule::on_demand()).after(["kept"]);
        client.put(child.handler("work")).await.unwrap();
    }
    let next = client.soonest(Timestamp::MAX, 9).await.unwrap();
    assert_eq!(next[0].job().name(), "kept");
}

#[tokio::test(start_paused = true)]
async fn a_job_that_takes_a_removed_ones_name_starts_afresh_and_stays() {
    let rig = Rig::new();
    let client = rig.client();
    for name in ["put", "declared"] {
        client.put(once(name, 1.0)).await.unwrap();
        client.remove(name).await.unwrap();
    }
    client.add(once("put", 400.0)).await.unwrap();
    let _node = rig.node("0", &[once("declared", 401.0)]).await;
    rig.until(410.0).await;
    assert_eq!(
        (rig.dues("put"), rig.dues("declared")),
        (vec![400], vec![401])
    );
}

#[tokio::test(start_paused = true)]
async fn an_added_job_that_was_deleted_behind_the_nodes_back_is_there_a_lease_later() {
    let rig = Rig::new();
    let node = rig.node("0", &[]).await;
    rig.until(20.0).await;
    let job = Job::new("job", Schedule::once_after(secs(3600.0)));
    let added = node.scheduler.add(job, |_| async { Ok(()) });
    let _handle = added.await.unwrap();
    // As a client does that read the manifests just before the job was in them.
    let heads = rig.server.jobs().heads(Kind::Job, "", 1).await.unwrap();
    let (store, _) = rig.server.connect();
    let found = [("job".into(), heads[0].1.version)];
    store.clear_tombstones(&found).await.unwrap();
    assert!(rig.client().job("job").await.unwrap().is_none());
    rig.until(27.0).await;
    assert!(rig.client().job("job").await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_tasks_tombstone_outlasts_a_step_ahead_that_no_node_saw() {
    let rig = Rig::new();
    let first = rig.node("0", &[]).await;
    let task = crate::Task::new("work", 0.1).key("key");
    rig.client().add_task(task).await.unwrap();
    rig.until(2.0).await;
    first.scheduler.shutdown().await.unwrap();
    rig.server.step_clock(jiff::SignedDuration::from_hours(1));
    let _second = rig.node("1", &[]).await;
    let names = [crate::job::task::unchecked_name("work", "key")];
    for (second, left) in [(290.0, vec![true]), (400.0, vec![])] {
        rig.until(second).await;
        let load = (rig.server.jobs()).load(Kind::Job, crate::store::Select::Names(&names));
        let stored = load.await.unwrap().1;
        assert_eq!(
            Vec::from_iter(stored.iter().map(|one| one.is_tombstone())),
            left
        );
    }
}
