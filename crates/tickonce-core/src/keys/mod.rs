//! A job's keys, as the jobs file, the API, the command line and the attribute spell them.
//!
//! `description` says what each key is. The rest follows from it: `read` makes a job
//! of a table of [`Value`]s from any source, and `write` gives its keys back.

mod calendar;
mod cron;
pub(crate) mod description;
mod fields;
mod options;
mod read;
mod report;
mod schedule;
mod setting;
#[cfg(test)]
mod tests;
mod value;
mod words;
mod write;

use std::sync::LazyLock;
use std::time::Duration;

use serde_json::Value as Json;

pub use crate::error::Fault;
use crate::job::Terms;
use crate::{Job, Result};
pub use calendar::read as read_calendar;
pub use description::{RECURRING, SCHEDULES, calendar_keys};
pub use fields::Fields;
pub use read::{read, set, valid};
pub use report::{MISTAKES_KEPT, Note, Report, WARNINGS_KEPT, cause, shorten};
use setting::Setting;
pub use value::{Content, Entry, Value};
pub use words::{fold, nearest, same_word};
pub use write::write;

/// A table of keys, as JSON.
pub type Keys = serde_json::Map<String, Json>;

/// All that is known about one key.
pub struct Key {
    pub name: &'static str,
    pub group: Group,
    pub kind: Kind,
    /// In Markdown.
    pub help: &'static str,
    /// Null if no value can stand for it.
    pub default: Json,
    /// What holds without the key, in words, if there is no `default`.
    pub otherwise: Option<&'static str>,
    pub example: Json,
    /// Its table must have it.
    pub is_required: bool,
    pub needs: Option<Need>,
    /// It decides what nodes execute, so an edit of it needs more rights.
    pub executes: bool,
    /// Its values are not shown.
    pub is_secret: bool,
    /// It is data for the job, which may be anything, so viewers do not see it.
    pub is_data: bool,
    /// The dashboard folds it away.
    pub is_rare: bool,
    /// The keys of its table, if it takes one.
    pub keys: Vec<Key>,
    field: Option<Field>,
}

/// What a key is about. Keys are written in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Group {
    Schedule,
    Triggers,
    /// What narrows or shifts a schedule's times.
    Calendar,
    /// What the job does. The jobs file reads these, since it knows the built-in handlers.
    Work,
    Policy,
    Placement,
    Lock,
    History,
}

/// What a key takes, and its limits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Flag,
    /// At least this long.
    Duration(Duration),
    /// A whole number from the one to the other.
    Number(i64, u64),
    Choice(&'static [&'static str]),
    Time,
    /// The name of such a thing.
    Name(&'static str),
    Names(&'static str),
    Text,
    /// Text in which spaces and line ends count.
    Lines,
    /// A list of texts.
    Texts,
    /// A table of texts.
    Pairs,
    /// A line for the shell, or a program and its arguments.
    Command,
    Json,
    /// JSON text, in place of the key of this name.
    JsonText(&'static str),
    Table,
    /// A table, a name, or a flag.
    Lock,
    /// A list of tables and names.
    Calendars,
}

/// The other keys of the job without which a key has no effect.
#[derive(Clone, Copy)]
pub struct Need {
    pub any_of: &'static [&'static str],
    /// The choice that it must have.
    pub value: Option<&'static str>,
    /// What to do, if there is better advice than to add one.
    fix: Option<&'static str>,
}

/// Gives a job the value of a key, by the builder's method of that name.
type Add = fn(Job, &Value, &Key) -> Result<Job, String>;

/// Where a job keeps a key's value.
#[derive(Clone, Copy)]
struct Field {
    /// None if it takes more than the value to read it.
    add: Option<Add>,
    write: fn(&Terms) -> Json,
    check: fn(&Terms, &Key) -> Result<()>,
    is_same: fn(&Terms, &Terms) -> bool,
}

/// A job's keys, in the order in which they are written.
pub fn all() -> &'static [Key] {
    static ALL: LazyLock<Vec<Key>> = LazyLock::new(|| {
        let mut keys = description::all();
        keys.sort_by_key(|key| key.group);
        keys
    });
    &ALL
}

/// The key that `written` is a spelling of.
pub fn find<'a>(keys: &'a [Key], written: &str) -> Option<&'a Key> {
    let plain = fold(written);
    keys.iter().find(|key| same_word(key.name, &plain))
}

