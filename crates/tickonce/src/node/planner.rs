//! Chooses the events for a job, and what it waits for when there are none. Pure.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::declaration::Declaration;
use super::feeder::Feeder;
use super::jobs::Keep;
use super::membership::Membership;
use super::poller::{HORIZON, Poller};
use super::roster::Roster;
use super::runner::Runner;
use super::settings::Settings;
use super::slot::{Duty, Known, Slot};
use super::store_clock::Now;
use super::timer::Need;
use super::waits::{BacklogNeed, Needs, Waits};
use crate::job::task::Stage;
use crate::job::{
    Change, Claimant, DeclaredBy, Event, Group, Hold, Others, Predecessor, Record, SHOWN_FOR,
    SessionId, Terms, later, step, task,
};
use crate::{Name, Store};

/// How long a due job waits for a node that is only just declaring it.
const UNATTENDED_AFTER: Duration = Duration::from_secs(5);

/// All that a node knows at one instant, apart from the job itself.
pub(super) struct Planner<'a> {
    pub(super) settings: &'a Settings,
    pub(super) roster: &'a Roster,
    pub(super) membership: &'a Membership,
    pub(super) poller: &'a Poller,
    pub(super) waits: &'a Waits,
    pub(super) feeder: &'a Feeder,
    pub(super) runner: &'a Runner,
    pub(super) store: &'a Store,
    /// The edition of the manifest that will show the present declarations, unless one does.
    pub(super) coming_edition: Option<&'a DeclaredBy>,
    /// No run is claimed before this: the store may have lost writes, or the node's worker is not waiting for any.
    pub(super) wary_until: Option<Timestamp>,
    /// That of the present maintenance, or the last.
    pub(super) hold: Option<Hold>,
    /// How long a due job is left to its owner.
    pub(super) head_start: Duration,
    pub(super) now: Now,
}

/// How this node's declaration of a job, or its lack of one, stands to what is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Standing {
    Settled,
    /// Another live node declares the job as it is stored, and that holds until it has gone.
    HeldBack,
    /// The next poll will show who else declares it.
    AwaitsPoll,
    /// Its parents must be read before it is stored.
    AwaitsParents,
}

