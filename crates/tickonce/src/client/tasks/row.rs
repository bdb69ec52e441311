//! What a row of `tickonce_inbox` asks for. Pure. Its columns are part of the public surface.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Task;
use crate::job::task;
use crate::limits::{PAYLOAD_BYTES, check_name};
use crate::store::InboxRow;
use crate::{Error, Job, Name, Result, parse_duration};

pub(super) const ADD: &str = "add";
pub(super) const REPLACE: &str = "replace";
pub(super) const DISCARD: &str = "discard";
/// These two have the job's name as their key. The first has the job as its payload, in the stored form.
pub(super) const PUT_JOB: &str = "put_job";
pub(super) const REMOVE_JOB: &str = "remove_job";

#[derive(Debug)]
pub(super) enum Wish {
    Add(Task),
    Discard,
    PutJob(Job),
    RemoveJob,
}

impl Wish {
    /// Whether it holds whatever earlier rows of its key have asked for.
    pub(super) fn undoes_earlier(&self) -> bool {
        !matches!(self, Self::Add(task) if !task.replaces)
    }
}

/// Without what an editor or a spreadsheet leaves around it.
pub(super) fn tidy(cell: &str) -> &str {
    cell.trim_start_matches('\u{feff}').trim()
}

/// The same for every reading of the row.
pub(super) fn addition_id(row: &InboxRow) -> u64 {
    xxh3_64_with_seed(&row.id.to_le_bytes(), row.added as u64)
}

pub(super) fn added(row: &InboxRow) -> Timestamp {
    Timestamp::from_microsecond(row.added).unwrap_or_default()
}

/// The name of the record that the row is about, and what it wants of that.
pub(super) fn read(row: &InboxRow) -> Result<(Name, Wish)> {
    if row.is_garbled {
        return Err(Error::invalid("a cell is not text; write UTF-8"));
    }
    match &*tidy(&row.action).to_ascii_lowercase() {
        "" | ADD => addition(row, false),
        REPLACE => addition(row, true),
        DISCARD if row.key.is_empty() => Err(Error::invalid("a discard needs a task_key")),
        DISCARD if tidy(&row.handler) == task::TRIGGER && !row.key.contains('/') => {
            Err(super::task::unscoped_key("JOB"))
        }
        DISCARD => Ok((task::name(tidy(&row.handler), &row.key)?, Wish::Discard)),
        PUT_JOB => {
            // serde's own message can quote a value, which may be a secret.
            let job: Job = serde_json::from_str(&row.payload)
                .map_err(|_| Error::invalid("payload is not a job of this version"))?;
            check_job(&job)?;
            Ok((job.terms.name.clone(), Wish::PutJob(job)))
        }
        REMOVE_JOB => check_name("job", &row.key).map(|()| (row.key.clone(), Wish::RemoveJob)),
        other => Err(Error::invalid(format_args!(
            "action is `{:.40}`; use add, replace or discard",
            other.escape_debug().to_string()
        ))),
    }
}

/// Refuses a job that cannot be put by one write, or that could do more than a task can.
pub(super) fn check_job(job: &Job) -> Result<()> {
    job.validate()?;
    let about = |error: Error| error.about(format_args!("job {:?}", job.name()));
    task::check_handler(
        job.handler_name()
            .ok_or_else(|| about(Error::invalid("it names no handler")))?,
    )
    .map_err(about)?;
    match job.terms.after.is_empty()
        && job.terms.renamed_from.is_none()
        && !job.schedule().is_at_start()
    {
        true => Ok(()),
        false => Err(about(Error::invalid(
            "one with `after`, `renamed_from` or @reboot cannot be put in a transaction",
        ))),
    }
}

fn addition(row: &InboxRow, replaces: bool) -> Result<(Name, Wish)> {
    let mut task = Task::new(tidy(&row.handler), payload(&row.payload)?).replace(replaces);
    if !row.key.is_empty() {
        task = task.key(&*row.key);
    }
    let task = match (tidy(&row.due), tidy(&row.delay)) {
        ("", "") => task.delay(Duration::ZERO),
        ("", delay) => task.delay(parse_duration(delay).map_err(|error| error.about("delay"))?),
        (due, "") => task.at(due.replace(" UTC", "Z").parse().map_err(|_| {
            Error::invalid(format_args!("due is `{:.40}`; write a time with its offset, as in 2030-01-31T09:00:00Z, or give a delay", due.escape_debug().to_string()))
        })?),
        _ => return Err(Error::invalid("it has both due and delay; give one")),
    };
    Ok((
        task.name(|| format!("{:x}-{:x}", row.added, row.id))?,
        Wish::Add(task),
    ))
}

