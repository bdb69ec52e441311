//! Removing jobs, one by name or those that no node declares any more.

use axum::Json;
use axum::extract::State;
use http::header::IF_MATCH;
use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use tickonce::ErrorKind;
use utoipa::{IntoParams, ToSchema};

use super::edit::{IfMatch, check_revision};
use super::input::{Body, Paging, Path, Query, flag};
use super::jobs::find;
use super::view::Page;
use crate::app::App;
use crate::audit::changes;
use crate::error::Result;
use crate::guard::{Operator, Viewer, Worker};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Forced {
    /// Remove it even if other jobs run after it. Each of those then has a trouble.
    #[param(value_type = Option<bool>)]
    force: Option<String>,
}

/// Remove a job (operator, or a worker for its own)
///
/// The answer is 409 while a live node declares it, and without `force` while it has dependents, which it names.
#[utoipa::path(delete, path = "/api/v1/jobs/{name}", tag = "jobs",
    params(("name" = String, Path), IfMatch, Forced),
    responses((status = 204, description = "Its history stays")))]
pub(super) async fn remove_job(
    caller: Worker,
    State(app): State<App>,
    Path(name): Path,
    Query(forced): Query<Forced>,
    headers: HeaderMap,
) -> Result<StatusCode> {
    let is_forced = flag("force", &forced.force)?.unwrap_or(false);
    let status = find(&app, &name).await?;
    super::own::check_stored(&app, &caller, &status).await?;
    if is_forced {
        caller.require(crate::Role::Operator)?;
    }
    let old = status.job();
    check_revision(&app, &headers, old).await?;
    let removed = match (headers.contains_key(IF_MATCH), is_forced) {
        (true, true) => app.client.force_remove_if(old).await,
        (true, false) => app.client.remove_if(old).await,
        (false, true) => app.client.force_remove(&name).await,
        (false, false) => app.client.remove(&name).await,
    };
    // The conflict may be an edit since the check above, a node that declares the job, or a dependent.
    if (removed.as_ref()).is_err_and(|error| error.kind() == ErrorKind::Conflict) {
        check_revision(&app, &headers, find(&app, &name).await?.job()).await?;
    }
    removed?;
    (app.record(&caller, "job.remove", &name, changes(Some(old), None))).await;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, ToSchema)]
pub(super) struct JobName {
    name: String,
}

fn by_name(names: Vec<String>, paging: &Paging) -> Result<Json<Page<JobName>>> {
    let items = names.into_iter().map(|name| JobName { name });
    Page::of_all(items.collect(), paging, |job| job.name.clone()).map(Json)
}

/// List the jobs that run after a job
#[utoipa::path(get, path = "/api/v1/jobs/{name}/dependents", tag = "jobs",
    params(("name" = String, Path), Paging),
    responses((status = 200, description = "By name, without retired ones", body = Page<JobName>)))]
pub(super) async fn list_dependents(
    _: Viewer,
    State(app): State<App>,
    Path(name): Path,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<JobName>>> {
    find(&app, &name).await?;
    by_name(app.client.dependents(&name).await?, &paging)
}

/// List the jobs that nodes used to declare and no live node does
///
/// An application whose nodes are all down has its jobs listed too.
#[utoipa::path(get, path = "/api/v1/prunable", tag = "jobs", params(Paging),
    responses((status = 200, description = "By name", body = Page<JobName>)))]
pub(super) async fn list_prunable(
    _: Viewer,
    State(app): State<App>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<JobName>>> {
    by_name(app.client.prunable().await?, &paging)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Prune {
    /// Names from the list of prunable jobs.
    jobs: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Pruned {
    removed: Vec<String>,
}

/// Remove those of some jobs that are still prunable (operator)
#[utoipa::path(post, path = "/api/v1/prune", tag = "jobs", request_body = Prune,
    responses((status = 200, description = "Their history stays", body = Pruned)))]
pub(super) async fn prune_jobs(
    caller: Operator,
    State(app): State<App>,
    Body(Prune { jobs }): Body<Prune>,
) -> Result<Json<Pruned>> {
    let removed = app.client.prune(jobs).await?;
    for name in &removed {
        app.record(&caller, "job.prune", name, Vec::new()).await;
    }
    Ok(Json(Pruned { removed }))
}
