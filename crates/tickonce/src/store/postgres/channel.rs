//! Announcements, by `NOTIFY` and `LISTEN`.
//!
//! The server has one queue for all its databases, which cannot be emptied past a
//! listener that has stopped reading. When it is full, every `NOTIFY` fails.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use sqlx::Executor;
use sqlx::postgres::{PgListener, PgPoolOptions};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use xxhash_rust::xxh3::xxh3_64;

use super::connection::{Connection, check_primary, connect, greet};
use super::options::Host;
use crate::store::TIMEOUT;
use crate::store::announcements::{Channel, Subscription};
use crate::store::sql::server::Pools;
use crate::store::sql::{Access, Driver, Param, failure};
use crate::{Error, Result, locked};

/// The commit holds a lock that every other `NOTIFY` needs, so it waits for no disk and
/// no standby. Nothing is added to a queue that is backed up, by 8 MB of the usual 8 GB.
const NOTIFY: &str = "
    SELECT pg_notify($1, $2), set_config('synchronous_commit', 'off', true)
    WHERE pg_notification_queue_usage() < 0.001";

/// Has the server end a listener that no longer makes its checks (from version 14), or takes no data.
const END_IF_STALLED: &str = "
    SELECT set_config(name, '30s', false) FROM pg_settings
    WHERE name IN ('idle_session_timeout', 'tcp_user_timeout')";

/// For how long a listener leaves its place to calls, once one of them has found none.
const MAKE_ROOM_FOR: Duration = Duration::from_secs(300);
/// sqlx's pool keeps asking a server that refuses for this long.
const LOG_IN_TIMEOUT: Duration = Duration::from_secs(3);

struct Notifications {
    name: String,
    pools: Arc<Pools<Connection>>,
    hosts: Vec<Arc<Host>>,
    made_room: Arc<Mutex<Option<Instant>>>,
}

pub(super) fn new(
    namespace: &str,
    pools: Arc<Pools<Connection>>,
    hosts: Vec<Arc<Host>>,
) -> Arc<dyn Channel> {
    Arc::new(Notifications {
        // A channel's name has at most 63 bytes.
        name: format!("tickonce_{:016x}", xxh3_64(namespace.as_bytes())),
        pools,
        hosts,
        made_room: Arc::default(),
    })
}

impl Notifications {
    /// `None` behind a pooler, where a `LISTEN` would stay in a session that passes to others.
    async fn listen_at(&self, host: &Arc<Host>) -> Result<Option<Box<dyn Subscription>>> {
        if host.is_pooler {
            return Ok(None);
        }
        // sqlx listens only on a pool's connection.
        let log_in = |options| {
            let pool = PgPoolOptions::new().max_connections(1);
            let pool = pool.max_lifetime(None).idle_timeout(None);
            pool.acquire_timeout(LOG_IN_TIMEOUT).connect_with(options)
        };
        let pool = connect(host, log_in).await?;
        let mut db = pool.acquire().await.map_err(failure)?;
        if !greet(&mut db, host).await?.is_direct {
            db.close().await.ok();
            return Ok(None);
        }
        db.execute(END_IF_STALLED).await.map_err(failure)?;
        drop(db);
        let mut listener = PgListener::connect_with(&pool).await.map_err(failure)?;
        listener.eager_reconnect(false);
        listener.listen(&self.name).await.map_err(failure)?;
        Ok(Some(Box::new(Listening {
            listener,
            make_room: host.make_room.subscribe(),
            made_room: self.made_room.clone(),
        })))
    }
}

#[async_trait]
impl Channel for Notifications {
    async fn send(&self, payload: &str) -> Result<()> {
        let params = [Param::Text(&self.name), Param::Text(payload)];
        let sent = self.pools.fetch(Access::Write, NOTIFY, &params).await;
        sent.map(drop)
    }

    async fn subscribe(&self) -> Result<Option<Box<dyn Subscription>>> {
        let mut answer = Err(no_room());
        if locked(&self.made_room).is_some_and(|at| at.elapsed() < MAKE_ROOM_FOR) {
            return answer;
        }
        // Silent hosts must leave time for the others.
        let patience = TIMEOUT / self.hosts.len() as u32;
        for host in &self.hosts {
            let tried = timeout(patience, self.listen_at(host)).await;
            answer = tried.map_err(Error::unavailable).flatten();
            if answer.is_ok() {
                break;
            }
        }
        answer
    }
}

fn no_room() -> Error {
    Error::unavailable("the server's connections are needed for calls")
}

struct Listening {
    listener: PgListener,
    make_room: watch::Receiver<()>,
    made_room: Arc<Mutex<Option<Instant>>>,
}

#[async_trait]
impl Subscription for Listening {
    async fn next(&mut self) -> Result<Vec<u8>> {
        let received = tokio::select! {
            received = self.listener.try_recv() => received.map_err(failure)?,
            _ = self.make_room.changed() => {
                *locked(&self.made_room) = Some(Instant::now());
                return Err(no_room());
            }
        };
        let received = received.ok_or_else(|| Error::unavailable("the connection has ended"))?;
        Ok(received.payload().into())
    }

    async fn check(&mut self) -> Result<()> {
        check_primary(&mut self.listener).await
    }
}
