//! The locks that a run takes before its handler is called.
//!
//! On a store that holds locks only, each node keeps its own records in memory
//! and goes for every firing. The firing's lock, marked with its due time, lets
//! one through.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::cluster::session::RENEWALS_PER_LEASE;
use crate::job::{Outcome, Terms, later};
use crate::lock::{Lease, Lock, Plan};
use crate::pulse::Pulse;
use crate::store::{FIRINGS, Grant};
use crate::{Error, Job, JobLock, Lane, Misfire, Overlap, Reason, Result, RunContext, Store};

/// A mark this far ahead was not set by a right clock.
const MARK_AHEAD: Duration = Duration::from_secs(60);

/// Time enough for the node that has won a job's lock to take the firing too.
const WINNERS_LEAD: Duration = Duration::from_secs(1);

/// A lock that a node has waited for on a run's behalf, with the settings that it was taken with.
pub(crate) type Awaited = (JobLock, Lease);

pub(crate) struct Locking {
    /// Where jobs' own locks are.
    locks: Store,
    /// The store that holds locks only, and the lease.
    firings: Option<(Store, Duration)>,
}

impl Locking {
    /// Also gives the store for the job records.
    pub(crate) fn new(
        store: Store,
        locks: Option<Store>,
        lease: Duration,
    ) -> Result<(Self, Store)> {
        let locks = locks.unwrap_or_else(|| store.clone());
        let (firings, records) = if store.holds_jobs() {
            (None, store)
        } else {
            let honoured = store.locks().check("lease", lease);
            honoured.map_err(|error| error.about("the lease"))?;
            (Some((store, lease)), Store::memory())
        };
        Ok((Self { locks, firings }, records))
    }

    /// Has every lock that it takes hang on the node's loop.
    pub(crate) fn tie_to(&mut self, pulse: &Arc<Pulse>) {
        for store in (self.firings.iter_mut().map(|(store, _)| store)).chain([&mut self.locks]) {
            *store = store.tied_to(pulse);
        }
    }

    /// Refuses a job that the stores cannot honour, and fits the rest to them.
    pub(crate) fn admit(&self, job: &mut Job) -> Result<()> {
        let terms = &mut job.terms;
        let about = |error: Error| error.about(format_args!("job {:?}", terms.name));
        if let Some((_, lock)) = self.lock_of(terms) {
            lock.prepare().map_err(about)?;
        }
        self.refuse_unshared(needs_shared_state(terms))
            .map_err(about)?;
        terms.anchored = self.firings.is_some() && terms.schedule.period().is_some();
        Ok(())
    }

    pub(crate) fn admit_lane(&self, lane: &Lane) -> Result<()> {
        lane.validate()?;
        let shared = self.refuse_unshared(lane.cluster.then_some("a cluster-wide lane"));
        shared.map_err(|error| error.about(format_args!("lane {:?}", lane.name)))
    }

    pub(crate) fn refuse_unshared(&self, policy: Option<&str>) -> Result<()> {
        let (Some((store, _)), Some(policy)) = (&self.firings, policy) else {
            return Ok(());
        };
        Err(Error::invalid(format_args!(
            "{policy} needs state that nodes share, and store {store} holds locks only; do without, or keep jobs in a database"
        )))
    }

    /// Makes a failure of an outcome that the stores cannot honour: no other node would know of a run that was put off.
    pub(crate) fn honour(&self, outcome: Outcome) -> Outcome {
        match self.refuse_unshared(outcome.is_postponed().then_some("postponing a run")) {
            Ok(()) => outcome,
            Err(error) => Outcome::from(Reason::Error {
                text: error.to_string().into(),
            }),
        }
    }

    pub(crate) fn lock_of(&self, terms: &Terms) -> Option<(JobLock, Lock)> {
        let settings = terms.lock.as_deref()?;
        Some((
            settings.clone(),
            Lock::new(self.locks.clone(), settings.clone()),
        ))
    }

    /// Where jobs' own locks are.
    pub(crate) fn store(&self) -> &Store {
        &self.locks
    }

    /// The store whose locks decide the firings, if one does.
    pub(crate) fn firings(&self) -> Option<&Store> {
        self.firings.as_ref().map(|(store, _)| store)
    }

    /// Whether the job's runs may have a lock to take.
    pub(crate) fn concerns(&self, terms: &Terms) -> bool {
        self.firings.is_some() || terms.lock.is_some()
    }

