//! A node's session: a lock that it keeps renewing, and a manifest beside it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::cluster::members::Manifest;
use crate::cluster::orders;
use crate::job::{ALWAYS, SessionId, earlier, later};
use crate::limits::LONGEST;
use crate::lock::{Lease, Plan};
use crate::store::{Body, Kind, SESSIONS, Select, Timed, Version, Write, codec};
use crate::{Error, Result, Store};

/// Runs outlast an outage of 44 to 54 s, and so an ordinary database failover.
pub(crate) const LEASE: Duration = Duration::from_secs(60);
pub(crate) const RENEWALS_PER_LEASE: u32 = 6;

pub(crate) struct Session {
    pub(crate) id: SessionId,
    pub(crate) lease: Lease,
}

impl Session {
    pub(crate) async fn open(store: &Store, lease: Duration) -> Result<Self> {
        let lease = (!store.capabilities().is_private).then_some(lease);
        Self::open_as(store, SessionId::new(store.random(), lease)).await
    }

    pub(crate) async fn open_as(store: &Store, id: SessionId) -> Result<Self> {
        let ttl = id.lease().unwrap_or(LONGEST);
        let plan = Plan::renewed(ttl, RENEWALS_PER_LEASE);
        let lease = Lease::try_acquire(store, format!("{SESSIONS}{id}").into(), plan, None).await?;
        let taken = || Error::unavailable("the session's id is taken");
        Ok(Self {
            id,
            lease: lease.map_err(|_| taken())?,
        })
    }

    /// All of it has the time of one call to `store`, so that a shutdown has a bound.
    pub(crate) async fn close(self, store: &Store) -> Result<()> {
        let close = async {
            self.lease.release().await?;
            publish(store, self.id, None).await
        };
        store.call(async { Ok(close.await) }).await?
    }
}

/// Deletes the manifests of a worker's sessions before `id`. Their nodes then stop, and none is taken for dead.
pub(crate) async fn end_earlier(store: &Store, id: SessionId) -> Result<()> {
    let (_, all) = manifests(store).await?;
    for earlier in all.into_keys().filter(|other| id.follows(*other)) {
        publish(store, earlier, None).await?;
    }
    Ok(())
}

/// The unexpired sessions, with their expiry.
pub(crate) async fn list(store: &Store) -> Result<BTreeMap<SessionId, Timestamp>> {
    Ok(expiries(store).await?.1)
}

/// Like [`list`], with the store's time.
async fn expiries(store: &Store) -> Result<Timed<BTreeMap<SessionId, Timestamp>>> {
    let (now, holders) = store.polls().sessions().await?;
    let sessions = holders.into_iter().filter_map(|holder| {
        let id = SessionId::parse(holder.name.strip_prefix(SESSIONS)?)?;
        Some((id, holder.expires?))
    });
    Ok((now, sessions.collect()))
}

/// Whether two renewals in a row are missing. One may only be on its way.
pub(crate) fn is_overdue(session: SessionId, expires: Timestamp, now: Timestamp) -> bool {
    session.lease().is_some_and(|lease| {
        let renewed = earlier(expires, lease);
        now > later(renewed, lease / RENEWALS_PER_LEASE * 2)
    })
}

/// The version of every manifest, live or not, and that of the orders.
pub(crate) async fn versions(
    store: &Store,
) -> Result<Timed<(BTreeMap<SessionId, Version>, Option<Version>)>> {
    let (now, heads) = store.polls().nodes().await?;
    let manifests = heads
        .iter()
        .filter_map(|(name, head)| Some((SessionId::parse(name)?, head.version)));
    let orders = heads.iter().find(|(name, _)| **name == *orders::NAME);
    Ok((
        now,
        (manifests.collect(), orders.map(|(_, head)| head.version)),
    ))
}

pub(crate) async fn manifests(store: &Store) -> Result<Timed<BTreeMap<SessionId, Version>>> {
    versions(store)
        .await
        .map(|(now, (manifests, _))| (now, manifests))
}

/// These sessions' manifests. One that cannot be read declares nothing that this node could.
pub(crate) async fn load(
    store: &Store,
    sessions: impl Iterator<Item = SessionId>,
) -> Result<BTreeMap<SessionId, (Version, Manifest)>> {
    let names: Vec<Arc<str>> = sessions.map(|id| id.to_string().into()).collect();
    if names.is_empty() {
        return Ok(BTreeMap::new());
    }
    let load = store.jobs().load(Kind::Node, Select::Names(&names));
    let manifests = store.call(load).await?.1.into_iter().filter_map(|stored| {
        let session = SessionId::parse(&stored.name)?;
        let manifest = Manifest {
            session: Some(session),
            ..codec::decode(&stored.spec).unwrap_or_default()
        };
        Some((session, (stored.version, manifest)))
    });
    Ok(manifests.collect())
}

/// The store's time and the live nodes, each with its session's expiry.
///
/// A renewal that the store held up can revive a session that its node has given up. That is no node.
pub(crate) async fn live(store: &Store) -> Result<Timed<Vec<(Timestamp, Manifest)>>> {
    let (now, expiries) = expiries(store).await?;
    let manifests = load(store, expiries.keys().copied()).await?;
    let mut nodes: Vec<_> = (manifests.into_iter())
        .map(|(id, (_, node))| (expiries[&id], node))
        .collect();
    nodes.sort_by_key(|(_, node)| (node.process, Reverse(node.edition)));
    nodes.dedup_by(|older, newer| newer.1.supersedes(&older.1));
    Ok((now, nodes))
}

/// Writes a session's manifest, or deletes it.
pub(crate) async fn publish(
    store: &Store,
    session: SessionId,
    manifest: Option<Manifest>,
) -> Result<()> {
    let spec = manifest.as_ref().map(codec::encode);
    let version = store.new_version();
    loop {
        let expected = manifests(store).await?.1.get(&session).copied();
        // A write that was sent twice has applied, though it is said not to have.
        if expected == spec.as_ref().map(|_| version) {
            return Ok(());
        }
        let body = (spec.clone()).map(|spec| Body::plain(version, Some(ALWAYS), spec, "".into()));
        let write = [Write::plain(session.to_string().into(), expected, body)];
        if store.call(store.jobs().commit(Kind::Node, &write)).await? == [true] {
            return Ok(());
        }
    }
}
