//! Opening a worker's session.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tickonce::worker::{self, Workers};
use tickonce::{Job, Lane};
use tickonce_file::{Finding, Needs, from_keys, lane_from_keys, work};
use utoipa::ToSchema;

use super::{ticket_purpose, worker_id};
use crate::access::Caller;
use crate::api::input::{Body, duration};
use crate::api::jobs::Keys;
use crate::api::renames::former_name;
use crate::app::App;
use crate::error::{Code, Problem, Result};
use crate::guard::Worker;

const MOST_RUNS: usize = 1000;
/// Of jobs, handlers, lanes and labels together.
const MOST_NAMES: usize = 1000;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct NewSession {
    /// 16 to 64 random letters and digits, the same for the life of the process.
    id: String,
    /// 1, and one more with every later sending.
    session: u32,
    /// No session has been opened yet.
    #[serde(default)]
    first: bool,
    #[serde(default)]
    leaving: bool,
    /// Its name as a node.
    name: String,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    /// The most runs at once, up to 1,000.
    capacity: usize,
    lease: Option<String>,
    retention: Option<String>,
    /// A job's `handler` is its name, unless its keys give one.
    #[serde(default)]
    jobs: BTreeMap<String, Keys>,
    /// The policy of each handler of tasks.
    #[serde(default)]
    handlers: BTreeMap<String, Keys>,
    #[serde(default)]
    lanes: BTreeMap<String, Keys>,
    /// Those that are not yet done.
    #[serde(default)]
    runs: Vec<BroughtRun>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct BroughtRun {
    ticket: String,
    #[serde(default)]
    ended: bool,
}

#[derive(Serialize, ToSchema)]
pub(in crate::api) struct OpenedSession {
    heartbeat_ms: u64,
    lease_ms: u64,
    /// What is doubtful in its jobs, such as a schedule that never fires. For its log.
    warnings: Vec<String>,
}

fn refuse(what: &str, name: &str, findings: &[Finding]) -> Problem {
    Problem::invalid(
        &format!("{what}s.{name}"),
        format_args!("{what} {name:?}: {}", Finding::join(findings)),
    )
}

fn read_job(name: &str, keys: &Keys, now: Timestamp, warnings: &mut Vec<String>) -> Result<Job> {
    let (job, doubts) = from_keys(name, &keys.0, Needs::Nothing, now)
        .map_err(|findings| refuse("job", name, &findings))?;
    warnings.extend(doubts.iter().map(|doubt| format!("job {name:?}: {doubt}")));
    if let Some(key) = job.handler_name().and_then(work::key_of) {
        let message =
            format_args!("job {name:?}: a worker runs its own code, and cannot set `{key}`");
        return Err(Problem::new(Code::Forbidden, message));
    }
    let handler = job.handler_name().unwrap_or(name).to_owned();
    Workers::check_handler(&handler)?;
    Ok(job.handler(handler))
}

fn read_policy(name: &str, keys: &Keys, now: Timestamp) -> Result<Job> {
    Workers::check_handler(name)?;
    let mut keys = keys.0.clone();
    keys.insert("on_demand".into(), true.into());
    Ok(from_keys(name, &keys, Needs::Nothing, now)
        .map_err(|findings| refuse("handler", name, &findings))?
        .0)
}

fn read_lane(name: &str, keys: &Keys) -> Result<Lane> {
    lane_from_keys(name, &keys.0)
        .map_err(|findings| Problem::invalid(&format!("lanes.{name}"), Finding::join(&findings)))
}

impl NewSession {
    fn check(&self) -> Result<()> {
        let names = self.jobs.len() + self.handlers.len() + self.lanes.len() + self.labels.len();
        let (field, fix) = if !(16..=64).contains(&self.id.len())
            || !self.id.bytes().all(|c| c.is_ascii_alphanumeric())
        {
            ("id", "`id` has 16 to 64 random letters and digits".into())
        } else if self.session == 0 {
            ("session", "`session` counts from 1".into())
        } else if !(1..=MOST_RUNS).contains(&self.capacity) {
            (
                "capacity",
                format!("`capacity` is between 1 and {MOST_RUNS}"),
            )
        } else if self.runs.len() > 10 * MOST_RUNS {
            (
                "runs",
                "these are far more runs than a worker can have".into(),
            )
        } else if names > MOST_NAMES {
            (
                "jobs",
                format!(
                    "a worker has up to {MOST_NAMES} jobs, handlers, lanes and labels; add further jobs through the API"
                ),
            )
        } else {
            return Ok(());
        };
        Err(Problem::invalid(field, fix))
    }
}

/// The handlers whose stored jobs the worker may replace: its own, and those that its jobs had in an earlier version.
async fn own_handlers(
    app: &App,
    caller: &Caller,
    worker: &mut worker::Worker,
) -> Result<BTreeSet<String>> {
    let former = Vec::from_iter(worker.jobs.iter().filter_map(former_name));
    let names = Vec::from_iter(
        worker
            .jobs
            .iter()
            .map(Job::name)
            .chain(former.iter().map(|name| &**name)),
    );
    let mut own = BTreeSet::new();
    for (job, handler) in app.workers.stored_handlers(&names).await? {
        match handler {
            Some(handler)
                if own.contains(&handler) || app.owners.may_replace(caller, &handler).await? =>
            {
                _ = own.insert(handler)
            }
            _ if worker.is_first => {
                let message = format_args!(
                    "job {job:?} is another's; give yours another name, or have an operator remove that one"
                );
                return Err(Problem::new(Code::Forbidden, message));
            }
            // A worker that is at work goes on with its other jobs. Its node leaves another's job alone, but would take over a former name.
            _ => worker
                .jobs
                .retain(|ours| former_name(ours).as_deref() != Some(&job)),
        }
    }
    let handlers = worker
        .jobs
        .iter()
        .filter_map(Job::handler_name)
        .chain(worker.policies.iter().map(Job::name));
    let handlers = handlers.map(String::from).collect();
    app.owners.claim(caller, &handlers).await?;
    own.extend(handlers);
    Ok(own)
}

/// Open a worker's session (worker)
#[utoipa::path(post, path = "/api/v1/workers", tag = "workers", request_body = NewSession,
    responses((status = 200, description = "This node claims runs for it", body = OpenedSession)))]
