//! Reads records, and squares "mine in the store" with "started here".

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::request::{Reply, sampled};
use super::shutdown::Phase;
use super::slot::{Known, Place};
use super::{Name, Node};
use crate::Client;
use crate::job::{Ending, Entry, Event, Record, Spec, Stop, later};
use crate::lock::Held;
use crate::node::declaration::Origin;
use crate::node::store_clock::Sample;
use crate::store::codec::{self, Fault};
use crate::store::{Kind, Select, Stored};

const BATCH: usize = 1000;
/// So many refusals take about five seconds.
const LONG_HELD_UP: u8 = 18;

enum Reading {
    Known(Known),
    /// With this node's declaration of the job.
    Damaged(Stored, Arc<Spec>),
}

fn damage_to(job: &Name) -> crate::Loss {
    crate::Loss::Part { job: job.clone() }
}

impl Node {
    pub(super) fn send_load(&mut self) {
        let wanted = !self.stale.is_empty() || self.wants_clock_check();
        if self.loading || !wanted || self.host.now() < self.reads.until {
            return;
        }
        self.loading = true;
        self.upkeep.on_clock_check(self.host.now());
        let count = self.stale.len().min(BATCH);
        let names: Vec<Name> = self.stale.drain(..count).collect();
        let store = self.store.clone();
        self.request(async move {
            let load = store.call(store.jobs().load(Kind::Job, Select::Names(&names)));
            let loaded = sampled(store.host(), load).await;
            Reply::Loaded(names, loaded)
        });
    }

    pub(super) fn on_load(&mut self, names: Vec<Name>, sample: Sample, stored: Vec<Stored>) {
        self.observe_clock(sample);
        let stored: FxHashMap<&str, &Stored> = stored.iter().map(|s| (&*s.name, s)).collect();
        let mut damaged = Vec::new();
        for name in names {
            let stored = stored.get(&*name).copied();
            let known = match stored.map(|stored| self.read(stored)) {
                None => Known::Absent(None),
                Some(Reading::Known(known)) => known,
                Some(Reading::Damaged(stored, declared)) => {
                    damaged.push((stored, declared));
                    continue;
                }
            };
            let slot = self.slot(&name);
            (slot.place, slot.in_doubt) = (Place::Resting, false);
            if slot.version() != stored.map(|stored| stored.version) {
                // Whoever wrote it since has seen the step too, or will.
                (slot.events).retain(|event| !matches!(event, Event::ClockStep(_)));
                slot.refusals = 0;
            }
            self.learn(&name, known);
            self.pause_if_held_up(&name);
        }
        if let Some((first, _)) = damaged.first() {
            self.on_lost_writes(|| damage_to(&first.name));
            self.send_mending(damaged);
        }
    }

    /// Stores the declarations in the place of damaged records, as part of loading those.
    fn send_mending(&mut self, damaged: Vec<(Stored, Arc<Spec>)>) {
        self.loading = true;
        let client = Client::new(self.store.clone());
        let names: Vec<Name> = (damaged.iter())
            .map(|(stored, _)| stored.name.clone())
            .collect();
        self.request(async move {
            let loaded = async {
                for (stored, declared) in &damaged {
                    client.repair(stored, declared).await?;
                }
                let store = &client.store;
                let load = store.call(store.jobs().load(Kind::Job, Select::Names(&names)));
                sampled(store.host(), load).await
            };
            let loaded = loaded.await;
            Reply::Loaded(names, loaded)
        });
    }

    /// Another transaction has the record: mostly a commit that is about to end,
    /// but it may be one that somebody has left open.
    fn pause_if_held_up(&mut self, name: &Name) {
        let now = self.now();
        let Some(slot) = (self.slots.get_mut(name)).filter(|slot| slot.is_held_up()) else {
            return;
        };
        if slot.refusals == LONG_HELD_UP {
            tracing::warn!(job = &**name, "another transaction keeps its record locked");
        }
        let pause = Duration::from_millis(1 << slot.refusals.min(LONG_HELD_UP));
        if pause >= self.settings.poll_interval() {
            // Or its whole lane would wait with it.
            slot.permit = None;
        }
        let until = later(now, pause.min(self.settings.poll_interval()));
        (slot.place, slot.only_starts) = (Place::Resting, false);
        self.timer.set(&mut slot.timer, name, Some(until));
    }

    fn read(&mut self, stored: &Stored) -> Reading {
        if stored.is_tombstone() {
            return Reading::Known(Known::Absent(Some(stored.version)));
        }
        let ours = self.declarations.get(&stored.name).map(|ours| &ours.spec);
        Reading::Known(match codec::record(stored, ours) {
            Ok(record) => Known::Record(stored.version, record.into()),
            Err(error) => {
                let fault = codec::fault(stored);
                if let Some(ours) = ours
                    && fault == Some(Fault::Damaged)
                {
                    return Reading::Damaged(stored.clone(), ours.clone());
                }
                if !matches!(self.slot(&stored.name).known, Some(Known::Unreadable(_))) {
                    tracing::error!("{error}");
                    // Troubles pass over such a job, so this is all that tells of it.
                    if fault != Some(Fault::Newer) {
                        self.on_lost_writes(|| damage_to(&stored.name));
                    }
                }
                for mut receipt in self.slot(&stored.name).receipts.drain(..) {
                    receipt.refuse(error.clone());
                }
                Known::Unreadable(stored.version)
            }
        })
    }

