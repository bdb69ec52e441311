//! The other live nodes, and which of them a job belongs to. Pure.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::Lane;
use crate::job::{Record, Route, SessionId, Spec, Terms};
use crate::schedule::millis;
use crate::store::Version;

/// What a node publishes about itself, in a record named after its session.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    #[serde(skip)]
    pub(crate) session: Option<SessionId>,
    /// Counts the node's manifests.
    #[serde(default)]
    pub(crate) edition: u64,
    pub(crate) node: String,
    /// Each as `KEY=VALUE`.
    pub(crate) labels: Vec<String>,
    /// Its declarations, starts and handlers.
    pub(crate) routes: Routes,
    /// The [fingerprints](fingerprint) of the jobs whose successes it waits for.
    #[serde(default)]
    pub(crate) parents: FxHashSet<u64>,
    /// A digest of the dependents that it declares.
    #[serde(default)]
    pub(crate) dependents: Route,
    /// The handlers whose tasks it takes, each with the pointer by which it groups them.
    #[serde(default)]
    pub(crate) handlers: BTreeMap<Arc<str>, Option<String>>,
    /// Those of them whose due tasks it has had no room for, and since when.
    #[serde(default)]
    pub(crate) starved_handlers: BTreeMap<Arc<str>, Timestamp>,
    pub(crate) lanes: Vec<Lane>,
    /// It is shutting down, and takes no more work.
    pub(crate) draining: bool,
    /// It has been told to take no work. Its declarations still count.
    #[serde(default)]
    pub(crate) drained: bool,
    /// The version of the orders for which it starts no runs: those of a drain or a maintenance.
    #[serde(default)]
    pub(crate) held_by: Option<Version>,
    /// The same in all of a node's sessions.
    #[serde(default)]
    pub(crate) process: Option<u64>,
    /// It stands for a worker in another process.
    #[serde(default)]
    pub(crate) is_worker: bool,
    /// When its session was opened.
    #[serde(default)]
    pub(crate) joined: Timestamp,
    #[serde(default, with = "millis")]
    pub(crate) lease: Duration,
    /// Due jobs have waited for a worker for some time.
    #[serde(default)]
    pub(crate) saturated: bool,
    /// Why its commits keep failing.
    #[serde(default)]
    pub(crate) write_fault: Option<Arc<str>>,
    /// Since when, and why, it has kept its old jobs in the place of new ones.
    #[serde(default)]
    pub(crate) refused_reload: Option<(Timestamp, Arc<str>)>,
    /// Since when another node has declared this job differently, if that is too long for a deploy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) difference: Option<(Timestamp, Arc<str>)>,
}

/// In ascending order. A node can have millions, and a hash set would take twice the room.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<Route>")]
pub(crate) struct Routes(Vec<Route>);

impl From<Vec<Route>> for Routes {
    fn from(mut routes: Vec<Route>) -> Self {
        routes.sort_unstable();
        Self(routes)
    }
}

impl Routes {
    pub(crate) fn contains(&self, route: &Route) -> bool {
        self.0.binary_search(route).is_ok()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

impl Manifest {
    /// Whether other nodes leave it its share.
    pub(crate) fn works(&self) -> bool {
        !self.draining && !self.drained
    }

    /// Whether both are one node's, and that has opened a new session since it wrote `older`.
    pub(crate) fn supersedes(&self, older: &Self) -> bool {
        self.process.is_some() && self.process == older.process && self.edition > older.edition
    }

    /// Other jobs show in the polls of their new owners when they are due.
    pub(crate) fn takes_same_dependents(&self, other: &Self) -> bool {
        (self.works(), &self.node, &self.labels, self.dependents)
            == (other.works(), &other.node, &other.labels, other.dependents)
    }

    /// Whether the node has the record's route, or stored it too lately for this to show.
    pub(crate) fn serves(&self, record: &Record) -> bool {
        let is_newer = |(session, edition)| Some(session) == self.session && edition > self.edition;
        self.routes.contains(&record.spec().route) || record.declarer().is_some_and(is_newer)
    }

    pub(crate) fn can_run(&self, route: Route, terms: Option<&Terms>) -> bool {
        // A node's start cannot wait for an older declaration to go. But a worker leaves a node's job alone.
        let starts = |terms: &Terms| {
            terms.schedule.is_at_start()
                && (terms.in_worker || !self.is_worker)
                && self.routes.contains(&Spec::route_of_start(&terms.name))
        };
        (self.routes.contains(&route) || terms.is_some_and(starts))
            && terms.is_none_or(|terms| terms.may_run_on(&self.node, &self.labels))
    }
}

#[derive(Default)]
pub(crate) struct Cluster {
    pub(crate) peers: BTreeMap<SessionId, (Version, Manifest)>,
}

/// Rendezvous hashing: a node that comes or goes moves only its own share.
/// Nodes may disagree for a moment, which costs a compare-and-set and nothing else.
pub(crate) fn rank(key: &[u8], node: SessionId) -> u64 {
    xxh3_64_with_seed(key, node.random())
}

pub(crate) fn ranked(key: &[u8], nodes: impl Iterator<Item = SessionId>) -> Vec<SessionId> {
    let mut nodes: Vec<SessionId> = nodes.collect();
    nodes.sort_by_key(|node| Reverse(rank(key, *node)));
    nodes
}

pub(crate) fn fingerprint(job: &str) -> u64 {
    xxh3_64(job.as_bytes())
}

impl Cluster {
    pub(crate) fn is_empty(&self) -> bool {
        self.peers.is_empty()
    }

    pub(crate) fn has(&self, session: SessionId) -> bool {
        self.peers.contains_key(&session)
    }

    /// Of each one's manifest.
    pub(crate) fn versions(&self) -> BTreeMap<SessionId, Version> {
        self.peers.iter().map(|(id, peer)| (*id, peer.0)).collect()
    }

    /// Whether another node waits for the successes of this job.
    pub(crate) fn follow(&self, parent: &str) -> bool {
        (self.working()).any(|(_, peer)| peer.parents.contains(&fingerprint(parent)))
    }

    pub(crate) fn working(&self) -> impl Iterator<Item = (SessionId, &Manifest)> {
        let peers = self.peers.iter().map(|(id, (_, manifest))| (*id, manifest));
        peers.filter(|(_, manifest)| manifest.works())
    }

    /// The first in rank for `key` among `me` and the working peers that `qualify`.
    /// Only a peer that outranks the best so far is asked, so most manifests are never touched.
    pub(crate) fn first(
        &self,
        key: &[u8],
        me: Option<SessionId>,
        qualify: impl Fn(&Manifest) -> bool,
    ) -> Option<SessionId> {
        let mut best = me.map(|me| (rank(key, me), me));
        for (id, (_, peer)) in &self.peers {
            let candidate = Some((rank(key, *id), *id));
            if candidate > best && peer.works() && qualify(peer) {
                best = candidate;
            }
        }
        best.map(|(_, id)| id)
    }

    /// Whether another node declares the job just so.
    pub(crate) fn is_served(&self, record: &Record) -> bool {
        (self.peers.values()).any(|(_, peer)| !peer.draining && peer.serves(record))
    }
}
