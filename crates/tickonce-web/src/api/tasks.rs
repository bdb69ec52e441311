//! Tasks, and their handlers.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tickonce::{Added, Client, TaskFilter, TaskState, TaskStatus, parse_duration};
use utoipa::{IntoParams, ToSchema};

use super::idempotency::IdempotencyKey;
use super::input::{Body, Paging, Path, Query, bad_parameter, given, time};
use super::own;
use super::view::{Page, Run};
use crate::Role;
use crate::access::Caller;
use crate::app::App;
use crate::audit::Change;
use crate::error::{Problem, Result};
use crate::guard::{Operator, Viewer, Worker};
use crate::time::Time;

/// One piece of work for a handler. One that has succeeded or been cancelled is only in the history.
#[derive(Serialize, ToSchema)]
pub(super) struct Task {
    handler: String,
    key: String,
    /// `scheduled`, `pending`, `running` or `failed`.
    #[schema(value_type = String)]
    state: TaskState,
    /// Null for a viewer.
    payload: Option<Value>,
    due: Time,
    /// From when its next attempt can start, if it waits.
    next: Option<Time>,
    /// The one that is next, is running or has failed, from 1.
    attempt: u32,
    /// Why it has failed or waits again.
    reason: Option<String>,
    /// The one that is running, or else ended last.
    run: Option<Run>,
    #[serde(skip)]
    cursor: String,
}

impl Task {
    fn new(task: &TaskStatus, role: Role) -> Self {
        Self {
            handler: task.handler().into(),
            key: task.key().into(),
            state: task.state(),
            payload: role.sees_data().then(|| task.payload().clone()),
            due: Time(task.due()),
            next: task.next().map(Time),
            attempt: task.attempt(),
            reason: task.reason().map(Into::into),
            run: task.run().map(Run::from),
            cursor: task.cursor().into(),
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Which {
    /// Only this handler's. `tickonce_inbox` gives the rows that were refused in that table.
    handler: Option<String>,
    /// Only the one with this key. It needs `handler`.
    key: Option<String>,
    /// Only those that are `scheduled`, `pending`, `running` or `failed`.
    state: Option<String>,
}

/// List the tasks
#[utoipa::path(get, path = "/api/v1/tasks", tag = "tasks", params(Which, Paging),
    responses((status = 200, description = "Each handler's together, the next to start first", body = Page<Task>)))]
pub(super) async fn list_tasks(
    caller: Viewer,
    State(app): State<App>,
    Query(which): Query<Which, false>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Task>>> {
    let state = given(&which.state)
        .map(str::parse)
        .transpose()
        .map_err(|fix| bad_parameter("state", fix))?;
    let (limit, after) = (
        paging.limit()?,
        paging.after::<String>()?.unwrap_or_default(),
    );
    let mut tasks = match (given(&which.handler), given(&which.key)) {
        (Some(handler), Some(key)) => Vec::from_iter(app.client.task(handler, key).await?),
        (None, Some(_)) => return Err(bad_parameter("key", "`key` needs `handler`")),
        (handler, None) => {
            let filter = TaskFilter::new().after(after).limit(limit + 1);
            let filter = handler.into_iter().fold(filter, TaskFilter::handler);
            app.client
                .tasks(&state.into_iter().fold(filter, TaskFilter::state))
                .await?
        }
    };
    tasks.retain(|task| {
        given(&which.key).is_none() || state.is_none_or(|state| task.state() == state)
    });
    let tasks = tasks
        .iter()
        .map(|task| Task::new(task, caller.role))
        .collect();
    Ok(Json(Page::new(tasks, limit, |task| task.cursor.clone())))
}

/// It has `handler` or `job`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewTask {
    /// One that a live node has, or that a worker has had.
    handler: Option<String>,
    /// A job to fire, as an event would.
    job: Option<String>,
    payload: Option<Value>,
    /// While a task with this key is waiting or running, that one is kept, unless `replace` is true.
    key: Option<String>,
    #[serde(default)]
    replace: bool,
    /// Such as `24h`. With neither this nor `at`, it is due now.
    delay: Option<String>,
    #[schema(format = DateTime)]
    at: Option<String>,
}

impl NewTask {
    /// With the field that says what it is for.
    fn read(self) -> Result<(tickonce::Task, &'static str)> {
        let (task, field) = match (self.handler, self.job) {
            (Some(handler), None) => (tickonce::Task::new(handler, self.payload), "handler"),
            (None, Some(job)) => (tickonce::Task::for_job(job, self.payload), "job"),
            _ => {
                return Err(Problem::invalid(
                    "handler",
                    "give either `handler` or `job`",
                ));
            }
        };
        let task = match (self.delay, self.at) {
            (None, None) => task,
            (Some(delay), None) => {
                task.delay(parse_duration(&delay).map_err(Problem::about("delay"))?)
            }
            (None, Some(at)) => task.at(time("at", &at)?),
            _ => return Err(Problem::invalid("at", "give either `delay` or `at`")),
        };
        Ok((
            self.key
                .into_iter()
                .fold(task.replace(self.replace), tickonce::Task::key),
            field,
        ))
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct AddedTask {
    /// `tickonce.trigger` for a job.
    handler: String,
    /// For a job, it starts with the job's name and a `/`.
    key: String,
    /// `new`, `kept` or `replaced`.
    #[schema(value_type = String)]
    outcome: Added,
}

/// Add a task for a handler or a job (operator, or a worker for its own)
#[utoipa::path(post, path = "/api/v1/tasks", tag = "tasks", params(IdempotencyKey), request_body = NewTask,
    responses((status = 200, description = "It is stored, or one with its key was", body = AddedTask)))]
pub(super) async fn add_task(
    caller: Worker,
    State(app): State<App>,
    key: IdempotencyKey,
    Body(new): Body<NewTask>,
) -> Result<Json<AddedTask>> {
    let (handler, job) = (new.handler.clone(), new.job.clone());
    let (task, field) = new.read()?;
    match &job {
        Some(job) => own::check_named(&app, &caller, job).await?,
        None => app.owners.check(&caller, handler.as_deref()).await?,
    }
    // A handler's tasks must not be refused while its workers are being restarted.
    let is_a_workers = match &handler {
        Some(handler) => caller.role == Role::Worker || app.owners.is_known(handler).await?,
        None => false,
    };
    if !is_a_workers {
        app.client
            .check_task(&task)
            .await
            .map_err(|error| match error.kind() {
                tickonce::ErrorKind::NotFound => Problem::from(error).at(field),
                _ => error.into(),
            })?;
    }
    let added = key.client(&app, &caller).add_task(task).await?;
    let changes = vec![
        Change::new("key", (), added.key()),
        Change::new("outcome", (), added.outcome()),
    ];
    // A program's tasks would soon push people's changes out of the audit log.
    if caller.role != Role::Worker {
        app.record(&caller, "task.add", added.handler(), changes)
            .await;
    }
    Ok(Json(AddedTask {
        handler: added.handler().into(),
        key: added.key().into(),
        outcome: added.outcome(),
    }))
}

/// A handler that has tasks or that a live node has. Each state is counted up to 1,000,000.
#[derive(Serialize, ToSchema)]
pub(super) struct Handler {
    name: String,
    /// How many live nodes take its tasks.
    nodes: usize,
    scheduled: usize,
    pending: usize,
    running: usize,
    failed: usize,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Handlers {
    items: Vec<Handler>,
}

/// Count the tasks, by handler and state
#[utoipa::path(get, path = "/api/v1/handlers", tag = "tasks",
    responses((status = 200, description = "By name, at most about a second ago", body = Handlers)))]
