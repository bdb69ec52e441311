//! `tickonce serve`: one node, from its start to its hand-over.

mod connections;
mod lineage;
mod listen;
mod loader;
mod reload;

use std::io;
use std::num::NonZeroUsize;
use std::pin::pin;
use std::time::Duration;

use tickonce::alert::Alert;
use tickonce::{RunFeed, Scheduler, SchedulerBuilder, Store, parse_duration};
use tickonce_file::Loaded;
use tickonce_file::work::command;
use tickonce_handlers::process::{limits, name_this_process};
use tickonce_handlers::{Handlers, StartError};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::common::Common;
use crate::failure::Failure;
use crate::{log, source, text};
use listen::Listener;
use loader::Loader;
use reload::Watcher;

/// How long a start that has been told to stop may still take. Letting it finish is
/// the only way to hand its session over at once.
const START_PATIENCE: Duration = Duration::from_secs(3);
const WORKERS: usize = 128;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    jobs: source::Args,
    /// How the log on standard error is written
    #[arg(
        long,
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    #[arg(env = "TICKONCE_LOG_FORMAT")]
    log_format: log::Format,
    /// This node's name in the history [default: the host name]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// A label that a job's `on` can ask for; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// Also run commands and HTTP requests that were added or edited through the store or the API
    #[arg(long)]
    allow_commands: bool,
    /// How long a dead or frozen node keeps its runs [default: 60s]
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    lease: Option<Duration>,
    /// The most commands that run at once [default: 128, or what the system's limits leave room for]
    #[arg(long, value_name = "N")]
    workers: Option<NonZeroUsize>,
    /// How long the finished runs of this node's jobs are kept, unless a job has `retention` [default: 30d]
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    retention: Option<Duration>,
    /// How long runs may take to finish at shutdown [default: 25s]
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    drain: Option<Duration>,
    /// Where to serve the dashboard and the API: HOST:PORT, or off
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8421")]
    #[arg(env = "TICKONCE_LISTEN", value_parser = listen::address)]
    listen: listen::Address,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    match text
        .split_once('=')
        .map(|(key, value)| (key.trim(), value.trim()))
    {
        Some((key, value)) if !key.is_empty() && !value.is_empty() => {
            Ok((key.into(), value.into()))
        }
        _ => Err("a label is a key and a value, as in zone=eu"),
    }
}

impl Args {
    fn builder(&self, store: Store) -> SchedulerBuilder {
        let mut builder = Scheduler::builder(store);
        if let Some(node) = &self.node {
            builder = builder.node(node);
        }
        for (key, value) in &self.labels {
            builder = builder.label(key, value);
        }
        if let Some(lease) = self.lease {
            builder = builder.lease(lease);
        }
        if let Some(retention) = self.retention {
            builder = builder.retention(retention);
        }
        if let Some(drain) = self.drain {
            builder = builder.drain(drain);
        }
        builder
    }

    /// Runs that the system has no room for are better left pending, where other nodes can take them.
    fn workers(&self, has_commands: bool) -> usize {
        if let Some(workers) = self.workers {
            return workers.get();
        }
        match limits::tightest(has_commands || self.allow_commands) {
            Some(limit) if limit.runs() < WORKERS => {
                tracing::warn!(
                    "at most {} at once, since only {limit} are allowed; raise that limit, or choose the number with --workers",
                    text::count(limit.runs(), "run")
                );
                limit.runs()
            }
            _ => WORKERS,
        }
    }

    /// Has the library judge the options before a real store is opened, and perhaps created.
    async fn validate(&self) -> tickonce::Result<()> {
        self.builder(Store::memory())
            .start()
            .await?
            .shutdown_now()
            .await
    }
}

