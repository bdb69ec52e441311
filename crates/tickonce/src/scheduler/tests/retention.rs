//! Whose history a retention touches.

use jiff::SignedDuration;

use super::*;
use crate::Documents;

const HOUR: f64 = 3600.0;

fn every(name: &str, seconds: f64) -> Job {
    Job::new(name, Schedule::every(secs(seconds))).handler("work")
}

fn once(name: &str) -> Job {
    Job::new(name, Schedule::once_after(Duration::ZERO)).handler("work")
}

fn on_demand(name: &str) -> Job {
    Job::new(name, Schedule::on_demand()).handler("work")
}

impl Rig {
    async fn keeping(&self, retention: f64, jobs: &[Job]) -> Node {
        let (store, link) = self.server.connect();
        let builder = self.builder(store, "keeper").retention(secs(retention));
        let builder = jobs
            .iter()
            .cloned()
            .fold(builder, SchedulerBuilder::declare);
        let scheduler = builder.start().await.unwrap();
        Node { scheduler, link }
    }

    async fn kept(&self, job: &str) -> usize {
        self.history(job).await.len()
    }

    async fn has_job(&self, job: &str) -> bool {
        self.client().job(job).await.unwrap().is_some()
    }

    fn retentions(&self) -> Documents {
        Documents::new(self.server.connect().0, "tickonce.retention")
    }

