//! The secrets in a crontab's variables and commands, which stay out of the jobs and the store.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::suspect;

/// Stands for a secret in the command that a served job has.
pub const KEPT: &str = "[kept-in-crontab]";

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

/// The command with [`KEPT`] for what seem to be secrets, if it has any.
pub(super) fn conceal(command: &str) -> Option<String> {
    Some(suspect::replace_in(&[command], KEPT).concat()).filter(|concealed| concealed != command)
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
