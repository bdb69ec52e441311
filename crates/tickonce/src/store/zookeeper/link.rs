//! One connection that all calls share, and that is replaced when one of them fails.
//!
//! A pool would not do: ZooKeeper is quick only when requests are pipelined.

use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use zookeeper_client::{Client, SessionState};

use super::dial::Dialer;
use crate::{Error, Result, locked};

type Connection = Arc<Shared<BoxFuture<'static, Result<Client>>>>;

pub(super) struct Link {
    dialer: Arc<Dialer>,
    current: Mutex<Option<Connection>>,
}

impl Link {
    /// It connects on the runtime of its first call.
    pub(super) fn new(dialer: &Arc<Dialer>) -> Arc<Self> {
        Arc::new(Self {
            dialer: dialer.clone(),
            current: Mutex::default(),
        })
    }

    /// A call that fails on a used connection is sent once more on a new one,
    /// since the server may have restarted in between.
    pub(super) async fn run<T, F>(&self, call: impl Fn(Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let (connection, used) = self.connection();
        match self.run_on(connection, &call).await {
            Err(_) if used => self.run_on(self.connection().0, &call).await,
            answer => answer,
        }
    }

    /// The connection, and whether an earlier call began it.
    fn connection(&self) -> (Connection, bool) {
        let mut current = locked(&self.current);
        let used = current.is_some();
        let connection = current.get_or_insert_with(|| {
            // Connecting outlives a call that gives up. Otherwise a renewal,
            // whose timeouts shrink, would never get through a slow handshake.
            let dialer = self.dialer.clone();
            let dial = tokio::spawn(async move { dialer.dial().await });
            let dial = dial.map(|dialed| dialed.map_err(Error::unavailable)?);
            Arc::new(dial.boxed().shared())
        });
        (connection.clone(), used)
    }

    async fn run_on<T, F>(&self, connection: Connection, call: &impl Fn(Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let client = Shared::clone(&connection).await;
        let mut suspicion = Suspicion(self, Some(connection));
        let client = client?;
        // The client would hold requests back until its one host returns.
        let mut watcher = client.state_watcher();
        let lost = async {
            while watcher.state() == SessionState::SyncConnected {
                watcher.changed().await;
            }
        };
        let answer = tokio::select! {
            biased;
            () = lost => return Err(Error::unavailable("the connection was lost")),
            answer = call(client) => answer?,
        };
        suspicion.1 = None;
        Ok(answer)
    }
}

/// Retires the connection of a call that failed or was given up. Other calls finish on it.
struct Suspicion<'a>(&'a Link, Option<Connection>);

impl Drop for Suspicion<'_> {
    fn drop(&mut self) {
        if let Some(suspect) = &self.1 {
            locked(&self.0.current).take_if(|current| Arc::ptr_eq(current, suspect));
        }
    }
}
