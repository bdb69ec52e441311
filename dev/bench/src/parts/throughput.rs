//! Two saturated nodes on PostgreSQL, against Quartz and pgbench.

use crate::cluster::{Cluster, SATURATING_JOBS};
use crate::node::Engine;
use crate::options::Options;
use crate::report::ratios::Ratio;
use crate::report::table;
use crate::stats::median;
use crate::{Result, pgbench, servers};

#[derive(Clone, Copy)]
enum Contender {
    Nodes(Engine),
    Pgbench,
}

#[derive(Default)]
struct Round {
    rate: f64,
    resident_mib: f64,
    duplicates: usize,
}

pub fn run(options: &Options) -> Result<Vec<Ratio>> {
    use Contender::*;
    let contenders = [Nodes(Engine::Tickonce), Nodes(Engine::Quartz), Pgbench];
    let all = options.in_turn(&contenders, |contender, _| measure(options, contender))?;

    table::head(&["", "Firings/s", "Rounds", "A node's memory", "Ran twice"]);
    let mut medians = Vec::new();
    for (contender, rounds) in all {
        let rates = || rounds.iter().map(|round| round.rate);
        let rate = median(rates());
        let memory = median(rounds.iter().map(|round| round.resident_mib));
        let duplicates: usize = rounds.iter().map(|round| round.duplicates).sum();
        let (name, resident, twice) = match contender {
            Nodes(engine) => (engine.name(), table::mib(memory), duplicates.to_string()),
            Pgbench => ("pgbench", String::new(), String::new()),
        };
        let (typical, each) = (table::whole(rate), table::each(rates()));
        table::row(&[name.into(), typical, each, resident, twice]);
        medians.push((rate, memory));
    }
    let [(ours, our_memory), (quartz, quartz_memory), (limit, _)] = medians[..] else {
        return Ok(Vec::new());
    };
    Ok(vec![
        Ratio::new("throughput_vs_quartz", ours / quartz)?,
        Ratio::new("throughput_vs_limit", ours / limit)?,
        Ratio::new("memory_vs_quartz", quartz_memory / our_memory)?,
    ])
}

fn measure(options: &Options, contender: Contender) -> Result<Round> {
    let Contender::Nodes(engine) = contender else {
        return Ok(Round {
            rate: pgbench::rate(SATURATING_JOBS, options.span)?,
            ..Round::default()
        });
    };
    let server = servers::postgres(&[]);
    let watched = Cluster::saturated(options, engine, &server.url(), 2)?.watch(options.span)?;
    Ok(Round {
        rate: watched.rate,
        resident_mib: watched.resident_mib,
        duplicates: watched.duplicates,
    })
}
