//! Records as the text that backends keep.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Body, Flags, Head, Marks, Row, Stored, Text, Version, Write, line};
use crate::job::format_1::{self, OldRun, OldState};
use crate::job::{Entry, Record, Sealed, Spec, State, task};
use crate::{Error, ErrorKind, Result, Run, RunId};

/// Raised whenever an older node would misread or damage a body.
const FORMAT: u32 = 2;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    data: T,
}

pub(crate) fn encode(data: &impl Serialize) -> Arc<str> {
    let envelope = Envelope {
        format: FORMAT,
        data,
    };
    // Room for the usual state, so that it does not grow three times.
    let mut json = Vec::with_capacity(1000);
    serde_json::to_writer(&mut json, &envelope).expect("stored types have text keys");
    str::from_utf8(&json).expect("JSON is text").into()
}

/// Why a body cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    /// No version writes this.
    Damaged,
    /// It is a job's spec, but not one that is valid here. Another node may
    /// be running it, say with a time zone that this one lacks.
    Invalid,
    /// It has a later format, or a key that this version does not know.
    Newer,
}

struct Unreadable(Fault, String);

impl From<Unreadable> for Error {
    fn from(Unreadable(fault, cause): Unreadable) -> Self {
        let message = match fault {
            Fault::Damaged => format!("the stored record is damaged ({cause})"),
            Fault::Invalid => format!("the stored record is not valid here ({cause})"),
            Fault::Newer => {
                format!("the stored record is from a newer version ({cause}); upgrade this node")
            }
        };
        Self::new(ErrorKind::Incompatible, message)
    }
}

fn damaged(json: &str, error: &serde_json::Error) -> Unreadable {
    let cause = match json {
        "" => "a part of it is missing".into(),
        // serde's own message can quote a value, which may be a secret.
        _ => format!("it is malformed at character {}", error.column()),
    };
    Unreadable(Fault::Damaged, cause)
}

/// The body's format, and its data.
fn open(json: &str) -> Result<(u32, &str), Unreadable> {
    let envelope: Envelope<Option<&RawValue>> =
        serde_json::from_str(json).map_err(|error| damaged(json, &error))?;
    if envelope.format > FORMAT {
        let format = envelope.format;
        let cause = format!("it has format {format}, and this version knows up to {FORMAT}");
        return Err(Unreadable(Fault::Newer, cause));
    }
    Ok((envelope.format, envelope.data.map_or("null", RawValue::get)))
}

fn parse<T: DeserializeOwned>(data: &str) -> Result<T, Unreadable> {
    serde_json::from_str(data).map_err(|error| damaged(data, &error))
}

/// For what is the same in every format.
fn read_body<T: DeserializeOwned>(json: &str) -> Result<T, Unreadable> {
    parse(open(json)?.1)
}

enum AnyState {
    Format1(OldState),
    Current(State),
}

fn read_state(json: &str) -> Result<AnyState, Unreadable> {
    match open(json)? {
        (1, data) => parse(data).map(AnyState::Format1),
        (_, data) => parse(data).map(AnyState::Current),
    }
}

/// A spec has no format of its own: a later version only adds keys and values.
fn read_spec(stored: &Stored) -> Result<Arc<Spec>, Unreadable> {
    #[derive(Deserialize)]
    struct Named {
        name: String,
    }
    Spec::parse(stored.spec.clone()).map_err(|error| {
        let named = serde_json::from_str::<Named>(&stored.spec);
        match error.to_string() {
            _ if !named.is_ok_and(|spec| spec.name == *stored.name) => {
                damaged(&stored.spec, &error)
            }
            cause if cause.starts_with("unknown field") || cause.starts_with("unknown variant") => {
                Unreadable(Fault::Newer, cause)
            }
            cause => Unreadable(Fault::Invalid, cause),
        }
    })
}

fn read_record(stored: &Stored, known: Option<&Arc<Spec>>) -> Result<Record, Unreadable> {
    let spec = match known {
        Some(spec) if spec.json() == stored.spec => Ok(spec.clone()),
        _ => read_spec(stored),
    };
    match (spec, read_state(&stored.state)) {
        (Ok(spec), Ok(AnyState::Current(state))) => Ok(Record::from_stored(spec, state)),
        (Ok(spec), Ok(AnyState::Format1(state))) => Ok(format_1::record(spec, state)),
        (Err(spec), Err(state)) if spec.0 > state.0 => Err(spec),
        (_, Err(fault)) | (Err(fault), _) => Err(fault),
    }
}

