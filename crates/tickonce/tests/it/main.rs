//! The library as its users see it.

#[cfg(feature = "macros")]
mod attribute;
mod control;
mod executor;
mod limits;
#[cfg(feature = "metrics")]
mod metrics;
mod model;
mod policies;
mod refusals;
#[cfg(any(
    feature = "sqlite",
    feature = "postgres",
    feature = "mysql",
    feature = "redis"
))]
mod shared_stores;
#[cfg(all(unix, feature = "signal"))]
mod signal;
#[cfg(feature = "sqlite")]
mod stall;
#[cfg(feature = "macros")]
mod tasks;
mod traits;
#[cfg(all(feature = "transactions", feature = "macros", feature = "_sql"))]
mod transactions;
#[cfg(all(
    unix,
    feature = "transactions",
    feature = "macros",
    feature = "postgres"
))]
mod transfers;
mod troubles;

use std::time::Duration;

use tickonce::{
    Client, Job, JobError, Run, RunContext, RunFilter, Schedule, Scheduler, Store, Timestamp,
};
use tokio::time::sleep;

fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

fn every(name: &str, seconds: f64) -> Job {
    Job::new(name, Schedule::every(secs(seconds)))
}

fn now(name: &str) -> Job {
    Job::new(name, Schedule::once_after(Duration::ZERO))
}

/// Works for as many seconds as the payload says.
async fn work(cx: RunContext) -> Result<(), JobError> {
    sleep(secs(cx.payload::<Option<f64>>()?.unwrap_or(0.0))).await;
    Ok(())
}

/// A store on which times read as seconds since the test began.
fn store() -> Store {
    Store::memory_at(Timestamp::UNIX_EPOCH)
}

async fn start(store: &Store, job: Job) -> Scheduler {
    let scheduler = Scheduler::builder(store.clone()).job(job, work);
    scheduler.start().await.unwrap()
}

/// Oldest first.
async fn runs(store: &Store, job: &str) -> Vec<Run> {
    let filter = RunFilter::new().job(job).limit(1000);
    let mut runs = Client::new(store.clone()).runs(&filter).await.unwrap();
    runs.reverse();
    runs
}

/// Each run as `DUE[..LAST_DUE] STATE [STARTED-FINISHED]`, in whole seconds.
async fn story(store: &Store, job: &str) -> Vec<String> {
    let tell = |run: &Run| {
        let mut line = run.due().as_second().to_string();
        if run.firings() > 1 {
            line += &format!("..{}", run.last_due().as_second());
        }
        line += &format!(" {}", run.state());
        if let Some(started) = run.started() {
            let finished = run.finished().map(|time| time.as_second().to_string());
            line += &format!(" {}-{}", started.as_second(), finished.unwrap_or_default());
        }
        line
    };
    runs(store, job).await.iter().map(tell).collect()
}
