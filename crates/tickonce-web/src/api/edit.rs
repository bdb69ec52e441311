//! Adding and changing jobs.

use axum::Json;
use axum::extract::State;
use http::header::IF_MATCH;
use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tickonce::{ErrorKind, JobStatus};
use tickonce_file::{Needs, from_keys, hide, keys, patch, unhide};
use utoipa::{IntoParams, ToSchema};

use super::input::{Body, Path, Query, flag, given};
use super::jobs::{Job, Keys, Outcome, UPCOMING, find, revision};
use super::own;
use super::renames::{former_name, taken_over};
use crate::access::Caller;
use crate::app::App;
use crate::audit::changes;
use crate::error::{Code, Finding, Problem, Result};
use crate::guard::{Operator, Viewer, Worker};
use crate::policy::{Edit, judge_rename};
use crate::time::Time;

/// How often an edit is made again on a job that others keep editing.
pub(super) const CONFLICTS: usize = 100;
pub(super) const CONTENDED: &str = "the job keeps being edited; try again";

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
#[expect(dead_code, reason = "it only describes the header")]
pub(super) struct IfMatch {
    /// The job's `revision`. If it has another by now, the answer is 412 and nothing changes.
    #[param(rename = "If-Match")]
    revision: Option<String>,
}

pub(super) async fn check_revision(
    app: &App,
    headers: &HeaderMap,
    job: &tickonce::Job,
) -> Result<()> {
    if !headers.contains_key(IF_MATCH) {
        return Ok(());
    }
    let revision = revision(app, job).await?;
    // A proxy that compresses the answer marks its tag as weak.
    let matches = |tag: &str| {
        ["*", &revision].contains(&tag.trim().trim_start_matches("W/").trim_matches('"'))
    };
    let mut lists = (headers.get_all(IF_MATCH).iter()).filter_map(|list| list.to_str().ok());
    if lists.any(|list| list.split(',').any(matches)) {
        return Ok(());
    }
    let message = "the job has changed since you read it; read it again, and redo your edit";
    Err(Problem::new(Code::Changed, message))
}

/// The job, unless this name only stands by for another.
pub(super) async fn find_editable(app: &App, name: &str) -> Result<JobStatus> {
    let status = find(app, name).await?;
    if let Some(other) = status.stands_by_for() {
        let message = format_args!("job {name:?} is at work as {other:?} for now; use that name");
        return Err(Problem::new(Code::Conflict, message));
    }
    Ok(status)
}

async fn check_rename(app: &App, caller: &Caller, edit: &Edit<'_>) -> Result<()> {
    let Some(former) = former_name(edit.new) else {
        return Ok(());
    };
    let mut known = edit.stored.into_iter().chain(edit.declared);
    if known.any(|job| former_name(job).as_ref() == Some(&former)) {
        return Ok(());
    }
    for former in taken_over(app, &former).await? {
        let former = former.as_ref().map(JobStatus::job);
        judge_rename(edit.new, former, caller.role, app.allow_commands)?;
    }
    Ok(())
}

async fn answer(
    app: &App,
    name: &str,
    outcome: Outcome,
    warnings: Vec<tickonce_file::Finding>,
) -> Result<Job> {
    let mut job = Job::read(app, name).await?;
    job.outcome = Some(outcome);
    job.warnings = warnings.into_iter().map(Finding::from).collect();
    Ok(job)
}

/// A name, and beside it the keys of the jobs file.
#[derive(Deserialize, ToSchema)]
pub(super) struct NewJob {
    name: String,
    #[serde(flatten)]
    keys: Keys,
}

/// Add a job (operator, or a worker for its own handlers)
///
/// `command`, `http` and `xxl_job` need an admin and `--allow-commands`.
#[utoipa::path(post, path = "/api/v1/jobs", tag = "jobs", request_body = NewJob,
    responses((status = 201, description = "Added; a name that is taken gives 409", body = Job)))]
pub(super) async fn add_job(
    caller: Worker,
    State(app): State<App>,
    Body(NewJob { name, keys: sent }): Body<NewJob>,
) -> Result<(StatusCode, Job)> {
    Ok((
        StatusCode::CREATED,
        add(&app, &caller, &name, &sent.0).await?,
    ))
}

