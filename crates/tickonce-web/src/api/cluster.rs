//! Nodes and locks.

use axum::Json;
use axum::extract::State;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use tickonce::Locks;
use tickonce::lock::{Layout, LockStatus};
use utoipa::{IntoParams, ToSchema};

use super::input::{Paging, Path, Query, Why, bad_parameter, given};
use super::view::{List, Note, Page, Release};
use crate::app::App;
use crate::audit::Change;
use crate::error::{Code, Problem, Result};
use crate::guard::{Operator, Viewer};
use crate::time::Time;

/// A live node.
#[derive(Serialize, ToSchema)]
pub(super) struct Node {
    name: String,
    /// Tells apart nodes of one name.
    session: String,
    labels: Vec<String>,
    /// Those of a Rust program or a worker, which jobs and tasks can name.
    handlers: Vec<String>,
    lanes: Vec<String>,
    /// It is a program that runs jobs through this API.
    worker: bool,
    /// It is shutting down.
    draining: bool,
    /// Who has drained it, until it is resumed.
    drain: Option<Note>,
    /// It has itself said that it starts no runs, for a drain or a maintenance.
    held: bool,
    /// It has missed two renewals, so it is dead, frozen or cut off from the store.
    overdue: bool,
    /// When its lease runs out unless it is renewed.
    expires: Time,
}

/// List the live nodes
#[utoipa::path(get, path = "/api/v1/nodes", tag = "cluster", params(Paging),
    responses((status = 200, description = "By name", body = Page<Node>)))]
