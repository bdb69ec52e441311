//! Changes which jobs a node declares, and answers those who asked for that.

use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashSet;

use super::commands::{JobEnd, Receipt};
use super::declaration::{Declaration, Origin, name_taken};
use super::jobs::Jobs;
use super::planner::Standing;
use super::publisher::Publisher;
use super::roster::Roster;
use super::slot::Duty;
use super::witness::Witness;
use crate::host::Moment;
use crate::job::{Entry, Event};
use crate::{Name, Result, Run, RunId};

pub(super) struct Declarer<'a> {
    pub(super) roster: &'a mut Roster,
    pub(super) jobs: &'a mut Jobs,
    pub(super) publisher: &'a mut Publisher,
    pub(super) witness: &'a mut Witness,
}

impl Declarer<'_> {
    /// `receipt` is signed when the job is stored.
    pub(super) fn declare(&mut self, declaration: Declaration, receipt: Option<Receipt>) {
        let (name, route) = (declaration.name().clone(), declaration.spec.route);
        if (self.roster.declare(declaration)).is_none_or(|old| old.spec.route != route) {
            self.publisher.republish();
            let slot = self.jobs.slot(&name);
            receipt
                .into_iter()
                .for_each(|receipt| slot.callers.add_receipt(receipt));
            slot.duty.take_if(|duty| matches!(duty, Duty::Retire(_)));
            self.jobs.reload(&name);
        }
    }

    fn undeclare(&mut self, name: &str) -> Option<Declaration> {
        self.witness.on_undeclared(name);
        self.publisher.republish();
        self.roster.undeclare(name)
    }

    pub(super) fn add(&mut self, declaration: Declaration, mut receipt: Receipt) {
        match self.roster.declaration(declaration.name()) {
            Some(_) => receipt.refuse(name_taken(declaration.name())),
            None => self.declare(declaration, Some(receipt)),
        }
    }

    /// Replaces the declarations that name their handler. The others have a `lease` to drop what this node drops.
    pub(super) fn redeclare(
        &mut self,
        declarations: Vec<Declaration>,
        now: Moment,
        lease: Duration,
    ) -> Result<()> {
        let names: FxHashSet<&Name> = declarations.iter().map(Declaration::name).collect();
        let former = (declarations.iter()).filter_map(|new| new.spec.terms().renamed_from.as_ref());
        let former: FxHashSet<&Name> = former.collect();
        let mut dropped = Vec::new();
        for old in self.roster.declarations() {
            let (name, was_called) = (old.name(), old.spec.terms().renamed_from.as_ref());
            // A job that is renamed, or named back, is at work under this name until it has handed over.
            let goes_on =
                || former.contains(name) || was_called.is_some_and(|old| names.contains(old));
            match (old.origin == Origin::Named, names.contains(name)) {
                (true, false) => dropped.push((name.clone(), goes_on())),
                (false, true) => return Err(name_taken(name)),
                _ => {}
            }
        }
        for (name, goes_on) in dropped {
            self.undeclare(&name);
            self.jobs.slot(&name).duty = (!goes_on).then_some(Duty::Retire(now + lease));
            self.jobs.wake(&name);
        }
        for mut declaration in declarations {
            // The record shares the old spec, so an unchanged job would be held twice.
            // A subscription's filter is not in the text that is compared.
            if let Some(old) = self.roster.declaration(declaration.name())
                && old.spec.is_same(&declaration.spec)
                && declaration.spec.terms().event.is_none()
            {
                declaration.spec = old.spec.clone();
            }
            self.declare(declaration, None);
        }
        Ok(())
    }

    /// Cancels the job that was added with `end`, and gives its runs on this node.
    pub(super) fn withdraw(&mut self, name: &Name, end: &JobEnd) -> Vec<RunId> {
        let declared = self.roster.declaration(name).map(Declaration::waiter);
        if declared.flatten().is_some_and(|waiter| waiter.0 == *end) {
            if let Some(Origin::Added(waiter)) = self.undeclare(name).map(|ours| ours.origin) {
                let slot = self.jobs.slot(name);
                slot.callers.add_withdrawn(waiter, slot.token.unwrap_or(0));
            }
            self.jobs.push(name, Event::Remove);
        } else if declared.is_some() {
            // The name has been added again, so its runs are no longer this handle's.
            return Vec::new();
        }
        let slot = self
            .jobs
            .get(name)
            .filter(|slot| slot.callers.has_withdrawn(end));
        slot.into_iter()
            .flat_map(|slot| &slot.runs)
            .map(|run| run.0)
            .collect()
    }

    /// Answers those who wait for a job that has nothing left to store.
    pub(super) fn on_rest(&mut self, name: &Name, standing: Standing, now: Timestamp) {
        self.roster
            .note_held_back(name, standing == Standing::HeldBack, now);
        let (slot, ours) = (self.jobs.slot(name), self.roster.declaration(name));
        let is_stored = !slot.is_absent() || ours.is_none();
        if is_stored && matches!(standing, Standing::Settled | Standing::HeldBack) {
            slot.callers.sign_receipts();
        }
        let waiter = ours.and_then(Declaration::waiter);
        if waiter.is_none() && slot.callers.is_empty() {
            return;
        }
        let record = slot.known.as_ref().and_then(|known| known.record());
        let is_done =
            record.is_some_and(|record| record.is_done() && !self.roster.is_contested(record));
        let over = (slot.callers)
            .take_withdrawn(|token| is_done || slot.runs.iter().all(|run| run.1 > token));
        let waiter = waiter.filter(|_| is_done);
        for waiter in over.iter().chain(waiter) {
            let last = record.and_then(|record| record.last_entry());
            waiter.answer(
                last.or(slot.callers.last_of_deleted.as_ref())
                    .map(|entry| Run::new(name.clone(), Entry::clone(entry))),
            );
        }
        if waiter.is_some() {
            self.undeclare(name);
        }
    }
}
