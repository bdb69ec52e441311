//! Whether a long history, or many jobs, slow the dashboard's pages down.
//!
//! A page's time is that of its API calls, one after another, with nothing cached.

use std::time::{Duration, Instant};

use axum::body::{Body, to_bytes};
use axum::http::Request;
use tickonce::{Client, RunFilter, Scheduler, Store, Timestamp};
use tickonce_testkit::Postgres;
use tickonce_web::{Access, Dashboard, DashboardService, Role};
use tower::ServiceExt;

use crate::options::Options;
use crate::report::ratios::Ratio;
use crate::report::table;
use crate::stats::median;
use crate::{Result, block_on, seed, servers};

pub fn run(_: &Options) -> Result<Vec<Ratio>> {
    block_on(measure([50_000, 5_000_000], 100_000, 41))?;
    Ok(Vec::new())
}

async fn measure(histories: [usize; 2], many_jobs: usize, samples: usize) -> Result<()> {
    // One server for each, asked in turn, so that the machine's moods fall on both alike.
    let sites = [
        Site::new(histories[0]).await?,
        Site::new(histories[1]).await?,
    ];
    let pages = [sites[0].pages().await?, sites[1].pages().await?];
    let [short, long] = histories.map(|runs| table::whole(runs as f64) + " runs");
    table::head(&["Page", &short, &long, "Ratio"]);
    for ((name, few), (_, many)) in pages[0].iter().zip(&pages[1]) {
        let (mut before, mut after) = (Vec::new(), Vec::new());
        for _ in 0..samples {
            before.push(sites[0].time(few).await?);
            after.push(sites[1].time(many).await?);
        }
        let (before, after) = (median(before), median(after));
        let ratio = table::figure(after / before);
        table::row(&[
            name.to_string(),
            table::millis(before),
            table::millis(after),
            ratio,
        ]);
    }

    let site = &sites[0];
    seed::jobs(&site.server, many_jobs)?;
    let jobs = table::whole(many_jobs as f64);
    table::head(&[&format!("Call with {jobs} jobs"), "Time"]);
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
        table::row(&[name.into(), table::millis(median(times))]);
    }
    for site in sites {
        site.node.shutdown().await?;
    }
    Ok(())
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
        let server = servers::postgres(&[]);
        let node = seed::first_jobs(&server).await?;
        seed::history(&server, runs)?;
        let store = Store::connect(server.url()).await?;
        let client = Client::new(store.clone());
        let minutes = runs / seed::JOBS;
        let access = Access::new(store.clone());
        Ok(Self {
            token: access.add_token("bench", Role::Admin, None).await?.1,
            long_ago: client.now().await? - Duration::from_secs(minutes as u64 * 30),
            node,
            store,
            server,
        })
    }

    async fn pages(&self) -> Result<Vec<(&'static str, Vec<String>)>> {
        let (client, of_job) = (
            Client::new(self.store.clone()),
            RunFilter::new().job("job-7"),
        );
        let new = client.runs(&of_job).await?[0].id();
        let old = client.runs(&of_job.until(self.long_ago)).await?[0].id();
        let hour = format!(
            "since={}&until={}",
            self.long_ago - Duration::from_secs(3600),
            self.long_ago
        );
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
            ("Runs that failed", calls(&["runs?state=failed"])),
            ("Runs that are running", calls(&["runs?state=running"])),
            ("Runs in a state that none has", calls(&["runs?state=lost"])),
            ("Runs of a node", calls(&["runs?node=bench"])),
            ("Runs of a node that had none", calls(&["runs?node=other"])),
            ("Runs by part of a name", calls(&["runs?search=b-7"])),
            (
                "Failed runs of jobs that never fail",
                calls(&["runs?search=b-11&state=failed"]),
            ),
            (
                "Runs in an hour, halfway back",
                vec![format!("runs?{hour}")],
            ),
            (
                "All four conditions",
                vec![format!("runs?{hour}&search=b-7&state=failed&node=bench")],
            ),
            ("A run", run(new)),
            ("A run, halfway back", run(old)),
            ("Nodes", calls(&["nodes"])),
            ("Locks", calls(&["locks"])),
            ("Audit log", calls(&["audit"])),
            ("Access", calls(&["users", "tokens"])),
        ])
    }

    /// In milliseconds.
    async fn time(&self, paths: &[String]) -> Result<f64> {
        // A new one has no overview to reuse.
        let dashboard = Dashboard::new(self.store.clone()).build();
        self.get(&dashboard, "session").await?;
        let began = Instant::now();
        for path in paths {
            self.get(&dashboard, path).await?;
        }
        Ok(began.elapsed().as_secs_f64() * 1e3)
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
