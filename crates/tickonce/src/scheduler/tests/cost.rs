//! What nodes read follows the work that is due. Counted in rows, not timed.

use super::*;
use crate::store::faulty::Fault;

fn rows(nodes: &[Node]) -> usize {
    nodes.iter().map(|node| node.link.take_rows()).sum()
}

#[tokio::test(start_paused = true)]
async fn idle_jobs_and_their_dependents_are_not_read() {
    let idle_rows = async |pairs: usize| {
        let pair = |n| {
            let parent = on_request(&format!("parent {n}"));
            [
                on_request(&format!("child {n}")).after([parent.name()]),
                parent,
            ]
        };
        let rig = Rig::new();
        let nodes = rig
            .nodes::<1>(&Vec::from_iter((0..pairs).flat_map(pair)))
            .await;
        rig.until(20.0).await;
        rows(&nodes);
        rig.until(30.0).await;
        rows(&nodes)
    };
    assert_eq!(idle_rows(1000).await, idle_rows(50).await);
}

#[tokio::test(start_paused = true)]
async fn twelve_nodes_read_little_more_between_them_than_two() {
    async fn busy_rows<const N: usize>() -> usize {
        let rig = Rig::new();
        let jobs = Vec::from_iter((0..100).map(|n| each_second(&format!("job {n}"))));
        let nodes = rig.nodes::<N>(&jobs).await;
        // Between two of the polls that look at every bucket.
        rig.until(9.0).await;
        rows(&nodes);
        rig.until(11.5).await;
        let read = rows(&nodes);
        rig.assert_promises("job 7", 11).await;
        read
    }
    let (two, twelve) = (busy_rows::<2>().await, busy_rows::<12>().await);
    assert!(twelve <= two * 5 / 4, "{twelve} rows against {two}");
}

#[tokio::test(start_paused = true)]
async fn when_the_store_is_slow_for_all_no_node_stands_in_for_another() {
    let rig = Rig::new();
    let jobs = (0..40).map(|n| Job::new(n.to_string(), Schedule::delay(secs(0.001))));
    let jobs = Vec::from_iter(jobs.map(|job| job.handler("work")));
    let mut nodes = Vec::new();
    for name in ["0", "1", "2", "3"] {
        let (store, link) = rig.server.connect();
        link.set(Fault::SlowReplies(secs(0.3)));
        let builder = rig.builder(store, name).lease(secs(60.0));
        let builder = (jobs.iter().cloned()).fold(builder, SchedulerBuilder::declare);
        nodes.push(builder.start().await.unwrap());
    }
    rig.until(60.0).await;
    let settled = rig.seen().into_iter().filter(|run| run.began > 30.0);
    let places = std::collections::BTreeSet::from_iter(settled.map(|run| (run.job, run.node)));
    assert_eq!(places.len(), jobs.len(), "{places:?}");
}

#[tokio::test(start_paused = true)]
async fn the_one_node_that_is_left_of_six_fires_every_job_long_before_the_leases_end() {
    let rig = Rig::new();
    let jobs = Vec::from_iter((0..30).map(|n| each_second(&format!("job {n}"))));
    let nodes = rig.nodes::<6>(&jobs).await;
    rig.until(3.5).await;
    (nodes[1..].iter()).for_each(|node| node.link.set(Fault::Stall));
    rig.until(6.95).await;
    for job in &jobs {
        assert_eq!(rig.dues(job.name()), [1, 2, 3, 4, 5, 6], "{}", job.name());
    }
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_applies_late_on_a_job_outside_the_share_is_started() {
    let rig = Rig::new();
    let nodes = rig.nodes::<6>(&[]).await;
    let tasks = Vec::from_iter((0..10).map(|n| one_shot(&format!("task {n}"), 3.0)));
    for task in &tasks {
        rig.client().put(task.clone()).await.unwrap();
    }
    rig.until(2.9).await;
    (nodes[1..].iter()).for_each(|node| node.link.set(Fault::RefuseJobCommits));
    // Its own share first, and then the others' overdue jobs.
    rig.until(3.1).await;
    nodes[0].link.set(Fault::DelayCommit(secs(0.3)));
    rig.until(5.5).await;
    for task in &tasks {
        assert_eq!(
            rig.states(task.name()).await,
            [RunState::Succeeded],
            "{}",
            task.name()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_trigger_does_not_wait_for_an_owner_and_its_second_that_have_both_failed() {
    let rig = Rig::new();
    let jobs = Vec::from_iter((0..10).map(|n| on_request(&format!("job {n}"))));
    let nodes = rig.nodes::<6>(&jobs).await;
    rig.until(3.1).await;
    (nodes[1..].iter()).for_each(|node| node.link.set(Fault::Stall));
    for job in &jobs {
        rig.client().trigger(job.name()).await.unwrap();
    }
    rig.until(3.9).await;
    assert_eq!(rig.seen().len(), jobs.len());
}

#[tokio::test(start_paused = true)]
async fn the_last_starts_of_a_burst_do_not_wait_for_the_first() {
    let rig = Rig::new();
    let (store, link) = rig.server.connect();
    // Two full batches, and a rest that is not worth a third.
    let jobs = (0..450)
        .map(|n| Job::new(n.to_string(), Schedule::cron("30 * * * * *").unwrap()).handler("work"));
    let builder = rig.builder(store, "a").lease(secs(60.0));
    let _node = jobs
        .fold(builder, SchedulerBuilder::declare)
        .start()
        .await
        .unwrap();
    link.set(Fault::SlowReplies(secs(0.02)));
    rig.until(60.0).await;
    let began = Vec::from_iter(rig.seen().iter().map(|run| run.began));
    assert_eq!(began.len(), 450);
    assert!(
        began[449] - began[0] < 0.01,
        "from {} to {}",
        began[0],
        began[449]
    );
}
