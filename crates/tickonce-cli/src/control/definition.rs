//! Jobs from flags or from a file. Flags are written out as a jobs file, so that one parser checks both.

use std::path::Path;

use jiff::Timestamp;
use tickonce::Job;

use crate::failure::Failure;
use crate::text;
use tickonce_file::{Loaded, Mistakes};

/// Stands for the path in the parser's messages.
const FLAGS: &str = "flags";

#[derive(clap::Args)]
#[group(id = "schedule", conflicts_with = "file")]
#[command(next_help_heading = "Schedule")]
pub(super) struct ScheduleFlags {
    /// Fire by a cron expression
    #[arg(long, value_name = "EXPR")]
    pub(super) cron: Option<String>,
    /// Fire at a fixed rate
    #[arg(long, value_name = "DUR")]
    every: Option<String>,
    /// Fire this long after each run ends
    #[arg(long, value_name = "DUR")]
    delay: Option<String>,
    /// Fire once, at this time
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Fire once, this long from now
    #[arg(long, value_name = "DUR")]
    once_after: Option<String>,
    /// Fire for each event of this topic
    #[arg(long, value_name = "TOPIC")]
    pub(super) event: Option<String>,
    /// The zone of --cron or --at
    #[arg(long, value_name = "ZONE")]
    pub(super) timezone: Option<String>,
    /// How to read --cron: unix, spring or quartz
    #[arg(long, value_name = "NAME", requires = "cron")]
    dialect: Option<String>,
}

impl ScheduleFlags {
    /// Whether they say when the clock fires the job.
    pub(super) fn has_times(&self) -> bool {
        [
            &self.cron,
            &self.every,
            &self.delay,
            &self.at,
            &self.once_after,
        ]
        .iter()
        .any(|flag| flag.is_some())
    }

    /// All but the event.
    pub(super) fn write_times(&self, draft: &mut Draft) {
        draft.text("cron", self.cron.as_deref());
        draft.text("every", self.every.as_deref());
        draft.text("delay", self.delay.as_deref());
        draft.text("at", self.at.as_deref());
        draft.text("once_after", self.once_after.as_deref());
        draft.text("timezone", self.timezone.as_deref());
        draft.text("dialect", self.dialect.as_deref());
    }
}

/// The text of a jobs file with one job.
pub(super) struct Draft(String);

impl Draft {
    pub(super) fn new(name: &str) -> Self {
        Self(format!("[jobs.{}]\n", key(name)))
    }

    pub(super) fn text(&mut self, key: &str, text: Option<&str>) {
        if let Some(text) = text {
            self.0 += &format!("{key} = {}\n", toml::Value::from(text));
        }
    }

    pub(super) fn command(&mut self, words: &[String]) {
        if !words.is_empty() {
            self.0 += &format!("command = {}\n", toml::Value::from(words.to_vec()));
        }
    }

    /// `KEY=VALUE`, where a value that is not TOML is text. No message repeats it: it may be a secret.
    pub(super) fn set(&mut self, setting: &str) -> Result<(), Failure> {
        let (path, value) = setting
            .split_once('=')
            .ok_or_else(|| Failure::bad_input("--set takes KEY=VALUE, as in --set timeout=15m"))?;
        let keys: Vec<_> = path.split('.').map(|part| key(part.trim())).collect();
        let keys = keys.join(".");
        if value.trim().parse::<toml::Value>().is_ok() {
            // As typed, so that env.VERSION=1.10 keeps its zero.
            self.0 += &format!("{keys} = {}\n", value.trim());
        } else if value.trim_start().starts_with(['{', '[']) {
            return Err(Failure::bad_input(format_args!(
                "--set {path}: this is not a TOML table or array; write {{ name = \"value\" }} or [\"a\", \"b\"], or put text in quotes"
            )));
        } else {
            self.text(&keys, Some(value));
        }
        Ok(())
    }

    pub(super) fn parse(&self) -> Result<Job, Failure> {
        let unplace = |lines: Vec<String>| lines.into_iter().map(without_place).collect();
        let mut loaded = parse(FLAGS.as_ref(), self.0.as_bytes())
            .map_err(|mistakes| Mistakes(unplace(mistakes.0)))?;
        loaded.warnings = unplace(loaded.warnings);
        let job = warned(loaded).pop();
        job.ok_or_else(|| Failure::bad_input("the flags describe no job"))
    }
}

/// The jobs in a file, or on standard input for `-`.
pub(super) fn from_file(path: &Path) -> Result<Vec<Job>, Failure> {
    let path = match path == Path::new("-") {
        true => Path::new("/dev/stdin"),
        false => path,
    };
    Ok(warned(parse(path, &tickonce_file::read(path)?)?))
}

fn parse(path: &Path, bytes: &[u8]) -> Result<Loaded, Mistakes> {
    tickonce_file::parse_partial(path, bytes, Timestamp::now())
}

fn warned(loaded: Loaded) -> Vec<Job> {
    loaded.warnings.iter().for_each(|line| text::note(line));
    loaded.jobs
}

/// A quoted key. A value's own spelling will not do, since it may span lines.
fn key(name: &str) -> String {
    serde_json::Value::from(name).to_string()
}

/// Nobody sees the draft, so its lines and columns would mislead.
fn without_place(line: String) -> String {
    match line.split_once(": ") {
        Some((place, message)) if place.starts_with(FLAGS) => message.into(),
        _ => line,
    }
}
