//! A node: a program like any user's, whose jobs and lock holders keep a journal.
//!
//! They work for as long as the library lets them, past being told to stop, so
//! that a deadline which is too generous shows as an overlap.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tickonce::alert::Alert;
use tickonce::lock::{Held, Layout};
use tickonce::{
    Client, Documents, Job, JobError, Lane, Locks, Retry, RunContext, Schedule, Scheduler, Store,
    Task,
};
use tickonce_web::Dashboard;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::journal::{Clock, Journal};
use crate::workload::{Contest, JOBS_LOCK, LANE, Place, RETRIED, SINGLE, Workload};

/// How often work says that it is going on, in leases.
pub(crate) const BEAT: f64 = 0.05;
/// How long a task takes, and how long a node rests between two that it adds, in leases.
pub(crate) const TASK: f64 = 0.1;
/// The file that tells the nodes to add no more tasks.
pub(crate) const ENOUGH: &str = "enough";
const RETRY: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
pub(crate) struct Orders {
    pub(crate) name: String,
    pub(crate) url: String,
    pub(crate) workload: Workload,
    pub(crate) clock: Clock,
    pub(crate) folder: PathBuf,
    /// Where each node serves the workers, and the token that it takes.
    pub(crate) ports: BTreeMap<String, u16>,
    pub(crate) token: String,
}

/// Works until standard input ends, and then shuts down in good order.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn serve(orders: Orders) {
    // A frozen node cannot notice the end of its input.
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))
        .expect("cannot ask to die with the round");
    // faketime's library removes these only at an orderly exit.
    for file in ["faketime_shm", "sem.faketime_sem"] {
        let _ = std::fs::remove_file(format!("/dev/shm/{file}_{}", std::process::id()));
    }
    // So that a write past a limit on file sizes fails, as on a full disk.
    let too_large = SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw());
    let _ignored = signal(too_large).expect("cannot handle a signal");
    let log = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    log.with_ansi(false).with_writer(std::io::stderr).init();

    let journal: &Journal = Box::leak(Box::new(Journal::new(orders.clock)));
    let mut dismissed = tokio::spawn(async { tokio::io::stdin().read(&mut [0]).await });
    let (store, scheduler) = loop {
        match start(&orders, journal).await {
            Ok(started) => break started,
            Err(_) if dismissed.is_finished() => return,
            Err(error) => tracing::warn!("cannot start: {error}"),
        }
        sleep(RETRY).await;
    };
    if orders.workload.has_workers {
        serve_workers(&store, &orders).await;
    }
    journal.up();

    let mut contenders = JoinSet::new();
    for contest in orders.workload.contests() {
        if contest.node.is_none_or(|node| node == orders.name) {
            contenders.spawn(contend(store.clone(), contest, orders.workload, journal));
        }
    }
    if orders.workload.setup.holds_jobs() {
        contenders.spawn(add_tasks(
            Client::new(store.clone()),
            orders.folder,
            orders.workload,
            journal,
        ));
        contenders.spawn(pulse(store.clone(), orders.name, orders.workload, journal));
    }
    tokio::select! {
        _ = &mut dismissed => {}
        Some(ended) = contenders.join_next() => panic!("a contender has ended: {ended:?}"),
    }
    contenders.shutdown().await;
    if let Err(error) = scheduler.shutdown().await {
        tracing::warn!("the shutdown failed: {error}");
    }
    Locks::new(store).flush().await;
}

