//! Opening a session on whichever host answers.
//!
//! Each session is given one host. With them all, the client would wait out a
//! stalled one for longer than a lease may last.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::rustls::pki_types::ServerName;
use zookeeper_client::{self as zk, Client, Connector};

use super::tls::Tls;
use crate::{Error, Result};

/// No lock hangs on it. The client gives up on a host that is silent for two fifths of it.
const SESSION_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a host has before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(200);
const ROUND_PAUSE: Duration = Duration::from_secs(1);
const DIAGNOSIS_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Dialer {
    hosts: Vec<(String, u16)>,
    /// Its `Debug` shows the password.
    connector: Connector,
    tls: Option<Tls>,
    /// The host after the last that answered, which may be the one that failed.
    next: AtomicUsize,
}

impl Dialer {
    pub(super) fn new(hosts: Vec<(String, u16)>, connector: Connector, tls: Option<Tls>) -> Self {
        Self {
            next: fastrand::usize(..hosts.len()).into(),
            connector: (connector.with_session_timeout(SESSION_TIMEOUT)).with_fail_eagerly(),
            hosts,
            tls,
        }
    }

    /// Fails once every host has. While one keeps it waiting the others are
    /// asked again: they refuse only until they have elected a leader.
    pub(super) async fn dial(&self) -> Result<Client> {
        let (first, count) = (self.next.load(Relaxed), self.hosts.len());
        let (mut tries, mut failures) = (FuturesUnordered::new(), BTreeMap::new());
        let mut begun = 0;
        while failures.len() < count {
            let place = (first + begun) % count;
            tries.push(async move { (place, self.connect(&self.hosts[place]).await) });
            begun += 1;
            let ends_round = begun % count == 0;
            let until = Instant::now() + if ends_round { ROUND_PAUSE } else { HEAD_START };
            while let Ok(Some((place, tried))) = timeout_at(until, tries.next()).await {
                let (host, port) = &self.hosts[place];
                match tried {
                    Ok(client) => {
                        self.next.store(place + 1, Relaxed);
                        return Ok(client);
                    }
                    Err(error) => {
                        failures.insert(place, error.about(format_args!("{host}:{port}")))
                    }
                };
                if !ends_round || failures.len() == count {
                    break;
                }
            }
        }
        let causes = Vec::from_iter(failures.values().map(Error::to_string));
        Err(Error::new(failures[&0].kind(), causes.join("; ")))
    }

    async fn connect(&self, (host, port): &(String, u16)) -> Result<Client> {
        let (connector, endpoint) = (self.connector.clone(), format!("{host}:{port}"));
        let host = host.trim_matches(['[', ']']);
        let connected = match &self.tls {
            None => connector.connect(&endpoint).await,
            Some(tls) => {
                // The client panics on a name that TLS cannot carry.
                server_name(host)?;
                let connector = connector.with_tls(tls.options.clone());
                connector.secure_connect(&endpoint).await
            }
        };
        match connected {
            Ok(client) => Ok(client),
            Err(zk::Error::AuthFailed) => Err(Error::unavailable(
                "authentication failed; check the user, the password and the auth parameter",
            )),
            Err(zk::Error::NoHosts | zk::Error::Timeout) => {
                let cause = timeout(DIAGNOSIS_TIMEOUT, self.diagnose(host, *port));
                Err(cause
                    .await
                    .unwrap_or_else(|_| Error::unavailable("no answer")))
            }
            Err(error) => Err(Error::invalid(error)),
        }
    }

    /// The client keeps the cause to itself, so the first steps are taken again.
    async fn diagnose(&self, host: &str, port: u16) -> Error {
        let stream = match TcpStream::connect((host, port)).await {
            Ok(stream) => stream,
            Err(error) => return Error::unavailable(error),
        };
        let (Some(tls), Ok(name)) = (&self.tls, server_name(host)) else {
            return Error::unavailable(
                "it gave no session; it may lack a quorum, be at maxClientCnxns, or need tls=true",
            );
        };
        Error::unavailable(tls.objection(name, stream).await.as_deref().unwrap_or(
            "it gave no session; it may lack a quorum, not speak TLS, or need another cert and key",
        ))
    }
}

fn server_name(host: &str) -> Result<ServerName<'static>> {
    ServerName::try_from(host.to_owned()).map_err(|_| Error::invalid("not a host's name"))
}
