//! `tickonce jobs edit`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::{DeserializeOwned, IntoDeserializer, value};
use tickonce::{Job, Misfire, Overlap, Retry, Schedule, Subscription, parse_duration};

use super::definition::{self, Draft, ScheduleFlags};
use super::{confirm, warn_if_unattended, warn_of_new_command};
use crate::args::Common;
use crate::command;
use crate::failure::Failure;
use crate::inspect::find_job;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The job's name
    name: String,
    /// A new program and its arguments, run with no shell
    #[arg(last = true)]
    command: Vec<String>,
    /// Replace it whole by the job of its name in this jobs file; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    file: Option<PathBuf>,
    #[command(flatten)]
    schedule: ScheduleFlags,
    #[command(flatten)]
    policies: Policies,
}

#[derive(clap::Args, Default, PartialEq)]
#[group(conflicts_with = "file")]
#[command(next_help_heading = "Policies")]
struct Policies {
    /// Stop a run this long after its start
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Give up on a firing this long after its due time
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    deadline: Option<Duration>,
    /// How long a run that is told to stop has to end
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    grace: Option<Duration>,
    /// While the job is still running: skip, queue, replace or allow
    #[arg(long, value_name = "RULE", value_parser = rule::<Overlap>)]
    overlap: Option<Overlap>,
    /// After missed firings: run-once, skip or catch-up
    #[arg(long, value_name = "RULE", value_parser = rule::<Misfire>)]
    misfire: Option<Misfire>,
    /// The most attempts, the first included; replaces the whole retry policy
    #[arg(long, value_name = "N")]
    attempts: Option<u32>,
    /// The wait before the second attempt
    #[arg(long, value_name = "DUR", value_parser = parse_duration, requires = "attempts")]
    backoff: Option<Duration>,
    /// The lane that its runs wait in
    #[arg(long, value_name = "NAME")]
    lane: Option<String>,
    /// Its rank in its lane; higher goes first
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// A node's name or KEY=VALUE label to run on; may be repeated
    #[arg(long, value_name = "PLACE")]
    on: Option<Vec<String>>,
    /// How many runs each firing is split into
    #[arg(long, value_name = "N")]
    shards: Option<u32>,
    /// Start each firing up to this much late
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    jitter: Option<Duration>,
}

fn rule<T: DeserializeOwned>(text: &str) -> Result<T, value::Error> {
    let word = text.trim().to_ascii_lowercase().replace('_', "-");
    T::deserialize(word.into_deserializer())
}

fn with<T>(job: Job, value: Option<T>, set: impl FnOnce(Job, T) -> Job) -> Job {
    match value {
        Some(value) => set(job, value),
        None => job,
    }
}

impl Policies {
    fn apply(&self, mut job: Job) -> Job {
        let retry = self.attempts.map(Retry::attempts);
        let retry = retry.map(|retry| self.backoff.into_iter().fold(retry, Retry::backoff));
        job = with(job, self.timeout, Job::timeout);
        job = with(job, self.deadline, Job::deadline);
        job = with(job, self.grace, Job::grace);
        job = with(job, self.overlap, Job::overlap);
        job = with(job, self.misfire, Job::misfire);
        job = with(job, retry, Job::retry);
        job = with(job, self.lane.clone(), Job::lane);
        job = with(job, self.priority, Job::priority);
        job = with(job, self.on.clone(), Job::on);
        job = with(job, self.shards, Job::shards);
        with(job, self.jitter, Job::jitter)
    }
}

/// The arguments, checked.
enum Edit<'a> {
    Whole(Box<Job>),
    Parts {
        args: &'a Args,
        schedule: Option<Schedule>,
    },
}

impl<'a> Edit<'a> {
    fn new(args: &'a Args) -> Result<Self, Failure> {
        if let Some(file) = &args.file {
            return Self::from_file(&args.name, file);
        }
        let flags = &args.schedule;
        if !flags.has_times()
            && flags.timezone.is_none()
            && flags.event.is_none()
            && args.command.is_empty()
            && args.policies == Policies::default()
        {
            return Err(Failure::bad_input(
                "there is nothing to change; `tickonce jobs edit --help` lists the flags",
            ));
        }
        // Stand-ins for what stays let the parser check what changes.
        let mut draft = Draft::new(&args.name);
        match flags.has_times() {
            true => flags.write_times(&mut draft),
            false => draft.text("every", Some("1h")),
        }
        draft.text("command", args.command.is_empty().then_some("true"));
        draft.command(&args.command);
        let parsed = draft.parse()?;
        let schedule = flags.has_times().then(|| parsed.schedule().clone());
        Ok(Self::Parts { args, schedule })
    }

    fn from_file(name: &str, file: &Path) -> Result<Self, Failure> {
        let mut jobs = definition::from_file(file)?.into_iter();
        let job = jobs.find(|job| job.name() == name).ok_or_else(|| {
            Failure::bad_input(format_args!(
                "the file has no job {name:?}; it needs the heading [jobs.{name:?}]"
            ))
        })?;
        Ok(Self::Whole(Box::new(job)))
    }

    fn apply(&self, mut job: Job) -> tickonce::Result<Job> {
        let (args, schedule) = match self {
            Self::Whole(whole) => return Ok(Job::clone(whole)),
            Self::Parts { args, schedule } => (args, schedule),
        };
        let flags = &args.schedule;
        let zone = match (&flags.timezone, schedule) {
            (Some(zone), None) => Some(zone.trim().to_owned()),
            // A new expression must not move the job to UTC unasked.
            (None, _) if flags.cron.is_some() => zone_of(job.schedule()),
            _ => None,
        };
        job = with(job, schedule.clone(), Job::reschedule);
        if let Some(zone) = zone {
            let zoned = job.schedule().clone().in_zone(&zone)?;
            job = job.reschedule(zoned);
        }
        job = with(job, flags.event.as_ref().map(Subscription::to), Job::event);
        if !args.command.is_empty()
            && runs_a_command(&job)
            && let Some(mut spec) = job.payload_json().as_object().cloned()
        {
            spec.insert("command".into(), args.command.clone().into());
            spec.remove("shell");
            job = job.payload(spec);
        }
        Ok(args.policies.apply(job))
    }
}

fn zone_of(schedule: &Schedule) -> Option<String> {
    let stored = serde_json::to_value(schedule).ok()?;
    stored["zone"].as_str().map(String::from)
}

fn runs_a_command(job: &Job) -> bool {
    job.handler_name() == Some(command::HANDLER) && job.payload_json().is_object()
}

pub(super) async fn run(common: &Common, args: Args) -> Result<(), Failure> {
    let (name, edit) = (&args.name, Edit::new(&args)?);
    let client = common.client().await?;
    let old = find_job(&client, name).await?;
    if !args.command.is_empty() && !runs_a_command(old.job()) {
        return Err(Failure::bad_input(format_args!(
            "job {name:?} does not run a command; replace it whole with --file"
        )));
    }
    let new = edit.apply(old.job().clone())?;
    client.edit(name, |job| edit.apply(job)).await?;
    warn_if_unattended(&client, name).await;
    if old.declared() && new.payload_json() != old.job().payload_json() {
        warn_of_new_command(name);
    }
    confirm(common, name, "edited")
}
