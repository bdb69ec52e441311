//! Dismissing and silencing troubles, and those of nodes.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::health::promptly;
use super::input::{Body, Path, Why};
use super::jobs::Job;
use super::renames::job_of;
use super::runs;
use super::view::{List, NodeTrouble, TaskTrouble};
use crate::access::Caller;
use crate::app::App;
use crate::audit::Change;
use crate::error::{Problem, Result};
use crate::guard::{Operator, Viewer};

/// End the troubles that a job's firings have left (operator)
///
/// Those that stem from how things stand, such as a hung run, last until that changes.
#[utoipa::path(post, path = "/api/v1/jobs/{name}/dismiss", tag = "jobs", params(("name" = String, Path)),
    responses((status = 200, description = "With the troubles that are left", body = Job)))]
pub(super) async fn dismiss_job(
    caller: Operator,
    State(app): State<App>,
    Path(name): Path,
) -> Result<Job> {
    dismiss(&app, &caller, &name).await?;
    Job::read(&app, &name).await
}

pub(super) async fn dismiss(app: &App, caller: &Caller, name: &str) -> Result<()> {
    app.client.dismiss(name).await?;
    app.record(caller, "job.dismiss", name, Vec::new()).await;
    Ok(())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewSilence {
    /// Such as `4h`, and at most `30d`. `0s` ends a silence.
    #[serde(rename = "for")]
    length: String,
    /// Up to 500 bytes.
    reason: Option<String>,
}

pub(super) fn length(text: &str) -> Result<Duration> {
    tickonce::parse_duration(text).map_err(Problem::about("for"))
}

pub(super) async fn silence(
    app: &App,
    caller: &Caller,
    (action, name): (&str, &str),
    length: Duration,
    why: &Why,
) -> Result<()> {
    why.client(app, caller).silence(name, length).await?;
    let length = format!(
        "{:#}",
        jiff::SignedDuration::try_from(length).unwrap_or_default()
    );
    app.record(
        caller,
        action,
        name,
        why.beside([Change::new("for", (), length)]),
    )
    .await;
    Ok(())
}

/// Have no alert tell of a job's troubles for a while (operator)
#[utoipa::path(post, path = "/api/v1/jobs/{name}/silence", tag = "jobs", params(("name" = String, Path)), request_body = NewSilence,
    responses((status = 200, description = "They are still listed, and what is left of them is told afterwards", body = Job)))]
pub(super) async fn silence_job(
    caller: Operator,
    State(app): State<App>,
    Path(name): Path,
    Body(new): Body<NewSilence>,
) -> Result<Job> {
    let why = Why { reason: new.reason };
    silence(
        &app,
        &caller,
        ("job.silence", &name),
        length(&new.length)?,
        &why,
    )
    .await?;
    Job::read(&app, &name).await
}

/// Have no alert tell of the troubles of a handler's tasks for a while (operator)
#[utoipa::path(post, path = "/api/v1/handlers/{name}/silence", tag = "tasks", params(("name" = String, Path)), request_body = NewSilence,
    responses((status = 204, description = "They are still listed, and what is left of them is told afterwards")))]
pub(super) async fn silence_handler(
    caller: Operator,
    State(app): State<App>,
    Path(name): Path,
    Body(new): Body<NewSilence>,
) -> Result<StatusCode> {
    let why = Why { reason: new.reason };
    silence(
        &app,
        &caller,
        ("task.silence", &name),
        length(&new.length)?,
        &why,
    )
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// End the trouble that one run's firing has left (operator)
#[utoipa::path(post, path = "/api/v1/runs/{id}/dismiss", tag = "runs", params(("id" = String, Path)),
    responses((status = 204, description = "The job's other troubles stay")))]
pub(super) async fn dismiss_run(
    caller: Operator,
    State(app): State<App>,
    Path(id): Path,
) -> Result<StatusCode> {
    let run = runs::find(&app, &id).await?;
    let job = job_of(&app, &run).await?;
    app.client.dismiss_run(run.id()).await?;
    let name = job.as_ref().map_or(run.job(), |job| job.job().name());
    let which = Change::new("run", (), run.id().to_string());
    app.record(&caller, "run.dismiss", name, vec![which]).await;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, ToSchema)]
pub(super) struct NodeTroubles {
    /// The worst first, and then those that have lately ended.
    items: Vec<NodeTrouble>,
    /// False if the store could not be read. They are then only those of the process that answers.
    complete: bool,
}

/// What is wrong with nodes
#[utoipa::path(get, path = "/api/v1/node-troubles", tag = "cluster",
    responses((status = 200, description = "Even if the store does not answer", body = NodeTroubles)))]
pub(super) async fn list_node_troubles(_: Viewer, State(app): State<App>) -> Json<NodeTroubles> {
    let all = promptly(async { Ok(app.client.node_troubles().await?) }).await;
    let complete = all.is_ok();
    let troubles = all.unwrap_or_else(|_| app.client.local_troubles());
    let items = troubles.iter().map(NodeTrouble::from).collect();
    Json(NodeTroubles { items, complete })
}

#[derive(Serialize, ToSchema)]
pub(super) struct Dismissed {
    /// False if there was no such trouble.
    dismissed: bool,
}

/// End the trouble of a dead node, or of writes that it found lost (operator)
#[utoipa::path(post, path = "/api/v1/nodes/{name}/dismiss", tag = "cluster", params(("name" = String, Path)),
    responses((status = 200, description = "It is no longer missed", body = Dismissed)))]
pub(super) async fn dismiss_node(
    caller: Operator,
    State(app): State<App>,
    Path(name): Path,
) -> Result<Json<Dismissed>> {
    let dismissed = app.client.dismiss_node(&name).await?;
    if dismissed {
        app.record(&caller, "node.dismiss", &name, Vec::new()).await;
    }
    Ok(Json(Dismissed { dismissed }))
}

/// What is wrong with handlers' tasks
#[utoipa::path(get, path = "/api/v1/task-troubles", tag = "tasks",
    responses((status = 200, description = "The worst first", body = List<TaskTrouble>)))]
pub(super) async fn list_task_troubles(
    _: Viewer,
    State(app): State<App>,
) -> Result<Json<List<TaskTrouble>>> {
    Ok(Json(
        app.client
            .task_troubles()
            .await?
            .iter()
            .map(TaskTrouble::from)
            .collect(),
    ))
}
