//! A throw-away PostgreSQL.

use std::{
    env, fs,
    hash::{BuildHasher, RandomState},
    path::PathBuf,
    process::Command,
};

use rustix::process::Signal;

use crate::{
    Proxy,
    server::{self, Server},
};

const USER: &str = "tickonce";

/// A PostgreSQL server with an empty database, a superuser with a password,
/// the C locale and `fsync` on. It is stopped and its files are removed when it
/// is dropped, or when the test process ends in any way, so it can live in a
/// `static`.
pub struct Postgres {
    server: Server,
    programs: PathBuf,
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
        let postgres = Self {
            programs: programs(),
            // An immediate shutdown: a crash, but one that leaks no shared memory.
            server: Server::new("postgres", Signal::QUIT),
            password: format!("pw{:016x}", RandomState::new().hash_one(USER)),
            settings: settings
                .iter()
                .map(|(name, value)| format!("--{name}={value}"))
                .collect(),
        };
        postgres.server.write("password", &postgres.password);
        server::run(
            postgres
                .command("initdb")
                .args([
                    "--pgdata=data",
                    "--username",
                    USER,
                    "--pwfile=password",
                    "--auth=scram-sha-256",
                ])
                .args(["--encoding=UTF8", "--no-locale", "--no-sync"]),
        );
        postgres.restart();
        postgres
    }

    /// The server's URL, password included.
    pub fn url(&self) -> String {
        self.url_at(self.port())
    }

    /// The server's URL through a proxy that was started on its [port](Self::port).
    pub fn url_via(&self, proxy: &Proxy) -> String {
        self.url_at(proxy.port())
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
        server::run(
            self.command("psql")
                .env("PGCLIENTENCODING", "UTF8")
                .args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only"])
                .args(["--command", sql, "--dbname", &self.url()]),
        )
    }

    /// Crashes the server: connections break, and nothing more is written.
    pub fn stop(&self) {
        self.server.stop();
    }

    /// Starts the server again on the same port and data, crashing it first if
    /// it is running, and waits until it has recovered.
    pub fn restart(&self) {
        let mut command = self.command("postgres");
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

    fn url_at(&self, port: u16) -> String {
        format!(
            "postgres://{USER}:{}@127.0.0.1:{port}/postgres",
            self.password
        )
    }

    fn command(&self, program: &str) -> Command {
        let mut command = self.server.command(&self.programs.join(program));
        // The developer's own settings could point `psql` at another server.
        for (name, _) in
            env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG"))
        {
            command.env_remove(name);
        }
        command.env("LC_ALL", "C");
        command
    }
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
