//! From `kill -9` of the node that runs a job to that job's start on the other.

use std::time::Duration;

use rustix::process::Signal;

use crate::clock::{self, SECOND};
use crate::node::{Engine, Node, Spec, Work};
use crate::options::Options;
use crate::report::ratios::Ratio;
use crate::report::table;
use crate::stats::median;
use crate::{Result, servers};

/// Quartz's default check-in interval. It adds a fixed 7.5 s, so a shorter one would flatter us.
const LEASE: Duration = Duration::from_millis(7500);

pub fn run(options: &Options) -> Result<Vec<Ratio>> {
    let engines = [Engine::Tickonce, Engine::Quartz];
    let all = options.in_turn(&engines, |engine, round| measure(options, engine, round))?;
    table::head(&["", "Taken over after", "Rounds"]);
    let mut medians = Vec::new();
    for (engine, rounds) in all {
        let seconds = median(rounds.clone());
        let typical = format!("{seconds:.1} s");
        table::row(&[engine.name().into(), typical, table::each(rounds)]);
        medians.push(seconds);
    }
    let [ours, quartz] = medians[..] else {
        return Ok(Vec::new());
    };
    Ok(vec![Ratio::new("takeover_vs_quartz", quartz / ours)?])
}

fn measure(options: &Options, engine: Engine, round: usize) -> Result<f64> {
    let server = servers::postgres(&[]);
    let spec = Spec {
        lease: LEASE,
        ..Spec::new(options, server.url(), Work::Endless, 1)
    };
    let mut victim = Node::start(engine, &spec, 0)?;
    victim.firing(0)?;
    let mut survivor = Node::start(engine, &spec, 1)?;
    survivor.wait_until_ready()?;
    // The time depends on where in the interval the kill falls, so the rounds are spread over it.
    std::thread::sleep(LEASE.mul_f64((round as f64 + 0.5) / options.rounds as f64));
    let killed = clock::now();
    victim.process.signal(Signal::KILL)?;
    match survivor.firing(0)?.began - killed {
        ..0 => Err(format!("{} ran the job on both nodes at once", engine.name()).into()),
        time => Ok(time as f64 / SECOND as f64),
    }
}
