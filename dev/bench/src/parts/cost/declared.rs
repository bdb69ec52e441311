//! The binary's CPU and memory with declared jobs that are not due.

use std::thread::sleep;
use std::time::Instant;

use super::SAME;
use super::serve::{Serve, idle_job};
use crate::options::Options;
use crate::report::ratios::Ratio;
use crate::report::table;
use crate::{Result, servers};

const FEW: usize = 100;
const MB_PER_MIB: f64 = 1.048_576;

#[derive(Clone, Copy, Debug)]
enum Shape {
    /// Every other job runs after the one before it.
    Pairs,
    /// Every job does.
    Chain,
}

struct Measured {
    /// Of one core.
    cpu: f64,
    mb: f64,
    reloaded_mb: f64,
}

pub fn run(options: &Options) -> Result<Vec<Ratio>> {
    let titles = [
        "Jobs",
        "Shape",
        "Start",
        "CPU, of one core",
        "Memory",
        "After a reload",
    ];
    table::head(&titles);
    let few = measure(options, FEW, Shape::Pairs)?;
    let pairs = measure(options, options.sizes.declared, Shape::Pairs)?;
    let chain = measure(options, options.sizes.declared, Shape::Chain)?;
    super::judge(&[
        ("idle_cpu_many_vs_few", pairs.cpu / few.cpu, SAME),
        ("idle_cpu_chain_vs_few", chain.cpu / few.cpu, SAME),
        ("declared_mb", pairs.mb, 200.0),
        ("reloaded_mb", pairs.reloaded_mb, 200.0),
    ]);
    Ok(Vec::new())
}

fn measure(options: &Options, count: usize, shape: Shape) -> Result<Measured> {
    let parent = |number: usize| match shape {
        Shape::Pairs if number.is_multiple_of(2) => None,
        _ => number.checked_sub(1),
    };
    let jobs = String::from_iter((0..count).map(|number| idle_job(number, parent(number))));
    let server = servers::postgres(&[]);
    let began = Instant::now();
    let mut node = Serve::start(options, &server.url(), &jobs)?;
    let start = began.elapsed();

    sleep(options.span);
    let (began, before) = (Instant::now(), node.process.cpu_time()?);
    sleep(options.span * 2);
    let used = node.process.cpu_time()?.saturating_sub(before);
    let cpu = used.div_duration_f64(began.elapsed());
    let mb = node.process.resident_mib()? * MB_PER_MIB;

    node.reload(&(jobs + &idle_job(count, None)))?;
    sleep(options.span / 2);
    let reloaded_mb = node.process.resident_mib()? * MB_PER_MIB;
    table::row(&[
        table::whole(count as f64),
        format!("{shape:?}"),
        format!("{:.1} s", start.as_secs_f64()),
        format!("{:.2}%", 100.0 * cpu),
        format!("{} MB", table::figure(mb)),
        format!("{} MB", table::figure(reloaded_mb)),
    ]);
    Ok(Measured {
        cpu,
        mb,
        reloaded_mb,
    })
}
