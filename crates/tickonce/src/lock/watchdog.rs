//! Renews all of a store's leases, in batches, on one connection.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::sync::Notify;

use super::Held;
use crate::host::{Host, Moment};
use crate::store::{Claim, LockStore, within};
use crate::{Store, locked};

const BATCH: usize = 1000;
/// The bounds of a call's timeout, which is half the time its most urgent lease has left.
const TIMEOUT: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(5));
const LONGEST_RETRY: Duration = Duration::from_millis(500);

pub(super) type Ticket = u64;

pub(super) struct Watchdog {
    locks: Arc<dyn LockStore>,
    store: String,
    host: Host,
    state: Mutex<State>,
    woken: Notify,
}

#[derive(Default)]
struct State {
    leases: FxHashMap<Ticket, Watched>,
    /// When each is renewed next; one that is being renewed is not here.
    queue: BTreeSet<(Moment, Ticket)>,
    releases: Vec<Claim>,
    tickets: Ticket,
    running: bool,
    failing: bool,
}

struct Watched {
    claim: Claim,
    held: Held,
    every: Duration,
    next: Moment,
}

enum Work {
    Renew(Vec<Ticket>, Vec<Claim>, Duration),
    Release(Vec<Claim>),
    Sleep(Option<Moment>),
}

impl Watchdog {
    pub(super) fn of(store: &Store) -> Arc<Self> {
        store.watchdog(|| Self {
            locks: store.backend().renewals.clone(),
            store: store.to_string(),
            host: store.host(),
            state: Mutex::default(),
            woken: Notify::new(),
        })
    }

    pub(super) fn watch(
        self: &Arc<Self>,
        claim: Claim,
        held: Held,
        sent: Moment,
        every: Duration,
    ) -> Ticket {
        let next = sent + every;
        let mut state = locked(&self.state);
        state.tickets += 1;
        let ticket = state.tickets;
        let is_first = state.queue.first().is_none_or(|first| next < first.0);
        let watched = Watched {
            claim,
            held,
            every,
            next,
        };
        state.leases.insert(ticket, watched);
        state.queue.insert((next, ticket));
        let rouse = is_first || !state.running;
        drop(state);
        if rouse {
            self.rouse();
        }
        ticket
    }

    pub(super) fn forget(&self, ticket: Ticket) {
        let mut state = locked(&self.state);
        if let Some(watched) = state.leases.remove(&ticket) {
            state.queue.remove(&(watched.next, ticket));
        }
        if state.leases.is_empty() {
            self.woken.notify_one();
        }
    }

    /// Releases in the background. It is tried once: the lock expires anyway.
    pub(super) fn release(self: &Arc<Self>, claim: Claim) {
        locked(&self.state).releases.push(claim);
        self.rouse();
    }

    fn rouse(self: &Arc<Self>) {
        if std::mem::replace(&mut locked(&self.state).running, true) {
            self.woken.notify_one();
        } else {
            self.host.spawn_apart(Running(Some(self.clone())).run());
        }
    }

    fn next_work(&self) -> Work {
        let now = self.host.now();
        let state = &mut *locked(&self.state);
        if state.queue.first().is_some_and(|first| first.0 <= now) {
            return state.take_renewals(now);
        }
        if !state.releases.is_empty() {
            let rest = state.releases.len().saturating_sub(BATCH);
            return Work::Release(state.releases.split_off(rest));
        }
        let next = state.queue.first().map(|first| first.0);
        state.running = next.is_some();
        Work::Sleep(next)
    }

    async fn renew(&self, tickets: &[Ticket], claims: &[Claim], timeout: Duration) {
        let sent = self.host.now();
        let answer = within(timeout, &self.store, self.locks.renew(claims)).await;
        let state = &mut *locked(&self.state);
        if !std::mem::replace(&mut state.failing, answer.is_err())
            && let Err(error) = &answer
        {
            tracing::warn!("cannot renew leases, retrying: {error}");
        }
        for (place, ticket) in tickets.iter().enumerate() {
            let Some(watched) = state.leases.get_mut(ticket) else {
                continue;
            };
            match &answer {
                Ok(renewed) if renewed[place] => {
                    watched.held.extend(sent, watched.claim.ttl);
                    watched.next = sent + watched.every;
                }
                Ok(_) => watched.held.cut_short(),
                Err(_) => watched.next = self.host.now() + (watched.every / 4).min(LONGEST_RETRY),
            }
            state.queue.insert((watched.next, *ticket));
        }
    }
}

impl State {
    /// Takes those that are due, and those nearly due, so that batches stay large.
    fn take_renewals(&mut self, now: Moment) -> Work {
        let (mut tickets, mut claims, mut left) = (Vec::new(), Vec::new(), Duration::MAX);
        while tickets.len() < BATCH
            && let Some(&(next, ticket)) = self.queue.first()
            && let watched = &self.leases[&ticket]
            && next <= now + watched.every / 4
        {
            self.queue.pop_first();
            // A lease that was lost is never revived.
            if !watched.held.is_lost() {
                tickets.push(ticket);
                claims.push(watched.claim.clone());
                left = left.min(watched.held.lost_in());
            }
        }
        Work::Renew(tickets, claims, (left / 2).clamp(TIMEOUT.0, TIMEOUT.1))
    }
}

/// The watchdog's task. It ends when there is nothing to watch.
struct Running(Option<Arc<Watchdog>>);

impl Running {
    async fn run(mut self) {
        while let Some(dog) = &self.0 {
            match dog.next_work() {
                Work::Renew(tickets, ..) if tickets.is_empty() => {}
                Work::Renew(tickets, claims, timeout) => {
                    dog.renew(&tickets, &claims, timeout).await
                }
                Work::Release(claims) => {
                    // Briefly, since a renewal may fall due meanwhile.
                    let release = within(TIMEOUT.0 * 4, &dog.store, dog.locks.release(&claims));
                    if let Err(error) = release.await {
                        tracing::debug!("locks are left to expire: {error}");
                    }
                }
                Work::Sleep(Some(until)) => tokio::select! {
                    () = dog.woken.notified() => {}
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
