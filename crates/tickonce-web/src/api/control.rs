//! Pausing and firing jobs.

use axum::Json;
use axum::extract::State;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tickonce::RunId;
use utoipa::{IntoParams, ToSchema};

use super::idempotency::IdempotencyKey;
use super::input::{Body, Document, Path, Query, Why, time};
use super::jobs::Job;
use super::renames::{at_work, job_of};
use super::{own, runs};
use crate::access::Caller;
use crate::app::App;
use crate::audit::Change;
use crate::error::{Problem, Result};
use crate::guard::{Operator, Viewer, Worker};
use crate::policy::{judge_payload, judge_retry};

/// Pause a job (operator)
#[utoipa::path(post, path = "/api/v1/jobs/{name}/pause", tag = "jobs", params(("name" = String, Path)), request_body = Option<Why>,
    responses((status = 200, description = "Runs that are under way go on, and pending ones are held", body = Job)))]
pub(super) async fn pause_job(
    caller: Operator,
    State(app): State<App>,
    Path(name): Path,
    Body(why): Body<Why>,
) -> Result<Job> {
    pause(&app, &caller, &name, &why).await?;
    Job::read(&app, &name).await
}

pub(super) async fn pause(app: &App, caller: &Caller, name: &str, why: &Why) -> Result<()> {
    why.client(app, caller).pause(name).await?;
    app.record(caller, "job.pause", name, why.beside([])).await;
    Ok(())
}

/// Resume a job (operator)
#[utoipa::path(post, path = "/api/v1/jobs/{name}/resume", tag = "jobs", params(("name" = String, Path)),
    responses((status = 200, description = "It fires again", body = Job)))]
pub(super) async fn resume_job(
    caller: Operator,
    State(app): State<App>,
    Path(name): Path,
) -> Result<Job> {
    resume(&app, &caller, &name).await?;
    Job::read(&app, &name).await
}

pub(super) async fn resume(app: &App, caller: &Caller, name: &str) -> Result<()> {
    app.client.resume(name).await?;
    app.record(caller, "job.resume", name, Vec::new()).await;
    Ok(())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Trigger {
    /// Data for this run, in the place of the job's. For an `xxl_job` it replaces
    /// `params`, and so needs an admin and `--allow-commands`.
    payload: Option<Value>,
    /// In place of `payload`, as JSON text, which can also be `null`.
    payload_json: Option<String>,
}

/// A run that has been queued.
#[derive(Serialize, ToSchema)]
pub(super) struct NewRun {
    id: String,
    job: String,
}

impl NewRun {
    fn new(job: &str, id: RunId) -> Self {
        Self {
            id: id.to_string(),
            job: job.into(),
        }
    }
}

/// Run a job now (operator, or a worker for its own)
#[utoipa::path(post, path = "/api/v1/jobs/{name}/run", tag = "jobs", params(("name" = String, Path), IdempotencyKey),
    request_body = Option<Trigger>,
    responses((status = 200, description = "It is queued, behind any run under way", body = NewRun)))]
pub(super) async fn run_job(
    caller: Worker,
    State(app): State<App>,
    Path(name): Path,
    key: IdempotencyKey,
    Body(trigger): Body<Trigger>,
) -> Result<Json<NewRun>> {
    let payload = match (trigger.payload, trigger.payload_json) {
        (payload, None) => payload,
        (None, Some(text)) => Some(serde_json::from_str(&text).map_err(|error| {
            Problem::invalid("payload_json", format_args!("it is not JSON: {error}"))
        })?),
        _ => {
            return Err(Problem::invalid(
                "payload_json",
                "give either `payload` or `payload_json`",
            ));
        }
    };
    own::check_named(&app, &caller, &name).await?;
    let id = run(&app, &caller, &name, &key, payload).await?;
    Ok(Json(NewRun::new(&name, id)))
}

pub(super) async fn run(
    app: &App,
    caller: &Caller,
    name: &str,
    key: &IdempotencyKey,
    payload: Option<Value>,
) -> Result<RunId> {
    let client = key.client(app, caller);
    let id = match &payload {
        Some(payload) => {
            let status = at_work(app, name).await?;
            judge_payload(status.job(), caller.role, app.allow_commands)?;
            (client.trigger_with(name, payload).await).map_err(Problem::about("payload"))?
        }
        None => client.trigger(name).await?,
    };
    // Viewers read the audit log, and are not shown payloads.
    let payload = payload.map(|_| Change::new("payload", (), "[hidden]"));
    let changes = [Change::new("run", (), id)].into_iter().chain(payload);
    app.record(caller, "job.run", name, changes.collect()).await;
    Ok(id)
}

/// Repeat a run's firing, with its due time and payload (operator)
///
/// If that succeeds, the trouble that the firing left is over. For a run of an `xxl_job` that had a payload, it needs an admin and `--allow-commands`.
#[utoipa::path(post, path = "/api/v1/runs/{id}/retry", tag = "runs", params(("id" = String, Path), IdempotencyKey),
    responses((status = 200, description = "It is queued; 409 if the run has not ended", body = NewRun)))]