async fn add(app: &App, caller: &Caller, name: &str, sent: &tickonce_file::Keys) -> Result<Job> {
    // A browser would resolve these in a URL, and so could never ask for the job.
    if [".", ".."].contains(&name) {
        return Err(Problem::invalid("name", "a name needs more than dots"));
    }
    let bare = tickonce::Job::new(name, tickonce::Schedule::on_demand());
    bare.validate()
        .map_err(|error| Problem::invalid("name", error).because("name"))?;
    let sent = unhide(sent, &Default::default()).map_err(Problem::findings)?;
    let read = from_keys(name, &sent, Needs::Work, app.client.now().await?);
    let (new, mut warnings) = read.map_err(Problem::findings)?;
    own::check_new(app, caller, &new).await?;
    let edit = Edit {
        stored: None,
        declared: None,
        new: &new,
        keeps_hidden: false,
    };
    edit.judge(caller.role, app.allow_commands)?;
    check_rename(app, caller, &edit).await?;
    warnings.extend(edit.warning());

    let taken = || {
        Problem::new(Code::Conflict, format!("there is a job {name:?} already"))
            .at("name")
            .because("taken")
    };
    if app.client.job(name).await?.is_some() {
        return Err(taken());
    }
    let put = match app.client.add(new.clone()).await {
        Err(error) if error.kind() == ErrorKind::Conflict => return Err(taken()),
        added => added?,
    };
    (app.record(caller, "job.add", name, changes(None, Some(&new)))).await;
    answer(app, name, put.into(), warnings).await
}

/// Change some of a job's keys (operator)
///
/// A JSON merge patch: null removes a key, and a new kind of schedule or work displaces
/// the old. Without `If-Match` it is applied to the newest job, so no other edit is lost.
/// A one-shot that has run does so again only if its time is changed.
/// A change to what nodes execute needs an admin and `--allow-commands`.
#[utoipa::path(patch, path = "/api/v1/jobs/{name}", tag = "jobs",
    params(("name" = String, Path), IfMatch), request_body = Keys,
    responses((status = 200, description = "Changed, on every node", body = Job)))]
pub(super) async fn patch_job(
    caller: Operator,
    State(app): State<App>,
    Path(name): Path,
    headers: HeaderMap,
    Body(sent): Body<Keys>,
) -> Result<Job> {
    let sent = without_name(sent, &name)?;
    edit(&app, &caller, &name, &headers, Rerun::No, |shown| {
        patch(shown, &sent)
    })
    .await
}

/// Whether a one-shot that has run does so again, at the same time as before.
#[derive(Clone, Copy, PartialEq)]
enum Rerun {
    No,
    WithOtherWork,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Replacing {
    /// With `false`, other work alone does not make a one-shot run again.
    #[param(value_type = Option<bool>)]
    rerun: Option<String>,
}

/// Add a job, or replace all of its keys (operator, or a worker for its own handlers)
///
/// A one-shot that has run does so again if its work or its time differs; `outcome` tells.
/// A change to what nodes execute needs an admin and `--allow-commands`.
#[utoipa::path(put, path = "/api/v1/jobs/{name}", tag = "jobs",
    params(("name" = String, Path), IfMatch, Replacing), request_body = Keys,
    responses(
        (status = 200, description = "Changed, on every node", body = Job),
        (status = 201, description = "Added; with `If-Match`, a missing job gives 404", body = Job)))]
pub(super) async fn put_job(
    caller: Worker,
    State(app): State<App>,
    Path(name): Path,
    Query(replacing): Query<Replacing>,
    headers: HeaderMap,
    Body(sent): Body<Keys>,
) -> Result<(StatusCode, Job)> {
    let sent = without_name(sent, &name)?;
    let rerun = match flag("rerun", &replacing.rerun)? {
        Some(false) => Rerun::No,
        _ => Rerun::WithOtherWork,
    };
    if !headers.contains_key(IF_MATCH) && app.client.job(&name).await?.is_none() {
        match add(&app, &caller, &name, &sent).await {
            // Another has just added it.
            Err(problem) if problem.code == Code::Conflict => {}
            added => return Ok((StatusCode::CREATED, added?)),
        }
    }
    let job = edit(&app, &caller, &name, &headers, rerun, |_| sent.clone()).await?;
    Ok((StatusCode::OK, job))
}

fn without_name(Keys(mut sent): Keys, name: &str) -> Result<tickonce_file::Keys> {
    match sent.remove("name") {
        Some(other) if other != name => {
            let message = "an edit cannot change a job's name; add a job, and remove this one";
            Err(Problem::invalid("name", message))
        }
        _ => Ok(sent),
    }
}

