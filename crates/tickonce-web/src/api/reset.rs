//! Having an edited job follow its declaration again.

use axum::extract::State;
use http::HeaderMap;
use serde::Deserialize;
use tickonce::ErrorKind;
use utoipa::ToSchema;

use super::edit::{CONFLICTS, CONTENDED, IfMatch, check_revision, find_editable};
use super::input::{Body, Path};
use super::jobs::{Job, find};
use crate::access::Caller;
use crate::app::App;
use crate::audit::changes;
use crate::error::{Code, Problem, Result};
use crate::guard::Operator;
use crate::policy::{Edit, judge_reset};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Reset {
    /// Some of the job's `overrides`. A key covers those below it, as `env` does `env.MODE`. Default: all.
    keys: Option<Vec<String>>,
}

/// Undo a job's edits, or those of some keys (operator)
///
/// A pause stays as it is. It needs an admin if that changes what nodes execute.
#[utoipa::path(post, path = "/api/v1/jobs/{name}/reset", tag = "jobs",
    params(("name" = String, Path), IfMatch), request_body = Option<Reset>,
    responses((status = 200, description = "Those keys follow its declaration", body = Job)))]
pub(super) async fn reset_job(
    caller: Operator,
    State(app): State<App>,
    Path(name): Path,
    headers: HeaderMap,
    Body(reset): Body<Reset>,
) -> Result<Job> {
    match reset.keys {
        Some(keys) => reset_keys(&app, &caller, &name, &headers, &keys).await?,
        None => reset_all(&app, &caller, &name, &headers).await?,
    }
    Job::read(&app, &name).await
}

async fn reset_all(app: &App, caller: &Caller, name: &str, headers: &HeaderMap) -> Result<()> {
    for _ in 0..CONFLICTS {
        let status = find_editable(app, name).await?;
        let (old, declared) = (status.job(), status.declaration());
        check_revision(app, headers, old).await?;
        let new = declared.as_ref().unwrap_or(old);
        let edit = Edit {
            stored: Some(old),
            declared: declared.as_ref(),
            new,
            keeps_hidden: false,
        };
        edit.judge(caller.role, app.allow_commands)?;
        match app.client.reset_if(old).await {
            Err(error) if error.kind() == ErrorKind::Conflict => continue,
            reset => reset?,
        }
        (app.record(caller, "job.reset", name, changes(Some(old), Some(new)))).await;
        return Ok(());
    }
    Err(Problem::new(Code::Conflict, CONTENDED))
}

async fn reset_keys(
    app: &App,
    caller: &Caller,
    name: &str,
    headers: &HeaderMap,
    keys: &[String],
) -> Result<()> {
    if keys.is_empty() {
        return Err(Problem::invalid(
            "keys",
            "name a key, or leave `keys` out to reset all",
        ));
    }
    let status = find_editable(app, name).await?;
    let old = status.job();
    check_revision(app, headers, old).await?;
    let keys = tickonce_file::library_keys(&status, keys);
    let keys = keys.map_err(|message| Problem::invalid("keys", message))?;
    let declared = status.declaration().unwrap_or_else(|| old.clone());
    let new = old.after_reset(&declared, &keys);
    judge_reset(old, &declared, &new, caller.role, app.allow_commands)?;
    (app.client.reset_keys_if(old, keys).await).map_err(Problem::about("keys"))?;
    // The reset is on record even if what it changed cannot be read.
    let after = find(app, name).await;
    let changed = after.map(|after| changes(Some(old), Some(after.job())));
    (app.record(caller, "job.reset", name, changed.unwrap_or_default())).await;
    Ok(())
}
