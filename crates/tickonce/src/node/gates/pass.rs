//! Leave for one run to start under its limits, and how it is had from the store.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use tickonce_core::safeguard::Safeguard;
use tokio::sync::mpsc;

use crate::job::{Gate, Group, Terms};
use crate::lock::Lock;
use crate::{Lease, Result, Store};

/// The gates that the runs of one group must get past.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(in crate::node) struct Way {
    pub(super) limit: Option<Gate>,
    pub(super) rate: Option<Gate>,
}

/// Stands for a gate's lock, whatever width a job gives it. With whether it is a rate's.
pub(super) type LockId = ((u64, Option<Group>), bool);

pub(super) fn lock_of(gate: &Gate) -> LockId {
    (gate.id, gate.rest.is_some())
}

impl Way {
    pub(super) fn of(terms: &Terms, group: Group) -> Self {
        Self {
            limit: terms.gates(group).find(|gate| gate.rest.is_none()),
            rate: terms.gates(group).find(|gate| gate.rest.is_some()),
        }
    }

    pub(super) fn gates(self) -> impl Iterator<Item = Gate> {
        self.limit.into_iter().chain(self.rate)
    }

    /// How many runs can get through at a time.
    pub(super) fn width(self) -> usize {
        self.gates().map(|gate| gate.width).min().unwrap_or(1) as usize
    }
}

/// A place of a lock that this node no longer has, and how long it stays taken.
pub(in crate::node) struct Freed(pub(super) LockId, pub(super) u32, pub(super) Duration);

/// While this lives, the node does not ask for the place.
pub(crate) struct Taken {
    pub(super) place: (LockId, u32),
    pub(super) rest: Duration,
    pub(super) freed: mpsc::UnboundedSender<Freed>,
}

impl Drop for Taken {
    fn drop(&mut self) {
        self.freed
            .send(Freed(self.place.0, self.place.1, self.rest))
            .ok();
    }
}

/// The starts that one grant of a rate's lock allows. The rest begins when the last has been made.
pub(crate) struct Round {
    pub(super) lease: Lease,
    pub(super) taken: Taken,
    pub(super) rest: Duration,
    pub(super) is_used: AtomicBool,
    pub(super) expires: AtomicBool,
}

impl Round {
    /// For a start of which nobody will learn when it is made. The lock lasts for a lease and a rest.
    pub(crate) fn leave_to_expire(&self) {
        self.expires.store(true, Ordering::Relaxed);
    }
}

impl Drop for Round {
    fn drop(&mut self) {
        self.lease.set_lent(*self.expires.get_mut());
        if *self.is_used.get_mut() && Safeguard::RateRest.is_on() {
            self.lease.keep_for(self.rest);
            self.taken.rest = self.rest;
        }
    }
}

/// Dropping it gives it back.
#[derive(Default)]
pub(crate) struct Pass {
    /// Held for as long as the run goes on.
    pub(crate) place: Option<(Lease, Taken)>,
    /// Held until its handler has been called.
    pub(crate) round: Option<Arc<Round>>,
}

impl Pass {
    /// `None` if one of its locks has been lost.
    pub(super) fn used(mut self) -> Option<Self> {
        let leases = (self.place.iter().map(|place| &place.0))
            .chain(self.round.iter().map(|round| &round.lease));
        if { leases }.any(Lease::is_lost) {
            return None;
        }
        self.round
            .iter()
            .for_each(|round| round.is_used.store(true, Ordering::Relaxed));
        self.place.take_if(|_| !Safeguard::LimitLocks.is_on());
        Some(self)
    }
}

/// A request to the store for passes.
#[derive(Clone, Copy)]
pub(in crate::node) struct Request {
    pub(super) way: Way,
    pub(super) passes: usize,
    /// How long it stands in line, since another node has a lock.
    pub(super) wait: Duration,
    /// That lock is the rate's. It is then taken first, since no lock is held while another is waited for.
    pub(super) rate_first: bool,
}

/// Another node has the limit's places, or the rate's lock.
#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::node) enum Refusal {
    #[default]
    Limit,
    Rate,
}

pub(in crate::node) struct Granted {
    pub(super) places: Vec<Lease>,
    pub(super) round: Option<Lease>,
}

impl Request {
    /// `free` are the limit's places that this node does not have.
    pub(super) async fn send(
        self,
        store: &Store,
        free: Vec<u32>,
        ttl: Duration,
    ) -> Result<Result<Granted, Refusal>> {
        let lock = |gate: &Gate, waits: bool| {
            Lock::of_gate(store.clone(), gate)
                .wait(if waits { self.wait } else { Duration::ZERO })
                .ttl(ttl + gate.rest.unwrap_or_default())
        };
        let mut granted = Granted {
            places: Vec::new(),
            round: None,
        };
        let order = match self.rate_first {
            true => [self.way.rate, self.way.limit],
            false => [self.way.limit, self.way.rate],
        };
        for (nth, gate) in order.iter().flatten().enumerate() {
            let waits = nth == 0 && !self.wait.is_zero();
            if gate.rest.is_some() {
                granted.round = lock(gate, waits).try_acquire().await?;
                if granted.round.is_none() {
                    return Ok(Err(Refusal::Rate));
                }
                continue;
            }
            let share = |nth| match self.wait.is_zero() {
                true => lock(gate, false).among(
                    free.iter()
                        .copied()
                        .skip(nth)
                        .step_by(self.passes)
                        .collect(),
                ),
                // One of this node's own may come free meanwhile.
                false => lock(gate, waits),
            };
            let locks = Vec::from_iter((0..self.passes).map(share));
            for answer in join_all(locks.iter().map(Lock::try_acquire)).await {
                granted.places.extend(answer?);
            }
            if granted.places.is_empty() {
                return Ok(Err(Refusal::Limit));
            }
        }
        Ok(Ok(granted))
    }
}