    /// Moves the store's clock while no node is up, which to the next one is time that has passed.
    async fn skip_hours(&self, node: Node, hours: i64) {
        node.scheduler.shutdown().await.unwrap();
        self.server.step_clock(SignedDuration::from_hours(hours));
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_retention_leaves_another_applications_history_alone() {
    for is_down in [false, true] {
        let rig = Rig::new();
        let first = rig.node("first", &[every("first", 10.0)]).await;
        rig.until(45.0).await;
        if is_down {
            first.scheduler.shutdown().await.unwrap();
        }
        let _second = rig.keeping(1.0, &[every("second", 1.0)]).await;
        rig.until(49.7).await;
        assert_eq!((rig.kept("first").await, rig.kept("second").await), (5, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn history_from_before_the_list_is_kept_until_it_is_twice_as_old() {
    for days in [1, 200] {
        let rig = Rig::new();
        let first = rig.node("first", &[once("first")]).await;
        rig.until(5.0).await;
        rig.skip_hours(first, days * 24).await;
        assert!(rig.retentions().remove("in-use").await.unwrap());
        let mut second = rig.keeping(1.0, &[]).await;
        for (at, more_days, kept) in [(10.0, days.max(28), 1), (15.0, 2 * days, 0)] {
            rig.skip_hours(second, more_days * 24).await;
            second = rig.keeping(1.0, &[]).await;
            rig.until(at).await;
            assert_eq!(rig.kept("first").await, kept, "{days} days");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_jobs_own_retention_beats_the_nodes_be_it_longer_or_shorter() {
    let rig = Rig::new();
    let jobs = [
        every("shorter", 10.0).retention(secs(12.0)),
        every("plain", 10.0),
        every("longer", 10.0).retention(secs(82.0)),
    ];
    let _node = rig.keeping(42.0, &jobs).await;
    // The node prunes every 21 s.
    rig.until(215.0).await;
    let kept = [
        rig.kept("shorter").await,
        rig.kept("plain").await,
        rig.kept("longer").await,
    ];
    assert_eq!(kept, [2, 5, 9]);
}

#[tokio::test(start_paused = true)]
async fn a_deploy_can_shorten_the_nodes_retention_and_give_a_job_its_own() {
    let rig = Rig::new();
    let _old = rig.node("old", &[every("job", 10.0)]).await;
    rig.until(45.0).await;
    let _new = rig
        .keeping(1.0, &[every("job", 10.0).retention(secs(HOUR))])
        .await;
    rig.until(49.0).await;
    assert_eq!(rig.kept("job").await, 5);
}

#[tokio::test(start_paused = true)]
async fn a_put_job_is_pruned_by_the_nodes_that_can_run_it() {
    let rig = Rig::new();
    let other = rig.builder(rig.server.connect().0, "other");
    let other = other.handler("rare", |_| async { Ok(()) });
    let _other = other.start().await.unwrap();
    let jobs = [
        on_demand("shared"),
        on_demand("placed here").on(["keeper"]),
        on_demand("placed elsewhere").on(["other"]),
        on_demand("other handler").handler("rare"),
        on_demand("own").retention(secs(HOUR)),
    ];
    let _keeper = rig.keeping(10.0, &[]).await;
    for job in &jobs {
        rig.client().put(job.clone()).await.unwrap();
        rig.client().trigger(job.name()).await.unwrap();
    }
    rig.until(30.0).await;
    for (job, kept) in jobs.iter().zip([0, 0, 1, 1, 1]) {
        assert_eq!(rig.kept(job.name()).await, kept, "{}", job.name());
    }
}

#[tokio::test(start_paused = true)]
async fn a_pass_reaches_the_jobs_of_every_page() {
    let rig = Rig::new();
    let mut jobs = Vec::from_iter((0..1100).map(|n| once(&format!("job {n}"))));
    jobs.push(once("own").retention(secs(HOUR)));
    let _node = rig.keeping(4.0, &jobs).await;
    rig.until(15.0).await;
    let runs = rig.client().runs(&RunFilter::new()).await.unwrap();
    assert_eq!(Vec::from_iter(runs.iter().map(Run::job)), ["own"]);
}

#[tokio::test(start_paused = true)]
async fn a_one_offs_record_and_runs_go_after_its_own_retention_or_else_the_nodes() {
    let rig = Rig::new();
    let node = rig
        .keeping(20.0, &[on_demand("audit").retention(secs(HOUR))])
        .await;
    let client = rig.client();
    client
        .put(once("shorter").retention(secs(2.0)))
        .await
        .unwrap();
    client.put(once("plain")).await.unwrap();
    client
        .put(once("longer").retention(secs(60.0)))
        .await
        .unwrap();
    let added = Job::new("added", Schedule::once_after(Duration::ZERO)).retention(secs(60.0));
    let _added = node
        .scheduler
        .add(added, |_| async { Ok(()) })
        .await
        .unwrap();

    for (time, expected) in [(15.0, [0, 1, 1, 1]), (45.0, [0, 0, 1, 1]), (85.0, [0; 4])] {
        rig.until(time).await;
        for (job, expected) in ["shorter", "plain", "longer", "added"]
            .into_iter()
            .zip(expected)
        {
            let found = (rig.has_job(job).await, rig.kept(job).await);
            assert_eq!(found, (expected == 1, expected), "{job} at {time}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_expired_one_off_does_not_take_its_successors_runs_with_it() {
    let rig = Rig::new();
    let _node = rig.node("0", &[]).await;
    rig.client()
        .put(once("task").retention(secs(1.0)))
        .await
        .unwrap();
    rig.until(10.0).await;
    assert!(!rig.has_job("task").await);
    rig.client().put(once("task")).await.unwrap();
    rig.until(130.0).await;
    assert_eq!(rig.kept("task").await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_removed_jobs_history_goes_in_the_end_and_so_does_its_retention() {
    let rig = Rig::new();
    let node = rig.keeping(10.0, &[]).await;
    for job in [
        on_demand("plain"),
        on_demand("own").retention(secs(5.0 * HOUR)),
    ] {
        rig.client().put(job.clone()).await.unwrap();
        rig.client().trigger(job.name()).await.unwrap();
    }
    rig.until(2.0).await;
    for job in ["plain", "own"] {
        rig.client().remove(job).await.unwrap();
    }
    rig.skip_hours(node, 4).await;
    let node = rig.keeping(10.0, &[]).await;
    rig.until(20.0).await;
    assert_eq!(rig.kept("own").await, 1);

    rig.skip_hours(node, 7).await;
    let node = rig.keeping(10.0, &[]).await;
    rig.until(60.0).await;
    assert_eq!((rig.kept("plain").await, rig.kept("own").await), (0, 0));
    assert_eq!(node.link.calls("heads"), 1, "one retention is left");
}

#[tokio::test(start_paused = true)]
async fn a_jobs_own_retention_stays_listed_for_as_long_as_the_job_is_stored() {
    let rig = Rig::new();
    let node = rig.keeping(10.0, &[]).await;
    rig.client()
        .put(on_demand("own").retention(secs(HOUR)))
        .await
        .unwrap();
    rig.skip_hours(node, 100).await;
    let _node = rig.keeping(10.0, &[]).await;
    rig.client().trigger("own").await.unwrap();
    rig.until(60.0).await;
    assert_eq!(rig.kept("own").await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_step_ahead_erases_neither_history_nor_another_applications_retention() {
    let rig = Rig::new();
    let first = rig.node("first", &[once("first")]).await;
    let _second = rig.keeping(100.0, &[once("second")]).await;
    rig.client().put(once("task")).await.unwrap();
    rig.until(5.0).await;
    first.scheduler.shutdown().await.unwrap();
    rig.server.step_clock(SignedDuration::from_hours(24 * 365));
    rig.until(90.0).await;
    assert!(!rig.has_job("task").await);
    assert_eq!((rig.kept("second").await, rig.kept("task").await), (1, 1));
    rig.until(300.0).await;
    assert_eq!((rig.kept("first").await, rig.kept("second").await), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn with_one_retention_nothing_is_pruned_by_job_and_the_list_is_not_rewritten() {
    let rig = Rig::new();
    let node = rig
        .keeping(10.0, &[every("job", 1.0).retention(secs(10.0))])
        .await;
    rig.client().put(once("task")).await.unwrap();
    rig.until(60.0).await;
    assert_eq!(rig.kept("task").await, 0);
    assert_eq!(
        (node.link.calls("heads"), node.link.calls("prune_jobs")),
        (0, 0)
    );
    // The list, and the note of the runs that lack marks.
    assert_eq!(node.link.calls("commit documents"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_memory_store_keeps_an_added_jobs_runs_after_it_has_forgotten_the_job() {
    let store = Store::memory();
    let builder = Scheduler::builder(store.clone()).handler("work", |_| async { Ok(()) });
    let builder = builder.declare(every("tick", 60.0).retention(secs(90.0)));
    let scheduler = builder.start().await.unwrap();
    let task = Job::new("task", Schedule::once_after(Duration::ZERO));
    let _task = scheduler.add(task, |_| async { Ok(()) }).await.unwrap();
    tokio::time::sleep(secs(HOUR + 30.0)).await;

    let client = Client::new(store);
    let kept = async |job| client.runs(&RunFilter::new().job(job)).await.unwrap().len();
    assert!(client.job("task").await.unwrap().is_none());
    assert_eq!(kept("task").await, 1);
    assert!(kept("tick").await <= 3);
}
