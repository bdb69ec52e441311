//! What the SQL backends share: every call is one query, written once per dialect.
//!
//! One query is one round trip and its own transaction, so a node that
//! freezes holds no lock in the database. Times are microseconds since 1970.

#[cfg(all(feature = "transactions", feature = "_sql"))]
pub(super) mod application;
#[cfg(feature = "_sql_server")]
pub(super) mod certificate;
mod chunks;
mod inbox;
pub(super) mod jobs;
#[cfg(feature = "_sql_server")]
pub(super) mod lent;
#[cfg(feature = "_sql_server")]
mod link;
mod locks;
pub(super) mod queries;
pub(super) mod schema;
#[cfg(feature = "_sql_server")]
pub(super) mod seats;
#[cfg(feature = "_sql_server")]
pub(super) mod server;
#[cfg(feature = "_sql_server")]
pub(super) mod shedlock;
mod snapshot;

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use sqlx::{ColumnIndex, Decode, Type, ValueRef};

use queries::Queries;

use super::announcements::Channel;
use super::{Backend, LockSide, Timed};
use crate::{Error, ErrorKind, Result};

pub(super) enum Param<'a> {
    Int(i64),
    Text(&'a str),
    /// Columns of one length.
    Table(Vec<Column<'a>>),
}

pub(super) enum Column<'a> {
    Ints(Vec<Option<i64>>),
    Texts(Vec<Option<&'a str>>),
    Blobs(Vec<Option<&'a [u8]>>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    Write,
}

#[async_trait]
pub(super) trait Driver: Send + Sync + 'static {
    type Row: Cells + Send;
    const QUERIES: Queries;

    /// `query` holds nothing from outside but identifiers that have been checked.
    async fn fetch(
        &self,
        access: Access,
        query: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<Self::Row>>;

    /// Begins a transaction whose reads all see one moment. It locks no row.
    async fn begin_snapshot(&self) -> Result<Box<dyn Transaction<Self::Row> + '_>>;

    /// Goes before asking for a lock. A server that has no room for the watchdog's
    /// connection must fail the request, rather than the lease once work has begun.
    async fn open_renewals(&self) -> Result<()> {
        Ok(())
    }
}

/// How long a server waits for the next read of a snapshot before it hangs up.
#[cfg(feature = "_sql_server")]
pub(super) const SNAPSHOT_PATIENCE: std::time::Duration = std::time::Duration::from_secs(30);

/// It has a connection to itself. Dropping it closes that, which ends it.
#[async_trait]
pub(super) trait Transaction<Row>: Send {
    async fn read(&mut self, query: &str, params: &[Param<'_>]) -> Result<Vec<Row>>;
}

/// A row's cells, by position.
pub(super) trait Cells {
    fn int(&self, at: usize) -> Result<i64>;
    fn is_null(&self, at: usize) -> Result<bool>;
    fn text(&self, at: usize) -> Result<Option<&str>>;
    fn blob(&self, at: usize) -> Result<Option<Vec<u8>>>;

    fn shared(&self, at: usize) -> Result<Arc<str>> {
        Ok(self.text(at)?.unwrap_or_default().into())
    }

    fn optional_time(&self, at: usize) -> Result<Option<Timestamp>> {
        (!self.is_null(at)?).then(|| self.time(at)).transpose()
    }

    fn time(&self, at: usize) -> Result<Timestamp> {
        let time = Timestamp::from_microsecond(self.int(at)?);
        time.map_err(|error| Error::new(ErrorKind::Incompatible, error))
    }
}

impl<R: sqlx::Row> Cells for R
where
    usize: ColumnIndex<R>,
    for<'r> i64: Decode<'r, R::Database> + Type<R::Database>,
    for<'r> &'r str: Decode<'r, R::Database> + Type<R::Database>,
    for<'r> Vec<u8>: Decode<'r, R::Database> + Type<R::Database>,
{
    fn int(&self, at: usize) -> Result<i64> {
        self.try_get(at).map_err(failure)
    }

    fn is_null(&self, at: usize) -> Result<bool> {
        Ok(self.try_get_raw(at).map_err(failure)?.is_null())
    }

    fn text(&self, at: usize) -> Result<Option<&str>> {
        self.try_get(at).map_err(failure)
    }

    fn blob(&self, at: usize) -> Result<Option<Vec<u8>>> {
        self.try_get(at).map_err(failure)
    }
}

struct Sql<D> {
    driver: Arc<D>,
    namespace: String,
}

/// `renewals` must share no connection with `driver`.
pub(super) async fn open<D: Driver>(
    namespace: &str,
    (driver, renewals): (Arc<D>, D),
    channel: Option<Arc<dyn Channel>>,
) -> Result<Backend> {
    let side = |driver| {
        let namespace = namespace.to_owned();
        Arc::new(Sql { driver, namespace })
    };
    let (main, renewals) = (side(driver), side(Arc::new(renewals)));
    let schema = Arc::new(schema::SqlSchema::prepare(main.clone()).await?);
    let locks = LockSide {
        main: main.clone(),
        renewals,
    };
    let mut backend = Backend::remote(locks, None).with_jobs(main, schema, channel);
    (backend.capabilities.has_inbox, backend.namespace) = (true, namespace.to_owned());
    Ok(backend)
}

impl<D: Driver> Sql<D> {
    async fn fetch<'a>(
        &'a self,
        access: Access,
        query: &str,
        params: impl IntoIterator<Item = Param<'a>>,
    ) -> Result<Vec<D::Row>> {
        let mut all = vec![Param::Text(&self.namespace)];
        all.extend(params);
        self.driver.fetch(access, query, &all).await
    }

    /// Runs a query that deletes up to `limit` rows older than `before`.
    async fn delete(&self, query: &'static str, before: Timestamp, limit: usize) -> Result<usize> {
        let params = [micros(before), Param::Int(limit as i64)];
        let rows = self.fetch(Access::Write, query, params).await?;
        Ok(only(&rows)?.int(0)? as usize)
    }
}

fn micros(time: Timestamp) -> Param<'static> {
    Param::Int(time.as_microsecond())
}

fn only<R>(rows: &[R]) -> Result<&R> {
    rows.first()
        .ok_or_else(|| failure(sqlx::Error::RowNotFound))
}

/// Splits off the clock row: the one with no name, and the time in its second cell.
fn timed<R: Cells, T>(rows: &[R], read: impl Fn(&R) -> Result<T>) -> Result<Timed<Vec<T>>> {
    let (mut now, mut found) = (None, Vec::with_capacity(rows.len()));
    for row in rows {
        match row.text(0)? {
            Some(_) => found.push(read(row)?),
            None => now = Some(row.time(1)?),
        }
    }
    Ok((now.ok_or_else(|| failure(sqlx::Error::RowNotFound))?, found))
}

/// Reads "places" as a yes or no for each of `count` rows.
fn places(rows: &[impl Cells], count: usize) -> Result<Vec<bool>> {
    let mut applied = vec![false; count];
    for place in only(rows)?.text(0)?.unwrap_or_default().split(',') {
        if let Some(place) = place.parse().ok().filter(|n| (1..=count).contains(n)) {
            applied[place - 1] = true;
        }
    }
    Ok(applied)
}

/// What a server has answered. The driver's own error has details too, which can quote a job's secrets.
#[derive(Debug)]
struct Refusal {
    code: String,
    message: String,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} (code {})", self.message, self.code)
    }
}

impl std::error::Error for Refusal {}

/// Not a `From`, which would put sqlx in the public API.
pub(super) fn failure(error: sqlx::Error) -> Error {
    match error {
        sqlx::Error::Database(cause) => {
            Error::unavailable(schema::with_remedy(&*cause)).caused_by(Refusal {
                code: cause.code().unwrap_or_default().into(),
                message: cause.message().into(),
            })
        }
        sqlx::Error::Io(error) => Error::unavailable(&error).caused_by(error),
        // Not kept as a source, since it can hold the URL.
        sqlx::Error::Configuration(error) => Error::invalid(error),
        error => Error::unavailable(error),
    }
}

/// A missing column counts too.
fn is_missing_table(error: &Error) -> bool {
    let source = std::error::Error::source(error).and_then(|source| source.downcast_ref());
    let Some(Refusal { code, message }) = source else {
        return false;
    };
    match code.as_str() {
        // PostgreSQL's two, then MySQL's.
        "42P01" | "42703" | "42S02" | "42S22" => true,
        // SQLite has one code for every fault in a query, and speaks only English.
        "1" => message.starts_with("no such "),
        _ => false,
    }
}
