//! Keeps a worker's token to the jobs of its own handlers.

use tickonce::worker::Workers;
use tickonce::{Job, JobStatus};

use super::jobs::find;
use super::renames::{former_name, taken_over};
use crate::Role;
use crate::access::Caller;
use crate::app::App;
use crate::error::Result;

/// For a job that is stored. An edit does not make it anybody else's.
pub(super) async fn check_stored(app: &App, caller: &Caller, status: &JobStatus) -> Result<()> {
    let declared = status.declaration();
    app.owners
        .check(
            caller,
            Workers::handler_of(declared.as_ref().unwrap_or(status.job())),
        )
        .await?;
    app.owners.check(caller, status.job().handler_name()).await
}

pub(super) async fn check_named(app: &App, caller: &Caller, name: &str) -> Result<()> {
    match caller.role {
        Role::Worker => check_stored(app, caller, &find(app, name).await?).await,
        _ => Ok(()),
    }
}

/// For a job that is to be stored, and the one whose place it would take.
pub(super) async fn check_new(app: &App, caller: &Caller, job: &Job) -> Result<()> {
    app.owners.check(caller, job.handler_name()).await?;
    if let Some(former) = former_name(job).filter(|_| caller.role == Role::Worker) {
        for former in taken_over(app, &former).await?.iter().flatten() {
            check_stored(app, caller, former).await?;
        }
    }
    Ok(())
}
