//! Whether millions of runs, or pruning them, slow firings or reads down.

use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tickonce::{Client, JobFilter, RunFilter, Store};
use tickonce_testkit::Postgres;

use crate::clock::{self, micros};
use crate::cluster::Cluster;
use crate::node::{Engine, Spec, Work};
use crate::options::Options;
use crate::report::ratios::Ratio;
use crate::report::table;
use crate::servers::{self, numbers};
use crate::stats::quantile;
use crate::{Result, block_on, seed};

/// About 35 days of them, so the default retention has some to prune.
const RUNS: usize = 5_000_000;
const READS: usize = 20;

const NOTE_DELETIONS: &str = "
    CREATE TABLE deletions (runs bigint);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO deletions SELECT count(*) FROM gone; RETURN NULL; END';
    CREATE TRIGGER note AFTER DELETE ON tickonce_runs REFERENCING OLD TABLE AS gone
        FOR EACH STATEMENT EXECUTE FUNCTION note()";
const DELETIONS: &str = "SELECT coalesce(sum(runs), 0), coalesce(max(runs), 0) FROM deletions";
/// Or the year of the earlier nodes would go on protecting the jobs that the last cannot run.
const FORGET_RETENTIONS: &str =
    "DELETE FROM tickonce_records WHERE name LIKE 'tickonce.retention/%'";

pub fn run(options: &Options) -> Result<Vec<Ratio>> {
    table::head(&[
        "History",
        "Late p50",
        "Late p99",
        "A bare sync, p99",
        "Slowest list of jobs",
        "Slowest history of a job",
        "Runs pruned",
        "Largest batch",
    ]);
    let server = servers::postgres(&[]);
    seed::first_jobs_alone(&server)?;
    server.sql(NOTE_DELETIONS);
    let [few, many] = [seed::JOBS, RUNS].map(|runs| table::whole(runs as f64) + " runs");
    measure(options, &server, few.clone(), seed::YEAR)?;
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| write_files(&is_done));
        let measured = measure(options, &server, few + ", and a busy disk", seed::YEAR);
        is_done.store(true, Relaxed);
        measured.and(writing.join().map_err(|_| "the writer panicked")?)
    })?;
    seed::history(&server, RUNS)?;
    measure(options, &server, many.clone(), seed::YEAR)?;
    server.sql(FORGET_RETENTIONS);
    measure(options, &server, many + ", pruning", Duration::ZERO)?;
    Ok(Vec::new())
}

fn measure(options: &Options, server: &Postgres, name: String, retention: Duration) -> Result<()> {
    let spec = Spec {
        retention,
        ..Spec::new(options, server.url(), Work::Probe, 1)
    };
    let cluster = Cluster::start(Engine::Tickonce, &spec, 1)?;
    // No warm-up, since pruning begins at once.
    let from = clock::now();
    let span = options.span;
    let syncs = std::thread::spawn(move || bare_syncs(span));
    let [jobs, runs] = block_on(slowest_reads(server, options.span))?;
    let watched = cluster.watch_over(from..from + micros(options.span))?;
    let [pruned, batch] = numbers(server, DELETIONS)?;
    table::row(&[
        name,
        table::millis(watched.lateness.p50),
        table::millis(watched.lateness.p99),
        table::millis(syncs.join().map_err(|_| "the syncs panicked")??),
        table::millis(jobs.as_secs_f64() * 1e3),
        table::millis(runs.as_secs_f64() * 1e3),
        table::whole(pruned),
        table::whole(batch),
    ]);
    Ok(())
}

/// The p99, in milliseconds, of a probe that only syncs a file on the server's disk. A stall that it has too is the disk's.
fn bare_syncs(span: Duration) -> Result<f64> {
    let (file, began, mut lateness) = (tempfile::tempfile()?, Instant::now(), Vec::new());
    for due in (0..span.as_millis() as u64)
        .step_by(20)
        .map(|millis| began + Duration::from_millis(millis))
    {
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        file.write_all_at(&[1; 8192], 0)?;
        file.sync_data()?;
        lateness.push(due.elapsed().as_secs_f64() * 1e3);
    }
    Ok(quantile(&mut lateness, 0.99))
}

/// Writes and syncs files of 256 MiB on the server's disk, as a backup beside it would.
fn write_files(is_done: &AtomicBool) -> Result<()> {
    let block = vec![1; 1 << 20];
    while !is_done.load(Relaxed) {
        let file = tempfile::tempfile()?;
        (0..256).try_for_each(|at| file.write_all_at(&block, at << 20))?;
        file.sync_all()?;
    }
    Ok(())
}

/// Of a page of jobs and a page of one job's runs, read throughout `span`.
async fn slowest_reads(server: &Postgres, span: Duration) -> Result<[Duration; 2]> {
    let client = Client::new(Store::connect(server.url()).await?);
    let (mut jobs, mut runs) = (Duration::ZERO, Duration::ZERO);
    for job in (0..READS).map(|n| format!("job-{n}")) {
        let began = Instant::now();
        client.jobs(&JobFilter::new()).await?;
        jobs = jobs.max(began.elapsed());
        let began = Instant::now();
        if client.runs(&RunFilter::new().job(&job)).await?.is_empty() {
            return Err(format!("{job} has no runs").into());
        }
        runs = runs.max(began.elapsed());
        tokio::time::sleep(span / READS as u32).await;
    }
    Ok([jobs, runs])
}
