//! A value as it was written, and reading it as what its key calls for. An error is the cause and the fix.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use serde_json::Value as Json;

use super::{fold, nearest, same_word};

type Result<T> = std::result::Result<T, String>;

/// From TOML, from JSON or from an attribute.
#[derive(Clone)]
pub struct Value {
    /// Its position, in whatever its source counts. Later positions are higher.
    pub at: usize,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    Text(String),
    /// A number, a boolean or a time.
    Bare {
        /// Just as it was typed.
        typed: String,
        json: std::result::Result<Json, &'static str>,
    },
    Null,
    List(Vec<Value>),
    Table(Vec<Entry>),
}

/// A key and its value.
#[derive(Clone)]
pub struct Entry {
    pub name: String,
    pub at: usize,
    pub value: Value,
}

impl Content {
    /// JSON's own spelling of a number or a boolean.
    pub fn bare(json: Json) -> Self {
        let (typed, json) = (json.to_string(), Ok(json));
        Self::Bare { typed, json }
    }
}

impl Value {
    /// Its positions count up from `next`.
    pub fn from_json(json: &Json, next: &mut usize) -> Self {
        let at = std::mem::replace(next, *next + 1);
        let content = match json {
            Json::Null => Content::Null,
            Json::String(text) => Content::Text(text.clone()),
            Json::Bool(_) | Json::Number(_) => Content::bare(json.clone()),
            Json::Array(items) => Content::List(
                items
                    .iter()
                    .map(|item| Self::from_json(item, next))
                    .collect(),
            ),
            Json::Object(table) => {
                let entry = |(name, value): (&String, &Json)| Entry {
                    name: name.clone(),
                    at: *next,
                    value: Self::from_json(value, next),
                };
                Content::Table(table.iter().map(entry).collect())
            }
        };
        Self { at, content }
    }

    /// The keys that lead to the position `at`, in what [`Self::from_json`] has made.
    pub fn path_to(&self, at: usize) -> Vec<&str> {
        let inner = match &self.content {
            Content::List(items) => {
                (items.iter().rfind(|item| item.at <= at)).map(|item| (None, item))
            }
            Content::Table(entries) => (entries.iter().rfind(|entry| entry.at <= at))
                .map(|entry| (Some(&*entry.name), &entry.value)),
            _ => None,
        };
        inner.map_or_else(Vec::new, |(name, inner)| {
            name.into_iter().chain(inner.path_to(at)).collect()
        })
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        let found = match &self.content {
            Content::Text(_) => "text",
            Content::Bare { json, .. } => match json {
                Ok(Json::Bool(_)) => "a boolean",
                Ok(Json::String(_)) => "a date or time",
                _ => "a number",
            },
            // A table's null is the same as no key, and so is never read.
            Content::Null => return Err("a list cannot hold null; remove it".into()),
            Content::List(_) => "an array",
            Content::Table(_) => "a table",
        };
        Err(format!("expected {what}, but this is {found}"))
    }

    /// A string, or any other single value just as it was typed: `PORT = 8080` means "8080".
    pub fn text(&self) -> Result<&str> {
        match &self.content {
            Content::Text(text) | Content::Bare { typed: text, .. } => Ok(text),
            _ => self.expected("text in quotes"),
        }
    }

    /// Text that can be given to a program as an argument or a variable.
    pub fn argument(&self) -> Result<String> {
        match self.text()? {
            text if text.contains('\0') => {
                Err("a program cannot be given a NUL character; remove it".into())
            }
            text => Ok(text.to_owned()),
        }
    }

    /// An argument that is not blank.
    pub fn word(&self) -> Result<String> {
        match self.argument()? {
            text if text.trim().is_empty() => Err("it is empty; fill it in".into()),
            text => Ok(text),
        }
    }

    pub fn duration(&self) -> Result<Duration> {
        crate::parse_duration(self.text()?).map_err(|error| error.to_string())
    }

    pub fn number<T: FromStr>(&self) -> Result<T> {
        let text = self.text()?.trim();
        let whole = text.strip_suffix(".0").unwrap_or(text).replace('_', "");
        whole
            .parse()
            .map_err(|_| format!("expected a small whole number, such as 10, but this is {text:?}"))
    }

    /// None unless it is a bare `true` or `false`.
    pub fn boolean(&self) -> Option<bool> {
        match &self.content {
            Content::Bare { json: Ok(json), .. } => json.as_bool(),
            _ => None,
        }
    }

    pub fn flag(&self) -> Result<bool> {
        match fold(self.text()?).as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err("write true or false".into()),
        }
    }

    /// In any letter case, and with `-`, `_` or neither between its parts.
    pub fn one_of<'w>(&self, words: &[&'w str]) -> Result<&'w str> {
        let text = self.text()?;
        let plain = fold(text);
        if let Some(word) = words.iter().find(|word| same_word(word, &plain)) {
            return Ok(word);
        }
        let lower = Vec::from_iter(words.iter().map(|word| word.to_lowercase()));
        let all = lower.join(", ");
        Err(match nearest(&plain, lower.iter().map(String::as_str)) {
            Some(word) => {
                format!("unknown value {text:?}; did you mean {word:?}? The choices are {all}")
            }
            None => format!("unknown value {text:?}; the choices are {all}"),
        })
    }

    /// What is paired with the chosen word.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let words = Vec::from_iter(choices.iter().map(|(word, _)| *word));
        let chosen = self.one_of(&words)?;
        Ok(choices[words.iter().take_while(|word| **word != chosen).count()].1)
    }

    pub fn array(&self) -> Option<&[Self]> {
        match &self.content {
            Content::List(items) => Some(items),
            _ => None,
        }
    }

    /// An array's items, or else the value itself.
    pub fn items(&self) -> std::slice::Iter<'_, Self> {
        self.array().unwrap_or(std::slice::from_ref(self)).iter()
    }

    /// The entries that have a value.
    pub fn table(&self) -> Result<impl Iterator<Item = &Entry> + Clone> {
        let Content::Table(entries) = &self.content else {
            return self.expected("a table, such as { NAME = \"value\" }");
        };
        Ok((entries.iter()).filter(|entry| !matches!(entry.value.content, Content::Null)))
    }

    /// A table's entries by key, so that the order they were written in makes no difference.
    pub fn entries<T>(
        &self,
        read: impl Fn(&str, &Self) -> Result<T>,
    ) -> Result<BTreeMap<String, T>> {
        self.table()?.map(|entry| entry.read(&read)).collect()
    }

    pub fn json(&self) -> Result<Json> {
        match &self.content {
            Content::Text(text) => Ok(text.as_str().into()),
            Content::Bare { json, .. } => Ok(json.clone()?),
            Content::Null => Ok(Json::Null),
            Content::List(items) => items.iter().map(Self::json).collect(),
            Content::Table(entries) => {
                let entry = |entry: &Entry| entry.read(|_, value| value.json());
                entries.iter().map(entry).collect()
            }
        }
    }
}

impl Entry {
    fn read<T>(&self, read: impl Fn(&str, &Value) -> Result<T>) -> Result<(String, T)> {
        let value = read(&self.name, &self.value);
        let value = value.map_err(|cause| format!("{:?}: {cause}", self.name))?;
        Ok((self.name.clone(), value))
    }
}
