//! After a step back of the store's clock, finds the jobs that it has left in the future.
//!
//! A node holds the jobs that it declares, but one that a client put shows in
//! no poll until its time has come.

use super::request::Reply;
use super::{Name, Node};
use crate::host::Moment;
use crate::job::Spec;
use crate::limits::PAGE;
use crate::store::{Head, Kind};
use crate::{Client, ErrorKind, Result, RunFilter};

#[derive(Default)]
pub(super) struct Sweep {
    /// The name that it has come to, while it is under way.
    after: Option<Name>,
    in_flight: bool,
    /// Owners have changed behind it, so it is to go round once more.
    again: bool,
    /// Until then a node that turns out to be dead may have left its share undone.
    unsure_until: Moment,
}

impl Node {
    pub(super) fn begin_sweep(&mut self) {
        if !self.open_routes.is_empty() && !self.store.is_local() {
            self.sweep.after = Some(Name::default());
            self.sweep.unsure_until = self.host.now() + self.settings.lease * 4;
        }
    }

    /// Runs that are on record for a time to come show a step that no node may have seen.
    pub(super) async fn sweep_if_stepped_back(&mut self) -> Result<()> {
        if self.open_routes.is_empty() || self.store.is_local() {
            return Ok(());
        }
        let client = Client::new(self.store.clone());
        // A row that this version cannot read tells nothing.
        let newest = match client.runs(&RunFilter::new().limit(1)).await {
            Err(error) if error.kind() == ErrorKind::Incompatible => None,
            newest => newest?.pop(),
        };
        if newest.is_some_and(|run| run.id().sequence > self.horizon(self.now()).as_microsecond()) {
            self.begin_sweep();
        }
        Ok(())
    }

    pub(super) fn sweep_for_peers(&mut self) {
        if self.host.now() < self.sweep.unsure_until {
            self.sweep.again = self.sweep.after.is_some();
            self.sweep.after.get_or_insert_default();
        }
    }

    /// A page at a time, and only while the node keeps up with reading them.
    pub(super) fn send_sweep(&mut self) {
        if let Some(after) = self.sweep.after.clone()
            && !self.sweep.in_flight
            && self.stale.is_empty()
            && self.me().is_some()
            && self.host.now() >= self.reads.until
        {
            self.sweep.in_flight = true;
            let store = self.store.clone();
            self.request(async move {
                let heads = store.jobs().heads(Kind::Job, &after, PAGE);
                let heads = store.call(heads).await;
                Reply::Swept(after, heads)
            });
        }
    }

    pub(super) fn on_sweep(&mut self, after: Name, heads: Option<Vec<(Name, Head)>>) {
        self.sweep.in_flight = false;
        // Not if it has begun again meanwhile, or the session has gone.
        let is_wanted = self.sweep.after == Some(after) && self.me().is_some();
        let Some(heads) = heads.filter(|_| is_wanted) else {
            return;
        };
        self.sweep.after = heads.get(PAGE - 1).map(|(name, _)| name.clone());
        if self.sweep.after.is_none() && std::mem::take(&mut self.sweep.again) {
            self.sweep.after = Some(Name::default());
        }
        let horizon = self.horizon(self.now());
        for (name, head) in heads {
            let (route, placed) = Spec::split_route(head.route);
            if head.wake > Some(horizon)
                && self.open_routes.contains(&route)
                && (placed || self.owner_by_route(&name, route) == self.me())
            {
                self.reload(&name);
            }
        }
    }
}
