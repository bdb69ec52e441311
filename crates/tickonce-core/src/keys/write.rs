//! From a job to the keys that give it.

use std::sync::LazyLock;

use serde_json::{Value as Json, json};

use super::{Group, Key, Keys, Kind, all};
use crate::job::Terms;
use crate::{Job, JobLock, Limit, RateLimit, Retry, Schedule};

/// Has the default of each key, those of tables included.
static DEFAULTS: LazyLock<Job> = LazyLock::new(|| {
    let job = Job::new("", Schedule::on_demand());
    let job = job.limit(Limit::runs(0)).rate_limit(RateLimit::starts(0));
    job.lock(JobLock::new("")).retry(Retry::attempts(0))
});

/// The keys that `read` makes this job of. Defaults are left out.
pub fn write(job: &Job) -> Keys {
    let terms = &job.terms;
    let mut keys = terms.schedule.keys();
    keys.append(&mut table(all(), terms));
    if let Some(event) = terms.event.as_ref().filter(|event| !event.when.is_empty()) {
        keys.insert("when".into(), json!(event.when));
    }
    if terms.event.is_some() || !terms.after.is_empty() {
        keys.remove("on_demand");
    }
    keys
}

fn table(keys: &[Key], terms: &Terms) -> Keys {
    let entry = |key: &Key| {
        let field = key.field.filter(|_| key.group != Group::Work)?;
        let has_keys = matches!(key.kind, Kind::Table | Kind::Lock);
        if !has_keys && (field.is_same)(terms, &DEFAULTS.terms) {
            return None;
        }
        let value = match (field.write)(terms) {
            Json::Null => return None,
            _ if has_keys => table(&key.keys, terms).into(),
            value => value,
        };
        Some((key.name.into(), value))
    };
    keys.iter().filter_map(entry).collect()
}