pub(super) async fn list_nodes(
    _: Viewer,
    State(app): State<App>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Node>>> {
    let nodes = app.client.nodes().await?.into_iter().map(|node| Node {
        name: node.name().into(),
        session: node.session().into(),
        labels: node.labels().into(),
        handlers: node.handlers().into(),
        lanes: node.lanes().into(),
        worker: node.is_worker(),
        draining: node.is_draining(),
        drain: node.drain().map(Note::from),
        held: node.is_held(),
        overdue: node.is_overdue(),
        expires: Time(node.expires()),
    });
    let cursor = |node: &Node| format!("{}\t{}", node.name, node.session);
    Page::of_all(nodes.collect(), &paging, cursor).map(Json)
}

/// One holder of a lock.
#[derive(Serialize, ToSchema)]
pub(super) struct Lock {
    name: String,
    /// Null if it has been released and is kept by `at_least`, or the layout records no holder.
    holder: Option<String>,
    /// The fencing token; null for a foreign holder.
    token: Option<String>,
    /// Null for a foreign lock that never does.
    expires: Option<Time>,
    time_left_ms: Option<u64>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct InLayout {
    /// `native`, the default, or `shedlock`.
    layout: Option<String>,
}

impl InLayout {
    fn locks(&self, app: &App) -> Result<Locks> {
        let layout =
            layout(given(&self.layout)).map_err(|wrong| bad_parameter("layout", wrong.message))?;
        Ok(app.locks.clone().layout(layout))
    }
}

pub(super) fn layout(word: Option<&str>) -> Result<Layout> {
    match word {
        None | Some("native") => Ok(Layout::Native),
        Some("shedlock") => Ok(Layout::ShedLock),
        Some(_) => Err(Problem::invalid("layout", "`layout` is native or shedlock")),
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct WithPrefix {
    /// Only names that start with this.
    prefix: Option<String>,
}

/// List the taken locks
#[utoipa::path(get, path = "/api/v1/locks", tag = "cluster", params(WithPrefix, InLayout, Paging),
    responses((status = 200, description = "By name, once for each holder", body = Page<Lock>)))]
pub(super) async fn list_locks(
    _: Viewer,
    State(app): State<App>,
    Query(with): Query<WithPrefix, false>,
    Query(layout): Query<InLayout, false>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Lock>>> {
    let prefix = with.prefix.unwrap_or_default();
    let taken = layout.locks(&app)?.list(&prefix).await?;
    let taken = taken.iter().map(|lock| Lock {
        name: lock.name().into(),
        holder: lock.holder().map(Into::into),
        token: lock.token().map(|token| token.to_string()),
        expires: lock.expires().map(Time),
        time_left_ms: lock.time_left().map(|left| left.as_millis() as u64),
    });
    // No name holds a tab, and it sorts before all that they do hold.
    let cursor = |lock: &Lock| format!("{}\t{}", lock.name, lock.token.as_deref().unwrap_or(""));
    Page::of_all(taken.collect(), &paging, cursor).map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct HeldBy {
    /// Free only the holder that has this token; if none has, 412.
    token: Option<String>,
    /// The same by its `holder`, for a foreign lock, which has no token.
    holder: Option<String>,
    /// Why it is freed, in up to 500 bytes.
    reason: Option<String>,
}

impl HeldBy {
    fn is_anyone(&self) -> bool {
        given(&self.token).or(given(&self.holder)).is_none()
    }

    fn is(&self, lock: &LockStatus) -> bool {
        let token = lock.token().map(|token| token.to_string());
        given(&self.token).is_none_or(|given| Some(given) == token.as_deref())
            && given(&self.holder).is_none_or(|given| Some(given) == lock.holder())
    }
}

/// Free a lock (operator)
///
/// Without `token` or `holder` it is freed of all its holders, whoever they are.
/// A live holder learns of it only at its next renewal, and until then may overlap with the next.
#[utoipa::path(delete, path = "/api/v1/locks/{name}", tag = "cluster",
    params(("name" = String, Path), HeldBy, InLayout),
    responses((status = 204, description = "Freed")))]
pub(super) async fn release_lock(
    caller: Operator,
    State(app): State<App>,
    Path(name): Path,
    Query(held_by): Query<HeldBy, false>,
    Query(layout): Query<InLayout>,
) -> Result<StatusCode> {
    let (locks, why) = (
        layout.locks(&app)?,
        Why {
            reason: held_by.reason.clone(),
        },
    );
    let (client, mut releases) = (why.client(&app, &caller), Vec::new());
    let mut is_taken = false;
    if held_by.is_anyone() {
        releases.extend(client.force_release(&locks, &name, None).await?);
    } else {
        for lock in locks
            .list(&name)
            .await?
            .iter()
            .filter(|lock| lock.name() == name)
        {
            is_taken = true;
            if held_by.is(lock) {
                releases.extend(client.force_release(&locks, &name, Some(lock)).await?);
            }
        }
    }
    if releases.is_empty() {
        return Err(match is_taken {
            true => Problem::new(
                Code::Changed,
                format_args!("lock {name:?} has passed to another holder; look again"),
            ),
            false => Problem::new(Code::NotFound, format_args!("lock {name:?} is not taken")),
        });
    }
    let holders = releases.iter().flat_map(|release| release.holders());
    let changes = why.beside(holders.map(|holder| Change::new("holder", holder, ())));
    app.record(&caller, "lock.release", &name, changes).await;
    Ok(StatusCode::NO_CONTENT)
}

/// List the locks that were freed by force
#[utoipa::path(get, path = "/api/v1/releases", tag = "cluster",
    responses((status = 200, description = "The latest 100 of the last week, newest first", body = List<Release>)))]
pub(super) async fn list_releases(
    _: Viewer,
    State(app): State<App>,
) -> Result<Json<List<Release>>> {
    Ok(Json(
        app.client
            .releases()
            .await?
            .iter()
            .map(Release::from)
            .collect(),
    ))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Named {
    name: String,
}

/// Free a lock that a path cannot name, such as `..` (operator)
#[utoipa::path(delete, path = "/api/v1/locks", tag = "cluster", params(Named, HeldBy, InLayout),
    responses((status = 204, description = "Freed")))]
pub(super) async fn release_named_lock(
    caller: Operator,
    app: State<App>,
    Query(named): Query<Named, false>,
    held_by: Query<HeldBy, false>,
    layout: Query<InLayout>,
) -> Result<StatusCode> {
    release_lock(caller, app, Path(named.name), held_by, layout).await
}
