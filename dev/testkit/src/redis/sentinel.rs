//! A throw-away Redis under Sentinel.

use super::{Access, Redis};
use crate::{Port, Proxy, port::hosts, wait_until};

/// A primary, its replica and three sentinels, with one password. The sentinels
/// fail over by themselves once the primary has been silent for 3 s.
pub struct RedisSentinel {
    sentinels: [Redis; 3],
    nodes: [Redis; 2],
}

impl RedisSentinel {
    /// The name that the sentinels know the primary by.
    pub const MASTER: &str = "tickonce";

    /// Starts all five and waits until they answer.
    pub fn start() -> Self {
        let access = Access::new(false);
        Self::create(&access, &access)
    }

    /// Like [`RedisSentinel::start`], but the sentinels themselves have no
    /// password, as is common, and answer one with an error.
    pub fn start_with_open_sentinels() -> Self {
        let open = Access {
            password: String::new(),
            tls: false,
        };
        Self::create(&Access::new(false), &open)
    }

    /// Like [`RedisSentinel::start`], but all take only [TLS](crate::ca_file) connections.
    pub fn start_tls() -> Self {
        let access = Access::new(true);
        Self::create(&access, &access)
    }

    fn create(access: &Access, sentinel_access: &Access) -> Self {
        let primary = Redis::data_node(access, &[]);
        let replica = primary.start_replica();
        let sentinels = [(); 3].map(|()| Redis::create(sentinel_access, true));
        let id = |sentinel: &Redis| format!("{:040}", sentinel.port());
        let at = |redis: &Redis| format!("{} 127.0.0.1 {}", Self::MASTER, redis.port());
        for sentinel in &sentinels {
            let mut lines = vec![
                format!("monitor {} 2", at(&primary)),
                format!("auth-pass {} {}", Self::MASTER, access.password),
                format!("down-after-milliseconds {} 3000", Self::MASTER),
                // A split vote is repeated only after twice this.
                format!("failover-timeout {} 5000", Self::MASTER),
                // Introduced here, since discovery takes seconds.
                format!("myid {}", id(sentinel)),
                format!("known-replica {}", at(&replica)),
            ];
            let others = sentinels
                .iter()
                .filter(|other| other.port() != sentinel.port());
            lines.extend(others.map(|other| format!("known-sentinel {} {}", at(other), id(other))));
            let settings: Vec<_> = lines
                .iter()
                .map(|line| ("sentinel", line.as_str()))
                .collect();
            sentinel.configure(&settings);
            sentinel.restart();
        }
        Self {
            sentinels,
            nodes: [primary, replica],
        }
    }

    /// The URL of the sentinels, with the primary's password and name.
    pub fn url(&self) -> String {
        self.url_at(self.sentinels.iter().map(Redis::port))
    }

    /// A proxy in front of each of the five, and the URL through them. There
    /// the sentinels name the primary's proxy instead of the primary.
    pub fn behind_proxies(&self) -> (String, Vec<Proxy>) {
        let nodes = self.nodes.each_ref().map(|node| Proxy::start(node.port()));
        let bulk = |port: u16| format!("${}\r\n{port}\r\n", port.to_string().len());
        let sentinels = self.sentinels.each_ref().map(|sentinel| {
            let swaps = self.nodes.iter().zip(&nodes);
            let swaps = swaps.map(|(node, proxy)| (bulk(node.port()), bulk(proxy.port())));
            Proxy::start_swapping(Port::reserve(), sentinel.port(), swaps.collect())
        });
        let url = self.url_at(sentinels.iter().map(Proxy::port));
        (url, sentinels.into_iter().chain(nodes).collect())
    }

    fn url_at(&self, ports: impl IntoIterator<Item = u16>) -> String {
        format!(
            "redis+sentinel://:{}@{}/{}",
            self.password(),
            hosts(ports),
            Self::MASTER
        )
    }

    /// The password.
    pub fn password(&self) -> &str {
        self.nodes[0].password()
    }

    /// The sentinels, to stop, restart or ask one.
    pub fn sentinels(&self) -> &[Redis] {
        &self.sentinels
    }

    /// The node that every running sentinel names, once it is running as a
    /// primary. After the primary is stopped, this waits for the failover.
    pub fn primary(&self) -> &Redis {
        wait_until("the sentinels to agree on a primary", || {
            self.agreed_primary()
        })
    }

    /// The node that is not the [primary](Self::primary). It may be stopped, or not yet demoted.
    pub fn replica(&self) -> &Redis {
        let primary = self.primary().port();
        &self.nodes[usize::from(self.nodes[0].port() == primary)]
    }

    /// Waits until the other node follows the primary, and is in step with it.
    pub fn wait_for_replica(&self) {
        wait_until("the replica to be in step", || {
            let replica = self.replica();
            (replica.says(&["info", "replication"], "master_link_status:up")).then_some(())
        });
    }

    /// [`Redis::cli`] on the primary.
    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> String {
        self.primary().cli(args)
    }

    /// Has a sentinel promote the replica, and gives it once every running
    /// sentinel names it. As in a real failover, the old primary goes on taking
    /// writes for about 10 s, and loses them when it is demoted.
    pub fn fail_over(&self) -> &Redis {
        let next = self.replica();
        let sentinel = self
            .running_sentinels()
            .next()
            .expect("every sentinel is stopped");
        // Refused until the sentinel has seen the replica in good health.
        wait_until("a sentinel to begin a failover", || {
            let in_step = next.says(&["info", "replication"], "master_link_status:up");
            (in_step && sentinel.says(&["sentinel", "failover", Self::MASTER], "OK")).then_some(())
        });
        wait_until("the failover to end", || {
            self.agreed_primary()
                .filter(|primary| primary.port() == next.port())
        })
    }

    /// Crashes all five.
    pub fn stop(&self) {
        self.sentinels
            .iter()
            .chain(&self.nodes)
            .for_each(Redis::stop);
    }

    /// Crashes and restarts all five, and waits for a primary.
    pub fn restart(&self) {
        self.stop();
        self.nodes
            .iter()
            .chain(&self.sentinels)
            .for_each(Redis::restart);
        self.primary();
    }

    fn running_sentinels(&self) -> impl Iterator<Item = &Redis> {
        self.sentinels
            .iter()
            .filter(|sentinel| sentinel.server.is_started())
    }

    fn agreed_primary(&self) -> Option<&Redis> {
        let question = ["sentinel", "get-master-addr-by-name", Self::MASTER];
        self.nodes.iter().find(|node| {
            let port = node.port().to_string();
            self.running_sentinels()
                .all(|sentinel| sentinel.says(&question, &port))
                && node.says(&["role"], "master")
        })
    }
}
