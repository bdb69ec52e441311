//! A throw-away Redis Cluster that can fail over.

use super::{Redis, RedisCluster};
use crate::port::{Port, hosts};
use crate::{Proxy, server, wait_until};

/// A [`RedisCluster`] with a replica for each primary. That takes over once its primary has been silent for 3 s.
pub struct ReplicatedRedisCluster {
    first: RedisCluster,
    second: [Redis; 3],
    _buses: [Port; 3],
}

impl ReplicatedRedisCluster {
    /// Starts all six, and waits until the replicas are in step.
    pub fn start() -> Self {
        let settings = [
            ("cluster-node-timeout", "3000"),
            // Or a replica that a busy machine has held up would never take over.
            ("cluster-replica-validity-factor", "0"),
            ("cluster-allow-replica-migration", "no"),
            // A rewrite forks, and the child of a killed server would live on.
            ("auto-aof-rewrite-percentage", "0"),
        ];
        let first = RedisCluster::start_with(&settings);
        let buses = [(); 3].map(|()| Port::reserve());
        let second = [0, 1, 2].map(|shard| {
            let primary = &first.nodes()[shard];
            let replica = RedisCluster::node(&primary.access, &buses[shard], &settings);
            (0..3).for_each(|other| first.introduce(&replica, other));
            let id = primary.cli(&["cluster", "myid"]);
            wait_until("the replica to know its primary", || {
                replica
                    .says(&["cluster", "replicate", id.trim()], "OK")
                    .then_some(())
            });
            replica
        });
        let cluster = Self {
            first,
            second,
            _buses: buses,
        };
        cluster.wait_for_replicas();
        cluster
    }

    fn nodes(&self) -> impl Iterator<Item = &Redis> + Clone {
        self.first.nodes().iter().chain(&self.second)
    }

    /// A proxy in front of each of the six, and the URL through them. There the nodes name the proxies instead of each other.
    pub fn behind_proxies(&self) -> (String, Vec<Proxy>) {
        let ports = Vec::from_iter(self.nodes().map(|_| Port::reserve()));
        let swaps = self.nodes().zip(&ports).flat_map(|(node, port)| {
            // In the map of slots, and in a redirection.
            ["127.0.0.1\r\n:", "127.0.0.1:"].map(|host| {
                (
                    format!("{host}{}\r\n", node.port()),
                    format!("{host}{}\r\n", port.number),
                )
            })
        });
        let swaps = Vec::from_iter(swaps);
        let start =
            |(node, port): (&Redis, Port)| Proxy::start_swapping(port, node.port(), swaps.clone());
        let proxies = Vec::from_iter(self.nodes().zip(ports).map(start));
        let hosts = hosts(proxies.iter().map(Proxy::port));
        (
            format!("redis+cluster://:{}@{hosts}", self.first.password()),
            proxies,
        )
    }

    /// The primary that has `key`, and its replica, once that is in step.
    pub fn owners(&self, key: &str) -> [&Redis; 2] {
        let ask =
            || server::try_run(self.second[0].client().args(["cluster", "keyslot", key])).ok();
        let slot = wait_until("a node to answer", ask);
        self.shard(RedisCluster::shard_of(
            slot.trim().parse().expect("a slot is a number"),
        ))
    }

    fn shard(&self, shard: usize) -> [&Redis; 2] {
        let (one, other) = (&self.first.nodes()[shard], &self.second[shard]);
        wait_until("a replica to be in step", || {
            [[one, other], [other, one]]
                .into_iter()
                .find(|[primary, replica]| {
                    primary.says(&["role"], "master")
                        && replica.says(&["info", "replication"], "master_link_status:up")
                })
        })
    }

    /// Waits until every primary has its replica, and every node serves.
    pub fn wait_for_replicas(&self) {
        for shard in 0..3 {
            let [_, replica] = self.shard(shard);
            // A primary votes only for a replica that it knows as one. A node that is loading its data says nothing.
            let address = format!(":{}@", replica.port());
            let knows = |node: &Redis| {
                let map =
                    server::try_run(node.client().args(["cluster", "nodes"])).unwrap_or_default();
                map.lines()
                    .any(|line| line.contains(&address) && line.contains("slave"))
            };
            wait_until("every node to know the replica", || {
                self.nodes().all(knows).then_some(())
            });
        }
        self.first.wait_until_whole();
    }

    /// Crashes the primary that has `key`. It comes back as the replica once the cluster has promoted the other.
    pub fn lose_primary(&self, key: &str) {
        let [primary, replica] = self.owners(key);
        primary.stop();
        wait_until("the replica to take over", || {
            replica.says(&["role"], "master").then_some(())
        });
        primary.restart();
        self.wait_for_replicas();
    }

    /// Has the replica that has `key` take over from a primary that goes on taking writes until it hears of that.
    pub fn fail_over(&self, key: &str) {
        let [_, replica] = self.owners(key);
        wait_until("the replica to take over", || {
            replica.says(&["cluster", "failover", "force"], "OK");
            replica.says(&["role"], "master").then_some(())
        });
        self.wait_for_replicas();
    }
}
