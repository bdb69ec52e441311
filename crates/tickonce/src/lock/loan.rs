//! Locks that another process holds through the HTTP API.
//!
//! No node remembers one, and none renews it unasked. Its holder has the [`Loan`], and can bring that to any node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Layout, Lock, Plan, name};
use crate::store::{Claim, LANE_PLACES, LIMITS};
use crate::{Client, JobLock, Result, Store};

/// All that it takes to renew or release a lock. Its holder must not be able to change it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Loan {
    pub(super) layout: Layout,
    name: Arc<str>,
    owner: Arc<str>,
    token: u64,
    plan: Plan,
    /// From when the plan counts, by the clock of the store of jobs, if that matters.
    since: Option<Timestamp>,
}

/// Each counts from when the request arrived.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LoanTimes {
    /// `None` once it has reached `at_most`.
    pub renew_in: Option<Duration>,
    /// As [`Held::lost_in`](super::Held::lost_in).
    pub stop_in: Duration,
    /// As [`Held::expires_in`](super::Held::expires_in).
    pub expires_in: Duration,
}

/// One acquisition. Asking again with the same gives the same grant.
#[derive(Clone, Copy, Debug)]
pub struct Borrower<'a> {
    /// No other acquisition has it.
    pub id: u64,
    /// When it first asked, which is its place in line.
    pub since: Timestamp,
    /// What listings show.
    pub holder: &'a str,
}

impl Loan {
    pub(super) fn new(layout: Layout, claim: &Claim, token: u64, plan: Plan) -> Self {
        Self {
            layout,
            name: claim.name.clone(),
            owner: claim.owner.clone(),
            token,
            plan,
            since: None,
        }
    }

    /// The fencing token.
    pub fn token(&self) -> u64 {
        self.token
    }

    pub(crate) fn needs_date(&self) -> bool {
        self.plan.is_bounded()
    }

    pub(crate) fn dated(self, now: Timestamp) -> Self {
        Self {
            since: self.needs_date().then_some(now),
            ..self
        }
    }

    /// Whether it is of a lane or a limit, and so is in the store of jobs.
    pub(crate) fn is_a_place(&self) -> bool {
        self.layout == Layout::Native
            && [LANE_PLACES, LIMITS]
                .iter()
                .any(|family| self.name.starts_with(family))
    }

    pub(super) fn plan_at(&self, now: Timestamp) -> Plan {
        let age = self
            .since
            .and_then(|since| now.duration_since(since).try_into().ok());
        self.plan.after(age.unwrap_or_default())
    }

    pub(super) fn claim(&self, ttl: Duration) -> Claim {
        Claim {
            name: self.name.clone(),
            owner: self.owner.clone(),
            ttl,
        }
    }
}

/// Takes, renews and releases locks for other processes.
#[derive(Clone, Debug)]
pub struct Lender {
    locks: Store,
    clock: Client,
}

impl Lender {
    /// Of the locks in `locks`. All nodes must share the clock of `jobs`.
    pub fn new(jobs: Store, locks: Store) -> Self {
        Self {
            locks,
            clock: Client::new(jobs),
        }
    }

    /// `None` if the lock is busy for all of `wait`.
    pub async fn acquire(
        &self,
        lock: JobLock,
        wait: Duration,
        borrower: Borrower<'_>,
    ) -> Result<Option<(Loan, LoanTimes)>> {
        let (host, owner) = (
            self.locks.host(),
            name::owner_for(borrower.since, borrower.id, borrower.holder),
        );
        let (arrived, lock) = (
            host.now(),
            Lock::new(self.locks.clone(), lock)
                .wait(wait)
                .owned_by(owner),
        );
        let Some(mut lease) = lock.try_acquire().await? else {
            return Ok(None);
        };
        lease.set_lent(true);
        let (waited, held, loan) = (host.now() - arrived, lease.held(), lease.loan());
        let times = LoanTimes {
            renew_in: (!held.ends_at_most())
                .then(|| waited + loan.plan.interval().min(held.lost_in() / 2)),
            stop_in: waited + held.lost_in(),
            expires_in: waited + held.expires_in(),
        };
        drop(lease);
        let now = self.now_for(std::slice::from_ref(&loan)).await?;
        Ok(Some((loan.dated(now), times)))
    }

    /// `None` for each that has passed on. There are up to 1,000.
    pub async fn renew(&self, loans: &[Loan]) -> Result<Vec<Option<LoanTimes>>> {
        let (now, mut renewed) = (self.now_for(loans).await?, vec![None; loans.len()]);
        let plans = Vec::from_iter(loans.iter().map(|loan| loan.plan_at(now)));
        let ttl = |at: usize| plans[at].ttl_at(Duration::ZERO);
        for (layout, batch) in batches(loans, |at| !ttl(at).is_zero()) {
            let store = self.locks.in_layout(layout)?;
            let claims = Vec::from_iter(batch.iter().map(|at| loans[*at].claim(ttl(*at))));
            for (at, is_held) in batch
                .into_iter()
                .zip(store.call(store.locks().renew(&claims)).await?)
            {
                let (plan, ttl) = (plans[at], ttl(at));
                renewed[at] = is_held.then(|| LoanTimes {
                    renew_in: (!plan.is_last(Duration::ZERO, ttl)).then(|| plan.interval()),
                    stop_in: ttl.saturating_sub(plan.margin()),
                    expires_in: ttl.saturating_sub(plan.margin() / 2),
                });
            }
        }
        Ok(renewed)
    }

    /// Those that have passed on are left alone.
    pub async fn release(&self, loans: &[Loan]) -> Result<()> {
        let now = self.now_for(loans).await?;
        let claim = |at: &usize| loans[*at].claim(loans[*at].plan_at(now).hold_at(Duration::ZERO));
        for (layout, batch) in batches(loans, |_| true) {
            let (store, claims) = (
                self.locks.in_layout(layout)?,
                Vec::from_iter(batch.iter().map(claim)),
            );
            store.call(store.locks().release(&claims)).await?;
            store.watchdog().lines.wake(&claims);
        }
        Ok(())
    }

    /// The store is asked only if one of them goes by its clock.
    async fn now_for(&self, loans: &[Loan]) -> Result<Timestamp> {
        match loans.iter().any(Loan::needs_date) {
            true => self.clock.now().await,
            false => Ok(Timestamp::MIN),
        }
    }
}

/// The indices of the `wanted` loans, in batches of one layout that name no lock twice.
fn batches(loans: &[Loan], wanted: impl Fn(usize) -> bool) -> Vec<(Layout, Vec<usize>)> {
    let (mut seen, mut batches) = (BTreeMap::new(), BTreeMap::new());
    for (at, loan) in loans.iter().enumerate().filter(|(at, _)| wanted(*at)) {
        let times = seen
            .entry(&loan.name)
            .and_modify(|times| *times += 1)
            .or_insert(0);
        let batch = batches
            .entry((*times, loan.layout as u8))
            .or_insert((loan.layout, Vec::new()));
        batch.1.push(at);
    }
    batches.into_values().collect()
}
