//! Remembers what the store has acknowledged, notices when that is lost, has it restored, and reports the loss.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::calls::{Calls, Reply};
use super::membership::{Membership, Traces};
use super::memory::Memory;
use super::settings::Settings;
use super::slot::{Known, Slot};
use super::store_clock::Now;
use crate::cluster::lost_writes::{self, LostWrites};
use crate::host::Moment;
use crate::job::{Ending, Entry, Event, Record, earlier, task};
use crate::{Loss, Name};

/// For how many polls a node claims nothing, so that the others can restore what only they remember.
const WARY_POLLS: u32 = 3;
/// A job that was removed so short a time ago would still have its tombstone.
pub(super) const LATELY: Duration = Duration::from_secs(120);

/// What a record that has been read is compared with.
pub(super) struct Evidence<'a> {
    pub(super) membership: &'a Membership,
    pub(super) is_declared: bool,
    pub(super) has_clock_stepped: bool,
    /// Within `LATELY`. A step ahead ends every tombstone at once.
    pub(super) has_clock_just_stepped: bool,
    pub(super) now: Now,
}

pub(super) struct Witness {
    settings: Settings,
    /// `None` for the memory store, which loses nothing.
    memory: Option<Memory>,
    /// The declared jobs that have run here. Unlike an added one, none of these expires or can be removed.
    /// Also the added ones whose records the store has lost.
    ran_here: FxHashSet<Name>,
    /// The node claims no run before this.
    wary_until: Moment,
    has_become_wary: bool,
    /// Losses that are found before this are part of the one that was noted.
    noted_until: Moment,
    unsent: Option<LostWrites>,
    is_sending: bool,
}

impl Witness {
    pub(super) fn new(settings: Settings, is_private: bool) -> Self {
        Self {
            settings,
            memory: (!is_private).then(Memory::default),
            ran_here: FxHashSet::default(),
            wary_until: Moment::ZERO,
            has_become_wary: false,
            noted_until: Moment::ZERO,
            unsent: None,
            is_sending: false,
        }
    }

    pub(super) fn on_declared_run(&mut self, name: &Name) {
        if self.memory.is_some() && !self.ran_here.contains(name) {
            self.ran_here.insert(name.clone());
        }
    }

    pub(super) fn on_undeclared(&mut self, name: &str) {
        self.ran_here.remove(name);
    }

    pub(super) fn on_ending(&mut self, name: &Name, ending: &Ending) {
        (self.memory.iter_mut()).for_each(|memory| memory.keep_ending(name, ending));
    }

    /// For a record that the node no longer holds.
    pub(super) fn remember(&mut self, name: &Name, record: Arc<Record>, now: Moment) {
        if let Some(memory) = &mut self.memory {
            memory.keep(name, record, now);
        }
    }

    pub(super) fn remembers(&self, name: &Name) -> bool {
        self.memory.as_ref().is_some_and(|memory| memory.has(name))
    }

    pub(super) fn wary_until(&self, now: Moment) -> Option<Moment> {
        (now < self.wary_until).then_some(self.wary_until)
    }

    pub(super) fn is_wary(&self, now: Moment) -> bool {
        self.wary_until(now).is_some()
    }

    /// The store may have gone back in time.
    pub(super) fn become_wary(&mut self, now: Moment) {
        self.has_become_wary |= !self.is_wary(now);
        self.wary_until = now + self.settings.poll_interval() * WARY_POLLS;
    }

    /// `clock_has_stepped` within a lease: until a session has been renewed again, its expiry is by the clock as it was.
    pub(super) fn on_traces(&mut self, traces: Traces, clock_has_stepped: bool, now: Now) {
        match traces {
            Traces::ManifestLost => self.on_loss(now, || Loss::Node),
            Traces::RenewalLost if !clock_has_stepped => self.become_wary(now.moment),
            Traces::RenewalLost | Traces::Whole => {}
        }
    }

    /// Whether it has become wary since the last call.
    pub(super) fn take_suspicion(&mut self) -> bool {
        std::mem::take(&mut self.has_become_wary)
    }

