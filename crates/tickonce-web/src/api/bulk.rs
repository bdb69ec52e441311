//! Doing one thing to many jobs.

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use tickonce::JobFilter;
use tickonce::limits::PAGE;
use utoipa::ToSchema;

use super::idempotency::IdempotencyKey;
use super::input::{Body, Why};
use super::view::{List, Note};
use super::{control, troubles};
use crate::app::App;
use crate::error::{Code, Problem, Result};
use crate::guard::Operator;

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    Pause,
    Resume,
    Run,
    Dismiss,
    Silence,
}

/// It has `jobs` or `pattern`, for up to 1,000 jobs.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Bulk {
    action: Action,
    jobs: Option<Vec<String>>,
    /// For all jobs whose whole names match it; `*` stands for any text. Retired jobs are left out.
    pattern: Option<String>,
    /// For `pause` and `silence`.
    reason: Option<String>,
    /// For `silence`: how long, such as `4h`.
    #[serde(rename = "for")]
    length: Option<String>,
}

impl Bulk {
    async fn names(&self, app: &App) -> Result<Vec<String>> {
        let (field, mut names) = match (&self.jobs, &self.pattern) {
            (Some(jobs), None) => ("jobs", jobs.clone()),
            (None, Some(pattern)) => ("pattern", matching(app, pattern).await?),
            _ => return Err(Problem::invalid("jobs", "give either `jobs` or `pattern`")),
        };
        names.sort();
        names.dedup();
        match names.len() {
            0 => Err(Problem::missing("job that matches").at(field)),
            1..=PAGE => Ok(names),
            _ => Err(Problem::invalid(
                field,
                format_args!("these are more than {PAGE} jobs; take fewer at a time"),
            )),
        }
    }
}

/// It stops once they are too many.
async fn matching(app: &App, pattern: &str) -> Result<Vec<String>> {
    let (mut next, mut names) = (
        Some(JobFilter::new().matching(pattern).limit(PAGE)),
        Vec::new(),
    );
    while let Some(filter) = next.filter(|_| names.len() <= PAGE) {
        let page = app.client.jobs(&filter).await?;
        let at_work = page
            .iter()
            .filter(|job| !job.is_retired() && job.stands_by_for().is_none());
        names.extend(at_work.map(|job| job.job().name().into()));
        next = filter.next_page(&page);
    }
    Ok(names)
}

/// What became of one job.
#[derive(Serialize, ToSchema)]
pub(super) struct Done {
    job: String,
    /// The id of its new run, for `run`.
    run: Option<String>,
    /// For `pause` and `resume`: the pause that it had before. A `pause` of several jobs leaves that as it is.
    earlier_pause: Option<Note>,
    /// Null if it was done.
    error: Option<Problem>,
}

/// Pause, resume, run, dismiss or silence many jobs (operator)
///
/// One job's refusal does not touch another, so look at each `error`. Once the store has failed, the rest get that error.
#[utoipa::path(post, path = "/api/v1/bulk", tag = "jobs", params(IdempotencyKey), request_body = Bulk,
    responses((status = 200, description = "By name", body = List<Done>)))]
pub(super) async fn act_on_jobs(
    caller: Operator,
    State(app): State<App>,
    key: IdempotencyKey,
    Body(bulk): Body<Bulk>,
) -> Result<Json<List<Done>>> {
    let length = match bulk.action {
        Action::Silence => troubles::length(bulk.length.as_deref().unwrap_or_default())?,
        _ => Default::default(),
    };
    let names = bulk.names(&app).await?;
    let (why, mut done, mut outage) = (
        Why {
            reason: bulk.reason,
        },
        Vec::new(),
        None,
    );
    let is_of_one = bulk.pattern.is_none() && names.len() == 1;
    for job in names {
        let before = match (outage.take(), bulk.action) {
            (Some(outage), _) => Err(outage),
            (_, Action::Pause | Action::Resume) => {
                app.client.job(&job).await.map_err(Problem::from)
            }
            _ => Ok(None),
        };
        let earlier_pause = before
            .as_ref()
            .ok()
            .and_then(|job| job.as_ref()?.pause_note().map(Note::from));
        let result = match (before.err(), bulk.action) {
            (Some(problem), _) => Err(problem),
            (_, Action::Pause) if earlier_pause.is_some() && !is_of_one => Ok(None),
            (_, Action::Pause) => control::pause(&app, &caller, &job, &why)
                .await
                .map(|()| None),
            (_, Action::Resume) => control::resume(&app, &caller, &job).await.map(|()| None),
            (_, Action::Run) => control::run(&app, &caller, &job, &key, None)
                .await
                .map(Some),
            (_, Action::Dismiss) => troubles::dismiss(&app, &caller, &job).await.map(|()| None),
            (_, Action::Silence) => {
                troubles::silence(&app, &caller, ("job.silence", &job), length, &why)
                    .await
                    .map(|()| None)
            }
        };
        let run = result
            .as_ref()
            .ok()
            .and_then(|run| Some(run.as_ref()?.to_string()));
        let error = result.err();
        outage = error
            .clone()
            .filter(|error| error.code == Code::Unavailable);
        done.push(Done {
            job,
            run,
            earlier_pause,
            error,
        });
    }
    Ok(Json(done.into_iter().collect()))
}
