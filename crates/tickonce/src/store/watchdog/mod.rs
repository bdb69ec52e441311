//! Renews all of a store's leases, in batches, on one connection.

mod line;
mod plan;
mod term;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use rustc_hash::{FxBuildHasher, FxHashSet};
use tokio::sync::{Notify, watch};

use line::Lines;
pub(crate) use plan::Plan;
pub(crate) use term::{Deadlines, Term};

use crate::host::{Host, Moment};
use crate::job::{Layout, earlier};
use crate::pulse::Pulse;
use crate::store::{Claim, LOCK_MEMORY, LockStore, SESSIONS, within};
use crate::{Error, Result, Store, locked};

const BATCH: usize = 1000;
/// The bounds of a call's timeout, which is half the time its most urgent lease has left.
const TIMEOUT: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(5));
const CHORE_TIMEOUT: Duration = Duration::from_secs(1);
/// How often a slow call is weighed against the leases that wait behind it.
const WEIGH_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_millis(500);
/// The least time between the renewals that broken connections bring on.
const BREAK_PAUSE: Duration = Duration::from_millis(250);
/// How often a release that has failed is sent again, and for how long.
const RELEASE_PAUSE: Duration = Duration::from_secs(1);
const RELEASE_PATIENCE: Duration = Duration::from_secs(60);
const TIDY_INTERVAL: Duration = Duration::from_secs(600);

const STOOD_STILL: &str = "the node stood still, as it does when job code blocks its thread";

pub(crate) type Ticket = u64;

pub(crate) struct Watchdog {
    locks: Arc<dyn LockStore>,
    store: String,
    host: Host,
    is_immediate: bool,
    /// Here because they too are one for each store.
    pub(crate) lines: Lines,
    /// Work that was left to the background holds a receiver until it is done.
    pub(crate) unflushed: watch::Sender<()>,
    state: Mutex<State>,
    woken: Notify,
}

#[derive(Default)]
struct State {
    /// In about the order of their renewals, so that a batch's are close together in memory.
    leases: BTreeMap<Ticket, Watched>,
    /// When each is renewed next; one that is being renewed is not here.
    queue: BTreeSet<(Moment, Ticket)>,
    releases: Vec<Release>,
    /// Those that have failed, each with when it is sent again.
    failed_releases: VecDeque<(Moment, Release)>,
    tickets: Ticket,
    /// When free locks are next deleted, if any lock is taken by then.
    next_tidy: Moment,
    tidy: bool,
    running: bool,
    /// Set while it sleeps.
    wakes_at: Option<Moment>,
    failing: bool,
    /// No break has the leases renewed before this.
    next_check: Moment,
}

struct Watched {
    claim: Claim,
    plan: Plan,
    term: Arc<Term>,
    /// Of the node that holds it, if a node does.
    pulse: Option<Arc<Pulse>>,
    /// When the lock was asked for.
    born: Moment,
    next: Moment,
}

/// The least is the most urgent. Among leases that are in danger, the one with
/// the longest interval leads: short ones may be hopeless on a slow link, and
/// must not take it down with them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Urgency {
    endangered: Reverse<Option<Duration>>,
    lost_in: Duration,
}

impl Urgency {
    const NONE: Self = Self {
        endangered: Reverse(None),
        lost_in: Duration::MAX,
    };
}

impl Watched {
    fn retry(&self) -> Duration {
        (self.plan.interval() / 4).min(LONGEST_RETRY)
    }

    /// For a lease that needs no more renewals and ends at `end`: a time so late that
    /// only a break, which moves it up, has the store asked again.
    fn after(&self, end: Moment) -> Moment {
        end + self.plan.interval()
    }

    /// A node that is wedged must not keep others from its work.
    fn is_vouched_for(&self) -> bool {
        (self.pulse.as_ref()).is_none_or(|pulse| pulse.vouches_for(self.plan.ttl))
    }

    /// `None` for a lease that was lost, which is never revived.
    fn urgency(&self) -> Option<Urgency> {
        let (interval, lost_in) = (self.plan.interval(), self.term.lost_in());
        (!lost_in.is_zero()).then_some(Urgency {
            endangered: Reverse((lost_in < interval).then_some(interval)),
            lost_in,
        })
    }
}

struct Release {
    /// Its ttl counts from `asked`.
    claim: Claim,
    asked: Moment,
    /// A process that exits waits only for the first sending.
    unflushed: Option<watch::Receiver<()>>,
}

