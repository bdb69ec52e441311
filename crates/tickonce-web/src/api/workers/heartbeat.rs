//! Hearing from a worker how its runs are getting on.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tickonce::JobError;
use tickonce::worker::{Ending, Report, Status, Verdict};
use utoipa::ToSchema;

use super::{StopReason, StopTime, ended, find, read_start_id, worker_id};
use crate::api::input::{Body, Path, duration};
use crate::app::App;
use crate::error::{Problem, Result};
use crate::guard::Worker;

/// Stores keep positions as signed numbers, and some as floats.
const LAST_POSITION: u64 = 1 << 52;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct Heartbeat {
    session: u32,
    /// It takes no more runs, and leaves once it has none.
    #[serde(default)]
    leaving: bool,
    /// Each that is not yet done.
    #[serde(default)]
    runs: Vec<RunReport>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RunReport {
    id: String,
    /// The position of the first byte of `output`.
    output_at: Option<u64>,
    /// In base64.
    output: Option<String>,
    checkpoint: Option<Checkpoint>,
    outcome: Option<RunOutcome>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Checkpoint {
    /// Counted from 1, for each start.
    number: u64,
    value: Value,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum EndState {
    Succeeded,
    Failed,
    Postponed,
    Unstarted,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RunOutcome {
    state: EndState,
    result: Option<Value>,
    error: Option<String>,
    /// No retry would help.
    permanent: Option<bool>,
    /// For `postponed`, such as `10s`.
    wait: Option<String>,
    /// Why it had been told to stop, if it had.
    stopped: Option<StopReason>,
    /// It may have noticed that.
    listening: Option<bool>,
    ended_ms_ago: Option<u64>,
}

impl From<RunOutcome> for Ending {
    fn from(outcome: RunOutcome) -> Self {
        let error = outcome.error.unwrap_or_else(|| "it has failed".into());
        let verdict = match outcome.state {
            EndState::Succeeded => Verdict::Returned(Ok(outcome.result.unwrap_or_default())),
            EndState::Failed if outcome.permanent == Some(true) => {
                Verdict::Returned(Err(JobError::permanent(error)))
            }
            EndState::Failed => Verdict::Returned(Err(JobError::new(error))),
            // The job's own code has chosen the wait, so a wrong one fails the run and not the worker.
            EndState::Postponed => {
                Verdict::Returned(Err(match duration("wait", outcome.wait.as_deref()) {
                    Ok(wait) => JobError::postpone(wait.unwrap_or_default()),
                    Err(wrong) => JobError::permanent(format_args!(
                        "it cannot be postponed: {}",
                        wrong.message
                    )),
                }))
            }
            EndState::Unstarted => Verdict::Unstarted,
        };
        Self {
            verdict,
            stop: outcome.stopped.map(|reason| reason.0),
            is_listening: outcome.listening.unwrap_or(true),
            ago: Duration::from_millis(outcome.ended_ms_ago.unwrap_or_default()),
        }
    }
}

impl RunReport {
    fn read(self) -> Result<Report> {
        let (run, token) = read_start_id(&self.id)
            .ok_or_else(|| Problem::invalid("runs", "an `id` is not one that a wait has given"))?;
        let bytes = BASE64_STANDARD.decode(self.output.unwrap_or_default());
        let bytes = bytes.map_err(|error| {
            Problem::invalid("runs", format_args!("an `output` is not base64: {error}"))
        })?;
        if self
            .output_at
            .map_or(!bytes.is_empty(), |at| at > LAST_POSITION)
        {
            return Err(Problem::invalid(
                "runs",
                "an `output` needs its position in `output_at`",
            ));
        }
        Ok(Report {
            run,
            token,
            output: self.output_at.map(|at| (at, bytes)),
            checkpoint: self
                .checkpoint
                .map(|checkpoint| (checkpoint.number, checkpoint.value)),
            ending: self.outcome.map(Ending::from),
        })
    }
}

#[derive(Serialize, ToSchema)]
pub(in crate::api) struct Heard {
    /// When the next is due at the latest.
    heartbeat_ms: u64,
    /// It has left the cluster.
    left: bool,
    /// One for each report, in their order.
    runs: Vec<RunStatus>,
}

#[derive(Serialize, ToSchema)]
struct RunStatus {
    id: String,
    /// The cluster is through with it.
    done: bool,
    #[serde(flatten)]
    stop: StopTime,
    /// Send the output from here on.
    output_received: u64,
    /// Output before this can be dropped.
    output_stored: u64,
    /// The number of the last that the store has.
    checkpoint_stored: u64,
    /// Why the one in the report cannot be saved.
    checkpoint_refused: Option<String>,
}

/// Send a heartbeat, with output, checkpoints and outcomes (worker)
///
/// 421 says that the session is at another node, and 410 that it has ended.
#[utoipa::path(post, path = "/api/v1/workers/{id}/heartbeat", tag = "workers", params(("id" = String, Path)), request_body = Heartbeat,
    responses((status = 200, description = "With each run's deadline, or its order to stop", body = Heard)))]
pub(in crate::api) async fn send_heartbeat(
    caller: Worker,
    State(app): State<App>,
    Path(id): Path,
    Body(beat): Body<Heartbeat>,
) -> Result<Json<Heard>> {
    let relay = find(
        &app,
        worker_id(&app.access.key().await?, &caller, &id),
        beat.session,
    )?;
    let ids = Vec::from_iter(beat.runs.iter().map(|run| run.id.clone()));
    let reports = beat
        .runs
        .into_iter()
        .map(RunReport::read)
        .collect::<Result<_>>()?;
    let heard = relay.heartbeat(reports, beat.leaving).ok_or_else(ended)?;
    let status = |(id, status): (String, Status)| RunStatus {
        id,
        done: status.is_done,
        stop: status.deadline.into(),
        output_received: status.output_received,
        output_stored: status.output_stored,
        checkpoint_stored: status.checkpoint_stored,
        checkpoint_refused: status.checkpoint_refused,
    };
    Ok(Json(Heard {
        heartbeat_ms: heard.heartbeat.as_millis() as u64,
        left: heard.has_left,
        runs: ids.into_iter().zip(heard.runs).map(status).collect(),
    }))
}
