//! Dependents sleep, and are woken though there are too many parents to read them all.

use super::*;
use crate::store::faulty::Fault;

const PAIRS: usize = 400;

fn parents() -> Vec<Job> {
    (0..PAIRS)
        .map(|n| on_request(&format!("parent {n}")))
        .collect()
}

fn children() -> Vec<Job> {
    let child = |n| on_request(&format!("child {n}")).after([format!("parent {n}")]);
    (0..PAIRS).map(child).collect()
}

/// Parents that are spread too widely for their turns to come by chance.
async fn trigger_some(rig: &Rig) -> Vec<String> {
    let mut children = Vec::new();
    for n in (0..PAIRS).step_by(PAIRS / 8) {
        rig.client().trigger(&format!("parent {n}")).await.unwrap();
        children.push(format!("child {n}"));
    }
    children
}

async fn assert_each_ran_once(rig: &Rig, jobs: &[String]) {
    for job in jobs {
        assert_eq!(rig.states(job).await, [RunState::Succeeded], "{job}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_success_on_a_node_that_knows_no_dependent_wakes_it_within_two_polls() {
    let rig = Rig::new();
    let _nodes = (
        rig.node("0", &parents()).await,
        rig.node("1", &children()).await,
    );
    rig.until(10.1).await;
    let children = trigger_some(&rig).await;
    rig.until(11.2).await;
    assert_each_ran_once(&rig, &children).await;
}

#[tokio::test(start_paused = true)]
async fn a_success_during_an_outage_of_the_dependents_node_is_answered_when_that_ends() {
    let rig = Rig::new();
    let nodes = (
        rig.node("0", &parents()).await,
        rig.node("1", &children()).await,
    );
    rig.until(10.1).await;
    nodes.1.link.set(Fault::Refuse);
    let children = trigger_some(&rig).await;
    rig.until(13.1).await;
    nodes.1.link.set(Fault::None);
    rig.until(14.5).await;
    assert_each_ran_once(&rig, &children).await;
}

#[tokio::test(start_paused = true)]
async fn a_sleeping_dependent_that_a_client_put_passes_to_the_next_node() {
    let rig = Rig::new();
    let first = rig.node("0", &[on_request("parent")]).await;
    rig.client()
        .put(on_request("child").after(["parent"]))
        .await
        .unwrap();
    rig.until(10.0).await;
    first.scheduler.shutdown().await.unwrap();
    let _second = rig.node("1", &[on_request("parent")]).await;
    rig.client().trigger("parent").await.unwrap();
    rig.until(12.0).await;
    assert_each_ran_once(&rig, &["child".into()]).await;
}

#[tokio::test(start_paused = true)]
async fn a_sleeping_dependent_whose_node_has_left_is_a_trouble_once_its_parent_succeeds() {
    let rig = Rig::new();
    let _parent = rig.node("0", &[on_request("parent")]).await;
    let child = rig
        .node("1", &[on_request("child").after(["parent"])])
        .await;
    rig.until(10.0).await;
    child.scheduler.shutdown().await.unwrap();
    rig.until(15.0).await;
    rig.client().trigger("parent").await.unwrap();
    rig.until(200.0).await;
    assert_eq!(rig.troubles("child").await, [TroubleKind::Unattended]);
}

#[tokio::test(start_paused = true)]
async fn a_success_under_a_parents_new_name_wakes_a_dependent_that_has_the_old_one() {
    let rig = Rig::new();
    let (first, _second) = (
        rig.node("0", &parents()).await,
        rig.node("1", &children()).await,
    );
    let renamed = |old: Job| on_request(&format!("new {}", old.name())).renamed_from(old.name());
    (first
        .scheduler
        .redeclare(parents().into_iter().map(renamed))
        .await)
        .unwrap();
    rig.until(25.1).await;
    let some = (0..PAIRS).step_by(PAIRS / 8);
    for n in some.clone() {
        rig.client()
            .trigger(&format!("new parent {n}"))
            .await
            .unwrap();
    }
    rig.until(26.2).await;
    assert_each_ran_once(&rig, &Vec::from_iter(some.map(|n| format!("child {n}")))).await;
}

#[tokio::test(start_paused = true)]
async fn a_dependent_that_got_another_parent_while_its_node_was_cut_off_follows_that() {
    let (rig, jobs) = (Rig::new(), [on_request("first"), on_request("second")]);
    let (nodes, client) = (rig.nodes::<2>(&jobs).await, rig.client());
    // So many that some return to the node that they had.
    let children = Vec::from_iter((0..40).map(|n| format!("child {n}")));
    let put_all_after = async |parent| {
        for child in &children {
            client.put(on_request(child).after([parent])).await.unwrap();
        }
    };
    put_all_after("first").await;
    rig.until(30.0).await;
    nodes[0].link.set(Fault::Refuse);
    put_all_after("second").await;
    rig.until(60.0).await;
    nodes[0].link.set(Fault::None);
    rig.until(80.0).await;
    client.trigger("second").await.unwrap();
    rig.until(90.0).await;
    assert_each_ran_once(&rig, &children).await;
}
