//! The stores, as they are set up, and what is done to each.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::fault::Fault::{self, *};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub(crate) enum Setup {
    Sqlite,
    Postgres,
    /// With a synchronous standby.
    PostgresSync,
    /// With an asynchronous standby. Loses writes.
    PostgresAsync,
    Mysql,
    /// With a semisynchronous replica.
    MysqlSync,
    Mariadb,
    /// With `appendfsync always`.
    Redis,
    /// With snapshots only. Loses writes.
    RedisSnapshots,
    /// With `replicas=1`.
    Sentinel,
    /// Without `replicas`. Loses writes.
    SentinelAsync,
    /// With a replica for each primary, and `replicas=1`.
    RedisCluster,
    Zookeeper,
    Etcd,
}

impl Setup {
    pub(crate) fn name(self) -> String {
        let value = self.to_possible_value().expect("none is skipped");
        value.get_name().into()
    }

    /// As the docs have it.
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Sqlite => "SQLite",
            Self::Postgres => "PostgreSQL",
            Self::PostgresSync => "PostgreSQL, synchronous standby",
            Self::PostgresAsync => "PostgreSQL, asynchronous standby",
            Self::Mysql => "MySQL",
            Self::MysqlSync => "MySQL, semisynchronous replica",
            Self::Mariadb => "MariaDB",
            Self::RedisCluster => "Redis Cluster, `replicas=1`",
            Self::Redis => "Redis, `appendfsync always`",
            Self::RedisSnapshots => "Redis, snapshots only",
            Self::Sentinel => "Redis Sentinel, `replicas=1`",
            Self::SentinelAsync => "Redis Sentinel",
            Self::Zookeeper => "ZooKeeper, three members",
            Self::Etcd => "etcd, three members",
        }
    }

    pub(crate) fn holds_jobs(self) -> bool {
        !matches!(self, Self::Zookeeper | Self::Etcd)
    }

    /// Whether it is known to take back writes that it has acknowledged.
    pub(crate) fn is_lossy(self) -> bool {
        matches!(
            self,
            Self::PostgresAsync | Self::RedisSnapshots | Self::SentinelAsync
        )
    }

    /// The fault that costs writes, with or without the setting that prevents it.
    pub(crate) fn loss(self) -> Option<Fault> {
        match self {
            Self::PostgresSync | Self::PostgresAsync => Some(Failover),
            Self::Sentinel | Self::SentinelAsync => Some(Failover),
            Self::Redis | Self::RedisSnapshots => Some(Crash),
            _ => None,
        }
    }

    pub(crate) fn faults(self) -> Vec<Fault> {
        let process = [Kill, Freeze, Deploy];
        let remote = [Partition, StallRequests, DropReplies, Cut, Skew];
        let store: &[Fault] = match self {
            // There is no network, and the machine's one clock is the store's.
            Self::Sqlite => return [&process[..], &[FullDisk]].concat(),
            _ if self.is_lossy() => return Vec::from_iter(self.loss()),
            Self::PostgresSync | Self::MysqlSync => &[Crash, Outage, Failover],
            Self::Sentinel | Self::RedisCluster => &[LoseLeader, Failover],
            Self::Zookeeper | Self::Etcd => &[Crash, Outage, LoseLeader],
            _ => &[Crash, Outage],
        };
        [&process, &remote[..], store].concat()
    }
}
