//! PostgreSQL, version 12 and later, directly or through a pooler.

mod foreign;
mod literal;
mod options;
mod queries;
mod shedlock;

use async_trait::async_trait;
use sqlx::postgres::{PgConnectOptions, PgRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, PgConnection};

use super::sql::queries::Queries;
use super::sql::server::{self, Hosts, Pools};
use super::sql::{Access, Cells, Column, Driver, Param, failure};
use super::{Backend, StoreBuilder};
use crate::{Error, Result};

/// A pooler passes the application's name on with `SET`, not when it connects.
const GREETING: &str = "
    SELECT pg_is_in_recovery()::text, source FROM pg_settings WHERE name = 'application_name'";

pub(super) struct Connection {
    db: PgConnection,
    /// Whether each call may reach another session, which lacks our prepared
    /// statements or has another client's under the same names.
    pooled: bool,
}

pub(super) async fn open(settings: &StoreBuilder) -> Result<Backend> {
    let (hosts, shedlock) = options::parse(&settings.url)?;
    let hosts = Hosts::new(hosts, |options| Box::pin(connect(options)));
    let create = include_str!("schema.sql");
    server::open(&settings.namespace, hosts, create, shedlock).await
}

async fn connect(options: &PgConnectOptions) -> Result<Connection> {
    let mut db = options.connect().await.map_err(failure)?;
    let about = db.fetch_one(GREETING).await.map_err(failure)?;
    // A standby's stale reads would make live nodes look dead.
    if about.text(0)? == Some("true") {
        let message = "the server is a standby; connect to the primary";
        return Err(Error::unavailable(message));
    }
    let pooled = about.text(1)? != Some("client");
    Ok(Connection { db, pooled })
}

#[async_trait]
impl Driver for Pools<Connection> {
    type Row = PgRow;
    const QUERIES: Queries = queries::QUERIES;

    async fn fetch(&self, access: Access, query: &str, params: &[Param<'_>]) -> Result<Vec<PgRow>> {
        let rows = self.of(access).run(params, |connection, params| {
            let rows = if connection.pooled || params.is_empty() {
                // An unnamed statement would take sqlx two round trips.
                let sql = literal::inline(access, query, params);
                connection.db.fetch_all(AssertSqlSafe(sql))
            } else {
                // A plan of this one that was made for a small table would be ruinous on a large one.
                let keeps_plan = Some(query) != Self::QUERIES.renew_alike;
                let query = sqlx::query(AssertSqlSafe(query)).persistent(keeps_plan);
                let query = params.iter().fold(query, |query, param| match param {
                    Param::Int(int) => query.bind(int),
                    Param::Text(text) => query.bind(text),
                    Param::Table(columns) => {
                        columns.iter().fold(query, |query, column| match column {
                            Column::Ints(ints) => query.bind(ints),
                            Column::Texts(texts) => query.bind(texts),
                            Column::Blobs(blobs) => query.bind(blobs),
                        })
                    }
                });
                connection.db.fetch_all(query)
            };
            Box::pin(async { rows.await.map_err(failure) })
        });
        rows.await
    }
}
