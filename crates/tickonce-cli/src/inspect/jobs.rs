//! `tickonce jobs`.

use serde::Deserialize;
use serde_json::Value;
use tickonce_file::{Keys, time};

use crate::api::answers::{Job, Run, Trouble};
use crate::api::{self, Call};
use crate::common::Common;
use crate::failure::Failure;
use crate::{control, text};

const DEFAULT_LIMIT: usize = 1000;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List jobs, by name
    List {
        /// Only the names that sort after this
        #[arg(long, value_name = "NAME")]
        after: Option<String>,
        /// Only the names that match this as a whole, in which * stands for any text
        #[arg(long = "match", value_name = "PATTERN")]
        pattern: Option<String>,
        /// The most jobs to list
        #[arg(long, value_name = "N", default_value_t = DEFAULT_LIMIT)]
        limit: usize,
    },
    /// Show one job
    Show {
        /// The job's name
        name: String,
    },
    #[command(flatten)]
    Control(control::Command),
}

pub(crate) async fn run(common: &Common, command: Command) -> Result<(), Failure> {
    match command {
        Command::List {
            after,
            pattern,
            limit,
        } => {
            let call = Call::get("jobs")
                .with("after", after)
                .with("pattern", pattern);
            // One more tells whether this is the last page.
            let (mut items, _) = common
                .api()
                .await?
                .list(call, limit.saturating_add(1))
                .await?;
            let has_more = items.len() > limit;
            items.truncate(limit);
            text::print_list(
                common.json,
                ["JOB", "STATE", "NEXT", "LAST RUN", "SOURCE", "SCHEDULE"],
                &items,
                row,
            )?;
            let jobs: Vec<Job> = api::read(&items.into())?;
            let mut troubles = jobs.iter().flat_map(trouble_rows).peekable();
            if !common.json && troubles.peek().is_some() {
                let header = ["JOB", "TROUBLE", "SINCE", "TIMES", "CAUSE"].map(String::from);
                text::print_table([Default::default(), header].into_iter().chain(troubles))?;
            }
            if let Some(Job { name: last, .. }) = jobs.last().filter(|_| has_more) {
                text::note(&format!("There are more; --after {last:?} lists the next."));
            }
        }
        Command::Show { name } => {
            let mut job: Value = common.api().await?.job(&name).await?;
            let overrides = job["overrides"].as_array().into_iter().flatten();
            job["overridden_keys"] = overrides.map(|one| one["key"].clone()).collect();
            match common.json {
                true => text::print_json(&job)?,
                false => text::print_table(api::read::<Details>(&job)?.rows())?,
            }
        }
        Command::Control(command) => control::run(common, command).await?,
    }
    Ok(())
}

#[derive(Deserialize)]
struct Details {
    #[serde(flatten)]
    job: Job,
    keys: Keys,
    declared_keys: Option<Keys>,
    edited_keys: Vec<String>,
    /// The keys that do not follow the declaration, as `jobs reset` takes them.
    overridden_keys: Vec<String>,
}

impl Details {
    fn rows(&self) -> Vec<[String; 2]> {
        let declared = self.declared_keys.clone().unwrap_or_default();
        let before = tickonce_file::lines(&declared);
        let mut all = declared.clone();
        all.extend(self.keys.clone());
        let row = |(key, value): (&str, String)| {
            let now = if self.keys.contains_key(key) {
                &value
            } else {
                "-"
            };
            let before = before.iter().find(|(name, _)| *name == key);
            let value = match before.map_or("-", |(_, value)| value) {
                _ if !self.edited_keys.iter().any(|edited| edited == key) => now.into(),
                before if before == now => format!("{now}  (edited in a hidden value)"),
                before => format!("{now}  (declared: {before})"),
            };
            [key.into(), value]
        };
        let overridden = (!self.overridden_keys.is_empty())
            .then(|| ["overridden".into(), self.overridden_keys.join(", ")]);
        details(&self.job)
            .chain(overridden)
            .chain(self.job.troubles.iter().flat_map(trouble_details))
            .chain([Default::default()])
            .chain(tickonce_file::lines(&all).into_iter().map(row))
            .collect()
    }
}

/// A line for the trouble, and one for each run whose work is undone.
fn trouble_details(trouble: &Trouble) -> impl Iterator<Item = [String; 2]> {
    let mut facts = vec![
        trouble.kind.clone(),
        format!("since {}", time::show(trouble.since)),
    ];
    if trouble.count > 1 {
        facts.push(format!("{} times", trouble.count));
    }
    facts.extend(
        trouble
            .ended
            .map(|ended| format!("ended {}", time::show(ended))),
    );
    facts.extend(trouble.run.as_ref().map(|run| format!("run {}", run.id)));
    let line = format!("{}: {}", facts.join(", "), trouble.cause);
    let undone = trouble
        .undone
        .iter()
        .map(|run| ["undone".into(), run.summary()]);
    [["trouble".into(), line]].into_iter().chain(undone)
}

/// Such as "scheduled, failed".
fn state_and_troubles(job: &Job) -> String {
    let mut words = vec![match &job.stands_by_for {
        Some(other) => format!("{} for {other:?}", job.state),
        None => job.state.clone(),
    }];
    for Trouble { kind, .. } in job.open_troubles() {
        if !words.contains(kind) {
            words.push(kind.clone());
        }
    }
    words.join(", ")
}

fn trouble_rows(job: &Job) -> impl Iterator<Item = [String; 5]> {
    job.open_troubles().map(|trouble| {
        [
            job.name.clone(),
            trouble.kind.clone(),
            time::show(trouble.since),
            trouble.count.to_string(),
            trouble.cause.clone(),
        ]
    })
}

fn origin(job: &Job) -> String {
    format!(
        "{}{}",
        if job.declared { "declared" } else { "added" },
        if job.edited { ", edited" } else { "" }
    )
}

fn row(job: Job) -> [String; 6] {
    let last = job
        .last
        .as_ref()
        .map_or("-".into(), |run| run.state.to_string());
    [
        job.name.clone(),
        state_and_troubles(&job),
        time::show(job.next),
        last,
        origin(&job),
        job.schedule,
    ]
}

fn details(job: &Job) -> impl Iterator<Item = [String; 2]> {
    [
        ("job", Some(job.name.clone())),
        ("schedule", Some(job.schedule.clone())),
        ("state", Some(state_and_troubles(job))),
        ("paused", job.pause_note.as_ref().map(ToString::to_string)),
        ("silenced", job.silence.as_ref().map(ToString::to_string)),
        ("source", Some(origin(job))),
        ("next", Some(time::show(job.next))),
        ("running", Some(job.running.to_string())),
        ("pending", Some(job.pending.to_string())),
        (
            "last run",
            Some(job.last.as_ref().map_or("-".into(), Run::summary)),
        ),
    ]
    .into_iter()
    .filter_map(|(label, value)| Some([label.into(), value?]))
}