fn payload(text: &str) -> Result<Value> {
    if text.len() > 2 * PAYLOAD_BYTES {
        return Err(Error::invalid(format_args!(
            "payload is over {PAYLOAD_BYTES} bytes; store the data elsewhere, and pass its id"
        )));
    }
    match tidy(text) {
        "" => Ok(Value::Null),
        text => serde_json::from_str(text)
            .map_err(|error| Error::invalid(format_args!("payload is not JSON: {error}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::super::task::Due;
    use super::*;

    fn row([action, handler, key, payload, due, delay]: [&str; 6]) -> InboxRow {
        let (action, handler, key, payload) =
            (action.into(), handler.into(), key.into(), payload.into());
        InboxRow {
            action,
            handler,
            key,
            payload,
            due: due.into(),
            delay: delay.into(),
            ..InboxRow::default()
        }
    }

    fn due_of(due: &str, delay: &str) -> Due {
        match read(&row([
            " Add",
            "remind ",
            "",
            "\u{feff}{\r\n}\r\n",
            due,
            delay,
        ]))
        .unwrap()
        {
            (_, Wish::Add(task)) => task.due,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn times_are_read_as_databases_and_people_write_them() {
        let nine = Due::At("2030-01-31T09:00:00Z".parse().unwrap());
        for due in [
            "2030-01-31T09:00:00Z",
            "2030-01-31 10:00:00+01",
            "\u{feff}2030-01-31 09:00:00 UTC",
            "2030-01-31 09:00:00.000000+00:00",
            " 2030-01-31t09:00z\n",
        ] {
            assert_eq!(due_of(due, ""), nine, "{due}");
        }
        for delay in [
            "26h",
            "1 day 02:00:00",
            "26:00:00",
            "1 Day 2 Hours",
            "P1DT2H",
        ] {
            assert_eq!(
                due_of("", delay),
                Due::After(Duration::from_secs(26 * 3600)),
                "{delay}"
            );
        }
    }

    #[test]
    fn a_bad_row_is_refused_with_its_cause_and_without_its_payload() {
        let long = format!("\"{}\"", "x".repeat(PAYLOAD_BYTES));
        let deep = "[".repeat(100_000);
        for (cells, cause) in [
            (["", "", "", "", "", ""], "handler name is empty"),
            (["", "command", "", "", "", ""], "only for jobs"),
            (
                ["delete", "a", "", "", "", ""],
                "use add, replace or discard",
            ),
            (["replace", "a", "", "", "", ""], "needs a key"),
            (["discard", "a", "", "", "", ""], "needs a task_key"),
            (["", "a", "b\n", "", "", ""], "control character"),
            (
                ["", "a", "", "{s3cret}", "", ""],
                "not JSON: key must be a string at line 1 column 2",
            ),
            (["", "a", "", &long, "", ""], "65536"),
            (["", "a", "", &deep, "", ""], "recursion limit"),
            (
                ["", "a", "", "", "2030-01-31 09:00:00", ""],
                "with its offset",
            ),
            (["", "a", "", "", "", "90"], "has no unit"),
            (["", "a", "", "", "2030-01-31T09:00Z", "1h"], "give one"),
            (
                ["", "tickonce.trigger", "7", r#"{"job": "sync"}"#, "", ""],
                "as in \"sync/7\"",
            ),
            (
                ["discard", "tickonce.trigger", "7", "", "", ""],
                "starts with the job's name",
            ),
            (["put_job", "", "a", "\"s3cret\"", "", ""], "not a job"),
        ] {
            let error = read(&row(cells)).unwrap_err().to_string();
            assert!(
                error.contains(cause) && !error.contains("s3cret"),
                "{error}"
            );
        }
    }
}