    /// Takes `known` for what the store holds, acts on it, and has the job planned again.
    pub(super) fn learn(&mut self, name: &Name, known: Known) {
        self.check_against_memory(name, &known);
        let (polls, me) = (self.polls.sent, self.me());
        let slot = self.slot(name);
        slot.learnt = polls;
        let old_route = slot.record().map(|old| old.spec().route);
        match &known {
            Known::Record(_, record) => {
                if old_route != Some(record.spec().route) {
                    slot.route_learnt = polls;
                }
                let seen = slot.token;
                slot.token = seen.max(Some(record.token()));
                slot.settle_start(me, record.live().iter());
                let has_runs = !slot.runs.is_empty() && !slot.is_restoring(record);
                if let Some(permit) = slot.permit.take()
                    && self.lanes.admits(&permit, record)
                {
                    self.slot(name).permit = Some(permit);
                }
                if has_runs {
                    self.stop_disowned(name, Some(record));
                }
                for run in record.running() {
                    self.reconcile(name, (record, run), seen);
                }
                self.on_parent(name, Some(record));
            }
            Known::Absent(_) => {
                slot.token = Some(0);
                // They were about the record that has gone, and must not meet its successor.
                slot.events.clear();
                self.stop_disowned(name, None);
                self.on_parent(name, None);
            }
            Known::Unreadable(_) => {}
        }
        self.slot(name).known = Some(known);
        self.touch(name);
    }

    /// Stops the runs here that the record asks to stop, or no longer has.
    fn stop_disowned(&mut self, name: &Name, record: Option<&Record>) {
        for (id, token) in &self.slots[name].runs {
            let stored = record.and_then(|record| record.claimed(*token));
            if let Some(stop) = stored.map_or(Some(Stop::LeaseLost), |run| run.stop()) {
                self.runner.stop(*id, stop);
            }
        }
    }

    /// The only place where a run starts: when its token first shows in the store.
    fn reconcile(&mut self, name: &Name, (record, run): (&Record, &Entry), seen: Option<u64>) {
        let (Some(session), Some(token)) = (run.session(), run.token()) else {
            return;
        };
        let current = self.session.as_ref().filter(|ours| ours.id == session);
        if current.is_none() && !self.old_sessions.contains(&session) {
            if !self.cluster.peers.contains_key(&session) && !self.reaper.is_dead(session) {
                self.polls.want();
            }
            return;
        }
        let slot = &self.slots[name];
        if slot.accounts_for(token) {
            return;
        }
        if seen.is_none_or(|seen| token <= seen) {
            // It may have run: the store has lost its outcome, or delayed the claim for very long.
            let event = Event::Finish(Ending {
                run: run.clone().into(),
                took: Duration::ZERO,
                outcome: crate::Reason::NoTrace.into(),
                at: self.now(),
                output: None,
            });
            return self.slot(name).push(event);
        }
        let held = current.map(|session| session.lease.held());
        let may_start = self.runner.free() > 0
            && (run.stop().is_none() || run.resumable())
            && !slot.is_removing()
            && !matches!(self.phase, Phase::Stopping(_));
        let held = held.filter(|held| may_start && !held.is_lost()).cloned();
        let has_code = self.declarations.contains_key(name) || record.terms().undeclared;
        let permit = self.slot(name).permit.take();
        let permit = permit.filter(|permit| !permit.held().is_some_and(Held::is_lost));
        match held {
            Some(held) if has_code && (permit.is_some() || self.lanes.of(record).is_none()) => {
                let left = |end: Timestamp| {
                    end.duration_since(self.now())
                        .try_into()
                        .unwrap_or_default()
                };
                let (ours, left) = (
                    self.declarations.get(name),
                    record.deadline_of(run).map(left),
                );
                // A resumed run has used up some of its timeout.
                let began = run.started().filter(|_| run.resumable());
                let ran = began.and_then(|began| self.now().duration_since(began).try_into().ok());
                let times = (ran.unwrap_or_default(), left);
                let holds = (held, permit, self.lock_lines.take(name));
                let id = self.runner.start((record, run), ours, holds, times);
                if !self.store.is_local()
                    && ours.is_some_and(|ours| !matches!(ours.origin, Origin::Added(_)))
                {
                    self.recall.on_declared_run(name);
                }
                self.slot(name).runs.push((id, token));
                let (at, patience) = (self.now(), record.terms().misfire_after());
                if !run.resumable()
                    && run
                        .started()
                        .is_some_and(|claimed| later(claimed, patience) < at)
                {
                    self.slot(name).push(Event::BeganLate { token, at });
                }
            }
            _ => self.slot(name).push(Event::Unclaim { token }),
        }
    }
}
