//! Reads the records that a node needs, a batch at a time.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::calls::{Calls, Reply};
use super::jobs::Jobs;
use super::roster::Roster;
use super::slot::{Known, Slot};
use super::store_clock::{Now, Sample};
use super::witness::Witness;
use crate::host::Moment;
use crate::job::{Event, Spec, task};
use crate::store::codec::{self, Fault};
use crate::store::{Kind, Select, Stored};
use crate::{Client, Loss, Name, Result, Store};

const BATCH: usize = 1000;
/// After this many refused writes in a row, about five seconds, a locked record is logged.
const LONG_HELD_UP: u8 = 18;
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(super) type Loaded = (Sample, Vec<Stored>);

/// One load is on its way at a time.
pub(super) struct Loader {
    is_loading: bool,
    /// With no polls to show the clock of the memory store, an empty load does.
    next_clock_check: Option<Moment>,
}

impl Loader {
    pub(super) fn new(is_private: bool) -> Self {
        Self {
            is_loading: false,
            next_clock_check: is_private.then_some(Moment::ZERO),
        }
    }

    pub(super) fn next_wake(&self, calls: &Calls) -> Option<Moment> {
        (self.next_clock_check).filter(|_| !self.is_loading && !calls.store().host().is_virtual())
    }

    pub(super) fn send(&mut self, calls: &mut Calls, jobs: &mut Jobs, now: Moment) {
        let is_wanted = jobs.has_loads()
            || (self.next_clock_check <= Some(now) && self.next_wake(calls).is_some());
        if is_wanted && !self.is_loading && now >= calls.next_read() {
            self.next_clock_check = self.next_clock_check.and(Some(now + CLOCK_CHECK_INTERVAL));
            self.load(calls, jobs.begin_load(BATCH), Vec::new());
        }
    }

    /// First stores each declaration in the place of its `damaged` record.
    fn load(&mut self, calls: &mut Calls, names: Vec<Name>, damaged: Vec<(Stored, Arc<Spec>)>) {
        async fn load(
            store: Store,
            names: &[Name],
            damaged: &[(Stored, Arc<Spec>)],
        ) -> Result<Loaded> {
            for (stored, declared) in damaged {
                Client::new(store.clone()).repair(stored, declared).await?;
            }
            let load = || {
                Sample::of(
                    store.host(),
                    store.call(store.jobs().load(Kind::Job, Select::Names(names))),
                )
            };
            // A task whose cancel has been committed must not start. If another node takes
            // that in between the two readings, the claim meets a new version.
            let client = Client::new(store.clone());
            let inbox = client.try_to_take_in(names.iter().filter(|name| task::is_task(name)));
            match futures_util::future::join(load(), inbox).await {
                (Ok(_), true) => load().await,
                (loaded, _) => loaded,
            }
        }

        self.is_loading = true;
        calls.spawn(|store| async move {
            let loaded = load(store, &names, &damaged).await;
            Reply::Load(names, loaded)
        });
    }

    pub(super) fn on_failure(&mut self, names: Vec<Name>, jobs: &mut Jobs) {
        self.is_loading = false;
        jobs.retry_load(names);
    }

    /// What the store holds of each job. Damaged ones that the node declares are stored anew and read again.
    pub(super) fn on_answer(
        &mut self,
        (names, stored): (Vec<Name>, Vec<Stored>),
        (roster, jobs, witness): (&Roster, &mut Jobs, &mut Witness),
        calls: &mut Calls,
        now: Now,
    ) -> Vec<(Name, Known)> {
        self.is_loading = false;
        let stored: FxHashMap<&str, &Stored> = stored.iter().map(|one| (&*one.name, one)).collect();
        let (mut read, mut damaged) = (Vec::new(), Vec::new());
        for name in names {
            let (stored, slot) = (stored.get(&*name).copied(), jobs.slot(&name));
            let ours = roster.declaration(&name).map(|ours| &ours.spec);
            let mut tell_of_damage = || {
                witness.on_loss(now, || Loss::Part {
                    job: task::label(&name).into(),
                })
            };
            let known = match stored.filter(|stored| !stored.is_tombstone()) {
                None => Known::Absent(stored.map(|tombstone| tombstone.version)),
                Some(stored) => match (codec::record(stored, ours), ours) {
                    (Ok(record), _) => Known::Record(stored.version, record.into()),
                    (Err(_), Some(ours)) if codec::fault(stored) == Some(Fault::Damaged) => {
                        tell_of_damage();
                        damaged.push((stored.clone(), ours.clone()));
                        continue;
                    }
                    (Err(error), _) => {
                        if !slot.is_unreadable() {
                            tracing::error!("{error}");
                            // No trouble is worked out from an unreadable record, so only this reports it.
                            if codec::fault(stored) != Some(Fault::Newer) {
                                tell_of_damage();
                            }
                        }
                        slot.callers.refuse_receipts(&error);
                        Known::Unreadable(stored.version)
                    }
                },
            };
            if slot.version() != known.version() {
                // Whoever wrote it since has seen the clock's step too, or will.
                (slot.events).retain(|event| !matches!(event, Event::ClockStep(_)));
                slot.refusals = 0;
            }
            read.push((name, known));
        }
        if !damaged.is_empty() {
            let names = damaged.iter().map(|(stored, _)| stored.name.clone());
            self.load(calls, names.collect(), damaged);
        }
        read
    }
}

/// How long to leave a record that another transaction has: mostly a commit
/// that is about to end, but it may be one that somebody has left open.
pub(super) fn pause_for(name: &str, slot: &Slot) -> Option<Duration> {
    if slot.refusals == LONG_HELD_UP {
        tracing::warn!(
            job = task::label(name),
            "another transaction keeps its record locked"
        );
    }
    (slot.is_held_up()).then(|| Duration::from_millis(1 << slot.refusals.min(LONG_HELD_UP)))
}
