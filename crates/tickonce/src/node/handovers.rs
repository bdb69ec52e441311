//! Keeps trying to take over the renamed jobs that stand by for their other name.

use std::collections::BTreeSet;

use super::request::Reply;
use super::{Name, Node};
use crate::host::Moment;
use crate::{Client, Result};

#[derive(Default)]
pub(super) struct Handovers {
    standing_by: BTreeSet<Name>,
    in_flight: bool,
    next: Moment,
}

impl Handovers {
    pub(super) fn set(&mut self, name: &Name, stands_by: bool) {
        match stands_by {
            true => self.standing_by.insert(name.clone()),
            false => self.standing_by.remove(name),
        };
    }

    pub(super) fn next_try(&self) -> Option<Moment> {
        (!self.in_flight && !self.standing_by.is_empty()).then_some(self.next)
    }
}

impl Node {
    pub(super) fn send_handovers(&mut self) {
        if self
            .handovers
            .next_try()
            .is_none_or(|at| at > self.host.now())
        {
            return;
        }
        // Each is entered again when it has been read and still stands by.
        let names = std::mem::take(&mut self.handovers.standing_by);
        self.handovers.in_flight = true;
        let client = Client::new(self.store.clone());
        self.request(async move {
            let mut tried = Ok(());
            for name in &names {
                tried = tried.and(client.take_over(name).await);
            }
            Reply::TookOver(names, tried)
        });
    }

    pub(super) fn on_handovers(&mut self, names: BTreeSet<Name>, tried: Result<()>) {
        self.handovers.in_flight = false;
        self.handovers.next = self.host.now() + self.settings.poll_interval();
        if let Err(error) = tried {
            tracing::debug!("cannot take over a renamed job yet: {error}");
        }
        names.iter().for_each(|name| self.reload(name));
    }
}
