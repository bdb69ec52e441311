//! `tickonce jobs prune`.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use serde::Serialize;
use tickonce::{Client, JobStatus};

use crate::common::Common;
use crate::failure::Failure;
use crate::text;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only list them
    #[arg(long)]
    dry_run: bool,
    /// Do not ask; without a terminal, needed unless all are renamed, or retired with no runs left
    #[arg(long, short)]
    yes: bool,
}

/// Why no live node declares a job.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Reason {
    Retired,
    Renamed,
    /// Nobody has said that it is to go: its nodes may only be down.
    Undeclared,
    /// It is retired, but its removal would cancel runs.
    Unfinished,
}

impl Reason {
    fn of(status: &JobStatus) -> Self {
        if status.stands_by_for().is_some() {
            Self::Renamed
        } else if status.is_retired() && status.pending() + status.running() > 0 {
            Self::Unfinished
        } else if status.is_retired() {
            Self::Retired
        } else {
            Self::Undeclared
        }
    }

    fn in_words(self) -> &'static str {
        match self {
            Self::Retired => "a reload retired it",
            Self::Unfinished => "a reload retired it, but it has runs that have not ended",
            Self::Renamed => "it has been renamed",
            Self::Undeclared => "no live node declares it; its nodes may only be down",
        }
    }
}

#[derive(Serialize)]
struct Candidate {
    name: String,
    reason: Reason,
    result: &'static str,
}

pub(super) async fn run(common: &Common, args: Args) -> Result<(), Failure> {
    let (client, audit) = common.audited_client().await?;
    let mut jobs = candidates(&client).await?;
    if !args.dry_run && !jobs.is_empty() {
        if !args.yes {
            get_consent(&jobs)?;
        }
        let removed = client.prune(jobs.iter().map(|job| &job.name)).await?;
        for name in &removed {
            audit.record_job("job.prune", name, None, None).await;
        }
        let removed = std::collections::BTreeSet::from_iter(removed);
        for job in &mut jobs {
            // One is kept if a node has declared it meanwhile.
            job.result = if removed.contains(&job.name) {
                "removed"
            } else {
                "kept"
            };
        }
    }
    if common.json {
        text::print_json(&jobs)?;
    } else if jobs.is_empty() {
        text::note("There is no job to prune.");
    } else {
        let row = |job: &Candidate| {
            [
                job.name.clone(),
                job.result.into(),
                job.reason.in_words().into(),
            ]
        };
        let header = ["JOB", "RESULT", "REASON"].map(String::from);
        text::print_table([header].into_iter().chain(jobs.iter().map(row)))?;
    }
    Ok(())
}

async fn candidates(client: &Client) -> tickonce::Result<Vec<Candidate>> {
    let mut jobs = Vec::new();
    for name in client.prunable().await? {
        let status = client.job(&name).await?;
        jobs.push(Candidate {
            name,
            // The client hides a name of a renamed job that no live node uses.
            reason: status.as_ref().map_or(Reason::Renamed, Reason::of),
            result: "prunable",
        });
    }
    Ok(jobs)
}

fn get_consent(jobs: &[Candidate]) -> Result<(), Failure> {
    let can_ask = io::stdin().is_terminal() && io::stderr().is_terminal();
    if !can_ask
        && jobs
            .iter()
            .all(|job| matches!(job.reason, Reason::Retired | Reason::Renamed))
    {
        return Ok(());
    }
    for job in jobs {
        text::note(&format!("job {:?}: {}", job.name, job.reason.in_words()));
    }
    if !can_ask {
        return Err(Failure::bad_input(
            "nothing was removed, since some of these may still be wanted; give --yes to remove these jobs",
        ));
    }
    write!(
        io::stderr(),
        "Remove {}? [y/N] ",
        text::count(jobs.len(), "job")
    )?;
    let mut answer = String::new();
    io::stdin().lock().take(256).read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::Failed("nothing was removed".into())),
    }
}
