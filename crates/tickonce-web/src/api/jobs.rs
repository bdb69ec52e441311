//! Looking at jobs.

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::header::ETAG;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tickonce::{Condition, JobFilter, JobStatus};
use utoipa::{IntoParams, ToSchema};

use super::input::{Paging, Path, Query, bad_parameter, given};
use super::overview::needs_attention;
use super::view::{self, JobSummary, Page, Run};
use crate::app::App;
use crate::error::{Finding, Problem, Result};
use crate::guard::Viewer;
use crate::overrides::has_effect;
use crate::time::Time;

pub(super) const UPCOMING: usize = 5;

/// A job's settings, under the keys of the jobs file. A value that may be secret reads
/// `[hidden]`; sent back so, it keeps the stored value.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(value_type = Object, examples(json!({"cron": "0 2 * * *", "timeout": "15m"})))]
pub(super) struct Keys(pub(super) tickonce_file::Keys);

impl Keys {
    fn shown(job: &tickonce::Job) -> Self {
        Self(tickonce_file::hide(&tickonce_file::keys(job)))
    }
}

/// A key in which an edit overrides the job's declaration.
#[derive(Serialize, ToSchema)]
struct Override {
    /// As the jobs file spells it, such as `every`, `retry.attempts` or `env.MODE`.
    key: String,
    /// False if it is left out as invalid, or says what the declaration now says.
    has_effect: bool,
}

fn overrides(status: &JobStatus) -> Vec<Override> {
    let Some(declared) = status.declaration() else {
        return Vec::new();
    };
    let describe = |key: String| Override {
        has_effect: has_effect(status.job(), &declared, &key),
        key,
    };
    (tickonce_file::overridden_keys(status).into_iter())
        .map(describe)
        .collect()
}

fn edited_keys(status: &JobStatus) -> Vec<String> {
    let Some(declared) = status.declaration().as_ref().map(tickonce_file::keys) else {
        return Vec::new();
    };
    let keys = tickonce_file::keys(status.job());
    let all = keys
        .keys()
        .chain(declared.keys().filter(|key| !keys.contains_key(*key)));
    all.filter(|key| keys.get(*key) != declared.get(*key))
        .cloned()
        .collect()
}

/// What came of storing a job.
#[derive(Serialize, ToSchema)]
pub(super) struct Outcome {
    /// There was no job of its name.
    pub(super) new: bool,
    /// It is new, or differs from the one that was stored.
    pub(super) changed: bool,
    /// A firing of its schedule is yet to start. False for a one-shot that has run and will not again.
    pub(super) scheduled: bool,
}

impl From<tickonce::Put> for Outcome {
    fn from(put: tickonce::Put) -> Self {
        Self {
            new: put.is_new(),
            changed: put.is_changed(),
            scheduled: put.is_scheduled(),
        }
    }
}

/// A job, with its settings.
#[derive(Serialize, ToSchema)]
pub(super) struct Job {
    #[serde(flatten)]
    summary: JobSummary,
    /// Changes with its settings, and only then. It is the ETag too.
    revision: String,
    keys: Keys,
    /// As its nodes declare it, if they do.
    declared_keys: Option<Keys>,
    /// The keys whose values differ from the declaration's, if only in what is hidden.
    edited_keys: Vec<String>,
    /// All other keys follow its declaration.
    overrides: Vec<Override>,
    /// Its next five due times.
    upcoming: Vec<Time>,
    /// Its runs that have not ended.
    live: Vec<Run>,
    /// About the edit that this answers.
    pub(super) warnings: Vec<Finding>,
    /// Of the edit that this answers; null in other answers.
    pub(super) outcome: Option<Outcome>,
}

impl Job {
    pub(super) async fn read(app: &App, name: &str) -> Result<Self> {
        let status = find(app, name).await?;
        // A store that takes no writes may lack the key. No edit matches an empty revision.
        let revision = revision(app, status.job()).await.unwrap_or_default();
        Ok(Self {
            summary: JobSummary::new(&status, usize::MAX),
            revision,
            keys: Keys::shown(status.job()),
            declared_keys: status.declaration().as_ref().map(Keys::shown),
            edited_keys: edited_keys(&status),
            overrides: overrides(&status),
            upcoming: status.upcoming().take(UPCOMING).map(Time).collect(),
            live: view::runs(&status.live()),
            warnings: Vec::new(),
            outcome: None,
        })
    }
}

impl IntoResponse for Job {
    fn into_response(self) -> Response {
        ([(ETAG, format!("\"{}\"", self.revision))], Json(self)).into_response()
    }
}

pub(super) async fn find(app: &App, name: &str) -> Result<JobStatus> {
    let status = app.client.job(name).await?;
    status.ok_or_else(|| Problem::missing(format_args!("job {name:?}")))
}

/// Keyed, or a viewer could test guesses at the hidden values against it.
pub(super) async fn revision(app: &App, job: &tickonce::Job) -> Result<String> {
    let settings = json!(job).to_string();
    Ok(app.access.key().await?.digest::<12>("revision", &settings))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Search {
    /// Only names that hold this text, in either letter case.
    search: Option<String>,
    /// Only names that match this as a whole; `*` stands for any text.
    pattern: Option<String>,
    /// `troubled`, `paused`, `running`, `pending` or `unattended`.
    only: Option<String>,
}

fn condition(word: &str) -> Result<Condition> {
    Ok(match word {
        "troubled" => Condition::Troubled,
        "paused" => Condition::Paused,
        "running" => Condition::Running,
        "pending" => Condition::Pending,
        "unattended" => Condition::Unattended,
        _ => {
            let message = "`only` is troubled, paused, running, pending or unattended";
            return Err(bad_parameter("only", message));
        }
    })
}

/// List the jobs
#[utoipa::path(get, path = "/api/v1/jobs", tag = "jobs", params(Search, Paging),
    responses((status = 200, description = "By name", body = Page<JobSummary>)))]
pub(super) async fn list_jobs(
    _: Viewer,
    State(app): State<App>,
    Query(search): Query<Search, false>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<JobSummary>>> {
    let limit = paging.limit()?;
    let mut filter = JobFilter::new()
        .after(paging.after::<String>()?.unwrap_or_default())
        .search(search.search.unwrap_or_default())
        .limit(limit + 1);
    if let Some(pattern) = given(&search.pattern) {
        filter = filter.matching(pattern);
    }
    if let Some(word) = given(&search.only) {
        filter = filter.only(condition(word)?);
    }
    let jobs = app.client.jobs(&filter).await?;
    let Page { mut items, next } = Page::new(jobs, limit, |job| job.job().name().into());
    if given(&search.only) == Some("troubled") {
        items.retain(|job| job.troubles().iter().any(needs_attention));
    }
    let items = items.iter().map(JobSummary::from).collect();
    Ok(Json(Page { items, next }))
}

/// Show a job
#[utoipa::path(get, path = "/api/v1/jobs/{name}", tag = "jobs", params(("name" = String, Path)),
    responses((status = 200, description = "The job", body = Job)))]
pub(super) async fn get_job(
    caller: Viewer,
    State(app): State<App>,
    Path(name): Path,
) -> Result<Job> {
    let mut job = Job::read(&app, &name).await?;
    if !caller.role.sees_data() {
        for Keys(keys) in job.declared_keys.iter_mut().chain([&mut job.keys]) {
            (keys.iter_mut()).for_each(|(key, value)| tickonce_file::hide_data(key, value));
        }
    }
    Ok(job)
}
