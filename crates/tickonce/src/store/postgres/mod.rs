//! PostgreSQL, version 12 and later, directly or through a pooler.

mod channel;
mod connection;
mod foreign;
pub(super) mod literal;
mod options;
mod queries;
#[cfg(unix)]
mod relay;
mod shedlock;
#[cfg(unix)]
mod trust;

use async_trait::async_trait;
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Executor};

use connection::Connection;

use super::pool::Taken;
use super::sql::lent::{AppPool, Lendable};
use super::sql::queries::Queries;
use super::sql::seats::Seated;
use super::sql::server::{self, Pools};
use super::sql::{Access, Column, Driver, Param, SNAPSHOT_PATIENCE, Transaction, failure};
use super::{Backend, StoreBuilder};
use crate::Result;

pub(super) async fn open(settings: &StoreBuilder) -> Result<Backend> {
    let (hosts, shedlock) = options::parse(&settings.url)?;
    let (namespace, its_hosts) = (&settings.namespace, hosts.clone());
    let channel = |pools| Some(channel::new(namespace, pools, its_hosts));
    server::open::<Connection>(settings, hosts, shedlock, channel).await
}

#[async_trait]
impl Driver for Pools<Connection> {
    type Row = PgRow;
    const QUERIES: Queries = queries::QUERIES;

    async fn fetch(&self, access: Access, query: &str, params: &[Param<'_>]) -> Result<Vec<PgRow>> {
        if let Some(rows) = self.fetch_lent(access, query, params).await {
            return rows;
        }
        let input = (query, params);
        let rows = self.of(access).run(&input, |connection, (query, params)| {
            Box::pin(send(&mut connection.wire, access, query, params))
        });
        rows.await
    }

    async fn begin_snapshot(&self) -> Result<Box<dyn Transaction<PgRow> + '_>> {
        let taken = self.of(Access::Read).take(|connection| {
            let begin = format!(
                "BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL idle_in_transaction_session_timeout = {}",
                SNAPSHOT_PATIENCE.as_millis()
            );
            Box::pin(async { connection.wire.db.execute(AssertSqlSafe(begin)).await.map(drop).map_err(failure) })
        });
        Ok(Box::new(taken.await?))
    }

    async fn open_renewals(&self) -> Result<()> {
        self.open_renewal_link().await
    }
}

#[async_trait]
impl Transaction<PgRow> for Taken<'_, Seated<Connection>> {
    async fn read(&mut self, query: &str, params: &[Param<'_>]) -> Result<Vec<PgRow>> {
        send(&mut self.connection.wire, Access::Read, query, params).await
    }
}

#[async_trait]
impl Lendable for Connection {
    type Database = sqlx::Postgres;
    type Row = PgRow;

    fn pool(lent: &AppPool) -> Option<&sqlx::PgPool> {
        lent.postgres.as_ref()
    }

    async fn fetch_on(
        db: &mut sqlx::PgConnection,
        access: Access,
        query: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<PgRow>> {
        // A standby refuses the first, as it must: its stale reads would make live nodes look dead.
        let (level, settings) = (
            "ISOLATION LEVEL READ COMMITTED, READ WRITE",
            connection::local_settings(super::TIMEOUT.as_millis() as i64),
        );
        if !queries::QUERIES.is_commit(query) {
            let sql = format!(
                "SET TRANSACTION {level}; {settings} {}",
                literal::inline(access, query, params)
            );
            return db.fetch_all(AssertSqlSafe(sql)).await.map_err(failure);
        }
        db.execute(AssertSqlSafe(format!("BEGIN {level}; {settings}")))
            .await
            .map_err(failure)?;
        let rows = db
            .fetch_all(bound(query, params).persistent(false))
            .await
            .map_err(failure)?;
        db.execute("COMMIT").await.map(|_| rows).map_err(failure)
    }
}

fn bound<'q>(query: &str, params: &[Param<'_>]) -> Query<'q, sqlx::Postgres, PgArguments> {
    params.iter().fold(
        sqlx::query(AssertSqlSafe(query)),
        |query, param| match param {
            Param::Int(int) => query.bind(int),
            Param::Text(text) => query.bind(text),
            Param::Table(columns) => columns.iter().fold(query, |query, column| match column {
                Column::Ints(ints) => query.bind(ints),
                Column::Texts(texts) => query.bind(texts),
                Column::Blobs(blobs) => query.bind(blobs),
            }),
        },
    )
}

async fn send(
    connection: &mut Connection,
    access: Access,
    query: &str,
    params: &[Param<'_>],
) -> Result<Vec<PgRow>> {
    if access == Access::Read {
        connection.check_now_and_then().await?;
    }
    let rows = if connection.preamble.is_some() || params.is_empty() {
        // An unnamed statement would take sqlx two round trips.
        let preamble = connection.preamble.clone().unwrap_or_default();
        let sql = preamble + &literal::inline(access, query, params);
        connection.db.fetch_all(AssertSqlSafe(sql))
    } else {
        // A plan of this one that was made for a small table would be ruinous on a large one.
        let keeps_plan = Some(query) != queries::QUERIES.renew_alike;
        connection
            .db
            .fetch_all(bound(query, params).persistent(keeps_plan))
    };
    rows.await.map_err(failure)
}
