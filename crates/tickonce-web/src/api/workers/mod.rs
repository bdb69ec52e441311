//! The protocol of workers, as docs/protocol.md tells it.

pub(super) mod heartbeat;
pub(super) mod open;
pub(super) mod wait;

use std::sync::Arc;

use http::StatusCode;
use serde::{Deserialize, Serialize};
use tickonce::RunId;
use tickonce::worker::{Deadline, Relay, Stop};
use utoipa::ToSchema;

use crate::access::{Caller, Key};
use crate::app::App;
use crate::error::{Code, Problem, Result};

/// `timeout`, `deadline`, `replaced`, `cancelled`, `shutdown`, `lease_lost`, `lock_lost` or `lock_at_most`.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[schema(value_type = String, examples("timeout"))]
struct StopReason(Stop);

/// In a heartbeat's answer, nulls leave the earlier ones in force.
#[derive(Serialize, ToSchema)]
struct StopTime {
    /// When the run must be told to stop, from when the request arrived.
    stop_in_ms: Option<u64>,
    stop_reason: Option<StopReason>,
    /// How long it has after that.
    grace_ms: Option<u64>,
}

impl From<Option<Deadline>> for StopTime {
    fn from(deadline: Option<Deadline>) -> Self {
        Self {
            stop_in_ms: deadline.map(|deadline| deadline.stop_in.as_millis() as u64),
            stop_reason: deadline.map(|deadline| StopReason(deadline.reason)),
            grace_ms: deadline.map(|deadline| deadline.grace.as_millis() as u64),
        }
    }
}

/// Nobody with a token of another name can come by it, and so nobody else can speak for the worker.
fn worker_id(key: &Key, caller: &Caller, id: &str) -> u64 {
    key.number("worker", &format!("{}\n{id}", caller.name))
}

/// A ticket is good only for the worker that was given it.
fn ticket_purpose(worker: u64) -> String {
    format!("ticket {worker}")
}

fn start_id(run: RunId, token: u64) -> String {
    format!("{run}.{token}")
}

fn read_start_id(id: &str) -> Option<(RunId, u64)> {
    let (run, token) = id.rsplit_once('.')?;
    run.parse().ok().zip(token.parse().ok())
}

fn find(app: &App, worker: u64, session: u32) -> Result<Arc<Relay>> {
    let message = "this session is not at this node; ask again, and then open another";
    let elsewhere =
        || Problem::new(Code::NotFound, message).status(StatusCode::MISDIRECTED_REQUEST);
    app.workers.find(worker, session).ok_or_else(elsewhere)
}

fn ended() -> Problem {
    Problem::new(Code::NotFound, "this session has ended; open another").status(StatusCode::GONE)
}
