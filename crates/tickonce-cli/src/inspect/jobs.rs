//! `tickonce jobs`.

use serde::Serialize;
use tickonce::{JobStatus, Run, Timestamp};

use crate::common::Common;
use crate::failure::Failure;
use crate::lookup::{find_job, list_jobs};
use crate::{control, text};
use tickonce_file::{Keys, hide, time};

const DEFAULT_LIMIT: usize = 1000;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List jobs, by name
    List {
        /// Only the names that sort after this
        #[arg(long, value_name = "NAME")]
        after: Option<String>,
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
        Command::List { after, limit } => {
            // One more tells whether this is the last page.
            let wanted = limit.saturating_add(1);
            let mut jobs = list_jobs(&common.client().await?, after.as_deref(), wanted).await?;
            let has_more = jobs.len() > limit;
            jobs.truncate(limit);
            let views = jobs.iter().map(View::of);
            if common.json {
                text::print_json(&views.collect::<Vec<_>>())?;
            } else {
                let header =
                    ["JOB", "STATE", "NEXT", "LAST RUN", "SOURCE", "SCHEDULE"].map(String::from);
                text::print_table([header].into_iter().chain(views.map(View::row)))?;
            }
            if let Some(last) = jobs.last().filter(|_| has_more) {
                let last = last.job().name();
                text::note(&format!("There are more; --after {last:?} lists the next."));
            }
        }
        Command::Show { name } => {
            let status = find_job(&common.client().await?, &name).await?;
            let job = Details::of(&status);
            if common.json {
                text::print_json(&job)?;
            } else {
                text::print_table(job.rows())?;
            }
        }
        Command::Control(command) => control::run(common, command).await?,
    }
    Ok(())
}

/// Secrets are hidden.
#[derive(Serialize)]
struct Details<'a> {
    #[serde(flatten)]
    view: View<'a>,
    keys: Keys,
    declared_keys: Option<Keys>,
    /// The keys that an edit has made differ from the declaration, if only in a secret.
    edited_keys: Vec<String>,
}

impl<'a> Details<'a> {
    fn of(status: &'a JobStatus) -> Self {
        let keys = tickonce_file::keys(status.job());
        let declared = status.declaration().as_ref().map(tickonce_file::keys);
        let before = declared.as_ref().unwrap_or(&keys);
        let edited = either(&keys, before).filter(|key| keys.get(*key) != before.get(*key));
        Self {
            view: View::of(status),
            edited_keys: edited.cloned().collect(),
            declared_keys: declared.as_ref().map(hide),
            keys: hide(&keys),
        }
    }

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
        let above = self.view.details().into_iter().chain([Default::default()]);
        above
            .chain(tickonce_file::lines(&all).into_iter().map(row))
            .collect()
    }
}

fn either<'a>(a: &'a Keys, b: &'a Keys) -> impl Iterator<Item = &'a String> {
    a.keys().chain(b.keys().filter(|key| !a.contains_key(*key)))
}

/// Each field is as in the API's job.
#[derive(Serialize)]
struct View<'a> {
    name: &'a str,
    state: &'static str,
    schedule: String,
    next: Option<Timestamp>,
    running: usize,
    pending: usize,
    unattended: bool,
    paused: bool,
    edited: bool,
    declared: bool,
    finished: bool,
    last: Option<&'a Run>,
}

impl<'a> View<'a> {
    fn of(status: &'a JobStatus) -> Self {
        Self {
            name: status.job().name(),
            state: tickonce_file::state(status),
            schedule: status.job().describe(),
            next: status.next(),
            running: status.running(),
            pending: status.pending(),
            unattended: status.is_unattended(),
            paused: status.is_paused(),
            edited: status.is_edited(),
            declared: status.is_declared(),
            finished: status.is_finished(),
            last: status.last(),
        }
    }

    fn origin(&self) -> String {
        format!(
            "{}{}",
            if self.declared { "declared" } else { "added" },
            if self.edited { ", edited" } else { "" }
        )
    }

    fn row(self) -> [String; 6] {
        let last = self.last.map_or("-".into(), |run| run.state().to_string());
        [
            self.name.into(),
            self.state.into(),
            time::show(self.next),
            last,
            self.origin(),
            self.schedule,
        ]
    }

    fn details(&self) -> [[String; 2]; 8] {
        let last = self.last.map_or("-".into(), |run| {
            let reason = run
                .reason()
                .map(|reason| format!(": {reason}"))
                .unwrap_or_default();
            format!(
                "{}, due {}, {}{reason}",
                run.id(),
                time::show(run.due()),
                run.state()
            )
        });
        [
            ("job", self.name.into()),
            ("schedule", self.schedule.clone()),
            ("state", self.state.into()),
            ("source", self.origin()),
            ("next", time::show(self.next)),
            ("running", self.running.to_string()),
            ("pending", self.pending.to_string()),
            ("last run", last),
        ]
        .map(|(label, value)| [label.into(), value])
    }
}
