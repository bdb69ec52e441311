//! Chooses the events for a job, and what to wait for when there are none.

use std::time::Duration;

use jiff::Timestamp;

use super::slot::{Known, Place, Slot};
use super::{Name, Node};
use crate::engine::declaration::{Declaration, Origin};
use crate::job::{Change, Claimant, Event, Record, SessionId, later, step};

/// How long a due job waits for a node that is only just declaring it.
const UNATTENDED_AFTER: Duration = Duration::from_secs(5);

impl Node {
    /// What should be stored for the job now, if that differs from what is.
    pub(super) fn plan(&self, name: &Name, slot: &Slot, now: Timestamp) -> Option<Change> {
        let declaration = self.working_declaration(name);
        let mut change = Change::to(match slot.known.as_ref()? {
            Known::Record(_, record) => record.clone(),
            Known::Absent => Record::new(declaration?.spec.clone(), now),
            Known::Unreadable(_) => return None,
        });
        let route = change.record.spec.route;

        let mut removing = false;
        for event in slot.events.iter().filter(|_| slot.record().is_some()) {
            let removes = matches!(event, Event::Remove);
            if !(removes && self.cluster.is_served(route)) {
                removing |= removes;
                step(&mut change, event, now);
            }
        }
        for session in self.dead_sessions(slot) {
            step(&mut change, &Event::Reap(session), now);
        }
        // Not in the commit that removes: were its reply lost, both would happen again.
        if let Some(declaration) = declaration.filter(|_| !removing) {
            if self.is_contested(name, &change.record)
                && self.has_heard_all_sides(slot)
                && !self.cluster.is_served(route)
            {
                step(&mut change, &Event::Declare(declaration.spec.clone()), now);
            }
            if let Some(claimant) = self.claimant(name, slot, &change.record, now) {
                step(&mut change, &Event::Due(claimant), now);
            }
        } else if (self.caretaking_time(name, &change.record)).is_some_and(|time| time <= now) {
            step(&mut change, &Event::Unattended, now);
        }
        let same = slot.record().is_some_and(|old| !change.differs_from(old));
        (!same).then_some(change)
    }

    fn working_declaration(&self, name: &Name) -> Option<&Declaration> {
        self.me().and(self.declarations.get(name))
    }

    /// A run that carries on here past its session will be ended by its own outcome.
    pub(super) fn dead_sessions(&self, slot: &Slot) -> impl Iterator<Item = SessionId> {
        let runs = slot.record().into_iter().flat_map(Record::running);
        runs.filter(|run| !run.token.is_some_and(|token| slot.accounts_for(token)))
            .filter_map(|run| run.session)
            .filter(|session| self.reaper.is_dead(*session))
    }

    /// Whether the stored job is not the one that this node declares.
    pub(super) fn is_contested(&self, name: &Name, record: &Record) -> bool {
        (self.declarations.get(name))
            .is_some_and(|ours| record.state.removed || ours.spec.route != record.spec.route)
    }

    /// Nodes publish before they store, so a poll sent after the record was
    /// read shows whoever declared it.
    pub(super) fn has_heard_all_sides(&self, slot: &Slot) -> bool {
        self.polls.answered > slot.route_learnt
    }

    /// Whether this node acts the moment that the job is due.
    fn is_first_in_line(&self, name: &Name, slot: &Slot, record: &Record) -> bool {
        slot.taken_from.is_some() || self.owns(name, record.spec.route)
    }

    fn claimant(
        &self,
        name: &Name,
        slot: &Slot,
        record: &Record,
        now: Timestamp,
    ) -> Option<Claimant> {
        let workers = self.runner.free();
        let overdue = |time| later(time, self.settings.head_start()) <= now;
        let in_turn = self.is_first_in_line(name, slot, record)
            || (slot.summoned && record.next_action().is_some_and(overdue));
        // With no worker, an idle job stays due and costs no write. A busy one
        // still has to skip or replace.
        let worthwhile = workers > 0 || record.is_busy();
        // A declaration that is about to be replaced gets no more firings.
        let current = !self.is_contested(name, record) || self.cluster.is_served(record.spec.route);
        (in_turn && worthwhile && current).then_some(Claimant {
            node: self.settings.node.clone(),
            session: self.me()?,
            workers,
        })
    }

    /// When to park or forget a job that nobody declares, if that falls to this node.
    fn caretaking_time(&self, name: &Name, record: &Record) -> Option<Timestamp> {
        let parks = |due| (record.state.parked).unwrap_or(later(due, UNATTENDED_AFTER));
        let time = record.next_action().map(parks).or(record.expiry());
        time.filter(|_| !self.declarations.contains_key(name) && self.owns(name, record.spec.route))
    }

    /// Puts away a job that has nothing to store: in the timer, in the line for
    /// a worker, or out of memory.
    pub(super) fn rest(&mut self, name: &Name, now: Timestamp) {
        let Some(mut slot) = self.slots.remove(name) else {
            return;
        };
        slot.place = Place::Resting;
        slot.summoned = false;
        slot.events.clear();

        let contested = slot.record().is_some_and(|r| self.is_contested(name, r));
        if contested && !self.has_heard_all_sides(&slot) {
            slot.awaits_poll = true;
            self.polls.hurry();
        } else if slot.version().is_some() || !self.declarations.contains_key(name) {
            slot.receipts.drain(..).for_each(super::Receipt::sign);
        }
        self.answer_waiters(name, &mut slot, contested);

        let (mut time, mut keep) = (None, contested || slot.watched || slot.is_involved());
        if let Some(record) = slot.record() {
            let declared = self.working_declaration(name).is_some();
            if !declared {
                time = self.caretaking_time(name, record);
                keep |= time.is_some_and(|time| time <= self.horizon(now));
            } else if self.is_first_in_line(name, &slot, record) {
                time = record.next_action();
                // Even if it is not due soon, so that a step of the clock can move it.
                keep = true;
            }
        }
        keep |= matches!(slot.known, Some(Known::Unreadable(_))) && slot.polled > 0;

        // Due, and yet there was nothing to do: it lacks a worker.
        if time.take_if(|time| *time <= now).is_some() && !slot.starved {
            slot.starved = true;
            self.starved.push_back(name.clone());
        }
        self.timer.set(&mut slot.timer, name, time.filter(|_| keep));
        if keep {
            self.slots.insert(name.clone(), slot);
        }
    }

    fn answer_waiters(&mut self, name: &Name, slot: &mut Slot, contested: bool) {
        if slot.waiters.is_empty() {
            return;
        }
        let done = !contested && slot.record().is_some_and(Record::is_done);
        let last = slot.record().and_then(Record::last).or(slot.last.clone());
        let idle = |token| slot.runs.iter().all(|run| run.1 > token);
        for waiter in
            (slot.waiters).extract_if(.., |waiter| done || waiter.withdrawn.is_some_and(idle))
        {
            waiter.outcome.send_replace(Some(last.clone()));
        }
        let added = |ours: &Declaration| matches!(ours.origin, Origin::Added(_));
        if done && self.declarations.get(name).is_some_and(added) {
            self.undeclare(name);
        }
    }
}
