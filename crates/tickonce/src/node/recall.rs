//! Notices that the store has lost writes, mends the records that this node remembers, and tells.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::memory::Memory;
use super::request::Reply;
use super::slot::Known;
use super::{Name, Node};
use crate::cluster::lost_writes::{self, LostWrites};
use crate::host::Moment;
use crate::job::{Entry, Event, Record, earlier};
use crate::{Loss, Result};

/// For how many polls a node claims nothing, so that the others can mend what only they remember.
const WARY_POLLS: u32 = 3;
/// A job that was removed so short a time ago would still have its tombstone.
const LATELY: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(super) struct Recall {
    pub(super) memory: Memory,
    /// The declared jobs that have run here. Unlike an added one, none of these expires or can be removed.
    /// Also the added ones whose records the store has lost.
    ran_here: FxHashSet<Name>,
    /// The node claims no run before this.
    pub(super) wary_until: Moment,
    /// Losses that are found before this are part of the one that was noted.
    noted_until: Moment,
    unsent: Option<LostWrites>,
    in_flight: bool,
}

impl Recall {
    pub(super) fn on_declared_run(&mut self, name: &Name) {
        if !self.ran_here.contains(name) {
            self.ran_here.insert(name.clone());
        }
    }

    pub(super) fn on_undeclared(&mut self, name: &Name) {
        self.ran_here.remove(name);
    }
}

impl Node {
    pub(super) fn is_wary(&self) -> bool {
        self.host.now() < self.recall.wary_until
    }

    /// The store may have gone back in time.
    pub(super) fn become_wary(&mut self) {
        if !self.is_wary() {
            self.rechecks.soon();
        }
        self.recall.wary_until = self.host.now() + self.settings.poll_interval() * WARY_POLLS;
    }

    /// Compares what has been read of a job with what the node knew of it before.
    pub(super) fn check_against_memory(&mut self, name: &Name, read: &Known) {
        if self.store.is_local() {
            return;
        }
        let held = self.slots.get(name).and_then(|slot| slot.shared_record());
        let Some(remembered) = self.recall.memory.take(name).or(held) else {
            return;
        };
        let ran_here = self.recall.ran_here.contains(name);
        if let Known::Record(_, record) = read {
            if record.created() == remembered.created() {
                // The slot forgets its token while the record is absent.
                let slot = self.slot(name);
                slot.token = slot.token.map(|seen| seen.max(remembered.token()));
            }
            self.repeat_lost_endings(name, record);
        }
        match read {
            Known::Record(_, record) if record.is_behind(&remembered) => {
                // Its runs that are restored have been started.
                let slot = self.slot(name);
                slot.token = slot.token.max(Some(remembered.token()));
                self.mend(name, remembered);
            }
            Known::Record(_, record) if ran_here && record.is_made_anew(&remembered) => {
                self.mend(name, remembered);
            }
            // The record is mended once it is back, or has been made again.
            Known::Absent(None) => {
                if self.cannot_have_been_removed(&remembered) {
                    if self.declarations.contains_key(name) {
                        self.recall.on_declared_run(name);
                    }
                    self.on_lost_writes(|| Loss::Job { job: name.clone() });
                }
                self.recall.memory.keep(name, remembered);
            }
            Known::Absent(Some(_)) if remembered.is_deleted() => {
                self.recall.memory.keep(name, remembered);
            }
            // Until the clock has moved on, a successor could not be told from it.
            Known::Absent(Some(_)) if remembered.created() < self.now() => {
                let removed = remembered.after_removal(self.now());
                self.recall.memory.keep(name, removed.into());
            }
            _ => {}
        }
    }

    /// Whether a record that has gone with no tombstone had a run too lately for that.
    fn cannot_have_been_removed(&self, remembered: &Record) -> bool {
        let session = self.session.as_ref();
        let session = session.filter(|ours| !ours.lease.held().is_lost());
        let is_here = |run: &Entry| session.is_some_and(|ours| run.session() == Some(ours.id));
        // A token is the time of its claim, unless the clock has stepped.
        let lately = earlier(self.now(), LATELY).as_microsecond()..=self.now().as_microsecond();
        remembered.running().any(is_here)
            || (lately.contains(&(remembered.token() as i64)) && !self.polls.has_seen_step())
    }

    /// Ends the runs again that have ended here, and that the store has as running once more.
    /// The count of writes need not show that, since others may have written meanwhile.
    fn repeat_lost_endings(&mut self, name: &Name, record: &Record) {
        for run in record.running() {
            let (Some(session), Some(token)) = (run.session(), run.token()) else {
                continue;
            };
            let is_ours = self.session.as_ref().is_some_and(|ours| ours.id == session)
                || self.old_sessions.contains(&session);
            let slot = self.slot(name);
            if is_ours
                && slot.token.is_none_or(|seen| token <= seen)
                && !slot.accounts_for(token)
                && let Some(ending) = self.recall.memory.ending_of(name, run)
            {
                self.slot(name).push(Event::Finish(ending));
                self.on_lost_writes(|| Loss::Outcome { job: name.clone() });
            }
        }
    }

    fn mend(&mut self, name: &Name, remembered: Arc<Record>) {
        (self.slot(name).events).insert(0, Event::Restore(remembered));
        self.on_lost_writes(|| Loss::LatestState { job: name.clone() });
    }

    pub(super) fn on_lost_writes(&mut self, missing: impl FnOnce() -> Loss) {
        self.become_wary();
        let now = self.host.now();
        if now < self.recall.noted_until {
            return;
        }
        self.recall.noted_until = now + self.settings.lease;
        let loss = LostWrites {
            node: self.settings.node.to_string(),
            noticed: self.now(),
            missing: missing(),
        };
        tracing::error!("{}", loss.cause());
        self.recall.unsent = Some(loss);
    }

    pub(super) fn send_lost_writes(&mut self, now: Moment) {
        let is_free = !self.recall.in_flight && now >= self.writes.until;
        let Some(loss) = self.recall.unsent.take_if(|_| is_free) else {
            return;
        };
        self.recall.in_flight = true;
        let store = self.store.clone();
        self.request(async move {
            let noted = lost_writes::note(&store, &loss).await;
            Reply::Noted(Box::new(loss), noted)
        });
    }

    pub(super) fn on_noted(&mut self, loss: LostWrites, noted: Result<()>) {
        self.recall.in_flight = false;
        if self.after_write(noted).is_none() {
            self.recall.unsent.get_or_insert(loss);
        }
    }
}
