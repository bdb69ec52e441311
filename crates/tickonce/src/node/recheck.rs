//! Reads the declared jobs again, to find those that were deleted or replaced behind the node's back.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Name, Node};
use crate::host::Moment;

pub(super) const INTERVAL: Duration = Duration::from_secs(600);

pub(super) struct Rechecks {
    next: Moment,
    /// A client that did not yet know of this node's declarations may remove one until about then.
    late: Option<Moment>,
    /// The same for each job that was added since, the earliest first.
    added: VecDeque<(Moment, Name)>,
}

impl Rechecks {
    pub(super) fn new(now: Moment) -> Self {
        Self {
            next: now + INTERVAL,
            late: None,
            added: VecDeque::new(),
        }
    }

    pub(super) fn soon(&mut self) {
        self.next = Moment::ZERO;
    }
}

impl Node {
    pub(super) fn recheck_after_a_lease(&mut self) {
        let time = self.host.now() + self.settings.lease;
        self.rechecks.late = (!self.store.is_local()).then_some(time);
    }

    pub(super) fn recheck_added_after_a_lease(&mut self, name: Name) {
        if !self.store.is_local() {
            let time = self.host.now() + self.settings.lease;
            self.rechecks.added.push_back((time, name));
        }
    }

    pub(super) fn recheck(&mut self, now: Moment) {
        while let Some((_, name)) = self.rechecks.added.pop_front_if(|added| added.0 <= now) {
            if self.declarations.contains_key(&name) {
                self.reload(&name);
            }
        }
        let late = self.rechecks.late.take_if(|time| now >= *time);
        if late.is_some() || now >= self.rechecks.next {
            // Nothing happens to a local store behind the node's back.
            self.rechecks.next = match self.store.is_local() {
                true => Moment::MAX,
                false => now + INTERVAL,
            };
            let names: Vec<Name> = self.declarations.keys().cloned().collect();
            names.iter().for_each(|name| self.reload(name));
        }
        self.send_load();
    }
}
