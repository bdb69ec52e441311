//! `tickonce runs`.

use std::time::Duration;

use serde_json::{Value, json};
use tickonce::{RunId, RunState, parse_duration};
use tickonce_file::time;

use super::output;
use crate::api::answers::{Run, RunDetail};
use crate::api::{self, Api, Call};
use crate::common::{Common, ReasonArg};
use crate::control::fire::WaitArg;
use crate::failure::Failure;
use crate::{control, text, when};

const DEFAULT_LIMIT: usize = 100;

#[derive(clap::Args)]
pub(crate) struct List {
    /// Only this job's runs
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// Only the runs of jobs whose names hold this text, in either letter case
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// The runs of tasks, in the place of those of jobs; --job and --search then go by the handler
    #[arg(long)]
    tasks: bool,
    /// Only the runs in this state, such as failed or interrupted
    #[arg(long)]
    state: Option<RunState>,
    /// Only the runs of this node
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Only the runs that were put on record then or later; 2h is two hours ago
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only the runs that were put on record before then
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    #[command(flatten)]
    zone: when::Zone,
    /// The most runs to list [default: 100]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List runs, newest first
    List(List),
    /// Show one run
    Show(Which),
    /// Print what a run's command wrote
    Logs {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        how: output::Args,
    },
    /// Cancel a pending run, or stop a running one on whichever node has it
    Cancel {
        /// The run's id, as `runs list` gives it
        id: RunId,
        /// Cancel every run of the backfill that it belongs to
        #[arg(long)]
        backfill: bool,
        #[command(flatten)]
        why: ReasonArg,
    },
    /// Repeat a run's firing, with its due time and payload, and print the new run's id
    Retry {
        /// The run's id, as `runs list` gives it
        id: RunId,
        #[command(flatten)]
        wait: WaitArg,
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
    match command {
        Command::List(args) => list(common, &common.api().await?, args).await,
        Command::Cancel { id, backfill, why } => {
            control::cancel(common, &common.api().await?, id, backfill, why).await
        }
        Command::Retry { id, wait } => {
            control::fire::retry(common, &common.api().await?, id, wait).await
        }
        Command::Dismiss { id } => control::dismiss::run(common, &common.api().await?, id).await,
        Command::Prune { older_than } => prune(common, older_than).await,
        Command::Show(which) => {
            let run = find(&common.api().await?, which).await?;
            match common.json {
                true => Ok(text::print_json(&run)?),
                false => Ok(text::print_table(details(api::read(&run)?))?),
            }
        }
        Command::Logs { which, how } => {
            let api = common.api().await?;
            let run: Run = api::read(&find(&api, which).await?)?;
            output::run(common, &api, &run.id, how).await
        }
    }
}

async fn prune(common: &Common, older_than: Option<Duration>) -> Result<(), Failure> {
    let deleted = common.client().await?.prune_runs(older_than).await?;
    if common.json {
        return Ok(text::print_json(&json!({ "deleted": deleted }))?);
    }
    text::note(&format!("Deleted {}.", text::count(deleted, "run")));
    if older_than.is_none() {
        text::note("Runs within the retention were kept; --older-than deletes those too.");
    }
    Ok(())
}

async fn list(common: &Common, api: &Api, args: List) -> Result<(), Failure> {
    let time =
        |flag, text: Option<String>| text.map(|text| args.zone.past(flag, &text)).transpose();
    let of_job = Call::get("runs")
        .with("job", args.job.as_ref())
        .with("tasks", Some(args.tasks));
    let call = of_job
        .clone()
        .with("search", args.search)
        .with("state", args.state)
        .with("node", args.node);
    let call = call
        .with("since", time("--since", args.since)?)
        .with("until", time("--until", args.until)?);
    let (runs, has_more) = api.list(call, args.limit.unwrap_or(DEFAULT_LIMIT)).await?;
    // A removed job keeps its history, so its name is good while it has runs.
    if let Some(job) = &args.job
        && !args.tasks
        && runs.is_empty()
        && api.list(of_job, 1).await?.0.is_empty()
    {
        api.job::<Value>(job).await?;
    }
    text::print_list(
        common.json,
        [
            "RUN", "JOB", "DUE", "ATTEMPT", "SHARD", "STATE", "TOOK", "NODE", "REASON",
        ],
        &runs,
        row,
    )?;
    if args.limit.is_none() && has_more {
        text::note(&format!(
            "These are the newest {DEFAULT_LIMIT}; --limit lists more."
        ));
    }
    Ok(())
}

async fn find(api: &Api, which: Which) -> Result<Value, Failure> {
    if let Some((id, text)) = which.id {
        return match api.run(id).await {
            Err(refusal) if refusal.is("not_found") => {
                // A name such as "add-feed" reads as an id too.
                let fix = match api.job::<Value>(&text).await {
                    Ok(_) => suggest_job(&text),
                    Err(_) => "`tickonce runs list` shows the ids".into(),
                };
                Err(Failure::Failed(format!("there is no run {text}; {fix}")))
            }
            found => Ok(found?),
        };
    }
    let (job, mut last) = (which.job.unwrap_or_default(), None);
    loop {
        let page = Call::get("runs")
            .with("job", Some(&job))
            .with("after", last);
        let mut runs: Vec<Run> = api::read(&api.list(page, DEFAULT_LIMIT).await?.0.into())?;
        if let Some(run) = runs
            .iter()
            .find(|run| run.started.is_some() && !job.is_empty())
        {
            return Ok(api.run(&run.id).await?);
        }
        last = runs.pop().filter(|_| !job.is_empty()).map(|run| run.id);
        if last.is_none() {
            api.job::<Value>(&job).await?;
            return Err(Failure::Failed(format!(
                "no run of the job {job:?} has started"
            )));
        }
    }
}

fn row(run: Run) -> [String; 9] {
    let state = match run.firings {
        1 => run.state.to_string(),
        firings => format!("{} ({firings})", run.state),
    };
    [
        run.id.clone(),
        run.task
            .as_ref()
            .map_or(run.job.clone(), |key| format!("{} {key}", run.job)),
        time::show(run.due),
        run.attempt.to_string(),
        run.shard().unwrap_or("-".into()),
        state,
        took(&run),
        run.node.unwrap_or("-".into()),
        run.reason.unwrap_or_default(),
    ]
}

fn details(
    RunDetail {
        run,
        has_payload,
        payload,
        release,
        ..
    }: RunDetail,
) -> impl Iterator<Item = [String; 2]> {
    let (span, shard) = (run.firings > 1, run.shard());
    let payload = payload
        .map(|payload| payload.to_string())
        .or(has_payload.then(|| "[hidden]".into()));
    [
        ("run", Some(run.id)),
        (
            if run.task.is_some() { "handler" } else { "job" },
            Some(run.job),
        ),
        ("task", run.task),
        ("due", Some(time::show(run.due))),
        ("firings", span.then(|| run.firings.to_string())),
        ("last due", span.then(|| time::show(run.last_due))),
        ("fired by", Some(run.fired_by.to_string())),
        ("payload", payload),
        ("attempt", Some(run.attempt.to_string())),
        ("shard", shard),
        ("state", Some(run.state.to_string())),
        ("reason", run.reason),
        (
            "exit status",
            run.exit_status.map(|status| status.to_string()),
        ),
        ("cancelled", run.cancel_note.map(|note| note.to_string())),
        ("lock freed", release.map(|note| note.to_string())),
        ("result", run.result.map(|result| result.to_string())),
        ("node", run.node),
        ("token", run.token),
        ("started", run.started.map(time::show)),
        ("finished", run.finished.map(time::show)),
    ]
    .into_iter()
    .filter_map(|(label, value)| Some([label.into(), value?]))
}

fn took(run: &Run) -> String {
    // A lost run is finished when that is noticed, which may be long after it ended.
    let ended = run.finished.filter(|_| run.state != RunState::Lost);
    match run.started.zip(ended) {
        Some((started, finished)) => {
            let millis = finished.duration_since(started).as_millis() as i64;
            format!("{:#}", jiff::SignedDuration::from_millis(millis.max(0)))
        }
        None => "-".into(),
    }
}
