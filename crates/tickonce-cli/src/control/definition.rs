//! Jobs from flags or from a file. Flags become the jobs file's keys, so that one parser checks both.

use std::path::Path;

use jiff::Timestamp;
use serde_json::{Value, json};
use tickonce::Job;
use tickonce_file::{Finding, Keys, Mistakes, Needs};

use crate::failure::Failure;
use crate::text;

#[derive(clap::Args)]
#[group(id = "keys", conflicts_with = "file")]
pub(super) struct KeyFlags {
    /// The program and its arguments, run with no shell
    #[arg(last = true)]
    command: Vec<String>,
    /// Any key of the jobs file, such as timeout=15m or env.MODE=full; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Fire by a cron expression
    #[arg(long, value_name = "EXPR", help_heading = "Schedule")]
    cron: Option<String>,
    /// Fire at a fixed rate
    #[arg(long, value_name = "DUR", help_heading = "Schedule")]
    every: Option<String>,
    /// Fire this long after each run ends
    #[arg(long, value_name = "DUR", help_heading = "Schedule")]
    delay: Option<String>,
    /// Fire once, at this time
    #[arg(long, value_name = "TIME", help_heading = "Schedule")]
    at: Option<String>,
    /// Fire once, this long from now
    #[arg(long, value_name = "DUR", help_heading = "Schedule")]
    once_after: Option<String>,
    /// Fire for each event of this topic
    #[arg(long, value_name = "TOPIC", help_heading = "Schedule")]
    event: Option<String>,
    /// The zone of --cron or --at
    #[arg(long, value_name = "ZONE", help_heading = "Schedule")]
    timezone: Option<String>,
    /// How to read --cron: unix, spring or quartz
    #[arg(long, value_name = "NAME", help_heading = "Schedule")]
    dialect: Option<String>,
}

impl KeyFlags {
    /// No message repeats a value: it may be a secret.
    pub(super) fn keys(&self) -> Result<Keys, Failure> {
        let texts = [
            ("cron", &self.cron),
            ("every", &self.every),
            ("delay", &self.delay),
            ("at", &self.at),
            ("once_after", &self.once_after),
            ("event", &self.event),
            ("timezone", &self.timezone),
            ("dialect", &self.dialect),
        ];
        let given =
            |(key, text): (&str, &Option<String>)| Some((key.into(), json!(text.as_ref()?)));
        let mut keys: Keys = texts.into_iter().filter_map(given).collect();
        if !self.command.is_empty() {
            keys.insert("command".into(), json!(self.command));
        }
        for setting in &self.set {
            let (path, text) = setting.split_once('=').ok_or_else(|| {
                Failure::bad_input("--set takes KEY=VALUE, as in --set timeout=15m")
            })?;
            let value = tickonce_file::typed(path, text);
            let value =
                value.map_err(|cause| Failure::bad_input(format_args!("--set {path}: {cause}")))?;
            insert(&mut keys, path, value)?;
        }
        Ok(keys)
    }
}

/// `path` is keys with dots between them.
pub(super) fn insert(mut keys: &mut Keys, path: &str, value: Value) -> Result<(), Failure> {
    let twice = || Failure::bad_input(format_args!("`{path}` is given twice; remove one"));
    let mut parts = path.split('.').map(str::trim);
    let last = parts.next_back().unwrap_or_default();
    // Deeper than anyone types, and far from the end of the stack.
    if parts.clone().count() > 32 {
        return Err(Failure::bad_input("a key may have at most 32 dots"));
    }
    for part in parts {
        let table = keys.entry(part).or_insert_with(|| json!({}));
        keys = table.as_object_mut().ok_or_else(twice)?;
    }
    keys.insert(last.into(), value)
        .map_or(Ok(()), |_| Err(twice()))
}

/// Prints the warnings.
pub(super) fn from_keys(name: &str, keys: &Keys, needs: Needs) -> Result<Job, Failure> {
    let lines = |level: &str, findings: Vec<Finding>| {
        Vec::from_iter(
            findings
                .iter()
                .map(|finding| format!("{level}: job {name:?}: {finding}")),
        )
    };
    let (job, warnings) = tickonce_file::from_keys(name, keys, needs, Timestamp::now())
        .map_err(|mistakes| Mistakes(lines("error", mistakes)))?;
    lines("warning", warnings)
        .iter()
        .for_each(|line| text::note(line));
    Ok(job)
}

/// The jobs in a file, or on standard input for `-`.
pub(super) fn from_file(path: &Path) -> Result<Vec<Job>, Failure> {
    let path = match path == Path::new("-") {
        true => Path::new("/dev/stdin"),
        false => path,
    };
    let loaded =
        tickonce_file::parse_partial(&tickonce_file::Files::read(path)?, Timestamp::now())?;
    loaded.warnings.iter().for_each(|line| text::note(line));
    Ok(loaded.jobs)
}
