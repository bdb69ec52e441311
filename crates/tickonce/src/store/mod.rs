//! Where jobs, runs and locks are kept.

#[cfg(feature = "_remote")]
#[allow(dead_code, reason = "each backend uses only a part")]
mod address;
#[cfg(any(feature = "_sql", feature = "redis"))]
#[cfg_attr(not(any(feature = "postgres", feature = "redis")), allow(dead_code))]
mod announcements;
mod backend;
mod bucket;
mod builder;
pub(crate) mod chunks;
pub(crate) mod codec;
#[cfg(test)]
mod conformance;
pub(crate) mod documents;
#[cfg(feature = "etcd")]
mod etcd;
#[cfg(test)]
pub(crate) mod faulty;
mod flags;
mod hints;
mod inbox;
pub(crate) mod line;
pub(crate) mod marks;
mod memory;
#[cfg_attr(not(any(feature = "_sql", feature = "redis")), allow(dead_code))]
mod migration;
#[cfg(feature = "mysql")]
mod mysql;
mod no_jobs;
mod polls;
#[cfg(feature = "_remote")]
#[cfg_attr(not(feature = "_sql"), allow(dead_code))]
mod pool;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "redis")]
mod redis;
#[cfg(any(feature = "_sql", feature = "redis"))]
mod remote;
#[cfg(feature = "_remote")]
#[allow(dead_code, reason = "each backend uses only a part")]
mod schema;
#[cfg(feature = "_sql")]
mod script;
#[cfg(feature = "_sql")]
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
pub(crate) mod subscribers;
mod text;
#[cfg(any(
    feature = "etcd",
    feature = "mysql",
    feature = "redis",
    feature = "zookeeper"
))]
#[allow(dead_code, reason = "each backend uses only a part")]
mod tls;
pub(crate) mod tombstone;
mod url;
pub(crate) mod watchdog;
#[cfg(feature = "zookeeper")]
mod zookeeper;

pub(crate) use backend::*;
pub(crate) use bucket::{Bucket, Buckets};
pub use builder::StoreBuilder;
pub(crate) use chunks::{Chunk, ChunkStore};
pub use documents::{Document, Documents};
pub(crate) use flags::Flags;
pub(crate) use hints::{Hints, Listeners};
pub(crate) use inbox::{Inbox, InboxRow, Rows};
pub(crate) use line::{InLine, Line, Stretch};
pub(crate) use marks::{Mark, Marks};
#[cfg(all(feature = "transactions", feature = "_sql"))]
pub use sql::application::{AppConnection, AppTransaction};
#[cfg(all(feature = "transactions", feature = "_sql_server"))]
pub use sql::lent::AppPool;
pub(crate) use text::Text;

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use jiff::Timestamp;

use self::polls::{Polls, SharedReads};
use self::watchdog::Watchdog;
use crate::host::Host;
use crate::job::Layout;
use crate::pulse::{Pulse, Pulses};
use crate::{Error, Result};

/// How long a call may take, connecting included.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How often a change is tried on a record that keeps changing, and what is said then.
pub(crate) const CONFLICTS: u64 = 500;
pub(crate) const TOO_FAST: &str = "it keeps changing too fast; try again";

/// A connection to the database that nodes share. Clones share it.
///
/// `Display` gives its URL without credentials, and `memory:` for every memory store.
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    timeout: Duration,
    layout: Layout,
    /// Of the node whose locks are taken through this.
    pulse: Option<Arc<Pulse>>,
    /// For the nodes that stand for workers.
    reads: Option<Arc<SharedReads>>,
}

/// One backend's side of a store.
pub(crate) struct Backend {
    /// `None` for a store that holds locks only.
    pub(crate) jobs: Option<Arc<dyn JobStore>>,
    pub(crate) locks: LockSide,
    /// The locks as ShedLock lays them out, if it does so on this store.
    pub(crate) shedlock: Option<LockSide>,
    pub(crate) host: Host,
    /// For a store that is private: the nodes that it tells of every change.
    listeners: Option<Arc<Listeners>>,
    pub(crate) capabilities: Capabilities,
    /// For an application's transactions. Empty for a store that has no inbox.
    #[cfg_attr(not(all(feature = "transactions", feature = "_sql")), allow(dead_code))]
    namespace: String,
}

/// What a backend promises beyond the contract that all of them keep.
#[derive(Clone, Copy, Default)]
pub(crate) struct Capabilities {
    /// A call is complete when it is first polled. So it needs no runtime, and never takes effect late.
    pub(crate) is_immediate: bool,
    /// It lives and dies with this process, and no other sees it. So no node can
    /// die before it does, and nothing happens in it unseen.
    pub(crate) is_private: bool,
    /// It is a database in which applications can have transactions.
    pub(crate) has_inbox: bool,
    /// All that it holds takes memory, so it keeps less output.
    pub(crate) is_in_memory: bool,
}

