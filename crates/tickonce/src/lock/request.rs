use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::attempt::Attempt;
use super::{Held, Lease, Plan, name};
use crate::host::Moment;
use crate::job::Gate;
use crate::limits::LONGEST;
use crate::store::{Ask, Grant, LANE_PLACES, LIMITS, RATES};
use crate::{Error, ErrorKind, JobLock, Result, Store};

const RENEWALS_PER_TTL: u32 = 3;
/// A waiter asks again after an eighth of the time that it has waited, within these bounds.
const ASK_AGAIN: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(100));
/// How long a waiter keeps its place without asking, and so how long a dead one holds others up.
const PLACE: Duration = Duration::from_secs(2);
/// How long a waiter bears with a store that had been answering.
const PATIENCE: Duration = Duration::from_secs(10);

/// A lock's name and settings, from [`Locks::lock`](super::Locks::lock). It can be used many times.
///
/// Every way of taking it is cancel-safe: dropping the future leaves neither
/// the lock nor a place in line behind. Each fails with
/// [`Invalid`](ErrorKind::Invalid) for a bad name or setting, and with
/// [`Unavailable`](ErrorKind::Unavailable), never "busy", if the store cannot be reached,
/// or if a restart of Redis may have lost the lock and the wait ends before that would have expired.
/// Locks are not re-entrant.
#[derive(Clone, Debug)]
#[must_use]
pub struct Lock {
    store: Store,
    settings: JobLock,
    /// What its stored name starts with.
    family: &'static str,
    /// The places that it asks for, if not all.
    places: Option<Vec<u32>>,
    renews: bool,
    wait: Duration,
    /// Who asks, if that is another process.
    owner: Option<Arc<str>>,
}

impl Lock {
    pub(crate) fn new(store: Store, settings: JobLock) -> Self {
        Self {
            family: name::prefix(settings.layout),
            store,
            settings,
            places: None,
            renews: true,
            wait: Duration::ZERO,
            owner: None,
        }
    }

    /// The places of a cluster-wide lane.
    pub(crate) fn of_lane(store: Store, lane: &str) -> Self {
        Self {
            family: LANE_PLACES,
            ..Self::new(store, JobLock::new(lane))
        }
    }

    /// The places under a limit, or the one round of a rate.
    pub(crate) fn of_gate(store: Store, gate: &Gate) -> Self {
        let name = match gate.id {
            (name, Some(group)) => format!("{name:016x}/{group:016x}"),
            (name, None) => format!("{name:016x}"),
        };
        let (family, places) = if gate.rest.is_some() {
            (RATES, 1)
        } else {
            (LIMITS, gate.width)
        };
        Self {
            family,
            ..Self::new(store, JobLock::new(name).limit(places))
        }
    }

    /// Asks only for these of its places.
    pub(crate) fn among(mut self, places: Vec<u32>) -> Self {
        self.places = Some(places);
        self
    }

    /// Asks as this owner, which is another process's.
    pub(super) fn owned_by(mut self, owner: Arc<str>) -> Self {
        self.owner = Some(owner);
        self
    }

    /// The right to watch for an alert.
    #[cfg(feature = "alerts")]
    pub(crate) fn of_alert(store: Store, alert: &str) -> Self {
        Self {
            family: crate::store::ALERT_WATCHES,
            ..Self::new(store, JobLock::new(alert))
        }
    }

