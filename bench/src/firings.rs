//! Firings per second and lateness, as the jobs themselves count them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use hdrhistogram::Histogram;
use tickonce::{Job, Result, Schedule, Scheduler, Store, Timestamp};
use tickonce_testkit::{Flavor, MySql, Postgres, Redis};

const WARM_UP: Duration = Duration::from_secs(3);
const WINDOW: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
enum Load {
    /// Each job is due again a millisecond after it ends.
    Saturated,
    /// All jobs are due on each second.
    Burst,
}

struct Work {
    name: &'static str,
    nodes: usize,
    jobs: usize,
    load: Load,
}

const WORK: [Work; 7] = [
    Work::new("memory, saturated", 1, 5000, Load::Saturated),
    Work::new("memory, 1,000 on each second", 1, 1000, Load::Burst),
    Work::new("memory, 10,000 on each second", 1, 10_000, Load::Burst),
    Work::new("postgres, saturated", 2, 5000, Load::Saturated),
    Work::new("mariadb, saturated", 2, 5000, Load::Saturated),
    Work::new("redis, saturated", 2, 5000, Load::Saturated),
    Work::new("postgres, 1,000 on each second", 2, 1000, Load::Burst),
];

struct Firing {
    job: usize,
    due: Timestamp,
    began: Timestamp,
}

pub async fn run() -> Result<()> {
    println!("| Work | Nodes | Firings/s | Late p50 | Late p99 | Ran twice |");
    println!("|---|---|---|---|---|---|");
    for work in &WORK {
        let postgres = work.name.starts_with("postgres").then(Postgres::start);
        let mariadb = work
            .name
            .starts_with("mariadb")
            .then(|| MySql::start(Flavor::MariaDb));
        let redis = work.name.starts_with("redis").then(Redis::start);
        let url = (postgres.as_ref().map(Postgres::url))
            .or(mariadb.as_ref().map(MySql::url))
            .or(redis.as_ref().map(Redis::url))
            .unwrap_or("memory:".into());
        work.report(work.measure(&url).await?);
    }
    Ok(())
}

impl Work {
    const fn new(name: &'static str, nodes: usize, jobs: usize, load: Load) -> Self {
        Self {
            name,
            nodes,
            jobs,
            load,
        }
    }

    /// The firings that began within the window.
    async fn measure(&self, url: &str) -> Result<Vec<Firing>> {
        let schedule = match self.load {
            Load::Saturated => Schedule::delay(Duration::from_millis(1)),
            Load::Burst => Schedule::cron("* * * * * *")?,
        };
        let firings = Arc::new(Mutex::new(Vec::new()));
        let mut nodes = Vec::new();
        for _ in 0..self.nodes {
            let mut node = Scheduler::builder(Store::connect(url).await?);
            for job in 0..self.jobs {
                let firings = firings.clone();
                node = node.job(
                    Job::new(format!("job-{job}"), schedule.clone()),
                    move |cx| {
                        let (due, began) = (cx.due(), Timestamp::now());
                        firings.lock().unwrap().push(Firing { job, due, began });
                        async { Ok(()) }
                    },
                );
            }
            nodes.push(node.start().await?);
        }
        let from = Timestamp::now() + WARM_UP;
        tokio::time::sleep(WARM_UP + WINDOW).await;
        for node in nodes {
            node.shutdown().await?;
        }
        let mut firings = std::mem::take(&mut *firings.lock().unwrap());
        firings.retain(|firing| (from..from + WINDOW).contains(&firing.began));
        Ok(firings)
    }

    fn report(&self, mut firings: Vec<Firing>) {
        let mut lateness = Histogram::<u64>::new(3).expect("three digits are supported");
        for firing in &firings {
            lateness += firing.began.duration_since(firing.due).as_micros().max(0) as u64;
        }
        let late = |quantile| lateness.value_at_quantile(quantile) as f64 / 1000.0;
        let all = firings.len();
        firings.sort_by_key(|firing| (firing.job, firing.due));
        firings.dedup_by_key(|firing| (firing.job, firing.due));
        println!(
            "| {} | {} | {:.0} | {:.0} ms | {:.0} ms | {} |",
            self.name,
            self.nodes,
            all as f64 / WINDOW.as_secs_f64(),
            late(0.5),
            late(0.99),
            all - firings.len(),
        );
    }
}
