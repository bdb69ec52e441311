//! The soak. On each store, this process and a `tickonce serve` keep jobs and
//! locks coming and going. Nothing may be much larger at the end than early on.

mod churn;
mod gauge;
mod serve;

use std::process::ExitCode;
use std::time::Duration;

use futures_util::future::try_join_all;
use tickonce_testkit::{Postgres, Redis};
use tokio::time::{Instant, sleep_until};

use gauge::Gauge;
use serve::Serve;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Short, so that a soak sees many of them.
const RETENTION: Duration = Duration::from_secs(30);
const SAMPLES: u32 = 120;

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let [binary, length] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: scripts/soak [DURATION]".into());
    };
    let length = tickonce::parse_duration(length)?;
    let (folder, postgres) = (tempfile::tempdir()?, Postgres::start());
    let redis = Redis::start();
    let file = folder.path().join("soak.db");
    let stores = [
        ("SQLite", format!("sqlite:{}", file.display())),
        ("PostgreSQL", postgres.url()),
        ("Redis", redis.url()),
    ];

    let mut gauges = vec![
        Gauge::sqlite(&file),
        Gauge::postgres(&postgres),
        Gauge::redis(&redis),
    ];
    gauges.extend(Gauge::of_process("the library", std::process::id()));
    let mut nodes = Vec::new();
    for (name, url) in &stores {
        let node = Serve::start(binary, url).await?;
        gauges.extend(Gauge::of_process(&format!("serve on {name}"), node.pid));
        nodes.push(node);
    }

    let start = Instant::now();
    let work = stores.iter().zip(&nodes).map(async |((name, url), node)| {
        let (url, end) = (url.clone(), start + length);
        // In a task of its own, since the gauges block this one.
        let churn = tokio::spawn(churn::run(url, end));
        let pages = node.browse(end).await?;
        println!("{name}: {} rounds, {pages} pages", churn.await??);
        Result::Ok(())
    });
    let watch = async {
        for sample in 1..=SAMPLES {
            sleep_until(start + length * sample / (SAMPLES + 1)).await;
            gauges.iter_mut().try_for_each(Gauge::read)?;
        }
        Ok(())
    };
    tokio::try_join!(try_join_all(work), watch)?;
    for node in nodes {
        println!("{} GiB of output", node.gibibytes()?);
    }

    println!("The median of each quarter, and the most:");
    let grown = gauges.iter().filter(|gauge| gauge.report()).count();
    Ok(ExitCode::from(u8::from(grown > 0)))
}
