//! Which node looks after a job, and whether this one can run it.

use super::Node;
use crate::cluster::members;
use crate::job::{Record, Route, SessionId, Terms};

impl Node {
    /// This node's session, if it takes work.
    pub(super) fn me(&self) -> Option<SessionId> {
        let session = self.session.as_ref()?;
        (self.phase == super::Phase::Working).then_some(session.id)
    }

    pub(super) fn serves(&self, name: &str, route: Route) -> bool {
        let declaration = self.declarations.get(name);
        declaration.is_some_and(|ours| ours.spec.route == route)
            || self.open_routes.contains(&route)
    }

    fn is_among_places(&self, terms: &Terms) -> bool {
        terms.may_run_on(&self.settings.node, &self.settings.labels)
    }

    /// Also with another declaration than the stored one: it then runs its own.
    pub(super) fn can_run(&self, record: &Record) -> bool {
        let terms = record.terms();
        let has_code = match terms.undeclared {
            true => self.open_routes.contains(&record.spec().route),
            false => self.declarations.contains_key(&terms.name),
        };
        has_code && self.me().is_some() && self.is_among_places(terms)
    }

    /// Whether this node's own declaration of the job runs at its start.
    pub(super) fn declares_start(&self, name: &str) -> bool {
        (self.declarations.get(name)).is_some_and(|ours| ours.spec.job.schedule().is_at_start())
    }

    /// A node's start cannot wait for an older declaration to go.
    fn shares(&self, terms: &Terms, route: Route) -> bool {
        let starts = || terms.schedule.is_at_start() && self.declares_start(&terms.name);
        (self.serves(&terms.name, route) || starts()) && self.is_among_places(terms)
    }

    fn able(
        &self,
        name: &str,
        route: Route,
        terms: Option<&Terms>,
    ) -> impl Iterator<Item = SessionId> {
        let able = terms.map_or_else(
            || self.serves(name, route),
            |terms| self.shares(terms, route),
        );
        (self.cluster.able(route, terms)).chain(self.me().filter(|_| able))
    }

    /// The nodes that share a firing that fans out.
    pub(super) fn sharers(&self, record: &Record) -> Vec<SessionId> {
        let terms = record.terms();
        let able = self.able(&terms.name, record.spec().route, Some(terms));
        members::ranked(&terms.name, able)
    }

    /// One of the nodes that have the route, or any if none has.
    pub(super) fn owner_by_route(&self, name: &str, route: Route) -> Option<SessionId> {
        let anyone = || self.cluster.working().map(|(id, _)| id).chain(self.me());
        members::first(name, self.able(name, route, None))
            .or_else(|| members::first(name, anyone()))
    }

    /// The jobs of a cluster-wide lane have one owner, who thus has its whole queue.
    pub(super) fn owner(&self, record: &Record) -> Option<SessionId> {
        let (terms, route) = (record.terms(), record.spec().route);
        let lane = self.lanes.of(record).filter(|lane| lane.cluster);
        let key = lane.map_or(&*terms.name, |lane| &lane.name);
        members::first(key, self.able(&terms.name, route, Some(terms)))
            .or_else(|| self.owner_by_route(&terms.name, route))
    }

    /// Every node that shares a firing that fans out counts as its owner.
    pub(super) fn owns(&self, record: &Record) -> bool {
        let terms = record.terms();
        if self.cluster.peers.is_empty() {
            return self.me().is_some();
        }
        let shares = || self.shares(terms, record.spec().route);
        self.me().is_some() && ((terms.fans_out() && shares()) || self.owner(record) == self.me())
    }
}
