use std::fmt;

use jiff::Timestamp;

use super::{Backend, Store, TIMEOUT, memory, url, within};
use crate::limits::check_name;
use crate::pulse::Pulses;
use crate::{Error, Result};

/// The settings of a [`Store`] that is not yet connected.
#[derive(Clone)]
#[must_use]
pub struct StoreBuilder {
    pub(super) url: String,
    pub(super) namespace: String,
    pub(super) create: bool,
    #[cfg(feature = "_sql_server")]
    pub(super) pool: Option<super::sql::lent::AppPool>,
    pulses: Pulses,
}

impl StoreBuilder {
    pub(super) fn new(url: String) -> Self {
        Self {
            url: url.trim().to_owned(),
            namespace: "default".into(),
            create: true,
            #[cfg(feature = "_sql_server")]
            pool: None,
            pulses: Pulses::default(),
        }
    }

    /// Keeps applications apart: each namespace has its own jobs, runs, nodes
    /// and locks. Default: `default`.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = namespace.into();
        self
    }

    /// Whether a missing SQLite file is created, or an error. Default: created.
    /// It makes no difference to other stores.
    pub fn create(mut self, create: bool) -> Self {
        self.create = create;
        self
    }

    /// Has a PostgreSQL or MySQL store make its calls through the application's pool, and leave each connection as it was.
    ///
    /// It still needs the URL: renewals and announcements have connections of their own, so that a busy pool costs
    /// no lease, and so do calls for which the pool has none to spare. [`connect`](Self::connect) fails with
    /// [`Invalid`](crate::ErrorKind::Invalid) if the two lead to different tables.
    #[cfg(all(feature = "transactions", feature = "_sql_server"))]
    pub fn pool(mut self, pool: impl Into<super::AppPool>) -> Self {
        self.pool = Some(pool.into());
        self
    }

    /// Says that `first` is this process's other connection to the same store, so that both
    /// know of the [troubles](crate::Client::local_troubles) of the nodes that run on either.
    pub fn beside(mut self, first: &Store) -> Self {
        self.pulses = first.pulses().clone();
        self
    }

    /// Connects, and creates the tables that are missing. What the first release stored is
    /// migrated when jobs are first used, and never by a program that only takes locks.
    ///
    /// Fails with [`Invalid`](crate::ErrorKind::Invalid) for a bad URL or
    /// namespace, [`Unavailable`](crate::ErrorKind::Unavailable) if the store
    /// does not answer in 10 s, and [`Incompatible`](crate::ErrorKind::Incompatible)
    /// if its tables are damaged or from a newer version.
    pub async fn connect(self) -> Result<Store> {
        check_name("namespace", &self.namespace)?;
        let name = url::redact(&self.url);
        // Boxed, since the drivers' futures nest so deep that a caller's own would pass the compiler's limit.
        let backend = within(TIMEOUT, &name, Box::pin(self.open())).await?;
        #[cfg(feature = "_sql_server")]
        if self.pool.is_some() && (backend.shedlock.is_none() || !backend.capabilities.has_inbox) {
            return Err(super::sql::lent::not_the_stores());
        }
        let store = Store::new(name, backend);
        store.shared.pulses.get_or_init(|| self.pulses);
        Ok(store)
    }

    /// The SQL that makes this store's tables and lets `role` use them, for an administrator
    /// to run where the role may not create tables itself. It does not connect.
    ///
    /// The role defaults to the URL's user, or else `tickonce`. On MySQL it may be `USER@HOST`.
    ///
    /// Fails with [`Invalid`](crate::ErrorKind::Invalid) unless the store is PostgreSQL, MySQL,
    /// MariaDB or SQLite, or if the role's name has a quote, `$`, `\` or a control character.
    pub fn schema(&self, role: Option<&str>) -> Result<String> {
        #[cfg(feature = "_sql")]
        return super::script::write(&self.url, role);
        #[cfg(not(feature = "_sql"))]
        {
            let _ = role;
            Err(Error::invalid(
                "this build has no SQL store; enable its feature",
            ))
        }
    }

    async fn open(&self) -> Result<Backend> {
        let missing = |feature| {
            Error::invalid(format_args!(
                "this build lacks tickonce's `{feature}` feature; enable it"
            ))
        };
        #[allow(unreachable_patterns)]
        match url::scheme(&self.url).as_deref() {
            Some("memory") => Ok(memory::open(Timestamp::now())),
            #[cfg(feature = "sqlite")]
            Some("sqlite") => super::sqlite::open(self).await,
            #[cfg(feature = "postgres")]
            Some("postgres" | "postgresql") => super::postgres::open(self).await,
            #[cfg(feature = "mysql")]
            Some("mysql" | "mariadb") => super::mysql::open(self).await,
            Some("mysql" | "mariadb") => Err(missing("mysql")),
            #[cfg(feature = "redis")]
            Some("redis" | "rediss" | "redis+sentinel" | "redis+cluster") => {
                super::redis::open(self).await
            }
            Some("redis" | "rediss" | "redis+sentinel" | "redis+cluster") => Err(missing("redis")),
            #[cfg(feature = "zookeeper")]
            Some("zookeeper") => super::zookeeper::open(self).await,
            Some("zookeeper") => Err(missing("zookeeper")),
            #[cfg(feature = "etcd")]
            Some("etcd") => super::etcd::open(self).await,
            Some("etcd") => Err(missing("etcd")),
            Some("sqlite") => Err(missing("sqlite")),
            Some("postgres" | "postgresql") => Err(missing("postgres")),
            _ => Err(Error::invalid(
                "not a store's URL; use sqlite:PATH, memory:, or one that starts with postgres://, mysql://, redis://, zookeeper:// or etcd://",
            )),
        }
    }
}

impl fmt::Debug for StoreBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreBuilder")
            .field("url", &url::redact(&self.url))
            .field("namespace", &self.namespace)
            .finish_non_exhaustive()
    }
}
