//! A pool of connections to whichever of a URL's servers is the primary.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{Mutex, oneshot};
use tokio::time::{Instant, timeout};

use super::seats::{Heard, Seated, Seats, Wire};
use crate::host::Host;
use crate::store::TIMEOUT;
use crate::store::pool::{Pool, Taken};
use crate::{Error, Result};

/// A connection that has been idle for longer may have been closed by the other side.
const TRUSTED_FOR: Duration = Duration::from_secs(30);
/// Short, since renewals wait while their connection is being checked.
const CHECK_TIMEOUT: Duration = Duration::from_secs(1);

/// The servers of a URL.
pub(super) struct Hosts<C: Wire> {
    all: Vec<C::Host>,
    last_good: AtomicUsize,
}

impl<C: Wire> Hosts<C> {
    pub(super) fn new(all: Vec<C::Host>) -> Arc<Self> {
        let last_good = AtomicUsize::new(0);
        Arc::new(Self { all, last_good })
    }

    /// `seats` has an entry for each host.
    async fn connect(&self, seats: &[Arc<Seats<C>>]) -> Result<Seated<C>> {
        if let [only] = &self.all[..] {
            return seats[0].connect(only).await;
        }
        let (count, first) = (self.all.len(), self.last_good.load(Relaxed));
        // Silent hosts must leave time for the others.
        let patience = TIMEOUT / (count as u32 + 1);
        let mut causes = Vec::new();
        for at in (first..count).chain(0..first) {
            let cause = match timeout(patience, seats[at].connect(&self.all[at])).await {
                Ok(Ok(connection)) => {
                    self.last_good.store(at, Relaxed);
                    return Ok(connection);
                }
                Ok(Err(error)) => error.to_string(),
                Err(_) => "no answer".into(),
            };
            causes.push(format!("host {}: {cause}", at + 1));
        }
        Err(Error::unavailable(causes.join("; ")))
    }
}

pub(in crate::store) struct Link<C: Wire> {
    pool: Pool<Seated<C>>,
    heard: Heard,
    /// Held by the one task that opens or checks a connection ahead of its use.
    opening: Mutex<()>,
}

impl<C: Wire> Link<C> {
    pub(super) fn new(hosts: &Arc<Hosts<C>>, size: usize) -> Arc<Self> {
        let (hosts, heard) = (hosts.clone(), Heard::default());
        let seats = hosts.all.iter().map(|_| Seats::new(size, heard.clone()));
        let seats: Arc<[_]> = seats.collect();
        let pool = Pool::new(size, move || {
            let (hosts, seats) = (hosts.clone(), seats.clone());
            async move { hosts.connect(&seats).await }
        });
        let opening = Mutex::new(());
        Arc::new(Self {
            pool,
            heard,
            opening,
        })
    }

    /// As [`Pool::run`].
    pub(in crate::store) async fn run<I: ?Sized, T>(
        &self,
        input: &I,
        call: impl for<'a> Fn(&'a mut Seated<C>, &'a I) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let answer = self.pool.run(input, call).await?;
        let now = Instant::now();
        self.heard.send_if_modified(|at| at.replace(now).is_none());
        Ok(answer)
    }

    /// As [`Pool::take`].
    pub(in crate::store) async fn take(
        &self,
        begin: impl for<'a> Fn(&'a mut Seated<C>) -> BoxFuture<'a, Result<()>>,
    ) -> Result<Taken<'_, Seated<C>>> {
        self.pool.take(begin).await
    }

    pub(super) fn close_idle(&self) {
        self.pool.close_idle();
    }

    /// Whether a pool of one has its connection, as far as can be told without asking.
    pub(super) fn is_open(&self) -> bool {
        let heard = *self.heard.borrow();
        is_recent(heard) || (heard.is_some() && self.pool.is_busy())
    }

    /// Opens a connection, or checks the one that is idle.
    pub(super) async fn open(&self) -> Result<()> {
        let _opening = self.opening.lock().await;
        if self.is_open() {
            return Ok(());
        }
        let checked = self.run(&self.heard, |connection, heard| {
            Box::pin(async {
                // A new connection needs no check.
                if is_recent(*heard.borrow()) {
                    return Ok(());
                }
                let answer = timeout(CHECK_TIMEOUT, connection.wire.check()).await;
                answer.map_err(|_| silent())?
            })
        });
        checked.await
    }

    /// [`open`](Self::open) on the watchdog's runtime, to which the connection must belong.
    pub(super) async fn open_apart(self: &Arc<Self>) -> Result<()> {
        let (link, mut heard) = (self.clone(), self.heard.subscribe());
        let (caller, opened) = oneshot::channel();
        Host::System.spawn_apart(async move {
            if let Ok(answer) = timeout(TIMEOUT, link.open()).await {
                caller.send(answer).ok();
            }
        });
        tokio::select! {
            answer = opened => answer.map_err(|_| silent())?,
            // The watchdog has connected first, and may go on to wait for a row.
            _ = heard.wait_for(|at| is_recent(*at)) => Ok(()),
        }
    }
}

fn is_recent(heard: Option<Instant>) -> bool {
    heard.is_some_and(|at| at.elapsed() < TRUSTED_FOR)
}

fn silent() -> Error {
    Error::unavailable("no answer")
}

#[cfg(test)]
mod tests {
    use async_trait::async_trait;

    use super::super::seats::Remains;
    use super::*;

    /// Its host counts the handshakes, and never answers the second.
    struct Fake;

    #[async_trait]
    impl Wire for Fake {
        type Host = AtomicUsize;
        type Session = usize;

        async fn open(handshakes: &AtomicUsize) -> Result<(Self, usize)> {
            match handshakes.fetch_add(1, Relaxed) {
                1 => std::future::pending().await,
                session => Ok((Self, session)),
            }
        }

        async fn check(&mut self) -> Result<()> {
            Ok(())
        }

        async fn end(&mut self, _: &usize) -> sqlx::Result<Remains> {
            Ok(Remains::Nothing)
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_handshake_that_an_outage_swallowed_holds_up_no_later_renewal() {
        let link = Link::<Fake>::new(&Hosts::new(vec![AtomicUsize::new(0)]), 1);
        let brief = Duration::from_millis(250);
        let unanswered = link.run(&(), |_, ()| Box::pin(std::future::pending::<Result<()>>()));
        assert!(timeout(brief, unanswered).await.is_err());
        let renew = || timeout(brief, link.run(&(), |_, ()| Box::pin(async { Ok(()) })));
        assert!(renew().await.is_err());
        renew().await.unwrap().unwrap();
    }
}