pub(in crate::api) async fn open_session(
    caller: Worker,
    State(app): State<App>,
    Body(new): Body<NewSession>,
) -> Result<Json<OpenedSession>> {
    new.check()?;
    let (key, now) = (app.access.key().await?, Timestamp::now());
    let id = worker_id(&key, &caller, &new.id);
    let ticket = |run: &BroughtRun| {
        let unknown = || {
            Problem::invalid(
                "runs",
                "a ticket is not this worker's, or not from this cluster",
            )
        };
        Ok((
            key.unseal(&ticket_purpose(id), &run.ticket)
                .ok_or_else(unknown)?,
            run.ended,
        ))
    };
    let mut warnings = Vec::new();
    let mut worker = worker::Worker {
        id,
        session: new.session,
        is_first: new.first,
        is_leaving: new.leaving,
        capacity: new.capacity,
        lease: duration("lease", new.lease.as_deref())?,
        retention: duration("retention", new.retention.as_deref())?,
        jobs: new
            .jobs
            .iter()
            .map(|(name, keys)| read_job(name, keys, now, &mut warnings))
            .collect::<Result<_>>()?,
        policies: new
            .handlers
            .iter()
            .map(|(name, keys)| read_policy(name, keys, now))
            .collect::<Result<_>>()?,
        lanes: new
            .lanes
            .iter()
            .map(|(name, keys)| read_lane(name, keys))
            .collect::<Result<_>>()?,
        tickets: new.runs.iter().map(ticket).collect::<Result<_>>()?,
        own_handlers: BTreeSet::new(),
        labels: new.labels.into_iter().collect(),
        name: new.name,
    };
    let _turn = app.programs.openings.enter().await?;
    worker.own_handlers = own_handlers(&app, &caller, &mut worker).await?;
    let name = worker.name.clone();
    let (heartbeat, lease) = app.workers.open(worker).await?;
    tracing::info!(
        worker = name,
        user = caller.name,
        session = new.session,
        "a worker has opened a session here"
    );
    Ok(Json(OpenedSession {
        heartbeat_ms: heartbeat.as_millis() as u64,
        lease_ms: lease.as_millis() as u64,
        warnings,
    }))
}
