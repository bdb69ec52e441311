//! What ZooKeeper and etcd share: members that elect a leader.

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::Command,
    time::Duration,
};

use rustix::process::Signal;

use crate::{
    Proxy,
    port::{Port, hosts, loopback},
    server::{self, Server, USER},
    wait_until,
};

/// How long a member has to say what it is before it is asked again.
const STATUS_TIMEOUT: Duration = Duration::from_secs(2);

/// How to start ZooKeeper or etcd. The default is one member, open to all, without TLS.
#[derive(Clone, Copy, Debug)]
pub struct Setup<'a> {
    /// How many members: 1, or 3 to survive the loss of one.
    pub members: usize,
    /// Whether clients must sign in, as `tickonce` with a password.
    pub password: bool,
    /// Whether the client ports take only [TLS](crate::ca_file) connections.
    pub tls: bool,
    /// Lines of `zoo.cfg`, or flags of `etcd` without their dashes.
    pub settings: &'a [(&'a str, &'a str)],
}

impl Default for Setup<'_> {
    fn default() -> Self {
        Self {
            members: 1,
            password: false,
            tls: false,
            settings: &[],
        }
    }
}

/// The members of a [`ZooKeeper`](crate::ZooKeeper) or an [`Etcd`](crate::Etcd), numbered from 0.
pub struct Ensemble {
    kind: &'static Kind,
    pub(crate) members: Vec<Member>,
    pub(crate) tls: bool,
    pub(crate) settings: Vec<(String, String)>,
    password: Option<String>,
}

pub(crate) struct Kind {
    pub(crate) scheme: &'static str,
    /// Prepares the command that runs the member with this number.
    pub(crate) command: fn(&Ensemble, usize) -> Command,
    /// `None` until the member serves clients.
    pub(crate) role: fn(&Ensemble, &Member) -> Option<Role>,
}

#[derive(PartialEq, Eq)]
pub(crate) enum Role {
    Leader,
    Follower,
}

pub(crate) struct Member {
    pub(crate) server: Server,
    /// Never has TLS, so that the member can be asked its role.
    pub(crate) status: Port,
    pub(crate) peer: Port,
    /// ZooKeeper votes on a port of its own.
    pub(crate) election: Port,
}

impl Ensemble {
    pub(crate) fn start(kind: &'static Kind, setup: Setup) -> Self {
        let member = |_| Member {
            server: Server::new(kind.scheme, Signal::KILL),
            status: Port::reserve(),
            peer: Port::reserve(),
            election: Port::reserve(),
        };
        let ensemble = Self {
            kind,
            members: (0..setup.members).map(member).collect(),
            tls: setup.tls,
            settings: setup
                .settings
                .iter()
                .map(|&(name, value)| (name.into(), value.into()))
                .collect(),
            password: setup.password.then(server::password),
        };
        ensemble.restart();
        ensemble
    }

    /// The URL of all the members, with the account and password if there is one.
    pub fn url(&self) -> String {
        self.url_at(self.ports())
    }

    /// The URL through proxies that were started on its [ports](Self::ports).
    pub fn url_via(&self, proxies: &[Proxy]) -> String {
        self.url_at(proxies.iter().map(Proxy::port))
    }

    /// Each member's loopback port for clients, which a restart keeps.
    pub fn ports(&self) -> Vec<u16> {
        self.members
            .iter()
            .map(|member| member.server.port())
            .collect()
    }

    /// The password of the account `tickonce`, if the [`Setup`] asked for one.
    pub fn password(&self) -> Option<&str> {
        self.password.as_deref()
    }

    /// The leader's number, once there is one and every running member serves.
    pub fn leader(&self) -> usize {
        wait_until("a leader", || {
            let mut leaders = Vec::new();
            for (number, member) in self.members.iter().enumerate() {
                if member.server.is_started() && (self.kind.role)(self, member)? == Role::Leader {
                    leaders.push(number);
                }
            }
            (leaders.len() == 1).then(|| leaders[0])
        })
    }

    /// Crashes one member.
    pub fn stop_member(&self, number: usize) {
        self.members[number].server.stop();
    }

    /// Starts one member again on the same ports and data, crashing it first if
    /// it is running. If a majority then runs, waits until they all serve.
    pub fn restart_member(&self, number: usize) {
        self.spawn(number);
        self.settle();
    }

    /// Crashes every member.
    pub fn stop(&self) {
        self.members.iter().for_each(|member| member.server.stop());
    }

    /// Crashes every member, starts them again, and waits until they all serve.
    pub fn restart(&self) {
        self.stop();
        (0..self.members.len()).for_each(|number| self.spawn(number));
        self.settle();
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = &Member> {
        self.members
            .iter()
            .filter(|member| member.server.is_started())
    }

    fn spawn(&self, number: usize) {
        self.members[number]
            .server
            .spawn(&mut (self.kind.command)(self, number));
    }

    fn settle(&self) {
        if self.running().count() * 2 > self.members.len() {
            for member in self.running() {
                let server = &member.server;
                server.wait(|_| server.is_listening() && (self.kind.role)(self, member).is_some());
            }
        }
    }

    fn url_at(&self, ports: impl IntoIterator<Item = u16>) -> String {
        let account = self
            .password()
            .map(|password| format!("{USER}:{password}@"));
        format!(
            "{}://{}{}",
            self.kind.scheme,
            account.unwrap_or_default(),
            hosts(ports)
        )
    }
}

/// Sends `request` to a loopback port and reads the reply to its end.
pub(crate) fn ask(port: u16, request: &str) -> Option<String> {
    let mut stream = TcpStream::connect(loopback(port)).ok()?;
    stream.set_read_timeout(Some(STATUS_TIMEOUT)).ok()?;
    stream.write_all(request.as_bytes()).ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).ok()?;
    Some(reply)
}
