//! The commands that change jobs and runs.

mod add;
mod bulk;
mod definition;
pub(crate) mod dismiss;
mod edit;
pub(crate) mod emit;
pub(crate) mod fire;
mod prune;
mod remove;
mod reset;
pub(crate) mod wait;

use std::time::Duration;

use serde_json::{Value, json};
use tickonce::{Client, RunId, parse_duration};

use crate::api::{Api, Call, answers};
use crate::common::{Common, ReasonArg};
use crate::failure::Failure;
use crate::{text, when};
use bulk::Jobs;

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
    /// Stop jobs from firing, and hold their pending runs; running ones go on
    Pause {
        #[command(flatten)]
        jobs: Jobs,
        #[command(flatten)]
        why: ReasonArg,
    },
    /// Let paused jobs fire again
    Resume {
        #[command(flatten)]
        jobs: Jobs,
        /// With --match, only the jobs that were paused with this reason, or '' for none
        #[arg(
            long,
            value_name = "REASON",
            requires = "pattern",
            conflicts_with = "names"
        )]
        paused_for: Option<String>,
    },
    /// Fire jobs now, and print each run's id
    Run(fire::Run),
    /// Run a job for each of its due times in a range
    Backfill(fire::Backfill),
    /// End the troubles that jobs' firings have left
    Dismiss(Jobs),
    /// Have no alert tell of jobs' troubles for a while
    Silence {
        #[command(flatten)]
        jobs: Jobs,
        #[command(flatten)]
        silence: Silence,
    },
}

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Silence {
    /// How long, up to 30d; 0s ends a silence
    #[arg(long = "for", value_name = "DUR", value_parser = parse_duration)]
    length: Duration,
    #[command(flatten)]
    why: ReasonArg,
}

impl Silence {
    pub(crate) fn fields(&self) -> Value {
        json!({ "for": when::length(self.length), "reason": self.why.reason })
    }

    pub(crate) fn result(&self) -> &'static str {
        if self.length.is_zero() {
            "unsilenced"
        } else {
            "silenced"
        }
    }
}

pub(crate) async fn run(common: &Common, command: Command) -> Result<(), Failure> {
    let (jobs, action, fields, result) = match command {
        Command::Add(args) => return add::run(common, *args).await,
        Command::Edit(args) => return edit::run(common, *args).await,
        Command::Run(args) => return fire::run(common, args).await,
        Command::Backfill(args) => return fire::backfill(common, args).await,
        Command::Reset(args) => return reset::run(common, args).await,
        Command::Remove(args) => return remove::run(common, args).await,
        Command::Prune(args) => return prune::run(common, args).await,
        Command::Dismiss(jobs) => match jobs.one() {
            Some(name) => return dismiss::job(common, name).await,
            None => (jobs, "dismiss", json!({}), "dismissed"),
        },
        Command::Pause { jobs, why } => (jobs, "pause", json!({ "reason": why.reason }), "paused"),
        Command::Resume { jobs, paused_for } => (
            jobs,
            "resume",
            paused_for.map_or(json!({}), |reason| json!({ "paused_for": reason })),
            "resumed",
        ),
        Command::Silence { jobs, silence } => (jobs, "silence", silence.fields(), silence.result()),
    };
    let api = common.api().await?;
    let report = |job: &str, _| {
        (
            json!({ "name": job, "result": result }),
            format!("{result} job {job:?}"),
        )
    };
    jobs.act(&api, action, fields).await?.print(common, report)
}

pub(crate) async fn cancel(
    common: &Common,
    api: &Api,
    id: RunId,
    whole_backfill: bool,
    why: ReasonArg,
) -> Result<(), Failure> {
    let why = json!({ "reason": why.reason });
    if whole_backfill {
        let answer: Value = api
            .call(Call::post(format!("runs/{id}/cancel-backfill"), why))
            .await?;
        let count = answer["count"].as_u64().unwrap_or_default() as usize;
        if count == 0 {
            return Err(Failure::Failed(format!(
                "the backfill of run {id} has already ended"
            )));
        }
        let line = format!("cancelled {} of the backfill", text::count(count, "run"));
        return text::print_result(
            common.json,
            &json!({ "id": id, "result": "cancelled", "count": count }),
            line,
        );
    }
    let answer: Value = api
        .call(Call::post(format!("runs/{id}/cancel"), why))
        .await?;
    if answer["cancelled"] != true {
        return Err(Failure::Failed(format!("run {id} has already ended")));
    }
    text::print_result(
        common.json,
        &json!({ "id": id, "result": "cancelled" }),
        format!("cancelled run {id}"),
    )
}

fn confirm(common: &Common, name: &str, result: &str) -> Result<(), Failure> {
    text::print_result(
        common.json,
        &json!({ "name": name, "result": result }),
        format!("{result} job {name:?}"),
    )
}

/// The change is stored by now, so a failure to look must not fail the command.
async fn warn_if_unattended(client: &Client, name: &str) {
    if let Ok(Some(status)) = client.job(name).await
        && status.is_unattended()
    {
        let built_in = status
            .job()
            .handler_name()
            .and_then(tickonce_file::work::key_of);
        warn_of_no_node(name, status.is_declared(), built_in.is_none());
    }
}

/// Like `warn_if_unattended`, and of a maintenance too.
async fn warn_if_held(api: &Api, name: &str) {
    match api.job::<answers::Job>(name).await {
        Ok(job) if job.unattended => warn_of_no_node(name, job.declared, job.work == "handler"),
        Ok(job) if job.in_maintenance => text::note(&format!(
            "warning: job {name:?} starts no run until the maintenance ends; `tickonce maintenance` shows it"
        )),
        _ => {}
    }
}

fn warn_of_no_node(name: &str, is_declared: bool, has_own_handler: bool) {
    let fix = match is_declared {
        true => "start one whose jobs file has it",
        false if has_own_handler => {
            "start a service that registers its handler (in a worker, as one for tasks)"
        }
        false => "start one with `tickonce serve --allow-commands`",
    };
    text::note(&format!(
        "warning: no live node can run job {name:?}; {fix}, or resume one that is drained. If the job has `on`, the node must match it"
    ));
}

/// Those of an API's answer to an edit.
fn warn_of_findings(job: &Value) {
    for finding in job["warnings"].as_array().into_iter().flatten() {
        text::note(&format!(
            "warning: job {}: {}",
            job["name"],
            finding["message"].as_str().unwrap_or_default()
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
