//! The secrets in a crontab's variables and commands, which stay out of the jobs and the store.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::shell::first_word;
use crate::credentials_in;

/// Stands for a secret in the command that a served job has.
pub const KEPT: &str = "[kept-in-crontab]";

/// A word of a secret's name ends in one of these.
#[rustfmt::skip]
const ENDINGS: [&str; 12] = [
    "PASSWORD", "PASSWD", "PASSPHRASE", "PASS", "PWD", "SECRET", "TOKEN", "KEY", "CREDENTIALS",
    "AUTH", "AUTHORIZATION", "WEBHOOK",
];
const NO_SECRETS: [&str; 4] = ["PWD", "OLDPWD", "BYPASS", "COMPASS"];
/// A name that ends in one of these words says where a secret is, or whose.
#[rustfmt::skip]
const POINTERS: [&str; 10] = [
    "FILE", "PATH", "DIR", "SOCK", "COMMAND", "ID", "USER", "NAME", "TYPE", "METHOD",
];
const POSIX_SHELLS: [&str; 7] = ["sh", "ash", "bash", "dash", "ksh", "mksh", "zsh"];

/// The values that a served crontab's jobs are without. It has no `Debug`.
#[derive(Default)]
pub struct Secrets {
    by_job: HashMap<String, BTreeMap<String, String>>,
    first_values: HashMap<String, String>,
    /// The variables that have one value for some jobs and another for others.
    varying: BTreeSet<String>,
    /// The variables that a node never passes on from its own.
    withheld: BTreeSet<String>,
    /// By job: the command with its secrets concealed, and as it is written.
    commands: HashMap<String, (String, String)>,
}

impl Secrets {
    /// Gives the variables that have now been found to vary.
    pub(super) fn add(&mut self, job: &str, values: &BTreeMap<String, String>) -> Vec<String> {
        let mut varying = Vec::new();
        for (name, value) in values {
            let first = self.first_values.entry(name.clone());
            if first.or_insert_with(|| value.clone()) != value && self.varying.insert(name.clone())
            {
                varying.push(name.clone());
            }
        }
        if !values.is_empty() {
            self.by_job.insert(job.into(), values.clone());
        }
        varying
    }

    pub(super) fn note_withheld(&mut self, name: &str) {
        self.withheld.insert(name.into());
    }

    pub(super) fn add_command(&mut self, job: &str, concealed: String, written: String) {
        self.commands.insert(job.into(), (concealed, written));
    }

    /// The command as it is written, if the job's is still the `concealed` form of it.
    pub fn command(&self, job: &str, concealed: &str) -> Option<&str> {
        let (known, written) = self.commands.get(job)?;
        (known == concealed).then_some(written)
    }

    /// Whether the crontab has a secret variable for this job.
    pub fn covers(&self, job: &str) -> bool {
        self.by_job.contains_key(job)
    }

    /// What the job's command needs beside the node's variables. One value on the node cannot
    /// stand for several in the crontab.
    pub fn of(&self, job: &str, node_has: impl Fn(&str) -> bool) -> Vec<(String, String)> {
        let values = self.by_job.get(job).into_iter().flatten();
        let needed = values.filter(|(name, _)| {
            self.varying.contains(*name) || self.withheld.contains(*name) || !node_has(name)
        });
        (needed.map(|(name, value)| (name.clone(), value.clone()))).collect()
    }
}

pub(super) fn is_secret(name: &str, value: &str) -> bool {
    let is_path = value.starts_with(['/', '~']) && value.contains('.');
    credentials_in(value).next().is_some()
        || (names_a_secret(name) && !value.is_empty() && !is_path)
}

/// The command with [`KEPT`] for its URLs' credentials and for the values of secret names, if it has any.
pub(super) fn conceal(command: &str) -> Option<String> {
    let mut is_hidden = vec![false; command.len()];
    // What the shell expands only says where the secret is.
    let is_literal = |text: &str| !text.trim_start_matches('"').starts_with(['$', '`']);
    for part in credentials_in(command) {
        if is_literal(part.split_once(':').map_or(part, |(_, password)| password)) {
            let at = part.as_ptr().addr() - command.as_ptr().addr();
            is_hidden[at..at + part.len()].fill(true);
        }
    }
    let mut rest = command;
    while let Some((before, after)) = rest.split_once('=') {
        let name = before.rsplit(|c: char| !c.is_alphanumeric() && !"_-.".contains(c));
        let name = name.into_iter().next().unwrap_or_default();
        let value = if names_a_secret(name) {
            first_word(after)
        } else {
            ""
        };
        if is_literal(value) && is_secret(name, value.trim_matches(['"', '\''])) {
            let at = command.len() - after.len();
            is_hidden[at..at + value.len()].fill(true);
        }
        rest = &after[value.len()..];
    }
    let mut concealed = String::new();
    for (at, c) in command.char_indices() {
        if !is_hidden[at] {
            concealed.push(c);
        } else if at == 0 || !is_hidden[at - 1] {
            concealed.push_str(KEPT);
        }
    }
    is_hidden.contains(&true).then_some(concealed)
}

/// The command, made to fail at once on a node that lacks one of these variables. It is for a job
/// that inherits all the node's variables, and so has no `pass_env` to check for them.
pub(super) fn requiring(names: &[&String], shell: Option<&str>, command: String) -> String {
    let program = shell.and_then(|shell| shell.rsplit('/').next());
    if !POSIX_SHELLS.contains(&program.unwrap_or("sh")) {
        return command;
    }
    let is_shell_name = |name: &str| {
        !name.starts_with(|c: char| c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let names = names.iter().filter(|name| is_shell_name(name));
    let checks = names.map(|name| format!(": \"${{{name}?is not set on this node}}\"; "));
    checks.chain([command]).collect()
}

/// For a variable, an option or a URL's parameter.
pub(super) fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let words = || {
        name.split(|c: char| !c.is_ascii_alphabetic())
            .filter(|word| !word.is_empty())
    };
    let is_secret = |word: &str| ENDINGS.iter().any(|ending| word.ends_with(ending));
    let is_harmless = |word: &str| NO_SECRETS.contains(&word) && (word != "PWD" || name == word);
    words().any(|word| is_secret(word) && !is_harmless(word))
        && words()
            .next_back()
            .is_some_and(|last| !POINTERS.contains(&last))
}
