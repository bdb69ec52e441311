//! Who runs what, while nodes come, go and disagree.

use super::*;
use crate::store::faulty::Fault;
use crate::store::{Body, Head, Kind, Select, Write};
use crate::{ErrorKind, Overlap};

#[tokio::test(start_paused = true)]
async fn nodes_share_the_jobs_and_each_firing_runs_once_on_time() {
    let rig = Rig::new();
    let jobs: Vec<Job> = (0..90).map(|n| each_second(&format!("job{n}"))).collect();
    let nodes = rig.nodes::<3>(&jobs).await;
    // A node reads its declarations once more, a lease after it starts.
    rig.until(6.9).await;
    let loads = nodes[0].link.calls("load");
    rig.until(20.5).await;

    for job in &jobs {
        assert_eq!(rig.dues(job.name()), (1..=20).collect::<Vec<_>>());
    }
    assert!(rig.seen().iter().all(|run| run.began.fract() < 0.01));
    for node in ["0", "1", "2"] {
        let share = rig.seen().iter().filter(|run| run.node == node).count();
        assert!(share >= 5 * 20, "node {node} had {share} of 1800 runs");
    }
    assert_eq!(
        nodes[0].link.calls("load"),
        loads,
        "no conflicts once the cluster is settled"
    );
}

