//! Which node can run a job, and which looks after it. Pure.
//!
//! Nodes that have the same roster agree on every job's owner. When they
//! disagree for a moment, that costs a compare-and-set and nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::brake::Brake;
use super::catalog::Catalog;
use super::declaration::Declaration;
use super::settings::Settings;
use crate::cluster::members::{self, Cluster, Manifest};
use crate::job::{LONGEST_DEPLOY, Record, Route, SessionId, Spec, Terms, later};
use crate::store::{Bucket, Buckets, Version};
use crate::{DenseSet, Name};

/// How many nodes poll each bucket: its owner, and one that stands in at once if that fails.
const READERS: usize = 2;

#[derive(Default)]
pub(super) struct Roster {
    node: Arc<str>,
    labels: Vec<String>,
    /// This node's session, unless it is shutting down.
    session: Option<SessionId>,
    /// The same, while it takes work.
    me: Option<SessionId>,
    brake: Brake,
    declarations: DenseSet<Declaration>,
    /// The routes of the handlers that run what clients put.
    open_routes: Vec<Route>,
    task_handlers: BTreeMap<Name, Option<String>>,
    cluster_lanes: BTreeSet<String>,
    /// For a worker, the handlers whose jobs are its own.
    own_handlers: Option<BTreeSet<String>>,
    peers: Cluster,
    /// What [`Self::gaps_of`] gave for each peer, with the version of its manifest.
    gaps: BTreeMap<SessionId, (Version, Buckets)>,
    /// The last share, with the nodes among which it was dealt.
    share: (Vec<(SessionId, Buckets)>, Buckets),
    /// Since when another node's declaration of each job has been in force instead of this one's.
    held_back: FxHashMap<Name, Timestamp>,
}

impl Roster {
    pub(super) fn new(settings: &Settings, catalog: &Catalog) -> Self {
        let cluster_lanes = catalog.lanes.values().filter(|lane| lane.cluster);
        Self {
            node: settings.node.clone(),
            labels: settings.labels.clone(),
            open_routes: catalog.open_routes().collect(),
            own_handlers: settings
                .worker
                .as_ref()
                .map(|relay| relay.session.own_handlers.clone()),
            task_handlers: catalog
                .policies
                .iter()
                .map(|(name, policy)| (name.clone(), policy.group_by().map(Into::into)))
                .collect(),
            cluster_lanes: cluster_lanes.map(|lane| lane.name.clone()).collect(),
            ..Self::default()
        }
    }

    pub(super) fn me(&self) -> Option<SessionId> {
        self.me
    }

    pub(super) fn set_session(&mut self, session: Option<SessionId>) {
        (self.session, self.me) = (session, session.filter(|_| self.brake == Brake::Off));
    }

    /// Whether it stores its declarations. A node that is held does too, so that a deploy can go on.
    pub(super) fn declares(&self) -> bool {
        self.session.is_some()
    }

    pub(super) fn brake(&self) -> Brake {
        self.brake
    }

    pub(super) fn set_brake(&mut self, brake: Brake) {
        self.brake = brake;
        self.set_session(self.session);
    }

    pub(super) fn peers(&self) -> &Cluster {
        &self.peers
    }

    pub(super) fn peers_mut(&mut self) -> &mut Cluster {
        &mut self.peers
    }

    pub(super) fn declaration(&self, name: &str) -> Option<&Declaration> {
        self.declarations.get(name)
    }

    pub(super) fn declarations(&self) -> impl ExactSizeIterator<Item = &Declaration> {
        self.declarations.iter()
    }

    /// Gives the one that it replaces.
    pub(super) fn declare(&mut self, declaration: Declaration) -> Option<Declaration> {
        self.gaps.clear();
        self.declarations.replace(declaration)
    }

    pub(super) fn undeclare(&mut self, name: &str) -> Option<Declaration> {
        self.gaps.clear();
        self.held_back.remove(name);
        self.declarations.swap_take(name)
    }

    pub(super) fn note_held_back(&mut self, name: &Name, is_held_back: bool, now: Timestamp) {
        if !is_held_back {
            self.held_back.remove(name);
        } else if self.declares() && !self.held_back.contains_key(name) {
            self.held_back.insert(name.clone(), now);
            let note = "another live node declares it differently, and its version holds until that has gone";
            tracing::warn!(job = &**name, "{note}");
        }
    }

    /// The first of the jobs that another node has declared differently for longer than a deploy takes, and since when.
    pub(super) fn lasting_difference(&self, now: Timestamp) -> Option<(Timestamp, Name)> {
        let (since, name) = (self.held_back.iter().map(|(name, since)| (*since, name))).min()?;
        (later(since, LONGEST_DEPLOY) <= now).then(|| (since, name.clone()))
    }

    pub(super) fn open_routes(&self) -> &[Route] {
        &self.open_routes
    }

    pub(super) fn task_handlers(&self) -> &BTreeMap<Name, Option<String>> {
        &self.task_handlers
    }

