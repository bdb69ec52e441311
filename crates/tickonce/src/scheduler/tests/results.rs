//! What a dependent learns of the runs that it answers.

use super::*;
use crate::{RunContext, locked};

type Heard = Arc<Mutex<Vec<String>>>;

/// Fails for a payload of 0.
async fn parent(cx: RunContext) -> Result<(), JobError> {
    let number: u64 = cx.payload()?;
    cx.set_result(number * 10)?;
    (number > 0)
        .then_some(())
        .ok_or(JobError::new("on purpose"))
}

async fn child(cx: RunContext, heard: Heard) -> Result<(), JobError> {
    let mut all = Vec::new();
    for name in cx.parents() {
        let run = cx.parent(name).await?.unwrap();
        all.push(format!(
            "{name} {} {}",
            run.payload().unwrap(),
            run.result().unwrap()
        ));
    }
    locked(&heard).push(all.join(", "));
    Ok(())
}

async fn with_child(rig: &Rig, job: Job, heard: &Heard) -> Scheduler {
    let heard = heard.clone();
    let builder = rig.builder(rig.server.connect().0, "children");
    builder
        .job(job, move |cx| child(cx, heard.clone()))
        .start()
        .await
        .unwrap()
}

/// What the child hears of runs that have all ended before its node is back.
async fn heard_after(
    job: Job,
    runs: &[(&str, u64)],
    retention: f64,
) -> (Vec<String>, Rig, [Scheduler; 2]) {
    let (rig, heard) = (Rig::new(), Heard::default());
    let builder = rig.builder(rig.server.connect().0, "parents");
    let declare = |builder: SchedulerBuilder, name| {
        builder.job(on_request(name).retention(secs(retention)), parent)
    };
    let parents = ["a", "b"]
        .into_iter()
        .fold(builder, declare)
        .start()
        .await
        .unwrap();
    with_child(&rig, job.clone(), &heard)
        .await
        .shutdown()
        .await
        .unwrap();
    rig.until(5.0).await;
    for (name, number) in runs {
        rig.client().trigger_with(name, number).await.unwrap();
        tokio::time::sleep(secs(2.0)).await;
    }
    rig.until(200.0).await;
    let children = with_child(&rig, job, &heard).await;
    rig.until(220.0).await;
    let heard = locked(&heard).clone();
    (heard, rig, [parents, children])
}

#[tokio::test(start_paused = true)]
async fn a_dependent_gets_the_very_run_that_it_answers_and_a_retry_gets_it_again() {
    let runs = [
        ("a", 1),
        ("a", 0),
        ("a", 0),
        ("a", 2),
        ("a", 0),
        ("a", 3),
        ("a", 0),
    ];
    let (heard, rig, _nodes) = heard_after(on_request("child").after(["a"]), &runs, 999.0).await;
    assert_eq!(heard, ["a 1 10", "a 2 20", "a 3 30"]);
    let results = rig
        .history("a")
        .await
        .into_iter()
        .map(|run| run.result().is_some());
    assert!(results.eq(runs.map(|run| run.1 > 0)));

    let first = rig.history("child").await.remove(0);
    let again = rig.client().retry(first.id()).await.unwrap();
    let again = rig.client().run(again).await.unwrap().unwrap();
    assert!(first.entry.parents.is_some() && again.entry.parents == first.entry.parents);
}

#[tokio::test(start_paused = true)]
async fn with_two_parents_it_gets_the_latest_of_each_or_each_by_itself() {
    let (job, runs) = (
        on_request("child").after(["a", "b"]),
        [("a", 1), ("a", 2), ("b", 3)],
    );
    assert_eq!(
        heard_after(job.clone(), &runs, 999.0).await.0,
        ["a 2 20, b 3 30"]
    );
    let each = heard_after(job.any_parent(true), &runs, 999.0).await.0;
    assert_eq!(each, ["a 1 10", "a 2 20", "b 3 30"]);
}

#[tokio::test(start_paused = true)]
async fn a_parents_run_that_has_been_pruned_fails_the_dependent_that_asks_for_it() {
    let (heard, rig, _nodes) =
        heard_after(on_request("child").after(["a"]), &[("a", 1)], 1.0).await;
    let run = rig.history("child").await.remove(0);
    assert!(
        heard.is_empty() && run.reason().unwrap().contains("longer retention"),
        "{run:?}"
    );
}