pub(crate) async fn run(common: &Common, args: Args) -> Result<(), Failure> {
    // First, so that no signal during the start meets its default action.
    let mut stop = Stop::listen()?;
    let hangup = signal(SignalKind::hangup())?;
    name_this_process("tickonce");
    limits::raise_descriptors();
    args.validate().await?;
    // The library reports store trouble itself; the driver would say it all again.
    log::start_in(args.log_format, "error,tickonce=info");

    let prepare = async {
        let (mut watcher, mut jobs) = Watcher::load(Loader::new(&args)?).await?;
        let mut listener = Listener::bind(&args.listen)?;
        watcher.link = listener.as_ref().map(Listener::alert_link).transpose()?;
        let alerts = watcher.alerts(&jobs.alerts).map_err(Failure::BadInput)?;
        let locks = match common.has_lock_store() {
            true => Some(common.create_lock_store().await?),
            false => None,
        };
        let store = common.create_store().await?;
        store.check_fit_for_jobs().await?;
        watcher.fit_to(&store, &mut jobs).await?;
        if let Some(listener) = &mut listener {
            listener.connect(common, &store, locks.as_ref()).await?;
        }
        Ok::<_, Failure>((watcher, jobs, alerts, store, locks, listener))
    };
    let (mut watcher, jobs, alerts, store, locks, listener) = tokio::select! {
        prepared = prepare => prepared?,
        () = stop.requested() => return Ok(()),
    };

    let mut starting = pin!(start(&args, store, locks, listener, jobs, alerts));
    let scheduler = tokio::select! {
        started = &mut starting => {
            let (scheduler, feed) = started?;
            tokio::select! {
                never = watcher.follow(&scheduler, hangup) => match never {},
                () = node_ended(feed) => return Err(Failure::Failed(
                    "the node has ended by itself and runs no more jobs; see the log above, and start it again".into(),
                )),
                () = stop.requested() => scheduler,
            }
        }
        () = stop.requested() => match tokio::time::timeout(START_PATIENCE, starting).await {
            Ok(started) => started?.0,
            Err(_) => return Ok(()),
        },
    };
    // The stop may have come before the note, and an edited line would then lose its pause.
    let note = tokio::time::timeout(START_PATIENCE, watcher.note());
    tokio::join!(shut_down(&scheduler, args.drain, stop), note).0
}

async fn start(
    args: &Args,
    store: Store,
    locks: Option<Store>,
    listener: Option<Listener>,
    Loaded {
        jobs,
        lanes,
        xxl_job,
        ..
    }: Loaded,
    alerts: Vec<Alert>,
) -> Result<(Scheduler, RunFeed), Failure> {
    let serving = format!(
        "serving {} from {} on {store}",
        text::count(jobs.len(), "job"),
        args.jobs.path().display()
    );
    let handlers = (Handlers::start(&store, xxl_job).await).map_err(|error| match error {
        StartError::BadInput(cause) => Failure::BadInput(cause),
        StartError::Failed(cause) => Failure::Failed(cause),
    })?;
    let has_commands = (jobs.iter()).any(|job| job.handler_name() == Some(command::HANDLER));
    let builder = args.builder(store).workers(args.workers(has_commands));
    let mut builder = handlers.add_to(builder, args.allow_commands);
    if let Some(locks) = locks {
        builder = builder.locks(locks);
    }
    builder = alerts.into_iter().fold(builder, SchedulerBuilder::alert);
    for lane in lanes {
        builder = builder.lane(lane);
    }
    for job in jobs {
        builder = builder.declare(job);
    }
    let feed = builder.feed();
    let scheduler = builder.start().await?;
    if let Some(listener) = listener {
        let routes = handlers.routes().unwrap_or_default();
        listener.serve(&scheduler, args.allow_commands, routes)?;
    } else if handlers.routes().is_some() {
        tracing::warn!(
            "with --listen off, xxl-job's executors must register and call back at another node"
        );
    }
    tracing::info!("{}", text::printable(&serving));
    Ok((scheduler, feed))
}

/// A feed closes with the node's task, also if that panics.
async fn node_ended(mut feed: RunFeed) {
    while feed.next().await.is_some() {}
}

async fn shut_down(
    scheduler: &Scheduler,
    drain: Option<Duration>,
    mut stop: Stop,
) -> Result<(), Failure> {
    let time = drain.map_or("time".into(), |drain| format!("up to {drain:?}"));
    tracing::info!(
        "stopping: runs have {time} to finish (--drain); a second signal stops them now"
    );
    let mut draining = pin!(scheduler.shutdown());
    tokio::select! {
        drained = &mut draining => drained?,
        () = stop.requested() => {
            tracing::info!("stopping the runs now");
            tokio::join!(draining, scheduler.shutdown_now()).0?;
        }
    }
    tracing::info!("stopped");
    Ok(())
}

/// SIGTERM and SIGINT, which mean the same.
struct Stop([Signal; 2]);

impl Stop {
    fn listen() -> io::Result<Self> {
        Ok(Self([
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        ]))
    }

    async fn requested(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
