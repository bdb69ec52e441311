//! Whether many saturated nodes slow a store down.

use super::Target::AtLeast;
use crate::cluster::Cluster;
use crate::node::Engine;
use crate::options::Options;
use crate::report::ratios::Ratio;
use crate::report::table;
use crate::{Result, servers};

pub fn run(options: &Options) -> Result<Vec<Ratio>> {
    table::head(&["Nodes", "Firings/s"]);
    let measure = |count: usize| -> Result<f64> {
        let server = servers::postgres(&[]);
        let cluster = Cluster::saturated(options, Engine::Tickonce, &server.url(), count)?;
        let rate = cluster.watch(options.span)?.rate;
        table::row(&[count.to_string(), table::whole(rate)]);
        Ok(rate)
    };
    let (one, two, many) = (measure(1)?, measure(2)?, measure(options.sizes.nodes)?);
    // Not 1, since all share the machine's cores with the server.
    let target = AtLeast(0.7);
    super::judge(&[
        ("nodes_many_vs_1", many / one, target),
        ("nodes_many_vs_2", many / two, target),
    ]);
    Ok(Vec::new())
}
