//! Whether a long history, or many jobs, slow the dashboard's pages down.
//!
//! A page's time is that of its API calls, one after another, with nothing cached.

use std::time::{Duration, Instant};

use axum::body::{Body, to_bytes};
use axum::http::Request;
use tickonce::{Client, Job, JobError, RunFilter, Schedule, Scheduler, Store, Timestamp};
use tickonce_testkit::{Postgres, eventually};
use tickonce_web::{Access, Dashboard, DashboardService, Role};
use tower::ServiceExt;

use crate::Result;

/// The history is spread over this many, a run a minute each.
const JOBS: usize = 100;
const YEAR: Duration = Duration::from_secs(365 * 86_400);

pub async fn run() -> Result<()> {
    measure([50_000, 5_000_000], 100_000, 41).await
}

pub async fn measure(histories: [usize; 2], many_jobs: usize, samples: usize) -> Result<()> {
    // One server for each, asked in turn, so that the machine's moods fall on both alike.
    let sites = [
        Site::new(histories[0]).await?,
        Site::new(histories[1]).await?,
    ];
    let pages = [sites[0].pages().await?, sites[1].pages().await?];
    let [short, long] = histories;
    println!("\n| Page on postgres | {short} runs | {long} runs | Ratio |\n|---|---|---|---|");
    for ((name, few), (_, many)) in pages[0].iter().zip(&pages[1]) {
        let (mut before, mut after) = (Vec::new(), Vec::new());
        for _ in 0..samples {
            before.push(sites[0].time(few).await?);
            after.push(sites[1].time(many).await?);
        }
        let (before, after) = (median(before), median(after));
        let ratio = after / before;
        println!("| {name} | {before:.1} ms | {after:.1} ms | {ratio:.2} |");
    }

    let site = &sites[0];
    site.add_jobs(many_jobs);
    println!("\n| Call with {many_jobs} jobs on postgres | Time |\n|---|---|");
    for (name, path) in [
        ("Jobs, first page", "jobs"),
        ("Jobs, a page near the end", "jobs?after=job-0-9"),
        ("Search, many found", "jobs?search=job"),
        ("Search, none found", "jobs?search=nothing"),
        ("Only the troubled", "jobs?only=troubled"),
        ("Overview", "overview"),
        ("Timeline", "timeline"),
    ] {
        let mut times = Vec::new();
        for _ in 0..samples {
            times.push(site.time(&[path.into()]).await?);
        }
        println!("| {name} | {:.1} ms |", median(times));
    }
    for site in sites {
        site.node.shutdown().await?;
    }
    Ok(())
}

fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}

struct Site {
    node: Scheduler,
    store: Store,
    token: String,
    /// Halfway back through the history.
    long_ago: Timestamp,
    server: Postgres,
}

