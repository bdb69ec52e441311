//! `[defaults]`: keys that each job of a file has unless it says otherwise.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value as Json;
use tickonce_core::keys::{
    self, Content, Entry, Fields, Key, Kind, Report, SCHEDULES, Value, fold, same_word,
};

use tickonce_core::time::Written;

use super::Keys;
use crate::work::command::is_clean;

/// The key with which a job does without some defaults, or all.
pub(super) const OPT_OUT: &str = "no_defaults";
/// With the schedules, the keys that make a job the one that it is.
const OWN_KEYS: [&str; 10] = [
    "on_demand",
    "after",
    "event",
    "when",
    "when_json",
    "command",
    "handler",
    "payload",
    "payload_json",
    "renamed_from",
];
/// Defaults for these only fill in a job's own table.
const WORK_TABLES: [&str; 2] = ["http", "xxl_job"];
/// They are read again for each job.
const MOST_BYTES: usize = 32 << 10;

pub(super) fn can_be_default(key: &Key) -> bool {
    !OWN_KEYS.contains(&key.name) && !SCHEDULES.contains(&key.name)
}

#[derive(Clone, Default)]
pub(super) struct Defaults {
    entries: Vec<Entry>,
    /// Of all that is in them.
    places: HashSet<usize>,
}

fn find<'a>(entries: &'a [Entry], key: &str) -> Option<&'a Entry> {
    entries
        .iter()
        .find(|entry| same_word(key, &fold(&entry.name)))
}

/// Notes the places in `value`, and gives its size.
fn survey(value: &Value, places: &mut HashSet<usize>) -> usize {
    places.insert(value.at);
    8 + match &value.content {
        Content::Text(text) | Content::Bare { typed: text, .. } => text.len(),
        Content::Null => 0,
        Content::List(items) => items.iter().map(|item| survey(item, places)).sum(),
        Content::Table(entries) => {
            places.extend(entries.iter().map(|entry| entry.at));
            entries
                .iter()
                .map(|entry| entry.name.len() + survey(&entry.value, places))
                .sum()
        }
    }
}

/// A lock's name, or `true`, as the table that it stands for.
fn as_table(value: &Value, key: &Key) -> Value {
    let entries = match (key.kind, &value.content, value.boolean()) {
        (Kind::Lock, _, Some(true)) => Vec::new(),
        (Kind::Lock, Content::Text(_) | Content::Bare { .. }, None) => vec![Entry {
            name: "name".into(),
            at: value.at,
            value: value.clone(),
        }],
        _ => return value.clone(),
    };
    Value {
        at: value.at,
        content: Content::Table(entries),
    }
}

/// Adds to `own` what only `default` has, if both are tables whose keys stand alone.
fn fill(own: &mut Value, default: &Value, key: &Key, applies: &impl Fn(&Key) -> bool) {
    let default = &as_table(default, key);
    *own = as_table(own, key);
    let (Content::Table(own), Content::Table(defaults), Kind::Table | Kind::Lock | Kind::Pairs) =
        (&mut own.content, &default.content, key.kind)
    else {
        return;
    };
    for default in defaults {
        let inner = keys::find(&key.keys, &default.name);
        let is_same = |entry: &&mut Entry| match inner {
            Some(inner) => same_word(inner.name, &fold(&entry.name)),
            None if key.name == "headers" => entry.name.eq_ignore_ascii_case(&default.name),
            None => entry.name == default.name,
        };
        match (own.iter_mut().find(is_same), inner) {
            (Some(own), Some(inner)) => fill(&mut own.value, &default.value, inner, applies),
            (None, _) if inner.is_none_or(applies) => own.push(default.clone()),
            _ => {}
        }
    }
}

/// Whether the key would have an effect in a job with these entries.
fn applies(key: &Key, job: &[Entry]) -> bool {
    let value = |name| find(job, name).map(|entry| &entry.value);
    let is_needed = key.needs.is_none_or(|need| {
        let is_chosen = |given: &Value| {
            need.value
                .is_none_or(|choice| given.one_of(&[choice]).is_ok())
        };
        need.any_of
            .iter()
            .filter_map(|name| value(name))
            .any(is_chosen)
    });
    is_needed
        && match key.name {
            // It would make a rate of whole days keep its local time.
            "timezone" if value("every").is_some() => {
                ["start", "end"].into_iter().filter_map(value).any(|time| {
                    time.text()
                        .and_then(|text| Written::parse(text)?.resolve(None))
                        .is_err()
                })
            }
            "shell" => value("command").is_some_and(|command| command.array().is_none()),
            "pass_env" => is_clean(
                value("clean_env").and_then(|clean| clean.flag().ok()),
                value("user").is_some(),
            ),
            name => !WORK_TABLES.contains(&name) || value(name).is_some(),
        }
}

impl Defaults {
    /// Those of a file's `[defaults]`, over the folder's. Their values are checked with each job that takes them.
    pub(super) fn read(sections: &mut Fields<'_, '_>, of_folder: &Self) -> Self {
        let mut own = Self {
            entries: Vec::new(),
            places: of_folder.places.clone(),
        };
        if let Some(mut table) = sections.table(
            "defaults",
            &keys::names(keys::all()),
            "[defaults] with timeout = \"1h\" below it",
        ) {
            for key in keys::all().iter().filter(|key| !can_be_default(key)) {
                table.refuse(
                    key.name,
                    "each job has its own; move it under the job's heading",
                );
            }
            for key in keys::all().iter().filter(|key| can_be_default(key)) {
                if let Some((at, value)) = table.place(key.name).zip(table.value(key.name)) {
                    own.places.insert(at);
                    own.entries.push(Entry {
                        name: key.name.into(),
                        at,
                        value: value.clone(),
                    });
                }
            }
            if own
                .entries
                .iter()
                .map(|entry| survey(&entry.value, &mut own.places))
                .sum::<usize>()
                > MOST_BYTES
            {
                table.refuse_table(format_args!(
                    "they are larger than {} KiB; move the bulk to a file",
                    MOST_BYTES >> 10
                ));
                own.entries.clear();
            }
        }
        for default in &of_folder.entries {
            match (
                own.entries.iter_mut().find(|own| own.name == default.name),
                keys::find(keys::all(), &default.name),
            ) {
                (Some(own), Some(key)) => fill(&mut own.value, &default.value, key, &|_| true),
                _ => own.entries.push(default.clone()),
            }
        }
        own
    }

