//! The keys that edits override, as the jobs file spells them. The library names them by
//! its stored form, where a schedule is one key and a command is a part of the payload.

use tickonce::{Job, JobStatus};
use tickonce_core::keys::{Group, SCHEDULES, all};

use super::{keys, work};

/// Sorted, such as `command`, `env.MODE`, `every` and `retry.attempts`.
pub fn overridden_keys(status: &JobStatus) -> Vec<String> {
    let overrides = status.overrides();
    let mut keys = Vec::from_iter(overrides.iter().map(|key| file_key(status.job(), key)));
    keys.sort();
    keys.dedup();
    keys
}

/// What `Client::reset_keys` takes to reset these keys of the file. A key covers those below
/// it, as `env` does `env.MODE`. The error is for a key that is not overridden.
pub fn library_keys(status: &JobStatus, file_keys: &[String]) -> Result<Vec<String>, String> {
    let (overrides, declared) = (status.overrides(), status.declaration());
    let mut found = Vec::new();
    for wanted in file_keys {
        // Where `every` has displaced the declared `cron`, either names that edit.
        let is_meant = |key: &&String| {
            let mut jobs = declared.iter().chain([status.job()]);
            jobs.any(|job| covers(wanted.trim(), &file_key(job, key)))
        };
        let before = found.len();
        found.extend(overrides.iter().filter(is_meant).cloned());
        if found.len() == before {
            return Err(not_overridden(status, wanted));
        }
    }
    found.sort();
    found.dedup();
    Ok(found)
}

fn not_overridden(status: &JobStatus, key: &str) -> String {
    let others = match &overridden_keys(status)[..] {
        [] if !status.is_declared() => "no node declares the job, so none is".into(),
        [] => "none is".into(),
        keys => format!("these are: {}", keys.join(", ")),
    };
    let name = status.job().name();
    format!("job {name:?}: the key `{key}` is not overridden; {others}")
}

fn covers(outer: &str, key: &str) -> bool {
    (key.strip_prefix(outer)).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn file_key(job: &Job, library_key: &str) -> String {
    let built_in = job.handler_name().and_then(work::key_of);
    let is_of_work =
        |path: &str| (all().iter()).any(|key| key.group == Group::Work && covers(key.name, path));
    let key = match (library_key, library_key.split_once('.')) {
        ("schedule", _) => {
            let keys = keys(job);
            let mut kinds = SCHEDULES.iter().copied();
            (kinds.find(|kind| keys.contains_key(*kind))).unwrap_or("on_demand")
        }
        ("handler" | "payload", _) => built_in.unwrap_or(library_key),
        (_, Some(("payload", path))) if built_in.is_some() && is_of_work(path) => path,
        (_, Some(("event", "topic"))) => "event",
        (_, Some(("event", conditions))) => conditions,
        _ => library_key,
    };
    key.into()
}
