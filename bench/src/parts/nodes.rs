//! Whether more saturated nodes get in each other's way, and share the load evenly.

use crate::Result;
use crate::clock;
use crate::cluster::Cluster;
use crate::node::Engine;
use crate::options::Options;
use crate::report::ratios::Ratio;
use crate::report::table;
use crate::servers::{self, numbers};

/// A compare-and-set that fails is a look-up by key that updates nothing. So is
/// the read that follows it, which makes the difference an upper bound.
const LOOKUPS_AND_UPDATES: &str = "
    SELECT i.idx_scan, t.n_tup_upd FROM pg_stat_user_indexes i JOIN pg_stat_user_tables t USING (relid)
    WHERE indexrelname = 'tickonce_records_pkey'";

pub fn run(options: &Options) -> Result<Vec<Ratio>> {
    table::head(&[
        "Nodes",
        "Firings/s",
        "Wasted compare-and-sets, at most",
        "Least load ÷ mean",
        "Most load ÷ mean",
    ]);
    for count in [1, 2, 8, 32] {
        let server = servers::postgres(&[]);
        let cluster = Cluster::saturated(options, Engine::Tickonce, &server.url(), count)?;
        std::thread::sleep(options.span / 2);
        let (from, before) = (clock::now(), numbers::<2>(&server, LOOKUPS_AND_UPDATES)?);
        std::thread::sleep(options.span);
        let (to, after) = (clock::now(), numbers::<2>(&server, LOOKUPS_AND_UPDATES)?);
        let watched = cluster.watch_over(from..to)?;

        let [lookups, updates] = [0, 1].map(|counter| after[counter] - before[counter]);
        let mean = watched.loads.iter().sum::<usize>() as f64 / count as f64;
        let share = |load: Option<&usize>| table::figure(*load.unwrap_or(&0) as f64 / mean);
        table::row(&[
            count.to_string(),
            table::whole(watched.rate),
            format!("{:.1}%", 100.0 * (lookups - updates) / lookups),
            share(watched.loads.iter().min()),
            share(watched.loads.iter().max()),
        ]);
    }
    Ok(Vec::new())
}