    /// Takes the run's locks into `leases`, or says how the run ends without them.
    pub(crate) async fn take(
        &self,
        cx: &RunContext,
        awaited: Option<Awaited>,
        leases: &mut Vec<Lease>,
    ) -> Result<(), Outcome> {
        let terms = cx.spec().terms();
        // No other node has this one's tasks.
        let firings = self
            .firings
            .as_ref()
            .filter(|_| !terms.is_per_node() && cx.task().is_none());
        // A firing that was marked and then waited would be lost with this node, so its lock comes first.
        if let Some((store, _)) = firings.filter(|_| terms.waits_for_lock(cx.entry())) {
            let own = match self.take_own(cx, awaited, WINNERS_LEAD).await {
                Err(busy) if busy.is_lock_busy() && is_running_elsewhere(store, cx.job()).await => {
                    return Err(Reason::TakenElsewhere.into());
                }
                own => own?,
            };
            let token = take_firing(firings, cx, leases).await;
            leases.extend(own);
            cx.hang_on(leases, token?);
        } else {
            let token = take_firing(firings, cx, leases).await?;
            leases.extend(self.take_own(cx, awaited, Duration::ZERO).await?);
            cx.hang_on(leases, token);
        }
        Ok(())
    }

    /// Takes the job's own lock, if it has one.
    async fn take_own(
        &self,
        cx: &RunContext,
        awaited: Option<Awaited>,
        wait: Duration,
    ) -> Result<Option<Lease>, Outcome> {
        let Some((settings, lock)) = self.lock_of(cx.spec().terms()) else {
            return Ok(None);
        };
        if let Some((_, lease)) =
            awaited.filter(|(taken, lease)| *taken == settings && !lease.is_lost())
        {
            return Ok(Some(lease));
        }
        let name = || Arc::from(&*settings.name);
        let reason = match lock.wait(wait).try_acquire().await {
            Ok(Some(lease)) => return Ok(Some(lease)),
            Ok(None) if settings.marks_work_done() => Reason::DoneUnderLock { lock: name() },
            Ok(None) => Reason::LockBusy { lock: name() },
            Err(error) => Reason::LockFailed {
                text: error.to_string().into(),
            },
        };
        Err(reason.into())
    }
}

/// Makes the firing this node's, if `firings` are decided by locks, and gives its token.
async fn take_firing(
    firings: Option<&(Store, Duration)>,
    cx: &RunContext,
    leases: &mut Vec<Lease>,
) -> Result<Option<u64>, Outcome> {
    let Some((store, lease)) = firings else {
        return Ok(None);
    };
    let (terms, plan) = (cx.spec().terms(), Plan::renewed(*lease, RENEWALS_PER_LEASE));
    // Only this node has a run that was asked for. Its time would pass for that of the last firing.
    let mark = (cx.entry().is_scheduled()).then(|| cx.due().as_millisecond());
    for name in firing_locks(terms) {
        let firing = Lease::try_acquire(store, name, plan, mark);
        let firing = firing.await.map_err(|error| Reason::ClaimFailed {
            text: error.to_string().into(),
        })?;
        leases.push(firing.map_err(refusal_reason)?);
    }
    Ok(leases.last().map(Lease::token))
}

/// Nodes that still have the job under its former name go for the firing there.
pub(super) fn firing_locks(terms: &Terms) -> impl Iterator<Item = Arc<str>> {
    let names = terms.renamed_from.iter().chain([&terms.name]);
    names.map(|job| format!("{FIRINGS}{job}").into())
}

/// `false` if the store cannot tell, so that the run waits.
async fn is_running_elsewhere(store: &Store, job: &str) -> bool {
    let name = format!("{FIRINGS}{job}");
    let listed = store.call(store.locks().list(&name)).await;
    listed.is_ok_and(|(_, holders)| holders.iter().any(|holder| *holder.name == name))
}

fn refusal_reason(refusal: Grant) -> Reason {
    let Grant::Marked(mark) = refusal else {
        return Reason::OverlapElsewhere;
    };
    match Timestamp::from_millisecond(mark) {
        Ok(due) if due > later(Timestamp::now(), MARK_AHEAD) => Reason::ClockAhead { due },
        _ => Reason::TakenElsewhere,
    }
}

fn needs_shared_state(terms: &Terms) -> Option<&'static str> {
    let schedule = &terms.schedule;
    if schedule.is_delay() {
        Some("a fixed delay")
    } else if schedule.longest_wait().is_some() && schedule.period().is_none() {
        Some("a one-shot after a delay")
    } else if terms.overlap != Overlap::Skip {
        Some("an overlap other than skip")
    } else if terms.misfire == Misfire::CatchUp {
        Some("catching up")
    } else if terms.retry.is_some() && !terms.is_per_node() {
        Some("retrying")
    } else if terms.is_limited() {
        Some("a limit")
    } else if terms.hand_over {
        Some("handing over")
    } else if terms.shards.is_some() || terms.max_runs.is_some() {
        Some("a count of shards or runs")
    } else if terms.is_standing() {
        Some("firing on demand")
    } else {
        None
    }
}