    /// Whether something at this place is one of them.
    pub(super) fn hold(&self, at: usize) -> bool {
        self.places.contains(&at)
    }

    /// The job with the defaults that it takes; `None` if that is as it stands.
    pub(super) fn apply(&self, job: &Entry, report: &mut Report) -> Option<Entry> {
        let Content::Table(own) = &job.value.content else {
            return None;
        };
        let opt_out = find(own, OPT_OUT);
        if self.entries.is_empty() && opt_out.is_none() {
            return None;
        }
        report.about(format!("job {:?}: ", job.name));
        let left_out = opt_out.map_or_else(Vec::new, |entry| left_out(entry, report));
        let mut entries = Vec::from_iter(
            own.iter()
                .filter(|entry| Some(entry.at) != opt_out.map(|it| it.at))
                .cloned(),
        );
        let keyed = self
            .entries
            .iter()
            .filter_map(|entry| Some((keys::find(keys::all(), &entry.name)?, entry)));
        let mut waiting = Vec::from_iter(keyed.filter(|(key, _)| !left_out.contains(&key.name)));
        // One default can be what another needs.
        while let Some(next) = waiting.iter().position(|(key, _)| applies(key, &entries)) {
            let (key, default) = waiting.remove(next);
            let at = entries
                .iter()
                .position(|entry| same_word(key.name, &fold(&entry.name)));
            let mut entry = at.map_or_else(|| default.clone(), |at| entries.remove(at));
            if let (None, Content::Table(inner)) = (at, &mut entry.value.content)
                && key.kind != Kind::Calendars
            {
                inner.clear();
            }
            fill(&mut entry.value, &default.value, key, &|inner| {
                inner.needs.is_none() || applies(inner, &entries)
            });
            entries.push(entry);
        }
        let value = Value {
            at: job.value.at,
            content: Content::Table(entries),
        };
        Some(Entry {
            name: job.name.clone(),
            at: job.at,
            value,
        })
    }
}

fn left_out(opt_out: &Entry, report: &mut Report) -> Vec<&'static str> {
    let all = Vec::from_iter(
        keys::all()
            .iter()
            .filter(|key| can_be_default(key))
            .map(|key| key.name),
    );
    match opt_out.value.flag() {
        Ok(true) => all,
        Ok(false) => Vec::new(),
        Err(_) => {
            let read = |item: &Value| {
                item.one_of(&all)
                    .map_err(|cause| report.mistake_in(Some(OPT_OUT), (item.at, item.at), cause))
                    .ok()
            };
            opt_out.value.items().filter_map(read).collect()
        }
    }
}

/// Whether a job's own value leaves nothing of the default.
fn covers(own: Option<&Json>, default: &Json) -> bool {
    own.is_some_and(|own| {
        default
            .as_object()
            .into_iter()
            .flatten()
            .all(|(name, _)| own.get(name).is_some())
    })
}

/// Takes out of `jobs` each value that most of them have, and gives those as their defaults.
pub(super) fn hoist(jobs: &mut [&mut Keys]) -> Keys {
    let mut defaults = Keys::new();
    let is_plain = |key: &&Key| key.kind != Kind::Lock && !WORK_TABLES.contains(&key.name);
    for key in keys::all()
        .iter()
        .filter(|key| can_be_default(key))
        .filter(is_plain)
    {
        let mut counts = BTreeMap::<String, (usize, &Json)>::new();
        for value in jobs.iter().filter_map(|job| job.get(key.name)) {
            counts.entry(value.to_string()).or_insert((0, value)).0 += 1;
        }
        // Each job that must do without it needs a line to say so.
        let is_worth_it = |(count, common): &(usize, &Json)| {
            *count
                > 1 + jobs
                    .iter()
                    .filter(|job| !covers(job.get(key.name), common))
                    .count()
        };
        let Some((_, common)) = counts
            .into_values()
            .max_by_key(|(count, _)| *count)
            .filter(is_worth_it)
        else {
            continue;
        };
        let common = common.clone();
        if 4 * (Json::from(defaults.clone()).to_string().len() + common.to_string().len())
            > MOST_BYTES
        {
            continue;
        }
        for job in jobs.iter_mut() {
            match (job.get_mut(key.name), &common) {
                (Some(own), _) if *own == common => drop(job.remove(key.name)),
                (own, _) if !covers(own.as_deref(), &common) => {
                    let left_out = job
                        .entry(OPT_OUT)
                        .or_insert(Json::Array(Vec::new()))
                        .as_array_mut();
                    left_out
                        .into_iter()
                        .for_each(|left_out| left_out.push(key.name.into()));
                }
                (Some(Json::Object(own)), Json::Object(common)) => {
                    own.retain(|name, value| common.get(name) != Some(value))
                }
                _ => {}
            }
        }
        defaults.insert(key.name.into(), common);
    }
    defaults
}
