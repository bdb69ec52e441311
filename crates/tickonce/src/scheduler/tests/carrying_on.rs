//! Runs that go on from a checkpoint.

use super::*;
use crate::store::faulty::Fault;
use crate::{Retry, RunContext, locked};

/// Each step that was done, with its node and attempt.
type Steps = Arc<Mutex<Vec<(u32, String, u32)>>>;

/// Ten steps of a second each.
async fn export(cx: RunContext, steps: Steps) -> Result<(), JobError> {
    for step in cx.checkpoint()?.unwrap_or(0)..10 {
        tokio::time::sleep(secs(1.0)).await;
        locked(&steps).push((step, cx.node().into(), cx.attempt()));
        cx.write(step.to_string());
        cx.save_checkpoint(step + 1).await?;
    }
    Ok(())
}

async fn exporter(rig: &Rig, name: &str, job: &Job, steps: &Steps) -> Node {
    let ((store, link), steps) = (rig.server.connect(), steps.clone());
    let builder = rig.builder(store, name).drain(Duration::ZERO);
    let builder = builder.job(job.clone(), move |cx| export(cx, steps.clone()));
    let scheduler = builder.start().await.unwrap();
    Node { scheduler, link }
}

fn once() -> Job {
    Job::new("job", Schedule::once_after(Duration::ZERO))
}

#[tokio::test(start_paused = true)]
async fn a_run_goes_on_through_two_deploys_as_one_attempt_with_all_its_output() {
    let (rig, steps, job) = (Rig::new(), Steps::default(), once().hand_over(true));
    let a = exporter(&rig, "a", &job, &steps).await;
    rig.until(3.5).await;
    let b = exporter(&rig, "b", &job, &steps).await;
    a.scheduler.shutdown().await.unwrap();
    rig.until(7.8).await;
    b.scheduler.shutdown().await.unwrap();
    assert_eq!(rig.states("job").await, [RunState::Pending]);
    let _c = exporter(&rig, "c", &job, &steps).await;
    rig.until(20.0).await;

    let mut steps = locked(&steps).clone();
    assert!(
        steps
            .iter()
            .map(|step| (step.0, step.2))
            .eq((0..10).map(|step| (step, 1)))
    );
    steps.dedup_by(|one, other| one.1 == other.1);
    assert_eq!(steps.len(), 3);
    assert_eq!(rig.states("job").await, [RunState::Succeeded]);
    let output = rig.client().output(rig.history("job").await[0].id()).await;
    assert_eq!(output.unwrap().unwrap(), b"0123456789");
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_cut_off_does_no_step_past_its_last_checkpoint_but_one() {
    let job = once().retry(Retry::attempts(2).lost(true).backoff(Duration::ZERO));
    let (rig, steps) = (Rig::new(), Steps::default());
    let a = exporter(&rig, "a", &job, &steps).await;
    rig.until(3.5).await;
    a.link.set(Fault::Stall);
    let _b = exporter(&rig, "b", &job, &steps).await;
    rig.until(13.0).await;
    a.link.set(Fault::None);
    rig.until(30.0).await;
    let done = Vec::from_iter(locked(&steps).iter().map(|step| (step.0, step.2)));
    let expected = (0..4)
        .map(|step| (step, 1))
        .chain((3..10).map(|step| (step, 2)));
    assert_eq!(done, Vec::from_iter(expected));
}

#[tokio::test(start_paused = true)]
async fn a_run_that_carries_on_is_refused_its_checkpoint_once_it_has_been_given_up() {
    let (rig, steps, job) = (Rig::new(), Steps::default(), once().carry_on(true));
    let a = exporter(&rig, "a", &job, &steps).await;
    rig.until(1.5).await;
    a.link.set(Fault::Refuse);
    let _b = exporter(&rig, "b", &job, &steps).await;
    rig.until(15.0).await;
    a.link.set(Fault::None);
    rig.until(30.0).await;
    let run = rig.history("job").await.remove(0);
    assert!(run.reason().unwrap().contains("was not saved"), "{run:?}");
    assert_eq!(locked(&steps).len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_postponed_run_holds_no_worker_and_is_refused_where_no_other_node_would_know_of_it() {
    for holds_jobs in [true, false] {
        let rig = Rig::new();
        let builder = rig
            .builder(rig.server.connect_as(holds_jobs).0, "a")
            .workers(1);
        // With locks only, a node goes by its own clock.
        let now = if holds_jobs {
            rig.start
        } else {
            Timestamp::now()
        };
        let soon = |name, after: f64| Job::new(name, Schedule::at(now + secs(after + 1.0)));
        let builder = builder.job(soon("job", 0.0), async |cx| match cx.checkpoint()? {
            Some(true) => Ok(()),
            _ => {
                cx.save_checkpoint(true).await?;
                Err(JobError::postpone(secs(600.0)))
            }
        });
        let node = builder
            .declare(soon("other", 5.0).handler("work"))
            .start()
            .await
            .unwrap();
        let last = async || {
            let runs = Client::new(node.store().clone());
            runs.runs(&RunFilter::new().job("job"))
                .await
                .unwrap()
                .remove(0)
        };
        rig.until(599.0).await;
        assert_eq!(rig.seen().len(), 1);
        if holds_jobs {
            assert_eq!(last().await.state(), RunState::Pending);
            rig.until(630.0).await;
            assert_eq!(last().await.state(), RunState::Succeeded);
        } else {
            assert!(last().await.reason().unwrap().contains("holds locks only"));
        }
    }
}