impl Backend {
    /// Of a store outside this process, which holds no jobs so far.
    #[cfg(feature = "_remote")]
    fn remote(locks: LockSide, shedlock: Option<LockSide>) -> Self {
        Self {
            jobs: None,
            locks,
            shedlock,
            host: Host::System,
            listeners: None,
            capabilities: Capabilities::default(),
            namespace: String::new(),
        }
    }
}

#[derive(Clone)]
pub(crate) struct LockSide {
    pub(crate) main: Arc<dyn LockStore>,
    /// The same locks through a connection that only the watchdog uses. It is
    /// called on the watchdog's own runtime, and must connect there.
    pub(crate) renewals: Arc<dyn LockStore>,
}

struct Shared {
    name: String,
    backend: Backend,
    random: Mutex<fastrand::Rng>,
    last_deleted_id: Mutex<i64>,
    /// Of the tasks that were added through it.
    last_order: Mutex<i64>,
    pulses: OnceLock<Pulses>,
    /// One for each layout.
    watchdogs: [OnceLock<Arc<Watchdog>>; 2],
}

impl Store {
    /// Connects to `url` in the default namespace, creating the tables if needed.
    ///
    /// | URL | Feature |
    /// |---|---|
    /// | `memory:` | none |
    /// | `sqlite:PATH` | `sqlite` (default) |
    /// | `postgres://USER:PASSWORD@HOST/DATABASE` | `postgres` |
    /// | `mysql://USER:PASSWORD@HOST/DATABASE`, or `mariadb://…` | `mysql` |
    /// | `redis://HOST`, `rediss://HOST`, `redis+sentinel://HOSTS/MASTER`, `redis+cluster://HOSTS` | `redis` |
    /// | `zookeeper://HOST:PORT,HOST:PORT/ROOT` (locks only) | `zookeeper` |
    /// | `etcd://USER:PASSWORD@HOST:PORT,HOST:PORT` (locks only) | `etcd` |
    pub async fn connect(url: impl Into<String>) -> Result<Self> {
        Self::builder(url).connect().await
    }

    /// Like [`connect`](Self::connect), with settings.
    pub fn builder(url: impl Into<String>) -> StoreBuilder {
        StoreBuilder::new(url.into())
    }

    /// A new, empty store inside this process. It keeps time by tokio's clock,
    /// so a paused runtime runs a month of schedule in an instant.
    pub fn memory() -> Self {
        Self::memory_at(Timestamp::now())
    }

    /// A memory store whose clock starts at `now`, for tests.
    pub fn memory_at(now: Timestamp) -> Self {
        Self::new(url::MEMORY.into(), memory::open(now))
    }

    pub(crate) fn new(name: String, backend: Backend) -> Self {
        let seed = getrandom::u64().expect("the system has no source of randomness");
        Self::seeded(name, backend, seed)
    }

    fn seeded(name: String, backend: Backend, seed: u64) -> Self {
        let shared = Shared {
            name,
            backend,
            random: Mutex::new(fastrand::Rng::with_seed(seed)),
            last_deleted_id: Mutex::new(0),
            last_order: Mutex::new(0),
            pulses: OnceLock::new(),
            watchdogs: Default::default(),
        };
        Self {
            shared: Arc::new(shared),
            timeout: TIMEOUT,
            layout: Layout::Native,
            pulse: None,
            reads: None,
        }
    }

    /// The same store, with leases that are renewed only while `pulse` beats.
    pub(crate) fn tied_to(&self, pulse: &Arc<Pulse>) -> Self {
        Self {
            pulse: Some(pulse.clone()),
            ..self.clone()
        }
    }

    /// The same store, for nodes that stand for workers. They share their polls. And workers can die alone, so it is never private.
    pub(crate) fn for_workers(&self) -> Self {
        Self {
            reads: Some(Arc::default()),
            ..self.clone()
        }
    }

