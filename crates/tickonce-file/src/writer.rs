//! Writing a jobs file for people to read.

use serde_json::Value;
use tickonce_core::keys::{self, Key, fold, text_twin};
use toml_writer::{ToTomlKey, ToTomlValue};

use super::{Keys, lane};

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
        let known = match section {
            "lanes" => &lane::keys(),
            "calendars" => &keys::calendar_keys(),
            "jobs" | "defaults" => keys::all(),
            _ => &[],
        };
        for (key, value, inner) in ordered(&for_toml(keys), known) {
            self.entry(&key.to_toml_key(), value, inner);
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

    fn entry(&mut self, path: &str, value: &Value, known: &[Key]) {
        let line = format!("{path} = {}\n", inline(value, known));
        match value {
            Value::Null => {}
            Value::Object(table) if line.len() > WIDTH && table.values().any(|v| !v.is_null()) => {
                for (key, value, inner) in ordered(table, known) {
                    self.entry(&format!("{path}.{}", key.to_toml_key()), value, inner);
                }
            }
            Value::Array(items) if line.len() > WIDTH => {
                self.0 += &format!("{path} = [\n");
                for item in items.iter().filter(|item| !item.is_null()) {
                    self.0 += &format!("    {},\n", inline(item, known));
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
    let line = |value: &Value, known| match value {
        Value::String(text) => text.clone(),
        _ if fits(value, DEPTH) => inline(value, known),
        _ => value.to_string(),
    };
    let entries = ordered(keys, keys::all()).into_iter();
    entries
        .map(|(key, value, inner)| (key.as_str(), line(value, inner)))
        .collect()
}

/// Moves a payload or condition that TOML cannot hold to its twin, as JSON text.
pub(super) fn for_toml(keys: &Keys) -> Keys {
    let entry = |(key, value): (&String, &Value)| match text_twin(&fold(key))
        .filter(|twin| !keys.contains_key(*twin) && !fits(value, DEPTH))
    {
        Some(twin) => (twin.into(), value.to_string().into()),
        None => (key.clone(), value.clone()),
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

/// The keys of a table in it are in the order of those that are `known`. Nulls are left out.
fn inline(value: &Value, known: &[Key]) -> String {
    match value {
        Value::String(text) => text.to_toml_value(),
        Value::Number(number) if !fits(value, 0) => number.to_string().to_toml_value(),
        Value::Array(items) => {
            let items = items.iter().filter(|item| !item.is_null());
            let items: Vec<_> = items.map(|item| inline(item, known)).collect();
            format!("[{}]", items.join(", "))
        }
        Value::Object(table) => {
            let entry = |(key, value, inner): (&String, _, _)| {
                format!("{} = {}", key.to_toml_key(), inline(value, inner))
            };
            let entries: Vec<_> = ordered(table, known).into_iter().map(entry).collect();
            match entries.is_empty() {
                true => "{}".into(),
                false => format!("{{ {} }}", entries.join(", ")),
            }
        }
        _ => value.to_string(),
    }
}

/// The entries that have a value, each with what is known of its own keys.
fn ordered<'a>(table: &'a Keys, known: &'a [Key]) -> Vec<(&'a String, &'a Value, &'a [Key])> {
    let rank = |name: &str| known.iter().take_while(|key| key.name != name).count();
    let inner = |name| known.get(rank(name)).map_or(&[][..], |key| &key.keys);
    let given = table.iter().filter(|(_, value)| !value.is_null());
    let mut entries = Vec::from_iter(given.map(|(name, value)| (name, value, inner(name))));
    entries.sort_by_key(|(name, ..)| rank(name));
    entries
}
