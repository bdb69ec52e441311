//! This node's session, and which other sessions are alive.
//!
//! A lost session is never taken up again: its runs are stopped, and a new one is opened.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use jiff::Timestamp;

use super::calls::{Calls, Reply};
use super::reaper::Reaper;
use super::settings::Settings;
use super::shutdown::{LAST_WORDS, Phase};
use super::store_clock::Sample;
use crate::cluster::members::{Cluster, Manifest};
use crate::cluster::orders::{self, Orders};
use crate::cluster::session::{self, Session};
use crate::host::Moment;
use crate::job::SessionId;
use crate::lock::Held;
use crate::store::Version;
use crate::{Result, Store};

const OLD_SESSIONS: usize = 16;

/// The sessions and manifests in the store.
pub(super) struct Listing {
    /// From before the sessions were listed to after the manifests were.
    sample: Sample,
    expiries: BTreeMap<SessionId, Timestamp>,
    versions: BTreeMap<SessionId, Version>,
    /// Those that the node did not have.
    manifests: BTreeMap<SessionId, (Version, Manifest)>,
    /// If they have changed.
    pub(super) orders: Option<(Option<Version>, Orders)>,
    /// Runs' sessions that were known before it was asked for.
    referenced: BTreeSet<SessionId>,
}

impl Listing {
    /// `known` has the version of each peer's manifest, and `obeyed` is that of the orders.
    pub(super) async fn read(
        store: &Store,
        me: Option<SessionId>,
        (known, obeyed): (&BTreeMap<SessionId, Version>, Option<Version>),
        referenced: BTreeSet<SessionId>,
    ) -> Result<Self> {
        let (sample, (expiries, (versions, ordered))) = Sample::of(store.host(), async {
            let expiries = session::list(store).await?;
            let (now, versions) = session::versions(store).await?;
            Ok((now, (expiries, versions)))
        })
        .await?;
        let changed = (expiries.keys().copied())
            .filter(|id| Some(*id) != me && versions.get(id) != known.get(id));
        let manifests = session::load(store, changed).await?;
        let orders = match ordered == obeyed {
            true => None,
            false => Some(orders::load(store).await?.1),
        };
        Ok(Self {
            orders,
            sample,
            expiries,
            versions,
            manifests,
            referenced,
        })
    }

    pub(super) fn sample(&self) -> Sample {
        self.sample
    }

    pub(super) fn has_others_than(&self, me: Option<SessionId>) -> bool {
        self.expiries.keys().any(|id| Some(*id) != me)
    }
}

/// How much the peers have changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum PeerChange {
    #[default]
    None,
    /// One has published something that moves no sleeping job.
    Details,
    /// Dependents may have other owners now.
    Owners,
    /// One has gone, too.
    Departure,
}

/// What a listing shows of this node's own writes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Traces {
    #[default]
    Whole,
    /// Its session ends earlier than it did, though a renewal only puts that off.
    RenewalLost,
    /// Its manifest has gone, though others delete that only once the lease is lost.
    ManifestLost,
}

/// What a listing has changed.
#[derive(Debug, Default)]
pub(super) struct News {
    pub(super) peers: PeerChange,
    pub(super) traces: Traces,
    /// The sessions that have been renewed, or have ended.
    pub(super) stirred: BTreeSet<SessionId>,
    /// The store lacks this node's manifest.
    pub(super) is_unpublished: bool,
    /// Dead sessions whose manifests are left over, with their last renewal.
    pub(super) dead: Vec<(SessionId, Option<Timestamp>)>,
    /// The same of this node's own earlier sessions, which are no deaths.
    pub(super) own_old: Vec<SessionId>,
}