/// What a job that has nothing to store waits for.
pub(super) struct Wait {
    pub(super) alarm: Option<(Timestamp, Need)>,
    /// It is due, and lacks only a worker.
    pub(super) for_worker: bool,
    pub(super) in_lane: LaneWait,
    /// The sequence of the run whose lock this node is to stand in line for.
    pub(super) for_lock: Option<i64>,
    /// The record awaits a rename's handover, which this node is to try.
    pub(super) for_handover: bool,
    pub(super) keep: Keep,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum LaneWait {
    No,
    /// It keeps its permit, and takes its turn for a worker with the other jobs.
    Admitted,
    Queued {
        as_owner: bool,
    },
}

impl Planner<'_> {
    /// What should be stored for the job now, if that differs from what is.
    pub(super) fn plan(&self, name: &Name, slot: &Slot) -> Option<Change> {
        let (roster, now) = (self.roster, self.now.time);
        let declaration = self.working_declaration(name);
        let storable = declaration.filter(|ours| self.waits.parents.are_read(&ours.spec));
        let mut change = Change::to(match slot.known.as_ref()? {
            Known::Record(_, record) => Record::clone(record),
            Known::Absent(tombstone) => {
                let predecessor = Predecessor {
                    was_removed: tombstone.is_some(),
                    last_id: self.store.last_deleted_id(now),
                };
                Record::after(predecessor, storable?.spec.clone(), now)
            }
            Known::Unreadable(_) => return None,
        });
        let mut declares = slot.record().is_none();

        let mut removing = false;
        for event in slot.events.iter().filter(|_| slot.record().is_some()) {
            let removes = matches!(event, Event::Remove);
            if !removes
                || change
                    .record
                    .goes_with_withdrawal(self.others(slot, &change.record))
            {
                removing |= removes;
                step(&mut change, event, now);
            }
        }
        // Reaps dead sessions. A `carry_on` run that is still on this node is left to report its outcome.
        for session in slot
            .unaccounted_sessions()
            .filter(|id| self.membership.is_dead(*id))
        {
            step(&mut change, &Event::Reap(session), now);
        }
        // Not in the commit that removes: were its reply lost, both would happen again.
        if let Some(ours) = storable.filter(|ours| !removing && change.record.lacks(&ours.spec))
            && !roster.is_foreign(&change.record)
        {
            let others = self.others(slot, &change.record);
            if others == Others::DoNot {
                self.settle_held(&mut change);
            }
            step(&mut change, &Event::Declare(ours.spec.clone(), others), now);
            declares = !change.record.lacks(&ours.spec);
        }
        if matches!(slot.duty, Some(Duty::Retire(until)) if self.now.moment < until) {
            let others = self.others(slot, &change.record);
            step(&mut change, &Event::Retire(others), now);
        }
        if declares {
            let parents = self.waits.parents.first_reading(&change.record);
            step(
                &mut change,
                &Event::DeclaredBy(self.coming_edition.cloned()),
                now,
            );
            step(&mut change, &Event::CountParents(parents), now);
        }
        // The write that creates a record claims nothing: a delayed copy of it could outlast
        // the job's tombstone, and would bring the runs back.
        if slot.record().is_none() && !self.store.capabilities().is_immediate {
            return Some(change);
        }
        if self.follows_parents(&change.record)
            && let Some(successes) = self.waits.parents.news_for(&change.record)
        {
            step(&mut change, &successes, now);
        }
        if let Some(me) = roster.me().filter(|_| slot.duty == Some(Duty::TellOfStart))
            && roster.can_run(&change.record)
            // It would run its own declaration, which may have another schedule.
            && (roster.declares_start(name) || !roster.is_contested(&change.record))
        {
            step(&mut change, &Event::NodeStart(me), now);
        }
        if let Some(policy) = self.ticket_of(name) {
            step(&mut change, &Event::Govern(policy.clone()), now);
        }
        if !removing && let Some(claimant) = self.claimant(slot, &change.record) {
            self.settle_held(&mut change);
            step(&mut change, &Event::Due(claimant), now);
        }
        if self
            .caretaking_time(&change.record)
            .is_some_and(|time| time <= now)
        {
            step(&mut change, &Event::Unattended, now);
        }
        let has_succeeded =
            (slot.record()).is_some_and(|old| old.successes() != change.record.successes());
        if has_succeeded && roster.peers().follow(name) {
            step(
                &mut change,
                &Event::Show {
                    until: later(now, SHOWN_FOR),
                },
                now,
            );
        } else if self
            .end_of_showing(slot, &change.record)
            .is_some_and(|end| end <= now)
        {
            step(&mut change, &Event::Show { until: now }, now);
        }
        let is_same = slot.record().is_some_and(|old| !change.differs_from(old));
        (!is_same).then_some(change)
    }

    /// Before an event that would take what a maintenance has held for missed.
    fn settle_held(&self, change: &mut Change) {
        if let Some(hold) = self.hold.filter(|hold| change.record.was_held(*hold)) {
            step(change, &Event::Held(hold), self.now.time);
        }
    }

    /// The policy under which a task may start, if the node has taken it from its line.
    fn ticket_of(&self, name: &str) -> Option<&Arc<Terms>> {
        (self.feeder.ticket_of(name))
            .filter(|_| self.roster.me().is_some() && self.wary_until.is_none())
    }

    fn working_declaration(&self, name: &str) -> Option<&Declaration> {
        self.roster
            .declaration(name)
            .filter(|_| self.roster.declares())
    }

    /// A node publishes before it stores, or else names itself in the record. So
    /// a poll sent after the record was read shows whoever declared it.
    fn has_heard_all_sides(&self, slot: &Slot) -> bool {
        self.poller.answered() > slot.polls.route_learnt
    }

    fn others(&self, slot: &Slot, record: &Record) -> Others {
        match (
            self.roster.peers().is_served(record),
            self.has_heard_all_sides(slot),
        ) {
            (true, _) => Others::Do,
            (false, true) => Others::DoNot,
            (false, false) => Others::Unheard,
        }
    }

    /// When to end an `Event::Show`, by which every poll shows the job, if that falls to this node.
    fn end_of_showing(&self, slot: &Slot, record: &Record) -> Option<Timestamp> {
        let until = record.shown_until().filter(|_| self.roster.owns(record))?;
        // A slow commit has used some of the time up.
        let until = (slot.shown_since).map_or(until, |since| until.max(later(since, SHOWN_FOR)));
        // A step back of the clock can leave it far ahead.
        Some(if until > later(self.now.time, SHOWN_FOR * 2) {
            self.now.time
        } else {
            until
        })
    }

    fn follows_parents(&self, record: &Record) -> bool {
        !record.terms().after.is_empty() && !record.is_dormant() && self.roster.owns(record)
    }

