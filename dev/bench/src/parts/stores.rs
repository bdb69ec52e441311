//! Saturated nodes on the stores other than PostgreSQL.

use tickonce_testkit::{Flavor, MySql};

use crate::cluster::Cluster;
use crate::node::Engine;
use crate::options::Options;
use crate::report::ratios::Ratio;
use crate::report::table;
use crate::{Result, servers};

/// MySQL's defaults, which the tests' servers cut down.
const MYSQL_SIZES: &[(&str, &str)] = &[
    ("innodb-buffer-pool-size", "128M"),
    ("innodb-redo-log-capacity", "100M"),
];

pub fn run(options: &Options) -> Result<Vec<Ratio>> {
    table::head(&["Store", "Nodes", "Firings/s"]);
    let measure = |store: &str, url: &str, nodes: usize| -> Result<()> {
        let cluster = Cluster::saturated(options, Engine::Tickonce, url, nodes)?;
        let rate = cluster.watch(options.span / 2)?.rate;
        table::row(&[store.into(), nodes.to_string(), table::whole(rate)]);
        Ok(())
    };
    measure("Memory", "memory:", 1)?;
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("bench.db");
    measure("SQLite", &format!("sqlite:{}", file.display()), 2)?;
    measure(
        "MySQL",
        &MySql::start_with(Flavor::MySql, MYSQL_SIZES).url(),
        2,
    )?;
    measure("Redis", &servers::redis(servers::DURABLE).url(), 2)?;
    Ok(Vec::new())
}