pub(crate) fn decode<T: DeserializeOwned>(json: &str) -> Result<T> {
    Ok(read_body(json)?)
}

/// Whether `json` is no `T`, and not from a newer version either.
pub(crate) fn is_damaged<T: DeserializeOwned>(json: &str) -> bool {
    matches!(read_body::<T>(json), Err(Unreadable(Fault::Damaged, _)))
}

/// Reads a job's record. A `known` spec is shared rather than parsed again.
pub(crate) fn record(stored: &Stored, known: Option<&Arc<Spec>>) -> Result<Record> {
    read_record(stored, known).map_err(|unreadable| {
        let remedy = match unreadable.0 {
            Fault::Damaged => {
                "; declare or add the job again, or remove it with `tickonce jobs remove`"
            }
            Fault::Invalid => "; add the job again, or remove it with `tickonce jobs remove`",
            Fault::Newer => "",
        };
        let (name, error) = (&stored.name, Error::from(unreadable));
        if let Some((handler, key)) = task::split(name) {
            return error.about(format_args!("task {key:?} of {handler:?}"));
        }
        Error::new(error.kind(), format_args!("job {name:?}: {error}{remedy}"))
    })
}

/// Why a job's record cannot be read, if it cannot.
pub(crate) fn fault(stored: &Stored) -> Option<Fault> {
    read_record(stored, None)
        .err()
        .map(|unreadable| unreadable.0)
}

/// The parts of a damaged record that can still be read.
pub(crate) fn remains(stored: &Stored) -> (Option<Arc<Spec>>, Option<State>) {
    let spec = (read_spec(stored).ok()).filter(|spec| spec.terms().name == stored.name);
    match read_state(&stored.state) {
        Ok(AnyState::Current(state)) => (spec, Some(state)),
        Ok(AnyState::Format1(OldState(state))) => (spec.map(format_1::spec), Some(state)),
        // Its format is not known, and a spec of today's is left as it is.
        Err(_) => (spec.map(format_1::spec), None),
    }
}

/// Reads a row of the history, which stays in the format that wrote it.
pub(crate) fn entry(body: &str) -> Result<Entry> {
    Ok(match open(body)? {
        (1, data) => parse::<OldRun>(data)?.0,
        (_, data) => parse(data)?,
    })
}

pub(crate) fn run((job, body): (Arc<str>, Arc<str>)) -> Result<Run> {
    let entry = entry(&body)
        .map_err(|error| error.about(format_args!("a run of {:?}", task::label(&job))))?;
    Ok(Run::new(job, entry))
}

pub(super) fn head(record: &Record, version: Version) -> Head {
    Head {
        version,
        wake: record.wake(),
        route: record.spec().head_route(),
        flags: Flags::of(record),
    }
}

/// The row of a run in the record of the job `name`.
pub(crate) fn row(name: &str, entry: Arc<Entry>, output: Option<Arc<[u8]>>) -> Row {
    let job = entry.former_job.as_deref().unwrap_or(name);
    Row {
        id: RunId::new(job, entry.sequence),
        marks: Marks::of(job, &entry),
        former_job: entry.former_job.clone(),
        finished: entry.finished(),
        body: Text::run(entry),
        output,
    }
}

/// The write that turns `old` into `change`, as `version`.
pub(crate) fn write(
    (expected, old): (Option<Version>, Option<&Record>),
    change: &Sealed,
    version: Version,
) -> Write {
    let record = &change.record;
    let name = record.terms().name.clone();
    let history =
        (change.history.iter()).map(|(entry, output)| row(&name, entry.clone(), output.clone()));
    let same_spec =
        old.is_some_and(|old| !old.has_outdated_spec() && old.spec().is_same(record.spec()));
    let body = (!record.is_deleted()).then(|| Body {
        head: head(record, version),
        spec: (!same_spec).then(|| record.spec().json()),
        state: Text::state_of(record.clone()),
        position: line::position_of(record),
    });
    Write {
        history: history.collect(),
        name,
        expected,
        body,
    }
}

#[cfg(test)]
mod tests;
