//! A round's store: its servers, and the ways to them.

use std::net::{Ipv4Addr, TcpStream};
use std::ops::Deref;
use std::path::Path;

use tickonce_testkit::{
    self as testkit, Ensemble, Etcd, Flavor, MySql, MySqlPair, Postgres, Proxy, Redis,
    RedisSentinel, ReplicatedRedisCluster, ZooKeeper,
};

use crate::disk::Disk;
use crate::setup::Setup;

/// As ShedLock's manual has it. tickonce never creates it.
const SHEDLOCK: &str = "
    CREATE TABLE shedlock (name VARCHAR(64) PRIMARY KEY, lock_until TIMESTAMP(3) NOT NULL,
                           locked_at TIMESTAMP(3) NOT NULL, locked_by VARCHAR(255) NOT NULL)";

pub(crate) enum Site {
    Sqlite(Disk),
    Postgres(Postgres),
    Pair(Box<Pair>),
    MySql(MySql),
    MySqlPair(Box<MySqlPair>),
    Cluster(Box<ReplicatedRedisCluster>),
    /// These two with the parameters of their URLs.
    Redis(Redis, &'static str),
    Sentinel(Box<RedisSentinel>, &'static str),
    Ensemble(Box<dyn Deref<Target = Ensemble>>),
}

/// A PostgreSQL primary and its standby.
pub(crate) struct Pair {
    primary: Postgres,
    standby: Postgres,
    /// What the standby streams through.
    pub(crate) link: Proxy,
}

impl Pair {
    fn start(synchronous_standbys: &str) -> Self {
        let primary = Postgres::start_plain(&[
            ("synchronous_standby_names", synchronous_standbys),
            ("wal_retrieve_retry_interval", "200ms"),
            ("wal_keep_size", "128MB"),
            // A starved server is slow to notice the connections that nodes have given up.
            ("max_connections", "300"),
        ]);
        // Before there is a standby to wait for, so that its copy has the table too.
        primary.sql(&format!("SET synchronous_commit = local; {SHEDLOCK}"));
        let link = Proxy::start(primary.port());
        let standby = primary.start_standby(&link);
        Self {
            primary,
            standby,
            link,
        }
    }

    /// The primary dies with whatever the link still holds, and comes back as the standby.
    pub(crate) fn promote(&mut self) {
        self.primary.stop();
        self.link.cut();
        self.standby.promote();
        std::mem::swap(&mut self.primary, &mut self.standby);
        self.link = Proxy::start(self.primary.port());
        self.standby.follow(&self.link);
    }
}

impl Site {
    pub(crate) fn start(setup: Setup, folder: &Path) -> Self {
        let three = testkit::Setup {
            members: 3,
            ..Default::default()
        };
        let sentinel = |parameters| {
            Self::Sentinel(
                RedisSentinel::start_with_open_sentinels().into(),
                parameters,
            )
        };
        let site = match setup {
            Setup::Sqlite => Self::Sqlite(Disk::open(folder)),
            Setup::Postgres => Self::Postgres(Postgres::start_plain(&[])),
            Setup::PostgresSync => Self::Pair(Pair::start("*").into()),
            Setup::PostgresAsync => Self::Pair(Pair::start("").into()),
            Setup::Mysql => Self::MySql(MySql::start(Flavor::MySql)),
            Setup::MysqlSync => Self::MySqlPair(MySqlPair::start().into()),
            Setup::RedisCluster => Self::Cluster(ReplicatedRedisCluster::start().into()),
            Setup::Mariadb => Self::MySql(MySql::start(Flavor::MariaDb)),
            Setup::Redis => Self::Redis(
                Redis::start_with(&[
                    ("appendonly", "yes"),
                    ("appendfsync", "always"),
                    // A rewrite forks, and the child of a killed server would live on.
                    ("auto-aof-rewrite-percentage", "0"),
                ]),
                "",
            ),
            Setup::RedisSnapshots => Self::Redis(Redis::start_stock(), "?accept_data_loss=true"),
            Setup::Sentinel => sentinel("?replicas=1"),
            Setup::SentinelAsync => sentinel("?accept_data_loss=true"),
            Setup::Zookeeper => Self::Ensemble(Box::new(ZooKeeper::start_with(three))),
            Setup::Etcd => Self::Ensemble(Box::new(Etcd::start_with(three))),
        };
        match &site {
            Self::Postgres(server) => drop(server.sql(SHEDLOCK)),
            Self::MySql(server) => drop(server.sql(SHEDLOCK)),
            Self::MySqlPair(pair) => drop(pair.primary().sql(SHEDLOCK)),
            _ => {}
        }
        site
    }

    /// The ports that a URL names.
    fn ports(&self) -> Vec<u16> {
        match self {
            Self::Sqlite(_) | Self::Sentinel(..) | Self::Cluster(_) => Vec::new(),
            Self::Postgres(server) => vec![server.port()],
            Self::Pair(pair) => vec![pair.primary.port(), pair.standby.port()],
            Self::MySql(server) => vec![server.port()],
            Self::MySqlPair(pair) => pair.ports().into(),
            Self::Redis(server, _) => vec![server.port()],
            Self::Ensemble(ensemble) => ensemble.ports(),
        }
    }

    /// A new way to the store: a URL, and the proxies that it leads through.
    pub(crate) fn route(&self) -> (String, Vec<Proxy>) {
        let proxies = Vec::from_iter(self.ports().into_iter().map(Proxy::start));
        let url = match self {
            Self::Sqlite(disk) => disk.url(),
            Self::Postgres(server) => server.url_via(&proxies[0]),
            Self::Pair(pair) => pair.primary.url_at(proxies.iter().map(Proxy::port)),
            Self::MySql(server) => server.url_via(&proxies[0]),
            Self::MySqlPair(pair) => pair.url_via(&proxies),
            Self::Cluster(cluster) => {
                let (url, proxies) = cluster.behind_proxies();
                return (url + "?replicas=1", proxies);
            }
            Self::Redis(server, parameters) => server.url_via(&proxies[0]) + parameters,
            Self::Ensemble(ensemble) => ensemble.url_via(&proxies),
            Self::Sentinel(sentinel, parameters) => {
                let (url, proxies) = sentinel.behind_proxies();
                return (url + parameters, proxies);
            }
        };
        match self {
            Self::Postgres(_) | Self::Pair(_) | Self::MySql(_) | Self::MySqlPair(_) => {
                (url + "?shedlock_time=utc", proxies)
            }
            _ => (url, proxies),
        }
    }

    /// Crashes every server that could take a write.
    pub(crate) fn stop(&self) {
        match self {
            Self::Postgres(server) => server.stop(),
            Self::Pair(pair) => pair.primary.stop(),
            Self::MySql(server) => server.stop(),
            Self::MySqlPair(pair) => pair.primary().stop(),
            Self::Redis(server, _) => server.stop(),
            Self::Ensemble(ensemble) => ensemble.stop(),
            Self::Sqlite(_) | Self::Sentinel(..) | Self::Cluster(_) => {
                unreachable!("it has no such fault")
            }
        }
        let connection = TcpStream::connect((Ipv4Addr::LOCALHOST, self.ports()[0]));
        assert!(connection.is_err(), "the store did not stop");
    }

    pub(crate) fn restart(&self) {
        match self {
            Self::Postgres(server) => server.restart(),
            Self::Pair(pair) => pair.primary.restart(),
            Self::MySql(server) => server.restart(),
            Self::MySqlPair(pair) => pair.restart(),
            Self::Redis(server, _) => server.restart(),
            Self::Ensemble(ensemble) => ensemble.restart(),
            Self::Sqlite(_) | Self::Sentinel(..) | Self::Cluster(_) => {
                unreachable!("it has no such fault")
            }
        }
    }
}
