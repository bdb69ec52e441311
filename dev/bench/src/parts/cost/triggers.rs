//! From a trigger in one process to the start in another.

use std::time::Duration;

use tickonce::{Client, Store};
use tickonce_testkit::PgBouncer;

use crate::node::{Engine, Node, Spec, Work};
use crate::options::Options;
use crate::report::ratios::Ratio;
use crate::report::table;
use crate::stats::quantile;
use crate::{Result, clock, servers};

/// A node's default.
const POLL: Duration = Duration::from_millis(500);

pub fn run(options: &Options) -> Result<Vec<Ratio>> {
    table::head(&["Store", "Median", "Slowest"]);
    let postgres = measure(options, "PostgreSQL", &servers::postgres(&[]).url())?;
    let redis = measure(options, "Redis", &servers::redis(servers::DURABLE).url())?;
    let server = servers::postgres(&[]);
    let pooled = measure(options, "PgBouncer", &PgBouncer::start(&server).url())?;
    // 10 ms where the store announces a change, and within a poll elsewhere.
    super::judge(&[
        ("trigger_postgres_vs_poll", postgres, 0.02),
        ("trigger_redis_vs_poll", redis, 0.02),
        ("trigger_pgbouncer_vs_poll", pooled, 1.0),
    ]);
    Ok(Vec::new())
}

/// The median, in polls.
fn measure(options: &Options, store: &str, url: &str) -> Result<f64> {
    let mut node = Node::start(Engine::Tickonce, &Spec::new(options, url, Work::Idle, 1), 0)?;
    node.wait_until_ready()?;
    let runtime = tokio::runtime::Runtime::new()?;
    let client = Client::new(runtime.block_on(Store::connect(url))?);
    let (job, count) = (Work::Idle.job_name(0), options.sizes.triggers);
    let mut millis = Vec::new();
    for number in 0..count {
        // The node reports on a beat of its own, and the triggers must meet every phase of its poll.
        std::thread::sleep(POLL.mul_f64((number as f64 + 0.5) / count as f64));
        let sent = clock::now();
        runtime.block_on(client.trigger(&job))?;
        millis.push((node.firing(number)?.began - sent) as f64 / 1e3);
    }
    let [median, slowest] = [0.5, 1.0].map(|share| quantile(&mut millis, share));
    table::row(&[store.into(), table::millis(median), table::millis(slowest)]);
    Ok(median / POLL.as_millis() as f64)
}
