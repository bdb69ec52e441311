//! Throw-away Redis servers, alone or together.

mod cluster;
mod replicated_cluster;
mod sentinel;

use std::process::Command;

use rustix::process::Signal;

pub use self::{
    cluster::RedisCluster, replicated_cluster::ReplicatedRedisCluster, sentinel::RedisSentinel,
};
use crate::{
    Proxy,
    server::{self, Server},
    tls, wait_until,
};

/// A Redis server with a password. It syncs each write to its append-only
/// file, as jobs need, unless its settings say otherwise.
pub struct Redis {
    server: Server,
    access: Access,
    is_sentinel: bool,
}

/// What servers that work together have in common.
#[derive(Clone)]
struct Access {
    /// Empty for none.
    password: String,
    tls: bool,
}

impl Access {
    fn new(tls: bool) -> Self {
        Self {
            password: server::password(),
            tls,
        }
    }
}

impl Redis {
    /// Starts a server and waits until it answers.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Like [`Redis::start`], with settings such as `("maxmemory-policy", "allkeys-lru")`.
    pub fn start_with(settings: &[(&str, &str)]) -> Self {
        Self::data_node(&Access::new(false), settings)
    }

    /// Like [`Redis::start`], but with no append-only file, as Redis comes. A crash
    /// takes it back to the last `SAVE`, or empties it.
    pub fn start_stock() -> Self {
        Self::start_with(&[("appendonly", "no"), ("appendfsync", "everysec")])
    }

    /// Like [`Redis::start`], but it takes only [TLS](crate::ca_file) connections.
    pub fn start_tls() -> Self {
        Self::data_node(&Access::new(true), &[])
    }

    /// Starts a replica of this server, with the same password, and waits until it is in step.
    pub fn start_replica(&self) -> Self {
        let primary = format!("127.0.0.1 {}", self.port());
        let replica = Self::data_node(&self.access, &[("replicaof", &primary)]);
        wait_until("the replica to be in step", || {
            replica
                .says(&["info", "replication"], "master_link_status:up")
                .then_some(())
        });
        replica
    }

    fn data_node(access: &Access, settings: &[(&str, &str)]) -> Self {
        let ours = [
            ("save", "\"\""),
            ("appendonly", "yes"),
            ("appendfsync", "always"),
            ("masterauth", &access.password),
            // That kind of copy waits for more replicas to arrive.
            ("repl-diskless-sync", "no"),
        ];
        let redis = Self::create(access, false);
        redis.configure(&[&ours, settings].concat());
        redis.restart();
        redis
    }

    fn create(access: &Access, is_sentinel: bool) -> Self {
        Self {
            server: Server::new("redis", Signal::KILL),
            access: access.clone(),
            is_sentinel,
        }
    }

    /// A file and not flags, because Sentinel has servers write their new role to it.
    fn configure(&self, settings: &[(&str, &str)]) {
        let port = self.port().to_string();
        let password = format!("\"{}\"", self.password());
        let ours = [
            ("bind", "127.0.0.1"),
            ("port", &port),
            ("requirepass", &password),
        ];
        let mut config = server::lines(&ours, ' ');
        if self.access.tls {
            let ours = [
                ("port", "0"),
                ("tls-port", &port),
                ("tls-ca-cert-file", &format!("{:?}", tls::file(tls::CA))),
                (
                    "tls-cert-file",
                    &format!("{:?}", tls::file(tls::CERTIFICATE)),
                ),
                ("tls-key-file", &format!("{:?}", tls::file(tls::KEY))),
                ("tls-auth-clients", "no"),
                ("tls-replication", "yes"),
                ("tls-cluster", "yes"),
            ];
            config += &server::lines(&ours, ' ');
        }
        config += &server::lines(settings, ' ');
        self.server.write("redis.conf", &config);
    }

    /// The server's URL, password included.
    pub fn url(&self) -> String {
        self.url_at(self.port())
    }

    /// The URL through a proxy that was started on its [port](Self::port).
    pub fn url_via(&self, proxy: &Proxy) -> String {
        self.url_at(proxy.port())
    }

    /// The loopback port, which a restart keeps.
    pub fn port(&self) -> u16 {
        self.server.port()
    }

    /// The password.
    pub fn password(&self) -> &str {
        &self.access.password
    }

    /// Runs one command through `redis-cli` and gives one line for each value;
    /// nil is empty. Panics with the server's message if it fails.
    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> String {
        server::run(self.client().args(args))
    }

    /// Crashes the server: connections break, and nothing more is written.
    pub fn stop(&self) {
        self.server.stop();
    }

    /// Starts the server again on the same port and files, crashing it first if
    /// it is running, and waits until it answers.
    pub fn restart(&self) {
        let mut command = self
            .server
            .command(&server::program("redis-server", "redis-server"));
        command
            .arg("redis.conf")
            .args(self.is_sentinel.then_some("--sentinel"));
        self.server.start(&mut command, |_| {
            self.server.is_listening() && self.says(&["ping"], "PONG")
        });
    }

    fn url_at(&self, port: u16) -> String {
        format!("redis://:{}@127.0.0.1:{port}", self.password())
    }

    /// Whether the command succeeds, with `text` as one of its lines.
    fn says(&self, args: &[&str], text: &str) -> bool {
        server::try_run(self.client().args(args))
            .is_ok_and(|reply| reply.lines().any(|line| line == text))
    }

    fn client(&self) -> Command {
        let mut command = self
            .server
            .command(&server::program("redis-cli", "redis-tools"));
        command.args([
            "-e",
            "--raw",
            "-h",
            "127.0.0.1",
            "-p",
            &self.port().to_string(),
        ]);
        if !self.password().is_empty() {
            command.env("REDISCLI_AUTH", self.password());
        }
        if self.access.tls {
            command.args(["--tls", "--cacert", &tls::file(tls::CA)]);
        }
        command
    }
}