#[tokio::test(start_paused = true)]
async fn a_slow_node_neither_repeats_nor_loses_a_firing() {
    let rig = Rig::new();
    let jobs: Vec<Job> = (0..12).map(|n| each_second(&format!("job{n}"))).collect();
    let nodes = rig.nodes::<3>(&jobs).await;
    nodes[1].link.set(Fault::SlowReplies(secs(0.4)));
    rig.until(63.0).await;
    for job in &jobs {
        rig.assert_promises(job.name(), 60).await;
        assert_eq!(rig.dues(job.name())[..60], (1..=60).collect::<Vec<_>>());
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_longer_than_the_lease_never_runs_beside_itself() {
    let rig = Rig::new();
    let _nodes = rig.nodes::<3>(&[each_second("long").payload(19.5)]).await;
    rig.until(60.7).await;
    assert_eq!(rig.dues("long"), [1, 21, 41]);
    rig.assert_promises("long", 60).await;
    let skipped = rig.history("long").await.remove(1);
    assert!(skipped.reason().unwrap().starts_with("overlap"));
}

#[tokio::test(start_paused = true)]
async fn a_job_runs_only_where_it_is_declared_and_waits_when_that_node_is_gone() {
    let rig = Rig::new();
    let others = rig.nodes::<2>(&[each_second("old")]).await;
    let new = rig.node("new", &[each_second("new")]).await;
    rig.until(5.5).await;
    assert_eq!(rig.dues("new"), [1, 2, 3, 4, 5]);
    assert!(
        rig.seen()
            .iter()
            .all(|run| (run.job == "new") == (run.node == "new"))
    );
    let unattended = async || {
        rig.client()
            .job("new")
            .await
            .unwrap()
            .unwrap()
            .is_unattended()
    };
    assert!(!unattended().await);

    new.scheduler.shutdown().await.unwrap();
    rig.until(100.5).await;
    assert!(unattended().await);
    let (store, _) = rig.server.connect();
    let heads = store
        .jobs()
        .poll(Kind::Job, rig.start + secs(100.0), 9)
        .await;
    assert_eq!(heads.unwrap().1, [], "it is out of the polls");

    let _new = rig.node("new", &[each_second("new")]).await;
    rig.until(101.5).await;
    assert_eq!(rig.dues("new"), [1, 2, 3, 4, 5, 100, 101]);
    rig.assert_promises("new", 101).await;
    drop(others);
}

#[tokio::test(start_paused = true)]
async fn a_new_declaration_takes_over_when_the_last_old_node_has_gone() {
    let rig = Rig::new();
    let on = |cron| [Job::new("job", Schedule::cron(cron).unwrap())];
    let old = rig.node("old", &on("*/2 * * * * *")).await;
    let _new = rig.node("new", &on("*/5 * * * * *")).await;
    rig.until(8.5).await;
    old.scheduler.shutdown().await.unwrap();
    rig.until(20.5).await;
    let runs = rig
        .seen()
        .into_iter()
        .map(|run| run.node)
        .zip(rig.dues("job"));
    let runs: Vec<String> = runs.map(|(node, due)| format!("{node} {due}")).collect();
    assert_eq!(
        runs,
        [
            "old 2", "old 4", "old 6", "old 8", "new 10", "new 15", "new 20"
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn restarts_keep_a_rate_in_rhythm_and_leave_a_run_alone() {
    let rig = Rig::new();
    let jobs = [Job::new("rate", Schedule::every(secs(30.0))).payload(4.0)];
    let mut node = rig.node("0", &jobs).await;
    for restart in 1..=13 {
        rig.until(f64::from(restart) * 7.0 + 0.2).await;
        let old = std::mem::replace(&mut node, rig.node("0", &jobs).await);
        tokio::spawn(async move { old.scheduler.shutdown().await });
    }
    rig.until(100.0).await;
    assert_eq!(rig.dues("rate"), [0, 30, 60, 90]);
    assert_eq!(rig.states("rate").await, [RunState::Succeeded; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_delay_counts_from_the_end_of_a_run_on_another_node() {
    let rig = Rig::new();
    let nodes = rig
        .nodes::<2>(&[Job::new("delay", Schedule::delay(secs(10.0))).payload(3.0)])
        .await;
    rig.until(1.0).await;
    nodes[rig.last_runner()].scheduler.shutdown().await.unwrap();
    rig.until(30.0).await;
    assert_eq!(rig.dues("delay"), [0, 13, 26]);
    assert_ne!(rig.seen()[0].node, rig.seen()[1].node);
}

#[tokio::test(start_paused = true)]
async fn a_draining_node_hands_over_at_once_and_obeys_a_replacement() {
    let rig = Rig::new();
    let job = Job::new("job", Schedule::every(secs(5.0))).overlap(Overlap::Replace);
    let nodes = rig.nodes::<2>(&[job.payload(99.0)]).await;
    rig.until(1.0).await;
    nodes[rig.last_runner()].scheduler.shutdown().await.unwrap();
    rig.until(7.0).await;
    let seen = rig.seen();
    assert!(seen[0].node != seen[1].node && seen[0].ended.unwrap() <= seen[1].began);
    assert_eq!(
        rig.states("job").await,
        [RunState::Cancelled, RunState::Running]
    );
}

#[tokio::test(start_paused = true)]
async fn a_node_with_room_takes_what_a_full_one_cannot_start() {
    let rig = Rig::new();
    let soon = || Schedule::once_after(secs(2.0));
    let jobs: Vec<Job> = (0..20)
        .map(|n| Job::new(format!("job{n}"), soon()).payload(50.0))
        .collect();
    let small = rig.builder(rig.server.connect().0, "small").workers(1);
    let small = (jobs.iter()).fold(small, |node, job| node.declare(job.clone().handler("work")));
    let _nodes = (small.start().await.unwrap(), rig.node("large", &jobs).await);
    rig.until(3.5).await;
    assert_eq!(rig.seen().len(), 20);
    assert!(rig.seen().iter().filter(|run| run.node == "small").count() <= 1);
}

#[tokio::test(start_paused = true)]
async fn replicas_that_add_one_task_run_it_once_and_all_learn_the_outcome() {
    let rig = Rig::new();
    let mut handles = Vec::new();
    let nodes = rig.nodes::<3>(&[]).await;
    for node in &nodes {
        let task = Job::new("task", Schedule::once_after(secs(30.0)));
        handles.push(
            node.scheduler
                .add(task, |_| async { Ok(()) })
                .await
                .unwrap(),
        );
    }
    for handle in handles {
        let outcome = tokio::time::timeout(secs(40.0), handle.outcome()).await;
        assert_eq!(
            Vec::from_iter(outcome.unwrap().unwrap()),
            rig.history("task").await
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_from_a_newer_version_is_refused_and_left_whole() {
    let rig = Rig::new();
    let (store, _) = rig.server.connect();
    let state = r#"{"format":3,"data":[]}"#;
    let body = Body {
        position: None,
        head: Head {
            version: 1,
            wake: Some(rig.start),
            route: 1,
            flags: crate::store::Flags::Busy,
        },
        spec: Some("{}".into()),
        state: state.into(),
    };
    let write = Write {
        name: "job".into(),
        expected: None,
        body: Some(body),
        history: vec![],
    };
    store.jobs().commit(Kind::Job, &[write]).await.unwrap();

    let refused = rig
        .builder(store.clone(), "0")
        .declare(each_second("job").handler("work"));
    let error = refused.start().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Incompatible);
    assert!(error.to_string().contains("format 3"), "{error}");

    let _bystander = rig.node("1", &[each_second("other")]).await;
    rig.until(20.5).await;
    rig.assert_promises("other", 20).await;
    let stored = store
        .jobs()
        .load(Kind::Job, Select::Names(&["job".into()]))
        .await;
    assert_eq!(&*stored.unwrap().1[0].state, state);
}
