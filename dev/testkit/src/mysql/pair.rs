//! A throw-away MySQL with a semisynchronous replica.

use super::{DATABASE, Flavor, MySql, USER};
use crate::{Proxy, wait_until};

/// Two MySQL servers with one account. A commit waits for as long as the replica does not have it.
pub struct MySqlPair {
    primary: MySql,
    replica: MySql,
    link: Proxy,
    /// The highest that either has had.
    server_id: u32,
}

impl MySqlPair {
    /// Starts both, and waits until the primary takes writes.
    pub fn start() -> Self {
        let [primary, mut replica] = ["1", "2"].map(|id| {
            let settings = [
                ("server-id", id),
                ("log-bin", "binlog"),
                ("gtid-mode", "ON"),
                ("enforce-gtid-consistency", "ON"),
                ("replica-parallel-workers", "0"),
                ("skip-replica-start", "ON"),
                // A server that comes back takes no write until it is told to lead.
                ("read-only", "ON"),
                ("plugin-load", "semisync_source.so;semisync_replica.so"),
                ("rpl-semi-sync-source-timeout", "4000000000"),
                ("rpl-semi-sync-replica-enabled", "ON"),
            ];
            MySql::start_with(Flavor::MySql, &settings)
        });
        replica.password.clone_from(&primary.password);
        for server in [&primary, &replica] {
            let password = &server.password;
            server.sql(&format!(
                "alter user {USER} identified by '{password}';
                 grant replication slave on *.* to {USER};
                 reset binary logs and gtids"
            ));
        }
        let link = Proxy::start(primary.port());
        let mut pair = Self {
            primary,
            replica,
            link,
            server_id: 2,
        };
        pair.lead();
        pair.follow();
        pair
    }

    /// The server that takes writes.
    pub fn primary(&self) -> &MySql {
        &self.primary
    }

    /// What the replica reads the primary's log through.
    pub fn link(&self) -> &Proxy {
        &self.link
    }

    /// The primary's, and then the replica's.
    pub fn ports(&self) -> [u16; 2] {
        [self.primary.port(), self.replica.port()]
    }

    /// The URL through proxies that were started on the [ports](Self::ports).
    pub fn url_via(&self, proxies: &[Proxy]) -> String {
        self.primary.url_at(proxies.iter().map(Proxy::port))
    }

    /// Crashes the primary if it is running, and starts it again as the primary.
    pub fn restart(&self) {
        self.primary.restart();
        self.lead();
    }

    /// The primary dies with whatever the link still holds, and comes back as the replica.
    pub fn promote(&mut self) {
        self.primary.stop();
        self.link.cut();
        self.replica.sql("stop replica io_thread");
        self.let_replica_catch_up();
        self.replica.sql("stop replica; reset replica all");
        std::mem::swap(&mut self.primary, &mut self.replica);
        self.lead();
        self.link = Proxy::start(self.primary.port());
        self.replica.restart();
        self.follow();
    }

    /// Under load it is far behind, so this waits for as long as it gets on.
    fn let_replica_catch_up(&self) {
        let applied = || self.replica.sql("select @@gtid_executed");
        let status = || self.replica.sql("show replica status");
        let is_done = || status().contains("has read all relay log");
        while !is_done() {
            let before = applied();
            wait_until(&format!("the replica to get on from {}", status()), || {
                (is_done() || applied() != before).then_some(())
            });
        }
    }

    fn lead(&self) {
        self.primary.sql(
            "set global sync_binlog = 1, innodb_flush_log_at_trx_commit = 1;
             set global rpl_semi_sync_source_enabled = on; set global read_only = off",
        );
    }

    /// From the start of the log, since a former primary has commits that were never acknowledged.
    /// With one thread it keeps up only if it does not sync each commit.
    fn follow(&mut self) {
        // A replica skips what was written under its own id.
        self.server_id += 1;
        let (id, port, password) = (self.server_id, self.link.port(), &self.primary.password);
        self.replica.sql(&format!(
            "drop database {DATABASE};
             create database {DATABASE} character set utf8mb4 collate utf8mb4_general_ci;
             set global server_id = {id}, sync_binlog = 0, innodb_flush_log_at_trx_commit = 2;
             reset binary logs and gtids;
             change replication source to source_host = '127.0.0.1', source_port = {port},
                 source_user = '{USER}', source_password = '{password}', get_source_public_key = 1,
                 source_auto_position = 1, source_connect_retry = 1, source_retry_count = 100000;
             start replica"
        ));
    }
}
