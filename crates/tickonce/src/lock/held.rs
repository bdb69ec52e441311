use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;

use crate::host::{Host, Moment};
use crate::locked;

/// A holder is told to stop a fifth of the ttl early, but no earlier than this.
const LONGEST_MARGIN: Duration = Duration::from_secs(6);

/// A view of a lease: its fencing token, and how long it can still be trusted.
///
/// It keeps time on this machine, from before the last renewal was sent, on a
/// clock that includes suspend. It does not keep the lease alive.
#[derive(Clone)]
pub struct Held {
    shared: Arc<Shared>,
    seen: Term,
}

struct Shared {
    token: u64,
    host: Host,
    /// The clock is read under this lock, so a lease once seen lost stays lost.
    term: Mutex<Term>,
    changed: Notify,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Term {
    lost: Moment,
    expires: Moment,
}

impl Term {
    /// Half the margin is the holder's time to stop. The other half covers
    /// the clocks' drift, and the lag of whatever does the stopping.
    fn new(sent: Moment, ttl: Duration) -> Self {
        let margin = (ttl / 5).min(LONGEST_MARGIN);
        Self {
            lost: sent + ttl - margin,
            expires: sent + ttl - margin / 2,
        }
    }
}

impl Held {
    /// `sent` is from before the request: a slow reply must shorten the lease, never stretch it.
    pub(super) fn new(host: Host, token: u64, sent: Moment, ttl: Duration) -> Self {
        let term = Term::new(sent, ttl);
        let shared = Shared {
            token,
            host,
            term: Mutex::new(term),
            changed: Notify::new(),
        };
        Self {
            shared: Arc::new(shared),
            seen: term,
        }
    }

    /// Higher than that of every earlier holder of the lock.
    pub fn token(&self) -> u64 {
        self.shared.token
    }

    /// Whether the holder must stop. Once true, it stays true.
    pub fn is_lost(&self) -> bool {
        self.lost_in().is_zero()
    }

    /// How long until the holder must begin to stop, unless the lease is renewed.
    pub fn lost_in(&self) -> Duration {
        let term = locked(&self.shared.term);
        term.lost.saturating_sub(self.shared.host.now())
    }

    /// How long until all work must have ended, unless the lease is renewed.
    /// That is a little before another can take the lock.
    pub fn expires_in(&self) -> Duration {
        let term = locked(&self.shared.term);
        term.expires.saturating_sub(self.shared.host.now())
    }

    /// Resolves when the holder must stop, whether or not the store can be reached.
    pub async fn lost(&self) {
        loop {
            let changed = self.shared.changed.notified();
            let lost = locked(&self.shared.term).lost;
            if self.is_lost() {
                return;
            }
            tokio::select! {
                () = changed => {}
                () = self.shared.host.sleep_until(lost) => {}
            }
        }
    }

    /// Resolves when the deadlines have moved since this last resolved: after
    /// a renewal, or when the lease was cut short.
    pub async fn changed(&mut self) {
        loop {
            let changed = self.shared.changed.notified();
            let term = *locked(&self.shared.term);
            if term != self.seen {
                self.seen = term;
                return;
            }
            changed.await;
        }
    }

    /// Takes a renewal into account, unless it has come too late.
    pub(super) fn extend(&self, sent: Moment, ttl: Duration) {
        self.edit(|_, _| Term::new(sent, ttl));
    }

    /// Tells the holder to stop now.
    pub(super) fn cut_short(&self) {
        self.edit(|term, now| Term {
            lost: now,
            expires: now + (term.expires - term.lost),
        });
    }

    fn edit(&self, edit: impl FnOnce(Term, Moment) -> Term) {
        let mut term = locked(&self.shared.term);
        let now = self.shared.host.now();
        if now < term.lost {
            *term = edit(*term, now);
            drop(term);
            self.shared.changed.notify_waiters();
        }
    }
}

impl fmt::Debug for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Held")
            .field("token", &self.token())
            .field("lost_in", &self.lost_in())
            .finish()
    }
}
