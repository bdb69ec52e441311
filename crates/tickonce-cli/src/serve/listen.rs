//! `serve --listen`: the dashboard and the API, on a thread that no job shares.

use std::io::{self, IsTerminal, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use axum::Router;
use tickonce::{Scheduler, Store};
use tickonce_file::work::variables::ADMIN_TOKEN;
use tickonce_web::{Access, AdminToken, Dashboard};
use tokio::runtime::{Builder, Handle};

use super::connections;
use crate::common::Common;
use crate::failure::Failure;

#[derive(Clone)]
pub(super) enum Address {
    Off,
    On(String),
}

pub(super) fn address(text: &str) -> Result<Address, &'static str> {
    let text = text.trim();
    let is_port = |port: &str| port.parse::<u16>().is_ok();
    match text.rsplit_once(':') {
        None if text.eq_ignore_ascii_case("off") => Ok(Address::Off),
        None if is_port(text) => Ok(Address::On(format!("127.0.0.1:{text}"))),
        Some((host, port)) if !host.is_empty() && !host.contains('/') && is_port(port) => {
            Ok(Address::On(text.into()))
        }
        _ => Err("give a host and a port, as in 127.0.0.1:8421 or 0.0.0.0:8421, or else off"),
    }
}

/// A port that is ours, but not served yet.
pub(super) struct Listener {
    socket: TcpListener,
    runtime: Handle,
    admin_token: Option<AdminToken>,
    /// Connections of its own, so that no request waits in line with the node's calls.
    own: Option<Store>,
    own_locks: Option<Store>,
}

impl Listener {
    /// Before the store is touched, so that a busy port leaves nothing behind.
    pub(super) fn bind(address: &Address) -> Result<Option<Self>, Failure> {
        let Address::On(address) = address else {
            return Ok(None);
        };
        let admin_token = admin_token()?;
        let socket = TcpListener::bind(address).map_err(|error| {
            Failure::Failed(format!(
                "cannot listen on {address}: {error}; choose another address with --listen, or none with --listen off"
            ))
        })?;
        socket.set_nonblocking(true)?;
        // One thread, so that no flood takes more than one core.
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let thread = std::thread::Builder::new().name("tickonce-web".into());
        thread.spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(Some(Self {
            socket,
            runtime: handle,
            admin_token,
            own: None,
            own_locks: None,
        }))
    }

    /// The dashboard's URL for those who read an alert, most likely on another machine.
    pub(super) fn alert_link(&self) -> io::Result<String> {
        let address = self.socket.local_addr()?;
        let host = gethostname::gethostname().to_string_lossy().into_owned();
        let named = reqwest::Url::parse(&format!("http://{host}:{}/", address.port())).ok();
        let named = named.filter(|_| address.ip().is_unspecified());
        Ok(named.map_or_else(|| link(address), String::from))
    }

    /// `store` and `locks` are the node's.
    pub(super) async fn connect(
        &mut self,
        common: &Common,
        store: &Store,
        locks: Option<&Store>,
    ) -> Result<(), Failure> {
        self.own = Some(self.again(store, common.store_builder()).await?);
        if let Some(locks) = locks {
            self.own_locks = Some(self.again(locks, common.lock_store_builder()).await?);
        }
        Ok(())
    }

    async fn again(&self, store: &Store, same: tickonce::StoreBuilder) -> Result<Store, Failure> {
        // A second writer of one file would compete with the node's, and not queue with it.
        let name = store.to_string().to_lowercase();
        if name == "memory:" || name.starts_with("sqlite:") {
            return Ok(store.clone());
        }
        // `beside` lets the probes see a node that stands still or cannot write.
        let connected = self.runtime.spawn(same.beside(store).connect()).await;
        Ok(connected.map_err(io::Error::other)??)
    }

    /// Serves the dashboard, and `more` beside it, until the process ends.
    pub(super) fn serve(
        self,
        scheduler: &Scheduler,
        allow_commands: bool,
        more: Router,
    ) -> io::Result<()> {
        // On a store that holds only locks, the jobs are in the node's memory.
        let is_the_jobs = |own: &Store| own.to_string() == scheduler.store().to_string();
        let store = self.own.clone().filter(is_the_jobs);
        let store = store.unwrap_or_else(|| scheduler.store().clone());
        let mut dashboard = Dashboard::new(store.clone()).allow_commands(allow_commands);
        if let Some(locks) = self.own_locks.or(self.own) {
            dashboard = dashboard.locks(locks);
        }
        let address = self.socket.local_addr()?;
        tracing::info!("the dashboard is at {}", link(address));
        match self.admin_token {
            Some(token) => dashboard = dashboard.admin_token(token),
            None => drop(self.runtime.spawn(offer_setup(Access::new(store), address))),
        }
        let _inside = self.runtime.enter();
        let socket = tokio::net::TcpListener::from_std(self.socket)?;
        let routes = more.fallback_service(dashboard.build());
        self.runtime.spawn(connections::serve(socket, routes));
        Ok(())
    }
}

fn admin_token() -> Result<Option<AdminToken>, Failure> {
    let text = std::env::var_os(ADMIN_TOKEN).filter(|text| !text.is_empty());
    let token = text.map(|text| text.to_string_lossy().parse()).transpose();
    token.map_err(|error| Failure::bad_input(format_args!("{ADMIN_TOKEN}: {error}")))
}

fn link(mut address: SocketAddr) -> String {
    match address {
        _ if !address.ip().is_unspecified() => {}
        SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
    }
    format!("http://{address}/")
}

/// In a container standard output is the log, so only a terminal gets a code that other machines could use.
fn may_print_code(address: SocketAddr, is_terminal: bool) -> bool {
    address.ip().is_loopback() || is_terminal
}

/// The code goes to standard output and not to the log, which is often sent far and kept long.
async fn offer_setup(access: Access, address: SocketAddr) {
    match access.setup_code().await {
        Ok(None) => {}
        Ok(Some(code)) if may_print_code(address, io::stdout().is_terminal()) => {
            tracing::info!(
                "there is no admin yet: open the link on standard output, or run `tickonce users add NAME --role admin`"
            );
            let line = format!(
                "Create the first admin within an hour, at {}#/setup/{code}",
                link(address)
            );
            tokio::task::spawn_blocking(move || writeln!(io::stdout(), "{line}"));
        }
        Ok(Some(_)) => tracing::info!(
            "there is no admin yet: run `tickonce users add NAME --role admin`, or set {ADMIN_TOKEN}"
        ),
        Err(error) => tracing::warn!("cannot tell whether there is an admin: {error}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_that_other_machines_could_use_is_printed_only_to_a_terminal() {
        let may_print = |address: &str| {
            [false, true].map(|is_terminal| may_print_code(address.parse().unwrap(), is_terminal))
        };
        assert_eq!(may_print("127.0.0.1:8421"), [true, true]);
        assert_eq!(may_print("0.0.0.0:8421"), [false, true]);
    }
}
