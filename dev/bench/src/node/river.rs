//! The riverqueue crate, as a node and as a caller that adds tasks.

use std::time::Duration;

use riverqueue::migrate::PostgresMigrator;
use riverqueue::sqlx::PgPool;
use riverqueue::sqlx::postgres::PgPoolOptions;
use riverqueue::{
    BoxError, Client, FETCH_COOLDOWN_MIN, Job, QueueConfig, RunHandle, WorkContext, WorkOutcome,
    Workers,
};

use super::adder::{Adding, Payload};
use super::{Spec, journal};
use crate::Result;

const CONNECTIONS: u32 = 50;
const WORKERS: usize = 2000;
const POLL_INTERVAL: Duration = Duration::from_millis(20);

async fn connect(url: &str) -> Result<PgPool> {
    let pool = PgPoolOptions::new()
        .max_connections(CONNECTIONS)
        .connect(url)
        .await?;
    PostgresMigrator::new(pool.clone()).migrate_up().await?;
    Ok(pool)
}

async fn note(_: WorkContext, job: Job<Payload>) -> std::result::Result<WorkOutcome, BoxError> {
    journal::record(job.args.number, job.args.added);
    Ok(WorkOutcome::Complete)
}

pub async fn start(spec: Spec) -> Result<RunHandle> {
    let mut workers = Workers::new();
    workers.add_fn(note)?;
    // Its docs say that the cooldown limits its throughput.
    let client = Client::builder(connect(&spec.url).await?)
        .fetch_cooldown(FETCH_COOLDOWN_MIN)
        .workers(workers)
        .queue(
            "default",
            QueueConfig::new(WORKERS).with_fetch_poll_interval(POLL_INTERVAL),
        );
    Ok(client.build()?.start()?)
}

pub async fn add(url: &str, adding: Adding) -> Result<()> {
    let client = Client::builder(connect(url).await?)
        .fetch_cooldown(FETCH_COOLDOWN_MIN)
        .build()?;
    let add = move |mut payloads: Vec<Payload>| {
        let client = client.clone();
        async move {
            match payloads.len() {
                1 => _ = client.insert(payloads.remove(0)).await?,
                _ => _ = client.insert_many(payloads).await?,
            }
            Ok(())
        }
    };
    adding.run(add).await
}
