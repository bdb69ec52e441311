//! Fills PostgreSQL with copies of real jobs and runs, since millions of calls would take too long.

use std::time::Duration;

use tickonce::{Client, Job, JobError, RunFilter, Schedule, Scheduler, Store};
use tickonce_testkit::{Postgres, eventually};

use crate::Result;
use crate::servers::numbers;

pub const HANDLER: &str = "work";
pub const YEAR: Duration = Duration::from_secs(365 * 86_400);
/// They are named `job-0` and so on. A history is a run a minute of each.
pub const JOBS: usize = 100;

pub fn far_off() -> Schedule {
    Schedule::every(YEAR).initial_delay(YEAR)
}

/// Stores [`JOBS`] jobs that are not due and have run once, and gives the node that ran them.
pub async fn first_jobs(server: &Postgres) -> Result<Scheduler> {
    let node = Scheduler::builder(Store::connect(server.url()).await?)
        .node("bench")
        .retention(YEAR);
    let node = node.handler(HANDLER, async |cx| {
        cx.write("one line of output\n");
        match cx.job().ends_with('7') {
            true => Err(JobError::new("it failed")),
            false => Ok(()),
        }
    });
    let node = node.start().await?;
    let client = Client::new(Store::connect(server.url()).await?);
    for name in (0..JOBS).map(|n| format!("job-{n}")) {
        let job = Job::new(&name, far_off());
        client.put(job.handler(HANDLER)).await?;
        client.trigger(&name).await?;
    }
    eventually("each job to have run", async || {
        let runs = client.runs(&RunFilter::new().limit(JOBS)).await.ok()?;
        runs.iter().all(|run| run.state().is_final()).then_some(())
    })
    .await;
    Ok(node)
}

/// Like [`first_jobs`], and leaves no node running.
pub fn first_jobs_alone(server: &Postgres) -> Result<()> {
    crate::block_on(async { Ok(first_jobs(server).await?.shutdown().await?) })
}

/// Brings the first jobs up to `total`.
pub fn jobs(server: &Postgres, total: usize) -> Result<()> {
    server.sql(&format!(
        r#"INSERT INTO tickonce_records (namespace, kind, name, version, wake, head_route, flags, state, spec)
           SELECT namespace, kind, name || '-' || n, version, wake + n, head_route, flags, state,
                  replace(spec, '"name":"job-0"', '"name":"job-0-' || n || '"')
           FROM tickonce_records, generate_series(1, {total} - {JOBS}) n WHERE name = 'job-0'"#
    ));
    settle(server, "tickonce_records WHERE name LIKE 'job-%'", total)
}

/// Copies each run of the first jobs into every earlier minute, oldest first, as a node would have.
pub fn history(server: &Postgres, total: usize) -> Result<()> {
    let minutes = total / JOBS;
    server.sql(&format!(
        r#"WITH real AS MATERIALIZED (
             SELECT *, regexp_replace(body, '\d{{16}}', '%1$s', 'g') AS form
             FROM tickonce_runs WHERE job LIKE 'job-%')
           INSERT INTO tickonce_runs
             (namespace_key, sequence, job_key, finished, namespace, job, body, output,
              by_state, by_node, by_job_state)
           SELECT namespace_key, sequence - back, job_key, finished - back, namespace, job,
                  format(form, sequence - back), output, by_state, by_node, by_job_state
           FROM generate_series(({minutes} - 1) * 60000000::bigint, 1, -60000000) back, real"#
    ));
    settle(server, "tickonce_runs WHERE job LIKE 'job-%'", total)
}

/// Leaves the server no work that would fall into a measurement, and checks the count.
fn settle(server: &Postgres, rows: &str, total: usize) -> Result<()> {
    server.sql("VACUUM ANALYZE");
    server.sql("CHECKPOINT");
    let [stored] = numbers(server, &format!("SELECT count(*) FROM {rows}"))?;
    match stored == total as f64 {
        true => Ok(()),
        false => Err(format!("{stored} rows in {rows}, not {total}").into()),
    }
}
