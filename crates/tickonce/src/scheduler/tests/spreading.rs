//! Lanes, placement, shards, retries and dependents, across nodes.

use std::collections::BTreeSet;

use super::*;
use crate::job::{Change, Claimant, Event, Record, SessionId, Spec, step};
use crate::store::faulty::Fault;
use crate::{Lane, Retry};
use RunState::{Lost, Succeeded};

fn at_two(name: &str) -> Job {
    Job::new(name, Schedule::at("2030-01-01T00:00:02Z".parse().unwrap()))
}

async fn node_with(
    rig: &Rig,
    name: &str,
    jobs: &[Job],
    set: impl Fn(SchedulerBuilder) -> SchedulerBuilder,
) -> Node {
    let (store, link) = rig.server.connect();
    let jobs = jobs.iter().map(|job| job.clone().handler("work"));
    let scheduler = jobs.fold(set(rig.builder(store, name)), SchedulerBuilder::declare);
    let scheduler = scheduler.start().await.unwrap();
    Node { scheduler, link }
}

async fn three_in_lane(rig: &Rig, lane: Lane, jobs: &[Job]) -> Vec<Node> {
    let mut nodes = Vec::new();
    for name in ["0", "1", "2"] {
        nodes.push(node_with(rig, name, jobs, |node| node.lane(lane.clone())).await);
    }
    nodes
}

fn most_at_once(runs: &[Seen]) -> usize {
    let at = |time| {
        runs.iter()
            .filter(|run| run.began <= time && run.ended.is_none_or(|end| time < end))
            .count()
    };
    runs.iter().map(|run| at(run.began)).max().unwrap()
}

fn reports(count: i32) -> Vec<Job> {
    let report = |n| {
        at_two(&format!("r{n}"))
            .lane("heavy")
            .priority(n)
            .payload(3.0)
    };
    (0..count).map(|n| report(n).timeout(secs(4.0))).collect()
}

