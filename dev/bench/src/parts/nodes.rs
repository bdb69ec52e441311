//! Whether more saturated nodes get in each other's way, and share the load evenly.

use tickonce_testkit::wait_until;

use crate::Result;
use crate::cluster::Cluster;
use crate::node::Engine;
use crate::options::Options;
use crate::report::ratios::Ratio;
use crate::report::table;
use crate::servers::{self, numbers};
use crate::stats::median;

/// A compare-and-set is a look-up by key that is neither an insert's nor a load's.
/// A load gives a row for each look-up and one for the clock, except that each
/// insert follows a look-up that found nothing.
const TRIED_AND_APPLIED: &str = "
    SELECT i.idx_scan - 2 * t.n_tup_ins - (
               SELECT sum(rows - calls) FROM pg_stat_statements
               WHERE query ~ '^SELECT .*unnest.*spec, state FROM tickonce_records'),
           t.n_tup_upd
    FROM pg_stat_user_indexes i JOIN pg_stat_user_tables t USING (relid)
    WHERE indexrelname = 'tickonce_records_pkey'";
const OTHER_SESSIONS: &str = "
    SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'";

/// The ratio is of the second and the last, which have rounds.
const COUNTS: [usize; 4] = [1, 2, 8, 32];

pub fn run(options: &Options) -> Result<Vec<Ratio>> {
    let mut all = COUNTS.map(|_| Vec::new());
    for round in 0..options.rounds {
        for at in (0..COUNTS.len()).filter(|at| round == 0 || at % 2 == 1) {
            all[at].push(measure(options, COUNTS[at])?);
        }
    }
    table::head(&[
        "Nodes",
        "Firings/s",
        "Rounds",
        "Wasted compare-and-sets",
        "Least load ÷ mean",
        "Most load ÷ mean",
    ]);
    let mut rates = Vec::new();
    for (count, rounds) in COUNTS.iter().zip(all) {
        let [rate, wasted, least, most] =
            std::array::from_fn(|at| median(rounds.iter().map(|round| round[at])));
        table::row(&[
            count.to_string(),
            table::whole(rate),
            table::each(rounds.iter().map(|round| round[0])),
            format!("{:.1}%", 100.0 * wasted),
            table::figure(least),
            table::figure(most),
        ]);
        rates.push(rate);
    }
    Ok(vec![Ratio::new("nodes_32_vs_2", rates[3] / rates[1])?])
}

/// The rate, the share of compare-and-sets that were wasted, and the least and the most load over the mean.
fn measure(options: &Options, count: usize) -> Result<[f64; 4]> {
    let server = servers::postgres_counting_queries();
    let cluster = Cluster::saturated(options, Engine::Tickonce, &server.url(), count)?;
    let watched = cluster.watch(options.span)?;
    // A session's counts are complete only once it has ended.
    wait_until("the nodes' sessions to end", || {
        (server.sql(OTHER_SESSIONS) == "0").then_some(())
    });
    let [tried, applied] = numbers(&server, TRIED_AND_APPLIED)?;
    let mean = watched.loads.iter().sum::<usize>() as f64 / count as f64;
    let share = |load: Option<&usize>| *load.unwrap_or(&0) as f64 / mean;
    Ok([
        watched.rate,
        (tried - applied) / tried,
        share(watched.loads.iter().min()),
        share(watched.loads.iter().max()),
    ])
}
