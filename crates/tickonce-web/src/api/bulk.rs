//! Doing one thing to many jobs.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use tickonce::limits::PAGE;
use tickonce::{JobFilter, JobStatus};
use utoipa::ToSchema;

use super::idempotency::IdempotencyKey;
use super::input::{Body, Why};
use super::view::{List, Note};
use super::{control, troubles};
use crate::app::App;
use crate::error::{Code, Problem, Result};
use crate::guard::Operator;

const NAMED_REASONS: usize = 5;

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
    /// For `resume` with a `pattern`: only the jobs that were paused with this reason, or with none if it is empty.
    /// It is needed where they were paused for different reasons.
    paused_for: Option<String>,
    /// For `silence`: how long, such as `4h`.
    #[serde(rename = "for")]
    length: Option<String>,
}

impl Bulk {
    /// With the reason of the pause that a resume by pattern is to end, if it has found one.
    async fn names(&self, app: &App) -> Result<(Vec<String>, Option<String>)> {
        let mut pause = None;
        if self.paused_for.is_some()
            && (self.pattern.is_none() || !matches!(self.action, Action::Resume))
        {
            return Err(Problem::invalid(
                "paused_for",
                "it is only for a resume by pattern",
            ));
        }
        let (field, mut names) = match (&self.jobs, &self.pattern) {
            (Some(jobs), None) => ("jobs", jobs.clone()),
            (None, Some(pattern)) => {
                let mut jobs = matching(app, pattern).await?;
                if matches!(self.action, Action::Resume) {
                    keep_one_pause(&mut jobs, self.paused_for.as_deref())?;
                    pause = jobs.iter().find_map(reason).map(String::from);
                }
                (
                    "pattern",
                    jobs.iter().map(|job| job.job().name().into()).collect(),
                )
            }
            _ => return Err(Problem::invalid("jobs", "give either `jobs` or `pattern`")),
        };
        names.sort();
        names.dedup();
        match names.len() {
            0 => Err(Problem::missing("job that matches").at(field)),
            1..=PAGE => Ok((names, pause)),
            _ => Err(Problem::invalid(
                field,
                format_args!("these are more than {PAGE} jobs; take fewer at a time"),
            )),
        }
    }
}

/// It stops once they are too many.
async fn matching(app: &App, pattern: &str) -> Result<Vec<JobStatus>> {
    let (mut next, mut jobs) = (
        Some(JobFilter::new().matching(pattern).limit(PAGE)),
        Vec::new(),
    );
    while let Some(filter) = next.filter(|_| jobs.len() <= PAGE) {
        let page = app.client.jobs(&filter).await?;
        next = filter.next_page(&page);
        jobs.extend(
            page.into_iter()
                .filter(|job| !job.is_retired() && job.stands_by_for().is_none()),
        );
    }
    Ok(jobs)
}

/// What it was paused for, if it is paused.
fn reason(job: &JobStatus) -> Option<&str> {
    job.is_paused().then(|| {
        job.pause_note()
            .and_then(|note| note.reason())
            .unwrap_or_default()
    })
}

/// A pattern can cover a job that someone has paused for a reason of their own, which a resume must not start unasked.
fn keep_one_pause(jobs: &mut Vec<JobStatus>, wanted: Option<&str>) -> Result<()> {
    if jobs.len() > PAGE {
        return Ok(());
    }
    let examples = BTreeMap::from_iter(
        jobs.iter()
            .filter_map(|job| Some((reason(job)?, job.job().name()))),
    );
    let named = examples
        .iter()
        .take(NAMED_REASONS)
        .map(|(reason, job)| format!("job {job:?} for {reason:?}"));
    let named = Vec::from_iter(named).join(", ");
    let fault = match wanted.map(str::trim) {
        None if examples.len() < 2 => return Ok(()),
        None => format!(
            "these jobs were paused for different reasons ({named}); name the jobs, or give one reason with --paused-for (`paused_for`)"
        ),
        Some(wanted) if examples.contains_key(wanted) => {
            jobs.retain(|job| reason(job) == Some(wanted));
            return Ok(());
        }
        Some(_) if examples.is_empty() => "no job that matches is paused".into(),
        Some(wanted) => format!("no job that matches was paused for {wanted:?}; there is {named}"),
    };
    Err(Problem::new(
        Code::Conflict,
        format_args!("nothing is resumed, since {fault}"),
    )
    .at("pattern"))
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
    let (names, pause) = bulk.names(&app).await?;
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
        let paused_for = before.as_ref().ok().and_then(|job| reason(job.as_ref()?));
        let is_paused_anew = bulk.pattern.is_some()
            && paused_for.is_some_and(|reason| Some(reason) != pause.as_deref());
        let result = match (before.err(), bulk.action) {
            (Some(problem), _) => Err(problem),
            (_, Action::Resume) if is_paused_anew => Err(Problem::new(
                Code::Conflict,
                "it has just been paused for another reason",
            )),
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
