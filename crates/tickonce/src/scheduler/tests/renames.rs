//! A job that is renamed stays one job.

use super::{Rig, every, on_request, secs};
use crate::{ErrorKind, Job, Retry, RunState, Schedule, Subscription, TroubleKind};

fn renamed(job: impl Fn(&str) -> Job) -> Job {
    job("new").renamed_from("old")
}

#[tokio::test(start_paused = true)]
async fn in_a_rolling_deploy_it_fires_under_one_name_and_keeps_rhythm_edits_and_history() {
    let (rig, job) = (Rig::new(), |name: &str| every(name, 10.0));
    let (old, client) = (rig.node("0", &[job("old")]).await, rig.client());
    client
        .edit("old", |job| Ok(job.timeout(secs(9.0))))
        .await
        .unwrap();
    rig.until(13.0).await;
    let _new = rig.node("1", &[renamed(job)]).await;
    rig.until(25.0).await;
    assert_eq!(rig.status("new").await.stands_by_for(), Some("old"));
    assert_eq!(
        client.pause("new").await.unwrap_err().kind(),
        ErrorKind::Conflict
    );
    old.scheduler.shutdown().await.unwrap();
    rig.until(45.0).await;

    assert_eq!(
        (rig.dues("old"), rig.dues("new")),
        (vec![0, 10, 20], vec![30, 40])
    );
    assert_eq!(rig.status("new").await.overrides(), ["timeout"]);
    let names: Vec<String> = (rig.history("new").await.iter())
        .map(|run| run.job().into())
        .collect();
    assert_eq!(names, ["old", "old", "old", "new", "new"]);
    assert!(client.job("old").await.unwrap().is_none());
    let census = client.census().await.unwrap();
    assert_eq!((census.jobs(), census.unattended()), (1, 0));
    assert!(rig.seen().is_sorted_by_key(|run| run.token));
}

#[tokio::test(start_paused = true)]
async fn a_rollback_takes_the_job_back() {
    let (rig, job) = (Rig::new(), |name: &str| every(name, 10.0));
    let node = rig.node("0", &[job("old")]).await;
    for (at, declared) in [
        (15.0, renamed(job)),
        (35.0, job("old")),
        (55.0, renamed(job)),
    ] {
        rig.until(at).await;
        node.scheduler.redeclare([declared]).await.unwrap();
    }
    rig.until(65.0).await;
    assert_eq!(
        (rig.dues("old"), rig.dues("new")),
        (vec![0, 10, 40, 50], vec![20, 30, 60])
    );
    assert_eq!(rig.history("new").await.len(), 7);
}

#[tokio::test(start_paused = true)]
async fn a_pause_a_waiting_retry_and_a_trouble_go_with_it() {
    let retry = Retry::attempts(2).backoff(secs(20.0));
    let (rig, job) = (Rig::new(), |name: &str| {
        on_request(name).retry(retry.clone())
    });
    let (node, client) = (rig.node("0", &[job("old")]).await, rig.client());
    client.trigger_with("old", -0.1).await.unwrap();
    rig.until(30.0).await;
    client.trigger_with("old", -0.2).await.unwrap();
    rig.until(32.0).await;
    client.pause("old").await.unwrap();
    node.scheduler.redeclare([renamed(job)]).await.unwrap();
    rig.until(100.0).await;
    let status = rig.status("new").await;
    assert_eq!((status.is_paused(), status.pending()), (true, 1));
    let failed = status.troubles()[0].undone()[0].id();
    assert_eq!(
        client.run(failed).await.unwrap().unwrap().state(),
        RunState::Failed
    );

    client.resume("new").await.unwrap();
    rig.until(102.0).await;
    assert_eq!(rig.history("new").await.last().unwrap().attempt(), 2);
    let seen = rig.seen();
    assert_eq!((&*seen[2].job, &*seen[3].job), ("old", "new"));
    assert_eq!(seen[2].idempotency_key, seen[3].idempotency_key);
    client.dismiss_run(failed).await.unwrap();
    assert_eq!(rig.status("new").await.troubles()[0].count(), 1);
}