/// `change` works on the keys as they are shown, which tells what it keeps unseen.
async fn edit(
    app: &App,
    caller: &Caller,
    name: &str,
    headers: &HeaderMap,
    rerun: Rerun,
    change: impl Fn(&tickonce_file::Keys) -> tickonce_file::Keys,
) -> Result<Job> {
    let now = app.client.now().await?;
    for _ in 0..CONFLICTS {
        let status = find_editable(app, name).await?;
        own::check_stored(app, caller, &status).await?;
        let (old, declared) = (status.job(), status.declaration());
        check_revision(app, headers, old).await?;
        let stored = keys(old);
        let sent = change(&hide(&stored));
        let whole = unhide(&sent, &stored).map_err(Problem::findings)?;
        let is_code = declared
            .as_ref()
            .is_some_and(|job| job.handler_name().is_none());
        let needs = if is_code { Needs::Nothing } else { Needs::Work };
        let (new, mut warnings) = from_keys(name, &whole, needs, now).map_err(Problem::findings)?;
        own::check_new(app, caller, &new).await?;
        let edit = Edit {
            stored: Some(old),
            declared: declared.as_ref(),
            new: &new,
            keeps_hidden: whole != sent,
        };
        edit.judge_guesses(&sent, caller.role, app.allow_commands)?;
        if new == *old {
            let outcome = Outcome {
                new: false,
                changed: false,
                scheduled: status.is_scheduled(),
            };
            return answer(app, name, outcome, warnings).await;
        }
        edit.judge(caller.role, app.allow_commands)?;
        check_rename(app, caller, &edit).await?;
        warnings.extend(edit.warning());
        let outcome = match store(app, &status, &new, rerun).await {
            Err(error) if error.kind() == ErrorKind::Conflict => continue,
            stored => stored?,
        };
        (app.record(caller, "job.edit", name, changes(Some(old), Some(&new)))).await;
        return answer(app, name, outcome, warnings).await;
    }
    Err(Problem::new(Code::Conflict, CONTENDED))
}

/// Stores `new` in the place of the very job that it was judged against, or fails with a conflict.
async fn store(
    app: &App,
    status: &JobStatus,
    new: &tickonce::Job,
    rerun: Rerun,
) -> tickonce::Result<Outcome> {
    let old = status.job();
    let is_one_shot = ["at", "once_after"]
        .iter()
        .any(|key| keys(new).contains_key(*key));
    if rerun == Rerun::WithOtherWork && is_one_shot {
        return Ok(app.client.replace_if(old, new.clone()).await?.into());
    }
    let now = app.client.now().await?;
    app.client.put_if(old, new.clone()).await?;
    // A new time may have come and gone before the job is read again.
    let has_new_time = old.schedule() != new.schedule() && new.upcoming(now).next().is_some();
    // The edit has been made, and must get its entry in the audit log.
    let after = app.client.job(new.name()).await.ok().flatten();
    Ok(Outcome {
        new: false,
        changed: true,
        scheduled: (is_one_shot && has_new_time) || after.as_ref().unwrap_or(status).is_scheduled(),
    })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Editing {
    /// The stored job that would get these keys. A rate goes on from its last firing.
    job: Option<String>,
}

/// What some keys would mean.
#[derive(Serialize, ToSchema)]
pub(super) struct Preview {
    /// In plain words.
    schedule: String,
    /// The same for programs: each has a `code`, such as `cron`, `every` or `after`, and its parameters.
    #[schema(value_type = Vec<Object>)]
    schedule_parts: Vec<serde_json::Value>,
    /// The next five due times.
    upcoming: Vec<Time>,
    warnings: Vec<Finding>,
}

/// Check a job's keys, and say when it would fire
///
/// Nothing is stored, and no `command` or other work is needed.
#[utoipa::path(post, path = "/api/v1/preview", tag = "jobs", params(Editing), request_body = Keys,
    responses((status = 200, description = "They are valid; if not, 422", body = Preview)))]
pub(super) async fn preview(
    _: Viewer,
    State(app): State<App>,
    Query(editing): Query<Editing>,
    Body(Keys(mut sent)): Body<Keys>,
) -> Result<Json<Preview>> {
    let (name, now) = (sent.remove("name"), app.client.now().await?);
    let name = given(&editing.job).or(name.as_ref().and_then(Value::as_str));
    let name = name.filter(|name| !name.is_empty()).unwrap_or("preview");
    let read = from_keys(name, &sent, Needs::Nothing, now);
    let (job, warnings) = read.map_err(Problem::findings)?;
    let stored = match given(&editing.job) {
        Some(name) => app.client.job(name).await?,
        None => None,
    };
    let upcoming = match stored.and_then(|stored| stored.edited_into(&job)) {
        Some(edited) => edited.upcoming().take(UPCOMING).map(Time).collect(),
        None => job.upcoming(now).take(UPCOMING).map(Time).collect(),
    };
    Ok(Json(Preview {
        schedule: job.describe(),
        schedule_parts: job.described_parts(),
        upcoming,
        warnings: warnings.into_iter().map(Finding::from).collect(),
    }))
}
