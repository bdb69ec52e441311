//! Decides from heads which jobs a node reads, and for which it stands in. Pure.

use std::time::Duration;

use jiff::Timestamp;

use super::jobs::Jobs;
use super::membership::{Membership, News, PeerChange};
use super::poller::Heads;
use super::roster::Roster;
use super::slot::{Duty, Slot};
use super::store_clock::Now;
use super::witness::Witness;
use crate::Name;
use crate::job::{Spec, later, task};
use crate::store::{Bucket, Flags, Head};

pub(super) struct Triage<'a> {
    pub(super) roster: &'a Roster,
    pub(super) membership: &'a Membership,
    pub(super) witness: &'a Witness,
    pub(super) jobs: &'a mut Jobs,
    /// How long a due job is left to its owner.
    pub(super) head_start: Duration,
    pub(super) now: Now,
}

impl Triage<'_> {
    /// Only the record tells who owns a placed job, so all who might own it read it.
    fn may_own(&self, name: &str, head: &Head) -> bool {
        let (route, is_placed) = Spec::split_route(head.route);
        (is_placed && self.roster.serves(name, route)) || self.roster.owns_by_route(name, route)
    }

    fn is_contested(&self, name: &str, head: &Head) -> bool {
        let (route, _) = Spec::split_route(head.route);
        (self.roster.declaration(name)).is_some_and(|ours| ours.spec.route != route)
    }

    fn is_held_up(&self, name: &str) -> bool {
        self.jobs.get(name).is_some_and(Slot::is_held_up)
    }

    /// Polls will show a job that wakes after `horizon`.
    pub(super) fn announced(&mut self, name: &Name, head: Head, horizon: Timestamp) {
        let is_wanted = || {
            let is_soon = head.wake.is_some_and(|wake| wake <= horizon);
            (is_soon && !task::is_task(name) && self.may_own(name, &head))
                || self.is_contested(name, &head)
        };
        if self.jobs.holds(name) || (!head.is_tombstone() && is_wanted()) {
            self.jobs.on_announcement(name, head);
        }
    }

    /// How late this node is with the most overdue of its own jobs.
    pub(super) fn lateness(&self, heads: &Heads) -> Duration {
        let is_waiting_for_this_node = |name: &Name, head: &Head| {
            let (route, is_placed) = Spec::split_route(head.route);
            !head.is_always_awake()
                && !is_placed
                && !(head.flags).intersects(Flags::Busy | Flags::Waiting | Flags::Done)
                && self.roster.serves(name, route)
                && self.roster.owns_by_route(name, route)
                && self.jobs.record(name).is_some()
                && !self.is_held_up(name)
        };
        let mut oldest = heads.sample.time;
        for (name, head) in &heads.list {
            if let Some(wake) = head.wake.filter(|wake| *wake < oldest)
                && is_waiting_for_this_node(name, head)
            {
                oldest = wake;
            }
        }
        heads.sample.time.duration_since(oldest).unsigned_abs()
    }

    /// Has the jobs that concern this node loaded or planned, and stands in for up to `spare` overdue jobs of other nodes.
    pub(super) fn polled(&mut self, heads: &Heads, mut spare: usize) {
        // A locked record stays the longest overdue, and would get the spare workers at every poll.
        let (held_up, others): (Vec<_>, Vec<_>) = heads
            .list
            .iter()
            .partition(|(name, _)| self.is_held_up(name));
        for (name, head) in others.into_iter().chain(held_up) {
            self.polled_one(name, head, heads.number, &mut spare);
        }
    }

    fn polled_one(&mut self, name: &Name, head: &Head, poll: u64, spare: &mut usize) {
        let (route, is_placed) = Spec::split_route(head.route);
        let ours = self.roster.declaration(name);
        let current = (self.jobs.record(name)).filter(|(version, _)| *version == head.version);
        let current = current.map(|(_, record)| record);
        let owns = current.map_or_else(
            || self.may_own(name, head),
            |record| self.roster.owns(record),
        );
        let is_busy = head.flags.contains(Flags::Busy);
        let is_overdue =
            (head.wake).is_some_and(|wake| later(wake, self.head_start) <= self.now.time);
        let helps = (ours.is_some() || self.roster.serves(name, route)) && *spare > 0;
        let watches = !owns && is_overdue && (is_busy || helps);
        let has_nothing_to_do = current.is_some_and(|record| record.next_action(None).is_none());
        *spare -= usize::from(watches && !is_busy && !has_nothing_to_do);
        let is_held = self.jobs.holds(name);
        let is_suspect =
            self.witness.is_wary(self.now.moment) && (is_held || self.witness.remembers(name));
        if !(owns || watches || is_held || is_suspect || self.is_contested(name, head)) {
            return;
        }
        // Whether it is this node's is settled once it has been read.
        let watches = watches || (current.is_none() && is_placed && is_overdue);
        let is_idle = is_held && self.jobs.get(name).is_none();
        if is_idle && current.is_some() && !watches {
            return;
        }

        let slot = self.jobs.slot(name);
        (slot.polls.shown, slot.stand_in.is_watching) = (poll, watches);
        slot.stand_in.may_act |= watches && helps;
        let differs = slot.version() != Some(head.version) && slot.polls.learnt < poll;
        let has_new_route = slot
            .record()
            .is_none_or(|record| record.spec().route != route);
        let is_awaited = ours.is_some_and(|ours| ours.waiter().is_some());
        if differs
            && (owns || watches || is_suspect || has_new_route || is_awaited || slot.is_involved())
        {
            self.jobs.reload(name);
        } else if slot.stand_in.may_act || is_idle {
            self.jobs.wake(name);
        }
    }

    /// Finds the jobs that a poll says something about by leaving them out, or by what it shows of the sessions.
    pub(super) fn review(&mut self, heads: Option<&Heads>, news: &News, previous_poll: u64) {
        let (mut stale, mut woken) = (Vec::new(), Vec::new());
        for (name, slot) in self.jobs.slots() {
            let left_out_by = heads.filter(|heads| slot.polls.shown != heads.number);
            let is_missing = left_out_by.is_some_and(|heads| {
                let wake = slot.record().and_then(|record| record.wake());
                slot.polls.learnt < heads.number
                    && wake.is_some_and(|wake| wake < heads.until)
                    && heads.buckets.has(Bucket::of_name(name))
                    && self.jobs.is_resting(name)
            });
            let mut stand_in = slot.stand_in;
            let has_returned =
                |owner: &mut _| news.peers > PeerChange::None || news.stirred.contains(owner);
            let ends_replacement = stand_in.replaced.take_if(has_returned).is_some();
            let ends_watch = left_out_by.is_some() && std::mem::take(&mut stand_in.is_watching);
            // The job has waited for a poll to show which other nodes declare it.
            let is_disputed = || {
                slot.duty.is_some()
                    || slot
                        .record()
                        .is_some_and(|record| self.roster.is_contested(record))
            };
            if ends_replacement
                || ends_watch
                || news.peers > PeerChange::None
                || (slot.polls.route_learnt >= previous_poll && is_disputed())
                || matches!(slot.duty, Some(Duty::Retire(until)) if until <= self.now.moment)
                || slot
                    .unaccounted_sessions()
                    .any(|session| self.membership.is_dead(session))
            {
                woken.push((name.clone(), stand_in));
            }
            stale.extend(is_missing.then(|| name.clone()));
        }
        stale.iter().for_each(|name| self.jobs.reload(name));
        for (name, stand_in) in woken {
            self.jobs.slot(&name).stand_in = stand_in;
            self.jobs.wake(&name);
        }
        if news.peers >= PeerChange::Owners {
            self.jobs.wake_all();
        }
    }
}
