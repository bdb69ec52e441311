//! A throw-away MariaDB or MySQL.

mod pair;

pub use pair::MySqlPair;

use std::{path::PathBuf, process::Command};

use rustix::process::Signal;

use crate::{
    Proxy,
    port::hosts,
    server::{self, Server, USER},
    tls,
};

const DATABASE: &str = "tickonce";

/// Which of the two servers that speak MySQL's protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// The MariaDB on `PATH`.
    MariaDb,
    /// The MySQL 8.4 that `scripts/test` installs.
    MySql,
}

/// A MariaDB or MySQL server that syncs each commit, with an empty database
/// `tickonce` whose collation ignores case. The account `tickonce` has a
/// password and every right on databases named `tickonce…`, but none on the
/// server, so `read_only` binds it.
pub struct MySql {
    server: Server,
    flavor: Flavor,
    password: String,
    settings: Vec<String>,
}

impl MySql {
    /// Starts a server without TLS and waits until it takes connections.
    pub fn start(flavor: Flavor) -> Self {
        Self::start_with(flavor, &[])
    }

    /// Like [`MySql::start`], with settings such as `("max_connections", "20")`.
    pub fn start_with(flavor: Flavor, settings: &[(&str, &str)]) -> Self {
        let no_tls = match flavor {
            Flavor::MariaDb => ("ssl", "0"),
            Flavor::MySql => ("tls-version", ""),
        };
        Self::create(flavor, &[&[no_tls], settings].concat())
    }

    /// Like [`MySql::start`], but its port takes only [TLS](crate::ca_file) connections.
    pub fn start_tls(flavor: Flavor) -> Self {
        let settings = [
            ("ssl-ca", &*tls::file(tls::CA)),
            ("ssl-cert", &tls::file(tls::CERTIFICATE)),
            ("ssl-key", &tls::file(tls::KEY)),
            ("require-secure-transport", "ON"),
        ];
        Self::create(flavor, &settings)
    }

    fn create(flavor: Flavor, settings: &[(&str, &str)]) -> Self {
        let mysql = Self {
            server: Server::new("mysql", Signal::KILL),
            flavor,
            password: server::password(),
            settings: server::flags(settings),
        };
        match flavor {
            Flavor::MariaDb => server::run(
                mysql
                    .command(server::program("mariadb-install-db", "mariadb-server-core"))
                    .args(["--auth-root-authentication-method=normal", "--skip-test-db"])
                    // `--force` only spares it a look-up of the host's name.
                    .args(["--debug-no-sync", "--force"]),
            ),
            Flavor::MySql => server::run(
                mysql
                    .daemon()
                    .args(["--initialize-insecure", "--innodb-flush-method=nosync"]),
            ),
        };
        mysql.restart();
        // Root has no password, so it is left only the socket in the private folder.
        server::run(&mut mysql.client(&format!(
            "delete from mysql.user where host <> 'localhost';
             flush privileges;
             create database {DATABASE} character set utf8mb4 collate utf8mb4_general_ci;
             create user {USER} identified by '{}';
             grant all on `{DATABASE}%`.* to {USER}",
            mysql.password
        )));
        mysql
    }

    /// The database's URL, account and password included.
    pub fn url(&self) -> String {
        self.url_at([self.port()])
    }

    /// The URL through a proxy that was started on its [port](Self::port).
    pub fn url_via(&self, proxy: &Proxy) -> String {
        self.url_at([proxy.port()])
    }

    /// The loopback port, which a restart keeps.
    pub fn port(&self) -> u16 {
        self.server.port()
    }

    /// The account's password.
    pub fn password(&self) -> &str {
        &self.password
    }

    /// Runs SQL in the database and gives one line for each row, with `|`
    /// between columns. Panics with the server's message if it fails.
    ///
    /// It runs as root, so it can change settings, and does not fill the cache
    /// that would spare the account's first client MySQL's full authentication.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        server::run(self.client(sql).arg(DATABASE)).replace('\t', "|")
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

    /// Restarts with `server.crt` and `server.key` from the server's folder, and no other settings.
    pub fn restart_with_own_certificate(&mut self) {
        let (cert, key) = (self.file("server.crt"), self.file("server.key"));
        self.settings = server::flags(&[("ssl-cert", cert), ("ssl-key", key)]);
        self.restart();
    }

    /// Crashes the server: connections break, and nothing more is written.
    pub fn stop(&self) {
        self.server.stop();
    }

    /// Starts the server again on the same port and data, crashing it first if
    /// it is running, and waits until it has recovered.
    pub fn restart(&self) {
        let mut command = self.daemon();
        command
            .args([
                "--bind-address=127.0.0.1",
                &format!("--port={}", self.port()),
            ])
            .args([self.socket(), "--pid-file=server.pid".into()])
            .args(&self.settings);
        self.server.start(&mut command, |_| {
            self.server.is_listening() && server::try_run(&mut self.client("select 1")).is_ok()
        });
    }

    fn url_at(&self, ports: impl IntoIterator<Item = u16>) -> String {
        format!(
            "mysql://{USER}:{}@{}/{DATABASE}",
            self.password,
            hosts(ports)
        )
    }

    fn socket(&self) -> String {
        format!("--socket={}/socket", self.server.dir().display())
    }

    fn daemon(&self) -> Command {
        match self.flavor {
            Flavor::MariaDb => self.command(server::program("mariadbd", "mariadb-server-core")),
            Flavor::MySql => self.command(mysql_program("mysqld")),
        }
    }

    /// A program that opens the data folder, with small files and buffers.
    fn command(&self, program: PathBuf) -> Command {
        let mut command = self.server.command(&program);
        command
            .arg("--no-defaults")
            .arg(format!("--datadir={}/data", self.server.dir().display()))
            .args(["--skip-name-resolve", "--performance-schema=OFF"])
            .args([
                "--innodb-buffer-pool-size=32M",
                "--innodb-use-native-aio=OFF",
            ])
            // It guards against a power cut, which a killed process does not suffer.
            .arg("--innodb-doublewrite=OFF");
        match self.flavor {
            Flavor::MariaDb => command.arg("--innodb-log-file-size=16M"),
            Flavor::MySql => command
                .args(["--innodb-redo-log-capacity=32M", "--skip-log-bin"])
                .args(["--mysqlx=OFF", "--auto-generate-certs=OFF"])
                .arg("--sha256-password-auto-generate-rsa-keys=OFF"),
        };
        command
    }

    fn client(&self, sql: &str) -> Command {
        let mut command = self.server.command(&match self.flavor {
            Flavor::MariaDb => server::program("mariadb", "mariadb-client-core"),
            Flavor::MySql => mysql_program("mysql"),
        });
        command
            .args(["--no-defaults", "--user=root", &self.socket()])
            .args(["--default-character-set=utf8mb4", "--batch", "--raw"])
            .args(["--skip-column-names", "--execute", sql]);
        command
    }
}

/// Never from `PATH`, where `mysqld` is often MariaDB.
fn mysql_program(name: &str) -> PathBuf {
    server::installed(&format!("mysql-8.4/bin/{name}"), "MySQL")
}
