//! Adding and cancelling while a commit is on its way.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;
use crate::store::faulty::Fault;
use crate::{JobHandle, Overlap};

/// Adds a job that works for a second, and counts its starts.
async fn add(node: &Node, job: Job) -> (JobHandle, Arc<AtomicUsize>) {
    let starts = Arc::new(AtomicUsize::new(0));
    let count = starts.clone();
    let added = node.scheduler.add(job, move |_| {
        count.fetch_add(1, Relaxed);
        async {
            tokio::time::sleep(secs(1.0)).await;
            Ok(())
        }
    });
    (added.await.unwrap(), starts)
}

fn once_after(seconds: f64) -> Job {
    Job::new("job", Schedule::once_after(secs(seconds)))
}

/// Cancels a one-shot whose claim is stored, but not yet confirmed.
async fn cancel_during_claim(rig: &Rig, node: &Node) -> (JobHandle, Arc<AtomicUsize>) {
    let (handle, starts) = add(node, once_after(1.2)).await;
    rig.until(1.1).await;
    node.link.set(Fault::SlowReplies(secs(0.2)));
    rig.until(1.3).await;
    node.link.set(Fault::None);
    assert_eq!(rig.states("job").await, [RunState::Running]);
    handle.cancel().await;
    (handle, starts)
}

#[tokio::test(start_paused = true)]
async fn adding_a_job_that_is_faster_than_the_store_returns() {
    let rig = Rig::new();
    let node = rig.node("0", &[]).await;
    node.link.set(Fault::SlowReplies(secs(0.02)));
    let job = Job::new("job", Schedule::every(secs(0.01))).overlap(Overlap::Allow);
    let added = node.scheduler.add(job, |_| async { Ok(()) });
    let added = tokio::time::timeout(secs(5.0), added).await;
    added.expect("it is stored").unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_cancel_that_meets_a_claim_leaves_nothing_pending() {
    let rig = Rig::new();
    let node = rig.node("0", &[]).await;
    let (handle, starts) = cancel_during_claim(&rig, &node).await;
    handle.outcome().await.unwrap();
    assert_eq!(rig.states("job").await, [RunState::Cancelled]);
    assert_eq!(starts.load(Relaxed), 0);
    let (store, names) = (rig.server.connect().0, ["job".into()]);
    assert!(store.load_jobs(&names).await.unwrap().1.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_claim_is_not_started_for_the_next_job_of_that_name() {
    let rig = Rig::new();
    let node = rig.node("0", &[]).await;
    cancel_during_claim(&rig, &node).await;
    let (_, starts) = add(&node, once_after(10.0)).await;
    rig.until(10.0).await;
    assert_eq!(starts.load(Relaxed), 0);
    rig.until(20.0).await;
    assert_eq!(starts.load(Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_whose_reply_is_lost_spares_the_next_job_of_that_name() {
    let rig = Rig::new();
    let node = rig.node("0", &[]).await;
    let (old, _) = add(&node, once_after(100.0)).await;
    rig.until(1.0).await;
    node.link.set(Fault::LoseCommitReplies(2));
    old.cancel().await;
    let (_, starts) = add(&node, once_after(0.0)).await;
    rig.until(20.0).await;
    assert_eq!(rig.states("job").await, [RunState::Succeeded]);
    assert_eq!(starts.load(Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_handle_does_not_wait_for_the_next_job_of_that_name() {
    let rig = Rig::new();
    let node = rig.node("0", &[]).await;
    let job = Job::new("job", Schedule::every(secs(0.5))).overlap(Overlap::Queue);
    let (old, _) = add(&node, job.clone()).await;
    rig.until(0.2).await;
    old.cancel().await;
    add(&node, job).await;
    let run = tokio::time::timeout(secs(30.0), old.outcome()).await;
    assert_eq!(run.unwrap().unwrap().unwrap().due(), rig.start);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_two_nodes_cancel_at_once_is_forgotten_in_the_end() {
    let rig = Rig::new();
    let mut nodes = Vec::new();
    for name in ["0", "1"] {
        let node = rig
            .builder(rig.server.connect().0, name)
            .retention(secs(60.0));
        let node = node.start().await.unwrap();
        let job = node.add(each_second("job"), |_| async { Ok(()) }).await;
        nodes.push((node, job.unwrap()));
    }
    rig.until(5.2).await;
    tokio::join!(nodes[0].1.cancel(), nodes[1].1.cancel());
    rig.until(50.0).await;
    assert!(
        rig.client()
            .job("job")
            .await
            .unwrap()
            .unwrap()
            .is_unattended()
    );
    rig.until(130.0).await;
    assert!(rig.client().job("job").await.unwrap().is_none());
    assert_eq!(
        rig.states("job").await,
        [RunState::Skipped, RunState::Cancelled]
    );
}
