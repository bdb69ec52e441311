//! What a URL says.

use std::fmt;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tokio_rustls::TlsConnector;

use super::restart::Notes;
use super::survey::Failover;
use super::{slots, tls};
use crate::store::address::Address;
use crate::store::tls::Tls;
use crate::store::url;
use crate::{Error, Result};

/// A brace in a namespace would end its hash tag early.
const NOT_IN_TAG: &AsciiSet = &CONTROLS.add(b'{').add(b'}').add(b'%');

pub(super) struct Settings {
    pub(super) mode: Mode,
    pub(super) hosts: Vec<Server>,
    pub(super) account: Account,
    pub(super) database: u32,
    pub(super) tls: Option<TlsConnector>,
    /// How many replicas must acknowledge a grant, renewal or commit.
    pub(super) replicas: u32,
    /// Jobs may be stored on a server that is seen to lose them.
    pub(super) accepts_loss: bool,
    /// The server has the settings that jobs need, if it does not show them.
    pub(super) is_said_durable: bool,
    /// How the namespace's own keys start. It holds their hash tag.
    pub(super) base: String,
    /// How its keys start in ShedLock's layout.
    pub(super) shedlock_base: String,
    /// Here because all of a store's connections share them.
    pub(super) notes: Notes,
}

pub(super) enum Mode {
    Single,
    Sentinel { master: String, account: Account },
    Cluster,
}

pub(super) struct Account {
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Server {
    /// An IPv6 address has no brackets.
    pub(super) host: String,
    pub(super) port: u16,
}

impl Server {
    pub(super) fn new(host: &str, port: u16) -> Self {
        let host = host.trim_matches(['[', ']']).to_owned();
        Self { host, port }
    }

    /// A server that this one has named. It leaves out a host that is its own.
    pub(super) fn peer(&self, host: &str, port: u16) -> Self {
        Self::new(if host.is_empty() { &self.host } else { host }, port)
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

impl Settings {
    pub(super) fn parse(url: &str, namespace: &str) -> Result<Self> {
        let scheme = url::scheme(url).unwrap_or_default();
        let is_sentinel = scheme == "redis+sentinel";
        let Address {
            user,
            password,
            hosts,
            path,
            mut params,
        } = Address::parse(url, if is_sentinel { 26379 } else { 6379 })?;
        let (mode, database) = if is_sentinel {
            let (master, database) = path.split_once('/').unwrap_or((&path, ""));
            if master.is_empty() {
                return Err(Error::invalid(
                    "the URL names no master; use redis+sentinel://HOST,HOST/MASTER",
                ));
            }
            let account = Account {
                user: params.take("sentinel_user"),
                password: params.take("sentinel_password"),
            };
            let master = master.to_owned();
            (Mode::Sentinel { master, account }, database)
        } else if scheme == "redis+cluster" {
            (Mode::Cluster, &*path)
        } else {
            (Mode::Single, &*path)
        };
        let tls = Tls::take(&mut params)?;
        let replicas = params.take("replicas").map_or(Ok(0), |text| text.parse());
        let accepts_loss = params.take("accept_data_loss");
        let accepts_loss = accepts_loss.map_or(Ok(false), |text| text.parse());
        let is_said_durable = params
            .take("durable")
            .map_or(Ok(false), |text| text.parse());
        let prefix = params.take("shedlock_prefix");
        params.finish()?;

        let database = match database {
            "" => 0,
            text => text.parse().map_err(|_| {
                Error::invalid("the URL's path must end in a database's number, such as /0")
            })?,
        };
        if database != 0 && matches!(mode, Mode::Cluster) {
            return Err(Error::invalid(
                "a cluster has only database 0; leave the path out, and use a namespace",
            ));
        }
        let hosts = hosts.iter().map(|(host, port)| Server::new(host, *port));
        Ok(Self {
            mode,
            hosts: hosts.collect(),
            account: Account { user, password },
            database,
            tls: tls::connector(tls, scheme == "rediss")?,
            replicas: replicas
                .map_err(|_| Error::invalid("replicas must be a whole number, such as 1"))?,
            accepts_loss: accepts_loss
                .map_err(|_| Error::invalid("accept_data_loss must be true or false"))?,
            is_said_durable: is_said_durable
                .map_err(|_| Error::invalid("durable must be true or false"))?,
            notes: Notes::default(),
            base: format!(
                "tickonce:{{{}}}:",
                utf8_percent_encode(namespace, NOT_IN_TAG)
            ),
            shedlock_base: format!("{}:{namespace}:", prefix.as_deref().unwrap_or("job-lock")),
        })
    }

    pub(super) fn is_cluster(&self) -> bool {
        matches!(self.mode, Mode::Cluster)
    }

    pub(super) fn failover(&self) -> Failover {
        match self.mode {
            _ if self.replicas > 0 => Failover::Covered,
            Mode::Single if self.hosts.len() == 1 => Failover::Covered,
            Mode::Single | Mode::Sentinel { .. } => Failover::Uncovered,
            Mode::Cluster => Failover::UncoveredIfReplicated,
        }
    }

    /// Outside a cluster, every key is in slot 0.
    pub(super) fn slot(&self, key: &str) -> u16 {
        if self.is_cluster() { slots::of(key) } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn a_sentinel_url_keeps_two_accounts_apart() {
        let url = "Redis+Sentinel://app:one@a,[::1]:7/main/3?sentinel_password=two&replicas=2";
        let settings = Settings::parse(url, "}x{").unwrap();
        let Mode::Sentinel { master, account } = &settings.mode else {
            panic!("it is a Sentinel URL");
        };
        let hosts = Vec::from_iter(settings.hosts.iter().map(Server::to_string));
        assert_eq!(hosts, ["a:26379", "[::1]:7"]);
        assert_eq!((&**master, settings.database), ("main", 3));
        assert_eq!(settings.replicas, 2);
        assert_eq!(settings.account.password.as_deref(), Some("one"));
        assert_eq!(account.user, None);
        assert_eq!(account.password.as_deref(), Some("two"));
        assert_eq!(settings.base, "tickonce:{%7Dx%7B}:");
    }

    #[test]
    fn a_wrong_url_is_refused_with_the_fix() {
        for (url, fix) in [
            ("redis://:s3cret@h/jobs", "database's number"),
            ("redis://h?replicas=-1", "whole number"),
            ("redis://h?replica=1", "replicas"),
            ("redis://h?sentinel_password=s3cret", "other than"),
            ("redis://h?accept_data_loss", "true or false"),
            ("redis://h?tls=maybe", "true or false"),
            ("rediss://h?tls=false", "contradicts"),
            ("redis://h?ca=/no/such/file", "/no/such/file"),
            ("redis://h?cert=a.pem", "together"),
            ("redis+sentinel://h", "/MASTER"),
            ("redis+cluster://h/1", "only database 0"),
        ] {
            let error = Settings::parse(url, "default").err().expect(url);
            let message = error.to_string();
            assert_eq!(error.kind(), ErrorKind::Invalid, "{url}");
            assert!(message.contains(fix), "{url}: {message}");
            assert!(!message.contains("s3cret"), "{message}");
        }
    }
}
