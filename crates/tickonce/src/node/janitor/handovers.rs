//! Keeps trying to take over the renamed jobs that stand by for their other name.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Done;
use crate::host::Moment;
use crate::node::calls::{Calls, Reply};
use crate::node::jobs::Jobs;
use crate::node::roster::Roster;
use crate::{Client, Name, Result};

pub(super) struct Handovers {
    interval: Duration,
    standing_by: BTreeSet<Name>,
    /// `None` while a try is under way.
    next: Option<Moment>,
}

impl Handovers {
    pub(super) fn new(interval: Duration) -> Self {
        Self {
            interval,
            standing_by: BTreeSet::new(),
            next: Some(Moment::ZERO),
        }
    }

    pub(super) fn set(&mut self, name: &Name, stands_by: bool) {
        match stands_by {
            true => self.standing_by.insert(name.clone()),
            false => self.standing_by.remove(name),
        };
    }

    pub(super) fn next_try(&self) -> Option<Moment> {
        self.next.filter(|_| !self.standing_by.is_empty())
    }

    pub(super) fn send(
        &mut self,
        calls: &mut Calls,
        (roster, jobs): (&Roster, &Jobs),
        now: Moment,
    ) {
        if self.next_try().is_none_or(|at| at > now) {
            return;
        }
        self.next = None;
        // Each is entered again when it has been read and still stands by.
        let names = std::mem::take(&mut self.standing_by);
        let declaration_of_other =
            |name: &Name| roster.declaration(jobs.record(name)?.1.stands_by_for()?);
        let declares_other = Vec::from_iter(
            names
                .iter()
                .map(|name| declaration_of_other(name).is_some()),
        );
        calls.spawn(|store| async move {
            let (client, mut tried) = (Client::new(store), Ok(()));
            for (name, declares_other) in names.iter().zip(declares_other) {
                tried = tried.and(client.take_over(name, declares_other).await);
            }
            Reply::Chore(Done::Handovers(names, tried))
        });
    }

    pub(super) fn on_sent(
        &mut self,
        names: BTreeSet<Name>,
        tried: Result<()>,
        jobs: &mut Jobs,
        now: Moment,
    ) {
        self.next = Some(now + self.interval);
        if let Err(error) = tried {
            tracing::debug!("cannot take over a renamed job yet: {error}");
        }
        names.iter().for_each(|name| jobs.reload(name));
    }
}
