//! A node of ours.

use std::time::Duration;

use tickonce::{Client, Job, Retry, RunContext, Schedule, Scheduler, Store, Task};

use super::adder::{Adding, Payload};
use super::{Spec, Work, journal};
use crate::{Result, seed};

pub const ROLE: &str = "tickonce-node";
pub const ADDER_ROLE: &str = "tickonce-adder";
const TASKS: &str = "noted";

pub async fn start(spec: Spec) -> Result<Scheduler> {
    let mut node = Scheduler::builder(Store::connect(&spec.url).await?);
    if !spec.lease.is_zero() {
        node = node.lease(spec.lease);
    }
    if !spec.retention.is_zero() {
        node = node.retention(spec.retention);
    }
    if spec.workers > 0 {
        node = node.workers(spec.workers);
    }
    // So that it cannot pass over stored jobs as another's.
    node = node.handler(seed::HANDLER, async |_| Ok(()));

    if spec.work == Work::Tasks {
        node = node.handler(TASKS, |cx: RunContext| {
            std::future::ready(
                cx.payload()
                    .map(|task: Payload| journal::record(task.number, task.added)),
            )
        });
    }
    let schedule = match spec.work {
        Work::Saturated => Schedule::delay(Duration::from_millis(1)),
        Work::Periodic => every_multiple_of(spec.period)?,
        Work::Endless => Schedule::every(seed::YEAR).initial_delay(Duration::ZERO),
        Work::Probe => Schedule::every(Duration::from_millis(20)),
        Work::Idle | Work::Tasks => seed::far_off(),
    };
    let is_endless = spec.work == Work::Endless;
    for number in 0..spec.jobs {
        let mut job = Job::new(spec.work.job_name(number), schedule.clone());
        if is_endless {
            job = job.retry(Retry::attempts(2).lost(true).backoff(Duration::ZERO));
        }
        node = node.job(job, move |cx| async move {
            journal::record(number, cx.due().as_microsecond());
            if is_endless {
                cx.cancelled().await;
            }
            Ok(())
        });
    }
    Ok(node.start().await?)
}

pub async fn add(url: &str, adding: Adding) -> Result<()> {
    let client = Client::new(Store::connect(url).await?);
    let add = move |payloads: Vec<Payload>| {
        let client = client.clone();
        async move {
            client
                .add_tasks(
                    payloads
                        .into_iter()
                        .map(|payload| Task::new(TASKS, payload)),
                )
                .await?;
            Ok(())
        }
    };
    adding.run(add).await
}

fn every_multiple_of(period: Duration) -> Result<Schedule> {
    Ok(Schedule::cron(&format!(
        "*/{} * * * * *",
        period.as_secs()
    ))?)
}
