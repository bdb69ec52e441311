//! ZooKeeper, version 3.6 and later. It holds locks only.
//!
//! No node is ephemeral: a session cannot time a lock, and a hold must outlive
//! the process that set it.

mod dial;
mod link;
mod native;
mod record;
mod shedlock;
#[cfg(test)]
mod tests;
mod tls;
mod tree;

use std::sync::Arc;

use jiff::Timestamp;
use zookeeper_client::{Acls, Client, SaslOptions};

use self::dial::Dialer;
use self::link::Link;
use self::native::Native;
use self::shedlock::ShedLock;
use self::tls::Tls;
use self::tree::Folder;
use super::address::Address;
use super::{Backend, LockSide, StoreBuilder};
use crate::{Error, Result};

const DEFAULT_PORT: u16 = 2181;
/// Keeps the paths of a batch well under the 1 MB at which a server hangs up.
const ROOT_BYTES: usize = 200;
/// How often a change is tried on a lock that others keep changing.
const TRIES: usize = 100;

pub(super) async fn open(settings: &StoreBuilder) -> Result<Backend> {
    let mut address = Address::parse(&settings.url, DEFAULT_PORT)?;
    let params = &mut address.params;
    let (auth, tls) = (params.take("auth"), Tls::from_params(params)?);
    let (prefix, acl) = (params.take("shedlock_prefix"), params.take("shedlock_acl"));
    address.params.finish()?;

    let connector = Client::connector();
    let digest = choice("auth", auth, "sasl", "digest")?;
    let (connector, acls) = match (address.user, address.password) {
        (None, None) => (connector, Acls::anyone_all()),
        (Some(user), Some(password)) if digest => (
            connector.with_auth("digest", format!("{user}:{password}").as_bytes()),
            Acls::creator_all(),
        ),
        (Some(user), Some(password)) => (
            connector.with_sasl(SaslOptions::digest_md5(user, password)),
            Acls::creator_all(),
        ),
        _ => return Err(Error::invalid("give both USER:PASSWORD@, or neither")),
    };
    let path = Some(address.path).filter(|path| !path.is_empty());
    let path = root("the URL's path", path.as_deref().unwrap_or("tickonce"))?;
    let native = Folder::new(
        format!("{path}/{}", record::escape(&settings.namespace)),
        acls,
    );
    let shedlock = Folder::new(
        root("shedlock_prefix", prefix.as_deref().unwrap_or("shedlock"))?,
        match choice("shedlock_acl", acl, "account", "open")? {
            true => Acls::anyone_all(),
            false => acls,
        },
    );

    let dialer = Arc::new(Dialer::new(address.hosts, connector, tls));
    let (main, renewals) = (Link::new(&dialer), Link::new(&dialer));
    let locks = Native::new(&main, &native);
    locks.prepare().await?;
    let native = LockSide {
        main: Arc::new(locks),
        renewals: Arc::new(Native::new(&renewals, &native)),
    };
    let shedlock = LockSide {
        main: Arc::new(ShedLock::new(&main, &shedlock)),
        renewals: Arc::new(ShedLock::new(&renewals, &shedlock)),
    };
    Ok(Backend::remote(native, Some(shedlock)))
}

/// Whether a parameter has its `other` value.
fn choice(key: &str, value: Option<String>, default: &str, other: &str) -> Result<bool> {
    match value {
        None => Ok(false),
        Some(value) if value.eq_ignore_ascii_case(default) => Ok(false),
        Some(value) if value.eq_ignore_ascii_case(other) => Ok(true),
        Some(_) => Err(Error::invalid(format_args!(
            "{key} must be {default} or {other}"
        ))),
    }
}

/// The absolute form of a path in the URL.
fn root(what: &str, path: &str) -> Result<String> {
    let path = path.trim_matches('/');
    if path.len() <= ROOT_BYTES && path.split('/').all(tree::is_segment) {
        return Ok(format!("/{path}"));
    }
    Err(Error::invalid(format_args!(
        "{what} must be a ZooKeeper path such as /apps/locks, of up to {ROOT_BYTES} bytes"
    )))
}

fn contended() -> Error {
    Error::unavailable(format_args!("the lock changed under each of {TRIES} tries"))
}

fn timestamp(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX)
}
