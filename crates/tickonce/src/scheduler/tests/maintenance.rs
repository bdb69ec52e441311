//! Holding all runs back, or one node's.

use super::*;
use crate::{Misfire, Reason, Task};

#[tokio::test(start_paused = true)]
async fn a_maintenance_holds_every_new_run_and_then_each_misfire_policy_applies() {
    let rig = Rig::new();
    let jobs = [
        every("once", 10.0),
        every("skip", 10.0).misfire(Misfire::Skip),
        every("catch-up", 10.0).misfire(Misfire::CatchUp),
        every("paused", 10.0).paused(true),
        one_shot("long", 0.0).payload(30),
        on_request("asked"),
    ];
    let (_nodes, client) = (rig.nodes::<2>(&jobs).await, rig.client());
    rig.until(5.0).await;
    client
        .acting_as("ada")
        .because(" new disks ")
        .start_maintenance(None)
        .await
        .unwrap();
    rig.until(7.0).await;
    let before = rig.seen().len();
    client.trigger("asked").await.unwrap();
    client.add_task(Task::new("work", ())).await.unwrap();
    let _late = rig.node("late", &jobs).await;

    rig.until(96.0).await;
    assert_eq!(rig.seen().len(), before);
    assert_eq!(rig.states("long").await, [RunState::Succeeded]);
    assert!(
        client
            .nodes()
            .await
            .unwrap()
            .iter()
            .all(|node| node.is_held())
    );
    let maintenance = client.maintenance().await.unwrap().unwrap();
    assert_eq!(
        (maintenance.note().by(), maintenance.note().reason()),
        (Some("ada"), Some("new disks"))
    );
    for job in &jobs {
        assert_eq!(rig.troubles(job.name()).await, [], "{}", job.name());
    }
    assert!(client.task_troubles().await.unwrap().is_empty());

    assert!(client.end_maintenance().await.unwrap());
    assert!(!client.end_maintenance().await.unwrap());
    rig.until(105.0).await;
    assert_eq!(rig.dues("skip"), [0, 100]);
    assert_eq!(rig.dues("once"), [0, 90, 100]);
    assert_eq!(rig.dues("catch-up"), Vec::from_iter((0..=100).step_by(10)));
    assert_eq!(
        [
            rig.dues("paused").len(),
            rig.dues("asked").len(),
            rig.dues("work").len()
        ],
        [0, 1, 1]
    );
    assert_eq!(
        rig.history("skip").await[1].why(),
        Some(Reason::Maintenance)
    );
    for job in &jobs {
        assert!(
            rig.status(job.name()).await.troubles().is_empty(),
            "{}",
            job.name()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn firings_that_a_maintenance_puts_past_catching_up_are_a_trouble_once_it_has_ended() {
    let (rig, job) = (
        Rig::new(),
        every("job", 10.0)
            .misfire(Misfire::CatchUp)
            .catch_up_limit(3),
    );
    let (_node, client) = (rig.node("a", &[job]).await, rig.client());
    rig.until(5.0).await;
    client.start_maintenance(None).await.unwrap();
    rig.until(95.0).await;
    assert_eq!(rig.troubles("job").await, []);
    client.end_maintenance().await.unwrap();
    rig.until(105.0).await;
    assert_eq!(rig.dues("job"), [0, 70, 80, 90, 100]);
    assert_eq!(rig.troubles("job").await, [TroubleKind::Missed]);
}

#[tokio::test(start_paused = true)]
async fn a_maintenance_ends_by_itself_and_refuses_an_end_that_has_passed() {
    let rig = Rig::new();
    let (_node, client) = (rig.node("a", &[one_shot("job", 10.0)]).await, rig.client());
    assert!(client.start_maintenance(Some(rig.start)).await.is_err());
    client
        .start_maintenance(Some(rig.start + secs(60.0)))
        .await
        .unwrap();
    rig.until(65.0).await;
    assert!(
        (60.0..61.5).contains(&rig.seen()[0].began),
        "{:?}",
        rig.seen()
    );
    assert_eq!(client.maintenance().await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn a_drained_node_starts_nothing_even_after_a_restart_until_it_is_resumed() {
    let rig = Rig::new();
    let jobs = [each_second("tick"), on_request("own").on(["0"])];
    let (mut nodes, client) = (rig.nodes::<2>(&jobs).await, rig.client());
    assert!(client.drain_node("nobody").await.is_err());
    rig.until(3.5).await;
    client.drain_node("0").await.unwrap();
    rig.until(10.5).await;
    nodes.remove(0).scheduler.shutdown().await.unwrap();
    let _again = rig.node("0", &jobs).await;
    client.trigger("own").await.unwrap();
    rig.until(30.5).await;
    assert!(
        rig.seen()
            .iter()
            .all(|run| run.node == "1" || run.began < 4.5),
        "{:?}",
        rig.seen()
    );
    assert!(rig.status("own").await.is_unattended());
    rig.assert_promises("tick", 30).await;
    assert_eq!(rig.dues("tick").len(), 30);

    assert!(client.resume_node("0").await.unwrap());
    rig.until(45.0).await;
    assert_eq!(rig.states("own").await, [RunState::Succeeded]);
}

#[tokio::test(start_paused = true)]
async fn a_node_is_held_only_for_the_maintenance_that_it_has_heard_of() {
    let rig = Rig::new();
    let (_node, client) = (rig.node("a", &[]).await, rig.client());
    let is_held = async || client.nodes().await.unwrap()[0].is_held();
    client.start_maintenance(None).await.unwrap();
    rig.until(2.1).await;
    assert!(is_held().await);
    client.end_maintenance().await.unwrap();
    client.start_maintenance(None).await.unwrap();
    assert!(!is_held().await);
    rig.until(4.0).await;
    assert!(is_held().await);
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_a_lock_that_runs_out_in_a_maintenance_is_no_trouble() {
    let rig = Rig::new();
    let lock = crate::JobLock::new("stock").wait(secs(60.0));
    let jobs = [
        one_shot("holder", 0.0)
            .payload(50)
            .lock(crate::JobLock::new("stock")),
        Job::new("job", Schedule::every(secs(999.0)).initial_delay(secs(1.0))).lock(lock),
    ];
    let (_node, client) = (rig.node("a", &jobs).await, rig.client());
    rig.until(30.0).await;
    client
        .start_maintenance(Some(rig.start + secs(100.0)))
        .await
        .unwrap();
    rig.until(110.0).await;
    assert_eq!(rig.history("job").await[0].why(), Some(Reason::Maintenance));
    assert_eq!(rig.troubles("job").await, []);
}

#[cfg(feature = "alerts")]
#[tokio::test(start_paused = true)]
async fn only_the_time_of_a_maintenance_is_excused() {
    let rig = Rig::new();
    let (_node, client) = (rig.node("a", &[on_request("job")]).await, rig.client());
    rig.until(10.0).await;
    client
        .start_maintenance(Some(rig.start + secs(30.0)))
        .await
        .unwrap();
    rig.until(50.0).await;
    let status = rig.status("job").await;
    assert_eq!(
        [0.0, 25.0, 40.0].map(|since| status
            .held_since(rig.start + secs(since))
            .as_secs_f64()
            .round()),
        [20.0, 5.0, 0.0]
    );
}

#[tokio::test(start_paused = true)]
async fn a_second_maintenance_changes_the_end_of_the_first_only_for_the_same_reason() {
    let rig = Rig::new();
    let start = async |by: &str, reason: &str, until| {
        rig.client()
            .acting_as(by)
            .because(reason)
            .start_maintenance(until)
            .await
    };
    let soon = Some(rig.start + secs(3.0));
    start("ada", "move", None).await.unwrap();
    let refusal = start("ci", "deploy", soon).await.unwrap_err().to_string();
    assert!(refusal.contains("begun by ada, for \"move\""), "{refusal}");
    assert_eq!(
        rig.client().maintenance().await.unwrap().unwrap().until(),
        None
    );
    start("bob", "move", soon).await.unwrap();
    assert_eq!(
        rig.client().maintenance().await.unwrap().unwrap().until(),
        soon
    );
}
