//! Tasks: keys, batches, failures, and keeping out of the jobs' way.

use std::collections::BTreeSet;

use serde_json::json;

use super::*;
use crate::store::faulty::Fault;
use crate::{Added, ErrorKind, JobFilter, Retry, Task, TaskFilter, TaskState};

fn task(seconds: f64) -> Task {
    Task::new("work", seconds)
}

async fn outcome(client: &Client, task: Task) -> Added {
    client.add_task(task).await.unwrap().outcome()
}

async fn troubles(client: &Client) -> Vec<(TroubleKind, u64)> {
    let troubles = client.task_troubles().await.unwrap();
    troubles
        .iter()
        .map(|one| (one.trouble().kind(), one.trouble().count()))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn thousands_are_shared_out_run_once_and_leave_only_their_history() {
    let rig = Rig::new();
    let nodes = rig.nodes::<3>(&[]).await;
    let (store, link) = rig.server.connect();
    let client = Client::new(store);
    rig.until(2.0).await;
    let added = client
        .add_tasks((0..3000).map(|_| task(0.1)))
        .await
        .unwrap();
    assert_eq!(
        BTreeSet::from_iter(added.iter().map(|one| one.key())).len(),
        3000
    );
    assert_eq!(link.calls("commit"), 3);
    rig.until(5.0).await;

    let seen = rig.seen();
    assert_eq!(
        (
            seen.len(),
            BTreeSet::from_iter(seen.iter().map(|run| &run.idempotency_key)).len()
        ),
        (3000, 3000)
    );
    for node in 0..nodes.len() {
        assert!(
            seen.iter()
                .filter(|run| run.node == node.to_string())
                .count()
                > 500
        );
    }
    assert!(client.jobs(&JobFilter::new()).await.unwrap().is_empty());
    assert!(client.runs(&RunFilter::new()).await.unwrap().is_empty());
    let runs = client
        .runs(&RunFilter::new().task("work", added[7].key()))
        .await
        .unwrap();
    assert_eq!(
        (runs.len(), runs[0].state(), runs[0].job()),
        (1, RunState::Succeeded, "work")
    );
    rig.until(400.0).await;
    assert_eq!(
        rig.server
            .jobs()
            .heads(crate::store::Kind::Job, "", 9)
            .await
            .unwrap(),
        []
    );
}

#[tokio::test(start_paused = true)]
async fn a_key_keeps_the_task_that_is_there_or_replaces_it_with_a_fresh_delay() {
    let rig = Rig::new();
    let (_node, client) = (rig.node("a", &[]).await, rig.client());
    let remind = |seconds| task(seconds).key("user").delay(secs(10.0));
    assert_eq!(outcome(&client, remind(1.0)).await, Added::New);
    rig.until(5.0).await;
    assert_eq!(outcome(&client, remind(2.0)).await, Added::Kept);
    assert_eq!(
        outcome(&client, remind(3.0).replace(true)).await,
        Added::Replaced
    );
    rig.until(16.0).await;
    assert_eq!(outcome(&client, remind(4.0)).await, Added::Kept);
    assert_eq!(
        outcome(&client, task(5.0).key("user").replace(true)).await,
        Added::Replaced
    );
    rig.until(30.0).await;
    assert_eq!(outcome(&client, remind(6.0)).await, Added::New);
    assert!(client.discard_task("work", "user").await.unwrap());
    assert!(!client.discard_task("work", "user").await.unwrap());
    rig.until(60.0).await;
    let seen = Vec::from_iter(
        rig.seen()
            .into_iter()
            .map(|run| (run.payload, run.began.round())),
    );
    assert_eq!(seen, [(json!(3.0), 15.0), (json!(5.0), 18.0)]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_added_once_whatever_becomes_of_its_replies() {
    for fault in [
        Fault::LoseCommitReplies(2),
        Fault::ResendCommits,
        Fault::DelayCommit(secs(0.1)),
        Fault::HangCommitReply,
        Fault::EchoCommit(secs(5.0)),
    ] {
        let rig = Rig::new();
        let (_node, (store, link)) = (rig.node("a", &[]).await, rig.server.connect());
        link.set(fault);
        let batch = [
            task(0.0),
            task(0.0).key("a").replace(true),
            task(0.0).key("a"),
        ];
        let added = Client::new(store).add_tasks(batch).await.unwrap();
        assert_eq!(
            Vec::from_iter(added.iter().map(|one| one.outcome())),
            [Added::New, Added::New, Added::Kept],
            "{fault:?}"
        );
        rig.until(30.0).await;
        assert_eq!(rig.seen().len(), 2, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_idempotency_key_outlives_the_task_though_the_first_call_failed() {
    let rig = Rig::new();
    let (_node, (store, link)) = (rig.node("a", &[]).await, rig.server.connect());
    link.set(Fault::HangCommitReply);
    let first = Client::new(store).with_idempotency_key("order");
    assert!(
        tokio::time::timeout(secs(1.0), first.add_task(task(0.0)))
            .await
            .is_err()
    );
    rig.until(1000.0).await;
    let client = rig.client().with_idempotency_key("order");
    assert_eq!(
        client.add_task(task(0.0)).await.unwrap(),
        client.add_task(task(0.0)).await.unwrap()
    );
    assert_eq!(
        client.add_task(task(1.0)).await.unwrap_err().kind(),
        ErrorKind::Conflict
    );
    rig.until(1010.0).await;
    assert_eq!(rig.seen().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn one_bad_task_refuses_its_batch_and_is_named() {
    let client = Rig::new().client();
    for (bad, cause) in [
        (task(0.0).key(""), "key name is empty"),
        (task(0.0).replace(true), "needs a key"),
        (Task::new("command", ()), "only for jobs"),
        (Task::new("work", "x".repeat(70_000)), "65536"),
        (
            Task::new("w".repeat(200), ()).key("k".repeat(51)),
            "250 bytes",
        ),
    ] {
        let error = client
            .add_tasks([task(0.0), bad])
            .await
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with("task 2 of 2") && error.contains(cause),
            "{error}"
        );
    }
    assert_eq!(client.tasks(&TaskFilter::new()).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn many_failures_are_one_trouble_and_are_retried_or_discarded_together() {
    let rig = Rig::new();
    let _node = rig
        .task_node("a", 512, |job| {
            job.retry(Retry::attempts(2).backoff(secs(1.0)))
        })
        .await;
    let client = rig.client();
    let added = client
        .add_tasks((0..1200).map(|_| task(-0.01)))
        .await
        .unwrap();
    client.add_task(task(0.0).delay(secs(500.0))).await.unwrap();
    rig.until(10.0).await;
    assert_eq!(
        (rig.seen().len(), troubles(&client).await),
        (2400, vec![(TroubleKind::Failed, 1200)])
    );
    let counted = client.task_handlers().await.unwrap().remove(0);
    assert_eq!(
        (
            counted.nodes(),
            counted.count(TaskState::Scheduled),
            counted.count(TaskState::Failed)
        ),
        (1, 1, 1200)
    );
    let filter = TaskFilter::new().state(TaskState::Failed).limit(1000);
    let first = client.tasks(&filter).await.unwrap();
    let rest = client
        .tasks(&filter.after(first[999].cursor()))
        .await
        .unwrap();
    assert_eq!(
        (rest.len(), rest[0].attempt(), rest[0].reason()),
        (200, 2, Some("on purpose"))
    );

    client
        .dismiss_run(rest[0].run().unwrap().id())
        .await
        .unwrap();
    assert_eq!(client.retry_tasks("work").await.unwrap(), 1199);
    rig.until(20.0).await;
    assert_eq!(rig.seen().len(), 3599);
    let run = client
        .task("work", added[0].key())
        .await
        .unwrap()
        .unwrap()
        .run()
        .unwrap()
        .id();
    let again = client.retry(run).await.unwrap();
    rig.until(22.0).await;
    assert_eq!(client.run(again).await.unwrap().unwrap().attempt(), 4);
    assert_eq!(
        client
            .retry(again)
            .await
            .map(drop)
            .and(client.discard_tasks("work", TaskState::Failed).await)
            .unwrap(),
        1198
    );
    rig.until(24.0).await;
    assert_eq!(troubles(&client).await, [(TroubleKind::Failed, 1)]);
}

#[tokio::test(start_paused = true)]
async fn tasks_with_no_node_or_no_worker_are_a_trouble_until_they_have_one() {
    let rig = Rig::new();
    let client = rig.client();
    client
        .add_tasks([task(100.0), task(0.0), task(0.0)])
        .await
        .unwrap();
    assert_eq!(troubles(&client).await, [(TroubleKind::Unattended, 3)]);
    let _node = rig.task_node("a", 1, |job| job).await;
    rig.until(5.0).await;
    assert_eq!(troubles(&client).await, []);
    rig.until(30.0).await;
    assert_eq!(troubles(&client).await, [(TroubleKind::Late, 2)]);
    rig.until(102.0).await;
    assert_eq!((rig.seen().len(), troubles(&client).await), (3, vec![]));
}

#[tokio::test(start_paused = true)]
async fn tasks_that_hang_leave_workers_to_jobs_and_other_handlers_and_cost_few_reads() {
    let rig = Rig::new();
    let (store, link) = rig.server.connect();
    let builder = rig
        .builder(store, "a")
        .workers(32)
        .declare(each_second("cron").handler("work"));
    let _node = builder
        .handler("hang", |_| std::future::pending())
        .start()
        .await
        .unwrap();
    let client = rig.client();
    client
        .add_tasks((0..5000).map(|_| Task::new("hang", ())))
        .await
        .unwrap();
    rig.until(5.0).await;
    link.take_rows();
    client.add_task(task(0.0)).await.unwrap();
    rig.until(10.1).await;
    assert!(link.take_rows() < 5000);
    assert_eq!(rig.dues("cron"), Vec::from_iter(1..=10));
    assert!(rig.seen().iter().all(|run| run.began
        - run.due.duration_since(rig.start).as_secs_f64()
        <= if run.job == "cron" { 0.01 } else { 0.6 }));
    assert_eq!(rig.dues("work").len(), 1);
    rig.until(3700.0).await;
    assert_eq!(
        troubles(&client).await,
        [(TroubleKind::Hung, 20), (TroubleKind::Late, 5000 - 21)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_dead_nodes_tasks_are_taken_over_and_its_lost_run_is_told() {
    let rig = Rig::new();
    let (nodes, client) = (rig.nodes::<2>(&[]).await, rig.client());
    rig.until(1.0).await;
    client.add_task(task(30.0)).await.unwrap();
    rig.until(2.0).await;
    nodes[rig.last_runner()].link.set(Fault::Stall);
    client.add_tasks((0..20).map(|_| task(0.0))).await.unwrap();
    rig.until(3.0).await;
    assert_eq!(rig.seen().len(), 21);
    rig.until(15.0).await;
    assert_eq!(troubles(&client).await, [(TroubleKind::Lost, 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_task_for_a_job_fires_it_once_when_it_is_due_and_is_a_trouble_if_that_has_gone() {
    let rig = Rig::new();
    let (_node, client) = (rig.node("a", &[on_request("job")]).await, rig.client());
    let added = client
        .add_task(Task::for_job("job", 0.5).key("a").delay(secs(5.0)))
        .await
        .unwrap();
    assert_eq!(
        (added.handler(), added.key()),
        ("tickonce.trigger", "job/a")
    );
    client.add_task(Task::for_job("gone", ())).await.unwrap();
    rig.until(10.0).await;
    assert_eq!(
        Vec::from_iter(
            rig.seen()
                .into_iter()
                .map(|run| (run.job, run.payload, run.began.floor()))
        ),
        [("job".into(), json!(0.5), 5.0)]
    );
    let told = client.task_troubles().await.unwrap();
    assert_eq!(told[0].trouble().cause(), r#"there is no job "gone""#);
}

#[tokio::test(start_paused = true)]
async fn an_idempotency_key_that_has_expired_serves_for_a_new_task() {
    let rig = Rig::new();
    let client = rig.client().with_idempotency_key("order");
    let later = |payload| task(payload).key("a").replace(true).delay(secs(999_999.0));
    assert_eq!(outcome(&client, later(1.0)).await, Added::New);
    rig.until(90_000.0).await;
    assert_eq!(outcome(&client, later(2.0)).await, Added::Replaced);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_was_lost_while_it_was_being_cancelled_can_be_retried() {
    let rig = Rig::new();
    let (first, client) = (rig.node("a", &[]).await, rig.client());
    client.add_task(task(30.0).key("a")).await.unwrap();
    rig.until(2.0).await;
    first.link.set(Fault::Stall);
    let running = client.task("work", "a").await.unwrap().unwrap();
    assert!(client.cancel(running.run().unwrap().id()).await.unwrap());
    let _second = rig.node("b", &[]).await;
    rig.until(20.0).await;
    assert!(client.retry_task("work", "a").await.unwrap());
    rig.until(25.0).await;
    assert_eq!(rig.seen().len(), 2);
}