    /// Whether this node acts the moment that the job is due. Only the node that has a run can skip firings for it.
    fn is_first_in_line(&self, slot: &Slot, record: &Record) -> bool {
        slot.stand_in.replaced.is_some()
            || record.overlaps_on(self.roster.me())
            || self.roster.owns(record)
    }

    /// Whether all that a firing can do is start a run. With no worker, such a job stays due and costs no write.
    /// Other jobs still have to skip, replace, queue or time out.
    fn only_starts(&self, record: &Record) -> bool {
        let terms = record.terms();
        !(record.is_busy()
            || self.waits.lanes.has_lane_of(record)
            || terms.is_limited()
            || record.live().iter().any(|run| run.awaits_lock())
            || terms.deadline.is_some()
            || terms.fans_out())
    }

    fn session_for(&self, record: &Record) -> Option<SessionId> {
        self.roster.me().filter(|_| self.roster.can_run(record))
    }

    /// This node's offer to start the job's runs, if it is this node's turn.
    fn claimant(&self, slot: &Slot, record: &Record) -> Option<Claimant> {
        let (session, terms, now) = (self.session_for(record)?, record.terms(), self.now.time);
        let workers = self
            .runner
            .free()
            .min(self.waits.lanes.runs_allowed(record));
        let is_due_for =
            |time| (record.next_action(Some(session))).is_some_and(|due| later(due, time) <= now);
        let passes = Vec::from_iter(self.waits.gates.passes(&terms.name, terms));
        let in_turn = match record.is_task() {
            true => self.ticket_of(&terms.name).is_some(),
            false => {
                self.is_first_in_line(slot, record)
                    || !passes.is_empty()
                    || (slot.stand_in.may_act && is_due_for(self.head_start))
            }
        };
        let can_act = (workers > 0 || !self.only_starts(record)) && self.wary_until.is_none();
        // A job that is not due may have a cursor that a clock step left ahead. `Due` corrects that without a worker.
        let is_worthwhile = can_act || !is_due_for(Duration::ZERO);
        (in_turn && is_worthwhile && self.roster.is_current(record)).then(|| Claimant {
            node: self.settings.node.clone(),
            session,
            workers,
            nodes: match terms.fans_out() {
                true => self.roster.sharers(record),
                false => Vec::new(),
            },
            retention: self.settings.retention,
            resumes: self.runner.resumes(record),
            passes,
        })
    }

    /// When to forget a job that is over, or park one that nobody can run, if that falls to this node.
    fn caretaking_time(&self, record: &Record) -> Option<Timestamp> {
        let parks = |due| (record.parked()).unwrap_or(later(due, UNATTENDED_AFTER));
        let due = (!self.roster.can_run(record))
            .then(|| record.next_action(None))
            .flatten();
        let expiry =
            (record.expiry()).filter(|_| self.roster.declaration(&record.terms().name).is_none());
        due.map(parks)
            .or(expiry)
            .filter(|_| !record.is_task() && self.roster.owns(record))
    }

    /// This node's declaration of the job, unless that is what is stored.
    fn unstored(&self, name: &str, slot: &Slot) -> Option<&Declaration> {
        let is_lacking = |ours: &&Declaration| {
            slot.is_absent() || slot.record().is_some_and(|record| record.lacks(&ours.spec))
        };
        self.working_declaration(name).filter(is_lacking)
    }

    /// The jobs whose successes this node needs to know for this one.
    pub(super) fn parents_needed(&self, name: &str, slot: &Slot) -> Vec<Name> {
        let stored = slot.record().filter(|record| self.follows_parents(record));
        let specs = (stored.map(|record| record.spec()))
            .into_iter()
            .chain(self.unstored(name, slot).map(|ours| &ours.spec));
        specs
            .flat_map(|spec| spec.terms().after.iter().cloned())
            .collect()
    }

    /// Whether this node is the one to work off what waits for the job. To wait for a
    /// limit is not to be overdue, so it stands in only for an owner that is silent or has no worker.
    fn works_off(&self, slot: &Slot, record: &Record) -> bool {
        let is_left = || {
            self.roster.owner(record).is_some_and(|owner| {
                let peer = self.roster.peers().peers.get(&owner);
                peer.is_some_and(|(_, peer)| peer.saturated || self.membership.is_silent(owner))
            })
        };
        !record.is_task()
            && (self.is_first_in_line(slot, record) || (slot.stand_in.is_watching && is_left()))
    }

