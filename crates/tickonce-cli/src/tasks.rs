//! `tickonce tasks`.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tickonce::{TaskState, parse_duration};
use tickonce_file::time::{self, Written};

use crate::api::answers::{Run, Trouble};
use crate::api::{self, Api, Call, segment};
use crate::common::Common;
use crate::control::{Silence, parse_json};
use crate::failure::Failure;
use crate::{text, when};

const DEFAULT_LIMIT: usize = 100;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Count the tasks, by handler and state
    Count,
    /// List tasks: each handler's together, the next to start first
    List {
        /// Only this handler's; tickonce_inbox lists the rows that were refused in that table
        #[arg(long, value_name = "NAME")]
        handler: Option<String>,
        /// Only those that are scheduled, pending, running or failed
        #[arg(long)]
        state: Option<TaskState>,
        /// The most tasks to list [default: 100]
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// List what is wrong with any handler's tasks
    Troubles,
    /// Add a task for a live node's handler, or one that fires a job
    Add(Add),
    /// Give a handler's failed tasks one more attempt
    Retry {
        /// The handler's name
        handler: String,
        /// Only the task with this key
        #[arg(long)]
        key: Option<String>,
    },
    /// Have no alert tell of the troubles of a handler's tasks for a while
    Silence {
        /// The handler's name
        handler: String,
        #[command(flatten)]
        silence: Silence,
    },
    /// Take one of a handler's tasks away, or all in one state
    #[command(group = clap::ArgGroup::new("which").required(true))]
    Discard {
        /// The handler's name
        handler: String,
        /// The task with this key, whatever its state
        #[arg(long, group = "which")]
        key: Option<String>,
        /// All that are scheduled, pending, running or failed
        #[arg(long, group = "which")]
        state: Option<TaskState>,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub(crate) struct Add {
    /// The handler that is to do it
    #[arg(long, value_name = "NAME", group = "target")]
    handler: Option<String>,
    /// The job that it is to fire
    #[arg(long, value_name = "NAME", group = "target")]
    job: Option<String>,
    /// Its payload
    #[arg(long, value_name = "JSON", value_parser = parse_json, allow_negative_numbers = true)]
    payload: Option<Value>,
    /// While a task with this key is waiting or running, that one is kept
    #[arg(long)]
    key: Option<String>,
    /// Take the place of the task with the key instead
    #[arg(long, requires = "key")]
    replace: bool,
    /// Due after this long [default: now]
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    delay: Option<Duration>,
    /// Due at this time, which has an offset
    #[arg(long, value_name = "TIME", conflicts_with = "delay")]
    at: Option<String>,
}

pub(crate) async fn run(common: &Common, command: Command) -> Result<(), Failure> {
    let api = common.api().await?;
    let on = |handler: &str, action: &str, body: Value| {
        Call::post(format!("handlers/{}/{action}", segment(handler)), body)
    };
    match command {
        Command::Count => {
            let header = [
                "HANDLER",
                "NODES",
                "SCHEDULED",
                "PENDING",
                "RUNNING",
                "FAILED",
            ];
            text::print_list(
                common.json,
                header,
                &api.items(Call::get("handlers")).await?,
                counts,
            )
        }
        Command::List {
            handler,
            state,
            limit,
        } => {
            let call = Call::get("tasks")
                .with("handler", handler)
                .with("state", state);
            let (tasks, has_more) = api.list(call, limit.unwrap_or(DEFAULT_LIMIT)).await?;
            text::print_list(
                common.json,
                ["HANDLER", "KEY", "STATE", "DUE", "ATTEMPT", "RUN", "REASON"],
                &tasks,
                row,
            )?;
            if limit.is_none() && has_more {
                text::note(&format!(
                    "These are the first {DEFAULT_LIMIT}; --limit lists more."
                ));
            }
            Ok(())
        }
        Command::Troubles => {
            let header = ["HANDLER", "TROUBLE", "TASKS", "SINCE", "CAUSE"];
            text::print_list(
                common.json,
                header,
                &api.items(Call::get("task-troubles")).await?,
                trouble,
            )
        }
        Command::Add(args) => add(common, &api, args).await,
        Command::Retry { handler, key } => report(
            common,
            "retried",
            &handler,
            api.call(on(&handler, "retry", json!({ "key": key })))
                .await?,
        ),
        Command::Discard {
            handler,
            key,
            state,
        } => report(
            common,
            "discarded",
            &handler,
            api.call(on(
                &handler,
                "discard",
                json!({ "key": key, "state": state }),
            ))
            .await?,
        ),
        Command::Silence { handler, silence } => {
            api.call::<()>(on(&handler, "silence", silence.fields()))
                .await?;
            let result = silence.result();
            text::print_result(
                common.json,
                &json!({ "handler": handler, "result": result }),
                format!("{result} handler {handler:?}"),
            )
        }
    }
}

async fn add(common: &Common, api: &Api, args: Add) -> Result<(), Failure> {
    let at = args
        .at
        .map(|at| Written::parse(&at)?.resolve(None))
        .transpose();
    let at = at.map_err(|cause| Failure::bad_input(format_args!("--at: {cause}")))?;
    let task = json!({
        "handler": args.handler, "job": args.job, "payload": args.payload, "key": args.key,
        "replace": args.replace, "delay": args.delay.map(when::length), "at": at,
    });
    let added: Value = api.call(Call::fire("tasks", task)).await?;
    match common.json {
        true => text::print_json(&added)?,
        false => text::print_table([api::read::<[String; 3]>(&json!([
            added["outcome"],
            added["handler"],
            added["key"]
        ]))?])?,
    }
    Ok(())
}

#[derive(Deserialize)]
struct Touched {
    count: usize,
}

fn report(
    common: &Common,
    verb: &str,
    handler: &str,
    Touched { count }: Touched,
) -> Result<(), Failure> {
    if count == 0 {
        return Err(Failure::Failed(format!(
            "handler {handler:?} has no such task to be {verb}; `tickonce tasks list` shows what there is"
        )));
    }
    let line = format!("{verb} {} of {handler:?}", text::count(count, "task"));
    text::print_result(
        common.json,
        &json!({ "handler": handler, "result": verb, "count": count }),
        line,
    )
}

#[derive(Deserialize)]
struct Handler {
    name: String,
    nodes: usize,
    scheduled: usize,
    pending: usize,
    running: usize,
    failed: usize,
}

fn counts(it: Handler) -> [String; 6] {
    let [nodes, scheduled, pending, running, failed] =
        [it.nodes, it.scheduled, it.pending, it.running, it.failed].map(|count| count.to_string());
    [it.name, nodes, scheduled, pending, running, failed]
}

#[derive(Deserialize)]
struct Task {
    handler: String,
    key: String,
    state: String,
    due: Timestamp,
    next: Option<Timestamp>,
    attempt: u32,
    reason: Option<String>,
    run: Option<Run>,
}

fn row(task: Task) -> [String; 7] {
    [
        task.handler,
        task.key,
        task.state,
        time::show(task.next.unwrap_or(task.due)),
        task.attempt.to_string(),
        task.run.map_or("-".into(), |run| run.id),
        task.reason.unwrap_or_default(),
    ]
}

#[derive(Deserialize)]
struct TaskTrouble {
    handler: String,
    #[serde(flatten)]
    trouble: Trouble,
}

fn trouble(TaskTrouble { handler, trouble }: TaskTrouble) -> [String; 5] {
    [
        handler,
        trouble.kind,
        trouble.count.to_string(),
        time::show(trouble.since),
        trouble.cause,
    ]
}
