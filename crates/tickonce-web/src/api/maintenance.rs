//! Holding runs back: on all nodes, or on one.

use axum::Json;
use axum::extract::State;
use http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tickonce::parse_duration;
use utoipa::ToSchema;

use super::input::{Body, Path, Why, time};
use super::view::{List, Note};
use crate::app::App;
use crate::audit::Change;
use crate::error::{Problem, Result};
use crate::guard::{Operator, Viewer};
use crate::time::Time;

/// A time in which no node starts a run.
#[derive(Serialize, ToSchema)]
struct Maintenance {
    #[serde(flatten)]
    note: Note,
    /// Null if it lasts until it is ended.
    until: Option<Time>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct PresentMaintenance {
    /// Null if none is under way.
    maintenance: Option<Maintenance>,
}

/// Show the maintenance that is under way
#[utoipa::path(get, path = "/api/v1/maintenance", tag = "cluster",
    responses((status = 200, description = "As the store has it now", body = PresentMaintenance)))]
pub(super) async fn get_maintenance(
    _: Viewer,
    State(app): State<App>,
) -> Result<Json<PresentMaintenance>> {
    present(&app).await
}

async fn present(app: &App) -> Result<Json<PresentMaintenance>> {
    let maintenance = app.client.maintenance().await?.map(|it| Maintenance {
        note: it.note().into(),
        until: it.until().map(Time),
    });
    Ok(Json(PresentMaintenance { maintenance }))
}

/// With neither `until` nor `for`, it lasts until it is ended.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewMaintenance {
    /// Up to 500 bytes, shown on every page.
    reason: Option<String>,
    #[schema(format = DateTime)]
    until: Option<String>,
    /// Such as `2h`.
    #[serde(rename = "for")]
    length: Option<String>,
}

impl NewMaintenance {
    fn end(&self, now: Timestamp) -> Result<Option<Timestamp>> {
        match (&self.until, &self.length) {
            (None, None) => Ok(None),
            (Some(until), None) => time("until", until).map(Some),
            (None, Some(length)) => {
                let length = parse_duration(length).map_err(Problem::about("for"))?;
                now.checked_add(length)
                    .map(Some)
                    .map_err(|_| Problem::invalid("for", "this is too long; leave `for` out"))
            }
            _ => Err(Problem::invalid("until", "give either `until` or `for`")),
        }
    }
}

/// Have no node start a run or a task (operator)
///
/// Running ones go on. Afterwards each job's misfire policy applies.
#[utoipa::path(post, path = "/api/v1/maintenance", tag = "cluster", request_body = Option<NewMaintenance>,
    responses((status = 200, description = "If one was under way for the same reason, it has the new end", body = PresentMaintenance)))]
pub(super) async fn start_maintenance(
    caller: Operator,
    State(app): State<App>,
    Body(new): Body<NewMaintenance>,
) -> Result<Json<PresentMaintenance>> {
    let until = new.end(app.client.now().await?)?;
    let why = Why { reason: new.reason };
    why.client(&app, &caller).start_maintenance(until).await?;
    let changes = why.beside(until.map(|until| Change::new("until", (), until)));
    app.record(&caller, "maintenance.start", "", changes).await;
    present(&app).await
}

#[derive(Serialize, ToSchema)]
pub(super) struct Ended {
    /// False if there was none.
    ended: bool,
}

/// End the maintenance (operator)
#[utoipa::path(delete, path = "/api/v1/maintenance", tag = "cluster",
    responses((status = 200, description = "Paused jobs stay paused, and drained nodes drained", body = Ended)))]
pub(super) async fn end_maintenance(
    caller: Operator,
    State(app): State<App>,
) -> Result<Json<Ended>> {
    let ended = app.client.end_maintenance().await?;
    if ended {
        app.record(&caller, "maintenance.end", "", Vec::new()).await;
    }
    Ok(Json(Ended { ended }))
}

/// A name whose nodes start no runs.
#[derive(Serialize, ToSchema)]
pub(super) struct Drain {
    node: String,
    #[serde(flatten)]
    note: Note,
}

/// List the drained nodes, live or not
#[utoipa::path(get, path = "/api/v1/drains", tag = "cluster",
    responses((status = 200, description = "By name", body = List<Drain>)))]
pub(super) async fn list_drains(_: Viewer, State(app): State<App>) -> Result<Json<List<Drain>>> {
    let drains = app.client.drained_nodes().await?.into_iter();
    Ok(Json(
        drains
            .map(|(node, note)| Drain {
                node,
                note: (&note).into(),
            })
            .collect(),
    ))
}

/// Have a node start no runs until it is resumed, even after a restart (operator)
#[utoipa::path(post, path = "/api/v1/nodes/{name}/drain", tag = "cluster", params(("name" = String, Path)), request_body = Option<Why>,
    responses((status = 204, description = "Its runs go on, and the other nodes take its share")))]
pub(super) async fn drain_node(
    caller: Operator,
    State(app): State<App>,
    Path(name): Path,
    Body(why): Body<Why>,
) -> Result<StatusCode> {
    why.client(&app, &caller).drain_node(&name).await?;
    app.record(&caller, "node.drain", &name, why.beside([]))
        .await;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, ToSchema)]
pub(super) struct Resumed {
    /// False if it was not drained.
    resumed: bool,
}

/// Let a drained node start runs again (operator)
#[utoipa::path(post, path = "/api/v1/nodes/{name}/resume", tag = "cluster", params(("name" = String, Path)),
    responses((status = 200, description = "It is not drained", body = Resumed)))]
pub(super) async fn resume_node(
    caller: Operator,
    State(app): State<App>,
    Path(name): Path,
) -> Result<Json<Resumed>> {
    let resumed = app.client.resume_node(&name).await?;
    if resumed {
        app.record(&caller, "node.resume", &name, Vec::new()).await;
    }
    Ok(Json(Resumed { resumed }))
}
