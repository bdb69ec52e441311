//! Whether people have told this node to start no runs, and what it makes of that.

use std::sync::Arc;

use jiff::Timestamp;

use super::poller::HORIZON;
use crate::cluster::orders::Orders;
use crate::job::{Hold, later};
use crate::store::Version;
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Brake {
    #[default]
    Off,
    /// No node starts runs, and each keeps its share.
    Maintenance,
    /// The other nodes take this one's share.
    Drained,
}

/// The orders as this node last read them.
pub(super) struct Obeyed {
    node: Arc<str>,
    version: Option<Version>,
    orders: Orders,
    /// When the node stopped starting runs.
    since: Option<Timestamp>,
}

impl Obeyed {
    pub(super) fn new(node: Arc<str>) -> Self {
        Self {
            node,
            version: None,
            orders: Orders::default(),
            since: None,
        }
    }

    pub(super) fn version(&self) -> Option<Version> {
        self.version
    }

    pub(super) fn take_in(&mut self, (version, orders): (Option<Version>, Orders)) {
        (self.version, self.orders) = (version, orders);
    }

    /// A node would store its jobs where the backup's are to go.
    pub(super) fn refuse_restore(&self) -> Result<()> {
        let fault = "a restore into this namespace is under way, or was cut off; wait for it, or run it again";
        self.orders
            .restoring
            .map_or(Ok(()), |_| Err(Error::new(ErrorKind::Conflict, fault)))
    }

    /// What they call for now, if that is not the `present` one.
    pub(super) fn change(&mut self, present: Brake, now: Timestamp) -> Option<Brake> {
        let is_held = self.orders.maintenance(now).is_some() || self.orders.restoring.is_some();
        self.since = is_held.then(|| self.since.unwrap_or(now));
        let (brake, news) = if self.orders.drained.contains_key(&*self.node) {
            (
                Brake::Drained,
                "this node is drained, and starts no runs until it is resumed",
            )
        } else if is_held {
            (
                Brake::Maintenance,
                "a maintenance has begun; no runs start until it ends",
            )
        } else {
            (Brake::Off, "this node starts runs again")
        };
        (brake != present).then(|| {
            tracing::warn!("{news}");
            brake
        })
    }

    pub(super) fn hold(&self, now: Timestamp) -> Option<Hold> {
        self.orders.hold(now)
    }

    /// In a maintenance, polls look no further than this. They show the runs that are left, and not ever more overdue jobs.
    pub(super) fn horizon(&self) -> Option<Timestamp> {
        self.since.map(|since| later(since, HORIZON))
    }

    /// When the maintenance ends by itself.
    pub(super) fn next_change(&self) -> Option<Timestamp> {
        self.orders.maintenance(self.since?)?.until()
    }
}
