//! MySQL 8 and MariaDB 10.6, and later.
//!
//! Neither can change rows and return them in one statement, so a call is
//! several statements in one message, with its parameters as literals.

mod literal;
mod options;
mod queries;
mod shedlock;

use async_trait::async_trait;
use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError, MySqlRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, MySqlConnection, Row as _};

use super::sql::queries::Queries;
use super::sql::server::{self, Hosts, Pools};
use super::sql::{Access, Cells, Driver, Param, failure};
use super::{Backend, StoreBuilder};
use crate::{Error, ErrorKind, Result};

/// Overrides each of the server's defaults that would change what a query does.
/// Under REPEATABLE READ, inserts of different names deadlock on the gaps between rows.
const GREETING: &str = "
    SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION';
    SET SESSION autocommit = 1, completion_type = 'NO_CHAIN', sql_safe_updates = 0,
        sql_big_selects = 1, sql_select_limit = 18446744073709551615,
        group_concat_max_len = 16777216, innodb_lock_wait_timeout = 10;
    SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SELECT VERSION(), @@read_only, @@innodb_read_only";

/// Goes before every call, and fails on a primary that has been demoted, where
/// an administrator's account could still write. Connecting again says why.
const STILL_PRIMARY: &str = "SET autocommit = IF(CONCAT(@@read_only) IN ('0', 'OFF'), 1, 2);";

/// The server has then rolled the whole transaction back.
const DEADLOCK: u16 = 1213;
const DEADLOCK_RETRIES: usize = 3;

pub(super) async fn open(settings: &StoreBuilder) -> Result<Backend> {
    let (hosts, shedlock) = options::parse(&settings.url)?;
    let hosts = Hosts::new(hosts, |options| Box::pin(connect(options)));
    let create = include_str!("schema.sql");
    server::open(&settings.namespace, hosts, create, shedlock).await
}

async fn connect(options: &MySqlConnectOptions) -> Result<MySqlConnection> {
    let mut db = options.connect().await.map_err(failure)?;
    let about = Row(db.fetch_one(GREETING).await.map_err(failure)?);
    check_version(&about.shared(0)?)?;
    // A replica's stale reads would make live nodes look dead.
    let is_off = |at| about.text(at).map(|flag| matches!(flag, Some("0" | "OFF")));
    if !(is_off(1)? && is_off(2)?) {
        let message = "the server is read-only; connect to the primary";
        return Err(Error::unavailable(message));
    }
    Ok(db)
}

/// Older ones lack `JSON_TABLE` and `SKIP LOCKED`. Only MariaDB has a version 10.
fn check_version(version: &str) -> Result<()> {
    let mut numbers = version.split('.').map(str::parse::<u32>);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(..8)), _) | (Some(Ok(10)), Some(Ok(..6))) => Err(Error::new(
            ErrorKind::Incompatible,
            format_args!("the server is version {version}; use MySQL 8, MariaDB 10.6 or later"),
        )),
        _ => Ok(()),
    }
}

#[async_trait]
impl Driver for Pools<MySqlConnection> {
    type Row = Row;
    const QUERIES: Queries = queries::QUERIES;

    async fn fetch(&self, access: Access, query: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        let sql = STILL_PRIMARY.to_owned() + &server::inline(query, params, literal::write);
        let pool = self.of(access);
        pool.run(&*sql, |db, sql| Box::pin(send(db, sql))).await
    }
}

async fn send(db: &mut MySqlConnection, sql: &str) -> Result<Vec<Row>> {
    let mut retries = 0..DEADLOCK_RETRIES;
    loop {
        match db.fetch_all(AssertSqlSafe(sql)).await {
            Ok(rows) => return Ok(rows.into_iter().map(Row).collect()),
            Err(error) if is_deadlock(&error) && retries.next().is_some() => {}
            Err(error) => return Err(failure(error)),
        }
    }
}

fn is_deadlock(error: &sqlx::Error) -> bool {
    let error = error.as_database_error();
    let error = error.and_then(|error| error.try_downcast_ref::<MySqlDatabaseError>());
    error.is_some_and(|error| error.number() == DEADLOCK)
}

/// Every cell arrives as text, and sqlx's check of types would refuse to read
/// a binary column as a string.
pub(super) struct Row(MySqlRow);

impl Cells for Row {
    fn is_null(&self, at: usize) -> Result<bool> {
        Ok(self.text(at)?.is_none())
    }

    fn int(&self, at: usize) -> Result<i64> {
        self.0.try_get_unchecked(at).map_err(failure)
    }

    fn text(&self, at: usize) -> Result<Option<&str>> {
        self.0.try_get_unchecked(at).map_err(failure)
    }

    fn blob(&self, at: usize) -> Result<Option<Vec<u8>>> {
        self.0.try_get_unchecked(at).map_err(failure)
    }
}

#[cfg(test)]
mod tests {
    use super::check_version;

    #[test]
    fn servers_without_json_table_are_refused() {
        for version in ["5.7.44-log", "10.5.27-MariaDB"] {
            assert!(check_version(version).is_err(), "{version}");
        }
        for version in ["8.0.36", "9.6.0", "10.6.0-MariaDB", "11.4.2-MariaDB"] {
            check_version(version).unwrap();
        }
    }
}