/// The path of an unknown key of a job, if it belongs in one of the job's tables, as `retry.attempts` does.
pub fn nested(written: &str) -> Option<String> {
    let path = |table: &Key| {
        Some(format!(
            "{}.{}",
            table.name,
            find(&table.keys, written)?.name
        ))
    };
    let mut paths = all().iter().filter_map(path);
    paths.next().filter(|_| paths.next().is_none())
}

pub fn names(keys: &[Key]) -> Vec<&'static str> {
    keys.iter().map(|key| key.name).collect()
}

/// The key that takes the value of `name` as JSON text.
pub fn text_twin(name: &str) -> Option<&'static str> {
    let is_twin = |key: &&Key| matches!(key.kind, Kind::JsonText(of) if of == name);
    all().iter().find(is_twin).map(|key| key.name)
}

/// The first key that decides what is executed, and in which the jobs differ.
pub fn executed_difference(one: &Terms, other: &Terms) -> Option<&'static str> {
    let differs = |key: &&Key| key.field.is_some_and(|field| !(field.is_same)(one, other));
    let mut executed = all().iter().filter(|key| key.executes);
    executed.find(differs).map(|key| key.name)
}

/// Refuses a value that is past the limits of its key.
pub(crate) fn check(terms: &Terms) -> Result<()> {
    let check = |key: &Key| key.field.map_or(Ok(()), |field| (field.check)(terms, key));
    all().iter().try_for_each(check)
}

pub fn key(name: &'static str, group: Group, kind: Kind, help: &'static str) -> Key {
    Key {
        name,
        group,
        kind,
        help,
        default: Json::Null,
        otherwise: None,
        example: Json::Null,
        is_required: false,
        needs: None,
        executes: false,
        is_secret: false,
        is_data: false,
        is_rare: false,
        keys: Vec::new(),
        field: None,
    }
}

impl Key {
    pub fn default(self, default: impl Setting) -> Self {
        let default = default.write();
        Self { default, ..self }
    }

    fn otherwise(mut self, words: &'static str) -> Self {
        self.otherwise = Some(words);
        self
    }

    fn example(self, example: impl Into<Json>) -> Self {
        let example = example.into();
        Self { example, ..self }
    }

    pub fn required(mut self) -> Self {
        self.is_required = true;
        self
    }

    fn needs(mut self, any_of: &'static [&'static str]) -> Self {
        let (value, fix) = (None, None);
        self.needs = Some(Need { any_of, value, fix });
        self
    }

    /// Narrows [`Self::needs`].
    fn set_to(mut self, choice: &'static str) -> Self {
        (self.needs.iter_mut()).for_each(|need| need.value = Some(choice));
        self
    }

    /// What to do if it lacks what it [`Self::needs`].
    fn or_else(mut self, fix: &'static str) -> Self {
        self.needs.iter_mut().for_each(|need| need.fix = Some(fix));
        self
    }

    fn executes(mut self) -> Self {
        self.executes = true;
        self
    }

    fn secret(mut self) -> Self {
        self.is_secret = true;
        self
    }

    fn data(mut self) -> Self {
        self.is_data = true;
        self
    }

    fn rare(mut self) -> Self {
        self.is_rare = true;
        self
    }

    fn keys(self, keys: Vec<Key>) -> Self {
        Self { keys, ..self }
    }

    fn kept_in(mut self, field: Field) -> Self {
        self.field = Some(field);
        self
    }

    /// Its fixed values; none if it takes others.
    pub fn choices(&self) -> &'static [&'static str] {
        match self.kind {
            Kind::Choice(words) => words,
            _ => &[],
        }
    }
}

impl Need {
    /// What to say of a key that lacks it.
    fn complaint(&self) -> String {
        let names = Vec::from_iter(self.any_of.iter().map(|name| format!("`{name}`")));
        let (wanted, fix) = match (self.value, &names[..]) {
            (Some(value), _) => (format!("{} = {value:?}", self.any_of[0]), "that"),
            (None, [others @ .., last]) if !others.is_empty() => {
                (format!("{} or {last}", others.join(", ")), "one")
            }
            (None, _) => (names.concat(), "that"),
        };
        match self.fix {
            Some(fix) => format!("it has no effect without {wanted}; {fix}"),
            None => format!("it has no effect without {wanted}; add {fix}, or remove it"),
        }
    }
}
