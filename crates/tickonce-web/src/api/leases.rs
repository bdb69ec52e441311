//! Taking, renewing and releasing locks.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tickonce::JobLock;
use tickonce::lock::{Borrower, Loan, LoanTimes};
use utoipa::ToSchema;

use super::cluster::layout;
use super::input::{Body, Path, duration, time};
use super::view::List;
use crate::access::random;
use crate::app::App;
use crate::error::{Code, Problem, Result};
use crate::guard::Worker;

/// Proxies give up on a request that takes much longer.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const MOST_LEASES: usize = 500;
const PURPOSE: &str = "lease";

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Acquire {
    /// Only where the path has none.
    name: Option<String>,
    /// How long the lock outlives its last renewal. Default: `30s`.
    ttl: Option<String>,
    /// How long to wait for a busy lock, up to `60s`. Default: not at all.
    wait: Option<String>,
    /// It stays taken for this long, even if it is released.
    at_least: Option<String>,
    /// It ends after this long, even if it is renewed.
    at_most: Option<String>,
    /// How many may hold it at once. Default: 1.
    limit: Option<u32>,
    /// `native`, the default, or `shedlock`.
    layout: Option<String>,
    attempt: Option<Attempt>,
    /// What listings show. Default: the caller's name.
    holder: Option<String>,
}

/// One acquisition. A request that repeats it gets the same grant, and keeps its place in line.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Attempt {
    /// Random.
    id: String,
    /// When it first asked.
    #[schema(format = DateTime)]
    since: String,
}

/// Each counts from when the request arrived.
#[derive(Serialize, ToSchema)]
pub(super) struct LeaseTimes {
    /// Null once the lease reaches `at_most`.
    renew_in_ms: Option<u64>,
    /// The holder must begin to stop then, unless it has renewed.
    stop_in_ms: u64,
    /// It must have stopped by then.
    expires_in_ms: u64,
}

impl From<LoanTimes> for LeaseTimes {
    fn from(times: LoanTimes) -> Self {
        Self {
            renew_in_ms: times.renew_in.map(|time| time.as_millis() as u64),
            stop_in_ms: times.stop_in.as_millis() as u64,
            expires_in_ms: times.expires_in.as_millis() as u64,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct Grant {
    name: String,
    /// The fencing token: higher than that of every earlier holder.
    token: String,
    /// Send it back as it is, to renew or release the lock.
    lease: String,
    #[serde(flatten)]
    times: LeaseTimes,
}

impl Acquire {
    fn lock(&self, name: &str) -> Result<JobLock> {
        let mut lock = JobLock::new(name).layout(layout(self.layout.as_deref())?);
        lock = duration("ttl", self.ttl.as_deref())?
            .into_iter()
            .fold(lock, JobLock::ttl);
        lock = duration("at_least", self.at_least.as_deref())?
            .into_iter()
            .fold(lock, JobLock::at_least);
        lock = duration("at_most", self.at_most.as_deref())?
            .into_iter()
            .fold(lock, JobLock::at_most);
        Ok(self.limit.into_iter().fold(lock, JobLock::limit))
    }
}

/// Take a lock (worker)
#[utoipa::path(post, path = "/api/v1/locks/{name}", tag = "locks", params(("name" = String, Path)), request_body = Option<Acquire>,
    responses((status = 200, description = "It is the caller's; a lock that is busy gives 409", body = Grant)))]
pub(super) async fn acquire(
    caller: Worker,
    State(app): State<App>,
    Path(name): Path,
    Body(asked): Body<Acquire>,
) -> Result<Json<Grant>> {
    if asked.name.as_ref().is_some_and(|other| *other != name) {
        return Err(Problem::invalid(
            "name",
            "the path has another name; give only one",
        ));
    }
    let (lock, wait) = (
        asked.lock(&name)?,
        duration("wait", asked.wait.as_deref())?.unwrap_or_default(),
    );
    if wait > LONGEST_WAIT {
        return Err(Problem::invalid(
            "wait",
            "one request waits up to 60s; for longer, ask again with the same `attempt`",
        ));
    }
    let (id, since) = match &asked.attempt {
        Some(attempt) => (attempt.id.clone(), time("attempt.since", &attempt.since)?),
        None => (random::<16>(), Timestamp::now()),
    };
    let (key, _turn) = (
        app.access.key().await?,
        app.programs.acquires.enter().await?,
    );
    let borrower = Borrower {
        id: key.number("attempt", &format!("{}\n{id}", caller.name)),
        since,
        holder: asked.holder.as_ref().unwrap_or(&caller.name),
    };
    let busy = || Problem::new(Code::Conflict, format_args!("lock {name:?} is busy"));
    let (loan, times) = app
        .lender
        .acquire(lock, wait, borrower)
        .await?
        .ok_or_else(busy)?;
    Ok(Json(Grant {
        token: loan.token().to_string(),
        lease: key.seal(PURPOSE, &loan),
        times: times.into(),
        name,
    }))
}

/// Take a lock that the body names (worker)
#[utoipa::path(post, path = "/api/v1/locks", tag = "locks", request_body = Acquire,
    responses((status = 200, description = "It is the caller's; a lock that is busy gives 409", body = Grant)))]
pub(super) async fn acquire_named(
    caller: Worker,
    app: State<App>,
    Body(asked): Body<Acquire>,
) -> Result<Json<Grant>> {
    let name = asked
        .name
        .clone()
        .ok_or_else(|| Problem::invalid("name", "give the lock's `name`"))?;
    acquire(caller, app, Path(name), Body(asked)).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Leases {
    /// Up to 500, each as its grant gave it.
    leases: Vec<String>,
}

impl Leases {
    async fn loans(&self, app: &App) -> Result<Vec<Loan>> {
        if self.leases.len() > MOST_LEASES {
            return Err(Problem::invalid(
                "leases",
                format_args!("send up to {MOST_LEASES} at a time"),
            ));
        }
        let key = app.access.key().await?;
        let unknown = |at| {
            Problem::invalid(
                "leases",
                format_args!("lease {at} is not from this cluster; send each as its grant gave it"),
            )
        };
        self.leases
            .iter()
            .zip(1..)
            .map(|(text, at)| key.unseal(PURPOSE, text).ok_or_else(|| unknown(at)))
            .collect()
    }
}

/// Null for a lock that has passed on.
#[derive(Serialize, ToSchema)]
pub(super) struct Renewal(Option<LeaseTimes>);

/// Renew locks (worker)
#[utoipa::path(post, path = "/api/v1/leases/renew", tag = "locks", request_body = Leases,
    responses((status = 200, description = "One item for each, in their order", body = List<Renewal>)))]
pub(super) async fn renew(
    _: Worker,
    State(app): State<App>,
    Body(leases): Body<Leases>,
) -> Result<Json<List<Renewal>>> {
    let renewed = app.lender.renew(&leases.loans(&app).await?).await?;
    Ok(Json(
        renewed
            .into_iter()
            .map(|times| Renewal(times.map(LeaseTimes::from)))
            .collect(),
    ))
}

/// Release locks (worker)
#[utoipa::path(post, path = "/api/v1/leases/release", tag = "locks", request_body = Leases,
    responses((status = 204, description = "None of them is the caller's any more")))]
pub(super) async fn release(
    _: Worker,
    State(app): State<App>,
    Body(leases): Body<Leases>,
) -> Result<StatusCode> {
    app.lender.release(&leases.loans(&app).await?).await?;
    Ok(StatusCode::NO_CONTENT)
}
