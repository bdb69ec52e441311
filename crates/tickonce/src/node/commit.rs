//! Sends plans to the store in batches, and takes in what became of them.

use std::time::Duration;

use futures_util::FutureExt;

use super::request::Reply;
use super::slot::{Known, Place};
use super::{Name, Node};
use crate::host::Moment;
use crate::job::{Entry, Event, Sealed};

use crate::store::{Kind, Version, Write};
use crate::{Reason, Run, RunId, RunState};

const BATCH: usize = 500;
/// A local store has no round trip to share, and a small batch reuses memory that is still in the cache.
const LOCAL_BATCH: usize = 8;
const BATCH_BYTES: usize = 4 << 20;
/// Batches are prepared and applied while the store makes another durable.
const IN_FLIGHT: usize = 3;
/// While jobs wait for workers and a batch is in flight, the next has this long to fill.
/// Else the first few runs to end would each cost the store a transaction.
const LINGER: Duration = Duration::from_millis(25);

/// A plan on its way, with the events that must be tried again if it fails.
pub(super) struct Committing {
    name: Name,
    change: Sealed,
    /// `None` if it leaves nothing in the store.
    version: Option<Version>,
    events: Vec<Event>,
}

impl Node {
    pub(super) fn send_commits(&mut self) {
        let mut at_once = if self.store.is_local() { BATCH } else { 0 };
        while self.commits < IN_FLIGHT && self.host.now() >= self.next_commit() {
            let (batch, writes) = self.next_batch();
            if batch.is_empty() {
                return;
            }
            self.commits += 1;
            self.lingers_until = self.host.now() + LINGER;
            self.polls.own_writes += 1;
            let (store, jobs) = (self.store.clone(), batch.len());
            let mut commit = Box::pin(async move {
                let applied = store.call(store.jobs().commit(Kind::Job, &writes)).await;
                Reply::Committed(batch, applied)
            });
            // A local store answers with no wait. Now and then a task asks, so that others get to run.
            let reply = (at_once > 0).then(|| commit.as_mut().now_or_never());
            match reply.flatten() {
                Some(reply) => {
                    self.on_reply(reply);
                    self.take_reports();
                }
                None => self.request(commit),
            }
            at_once = at_once.saturating_sub(jobs);
        }
    }

    /// No batch is sent before this.
    pub(super) fn next_commit(&self) -> Moment {
        let waiting = self.ready.len() + self.starved.len().min(self.runner.free());
        match self.commits > 0 && self.lacks_workers() && waiting < BATCH {
            true => self.writes.until.max(self.lingers_until),
            false => self.writes.until,
        }
    }

    fn next_batch(&mut self) -> (Vec<Committing>, Vec<Write>) {
        let now = self.now();
        let (mut batch, mut writes, mut bytes) = (Vec::new(), Vec::new(), 0);
        let mut starved = self.starved.len();
        let most = match self.store.is_local() {
            true => LOCAL_BATCH,
            false => BATCH,
        };
        while batch.len() < most
            && bytes < BATCH_BYTES
            && let Some(name) = self.next_ready(&mut starved, batch.len())
        {
            let slot = &self.slots[&name];
            let Some(change) = self.plan(&name, slot, now) else {
                self.rest(&name, now);
                continue;
            };
            let change = change.seal();
            let (write, version) =
                (self.store).write((slot.version(), slot.record()), &change, now);
            self.runner.reserved += change.claimed;
            let slot = self.slot(&name);
            slot.place = Place::Committing;
            bytes += size(&write);
            writes.push(write);
            batch.push(Committing {
                events: std::mem::take(&mut slot.events),
                name,
                change,
                version,
            });
        }
        (batch, writes)
    }

    /// Those that have waited for a worker go first, each at most once a batch.
    /// But a crash loses the outcomes that wait, so they get half of a shared store's batch.
    fn next_ready(&mut self, starved: &mut usize, planned: usize) -> Option<Name> {
        match self.store.is_local() || planned < BATCH / 2 {
            true => self.pop_starved(starved).or_else(|| self.pop_ready()),
            false => self.pop_ready().or_else(|| self.pop_starved(starved)),
        }
    }

    fn pop_starved(&mut self, left: &mut usize) -> Option<Name> {
        while *left > 0 && self.runner.free() > 0 {
            *left -= 1;
            let name = self.starved.pop_front()?;
            if let Some(slot) = self.slots.get_mut(&name) {
                slot.starved = false;
                if matches!(slot.place, Place::Resting | Place::Ready) {
                    return Some(name);
                }
            }
        }
        None
    }

