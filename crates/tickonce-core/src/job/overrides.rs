//! The keys in which clients' edits stand in for a job's declaration. All other keys follow that.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Job, Terms, is_default};
use crate::Schedule;

// A schedule is three keys, since each of its parts is edited alone.
const SCHEDULE: &str = "schedule";
const TIMEZONE: (&str, &str) = ("timezone", "zone");
const INITIAL_DELAY: (&str, &str) = ("initial_delay", "initial_delay_ms");
const PAYLOAD: &str = "payload";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Override {
    /// From the top of the job down.
    path: Vec<String>,
    /// In a list of one, so that `null` is a value; `None` takes the key out.
    #[serde(default, skip_serializing_if = "is_default")]
    value: Option<[Value; 1]>,
    /// For a part of the payload: the handler that it was meant for.
    #[serde(default, skip_serializing_if = "is_default")]
    handler: Option<String>,
    /// Why it is left out of the job.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fault: Option<String>,
}

impl Override {
    /// Such as `timeout`, `retry.attempts` or `payload.env.MODE`.
    pub fn key(&self) -> String {
        self.path.join(".")
    }

    /// Whether it is `key`, or a part of that.
    pub(crate) fn is_within(&self, key: &str) -> bool {
        (self.key().strip_prefix(key)).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    /// Overrides of one group are valid or invalid together.
    fn group(&self) -> &str {
        match &*self.path[0] {
            key if key == TIMEZONE.0 => SCHEDULE,
            "handler" => PAYLOAD,
            key => key,
        }
    }
}

impl Job {
    /// What this stored job becomes when the overrides of `keys` end.
    #[doc(hidden)]
    pub fn after_reset(&self, declared: &Self, keys: &[String]) -> Self {
        let mut edits = match self.terms.edits.is_empty() {
            true => between(&declared.terms, &self.terms),
            false => self.terms.edits.clone(),
        };
        edits.retain(|edit| !keys.iter().any(|key| edit.is_within(key)));
        Self::from_terms(apply(&declared.terms, &mut edits))
    }
}

fn keys_of(terms: &Terms) -> Value {
    let mut keys = serde_json::to_value(terms.settings()).expect("a job's maps have text keys");
    for (key, stored) in [TIMEZONE, INITIAL_DELAY] {
        if let Some(value) = keys[SCHEDULE]
            .as_object_mut()
            .and_then(|all| all.remove(stored))
        {
            keys[key] = value;
        }
    }
    keys
}

/// The overrides that turn `from` into `to`.
pub(super) fn between(from: &Terms, to: &Terms) -> Vec<Override> {
    let mut found = Vec::new();
    let (old, new) = (keys_of(from), keys_of(to));
    compare(
        Some(&old),
        Some(&new),
        &mut Vec::new(),
        (from, to),
        &mut found,
    );
    // A schedule that has no zone needs none taken out.
    found.retain(|one| one.value.is_some() || one.path != [TIMEZONE.0] || takes_zone(&new));
    found
}

/// Whether the job with these keys is cron, or a rate of whole days that has a start.
fn takes_zone(keys: &Value) -> bool {
    let is_in_days =
        || Schedule::deserialize(&keys[SCHEDULE]).is_ok_and(|schedule| schedule.is_in_whole_days());
    keys[SCHEDULE].get("cron").is_some() || (keys.get("start").is_some() && is_in_days())
}

fn compare(
    old: Option<&Value>,
    new: Option<&Value>,
    path: &mut Vec<String>,
    (from, to): (&Terms, &Terms),
    found: &mut Vec<Override>,
) {
    if old == new {
        return;
    }
    let in_payload = path.first().is_some_and(|key| key == PAYLOAD);
    let empty = Map::new();
    let old_table = old.map_or(in_payload.then_some(&empty), Value::as_object);
    let has_parts = |(old, new): &(&Map<String, Value>, &Map<String, Value>)| match in_payload {
        // Tables with no key in common may be two variants of an enum, which must not be mixed.
        true => {
            from.handler == to.handler
                && !new.is_empty()
                && (old.is_empty() || old.keys().any(|key| new.contains_key(key)))
        }
        false => *path != [SCHEDULE],
    };
    let Some((old, new)) = old_table
        .zip(new.and_then(Value::as_object))
        .filter(has_parts)
    else {
        return found.push(Override {
            path: path.clone(),
            value: new.cloned().map(|value| [value]),
            handler: to.handler.clone().filter(|_| in_payload),
            fault: None,
        });
    };
    for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        path.push(key.clone());
        compare(old.get(key), new.get(key), path, (from, to), found);
        path.pop();
    }
}

