use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;

use crate::host::{Host, Moment};
use crate::locked;

/// The time that one lease has left.
pub(crate) struct Term {
    host: Host,
    margin: Duration,
    /// The clock is read under this lock, so a lease once seen lost stays lost.
    deadlines: Mutex<Deadlines>,
    changed: Notify,
    /// Why the latest renewal did not extend it.
    fault: Mutex<Option<Arc<str>>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Deadlines {
    lost: Moment,
    expires: Moment,
    /// They are the end that the lock's settings give it, so no renewal follows.
    is_last: bool,
}

impl Deadlines {
    /// Half the margin is the holder's time to stop. The other half covers
    /// the clocks' drift, and the lag of whatever does the stopping.
    fn before(end: Moment, margin: Duration, is_last: bool) -> Self {
        Self {
            lost: end.saturating_sub(margin),
            expires: end.saturating_sub(margin / 2),
            is_last,
        }
    }
}

impl Term {
    /// `end` counts from before the request: a slow reply must shorten a lease, never stretch it.
    pub(crate) fn new(host: Host, end: Moment, margin: Duration, is_last: bool) -> Arc<Self> {
        #[cfg(test)]
        let end = crate::simulation::local_deadline(end);
        Arc::new(Self {
            host,
            margin,
            deadlines: Mutex::new(Deadlines::before(end, margin, is_last)),
            changed: Notify::new(),
            fault: Mutex::new(None),
        })
    }

    fn time_to(&self, deadline: fn(&Deadlines) -> Moment) -> Duration {
        let deadlines = locked(&self.deadlines);
        deadline(&deadlines).saturating_sub(self.host.now())
    }

    pub(crate) fn lost_in(&self) -> Duration {
        self.time_to(|deadlines| deadlines.lost)
    }

    pub(crate) fn expires_in(&self) -> Duration {
        self.time_to(|deadlines| deadlines.expires)
    }

    pub(crate) fn deadlines(&self) -> Deadlines {
        *locked(&self.deadlines)
    }

    /// Whether it is lost at the end that the lock's settings give it.
    pub(crate) fn has_run_its_course(&self) -> bool {
        self.lost_in().is_zero() && self.is_last()
    }

    pub(crate) fn is_last(&self) -> bool {
        self.deadlines().is_last
    }

    pub(crate) fn fault(&self) -> Option<Arc<str>> {
        locked(&self.fault).clone()
    }

    pub(crate) async fn lost(&self) {
        loop {
            let changed = self.changed.notified();
            let lost = locked(&self.deadlines).lost;
            if self.lost_in().is_zero() {
                return;
            }
            tokio::select! {
                biased;
                () = changed => {}
                () = self.host.sleep_until(lost) => {}
            }
        }
    }

    pub(crate) async fn changed_from(&self, seen: &mut Deadlines) {
        loop {
            let changed = self.changed.notified();
            let deadlines = self.deadlines();
            if std::mem::replace(seen, deadlines) != deadlines {
                return;
            }
            changed.await;
        }
    }

    /// Takes a renewal into account, unless it has come too late.
    pub(super) fn extend(&self, end: Moment, is_last: bool) {
        #[cfg(test)]
        let end = crate::simulation::local_deadline(end);
        self.set(|_| Deadlines::before(end, self.margin, is_last));
        self.note_fault(None);
    }

    /// What happens once it is lost is no cause of that.
    pub(super) fn note_fault(&self, fault: Option<&Arc<str>>) {
        let mut noted = locked(&self.fault);
        if noted.is_none() || !self.lost_in().is_zero() {
            *noted = fault.cloned();
        }
    }

    /// Tells the holder to stop now.
    pub(crate) fn cut_short(&self) {
        self.set(|now| Deadlines::before(now + self.margin, self.margin, false));
    }

    fn set(&self, new: impl FnOnce(Moment) -> Deadlines) {
        let mut deadlines = locked(&self.deadlines);
        let now = self.host.now();
        if now < deadlines.lost {
            *deadlines = new(now);
            drop(deadlines);
            self.changed.notify_waiters();
        }
    }
}
