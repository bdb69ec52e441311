//! One owner's asking for a lock, which leaves nothing behind however it ends.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use xxhash_rust::xxh3::xxh3_64;

use super::{Lease, Plan};
use crate::store::{Ask, Claim, Grant};
use crate::{Error, ErrorKind, Result, Store, host};

const LONGEST_RETRY: Duration = Duration::from_millis(500);

pub(super) struct Attempt {
    store: Store,
    /// Any one of these will do.
    slots: Vec<Arc<str>>,
    owner: Arc<str>,
    plan: Plan,
    traces: Traces,
    /// The owner is another process's, which may ask elsewhere too. So a grant that is not heard of here is left alone.
    pub(super) is_for_another: bool,
}

/// What the store may hold of an attempt that has no lease to show for it.
#[derive(Default)]
struct Traces {
    /// Dropping it would not call the request back, so it is seen through.
    call: Option<BoxFuture<'static, Result<Grant>>>,
    /// The slot that may have been granted unheard.
    doubt: Option<usize>,
    /// The slots on which it may be the waiter.
    waiting: Vec<usize>,
}

impl Attempt {
    pub(super) fn new(store: &Store, slots: Vec<Arc<str>>, owner: Arc<str>, plan: Plan) -> Self {
        Self {
            store: store.clone(),
            slots,
            owner,
            plan,
            traces: Traces::default(),
            is_for_another: false,
        }
    }

    fn claim(&self, slot: usize, ttl: Duration) -> Claim {
        Claim {
            name: self.slots[slot].clone(),
            owner: self.owner.clone(),
            ttl,
        }
    }

    /// Asks for each slot until one is granted; otherwise gives the last refusal.
    pub(super) async fn ask(&mut self, ask: Ask) -> Result<Result<Lease, Grant>> {
        // A slot in doubt comes first, so that an owner never ends up with two.
        let count = self.slots.len();
        let first = self
            .traces
            .doubt
            .unwrap_or_else(|| match self.is_for_another {
                true => xxh3_64(self.owner.as_bytes()) as usize % count,
                false => self.store.random() as usize % count,
            });
        let mut refusal = Grant::Busy;
        for slot in (first..count).chain(0..first) {
            let claim = self.claim(slot, self.plan.ttl_at(Duration::ZERO));
            let (store, asked, sent) = (self.store.clone(), claim.clone(), self.store.host().now());
            let call = async move { store.call(store.locks().acquire(&asked, ask)).await };
            if ask.wait.is_some() && !self.traces.waiting.contains(&slot) {
                self.traces.waiting.push(slot);
            }
            self.traces.doubt = Some(slot);
            let grant = self.traces.call.insert(Box::pin(call)).await;
            self.traces.call = None;
            let grant = grant?;
            let Grant::Token(token) = grant else {
                // One slot that is withheld keeps the lock from being called busy.
                if !matches!(refusal, Grant::Withheld(_)) {
                    refusal = grant;
                }
                self.traces.doubt = None;
                continue;
            };
            if self.store.host().now() + self.plan.margin() >= sent + claim.ttl {
                let message = "it took longer to answer than the lock's ttl allows";
                let error = Error::unavailable(message);
                return Err(error.about(format_args!("store {}", self.store)));
            }
            self.traces.doubt = None;
            self.traces.waiting.retain(|waiting| *waiting != slot);
            return Ok(Ok(Lease::new(&self.store, claim, self.plan, token, sent)));
        }
        Ok(Err(refusal))
    }

    /// Asks once, first for any place that an earlier request of this owner's was granted unheard.
    pub(super) async fn take_own_place(&mut self) -> Result<Option<Lease>> {
        if self.slots.len() > 1 {
            let claims = Vec::from_iter(
                (0..self.slots.len())
                    .map(|slot| self.claim(slot, self.plan.ttl_at(Duration::ZERO))),
            );
            let held = self.store.call(self.store.locks().renew(&claims)).await?;
            self.traces.doubt = held.iter().position(|is_held| *is_held);
        }
        Ok(self.ask(Ask::default()).await?.ok())
    }

    /// A grant that goes unheard uses the mark up for everybody, and only this
    /// owner can still have it. So it asks again for as long as such a grant lasts.
    pub(super) async fn ask_with_mark(&mut self, mark: i64) -> Result<Result<Lease, Grant>> {
        let ask = Ask {
            wait: None,
            mark: Some(mark),
        };
        let (host, sent) = (self.store.host(), self.store.host().now());
        let mut error = match self.ask(ask).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => error,
            answer => return answer,
        };
        let until = host.now() + self.plan.ttl;
        while host.now() < until {
            match self.ask(ask).await {
                Err(again) => error = again,
                // The mark is another's, or ours from a grant that has expired since.
                Ok(Err(Grant::Marked(_))) if host.now() >= sent + self.plan.ttl => break,
                answer => return answer,
            }
            host.sleep_until(host.now() + (self.plan.interval() / 4).min(LONGEST_RETRY))
                .await;
        }
        Err(error)
    }

    /// Gives up its places in line. If this is cancelled, the drop sees to the rest.
    pub(super) async fn leave(&mut self) {
        while let Some(&slot) = self.traces.waiting.last() {
            let (store, claim) = (&self.store, self.claim(slot, Duration::ZERO));
            if store.call(store.locks().leave(&claim)).await.is_err() {
                return;
            }
            self.traces.waiting.pop();
        }
    }

    /// Takes back what is left in the store, so that the next caller is not refused for it.
    fn clean_up(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        let Traces {
            call,
            doubt,
            waiting,
        } = std::mem::take(&mut self.traces);
        let doubt = doubt.filter(|_| !self.is_for_another);
        if doubt.is_none() && waiting.is_empty() {
            return None;
        }
        let claim = |slot| self.claim(slot, Duration::ZERO);
        let (doubt, waiting): (_, Vec<Claim>) =
            (doubt.map(claim), waiting.into_iter().map(claim).collect());
        let store = self.store.clone();
        let unflushed = store.watchdog().unflushed.subscribe();
        // Failures are let go: the lock and the place in line both expire.
        Some(async move {
            let _unflushed = unflushed;
            if let Some(call) = call {
                call.await.ok();
            }
            if let Some(claim) = doubt {
                store.watchdog().release(claim);
            }
            for claim in waiting {
                if store.call(store.locks().leave(&claim)).await.is_err() {
                    break;
                }
            }
        })
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        let Some(clean_up) = self.clean_up() else {
            return;
        };
        // On the caller's runtime, which the call's connection belongs to.
        match tokio::runtime::Handle::try_current() {
            Ok(_) if self.store.capabilities().is_immediate => {
                clean_up.now_or_never().unwrap_or_default()
            }
            Ok(runtime) => drop(runtime.spawn(host::task(clean_up))),
            Err(_) => {}
        }
    }
}