enum Work {
    Renew(Renewal),
    Release(Vec<Release>),
    Tidy,
    Sleep(Option<Moment>),
}

struct Renewal {
    sent: Moment,
    tickets: Vec<Ticket>,
    claims: Vec<Claim>,
    urgency: Urgency,
}

impl Renewal {
    /// Takes out the leases for which `which` is true.
    fn split_off(&mut self, which: &[bool]) -> Self {
        fn take<T>(items: &mut Vec<T>, which: &[bool]) -> Vec<T> {
            let mut which = which.iter();
            (items.extract_if(.., |_| which.next() == Some(&true))).collect()
        }
        Self {
            tickets: take(&mut self.tickets, which),
            claims: take(&mut self.claims, which),
            ..*self
        }
    }
}

impl Watchdog {
    pub(super) fn new(store: &Store) -> Arc<Self> {
        Arc::new(Self {
            locks: store.lock_side().renewals.clone(),
            store: store.to_string(),
            host: store.host(),
            is_immediate: store.capabilities().is_immediate,
            lines: Lines::default(),
            unflushed: watch::Sender::new(()),
            state: Mutex::new(State {
                next_tidy: match store.layout() {
                    Layout::Native => store.host().now() + TIDY_INTERVAL,
                    _ => Moment::MAX,
                },
                ..State::default()
            }),
            woken: Notify::new(),
        })
    }

    /// Gives no ticket to a lease that will never need renewing, unless a restart can take it.
    pub(crate) fn watch(
        self: &Arc<Self>,
        (claim, plan): (&Claim, Plan),
        (term, pulse): (&Arc<Term>, Option<&Arc<Pulse>>),
        born: Moment,
    ) -> Option<Ticket> {
        let is_last = plan.is_last(Duration::ZERO, claim.ttl);
        let mut state = locked(&self.state);
        let mut rouse = born >= state.next_tidy;
        if rouse {
            (state.tidy, state.next_tidy) = (true, born + TIDY_INTERVAL);
        }
        let ticket = (!is_last || self.locks.breaks().is_some()).then(|| {
            state.tickets += 1;
            let ticket = state.tickets;
            let mut watched = Watched {
                claim: claim.clone(),
                plan,
                term: term.clone(),
                pulse: pulse.cloned(),
                born,
                next: born + plan.interval(),
            };
            if is_last {
                watched.next = watched.after(born + claim.ttl);
            }
            let next = watched.next;
            state.leases.insert(ticket, watched);
            state.queue.insert((next, ticket));
            // Quick locks, taken and released while it sleeps, never wake it.
            rouse |= !state.running || state.wakes_at.is_some_and(|wake| next < wake);
            ticket
        });
        drop(state);
        if rouse {
            self.rouse();
        }
        ticket
    }

    pub(crate) fn forget(&self, ticket: Ticket) {
        let mut state = locked(&self.state);
        if let Some(watched) = state.leases.remove(&ticket) {
            state.queue.remove(&(watched.next, ticket));
        }
    }

    /// Releases in the background. It is sent again through a short outage, so that the next holder need not wait for the ttl.
    pub(crate) fn release(self: &Arc<Self>, claim: Claim) {
        if self.is_immediate {
            // The runtime may be going down, and this store never waits.
            let claims = [claim];
            self.locks.release(&claims).now_or_never();
            return self.lines.wake(&claims);
        }
        let release = Release {
            claim,
            asked: self.host.now(),
            unflushed: Some(self.unflushed.subscribe()),
        };
        locked(&self.state).releases.push(release);
        self.rouse();
    }

    fn rouse(self: &Arc<Self>) {
        if std::mem::replace(&mut locked(&self.state).running, true) {
            self.woken.notify_one();
        } else {
            self.host.spawn_apart(Running(Some(self.clone())).run());
        }
    }

    /// The store may have restarted without its locks, so every lease is renewed at once.
    async fn watch_for_break(&self) {
        match self.locks.breaks() {
            Some(breaks) => breaks.notified().await,
            None => std::future::pending().await,
        }
        let state = &mut *locked(&self.state);
        let soon = self.host.now().max(state.next_check);
        state.next_check = self.host.now() + BREAK_PAUSE;
        for (_, ticket) in state.queue.split_off(&(soon, 0)) {
            if let Some(watched) = state.leases.get_mut(&ticket) {
                watched.next = soon;
                state.queue.insert((soon, ticket));
            }
        }
    }

