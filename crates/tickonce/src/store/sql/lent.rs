//! A pool that the application lends to the store.

use std::time::Duration;

use async_trait::async_trait;
use sqlx::pool::PoolConnection;
use sqlx::{Database, Pool};

use super::seats::Wire;
use super::{Access, Cells, Param};
use crate::{Error, Result};

/// A handler that has taken the pool's last connection may be waiting for this very call.
const PATIENCE: Duration = Duration::from_millis(250);

/// A sqlx pool of the application's. Give a `PgPool` or a `MySqlPool` where one is wanted.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "transactions"), allow(unreachable_pub))]
pub struct AppPool {
    #[cfg(feature = "postgres")]
    pub(in crate::store) postgres: Option<sqlx::PgPool>,
    #[cfg(feature = "mysql")]
    pub(in crate::store) mysql: Option<sqlx::MySqlPool>,
}

#[cfg(all(feature = "transactions", feature = "postgres"))]
impl From<sqlx::PgPool> for AppPool {
    fn from(pool: sqlx::PgPool) -> Self {
        Self {
            postgres: Some(pool),
            #[cfg(feature = "mysql")]
            mysql: None,
        }
    }
}

#[cfg(all(feature = "transactions", feature = "mysql"))]
impl From<sqlx::MySqlPool> for AppPool {
    fn from(pool: sqlx::MySqlPool) -> Self {
        Self {
            #[cfg(feature = "postgres")]
            postgres: None,
            mysql: Some(pool),
        }
    }
}

pub(in crate::store) fn not_the_stores() -> Error {
    Error::invalid(
        "the pool does not lead to the tables that the URL does; give both the same database and schema",
    )
}

/// A driver's connection, as far as it can be one of the application's too.
#[async_trait]
pub(in crate::store) trait Lendable: Wire {
    type Database: Database;
    type Row: Cells + Send;

    fn pool(lent: &AppPool) -> Option<&Pool<Self::Database>>;

    /// Makes one call, and leaves the session's settings as they were.
    async fn fetch_on(
        db: &mut <Self::Database as Database>::Connection,
        access: Access,
        query: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<Self::Row>>;
}

/// `None` if the pool has no connection to spare, or is closed.
pub(super) async fn try_fetch<C: Lendable>(
    pool: &Pool<C::Database>,
    access: Access,
    query: &str,
    params: &[Param<'_>],
) -> Option<Result<Vec<C::Row>>> {
    if pool.num_idle() == 0 && pool.size() >= pool.options().get_max_connections() {
        return None;
    }
    let connection = tokio::time::timeout(PATIENCE, pool.acquire())
        .await
        .ok()?
        .ok()?;
    Some(fetch::<C>(connection, access, query, params).await)
}

pub(super) async fn fetch<C: Lendable>(
    connection: PoolConnection<C::Database>,
    access: Access,
    query: &str,
    params: &[Param<'_>],
) -> Result<Vec<C::Row>> {
    let mut borrowed = Borrowed {
        connection,
        is_clean: false,
    };
    let rows = C::fetch_on(&mut borrowed.connection, access, query, params).await?;
    borrowed.is_clean = true;
    Ok(rows)
}

/// Closes the connection unless its call has ended well, since it may have a transaction open or settings changed.
struct Borrowed<DB: Database> {
    connection: PoolConnection<DB>,
    is_clean: bool,
}

impl<DB: Database> Drop for Borrowed<DB> {
    fn drop(&mut self) {
        if !self.is_clean {
            self.connection.close_on_drop();
        }
    }
}
