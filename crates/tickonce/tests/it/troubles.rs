//! What operators are told: troubles, filters, counts and lanes.

use tickonce::RunState::{Failed, Succeeded};
use tickonce::{Condition, ErrorKind, JobFilter, Lane, Retry, TroubleKind};

use super::*;

/// Each as its kind, count, and the seconds at which it began and ended.
async fn troubles(store: &Store, job: &str) -> Vec<(TroubleKind, u64, i64, Option<i64>)> {
    let job = Client::new(store.clone()).job(job).await.unwrap().unwrap();
    let tell = |trouble: tickonce::Trouble| {
        let ended = trouble.ended().map(|end| end.as_second());
        (
            trouble.kind(),
            trouble.count(),
            trouble.since().as_second(),
            ended,
        )
    };
    job.troubles().into_iter().map(tell).collect()
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_a_trouble_from_its_last_retry_until_a_while_after_a_success() {
    let store = store();
    let job = every("a", 100.0).retry(Retry::attempts(2).backoff(secs(2.0)));
    let fail = |cx: RunContext| async move {
        match cx.due().as_second() {
            ..200 => Err(JobError::new("no disk")),
            _ => Ok(()),
        }
    };
    let _node = Scheduler::builder(store.clone())
        .job(job, fail)
        .start()
        .await
        .unwrap();
    sleep(secs(1.0)).await;
    assert_eq!(troubles(&store, "a").await, []);
    sleep(secs(150.0)).await;
    assert_eq!(
        troubles(&store, "a").await,
        [(TroubleKind::Failed, 2, 2, None)]
    );
    sleep(secs(300.0)).await;
    assert_eq!(
        troubles(&store, "a").await,
        [(TroubleKind::Failed, 2, 2, Some(200))]
    );
    sleep(secs(500.0)).await;
    assert_eq!(troubles(&store, "a").await, []);

    let job = Client::new(store).job("a").await.unwrap().unwrap();
    assert_eq!(job.recent(), [&[Failed; 4][..], &[Succeeded; 8]].concat());
    assert_eq!(job.last_success().unwrap().as_second(), 900);
    assert_eq!(job.upcoming().nth(1).unwrap().as_second(), 1100);
}

#[tokio::test(start_paused = true)]
async fn downtime_shows_as_unattended_then_missed_and_a_slow_run_as_overlapped() {
    let store = store();
    let job = every("a", 10.0).payload(15.0);
    start(&store, job.clone().payload(0.0))
        .await
        .shutdown()
        .await
        .unwrap();
    sleep(secs(45.0)).await;
    let kinds =
        async || Vec::from_iter(troubles(&store, "a").await.iter().map(|one| (one.0, one.3)));
    assert_eq!(kinds().await, [(TroubleKind::Unattended, None)]);
    let _node = start(&store, job).await;
    sleep(secs(10.0)).await;
    assert_eq!(
        kinds().await,
        [(TroubleKind::Missed, None), (TroubleKind::Overlapped, None)]
    );
}

#[tokio::test(start_paused = true)]
async fn jobs_are_found_and_counted_beyond_one_page_of_heads() {
    let store = store();
    let later = |name: &str| Job::new(name, Schedule::once_after(secs(1000.0)));
    let mut builder = Scheduler::builder(store.clone()).lane(Lane::node("one", 1));
    for n in 0..2500 {
        builder = builder.job(later(&format!("n{n:04}")), work);
    }
    let jobs = [
        now("x low").payload(60.0).lane("one"),
        now("x high").payload(60.0).lane("one").priority(1),
        later("y Paused").paused(true),
        later("z elsewhere").on(["other"]),
        later("z here").on(["me"]),
    ];
    let builder = jobs
        .into_iter()
        .fold(builder, |all, job| all.job(job, work));
    let _node = builder.node("me").start().await.unwrap();
    sleep(secs(1.0)).await;

    let client = Client::new(store);
    let names = async |filter: JobFilter| {
        let jobs = client.jobs(&filter).await.unwrap();
        Vec::from_iter(jobs.iter().map(|job| job.job().name().to_owned()))
    };
    let only = |condition| JobFilter::new().only(condition);
    assert_eq!(names(JobFilter::new().search("pAUS")).await, ["y Paused"]);
    let nines = JobFilter::new().search("99").after("n1998").limit(2);
    assert_eq!(names(nines).await, ["n1999", "n2099"]);
    assert_eq!(names(only(Condition::Paused)).await, ["y Paused"]);
    assert_eq!(names(only(Condition::Troubled)).await, ["z elsewhere"]);
    assert_eq!(names(only(Condition::Unattended)).await, ["z elsewhere"]);
    assert_eq!(names(only(Condition::Running)).await, ["x high"]);
    assert_eq!(names(only(Condition::Pending)).await, ["x low"]);

    let all = client.census().await.unwrap();
    let counts = [
        all.jobs(),
        all.running(),
        all.pending(),
        all.paused(),
        all.unattended(),
    ];
    assert_eq!(counts, [2505, 1, 1, 1, 1]);
    let lane = client.lanes().await.unwrap().remove(0);
    assert_eq!(
        [lane.running()[0].job(), lane.pending()[0].job()],
        ["x high", "x low"]
    );
    let soon = client.soonest(client.now().await.unwrap(), 10).await;
    assert_eq!(soon.unwrap().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn runs_are_found_by_state_beyond_one_page_of_history() {
    let store = store();
    let node = Scheduler::builder(store.clone()).job(every("a", 1.0), async |cx| {
        match cx.due().as_second() {
            3 | 5 | 1200 => Err(JobError::new("no disk")),
            _ => Ok(()),
        }
    });
    let _node = node.start().await.unwrap();
    sleep(secs(1500.0)).await;
    let client = Client::new(store);
    let failed = RunFilter::new().state("failed".parse().unwrap()).limit(2);
    let dues = |runs: &[Run]| Vec::from_iter(runs.iter().map(|run| run.due().as_second()));
    let first = client.runs(&failed).await.unwrap();
    assert_eq!(dues(&first), [1200, 5]);
    let rest = client.runs(&failed.before(first[1].id())).await.unwrap();
    assert_eq!(dues(&rest), [3]);
}

#[tokio::test(start_paused = true)]
async fn the_second_of_two_editors_is_refused() {
    let store = store();
    let old = every("a", 10.0);
    let _node = start(&store, old.clone()).await;
    let client = Client::new(store);
    client.put_if(&old, old.clone().priority(1)).await.unwrap();
    let second = client.put_if(&old, old.clone().priority(2)).await;
    assert_eq!(second.unwrap_err().kind(), ErrorKind::Conflict);

    let job = client.job("a").await.unwrap().unwrap();
    assert_eq!(job.declaration(), Some(old));
    let json = serde_json::to_string(job.job()).unwrap();
    assert_eq!(
        json,
        r#"{"name":"a","schedule":{"every_ms":10000},"priority":1}"#
    );
    assert_eq!(serde_json::from_str::<Job>(&json).unwrap(), *job.job());
}