    /// What the job's waiting runs need of this node, if anything.
    pub(super) fn needs(&self, slot: &Slot) -> Option<Needs> {
        let (passes, backlog) = (
            self.passes_wanted(slot),
            match self.backlog_of(slot) {
                Some(_) if slot.is_admitting() => BacklogNeed::Admitting,
                Some(_) => BacklogNeed::Read,
                None => BacklogNeed::None,
            },
        );
        let has_any = !passes.is_empty() || backlog != BacklogNeed::None;
        let record = slot.record().filter(|_| has_any)?.clone();
        Some(Needs {
            record,
            passes,
            backlog,
        })
    }

    /// The job's record, if this node is to read its backlog.
    fn backlog_of<'s>(&self, slot: &'s Slot) -> Option<&'s Arc<Record>> {
        let may_start = |record: &Record| {
            self.session_for(record).is_some()
                && self.roster.is_current(record)
                && self.wary_until.is_none()
        };
        slot.record().filter(|record| {
            let wanted = record.wanted_from_backlog();
            wanted.is_some_and(|wanted| {
                self.works_off(slot, record) && (!wanted.is_grouped || may_start(record))
            })
        })
    }

    /// The group of each live run of a job for which this node is to get a pass.
    fn passes_wanted(&self, slot: &Slot) -> Vec<Group> {
        let is_ours = |record: &&Arc<Record>| {
            record.terms().is_limited()
                && self.works_off(slot, record)
                && self.roster.is_current(record)
                && self.wary_until.is_none()
        };
        let groups = |record: &Arc<Record>| {
            Some(
                record
                    .ready_groups(self.session_for(record)?, self.now.time)
                    .collect(),
            )
        };
        slot.record()
            .filter(is_ours)
            .and_then(groups)
            .unwrap_or_default()
    }

    pub(super) fn standing(&self, name: &str, slot: &Slot) -> Standing {
        let is_contested = slot
            .record()
            .is_some_and(|record| self.roster.is_contested(record));
        if (is_contested
            || self
                .duty_left(name, slot)
                .is_some_and(|duty| duty != Duty::TellOfStart))
            && !self.has_heard_all_sides(slot)
        {
            Standing::AwaitsPoll
        } else if (self.unstored(name, slot))
            .is_some_and(|ours| !self.waits.parents.are_read(&ours.spec))
        {
            Standing::AwaitsParents
        } else if is_contested {
            Standing::HeldBack
        } else {
            Standing::Settled
        }
    }

    /// The slot's duty, if a later plan can still fulfil it.
    pub(super) fn duty_left(&self, name: &str, slot: &Slot) -> Option<Duty> {
        let record = slot.record();
        slot.duty.filter(|duty| match *duty {
            Duty::Retire(until) => {
                self.now.moment < until && record.is_some_and(|record| !record.is_retired())
            }
            // Only a session, or the storing of this node's declaration, can give the start a use.
            Duty::TellOfStart => {
                self.roster.declares_start(name)
                    && (self.roster.me().is_none()
                        || record.is_some_and(|record| self.roster.is_contested(record)))
            }
        })
    }

    pub(super) fn wait(&self, name: &str, slot: &Slot, standing: Standing) -> Wait {
        let must_stay =
            standing != Standing::Settled || slot.stand_in.is_watching || slot.is_involved();
        let is_awaited =
            (self.roster.declaration(name)).is_some_and(|ours| ours.waiter().is_some());
        let mut wait = Wait {
            alarm: None,
            for_worker: false,
            in_lane: LaneWait::No,
            for_lock: None,
            for_handover: false,
            keep: Keep::Nothing,
        };
        let Some(record) = slot.record() else {
            // One that cannot be read is kept so that it is not read again at each poll.
            let is_shown = slot.polls.shown > 0 || task::is_task(name);
            if must_stay || is_awaited || (slot.is_unreadable() && is_shown) {
                wait.keep = Keep::Slot;
            }
            return wait;
        };
        let (now, me) = (self.now.time, self.session_for(record));
        let is_ours = self.is_first_in_line(slot, record);
        if record.is_task() {
            let is_ready = || {
                record.position().is_some_and(|at| {
                    matches!(at.stage, Stage::Waiting | Stage::Grouped(_)) && at.time <= now
                })
            };
            let may_start = |policy: &Arc<Terms>| {
                !policy.is_limited() || self.waits.gates.passes(name, policy).next().is_some()
            };
            wait.for_worker = self.runner.free() == 0
                && self.ticket_of(name).is_some_and(may_start)
                && is_ready();
            if must_stay || wait.for_worker || (is_ours && record.is_busy()) {
                wait.keep = Keep::Slot;
            }
            return wait;
        }
        let (turn, in_lane) = me.map_or((None, LaneWait::No), |me| {
            self.next_turn(slot, record, me, is_ours)
        });
        let need = match turn.is_some() && self.only_starts(record) {
            true => Need::Worker,
            false => Need::Plan,
        };
        let mut time = turn.or_else(|| self.caretaking_time(record));
        // It is due, and yet the plan had nothing to do.
        wait.for_worker = time.is_some_and(|time| time <= now);
        if wait.for_worker {
            // A deadline, for one, does not wait for a worker.
            time = record
                .next_chore(self.roster.me())
                .filter(|time| *time > now);
        }
        wait.in_lane = in_lane;
        // A declaration that is about to be stored may name another job to take over from.
        wait.for_handover =
            me.is_some() && record.stands_by_for().is_some() && self.roster.is_current(record);
        wait.for_lock = (me.filter(|_| is_ours && self.roster.is_current(record)))
            .and_then(|me| Some(record.awaiting_lock(me)?.sequence));

        let wake = record.wake();
        let wakes_by = |time| wake.is_some_and(|wake| wake <= time);
        // A placed job is kept so that it is not read again at each poll. A declared one is even
        // if it is not due soon, so that a step of the clock can move it.
        let is_kept = is_awaited
            || (wakes_by(self.poller.horizon(now))
                && (is_ours || (record.spec().is_placed() && me.is_some())))
            || (is_ours && self.working_declaration(name).is_some())
            || self.follows_parents(record);
        if must_stay
            || wait.for_handover
            || in_lane != LaneWait::No
            || (is_kept && wakes_by(later(now, HORIZON)))
        {
            wait.keep = Keep::Slot;
        } else if is_kept {
            // Another node's job has no alarm here, so it is planned again at its wake.
            (wait.keep, time) = (Keep::Record, time.or(wake));
        }
        let end_of_showing = self
            .end_of_showing(slot, record)
            .map(|end| (end, Need::Plan));
        wait.alarm = (time
            .map(|time| (time, need))
            .into_iter()
            .chain(end_of_showing))
        .min();
        wait
    }

    /// When to plan the job again, and whether it waits in its lane meanwhile.
    fn next_turn(
        &self,
        slot: &Slot,
        record: &Record,
        me: SessionId,
        is_ours: bool,
    ) -> (Option<Timestamp>, LaneWait) {
        let now = self.now.time;
        if record.terms().is_limited() && self.wary_until.is_none() {
            // A pass that is granted wakes the job.
            let has_pass = |group| {
                self.waits
                    .gates
                    .passes(&record.terms().name, record.terms())
                    .any(|pass| pass == group)
            };
            let lacks_worker =
                self.runner.free() == 0 && record.ready_groups(me, now).any(has_pass);
            let next = [record.next_chore(Some(me)), record.next_ready(me, now)]
                .into_iter()
                .flatten()
                .filter(|_| is_ours);
            return (next.chain(lacks_worker.then_some(now)).min(), LaneWait::No);
        }
        let start = (self.waits.lanes.has_lane_of(record) && self.wary_until.is_none())
            .then(|| record.next_start(Some(me)));
        let Some((from, _)) = start.flatten().filter(|(from, _)| *from <= now) else {
            // A wary node asks for no pass, and no live run may remind it of the backlog afterwards.
            let backlog = self.wary_until.filter(|_| record.backlog() > 0);
            let action = (record.next_action(Some(me)).into_iter().chain(backlog))
                .min()
                .filter(|_| is_ours);
            return (
                action.map(|time| self.wary_until.map_or(time, |end| time.max(end))),
                LaneWait::No,
            );
        };
        if is_ours && self.waits.lanes.runs_allowed(record) > 0 && self.runner.free() == 0 {
            return (Some(now), LaneWait::Admitted);
        }
        // A permit that it could not use would be given back and asked for again, without end.
        let may_step_in = slot.stand_in.is_watching && later(from, self.head_start) <= now;
        let in_lane = match (is_ours || may_step_in) && self.roster.is_current(record) {
            true => LaneWait::Queued { as_owner: is_ours },
            false => LaneWait::No,
        };
        (record.next_chore(Some(me)).filter(|_| is_ours), in_lane)
    }
}
