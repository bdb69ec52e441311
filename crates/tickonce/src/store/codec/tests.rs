//! The bodies that format 1 stored, as the command line's fixtures have them.

use jiff::Timestamp;

use super::*;
use crate::job::{Change, Override};
use crate::{Reason, RunState};

/// The last two texts of each row of a table: a record's state and spec, or a run's job and body.
fn rows(table: &str) -> Vec<(Arc<str>, Arc<str>)> {
    let path = "/../tickonce-cli/tests/data/format-1/sqlite.jsonl";
    let dump = std::fs::read_to_string(env!("CARGO_MANIFEST_DIR").to_owned() + path).unwrap();
    let row = |line| {
        let [sql]: [String; 1] = serde_json::from_str(line).ok()?;
        let values = sql.strip_prefix(&format!("INSERT INTO {table} "))?;
        // A quote within a text is doubled.
        let values = values.replace("''", "\0");
        let mut texts = values.split('\'').skip(1).step_by(2).skip(1);
        let mut next = || Some(Arc::from(texts.next()?.replace('\0', "'")));
        match table {
            "tickonce_runs" => next().zip(next()),
            _ if values.contains("('default', 1,") => next().and_then(|_| next().zip(next())),
            _ => None,
        }
    };
    dump.lines().filter_map(row).collect()
}

fn stored(state: Arc<str>, spec: Arc<str>) -> Stored {
    let name = Spec::parse(spec.clone()).unwrap().terms().name.clone();
    Stored {
        name,
        version: 1,
        spec,
        state,
    }
}

fn old_record(name: &str) -> Record {
    let mut jobs = (rows("tickonce_records").into_iter()).map(|(state, spec)| stored(state, spec));
    record(&jobs.find(|job| *job.name == *name).unwrap(), None).unwrap()
}

#[test]
fn a_record_of_format_1_is_written_back_as_format_2_and_reads_the_same() {
    let jobs = rows("tickonce_records");
    assert_eq!(jobs.len(), 10);
    for (state, spec) in jobs {
        let old = record(&stored(state, spec.clone()), None).unwrap();
        let change = Change::to(old.clone()).seal();
        let body = write((Some(1), Some(&old)), &change, 2).body.unwrap();
        assert!(body.state.starts_with(r#"{"format":2,"#));

        let new = stored(body.state.encode(), body.spec.unwrap_or(spec.clone()));
        let new = record(&new, None).unwrap();
        assert_eq!(new.stored_state(), change.record.stored_state());
        assert_eq!(new.spec().edits(), old.spec().edits());
        let first = Spec::parse(spec).unwrap();
        assert_eq!(
            (&new.spec().job, new.spec().route),
            (&first.job, first.route)
        );
    }
}

#[test]
fn the_records_of_format_1_keep_what_they_said() {
    let edited = old_record("edited");
    let keys = Vec::from_iter(edited.spec().edits().iter().map(Override::key));
    assert_eq!((keys, edited.is_paused()), (vec!["timeout".into()], true));

    let retrying = old_record("retrying");
    let [retry] = retrying.live() else {
        panic!("{retrying:?}")
    };
    let backoff_end = Timestamp::from_microsecond(3458514138878205).ok();
    assert_eq!((retry.retries, retry.not_before()), (1, backoff_end));
    assert_eq!(retrying.last().unwrap().reason(), Some("exit status 1"));

    let failed = old_record("failed");
    assert!(failed.is_troubled() && failed.is_done());
    assert_eq!(failed.recent(), [RunState::Failed]);
}

#[test]
fn the_history_of_format_1_is_read_as_it_was_stored() {
    let runs = rows("tickonce_runs");
    assert!(runs.len() > 5);
    for (job, body) in runs {
        let old = &serde_json::from_str::<serde_json::Value>(&body).unwrap()["data"];
        let run = run((job, body.clone())).unwrap();
        assert_eq!(run.state().to_string(), old["state"]);
        assert_eq!(run.reason(), old["reason"].as_str());
        assert_eq!(
            (run.node(), run.token()),
            (old["node"].as_str(), old["token"].as_u64())
        );
        assert_eq!(run.entry.cause_id(), old["request"].as_u64());
        assert_eq!(
            run.finished().map(|at| at.as_microsecond()),
            old["finished"].as_i64()
        );
        let is_error = matches!(run.why(), Some(Reason::Error { .. }));
        assert_eq!(is_error, run.state() == RunState::Failed);
    }
}
