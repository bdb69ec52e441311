//! What PostgreSQL and MySQL share: their pools, and values as literals.

use std::sync::{Arc, OnceLock};

use super::lent::{self, Lendable};
use super::link::{Hosts, Link};
use super::shedlock::{self, Dialect};
use super::{Access, Driver, Param, failure};
use crate::Result;
use crate::store::announcements::Channel;
use crate::store::{Ask, Backend, Claim, StoreBuilder, TIMEOUT, USER_LOCKS};

/// The most connections of each kind. They are opened as they are needed.
const READERS: usize = 3;
const WRITERS: usize = 4;

/// Reads have their own connections, so that a busy dashboard delays no firing.
pub(in crate::store) struct Pools<C: Lendable> {
    readers: Arc<Link<C>>,
    writers: Arc<Link<C>>,
    /// The watchdog's connection for the locks that are taken through these.
    renewals: Arc<Link<C>>,
    /// The application's pool, once it is known to lead to the same tables. Never for the watchdog.
    lent: Arc<OnceLock<sqlx::Pool<C::Database>>>,
}

impl<C: Lendable> Pools<C> {
    pub(in crate::store) fn of(&self, access: Access) -> &Link<C> {
        match access {
            Access::Read => &self.readers,
            Access::Write => &self.writers,
        }
    }

    /// `None` if the call is to be made on a connection of the store's own.
    pub(in crate::store) async fn fetch_lent(
        &self,
        access: Access,
        query: &str,
        params: &[Param<'_>],
    ) -> Option<Result<Vec<C::Row>>> {
        lent::try_fetch::<C>(self.lent.get()?, access, query, params).await
    }

    /// Takes a lock through the store's own connections, looks for it through `pool`, and closes those.
    async fn borrow_from(&self, pool: &sqlx::Pool<C::Database>, backend: &Backend) -> Result<()> {
        let owner: Arc<str> = format!(
            "{:016x}",
            getrandom::u64().map_err(crate::Error::unavailable)?
        )
        .into();
        let claim = Claim {
            name: format!("{USER_LOCKS}tickonce.pool/{owner}").into(),
            owner,
            ttl: TIMEOUT,
        };
        backend.locks.main.acquire(&claim, Ask::default()).await?;
        let params = [Param::Text(&backend.namespace), Param::Text(&claim.name)];
        let query = "SELECT owner FROM tickonce_locks WHERE namespace = $1 AND name = $2";
        let found = lent::fetch::<C>(
            pool.acquire().await.map_err(failure)?,
            Access::Read,
            query,
            &params,
        )
        .await;
        backend
            .locks
            .main
            .release(&[Claim {
                ttl: Default::default(),
                ..claim.clone()
            }])
            .await?;
        if found.map_err(|error| error.about("the pool"))?.is_empty() {
            return Err(lent::not_the_stores());
        }
        self.lent.get_or_init(|| pool.clone());
        self.readers.close_idle();
        self.writers.close_idle();
        Ok(())
    }

    /// See [`Driver::open_renewals`].
    pub(in crate::store) async fn open_renewal_link(&self) -> Result<()> {
        if self.renewals.is_open() {
            return Ok(());
        }
        // Together, since the lease is already being counted.
        let writer = async {
            if self.lent.get().is_none() {
                self.writers.open().await
            } else {
                Ok(())
            }
        };
        let (writer, renewals) = tokio::join!(writer, self.renewals.open_apart());
        writer?;
        renewals.map_err(|error| error.about("cannot open the connection that renews locks"))
    }
}

/// Connects. `channel` makes the one for announcements, if the server has them.
pub(in crate::store) async fn open<C: Lendable>(
    settings: &StoreBuilder,
    hosts: Vec<C::Host>,
    shedlock: shedlock::Settings,
    channel: impl FnOnce(Arc<Pools<C>>) -> Option<Arc<dyn Channel>>,
) -> Result<Backend>
where
    Pools<C>: Dialect,
{
    let hosts = Hosts::<C>::new(hosts);
    let (readers, writers) = (Link::new(&hosts, READERS), Link::new(&hosts, WRITERS));
    let lent = Arc::<OnceLock<_>>::default();
    // Each layout has a watchdog, which makes all its calls on one connection of its own.
    let layout = || {
        let renewals = Link::new(&hosts, 1);
        let pools = |readers: &Arc<Link<C>>, writers: &Arc<Link<C>>, lent| Pools {
            lent,
            readers: readers.clone(),
            writers: writers.clone(),
            renewals: renewals.clone(),
        };
        let main = Arc::new(pools(&readers, &writers, lent.clone()));
        (main, pools(&renewals, &renewals, Arc::default()))
    };
    let ((main, renewals), (java_main, java_renewals)) = (layout(), layout());
    // Apart, so that a wrong password is not reported as a missing table.
    main.fetch(Access::Read, "SELECT 1", &[]).await?;
    let channel = channel(main.clone());
    let backend = Backend {
        shedlock: Some(shedlock::side(shedlock, java_main, java_renewals)),
        ..super::open(&settings.namespace, (main.clone(), renewals), channel).await?
    };
    if let Some(pool) = &settings.pool {
        main.borrow_from(C::pool(pool).ok_or_else(lent::not_the_stores)?, &backend)
            .await?;
    }
    Ok(backend)
}

/// `query` with each `$n` replaced by what `literal` writes for that parameter.
/// What it has written is never read again, so a `$1` in a value stays text.
pub(in crate::store) fn inline<P>(
    query: &str,
    params: &[P],
    literal: impl Fn(&mut String, &P),
) -> String {
    let mut pieces = query.split('$');
    let mut sql = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
        match piece[..piece.len() - rest.len()].parse::<usize>() {
            Ok(number) => literal(&mut sql, &params[number - 1]),
            // A JSON path.
            Err(_) => sql.push('$'),
        }
        sql.push_str(rest);
    }
    sql
}

#[cfg(test)]
mod tests {
    use super::inline;

    #[test]
    fn a_value_that_looks_like_a_parameter_stays_a_value() {
        let mut params = ["$2"; 10];
        params[9] = "ten";
        let sql = inline("$1, '$.a', $10$1", &params, |sql, text| sql.push_str(text));
        assert_eq!(sql, "$2, '$.a', ten$2");
    }
}
