//! PostgreSQL, version 12 and later.

mod queries;

use async_trait::async_trait;
use sqlx::postgres::{PgConnectOptions, PgRow};
use sqlx::{ConnectOptions, Executor, PgConnection};

use super::pool::Pool;
use super::sql::{self, Access, Cells, Column, Driver, Param, Queries, failure};
use super::{Backend, StoreBuilder};
use crate::{Error, ErrorKind, Result};

/// The most connections of each kind. They are opened as they are needed.
const READERS: usize = 3;
const WRITERS: usize = 4;

const PARAMETERS: [&str; 12] = [
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "user",
];

/// Reads have their own connections, so that a busy dashboard delays no firing.
struct Postgres {
    readers: Pool<PgConnection>,
    writers: Pool<PgConnection>,
}

pub(super) async fn open(settings: &StoreBuilder) -> Result<Backend> {
    let options = options(&settings.url)?;
    let mut connection = connect(options.clone()).await?;
    let driver = Postgres::new(&options);
    let create = async {
        let created = connection.execute(include_str!("schema.sql")).await;
        created.map(drop).map_err(failure)
    };
    sql::schema::prepare(&driver, create).await?;
    let renewals = Postgres::new(&options);
    Ok(sql::backend(&settings.namespace, driver, renewals))
}

fn options(url: &str) -> Result<PgConnectOptions> {
    const ESCAPE: &str = "in a password, write / ? # @ as %2F %3F %23 %40";
    // sqlx would ignore an unknown parameter, after logging its value.
    let query = url.split_once('?').map_or("", |(_, query)| query);
    let mut keys = (query.split_terminator('&')).filter_map(|pair| pair.split('=').next());
    if keys.any(|key| !PARAMETERS.contains(&key)) {
        return Err(Error::invalid(format_args!(
            "the URL has a parameter other than {}; {ESCAPE}",
            PARAMETERS.join(", ")
        )));
    }
    let options: PgConnectOptions = (url.parse())
        .map_err(|error| Error::invalid(format_args!("{}; {ESCAPE}", failure(error))))?;
    let name = options
        .get_application_name()
        .unwrap_or("tickonce")
        .to_owned();
    Ok(options.application_name(&name).disable_statement_logging())
}

async fn connect(options: PgConnectOptions) -> Result<PgConnection> {
    let mut connection = options.connect().await.map_err(failure)?;
    // A standby's stale reads would make live nodes look dead.
    let standby = connection.fetch_one("SELECT pg_is_in_recovery()::text");
    if standby.await.map_err(failure)?.text(0)? == Some("true") {
        let message = "the server is a standby; connect to the primary";
        return Err(Error::new(ErrorKind::Unavailable, message));
    }
    Ok(connection)
}

impl Postgres {
    fn new(options: &PgConnectOptions) -> Self {
        let pool = |size| {
            let options = options.clone();
            Pool::new(size, move || connect(options.clone()))
        };
        Self {
            readers: pool(READERS),
            writers: pool(WRITERS),
        }
    }
}

#[async_trait]
impl Driver for Postgres {
    type Row = PgRow;
    const QUERIES: Queries = queries::QUERIES;

    async fn fetch(
        &self,
        access: Access,
        query: &'static str,
        params: &[Param<'_>],
    ) -> Result<Vec<PgRow>> {
        let pool = match access {
            Access::Read => &self.readers,
            Access::Write => &self.writers,
        };
        let rows = pool.run(params, |db, params| {
            let query = params
                .iter()
                .fold(sqlx::query(query), |query, param| match param {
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
            Box::pin(async { query.fetch_all(db).await.map_err(failure) })
        });
        rows.await
    }
}
