//! Adding one-off tasks and working them off on PostgreSQL, against two queues.

use std::time::Duration;

use tickonce_testkit::Postgres;

use crate::clock::SECOND;
use crate::firings::Firing;
use crate::node::adder::Adding;
use crate::node::{Engine, Node, Spec, Work};
use crate::options::Options;
use crate::report::ratios::Ratio;
use crate::report::table;
use crate::stats::median;
use crate::{Result, servers};

const SINGLY: Adding = Adding {
    count: 20_000,
    batch: 1,
    callers: 32,
    pause: Duration::ZERO,
};
const IN_BULK: Adding = Adding {
    count: 200_000,
    batch: 1000,
    callers: 1,
    pause: Duration::ZERO,
};
/// No multiple of the pause is near that of a poll.
const ONE_BY_ONE: Adding = Adding {
    count: 101,
    batch: 1,
    callers: 1,
    pause: Duration::from_millis(23),
};

/// Three rates, and the median from an addition to the start, in milliseconds.
type Round = [f64; 4];

pub fn run(options: &Options) -> Result<Vec<Ratio>> {
    let engines = [Engine::Tickonce, Engine::River, Engine::Graphile];
    let all = options.in_turn(&engines, |engine, _| measure(options, engine))?;
    table::head(&[
        "",
        "Added singly/s",
        "By the 1,000/s",
        "Worked off/s",
        "Rounds",
        "From add to start",
    ]);
    let mut medians = Vec::new();
    for (engine, rounds) in all {
        let typical: Round = std::array::from_fn(|at| median(rounds.iter().map(|round| round[at])));
        let [singly, in_bulk, worked, latency] = typical;
        let [singly, in_bulk, worked] = [singly, in_bulk, worked].map(table::whole);
        let each = table::each(rounds.iter().map(|round| round[2]));
        table::row(&[
            engine.name().into(),
            singly,
            in_bulk,
            worked,
            each,
            table::millis(latency),
        ]);
        medians.push(typical);
    }
    let [ours, river, graphile] = medians[..] else {
        return Ok(Vec::new());
    };
    let lead = |at: usize| ours[at] / river[at].max(graphile[at]);
    Ok(vec![
        Ratio::new("tasks_vs_best_queue", lead(2))?,
        Ratio::new("task_add_vs_best_queue", lead(0).min(lead(1)))?,
        Ratio::new(
            "task_latency_vs_best_queue",
            river[3].min(graphile[3]) / ours[3],
        )?,
    ])
}

fn measure(options: &Options, engine: Engine) -> Result<Round> {
    let start = |server: &Postgres| {
        Node::start(engine, &Spec::new(options, server.url(), Work::Tasks, 0), 0)
    };

    let server = servers::postgres(&[]);
    let mut node = start(&server)?;
    node.wait_until_ready()?;
    // The first bring code and connections into use.
    ONE_BY_ONE.rate(engine, &server.url())?;
    ONE_BY_ONE.rate(engine, &server.url())?;
    let started = work_off(engine, node, 2 * ONE_BY_ONE.count)?;
    let latency = median(
        started[ONE_BY_ONE.count..]
            .iter()
            .map(|task| (task.began - task.due) as f64 / 1e3),
    );
    let singly = SINGLY.rate(engine, &server.url())?;
    drop(server);

    let server = servers::postgres(&[]);
    let in_bulk = IN_BULK.rate(engine, &server.url())?;
    // Or the server's own work after the additions would be measured.
    server.sql("VACUUM ANALYZE");
    server.sql("CHECKPOINT");
    let started = work_off(engine, start(&server)?, IN_BULK.count)?;
    let seconds = (started[IN_BULK.count - 1].began - started[0].began) as f64 / SECOND as f64;
    Ok([singly, in_bulk, IN_BULK.count as f64 / seconds, latency])
}

/// Waits until `node` has started that many tasks, and gives them in that order.
fn work_off(engine: Engine, mut node: Node, count: usize) -> Result<Vec<Firing>> {
    node.firing(count - 1)?;
    let mut started = node.stop()?();
    started.sort_unstable_by_key(|task| (task.job, task.due));
    if started
        .windows(2)
        .any(|pair| (pair[0].job, pair[0].due) == (pair[1].job, pair[1].due))
    {
        return Err(format!("{} started a task twice", engine.name()).into());
    }
    started.sort_unstable_by_key(|task| task.began);
    Ok(started)
}
