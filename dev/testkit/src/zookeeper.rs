//! A throw-away ZooKeeper.

use std::{env, fs, ops::Deref, path::Path, process::Command};

use crate::{
    ensemble::{Ensemble, Kind, Member, Role, Setup, ask},
    port::hosts,
    server::{self, Server, USER},
    tls,
};

const KIND: Kind = Kind {
    scheme: "zookeeper",
    command,
    role,
};

/// Debian's ZooKeeper, and what its manifest leaves out: a logger, and parts of Netty for TLS.
const JARS: [&str; 5] = [
    "zookeeper",
    "slf4j-simple",
    "netty-codec",
    "netty-resolver",
    "netty-transport-native-unix-common",
];

/// ZooKeeper with a tick of 0.5 s, and sessions of 1 s to 40 s. With a
/// password, it refuses clients that do not sign in by SASL DIGEST-MD5. See
/// [`Ensemble`] for its URL, its leader, and how to stop it.
///
/// It runs Debian's jars, or those in `ZOOKEEPER_CLASSPATH`.
pub struct ZooKeeper(Ensemble);

impl ZooKeeper {
    /// Starts one member and waits until it serves.
    pub fn start() -> Self {
        Self::start_with(Setup::default())
    }

    /// Starts the members and waits until they all serve.
    pub fn start_with(setup: Setup) -> Self {
        Self(Ensemble::start(&KIND, setup))
    }

    /// Runs one command of ZooKeeper's own client, such as `["get", "/a"]`, on
    /// the running members, and gives its output. Panics with its message if it
    /// fails. Each call starts Java, so it is too slow to poll with.
    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> String {
        let hosts = hosts(self.running().map(|member| plain_port(self, member)));
        assert!(!hosts.is_empty(), "every member is stopped");
        let mut output = server::run(
            java(self, &self.members[0].server)
                .args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=error"])
                .args(["org.apache.zookeeper.ZooKeeperMain", "-server", &hosts])
                .args(args),
        ) + "\n";
        // Another thread prints the connection's events, even in the middle of a line.
        for chatter in [
            "Connecting to 127.0.0.1:",
            "\nWATCHER::",
            "\nWatchedEvent state:",
        ] {
            while let Some((before, rest)) = output.split_once(chatter) {
                output = before.to_owned() + rest.split_once('\n').map_or("", |(_, after)| after);
            }
        }
        output.strip_suffix('\n').unwrap_or(&output).to_owned()
    }
}

impl Deref for ZooKeeper {
    type Target = Ensemble;

    fn deref(&self) -> &Ensemble {
        &self.0
    }
}

fn command(ensemble: &Ensemble, number: usize) -> Command {
    let member = &ensemble.members[number];
    let server = &member.server;
    server.write("myid", &(number + 1).to_string());
    server.write("zoo.cfg", &config(ensemble, member));
    if ensemble.tls {
        let read = |name| fs::read_to_string(tls::file(name)).expect("cannot read the certificate");
        server.write("keys.pem", &(read(tls::KEY) + &read(tls::CERTIFICATE)));
    }
    if let Some(password) = ensemble.password() {
        let module = "org.apache.zookeeper.server.auth.DigestLoginModule required";
        let accounts = format!(
            r#"Server {{ {module} user_{USER}="{password}"; }};
               Client {{ {module} username="{USER}" password="{password}"; }};"#
        );
        server.write("jaas.conf", &accounts);
    }
    let mut command = java(ensemble, server);
    command.args([
        "org.apache.zookeeper.server.quorum.QuorumPeerMain",
        "./zoo.cfg",
    ]);
    command
}

fn config(ensemble: &Ensemble, member: &Member) -> String {
    let ours = [
        ("dataDir", &*member.server.dir().to_string_lossy()),
        ("clientPortAddress", "127.0.0.1"),
        ("clientPort", &plain_port(ensemble, member).to_string()),
        ("admin.enableServer", "false"),
        ("4lw.commands.whitelist", "*"),
        ("maxClientCnxns", "0"),
        ("tickTime", "500"),
        ("maxSessionTimeout", "40000"),
        ("initLimit", "40"),
        ("syncLimit", "10"),
        // In KiB; the default makes each log file 64 MiB.
        ("preAllocSize", "1024"),
    ];
    let mut config = server::lines(&ours, '=');
    if ensemble.tls {
        let ours = [
            ("secureClientPortAddress", "127.0.0.1"),
            ("secureClientPort", &member.server.port().to_string()),
            (
                "serverCnxnFactory",
                "org.apache.zookeeper.server.NettyServerCnxnFactory",
            ),
            ("ssl.keyStore.location", "keys.pem"),
            ("ssl.trustStore.location", &tls::file(tls::CA)),
            ("ssl.trustStore.type", "PEM"),
            ("ssl.clientAuth", "none"),
        ];
        config += &server::lines(&ours, '=');
    }
    if ensemble.password().is_some() {
        let ours = [
            (
                "authProvider.sasl",
                "org.apache.zookeeper.server.auth.SASLAuthenticationProvider",
            ),
            ("sessionRequireClientSASLAuth", "true"),
        ];
        config += &server::lines(&ours, '=');
    }
    if ensemble.members.len() > 1 {
        for (id, Member { peer, election, .. }) in (1..).zip(&ensemble.members) {
            config += &format!(
                "server.{id}=127.0.0.1:{}:{}\n",
                peer.number, election.number
            );
        }
    }
    config + &server::lines(&ensemble.settings, '=')
}

fn plain_port(ensemble: &Ensemble, member: &Member) -> u16 {
    if ensemble.tls {
        member.status.number
    } else {
        member.server.port()
    }
}

fn role(ensemble: &Ensemble, member: &Member) -> Option<Role> {
    let report = ask(plain_port(ensemble, member), "srvr")?;
    match report
        .lines()
        .find_map(|line| line.strip_prefix("Mode: "))?
    {
        "leader" | "standalone" => Some(Role::Leader),
        _ => Some(Role::Follower),
    }
}

/// Java set to start quickly and stay small.
fn java(ensemble: &Ensemble, server: &Server) -> Command {
    let classpath = env::var("ZOOKEEPER_CLASSPATH").unwrap_or_else(|_| {
        let jars = JARS.map(|name| format!("/usr/share/java/{name}.jar"));
        assert!(
            Path::new(&jars[0]).is_file(),
            "ZooKeeper is not installed: run scripts/test, or install it (Debian: \
             `apt-get install libzookeeper-java`) and name its jars in ZOOKEEPER_CLASSPATH"
        );
        jars.join(":")
    });
    let mut command = server.command(&server::program("java", "default-jre-headless"));
    command
        // Or Java mangles arguments that are not ASCII.
        .env("LC_ALL", "C.UTF-8")
        .args([
            "-Xmx512m",
            "-Xms32m",
            "-XX:+UseSerialGC",
            "-XX:TieredStopAtLevel=1",
            "-XX:-UsePerfData",
        ])
        .args(["-Djava.net.preferIPv4Stack=true", "-cp", &classpath]);
    if ensemble.password().is_some() {
        command.arg("-Djava.security.auth.login.config=jaas.conf");
    }
    command
}
