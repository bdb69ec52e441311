//! The other live nodes, and which of them a job belongs to. Pure.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::job::{Route, SessionId};
use crate::store::Version;

/// What a node publishes about itself, in a record named after its session.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub(super) node: String,
    /// The declarations it has.
    pub(super) routes: FxHashSet<Route>,
    /// It takes no more work.
    pub(super) draining: bool,
}

#[derive(Default)]
pub(super) struct Cluster {
    pub(super) peers: BTreeMap<SessionId, (Version, Manifest)>,
}

impl Cluster {
    fn working(&self) -> impl Iterator<Item = (SessionId, &Manifest)> {
        let peers = self.peers.iter().map(|(id, (_, manifest))| (*id, manifest));
        peers.filter(|(_, manifest)| !manifest.draining)
    }

    fn serving(&self, route: Route) -> impl Iterator<Item = SessionId> {
        let peers = self.working();
        peers.filter_map(move |(id, manifest)| manifest.routes.contains(&route).then_some(id))
    }

    /// Whether another node declares the job just so.
    pub(super) fn is_served(&self, route: Route) -> bool {
        self.serving(route).next().is_some()
    }

    /// The node that looks after a job: one of those that declare it, or any if none does.
    ///
    /// Rendezvous hashing: a node that comes or goes moves only its own share.
    /// Nodes may disagree for a moment, which costs a compare-and-set and nothing else.
    pub(super) fn owner(
        &self,
        route: Route,
        me: Option<SessionId>,
        served_here: bool,
    ) -> Option<SessionId> {
        let rank = |id: &SessionId| xxh3_64_with_seed(&route.to_le_bytes(), id.random());
        let servers = self.serving(route).chain(me.filter(|_| served_here));
        let anyone = || self.working().map(|(id, _)| id).chain(me).max_by_key(rank);
        servers.max_by_key(rank).or_else(anyone)
    }
}
