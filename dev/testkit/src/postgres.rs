//! A throw-away PostgreSQL.

use std::{fs, path::PathBuf, process::Command};

use rustix::process::Signal;

use crate::{
    Proxy,
    port::hosts,
    server::{self, Server, USER},
    tls, wait_until,
};

/// Best first. Like most real databases, and unlike C, the first two do not
/// sort by bytes, which shows up a query that assumes they do.
const LOCALES: [&[&str]; 3] = [
    &["--no-locale", "--locale-provider=icu", "--icu-locale=en-US"],
    &["--locale=en_US.UTF-8", "--lc-messages=C"],
    &["--no-locale"],
];

/// A PostgreSQL server with an empty database, a superuser with a password,
/// `fsync` on, and English collation where ICU or that locale is at hand. It is
/// stopped and its files are removed when it is dropped, or when the test
/// process ends in any way, so it can live in a `static`.
pub struct Postgres {
    server: Server,
    password: String,
    settings: Vec<String>,
}

impl Postgres {
    /// Starts a server and waits until it takes connections. Panics with what
    /// to install if there is none.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Like [`Postgres::start`], with settings such as `("max_connections", "20")`.
    pub fn start_with(settings: &[(&str, &str)]) -> Self {
        let postgres = Self::create(settings);
        postgres.restart();
        postgres
    }

    /// Like [`Postgres::start`], but it takes only [TLS](crate::ca_file) connections.
    pub fn start_tls() -> Self {
        let postgres = Self::create(&[
            ("ssl", "on"),
            ("ssl_cert_file", &tls::file(tls::CERTIFICATE)),
            ("ssl_key_file", &tls::file(tls::KEY)),
        ]);
        postgres.server.write(
            "data/pg_hba.conf",
            "hostssl all all 127.0.0.1/32 scram-sha-256\n",
        );
        postgres.restart();
        postgres
    }

    /// Like [`Postgres::start_with`], but passwords travel as they are. For
    /// tests that connect often: SCRAM is slow in an unoptimised client.
    pub fn start_plain(settings: &[(&str, &str)]) -> Self {
        let postgres = Self::create(settings);
        let rule = "host all,replication all 127.0.0.1/32 password\n";
        postgres.server.write("data/pg_hba.conf", rule);
        postgres.restart();
        postgres
    }

    /// Starts a standby with this server's password and settings, which
    /// [follows](Self::follow) it through `link`.
    pub fn start_standby(&self, link: &Proxy) -> Self {
        let standby = Self {
            server: Server::new("postgres", Signal::QUIT),
            password: self.password.clone(),
            settings: self.settings.clone(),
        };
        standby.follow(link);
        standby
    }

    /// Throws the data away, copies that of the primary behind `link`, and
    /// waits until it streams from there.
    pub fn follow(&self, link: &Proxy) {
        self.stop();
        let _ = fs::remove_dir_all(self.server.dir().join("data"));
        server::run(
            command(&self.server, "pg_basebackup")
                .args(["--pgdata=data", "--write-recovery-conf", "--no-manifest"])
                .args(["--checkpoint=fast", "--no-sync"])
                .args(["--dbname", &self.url_via(link)]),
        );
        self.restart();
        wait_until("the standby to stream", || {
            (self.sql("SELECT status FROM pg_stat_wal_receiver") == "streaming").then_some(())
        });
    }

    /// Makes a standby a primary, and waits until it takes writes.
    pub fn promote(&self) {
        assert_eq!(self.sql("SELECT pg_promote()"), "t");
    }

    /// The URL of several servers with this one's password, at these ports.
    pub fn url_at(&self, ports: impl IntoIterator<Item = u16>) -> String {
        let (password, hosts) = (&self.password, hosts(ports));
        format!("postgres://{USER}:{password}@{hosts}/postgres")
    }

    fn create(settings: &[(&str, &str)]) -> Self {
        // An immediate shutdown: a crash, but one that leaks no shared memory.
        let server = Server::new("postgres", Signal::QUIT);
        let password = server::password();
        server.write("password", &password);
        let initdb = |locale| {
            server::try_run(
                command(&server, "initdb")
                    .args(["--pgdata=data", "--username", USER, "--pwfile=password"])
                    .args(["--auth=scram-sha-256", "--encoding=UTF8", "--no-sync"])
                    .args(locale),
            )
        };
        let [icu, system, c] = LOCALES;
        if let Err(error) = initdb(icu)
            .or_else(|_| initdb(system))
            .or_else(|_| initdb(c))
        {
            panic!("{error}");
        }
        Self {
            server,
            password,
            settings: server::flags(settings),
        }
    }

