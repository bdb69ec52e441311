//! The keys that say which variables a command gets: `env`, `clean_env` and `pass_env`.

use std::collections::{BTreeMap, BTreeSet};

use tickonce_core::keys::{Fault, Fields, Value};

use super::alert;
use crate::work::command::{is_clean, is_reserved};
use crate::work::variables::{ORDINARY, WITHHELD};
use crate::work::xxl_job::Settings;

pub(super) struct Environment {
    pub(super) env: BTreeMap<String, String>,
    pub(super) clean_env: Option<bool>,
    pub(super) pass_env: BTreeSet<String>,
}

/// The variables that a node with these tables reads for itself, and keeps from commands.
pub(super) fn secrets<'a>(
    alerts: impl Iterator<Item = &'a alert::Spec>,
    xxl_job: Option<&Settings>,
) -> BTreeSet<String> {
    let mut names: BTreeSet<_> = alerts.flat_map(alert::Spec::variables).collect();
    if let Some(Settings { token, apps, .. }) = xxl_job {
        names.insert(token.clone());
        names.extend(apps.values().filter_map(|app| app.token.clone()));
    }
    names.retain(|name| !ORDINARY.contains(&name.as_str()));
    names
}

pub(super) fn read(fields: &mut Fields<'_, '_>, secrets: &BTreeSet<String>) -> Environment {
    let env = fields.get("env", |env| env.entries(variable));
    let env = env.unwrap_or_default();
    let clean_env = fields.get("clean_env", Value::flag);
    let has_user = fields.is_meant("user");
    let pass_env = fields.list("pass_env", |name| passed(name, &env, secrets));

    let unreadable = clean_env.is_none() && fields.is_meant("clean_env");
    if fields
        .value("pass_env")
        .is_some_and(|names| names.items().len() == 0)
    {
        fields.refuse("pass_env", "it is empty; name a variable, or remove it");
    } else if !is_clean(clean_env, has_user) && !unreadable {
        fields.refuse(
            "pass_env",
            Fault::new("needs_clean_env", "it has no effect, since the command gets all of the node's variables; write clean_env = true, or remove it"),
        );
    }
    Environment {
        env,
        // Without a user, `false` is the default, and so the same job as without the key.
        clean_env: clean_env.filter(|clean| *clean || has_user),
        pass_env: pass_env.into_iter().collect(),
    }
}

fn variable(name: &str, value: &Value) -> Result<String, String> {
    if name.is_empty() || name.contains(['=', '\0']) {
        Err("a variable's name cannot be empty or hold `=` or NUL; rename it".into())
    } else if is_reserved(name) {
        Err("tickonce sets this variable for each run; choose another name".into())
    } else {
        value.argument()
    }
}

/// What is not a name is not repeated, since it may be `NAME=secret`.
fn passed(
    name: &Value,
    env: &BTreeMap<String, String>,
    secrets: &BTreeSet<String>,
) -> Result<String, String> {
    let name = name.text()?.trim();
    let is_plain = |c: char| c.is_alphanumeric() || "_.-".contains(c);
    if name.is_empty() || !name.chars().all(is_plain) {
        return Err("give each variable's whole name alone, with no `$`, `*` or value, as in [\"PGHOST\", \"PGUSER\"]".into());
    }
    let fault = if is_reserved(name) {
        "is set by tickonce for each run; remove it"
    } else if WITHHELD.contains(&name) || secrets.contains(name) {
        "is one of the node's own secrets, which no command gets; give the command a variable of its own"
    } else if env.contains_key(name) {
        "is in `env` too, which replaces the node's value; keep one"
    } else {
        return Ok(name.into());
    };
    Err(format!("{name} {fault}"))
}
