//! `tickonce jobs`.

use serde::Serialize;
use tickonce::{Client, JobStatus, Run, Schedule, Timestamp};

use super::{PAGE, find_job};
use crate::args::Common;
use crate::failure::Failure;
use crate::{text, time};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List every job, by name
    List,
    /// Show one job
    Show {
        /// The job's name
        name: String,
    },
}

pub(crate) async fn run(common: &Common, command: Command) -> Result<(), Failure> {
    let client = Client::new(common.open_store().await?);
    match command {
        Command::List => {
            let jobs = all(&client).await?;
            let jobs = jobs.iter().map(View::of);
            if common.json {
                text::print_json(&jobs.collect::<Vec<_>>())?;
            } else {
                let header = ["JOB", "STATE", "NEXT", "LAST RUN", "SCHEDULE"].map(String::from);
                text::print_table([header].into_iter().chain(jobs.map(View::row)))?;
            }
        }
        Command::Show { name } => {
            let status = find_job(&client, &name).await?;
            let job = View::of(&status);
            if common.json {
                text::print_json(&job)?;
            } else {
                text::print_table(job.details())?;
            }
        }
    }
    Ok(())
}

async fn all(client: &Client) -> tickonce::Result<Vec<JobStatus>> {
    let mut jobs: Vec<JobStatus> = Vec::new();
    loop {
        let page = client
            .jobs(jobs.last().map(|last| last.job().name()), PAGE)
            .await?;
        if page.is_empty() {
            return Ok(jobs);
        }
        jobs.extend(page);
    }
}

#[derive(Serialize)]
struct View<'a> {
    name: &'a str,
    state: &'static str,
    schedule: String,
    next: Option<Timestamp>,
    running: usize,
    pending: usize,
    unattended: bool,
    last: Option<&'a Run>,
}

impl<'a> View<'a> {
    fn of(status: &'a JobStatus) -> Self {
        Self {
            name: status.job().name(),
            state: state(status),
            schedule: status.job().schedule().to_string(),
            next: status.next(),
            running: status.running(),
            pending: status.pending(),
            unattended: status.unattended(),
            last: status.last(),
        }
    }

    fn row(self) -> [String; 5] {
        let last = self.last.map_or("-".into(), |run| run.state().to_string());
        [
            self.name.into(),
            self.state.into(),
            time::show(self.next),
            last,
            self.schedule,
        ]
    }

    fn details(&self) -> [[String; 2]; 7] {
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
            ("next", time::show(self.next)),
            ("running", self.running.to_string()),
            ("pending", self.pending.to_string()),
            ("last run", last),
        ]
        .map(|(label, value)| [label.into(), value])
    }
}

fn state(status: &JobStatus) -> &'static str {
    if status.running() > 0 {
        "running"
    } else if status.paused() {
        "paused"
    } else if status.unattended() {
        "unattended"
    } else if status.pending() > 0 {
        "pending"
    } else if status.next().is_some() {
        "scheduled"
    } else if *status.job().schedule() == Schedule::on_demand() {
        "waiting"
    } else {
        "finished"
    }
}
