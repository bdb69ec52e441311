//! Reads the declared jobs again, to find those that were deleted or replaced behind the node's back.

use std::collections::VecDeque;
use std::time::Duration;

use crate::Name;
use crate::host::Moment;
use crate::limits::PAGE;
use crate::node::jobs::Jobs;
use crate::node::roster::Roster;

pub(super) const SHORTEST_INTERVAL: Duration = Duration::from_secs(600);
/// Well within the life of an entry in the index of subscribers.
const LONGEST_INTERVAL: Duration = Duration::from_secs(6 * 3600);

/// How often a chore is done for every one of so many jobs, so that its cost does not grow with them.
pub(super) fn interval(jobs: usize) -> Duration {
    Duration::from_millis(100 * jobs as u64).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
}

pub(super) struct Rechecks {
    lease: Duration,
    next: Moment,
    /// A client that did not yet know of this node's declarations may remove one until about then.
    late: Option<Moment>,
    /// The same for each job that was added since, the earliest first.
    added: VecDeque<(Moment, Name)>,
    /// What is left of the round that is under way.
    left: Vec<Name>,
}

impl Rechecks {
    pub(super) fn new(lease: Duration, now: Moment) -> Self {
        Self {
            lease,
            next: now + SHORTEST_INTERVAL,
            late: None,
            added: VecDeque::new(),
            left: Vec::new(),
        }
    }

    pub(super) fn soon(&mut self) {
        self.next = Moment::ZERO;
    }

    pub(super) fn all_after_a_lease(&mut self, now: Moment) {
        self.late = Some(now + self.lease);
    }

    pub(super) fn one_after_a_lease(&mut self, name: Name, now: Moment) {
        self.added.push_back((now + self.lease, name));
    }

    /// Says whether a round has begun.
    pub(super) fn work(&mut self, roster: &Roster, jobs: &mut Jobs, now: Moment) -> bool {
        let begins = self.late.take_if(|time| now >= *time).is_some() || now >= self.next;
        if begins {
            self.left = roster.declared_names();
            self.next = now + interval(self.left.len());
        }
        // A page at a time, so that the jobs that are due do not wait behind them all.
        let page = if begins || !jobs.has_loads() { PAGE } else { 0 };
        let added = std::iter::from_fn(|| Some(self.added.pop_front_if(|added| added.0 <= now)?.1));
        for name in added.chain(std::iter::from_fn(|| self.left.pop()).take(page)) {
            if roster.declaration(&name).is_some() {
                jobs.reload(&name);
            }
        }
        if self.left.is_empty() {
            self.left.shrink_to_fit();
        }
        begins
    }
}