    pub(crate) fn polls(&self) -> Polls<'_> {
        Polls {
            store: self,
            shared: self.reads.as_deref(),
        }
    }

    pub(crate) fn pulse(&self) -> Option<&Arc<Pulse>> {
        self.pulse.as_ref()
    }

    pub(crate) fn pulses(&self) -> &Pulses {
        self.shared.pulses.get_or_init(Pulses::default)
    }

    /// The same store, with calls that give up sooner.
    pub(crate) fn impatient(&self, timeout: Duration) -> Self {
        Self {
            timeout: timeout.min(TIMEOUT),
            ..self.clone()
        }
    }

    /// The same store, with its locks in `layout`.
    pub(crate) fn in_layout(&self, layout: Layout) -> Result<Self> {
        if layout == Layout::ShedLock && self.backend().shedlock.is_none() {
            return Err(Error::invalid(format_args!(
                "store {self} has no ShedLock layout; use the store that the Java side uses"
            )));
        }
        Ok(Self {
            layout,
            ..self.clone()
        })
    }

    /// Whether it [holds jobs](Self::holds_jobs), and using those would migrate nothing.
    #[doc(hidden)]
    pub async fn is_current(&self) -> Result<bool> {
        match self.backend().jobs.as_ref().map(|jobs| jobs.migration()) {
            Some(Some(migration)) => Ok(!self.call(migration.is_needed()).await?),
            jobs => Ok(jobs.is_some()),
        }
    }

    /// Refuses a server on which no node could store its jobs. A node asks first, so that it
    /// leaves what an earlier release has stored there as it is.
    #[doc(hidden)]
    pub async fn check_fit_for_jobs(&self) -> Result<()> {
        match self
            .backend()
            .jobs
            .as_ref()
            .and_then(|jobs| jobs.migration())
        {
            Some(migration) => self.call(migration.check_fit()).await,
            None => Ok(()),
        }
    }

    /// Whether nodes share jobs and history through it. ZooKeeper and etcd hold locks only.
    pub fn holds_jobs(&self) -> bool {
        self.backend().jobs.is_some()
    }

    #[cfg(all(feature = "transactions", feature = "_sql"))]
    fn namespace(&self) -> &str {
        &self.backend().namespace
    }

    pub(crate) fn layout(&self) -> Layout {
        self.layout
    }

    pub(crate) fn backend(&self) -> &Backend {
        &self.shared.backend
    }

    pub(crate) fn jobs(&self) -> &dyn JobStore {
        self.backend().jobs.as_deref().unwrap_or(&no_jobs::NoJobs)
    }

    pub(crate) fn locks(&self) -> &dyn LockStore {
        &*self.lock_side().main
    }

    pub(crate) fn lock_side(&self) -> &LockSide {
        match (self.layout, &self.backend().shedlock) {
            (Layout::ShedLock, Some(side)) => side,
            _ => &self.backend().locks,
        }
    }

    pub(crate) fn host(&self) -> Host {
        self.backend().host
    }

    pub(crate) fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.backend().capabilities;
        capabilities.is_private &= self.reads.is_none();
        capabilities
    }

    pub(crate) fn random(&self) -> u64 {
        crate::locked(&self.shared.random).u64(..)
    }

    /// A number that no other process comes up with. The generator alone has only 64 bits.
    pub(crate) fn unique(&self) -> u128 {
        u128::from(self.host().now().as_micros() as u64 ^ self.random()) << 64
            | u128::from(self.random())
    }

    /// The first of `count` numbers that put tasks behind all that were added through this store before.
    pub(crate) fn next_orders(&self, count: usize, now: Timestamp) -> i64 {
        let mut last = crate::locked(&self.shared.last_order);
        let first = now.as_microsecond().max(*last + 1);
        *last = first + count as i64 - 1;
        first
    }

    pub(crate) async fn scan(&self, stretch: Stretch, limit: usize) -> Result<Vec<InLine>> {
        let mut found = self.call(self.jobs().scan(&[(stretch, limit)])).await?;
        Ok(found.pop().unwrap_or_default())
    }

    /// `None` if it has none.
    pub(crate) async fn inbox(&self) -> Result<Option<&dyn Inbox>> {
        match self.capabilities().has_inbox {
            true => self.call(self.jobs().inbox()).await,
            false => Ok(None),
        }
    }

    pub(crate) async fn chunks(&self) -> Result<&dyn ChunkStore> {
        self.call(self.jobs().chunk_store()).await
    }

    pub(crate) fn new_version(&self) -> Version {
        self.random() as Version
    }

    /// Waits a random moment after a conflict, and longer after many.
    pub(crate) async fn give_way(&self, conflicts: u64) {
        let pause = self.random() % (conflicts.min(20) * 1000 + 1);
        tokio::time::sleep(Duration::from_micros(pause)).await;
    }

    /// The one that renews the locks of this layout.
    pub(crate) fn watchdog(&self) -> &Arc<Watchdog> {
        self.shared.watchdogs[self.layout as usize].get_or_init(|| Watchdog::new(self))
    }

    /// Awaits a backend call for a bounded time, and names the store in its error.
    /// The time that it waits for a migration does not count: each step of that has its own bound.
    pub(crate) async fn call<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let patience = async {
            tokio::time::sleep(self.timeout).await;
            while (self.jobs().migration()).is_some_and(|it| it.was_busy_within(self.timeout)) {
                tokio::time::sleep(self.timeout).await;
            }
            self.timeout
        };
        until(patience, self, call).await
    }
}

pub(crate) async fn within<T>(
    timeout: Duration,
    store: &(impl fmt::Display + Sync),
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    let patience = async {
        tokio::time::sleep(timeout).await;
        timeout
    };
    until(patience, store, call).await
}

/// Gives `call` up when `patience` ends, with the time that it had.
async fn until<T>(
    patience: impl Future<Output = Duration>,
    store: &(impl fmt::Display + Sync),
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    #[cfg(feature = "metrics")]
    let began = std::time::Instant::now();
    let answer = tokio::select! {
        biased;
        answer = call => answer,
        timeout = patience => Err(Error::unavailable(format_args!("no answer within {timeout:?}"))),
    };
    #[cfg(feature = "metrics")]
    crate::meter::METER.store_call(began.elapsed(), answer.is_err());
    answer.map_err(|error| error.about(format_args!("store {store}")))
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shared.name)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.shared.name).finish()
    }
}
