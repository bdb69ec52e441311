//! Following a renamed job to the name under which it is at work.

use tickonce::{JobStatus, Run};

use super::jobs::find;
use crate::app::App;
use crate::error::{Code, Problem, Result};

/// The longest chain of names that is followed.
const MOST_RENAMES: usize = 8;

/// The job that a trigger of this name fires: while a name stands by, that is another.
pub(super) async fn at_work(app: &App, name: &str) -> Result<JobStatus> {
    let mut status = find(app, name).await?;
    for _ in 0..MOST_RENAMES {
        match status.stands_by_for() {
            Some(other) => status = find(app, other).await?,
            None => return Ok(status),
        }
    }
    let message = format_args!("job {name:?} is being renamed; try again");
    Err(Problem::new(Code::Unavailable, message))
}

/// The job of a run, which carries the name that the job had then. `None` if it is gone.
pub(super) async fn job_of(app: &App, run: &Run) -> Result<Option<JobStatus>> {
    match app.client.job_of(run).await? {
        Some(name) => Ok(app.client.job(&name).await?),
        None => Ok(None),
    }
}

/// What a job that is renamed from `name` could take over: the job of that name, and the one that it has become.
pub(super) async fn taken_over(app: &App, name: &str) -> Result<[Option<JobStatus>; 2]> {
    Ok([
        app.client.job(name).await?,
        app.client.job_at_work(name).await?,
    ])
}

pub(super) fn former_name(job: &tickonce::Job) -> Option<String> {
    Some(serde_json::json!(job)["renamed_from"].as_str()?.into())
}
