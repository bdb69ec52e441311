//! Chooses the events for a job, and what to wait for when there are none.

use std::time::Duration;

use jiff::Timestamp;

use super::slot::{Known, Place, Slot};
use super::{Name, Node};
use crate::Run;
use crate::job::{Change, Claimant, Entry, Event, Predecessor, Record, SessionId, later, step};
use crate::node::declaration::{Declaration, Origin};

/// How long a due job waits for a node that is only just declaring it.
const UNATTENDED_AFTER: Duration = Duration::from_secs(5);

impl Node {
    /// What should be stored for the job now, if that differs from what is.
    pub(super) fn plan(&self, name: &Name, slot: &Slot, now: Timestamp) -> Option<Change> {
        let declaration = self.working_declaration(name);
        let mut change = Change::to(match slot.known.as_ref()? {
            Known::Record(_, record) => Record::clone(record),
            Known::Absent(tombstone) => {
                let spec = &declaration
                    .filter(|ours| self.has_read_parents(&ours.spec))?
                    .spec;
                let predecessor = Predecessor {
                    was_removed: tombstone.is_some(),
                    last_id: self.store.last_deleted_id(now),
                };
                Record::after(predecessor, spec.clone(), now)
            }
            Known::Unreadable(_) => return None,
        });
        let mut declares = slot.record().is_none();

        let mut removing = false;
        for event in slot.events.iter().filter(|_| slot.record().is_some()) {
            let removes = matches!(event, Event::Remove);
            let is_anothers =
                || change.record.terms().undeclared || self.cluster.is_served(&change.record);
            if !(removes && is_anothers()) {
                removing |= removes;
                step(&mut change, event, now);
            }
        }
        for session in self.dead_sessions(slot) {
            step(&mut change, &Event::Reap(session), now);
        }
        // Not in the commit that removes: were its reply lost, both would happen again.
        if let Some(declaration) = declaration.filter(|_| !removing)
            && self.should_store_declaration(name, slot, &change.record)
            && self.has_read_parents(&declaration.spec)
        {
            step(&mut change, &Event::Declare(declaration.spec.clone()), now);
            declares = true;
        }
        let may_retire = (slot.retires_until).is_some_and(|until| self.host.now() < until);
        if may_retire && self.is_left_by_all(slot, &change.record) {
            step(&mut change, &Event::Retire, now);
        }
        if declares {
            step(
                &mut change,
                &Event::DeclaredBy(self.me().zip(self.upkeep.coming_edition())),
                now,
            );
            let parents = self.first_reading(&change.record);
            step(&mut change, &Event::CountParents(parents), now);
        }
        // A copy of a creation that outlasts the job's tombstone must not bring runs back with it.
        if slot.record().is_none() && !self.store.is_local() {
            return Some(change);
        }
        if let Some(me) = self
            .me()
            .filter(|_| slot.owes_start && self.can_run(&change.record))
            // It would run its own declaration, which may have another schedule.
            && (self.declares_start(name) || !self.is_contested(name, &change.record))
        {
            step(&mut change, &Event::NodeStart(me), now);
        }
        if !removing && let Some(claimant) = self.claimant(slot, &change.record, now) {
            step(&mut change, &Event::Due(claimant), now);
        }
        if (self.caretaking_time(name, &change.record)).is_some_and(|time| time <= now) {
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
        runs.filter(|run| !run.token().is_some_and(|token| slot.accounts_for(token)))
            .filter_map(|run| run.session())
            .filter(|session| self.reaper.is_dead(*session))
    }

    /// Whether the stored job is not the one that this node declares.
    pub(super) fn is_contested(&self, name: &Name, record: &Record) -> bool {
        (self.declarations.get(name))
            .is_some_and(|ours| record.is_removed() || ours.spec.route != record.spec().route)
    }

    /// A node publishes before it stores, or else names itself in the record. So
    /// a poll sent after the record was read shows whoever declared it.
    pub(super) fn has_heard_all_sides(&self, slot: &Slot) -> bool {
        self.polls.answered > slot.route_learnt
    }

    /// Whether no other node declares the job as it is stored.
    fn is_left_by_all(&self, slot: &Slot, record: &Record) -> bool {
        self.has_heard_all_sides(slot) && !self.cluster.is_served(record)
    }

    fn should_store_declaration(&self, name: &Name, slot: &Slot, record: &Record) -> bool {
        match self.is_contested(name, record) {
            true => record.terms().undeclared || self.is_left_by_all(slot, record),
            false => record.is_retired(),
        }
    }

    /// Whether this node acts the moment that the job is due. Only the node that has a run can skip firings for it.
    pub(super) fn is_first_in_line(&self, slot: &Slot, record: &Record) -> bool {
        slot.taken_from.is_some() || record.overlaps_on(self.me()) || self.owns(record)
    }

    /// A declaration that is about to be replaced gets no more firings.
    pub(super) fn is_current(&self, record: &Record) -> bool {
        !self.is_contested(&record.terms().name, record) || self.cluster.is_served(record)
    }

    /// With no worker, such a job stays due and costs no write. Others still
    /// have to skip, replace, queue or time out.
    fn only_starts(&self, record: &Record) -> bool {
        let terms = record.terms();
        !(record.is_busy()
            || self.lanes.of(record).is_some()
            || record.live().iter().any(|run| run.awaits_lock())
            || terms.deadline.is_some()
            || terms.fans_out())
    }

    fn claimant(&self, slot: &Slot, record: &Record, now: Timestamp) -> Option<Claimant> {
        let session = self.me().filter(|_| self.can_run(record))?;
        let in_lane = self.lanes.of(record).is_some();
        let permits = if in_lane {
            slot.permit.iter().count()
        } else {
            usize::MAX
        };
        let workers = self.runner.free().min(permits);
        let overdue = |time| later(time, self.settings.head_start()) <= now;
        let in_turn = self.is_first_in_line(slot, record)
            || (slot.summoned && record.next_action(Some(session)).is_some_and(overdue));
        let terms = record.terms();
        // One that is not due may be waiting for where the clock has been, and that takes no worker to mend.
        let is_due = || {
            record
                .next_action(Some(session))
                .is_some_and(|time| time <= now)
        };
        let can_act = (workers > 0 || !self.only_starts(record)) && !self.is_wary();
        let worthwhile = can_act || !is_due();
        (in_turn && worthwhile && self.is_current(record)).then(|| Claimant {
            node: self.settings.node.clone(),
            session,
            workers,
            nodes: if terms.fans_out() {
                self.sharers(record)
            } else {
                Vec::new()
            },
            retention: self.settings.retention,
            resumes: self.runner.resumes(record),
        })
    }

    /// When to forget a job that is over, or park one that nobody can run, if that falls to this node.
    fn caretaking_time(&self, name: &Name, record: &Record) -> Option<Timestamp> {
        let parks = |due| (record.parked()).unwrap_or(later(due, UNATTENDED_AFTER));
        let due = (!self.can_run(record))
            .then(|| record.next_action(None))
            .flatten();
        let expiry = record
            .expiry()
            .filter(|_| !self.declarations.contains_key(name));
        due.map(parks).or(expiry).filter(|_| self.owns(record))
    }

    /// When to plan the job again. One that only lacks a place in its lane is put in the queue.
    fn next_turn(&mut self, slot: &mut Slot, now: Timestamp) -> Option<Timestamp> {
        let permit = slot.permit.take();
        let record = slot.record()?;
        let me = self.me().filter(|_| self.can_run(record))?;
        let first_in_line = self.is_first_in_line(slot, record);
        if self.is_wary() {
            let end = self.clock.time_at(self.recall.wary_until);
            let time = record.next_action(Some(me)).filter(|_| first_in_line);
            return time.map(|time| time.max(end));
        }
        let waits_for_lane =
            |start: &(Timestamp, _)| start.0 <= now && self.lanes.of(record).is_some();
        let Some((from, run)) = record.next_start(Some(me)).filter(waits_for_lane) else {
            return record.next_action(Some(me)).filter(|_| first_in_line);
        };
        // It has its place, and takes its turn for a worker with the other jobs.
        if permit.is_some() && first_in_line && self.runner.free() == 0 {
            slot.permit = permit;
            return Some(now);
        }
        let time = record.next_chore(Some(me)).filter(|_| first_in_line);
        // A place that it could not use would be given back and asked for again, without end.
        let may_step_in = slot.watched && later(from, self.settings.head_start()) <= now;
        if (first_in_line || may_step_in) && self.is_current(record) {
            slot.turn = self.lanes.join(record, run, first_in_line);
        }
        time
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
        let is_unstored =
            contested || slot.is_absent() || slot.record().is_some_and(|r| r.is_retired());
        let lacks_parents = |ours: &Declaration| is_unstored && !self.has_read_parents(&ours.spec);
        let is_retired = slot.record().is_none_or(|record| record.is_retired());
        (slot.retires_until).take_if(|until| is_retired || *until <= self.host.now());
        let needs_all_sides = contested || slot.retires_until.is_some();
        if (needs_all_sides && !self.has_heard_all_sides(&slot))
            || self.working_declaration(name).is_some_and(lacks_parents)
        {
            slot.awaits_poll = true;
            self.polls.hurry();
        } else if !slot.is_absent() || !self.declarations.contains_key(name) {
            slot.receipts.drain(..).for_each(super::Receipt::sign);
        }
        self.answer_waiters(name, &mut slot, contested);
        // The plan had no use for the start. Only a session, or our own declaration, can change that.
        slot.owes_start &= (contested || self.me().is_none()) && self.declares_start(name);

        let held_back = contested && !slot.awaits_poll && self.me().is_some();
        if !std::mem::replace(&mut slot.held_back, held_back) && held_back {
            let note = "another live node declares it differently, and its version holds until that has gone";
            tracing::warn!(job = &**name, "{note}");
        }

        self.stand_in_line(name, &slot);
        let stands_by = |record: &Record| record.stands_by_for().is_some() && self.can_run(record);
        let stands_by = slot.record().is_some_and(stands_by);
        self.handovers.set(name, stands_by);
        self.lanes.leave(&mut slot);
        let mut time = self.next_turn(&mut slot, now);
        slot.only_starts = time.is_some() && slot.record().is_some_and(|r| self.only_starts(r));
        let mut keep = contested
            || stands_by
            || slot.awaits_poll
            || slot.watched
            || slot.is_involved()
            || slot.turn.is_some();
        if let Some(record) = slot.record() {
            time = time.or_else(|| self.caretaking_time(name, record));
            let ours = self.is_first_in_line(&slot, record);
            let soon = record.wake().is_some_and(|wake| wake <= self.horizon(now));
            // A placed job is kept so that it is not read again at each poll. A declared
            // one is even if it is not due soon, so that a step of the clock can move it.
            keep |= soon && (ours || (record.spec().is_placed() && self.can_run(record)));
            keep |= ours && self.working_declaration(name).is_some();
            if self.has_unwatched_parents(record) {
                self.polls.want();
            }
        }
        keep |= matches!(slot.known, Some(Known::Unreadable(_))) && slot.polled > 0;

        // Due, and yet there was nothing to do: it lacks a worker.
        if time.is_some_and(|time| time <= now) {
            slot.wait_for_worker(name.clone(), &mut self.starved);
            // A deadline, for one, does not wait for that.
            let chore = slot
                .record()
                .and_then(|record| record.next_chore(self.me()));
            time = chore.filter(|time| *time > now);
        }
        self.timer.set(&mut slot.timer, name, time.filter(|_| keep));
        if keep {
            self.slots.insert(name.clone(), slot);
        } else if let Some(record) = slot.shared_record().filter(|_| !self.store.is_local()) {
            self.recall.memory.keep(name, record);
        }
    }

    fn answer_waiters(&mut self, name: &Name, slot: &mut Slot, contested: bool) {
        if slot.waiters.is_empty() {
            return;
        }
        let done = !contested && slot.record().is_some_and(Record::is_done);
        let stored = slot.record().and_then(|record| record.last_entry());
        let last = stored
            .or(slot.last.as_ref())
            .map(|entry| Run::new(name.clone(), Entry::clone(entry)));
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