#[tokio::test(start_paused = true)]
async fn triggers_and_events_reach_it_once_under_either_name() {
    let (rig, job) = (Rig::new(), |name: &str| {
        on_request(name).event(Subscription::to("topic"))
    });
    let (old, client) = (rig.node("0", &[job("old")]).await, rig.client());
    let _new = rig.node("1", &[renamed(job)]).await;
    for (at, name) in [(2.0, "old"), (6.0, "new")] {
        let emitted = client.emit("topic", 0).await.unwrap();
        assert_eq!(
            Vec::from_iter(emitted.runs().iter().map(|run| &run.0)),
            [name]
        );
        client.trigger("old").await.unwrap();
        client.trigger("new").await.unwrap();
        rig.until(at).await;
        assert_eq!(rig.dues(name).len(), 3);
        old.scheduler.shutdown().await.unwrap();
        rig.until(at + 2.0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn dependents_answer_each_success_of_a_renamed_parent_once() {
    let (rig, job) = (Rig::new(), |name: &str| every(name, 10.0).payload(3.0));
    let child = |parent| on_request("child").after([parent]);
    let node = rig.node("0", &[job("old"), child("old")]).await;
    rig.client()
        .put(on_request("put").after(["old"]))
        .await
        .unwrap();
    // In the middle of a run.
    rig.until(21.0).await;
    node.scheduler
        .redeclare([renamed(job), child("new")])
        .await
        .unwrap();
    rig.until(49.0).await;
    assert_eq!((rig.dues("child").len(), rig.dues("put").len()), (5, 5));
    assert_eq!(
        (rig.troubles("child").await, rig.troubles("put").await),
        (vec![], vec![])
    );
}

#[tokio::test(start_paused = true)]
async fn with_no_former_job_it_starts_as_any_other_and_a_used_name_is_free_once_the_key_is_gone() {
    let (rig, job) = (Rig::new(), |name: &str| every(name, 10.0));
    let alone = rig.node("0", &[job("alone").renamed_from("nothing")]).await;
    assert_eq!(rig.status("alone").await.stands_by_for(), None);
    let both = alone.scheduler.redeclare([job("old"), renamed(job)]).await;
    assert_eq!(both.unwrap_err().kind(), ErrorKind::Invalid);

    let node = rig.node("1", &[job("old")]).await;
    for (at, jobs) in [
        (5.0, vec![renamed(job)]),
        (15.0, vec![job("new"), job("old")]),
    ] {
        rig.until(at).await;
        node.scheduler.redeclare(jobs).await.unwrap();
    }
    rig.until(22.0).await;
    assert_eq!(
        (rig.dues("alone"), rig.dues("new")),
        (vec![0, 10, 20], vec![10, 20])
    );
    assert_eq!(rig.dues("old").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn one_that_names_a_job_which_stays_declared_is_a_trouble_in_the_end() {
    let (rig, job) = (Rig::new(), |name: &str| {
        Job::new(name, Schedule::on_demand())
    });
    let _nodes = (
        rig.node("0", &[job("old")]).await,
        rig.node("1", &[renamed(job)]).await,
    );
    rig.until(60.0).await;
    assert_eq!(rig.troubles("new").await, []);
    rig.until(3610.0).await;
    assert_eq!(rig.troubles("new").await, [TroubleKind::Late]);
}

#[tokio::test(start_paused = true)]
async fn an_old_name_is_not_pruned_while_a_rollback_may_need_it() {
    let rig = Rig::new();
    let (node, client) = (rig.node("0", &[on_request("old")]).await, rig.client());
    node.scheduler
        .redeclare([renamed(on_request)])
        .await
        .unwrap();
    rig.until(3.0).await;
    assert_eq!(client.prunable().await.unwrap(), [""; 0]);
    node.scheduler.redeclare([on_request("new")]).await.unwrap();
    rig.until(6.0).await;
    assert_eq!(client.prunable().await.unwrap(), ["old"]);
}

#[tokio::test(start_paused = true)]
async fn a_start_that_fails_while_its_name_stands_by_is_a_trouble_then_and_afterwards() {
    let rig = Rig::new();
    let job = |name: &str| Job::new(name, Schedule::cron("@reboot").unwrap());
    let mut node = rig.node("0", &[job("old")]).await;
    let deploys = [(10.0, "new", renamed(job)), (20.0, "old", job("old"))];
    for (at, name, declared) in deploys {
        let next = rig.node(name, &[declared.payload(-0.1)]).await;
        rig.until(at - 5.0).await;
        assert_eq!(rig.troubles(name).await, [TroubleKind::Failed], "{name}");
        node.scheduler.shutdown().await.unwrap();
        rig.until(at).await;
        assert_eq!(rig.status(name).await.stands_by_for(), None);
        assert_eq!(rig.troubles(name).await, [TroubleKind::Failed], "{name}");
        rig.client().dismiss(name).await.unwrap();
        node = next;
    }
}

#[tokio::test(start_paused = true)]
async fn renames_that_lead_in_a_circle_leave_the_job_at_work() {
    let (rig, job) = (Rig::new(), |name: &str| every(name, 10.0));
    let lagging = rig.node("0", &[job("a")]).await;
    let node = rig.node("1", &[job("b").renamed_from("a")]).await;
    for (at, name, former) in [(3.0, "c", "b"), (6.0, "a", "c")] {
        rig.until(at).await;
        node.scheduler
            .redeclare([job(name).renamed_from(former)])
            .await
            .unwrap();
    }
    lagging.scheduler.shutdown().await.unwrap();
    rig.until(35.0).await;
    assert_eq!(rig.dues("a"), [0, 10, 20, 30]);
}

#[tokio::test(start_paused = true)]
async fn an_old_name_that_comes_back_beside_its_heir_takes_nothing_from_it() {
    let (rig, job) = (Rig::new(), |name: &str| every(name, 10.0));
    let node = rig.node("0", &[job("old")]).await;
    node.scheduler.redeclare([renamed(job)]).await.unwrap();
    rig.until(5.0).await;
    rig.client().pause("new").await.unwrap();
    node.scheduler.shutdown().await.unwrap();
    let _node = rig.node("0", &[job("old"), job("new")]).await;
    rig.until(25.0).await;
    let is_paused = async |name| rig.status(name).await.is_paused();
    assert_eq!(
        (is_paused("old").await, is_paused("new").await),
        (false, true)
    );
    assert!(rig.dues("old").len() > 1 && rig.dues("new").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_name_that_comes_back_as_the_heir_of_its_heirs_heir_takes_the_job_over() {
    for restarts in [false, true] {
        let (rig, job) = (Rig::new(), |name: &str| every(name, 10.0));
        let mut node = rig.node("0", &[job("a")]).await;
        rig.client().pause("a").await.unwrap();
        for (at, name, former) in [
            (3.0, "b", "a"),
            (6.0, "c", "b"),
            (9.0, "a", "c"),
            (12.0, "b", "a"),
        ] {
            rig.until(at).await;
            assert!(rig.status(former).await.is_paused(), "{restarts}");
            let jobs = [job(name).renamed_from(former)];
            if restarts {
                node.scheduler.shutdown().await.unwrap();
                node = rig.node("0", &jobs).await;
            } else {
                node.scheduler.redeclare(jobs).await.unwrap();
            }
        }
        rig.until(35.0).await;
        assert!(rig.status("b").await.is_paused(), "{restarts}");
        assert_eq!(rig.client().census().await.unwrap().jobs(), 1, "{restarts}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rollback_to_a_name_that_was_renamed_itself_loses_no_event() {
    let (rig, job) = (Rig::new(), |name: &str, former: &str| {
        (on_request(name).event(Subscription::to("topic"))).renamed_from(former)
    });
    let (node, client) = (rig.node("0", &[job("a", "x")]).await, rig.client());
    node.scheduler.redeclare([job("b", "a")]).await.unwrap();
    rig.until(3.0).await;
    assert_eq!(client.emit("topic", 20.0).await.unwrap().runs().len(), 1);
    rig.until(6.0).await;
    node.scheduler.redeclare([job("a", "x")]).await.unwrap();
    rig.until(12.0).await;
    assert_eq!(client.emit("topic", 0).await.unwrap().runs().len(), 1);
    rig.until(30.0).await;
    assert_eq!((rig.dues("b").len(), rig.dues("a").len()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn whichever_node_finds_a_circle_the_job_keeps_its_pause() {
    let circles: [&[(&str, &str)]; 3] = [
        &[("b", "a")],
        &[("b", "a"), ("c", "b")],
        &[("b", "a"), ("c", "b"), ("d", "c")],
    ];
    for (renames, closing) in circles.into_iter().zip(["b", "c", "c"]) {
        let (rig, job) = (Rig::new(), |name: &str| every(name, 10.0));
        let first = rig.node("0", &[job("a")]).await;
        rig.until(1.0).await;
        rig.client().pause("a").await.unwrap();
        let second = rig.node("1", &[]).await;
        for (step, (name, former)) in renames.iter().enumerate() {
            rig.until(2.0 + step as f64).await;
            let jobs = [job(name).renamed_from(former)];
            second.scheduler.redeclare(jobs).await.unwrap();
        }
        // A drained node stores its jobs, and leaves the handovers to the other.
        rig.client().drain_node("0").await.unwrap();
        rig.until(6.0).await;
        let jobs = [job("a").renamed_from(closing)];
        first.scheduler.redeclare(jobs).await.unwrap();
        rig.until(45.0).await;
        first.scheduler.shutdown().await.unwrap();
        rig.until(65.0).await;
        let last = renames.last().unwrap().0;
        assert_eq!(rig.seen().len(), 1, "{last}");
        let status = rig.status(last).await;
        assert!(
            status.is_paused() && status.stands_by_for().is_none(),
            "{last}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn two_heirs_of_one_name_are_one_job() {
    for survivor in [0, 1] {
        let (rig, names) = (Rig::new(), ["first", "second"]);
        let heir = |nth: usize| every(names[nth], 10.0).renamed_from("old");
        let old = rig.node("0", &[every("old", 10.0)]).await;
        let nodes = [
            rig.node("1", &[heir(0)]).await,
            rig.node("2", &[heir(1)]).await,
        ];
        rig.until(5.0).await;
        rig.client().pause("old").await.unwrap();
        old.scheduler.shutdown().await.unwrap();
        rig.until(35.0).await;
        nodes[1 - survivor]
            .scheduler
            .redeclare([heir(survivor)])
            .await
            .unwrap();
        rig.until(65.0).await;
        assert!(rig.status(names[survivor]).await.is_paused());
        assert_eq!(rig.seen().len(), 1);
        let census = rig.client().census().await.unwrap();
        assert_eq!((census.jobs(), census.unattended()), (1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_goes_back_and_forth_between_two_heirs_with_its_pause() {
    let rig = Rig::new();
    let node = rig.node("0", &[every("old", 10.0)]).await;
    rig.until(5.0).await;
    rig.client().pause("old").await.unwrap();
    for (at, name) in [(35.0, "first"), (65.0, "second"), (95.0, "first")] {
        let heir = every(name, 10.0).renamed_from("old");
        node.scheduler.redeclare([heir]).await.unwrap();
        rig.until(at).await;
        assert!(rig.status(name).await.is_paused(), "{at}");
    }
    assert_eq!(rig.seen().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_copy_of_a_renamed_job_that_a_client_puts_takes_nothing_from_it() {
    let rig = Rig::new();
    let (client, job) = (rig.client(), |name: &str| on_request(name).handler("work"));
    client.put(job("old")).await.unwrap();
    client.pause("old").await.unwrap();
    for name in ["new", "copy"] {
        client.put(job(name).renamed_from("old")).await.unwrap();
    }
    assert!(rig.status("new").await.is_paused());
    assert!(!rig.status("copy").await.is_paused());
}

#[tokio::test(start_paused = true)]
async fn a_step_of_the_clock_during_the_deploy_does_not_cost_the_job_its_pause() {
    let cron = Schedule::cron("*/10 * * * * *").unwrap();
    for (schedule, step) in [(cron, -20), (Schedule::every(secs(10.0)), 20)] {
        let rig = Rig::new();
        let job = |name: &str| on_request(name).reschedule(schedule.clone());
        let old = rig.node("0", &[job("old")]).await;
        rig.until(1.0).await;
        rig.client().pause("old").await.unwrap();
        rig.until(40.0).await;
        let _new = rig.node("1", &[renamed(job)]).await;
        rig.until(42.0).await;
        rig.server.step_clock(jiff::SignedDuration::from_secs(step));
        rig.until(60.0).await;
        old.scheduler.shutdown().await.unwrap();
        rig.until(100.0).await;
        assert_eq!(rig.status("new").await.stands_by_for(), None);
        assert_eq!(rig.dues("new"), [0; 0], "{schedule:?}");
    }
}
