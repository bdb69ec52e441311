//! MySQL 8 and MariaDB 10.6, and later.
//!
//! Neither can change rows and return them in one statement, so a call is
//! several statements in one message, with its parameters as literals.

mod connection;
mod literal;
mod options;
mod queries;
mod shedlock;

use async_trait::async_trait;
use sqlx::mysql::{MySqlDatabaseError, MySqlRow};
use sqlx::{AssertSqlSafe, Executor, MySqlConnection, Row as _};

use super::pool::Taken;
use super::sql::lent::{AppPool, Lendable};
use super::sql::queries::Queries;
use super::sql::seats::Seated;
use super::sql::server::{self, Pools};
use super::sql::{Access, Cells, Driver, Param, SNAPSHOT_PATIENCE, Transaction, failure};
use super::{Backend, StoreBuilder};
use crate::Result;

/// Goes before every call, and fails on a primary that has been demoted, where
/// an administrator's account could still write. Connecting again says why.
const STILL_PRIMARY: &str = "SET autocommit = IF(CONCAT(@@read_only) IN ('0', 'OFF'), 1, 2);";

/// The server has then rolled the whole transaction back.
const DEADLOCK: u16 = 1213;
const DEADLOCK_RETRIES: usize = 3;

pub(super) async fn open(settings: &StoreBuilder) -> Result<Backend> {
    let (hosts, shedlock) = options::parse(&settings.url)?;
    server::open::<MySqlConnection>(settings, hosts, shedlock, |_| None).await
}

#[async_trait]
impl Driver for Pools<MySqlConnection> {
    type Row = Row;
    const QUERIES: Queries = queries::QUERIES;

    async fn fetch(&self, access: Access, query: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        if let Some(rows) = self.fetch_lent(access, query, params).await {
            return rows;
        }
        let sql = STILL_PRIMARY.to_owned() + &server::inline(query, params, literal::write);
        let rows = self.of(access).run(&*sql, |connection, sql| {
            Box::pin(async {
                connection.session.check_size(sql)?;
                send(&mut connection.wire, sql).await
            })
        });
        rows.await
    }

    async fn begin_snapshot(&self) -> Result<Box<dyn Transaction<Row> + '_>> {
        let taken = self.of(Access::Read).take(|connection| {
            let begin = format!(
                "{STILL_PRIMARY} SET SESSION wait_timeout = {}; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
                 START TRANSACTION WITH CONSISTENT SNAPSHOT",
                SNAPSHOT_PATIENCE.as_secs()
            );
            Box::pin(async move { send(&mut connection.wire, &begin).await.map(drop) })
        });
        Ok(Box::new(taken.await?))
    }

    async fn open_renewals(&self) -> Result<()> {
        self.open_renewal_link().await
    }
}

#[async_trait]
impl Transaction<Row> for Taken<'_, Seated<MySqlConnection>> {
    async fn read(&mut self, query: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        // Not `send`, whose second try after a deadlock would be outside the transaction.
        let rows = self
            .connection
            .wire
            .fetch_all(AssertSqlSafe(server::inline(query, params, literal::write)))
            .await;
        Ok(rows.map_err(failure)?.into_iter().map(Row).collect())
    }
}

#[async_trait]
impl Lendable for MySqlConnection {
    type Database = sqlx::MySql;
    type Row = Row;

    fn pool(lent: &AppPool) -> Option<&sqlx::MySqlPool> {
        lent.mysql.as_ref()
    }

    async fn fetch_on(
        db: &mut MySqlConnection,
        _: Access,
        query: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<Row>> {
        let names = || {
            connection::SETTINGS
                .iter()
                .map(|(name, _)| *name)
                .chain(["wait_timeout"])
        };
        let list = |each: fn(&str) -> String| Vec::from_iter(names().map(each)).join(", ");
        let (save, restore) = (
            list(|name| format!("@tickonce_{name} = @@{name}")),
            list(|name| format!("{name} = @tickonce_{name}")),
        );
        let query = match queries::QUERIES.is_commit(query) {
            true => with_variables(db, query, params).await?,
            false => server::inline(query, params, literal::write),
        };
        // The level is for one transaction, and the empty one uses it up if the query has none.
        let sql = format!(
            "SET {save}; {} {STILL_PRIMARY} SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {}; START TRANSACTION; COMMIT; SET SESSION {restore}",
            connection::apply_settings(),
            query
        );
        // Not `send`, whose second try would save the settings that the first has made.
        Ok(db
            .fetch_all(AssertSqlSafe(sql))
            .await
            .map_err(failure)?
            .into_iter()
            .map(Row)
            .collect())
    }
}

/// Binds each table to a variable of the session, and gives SQL that uses those and then clears them.
async fn with_variables(
    db: &mut MySqlConnection,
    query: &str,
    params: &[Param<'_>],
) -> Result<String> {
    let (mut words, mut variables, mut tables) = (Vec::new(), Vec::new(), Vec::new());
    for param in params {
        let mut word = String::new();
        literal::write(&mut word, param);
        if matches!(param, Param::Table(_)) {
            tables.push(word.trim_matches('\'').to_owned());
            word = format!("@tickonce_table_{}", tables.len());
            variables.push(word.clone());
        }
        words.push(word);
    }
    let set = |value: &str| {
        format!(
            "SET {}",
            Vec::from_iter(variables.iter().map(|name| format!("{name} = {value}"))).join(", ")
        )
    };
    let bind = tables
        .iter()
        .fold(sqlx::query(AssertSqlSafe(set("?"))), |query, table| {
            query.bind(table)
        });
    db.execute(bind.persistent(false)).await.map_err(failure)?;
    Ok(format!(
        "{}; {}",
        server::inline(query, &words, |sql, word| *sql += word),
        set("NULL")
    ))
}

async fn send(db: &mut MySqlConnection, sql: &str) -> Result<Vec<Row>> {
    let mut retries = 0..DEADLOCK_RETRIES;
    loop {
        match db.fetch_all(AssertSqlSafe(sql)).await {
            Ok(rows) => return Ok(rows.into_iter().map(Row).collect()),
            Err(error) if number(&error) == Some(DEADLOCK) && retries.next().is_some() => {}
            Err(error) => return Err(failure(error)),
        }
    }
}

/// The server's number for an error.
fn number(error: &sqlx::Error) -> Option<u16> {
    let error = error.as_database_error();
    let error = error.and_then(|error| error.try_downcast_ref::<MySqlDatabaseError>());
    error.map(MySqlDatabaseError::number)
}

/// Every cell arrives as text, and sqlx's check of types would refuse to read
/// a binary column as a string.
pub(super) struct Row(pub(super) MySqlRow);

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