    /// How long the lock outlives a holder that has died. It is renewed every
    /// third of this. Default: 30 s; at least 100 ms.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.settings = self.settings.ttl(ttl);
        self
    }

    /// With `false`, the lock is taken for one ttl and is never renewed. Default: `true`.
    pub fn renew(mut self, renew: bool) -> Self {
        self.renews = renew;
        self
    }

    /// Keeps the lock taken for this long from the grant, even if its holder
    /// releases it or dies sooner. That refuses a duplicate that comes a little later.
    pub fn at_least(mut self, at_least: Duration) -> Self {
        self.settings = self.settings.at_least(at_least);
        self
    }

    /// Lets the lock expire this long after the grant, even if its holder
    /// hangs. The holder is told a fifth of the ttl earlier, as for any expiry.
    pub fn at_most(mut self, at_most: Duration) -> Self {
        self.settings = self.settings.at_most(at_most);
        self
    }

    /// Lets this many hold the lock at once, up to
    /// [`LOCK_HOLDERS`](crate::limits::LOCK_HOLDERS). All should give the same
    /// number. A token is then higher only than those of its own place. Default: 1.
    pub fn limit(mut self, holders: u32) -> Self {
        self.settings = self.settings.limit(holders);
        self
    }

    /// How long [`try_acquire`](Self::try_acquire) and [`try_run`](Self::try_run)
    /// wait for a busy lock. Default: they ask once.
    pub fn wait(mut self, timeout: Duration) -> Self {
        self.wait = timeout.min(LONGEST);
        self
    }

    /// Takes the lock, or gives `None` if it is busy for all of the [wait](Self::wait).
    /// A free lock that another has been waiting for is busy too.
    pub async fn try_acquire(&self) -> Result<Option<Lease>> {
        self.take(self.wait).await
    }

    /// Waits for the lock for as long as it takes. No waiter starves. Those of one process are served in
    /// order of arrival, and so are processes if the lock is held for over 100 ms at a time.
    pub async fn acquire(&self) -> Result<Lease> {
        loop {
            if let Some(lease) = self.take(LONGEST).await? {
                return Ok(lease);
            }
        }
    }

    /// Runs `work` under the lock and releases it, or gives `None` if it is busy.
    ///
    /// If the lease is lost, the work's future is dropped and this fails with
    /// [`Lost`](ErrorKind::Lost). To tidy up instead, hold a [`Lease`] yourself.
    ///
    /// The work's own error is inside the `Option`, and the compiler does not warn
    /// if that is dropped. Take it out with [`transpose`](Option::transpose):
    ///
    /// ```
    /// # async fn migrate() -> std::io::Result<u32> { Ok(3) }
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let locks = tickonce::Locks::new(tickonce::Store::memory());
    /// let ran = locks.lock("migrate").try_run(|_| migrate()).await?;
    /// match ran.transpose()? {
    ///     Some(steps) => println!("applied {steps} steps"),
    ///     None => println!("another is migrating"),
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn try_run<F: Future>(
        &self,
        work: impl FnOnce(Held) -> F,
    ) -> Result<Option<F::Output>> {
        match self.try_acquire().await? {
            Some(lease) => self.run_under(lease, work).await.map(Some),
            None => Ok(None),
        }
    }

    /// Like [`try_run`](Self::try_run), but waits for the lock for as long as it takes.
    pub async fn run<F: Future>(&self, work: impl FnOnce(Held) -> F) -> Result<F::Output> {
        self.run_under(self.acquire().await?, work).await
    }

    async fn run_under<F: Future>(
        &self,
        lease: Lease,
        work: impl FnOnce(Held) -> F,
    ) -> Result<F::Output> {
        let output = {
            let (mut work, mut lost) = (pin!(work(lease.held().clone())), pin!(lease.lost()));
            // The clock is read before each step: after a freeze, no timer has fired yet.
            let guarded =
                poll_fn(
                    |task| match lease.is_lost() || lost.as_mut().poll(task).is_ready() {
                        true => Poll::Ready(None),
                        false => work.as_mut().poll(task).map(Some),
                    },
                );
            guarded.await
        };
        // Work that ends after its time, having blocked its thread, may have overlapped another's.
        let Some(output) = output.filter(|_| !lease.held().expires_in().is_zero()) else {
            let cause = match (lease.held().reached_at_most(), self.renews) {
                (true, true) => "it reached at_most",
                (true, false) => "its time ran out",
                (false, _) => "it was lost",
            };
            let error = Error::new(
                ErrorKind::Lost,
                format_args!("{cause} before the work had ended"),
            );
            return Err(self.settings.name_in(error));
        };
        if let Err(error) = lease.release().await {
            tracing::warn!("lock {:?} is left to expire: {error}", self.settings.name);
        }
        Ok(output)
    }

    /// Checks the settings against the store, and gives that in the lock's layout.
    pub(crate) fn prepare(&self) -> Result<(Store, Plan)> {
        let settings = &self.settings;
        settings.validate()?;
        let ttl = settings.time_to_live();
        let fixed = (!self.renews).then(|| ttl.max(settings.at_least));
        let at_most = fixed.into_iter().chain(settings.at_most).min();
        let plan = Plan::renewed(ttl, RENEWALS_PER_TTL).between(settings.at_least, at_most);
        let store = self.store.in_layout(settings.layout).and_then(|store| {
            for ttl in [plan.ttl, plan.ttl_at(Duration::ZERO)] {
                store.locks().check(&settings.name, ttl)?;
            }
            Ok(store)
        });
        Ok((store.map_err(|error| settings.name_in(error))?, plan))
    }

    async fn take(&self, wait: Duration) -> Result<Option<Lease>> {
        let (store, plan) = self.prepare()?;
        let slot = |slot| name::slot(self.family, &self.settings.name, slot);
        let slots = match &self.places {
            Some(places) => places.iter().copied().map(slot).collect(),
            None => (0..self.settings.holders()).map(slot).collect(),
        };
        let owner = self
            .owner
            .clone()
            .unwrap_or_else(|| name::new_owner(&store));
        let mut attempt = Attempt::new(&store, slots, owner, plan);
        attempt.is_for_another = self.owner.is_some();

        let taken = async {
            // Not from the line, whose first waiter may be waiting for that very place.
            if attempt.is_for_another
                && (!wait.is_zero() || self.settings.holders() > 1)
                && let Some(lease) = attempt.take_own_place().await?
            {
                return Ok(Some(lease));
            }
            if !wait.is_zero() {
                let until = store.host().now() + wait;
                if let Some(lease) = wait_in_line(&store, slot(0), &mut attempt, until).await? {
                    return Ok(Some(lease));
                }
            }
            // The store has the last word, so that "busy" is never a guess.
            let refusal = match attempt.ask(Ask::default()).await? {
                Ok(lease) => return Ok(Some(lease)),
                Err(refusal) => refusal,
            };
            attempt.leave().await;
            match refusal {
                // Nobody may be doing the work, so whoever skips it must know.
                Grant::Withheld(rest) => Err(withheld(&store, rest)),
                _ => Ok(None),
            }
        };
        // Users know the locks of lanes and alerts by other names.
        let is_users = self.family == name::prefix(self.settings.layout);
        taken.await.map_err(|error| {
            if is_users {
                self.settings.name_in(error)
            } else {
                error
            }
        })
    }
}

