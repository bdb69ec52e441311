//! Stands in line for the locks that pending runs wait for, so that those hold no worker meanwhile.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::sync::oneshot;

use super::request::Reply;
use super::slot::Slot;
use super::{Name, Node};
use crate::ErrorKind;
use crate::host::Moment;
use crate::job::Event;
use crate::lock::Lock;
use crate::node::locking::Awaited;

#[derive(Default)]
pub(super) struct LockLines {
    /// The sequence of the run that each waits for. Dropping the sender leaves the line.
    waiting: BTreeMap<Name, (i64, oneshot::Sender<()>)>,
    /// Each with the moment at which it is given back, if no run has taken it.
    granted: BTreeMap<Name, (Moment, Awaited)>,
    ends: VecDeque<(Moment, Name)>,
}

impl LockLines {
    pub(super) fn take(&mut self, name: &Name) -> Option<Awaited> {
        Some(self.granted.remove(name)?.1)
    }

    pub(super) fn next_end(&self) -> Option<Moment> {
        Some(self.ends.front()?.0)
    }

    /// A run that lacks a worker or a place in its lane must not keep others from the lock.
    pub(super) fn give_back(&mut self, now: Moment) {
        while let Some((end, name)) = self.ends.pop_front_if(|first| first.0 <= now) {
            if self
                .granted
                .get(&name)
                .is_some_and(|granted| granted.0 == end)
            {
                self.granted.remove(&name);
            }
        }
    }
}

impl Node {
    /// Joins or leaves the line, as the record now asks.
    pub(super) fn stand_in_line(&mut self, name: &Name, slot: &Slot) {
        let is_ours = |record: &&_| {
            self.can_run(record) && self.is_first_in_line(slot, record) && self.is_current(record)
        };
        let wanted = (slot.record().zip(self.me())).and_then(|(record, me)| {
            let run = record.awaiting_lock(me)?;
            is_ours(&record).then_some((record, run.sequence))
        });
        let Some((record, sequence)) = wanted else {
            self.lock_lines.waiting.remove(name);
            return;
        };
        if (self.lock_lines.waiting.get(name)).is_some_and(|waiting| waiting.0 == sequence) {
            return;
        }
        let (place, left) = oneshot::channel();
        self.lock_lines
            .waiting
            .insert(name.clone(), (sequence, place));
        let lock = self.runner.lock_of(record, self.declarations.get(name));
        let (name, pause) = (name.clone(), self.settings.poll_interval());
        self.request(async move {
            let granted = async {
                let (settings, lock) = lock?;
                Some((settings, acquire(&lock, pause).await?))
            };
            tokio::select! {
                biased;
                _ = left => Reply::Nothing,
                granted = granted => Reply::Granted(name, sequence, granted.map(Box::new)),
            }
        });
    }

    /// With no lock, the run finds out for itself what is wrong.
    pub(super) fn on_grant(&mut self, name: Name, sequence: i64, granted: Option<Awaited>) {
        let lines = &mut self.lock_lines;
        if (lines.waiting.get(&name)).is_none_or(|waiting| waiting.0 != sequence) {
            return;
        }
        lines.waiting.remove(&name);
        if let Some(granted) = granted {
            let end = self.host.now() + self.settings.poll_interval() * 2;
            lines.granted.insert(name.clone(), (end, granted));
            lines.ends.push_back((end, name.clone()));
        }
        self.push(&name, Event::LockFree { sequence });
    }
}

async fn acquire(lock: &Lock, pause: Duration) -> Option<crate::Lease> {
    loop {
        match lock.acquire().await {
            Err(error) if error.kind() == ErrorKind::Unavailable => tokio::time::sleep(pause).await,
            answer => return answer.ok(),
        }
    }
}
