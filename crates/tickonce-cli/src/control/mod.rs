//! The commands that change jobs and runs.

mod add;
mod definition;
pub(crate) mod dismiss;
mod edit;
pub(crate) mod emit;
pub(crate) mod fire;
mod prune;
mod remove;
mod reset;

use serde_json::json;
use tickonce::{Client, RunId};

use crate::common::Common;
use crate::failure::Failure;
use crate::text;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Store a job; one without a handler runs on nodes started with --allow-commands
    Add(Box<add::Args>),
    /// Change some of a job's keys; in a declared job they override the file until they are reset
    Edit(Box<edit::Args>),
    /// Undo edits, so that some or all of a job's keys follow its file again; a pause stays
    Reset(reset::Args),
    /// Delete a job that no live node declares; its history stays
    Remove(remove::Args),
    /// Delete all the jobs that were declared, and that no live node declares any more
    Prune(prune::Args),
    /// Stop a job from firing, and hold its pending runs; running ones go on
    Pause(Name),
    /// Let a paused job fire again
    Resume(Name),
    /// Fire a job now, and print the run's id
    Run(fire::Run),
    /// Run a job for each of its due times in a range
    Backfill(fire::Backfill),
    /// End the troubles that a job's firings have left
    Dismiss(Name),
}

#[derive(clap::Args)]
pub(crate) struct Name {
    /// The job's name
    name: String,
}

pub(crate) async fn run(common: &Common, command: Command) -> Result<(), Failure> {
    let (name, result) = match command {
        Command::Add(args) => return add::run(common, *args).await,
        Command::Edit(args) => return edit::run(common, *args).await,
        Command::Run(args) => return fire::run(common, args).await,
        Command::Backfill(args) => return fire::backfill(common, args).await,
        Command::Reset(args) => return reset::run(common, args).await,
        Command::Remove(args) => return remove::run(common, args).await,
        Command::Prune(args) => return prune::run(common, args).await,
        Command::Dismiss(Name { name }) => return dismiss::job(common, &name).await,
        Command::Pause(Name { name }) => {
            common.client().await?.pause(&name).await?;
            (name, "paused")
        }
        Command::Resume(Name { name }) => {
            common.client().await?.resume(&name).await?;
            (name, "resumed")
        }
    };
    confirm(common, &name, result)
}

pub(crate) async fn cancel(common: &Common, client: &Client, id: RunId) -> Result<(), Failure> {
    if !client.cancel(id).await? {
        return Err(Failure::Failed(format!("run {id} has already ended")));
    }
    match common.json {
        true => text::print_json(&json!({ "id": id.to_string(), "result": "cancelled" }))?,
        false => text::print_table([[format!("cancelled run {id}")]])?,
    }
    Ok(())
}

fn confirm(common: &Common, name: &str, result: &str) -> Result<(), Failure> {
    match common.json {
        true => text::print_json(&json!({ "name": name, "result": result }))?,
        false => text::print_table([[format!("{result} job {name:?}")]])?,
    }
    Ok(())
}

/// The change is stored by now, so a failure to look must not fail the command.
async fn warn_if_unattended(client: &Client, name: &str) {
    if let Ok(Some(status)) = client.job(name).await
        && status.is_unattended()
    {
        let fix = match status.is_declared() {
            true => "start one whose jobs file has it",
            false => "start one with `tickonce serve --allow-commands`",
        };
        text::note(&format!(
            "warning: no live node can run job {name:?}; {fix}. If the job has `on`, the node must match it"
        ));
    }
}

/// Nodes that declare a job take its runs whatever its command has become.
fn warn_of_new_command(name: &str) {
    text::note(&format!(
        "warning: job {name:?} is declared in a file; a command other than the file's fails on nodes started without --allow-commands"
    ));
}

pub(crate) fn parse_json(text: &str) -> Result<serde_json::Value, String> {
    serde_json::from_str(text)
        .map_err(|error| format!("this is not JSON ({error}); write it as in '{{\"id\": 7}}'"))
}
