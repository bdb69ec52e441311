//! The history.

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tickonce::{RunFilter, RunId};
use utoipa::{IntoParams, ToSchema};

use super::input::{
    Body, OfJob, Paging, Path, Query, Why, bad_parameter, flag, given, time_parameter,
};
use super::renames::job_of;
use super::view::{self, Page, Release, Run};
use crate::app::App;
use crate::audit::Change;
use crate::error::{Problem, Result};
use crate::guard::{Operator, Viewer};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Conditions {
    /// Only the runs of jobs whose names hold this text, in either letter case.
    search: Option<String>,
    /// Only runs in this state, such as `failed`.
    state: Option<String>,
    /// Only the runs of the nodes of this name.
    node: Option<String>,
    /// Only runs that were put on record then or later.
    #[param(format = DateTime)]
    since: Option<String>,
    /// Only runs that were put on record before then.
    #[param(format = DateTime)]
    until: Option<String>,
    /// `true` for the runs of tasks, in the place of those of jobs. `job` and `search` then go by the handler.
    tasks: Option<String>,
}

impl Conditions {
    fn filter(&self) -> Result<RunFilter> {
        let mut filter = RunFilter::new().search(given(&self.search).unwrap_or_default());
        if flag("tasks", &self.tasks)? == Some(true) {
            filter = filter.tasks();
        }
        if let Some(state) = given(&self.state) {
            filter = filter.state(state.parse().map_err(|fix| bad_parameter("state", fix))?);
        }
        if let Some(node) = given(&self.node) {
            filter = filter.node(node);
        }
        let (since, until) = (
            time_parameter("since", &self.since)?,
            time_parameter("until", &self.until)?,
        );
        if since.zip(until).is_some_and(|(since, until)| until < since) {
            return Err(bad_parameter("until", "`until` comes before `since`"));
        }
        filter = since.into_iter().fold(filter, RunFilter::since);
        Ok(until.into_iter().fold(filter, RunFilter::until))
    }
}

/// List the runs
#[utoipa::path(get, path = "/api/v1/runs", tag = "runs", params(OfJob, Conditions, Paging),
    responses((status = 200, description = "Newest first", body = Page<Run>)))]
pub(super) async fn list_runs(
    _: Viewer,
    State(app): State<App>,
    Query(of): Query<OfJob, false>,
    Query(conditions): Query<Conditions, false>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Run>>> {
    let mut filter = conditions.filter()?.limit(paging.limit()?);
    if let Some(job) = given(&of.job) {
        filter = filter.job(job);
    }
    if let Some(last) = paging.after()? {
        filter = filter.before(last);
    }
    let found = app.client.find_runs(&filter).await?;
    Ok(Json(Page {
        items: view::runs(found.runs()),
        next: found.rest().map(|rest| rest.to_string()),
    }))
}

pub(super) fn parse(id: &str) -> Result<RunId> {
    id.parse().map_err(|_| missing(id))
}

pub(super) fn missing(id: &str) -> Problem {
    Problem::missing(format_args!("run {id:?}"))
}

pub(super) async fn find(app: &App, id: &str) -> Result<tickonce::Run> {
    (app.client.run(parse(id)?).await?).ok_or_else(|| missing(id))
}

/// A run, among its firing's.
#[derive(Serialize, ToSchema)]
pub(super) struct RunDetail {
    #[serde(flatten)]
    run: Run,
    /// The job's name now, which differs from `job` after a rename. Null if the job is gone, or the run is a task's.
    present_job: Option<String>,
    /// Whether it has one of its own, in the place of the job's.
    has_payload: bool,
    /// Null for a viewer.
    payload: Option<Value>,
    /// Each attempt and shard of the firing, this one included, oldest first.
    attempts: Vec<Run>,
    /// Once the firing is over, the one of them that decides it.
    outcome: Option<Run>,
    /// The forced release that took its lock away.
    release: Option<Release>,
}

/// Show a run
#[utoipa::path(get, path = "/api/v1/runs/{id}", tag = "runs", params(("id" = String, Path)),
    responses((status = 200, description = "The run", body = RunDetail)))]
pub(super) async fn get_run(
    caller: Viewer,
    State(app): State<App>,
    Path(id): Path,
) -> Result<Json<RunDetail>> {
    let wanted = parse(&id)?;
    let firing = app.client.firing(wanted).await?;
    let run = firing
        .runs()
        .iter()
        .find(|run| run.id() == wanted)
        .ok_or_else(|| missing(&id))?;
    let job = job_of(&app, run).await?;
    Ok(Json(RunDetail {
        present_job: job.map(|job| job.job().name().into()),
        has_payload: run.payload().is_some(),
        payload: run.payload().filter(|_| caller.role.sees_data()).cloned(),
        attempts: view::runs(firing.runs()),
        outcome: firing.outcome().map(Run::from),
        release: app
            .client
            .release_behind(run)
            .await?
            .as_ref()
            .map(Release::from),
        run: run.into(),
    }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Cancelled {
    /// False if it had ended already.
    cancelled: bool,
}

/// Stop a run, on whichever node has it (operator)
#[utoipa::path(post, path = "/api/v1/runs/{id}/cancel", tag = "runs", params(("id" = String, Path)), request_body = Option<Why>,
    responses((status = 200, description = "It has been told", body = Cancelled)))]
pub(super) async fn cancel_run(
    caller: Operator,
    State(app): State<App>,
    Path(id): Path,
    Body(why): Body<Why>,
) -> Result<Json<Cancelled>> {
    let run = find(&app, &id).await?;
    let cancelled = why.client(&app, &caller).cancel(run.id()).await?;
    if cancelled {
        let changes = why.beside([Change::new("run", (), run.id())]);
        app.record(&caller, "run.cancel", run.job(), changes).await;
    }
    Ok(Json(Cancelled { cancelled }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct CancelledRuns {
    /// How many had not ended.
    count: usize,
}

/// Cancel every run of the backfill that this run belongs to (operator)
#[utoipa::path(post, path = "/api/v1/runs/{id}/cancel-backfill", tag = "runs", params(("id" = String, Path)), request_body = Option<Why>,
    responses((status = 200, description = "None waits, and a running one has been told", body = CancelledRuns)))]
pub(super) async fn cancel_backfill(
    caller: Operator,
    State(app): State<App>,
    Path(id): Path,
    Body(why): Body<Why>,
) -> Result<Json<CancelledRuns>> {
    let run = find(&app, &id).await?;
    let count = why.client(&app, &caller).cancel_backfill(run.id()).await?;
    if count > 0 {
        let changes = why.beside([Change::new("count", (), count)]);
        app.record(&caller, "job.cancel_backfill", run.job(), changes)
            .await;
    }
    Ok(Json(CancelledRuns { count }))
}