    /// The server's URL, password included.
    pub fn url(&self) -> String {
        url(&self.password, self.port())
    }

    /// The server's URL through a proxy that was started on its [port](Self::port).
    pub fn url_via(&self, proxy: &Proxy) -> String {
        url(&self.password, proxy.port())
    }

    /// The loopback port, which a restart keeps.
    pub fn port(&self) -> u16 {
        self.server.port()
    }

    /// The password, for tests that it stays out of logs and errors.
    pub fn password(&self) -> &str {
        &self.password
    }

    /// Runs SQL through `psql` and gives one line for each row, with `|`
    /// between columns. Panics with the server's message if it fails.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        psql(&self.server, &self.url(), sql)
    }

    /// [`Postgres::sql`] in another database.
    #[track_caller]
    pub fn sql_in(&self, database: &str, sql: &str) -> String {
        psql(
            &self.server,
            &format!("{}?dbname={database}", self.url()),
            sql,
        )
    }

    /// Runs `openssl` with these words in the server's folder, and gives its output.
    #[track_caller]
    pub fn openssl(&self, args: &str) -> String {
        self.server.openssl(args)
    }

    /// The path of a file in the server's folder.
    pub fn file(&self, name: &str) -> String {
        self.server.file(name)
    }

    /// Restarts with `server.crt` and `server.key` from the server's folder, and takes only TLS.
    pub fn restart_with_own_certificate(&mut self) {
        let (cert, key) = (self.file("server.crt"), self.file("server.key"));
        let tls = [
            ("ssl", "on"),
            ("ssl_cert_file", &cert),
            ("ssl_key_file", &key),
        ];
        self.settings.extend(server::flags(&tls));
        let rule = "hostssl all all 127.0.0.1/32 password\n";
        self.server.write("data/pg_hba.conf", rule);
        self.restart();
    }

    /// Crashes the server: connections break, and nothing more is written.
    pub fn stop(&self) {
        self.server.stop();
    }

    /// Starts the server again on the same port and data, crashing it first if
    /// it is running, and waits until it has recovered.
    pub fn restart(&self) {
        let mut command = command(&self.server, "postgres");
        command
            .args([
                "-D",
                "data",
                "-h",
                "127.0.0.1",
                "-p",
                &self.port().to_string(),
            ])
            .arg("--unix_socket_directories=")
            .args(&self.settings);
        // An open port would not do: the server turns clients away while it recovers.
        let pid_file = self.server.dir().join("data/postmaster.pid");
        self.server.start(&mut command, |pid| {
            let text = fs::read_to_string(&pid_file).unwrap_or_default();
            text.starts_with(&format!("{pid}\n")) && text.trim_end().ends_with("\nready")
        });
    }
}

pub(crate) fn url(password: &str, port: u16) -> String {
    format!("postgres://{USER}:{password}@127.0.0.1:{port}/postgres")
}

#[track_caller]
pub(crate) fn psql(server: &Server, url: &str, sql: &str) -> String {
    server::run(
        command(server, "psql")
            .env("PGCLIENTENCODING", "UTF8")
            .args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only"])
            .args(["--command", sql, "--dbname", url]),
    )
}

fn command(server: &Server, program: &str) -> Command {
    let mut command = server.command(&programs().join(program));
    command.env("LC_ALL", "C");
    command
}

/// The folder of Debian's newest PostgreSQL, which is not on `PATH`, or else one that is.
fn programs() -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten();
    let mut versions: Vec<_> = versions.collect();
    versions.sort_by_key(|version| {
        version
            .file_name()
            .to_str()
            .and_then(|name| name.parse::<u32>().ok())
    });
    let newest_first = versions
        .iter()
        .rev()
        .map(|version| version.path().join("bin"));
    server::find(&["initdb", "postgres", "psql"], newest_first.collect()).expect(
        "PostgreSQL is not installed: run scripts/test, or install it (Debian: `apt-get install postgresql`; \
         macOS: `brew install postgresql`) with initdb, postgres and psql in one folder on PATH",
    )
}
