//! Nodes and locks.

use axum::Json;
use axum::extract::State;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use tickonce::Locks;
use tickonce::lock::{Layout, LockStatus};
use utoipa::{IntoParams, ToSchema};

use super::input::{Paging, Path, Query, bad_parameter, given};
use super::view::Page;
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
    /// Those of a Rust program, which jobs and tasks can name.
    handlers: Vec<String>,
    lanes: Vec<String>,
    /// It is shutting down.
    draining: bool,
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
        draining: node.is_draining(),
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
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct InLayout {
    /// `native`, the default, or `shedlock`.
    layout: Option<String>,
}

impl InLayout {
    fn locks(&self, app: &App) -> Result<Locks> {
        let layout = match given(&self.layout) {
            None | Some("native") => Layout::Native,
            Some("shedlock") => Layout::ShedLock,
            Some(_) => return Err(bad_parameter("layout", "`layout` is native or shedlock")),
        };
        Ok(app.locks.clone().layout(layout))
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
    let locks = layout.locks(&app)?;
    let mut holders = locks.list(&name).await?;
    holders.retain(|lock| lock.name() == name);
    let (was_taken, mut freed) = (!holders.is_empty(), false);
    if was_taken && held_by.is_anyone() {
        freed = locks.force_release(&name).await?;
    } else if was_taken {
        for lock in holders.iter().filter(|lock| held_by.is(lock)) {
            freed |= locks.force_release_if(lock).await?;
        }
    }
    if !freed && was_taken && !held_by.is_anyone() {
        let message = format_args!("lock {name:?} has passed to another holder; look again");
        return Err(Problem::new(Code::Changed, message));
    }
    if !freed {
        let message = format_args!("lock {name:?} is not taken");
        return Err(Problem::new(Code::NotFound, message));
    }
    let released = holders
        .iter()
        .filter(|lock| held_by.is(lock))
        .filter_map(LockStatus::holder);
    let changes = released
        .map(|holder| Change::new("holder", holder, ()))
        .collect();
    app.record(&caller, "lock.release", &name, changes).await;
    Ok(StatusCode::NO_CONTENT)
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
