//! Squares the runs that a record has for this node with those that have started here.
//!
//! This is the only place where a run starts: when its token first shows in the
//! store, whether in a commit's reply or in a record that is read after the reply was lost.

use std::time::Duration;

use jiff::Timestamp;

use super::brake::Brake;
use super::gates::Pass;
use super::membership::Membership;
use super::poller::Poller;
use super::relay::MovedRun;
use super::roster::Roster;
use super::runner::{Runner, between};
use super::shutdown::Phase;
use super::slot::Slot;
use super::waits::Waits;
use super::witness::Witness;
use crate::job::{Ending, Entry, Event, Record, Stop, later};
use crate::{Name, Reason, RunId};

pub(super) struct Starter<'a> {
    pub(super) roster: &'a Roster,
    pub(super) membership: &'a Membership,
    pub(super) runner: &'a mut Runner,
    pub(super) waits: &'a mut Waits,
    pub(super) witness: &'a mut Witness,
    pub(super) poller: &'a mut Poller,
    pub(super) now: Timestamp,
}

impl Starter<'_> {
    /// Starts and stops runs to match the record that the slot has just learnt.
    /// `seen` is the highest token that the slot had seen before.
    pub(super) fn reconcile(&mut self, name: &Name, slot: &mut Slot, seen: Option<u64>) {
        let record = slot.record().cloned();
        if slot.is_absent()
            || record
                .as_ref()
                .is_some_and(|record| !slot.is_restoring(record))
        {
            // A worker can bring along a run whose outcome its last node has just stored. That may be to start again here.
            let is_over = |token| {
                record.as_ref().is_none_or(|record| {
                    record.claimed(token).is_none() && !record.awaits_outcome(token)
                })
            };
            let over = slot.runs.extract_if(.., |(id, token)| {
                self.runner.was_brought_ended(*id) && is_over(*token)
            });
            for (id, _) in Vec::from_iter(over) {
                self.runner.forget(id);
            }
            // The runs that the record asks to stop, or no longer has.
            for (id, token) in &slot.runs {
                let stored = record.as_ref().and_then(|record| record.claimed(*token));
                self.runner.on_stored(*id, stored);
                if let Some(stop) = stored.map_or(Some(Stop::LeaseLost), |run| run.stop()) {
                    self.runner.stop(*id, stop);
                }
            }
        }
        let Some(record) = record else { return };
        self.waits.lanes.check_permit(&record);
        for run in record.running() {
            let (Some(session), Some(token)) = (run.session(), run.token()) else {
                continue;
            };
            if self.membership.id().is_some_and(|me| me.follows(session))
                && !slot.accounts_for(token)
            {
                // The worker has listed all that it began in its earlier sessions. But if this run's lock was
                // taken and marks its work as done, another start would be skipped, and nobody would be told.
                let marks_done = record
                    .terms()
                    .lock
                    .as_ref()
                    .is_some_and(|lock| lock.marks_work_done());
                slot.push(if marks_done {
                    self.no_trace(run)
                } else {
                    Event::Unclaim { token }
                });
            } else if !self.membership.is_own(session) {
                if !self.roster.peers().has(session) && !self.membership.is_dead(session) {
                    self.poller.request();
                }
            } else if slot.accounts_for(token) {
            } else if seen.is_none_or(|seen| token <= seen) {
                // It may have run: the store has lost its outcome, or delayed the claim for very long.
                slot.push(self.no_trace(run));
            } else if self.start(name, slot, (&record, run)).is_none() {
                slot.push(Event::Unclaim { token });
            }
        }
    }

    fn no_trace(&self, run: &Entry) -> Event {
        Event::Finish(Ending {
            run: run.clone().into(),
            took: Duration::ZERO,
            outcome: Reason::NoTrace.into(),
            at: self.now,
            output: None,
        })
    }

    /// Goes on with a run that this node's worker began through another node.
    pub(super) fn take_over(&mut self, slot: &mut Slot, moved: MovedRun) {
        let (Some(session), Some(lease)) = (self.membership.id(), self.membership.lease()) else {
            return;
        };
        let token = moved.entry.token().unwrap_or_default();
        // One that has ended stays where it is. Under this session it would have firings skipped as overlaps.
        if !moved.has_ended {
            slot.push(Event::Adopt { token, session });
        }
        let ours = self.roster.declaration(&moved.record.terms().name);
        let holds = (lease.clone(), self.waits.lanes.room_for(&moved.record));
        slot.runs
            .push((self.runner.take_over(moved, ours, holds, self.now), token));
    }

    /// `None` if the run cannot start here after all.
    fn start(
        &mut self,
        name: &Name,
        slot: &mut Slot,
        (record, run): (&Record, &Entry),
    ) -> Option<()> {
        let (ours, permit) = (
            self.roster.declaration(name),
            self.waits.lanes.take_permit(name),
        );
        let (lease, token) = (self.membership.live_lease(run.session()?)?, run.token()?);
        if self
            .runner
            .close_if_superseded(RunId::new(name, run.sequence))
        {
            return None;
        }
        let may_start = self.runner.free() > 0
            && (run.stop().is_none() || run.resumable())
            && (ours.is_some() || record.terms().undeclared)
            && (permit.is_some() || !self.waits.lanes.has_lane_of(record))
            && !slot.is_removing()
            && self.roster.brake() == Brake::Off
            && !matches!(self.membership.phase, Phase::Stopping(_));
        if !may_start {
            return None;
        }
        let pass = match record.terms() {
            terms if terms.is_limited() => {
                self.waits.gates.take(name, terms, terms.group_of(run))?
            }
            _ => Pass::default(),
        };
        // A resumed run has used up some of its timeout.
        let ran = (run.started().filter(|_| run.resumable()))
            .map_or(Duration::ZERO, |began| between(began, self.now));

        let holds = (
            lease.clone(),
            permit,
            self.waits.lock_lines.take(name),
            pass,
        );
        let id = self
            .runner
            .start((record, run), ours, holds, (ran, self.now));
        slot.runs.push((id, token));
        if ours.is_some_and(|ours| ours.waiter().is_none()) {
            self.witness.on_declared_run(name);
        }
        let is_late = |claimed| later(claimed, record.terms().misfire_after()) < self.now;
        if !run.resumable() && run.started().is_some_and(is_late) {
            slot.push(Event::BeganLate {
                token,
                at: self.now,
            });
        }
        Some(())
    }
}
