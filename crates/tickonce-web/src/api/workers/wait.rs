//! Handing runs to a worker.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tickonce::worker::{Deadline, Start};
use utoipa::ToSchema;

use super::{StopTime, ended, find, start_id, ticket_purpose, worker_id};
use crate::api::input::{Body, Path};
use crate::app::App;
use crate::error::Result;
use crate::guard::Worker;
use crate::time::Time;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct Wait {
    session: u32,
    /// 0 at first, and then that of the last answer. Runs that came after it are sent again.
    #[serde(default)]
    after: u64,
}

#[derive(Serialize, ToSchema)]
pub(in crate::api) struct Waited {
    after: u64,
    runs: Vec<RunToStart>,
    /// Send a heartbeat now.
    news: bool,
}

#[derive(Serialize, ToSchema)]
struct RunToStart {
    /// Names this start in heartbeats.
    id: String,
    /// For the next session.
    ticket: String,
    handler: String,
    /// For a task, its handler.
    job: String,
    /// A task's key.
    task: Option<String>,
    /// Its id in the history.
    run: String,
    due: Time,
    attempt: u32,
    shard: u32,
    shards: u32,
    /// The fencing token, and that of the job's lock.
    token: String,
    lock_token: Option<String>,
    idempotency_key: String,
    payload: Value,
    checkpoint: Value,

    parents: BTreeMap<String, Parent>,
    /// The position of the first byte that it will write.
    output_at: u64,
    #[serde(flatten)]
    stop: StopTime,
}

/// Null if its run cannot be read.
#[derive(Serialize, ToSchema)]
struct Parent(Option<ParentRun>);

#[derive(Serialize, ToSchema)]
struct ParentRun {
    result: Value,
}

impl RunToStart {
    fn new(start: Start, deadline: Deadline, ticket: String) -> Self {
        let cx = &start.cx;
        let parent = |(name, result): (String, Option<Value>)| {
            (name, Parent(result.map(|result| ParentRun { result })))
        };
        Self {
            id: start_id(cx.run_id(), cx.token()),
            ticket,
            handler: cx.definition().handler_name().unwrap_or(cx.job()).into(),
            job: cx.job().into(),
            task: cx.task().map(Into::into),
            run: cx.run_id().to_string(),
            due: Time(cx.due()),
            attempt: cx.attempt(),
            shard: cx.shard(),
            shards: cx.shards(),
            token: cx.token().to_string(),
            lock_token: cx.lock_token().map(|token| token.to_string()),
            idempotency_key: cx.idempotency_key(),
            payload: cx.payload().unwrap_or_default(),
            checkpoint: cx.checkpoint().ok().flatten().unwrap_or_default(),
            parents: start.parents.into_iter().map(parent).collect(),
            output_at: start.output_at,
            stop: Some(deadline).into(),
        }
    }
}

/// Wait for runs (worker)
///
/// 421 says that the session is at another node, and 410 that it has ended.
#[utoipa::path(post, path = "/api/v1/workers/{id}/wait", tag = "workers", params(("id" = String, Path)), request_body = Wait,
    responses((status = 200, description = "Within 10 s", body = Waited)))]
pub(in crate::api) async fn wait_for_runs(
    caller: Worker,
    State(app): State<App>,
    Path(id): Path,
    Body(wait): Body<Wait>,
) -> Result<Json<Waited>> {
    let key = app.access.key().await?;
    let worker = worker_id(&key, &caller, &id);
    let waited = find(&app, worker, wait.session)?
        .wait(wait.after)
        .await
        .ok_or_else(ended)?;
    let run = |(start, deadline): (Start, Deadline)| {
        let ticket = key.seal(&ticket_purpose(worker), &start.ticket);
        RunToStart::new(start, deadline, ticket)
    };
    Ok(Json(Waited {
        after: waited.after,
        runs: waited.runs.into_iter().map(run).collect(),
        news: waited.has_news,
    }))
}