    /// Compares what has been `read` of a job with what the node knew, and gives the slot the events that restore it.
    pub(super) fn check(
        &mut self,
        name: &Name,
        slot: &mut Slot,
        read: &Known,
        evidence: &Evidence,
    ) {
        let Some(memory) = &mut self.memory else {
            return;
        };
        let Some(remembered) = memory.take(name).or_else(|| slot.record().cloned()) else {
            return;
        };
        let now = evidence.now;
        match read {
            Known::Record(_, record) => {
                if record.created() == remembered.created() {
                    // The slot forgets its token while the record is absent.
                    slot.token = slot.token.map(|seen| seen.max(remembered.token()));
                }
                self.repeat_lost_endings(name, slot, record, evidence);
                if record.is_behind(&remembered) {
                    // Its runs that are restored have been started.
                    slot.token = slot.token.max(Some(remembered.token()));
                } else if !(self.ran_here.contains(name) && record.is_made_anew(&remembered)) {
                    return;
                }
                slot.events.insert(0, Event::Restore(remembered));
                self.on_loss(now, || Loss::LatestState {
                    job: task::label(name).into(),
                });
            }
            // The record is restored once it is back, or has been made again.
            Known::Absent(None) => {
                if cannot_have_been_removed(&remembered, evidence) {
                    if evidence.is_declared {
                        self.on_declared_run(name);
                    }
                    self.on_loss(now, || Loss::Job {
                        job: task::label(name).into(),
                    });
                }
                self.remember(name, remembered, now.moment);
            }
            Known::Absent(Some(_)) if remembered.is_deleted() => {
                self.remember(name, remembered, now.moment)
            }
            // Until the clock has moved on, a successor could not be told from it.
            Known::Absent(Some(_)) if remembered.created() < now.time => {
                self.remember(name, remembered.after_removal(now.time).into(), now.moment);
            }
            Known::Absent(Some(_)) | Known::Unreadable(_) => {}
        }
    }

    /// Ends the runs again that have ended here, and that the store has as running once more.
    /// The count of writes need not show that, since others may have written meanwhile.
    fn repeat_lost_endings(
        &mut self,
        name: &Name,
        slot: &mut Slot,
        record: &Record,
        evidence: &Evidence,
    ) {
        for run in record.running() {
            if let (Some(session), Some(token)) = (run.session(), run.token())
                && evidence.membership.is_own(session)
                && slot.token.is_none_or(|seen| token <= seen)
                && !slot.accounts_for(token)
                && let Some(ending) = self
                    .memory
                    .as_ref()
                    .and_then(|memory| memory.ending_of(name, run))
            {
                slot.push(Event::Finish(ending));
                self.on_loss(evidence.now, || Loss::Outcome {
                    job: task::label(name).into(),
                });
            }
        }
    }

    pub(super) fn on_loss(&mut self, now: Now, missing: impl FnOnce() -> Loss) {
        self.become_wary(now.moment);
        if now.moment < self.noted_until {
            return;
        }
        self.noted_until = now.moment + self.settings.lease;
        let loss = LostWrites {
            node: self.settings.node.to_string(),
            noticed: now.time,
            missing: missing(),
        };
        tracing::error!("{}", loss.cause());
        self.unsent = Some(loss);
    }

    pub(super) fn send(&mut self, calls: &mut Calls, now: Moment) {
        if let Some(loss) = (self.unsent).take_if(|_| !self.is_sending && now >= calls.next_write())
        {
            self.is_sending = true;
            calls.spawn(|store| async move {
                let noted = lost_writes::note(&store, &loss).await;
                Reply::Loss(Box::new(loss), noted)
            });
        }
    }

    pub(super) fn on_sent(&mut self, loss: LostWrites, is_stored: bool) {
        self.is_sending = false;
        if !is_stored {
            self.unsent.get_or_insert(loss);
        }
    }
}

/// Whether a record that has gone with no tombstone had a run too lately for that.
fn cannot_have_been_removed(remembered: &Record, evidence: &Evidence) -> bool {
    let is_here = |run: &Entry| {
        (run.session()).is_some_and(|id| evidence.membership.live_lease(id).is_some())
    };
    // A token is the time of its claim, unless the clock has stepped.
    let now = evidence.now.time;
    let lately = earlier(now, LATELY).as_microsecond()..=now.as_microsecond();
    (remembered.running().any(is_here) && !evidence.has_clock_just_stepped)
        || (lately.contains(&(remembered.token() as i64)) && !evidence.has_clock_stepped)
}
