//! A node of ours.

use std::time::Duration;

use tickonce::{Job, Retry, Schedule, Scheduler, Store};

use super::{Spec, Work, journal};
use crate::{Result, seed};

pub const ROLE: &str = "tickonce-node";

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

    let schedule = match spec.work {
        Work::Saturated => Schedule::delay(Duration::from_millis(1)),
        Work::Periodic => every_multiple_of(spec.period)?,
        Work::Endless => Schedule::every(seed::YEAR).initial_delay(Duration::ZERO),
        Work::Probe => Schedule::every(Duration::from_millis(20)),
        Work::Idle => seed::far_off(),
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

fn every_multiple_of(period: Duration) -> Result<Schedule> {
    Ok(Schedule::cron(&format!(
        "*/{} * * * * *",
        period.as_secs()
    ))?)
}
