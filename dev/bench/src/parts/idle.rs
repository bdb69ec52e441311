//! What a node costs while none of its jobs is due.

use std::time::Instant;

use crate::Result;
use crate::node::{Engine, Node, Spec, Work};
use crate::options::Options;
use crate::report::ratios::Ratio;
use crate::report::table;
use crate::servers::{self, numbers};

const QUERIES: &str = "SELECT sum(calls) FROM pg_stat_statements WHERE query NOT LIKE '%pg_stat_%'";

pub fn run(options: &Options) -> Result<Vec<Ratio>> {
    table::head(&[
        "Declared jobs",
        "Start",
        "CPU, of one core",
        "Queries/s",
        "Memory",
    ]);
    for jobs in [100, 50_000] {
        let server = servers::postgres_counting_queries();
        let spec = Spec::new(options, server.url(), Work::Idle, jobs);
        let began = Instant::now();
        let mut node = Node::start(Engine::Tickonce, &spec, 0)?;
        node.wait_until_ready()?;
        let start = began.elapsed();

        std::thread::sleep(options.span / 4);
        let used = || -> Result<_> {
            let [queries] = numbers(&server, QUERIES)?;
            Ok((Instant::now(), node.process.cpu_time()?, queries))
        };
        let before = used()?;
        std::thread::sleep(options.span);
        let after = used()?;
        let seconds = (after.0 - before.0).as_secs_f64();
        let cpu = after.1.saturating_sub(before.1).as_secs_f64();
        table::row(&[
            table::whole(jobs as f64),
            format!("{:.1} s", start.as_secs_f64()),
            format!("{:.2}%", 100.0 * cpu / seconds),
            format!("{:.1}", (after.2 - before.2) / seconds),
            table::mib(node.process.resident_mib()?),
        ]);
    }
    Ok(Vec::new())
}