impl Site {
    async fn new(runs: usize) -> Result<Self> {
        let server = Postgres::start();
        let node = Scheduler::builder(Store::connect(server.url()).await?).retention(YEAR);
        let node = node.handler("work", async |cx| {
            cx.write("one line of output\n");
            match cx.job().ends_with('7') {
                true => Err(JobError::new("it failed")),
                false => Ok(()),
            }
        });
        let node = node.start().await?;
        let store = Store::connect(server.url()).await?;
        let client = Client::new(store.clone());
        for n in 0..JOBS {
            let job = Job::new(
                format!("job-{n}"),
                Schedule::every(YEAR).initial_delay(YEAR),
            );
            client.put(job.handler("work")).await?;
            client.trigger(&format!("job-{n}")).await?;
        }
        eventually("each job to have run", async || {
            let runs = client.runs(&RunFilter::new().limit(JOBS)).await.ok()?;
            runs.iter().all(|run| run.state().is_final()).then_some(())
        })
        .await;

        // Each real run is copied into every earlier minute, oldest first, as a node would have.
        let minutes = runs / JOBS;
        server.sql(&format!(
            r#"WITH real AS MATERIALIZED (
                 SELECT *, regexp_replace(replace(body, '"sequence":' || sequence, '"sequence":%1$s'),
                                          '\d{{4}}-\d\d-\d\dT[^"]+', '%2$s', 'g') AS form
                 FROM tickonce_runs)
               INSERT INTO tickonce_runs (sequence, job_key, finished, namespace, job, body, output)
               SELECT sequence - back, job_key, finished - back, namespace, job,
                      format(form, sequence - back, to_char(
                        to_timestamp((sequence - back) / 1e6) AT TIME ZONE 'UTC',
                        'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')),
                      output
               FROM generate_series(({minutes} - 1) * 60000000::bigint, 1, -60000000) back, real"#
        ));
        server.sql("VACUUM ANALYZE");
        server.sql("CHECKPOINT");
        let stored = server.sql("SELECT count(*) FROM tickonce_runs");
        if stored.trim() != runs.to_string() {
            return Err(format!("the history has {stored} runs, not {runs}").into());
        }
        let access = Access::new(store.clone());
        Ok(Self {
            token: access.add_token("bench", Role::Admin, None).await?.1,
            long_ago: client.now().await? - Duration::from_secs(minutes as u64 * 30),
            node,
            store,
            server,
        })
    }

    fn add_jobs(&self, total: usize) {
        self.server.sql(&format!(
            r#"INSERT INTO tickonce_records (namespace, kind, name, version, wake, route, flags, state, spec)
               SELECT namespace, kind, name || '-' || n, version, wake + n, route, flags, state,
                      replace(spec, '"name":"job-0"', '"name":"job-0-' || n || '"')
               FROM tickonce_records, generate_series(1, {total} - {JOBS}) n WHERE name = 'job-0'"#
        ));
        self.server.sql("VACUUM ANALYZE");
    }

    async fn pages(&self) -> Result<Vec<(&'static str, Vec<String>)>> {
        let (client, of_job) = (
            Client::new(self.store.clone()),
            RunFilter::new().job("job-7"),
        );
        let new = client.runs(&of_job).await?[0].id();
        let old = client.runs(&of_job.until(self.long_ago)).await?[0].id();
        let run = |id| vec![format!("runs/{id}"), format!("runs/{id}/output")];
        let calls = |paths: &[&str]| Vec::from_iter(paths.iter().map(|path| path.to_string()));
        Ok(vec![
            ("Overview", calls(&["overview", "timeline"])),
            ("Jobs", calls(&["jobs"])),
            (
                "A job",
                calls(&["jobs/job-7", "runs?job=job-7", "audit?job=job-7"]),
            ),
            ("Runs", calls(&["runs"])),
            ("Runs, halfway back", vec![format!("runs?after={old}")]),
            ("A run", run(new)),
            ("A run, halfway back", run(old)),
            ("Nodes", calls(&["nodes"])),
            ("Locks", calls(&["locks"])),
            ("Audit log", calls(&["audit"])),
            ("Access", calls(&["users", "tokens"])),
        ])
    }

    async fn time(&self, paths: &[String]) -> Result<Duration> {
        // A new one has no overview to reuse.
        let dashboard = Dashboard::new(self.store.clone()).build();
        self.get(&dashboard, "session").await?;
        let began = Instant::now();
        for path in paths {
            self.get(&dashboard, path).await?;
        }
        Ok(began.elapsed())
    }

    async fn get(&self, dashboard: &DashboardService, path: &str) -> Result<()> {
        let request = Request::get(format!("/api/v1/{path}"))
            .header("authorization", format!("Bearer {}", self.token))
            .body(Body::empty())?;
        let (head, body) = dashboard.clone().oneshot(request).await?.into_parts();
        let body = to_bytes(Body::new(body), usize::MAX).await?;
        match head.status.is_success() {
            true => Ok(()),
            false => Err(format!("{path}: {}", String::from_utf8_lossy(&body)).into()),
        }
    }
}
