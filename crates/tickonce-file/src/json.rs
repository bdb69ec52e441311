//! A job from keys in JSON, as the API and the command line give them.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value as Json;
use tickonce::{Job, Lane, Schedule};
use tickonce_core::keys::{self, Entry, Kind, Note, Report, Value, shorten};
use toml::de::DeValue;

use super::links::Defined;
use super::outline::Origins;
use super::toml_value::Source;
use super::{Keys, document, job, lane};

/// Whether a job must say what it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    Work,
    /// It may or may not, as for a job that is declared with a closure.
    Nothing,
}

/// A mistake or a warning.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// Such as "retry.attempts". None if it is about the whole job.
    pub field: Option<String>,
    pub message: String,
    /// By which the dashboard says it in other languages.
    #[serde(skip)]
    pub code: Option<&'static str>,
}

impl Finding {
    pub(crate) fn at(field: &str, message: impl Into<String>) -> Self {
        Self {
            field: Some(shorten(field.into())),
            message: shorten(message.into()),
            code: None,
        }
    }

    /// All of them, on one line.
    pub fn join(findings: &[Self]) -> String {
        Vec::from_iter(findings.iter().map(Self::to_string)).join("; ")
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.field {
            Some(field) if !self.message.contains(&format!("key `{field}`")) => {
                write!(f, "`{field}`: {}", self.message)
            }
            _ => f.write_str(&self.message),
        }
    }
}

/// The job and its warnings, or its mistakes. Its lane, parents and handler may be
/// defined anywhere. `now` serves only to warn of times that have passed.
pub fn from_keys(
    name: &str,
    keys: &Keys,
    needs: Needs,
    now: Timestamp,
) -> Result<(Job, Vec<Finding>), Vec<Finding>> {
    keys::valid(Job::new(name, Schedule::on_demand()))
        .map(drop)
        .map_err(|cause| {
            vec![Finding {
                code: Some("name"),
                ..Finding::at("name", cause.text)
            }]
        })?;
    let table = Entry {
        name: name.into(),
        at: 0,
        value: Value::from_json(&keys.clone().into(), &mut 0),
    };
    let mut report = Report::default();
    let job = job::read(&table, &mut Defined::nothing(needs), now, &mut report);
    let finding = |note: Note| match &table.value.path_to(note.at)[..] {
        [] => Finding {
            field: None,
            message: note.cause,
            code: note.code,
        },
        path => Finding {
            code: note.code,
            ..Finding::at(&path.join("."), note.cause)
        },
    };
    match job.filter(|_| report.mistakes.is_empty()) {
        Some(job) => Ok((job, report.warnings.into_iter().map(finding).collect())),
        None => Err(report.mistakes.into_iter().map(finding).collect()),
    }
}

/// The lane, or its mistakes.
pub fn lane_from_keys(name: &str, keys: &Keys) -> Result<Lane, Vec<Finding>> {
    let table = Entry {
        name: name.into(),
        at: 0,
        value: Value::from_json(&keys.clone().into(), &mut 0),
    };
    let mut report = Report::default();
    let lane = document::define(
        "lane",
        vec![&table],
        &keys::names(&lane::keys()),
        lane::read,
        &mut report,
    )
    .pop_first();
    let finding = |note: Note| Finding {
        field: None,
        message: note.cause,
        code: note.code,
    };
    match lane.filter(|_| report.mistakes.is_empty()) {
        Some((_, lane)) => Ok(lane),
        None => Err(report.mistakes.into_iter().map(finding).collect()),
    }
}

/// What someone means who types `text` for the key at `path`: TOML if it reads as TOML, and otherwise text.
pub fn typed(path: &str, text: &str) -> Result<Json, String> {
    let key = keys::find(keys::all(), path.split('.').next().unwrap_or_default());
    let toml = DeValue::parse(text.trim());
    let toml = toml.map(|value| Source(text.trim(), &Origins::default()).value(value));
    match (key.map(|key| key.kind), toml) {
        (Some(Kind::JsonText(_)), _) => Ok(text.into()),
        (Some(Kind::Json), Ok(value)) => value.json(),
        (_, Ok(value)) => as_typed(&value),
        _ if text.trim_start().starts_with(['{', '[']) => Err(
            "this is not a TOML table or array; write { name = \"value\" } or [\"a\", \"b\"], or put text in quotes".into(),
        ),
        _ => Ok(text.into()),
    }
}

/// Numbers stay text, so that `VERSION = 1.10` keeps its zero.
fn as_typed(value: &Value) -> Result<Json, String> {
    if let Some(items) = value.array() {
        items.iter().map(as_typed).collect()
    } else if value.table().is_ok() {
        Ok(Json::from_iter(value.entries(|_, value| as_typed(value))?))
    } else {
        Ok(value.boolean().map_or(value.text()?.into(), Json::from))
    }
}
