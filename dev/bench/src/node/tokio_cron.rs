//! A node of tokio-cron-scheduler, whose jobs are due on each second.

use tokio_cron_scheduler::{Job, JobScheduler};

use super::{Spec, journal};
use crate::Result;
use crate::clock::{self, SECOND};

pub async fn start(spec: Spec) -> Result<JobScheduler> {
    // Its channels, of 200 by default, drop what does not fit.
    let scheduler = JobScheduler::new_with_channel_size(4 * spec.jobs).await?;
    for number in 0..spec.jobs {
        let mut due = 0;
        let job = Job::new("* * * * * *", move |_, _| {
            // It gives no due time, so each call is credited with a second of its own.
            due = (clock::now() / SECOND * SECOND).max(due + SECOND);
            journal::record(number, due);
        });
        scheduler.add(job?).await?;
    }
    scheduler.start().await?;
    Ok(scheduler)
}
