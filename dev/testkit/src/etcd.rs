//! A throw-away etcd.

use std::{ops::Deref, process::Command};

use crate::{
    ensemble::{Ensemble, Kind, Member, Role, Setup, ask},
    server::{self, USER},
    tls,
};

const KIND: Kind = Kind {
    scheme: "etcd",
    command,
    role,
};

/// etcd with its default timing and its JSON gateway. With a password, the
/// account may read and write every key, but is not root. See [`Ensemble`] for
/// its URL, its leader, and how to stop it.
pub struct Etcd(Ensemble);

impl Etcd {
    /// Starts one member and waits until it serves.
    pub fn start() -> Self {
        Self::start_with(Setup::default())
    }

    /// Starts the members and waits until they all serve.
    pub fn start_with(setup: Setup) -> Self {
        let etcd = Self(Ensemble::start(&KIND, setup));
        if let Some(password) = etcd.password() {
            for args in [
                &["user", "add", &format!("root:{password}")][..],
                &["user", "grant-role", "root", "root"],
                &["user", "add", &format!("{USER}:{password}")],
                &["role", "add", USER],
                &[
                    "role",
                    "grant-permission",
                    "--prefix",
                    USER,
                    "readwrite",
                    "",
                ],
                &["user", "grant-role", USER, USER],
                &["auth", "enable"],
            ] {
                server::run(etcd.client().args(args));
            }
        }
        etcd
    }

    /// Runs `etcdctl` as root on the running members and gives its output.
    /// Panics with its message if it fails.
    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> String {
        let root = self
            .password()
            .map(|password| format!("--user=root:{password}"));
        server::run(self.client().args(root).args(args))
    }

    fn client(&self) -> Command {
        let endpoints: Vec<_> = self
            .running()
            .map(|member| client_url(self, member))
            .collect();
        assert!(!endpoints.is_empty(), "every member is stopped");
        let mut command = self.members[0]
            .server
            .command(&server::program("etcdctl", "etcd-client"));
        command
            .args(["--dial-timeout=30s", "--command-timeout=30s"])
            .args(["--endpoints", &endpoints.join(",")]);
        if self.tls {
            command.args(["--cacert", &tls::file(tls::CA)]);
        }
        command
    }
}

impl Deref for Etcd {
    type Target = Ensemble;

    fn deref(&self) -> &Ensemble {
        &self.0
    }
}

fn command(ensemble: &Ensemble, number: usize) -> Command {
    let name = |member: &Member| format!("member{}", member.server.port());
    let peer_url = |member: &Member| format!("http://127.0.0.1:{}", member.peer.number);
    let peers: Vec<_> = ensemble
        .members
        .iter()
        .map(|member| format!("{}={}", name(member), peer_url(member)))
        .collect();
    let member = &ensemble.members[number];
    let mut command = member
        .server
        .command(&server::program("etcd", "etcd-server"));
    command.args(server::flags(&[
        ("name", &*name(member)),
        ("data-dir", "data"),
        ("listen-client-urls", &client_url(ensemble, member)),
        ("advertise-client-urls", &client_url(ensemble, member)),
        ("listen-peer-urls", &peer_url(member)),
        ("initial-advertise-peer-urls", &peer_url(member)),
        ("initial-cluster", &peers.join(",")),
        (
            "listen-metrics-urls",
            &format!("http://127.0.0.1:{}", member.status.number),
        ),
        // The cheapest: the default spends a tenth of a second on each sign-in.
        ("bcrypt-cost", "4"),
    ]));
    if ensemble.tls {
        command.args([
            "--cert-file",
            &tls::file(tls::CERTIFICATE),
            "--key-file",
            &tls::file(tls::KEY),
        ]);
    }
    command.args(server::flags(&ensemble.settings));
    command
}

fn client_url(ensemble: &Ensemble, member: &Member) -> String {
    let scheme = if ensemble.tls { "https" } else { "http" };
    format!("{scheme}://127.0.0.1:{}", member.server.port())
}

fn role(_: &Ensemble, member: &Member) -> Option<Role> {
    let get = |path| {
        ask(
            member.status.number,
            &format!("GET {path} HTTP/1.0\r\n\r\n"),
        )
    };
    // Healthy means that a read went through a majority.
    get("/health").filter(|reply| reply.contains(r#""health":"true""#))?;
    let leads = get("/metrics")?.contains("\netcd_server_is_leader 1\n");
    Some(if leads { Role::Leader } else { Role::Follower })
}