    fn next_work(&self) -> Work {
        let state = &mut *locked(&self.state);
        let now = self.host.now();
        state.wakes_at = None;
        if state.queue.first().is_some_and(|first| first.0 <= now) {
            return state.take_renewals(now);
        }
        while let Some((_, again)) = state.failed_releases.pop_front_if(|first| first.0 <= now) {
            state.releases.push(again);
        }
        if !state.releases.is_empty() {
            let rest = state.releases.len().saturating_sub(BATCH);
            return Work::Release(state.releases.split_off(rest));
        }
        if std::mem::take(&mut state.tidy) {
            return Work::Tidy;
        }
        let next = (state.queue.first().map(|first| first.0).into_iter())
            .chain(state.failed_releases.front().map(|first| first.0))
            .min();
        (state.running, state.wakes_at) = (next.is_some(), next);
        Work::Sleep(next)
    }

    async fn send_releases(&self, releases: Vec<Release>) {
        let now = self.host.now();
        let claim = |release: &Release| Claim {
            ttl: release
                .claim
                .ttl
                .saturating_sub(now.saturating_sub(release.asked)),
            ..release.claim.clone()
        };
        let claims = Vec::from_iter(releases.iter().map(claim));
        if self.chore(self.locks.release(&claims)).await.is_none() {
            let next = self.host.now() + RELEASE_PAUSE;
            let again = releases
                .into_iter()
                .filter(|release| next <= release.asked + RELEASE_PATIENCE);
            let again = again.map(|mut release| {
                release.unflushed.take();
                (next, release)
            });
            locked(&self.state).failed_releases.extend(again);
        }
        self.lines.wake(&claims);
    }

    async fn renew(&self, mut renewal: Renewal) {
        let timeout = (renewal.urgency.lost_in / 2).clamp(TIMEOUT.0, TIMEOUT.1);
        let at_once = self.locks.renew_at_once(&renewal.claims);
        match self.call(timeout, renewal.urgency, at_once).await {
            Ok(None) => {}
            Ok(Some(renewed)) => {
                let done = renewal.split_off(&renewed);
                if !done.claims.is_empty() {
                    self.take_in(&done, &Ok(vec![true; done.claims.len()]));
                }
                // The link is good, so any wait is for these locks alone, and no other should die of it.
                renewal.urgency = Urgency::NONE;
            }
            Err(error) => return self.take_in(&renewal, &Err(error)),
        }
        if !renewal.claims.is_empty() {
            let call = self.locks.renew(&renewal.claims);
            self.take_in(&renewal, &self.call(timeout, renewal.urgency, call).await);
        }
    }

    fn take_in(&self, renewal: &Renewal, answer: &Result<Vec<bool>>) {
        let (sent, tickets, claims) = (renewal.sent, &renewal.tickets, &renewal.claims);
        #[cfg(feature = "metrics")]
        crate::meter::METER.renewals(claims.len(), answer.as_deref().ok());
        let was_failing = std::mem::replace(&mut locked(&self.state).failing, answer.is_err());
        // Not under the lock: a log that blocks must not block those who take and release leases.
        if let (false, Err(error)) = (was_failing, answer) {
            tracing::warn!("cannot renew leases, retrying: {error}");
        }
        let fault: Arc<str> = match answer {
            Ok(_) => "the store no longer had it".into(),
            Err(error) => format!(
                "renewals were blocked or failed ({error}), as in an outage or while a dump locks the tables"
            )
            .into(),
        };
        let state = &mut *locked(&self.state);
        for (place, ticket) in tickets.iter().enumerate() {
            let Some(watched) = state.leases.get_mut(ticket) else {
                continue;
            };
            let interval = watched.plan.interval();
            watched.next = match answer {
                Ok(renewed) if renewed[place] => {
                    let is_last = watched.plan.is_last(sent - watched.born, claims[place].ttl);
                    watched.term.extend(sent + claims[place].ttl, is_last);
                    match (is_last, self.locks.breaks()) {
                        (false, _) => sent + interval,
                        (true, Some(_)) => watched.after(sent + claims[place].ttl),
                        (true, None) => continue,
                    }
                }
                Ok(_) => {
                    watched.term.note_fault(Some(&fault));
                    watched.term.cut_short();
                    continue;
                }
                Err(_) => {
                    watched.term.note_fault(Some(&fault));
                    self.host.now() + watched.retry()
                }
            };
            state.queue.insert((watched.next, *ticket));
        }
    }