/// The overrides of `declared` once a client has made `new` of `old`, which had `edits`.
///
/// Those that the client left alone stay, even if they are invalid or say what the declaration says.
pub(super) fn after_edit(
    declared: &Terms,
    (old, edits): (&Terms, Vec<Override>),
    new: &Terms,
) -> Vec<Override> {
    let (mut now, touched) = (between(declared, new), between(old, new));
    let paths: BTreeSet<&[String]> = now
        .iter()
        .chain(&touched)
        .map(|one| &one.path[..])
        .collect();
    let is_left_alone = |edit: &Override| {
        let path = &edit.path[..];
        (1..=path.len()).all(|length| !paths.contains(&path[..length]))
            && (paths.range(path..).next()).is_none_or(|next| !next.starts_with(path))
    };
    let mut kept: Vec<Override> = edits.into_iter().filter(is_left_alone).collect();
    now.append(&mut kept);
    now.sort_by(|a, b| a.path.cmp(&b.path));
    now
}

/// The settings of `declared` with as many of `edits` as go with it. The others get their `fault`.
pub(super) fn apply(declared: &Terms, edits: &mut [Override]) -> Terms {
    edits.iter_mut().for_each(|edit| edit.fault = None);
    if let Ok(terms) = merge(declared, edits.iter()) {
        return terms;
    }
    let mut left: BTreeSet<String> = edits.iter().map(|edit| edit.group().into()).collect();
    let mut terms = declared.settings();
    // One group may be valid only once another is in.
    loop {
        let before = left.len();
        for group in left.clone() {
            let is_tried = |edit: &&Override| edit.group() == group || !left.contains(edit.group());
            let merged = merge(declared, edits.iter().filter(is_tried));
            for edit in edits.iter_mut().filter(|edit| edit.group() == group) {
                edit.fault = merged.as_ref().err().cloned();
            }
            if let Ok(merged) = merged {
                terms = merged;
                left.remove(&group);
            }
        }
        if left.len() == before {
            return terms;
        }
    }
}

fn merge<'a>(
    declared: &Terms,
    edits: impl Iterator<Item = &'a Override> + Clone,
) -> Result<Terms, String> {
    let mut keys = keys_of(declared);
    edits.clone().try_for_each(|edit| set(&mut keys, edit))?;
    let handler = keys["handler"].as_str();
    if (edits.clone()).any(|edit| edit.path[0] == PAYLOAD && edit.handler.as_deref() != handler) {
        return Err("the job now runs another kind of work".into());
    }

    let mut take = |key: &str| keys.as_object_mut().and_then(|keys| keys.remove(key));
    let (zone, initial_delay) = (take(TIMEZONE.0), take(INITIAL_DELAY.0));
    let has_edited_zone = edits.clone().any(|edit| edit.path == [TIMEZONE.0]);
    match (keys[SCHEDULE].get("cron").is_some(), zone) {
        (_, Some(zone)) if takes_zone(&keys) => keys[SCHEDULE][TIMEZONE.1] = zone,
        (false, zone) if zone.is_none() || !has_edited_zone => {}
        _ => return Err("the job no longer has a cron schedule".into()),
    }
    if let Some(initial_delay) = initial_delay {
        keys[SCHEDULE][INITIAL_DELAY.1] = initial_delay;
    }
    let terms: Terms = serde_json::from_value(keys).map_err(|error| error.to_string())?;
    terms.validate().map_err(|error| error.to_string())?;
    Ok(terms)
}

fn set(keys: &mut Value, edit: &Override) -> Result<(), String> {
    let mut table = keys;
    for (depth, key) in edit.path.iter().enumerate() {
        let Some(entries) = table.as_object_mut() else {
            return Err(format!(
                "the declared `{}` is no longer a table",
                edit.path[..depth].join(".")
            ));
        };
        let is_last = depth + 1 == edit.path.len();
        match &edit.value {
            Some([value]) if is_last => drop(entries.insert(key.clone(), value.clone())),
            None if is_last => drop(entries.remove(key)),
            None if !entries.contains_key(key) => {}
            Some(_) if !entries.contains_key(key) && edit.path[0] != PAYLOAD => {
                return Err(format!("the job no longer has `{key}`"));
            }
            _ => {
                table = entries.entry(key).or_insert_with(|| Map::new().into());
                continue;
            }
        }
        break;
    }
    Ok(())
}
