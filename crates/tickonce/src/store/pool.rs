//! Connections that are reused only after a call on them has succeeded.
//!
//! sqlx's pool pings on every return, which doubles the round trips of a lock
//! and hangs on a connection whose call has just timed out.

use std::sync::Mutex;

use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;

use crate::{Result, locked};

type Connect<C> = Box<dyn Fn() -> BoxFuture<'static, Result<C>> + Send + Sync>;

pub(super) struct Pool<C> {
    connect: Connect<C>,
    idle: Mutex<Vec<C>>,
    room: Semaphore,
}

impl<C: Send> Pool<C> {
    pub(super) fn new<F>(size: usize, connect: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<C>> + Send + 'static,
    {
        Self {
            connect: Box::new(move || Box::pin(connect())),
            idle: Mutex::new(Vec::new()),
            room: Semaphore::new(size),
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
        self.run_on((self.connect)().await?, input, &call).await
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
