//! What goes wrong without a failed run, and work that stays undone.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use tickonce::{Job, JobError, JobLock, Locks, RunContext, Schedule, Scheduler, Store};
use tickonce_testkit::eventually;
use tickonce_web::Role;
use tokio::time::sleep;

use crate::site::{Site, each};

const MINUTE: Duration = Duration::from_secs(60);

/// The worst trouble of each job on the overview.
async fn worst(site: &Site) -> Value {
    let overview = site.admin.get("overview").await.ok();
    let jobs = overview["attention"].as_array().unwrap().iter();
    let troubles = jobs.map(|job| job["troubles"][0].clone());
    troubles.collect()
}

fn of_run(run: &Value, verb: &str) -> String {
    format!("runs/{}/{verb}", run["id"].as_str().unwrap())
}

async fn hang(cx: RunContext) -> Result<(), JobError> {
    cx.cancelled().await;
    Err(JobError::new("stopped"))
}

#[tokio::test(start_paused = true)]
async fn a_hung_run_and_the_job_that_waits_for_its_worker_are_on_the_overview() {
    let site = Site::new();
    let node = Scheduler::builder(site.store.clone()).node("a").workers(1);
    let node = node
        .job(Job::new("hangs", Schedule::on_demand()), hang)
        .job(
            Job::new("waits", Schedule::every(30 * MINUTE)),
            async |_| Ok(()),
        );
    let _node = node.start().await.unwrap();
    let run = site.admin.ask("jobs/hangs/run").await.ok();
    sleep(65 * MINUTE).await;
    let troubles = worst(&site).await;
    assert_eq!(each(&troubles, "kind"), ["hung", "late"]);
    assert_eq!(troubles[0]["run"]["id"], run["id"]);
    assert!(
        troubles[1]["cause"]
            .as_str()
            .unwrap()
            .contains("all workers of node \"a\"")
    );
    assert_eq!(
        each(&site.admin.get("overview").await.ok()["next"], "late"),
        [true]
    );
    assert_eq!(
        site.admin.walk("jobs?only=troubled", "state").await,
        ["hung", "late"]
    );

    site.admin.ask(&of_run(&run, "cancel")).await.ok();
    sleep(MINUTE).await;
    let overview = site.admin.get("overview").await.ok();
    assert_eq!(each(&overview["next"], "late"), [false]);
}

#[tokio::test(start_paused = true)]
async fn an_interruption_and_a_busy_lock_are_on_the_overview_until_they_are_dismissed() {
    let site = Site::new();
    let _held = Locks::new(site.store.clone())
        .lock("warehouse")
        .acquire()
        .await
        .unwrap();
    let start = async || {
        let locked = Job::new("locked", Schedule::every(10 * MINUTE));
        let node = Scheduler::builder(site.store.clone())
            .job(Job::new("long", Schedule::on_demand()), hang)
            .job(locked.lock(JobLock::new("warehouse")), async |_| Ok(()));
        node.start().await.unwrap()
    };
    let first = start().await;
    site.admin.ask("jobs/long/run").await.ok();
    sleep(25 * MINUTE).await;
    let _second = start().await;
    let _ = first.shutdown().await;
    sleep(Duration::from_secs(5)).await;
    let troubles = worst(&site).await;
    assert_eq!(each(&troubles, "kind"), ["interrupted", "lock_busy"]);
    assert_eq!(
        each(&troubles, "cause"),
        ["its node shut down", "lock \"warehouse\" is busy"]
    );
    assert_eq!(
        each(&troubles, "why"),
        [
            json!({ "code": "shutdown" }),
            json!({ "code": "lock_busy", "lock": "warehouse" })
        ]
    );
    assert_eq!(
        site.admin.walk("runs?state=interrupted", "job").await,
        ["long"]
    );
    assert_eq!(
        site.admin.get("overview").await.ok()["node_troubles"],
        json!([])
    );

    for name in ["long", "locked"] {
        site.admin.ask(&format!("jobs/{name}/dismiss")).await.ok();
    }
    assert_eq!(worst(&site).await, json!([]));
    assert_eq!(
        site.admin.walk("audit?job=long", "action").await,
        ["job.dismiss", "job.run"]
    );
}

