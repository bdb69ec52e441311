//! `tickonce import quartz`: one job for each trigger in Quartz's tables.

mod data;
mod schedule;
mod tables;
mod zone;

use std::time::Duration;

use serde_json::json;
use tickonce::{parse_duration, time_zone};
use tickonce_file::Keys;

use super::Import;
use super::sql::{Row, Source};
use crate::failure::Failure;
use tables::{QuartzJob, Trigger};

const HEADING: &str = "Imported from Quartz. A Java class cannot be run from here, so every job is paused,\n\
    with a command that fails. Replace the command, then remove `paused`.";
const PLACEHOLDER: &str = "echo 'replace this command with the work of the Quartz job' >&2; exit 1";
const DEFAULT_PRIORITY: i64 = 5;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The database: postgres://… or mysql://…
    #[arg(env = "TICKONCE_SOURCE", hide_env_values = true)]
    url: String,
    /// Quartz's tablePrefix
    #[arg(long, default_value = "QRTZ_", value_parser = tables::prefix)]
    prefix: String,
    /// Only the jobs of the scheduler of this name [default: all]
    #[arg(long, value_name = "NAME")]
    scheduler: Option<String>,
    /// The JVM's zone, for triggers that store none [default: UTC, with a warning]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// Quartz's misfireThreshold
    #[arg(long, value_name = "DUR", value_parser = parse_duration, default_value = "60s")]
    misfire_threshold: Duration,
}

pub(super) async fn run(args: Args) -> Result<(), Failure> {
    args.timezone.as_deref().map(time_zone).transpose()?;
    if args.misfire_threshold.as_millis() == 0 {
        return Err(Failure::bad_input(
            "--misfire-threshold must be at least 1 ms",
        ));
    }
    let mut source = Source::connect(&args.url).await?;
    let jobs = tables::read(&mut source, &args.prefix, args.scheduler.as_deref()).await?;
    drop(source);

    let mut import = Import::new(HEADING);
    import.expect(jobs.iter().map(|job| job.triggers.len().max(1)).sum());
    let several = jobs
        .iter()
        .any(|job| job.id.scheduler != jobs[0].id.scheduler);
    for job in &jobs {
        add(&mut import, &args, job, several);
    }
    import.finish()
}

/// One of our jobs in the making.
#[derive(Clone, Default)]
struct Draft {
    keys: Keys,
    comments: Vec<String>,
    warnings: Vec<String>,
}

impl Draft {
    fn set(&mut self, key: &str, value: impl serde::Serialize) {
        self.keys.insert(key.into(), json!(value));
    }

    /// Said both on standard error and above the job.
    fn warn(&mut self, message: impl Into<String>) {
        self.warnings.push(message.into());
    }

    /// A trigger's data is laid over its job's, as in Quartz.
    fn describe(&mut self, row: &Row, whose: &str) {
        let description = row
            .text("description")
            .filter(|text| !text.trim().is_empty());
        self.comments.extend(description.map(String::from));
        match data::read(row.bytes("job_data").unwrap_or_default()) {
            Some(data) => {
                for (key, value) in data {
                    self.keys.entry("payload").or_insert_with(|| json!({}))[key] = value.into();
                }
            }
            None => self.warn(format!(
                "the {whose}'s data holds serialised Java objects, and is not carried over; add it to `payload`"
            )),
        }
    }
}

fn add(import: &mut Import, args: &Args, job: &QuartzJob, several: bool) {
    let scheduler = several.then_some(job.id.scheduler.as_str());
    let stem = format!("{} {}", scheduler.unwrap_or_default(), job.id.words());
    let mut draft = common(job);
    // Each trigger becomes a job, and `overlap` keeps only one job's runs apart.
    if job.triggers.len() > 1 && draft.keys["overlap"] == "queue" {
        let lane = import.name(&stem);
        let keys = [
            ("limit".into(), json!(1)),
            ("scope".into(), json!("cluster")),
        ];
        let why = format!("The triggers of {} must not run at the same time.", job.id);
        import.table("lanes", &lane, &Keys::from_iter(keys), &[why]);
        draft.set("lane", lane);
    }
    let within = scheduler
        .map(|name| format!("scheduler {name:?}, "))
        .unwrap_or_default();
    if job.triggers.is_empty() {
        draft.set("on_demand", true);
        draft.comments.push("It has no trigger.".into());
        return write(
            import,
            &format!("{within}job {}", job.id),
            &stem,
            draft,
            Ok(()),
        );
    }
    for trigger in &job.triggers {
        let mut draft = draft.clone();
        own(&mut draft, trigger);
        let outcome = schedule::read(&mut draft, trigger, args, import.now);
        let wanted = match job.triggers.len() {
            1 => stem.clone(),
            _ => format!("{stem} {}", trigger.id.name),
        };
        write(
            import,
            &format!("{within}trigger {}", trigger.id),
            &wanted,
            draft,
            outcome,
        );
    }
}

/// What all of a job's triggers share.
fn common(job: &QuartzJob) -> Draft {
    let mut draft = Draft::default();
    draft.set("paused", true);
    draft.set("command", PLACEHOLDER);
    draft.set("overlap", "allow");
    let Some(row) = &job.row else {
        draft.warn(format!("its job {} is not in JOB_DETAILS", job.id));
        return draft;
    };
    let class = row.text("job_class_name").unwrap_or_default();
    draft
        .comments
        .push(format!("Job {} of scheduler {}", job.id, job.id.scheduler));
    draft.comments.push(format!("Class: {class}"));
    draft.describe(row, "job");
    if row.flag("is_nonconcurrent") {
        draft.set("overlap", "queue");
    }
    if row.flag("is_update_data") {
        draft.warn("its job saves its data after each run, and `payload` never changes; keep that state elsewhere");
    }
    if row.flag("requests_recovery") {
        draft.warn("its job requests recovery; retry = { attempts = 2, lost = true } does that, but repeats a failed run too, so it is not set");
    }
    draft
}

/// What a trigger has besides its schedule.
fn own(draft: &mut Draft, Trigger { id, row, .. }: &Trigger) {
    let state = match row.text("trigger_state").unwrap_or_default() {
        "PAUSED" | "PAUSED_BLOCKED" => "was paused in Quartz too",
        "ERROR" => "had stopped in Quartz, with an error",
        "COMPLETE" => "had finished in Quartz",
        _ => "was active in Quartz",
    };
    draft.comments.push(format!("Trigger {id} {state}."));
    draft.describe(row, "trigger");
    if let Some(calendar) = row.text("calendar_name") {
        draft.warn(format!(
            "its calendar {calendar:?} is a serialised Java object, and is not carried over; define it as a calendar and name it in `except`"
        ));
    }
    match row.number("priority").unwrap_or(DEFAULT_PRIORITY) {
        DEFAULT_PRIORITY => {}
        priority if draft.keys.contains_key("lane") => draft.set("priority", priority - DEFAULT_PRIORITY),
        priority => draft.warn(format!(
            "its priority {priority} is not carried over; `priority` ranks only the jobs of one lane"
        )),
    }
}

fn write(
    import: &mut Import,
    place: &str,
    wanted: &str,
    mut draft: Draft,
    outcome: Result<(), String>,
) {
    let name = import.name(wanted);
    for warning in &draft.warnings {
        import.warn(place, warning);
        draft.comments.push(format!("Warning: {warning}"));
    }
    match outcome {
        Ok(()) => drop(import.job(place, &name, &draft.keys, &draft.comments)),
        Err(cause) => import.leave_out(place, &cause, &name, &draft.keys, &draft.comments),
    }
}