pub(super) struct Membership {
    lease: Duration,
    /// `None` if sessions last until they are closed.
    heartbeat: Option<Duration>,
    /// Its process may have hundreds of such nodes, so it does not log what all of them see.
    is_for_worker: bool,
    pub(super) phase: Phase,
    session: Option<Session>,
    is_opening: bool,
    /// The latest of those that were lost: their claims may still turn up.
    old: VecDeque<SessionId>,
    last_lost: Option<Held>,
    reaper: Reaper,
    /// In the last listing: each session's expiry, the store's time, and this node's session if it had a manifest.
    expiries: BTreeMap<SessionId, Timestamp>,
    listed_at: Timestamp,
    published: Option<SessionId>,
}

impl Membership {
    pub(super) fn new(session: Session, settings: &Settings) -> Self {
        Self {
            lease: settings.lease,
            is_for_worker: settings.worker.is_some(),
            heartbeat: session.id.lease().map(|_| settings.lease / 8),
            phase: Phase::Working,
            session: Some(session),
            is_opening: false,
            old: VecDeque::new(),
            last_lost: None,
            reaper: Reaper::new(settings.longest_silence()),
            expiries: BTreeMap::new(),
            listed_at: Timestamp::MIN,
            published: None,
        }
    }

    pub(super) fn id(&self) -> Option<SessionId> {
        Some(self.session.as_ref()?.id)
    }

    /// The session, if the node takes work.
    pub(super) fn working_id(&self) -> Option<SessionId> {
        self.id().filter(|_| self.phase == Phase::Working)
    }

    pub(super) fn lease(&self) -> Option<&Held> {
        Some(self.session.as_ref()?.lease.held())
    }

    /// The lease of `session`, if that is this node's and has not been lost.
    pub(super) fn live_lease(&self, session: SessionId) -> Option<&Held> {
        (self.lease()).filter(|lease| self.id() == Some(session) && !lease.is_lost())
    }

    /// Whether it is this node's session, or was.
    pub(super) fn is_own(&self, session: SessionId) -> bool {
        self.id() == Some(session) || self.old.contains(&session)
    }

    pub(super) fn is_dead(&self, session: SessionId) -> bool {
        self.reaper.is_dead(session)
    }

    /// Whether it has missed renewals, though it may not be dead.
    pub(super) fn is_silent(&self, session: SessionId) -> bool {
        (self.expiries.get(&session))
            .is_none_or(|end| session::is_overdue(session, *end, self.listed_at))
    }

    pub(super) fn on_step_ahead(&mut self) {
        self.reaper.on_step_ahead();
    }

    /// Gives the session up if its lease is lost, and says whether it did.
    pub(super) fn drop_lost_session(&mut self) -> bool {
        let Some(lost) = self.session.take_if(|ours| ours.lease.held().is_lost()) else {
            return false;
        };
        let cause = lost.lease.held().cause_of_loss().unwrap_or_default();
        tracing::warn!("this node has lost its lease; stopping its runs: {cause}");
        self.last_lost = Some(lost.lease.held().clone());
        self.old.push_front(lost.id);
        self.old.truncate(OLD_SESSIONS);
        true
    }

    /// Opens a session, if the node lacks one.
    pub(super) fn send(&mut self, calls: &mut Calls, now: Moment, has_runs: bool) {
        let is_wanted = self.session.is_none() && self.phase == Phase::Working && !self.is_opening;
        // To a job that runs on every node, a new session is another node, whose runs do not wait for these.
        let is_in_grace = |lost: &Held| has_runs && !lost.expires_in().is_zero();
        if is_wanted
            && !self.last_lost.as_ref().is_some_and(is_in_grace)
            && now >= calls.next_write()
        {
            self.is_opening = true;
            let lease = self.lease;
            calls.spawn(|store| async move { Reply::Session(Session::open(&store, lease).await) });
        }
    }

    pub(super) fn on_opened(&mut self, session: Option<Session>) {
        (self.is_opening, self.session) = (false, session);
    }

    /// The end of a shutdown's phase. Also, while it waits for the store, the loop has to show that it is alive.
    pub(super) fn next_wake(&self, now: Moment) -> Option<Moment> {
        let beat = self.heartbeat.map(|interval| now + interval);
        self.phase.end().into_iter().chain(beat).min()
    }