    /// Whether this node is the first in rank for a chore that one node should do. It counts on no peer that `is_silent`.
    pub(super) fn is_first_for(&self, chore: &str, is_silent: impl Fn(SessionId) -> bool) -> bool {
        self.me.is_some()
            && self.peers.first(chore.as_bytes(), self.me, |peer| {
                !peer.session.is_some_and(&is_silent)
            }) == self.me
    }

    /// What tells the other nodes which jobs this one can run.
    pub(super) fn routes(&self) -> impl Iterator<Item = Route> {
        let starts = self.declarations().filter(|ours| ours.runs_at_start());
        (self.declarations().map(|ours| ours.spec.route))
            .chain(starts.map(|ours| Spec::route_of_start(ours.name())))
            .chain(self.open_routes.iter().copied())
    }

    pub(super) fn serves(&self, name: &str, route: Route) -> bool {
        (self.declaration(name)).is_some_and(|ours| ours.spec.route == route)
            || self.open_routes.contains(&route)
    }

    pub(super) fn declares_start(&self, name: &str) -> bool {
        self.declaration(name)
            .is_some_and(Declaration::runs_at_start)
    }

    /// Whether the stored job is not the one that this node declares.
    pub(super) fn is_contested(&self, record: &Record) -> bool {
        (self.declaration(&record.terms().name)).is_some_and(|ours| record.contests(&ours.spec))
    }

    /// Whether this node stands for a worker, and the job is another's. It then neither runs nor replaces it.
    pub(super) fn is_foreign(&self, record: &Record) -> bool {
        self.own_handlers.as_ref().is_some_and(|own| {
            self.is_contested(record)
                && !record.is_removed()
                && record
                    .spec()
                    .workers_handler()
                    .is_none_or(|handler| !own.contains(&handler))
        })
    }

    /// Whether the stored declaration still fires. It does not once this node is about to replace it.
    pub(super) fn is_current(&self, record: &Record) -> bool {
        !self.is_contested(record) || self.peers.is_served(record)
    }

    /// Whether this node can run the job. If its declaration is not the stored one, it runs its own.
    pub(super) fn can_run(&self, record: &Record) -> bool {
        let terms = record.terms();
        let has_code = match terms.undeclared {
            true => self.open_routes.contains(&record.spec().route),
            false => self.declarations.contains(&*terms.name) && !self.is_foreign(record),
        };
        has_code && self.me.is_some() && terms.may_run_on(&self.node, &self.labels)
    }

    /// Whether this node may own or share the job. For `@reboot` the route need not match,
    /// since a node's start cannot wait for an older declaration to go.
    fn is_able(&self, terms: &Terms, route: Route) -> bool {
        let is_left_alone = self.own_handlers.is_some() && !terms.in_worker;
        let starts =
            || terms.schedule.is_at_start() && !is_left_alone && self.declares_start(&terms.name);
        (self.serves(&terms.name, route) || starts()) && terms.may_run_on(&self.node, &self.labels)
    }

    /// The nodes that share a firing that fans out.
    pub(super) fn sharers(&self, record: &Record) -> Vec<SessionId> {
        let (terms, route) = (record.terms(), record.spec().route);
        let peers = (self.peers.working()).filter(|(_, peer)| peer.can_run(route, Some(terms)));
        let me = self.me.filter(|_| self.is_able(terms, route));
        members::ranked(terms.name.as_bytes(), peers.map(|(id, _)| id).chain(me))
    }

    /// One of the nodes that have the route, or any if none has.
    fn owner_by_route(&self, name: &str, route: Route) -> Option<SessionId> {
        let me = self.me.filter(|_| self.serves(name, route));
        let key = Bucket::of_name(name).key();
        (self.peers.first(&key, me, |peer| peer.can_run(route, None)))
            .or_else(|| self.peers.first(&key, self.me, |_| true))
    }

    /// Whether this node owns the job, as far as a head tells. For a placed job, use [`Self::owns`].
    pub(super) fn owns_by_route(&self, name: &str, route: Route) -> bool {
        self.me.is_some() && (self.peers.is_empty() || self.owner_by_route(name, route) == self.me)
    }

    /// The jobs of a cluster-wide lane have one owner, who thus has its whole queue.
    pub(super) fn owner(&self, record: &Record) -> Option<SessionId> {
        let (terms, route) = (record.terms(), record.spec().route);
        let bucket = Bucket::of_name(&terms.name).key();
        let lane = (terms.lane.as_ref()).filter(|lane| self.cluster_lanes.contains(*lane));
        let key = lane.map_or(&bucket[..], |lane| lane.as_bytes());
        let me = self.me.filter(|_| self.is_able(terms, route));
        (self
            .peers
            .first(key, me, |peer| peer.can_run(route, Some(terms))))
        .or_else(|| self.owner_by_route(&terms.name, route))
    }

    /// Every node that shares a firing that fans out counts as its owner.
    pub(super) fn owns(&self, record: &Record) -> bool {
        let terms = record.terms();
        self.me.is_some()
            && (self.peers.is_empty()
                || (terms.fans_out() && self.is_able(terms, record.spec().route))
                || self.owner(record) == self.me)
    }

