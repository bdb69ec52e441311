//! Changing some of a job's keys.

use serde_json::Value;
use tickonce::Schedule;
use tickonce_core::keys::{Key, Kind, SCHEDULES, all, find, same_word};

use super::{Keys, work};

/// A JSON merge patch: tables are merged and null removes. A new kind of schedule or
/// of work displaces the old, and a key goes with the one that it qualified.
pub fn patch(keys: &Keys, changes: &Keys) -> Keys {
    let changes: Keys = (changes.iter())
        .map(|(key, value)| {
            (
                find(all(), key).map_or(&**key, |key| key.name).into(),
                value.clone(),
            )
        })
        .collect();
    let mut new = keys.clone();
    let gives = |key: &&str| (changes.get(*key)).is_some_and(|v| !v.is_null() && *v != false);

    let schedules = SCHEDULES.iter().copied().chain(["on_demand"]).collect();
    let twins = all().iter().filter_map(|key| match key.kind {
        Kind::JsonText(plain) => Some(vec![plain, key.name]),
        _ => None,
    });
    for rivals in [schedules, work::keys().collect()].into_iter().chain(twins) {
        if rivals.iter().any(gives) {
            new.retain(|key, _| !rivals.contains(&key.as_str()) || gives(&key.as_str()));
        }
    }
    if work::keys().any(|key| keys.contains_key(key) && !new.contains_key(key)) {
        new.remove("payload");
    }
    merge(&mut new, &changes);

    // A key may hang on one that comes after it, as `timezone` does on `start`.
    for key in all().iter().rev() {
        let is_orphan = |key: &Key, new: &Keys| applies(key, keys) && !applies(key, new);
        let change = changes.get(key.name);
        if change.is_none() && is_orphan(key, &new) {
            new.remove(key.name);
        }
        for inner in &key.keys {
            if change.is_none_or(|change| change.get(inner.name).is_none())
                && is_orphan(inner, &new)
                && let Some(Value::Object(table)) = new.get_mut(key.name)
            {
                table.remove(inner.name);
            }
        }
    }
    new
}

fn merge(table: &mut Keys, changes: &Keys) {
    for (key, change) in changes {
        match change {
            Value::Null => drop(table.remove(key)),
            Value::Object(changes) => {
                let (mut inner, was_there) = match table.get(key) {
                    Some(Value::Object(inner)) => (inner.clone(), true),
                    _ => (Keys::new(), false),
                };
                merge(&mut inner, changes);
                // Taking `ttl` from a job with no `lock` must not give it one.
                if was_there || changes.is_empty() || !inner.is_empty() {
                    table.insert(key.clone(), inner.into());
                }
            }
            _ => drop(table.insert(key.clone(), change.clone())),
        }
    }
}

/// Whether `key` has something to qualify in a job with these `keys`.
fn applies(key: &Key, keys: &Keys) -> bool {
    let text = |key: &str| keys.get(key).and_then(Value::as_str);
    let has_need = key.needs.is_none_or(|need| {
        need.any_of.iter().any(|name| match need.value {
            Some(wanted) => text(name).is_some_and(|value| same_word(value.trim(), wanted)),
            None => keys.contains_key(*name),
        })
    });
    // These go only with some values of the key that they need.
    has_need
        && match key.name {
            "dialect" => (text("dialect")
                .and_then(|name| name.parse().ok())
                .zip(text("cron")))
            .is_some_and(|(dialect, cron)| Schedule::cron_in(dialect, cron).is_ok()),
            "shell" => text("command").is_some(),
            "pass_env" => {
                let clean_env = keys.get("clean_env").map(|clean| *clean != false);
                work::command::is_clean(clean_env, keys.contains_key("user"))
            }
            _ => true,
        }
}
