//! Running job code: failures, stops, handles and shutdown.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};

use tickonce::{ErrorKind, JobHandle, RunState};
use tickonce_testkit::eventually;

use super::*;

async fn empty(store: &Store) -> Scheduler {
    Scheduler::builder(store.clone()).start().await.unwrap()
}

async fn ending(handle: JobHandle) -> String {
    let run = handle.outcome().await.unwrap().unwrap();
    let finished = run.finished().unwrap().as_second();
    format!(
        "{} at {finished}: {}",
        run.state(),
        run.reason().unwrap_or("-")
    )
}

#[tokio::test(start_paused = true)]
async fn a_month_of_schedule_takes_no_work_between_firings() {
    let store = store();
    let _scheduler = start(&store, Job::new("job", Schedule::cron("@daily").unwrap())).await;
    let metrics = tokio::runtime::Handle::current().metrics();
    sleep(secs(31.5 * 86_400.0)).await;
    assert_eq!(runs(&store, "job").await.len(), 31);
    assert!(
        metrics.worker_park_count(0) < 2000,
        "{}",
        metrics.worker_park_count(0)
    );
}

#[tokio::test(start_paused = true)]
async fn errors_and_panics_are_recorded_and_the_schedule_goes_on() {
    let store = store();
    let scheduler = Scheduler::builder(store.clone()).job(every("job", 10.0), |cx| {
        assert!(cx.due().as_second() != 0, "before the future");
        async move {
            match cx.due().as_second() {
                10 => panic!("number {}", cx.attempt()),
                20 => drop("x".parse::<u8>()?),
                30 => drop(cx.payload::<String>()?),
                40 => return Err("长".repeat(9999).into()),
                _ => {}
            }
            Ok(())
        }
    });
    let _scheduler = scheduler.start().await.unwrap();
    sleep(secs(55.0)).await;
    let runs = runs(&store, "job").await;
    let reasons: Vec<_> = runs.iter().map(|run| run.reason().unwrap_or("-")).collect();
    let expected = [
        "panicked: before the future",
        "panicked: number 1",
        "invalid digit found in string",
        "the payload does not fit: invalid type: null, expected a string (read as alloc::string::String)",
        &"长".repeat(682),
        "-",
    ];
    assert_eq!(reasons, expected);
    assert!(runs[..5].iter().all(|run| run.state() == RunState::Failed));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_drops_a_handler_or_gives_one_that_listens_its_grace() {
    let scheduler = empty(&store()).await;
    let job = |name| now(name).timeout(secs(10.0)).grace(secs(5.0));
    let tidying = async |cx: RunContext| {
        cx.cancelled().await;
        work(cx).await
    };
    let deaf = scheduler.add(job("deaf").payload(99), work).await.unwrap();
    let tidy = scheduler
        .add(job("tidy").payload(2), tidying)
        .await
        .unwrap();
    let slow = scheduler
        .add(job("slow").payload(99), tidying)
        .await
        .unwrap();
    for (handle, second) in [(deaf, 10), (tidy, 12), (slow, 16)] {
        let expected = format!("timed_out at {second}: it ran past its timeout");
        assert_eq!(ending(handle).await, expected);
    }
}

#[tokio::test]
async fn a_blocking_handler_that_ignores_its_timeout_is_stuck_and_keeps_its_place() {
    let store = Store::memory();
    let (release, gate) = mpsc::channel::<()>();
    let (gate, starts) = (Mutex::new(gate), Arc::new(AtomicUsize::new(0)));
    let count = starts.clone();
    let job = every("job", 0.1).timeout(secs(0.05)).grace(Duration::ZERO);
    let scheduler = Scheduler::builder(store.clone())
        .job(every("other", 0.1), work)
        .blocking_job(job, move |_| {
            count.fetch_add(1, SeqCst);
            gate.lock().unwrap().recv().ok();
            Ok(())
        });
    let _scheduler = scheduler.start().await.unwrap();
    // Not always the first: a run that times out before its thread has begun is never called.
    let find = async |state| {
        let runs = runs(&store, "job").await;
        runs.into_iter().find(|run| run.state() == state)
    };
    let stuck = eventually("stuck", async || find(RunState::Stuck).await).await;
    let others = runs(&store, "other").await.len();
    eventually("others", async || {
        (runs(&store, "other").await.len() > others).then_some(())
    })
    .await;
    assert_eq!(starts.load(SeqCst), 1);
    drop(release);
    eventually("the end", async || {
        let runs = runs(&store, "job").await;
        (runs.iter())
            .any(|run| run.id() == stuck.id() && run.state() == RunState::TimedOut)
            .then_some(())
    })
    .await;
    eventually("the next run", async || {
        (starts.load(SeqCst) > 1).then_some(())
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn workers_are_bounded_and_jobs_take_turns() {
    let store = store();
    let jobs = ["a", "b", "c"].map(|name| Job::new(name, Schedule::delay(secs(0.001))).payload(10));
    let scheduler = Scheduler::builder(store.clone()).workers(1);
    let scheduler = jobs
        .into_iter()
        .fold(scheduler, |node, job| node.job(job, work));
    let _scheduler = scheduler.start().await.unwrap();
    sleep(secs(55.0)).await;
    for (job, starts) in [("a", [0, 30]), ("b", [10, 40]), ("c", [20, 50])] {
        let runs = runs(&store, job).await;
        assert!(
            runs.iter()
                .map(|run| run.started().unwrap().as_second())
                .eq(starts)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn output_is_stored_while_the_run_goes_on() {
    let store = store();
    let scheduler = empty(&store).await;
    let handle = scheduler.add(now("job").payload(10), async |cx: RunContext| {
        cx.write("first\n");
        work(cx.clone()).await?;
        cx.write(b"last\xff");
        Ok(())
    });
    let handle = handle.await.unwrap();
    sleep(secs(2.0)).await;
    let (client, id) = (
        Client::new(store.clone()),
        runs(&store, "job").await[0].id(),
    );
    assert_eq!(client.output(id).await.unwrap().unwrap(), b"first\n");
    let run = handle.outcome().await.unwrap();
    assert_eq!(
        client.output(id).await.unwrap().unwrap(),
        b"first\nlast\xff"
    );
    assert_eq!(
        client.run(id.to_string().parse().unwrap()).await.unwrap(),
        run
    );
}

#[tokio::test(start_paused = true)]
async fn cancelling_one_job_leaves_the_others_alone() {
    let store = store();
    let scheduler = empty(&store).await;
    let add = async |name| {
        scheduler
            .add(every(name, 10.0).payload(5), work)
            .await
            .unwrap()
    };
    let (gentle, abrupt, _kept) = (add("gentle").await, add("abrupt").await, add("kept").await);
    let unborn = Job::new("unborn", Schedule::once_after(secs(15.0)));
    let unborn = scheduler.add(unborn, work).await.unwrap();
    sleep(secs(12.0)).await;
    gentle.cancel().await;
    abrupt.interrupt().await;
    unborn.cancel().await;

    assert_eq!(ending(abrupt).await, "cancelled at 12: it was cancelled");
    assert_eq!(ending(gentle).await, "succeeded at 15: -");
    assert_eq!(unborn.outcome().await.unwrap(), None);
    sleep(secs(30.0)).await;
    for (job, count) in [("gentle", 2), ("abrupt", 2), ("unborn", 0), ("kept", 5)] {
        assert_eq!(runs(&store, job).await.len(), count, "{job}");
    }
    assert_eq!(
        Client::new(store)
            .jobs(&Default::default())
            .await
            .unwrap()
            .len(),
        1
    );
}

#[tokio::test(start_paused = true)]
async fn a_name_can_be_added_again_once_it_is_cancelled() {
    let scheduler = empty(&store()).await;
    let add = async || {
        scheduler
            .add(Job::new("job", Schedule::once_after(secs(10.0))), work)
            .await
    };
    let first = add().await.unwrap();
    assert_eq!(add().await.unwrap_err().kind(), ErrorKind::Conflict);
    sleep(secs(4.0)).await;
    first.cancel().await;
    let second = add().await.unwrap();
    first.interrupt().await;
    assert_eq!(ending(second).await, "succeeded at 14: -");
}

#[tokio::test(start_paused = true)]
async fn a_finished_one_shot_frees_its_closure_at_once_and_its_record_later() {
    let store = store();
    let (scheduler, client) = (empty(&store).await, Client::new(store.clone()));
    let captured = Arc::new(());
    let held = captured.clone();
    let first = scheduler.add(now("job"), move |cx| (held.clone(), work(cx)).1);
    let first = first.await.unwrap().outcome().await.unwrap();
    sleep(secs(60.0)).await;
    assert_eq!(Arc::strong_count(&captured), 1);
    let again = scheduler.add(now("job"), work).await.unwrap();
    assert_eq!(again.outcome().await.unwrap(), first);
    sleep(secs(600.0)).await;
    assert!(client.job("job").await.unwrap().is_none());
    assert_eq!(story(&store, "job").await, ["0 succeeded 0-0"]);
}

#[tokio::test(start_paused = true)]
async fn redeclaring_changes_only_what_differs() {
    let store = store();
    let job = |name, period| every(name, period).handler("work").payload(3);
    let scheduler = Scheduler::builder(store.clone()).handler("work", work);
    let jobs = ["same", "changed", "dropped"].map(|name| job(name, 10.0));
    let scheduler = jobs
        .into_iter()
        .fold(scheduler, |node, job| node.declare(job));
    let scheduler = scheduler.start().await.unwrap();
    sleep(secs(1.0)).await;
    let broken = [job("same", 1.0), job("changed", 0.0)];
    assert_eq!(
        scheduler.redeclare(broken).await.unwrap_err().kind(),
        ErrorKind::Invalid
    );
    let slower = Schedule::every(secs(12.0));
    let changed = Job::new("changed", slower).handler("work");
    scheduler
        .redeclare([job("same", 10.0), changed])
        .await
        .unwrap();
    sleep(secs(15.0)).await;

    assert_eq!(
        story(&store, "same").await,
        ["0 succeeded 0-3", "10 succeeded 10-13"]
    );
    assert_eq!(
        story(&store, "changed").await,
        ["0 succeeded 0-3", "12 succeeded 12-12"]
    );
    assert_eq!(story(&store, "dropped").await, ["0 succeeded 0-3"]);
    assert!(
        Client::new(store)
            .job("dropped")
            .await
            .unwrap()
            .unwrap()
            .is_retired()
    );
}

#[tokio::test(start_paused = true)]
async fn shutdown_drains_stops_the_rest_and_refuses_new_work() {
    let store = store();
    let scheduler = start(&store, every("short", 2.0).payload(1.5)).await;
    let long = scheduler.add(now("long").payload(99), work).await.unwrap();
    let later = Job::new("later", Schedule::once_after(secs(5.0)));
    let later = scheduler.add(later, work).await.unwrap();
    sleep(secs(1.0)).await;
    let (stopped, during) =
        tokio::join!(biased; scheduler.shutdown(), scheduler.add(now("x"), work));
    stopped.unwrap();

    assert_eq!(story(&store, "short").await, ["0 succeeded 0-1"]);
    assert_eq!(ending(long).await, "interrupted at 26: its node shut down");
    let after = scheduler.add(now("x"), work).await.unwrap_err();
    for error in [
        during.unwrap_err(),
        after,
        later.outcome().await.unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::Shutdown);
    }
    scheduler.shutdown().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn dropping_the_scheduler_stops_its_runs() {
    let store = store();
    let scheduler = start(&store, every("job", 10.0).payload(9)).await;
    sleep(secs(1.0)).await;
    drop(scheduler);
    sleep(secs(30.0)).await;
    assert_eq!(story(&store, "job").await, ["0 interrupted 0-1"]);
}

#[test]
fn a_run_whose_runtime_is_dropped_is_recorded_as_lost() {
    let store = Store::memory();
    let mut schedulers = Vec::new();
    for state in [RunState::Running, RunState::Lost] {
        // With more threads the node may outlive the run's task, and record it as cancelled.
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().build().unwrap().block_on(async {
            schedulers.push(start(&store, now("job").payload(999)).await);
            let reached =
                async || (runs(&store, "job").await.first()?.state() == state).then_some(());
            eventually("the state", reached).await;
        });
    }
}