    /// The buckets in which this node can run a job that `peer` cannot.
    fn gaps_of(&self, peer: &Manifest) -> Buckets {
        if !self
            .open_routes
            .iter()
            .all(|route| peer.routes.contains(route))
        {
            return Buckets::all();
        }
        let lacked = self
            .declarations()
            .filter(|ours| !peer.routes.contains(&ours.spec.route));
        lacked.map(|ours| Bucket::of_name(ours.name())).collect()
    }

    /// Changes whenever the dependents that this node declares do.
    pub(super) fn dependents_digest(&self) -> Route {
        let dependents = self
            .declarations()
            .filter(|ours| !ours.spec.terms().after.is_empty());
        dependents.fold(0, |digest, ours| digest ^ ours.spec.route)
    }

    /// The buckets that this node polls. They hold every job that it owns, or is next in line for.
    /// It counts on no peer that has no worker free, or that `is_silent`.
    pub(super) fn share(&mut self, is_silent: impl Fn(SessionId) -> bool) -> Buckets {
        let Some(me) = self.me.filter(|_| self.peers.working().count() >= READERS) else {
            return Buckets::all();
        };
        let mut known = std::mem::take(&mut self.gaps);
        let mut others = Vec::new();
        for (id, (version, peer)) in &self.peers.peers {
            let gaps = known.remove(id).filter(|known| known.0 == *version);
            let gaps = gaps.unwrap_or_else(|| (*version, self.gaps_of(peer)));
            self.gaps.insert(*id, gaps);
            if peer.works() && !peer.saturated && !is_silent(*id) {
                others.push((*id, gaps.1));
            }
        }
        others.push((me, Buckets::all()));
        if self.share.0 == others {
            return self.share.1;
        }
        let is_read = |bucket: &Bucket| {
            let (key, own) = (bucket.key(), members::rank(&bucket.key(), me));
            let mut ahead = (others.iter())
                .filter(|(id, gaps)| !gaps.has(*bucket) && members::rank(&key, *id) > own);
            *bucket == Bucket::COMMON || ahead.nth(READERS - 1).is_none()
        };
        let buckets = Bucket::all().filter(is_read).collect();
        self.share = (others, buckets);
        buckets
    }

    /// The names of the jobs that this node declares.
    pub(super) fn declared_names(&self) -> Vec<Name> {
        self.declarations()
            .map(|ours| ours.name().clone())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUTE: Route = 2;

    fn session(node: u64) -> SessionId {
        SessionId::new(node, None)
    }

    /// As node `me` sees ten, of which those that `lack` the route have only another.
    fn roster(me: u64, lack: &[u64]) -> Roster {
        let peer = |node: u64| {
            let routes = vec![if lack.contains(&node) { 4 } else { ROUTE }].into();
            (
                session(node),
                (
                    0,
                    Manifest {
                        routes,
                        ..Manifest::default()
                    },
                ),
            )
        };
        Roster {
            me: Some(session(me)),
            open_routes: vec![ROUTE],
            peers: Cluster {
                peers: (0..10).filter(|node| *node != me).map(peer).collect(),
            },
            ..Roster::default()
        }
    }

    #[test]
    fn every_job_has_one_owner_and_is_polled_by_that_and_one_more() {
        let lack = [7, 8, 9];
        let mut rosters = Vec::from_iter((0..7).map(|me| roster(me, &lack)));
        let shares = Vec::from_iter(rosters.iter_mut().map(|roster| roster.share(|_| false)));
        for name in (0..200).map(|n| format!("job {n}")) {
            let polls = |node: &usize| shares[*node].has(Bucket::of_name(&name));
            let owners =
                Vec::from_iter((0..7).filter(|node| rosters[*node].owns_by_route(&name, ROUTE)));
            assert!(
                matches!(&owners[..], [owner] if polls(owner)),
                "{name}: {owners:?}"
            );
            assert_eq!((0..7).filter(polls).count(), READERS, "{name}");
        }
    }

    #[test]
    fn a_job_that_only_this_node_has_adds_only_its_bucket() {
        use crate::node::declaration::{Handler, Origin};
        let mut roster = roster(0, &[]);
        let mut expected = roster.share(|_| false);
        let mut names = (0..).map(|n| format!("job {n}"));
        let name = names
            .find(|name| !expected.has(Bucket::of_name(name)))
            .unwrap();
        roster.declare(Declaration {
            spec: Spec::new(crate::Job::new(&name, crate::Schedule::on_demand())),
            handler: Handler::new(|_| async { Ok(()) }),
            origin: Origin::Built,
        });
        expected.add(Bucket::of_name(&name));
        assert_eq!(roster.share(|_| false), expected);
    }

    #[test]
    fn a_node_polls_all_buckets_when_it_cannot_count_on_the_others() {
        let mut roster = roster(0, &[]);
        assert_ne!(roster.share(|_| false), Buckets::all());
        assert_eq!(roster.share(|peer| peer != session(1)), Buckets::all());
    }
}
