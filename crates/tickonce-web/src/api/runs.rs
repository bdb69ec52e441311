//! The history.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use tickonce::limits::PAGE;
use tickonce::{Client, RunFilter, RunId, RunState};
use utoipa::{IntoParams, ToSchema};

use super::input::{OfJob, Paging, Path, Query, bad_parameter, flag, given};
use super::renames::job_of;
use super::view::{self, Page, Run};
use crate::app::App;
use crate::audit::Change;
use crate::error::{Problem, Result};
use crate::guard::{Operator, Viewer};

/// How much of a job's history is searched for the runs of one firing.
const SEARCHED_PAGES: usize = 20;
const SEARCHED_RUNS: usize = 200;
/// A retry is recorded in the commit that ends the attempt before it.
const SAME_COMMIT: Duration = Duration::from_secs(1);
/// How much of the history one request searches for a state, in the longest pages.
const STATE_PAGES: usize = 5;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct InState {
    /// Only runs in this state, such as `failed`. One request looks at up to 5,000 runs.
    state: Option<String>,
    /// `true` for the runs of tasks, in the place of those of jobs. `job` then names a handler, and is searched for like a state.
    tasks: Option<String>,
}

/// List the runs
#[utoipa::path(get, path = "/api/v1/runs", tag = "runs", params(OfJob, InState, Paging),
    responses((status = 200, description = "Newest first", body = Page<Run>)))]
pub(super) async fn list_runs(
    _: Viewer,
    State(app): State<App>,
    Query(of): Query<OfJob, false>,
    Query(only): Query<InState, false>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Run>>> {
    let limit = paging.limit()?;
    let mut filter = RunFilter::new().limit(limit + 1);
    let of_tasks = flag("tasks", &only.tasks)? == Some(true);
    let handler = given(&of.job).filter(|_| of_tasks);
    if of_tasks {
        filter = filter.tasks();
    } else if let Some(job) = given(&of.job) {
        filter = filter.job(job);
    }
    if let Some(last) = paging.after()? {
        filter = filter.before(last);
    }
    let state = given(&only.state)
        .map(str::parse::<RunState>)
        .transpose()
        .map_err(|fix| bad_parameter("state", fix))?;
    if state.is_some() || handler.is_some() {
        let is_wanted = |run: &tickonce::Run| {
            state.is_none_or(|state| run.state() == state)
                && handler.is_none_or(|name| run.job() == name)
        };
        return search(&app.client, filter, is_wanted, limit)
            .await
            .map(Json);
    }
    let runs = view::runs(&app.client.runs(&filter).await?);
    Ok(Json(Page::new(runs, limit, |run| run.id.clone())))
}

/// `RunFilter::state` would read on until its page is full, and hold up other requests.
async fn search(
    client: &Client,
    filter: RunFilter,
    is_wanted: impl Fn(&tickonce::Run) -> bool,
    limit: usize,
) -> Result<Page<Run>> {
    let (mut filter, mut found) = (filter.limit(PAGE), Vec::new());
    let mut searched = String::new();
    for _ in 0..STATE_PAGES {
        let runs = client.runs(&filter).await?;
        let wanted = runs.iter().filter(|run| is_wanted(run));
        found.extend(wanted.map(Run::from));
        let Some(oldest) = runs.last().filter(|_| found.len() <= limit) else {
            return Ok(Page::new(found, limit, |run| run.id.clone()));
        };
        (filter, searched) = (filter.before(oldest.id()), oldest.id().to_string());
    }
    Ok(Page::cut_short(found, searched))
}

fn parse(id: &str) -> Result<RunId> {
    id.parse().map_err(|_| missing(id))
}

fn missing(id: &str) -> Problem {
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

    /// Each attempt and shard of the firing, this one included, oldest first.
    attempts: Vec<Run>,
}

/// Show a run
#[utoipa::path(get, path = "/api/v1/runs/{id}", tag = "runs", params(("id" = String, Path)),
    responses((status = 200, description = "The run", body = RunDetail)))]
pub(super) async fn get_run(
    _: Viewer,
    State(app): State<App>,
    Path(id): Path,
) -> Result<Json<RunDetail>> {
    let run = find(&app, &id).await?;
    let job = job_of(&app, &run).await?;
    Ok(Json(RunDetail {
        present_job: job.map(|job| job.job().name().into()),
        attempts: view::runs(&firing(&app.client, &run).await?),

        run: Run::from(&run),
    }))
}

/// The history is read only backwards, so this looks back from the end of the last
/// attempt that it knows, again and again until that finds no later one.
async fn firing(client: &Client, run: &tickonce::Run) -> Result<Vec<tickonce::Run>> {
    let all = RunFilter::new().job(run.job()).limit(SEARCHED_RUNS);
    let all = run
        .task()
        .into_iter()
        .fold(all, |all, key| all.task(run.job(), key));
    let end = |runs: &[tickonce::Run]| {
        let ends: Option<Vec<_>> = runs.iter().map(tickonce::Run::finished).collect();
        ends?.into_iter().max()?.checked_add(SAME_COMMIT).ok()
    };
    let back_from = |end: Option<_>| end.map_or(all.clone(), |end| all.clone().until(end));
    let mut found = vec![run.clone()];
    let (mut until, mut searched) = (end(&found), run.firing());
    let (mut filter, mut newest) = (back_from(until), searched);
    for _ in 0..SEARCHED_PAGES {
        let page = client.runs(&filter).await?;
        newest = page.first().map_or(newest, |first| newest.max(first.id()));
        let oldest = page.get(SEARCHED_RUNS - 1).map(tickonce::Run::id);
        found.extend(
            page.into_iter()
                .filter(|other| other.firing() == run.firing()),
        );
        match oldest.filter(|oldest| *oldest > searched) {
            Some(oldest) => filter = all.clone().before(oldest),
            None if until.is_none() || until == end(&found) => break,
            None => {
                (until, searched) = (end(&found), newest);
                filter = back_from(until);
            }
        }
    }
    found.sort_by_key(tickonce::Run::id);
    found.dedup_by_key(|run| run.id());
    Ok(found)
}

/// What a run has written so far
///
/// From whichever node has it. Ask again until the run has ended.
#[utoipa::path(get, path = "/api/v1/runs/{id}/output", tag = "runs", params(("id" = String, Path)),
    responses((status = 200, description = "Up to 64 KiB", body = String)))]
pub(super) async fn get_output(
    _: Viewer,
    State(app): State<App>,
    Path(id): Path,
) -> Result<impl IntoResponse> {
    let output = app.client.output(parse(&id)?).await?;
    let output = output.ok_or_else(|| missing(&id))?;
    Ok(([(CONTENT_TYPE, "text/plain; charset=utf-8")], output))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Cancelled {
    /// False if it had ended already.
    cancelled: bool,
}

/// Stop a run, on whichever node has it (operator)
#[utoipa::path(post, path = "/api/v1/runs/{id}/cancel", tag = "runs", params(("id" = String, Path)),
    responses((status = 200, description = "It has been told", body = Cancelled)))]
pub(super) async fn cancel_run(
    caller: Operator,
    State(app): State<App>,
    Path(id): Path,
) -> Result<Json<Cancelled>> {
    let run = find(&app, &id).await?;
    let cancelled = app.client.cancel(run.id()).await?;
    if cancelled {
        let which = Change::new("run", (), run.id().to_string());
        app.record(&caller, "run.cancel", run.job(), vec![which])
            .await;
    }
    Ok(Json(Cancelled { cancelled }))
}
