//! Writing a jobs file for people to read.

use serde_json::Value;
use toml_writer::{ToTomlKey, ToTomlValue};

use super::fields::{AS_JSON, fold};
use super::{Keys, calendar, http, job, lane, lock, policy, xxl_job};

/// A longer line is broken up, where TOML allows it.
const WIDTH: usize = 100;
/// Well within what TOML's parser takes.
const DEPTH: usize = 32;

#[derive(Default)]
pub struct Writer(String);

impl Writer {
    pub fn new() -> Self {
        Self::default()
    }

    /// A paragraph of its own. Every line of `text` is a comment, whatever it holds.
    pub fn comment(&mut self, text: &str) {
        self.paragraph();
        self.comment_lines(text);
    }

    /// `[section.name]`, or `[section]` if the name is empty, with `comments` above it.
    pub fn table(&mut self, section: &str, name: &str, keys: &Keys, comments: &[String]) {
        self.paragraph();
        comments.iter().for_each(|text| self.comment_lines(text));
        self.0 += &match name {
            "" => format!("[{section}]\n"),
            name => format!("[{section}.{}]\n", name.to_toml_key()),
        };
        for (key, value) in ordered(&for_toml(keys), Some(section)) {
            self.entry(&key.to_toml_key(), value, Some(key));
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn finish(self) -> String {
        self.0
    }

    fn paragraph(&mut self) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
    }

    fn comment_lines(&mut self, text: &str) {
        for line in text.lines() {
            self.0 += if line.is_empty() { "#" } else { "# " };
            self.0 += &printable(line);
            self.0.push('\n');
        }
    }

    fn entry(&mut self, path: &str, value: &Value, within: Option<&str>) {
        let line = format!("{path} = {}\n", inline(value, within));
        match value {
            Value::Null => {}
            Value::Object(table) if line.len() > WIDTH && table.values().any(|v| !v.is_null()) => {
                for (key, value) in ordered(table, within) {
                    self.entry(&format!("{path}.{}", key.to_toml_key()), value, None);
                }
            }
            Value::Array(items) if line.len() > WIDTH => {
                self.0 += &format!("{path} = [\n");
                for item in items.iter().filter(|item| !item.is_null()) {
                    self.0 += &format!("    {},\n", inline(item, within));
                }
                self.0 += "]\n";
            }
            _ => self.0 += &line,
        }
    }
}

/// The keys of an object that have a value.
pub fn table(object: Value) -> Keys {
    let Value::Object(mut keys) = object else {
        return Keys::new();
    };
    keys.retain(|_, value| !value.is_null());
    keys
}

/// Spells out the characters that would move a terminal's cursor or reorder its text.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// A job's keys in the file's order, each with its value on one line, to be read and not parsed.
pub fn lines(keys: &Keys) -> Vec<(&str, String)> {
    let line = |key: &str, value: &Value| match value {
        Value::String(text) => text.clone(),
        _ if fits(value, DEPTH) => inline(value, Some(key)),
        _ => value.to_string(),
    };
    let entries = ordered(keys, Some("jobs")).into_iter();
    entries
        .map(|(key, value)| (key.as_str(), line(key, value)))
        .collect()
}

/// Moves a payload or condition that TOML cannot hold to its twin, as JSON text.
pub(super) fn for_toml(keys: &Keys) -> Keys {
    let entry = |(key, value): (&String, &Value)| {
        let twin = AS_JSON.iter().find(|(plain, _)| *plain == fold(key));
        match twin.filter(|(_, twin)| !keys.contains_key(*twin) && !fits(value, DEPTH)) {
            Some((_, twin)) => (twin.to_string(), value.to_string().into()),
            None => (key.clone(), value.clone()),
        }
    };
    let given = keys.iter().filter(|(_, value)| !value.is_null());
    given.map(entry).collect()
}

fn fits(value: &Value, depth: usize) -> bool {
    match value {
        Value::Null => false,
        Value::Number(number) => number.is_i64() || number.is_f64(),
        Value::Array(items) => depth > 0 && items.iter().all(|item| fits(item, depth - 1)),
        Value::Object(table) => depth > 0 && table.values().all(|item| fits(item, depth - 1)),
        Value::Bool(_) | Value::String(_) => true,
    }
}

/// `within` is the key that holds the value. Nulls are left out.
pub(super) fn inline(value: &Value, within: Option<&str>) -> String {
    match value {
        Value::String(text) => text.to_toml_value(),
        Value::Number(number) if !fits(value, 0) => number.to_string().to_toml_value(),
        Value::Array(items) => {
            let items = items.iter().filter(|item| !item.is_null());
            let items: Vec<_> = items.map(|item| inline(item, within)).collect();
            format!("[{}]", items.join(", "))
        }
        Value::Object(table) => {
            let entry = |(key, value): (&String, &Value)| {
                format!("{} = {}", key.to_toml_key(), inline(value, None))
            };
            let entries: Vec<_> = ordered(table, within).into_iter().map(entry).collect();
            match entries.is_empty() {
                true => "{}".into(),
                false => format!("{{ {} }}", entries.join(", ")),
            }
        }
        _ => value.to_string(),
    }
}

fn ordered<'a>(table: &'a Keys, within: Option<&str>) -> Vec<(&'a String, &'a Value)> {
    let order: &[&str] = match within.unwrap_or_default() {
        "jobs" => job::KEYS,
        "lanes" => &lane::KEYS,
        "calendars" | "except" => &calendar::INLINE_KEYS,
        "http" => &http::KEYS,
        "xxl_job" => &xxl_job::KEYS,
        "lock" => &lock::KEYS,
        "retry" => &policy::RETRY_KEYS,
        _ => &[],
    };
    let mut entries: Vec<_> = table.iter().filter(|(_, value)| !value.is_null()).collect();
    let rank = |key: &str| order.iter().position(|known| *known == key);
    entries.sort_by_key(|(key, _)| rank(key).unwrap_or(order.len()));
    entries
}
