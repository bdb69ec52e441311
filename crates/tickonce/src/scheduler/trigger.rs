//! The handler that every node has, whose tasks fire a job.

use std::time::Duration;

use crate::client::ForJob;
use crate::job::task;
use crate::{ErrorKind, Job, JobError, Retry, RunContext, Schedule};

/// How long it waits while the job's backlog is full.
const WHILE_FULL: Duration = Duration::from_secs(10);

/// Its idempotency key makes it safe to repeat.
pub(super) fn policy() -> Job {
    let retry = Retry::attempts(10)
        .backoff(Duration::from_secs(1))
        .lost(true);
    Job::new(task::TRIGGER, Schedule::on_demand())
        .retry(retry)
        .hand_over(true)
}

pub(super) async fn run(cx: RunContext) -> Result<(), JobError> {
    let ForJob { job, payload } = cx.payload()?;
    let client = cx.client().with_idempotency_key(cx.idempotency_key());
    match client.fire_for_task(&job, payload).await {
        Ok(run) => cx.set_result(serde_json::json!({ "run": run })),
        Err(error) if error.kind() == ErrorKind::Full => Err(JobError::postpone(WHILE_FULL)),
        Err(error) if error.kind() == ErrorKind::Unavailable => Err(error.into()),
        Err(error) => Err(JobError::permanent(error)),
    }
}