#[tokio::test(start_paused = true)]
async fn each_piece_of_undone_work_stays_until_it_is_retried_or_dismissed() {
    let site = Site::new();
    let (mended, done) = (
        Arc::new(AtomicBool::new(false)),
        Arc::new(Mutex::new(Vec::new())),
    );
    let (is_mended, log) = (mended.clone(), done.clone());
    let ship = move |cx: RunContext| {
        let works = is_mended.load(Ordering::Relaxed);
        log.lock()
            .unwrap()
            .push((cx.due(), cx.run_payload().cloned()));
        async move { works.then_some(()).ok_or(JobError::new("no stock")) }
    };
    let node = Scheduler::builder(site.store.clone());
    let _node = node
        .job(Job::new("ship", Schedule::on_demand()), ship)
        .start()
        .await
        .unwrap();
    let operator = site.caller(Role::Operator).await;
    let mut runs = Vec::new();
    for order in 0..7 {
        runs.push(
            operator
                .post("jobs/ship/run", json!({ "payload": order }))
                .await
                .ok(),
        );
        sleep(MINUTE).await;
    }
    mended.store(true, Ordering::Relaxed);
    operator.ask("jobs/ship/run").await.ok();
    sleep(MINUTE).await;
    let ids = each(&json!(runs), "id");
    let listed = &worst(&site).await[0];
    assert_eq!(
        (&listed["count"], &each(&listed["undone"], "id")[..]),
        (&json!(7), &ids[2..])
    );

    operator.ask(&of_run(&runs[0], "retry")).await.ok();
    operator.ask(&of_run(&runs[1], "dismiss")).await.ok();
    sleep(MINUTE).await;
    let done = done.lock().unwrap().clone();
    assert_eq!((done.len(), &done[8]), (9, &done[0]));
    let job = operator.get("jobs/ship").await.ok();
    assert_eq!(each(&job["troubles"][0]["undone"], "id"), ids[2..]);
    let actions = operator.walk("audit?job=ship", "action").await;
    assert_eq!(actions[..2], ["run.dismiss", "run.retry"]);
}

/// The node has a thread of its own, which its job blocks until it is let go.
#[tokio::test]
async fn a_node_that_stands_still_fails_the_probes_and_is_on_the_overview() {
    let site = Site::on(&Store::memory(), false);
    let store = site.store.clone();
    let (let_go, blocked) = std::sync::mpsc::channel::<()>();
    let blocked = Arc::new(Mutex::new(blocked));
    let thread = std::thread::spawn(move || {
        let block = move |_| {
            blocked.lock().unwrap().recv_timeout(2 * MINUTE).ok();
            async { Ok(()) }
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        runtime.unwrap().block_on(async {
            let node = Scheduler::builder(store)
                .node("a")
                .lease(Duration::from_secs(2));
            let job = Job::new("blocks", Schedule::every(Duration::from_secs(1)));
            let _node = node.job(job, block).start().await.unwrap();
            sleep(Duration::from_secs(4)).await;
        });
    });
    let fails = async || Some(site.stranger.get("/healthz").await).filter(|is| is.status == 503);
    assert!(
        !eventually("the probe to fail", fails)
            .await
            .text
            .contains("loop")
    );
    assert_eq!(site.stranger.get("/readyz").await.status, 503);
    let overview = site.admin.get("overview").await.ok();
    let trouble = &overview["node_troubles"][0];
    assert_eq!([&trouble["node"], &trouble["kind"]], ["a", "stalled"]);

    drop(let_go);
    let passes = async || (site.stranger.get("/healthz").await.status == 200).then_some(());
    eventually("the probe to pass", passes).await;
    thread.join().unwrap();
}
