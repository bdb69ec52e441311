//! Squares the runs that a record has for this node with those that have started here.
//!
//! This is the only place where a run starts: when its token first shows in the
//! store, whether in a commit's reply or in a record that is read after the reply was lost.

use std::time::Duration;

use jiff::Timestamp;

use super::brake::Brake;
use super::gates::{Gates, Pass};
use super::lanes::Lanes;
use super::lock_lines::LockLines;
use super::membership::Membership;
use super::poller::Poller;
use super::roster::Roster;
use super::runner::Runner;
use super::shutdown::Phase;
use super::slot::Slot;
use super::witness::Witness;
use crate::job::{Ending, Entry, Event, Record, Stop, later};
use crate::{Name, Reason};

pub(super) struct Starter<'a> {
    pub(super) roster: &'a Roster,
    pub(super) membership: &'a Membership,
    pub(super) runner: &'a mut Runner,
    pub(super) lanes: &'a mut Lanes,
    pub(super) gates: &'a mut Gates,
    pub(super) lock_lines: &'a mut LockLines,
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
        self.lanes.check_permit(&record);
        for run in record.running() {
            let (Some(session), Some(token)) = (run.session(), run.token()) else {
                continue;
            };
            if !self.membership.is_own(session) {
                if !self.roster.peers().has(session) && !self.membership.is_dead(session) {
                    self.poller.request();
                }
            } else if slot.accounts_for(token) {
            } else if seen.is_none_or(|seen| token <= seen) {
                // It may have run: the store has lost its outcome, or delayed the claim for very long.
                slot.push(Event::Finish(Ending {
                    run: run.clone().into(),
                    took: Duration::ZERO,
                    outcome: Reason::NoTrace.into(),
                    at: self.now,
                    output: None,
                }));
            } else if self.start(name, slot, (&record, run)).is_none() {
                slot.push(Event::Unclaim { token });
            }
        }
    }

    /// `None` if the run cannot start here after all.
    fn start(
        &mut self,
        name: &Name,
        slot: &mut Slot,
        (record, run): (&Record, &Entry),
    ) -> Option<()> {
        let (ours, permit) = (self.roster.declaration(name), self.lanes.take_permit(name));
        let (lease, token) = (self.membership.live_lease(run.session()?)?, run.token()?);
        let may_start = self.runner.free() > 0
            && (run.stop().is_none() || run.resumable())
            && (ours.is_some() || record.terms().undeclared)
            && (permit.is_some() || !self.lanes.has_lane_of(record))
            && !slot.is_removing()
            && self.roster.brake() == Brake::Off
            && !matches!(self.membership.phase, Phase::Stopping(_));
        if !may_start {
            return None;
        }
        let pass = match record.terms() {
            terms if terms.is_limited() => self.gates.take(name, terms, terms.group_of(run))?,
            _ => Pass::default(),
        };
        let between =
            |from: Timestamp, to: Timestamp| to.duration_since(from).try_into().unwrap_or_default();
        // A resumed run has used up some of its timeout.
        let ran = (run.started().filter(|_| run.resumable()))
            .map_or(Duration::ZERO, |began| between(began, self.now));
        let left = record.deadline_of(run).map(|end| between(self.now, end));
        let holds = (lease.clone(), permit, self.lock_lines.take(name), pass);
        let id = self.runner.start((record, run), ours, holds, (ran, left));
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
