//! `tickonce runs`.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use serde_json::json;
use tickonce::limits::PAGE;
use tickonce::{Client, Run, RunFilter, RunId, RunState, parse_duration};

use crate::common::Common;
use crate::failure::Failure;
use crate::lookup::find_job;
use crate::{control, text};
use tickonce_file::time;

const DEFAULT_LIMIT: usize = 100;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List runs, newest first
    List {
        /// Only this job's runs
        #[arg(long, value_name = "NAME")]
        job: Option<String>,
        /// The runs of tasks, in the place of those of jobs; --job then names a handler
        #[arg(long)]
        tasks: bool,
        /// Only the runs in this state, such as failed or interrupted
        #[arg(long)]
        state: Option<RunState>,
        /// The most runs to list [default: 100]
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Show one run
    Show(Which),
    /// Print what a run's command wrote
    Logs(Which),
    /// Cancel a pending run, or stop a running one on whichever node has it
    Cancel {
        /// The run's id, as `runs list` gives it
        id: RunId,
    },
    /// Repeat a run's firing, with its due time and payload, and print the new run's id
    Retry {
        /// The run's id, as `runs list` gives it
        id: RunId,
    },
    /// End the trouble that a run's firing has left, without repeating it
    Dismiss {
        /// The run's id, as `runs list` gives it
        id: RunId,
    },
    /// Delete old runs and their output, which works on a full Redis too
    Prune {
        /// Those that finished more than this long ago [default: the longest retention in use]
        #[arg(long, value_name = "DUR", value_parser = parse_duration)]
        older_than: Option<Duration>,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Which {
    /// The run's id, as `runs list` gives it
    #[arg(value_parser = id_and_text)]
    id: Option<(RunId, String)>,
    /// This job's newest run that has started
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
}

fn id_and_text(text: &str) -> Result<(RunId, String), String> {
    match text.parse() {
        Ok(id) => Ok((id, text.into())),
        Err(error) => Err(format!("{error}; {}", suggest_job(text))),
    }
}

fn suggest_job(name: &str) -> String {
    let plain = |c: char| c.is_alphanumeric() || "-_./".contains(c);
    match name.chars().all(plain) {
        true => format!("for a job's newest run, write --job {name}"),
        false => format!("for a job's newest run, write --job {name:?}"),
    }
}

pub(crate) async fn run(common: &Common, command: Command) -> Result<(), Failure> {
    let client = common.client().await?;
    match command {
        Command::List {
            job,
            tasks,
            state,
            limit,
        } => {
            let mut filter = if tasks {
                RunFilter::new().tasks()
            } else {
                RunFilter::new()
            };
            if let Some(job) = &job {
                filter = filter.job(job);
            }
            if let Some(state) = state {
                filter = filter.state(state);
            }
            let runs = list(&client, &filter, limit.unwrap_or(DEFAULT_LIMIT)).await?;
            // A removed job keeps its history, so its name is good while it has runs.
            if let Some(job) = &job
                && !tasks
                && runs.is_empty()
                && page(&client, &RunFilter::new().job(job), None, 1)
                    .await?
                    .is_empty()
            {
                find_job(&client, job).await?;
            }
            if common.json {
                text::print_json(&runs)?;
            } else {
                let header = [
                    "RUN", "JOB", "DUE", "ATTEMPT", "SHARD", "STATE", "TOOK", "NODE", "REASON",
                ]
                .map(String::from);
                text::print_table([header].into_iter().chain(runs.iter().map(row)))?;
            }
            if limit.is_none() && runs.len() == DEFAULT_LIMIT {
                text::note(&format!(
                    "These are the newest {DEFAULT_LIMIT}; --limit lists more."
                ));
            }
        }
        Command::Cancel { id } => control::cancel(common, &client, id).await?,
        Command::Retry { id } => control::fire::retry(common, &client, id).await?,
        Command::Dismiss { id } => control::dismiss::run(common, &client, id).await?,
        Command::Prune { older_than } => {
            let deleted = client.prune_runs(older_than).await?;
            if common.json {
                text::print_json(&json!({ "deleted": deleted }))?;
            } else {
                text::note(&format!("Deleted {}.", text::count(deleted, "run")));
            }
            if older_than.is_none() && !common.json {
                text::note("Runs within the retention were kept; --older-than deletes those too.");
            }
        }
        Command::Show(which) => {
            let run = find(&client, which).await?;
            if common.json {
                text::print_json(&run)?;
            } else {
                text::print_table(details(&run))?;
            }
        }
        Command::Logs(which) => {
            let id = find(&client, which).await?.id();
            let output = client.output(id).await?.unwrap_or_default();
            if common.json {
                text::print_json(
                    &json!({ "id": id.to_string(), "output": String::from_utf8_lossy(&output) }),
                )?;
            } else {
                print_output(&output)?;
            }
        }
    }
    Ok(())
}

async fn page(
    client: &Client,
    filter: &RunFilter,
    before: Option<&Run>,
    limit: usize,
) -> tickonce::Result<Vec<Run>> {
    let mut filter = filter.clone().limit(limit.min(PAGE));
    if let Some(run) = before {
        filter = filter.before(run.id());
    }
    client.runs(&filter).await
}

async fn list(client: &Client, filter: &RunFilter, limit: usize) -> tickonce::Result<Vec<Run>> {
    let mut runs = Vec::new();
    while runs.len() < limit {
        let page = page(client, filter, runs.last(), limit - runs.len()).await?;
        if page.is_empty() {
            break;
        }
        runs.extend(page);
    }
    Ok(runs)
}

async fn find(client: &Client, which: Which) -> Result<Run, Failure> {
    if let Some((id, text)) = which.id {
        if let Some(run) = client.run(id).await? {
            return Ok(run);
        }
        // A name such as "add-feed" reads as an id too.
        let fix = match client.job(&text).await? {
            Some(_) => suggest_job(&text),
            None => "`tickonce runs list` shows the ids".into(),
        };
        return Err(Failure::Failed(format!("there is no run {text}; {fix}")));
    }
    let job = which.job.unwrap_or_default();
    let mut runs = Vec::new();
    loop {
        runs = page(client, &RunFilter::new().job(&job), runs.last(), PAGE).await?;
        if let Some(started) = runs.iter().position(|run| run.started().is_some()) {
            return Ok(runs.swap_remove(started));
        }
        if runs.is_empty() {
            find_job(client, &job).await?;
            return Err(Failure::Failed(format!(
                "no run of the job {job:?} has started"
            )));
        }
    }
}

fn row(run: &Run) -> [String; 9] {
    let state = match run.firings() {
        1 => run.state().to_string(),
        firings => format!("{} ({firings})", run.state()),
    };
    [
        run.id().to_string(),
        run.task()
            .map_or(run.job().into(), |key| format!("{} {key}", run.job())),
        time::show(run.due()),
        run.attempt().to_string(),
        shard(run).unwrap_or("-".into()),
        state,
        took(run),
        run.node().unwrap_or("-").into(),
        run.reason().unwrap_or_default().into(),
    ]
}

fn details(run: &Run) -> impl Iterator<Item = [String; 2]> {
    let span = run.firings() > 1;
    [
        ("run", Some(run.id().to_string())),
        (
            if run.task().is_some() {
                "handler"
            } else {
                "job"
            },
            Some(run.job().into()),
        ),
        ("task", run.task().map(String::from)),
        ("due", Some(time::show(run.due()))),
        ("firings", span.then(|| run.firings().to_string())),
        ("last due", span.then(|| time::show(run.last_due()))),
        ("attempt", Some(run.attempt().to_string())),
        ("shard", shard(run)),
        ("state", Some(run.state().to_string())),
        ("reason", run.reason().map(String::from)),
        ("result", run.result().map(ToString::to_string)),
        ("node", run.node().map(String::from)),
        ("token", run.token().map(|token| token.to_string())),
        ("started", run.started().map(time::show)),
        ("finished", run.finished().map(time::show)),
    ]
    .into_iter()
    .filter_map(|(label, value)| Some([label.into(), value?]))
}

/// Counted from 0, as in `TICKONCE_SHARD`.
fn shard(run: &Run) -> Option<String> {
    (run.shards() > 1).then(|| format!("{} of {}", run.shard(), run.shards()))
}

fn took(run: &Run) -> String {
    // A lost run is finished when that is noticed, which may be long after it ended.
    let ended = run.finished().filter(|_| run.state() != RunState::Lost);
    match run.started().zip(ended) {
        Some((started, finished)) => {
            let millis = finished.duration_since(started).as_millis() as i64;
            format!("{:#}", jiff::SignedDuration::from_millis(millis.max(0)))
        }
        None => "-".into(),
    }
}

/// The very bytes for a file or a pipe, but nothing that a terminal would obey.
fn print_output(output: &[u8]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if out.is_terminal() {
        for line in String::from_utf8_lossy(output).lines() {
            let cells: Vec<_> = line.split('\t').map(text::printable).collect();
            writeln!(out, "{}", cells.join("\t"))?;
        }
    } else {
        out.write_all(output)?;
    }
    out.flush()
}
