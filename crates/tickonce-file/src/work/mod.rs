//! What a job of the file does: the payloads of the binary's handlers.

pub mod command;
pub mod http;
pub mod variables;
pub mod xxl_job;

use tickonce_core::keys::{self, Key};

/// Each built-in kind of work: its key, and its handler. The handler's payload is
/// a table of the file's own keys, this one among them.
const KINDS: &[(&str, &str)] = &[
    ("command", command::HANDLER),
    ("http", http::HANDLER),
    ("xxl_job", xxl_job::HANDLER),
];

/// The keys that qualify only `command`.
pub(crate) fn command_keys() -> impl Iterator<Item = &'static str> {
    let qualifies = |key: &&Key| key.needs.is_some_and(|need| need.any_of == ["command"]);
    keys::all().iter().filter(qualifies).map(|key| key.name)
}

/// The description of the keys in a job's table `name`.
pub(crate) fn keys_of(name: &str) -> &'static [Key] {
    keys::find(keys::all(), name).map_or(&[], |key| &key.keys)
}

/// The choices of `key` in a job's table `name`.
pub(crate) fn choices_of(name: &str, key: &str) -> &'static [&'static str] {
    keys::find(keys_of(name), key).map_or(&[], Key::choices)
}

/// The keys of which a job has one, unless it is declared with a closure.
pub fn keys() -> impl Iterator<Item = &'static str> {
    KINDS.iter().map(|(key, _)| *key).chain(["handler"])
}

/// The key that stands for a built-in handler.
pub fn key_of(handler: &str) -> Option<&'static str> {
    let kind = KINDS.iter().find(|(_, name)| *name == handler);
    kind.map(|(key, _)| *key)
}
