//! The description of a job's keys, from which the editor makes its form.

use axum::Json;
use serde::Serialize;
use serde_json::Value;
use tickonce_file::{Group, Key, Kind, described_keys};
use utoipa::ToSchema;

use crate::guard::Viewer;

/// One key of the jobs file.
#[derive(Serialize, ToSchema)]
pub(super) struct JobKey {
    name: &'static str,
    /// What it is about, such as `schedule`, `work` or `policy`.
    #[schema(value_type = String)]
    group: Group,
    /// What it takes, such as `duration`, `choice` or `table`.
    kind: &'static str,
    /// In Markdown.
    help: &'static str,
    choices: Vec<&'static str>,
    /// Null if no value can stand for it.
    default: Value,
    example: Value,
    /// It has no effect without one of these keys.
    needs: Vec<&'static str>,
    /// Few jobs set it.
    rare: bool,
    /// Those of its table.
    #[schema(no_recursion)]
    keys: Vec<JobKey>,
}

pub(crate) fn kind_of(key: &Key) -> &'static str {
    match key.kind {
        Kind::Flag => "flag",
        Kind::Duration(_) => "duration",
        Kind::Number(..) => "number",
        Kind::Choice(_) => "choice",
        Kind::Time => "time",
        Kind::Name(_) | Kind::Text => "text",
        Kind::Lines => "lines",
        Kind::Names(_) | Kind::Texts => "list",
        Kind::Pairs => "pairs",
        Kind::Command => "command",
        Kind::Json | Kind::Calendars => "json",
        Kind::JsonText(_) => "json_text",
        Kind::Table => "table",
        Kind::Lock => "lock",
    }
}

impl JobKey {
    fn new(key: &Key) -> Self {
        Self {
            name: key.name,
            group: key.group,
            kind: kind_of(key),
            help: key.help,
            choices: key.choices().into(),
            default: key.default.clone(),
            example: key.example.clone(),
            needs: key.needs.map_or(&[][..], |need| need.any_of).into(),
            rare: key.is_rare,
            keys: key.keys.iter().map(Self::new).collect(),
        }
    }
}

/// The keys that a job may have
#[utoipa::path(get, path = "/api/v1/job-keys", tag = "jobs",
    responses((status = 200, description = "In the order in which they are written", body = Vec<JobKey>)))]
pub(super) async fn list_job_keys(_: Viewer) -> Json<Vec<JobKey>> {
    Json(described_keys().iter().map(JobKey::new).collect())
}