pub(super) async fn retry_run(
    caller: Operator,
    State(app): State<App>,
    Path(id): Path,
    key: IdempotencyKey,
) -> Result<Json<NewRun>> {
    let run = runs::find(&app, &id).await?;
    if let Some(task) = run.task() {
        let new = NewRun::new(run.job(), key.client(&app, &caller).retry(run.id()).await?);
        app.record(
            &caller,
            "task.retry",
            run.job(),
            vec![Change::new("key", (), task)],
        )
        .await;
        return Ok(Json(new));
    }
    let status = job_of(&app, &run).await?;
    let status = status.ok_or_else(|| Problem::missing(format_args!("job {:?}", run.job())))?;
    let job = status.job();
    if run.payload().is_some() {
        judge_retry(job, caller.role, app.allow_commands)?;
    }
    let new = NewRun::new(job.name(), key.client(&app, &caller).retry(run.id()).await?);
    let which = Change::new("run", run.id().to_string(), &new.id);
    (app.record(&caller, "run.retry", job.name(), vec![which])).await;
    Ok(Json(new))
}

/// Both ends are included.
#[derive(Deserialize, ToSchema, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Backfill {
    #[schema(format = DateTime)]
    from: String,
    #[schema(format = DateTime)]
    to: String,
}

#[derive(Serialize, ToSchema)]
pub(super) struct DueTimes {
    /// One more than `limit`, at most.
    count: usize,
    /// The most that one backfill may have.
    limit: usize,
}

/// Count the due times that a backfill would run
#[utoipa::path(get, path = "/api/v1/jobs/{name}/backfill", tag = "jobs",
    params(("name" = String, Path), Backfill),
    responses((status = 200, description = "Nothing is run", body = DueTimes)))]
pub(super) async fn count_backfill(
    _: Viewer,
    State(app): State<App>,
    Path(name): Path,
    Query(span): Query<Backfill>,
) -> Result<Json<DueTimes>> {
    let (from, to) = (time("from", &span.from)?, time("to", &span.to)?);
    let dues = app.client.due_times(&name, from, to).await;
    let count = dues.map_err(Problem::about("from"))?.len();
    Ok(Json(DueTimes {
        count,
        limit: tickonce::limits::BACKFILL_RUNS,
    }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Backfilled {
    runs: Vec<NewRun>,
}

/// Run a job for each of its due times in a past span (operator)
#[utoipa::path(post, path = "/api/v1/jobs/{name}/backfill", tag = "jobs",
    params(("name" = String, Path), IdempotencyKey), request_body = Backfill,
    responses((status = 200, description = "They are queued, oldest first", body = Backfilled)))]
pub(super) async fn backfill_job(
    caller: Operator,
    State(app): State<App>,
    Path(name): Path,
    key: IdempotencyKey,
    Body(span): Body<Backfill>,
) -> Result<Json<Backfilled>> {
    let (from, to) = (time("from", &span.from)?, time("to", &span.to)?);
    let runs = key.client(&app, &caller).backfill(&name, from, to).await;
    let runs = runs.map_err(Problem::about("from"))?;
    let changes = vec![Change::new("from", (), from), Change::new("to", (), to)];
    app.record(&caller, "job.backfill", &name, changes).await;
    let runs = runs.iter().map(|id| NewRun::new(&name, *id)).collect();
    Ok(Json(Backfilled { runs }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Emitted {
    runs: Vec<NewRun>,
    /// Why each other job that should have got the event did not.
    errors: Vec<String>,
    /// The first of those, as every refusal has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Problem>,
}

/// Fire the jobs that subscribe to a topic (operator)
#[utoipa::path(post, path = "/api/v1/events/{topic}", tag = "jobs", params(("topic" = String, Path), IdempotencyKey),
    request_body(content = Option<Value>, description = "The event's payload: any JSON"),
    responses((status = 200, description = "Every job that wants it has it", body = Emitted),
        (status = 429, description = "A job has too many waiting. Others may have got it", body = Emitted),
        (status = 503, description = "The store failed for a job. Others may have got it", body = Emitted)))]
pub(super) async fn emit(
    caller: Operator,
    State(app): State<App>,
    Path(topic): Path,
    key: IdempotencyKey,
    Document(payload): Document,
) -> Result<(StatusCode, Json<Emitted>)> {
    let emitted = key.client(&app, &caller).emit(&topic, payload).await?;
    // Not stored: a program's events would soon push people's changes out of the audit log.
    tracing::info!(target: "tickonce::audit", user = caller.name, subject = topic, "event.emit");
    let (runs, errors) = (emitted.runs().iter(), emitted.errors());
    let error = errors.first().cloned().map(Problem::from);
    let status = error.as_ref().map_or(StatusCode::OK, |error| error.status);
    let emitted = Emitted {
        runs: runs.map(|(job, id)| NewRun::new(job, *id)).collect(),
        errors: errors.iter().map(ToString::to_string).collect(),
        error,
    };
    Ok((status, Json(emitted)))
}