fn withheld(store: &Store, rest: Duration) -> Error {
    Error::unavailable(format_args!(
        "store {store} has restarted and may have lost the lock, so it is withheld for another {} s; \
         if no holder is left, `tickonce locks release` frees it sooner",
        rest.as_secs() + 1
    ))
}

async fn wait_in_line(
    store: &Store,
    name: Arc<str>,
    attempt: &mut Attempt,
    until: Moment,
) -> Result<Option<Lease>> {
    let (host, watchdog) = (store.host(), store.watchdog());
    let member = watchdog.lines.join(name);
    let mut answered = tokio::select! {
        biased;
        front = member.line.front.lock() => front,
        () = host.sleep_until(until) => return Ok(None),
    };
    let began = host.now();
    let ask = Ask {
        wait: Some(PLACE),
        mark: None,
    };
    while host.now() < until {
        match attempt.ask(ask).await {
            Ok(answer) => {
                *answered = Some(host.now());
                if let Ok(lease) = answer {
                    return Ok(Some(lease));
                }
            }
            Err(error) if answered.is_none_or(|at| host.now() > at + PATIENCE) => {
                return Err(error);
            }
            Err(_) => {}
        }
        let pause = ((host.now() - began) / 8).clamp(ASK_AGAIN.0, ASK_AGAIN.1);
        tokio::select! {
            biased;
            () = member.line.released.notified() => {}
            () = host.sleep_until(until.min(host.now() + pause)) => {}
        }
    }
    Ok(None)
}