    /// Gives a slow call up early for a more urgent lease that might not outlive it.
    async fn call<T>(
        &self,
        timeout: Duration,
        urgency: Urgency,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let outranks = |other: Urgency| other < urgency && other.lost_in < timeout;
        let outranked = async {
            tokio::time::sleep(TIMEOUT.0).await;
            while !locked(&self.state).due(self.host.now()).any(outranks) {
                tokio::time::sleep(WEIGH_INTERVAL).await;
            }
            let message = "no answer, and a shorter lease cannot wait";
            Err(Error::unavailable(message))
        };
        let call = async {
            tokio::select! { biased; answer = call => answer, error = outranked => error }
        };
        within(timeout, &self.store, call).await
    }

    /// A chore gets little time, since a renewal may fall due meanwhile.
    async fn chore<T>(&self, call: impl Future<Output = Result<T>>) -> Option<T> {
        let done = self.call(CHORE_TIMEOUT, Urgency::NONE, call).await;
        done.inspect_err(|error| tracing::debug!("locks are left to expire: {error}"))
            .ok()
    }

    async fn tidy(&self) {
        // By the store's clock: ours, if a day ahead, would delete locks that are held.
        // This is the one listing that every store makes cheap in the native layout.
        let Some((now, _)) = self.chore(self.locks.list(SESSIONS)).await else {
            return;
        };
        let before = earlier(now, LOCK_MEMORY);
        if self.chore(self.locks.forget(before, BATCH)).await == Some(BATCH) {
            locked(&self.state).tidy = true;
        }
    }
}

impl State {
    fn due(&self, now: Moment) -> impl Iterator<Item = Urgency> {
        let due = self.queue.range(..=(now, Ticket::MAX));
        due.filter_map(|(_, ticket)| self.leases[ticket].urgency())
    }

    /// Takes those that are due, and those nearly due, so that batches stay large.
    fn take_renewals(&mut self, now: Moment) -> Work {
        let most = self.queue.len().min(BATCH);
        let (mut tickets, mut claims) = (Vec::with_capacity(most), Vec::with_capacity(most));
        let mut names = FxHashSet::with_capacity_and_hasher(most, FxBuildHasher);
        let (mut urgency, mut put_off) = (Urgency::NONE, Vec::new());
        while tickets.len() < BATCH
            && let Some(&(next, ticket)) = self.queue.first()
            && let watched = &self.leases[&ticket]
            && next <= now + watched.plan.interval() / 4
            // A former holder that has not heard of it shares its name with the present one.
            && names.insert(&watched.claim.name)
        {
            self.queue.pop_first();
            let Some(own) = watched.urgency() else {
                continue;
            };
            if !watched.is_vouched_for() {
                put_off.push(ticket);
                continue;
            }
            tickets.push(ticket);
            claims.push(Claim {
                ttl: watched.plan.ttl_at(now - watched.born),
                ..watched.claim.clone()
            });
            urgency = urgency.min(own);
        }
        drop(names);
        for ticket in put_off {
            if let Some(watched) = self.leases.get_mut(&ticket) {
                watched.term.note_fault(Some(&STOOD_STILL.into()));
                watched.next = now + watched.retry();
                self.queue.insert((watched.next, ticket));
            }
        }
        Work::Renew(Renewal {
            sent: now,
            tickets,
            claims,
            urgency,
        })
    }
}

/// The watchdog's task. It ends when there is nothing to watch.
struct Running(Option<Arc<Watchdog>>);

impl Running {
    async fn run(mut self) {
        while let Some(dog) = &self.0 {
            match dog.next_work() {
                Work::Renew(renewal) if renewal.claims.is_empty() => {}
                Work::Renew(renewal) => dog.renew(renewal).await,
                Work::Release(releases) => dog.send_releases(releases).await,
                Work::Tidy => dog.tidy().await,
                Work::Sleep(Some(until)) => tokio::select! {
                    biased;
                    () = dog.woken.notified() => {}
                    () = dog.watch_for_break() => {}
                    () = dog.host.sleep_until(until) => {}
                },
                Work::Sleep(None) => self.0 = None,
            }
        }
    }
}

impl Drop for Running {
    /// A memory store can outlive the runtime that its watchdog ran on.
    fn drop(&mut self) {
        if let Some(dog) = &self.0 {
            locked(&dog.state).running = false;
        }
    }
}
