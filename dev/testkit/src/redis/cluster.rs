//! A throw-away Redis Cluster.

use super::{Access, Redis};
use crate::{
    port::{Port, hosts},
    server, wait_until,
};

const SLOTS: [[u16; 2]; 3] = [[0, 5460], [5461, 10922], [10923, 16383]];

/// Three primaries with one password and a third of the slots each, and no replicas.
pub struct RedisCluster {
    nodes: [Redis; 3],
    buses: [Port; 3],
}

impl RedisCluster {
    /// Starts a cluster and waits until every node serves.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub(super) fn start_with(settings: &[(&str, &str)]) -> Self {
        Self::create(&Access::new(false), settings)
    }

    /// Like [`RedisCluster::start`], but it takes only [TLS](crate::ca_file) connections.
    pub fn start_tls() -> Self {
        Self::create(&Access::new(true), &[])
    }

    fn create(access: &Access, settings: &[(&str, &str)]) -> Self {
        let buses = SLOTS.map(|_| Port::reserve());
        let nodes = [0, 1, 2].map(|index| {
            let node = Self::node(access, &buses[index], settings);
            let [first, last] = SLOTS[index].map(|slot| slot.to_string());
            node.cli(&["cluster", "addslotsrange", &first, &last]);
            node.cli(&["cluster", "set-config-epoch", &(index + 1).to_string()]);
            node
        });
        let cluster = Self { nodes, buses };
        // Every pair, since gossip takes seconds.
        for (from, to) in [(0, 1), (1, 2), (2, 0)] {
            cluster.introduce(&cluster.nodes[from], to);
        }
        cluster.wait_until_whole();
        cluster
    }

    pub(super) fn node(access: &Access, bus: &Port, settings: &[(&str, &str)]) -> Redis {
        let ours = [
            ("cluster-enabled", "yes"),
            ("cluster-port", &bus.number.to_string()),
        ];
        Redis::data_node(access, &[&ours, settings].concat())
    }

    /// Has `node` meet the one of ours with this index.
    pub(super) fn introduce(&self, node: &Redis, to: usize) {
        let [port, bus] =
            [self.nodes[to].port(), self.buses[to].number].map(|port| port.to_string());
        node.cli(&["cluster", "meet", "127.0.0.1", &port, &bus]);
    }

    /// The index of the node that had this slot at the start.
    pub(super) fn shard_of(slot: u16) -> usize {
        SLOTS.partition_point(|[_, last]| *last < slot)
    }

    /// The URL of all the nodes, password included.
    pub fn url(&self) -> String {
        format!(
            "redis+cluster://:{}@{}",
            self.password(),
            hosts(self.nodes.iter().map(Redis::port))
        )
    }

    /// The password.
    pub fn password(&self) -> &str {
        self.nodes[0].password()
    }

    /// The nodes in the order of their slots, to stop, restart or ask one.
    pub fn nodes(&self) -> &[Redis] {
        &self.nodes
    }

    /// [`Redis::cli`], redirected to the node that has the key.
    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> String {
        let node = self.nodes.iter().find(|node| node.server.is_started());
        server::run(
            node.expect("every node is stopped")
                .client()
                .arg("-c")
                .args(args),
        )
    }

    /// Crashes every node.
    pub fn stop(&self) {
        self.nodes.iter().for_each(Redis::stop);
    }

    /// Restarts every node, which keeps its slots and its keys, and waits until all serve.
    pub fn restart(&self) {
        self.nodes.iter().for_each(Redis::restart);
        self.wait_until_whole();
    }

    /// Waits until every node serves, which one refuses to do for 2 s after it starts.
    pub fn wait_until_whole(&self) {
        for node in &self.nodes {
            wait_until("the cluster to serve", || {
                node.says(&["cluster", "info"], "cluster_state:ok")
                    .then_some(())
            });
        }
    }
}
