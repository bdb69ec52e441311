//! Goes through the store, a page at a time, for jobs of this node's that no poll shows.

use jiff::Timestamp;

use super::Done;
use crate::host::Moment;
use crate::job::{Spec, later, task};
use crate::limits::PAGE;
use crate::node::calls::{Calls, Reply};
use crate::node::jobs::Jobs;
use crate::node::poller::HORIZON;
use crate::node::roster::Roster;
use crate::store::subscribers;
use crate::store::{Head, Kind};
use crate::{Client, ErrorKind, Name, Result, RunFilter, Store};

#[derive(Clone, Copy, PartialEq)]
pub(in crate::node) enum Quarry {
    /// The jobs that clients have put, and that a step back of the store's clock has left in the future.
    Stranded,
    /// Dependents, which sleep until their owner wakes them. The index of subscribers has them all.
    Dependents,
}

pub(super) struct Sweep {
    quarry: Quarry,
    /// The name that it has come to, while it is under way.
    after: Option<Name>,
    is_reading: bool,
    /// Owners have changed behind it, so it is to go round once more.
    again: bool,
}

impl Sweep {
    pub(super) fn new(quarry: Quarry) -> Self {
        Self {
            quarry,
            after: None,
            is_reading: false,
            again: false,
        }
    }

    pub(super) fn restart(&mut self) {
        self.after = Some(Name::default());
    }

    /// Has it go round once from now on.
    pub(super) fn request(&mut self) {
        self.again |= self.is_reading || self.after.as_ref().is_some_and(|after| !after.is_empty());
        self.after.get_or_insert_default();
    }

    /// Only while the node keeps up with reading what it finds.
    pub(super) fn send(&mut self, calls: &mut Calls, roster: &Roster, jobs: &Jobs, now: Moment) {
        if let Some(after) = self.after.clone()
            && !(self.is_reading || jobs.has_loads())
            && roster.me().is_some()
            && now >= calls.next_read()
        {
            self.is_reading = true;
            let quarry = self.quarry;
            let kind = if quarry == Quarry::Stranded {
                Kind::Job
            } else {
                Kind::Subscriber
            };
            calls.spawn(|store| async move {
                let from = if kind == Kind::Job {
                    task::LAST_NAME.max(&after)
                } else {
                    &after
                };
                let heads = store.call(store.jobs().heads(kind, from, PAGE)).await;
                Reply::Chore(Done::Sweep(quarry, after, heads))
            });
        }
    }

    pub(super) fn on_page(
        &mut self,
        after: Name,
        heads: Option<Vec<(Name, Head)>>,
        roster: &Roster,
        jobs: &mut Jobs,
        now: Timestamp,
    ) {
        self.is_reading = false;
        // Not if it has begun again meanwhile, or the session has gone.
        let Some(heads) = heads.filter(|_| self.after == Some(after) && roster.me().is_some())
        else {
            return;
        };
        self.after = heads.get(PAGE - 1).map(|(name, _)| name.clone());
        if self.after.is_none() && std::mem::take(&mut self.again) {
            self.restart();
        }
        for (name, head) in heads {
            let found = match self.quarry {
                Quarry::Stranded => is_stranded(&name, &head, roster, now).then_some(name),
                // One that is held too: another node may have changed it, and put it back to sleep.
                Quarry::Dependents => Some(subscribers::job_of(&name)),
            };
            found.iter().for_each(|name| jobs.reload(name));
        }
    }
}

fn is_stranded(name: &str, head: &Head, roster: &Roster, now: Timestamp) -> bool {
    let (route, is_placed) = Spec::split_route(head.route);
    head.wake > Some(later(now, HORIZON))
        && roster.open_routes().contains(&route)
        && (is_placed || roster.owns_by_route(name, route))
}

pub(super) async fn has_runs_after(store: &Store, time: Timestamp) -> Result<bool> {
    // A row that this version cannot read tells nothing.
    let newest = match Client::new(store.clone())
        .runs(&RunFilter::new().limit(1))
        .await
    {
        Err(error) if error.kind() == ErrorKind::Incompatible => None,
        newest => newest?.pop(),
    };
    Ok(newest.is_some_and(|run| run.id().sequence > time.as_microsecond()))
}
