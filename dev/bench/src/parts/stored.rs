//! Whether stored jobs that are not due cost the busy ones anything.

use crate::cluster::Cluster;
use crate::node::{Engine, Spec, Work};
use crate::options::Options;
use crate::report::ratios::Ratio;
use crate::report::table;
use crate::{Result, seed, servers};

pub fn run(options: &Options) -> Result<Vec<Ratio>> {
    table::head(&[
        "Stored jobs",
        "Late p50",
        "Late p99",
        "The node's memory",
        "Firings/s, saturated",
    ]);
    for stored in [10_000, 100_000, 1_000_000] {
        let server = servers::postgres(&[]);
        seed::first_jobs_alone(&server)?;
        seed::jobs(&server, stored)?;
        let (url, span) = (server.url(), options.span / 2);
        let probe = Spec::new(options, &url, Work::Probe, 1);
        let probe = Cluster::start(Engine::Tickonce, &probe, 1)?.watch(span)?;
        let saturated = Cluster::saturated(options, Engine::Tickonce, &url, 2)?.watch(span)?;
        table::row(&[
            table::whole(stored as f64),
            table::millis(probe.lateness.p50),
            table::millis(probe.lateness.p99),
            table::mib(probe.resident_mib),
            table::whole(saturated.rate),
        ]);
    }
    Ok(Vec::new())
}
