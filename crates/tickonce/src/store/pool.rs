//! Connections that are reused only after a call on them has succeeded.
//!
//! sqlx's pool pings on every return, which doubles the round trips of a lock
//! and hangs on a connection whose call has just timed out.

use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use tokio::sync::{MutexGuard, Semaphore, SemaphorePermit, oneshot};

use crate::{Error, Result, locked};

type Connect<C> = Box<dyn Fn() -> BoxFuture<'static, Result<C>> + Send + Sync>;

pub(super) struct Pool<C> {
    connect: Connect<C>,
    idle: Arc<Mutex<Vec<C>>>,
    room: Semaphore,
    /// For the one handshake that may outlive its call.
    patience: Arc<Semaphore>,
    taking: tokio::sync::Mutex<()>,
}

/// A connection that counts among its pool's, and is closed when it is dropped.
pub(super) struct Taken<'a, C> {
    pub(super) connection: C,
    _place: (Option<SemaphorePermit<'a>>, MutexGuard<'a, ()>),
}

impl<C: Send + 'static> Pool<C> {
    pub(super) fn new<F>(size: usize, connect: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<C>> + Send + 'static,
    {
        Self {
            connect: Box::new(move || Box::pin(connect())),
            idle: Arc::default(),
            room: Semaphore::new(size),
            patience: Arc::new(Semaphore::new(1)),
            taking: Default::default(),
        }
    }

    /// Makes a call with `input` on some connection.
    ///
    /// A call that fails on a used connection is sent once more on a new one,
    /// since the server may have restarted, or become a standby, in between.
    pub(super) async fn run<I: ?Sized, T>(
        &self,
        input: &I,
        call: impl for<'a> Fn(&'a mut C, &'a I) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let _room = self.room.acquire().await;
        let idle = locked(&self.idle).pop();
        if let Some(connection) = idle
            && let Ok(answer) = self.run_on(connection, input, &call).await
        {
            return Ok(answer);
        }
        // A handshake that outlived its call may have taken the server's last place.
        let opened = self.open().await;
        let connection = opened.or_else(|error| locked(&self.idle).pop().ok_or(error))?;
        self.run_on(connection, input, &call).await
    }

    /// Takes a connection for good, once `begin` has succeeded on it. One is taken at a time, so that calls keep the others.
    pub(super) async fn take(
        &self,
        begin: impl for<'a> Fn(&'a mut C) -> BoxFuture<'a, Result<()>>,
    ) -> Result<Taken<'_, C>> {
        let turn = self
            .taking
            .try_lock()
            .map_err(|_| super::snapshot_in_use())?;
        let room = self.room.acquire().await.ok();
        let mut idle = locked(&self.idle).pop();
        if let Some(connection) = &mut idle
            && begin(connection).await.is_err()
        {
            idle = None;
        }
        let connection = match idle {
            Some(connection) => connection,
            None => {
                let mut opened = self.open().await?;
                begin(&mut opened).await?;
                opened
            }
        };
        Ok(Taken {
            connection,
            _place: (room, turn),
        })
    }

    #[cfg(feature = "_sql_server")]
    pub(super) fn close_idle(&self) {
        locked(&self.idle).clear();
    }

    /// Whether a further call would have to wait.
    #[cfg(feature = "_sql_server")]
    pub(super) fn is_busy(&self) -> bool {
        self.room.available_permits() == 0
    }

    /// Connecting outlives a call that gives up. Otherwise a renewal, whose
    /// timeouts shrink, would never get through a handshake that is slow. Only one
    /// does, or calls that keep giving up would use up a slow server's connections.
    async fn open(&self) -> Result<C> {
        let (connect, idle) = ((self.connect)(), self.idle.clone());
        let Ok(patience) = self.patience.clone().try_acquire_owned() else {
            return connect.await;
        };
        let (caller, opened) = oneshot::channel();
        tokio::spawn(async move {
            let _patience = patience;
            if let Ok(connection) = tokio::time::timeout(super::TIMEOUT, connect).await
                && let Err(Ok(spare)) = caller.send(connection)
                && let mut idle = locked(&idle)
                && idle.is_empty()
            {
                idle.push(spare);
            }
        });
        let silent = || Error::unavailable("no answer while connecting");
        opened.await.map_err(|_| silent())?
    }

    async fn run_on<I: ?Sized, T>(
        &self,
        mut connection: C,
        input: &I,
        call: &impl for<'a> Fn(&'a mut C, &'a I) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let mut suspicion = Suspicion(Some(&self.idle));
        let answer = call(&mut connection, input).await?;
        suspicion.0 = None;
        locked(&self.idle).push(connection);
        Ok(answer)
    }
}

/// Closes the idle connections after a call has failed or was given up:
/// they lead to the same place, and each would cost another timeout.
struct Suspicion<'a, C>(Option<&'a Mutex<Vec<C>>>);

impl<C> Drop for Suspicion<'_, C> {
    fn drop(&mut self) {
        if let Some(idle) = self.0 {
            locked(idle).clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn calls_that_are_shorter_than_a_handshake_get_through_in_the_end() {
        let pool = Pool::new(1, async || {
            sleep(Duration::from_millis(900)).await;
            Ok(())
        });
        let mut answers = Vec::new();
        for _ in 0..5 {
            let call = pool.run(&(), |(), ()| Box::pin(async { Ok(()) }));
            answers.push(timeout(Duration::from_millis(250), call).await.is_ok());
        }
        assert_eq!(answers, [false, false, false, false, true]);
    }

    #[tokio::test(start_paused = true)]
    async fn calls_that_keep_giving_up_leave_one_handshake_behind() {
        let handshakes = Arc::new(());
        let counted = Arc::downgrade(&handshakes);
        let pool = Pool::<()>::new(1, move || {
            let counted = counted.upgrade();
            async move {
                let _counted = counted;
                std::future::pending().await
            }
        });
        for _ in 0..20 {
            let call = pool.run(&(), |(), ()| Box::pin(async { Ok(()) }));
            assert!(timeout(Duration::from_millis(250), call).await.is_err());
        }
        assert_eq!(Arc::strong_count(&handshakes) - 1, 1);
    }
}