#[tokio::test(start_paused = true)]
async fn a_cluster_lane_runs_jobs_one_after_another_by_priority() {
    for seed in 0..4 {
        let rig = Rig::seeded(seed);
        let _nodes = three_in_lane(&rig, Lane::cluster("heavy", 1), &reports(5)).await;
        rig.until(18.0).await;
        let order: Vec<String> = rig.seen().into_iter().map(|run| run.job).collect();
        assert_eq!(order, ["r4", "r3", "r2", "r1", "r0"]);
        assert_eq!(most_at_once(&rig.seen()), 1);
        assert_eq!(
            rig.states("r0").await,
            [Succeeded],
            "waiting does not use up the timeout"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_holder_frees_its_place_in_the_lane() {
    let rig = Rig::new();
    let jobs: Vec<Job> = reports(3)
        .into_iter()
        .map(|job| job.timeout(secs(99.0)).payload(10.0))
        .collect();
    let nodes = three_in_lane(&rig, Lane::cluster("heavy", 1), &jobs).await;
    rig.until(3.0).await;
    nodes[rig.last_runner()].link.set(Fault::Stall);
    rig.until(31.0).await;
    assert!(rig.seen()[1].began <= 3.0 + 6.0 + 1.0);
    assert_eq!(most_at_once(&rig.seen()), 1);
    for (job, state) in [("r2", Lost), ("r1", Succeeded), ("r0", Succeeded)] {
        assert_eq!(rig.states(job).await, [state]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lanes_limit_holds_for_the_cluster_or_for_each_node() {
    for (lane, most) in [(Lane::cluster("heavy", 2), 2), (Lane::node("heavy", 2), 6)] {
        let rig = Rig::new();
        let _nodes = three_in_lane(&rig, lane, &reports(12)).await;
        rig.until(22.0).await;
        assert_eq!((rig.seen().len(), most_at_once(&rig.seen())), (12, most));
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_runs_only_on_its_places_and_on_time() {
    let rig = Rig::new();
    let places = [
        ("named", "1"),
        ("labelled", "zone=eu"),
        ("nowhere", "zone=mars"),
    ];
    let jobs = places.map(|(name, place)| each_second(name).on([place, "absent"]));
    let mut nodes = Vec::new();
    for (name, zone) in [("0", "us"), ("1", "us"), ("2", "eu")] {
        nodes.push(node_with(&rig, name, &jobs, |node| node.label("zone", zone)).await);
    }
    rig.until(20.5).await;
    let ran: BTreeSet<_> = rig
        .seen()
        .into_iter()
        .map(|run| format!("{} on {}", run.job, run.node))
        .collect();
    assert_eq!(Vec::from_iter(ran), ["labelled on 2", "named on 1"]);
    assert!(rig.seen().len() == 40 && rig.seen().iter().all(|run| run.began.fract() < 0.01));
    assert!(
        rig.client()
            .job("nowhere")
            .await
            .unwrap()
            .unwrap()
            .is_unattended()
    );
}

#[tokio::test(start_paused = true)]
async fn shards_are_spread_retried_alone_and_count_once_as_a_parent() {
    let rig = Rig::new();
    let retry = Retry::attempts(2).backoff(secs(1.0)).lost(true);
    let jobs = [
        at_two("split").shards(6).payload(2.0).retry(retry),
        Job::new("child", Schedule::on_demand()).after(["split"]),
    ];
    let nodes = rig.nodes::<3>(&jobs).await;
    rig.until(3.0).await;
    for node in ["0", "1", "2"] {
        assert_eq!(rig.seen().iter().filter(|run| run.node == node).count(), 2);
    }
    nodes[1].link.set(Fault::Stall);
    rig.until(30.0).await;

    let history = rig.history("split").await;
    let shards = |state, attempt| {
        let runs = history
            .iter()
            .filter(|run| (run.state(), run.attempt(), run.shards()) == (state, attempt, 6));
        runs.map(Run::shard).collect::<BTreeSet<_>>()
    };
    assert_eq!((history.len(), shards(Succeeded, 1).len()), (8, 4));
    assert_eq!(
        (shards(Lost, 1).len(), shards(Lost, 1)),
        (2, shards(Succeeded, 2))
    );
    let [child] = &rig.history("child").await[..] else {
        panic!("it runs once")
    };
    assert!(
        history
            .iter()
            .all(|shard| shard.finished() <= child.started())
    );
}

#[tokio::test(start_paused = true)]
async fn a_lost_shard_keeps_dependents_from_running_and_a_dead_nodes_shards_move() {
    let rig = Rig::new();
    let child = Job::new("child", Schedule::on_demand()).after(["split"]);
    let nodes = rig
        .nodes::<3>(&[at_two("split").shards(3).payload(2.0), child])
        .await;
    rig.until(1.9).await;
    nodes[0].link.set(Fault::Stall);
    rig.until(3.0).await;
    nodes[1].link.set(Fault::Stall);
    rig.until(30.0).await;
    let mut states = rig.states("split").await;
    states.sort_by_key(RunState::to_string);
    assert_eq!(states, [Lost, Succeeded, Succeeded]);
    assert_eq!(rig.states("child").await, []);
}

#[tokio::test(start_paused = true)]
async fn every_node_runs_each_firing_once_on_each() {
    let rig = Rig::new();
    let job = Job::new("job", Schedule::cron("*/2 * * * * *").unwrap()).every_node(true);
    let nodes = rig.nodes::<3>(&[job]).await;
    rig.until(5.0).await;
    nodes[0].link.set(Fault::Stall);
    rig.until(21.0).await;
    let on = |node| {
        rig.seen()
            .into_iter()
            .filter(move |run| run.node == node)
            .map(|run| run.due.as_second() % 60)
    };
    assert!(on("0").eq([2, 4]));
    for node in ["1", "2"] {
        assert_eq!(
            Vec::from_iter(on(node)),
            Vec::from_iter((2..=20).step_by(2))
        );
    }
    assert!(
        rig.history("job")
            .await
            .iter()
            .all(|run| run.state().is_final())
    );
}

#[tokio::test(start_paused = true)]
async fn a_dependent_runs_once_for_each_success_of_a_parent_on_another_node() {
    let rig = Rig::new();
    let parent = rig
        .node(
            "0",
            &[Job::new("parent", Schedule::every(secs(0.2)))
                .max_runs(40)
                .start(rig.start + secs(2.0))],
        )
        .await;
    let child = [Job::new("child", Schedule::on_demand()).after(["parent"])];
    let nodes = [rig.node("1", &child).await, rig.node("2", &child).await];
    rig.until(4.0).await;
    nodes
        .iter()
        .for_each(|node| node.link.set(Fault::LoseCommitReplies(3)));
    rig.until(20.0).await;
    assert_eq!(rig.states("child").await, [Succeeded; 40]);
    parent.scheduler.shutdown().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn lanes_shards_and_retries_hold_under_random_faults() {
    for seed in 0..6 {
        let (rig, mut random) = (Rig::seeded(seed), fastrand::Rng::with_seed(seed));
        let retry = Retry::attempts(3).backoff(secs(0.5)).lost(true);
        let every = |name| {
            Job::new(name, Schedule::every(secs(3.0)))
                .payload(0.9)
                .retry(retry.clone())
        };
        let jobs = [
            every("a").lane("l"),
            every("b").lane("l"),
            every("c").shards(4),
            every("d").every_node(true),
        ];
        let jobs = jobs.map(|job| job.end(rig.start + secs(70.0)));
        let nodes = three_in_lane(&rig, Lane::cluster("l", 1), &jobs).await;
        while rig.origin.elapsed() < secs(55.0) {
            let faults = [
                Fault::None,
                Fault::Stall,
                Fault::Refuse,
                Fault::LoseCommitReplies(4),
                Fault::DelayCommit(secs(1.0)),
            ];
            nodes[random.usize(..3)]
                .link
                .set(random.choice(faults).unwrap());
            tokio::time::sleep(secs(random.f64() * 3.0)).await;
        }
        nodes.iter().for_each(|node| node.link.set(Fault::None));
        rig.until(90.0).await;

        let seen = rig.seen();
        let in_lane: Vec<Seen> = seen
            .iter()
            .filter(|run| run.job.as_str() < "c")
            .cloned()
            .collect();
        assert_eq!(most_at_once(&in_lane), 1, "seed {seed}");
        for job in &jobs {
            let history = rig.history(job.name()).await;
            let attempts = BTreeSet::from_iter(
                history
                    .iter()
                    .map(|run| (run.due(), run.shard(), run.attempt())),
            );
            assert!(
                history.iter().all(|run| run.state().is_final()),
                "seed {seed}"
            );
            assert_eq!(attempts.len(), history.len(), "seed {seed}");
            let tokens = Vec::from_iter(
                seen.iter()
                    .filter(|run| run.job == job.name())
                    .map(|run| run.token),
            );
            assert_eq!(BTreeSet::from_iter(&tokens).len(), tokens.len());
            assert_eq!(history.last().unwrap().state(), Succeeded, "seed {seed}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_any_parent_each_success_of_each_parent_fires_a_dependent() {
    let rig = Rig::new();
    let parent = |name, cron| Job::new(name, Schedule::cron(cron).unwrap());
    let child = Job::new("child", Schedule::on_demand()).after(["a", "b", "never"]);
    let jobs = [
        parent("a", "5/10 * * * * *"),
        parent("b", "15/20 * * * * *"),
        Job::new("never", Schedule::on_demand()),
        child.any_parent(true),
    ];
    let _nodes = rig.nodes::<2>(&jobs).await;
    rig.until(39.0).await;
    assert_eq!(rig.dues("child"), [5, 15, 15, 25, 35, 35]);
}

#[test]
fn runs_for_every_node_keep_apart_when_no_node_has_the_stored_declaration() {
    let start: Timestamp = "2030-01-01T00:00:00Z".parse().unwrap();
    let job = each_second("job").every_node(true);
    let mut change = Change::to(Record::new(Spec::new(job), start));
    let due = Event::Due(Claimant {
        node: "0".into(),
        session: SessionId::new(1, Some(LEASE)),
        workers: 9,
        nodes: Vec::new(),
        retention: secs(60.0),
        resumes: false,
        passes: Vec::new(),
    });
    for second in [1.0, 2.0] {
        step(&mut change, &due, start + secs(second));
        assert_eq!(change.record.running().count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_firing_that_a_paused_dependent_skips_is_not_taken_for_a_due_time() {
    let rig = Rig::new();
    let child = Job::new("child", Schedule::on_demand()).after(["parent"]);
    let _node = rig.node("0", &[at_two("parent"), child.paused(true)]).await;
    rig.until(5.0).await;
    let skipped = &rig.history("child").await[0];
    assert_eq!(skipped.state(), RunState::Skipped);
    assert!(skipped.entry.cause_id().is_some());
}
