use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::attempt::Attempt;
use super::{Held, Loan, Plan, name};
use crate::host::Moment;
use crate::store::watchdog::{Term, Ticket};
use crate::store::{Ask, Claim, Grant, SLOT};
use crate::{Result, Store};

/// Well within what a worker waits for its session to open.
const TAKE_OVER_TIMEOUT: Duration = Duration::from_secs(2);

/// A lock that is held, and renewed until this is released or dropped.
///
/// Dropping it, in a panic too, releases the lock in the background. Prefer
/// [`release`](Self::release) before the process exits, or the lock may stay
/// taken until its ttl is over.
#[must_use = "the lock is released when the lease is dropped"]
pub struct Lease {
    store: Store,
    /// `None` once a release has been answered.
    claim: Option<Claim>,
    plan: Plan,
    /// When the lock was asked for.
    born: Moment,
    term: Arc<Term>,
    held: Held,
    ticket: Option<Ticket>,
    /// Another process works under it, so dropping it releases nothing.
    is_lent: bool,
}

impl Lease {
    /// Asks once for the lock that the store knows as `name`.
    pub(crate) async fn try_acquire(
        store: &Store,
        name: Arc<str>,
        plan: Plan,
        mark: Option<i64>,
    ) -> Result<Result<Self, Grant>> {
        let mut attempt = Attempt::new(store, vec![name], name::new_owner(store), plan);
        match mark {
            Some(mark) => attempt.ask_with_mark(mark).await,
            None => attempt.ask(Ask::default()).await,
        }
    }

    /// For a grant that was asked for at `sent`.
    pub(super) fn new(store: &Store, claim: Claim, plan: Plan, token: u64, sent: Moment) -> Self {
        let plan = plan.granted_at(store.host().now() - sent);
        let is_last = plan.is_last(Duration::ZERO, claim.ttl);
        let term = Term::new(store.host(), sent + claim.ttl, plan.margin(), is_last);
        Self {
            ticket: store
                .watchdog()
                .watch((&claim, plan), (&term, store.pulse()), sent),
            store: store.clone(),
            claim: Some(claim),
            plan,
            born: sent,
            held: Held::new(token, term.clone()),
            term,
            is_lent: false,
        }
    }

    /// The fencing token: higher than that of every earlier holder of the lock.
    /// A resource that refuses lower tokens is safe from a holder that was paused:
    /// see [`Held::token`].
    pub fn token(&self) -> u64 {
        self.held.token()
    }

    /// Resolves when the holder must stop: shortly before the lock can pass to
    /// another, or as soon as a renewal finds that it has.
    pub async fn lost(&self) {
        self.held.lost().await;
    }

    /// Whether the holder must stop. Once true, it stays true.
    #[must_use]
    pub fn is_lost(&self) -> bool {
        self.held.is_lost()
    }

    /// A view that other tasks can clone and watch. It reads as lost once the lease is released.
    pub fn held(&self) -> &Held {
        &self.held
    }

    /// Gives the lock up, unless it is another's by now. With
    /// [`at_least`](super::Lock::at_least) it stays taken for the rest of that.
    ///
    /// If this fails, it is tried again in the background for a minute, and
    /// the lock expires in any case.
    pub async fn release(mut self) -> Result<()> {
        self.is_lent = false;
        let claim = self.end();
        let release = self.store.locks().release(claim.as_slice());
        self.store.call(release).await?;
        self.claim = None;
        self.store.watchdog().lines.wake(claim.as_slice());
        Ok(())
    }

    /// Which of its lock's places it has.
    pub(crate) fn place(&self) -> u32 {
        let number = |claim: &Claim| claim.name.split_once(SLOT)?.1.parse().ok();
        self.claim.as_ref().and_then(number).unwrap_or(0)
    }

    /// Has the lock stay taken for this long from now, though it is released.
    pub(crate) fn keep_for(&mut self, time: Duration) {
        let age = self.store.host().now().saturating_sub(self.born);
        self.plan = self.plan.between(age + time, None);
    }

    /// For work that never began: a release frees the lock at once.
    pub(crate) fn waive_at_least(&mut self) {
        self.plan = self.plan.between(Duration::ZERO, None);
    }

    pub(crate) fn set_lent(&mut self, is_lent: bool) {
        self.is_lent = is_lent;
    }

    /// What another process needs to keep the lock.
    pub(crate) fn loan(&self) -> Loan {
        let claim = self
            .claim
            .as_ref()
            .expect("only a release, which consumes the lease, takes it");
        let age = self.store.host().now().saturating_sub(self.born);
        Loan::new(
            self.store.layout(),
            claim,
            self.token(),
            self.plan.after(age),
        )
    }

    /// Renews the lock of a `loan` here from now on. The lease is lent. It is lost if the lock has passed on,
    /// or if its store does not answer, which must not cost the worker its other runs.
    pub(crate) async fn take_over(store: &Store, loan: &Loan, now: Timestamp) -> Result<Self> {
        let (store, plan) = (store.in_layout(loan.layout)?, loan.plan_at(now));
        let (claim, sent) = (loan.claim(plan.ttl_at(Duration::ZERO)), store.host().now());
        let is_held = !claim.ttl.is_zero() && {
            let renew = store.locks().renew(std::slice::from_ref(&claim));
            store
                .impatient(TAKE_OVER_TIMEOUT)
                .call(renew)
                .await
                .is_ok_and(|renewed| renewed == [true])
        };
        let mut lease = Self::new(&store, claim, plan, loan.token(), sent);
        lease.is_lent = true;
        if !is_held {
            lease.term.cut_short();
        }
        Ok(lease)
    }

    /// Stops renewing, and returns what to release.
    fn end(&mut self) -> Option<Claim> {
        self.term.cut_short();
        if let Some(ticket) = self.ticket.take() {
            self.store.watchdog().forget(ticket);
        }
        // Outside its runtime, a paused clock reads as the real one, which is behind.
        let age = self.store.host().now().saturating_sub(self.born);
        let ttl = self.plan.hold_at(age);
        self.claim.clone().map(|claim| Claim { ttl, ..claim })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(claim) = self.end().filter(|_| !self.is_lent) {
            self.store.watchdog().release(claim);
        }
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease")
            .field("name", &self.claim.as_ref().map(|claim| &claim.name))
            .field("held", &self.held)
            .finish_non_exhaustive()
    }
}
