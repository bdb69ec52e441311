//! Whether stored jobs that are not due cost a busy one anything, and how long many take to declare.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use tickonce::{Client, Job, Schedule, Scheduler, Store, Timestamp};
use tickonce_testkit::Postgres;

use crate::Result;

const FIRINGS: usize = 500;
const DECLARED: usize = 50_000;

pub async fn run() -> Result<()> {
    let server = Postgres::start();
    let store = Store::connect(server.url()).await?;
    let yearly = Schedule::every(Duration::from_secs(365 * 86_400));
    let yearly = yearly.initial_delay(Duration::from_secs(86_400));
    Client::new(store.clone())
        .put(Job::new("idle", yearly.clone()).handler("idle"))
        .await?;

    println!(
        "\n| Idle jobs on postgres | Late p50 | Late p99 | The process's memory |\n|---|---|---|---|"
    );
    let mut stored = 1;
    for idle in [1000, 1_000_000] {
        // Copied in the database: a million calls would take longer than the rest together.
        server.sql(&format!(
            "INSERT INTO tickonce_records (namespace, kind, name, version, wake, route, flags, state, spec)
             SELECT namespace, kind, name || n, version, wake + n, route, flags, state,
                    replace(spec, '\"name\":\"idle\"', '\"name\":\"idle' || n || '\"')
             FROM tickonce_records, generate_series({stored}, {idle} - 1) n WHERE name = 'idle'"
        ));
        server.sql("CHECKPOINT");
        stored = idle;
        let (p50, p99, memory) = busy_job(&store, idle).await?;
        println!("| {idle} | {p50:.1} ms | {p99:.1} ms | {memory} |");
    }

    println!("\n| Declaring 50,000 jobs on postgres | Start |\n|---|---|");
    let store = Store::builder(server.url())
        .namespace("declared")
        .connect()
        .await?;
    for occasion in ["new", "already stored"] {
        let began = Instant::now();
        let node = Scheduler::builder(store.clone()).handler("idle", async |_| Ok(()));
        let jobs =
            (0..DECLARED).map(|n| Job::new(format!("job-{n}"), yearly.clone()).handler("idle"));
        let node = jobs
            .fold(node, |node, job| node.declare(job))
            .start()
            .await?;
        println!("| {occasion} | {:.1} s |", began.elapsed().as_secs_f64());
        node.shutdown().await?;
    }
    Ok(())
}

/// The lateness of a job due every 20 ms, on a node that could run the idle ones too.
async fn busy_job(store: &Store, round: usize) -> Result<(f64, f64, String)> {
    let (firings, mut late) = tokio::sync::mpsc::unbounded_channel();
    let busy = Job::new(
        format!("busy {round}"),
        Schedule::every(Duration::from_millis(20)),
    );
    let node = Scheduler::builder(store.clone()).handler("idle", async |_| Ok(()));
    let node = node.job(busy, move |cx| {
        firings.send(Timestamp::now().duration_since(cx.due())).ok();
        async { Ok(()) }
    });
    let node = node.start().await?;
    let mut lateness = Histogram::<u64>::new(3)?;
    for _ in 0..FIRINGS {
        lateness += late
            .recv()
            .await
            .ok_or("the node stopped")?
            .as_micros()
            .max(0) as u64;
    }
    let status = std::fs::read_to_string("/proc/self/status")?;
    let memory = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    node.shutdown().await?;
    let millis = |quantile| lateness.value_at_quantile(quantile) as f64 / 1000.0;
    Ok((
        millis(0.5),
        millis(0.99),
        memory.unwrap_or_default().trim().into(),
    ))
}