    fn pop_ready(&mut self) -> Option<Name> {
        let is_ready =
            |name: &Name| (self.slots.get(name)).is_some_and(|s| s.place == Place::Ready);
        std::iter::from_fn(|| self.ready.pop_front()).find(is_ready)
    }

    /// `applied` is empty when the store did not answer.
    pub(super) fn on_commit(&mut self, batch: Vec<Committing>, applied: &[bool]) {
        for (place, committing) in batch.into_iter().enumerate() {
            let (name, change) = (&committing.name, &committing.change);
            self.runner.reserved -= change.claimed;
            if applied.get(place) == Some(&true) {
                self.on_applied(committing);
                continue;
            }
            // It may have applied all the same. The record will tell, and show any run to start.
            let slot = self.slot(name);
            slot.place = Place::Resting;
            let newer = std::mem::replace(&mut slot.events, committing.events);
            newer.into_iter().for_each(|event| slot.push(event));
            (slot.summoned, slot.taken_from) = (false, None);
            slot.in_doubt = change.claimed > 0;
            slot.refusals = slot.refusals.saturating_add((!applied.is_empty()).into());
            self.reload(name);
        }
    }

    fn on_applied(&mut self, committing: Committing) {
        let Committing { name, change, .. } = committing;
        let slot = &self.slots[&name];
        for (entry, _) in &change.history {
            log(&name, entry);
            let is_news =
                |old: &Entry| old.sequence != entry.sequence || old.state() != entry.state();
            if !(slot.record()).is_none_or(|old| old.live().iter().all(is_news)) {
                continue;
            }
            #[cfg(feature = "metrics")]
            crate::meter::METER.run(change.record.terms(), entry);
            if self.feed.receiver_count() > 0 {
                let (job, entry) = (name.clone(), Entry::clone(entry));
                self.feed.send(Run::new(job, entry)).ok();
            }
        }
        let me = self.me();
        let stood_in = change.claimed > 0 && !self.owns(&change.record);
        let owner = stood_in.then(|| self.owner(&change.record)).flatten();
        let settled = !change.record.is_removed()
            && (!self.is_contested(&name, &change.record)
                || self.cluster.is_served(&change.record));
        let slot = self.slot(&name);
        (slot.place, slot.refusals) = (Place::Resting, 0);
        slot.settle_start(me, change.history.iter().map(|(run, _)| &**run));
        if stood_in {
            slot.taken_from = owner;
        }
        // Not only at rest: a job that is faster than the store never gets there.
        if settled && !slot.is_removing() {
            slot.receipts.drain(..).for_each(super::Receipt::sign);
        }
        let was_parked = slot.record().is_some_and(|old| old.parked().is_some());
        if change.record.parked().is_some() && !was_parked {
            tracing::warn!(
                job = &*name,
                "unattended: it is due, and no live node can run it"
            );
        }
        let known = match committing.version {
            Some(version) if !change.record.is_deleted() => Known::Record(version, change.record),
            tombstone => {
                slot.last = change.record.last_entry().cloned();
                self.on_deleted(&change.record);
                Known::Absent(tombstone)
            }
        };
        self.learn(&name, known);
    }
}

fn size(write: &Write) -> usize {
    let body =
        (write.body.iter()).map(|b| b.state.weight() + b.spec.as_deref().map_or(0, str::len));
    let rows = write.history.iter();
    let rows = rows.map(|row| row.body.weight() + row.output.as_deref().map_or(0, <[u8]>::len));
    body.chain(rows).sum()
}

fn log(job: &str, run: &Entry) {
    let (due, state) = (run.due, run.state());
    let id = || RunId::new(job, run.sequence);
    let reason = run
        .reason()
        .map(|reason| reason.to_string())
        .unwrap_or_default();
    match state {
        RunState::Pending | RunState::Running => {}
        RunState::Succeeded => tracing::info!(job, %due, run = %id(), "{state}"),
        RunState::Skipped if run.reason() == Some(Reason::TakenElsewhere) => {
            tracing::debug!(job, %due, reason)
        }
        RunState::Skipped => {
            let firings = run.span().map_or(1, |span| span.0);
            tracing::warn!(job, %due, firings, reason, "{state}");
        }
        _ => tracing::warn!(job, %due, run = %id(), reason, "{state}"),
    }
}
