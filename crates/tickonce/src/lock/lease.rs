use std::time::Duration;

use futures_util::FutureExt;

use super::Held;
use super::watchdog::{Ticket, Watchdog};
use crate::store::Claim;
use crate::{Result, Store};

/// A lock that is held and renewed until this is released or dropped.
pub(crate) struct Lease {
    store: Store,
    /// What a release sends; `None` once it has been answered.
    release: Option<Claim>,
    held: Held,
    ticket: Ticket,
}

impl Lease {
    pub(crate) async fn acquire(
        store: &Store,
        claim: Claim,
        renew_every: Duration,
    ) -> Result<Option<Self>> {
        let sent = store.host().now();
        let Some(token) = store.call(store.locks().acquire(&claim)).await? else {
            return Ok(None);
        };
        let held = Held::new(store.host(), token, sent, claim.ttl);
        let ticket = Watchdog::of(store).watch(claim.clone(), held.clone(), sent, renew_every);
        Ok(Some(Self {
            store: store.clone(),
            release: Some(Claim {
                ttl: Duration::ZERO,
                ..claim
            }),
            held,
            ticket,
        }))
    }

    pub(crate) fn held(&self) -> &Held {
        &self.held
    }

    pub(crate) async fn release(mut self) -> Result<()> {
        self.end();
        let release = self.store.locks().release(self.release.as_slice());
        self.store.call(release).await?;
        self.release = None;
        Ok(())
    }

    fn end(&self) {
        self.held.cut_short();
        Watchdog::of(&self.store).forget(self.ticket);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(release) = self.release.take() else {
            return;
        };
        self.end();
        if self.store.is_local() {
            // The runtime may be going down, and a local store never waits.
            self.store.locks().release(&[release]).now_or_never();
        } else {
            Watchdog::of(&self.store).release(release);
        }
    }
}
