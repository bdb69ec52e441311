//! Stands in line for the locks that pending runs wait for, so that those hold no worker meanwhile.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::sync::oneshot;

use super::calls::{Calls, Reply};
use super::locking::Awaited;
use super::waits::Answer;
use crate::host::Moment;
use crate::job::Event;
use crate::lock::Lock;
use crate::{ErrorKind, JobLock, Lease, Name};

/// A lock that it has been granted goes to a run within two polls, or is given back.
pub(super) struct LockLines {
    poll_interval: Duration,
    /// The sequence of the run that each waits for. Dropping the sender leaves the line.
    waiting: BTreeMap<Name, (i64, oneshot::Sender<()>)>,
    /// Each with the moment at which it is given back, if no run has taken it.
    granted: BTreeMap<Name, (Moment, Awaited)>,
    ends: VecDeque<(Moment, Name)>,
}

impl LockLines {
    pub(super) fn new(poll_interval: Duration) -> Self {
        Self {
            poll_interval,
            waiting: BTreeMap::new(),
            granted: BTreeMap::new(),
            ends: VecDeque::new(),
        }
    }

    /// Stands in line for the run with this sequence, or for none of the job's.
    pub(super) fn set(
        &mut self,
        name: &Name,
        sequence: Option<i64>,
        lock: impl FnOnce() -> Option<(JobLock, Lock)>,
        calls: &mut Calls,
    ) {
        let Some(sequence) = sequence else {
            self.waiting.remove(name);
            return;
        };
        if self.waits_for(name, sequence) {
            return;
        }
        let (stay, left) = oneshot::channel();
        self.waiting.insert(name.clone(), (sequence, stay));
        let (name, lock, pause) = (name.clone(), lock(), self.poll_interval);
        calls.spawn(|_| async move {
            let granted = async {
                let (settings, lock) = lock?;
                Some((settings, acquire(&lock, pause).await?))
            };
            tokio::select! {
                biased;
                _ = left => Reply::Nothing,
                granted = granted => Reply::Wait(Answer::Lock(name, sequence, granted.map(Box::new))),
            }
        });
    }

    fn waits_for(&self, name: &str, sequence: i64) -> bool {
        (self.waiting.get(name)).is_some_and(|waiting| waiting.0 == sequence)
    }

    /// Gives the event that lets the run start. With no lock, it finds out for itself what is wrong.
    pub(super) fn on_answer(
        &mut self,
        name: &Name,
        sequence: i64,
        granted: Option<Awaited>,
        now: Moment,
    ) -> Option<Event> {
        if !self.waits_for(name, sequence) {
            return None;
        }
        self.waiting.remove(name);
        if let Some(granted) = granted {
            let end = now + self.poll_interval * 2;
            self.granted.insert(name.clone(), (end, granted));
            self.ends.push_back((end, name.clone()));
        }
        Some(Event::LockFree { sequence })
    }

    pub(super) fn has_grants(&self) -> bool {
        !self.granted.is_empty()
    }

    pub(super) fn take(&mut self, name: &str) -> Option<Awaited> {
        Some(self.granted.remove(name)?.1)
    }

    pub(super) fn next_wake(&self) -> Option<Moment> {
        Some(self.ends.front()?.0)
    }

    /// A run that lacks a worker or its lane's permit must not keep others from the lock.
    pub(super) fn give_back(&mut self, now: Moment) {
        while let Some((end, name)) = self.ends.pop_front_if(|first| first.0 <= now) {
            if (self.granted.get(&name)).is_some_and(|granted| granted.0 == end) {
                self.granted.remove(&name);
            }
        }
    }
}

async fn acquire(lock: &Lock, pause: Duration) -> Option<Lease> {
    loop {
        match lock.acquire().await {
            Err(error) if error.kind() == ErrorKind::Unavailable => tokio::time::sleep(pause).await,
            answer => return answer.ok(),
        }
    }
}