pub(super) async fn list_handlers(
    _: Viewer,
    State(app): State<App>,
) -> Result<Json<Arc<Handlers>>> {
    app.handlers.get(count(&app.client)).await.map(Json)
}

async fn count(client: &Client) -> Result<Arc<Handlers>> {
    let view = |handler: tickonce::HandlerStatus| Handler {
        name: handler.name().into(),
        nodes: handler.nodes(),
        scheduled: handler.count(TaskState::Scheduled),
        pending: handler.count(TaskState::Pending),
        running: handler.count(TaskState::Running),
        failed: handler.count(TaskState::Failed),
    };
    Ok(Arc::new(Handlers {
        items: client
            .task_handlers()
            .await?
            .into_iter()
            .map(view)
            .collect(),
    }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Touched {
    /// How many tasks.
    count: usize,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ToRetry {
    /// Only the task with this key.
    key: Option<String>,
}

/// Give a handler's failed tasks one more attempt (operator)
#[utoipa::path(post, path = "/api/v1/handlers/{name}/retry", tag = "tasks", params(("name" = String, Path)),
    request_body = Option<ToRetry>, responses((status = 200, description = "They are pending", body = Touched)))]
pub(super) async fn retry_tasks(
    caller: Operator,
    State(app): State<App>,
    Path(name): Path,
    Body(which): Body<ToRetry>,
) -> Result<Json<Touched>> {
    let count = match &which.key {
        Some(key) => app.client.retry_task(&name, key).await?.into(),
        None => app.client.retry_tasks(&name).await?,
    };
    touched(&app, &caller, ("task.retry", &name), which.key, count).await
}

/// It has one of the two.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ToDiscard {
    /// The task with this key, whatever its state.
    key: Option<String>,
    /// All that are `scheduled`, `pending`, `running` or `failed`.
    #[schema(value_type = Option<String>)]
    state: Option<TaskState>,
}

/// Take a handler's tasks away (operator, or a worker for its own)
#[utoipa::path(post, path = "/api/v1/handlers/{name}/discard", tag = "tasks", params(("name" = String, Path)),
    request_body = ToDiscard, responses((status = 200, description = "They are gone, and running ones have been told to stop", body = Touched)))]
pub(super) async fn discard_tasks(
    caller: Worker,
    State(app): State<App>,
    Path(name): Path,
    Body(which): Body<ToDiscard>,
) -> Result<Json<Touched>> {
    app.owners.check(&caller, Some(&name)).await?;
    let count = match (&which.key, which.state) {
        (Some(key), None) => app.client.discard_task(&name, key).await?.into(),
        (None, Some(state)) => app.client.discard_tasks(&name, state).await?,
        _ => return Err(Problem::invalid("state", "give either `key` or `state`")),
    };
    touched(&app, &caller, ("task.discard", &name), which.key, count).await
}

async fn touched(
    app: &App,
    caller: &Caller,
    (action, handler): (&str, &str),
    key: Option<String>,
    count: usize,
) -> Result<Json<Touched>> {
    if count > 0 {
        let which = key.map_or(Change::new("count", (), count), |key| {
            Change::new("key", (), key)
        });
        app.record(caller, action, handler, vec![which]).await;
    }
    Ok(Json(Touched { count }))
}
