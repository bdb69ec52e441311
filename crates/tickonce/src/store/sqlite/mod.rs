//! SQLite: one file, shared by the processes of one machine, whose clock is the store's.
//!
//! A whole query, transaction included, runs on the connection's own thread,
//! so a busy runtime never keeps the file locked.

mod queries;
mod writer;

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;

use sqlx::sqlite::{SqliteConnectOptions, SqliteRow, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, SqliteConnection};

use super::pool::{Pool, Taken};
use super::sql::queries::Queries;
use super::sql::{self, Access, Column, Driver, Param, Transaction, failure};
use super::{Backend, StoreBuilder};
use crate::{Error, Result};

/// How long a writer waits for another process's write.
const BUSY_TIMEOUT: Duration = Duration::from_secs(3);
const READERS: usize = 2;

struct Sqlite {
    path: PathBuf,
    readers: Pool<SqliteConnection>,
    /// One connection, so that writers queue here and not in SQLite's sleeping retry loop.
    writer: Pool<SqliteConnection>,
}

pub(super) async fn open(settings: &StoreBuilder) -> Result<Backend> {
    let path = path(&settings.url)?;
    let options = SqliteConnectOptions::new()
        .filename(&path)
        .busy_timeout(BUSY_TIMEOUT)
        // Anything less can lose a commit at power loss, and a firing would repeat.
        .synchronous(SqliteSynchronous::Full)
        // Or each statement of a batch would keep its undo pages in a file.
        .pragma("temp_store", "MEMORY")
        // Batches write the same pages again and again, and a checkpoint copies each only once.
        .pragma("wal_autocheckpoint", "8000")
        .disable_statement_logging();
    // Only here: a file deleted under a running node must not come back empty.
    let first = options.clone().create_if_missing(settings.create);
    let explain = |error| missing(&path, settings.create).unwrap_or_else(|| failure(error));
    let mut connection = first.connect().await.map_err(explain)?;
    use_write_ahead_log(&mut connection).await?;

    let drivers = (Sqlite::new(&options).into(), Sqlite::new(&options));
    sql::open(&settings.namespace, drivers, None).await
}

/// SQLite says only that it is unable to open the file.
fn missing(path: &Path, create: bool) -> Option<Error> {
    let is_missing = |path: &&Path| matches!(path.try_exists(), Ok(false));
    let what = match path.parent().filter(is_missing) {
        Some(directory) => format!("directory {}", directory.display()),
        None if !create && is_missing(&path) => format!("file {}", path.display()),
        None => return None,
    };
    let fix = if create { "; create it" } else { "" };
    Some(Error::unavailable(format_args!("there is no {what}{fix}")))
}

fn path(url: &str) -> Result<PathBuf> {
    let path = &url["sqlite:".len()..];
    let path = path.strip_prefix("//").unwrap_or(path);
    // Other libraries' URLs often carry this, and it is what happens anyway.
    let path = path.strip_suffix("?mode=rwc").unwrap_or(path);
    if path == ":memory:" {
        return Err(Error::invalid("for a store in memory, use memory:"));
    }
    if path.is_empty() || path.contains('?') {
        return Err(Error::invalid(
            "give a file's path and no parameters, as in sqlite:tickonce.db",
        ));
    }
    // Absolute, so that a change of directory does not change the store.
    std::path::absolute(path).map_err(Error::invalid)
}

/// The switch ignores the busy timeout, so processes that start together retry it.
async fn use_write_ahead_log(db: &mut SqliteConnection) -> Result<()> {
    const BUSY: i32 = 5;
    let is_busy = |code: &str| code.parse::<i32>().is_ok_and(|code| code & 0xff == BUSY);
    loop {
        let switch = sqlx::query("PRAGMA journal_mode = WAL");
        match switch.execute(&mut *db).await {
            Err(sqlx::Error::Database(error)) if error.code().is_some_and(|c| is_busy(&c)) => {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(5..25))).await;
            }
            result => return result.map(drop).map_err(failure),
        }
    }
}

impl Sqlite {
    fn new(options: &SqliteConnectOptions) -> Self {
        let pool = |size| {
            let options = options.clone();
            Pool::new(size, move || {
                let options = options.clone();
                async move { options.connect().await.map_err(failure) }
            })
        };
        Self {
            path: options.get_filename().into(),
            readers: pool(READERS),
            writer: pool(1),
        }
    }
}

#[async_trait]
impl Driver for Sqlite {
    type Row = SqliteRow;
    const QUERIES: Queries = queries::QUERIES;

    async fn fetch(
        &self,
        access: Access,
        query: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<SqliteRow>> {
        let pool = match access {
            Access::Read => &self.readers,
            Access::Write => &self.writer,
        };
        let rows = pool.run(params, |db, params| send(db, query, params));
        rows.await.map_err(|error| writer::blame(error, &self.path))
    }

    async fn begin_snapshot(&self) -> Result<Box<dyn Transaction<SqliteRow> + '_>> {
        let taken = self
            .readers
            .take(|db| Box::pin(async { send(db, "BEGIN", &[]).await.map(drop) }));
        Ok(Box::new(taken.await?))
    }
}

#[async_trait]
impl Transaction<SqliteRow> for Taken<'_, SqliteConnection> {
    async fn read(&mut self, query: &str, params: &[Param<'_>]) -> Result<Vec<SqliteRow>> {
        send(&mut self.connection, query, params).await
    }
}

fn send<'a>(
    db: &'a mut SqliteConnection,
    query: &str,
    params: &[Param<'_>],
) -> BoxFuture<'a, Result<Vec<SqliteRow>>> {
    let query = params.iter().fold(
        sqlx::query(AssertSqlSafe(query)),
        |query, param| match param {
            Param::Int(int) => query.bind(int),
            Param::Text(text) => query.bind(text),
            Param::Table(columns) => query.bind(json_rows(columns)),
        },
    );
    Box::pin(async { query.fetch_all(db).await.map_err(failure) })
}

#[derive(serde::Serialize)]
#[serde(untagged)]
enum Cell<'a> {
    Int(Option<i64>),
    Text(Option<&'a str>),
    Hex(Option<String>),
}

fn json_rows(columns: &[Column<'_>]) -> String {
    let row = |at: usize| {
        let cells = columns.iter().map(|column| match column {
            Column::Ints(ints) => Some(Cell::Int(*ints.get(at)?)),
            Column::Texts(texts) => Some(Cell::Text(*texts.get(at)?)),
            Column::Blobs(blobs) => Some(Cell::Hex(blobs.get(at)?.map(hex::encode))),
        });
        cells.collect::<Option<Vec<_>>>()
    };
    serde_json::to_string(&Vec::from_iter((0..).map_while(row)))
        .expect("numbers and texts are JSON")
}
