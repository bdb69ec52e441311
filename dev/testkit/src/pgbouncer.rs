//! A throw-away PgBouncer.

use std::thread;

use rustix::process::Signal;

use crate::{
    Postgres, Proxy, postgres,
    server::{self, Server, USER},
    wait_until,
};

/// PgBouncer in transaction mode, with two server connections that it hands out
/// in turn, so that even a lone client changes connection at each transaction.
/// The rest is as shipped: it refuses start-up parameters that it does not know.
pub struct PgBouncer {
    server: Server,
    password: String,
}

impl PgBouncer {
    /// Starts one in front of `postgres`, which must be kept running.
    pub fn start(postgres: &Postgres) -> Self {
        Self::start_with(postgres, &[])
    }

    /// Like [`PgBouncer::start`], with settings such as `("query_wait_timeout", "1")`.
    pub fn start_with(postgres: &Postgres, settings: &[(&str, &str)]) -> Self {
        let server = Server::new("pgbouncer", Signal::KILL);
        let password = postgres.password().to_owned();
        server.write("users", &format!("\"{USER}\" \"{password}\"\n"));
        let ours = [
            ("listen_addr", "127.0.0.1"),
            ("listen_port", &server.port().to_string()),
            ("unix_socket_dir", ""),
            ("auth_type", "scram-sha-256"),
            ("auth_file", "users"),
            ("pool_mode", "transaction"),
            ("default_pool_size", "2"),
            ("min_pool_size", "2"),
            ("server_round_robin", "1"),
            ("server_login_retry", "1"),
            ("server_tls_sslmode", "prefer"),
        ];
        let config = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\n{}",
            postgres.port(),
            server::lines(&[&ours, settings].concat(), '=')
        );
        server.write("pgbouncer.ini", &config);
        let bouncer = Self { server, password };
        bouncer.restart();
        bouncer
    }

    /// The database's URL through PgBouncer, password included.
    pub fn url(&self) -> String {
        postgres::url(&self.password, self.port())
    }

    /// The URL through a proxy that was started on its [port](Self::port).
    pub fn url_via(&self, proxy: &Proxy) -> String {
        postgres::url(&self.password, proxy.port())
    }

    /// The loopback port, which a restart keeps.
    pub fn port(&self) -> u16 {
        self.server.port()
    }

    /// The password, which is PostgreSQL's.
    pub fn password(&self) -> &str {
        &self.password
    }

    /// [`Postgres::sql`] through PgBouncer.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        postgres::psql(&self.server, &self.url(), sql)
    }

    /// Crashes PgBouncer, and leaves PostgreSQL running.
    pub fn stop(&self) {
        self.server.stop();
    }

    /// Starts it again on the same port, crashing it first if it is running,
    /// and waits until two server connections are open.
    pub fn restart(&self) {
        let mut command = self
            .server
            .command(&server::program("pgbouncer", "pgbouncer"));
        self.server
            .start(command.arg("pgbouncer.ini"), |_| self.server.is_listening());
        // It opens the second connection only once the first is busy.
        let backend = || self.sql("select pg_backend_pid() from pg_sleep(0.05)");
        wait_until("PgBouncer to open two connections", || {
            thread::scope(|scope| {
                let other = scope.spawn(backend);
                (backend() != other.join().unwrap()).then_some(())
            })
        });
    }
}