    pub(super) async fn leave(self, store: &Store) {
        if let Some(session) = self.session
            && let Err(error) = session.close(&store.impatient(LAST_WORDS)).await
        {
            tracing::warn!("this node's session is left to expire: {error}");
        }
    }

    /// Brings `peers` in line with a listing.
    pub(super) fn take_in(&mut self, mut listing: Listing, peers: &mut Cluster) -> News {
        let traces = self.check_traces(&listing);
        let mut known = std::mem::take(&mut listing.referenced);
        known.extend(listing.versions.keys());
        self.reaper
            .observe(listing.sample, &listing.expiries, known);
        let peers = self.update(peers, &mut listing);

        let Listing {
            expiries,
            versions,
            sample,
            ..
        } = listing;
        let is_unpublished = self.id().is_some_and(|me| !versions.contains_key(&me));
        let (own_old, others): (Vec<_>, Vec<_>) =
            versions.keys().partition(|id| self.old.contains(id));
        let dead = others.into_iter().filter(|id| self.is_dead(*id));
        let sessions = expiries.keys().chain(self.expiries.keys()).copied();
        let news = News {
            peers,
            traces,
            stirred: sessions
                .filter(|id| expiries.get(id) != self.expiries.get(id))
                .collect(),
            is_unpublished,
            dead: dead.map(|id| (id, self.reaper.last_renewal(id))).collect(),
            // Not before the new manifest is there, or the node would seem to have gone.
            own_old: if is_unpublished { Vec::new() } else { own_old },
        };
        (self.expiries, self.listed_at) = (expiries, sample.time);
        news
    }

    fn check_traces(&mut self, listing: &Listing) -> Traces {
        let Some(me) = self.id().filter(|me| self.live_lease(*me).is_some()) else {
            return Traces::Whole;
        };
        let is_published = listing.versions.contains_key(&me);
        let published = std::mem::replace(&mut self.published, is_published.then_some(me));
        if published == Some(me) && !is_published {
            Traces::ManifestLost
        } else if listing.expiries.get(&me) < self.expiries.get(&me) {
            Traces::RenewalLost
        } else {
            Traces::Whole
        }
    }

    fn update(&self, cluster: &mut Cluster, listing: &mut Listing) -> PeerChange {
        let (before, peers) = (cluster.versions(), &mut cluster.peers);
        let mut moved = BTreeSet::new();
        for (id, new) in std::mem::take(&mut listing.manifests) {
            if peers
                .get(&id)
                .is_none_or(|(_, old)| !old.takes_same_dependents(&new.1))
            {
                moved.insert(id);
            }
            peers.insert(id, new);
        }
        peers.retain(|id, (version, peer)| {
            let is_listed = listing.expiries.contains_key(id) && listing.versions.contains_key(id);
            let is_live = is_listed && !self.is_dead(*id);
            // One that shuts down changes its manifest first, and then deletes it.
            let is_unchanged = [listing.versions.get(id), before.get(id)] == [Some(&*version); 2];
            if !(is_live || self.is_own(*id) || peer.draining)
                && is_unchanged
                && !self.is_for_worker
            {
                tracing::warn!(node = peer.node, "another node has stopped answering");
            }
            is_live && !self.is_own(*id)
        });
        // A renewal that the store held up can revive a session that its node has given up.
        if peers.keys().any(|id| !before.contains_key(id)) {
            let is_given_up = |old: &Manifest| peers.values().any(|(_, new)| new.supersedes(old));
            let given_up = peers.iter().filter(|(_, (_, peer))| is_given_up(peer));
            for id in Vec::from_iter(given_up.map(|(id, _)| *id)) {
                peers.remove(&id);
            }
        }
        if before.keys().any(|id| !peers.contains_key(id)) {
            PeerChange::Departure
        } else if moved.iter().any(|id| peers.contains_key(id)) {
            PeerChange::Owners
        } else if cluster.versions() != before {
            PeerChange::Details
        } else {
            PeerChange::None
        }
    }
}
