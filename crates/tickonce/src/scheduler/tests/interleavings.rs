//! Orders of events that the simulation is on the watch for, each in its smallest form.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU32, Ordering};

use jiff::SignedDuration;
use tokio::time::{sleep, timeout};

use super::*;
use crate::store::faulty::Fault;
use crate::store::subscribers;
use crate::{ErrorKind, JobHandle, Lane, Retry, Subscription};

fn on_demand(name: &str) -> Job {
    Job::new(name, Schedule::on_demand()).handler("work")
}

async fn add(node: &Node, job: Job) -> JobHandle {
    node.scheduler.add(job, |_| async { Ok(()) }).await.unwrap()
}

async fn stored(rig: &Rig, name: &str) -> Job {
    rig.client().job(name).await.unwrap().unwrap().job().clone()
}

#[tokio::test(start_paused = true)]
async fn a_job_that_is_stored_before_its_manifest_counts_as_declared() {
    let rig = Rig::new();
    let nodes = rig.nodes::<2>(&[]).await;
    // The next manifest now has to wait for a poll.
    add(&nodes[0], on_demand("first")).await;
    add(&nodes[0], on_demand("job").payload(1)).await;
    let refusal = rig.client().remove("job").await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Conflict);
    add(&nodes[1], on_demand("job").payload(2)).await;
    rig.until(5.0).await;
    assert_eq!(*stored(&rig, "job").await.payload_json(), 1);

    nodes[0].scheduler.shutdown().await.unwrap();
    rig.until(7.0).await;
    assert_eq!(*stored(&rig, "job").await.payload_json(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_manifest_that_is_sent_twice_is_not_written_again() {
    let rig = Rig::new();
    let (store, link) = rig.server.connect();
    link.set(Fault::ResendCommits);
    let start = timeout(secs(1.0), rig.builder(store, "0").start());
    let _scheduler = start.await.unwrap().unwrap();
    assert_eq!(link.calls("commit"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_is_added_again_in_one_instant_has_new_ids_and_tokens() {
    let rig = Rig::new();
    let node = rig.node("0", &[]).await;
    for _ in 0..3 {
        let handle = add(&node, Job::new("job", Schedule::every(secs(9.0)))).await;
        while rig
            .states("job")
            .await
            .iter()
            .any(|state| !state.is_final())
        {
            tokio::task::yield_now().await;
        }
        handle.cancel().await;
        handle.outcome().await.unwrap();
    }
    assert_eq!(rig.origin.elapsed(), Duration::ZERO);
    let runs = rig.history("job").await;
    let tokens: Vec<u64> = runs.iter().filter_map(Run::token).collect();
    assert_eq!(runs.len(), 3);
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}

#[tokio::test(start_paused = true)]
async fn a_creation_that_arrives_after_the_job_has_gone_undoes_no_run() {
    let rig = Rig::new();
    let node = rig.node("0", &[]).await;
    node.link.set(Fault::DelayCommit(secs(3.0)));
    let handle = add(&node, Job::new("job", Schedule::every(secs(99.0)))).await;
    rig.until(1.0).await;
    handle.cancel().await;
    rig.until(20.0).await;
    assert_eq!(rig.states("job").await, [RunState::Succeeded]);
}

#[tokio::test(start_paused = true)]
async fn an_edit_whose_reply_is_lost_is_not_made_again_over_a_later_one() {
    for (others, outcome) in [(1, Ok(())), (20, Err(ErrorKind::Unavailable))] {
        let rig = Rig::new();
        rig.client().put(on_demand("job").payload(0)).await.unwrap();
        let count = async |client: Client| {
            let more = |job: Job| {
                let count = job.payload_json().as_u64().unwrap();
                Ok(job.payload(count + 1))
            };
            client.edit("job", more).await.map_err(|error| error.kind())
        };
        let (store, link) = rig.server.connect();
        link.set(Fault::HangCommitReply);
        let meanwhile = async {
            rig.until(1.0).await;
            for _ in 0..others {
                count(rig.client()).await.unwrap();
            }
        };
        assert_eq!(
            tokio::join!(count(Client::new(store)), meanwhile).0,
            outcome
        );
        assert_eq!(*stored(&rig, "job").await.payload_json(), others + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dependent_answers_each_success_from_before_anyone_first_looked() {
    let rig = Rig::new();
    let _parent = rig.node("0", &[each_second("parent")]).await;
    rig.until(0.5).await;
    let put = on_demand("put").handler("late").after(["parent"]);
    rig.client().put(put).await.unwrap();
    let declared = [on_demand("declared").after(["parent"])];
    let node = rig.node("1", &declared).await;
    node.link.set(Fault::Refuse);
    rig.until(4.2).await;
    node.link.set(Fault::None);
    let late = rig.builder(rig.server.connect().0, "2");
    let _late = late
        .handler("late", |_| async { Ok(()) })
        .start()
        .await
        .unwrap();
    rig.until(8.9).await;
    for job in ["put", "declared"] {
        assert_eq!(rig.states(job).await, [RunState::Succeeded; 8], "{job}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_index_forgets_only_the_subscribers_that_have_gone() {
    let rig = Rig::new();
    let (client, store) = (rig.client(), rig.server.connect().0);
    let subscriber = |name| on_demand(name).event(Subscription::to("topic"));
    let node = rig.node("0", &[subscriber("edited")]).await;
    node.scheduler.shutdown().await.unwrap();
    for job in [subscriber("gone"), subscriber("kept"), on_demand("edited")] {
        client.put(job).await.unwrap();
    }
    client.remove("gone").await.unwrap();
    let after = async |hours| {
        rig.server.step_clock(SignedDuration::from_hours(hours));
        let _node = rig.node("0", &[]).await;
        sleep(secs(1.0)).await;
        subscribers::of(&store, "topic").await.unwrap().join(" ")
    };
    assert_eq!(after(23).await, "edited gone kept");
    assert_eq!(after(2).await, "edited kept");
    assert_eq!(after(25).await, "edited kept");
}

#[tokio::test(start_paused = true)]
async fn a_declaration_that_is_held_back_for_days_keeps_its_place_in_the_index() {
    let rig = Rig::new();
    let old = rig.node("0", &[on_demand("job")]).await;
    let _new = rig
        .node("1", &[on_demand("job").event(Subscription::to("topic"))])
        .await;
    rig.server.step_clock(SignedDuration::from_hours(48));
    let _pruner = rig.node("2", &[]).await;
    rig.until(70.0).await;
    old.scheduler.shutdown().await.unwrap();
    rig.until(72.0).await;
    assert_eq!(rig.client().emit("topic", 0).await.unwrap().runs().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_retry_is_not_split_by_shards_that_came_later() {
    let rig = Rig::new();
    let job = on_demand("job").payload(9.0).timeout(secs(1.0));
    let _node = rig
        .node("0", &[job.retry(Retry::attempts(2).backoff(secs(5.0)))])
        .await;
    rig.client().trigger("job").await.unwrap();
    rig.until(3.0).await;
    rig.client()
        .edit("job", |job| Ok(job.shards(3)))
        .await
        .unwrap();
    rig.until(20.0).await;
    let runs = rig.history("job").await;
    let attempts: Vec<_> = runs
        .iter()
        .map(|run| (run.attempt(), run.shards()))
        .collect();
    assert_eq!(attempts, [(1, 1), (2, 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_new_schedule_repeats_nothing_that_fired_while_the_clock_was_ahead() {
    let rig = Rig::new();
    let _node = rig.node("0", &[each_second("job")]).await;
    rig.until(5.2).await;
    rig.server.step_clock(SignedDuration::from_secs(100));
    rig.until(10.2).await;
    rig.server.step_clock(SignedDuration::from_secs(-100));
    rig.until(15.2).await;
    let even = |job: Job| Ok(job.reschedule(Schedule::cron("*/2 * * * * *")?));
    rig.client().edit("job", even).await.unwrap();
    rig.until(120.5).await;
    let dues = rig.dues("job");
    assert_eq!(BTreeSet::from_iter(&dues).len(), dues.len(), "{dues:?}");
    assert!(dues.contains(&104) && dues.contains(&112), "{dues:?}");
}

#[tokio::test(start_paused = true)]
async fn a_node_asks_for_no_place_in_a_lane_that_it_may_not_use_yet() {
    // In some of these the second node becomes the owner while the first has the run.
    for seed in 0..6 {
        let rig = Rig::seeded(seed);
        let job = Job::new("job", Schedule::every(secs(99.0)))
            .handler("work")
            .payload(9.0);
        let job = job.timeout(secs(2.0)).lane("lane");
        let job = job.retry(Retry::attempts(2).backoff(Duration::ZERO));
        let start = async |name| {
            let (store, link) = rig.server.connect();
            link.set(Fault::SlowReplies(secs(0.001)));
            let builder = rig.builder(store, name).lane(Lane::cluster("lane", 1));
            (builder.declare(job.clone()).start().await.unwrap(), link)
        };
        let first = start("0").await;
        rig.until(0.3).await;
        let _second = start("1").await;
        rig.until(6.0).await;
        assert_eq!(rig.seen().len(), 2);
        assert!(first.1.calls("acquire") < 10, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_with_a_new_session_starts_no_run_beside_one_of_the_old() {
    static BEGUN: AtomicU32 = AtomicU32::new(0);
    static GOING: AtomicU32 = AtomicU32::new(0);
    static MOST: AtomicU32 = AtomicU32::new(0);
    struct Going;
    impl Drop for Going {
        fn drop(&mut self) {
            GOING.fetch_sub(1, Ordering::Relaxed);
        }
    }

    let rig = Rig::new();
    let (store, link) = rig.server.connect();
    let job = Job::new("job", Schedule::every(secs(0.5))).every_node(true);
    let slow_to_stop = |cx: crate::RunContext| async move {
        BEGUN.fetch_add(1, Ordering::Relaxed);
        MOST.fetch_max(GOING.fetch_add(1, Ordering::Relaxed) + 1, Ordering::Relaxed);
        let _going = Going;
        cx.cancelled().await;
        std::future::pending().await
    };
    let builder = rig.builder(store, "0").lease(secs(60.0));
    let _scheduler = builder.job(job, slow_to_stop).start().await.unwrap();
    rig.until(1.0).await;
    link.set(Fault::Refuse);
    // The lease is lost at 54 s, and the run has until 57 s.
    rig.until(54.0).await;
    link.set(Fault::None);
    rig.until(62.0).await;
    assert_eq!(
        [&BEGUN, &MOST].map(|count| count.load(Ordering::Relaxed)),
        [2, 1]
    );
}

#[tokio::test(start_paused = true)]
async fn a_job_that_is_changed_to_run_on_every_node_waits_for_its_earlier_run() {
    let rig = Rig::new();
    let _node = rig.node("0", &[each_second("job").payload(5.5)]).await;
    rig.until(1.5).await;
    let everywhere = |job: Job| Ok(job.every_node(true));
    rig.client().edit("job", everywhere).await.unwrap();
    rig.until(9.0).await;
    assert_eq!(rig.dues("job"), [1, 7]);
}