async fn start(orders: &Orders, journal: &'static Journal) -> tickonce::Result<(Store, Scheduler)> {
    let (store, workload) = (Store::connect(&orders.url).await?, orders.workload);
    let beat = workload.leases(BEAT);
    let builder = Scheduler::builder(store.clone()).node(&orders.name);
    let mut builder = builder.lease(workload.lease).drain(workload.leases(0.2));
    if workload.setup.holds_jobs() {
        let retry = Retry::attempts(5).backoff(beat).lost(true);
        let policy = Job::new(RETRIED, Schedule::on_demand()).retry(retry);
        builder = builder
            .lane(Lane::cluster(LANE.0, LANE.1))
            .task_policy(policy);
        for handler in [RETRIED, SINGLE] {
            builder = builder.handler(handler, move |cx| {
                work(cx, workload.leases(TASK), beat, journal)
            });
        }
        let alert = Alert::call("chaos", move |notice| {
            journal.told(&notice);
            std::future::ready(Ok(()))
        });
        builder =
            builder.alert(alert.jobs(workload.alerted().iter().map(|name| format!("{name}*"))));
    }
    for declared in workload.jobs() {
        if declared.place == Place::Nodes
            || matches!(declared.place, Place::Node(node) if node == orders.name)
        {
            builder = builder.job(declared.job, move |cx| {
                work(cx, declared.lasts, beat, journal)
            });
        }
    }
    Ok((store, builder.start().await?))
}

async fn serve_workers(store: &Store, orders: &Orders) {
    let token = orders.token.parse().expect("it is long enough");
    let dashboard = Dashboard::new(store.clone()).admin_token(token).build();
    let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, orders.ports[&orders.name])).await;
    let routes = axum::Router::new().fallback_service(dashboard);
    tokio::spawn(axum::serve(socket.expect("the port is reserved"), routes).into_future());
}

async fn add_tasks(client: Client, folder: PathBuf, workload: Workload, journal: &Journal) {
    for handler in workload.handlers().iter().cycle() {
        if folder.join(ENOUGH).exists() {
            break;
        }
        match client.add_task(Task::new(handler, ())).await {
            Ok(added) => journal.added(&added),
            Err(error) => tracing::warn!("{error}"),
        }
        sleep(workload.leases(TASK)).await;
    }
    journal.added_all();
    std::future::pending().await
}

async fn work(
    cx: RunContext,
    lasts: Duration,
    beat: Duration,
    journal: &Journal,
) -> Result<(), JobError> {
    let entry = journal.run(&cx);
    if let Some(token) = cx.lock_token() {
        // A handler cannot know when its lock was asked for.
        entry.holds(JOBS_LOCK, 0, token);
    }
    let until = Instant::now() + lasts;
    let obeys = || cx.is_cancelled() && !cx.held().is_some_and(Held::is_lost);
    while Instant::now() < until && !obeys() && entry.goes_on() {
        sleep(beat).await;
    }
    let fails = ["retry", RETRIED].contains(&cx.job()) && fastrand::bool();
    entry.returns(!fails);
    match fails {
        true => Err(std::io::Error::other("it fails every other time").into()),
        false => Ok(()),
    }
}

/// Reads and writes on the scheduler's runtime and connections, and so meets the delays that it does.
async fn pulse(store: Store, node: String, workload: Workload, journal: &Journal) {
    let pulses = Documents::new(store, "pulses");
    loop {
        if pulses.put(&node, &journal.clock.now(), None).await.is_ok() {
            journal.pulse();
        }
        sleep(workload.pulse()).await;
    }
}

async fn contend(store: Store, contest: Contest, workload: Workload, journal: &Journal) {
    let layout = match contest.shedlock {
        true => Layout::ShedLock,
        false => Layout::Native,
    };
    let lock = Locks::new(store).layout(layout).lock(&contest.lock);
    let lock = lock.ttl(workload.lease).limit(contest.limit);
    let lock = lock.wait(workload.lease * u32::from(contest.waits));
    loop {
        let asked = journal.clock.now();
        match lock.try_acquire().await {
            Ok(None) => {}
            Ok(Some(lease)) => {
                let until = Instant::now() + contest.lasts;
                let entry = journal.hold(&contest.lock, asked, lease.held());
                while entry.goes_on() && Instant::now() < until {
                    sleep(workload.leases(BEAT)).await;
                }
                if let Err(error) = lease.release().await {
                    tracing::warn!("{error}");
                }
            }
            Err(error) => tracing::warn!("{error}"),
        }
        sleep(workload.leases(0.1 + fastrand::f64() * 0.4)).await;
    }
}
