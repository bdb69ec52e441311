//! Shutdowns, crashes, outages and reloads cost no work, or raise a trouble.

use super::{LEASE, Rig, every, on_request, one_shot, secs};
use crate::store::faulty::Fault;
use crate::{ErrorKind, Job, Retry, RunState, Schedule, Scheduler, Subscription, TroubleKind};
use RunState::{Cancelled, Interrupted, Lost, Running, Skipped, Succeeded};

fn retrying(job: Job) -> Job {
    job.retry(Retry::attempts(5).backoff(secs(1.0)))
}

#[tokio::test(start_paused = true)]
async fn a_run_that_a_shutdown_stops_goes_on_elsewhere_and_fires_its_dependent() {
    let rig = Rig::new();
    let jobs = [
        retrying(one_shot("long", 1.0).payload(60.0)),
        on_request("next").after(["long"]),
    ];
    let nodes = rig.nodes::<2>(&jobs).await;
    rig.until(2.0).await;
    nodes[rig.last_runner()].scheduler.shutdown().await.unwrap();
    assert_eq!(rig.troubles("long").await, []);
    rig.until(100.0).await;
    assert_eq!(rig.states("long").await, [Interrupted, Succeeded]);
    assert_eq!(rig.states("next").await, [Succeeded]);
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_run_with_no_attempt_left_is_a_trouble_and_a_cancelled_one_is_not() {
    let rig = Rig::new();
    let jobs = [
        one_shot("stopped", 1.0).payload(60.0),
        retrying(one_shot("cancelled", 1.0).payload(60.0)),
    ];
    let node = rig.node("0", &jobs).await;
    rig.until(2.0).await;
    let run = rig.history("cancelled").await[0].id();
    rig.client().cancel(run).await.unwrap();
    node.scheduler.shutdown().await.unwrap();
    assert_eq!(rig.troubles("stopped").await, [TroubleKind::Interrupted]);
    assert_eq!(rig.states("cancelled").await, [Cancelled]);
    assert_eq!(rig.troubles("cancelled").await, []);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_stopped_for_blocked_renewals_says_so_and_is_retried() {
    let rig = Rig::new();
    let node = rig
        .node("0", &[retrying(one_shot("job", 1.0).payload(20.0))])
        .await;
    rig.until(2.0).await;
    node.link.set(Fault::Stall);
    rig.until(30.0).await;
    node.link.set(Fault::None);
    rig.until(70.0).await;
    assert_eq!(rig.states("job").await, [Interrupted, Succeeded]);
    let reason = rig.history("job").await[0].reason().unwrap().to_owned();
    assert!(
        reason.contains("renewals were blocked") && reason.contains("no answer within"),
        "{reason}"
    );
}

#[tokio::test(start_paused = true)]
async fn an_outcome_that_comes_after_the_run_was_given_up_is_recorded_whole() {
    let rig = Rig::new();
    let backup = one_shot("backup", 1.0).carry_on(true);
    let start = async |name: &str| {
        let (store, link) = rig.server.connect();
        let builder = Scheduler::builder(store).node(name).lease(LEASE);
        let builder = builder.job(backup.clone(), async |cx| {
            tokio::time::sleep(secs(15.0)).await;
            cx.write("all copied");
            tokio::time::sleep(secs(15.0)).await;
            Ok(())
        });
        (builder.start().await.unwrap(), link)
    };
    let (_node, link) = start("a").await;
    let _other = rig
        .node("b", &[on_request("verify").after(["backup"])])
        .await;
    rig.until(2.0).await;
    link.set(Fault::Refuse);
    rig.until(20.0).await;
    assert_eq!(rig.troubles("backup").await, [TroubleKind::Lost]);
    link.set(Fault::None);
    rig.until(40.0).await;
    let run = rig.history("backup").await.remove(0);
    assert_eq!(run.state(), Succeeded);
    assert_eq!(
        rig.client().output(run.id()).await.unwrap().unwrap(),
        b"all copied"
    );
    assert_eq!(rig.states("verify").await, [Succeeded]);
    assert_eq!(rig.troubles("backup").await, []);
}

#[tokio::test(start_paused = true)]
async fn a_late_success_takes_back_the_retry_that_has_not_begun() {
    let rig = Rig::new();
    let retry = Retry::attempts(2).backoff(secs(100.0)).lost(true);
    let nodes = rig
        .nodes::<2>(&[one_shot("job", 1.0).payload(2.0).retry(retry)])
        .await;
    rig.until(2.0).await;
    let link = &nodes[rig.last_runner()].link;
    link.set(Fault::Refuse);
    rig.until(20.0).await;
    link.set(Fault::None);
    rig.until(200.0).await;
    assert_eq!(rig.states("job").await, [Succeeded, Skipped]);
    assert_eq!((rig.seen().len(), rig.troubles("job").await), (1, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_run_that_carries_on_through_an_outage_of_the_store_is_never_lost() {
    let rig = Rig::new();
    let nodes = rig
        .nodes::<2>(&[one_shot("job", 1.0).payload(60.0).carry_on(true)])
        .await;
    rig.until(2.0).await;
    nodes.iter().for_each(|node| node.link.set(Fault::Refuse));
    rig.until(20.0).await;
    nodes.iter().for_each(|node| node.link.set(Fault::None));
    rig.until(55.0).await;
    assert_eq!(rig.states("job").await, [Running]);
    assert_eq!(rig.client().node_troubles().await.unwrap(), []);
    rig.until(65.0).await;
    assert_eq!(rig.states("job").await, [Succeeded]);
}

#[tokio::test(start_paused = true)]
async fn a_firing_that_meets_a_dead_nodes_run_still_runs() {
    // The next firing is at 100 s, within a lease of each restart.
    for (killed, restarted) in [(97.0, 97.5), (10.0, 98.0)] {
        let rig = Rig::new();
        let jobs = [every("daily", 100.0).payload(99.0)];
        let node = rig.node("0", &jobs).await;
        rig.until(killed).await;
        node.link.set(Fault::Stall);
        rig.until(restarted).await;
        let _again = rig.node("1", &jobs).await;
        rig.until(110.0).await;
        assert_eq!(rig.states("daily").await, [Lost, Running]);
        assert_eq!(rig.dues("daily"), [0, 100]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_every_node_reloads_away_is_retired_and_comes_back_as_it_was() {
    let rig = Rig::new();
    let jobs = [
        every("job", 100.0).event(Subscription::to("topic")),
        one_shot("once", 0.0),
    ];
    let (nodes, client) = (rig.nodes::<2>(&jobs).await, rig.client());
    rig.until(1.0).await;
    nodes[0].scheduler.redeclare([]).await.unwrap();
    rig.until(3.0).await;
    assert!(!rig.status("job").await.is_retired());
    nodes[1].scheduler.redeclare([]).await.unwrap();
    rig.until(50.0).await;
    assert!(rig.status("job").await.is_retired());
    assert_eq!(rig.troubles("job").await, []);
    assert_eq!(
        client.trigger("job").await.unwrap_err().kind(),
        ErrorKind::Conflict
    );
    assert_eq!(client.emit("topic", 0).await.unwrap().runs(), []);

    nodes[0].scheduler.redeclare(jobs).await.unwrap();
    rig.until(101.0).await;
    assert_eq!((rig.dues("job"), rig.dues("once")), (vec![0, 100], vec![0]));
    nodes[0].scheduler.shutdown().await.unwrap();
    assert_eq!(rig.troubles("job").await, [TroubleKind::Unattended]);
}

#[tokio::test(start_paused = true)]
async fn pruning_removes_what_no_node_declares_but_for_a_parent_that_is_needed() {
    let (rig, names) = (Rig::new(), ["kept", "gone", "parent"]);
    let (node, client) = (rig.node("0", &names.map(on_request)).await, rig.client());
    client
        .put(on_request("put").after(["parent"]))
        .await
        .unwrap();
    node.scheduler
        .redeclare([on_request("kept")])
        .await
        .unwrap();
    rig.until(2.0).await;
    assert_eq!(client.prunable().await.unwrap(), ["gone"]);
    assert_eq!(
        client
            .prune(["kept", "gone", "parent", "put"])
            .await
            .unwrap(),
        ["gone"]
    );
    assert_eq!(client.census().await.unwrap().jobs(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_firing_for_every_node_succeeds_without_one_that_has_left() {
    let rig = Rig::new();
    let job = Job::new("job", Schedule::once_after(secs(2.0))).every_node(true);
    let nodes = rig
        .nodes::<2>(&[job, on_request("next").after(["job"])])
        .await;
    rig.until(1.9).await;
    nodes[0].scheduler.shutdown().await.unwrap();
    rig.until(20.0).await;
    let states = rig.states("job").await;
    assert!(
        states.contains(&Succeeded) && states.contains(&Skipped),
        "{states:?}"
    );
    assert_eq!(
        (rig.states("next").await, rig.troubles("job").await),
        (vec![Succeeded], vec![])
    );
}

#[tokio::test(start_paused = true)]
async fn firings_that_pass_while_a_claim_is_held_up_have_misfired_and_not_overlapped() {
    let rig = Rig::new();
    let (store, link) = rig.server.connect();
    let builder = rig.builder(store, "0").lease(secs(120.0));
    let _node = builder.declare(every("job", 2.0)).start().await.unwrap();
    rig.until(1.0).await;
    // The claim for 2 s takes effect, and the node finds that out at 12 s.
    link.set(Fault::HangCommitReply);
    rig.until(13.0).await;
    assert_eq!(rig.dues("job"), [0, 2, 12]);
    let (runs, troubles) = (rig.history("job").await, rig.status("job").await.troubles());
    assert_eq!(
        runs[1]
            .started()
            .unwrap()
            .duration_since(rig.start)
            .as_secs(),
        12
    );
    assert_eq!(
        Vec::from_iter(troubles.iter().map(|it| (it.kind(), it.count()))),
        [(TroubleKind::Missed, 4)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_retired_job_is_a_trouble_while_work_that_it_accepted_waits() {
    let rig = Rig::new();
    let (node, client) = (rig.node("0", &[on_request("job")]).await, rig.client());
    client.trigger_with("job", 5.0).await.unwrap();
    let waiting = client.trigger_with("job", 6.0).await.unwrap();
    rig.until(2.0).await;
    node.scheduler.redeclare([]).await.unwrap();
    rig.until(10.0).await;
    assert_eq!(rig.troubles("job").await, [TroubleKind::Unattended]);
    client.cancel(waiting).await.unwrap();
    assert_eq!(rig.troubles("job").await, []);
}
