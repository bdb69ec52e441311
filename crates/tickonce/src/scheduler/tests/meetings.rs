//! Policies that meet each other, an edit, an outage or a node with no free worker.

use super::*;
use crate::store::faulty::Fault;
use crate::{ErrorKind, JobError, Lane, Overlap, Retry};
use RunState::{Succeeded, TimedOut};

fn on_demand(name: &str) -> Job {
    Job::new(name, Schedule::on_demand())
}

fn at(name: &str, seconds: f64) -> Job {
    Job::new(name, Schedule::once_after(secs(seconds)))
}

async fn start(builder: SchedulerBuilder, jobs: impl IntoIterator<Item = Job>) -> Scheduler {
    let jobs = jobs.into_iter().map(|job| job.handler("work"));
    let builder = jobs.fold(builder, SchedulerBuilder::declare);
    builder.start().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_is_stored_late_hides_no_due_time() {
    let rig = Rig::new();
    let (store, link) = rig.server.connect();
    let job = each_second("job").retry(Retry::attempts(2).backoff(secs(100.0)));
    let fail = |_| async {
        tokio::time::sleep(secs(1.5)).await;
        Err(JobError::from("no"))
    };
    let node = Scheduler::builder(store).job(job, fail);
    let _node = node.start().await.unwrap();
    rig.until(1.5).await;
    link.set(Fault::Refuse);
    rig.until(5.0).await;
    link.set(Fault::None);
    rig.until(12.5).await;
    let history = rig.history("job").await;
    let skipped = history
        .iter()
        .filter(|run| run.state() == RunState::Skipped);
    assert_eq!(skipped.map(Run::firings).sum::<u64>(), 11, "{history:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_firing_replaces_no_trigger_that_waits() {
    for every_node in [false, true] {
        let rig = Rig::new();
        let job = Job::new("job", Schedule::cron("5 * * * * *").unwrap());
        let job = job.overlap(Overlap::Replace).every_node(every_node);
        let (_node, client) = (rig.node("0", &[job]).await, rig.client());
        client.trigger_with("job", 100).await.unwrap();
        let waiting = client.trigger("job").await.unwrap();
        rig.until(10.0).await;
        let state = client.run(waiting).await.unwrap().unwrap().state();
        assert_eq!((state, rig.dues("job")), (Succeeded, vec![0, 0, 5]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_backfill_and_what_is_overdue_both_run() {
    let rig = Rig::new();
    let client = rig.client();
    let job = each_second("job").shards(2).handler("work");
    client.put(job).await.unwrap();
    rig.until(1.5).await;
    let backfill = |count: f64| client.backfill("job", rig.start - secs(count - 1.0), rig.start);
    assert_eq!(
        backfill(10_001.0).await.unwrap_err().kind(),
        ErrorKind::Full
    );
    backfill(100.0).await.unwrap();
    let _node = rig.node("0", &[]).await;
    rig.until(10.0).await;
    assert!(rig.seen().len() >= 202);
}

#[tokio::test(start_paused = true)]
async fn a_place_in_one_lane_is_no_place_in_another() {
    let rig = Rig::new();
    let node = rig.builder(rig.server.connect().0, "0");
    let node = node.lane(Lane::node("a", 1)).lane(Lane::node("b", 1));
    let jobs = [
        at("in a", 0.0).lane("a").payload(2.2),
        at("in b", 0.0).lane("b").payload(5),
        at("moved", 1.0).lane("a"),
    ];
    let _node = start(node, jobs).await;
    rig.until(2.15).await;
    let to_b = |job: Job| Ok(job.lane("b"));
    rig.client().edit("moved", to_b).await.unwrap();
    rig.until(6.0).await;
    let moved = &rig.seen()[2];
    assert!(moved.began >= 5.0, "{moved:?}");
}

#[tokio::test(start_paused = true)]
async fn a_deadline_holds_while_every_worker_is_busy() {
    let rig = Rig::new();
    let node = rig.builder(rig.server.connect().0, "0").workers(1);
    let late = at("late", 1.0).deadline(secs(2.0));
    let _node = start(node, [at("hog", 0.0).payload(100), late]).await;
    rig.until(3.1).await;
    assert_eq!(rig.states("late").await, [TimedOut]);
}

#[tokio::test(start_paused = true)]
async fn a_lane_takes_turns_with_other_jobs_for_a_worker() {
    for lane in [Lane::node("lane", 1), Lane::cluster("lane", 1)] {
        let rig = Rig::new();
        let node = rig.builder(rig.server.connect().0, "0").workers(1);
        let jobs = ["a", "b", "c"].map(|name| each_second(name).payload(1.3));
        let report = at("report", 3.0).lane("lane");
        let _node = start(node.lane(lane), jobs.into_iter().chain([report])).await;
        rig.until(15.0).await;
        assert_eq!(rig.states("report").await, [Succeeded]);
    }
}

#[tokio::test(start_paused = true)]
async fn edits_that_meet_and_look_alike_all_count() {
    let rig = Rig::new();
    let client = rig.client();
    let job = on_demand("job").handler("work").payload(0);
    client.put(job).await.unwrap();
    let add_one = |job: Job| {
        let count = job.payload_json().as_u64().unwrap();
        Ok(job.payload(count + 1))
    };
    let (store, link) = rig.server.connect();
    link.set(Fault::SlowReplies(secs(0.1)));
    let slow = Client::new(store);
    let edits = (0..3).map(|_| slow.edit("job", add_one));
    futures_util::future::try_join_all(edits).await.unwrap();
    let check = |job: Job| {
        assert_eq!(job.payload_json(), 3);
        Ok(job)
    };
    client.edit("job", check).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_trigger_does_not_choose_a_restricted_handlers_payload() {
    let rig = Rig::new();
    let node = rig.builder(rig.server.connect().0, "0").restrict("work");
    let _node = start(node, [on_demand("job").payload(1)]).await;
    rig.client().trigger_with("job", 100).await.unwrap();
    rig.until(3.0).await;
    assert_eq!(rig.states("job").await, [Succeeded]);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_due_before_the_start() {
    let rig = Rig::new();
    let delay = Job::new("delay", Schedule::delay(secs(1.0))).payload(2);
    let cron = each_second("cron").start(rig.start - secs(2.0));
    let (_node, client) = (rig.node("0", &[delay, cron]).await, rig.client());
    let filled = client.backfill("cron", rig.start - secs(9.0), rig.start);
    let filled = filled.await.unwrap().len();
    rig.until(1.0).await;
    let postpone = |job: Job| Ok(job.start(rig.start + secs(10.0)));
    client.edit("delay", postpone).await.unwrap();
    rig.until(11.0).await;
    assert_eq!((filled, rig.dues("delay")), (3, vec![0, 10]));
}

#[tokio::test(start_paused = true)]
async fn removing_a_job_records_what_it_owed() {
    let rig = Rig::new();
    let client = rig.client();
    client
        .put(each_second("job").handler("work"))
        .await
        .unwrap();
    rig.until(20.5).await;
    client.remove("job").await.unwrap();
    rig.assert_promises("job", 20).await;
}

#[tokio::test(start_paused = true)]
async fn a_new_end_keeps_the_rhythm() {
    for schedule in [Schedule::every(secs(10.0)), Schedule::delay(secs(10.0))] {
        let rig = Rig::new();
        let _node = rig.node("0", &[Job::new("job", schedule)]).await;
        rig.until(3.0).await;
        let bound = |job: Job| Ok(job.end(rig.start + secs(25.0)).max_runs(9));
        rig.client().edit("job", bound).await.unwrap();
        rig.until(40.0).await;
        assert_eq!(rig.dues("job"), [0, 10, 20]);
    }
}
