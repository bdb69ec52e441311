//! For probes and scrapers.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use axum::extract::State;
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use tickonce::{NodeTrouble, NodeTroubleKind};
use tokio::time::{Instant, timeout};

use crate::Role;
use crate::access::Claim;
use crate::app::App;
use crate::error::{Code, Problem, Result};
use crate::guard;

/// Less than probes and scrapers wait.
const STORE_PATIENCE: Duration = Duration::from_secs(2);
/// How long a scraper's token is taken on trust while the store cannot be asked.
const TRUSTED_FOR: Duration = Duration::from_secs(3600);
const UNUSED_PREFIX: &str = "tickonce.readyz";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) async fn promptly<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Err(Problem::new(Code::Unavailable, "the store does not answer"));
    let answer = timeout(STORE_PATIENCE, call).await.unwrap_or_else(late);
    answer.map_err(Problem::discreet)
}

/// Anyone may probe, and a cause may say where the store is.
fn unwell() -> Problem {
    let message = "this node does no work; see its log, or the dashboard";
    Problem::new(Code::Unavailable, message)
}

/// Whether the process answers, and no node in it stands still
///
/// It does not use the store. If it fails, restart the process.
#[utoipa::path(get, path = "/healthz", tag = "node", security(()),
    responses((status = 200, description = "It is alive; if not, 503", body = String)))]
pub(super) async fn healthz(State(app): State<App>) -> Result<&'static str> {
    let is_stall = |trouble: &NodeTrouble| trouble.kind() == NodeTroubleKind::Stalled;
    match app.client.local_troubles().iter().any(is_stall) {
        true => Err(unwell()),
        false => Ok("ok\n"),
    }
}

/// Whether the store answers, and this process's nodes can work on it
#[utoipa::path(get, path = "/readyz", tag = "node", security(()),
    responses((status = 200, description = "It is ready; if not, 503", body = String)))]
pub(super) async fn readyz(State(app): State<App>) -> Result<&'static str> {
    if !app.client.local_troubles().is_empty() {
        return Err(unwell());
    }
    let probe = promptly(async {
        // A node on ZooKeeper or etcd has its jobs in memory, and can fire none without its locks.
        match app.store.to_string() == "memory:" {
            true => Ok(app.locks.list(UNUSED_PREFIX).await.map(drop)?),
            false => Ok(app.client.now().await.map(drop)?),
        }
    });
    app.ready.get(probe).await?;
    Ok("ok\n")
}

/// The tokens that have lately read the metrics, by hash. Metrics matter most while the
/// store is down, which is when no token can be looked up.
#[derive(Default)]
pub(crate) struct Scrapers(Mutex<HashMap<String, Instant>>);

impl Scrapers {
    /// `verdict` is what the store said of the token just now.
    fn admit(&self, hash: String, verdict: Result<()>) -> Result<()> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.retain(|_, confirmed| confirmed.elapsed() < TRUSTED_FOR);
        match verdict.as_ref().map_err(|problem| problem.code) {
            Ok(()) => known.insert(hash, Instant::now()),
            Err(Code::Unavailable) if known.contains_key(&hash) => return Ok(()),
            Err(_) => known.remove(&hash),
        };
        verdict
    }
}

/// This node's metrics, for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "node",
    responses((status = 200, description = "OpenMetrics text", body = String,
        content_type = "application/openmetrics-text")))]
pub(super) async fn metrics(State(app): State<App>, request: Parts) -> Result<impl IntoResponse> {
    let verdict = promptly(async {
        let claim = guard::claim(&app, &request).await?;
        if let Claim::Known(caller) = &claim {
            return caller.require(Role::Viewer);
        }
        let _turn = app.work.enter().await?;
        let caller = app.access.confirm(claim).await?;
        caller
            .ok_or_else(guard::unauthenticated)?
            .require(Role::Viewer)
    });
    let verdict = verdict.await;
    match guard::bearer_hash(&request.headers).filter(|_| app.identify.is_none()) {
        Some(hash) => app.scrapers.admit(hash, verdict)?,
        None => verdict?,
    }
    let text = app.metrics.get(async { Ok(app.client.metrics().await) });
    Ok(([(CONTENT_TYPE, OPEN_METRICS)], text.await?))
}
