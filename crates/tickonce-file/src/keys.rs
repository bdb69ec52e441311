//! A job as the keys that would give it, its work included.

use jiff::Timestamp;
use serde_json::{Value, json};
use tickonce::Job;

use super::{Keys, Needs, from_keys, table, work};

/// The keys that [`from_keys`] makes this job of. Defaults are left out.
pub fn keys(job: &Job) -> Keys {
    let mut keys = tickonce_core::keys::write(job);
    keys.append(&mut work_keys(job));
    keys
}

fn work_keys(job: &Job) -> Keys {
    let payload = job.terms.payload.tree();
    // A Rust program may have stored anything under a built-in handler's name.
    let reads_back = |spec: &&Keys| {
        let mut keys = Keys::clone(spec);
        keys.insert("on_demand".into(), true.into());
        from_keys("job", &keys, Needs::Work, Timestamp::UNIX_EPOCH).is_ok_and(|(read, _)| {
            tickonce_core::keys::executed_difference(&read.terms, &job.terms).is_none()
        })
    };
    let built_in = job.handler_name().and_then(work::key_of);
    match built_in.and(Value::as_object(&payload)).filter(reads_back) {
        Some(spec) => spec.clone(),
        None => table(json!({ "handler": job.handler_name(), "payload": payload })),
    }
}
