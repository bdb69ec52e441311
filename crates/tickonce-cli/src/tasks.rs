//! `tickonce tasks`.

use std::time::Duration;

use serde_json::{Value, json};
use tickonce::limits::PAGE;
use tickonce::{
    Client, HandlerStatus, Task, TaskFilter, TaskState, TaskStatus, TaskTrouble, parse_duration,
};
use tickonce_file::time::{self, Written};

use crate::common::Common;
use crate::control::parse_json;
use crate::failure::Failure;
use crate::text;

const DEFAULT_LIMIT: usize = 100;
const STATES: [TaskState; 4] = [
    TaskState::Scheduled,
    TaskState::Pending,
    TaskState::Running,
    TaskState::Failed,
];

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
    let client = common.client().await?;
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
            print(common, header, &client.task_handlers().await?, counts)
        }
        Command::List {
            handler,
            state,
            limit,
        } => {
            let filter = handler
                .into_iter()
                .fold(TaskFilter::new(), TaskFilter::handler);
            let filter = state.into_iter().fold(filter, TaskFilter::state);
            let tasks = list(&client, filter, limit.unwrap_or(DEFAULT_LIMIT)).await?;
            print(
                common,
                ["HANDLER", "KEY", "STATE", "DUE", "ATTEMPT", "RUN", "REASON"],
                &tasks,
                row,
            )?;
            if limit.is_none() && tasks.len() == DEFAULT_LIMIT {
                text::note(&format!(
                    "These are the first {DEFAULT_LIMIT}; --limit lists more."
                ));
            }
            Ok(())
        }
        Command::Troubles => {
            let header = ["HANDLER", "TROUBLE", "TASKS", "SINCE", "CAUSE"];
            print(common, header, &client.task_troubles().await?, trouble)
        }
        Command::Add(args) => add(common, &client, args).await,
        Command::Retry { handler, key } => {
            let count = match &key {
                Some(key) => client.retry_task(&handler, key).await?.into(),
                None => client.retry_tasks(&handler).await?,
            };
            report(common, "retried", &handler, count)
        }
        Command::Discard {
            handler,
            key,
            state,
        } => {
            let count = match state {
                Some(state) => client.discard_tasks(&handler, state).await?,
                None => client
                    .cancel_task(&handler, &key.unwrap_or_default())
                    .await?
                    .into(),
            };
            report(common, "discarded", &handler, count)
        }
    }
}

async fn add(common: &Common, client: &Client, args: Add) -> Result<(), Failure> {
    let mut task = match args.job {
        Some(job) => Task::for_job(job, args.payload),
        None => Task::new(args.handler.unwrap_or_default(), args.payload),
    };
    task = args
        .key
        .into_iter()
        .fold(task.replace(args.replace), Task::key)
        .delay(args.delay.unwrap_or_default());
    if let Some(at) = args.at {
        let at = Written::parse(&at).and_then(|time| time.resolve(None));
        task = task.at(at.map_err(|cause| Failure::bad_input(format_args!("--at: {cause}")))?);
    }
    client.check_task(&task).await?;
    let added = client.add_task(task).await?;
    let (handler, key, outcome) = (added.handler(), added.key(), text::word(added.outcome()));
    match common.json {
        true => text::print_json(&json!({ "handler": handler, "key": key, "outcome": outcome }))?,
        false => text::print_table([[outcome, handler.into(), key.into()]])?,
    }
    Ok(())
}

async fn list(
    client: &Client,
    mut filter: TaskFilter,
    limit: usize,
) -> tickonce::Result<Vec<TaskStatus>> {
    let mut tasks = Vec::new();
    while tasks.len() < limit {
        let page = client
            .tasks(&filter.clone().limit((limit - tasks.len()).min(PAGE)))
            .await?;
        let Some(last) = page.last() else { break };
        filter = filter.after(last.cursor());
        tasks.extend(page);
    }
    Ok(tasks)
}

fn report(common: &Common, verb: &str, handler: &str, count: usize) -> Result<(), Failure> {
    if count == 0 {
        return Err(Failure::Failed(format!(
            "handler {handler:?} has no such task to be {verb}; `tickonce tasks list` shows what there is"
        )));
    }
    match common.json {
        true => text::print_json(&json!({ "handler": handler, "result": verb, "count": count }))?,
        false => text::print_table([[format!(
            "{verb} {} of {handler:?}",
            text::count(count, "task")
        )]])?,
    }
    Ok(())
}

fn print<T: serde::Serialize, const N: usize>(
    common: &Common,
    header: [&str; N],
    items: &[T],
    row: fn(&T) -> [String; N],
) -> Result<(), Failure> {
    match common.json {
        true => text::print_json(&items)?,
        false => text::print_table(
            [header.map(String::from)]
                .into_iter()
                .chain(items.iter().map(row)),
        )?,
    }
    Ok(())
}

fn counts(handler: &HandlerStatus) -> [String; 6] {
    let [scheduled, pending, running, failed] =
        STATES.map(|state| handler.count(state).to_string());
    [
        handler.name().into(),
        handler.nodes().to_string(),
        scheduled,
        pending,
        running,
        failed,
    ]
}

fn row(task: &TaskStatus) -> [String; 7] {
    [
        task.handler().into(),
        task.key().into(),
        task.state().to_string(),
        time::show(task.next().unwrap_or(task.due())),
        task.attempt().to_string(),
        task.run().map_or("-".into(), |run| run.id().to_string()),
        task.reason().unwrap_or_default().into(),
    ]
}

fn trouble(of_tasks: &TaskTrouble) -> [String; 5] {
    let trouble = of_tasks.trouble();
    [
        of_tasks.handler().into(),
        text::word(trouble.kind()),
        trouble.count().to_string(),
        time::show(trouble.since()),
        trouble.cause().into(),
    ]
}
