//! The way in for workers and holders of locks. Their leases hang on it, so they never wait behind the dashboard.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;

use super::{Gate, caller, read, refuse_forgery};
use crate::Role;
use crate::access::{Caller, Claim};
use crate::app::App;
use crate::cache::Cache;
use crate::error::{Problem, Result};

/// Room for the tickets, results and checkpoints of a thousand runs.
const BODY_BYTES: usize = 16 << 20;
/// However many workers share a token, it is read no more often than this.
const CONFIRMED_FOR: Duration = Duration::from_secs(1);
/// Twice as many as there can be tokens.
const MOST_CONFIRMED: usize = 1000;
/// How many sessions are opened at once, and how many more may wait.
const OPENINGS: (usize, usize) = (8, 1000);
/// How many requests for locks are under way at once. Most only wait.
const ACQUIRES: (usize, usize) = (1000, 100);

pub(crate) struct Programs {
    /// By the hash of their token.
    confirmed: Mutex<HashMap<String, Arc<Cache<Option<Caller>>>>>,
    pub(crate) openings: Gate,
    pub(crate) acquires: Gate,
}

impl Programs {
    pub(crate) fn new() -> Self {
        Self {
            confirmed: Mutex::default(),
            openings: Gate::new(OPENINGS.0, OPENINGS.1),
            acquires: Gate::new(ACQUIRES.0, ACQUIRES.1),
        }
    }

    fn cache_of(&self, hash: &str) -> Arc<Cache<Option<Caller>>> {
        let mut confirmed = self
            .confirmed
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if confirmed.len() >= MOST_CONFIRMED {
            confirmed.clear();
        }
        confirmed
            .entry(hash.into())
            .or_insert_with(|| Arc::new(Cache::new(CONFIRMED_FOR)))
            .clone()
    }
}

/// A caller who hangs up ends its request, by which a node learns that a worker has gone.
pub(crate) async fn for_programs(
    State(app): State<App>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let (mut parts, body) = request.into_parts();
    let claim = caller::claim(&app, &parts)
        .await
        .map_err(Problem::discreet)?;
    refuse_forgery(&app, &parts)?;
    let caller = match &claim {
        Claim::Token(token) => {
            app.programs
                .cache_of(&token.hash)
                .get(app.access.confirm(claim))
                .await?
        }
        _ => app.access.confirm(claim).await?,
    };
    let caller = caller.ok_or_else(|| caller::refusal(&parts.headers))?;
    caller.require(Role::Worker)?;
    let (identity, body) = (caller.identity(), read(body, BODY_BYTES).await?);
    parts.extensions.insert(caller);
    let mut response = next.run(Request::from_parts(parts, body)).await;
    response.extensions_mut().insert(identity);
    Ok(response)
}
